//! Tests that a run that is killed and resumed ends the same as an uninterrupted one.

use std::time::Duration;

use rand::RngExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

pub fn disturbable(changes: Value) -> Value {
    let job = json!({
        "shuffle": true, "lora_dropout": 0.1, "train_batch_size": 2, "gradient_accumulate_step": 2, "valid_ratio": 0.1,
        "ema": true, "ema_update_after_step": 3, "ema_update_every": 2,
    });
    merged(job, &changes)
}

#[track_caller]
pub fn assert_same_run(run: &Run, straight: &Run) {
    assert!(run.adapter_bytes() == straight.adapter_bytes(), "the weights differ");
    assert_eq!(run.series("step", "step"), straight.series("step", "step"));
    assert_eq!(run.losses(), straight.losses());
    assert_eq!(run.events("eval"), straight.events("eval"));
    assert_eq!(run.figure("/tokens"), straight.figure("/tokens"));
}

#[test]
fn twenty_kills_at_random_moments_change_no_byte() {
    let sandbox = Sandbox::new();
    // Checkpoints and evaluations are frequent, so that some kills land inside them.
    let job = disturbable(
        json!({"max_steps": 300, "save_step": 2, "eval_step": 3, "mixed_precision": "fp16", "growth_interval": 7}),
    );
    let straight = sandbox.train("straight", job.clone());
    let mut moments = nibble::util::random::stream(0, "kills", 0);
    for kill in 0..20 {
        let (_running, run) = sandbox.start_training("run", job.clone(), 0);
        wait_for("the trainer", || (run.events("started").len() > kill).then_some(()));
        // Every fifth attempt is killed while it loads and resumes.
        run.wait_for_step(if kill % 5 == 0 { 0 } else { run.events("step").len() + 1 });
        std::thread::sleep(Duration::from_micros(moments.random_range(0..30_000)));
        signal(run.trainer_pid(), Signal::KILL);
    }
    let run = sandbox.train("run", job);
    assert!(run.events("started").len() == 21 && run.events("resumed").len() >= 16);
    assert_same_run(&run, &straight);
}

/// Trains twenty steps, then rolls the run folder back to what a kill just after step 10's
/// checkpoint would leave.
pub fn killed_at_step_10(sandbox: &Sandbox, name: &str, job: &Value) -> Run {
    let run = sandbox.train(name, job.clone());
    let events = std::fs::read_to_string(run.0.join("events.jsonl")).unwrap();
    std::fs::write(run.0.join("events.jsonl"), &events[..events.find(r#""step":11,"#).unwrap()])
        .unwrap();
    for later in [run.checkpoint(15), run.checkpoint(20), run.0.join("summary.json")] {
        std::fs::remove_file(later).unwrap();
    }
    std::fs::remove_dir_all(run.0.join("model")).unwrap();
    run
}

#[test]
fn case_09_a_resume_is_exact_survives_a_torn_checkpoint_and_refuses_changes() {
    let sandbox = Sandbox::new();
    let job = disturbable(
        json!({"max_steps": 20, "save_step": 5, "save_total_limit": 9, "optimizer": "adamw-8bit", "lora_rank": 64, "log_step": 3}),
    );
    let job =
        merged(job, &json!({"model": sandbox.copied_model("base", "llama"), "eval_step": 11}));
    let straight = sandbox.train("straight", job.clone());

    killed_at_step_10(&sandbox, "killed", &job);
    assert_mentions(
        &sandbox.refusal("killed", merged(job.clone(), &json!({"train_batch_size": 3}))),
        &["train_batch_size: 2 → 3"],
    );
    let edited = sandbox.write(
        "edited.jsonl",
        std::fs::read_to_string(sandbox.path("data.jsonl")).unwrap().replace("It", "it"),
    );
    assert_mentions(
        &sandbox.refusal("killed", merged(job.clone(), &json!({"data_path": edited}))),
        &["data_path or its tokenizer has changed"],
    );
    assert_eq!(
        read_json(sandbox.path("killed/job.json"))["data_path"],
        json!(sandbox.path("data.jsonl"))
    );
    sandbox.model_with_row("base", "llama", "model.embed_tokens.weight", 9, 0.5);
    assert_mentions(
        &sandbox.refusal("killed", job.clone()),
        &["base model's weights have changed"],
    );
    sandbox.copied_model("base", "llama");
    let resumed = sandbox.train("killed", merged(job.clone(), &json!({"num_workers": 2})));
    assert_eq!(resumed.series("resumed", "step"), [10.0]);
    assert_same_run(&resumed, &straight);

    let newest = killed_at_step_10(&sandbox, "torn", &job).checkpoint(10);
    std::fs::File::options()
        .write(true)
        .open(&newest)
        .unwrap()
        .set_len(newest.metadata().unwrap().len() - 1)
        .unwrap();
    let resumed = sandbox.train("torn", job.clone());
    assert_eq!(resumed.series("resumed", "step"), [5.0]);
    assert_mentions(&resumed.warnings(), &["step-00000010", "damaged"]);
    assert_same_run(&resumed, &straight);

    let newest = killed_at_step_10(&sandbox, "flipped", &job).checkpoint(10);
    let mut bytes = std::fs::read(&newest).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(newest, bytes).unwrap();
    let half_written = sandbox.write("flipped/checkpoints/.tmpA1b2C3", "half");
    assert_eq!(
        (sandbox.train("flipped", job).series("resumed", "step"), half_written.exists()),
        (vec![5.0], false)
    );
}

#[test]
fn a_command_without_mixed_precision_resumes_a_run_that_recorded_the_old_default() {
    let sandbox = Sandbox::new();
    let job = json!({"max_steps": 20, "save_step": 5, "save_total_limit": 9});
    killed_at_step_10(&sandbox, "run", &merged(job.clone(), &json!({"mixed_precision": "no"})));
    let run = sandbox.train("run", job);
    assert_eq!(run.series("resumed", "step"), [10.0]);
    assert_eq!(run.json("job.json")["mixed_precision"], "no");
}
