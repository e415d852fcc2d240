//! Tests what is particular to a mixture of experts: its adapters, its stacks and its router.

use std::collections::BTreeMap;
use std::path::Path;

use half::bf16;
use nibble::params::{QuantMethod, WeightFormat};
use rand::RngExt;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use super::{changed_model, job_for};
use crate::support::*;

type Tensors = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

fn read_tensors(path: impl AsRef<Path>) -> Tensors {
    let bytes = std::fs::read(path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    tensors
        .map(|(name, own)| (name, (own.dtype(), own.shape().to_vec(), own.data().to_vec())))
        .collect()
}

fn write_tensors(path: &Path, tensors: &Tensors) {
    let views = tensors.iter().map(|(name, (dtype, shape, data))| {
        (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
}

fn shapes(path: impl AsRef<Path>) -> BTreeMap<String, Vec<usize>> {
    read_tensors(path).into_iter().map(|(name, (_, shape, _))| (name, shape)).collect()
}

#[test]
fn the_adapter_names_what_peft_must_wrap_and_a_later_job_starts_from_it() {
    let sandbox = Sandbox::new();
    let cases = [
        (
            "qwen3-5-moe",
            "gate_proj,up_proj",
            json!(["shared_expert.gate_proj", "shared_expert.up_proj"]),
            json!(["experts.gate_up_proj"]),
        ),
        ("mixtral", "q_proj,w2", json!(["self_attn.q_proj"]), json!(["experts.down_proj"])),
        (
            "gpt-oss",
            "layers.1.mlp.experts.gate_up_proj",
            json!([]),
            json!(["model.layers.1.mlp.experts.gate_up_proj"]),
        ),
    ];
    for (family, targets, modules, parameters) in cases {
        let job = merged(job_for(&sandbox, family), &json!({"target_modules": targets}));
        let name = format!("{family}-run");
        let run = sandbox.train(&name, job.clone());
        let config = read_json(run.0.join("model/adapter_config.json"));
        assert_eq!(
            (&config["target_modules"], &config["target_parameters"]),
            (&modules, &parameters)
        );
        assert_mentions(&text(&run.adapter_bytes()), &["layers.1.mlp.experts.lora_A.weight"]);

        let next = merged(job, &json!({"init_from": name}));
        let continued = sandbox.train(&format!("{family}-next"), next.clone());
        assert_eq!(continued.figure("/eval_before/loss"), run.figure("/eval/loss"), "{family}");
        let other = merged(next, &json!({"target_modules": "all-linear"}));
        assert_mentions(&sandbox.refusal("refused", other), &["target_modules = ", "experts."]);
    }
}

#[test]
fn every_quantizer_reaches_the_experts() {
    let sandbox = Sandbox::new();
    let job = merged(job_for(&sandbox, "gemma4-moe"), &json!({"epochs": 1, "max_steps": 2}));
    for &format in WeightFormat::ALL {
        let method = format.spec().method;
        let Some((_, bits)) = WeightFormat::all_widths()
            .filter(|(own, _)| *own == format)
            .find(|(_, bits)| *bits >= 2)
        else {
            continue;
        };
        let name = format!("{method}-{bits}");
        let run = sandbox.train(
            &name,
            merged(job.clone(), &json!({"quant_method": method, "quant_bits": bits})),
        );
        let export = format!("{name}-packed");
        let folder = if method == QuantMethod::Qat || method == QuantMethod::Slb {
            run.0.join("model")
        } else {
            let check = &sandbox.export(&name, "packed", &export, &[])["check"];
            assert!(
                (check["loss"].as_f64().unwrap() - run.figure("/eval/loss")).abs() < 2e-3,
                "{name}: {check}"
            );
            sandbox.path(&export).join("base")
        };
        let tensors = read_tensors(folder.join("model.safetensors"));
        let of_expert =
            tensors.iter().filter(|(name, _)| name.contains("layers.1.experts.3.up_proj."));
        let largest = of_expert.map(|(_, (.., data))| data.len()).max().unwrap();
        assert!(largest < 2 * 32 * 32, "{name}: the codes take {largest} bytes");
    }
}

#[test]
fn full_tuning_and_merging_keep_the_checkpoints_tensors() {
    let sandbox = Sandbox::new();
    for family in ["glm4-moe", "gpt-oss", "gemma4-moe"] {
        let job = job_for(&sandbox, family);
        let original = shapes(fixture(family).join("model.safetensors"));
        let [full, lora, merged_name] =
            ["full", "lora", "merged"].map(|end| format!("{family}-{end}"));
        let run =
            sandbox.train(&full, merged(job.clone(), &json!({"tuner": "full", "quant_bits": 0})));
        assert_eq!(shapes(run.0.join("model/model.safetensors")), original, "{family}");
        assert!(
            (sandbox.loss_of(&full, "data.jsonl") - run.figure("/eval/loss")).abs() < 1e-5,
            "{family}"
        );
        sandbox.train(&lora, job);
        sandbox.export(&lora, "merged", &merged_name, &[]);
        assert_eq!(
            shapes(sandbox.path(&merged_name).join("model.safetensors")),
            original,
            "{family}"
        );
    }
}

#[test]
fn experts_ship_in_compressed_tensors_without_zero_points_at_the_runs_loss() {
    let sandbox = Sandbox::new();
    let low_bit =
        json!({"quant_method": "qat", "quant_format": "compressed-tensors", "max_steps": 2});
    let run = sandbox.train("run", merged(job_for(&sandbox, "qwen3-moe"), &low_bit));
    let check = &sandbox.export("run", "compressed-tensors", "export", &[])["check"];
    assert!((check["loss"].as_f64().unwrap() - run.figure("/eval/loss")).abs() < 1e-4, "{check}");
    let config = read_json(sandbox.path("export/config.json"))["quantization_config"].take();
    assert_eq!(config["config_groups"]["group_0"]["weights"]["symmetric"], true);
    assert_eq!(
        config["ignore"],
        json!(["model.layers.0.mlp.gate", "model.layers.1.mlp.gate", "lm_head"])
    );
    let names =
        Vec::from_iter(shapes(sandbox.path("export/model.safetensors")).into_keys()).join(" ");
    assert!(
        names.contains("experts.3.up_proj.weight_packed") && !names.contains("zero_point"),
        "{names}"
    );
}

#[test]
fn experts_in_mxfp4_train_as_their_values_do() {
    const LEVELS: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let sandbox = Sandbox::new();
    let float = sandbox.copied_model("float", "gpt-oss");
    let packed = changed_model(
        &sandbox,
        "packed",
        "gpt-oss",
        &json!({"quantization_config": {"quant_method": "mxfp4"}}),
    );
    let mut in_float = read_tensors(float.join("model.safetensors"));
    let mut in_blocks = in_float.clone();
    let mut stream = nibble::util::random::stream(0, "codes", 0);
    for (name, (_, shape, data)) in
        in_float.iter_mut().filter(|(_, (_, shape, _))| shape.len() == 3)
    {
        // The float stack is `[experts, 32, outputs]`, and each output's 32 weights are one block.
        let (experts, outputs) = (shape[0], shape[2]);
        let blocks: Vec<u8> = (0..experts * outputs * 16).map(|_| stream.random()).collect();
        let scales: Vec<u8> =
            (0..experts * outputs).map(|_| stream.random_range(122..125)).collect();
        for (at, value) in data.as_chunks_mut().0.iter_mut().enumerate() {
            let (row, input) = (at / (32 * outputs) * outputs + at % outputs, at / outputs % 32);
            let code = usize::from(blocks[row * 16 + input / 2] >> (input % 2 * 4) & 15);
            let level = if code < 8 { LEVELS[code] } else { -LEVELS[code - 8] };
            *value = bf16::from_f32(level * 2_f32.powi(i32::from(scales[row]) - 127)).to_le_bytes();
        }
        in_blocks.remove(name);
        in_blocks
            .insert(format!("{name}_blocks"), (Dtype::U8, vec![experts, outputs, 1, 16], blocks));
        in_blocks.insert(format!("{name}_scales"), (Dtype::U8, vec![experts, outputs, 1], scales));
    }
    write_tensors(&float.join("model.safetensors"), &in_float);
    write_tensors(&packed.join("model.safetensors"), &in_blocks);

    let [expected, run] = [("float-run", float), ("run", packed)].map(|(name, model)| {
        sandbox.train(name, json!({"model": model, "split": "train", "quant_bits": 0}))
    });
    assert!((run.figure("/eval/loss") - expected.figure("/eval/loss")).abs() < 1e-5);
    let check = &sandbox.export("run", "merged", "merged", &[])["check"];
    assert!((check["loss"].as_f64().unwrap() - run.figure("/eval/loss")).abs() < 0.02, "{check}");
    assert_eq!(
        shapes(sandbox.path("merged/model.safetensors")),
        shapes(fixture("gpt-oss").join("model.safetensors"))
    );
}

#[test]
fn what_experts_cannot_do_is_refused_with_a_remedy() {
    let sandbox = Sandbox::new();
    let cases = [
        ("qwen3-moe", json!({"use_dora": true}), vec!["use_dora", "k_proj,o_proj,q_proj,v_proj"]),
        ("qwen3-moe", json!({"lora_dropout": 0.1}), vec!["lora_dropout", "PEFT"]),
        ("mixtral", json!({"target_modules": "w1"}), vec!["w1", "w3", "both or neither"]),
        ("qwen3-moe", json!({"target_modules": "experts.2.down_proj"}), vec!["an expert index"]),
        (
            "qwen3-moe",
            json!({"quant_skip_modules": "model.layers.0.mlp.experts.1"}),
            vec!["same format"],
        ),
        (
            "gpt-oss",
            json!({"quant_method": "qat", "quant_format": "compressed-tensors"}),
            vec!["Use GGUF"],
        ),
        ("glm4-moe", json!({"router_aux_loss_coef": 0.1}), vec!["no auxiliary loss"]),
        ("qwen3-5", json!({"router_aux_loss_coef": 0.1}), vec!["not a mixture of experts"]),
    ];
    for (family, changes, words) in cases {
        assert_mentions(
            &sandbox.refusal("run", merged(job_for(&sandbox, family), &changes)),
            &words,
        );
    }
    let remedy = json!({"use_dora": true, "target_modules": "k_proj,o_proj,q_proj,v_proj"});
    sandbox.train("run", merged(job_for(&sandbox, "qwen3-moe"), &remedy));
}
