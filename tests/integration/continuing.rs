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
    assert_mentions(&warnings, &["quantized with hqq to 3 bits", "is unquantized"]);
    assert_eq!(Run(sandbox.path("float")).json("job.json")["quant_bits"], 0);
}

#[test]
fn a_fully_tuned_run_needs_no_model_beside_it_and_does_not_turn_to_float_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.train("tuned", json!({"tuner": "full", "quant_bits": 0, "max_steps": 1}));
    let warnings = train_with_only(&sandbox, "next", json!({"init_from": "tuned"}));
    assert!(!warnings.contains("unquantized"), "{warnings}");

    for at in 0..8_u8 {
        let folder = sandbox.path(&format!("images/{}", at % 2));
        std::fs::create_dir_all(&folder).unwrap();
        let image = image::RgbImage::from_pixel(8, 8, [at * 30, 0, 0].into());
        image.save(folder.join(format!("{at}.png"))).unwrap();
    }
    let images = json!({"task": "image-classification", "data_path": "images"});
    let low_bit = json!({"model": fixture("resnet-basic"), "quant_method": "slb", "quant_bits": 2});
    train_with_only(&sandbox, "low", merged(low_bit, &images));
    let warnings = train_with_only(&sandbox, "float", merged(json!({"init_from": "low"}), &images));
    assert_mentions(&warnings, &["slb to 2 bits", "trains unquantized"]);
}

#[test]
fn a_job_that_has_no_result_to_inherit_from_is_told_so() {
    let sandbox = Sandbox::new();
    let job =
        ["train", "--init-from", "mistyped", "--data-path", "data.jsonl", "--output-dir", "run"];
    let output = sandbox.nibble(&job).output().unwrap();
    assert!(!output.status.success());
    assert_mentions(&text(&output.stderr), &["[init_from]", "mistyped"]);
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

/// Starts a long run and stops it. Returns the run with the step of its newest checkpoint.
fn stopped(sandbox: &Sandbox, name: &str, job: Value) -> (Run, u64) {
    let (mut running, run) =
        sandbox.start_training(name, merged(job, &json!({"epochs": 10_000})), 3);
    signal(running.0.id(), rustix::process::Signal::TERM);
    running.0.wait().unwrap();
    let step = run.events("checkpoint").last().unwrap()["step"].as_u64().unwrap();
    (run, step)
}

#[test]
fn a_stopped_run_is_exported_from_its_newest_checkpoint_and_is_left_as_it_was() {
    let sandbox = Sandbox::new();
    let (run, step) =
        stopped(&sandbox, "run", json!({"valid_ratio": 0.25, "early_stopping_patience": 1000}));
    let listing = || {
        let files = walkdir::WalkDir::new(&run.0).sort_by_file_name().into_iter().flatten();
        Vec::from_iter(files.map(|file| (file.path().to_owned(), std::fs::read(file.path()).ok())))
    };
    let before = listing();
    let output = sandbox
        .nibble(&["export", "run", "--format", "adapter", "--output", "out"])
        .output()
        .unwrap();
    assert_mentions(&text(&output.stderr), &[&format!("checkpoint at step {step}")]);
    succeeded(output);
    let values = |path: &std::path::Path, part| Vec::from_iter(tensors(path, part).into_values());
    let exported = values(&sandbox.path("out/adapter_model.safetensors"), "lora_");
    assert!(!exported.is_empty() && exported == values(&run.checkpoint(step), "weights."));
    assert!(
        (sandbox.loss_of("run", "data.jsonl") - sandbox.loss_of("out", "data.jsonl")).abs() < 1e-6
    );
    assert!(listing() == before);
}

#[test]
fn a_stopped_run_of_any_kind_can_predict() {
    let sandbox = Sandbox::new();
    let row = |n: usize| json!({"text": "a b ".repeat(n + 1), "label": if n < 4 { "short" } else { "long" }});
    sandbox.write_rows("texts.jsonl", (0..8).map(row));
    sandbox
        .write_rows("table.jsonl", (0..40).map(|n| json!({"x": n, "y": n % 7, "target": n > 20})));
    let kinds = [
        ("texts.jsonl", json!({"task": "text-classification", "model": fixture("bert")})),
        (
            "table.jsonl",
            json!({"task": "tabular", "model": "mlp", "quant_bits": 2, "quant_method": "slb"}),
        ),
        ("data.jsonl", json!({"quant_method": "qat", "calibration_tokens": 64})),
    ];
    for (at, (data, job)) in kinds.into_iter().enumerate() {
        let name = at.to_string();
        stopped(&sandbox, &name, merged(job, &json!({"data_path": data})));
        let rows = std::fs::read_to_string(sandbox.path(data)).unwrap().lines().count();
        assert_eq!(sandbox.predictions(&name, data, &["--max-new-tokens", "1"]).len(), rows);
    }
}
