//! Tests the default precision on this processor, which the other tests keep at float32.

use serde_json::json;

use crate::resume::killed_at_step_10;
use crate::support::*;

fn default_precision() -> &'static str {
    if is_x86_feature_detected!("avx512bf16") { "bf16" } else { "f32" }
}

#[test]
fn auto_takes_bf16_where_there_is_one_and_follows_float32() {
    let sandbox = Sandbox::with_default_kernels();
    let model = sandbox.grouped_query_model(2, 64, 1);
    let jobs = [
        json!({}),
        json!({"use_dora": true}),
        json!({"lora_dropout": 0.1}),
        json!({"tuner": "full", "quant_bits": 0}),
        json!({"quant_method": "qat", "qat_tokens": 500}),
    ];
    for (index, job) in jobs.into_iter().enumerate() {
        let job = merged(
            job,
            &json!({"model": model, "valid_path": "data.jsonl", "learning_rate": 1e-3}),
        );
        let [auto, plain] = ["auto", "no"].map(|setting| {
            sandbox.train(
                &format!("{setting}-{index}"),
                merged(job.clone(), &json!({"mixed_precision": setting})),
            )
        });
        assert_eq!(
            [&auto.summary()["precision"], &plain.summary()["precision"]],
            [default_precision(), "f32"]
        );
        let [loss, expected] = [auto, plain].map(|run| run.figure("/eval/loss"));
        assert!((loss - expected).abs() < 0.01, "{job}: {loss} against {expected}");
        assert_eq!(loss == expected, default_precision() == "f32", "{job}");
    }
}

#[test]
fn a_run_at_the_default_precision_resumes_exactly_and_keeps_it_on_a_processor_without_bf16() {
    let sandbox = Sandbox::with_default_kernels();
    let job = json!({"max_steps": 20, "save_step": 5, "save_total_limit": 9});
    let straight = sandbox.train("straight", job.clone());
    let [same, other] = ["same", "other"].map(|name| killed_at_step_10(&sandbox, name, &job));
    succeeded(sandbox.nibble(&["train", "--output-dir", "same"]).output().unwrap());
    assert_eq!(same.adapter_bytes(), straight.adapter_bytes());
    succeeded(
        sandbox
            .nibble(&["train", "--output-dir", "other"])
            .env("NIBBLE_KERNELS", "avx2")
            .output()
            .unwrap(),
    );
    assert_eq!(other.summary()["precision"], default_precision());
}

#[test]
fn the_doctor_compares_bf16_with_float32() {
    let output = Sandbox::with_default_kernels().nibble(&["doctor"]).output().unwrap();
    assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
    assert_eq!(text(&output.stdout).contains("cpu, bf16"), default_precision() == "bf16");
}
