//! Tests training from an earlier run or from a pre-quantized checkpoint.

mod quantized_bases;

use serde_json::json;

use crate::support::*;

#[test]
fn a_fully_tuned_model_can_be_quantized_and_tuned_again_by_its_jobs_number() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let float = json!({"model": sandbox.copied_model("gpt2", "gpt2"), "quant_bits": 0, "valid_path": "data.jsonl"});
    let full = server.wait_until(
        server.submit(&sandbox.job(merged(float.clone(), &json!({"tuner": "full"})))),
        "succeeded",
    );
    let again = server.wait_until(
        server.submit(&sandbox.job(merged(float, &json!({"init_from": full["id"]})))),
        "succeeded",
    );
    let [end, start] = [&full["summary"]["eval"], &again["summary"]["eval_before"]]
        .map(|metrics| metrics["loss"].as_f64().unwrap());
    assert!((end - start).abs() < 1e-5, "{end} {start}");
    assert_eq!(
        server.run(2).json("model/adapter_config.json")["base_model_name_or_path"],
        json!(server.run(1).0.join("model"))
    );

    server.wait_until(
        server.submit(&sandbox.job(json!({"init_from": "#1", "quant_bits": 4}))),
        "succeeded",
    );
    assert_mentions(
        &server.post("/api/v1/jobs", &sandbox.job(json!({"init_from": 99}))).text(),
        &["no finished run"],
    );
}

#[test]
fn a_stored_quantization_is_used_and_said() {
    let sandbox = Sandbox::new();
    let stored = json!({"model": fixture("stored-nf4"), "tokenizer": tiny_model()});
    let output = sandbox
        .train_command("run", merged(stored.clone(), &json!({"quant_bits": 0})))
        .output()
        .unwrap();
    assert_mentions(&text(&output.stderr), &["stored as bnb at 4 bits"]);
    succeeded(output);
    assert_eq!(Run(sandbox.path("run")).json("job.json")["quant_bits"], 4);
    assert_mentions(
        &sandbox.refusal("other", merged(stored, &json!({"quant_method": "hqq"}))),
        &["cannot be quantized again"],
    );
}
