//! Tests data folders and backups that are served from another path than the one they were made at.

use std::fs;

use nibble::protocol::RunFolder;
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::Connection;

use crate::resume::{assert_same_run, disturbable};
use crate::support::*;

fn serve(sandbox: &Sandbox, folder: &str, flags: &[&str]) -> Server {
    Server::of(sandbox, sandbox.nibble(&SERVE[..4]).arg(folder).args(flags))
}

fn upload(sandbox: &Sandbox, client: &Client) -> String {
    let rows = fs::read_to_string(sandbox.path("data.jsonl")).unwrap();
    let stored = client.upload("/api/v1/datasets", "sums.jsonl", &rows).json();
    stored["data_path"].as_str().unwrap().to_owned()
}

#[track_caller]
fn loss(client: &Client, id: u64, request: Value) -> Value {
    let reply = client.post(&format!("/api/v1/jobs/{id}/evaluations"), &request);
    assert_eq!(reply.status, 201, "{}", reply.text());
    reply.json()["metrics"]["loss"].take()
}

#[test]
fn a_backup_works_at_another_path_and_after_a_second_move() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    // With accounts, a job may not read the folder that it was copied from.
    let member = server.bearing(&sandbox.add_user("member"));
    sandbox.allow("folder", fixture(""));
    let data = upload(&sandbox, &member);
    let job = |changes: Value| {
        sandbox.job(merged(json!({"data_path": format!("{data}#8"), "valid_path": data}), &changes))
    };
    let whole = member.submit(&job(json!({"tuner": "full", "quant_bits": null})));
    member.wait_until(whole, "succeeded");
    let base = server.run(whole).0.join("model");
    let adapter = member.submit(&job(json!({"model": base})));
    member.wait_until(adapter, "succeeded");
    let adapters_loss = loss(&member, adapter, json!({}));
    let long = job(disturbable(json!({
        "model": base, "init_from": adapter.to_string(), "max_steps": 30, "valid_ratio": null,
    })));
    let [straight, stopped] = [(); 2].map(|()| member.submit(&long));
    member.wait_until(straight, "succeeded");
    server.run(stopped).wait_for_step(2);
    // The trainer is paused, so that it cannot finish before the request reaches it.
    let trainer = server.run(stopped).trainer_pid();
    signal(trainer, Signal::STOP);
    member.act(stopped, "stop");
    wait_for("the request", || server.run(stopped).0.join("stop").exists().then_some(()));
    signal(trainer, Signal::CONT);
    member.wait_until(stopped, "stopped");
    let checkpoints_loss = loss(&member, stopped, json!({}));
    member.post("/api/v1/presets", &json!({"name": "On the base", "params": long}));
    assert!(sandbox.manage(&["backup", "--output", "copy"], "").status.success());
    drop(server);

    let server = serve(&sandbox, "copy", &[]);
    let member = Client { url: server.url.clone(), ..member };
    assert_eq!(loss(&member, adapter, json!({})), adapters_loss);
    assert_eq!(loss(&member, stopped, json!({})), checkpoints_loss);
    drop(server);
    let original = sandbox.path("server");
    assert_mentions(&sandbox.server_log(), &[&format!("was moved from {}.", original.display())]);

    fs::remove_dir_all(original).unwrap();
    fs::rename(sandbox.path("copy"), sandbox.path("新的 place")).unwrap();
    let server = serve(&sandbox, "新的 place", &[]);
    let member = Client { url: server.url.clone(), ..member };
    let run = |id: u64| Run(sandbox.path(&format!("新的 place/runs/{id}")));
    let listed = member.get("/api/v1/datasets").json()["datasets"][0].take();
    assert_eq!(member.job(whole)["params"]["valid_path"], listed["data_path"]);
    let path = format!("/api/v1/datasets/{}", listed["id"].as_str().unwrap());
    assert_eq!(member.send("DELETE", &path, &[], "").status, 409);
    assert_eq!(
        run(adapter).json("model/adapter_config.json")["base_model_name_or_path"],
        json!(run(whole).0.join("model"))
    );
    let preset = member.get("/api/v1/presets").json()["presets"][0]["params"].take();
    assert_eq!(member.post("/api/v1/jobs/check", &preset).status, 200);
    member.act(stopped, "resume");
    member.wait_until(stopped, "succeeded");
    assert!(run(stopped).series("resumed", "step")[0] >= 2.0);
    assert_same_run(&run(stopped), &run(straight));
}

#[test]
fn a_checkpoint_that_is_kept_is_kept_in_a_backup_too() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({"save_step": 1}))), "succeeded");
    let [original, copy] =
        ["server/runs/1", "copy/runs/1"].map(|name| RunFolder::new(sandbox.path(name)));
    let step = original.checkpoint_steps()[0];
    original.set_kept(step, true).unwrap();
    assert!(sandbox.manage(&["backup", "--output", "copy"], "").status.success());
    assert!(copy.checkpoint(step).exists() && copy.is_kept(step));
}

#[tokio::test]
async fn an_unrecorded_path_is_not_guessed_from_a_runs_number_and_can_be_given() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({}))), "succeeded");
    server.wait_until(server.submit(&sandbox.job(json!({"init_from": "1"}))), "succeeded");
    drop(server);
    let url = format!("sqlite:{}", sandbox.path("server/nibble.db").display());
    let mut database = sqlx::SqliteConnection::connect(&url).await.unwrap();
    sqlx::query("DELETE FROM location").execute(&mut database).await.unwrap();
    database.close().await.unwrap();
    fs::rename(sandbox.path("server"), sandbox.path("moved")).unwrap();

    let start =
        |flags: &[&str]| serve(&sandbox, "moved", flags).job(2)["params"]["init_from"].take();
    assert_eq!(start(&[]), json!(sandbox.path("server/runs/1")));
    assert_eq!(start(&["--moved-from", "server"]), json!(sandbox.path("moved/runs/1")));
}
