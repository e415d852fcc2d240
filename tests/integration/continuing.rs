//! Tests starting from, and exporting, an earlier run.

use serde_json::{Value, json};

use crate::support::*;

/// Returns what `nibble train` prints as warnings for a job that has only these parameters.
fn train_with_only(sandbox: &Sandbox, run: &str, job: Value) -> String {
    let job = merged(json!({"data_path": "data.jsonl", "max_steps": 1, "num_samples": 0}), &job);
    sandbox.write("job.json", job.to_string());
    let output = sandbox.nibble(&["train", "job.json", "--output-dir", run]).output().unwrap();
    let warnings = text(&output.stderr);
    succeeded(output);
    warnings
}

#[test]
fn a_job_inherits_the_base_the_format_and_the_adapter_settings_of_init_from() {
    let sandbox = Sandbox::new();
    let format = json!({"quant_method": "hqq", "quant_bits": 3, "hqq_group_size": 32});
    let first = sandbox.train("first", merged(format, &json!({"lora_rank": 4, "split": "train"})));
    sandbox.export("first", "adapter", "adapter", &[]);
    for (run, earlier) in [("from-run", "first"), ("from-export", "adapter")] {
        let job = json!({"init_from": earlier, "split": "train", "valid_ratio": 0});
        let warnings = train_with_only(&sandbox, run, job);
        assert_mentions(&warnings, &["quant_bits = 3", "hqq_group_size = 32", "lora_rank = 4"]);
        let start = Run(sandbox.path(run)).figure("/eval_before/loss");
        assert!((start - first.figure("/eval/loss")).abs() < 1e-5, "{start}");
    }

    let warnings =
        train_with_only(&sandbox, "float", json!({"init_from": "first", "quant_bits": 0}));
    assert_mentions(&warnings, &["quantized with hqq to 3 bits", "in float"]);
    assert_eq!(Run(sandbox.path("float")).json("job.json")["quant_bits"], 0);
}

#[test]
fn dpo_takes_the_model_that_it_starts_from_as_its_reference() {
    let sandbox = Sandbox::new();
    sandbox.train("sft", json!({"epochs": 4}));
    let pair = |n: usize| json!({"prompt": format!("{n}+{n}?"), "chosen": format!("It is {}", 2 * n), "rejected": "No"});
    sandbox.write_rows("pairs.jsonl", (0..8).map(pair));
    let job = json!({"task": "llm-dpo", "data_path": "pairs.jsonl", "init_from": "sft", "split": "train"});
    let run = sandbox.train("dpo", job);
    let first = run.losses()[0];
    assert!((first - std::f64::consts::LN_2).abs() < 1e-4, "{first}");
    let (during, later) = (run.figure("/eval/loss"), sandbox.loss_of("dpo", "pairs.jsonl"));
    assert!(during < first - 0.01 && (during - later).abs() < 1e-4, "{during} {later}");
    let check = &sandbox.export("dpo", "packed", "packed", &[])["check"];
    assert!((check["loss"].as_f64().unwrap() - during).abs() < 1e-4, "{check}");

    std::fs::remove_dir_all(sandbox.path("sft")).unwrap();
    let output = sandbox.nibble(&["eval", "dpo", "--data-path", "pairs.jsonl"]).output().unwrap();
    assert_mentions(&text(&output.stderr), &["reference", "sft"]);
    succeeded(output);
}
