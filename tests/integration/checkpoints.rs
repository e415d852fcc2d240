//! Tests the use of checkpoints as models, and ending a job earlier or later than it was planned.

use nibble::protocol::RunFolder;
use serde_json::{Value, json};

use crate::support::*;

/// The learning rate is constant, so a shorter run is the start of a longer one.
fn steps(count: u64) -> Value {
    json!({
        "max_steps": count, "lr_scheduler": "constant", "warmup_ratio": 0, "valid_path": "data.jsonl",
        "eval_step": 2, "save_step": 2, "save_total_limit": 9,
    })
}

fn loss_at(run: &Run, step: u64) -> f64 {
    let events = run.events("eval");
    events.iter().find(|own| own["step"] == step).unwrap()["metrics"]["loss"].as_f64().unwrap()
}

#[test]
fn a_checkpoint_is_the_model_of_a_run_that_ended_there() {
    let sandbox = Sandbox::new();
    let (long, short) = (sandbox.train("long", steps(6)), sandbox.train("short", steps(2)));
    sandbox.export("long", "adapter", "adapter", &["--checkpoint", "2"]);
    assert_eq!(
        tensors(&sandbox.path("adapter/adapter_model.safetensors"), ""),
        tensors(&short.adapter_path(), "")
    );
    let flags = ["--max-new-tokens", "6", "--checkpoint", "2"];
    assert_eq!(
        sandbox.predictions("long", "data.jsonl", &flags),
        sandbox.predictions("short", "data.jsonl", &flags[..2])
    );

    let eval = |checkpoint| {
        sandbox.nibble(&["eval", "long", "--checkpoint", checkpoint]).output().unwrap()
    };
    for (checkpoint, step) in [("4", 4), ("best", 6)] {
        assert!(
            (succeeded(eval(checkpoint))["loss"].as_f64().unwrap() - loss_at(&long, step)).abs()
                < 1e-4
        );
    }
    assert_mentions(&refused(eval("3")), &["step 3", "2, 4, 6"]);
    let next = sandbox.train("next", merged(steps(1), &json!({"init_from": "long@4"})));
    assert_eq!(next.figure("/eval_before/loss"), loss_at(&long, 4));
}

#[test]
fn a_checkpoint_of_images_or_of_a_table_is_a_model_too() {
    let sandbox = Sandbox::new();
    let saving = json!({"save_step": 1, "eval_step": 1, "save_total_limit": 99});
    let server = Server::start(&sandbox);
    for job in [image_job(saving.clone()), sandbox.table_job(saving)] {
        let id = server.submit(&sandbox.job(job.clone()));
        server.wait_until(id, "succeeded");
        let score = |checkpoint: Value| {
            let request = json!({"data_path": job["data_path"], "checkpoint": checkpoint});
            let reply = server.post(&format!("/api/v1/jobs/{id}/evaluations"), &request);
            assert_eq!(reply.status, 201, "{}", reply.text());
            reply.json()["metrics"]["loss"].as_f64().unwrap()
        };
        assert_ne!(score(json!(1)), score(Value::Null));
    }
}

#[test]
fn a_finished_run_that_is_trained_for_longer_equals_one_that_was_planned_so() {
    let sandbox = Sandbox::new();
    let (planned, first) =
        (sandbox.train("planned", steps(6)), sandbox.train("run", steps(2)).figure("/eval/loss"));
    assert_eq!(sandbox.train("run", steps(6)).adapter_bytes(), planned.adapter_bytes());
    let earlier =
        succeeded(sandbox.nibble(&["eval", "run", "--checkpoint", "2"]).output().unwrap());
    assert!((earlier["loss"].as_f64().unwrap() - first).abs() < 1e-4);
    assert_mentions(&sandbox.refusal("run", steps(4)), &["6 steps"]);

    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(steps(2))), "succeeded");
    assert_eq!(
        server.post("/api/v1/jobs/1/extend", &json!({"max_steps": 2})).json()["code"],
        "extend-not-longer"
    );
    assert_eq!(server.submit_form("/jobs/1/extend", &json!({"max_steps": 6})).status, 303);
    server.wait_until(1, "succeeded");
    assert_eq!(server.run(1).adapter_bytes(), planned.adapter_bytes());
}

#[test]
fn a_stopped_job_is_used_by_its_newest_checkpoint_and_can_be_finished_there() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(merged(
        steps(1_000_000),
        &json!({"save_total_limit": 1, "save_step": 40, "eval_step": 40}),
    )));
    let kept = wait_for("a checkpoint to keep", || {
        let reply = server.send("PATCH", "/api/v1/jobs/1/checkpoints/last", &[], "keep=true");
        let listed = reply.json()["checkpoints"].take();
        listed.as_array()?.iter().find(|own| own["keep"] == true)?["step"].as_u64()
    });
    server.run(id).wait_for_step(kept as usize + 90);
    assert_eq!(server.post("/api/v1/jobs/1/predict", &json!({"text": "a"})).status, 409);
    let ask = |query: &str| {
        let reply = server.post(
            &format!("/api/v1/jobs/1/predict{query}"),
            &json!({"text": "1+1?", "max_tokens": 5}),
        );
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.json()["output"].take()
    };
    assert_eq!(ask(&format!("?checkpoint={kept}")), "It is");
    server.act(id, "stop");
    server.wait_until(id, "stopped");

    let steps = RunFolder::new(server.run(id).0).checkpoint_steps();
    // The limit is one, so only its mark has saved it from the two newer checkpoints.
    assert!(steps.contains(&kept) && steps[1] > kept, "{steps:?}");
    assert_eq!(ask(""), "It is");
    let export = server.post("/api/v1/jobs/1/exports", &json!({"format": "adapter"})).json();
    assert_eq!(export["checkpoint"], steps[0]);
    assert_mentions(
        &server.get("/jobs/1").text(),
        &[&format!("id=\"checkpoint-{kept}\""), "Kept", "Best", "Finish now"],
    );
    assert_mentions(&server.get("/jobs/1/playground").text(), &[&format!("job-1@{}", steps[0])]);

    assert_eq!(server.act(id, "finish").status, 200);
    assert_eq!(server.wait_until(id, "succeeded")["summary"]["steps"], steps[0]);
    let exported =
        std::path::Path::new(export["path"].as_str().unwrap()).join("adapter_model.safetensors");
    assert_eq!(tensors(&exported, ""), tensors(&server.run(id).adapter_path(), ""));
}

#[test]
fn finish_now_ends_a_running_job_as_a_success_on_every_rank() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    for processes in [1, 2] {
        let id = server
            .submit(&sandbox.job(merged(steps(1_000_000), &json!({"num_processes": processes}))));
        wait_for("a step", || {
            (server.job(id)["progress"]["step"].as_u64() > Some(2)).then_some(())
        });
        assert_eq!(server.submit_form(&format!("/jobs/{id}/finish"), &json!({})).status, 303);
        let job = server.wait_until(id, "succeeded");
        assert_mentions(
            &job["warnings"].to_string(),
            &[&format!("after {} of", job["summary"]["steps"])],
        );
        let loss = sandbox.loss_of(&format!("server/runs/{id}"), "data.jsonl");
        assert!((loss - server.run(id).figure("/eval/loss")).abs() < 1e-4);
    }
}

#[test]
fn the_best_checkpoint_outlives_pruning_and_a_waiting_job_starts_from_it() {
    let sandbox = Sandbox::new();
    let other = sandbox
        .write_rows("other.jsonl", [json!({"prompt": "0+0?", "response": "It is quite wrong"})]);
    let server = Server::start(&sandbox);
    let overfitting =
        json!({"valid_path": other, "save_total_limit": 1, "eval_step": 6, "save_step": 6});
    let first = server.submit(&sandbox.job(merged(steps(120), &overfitting)));
    let next = server
        .submit(&sandbox.job(json!({"valid_path": other, "after": first, "init_from": "1@best"})));
    server.wait_until(next, "succeeded");

    let run = server.run(first);
    let best = (6..=120)
        .step_by(6)
        .min_by(|&a, &b| loss_at(&run, a).total_cmp(&loss_at(&run, b)))
        .unwrap();
    assert_eq!(RunFolder::new(&run.0).checkpoint_steps(), [120, best]);
    assert_eq!(server.run(next).figure("/eval_before/loss"), loss_at(&run, best));
    assert_eq!(server.act(first, "clean").status, 200);
    assert_eq!(RunFolder::new(&run.0).checkpoint_steps(), [best]);
}
