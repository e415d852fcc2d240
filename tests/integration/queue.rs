//! Tests the job queue with a single user.

use serde_json::{Value, json};

use crate::support::*;

pub fn endless(sandbox: &Sandbox) -> Value {
    sandbox.job(json!({"epochs": 100_000, "save_step": 10}))
}

#[test]
fn jobs_wait_their_turn_and_a_failure_holds_up_none() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let first = server.submit(&endless(&sandbox));
    let vanishing = sandbox.write("vanishing.csv", "prompt,reply\na,b\n");
    let failing = server.submit(&sandbox.job(json!({"data_path": vanishing})));
    let [plain, moved] = [(); 2].map(|()| server.submit(&sandbox.job(json!({}))));
    std::fs::remove_file(vanishing).unwrap();

    server.wait_until(first, "running");
    assert_eq!(
        server.post(&format!("/api/v1/jobs/{moved}/move"), &json!({"position": 1})).status,
        200
    );
    assert_eq!(
        [moved, failing, plain].map(|id| server.job(id)["queue_position"].clone()),
        [1, 2, 3]
    );
    let page = server.get("/api/v1/jobs?status=queued&limit=2").json();
    let rest = server
        .get(&format!("/api/v1/jobs?status=queued&cursor={}", page["next"].as_str().unwrap()))
        .json();
    assert_eq!(
        [&page["jobs"][0]["id"], &page["jobs"][1]["id"], &rest["jobs"][0]["id"]],
        [moved, plain, failing]
    );
    assert_eq!((rest["jobs"].as_array().unwrap().len(), &rest["next"]), (1, &Value::Null));
    assert_eq!(server.send("DELETE", &format!("/api/v1/jobs/{first}"), &[], "").status, 409);

    server.act(first, "stop");
    assert_mentions(
        server.wait_until(failing, "failed")["error"].as_str().unwrap(),
        &["vanishing.csv"],
    );
    assert_eq!(server.job(moved)["status"], "succeeded");
    server.wait_until(plain, "succeeded");
    assert!(has_chinese(&server.get(&format!("/api/v1/jobs/{failing}?lang=zh")).text()));
}

#[test]
fn stop_saves_a_checkpoint_and_resume_goes_on_from_it() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(json!({"epochs": 100_000, "save_step": 1_000_000})));
    let run = server.run(id);
    run.wait_for_step(3);
    assert_eq!(server.act(id, "stop").json()["status"], "stopping");
    let step = server.wait_until(id, "stopped")["progress"]["step"].as_u64().unwrap();
    assert!(run.checkpoint(step).exists());

    server.act(id, "resume");
    run.wait_for_step(step as usize + 2);
    assert_eq!(run.events("resumed"), [json!({"event": "resumed", "step": step})]);
    assert!(
        run.series("step", "step")
            .iter()
            .zip(1..)
            .all(|(step, expected)| *step == f64::from(expected))
    );
}

#[test]
fn two_slots_train_two_jobs_at_once() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let ids = [(); 3].map(|()| server.submit(&endless(&sandbox)));
    server.run(ids[1]).wait_for_step(1);
    assert_eq!(ids.map(|id| server.job(id)["status"].clone()), ["running", "running", "queued"]);
    assert_eq!(server.act(ids[2], "stop").json()["status"], "stopped");
}

#[test]
fn a_new_job_never_lands_in_an_old_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("server/runs/7/summary.json", "{}");
    assert_eq!(Server::start(&sandbox).submit(&sandbox.job(json!({}))), 8);
}
