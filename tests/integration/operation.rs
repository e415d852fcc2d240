//! Tests backups, and databases from other versions.

use std::borrow::Cow;

use serde_json::json;
use sqlx::Connection;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};

use crate::support::*;

#[test]
fn a_backup_taken_while_a_job_trains_serves_and_resumes() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [member] = sandbox.team(&server, ["member"]);
    let data =
        member.upload("/api/v1/datasets", "a.csv", "prompt,reply\na,b\n").json()["data_path"]
            .clone();
    let jobs =
        [json!({}), json!({"epochs": 100_000, "save_step": 1, "save_total_limit": 1}), json!({})];
    let [done, running, waiting] =
        jobs.map(|job| member.submit(&sandbox.job(merged(job, &json!({"data_path": data})))));
    server.run(running).wait_for_step(5);
    let shard = format!("runs/{running}/checkpoints/calibration/key/shard-0.safetensors");
    std::fs::create_dir_all(sandbox.path("server").join(&shard).parent().unwrap()).unwrap();
    std::fs::write(sandbox.path("server").join(&shard), "codes").unwrap();
    assert!(sandbox.manage(&["backup", "--output", "copy"], "").status.success());
    assert_eq!(std::fs::read(sandbox.path("copy").join(&shard)).unwrap(), b"codes");
    assert_mentions(&refused(sandbox.manage(&["backup", "--output", "copy"], "")), &["exists"]);
    assert_mentions(
        &refused(sandbox.manage(&["backup", "--output", "server/runs/copy"], "")),
        &["inside"],
    );
    let (record, adapter) = (member.job(done), server.run(done).adapter_bytes());
    drop(server);

    std::fs::remove_dir_all(sandbox.path("server")).unwrap();
    std::fs::rename(sandbox.path("copy"), sandbox.path("server")).unwrap();
    let server = Server::start(&sandbox);
    let member = Client { url: server.url.clone(), ..member };
    assert!(member.job(done) == record && server.run(done).adapter_bytes() == adapter);
    let step = wait_for("a resume", || server.run(running).series("resumed", "step").pop());
    server.run(running).wait_for_step(step as usize + 2);
    let steps = member.get(&format!("/api/v1/jobs/{running}/metrics")).json();
    assert!(
        step >= 4.0
            && steps.as_array().unwrap().iter().zip(1..).all(|(event, step)| event["step"] == step)
    );
    member.act(running, "stop");
    member.wait_until(waiting, "succeeded");
}

#[tokio::test]
async fn a_database_of_the_first_format_opens_whole_and_a_newer_one_is_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let log = sandbox.write("server/runs/1/train.log", "12345");
    let options = SqliteConnectOptions::new()
        .filename(sandbox.path("server/nibble.db"))
        .create_if_missing(true);
    let mut database = SqliteConnection::connect_with(&options).await.unwrap();
    let mut first_format = sqlx::migrate!();
    first_format.migrations = Cow::Owned(first_format.migrations[..1].to_vec());
    first_format.run(&mut database).await.unwrap();
    for (status, position) in [("stopped", 1), ("queued", 3), ("queued", 2)] {
        let insert = sqlx::query(
            "INSERT INTO jobs (status, position, params, warnings) VALUES (?, ?, ?, '[]')",
        );
        let params = sandbox.job(json!({"name": format!("old-{position}"), "quant_method": "bnb"}));
        insert.bind(status).bind(position).bind(params).execute(&mut database).await.unwrap();
    }
    database.close().await.unwrap();

    let server = Server::start(&sandbox);
    server.wait_until(3, "running");
    assert_eq!((&server.job(2)["queue_position"], server.listed("q=old-1")), (&json!(1), vec![1]));
    wait_for("its size", || {
        (server.job(1)["disk_bytes"] == log.metadata().unwrap().len()).then_some(())
    });
    drop(server);

    let mut database = SqliteConnection::connect_with(&options).await.unwrap();
    sqlx::query("UPDATE _sqlx_migrations SET version = 99 WHERE version = 2")
        .execute(&mut database)
        .await
        .unwrap();
    assert_mentions(
        &refused(sandbox.nibble(&SERVE).output().unwrap()),
        &["format_version 99", "Upgrade"],
    );
}
