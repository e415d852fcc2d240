//! Tests `sharding=full` on the CPU, over Gloo.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::parallel::assert_same_figures;
use crate::resume::{assert_same_run, disturbable, killed_at_step_10};
use crate::support::*;

/// Returns the job with each step's batch divided among this many sharded processes.
pub fn sharded(job: &Value, processes: usize) -> Value {
    merged(
        job.clone(),
        &json!({"sharding": "full", "num_processes": processes, "split_batches": true}),
    )
}

fn in_full() -> Value {
    json!({"tuner": "full", "quant_bits": 0, "learning_rate": 1e-3})
}

#[track_caller]
fn assert_same_result(run: &Run, alone: &Run) {
    assert_same_figures(run, alone);
    let [own, expected] = [run, alone].map(|run| {
        let whole = run.0.join("model/model.safetensors");
        tensors(&if whole.exists() { whole } else { run.adapter_path() }, "")
    });
    assert!(own.keys().eq(expected.keys()));
    assert!(relative_difference(&own, &expected) < 1e-3);
    assert_eq!(run.events("plan"), alone.events("plan"));
}

#[test]
fn two_and_three_ranks_give_the_result_of_one_and_each_holds_its_part() {
    let sandbox = Sandbox::new();
    // Steps alternate between 6 rows and 1, so that some ranks have no micro-batch in every second step.
    let job = json!({
        "model": sandbox.sized_model(3, 256), "max_train_rows": 7, "epochs": 2, "train_batch_size": 6,
        "valid_path": "data.jsonl", "weight_decay": 0.1, "num_samples": 1, "max_new_tokens": 4,
    });
    // A shard is padded to 256 elements, which would be a large part of a small adapter.
    for (name, changes) in
        [("lora", json!({"learning_rate": 1e-3, "lora_rank": 48})), ("full", in_full())]
    {
        let job = merged(job.clone(), &changes);
        let alone = sandbox.train(name, job.clone());
        for processes in [2, 3] {
            let run = sandbox.train(&format!("{name}-{processes}"), sharded(&job, processes));
            assert_same_result(&run, &alone);
            assert_eq!(run.events("sample"), alone.events("sample"));
            let share = run.figure("/state_bytes") / alone.figure("/state_bytes");
            assert!((share * processes as f64 - 1.0).abs() < 0.05, "{name}: {share}");
        }
    }
}

#[test]
fn every_weight_format_adapter_and_kind_of_layer_can_be_sharded() {
    let sandbox = Sandbox::new();
    let of_family = |family: &str, changes: Value| {
        merged(json!({"model": fixture(family), "tokenizer": tiny_model()}), &changes)
    };
    let jobs = [
        json!({"quant_bits": 8, "use_dora": true, "gradient_checkpointing": "on"}),
        json!({"quant_bits": 3, "quant_method": "hqq", "lora_dropout": 0.1, "modules_to_save": "embed_tokens,lm_head"}),
        merged(in_full(), &json!({"model": sandbox.sized_model(1, 96), "optimizer": "adamw-8bit"})),
        of_family("gpt2", merged(in_full(), &json!({"gradient_checkpointing": "on"}))),
        of_family("qwen3-5-moe", json!({})),
        of_family("deepseek-v3", in_full()),
        of_family("gemma4", in_full()),
        seeing_job("vlm", json!({})),
    ];
    for (at, job) in jobs.into_iter().enumerate() {
        let job = merged(job, &json!({"train_batch_size": 1, "max_steps": 3}));
        let alone = merged(job.clone(), &json!({"gradient_accumulate_step": 2}));
        let split = merged(job, &json!({"num_processes": 2, "sharding": "full"}));
        assert_same_result(
            &sandbox.train(&format!("sharded-{at}"), split),
            &sandbox.train(&at.to_string(), alone),
        );
    }
}

#[test]
fn objectives_with_a_reference_a_teacher_or_sampled_replies_can_be_sharded() {
    let sandbox = Sandbox::new();
    let text = |task| sandbox.text_job(task, &text_cases::of_task(task), json!({}));
    let jobs = [
        text("llm-dpo"),
        text("llm-reward"),
        json!({"teacher_model": fixture("llama"), "valid_path": "data.jsonl"}),
        objective_cases::grpo(json!({"grpo_beta": 0.1})),
    ];
    for (at, job) in jobs.into_iter().enumerate() {
        let job = merged(job, &json!({"train_batch_size": 2, "max_steps": 3}));
        let run = sandbox.train(&format!("sharded-{at}"), sharded(&job, 2));
        assert_same_result(&run, &sandbox.train(&at.to_string(), job));
    }
}

#[test]
fn qat_is_sharded_in_both_stages_and_slb_is_refused() {
    let sandbox = Sandbox::new();
    let job = json!({"model": sandbox.sized_model(2, 256), "quant_method": "qat", "valid_path": "data.jsonl", "learning_rate": 1e-4});
    let (run, alone) =
        (sandbox.train("sharded", sharded(&job, 2)), sandbox.train("alone", job.clone()));
    assert_eq!(run.losses().len(), alone.losses().len());
    assert!((run.figure("/eval/loss") - alone.figure("/eval/loss")).abs() < 1e-3);
    assert!((sandbox.loss_of("sharded", "data.jsonl") - run.figure("/eval/loss")).abs() < 1e-4);
    assert!(run.figure("/state_bytes") < 0.6 * alone.figure("/state_bytes"));

    let slb = sharded(&merged(job, &json!({"quant_method": "slb"})), 2);
    assert_mentions(&sandbox.refusal("slb", slb), &["[sharding]", "qat"]);
}

#[test]
fn a_checkpoint_resumes_on_another_number_of_ranks() {
    let sandbox = Sandbox::new();
    let job = json!({
        "model": sandbox.sized_model(1, 96), "max_steps": 20, "save_step": 5, "save_total_limit": 4, "train_batch_size": 6,
        "shuffle": true, "ema": true, "ema_update_after_step": 3, "ema_update_every": 2,
    });
    let job = merged(job, &in_full());
    let straight = sandbox.train("straight", job.clone());
    for (name, before, after) in
        [("more", sharded(&job, 2), sharded(&job, 3)), ("whole", sharded(&job, 3), job.clone())]
    {
        killed_at_step_10(&sandbox, name, &before);
        let larger_steps = merged(job.clone(), &json!({"num_processes": 4}));
        assert_mentions(&sandbox.refusal(name, larger_steps), &["was 6 rows", "would be 24"]);
        let run = sandbox.train(name, after);
        assert_eq!(run.series("resumed", "step"), [10.0]);
        assert_same_figures(&run, &straight);
    }
}

#[test]
fn a_stop_on_any_rank_saves_a_checkpoint_and_a_lost_rank_resumes_from_the_last_one() {
    let sandbox = Sandbox::new();
    let changes = json!({"model": sandbox.sized_model(1, 64), "lora_rank": 64, "max_steps": 60, "save_step": 25, "optimizer": "adamw-8bit"});
    let job = sharded(&disturbable(changes), 2);
    let straight = sandbox.train("straight", job.clone());
    for (rank, blow, step) in [(0, Signal::TERM, 3), (1, Signal::TERM, 15), (1, Signal::KILL, 30)] {
        let (mut running, run) = sandbox.start_training("run", job.clone(), step);
        signal([run.trainer_pid(), run.follower_pids()[0]][rank], blow);
        running.0.wait().unwrap();
        let last = run.series("step", "step").pop().unwrap();
        assert!(blow == Signal::KILL || run.checkpoint(last as u64).exists(), "{rank}");
    }
    assert_same_run(&sandbox.train("run", job), &straight);
}

#[test]
fn early_stopping_gives_every_rank_its_part_of_the_best_weights() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("other.jsonl", [json!({"prompt": "0+0?", "response": "It is quite wrong"})]);
    let job = json!({"valid_path": "other.jsonl", "epochs": 200, "eval_step": 3, "early_stopping_patience": 2});
    let run = sandbox.train("run", sharded(&job, 2));
    let best = run.figure("/best_step");
    assert_eq!(run.figure("/steps"), best + 6.0);
    let saved = tensors(&run.checkpoint(best as u64), "weights.");
    assert!(tensors(&run.adapter_path(), "").into_values().eq(saved.into_values()));
}
