//! Tests that a model family defined only by its row in the family table trains, gets an estimate
//! and exports to GGUF.

mod experts;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

fn phi3_job() -> Value {
    json!({"model": fixture("phi3"), "tokenizer": tiny_model()})
}

/// Returns the shape, outermost axis first, that a GGUF file's tensor table gives for `name`.
fn gguf_shape(file: &[u8], name: &str) -> Option<Vec<u64>> {
    let entry = [&(name.len() as u64).to_le_bytes(), name.as_bytes()].concat();
    let start = file.windows(entry.len()).position(|bytes| bytes == entry)? + entry.len();
    let (axes, sizes) = file[start..].split_first_chunk()?;
    let sizes = &sizes.as_chunks().0[..u32::from_le_bytes(*axes) as usize];
    Some(sizes.iter().rev().map(|&size| u64::from_le_bytes(size)).collect())
}

#[test]
fn phi3_trains_and_exports_under_llama_cpps_names() {
    let sandbox = Sandbox::new();
    let changes = json!({"valid_path": sandbox.path("data.jsonl"), "epochs": 3});
    let run = sandbox.train("run", merged(phi3_job(), &changes));
    assert!(run.figure("/eval/loss") < run.figure("/eval_before/loss"));
    for module in ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"] {
        assert_mentions(&text(&run.adapter_bytes()), &[&format!("{module}.lora_A.weight")]);
    }

    sandbox.export("run", "gguf", "phi3.gguf", &[]);
    let file = std::fs::read(sandbox.path("phi3.gguf")).unwrap();
    assert_mentions(&text(&file), &["phi3.block_count", "phi3.attention.sliding_window"]);
    let mut expected = BTreeMap::from([
        ("token_embd".to_owned(), vec![259, 32]),
        ("output_norm".to_owned(), vec![32]),
        ("output".to_owned(), vec![259, 32]),
    ]);
    for layer in 0..2 {
        let tensors = [
            ("attn_norm", vec![32]),
            ("attn_qkv", vec![32 + 16 + 16, 32]),
            ("attn_output", vec![32, 32]),
            ("ffn_norm", vec![32]),
            ("ffn_up", vec![2 * 72, 32]),
            ("ffn_down", vec![32, 72]),
        ];
        expected.extend(tensors.map(|(name, shape)| (format!("blk.{layer}.{name}"), shape)));
    }
    // The tensor count follows GGUF's magic number and version.
    assert_eq!(file[8..16], (expected.len() as u64).to_le_bytes());
    for (name, shape) in expected {
        assert_eq!(gguf_shape(&file, &format!("{name}.weight")), Some(shape), "{name}");
    }
}

#[test]
fn phi3s_memory_is_estimated() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let reply = server.post("/api/v1/jobs/check", &sandbox.job(phi3_job()));
    assert_eq!(reply.status, 200, "{}", reply.text());
    let estimated = reply.json()["estimate"]["peak_memory_mib"].as_f64().unwrap();
    let measured = sandbox.train("run", phi3_job()).figure("/peak_memory_mib");
    assert!((estimated / measured - 1.0).abs() < 0.25, "{estimated} against {measured}");
}

/// These fixtures have a family or a rotary embedding that the other tests do not use.
pub const OTHER_DECODERS: [&str; 8] = [
    "gemma3",
    "gemma4",
    "qwen3-5",
    "glm4",
    "smollm3",
    "ministral3",
    "phi3-longrope",
    "llama-dynamic",
];
/// These fixtures are mixtures of experts, one of each family.
pub const MIXTURES: [&str; 7] =
    ["qwen3-moe", "qwen3-5-moe", "gemma4-moe", "gpt-oss", "glm4-moe", "mixtral", "deepseek-v3"];

fn job_for(sandbox: &Sandbox, family: &str) -> Value {
    json!({"model": sandbox.copied_model(family, family), "split": "train", "epochs": 2})
}

#[test]
fn each_family_learns_under_qlora_and_merges_at_the_runs_loss() {
    let sandbox = Sandbox::new();
    for family in OTHER_DECODERS.into_iter().chain(MIXTURES) {
        let (name, merged) = (format!("{family}-run"), format!("{family}-merged"));
        let run = sandbox.train(&name, job_for(&sandbox, family));
        assert!(run.figure("/eval/loss") < run.figure("/eval_before/loss"), "{family}");
        sandbox.export(&name, "merged", &merged, &["--merge-into", "dequantized"]);
        let loss = sandbox.loss_of(&merged, "data.jsonl");
        assert!((loss - run.figure("/eval/loss")).abs() < 0.02, "{family}: {loss}");
    }
}

/// Copies a fixture with these changes to its configuration.
fn changed_model(sandbox: &Sandbox, name: &str, family: &str, changes: &Value) -> PathBuf {
    let model = sandbox.copied_model(name, family);
    let config = merged(read_json(model.join("config.json")), changes);
    std::fs::write(model.join("config.json"), config.to_string()).unwrap();
    model
}

#[test]
fn each_kind_of_layer_calibrates_and_ships_at_the_runs_loss() {
    let sandbox = Sandbox::new();
    let cases = [
        ("gemma3", json!({"query_pre_attn_scalar": 16}), "blk.1.post_ffw_norm.weight", vec![32]),
        ("gemma4", json!({}), "per_layer_token_embd.weight", vec![259, 4 * 32]),
        ("qwen3-5", json!({}), "blk.0.ssm_conv1d.weight", vec![8 * 32, 4]),
        ("gemma4-moe", json!({}), "blk.1.ffn_down_exps.weight", vec![4, 32, 32]),
        ("gpt-oss", json!({"swiglu_limit": 7}), "blk.0.ffn_up_exps.bias", vec![4, 32]),
        ("deepseek-v3", json!({}), "blk.1.ffn_gate_exps.weight", vec![6, 32, 32]),
    ];
    for (family, changes, tensor, shape) in cases {
        let [float, run, file] = ["-float", "-run", ".gguf"].map(|end| format!("{family}{end}"));
        let model = changed_model(&sandbox, family, family, &changes);
        let job = json!({"model": model, "split": "train", "quant_bits": 0});
        let low_bit = json!({"init_from": float, "tune_first": false, "quant_method": "qat", "quant_bits": 8});
        let float = sandbox.train(&float, job.clone()).figure("/eval/loss");
        let loss = sandbox.train(&run, merged(job, &low_bit)).figure("/eval/loss");
        assert!((loss - float).abs() < 0.01, "{family}: {loss} against {float}");
        let check = &sandbox.export(&run, "gguf", &file, &[])["check"];
        assert!((check["loss"].as_f64().unwrap() - loss).abs() < 2e-3, "{family}: {check}");
        let file = std::fs::read(sandbox.path(&file)).unwrap();
        assert_eq!(gguf_shape(&file, tensor), Some(shape), "{tensor}");
    }
}

#[test]
fn a_setting_that_llama_cpp_would_not_follow_is_refused_for_gguf() {
    let sandbox = Sandbox::new();
    for (family, named) in [
        ("gemma3", "query_pre_attn_scalar"),
        ("qwen2-yarn", "rope_scaling"),
        ("gpt-oss", "swiglu_limit"),
    ] {
        let job = merged(job_for(&sandbox, family), &json!({"quant_method": "qat"}));
        assert_mentions(&sandbox.refusal("run", job), &["llama.cpp", named]);
    }
}

#[test]
fn a_setting_that_is_not_computed_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let cases = [
        (
            "phi3",
            json!({"rope_scaling": {"type": "longrope", "short_factor": [1.0]}}),
            "short_factor",
        ),
        (
            "phi3",
            json!({"rope_parameters": {"partial_rotary_factor": 0.4}}),
            "partial_rotary_factor",
        ),
        ("gemma3", json!({"final_logit_softcapping": 30.0}), "final_logit_softcapping"),
        ("gemma3", json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), "use_bidirectional_attention"),
        ("gemma4", json!({"per_layer_config": {"1": {"head_dim": 16}}}), "per_layer_config"),
        ("gemma4", json!({"num_kv_shared_layers": 3}), "num_kv_shared_layers"),
        ("qwen3-5", json!({"layer_types": ["mamba", "full_attention"]}), "layer_types"),
        ("qwen3-moe", json!({"num_experts_per_tok": 5}), "num_experts_per_tok"),
        ("mixtral", json!({"router_jitter_noise": 0.1}), "router_jitter_noise"),
        ("deepseek-v3", json!({"scoring_func": "softmax"}), "scoring_func"),
        ("deepseek-v3", json!({"n_group": 4}), "n_group"),
    ];
    for (index, (family, changes, named)) in cases.into_iter().enumerate() {
        let model = changed_model(&sandbox, &format!("model{index}"), family, &changes);
        assert_mentions(&sandbox.refusal("run", json!({"model": model})), &[named]);
    }
}

#[test]
fn a_setting_that_cannot_be_computed_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let huge = i32::MAX - 1;
    let cases = [
        ("qwen3", json!({"is_causal": false}), "is_causal"),
        ("qwen3", json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), "use_bidirectional_attention"),
        ("mixtral", json!({"sliding_window": "8"}), "sliding_window"),
        ("qwen3-moe", json!({"use_sliding_window": true, "sliding_window": 0}), "sliding_window"),
        ("qwen3-moe", json!({"rms_norm_eps": "1e-5"}), "rms_norm_eps"),
        ("qwen3-moe", json!({"rope_parameters": {"rope_theta": -1}}), "rope_theta"),
        ("qwen3-moe", json!({"head_dim": 1 << 20}), "head_dim"),
        (
            "deepseek-v3",
            json!({"n_shared_experts": huge, "moe_intermediate_size": huge}),
            "which is implausible",
        ),
        (
            "gemma4",
            json!({"hidden_size_per_layer_input": huge, "vocab_size": huge, "vocab_size_per_layer_input": huge}),
            "which is implausible",
        ),
    ];
    for (family, changes, named) in cases {
        let model = changed_model(&sandbox, family, family, &changes);
        assert_mentions(&sandbox.refusal("run", json!({"model": model})), &["config.json", named]);
    }
}

#[test]
fn a_classifier_that_transformers_could_not_load_is_refused() {
    let sandbox = Sandbox::new();
    let row = |n: usize| json!({"text": format!("row {n}"), "label": format!("class {}", n % 2)});
    let data = sandbox.write_rows("classes.jsonl", (0..4).map(row));
    let job = |family| {
        let model = sandbox.copied_model(family, family);
        json!({"task": "text-classification", "model": model, "data_path": data})
    };
    for family in ["gemma4", "glm4-moe", "qwen3-5-moe"] {
        assert_mentions(&sandbox.refusal("run", job(family)), &["ForSequenceClassification"]);
    }
    sandbox.train("run", job("qwen3-5"));
}
