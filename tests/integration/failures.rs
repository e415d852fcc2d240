//! Tests that failures are explained in the user's terms, in both languages.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Returns a failing command's English error, after checking that it has a Chinese one too.
#[track_caller]
fn failure(mut prepare: impl FnMut() -> Command) -> String {
    let [chinese, english] = ["zh_CN.UTF-8", "C"].map(|lang| {
        let output = prepare().env("LANG", lang).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{}", text(&output.stderr));
        text(&output.stderr).lines().last().unwrap().to_owned()
    });
    assert!(has_chinese(chinese.trim_start_matches("错误")) && !has_chinese(&english), "{chinese}");
    english
}

#[test]
fn case_13_one_bad_loss_is_skipped_and_a_streak_fails_the_job() {
    let sandbox = Sandbox::new();
    let vocabulary = read_json(tiny_model().join("tokenizer.json"))["model"]["vocab"].take();
    let model = sandbox.model_with_row(
        "poisoned",
        "llama3",
        "model.embed_tokens.weight",
        vocabulary["Z"].as_u64().unwrap() as usize,
        f32::NAN,
    );
    let job = json!({"model": model, "shuffle": false, "train_batch_size": 1, "save_step": 1, "save_total_limit": 1});
    let write_rows = |letters: &str| {
        sandbox.write_rows(
            "data.jsonl",
            letters.chars().map(|letter| json!({"text": format!("{letter}bc")})),
        )
    };

    write_rows("aaZaa");
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(job.clone()));
    assert_eq!(server.wait_until(id, "succeeded")["summary"]["skipped_steps"], 1);
    assert_eq!(server.get(&format!("/jobs/{id}/chart")).json()["loss"][2], json!([3, null]));
    assert_eq!(server.get(&format!("/api/v1/jobs/{id}/metrics")).json()[2]["loss"], Value::Null);
    assert!(
        tensors(&server.run(id).adapter_path(), "")
            .values()
            .flatten()
            .all(|weight| weight.is_finite())
    );

    write_rows("aaZZZZZZZZ");
    assert_mentions(
        &failure(|| sandbox.train_command("streak", job.clone())),
        &["diverged", "step 7", "lower learning_rate"],
    );
    let run = Run(sandbox.path("streak"));
    assert_eq!(nibble::protocol::RunFolder::new(&run.0).checkpoint_steps()[0], 2);
    assert!(tensors(&run.checkpoint(2), "").values().flatten().all(|value| value.is_finite()));
}

#[test]
fn running_out_of_memory_says_what_to_lower() {
    let sandbox = Sandbox::new();
    // The reference attention's sliding-window mask for this row would take 90 GB.
    sandbox.write_rows("data.jsonl", [json!({"text": "a ".repeat(150_000)})]);
    sandbox.write(
        "job.json",
        sandbox.job(json!({"model": fixture("mistral"), "tokenizer": tiny_model(), "max_length": 300_000})).to_string(),
    );
    let limited = || {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            "ulimit -v 30000000; exec \"$0\" train job.json --output-dir run",
            env!("CARGO_BIN_EXE_nibble"),
        ]);
        command.current_dir(sandbox.path("")).env_clear().env("NIBBLE_KERNELS", "portable");
        command
    };
    assert_mentions(&failure(limited), &["Out of memory", "max_length", "gradient_checkpointing"]);
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("run")).unwrap();
    let onto_a_full_disk = || {
        std::os::unix::fs::symlink("/dev/full", sandbox.path("run/summary.json.tmp")).unwrap();
        sandbox.train_command("run", json!({}))
    };
    assert_mentions(&failure(onto_a_full_disk), &["is full", "resume"]);
    assert!(
        sandbox.train("run", json!({})).adapter_bytes()
            == sandbox.train("straight", json!({})).adapter_bytes()
    );
}

#[test]
fn a_run_that_only_overflowed_is_not_called_diverged() {
    let sandbox = Sandbox::new();
    let job = json!({"mixed_precision": "fp16", "init_scale": 1e20});
    assert_mentions(
        &failure(|| sandbox.train_command("run", job.clone())),
        &["overflowed", "init_scale"],
    );
}

#[test]
fn early_stopping_keeps_the_best_through_divergence_and_waits_for_the_average() {
    let sandbox = Sandbox::new();
    let common = json!({"quant_bits": 0, "valid_path": "data.jsonl", "eval_step": 2});
    let exploding = json!({
        "tuner": "full", "optimizer": "sgd", "max_grad_norm": 0, "learning_rate": 3, "weight_decay": 5, "warmup_ratio": 1, "max_steps": 400,
        "early_stopping_patience": 400,
    });
    let run = sandbox.train("diverged", merged(common.clone(), &exploding));
    assert!(
        run.warnings().contains("diverged")
            && run.figure("/eval/loss") < run.figure("/eval_before/loss")
    );

    let averaged = json!({"ema": true, "ema_update_after_step": 4, "max_steps": 22, "early_stopping_patience": 2, "learning_rate": 1e-3});
    assert_eq!(sandbox.train("averaged", merged(common, &averaged)).figure("/best_step"), 22.0);
}
