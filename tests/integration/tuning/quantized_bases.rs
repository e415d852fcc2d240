//! Tests training on a checkpoint that another library has quantized, and the methods that round as
//! such a library does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use nibble::model::stored_quantization::StoredQuantization;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::support::*;

/// Copies one of the quantized fixtures, and applies `changes` to its `quantization_config`.
fn quantized_model(sandbox: &Sandbox, name: &str, changes: Value) -> PathBuf {
    let folder = sandbox.copied_model(name, &format!("quantized/{name}"));
    let mut config = read_json(folder.join("config.json"));
    config["quantization_config"] = merged(config["quantization_config"].take(), &changes);
    sandbox.write(&format!("{name}/config.json"), config.to_string());
    folder
}

fn stored(config: Value) -> Result<StoredQuantization, String> {
    let read = StoredQuantization::of_config(&json!({"quantization_config": config}));
    read.map(Option::unwrap).map_err(|refusal| refusal.to_string())
}

fn compressed(format: &str, scheme: Value) -> Value {
    let weights = json!({"num_bits": 4, "strategy": "group", "group_size": 128, "symmetric": true});
    let weights = merged(weights, &scheme);
    json!({
        "quant_method": "compressed-tensors", "format": format, "ignore": ["lm_head", "re:.*o_proj"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    })
}

#[test]
fn a_quantized_base_has_transformers_loss_and_exports_as_it_was_trained() {
    let sandbox = Sandbox::new();
    let expected = read_json(fixture("quantized/losses.json"));
    sandbox.write_rows("text.jsonl", [json!({"text": expected["text"]})]);
    for (name, format, bits) in [
        ("gptq-reordered", "GPTQ", 4),
        ("fp8-tensor", "FP8", 8),
        ("int-rows", "compressed-tensors", 8),
    ] {
        let job = json!({
            "model": quantized_model(&sandbox, name, json!({})), "quant_bits": 0, "task": "llm-pretrain",
            "data_path": "text.jsonl", "valid_path": "text.jsonl", "epochs": 5, "train_batch_size": 1,
        });
        let output = |kind: &str| format!("{name}-{kind}");
        let run = sandbox.train(&output("run"), job);
        let [before, after] = ["/eval_before/loss", "/eval/loss"].map(|figure| run.figure(figure));
        // GPTQModel and compressed-tensors round each weight to 16 bits, and Nibble does not.
        let theirs = expected["losses"][name].as_f64().unwrap();
        assert!((before - theirs).abs() < 2e-3 && after < before - 0.2, "{name}: {before} {after}");
        let params = run.json("job.json");
        assert_eq!(
            (&params["quant_method"], &params["quant_bits"]),
            (&json!("stored"), &json!(bits))
        );
        let card = std::fs::read_to_string(run.0.join("model/README.md")).unwrap();
        assert!(card.contains("PeftModel") && !card.contains("quantization_config"), "{card}");

        for (kind, flags) in
            [("merged", &[][..]), ("gguf", &[]), ("compressed-tensors", &["--bits", "8"])]
        {
            let check = sandbox.export(&output("run"), kind, &output(kind), flags)["check"].take();
            assert!(
                (check["loss"].as_f64().unwrap() - after).abs() < 0.05,
                "{format} {kind}: {check}"
            );
        }
        let whole = sandbox.path(&output("merged"));
        assert!(read_json(whole.join("config.json"))["quantization_config"].is_null());
        let bytes = std::fs::read(whole.join("model.safetensors")).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap();
        assert!(
            tensors.names().iter().all(|name| name.ends_with(".weight")),
            "{:?}",
            tensors.names()
        );

        sandbox.export(&output("run"), "packed", &output("packed"), &[]);
        std::fs::remove_dir_all(sandbox.path(name)).unwrap();
        assert!((sandbox.loss_of(&output("packed"), "text.jsonl") - after).abs() < 1e-5, "{name}");
    }
}

/// Rewrites a model's weights, with the tensors that `change` returns in place of each.
fn change_tensors(model: &Path, change: impl Fn(&str, Stored) -> Vec<(String, Stored)>) {
    let path = model.join("model.safetensors");
    let changed = Vec::from_iter(
        stored_tensors(model).into_iter().flat_map(|(name, tensor)| change(&name, tensor)),
    );
    let views = changed.iter().map(|(name, (dtype, shape, bytes))| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, &path).unwrap();
}

type Stored = (Dtype, Vec<usize>, Vec<u8>);

fn stored_tensors(model: &Path) -> BTreeMap<String, Stored> {
    let bytes = std::fs::read(model.join("model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    tensors
        .map(|(name, own)| (name, (own.dtype(), own.shape().to_vec(), own.data().to_vec())))
        .collect()
}

#[test]
fn a_quantized_layer_that_is_not_run_is_carried_over_in_float() {
    let sandbox = Sandbox::new();
    // The adapter leaves this layer alone, so its copy must be exported with the same values.
    let (layer, copy) = ("model.layers.0.self_attn.k_proj", "mtp.layers.0.self_attn.k_proj");
    let fixtures =
        ["quantized/gptq-reordered", "quantized/fp8-tensor", "stored-nf4", "stored-int8"];
    for (at, fixture) in fixtures.into_iter().enumerate() {
        let model = sandbox.copied_model(&format!("model-{at}"), fixture);
        change_tensors(&model, |name, tensor| {
            let names = BTreeSet::from([name.to_owned(), name.replace(layer, copy)]);
            names.into_iter().map(|name| (name, tensor.clone())).collect()
        });
        let job =
            json!({"model": model, "quant_bits": 0, "target_modules": "q_proj", "max_steps": 1});
        let (run, output) = (format!("run-{at}"), format!("merged-{at}"));
        sandbox.train(&run, job);
        sandbox.export(&run, "merged", &output, &[]);
        let exported = stored_tensors(&sandbox.path(&output));
        let [own, carried] = [layer, copy].map(|path| &exported[&format!("{path}.weight")]);
        assert!(own == carried, "{fixture}");
    }
}

#[test]
fn a_quantized_router_routes_as_its_float_values_do() {
    let sandbox = Sandbox::new();
    let [in_float, quantized] = [false, true].map(|is_quantized| {
        let name = format!("model-{is_quantized}");
        let model = sandbox.copied_model(&name, "quantized/gptq-reordered");
        change_tensors(&model, |name, tensor| {
            if !name.ends_with(".mlp.gate.weight") {
                return vec![(name.to_owned(), tensor)];
            }
            let (shape, scale) = (tensor.1, 1.0_f32 / 1024.0);
            let codes = (0..shape[0] * shape[1]).map(|at| (at * at * 37) as u8);
            if !is_quantized {
                let floats = codes.flat_map(|code| (f32::from(code as i8) * scale).to_le_bytes());
                return vec![(name.to_owned(), (Dtype::F32, shape, floats.collect()))];
            }
            vec![
                (name.to_owned(), (Dtype::I8, shape, codes.collect())),
                (format!("{name}_scale"), (Dtype::F32, vec![1], scale.to_le_bytes().to_vec())),
            ]
        });
        let job =
            json!({"model": model, "quant_bits": 0, "valid_path": "data.jsonl", "max_steps": 1});
        sandbox.train(&format!("run-{is_quantized}"), job).figure("/eval/loss")
    });
    assert!((in_float - quantized).abs() < 1e-6, "{in_float} {quantized}");
    let check = sandbox.export("run-true", "merged", "merged", &[])["check"].take();
    assert!((check["loss"].as_f64().unwrap() - quantized).abs() < 0.05, "{check}");
}

#[test]
fn the_card_says_that_transformers_leaves_quantized_experts_in_float() {
    let sandbox = Sandbox::new();
    let model = sandbox.copied_model("model", "qwen3-moe");
    for bits in [0, 4] {
        let job = json!({"model": model, "quant_bits": bits, "max_steps": 1});
        let run = sandbox.train(&format!("run-{bits}"), job);
        let card = std::fs::read_to_string(run.0.join("model/README.md")).unwrap();
        assert_eq!(card.contains("Training quantized the routed experts"), bits > 0);
    }
}

#[test]
fn a_quantized_base_serves_the_playground_a_classifier_and_qat() {
    let sandbox = Sandbox::new();
    let model = quantized_model(&sandbox, "int-rows", json!({}));
    let job = json!({"model": model, "quant_bits": 0, "num_samples": 1, "max_new_tokens": 4});
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(job));
    server.wait_until(id, "succeeded");
    let samples = server.run(id).events("sample");
    for (side, sample) in ["-base", ""].into_iter().zip(samples) {
        let messages = json!([{"role": "user", "content": "0+0?"}]);
        let request = json!({"model": format!("job-{id}{side}"), "messages": messages, "temperature": 0, "max_tokens": 4});
        let reply = server.post("/v1/chat/completions", &request).json();
        assert_eq!(reply["choices"][0]["message"]["content"], sample["outputs"][0]);
    }

    let row = |at: usize| json!({"text": (["no", "yes"][at % 2]), "label": (["a", "b"][at % 2])});
    sandbox.write_rows("labels.jsonl", (0..8).map(row));
    let job = json!({
        "model": model, "quant_bits": 0, "task": "text-classification", "data_path": "labels.jsonl",
        "valid_path": "labels.jsonl",
    });
    let trained = sandbox.train("classifier", job).figure("/eval/loss");
    assert!((sandbox.loss_of("classifier", "labels.jsonl") - trained).abs() < 1e-5);

    let job = json!({
        "model": model, "quant_method": "qat", "quant_bits": 8, "tune_first": false, "generate_rows": false,
        "max_steps": 1, "valid_path": "data.jsonl",
    });
    let run = sandbox.train("qat", job);
    assert!((run.figure("/eval/loss") - run.figure("/eval_before/loss")).abs() < 0.1);
}

#[test]
fn a_quantized_base_trains_on_the_simulated_gpu_as_on_the_cpu() {
    let sandbox = simulated_gpu("h100", 1);
    for name in ["gptq-reordered", "fp8-tensor"] {
        let job = json!({"model": quantized_model(&sandbox, name, json!({})), "quant_bits": 0, "valid_path": "data.jsonl"});
        let [cpu, gpu] = ["cpu", "auto"].map(|device| {
            let changes = json!({"device": device, "learning_rate": 1e-3});
            sandbox.train(&format!("{name}-{device}"), merged(job.clone(), &changes))
        });
        assert!(gpu.summary()["device"].as_str().unwrap().starts_with("cuda:"));
        assert!(!gpu.warnings().contains("kernel"), "{}", gpu.warnings());
        for figure in ["/eval_before/loss", "/eval/loss"] {
            assert!((gpu.figure(figure) / cpu.figure(figure) - 1.0).abs() < 0.02, "{name}{figure}");
        }
    }
}

#[test]
fn the_check_says_how_a_base_is_stored_and_refuses_another_method() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let check = |job: Value| server.post("/api/v1/jobs/check", &sandbox.job(job));
    let [gptq, fp8] =
        ["gptq-reordered", "fp8-tensor"].map(|name| quantized_model(&sandbox, name, json!({})));
    for (model, method, bits, format) in [(&gptq, "gptq", 4, "GPTQ"), (&fp8, "fp8", 8, "FP8")] {
        let reply = check(json!({"model": model, "quant_method": method, "quant_bits": bits}));
        assert_eq!(reply.status, 200, "{}", reply.text());
        assert_mentions(&reply.text(), &[&format!("stored as {format} at {bits} bits")]);
        assert_eq!(reply.text().contains("quantized activations"), format == "FP8");
    }
    for (job, mentioned) in [
        (json!({"model": gptq}), "Set quant_method to stored with 4 bits"),
        (json!({"model": gptq, "quant_method": "stored", "quant_bits": 8}), "with 4 bits"),
        (json!({"model": fp8, "quant_bits": 0, "tuner": "full"}), "\"tuner\""),
        (json!({"quant_method": "stored"}), "not already quantized"),
        (image_job(json!({"quant_method": "stored"})), "not already quantized"),
        (
            json!({"model": quantized_model(&sandbox, "int-rows", json!({"format": "marlin-24"}))}),
            "marlin-24",
        ),
    ] {
        let reply = check(job);
        assert_eq!(reply.status, 422, "{}", reply.text());
        assert_mentions(&reply.text(), &[mentioned]);
    }
}

#[test]
fn a_setting_that_is_not_implemented_is_refused_by_name() {
    let gptq = |changes| merged(json!({"quant_method": "gptq", "bits": 4}), &changes);
    let packed = |changes| merged(compressed("pack-quantized", json!({})), &changes);
    for (config, named) in [
        (json!({"quant_method": "aqlm"}), "aqlm"),
        (gptq(json!({"bits": 5})), "bits = 5"),
        (gptq(json!({"group_size": 0})), "group_size = 0"),
        (gptq(json!({"checkpoint_format": "marlin"})), "marlin"),
        (gptq(json!({"pack_dtype": "int16"})), "pack_dtype"),
        (gptq(json!({"rotation": "hadamard"})), "rotation"),
        (gptq(json!({"dynamic": {"+:.*mlp.*": {"bits": 6}}})), "bits = 6"),
        (json!({"quant_method": "awq", "version": "GEMV"}), "GEMV"),
        (json!({"quant_method": "awq", "zero_point": false}), "zero_point"),
        (json!({"quant_method": "fp8", "fmt": "e5m2"}), "e5m2"),
        (json!({"quant_method": "fp8", "weight_block_size": [0, 128]}), "weight_block_size"),
        (compressed("nvfp4-pack-quantized", json!({"type": "float"})), "nvfp4"),
        (compressed("pack-quantized", json!({"num_bits": 6})), "num_bits = 6"),
        (packed(json!({"transform_config": {"config_groups": {"v": {}}}})), "transform_config"),
        (packed(json!({"sparsity_config": {"format": "sparse-24-bitmask"}})), "sparse-24"),
    ] {
        assert_mentions(&stored(config).unwrap_err(), &[named]);
    }
}

#[test]
fn the_estimate_knows_which_layers_a_checkpoint_left_in_float() {
    let paths =
        ["lm_head", "model.layers.1.self_attn.o_proj", "model.layers.1.mlp.experts.7.up_proj"];
    let grouped = 0.5 + 6.0 / 128.0;
    let gptq = json!({"quant_method": "gptq", "bits": 4, "group_size": 128});
    for (config, expected) in [
        (gptq.clone(), [2.0, grouped, grouped]),
        (
            merged(gptq, &json!({"lm_head": true, "dynamic": {"-:.*attn.*": {}}})),
            [grouped, 2.0, grouped],
        ),
        (
            json!({"quant_method": "awq", "version": "GEMM", "modules_to_not_convert": ["mlp"]}),
            [2.0, 0.5, 2.0],
        ),
        (
            json!({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.*.self_attn"]}),
            [2.0, 2.0, 1.0],
        ),
        (json!({"quant_method": "mxfp4"}), [2.0, 2.0, 17.0 / 32.0]),
        (compressed("pack-quantized", json!({})), [2.0, 2.0, grouped]),
    ] {
        let stored = stored(config).unwrap();
        assert_eq!(
            paths.map(|path| stored.bytes_per_weight(path, 2.0).unwrap()),
            expected,
            "{}",
            stored.name
        );
    }
}

#[test]
fn eetq_quanto_and_fp8_train_pack_and_name_their_quantizer_in_the_card() {
    let sandbox = Sandbox::new();
    for (method, bits, quantizer) in [
        ("eetq", 8, "EetqConfig("),
        ("quanto", 2, "QuantoConfig(weights=\"int2\""),
        ("fp8", 8, "FineGrainedFP8Config("),
    ] {
        let job = json!({"quant_method": method, "quant_bits": bits, "valid_path": "data.jsonl"});
        let run = sandbox.train(method, job);
        let loss = run.figure("/eval/loss");
        assert!(loss < run.figure("/eval_before/loss"), "{method}");
        let card = std::fs::read_to_string(run.0.join("model/README.md")).unwrap();
        assert_mentions(&card, &[quantizer]);
        assert_eq!(card.contains("128 × 128 do not divide"), method == "fp8");
        let packed = format!("{method}-packed");
        sandbox.export(method, "packed", &packed, &[]);
        assert!((sandbox.loss_of(&packed, "data.jsonl") - loss).abs() < 1e-5, "{method}");
    }
}
