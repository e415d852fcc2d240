//! Tests that a sharded model's index is checked before its weights are downloaded.

use std::fs;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::*;

/// Publishes a fixture as `org/FIXTURE` in one shard, with the tensors that `rename` keeps.
fn publish(sandbox: &Sandbox, name: &str, rename: impl Fn(&str) -> Option<String>) {
    let folder = sandbox.copied_model(&format!("served/models/org/{name}/master"), name);
    let bytes = fs::read(folder.join("model.safetensors")).unwrap();
    fs::remove_file(folder.join("model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let kept =
        Vec::from_iter(tensors.into_iter().filter_map(|(name, view)| Some((rename(&name)?, view))));
    let files = Value::from_iter(kept.iter().map(|(name, _)| (name, "part.safetensors")));
    fs::write(
        folder.join("model.safetensors.index.json"),
        json!({"weight_map": files}).to_string(),
    )
    .unwrap();
    fs::write(folder.join("part.safetensors"), safetensors::serialize(kept, None).unwrap())
        .unwrap();
}

fn job(name: &str) -> Value {
    json!({"hub": "modelscope", "model": format!("org/{name}"), "quant_bits": 0})
}

#[test]
fn the_check_takes_a_whole_index_and_names_what_another_lacks() {
    let mut sandbox = Sandbox::new();
    let mock = modelscope::start(&mut sandbox);
    let server = Server::start(&sandbox);
    for (name, part) in [
        ("gpt2", "h.1.mlp.c_fc"),
        ("mixtral", "layers.0.block_sparse_moe.gate"),
        ("gpt-oss", "layers.1.self_attn.sinks"),
        ("qwen3-5", "layers.0.linear_attn.A_log"),
        ("gemma4", "embed_tokens_per_layer"),
        ("deepseek-v3", "layers.0.self_attn.kv_b_proj"),
    ] {
        let check = || server.post("/api/v1/jobs/check", &sandbox.job(job(name)));
        publish(&sandbox, name, |tensor| Some(tensor.to_owned()));
        assert_eq!(check().status, 200, "{}", check().text());
        publish(&sandbox, name, |tensor| (!tensor.contains(part)).then(|| tensor.to_owned()));
        assert_mentions(&check().text(), &["The weights have no tensor", part]);
    }
    assert!(mock.seen("part.safetensors").is_empty());
}

#[test]
fn a_language_model_may_keep_the_prefix_that_it_had_in_a_multimodal_one() {
    let mut sandbox = Sandbox::new();
    let _mock = modelscope::start(&mut sandbox);
    let [plain, prefixed] = ["model.", "model.language_model."].map(|prefix| {
        publish(&sandbox, "qwen3-5-moe", |name| Some(name.replacen("model.", prefix, 1)));
        let run = sandbox.train(prefix, job("qwen3-5-moe"));
        sandbox.export(prefix, "merged", &format!("{prefix}merged"), &[]);
        (
            run.losses(),
            fs::read(sandbox.path(&format!("{prefix}merged/model.safetensors"))).unwrap(),
        )
    });
    assert!(plain == prefixed);
}
