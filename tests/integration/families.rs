//! Tests that a model family defined only by its row in the family table trains, gets an estimate
//! and exports to GGUF.

use std::collections::BTreeMap;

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

#[test]
fn phi3_refuses_by_name_the_rotary_settings_that_are_not_computed() {
    let sandbox = Sandbox::new();
    let cases = [
        (json!({"rope_scaling": {"type": "longrope"}}), "longrope"),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "longrope"),
        (json!({"partial_rotary_factor": 0.75}), "partial_rotary_factor"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.75}}), "partial_rotary_factor"),
    ];
    for (index, (changes, named)) in cases.into_iter().enumerate() {
        let model = sandbox.copied_model(&format!("model{index}"), "phi3");
        let config = merged(read_json(model.join("config.json")), &changes);
        std::fs::write(model.join("config.json"), config.to_string()).unwrap();
        assert_mentions(&sandbox.refusal("run", json!({"model": model})), &[named]);
    }
}
