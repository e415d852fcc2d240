//! Counts what one more layer adds to the launches of a training step and of a generated token.

use serde_json::{Value, json};

use super::{assert_ran_cleanly, gpu_job};
use crate::support::*;

/// These operators allocate memory or change a tensor's description, and queue no work on a card.
const HOST_ONLY: [&str; 7] =
    ["empty", "empty_strided", "as_strided", "view", "_reshape_alias", "resize_", "record_stream"];

fn launches(trace: &Trace) -> usize {
    let is_launch = |call: &&str| !HOST_ONLY.contains(&call.split(' ').next().unwrap());
    trace.events(0, "operator").into_iter().filter(is_launch).count()
        + trace.events(0, "kernel").len()
}

fn train(sandbox: &Sandbox, name: &str, layers: usize, changes: Value) -> Run {
    let mut job = gpu_job(
        sandbox,
        merged(json!({"log_step": 1, "eval_step": 100, "save_step": 100}), &changes),
    );
    job["model"] = json!(sandbox.grouped_query_model(layers, 64, 1));
    let run = sandbox.train(name, job);
    assert_ran_cleanly(&run, "bf16");
    run
}

#[test]
fn a_layer_takes_at_most_70_launches_a_step_and_12_a_token() {
    let sandbox = simulated_gpu("h100", 1);
    let [shallow, deep] = [2, 3].map(|layers| {
        let name = format!("run-{layers}");
        let step = Trace::of(&train(&sandbox, &name, layers, json!({}))).between_steps(1, 2);
        assert!(step.events(0, "kernel").contains(&"sum_rows"), "the rows share a prefix");
        let [few, more] = ["2", "3"].map(|tokens| {
            let file = sandbox.path(&format!("{name}-{tokens}.trace"));
            sandbox.write_rows("one.jsonl", [json!({"prompt": "0+0?"})]);
            let mut predict = sandbox.nibble(&["predict", &name, "--data-path", "one.jsonl", "--max-new-tokens", tokens]);
            assert_eq!(succeeded(predict.env("SIMULATED_GPU_TRACE", &file).output().unwrap())["finish_reason"], "length");
            Trace::in_file(&file)
        });
        assert_eq!(more.events(0, "sync").len() - few.events(0, "sync").len(), 1);
        [launches(&step), launches(&more) - launches(&few)]
    });
    let [step, token] = [0, 1].map(|at| deep[at] - shallow[at]);
    println!(
        "A layer takes {step} launches a step, and {token} a token. Two take {shallow:?} in all."
    );
    assert!((1..=70).contains(&step) && (1..=12).contains(&token));
}

#[test]
fn dpo_runs_the_head_once_for_the_policy_and_once_for_the_reference() {
    let sandbox = simulated_gpu("h100", 1);
    let pair = |n: usize| json!({"prompt": format!("{n}+{n}?"), "chosen": format!("{}", 2 * n), "rejected": "No."});
    sandbox.write_rows("pairs.jsonl", (0..8).map(pair));
    let job = json!({"task": "llm-dpo", "data_path": "pairs.jsonl", "valid_path": "pairs.jsonl"});
    let step = Trace::of(&train(&sandbox, "run", 2, job)).between_steps(1, 2);
    assert_eq!(step.events(0, "kernel").iter().filter(|name| **name == "cross_entropy").count(), 2);
}
