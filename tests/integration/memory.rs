//! Tests what peak memory does and does not depend on (user case 8).

use serde_json::{Value, json};

use crate::support::*;

/// The peak memory of two runs of one job differs by a MiB or two.
const NOISE_MIB: f64 = 8.0;

fn peak(sandbox: &Sandbox, name: &str, job: &Value, changes: Value) -> f64 {
    sandbox.train(name, merged(job.clone(), &changes)).figure("/peak_memory_mib")
}

fn texts(lengths: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Value> {
    lengths.into_iter().map(|length| json!({"text": "x".repeat(length)}))
}

#[test]
fn case_08_evaluation_stays_below_training_however_many_rows() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("data.jsonl", texts([1023]));
    sandbox.write_rows("few.jsonl", texts([30; 10]));
    sandbox.write_rows("many.jsonl", texts([30; 999].into_iter().chain([1023])));
    let job =
        json!({"model": sandbox.sized_model(4, 64), "quant_bits": 0, "valid_batch_size": 1000});
    let training = peak(&sandbox, "none", &job, json!({}));
    for rows in ["few", "many"] {
        let with_evaluation =
            peak(&sandbox, rows, &job, json!({"valid_path": format!("{rows}.jsonl")}));
        assert!(
            with_evaluation < training + NOISE_MIB,
            "{rows}: {with_evaluation} against {training}"
        );
    }
}

#[test]
fn case_08_four_bits_peak_below_sixteen() {
    let sandbox = Sandbox::new();
    // The weights take 56 MiB in bf16. Float32 copies kept for the backward pass would take 112.
    let job = json!({"model": sandbox.sized_model(16, 512), "max_train_rows": 1, "lora_rank": 1});
    let [four, sixteen] = [4, 0]
        .map(|bits| peak(&sandbox, &format!("bits-{bits}"), &job, json!({"quant_bits": bits})));
    assert!(four + 2.0 * NOISE_MIB < sixteen, "{four} against {sixteen}");
}

#[test]
fn case_08_memory_is_flat_over_steps() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("data.jsonl", texts([250, 120, 60]));
    let job = json!({"save_step": 50, "gradient_checkpointing": "on", "valid_path": "data.jsonl", "eval_step": 10});
    let [early, late] = [10, 200]
        .map(|steps| peak(&sandbox, &format!("steps-{steps}"), &job, json!({"max_steps": steps})));
    assert!(late < early + NOISE_MIB, "{late} against {early}");
}

#[test]
fn the_trainer_does_not_hold_the_raw_text() {
    let sandbox = Sandbox::new();
    let row = json!({"prompt": "q", "response": "a", "source": "x".repeat(20_000)});
    let [small, large] = [300, 3000].map(|rows| {
        sandbox.write_rows("data.jsonl", vec![row.clone(); rows]);
        peak(&sandbox, &format!("rows-{rows}"), &json!({"max_steps": 1}), json!({}))
    });
    assert!(large < small + NOISE_MIB, "{large} against {small}");
}
