//! Tests the commands that are clients of a server, and the server's work that they wait for.

use std::process::{Command, Output};

use serde_json::json;

use crate::support::*;

fn client(sandbox: &Sandbox, server: &Server, line: &str) -> Command {
    let mut command = sandbox.nibble(&Vec::from_iter(line.split(' ')));
    command.env("NIBBLE_URL", &server.url);
    command
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout).trim().to_owned()
}

#[test]
fn a_user_whose_files_the_server_cannot_read_trains_scores_and_downloads() {
    let (host, laptop) = (Sandbox::new(), Sandbox::new());
    let server = Server::start(&host);
    let token = host.add_user("member");
    host.allow("folder", fixture(""));
    let api = server.bearing(&token);
    let output =
        |line: &str| client(&laptop, &server, line).env("NIBBLE_TOKEN", &token).output().unwrap();
    let run = |line: &str| printed(output(line));
    laptop.write(
        "job.json",
        laptop
            .job(
                json!({"epochs": 20, "save_step": 20, "eval_step": 20, "valid_path": "data.jsonl"}),
            )
            .to_string(),
    );
    laptop.write_rows("folder/train.jsonl", [json!({"instruction": "Hi", "output": "It is I"})]);
    laptop.write_rows(
        "pairs.jsonl",
        (0..4).map(|n| json!({"prompt": format!("{n}?"), "chosen": "It is", "rejected": "No"})),
    );

    assert_mentions(
        &refused(client(&laptop, &server, "jobs").output().unwrap()),
        &["NIBBLE_TOKEN"],
    );
    assert_mentions(&refused(output("submit job.json --no-upload")), &["[data_path]"]);
    assert_mentions(&refused(output("submit job.json --epochs many")), &["[epochs]", "many"]);
    assert_eq!(
        run("submit job.json --data-path data.jsonl#6 --data-path folder#2 --tags mine"),
        "1"
    );
    let dpo = "submit job.json --task llm-dpo --data-path pairs.jsonl --valid-path pairs.jsonl --epochs 1";
    assert_eq!(run(&format!("{dpo} --after 1 --init-from 1 --wait")), "2");
    assert_eq!(server.run(1).events("plan")[0]["train_rows"], 8);
    assert_eq!(run("ask 2 1+1? --max-tokens 5"), "It is");

    let table = run("jobs --tag mine");
    assert!(table.lines().count() == 2 && table.contains("succeeded  40/40"), "{table}");
    assert_eq!(run("logs 1"), api.get("/api/v1/jobs/1/log").text().trim());
    let scores = succeeded(output(
        "score 2 --data-path data.jsonl --metrics rouge_l --max-new-tokens 8 --with-base",
    ));
    let earlier = succeeded(output(
        "score 1 --data-path data.jsonl --metrics rouge_l --max-new-tokens 8 --with-base",
    ));
    assert!(earlier["rouge_l"].as_f64() > earlier["base"]["rouge_l"].as_f64(), "{earlier}");
    assert_eq!(scores["base"]["rouge_l"], earlier["rouge_l"], "job 2 started from job 1's result");

    assert_eq!(run("download 1 --format gguf --checkpoint 20 --output model.gguf"), "model.gguf");
    assert!(
        std::fs::read_to_string(laptop.path("model.Modelfile"))
            .unwrap()
            .starts_with("FROM ./model.gguf\nTEMPLATE")
    );
    let export = api.get("/api/v1/jobs/1/exports").json()["exports"][0].take();
    assert_eq!(export["checkpoint"], 20);
    assert!(
        std::fs::read(laptop.path("model.gguf")).unwrap()
            == std::fs::read(export["path"].as_str().unwrap()).unwrap()
    );
    assert_mentions(
        &refused(output("download 1 --format gguf --output model.gguf")),
        &["already exists"],
    );
    let zip = std::fs::read(laptop.path(&run("download 2"))).unwrap();
    assert!(zip == api.get("/api/v1/jobs/2/model.zip").body);
    let part = api.send("GET", "/api/v1/jobs/2/model.zip", &[("range", "bytes=1000-")], "");
    assert!(part.status == 206 && part.body == zip[1000..]);
}

#[test]
fn a_job_waits_while_the_one_before_it_is_stopped_and_fails_with_it() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let output = |line: &str| client(&sandbox, &server, line).output().unwrap();
    let first = server.submit(&sandbox.job(json!({"epochs": 100_000})));
    let second = server.submit(&sandbox.job(json!({"after": first})));
    let following = std::thread::scope(|scope| {
        let following = scope.spawn(|| printed(output("logs 1 -f")));
        server.run(first).wait_for_step(1);
        assert_eq!(printed(output("stop 1 --wait")), "stopped");
        following.join().unwrap()
    });
    assert!(!following.is_empty() && following == server.get("/api/v1/jobs/1/log").text().trim());
    assert_mentions(&server.job(second)["queue_reason"].to_string(), &["#1 to succeed"]);

    std::fs::remove_file(sandbox.path("data.jsonl")).unwrap();
    let failed = output("resume 1 --wait");
    assert_eq!(failed.status.code(), Some(1));
    assert_mentions(&text(&failed.stderr), &["Job 1 has failed", "data.jsonl"]);
    assert_mentions(&server.wait_until(second, "failed")["error"].to_string(), &["Job 1"]);
}

#[test]
fn an_export_in_the_background_survives_a_restart() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({}))), "succeeded");
    assert_eq!(
        server
            .post("/api/v1/jobs/1/exports", &json!({"format": "gguf", "background": true}))
            .status,
        202
    );
    let url = server.url.clone();
    server.kill();
    let unreachable = sandbox.nibble(&["jobs", "--server", &url]).output().unwrap();
    assert_mentions(&text(&unreachable.stderr), &["No Nibble server responds"]);

    let server = Server::start(&sandbox);
    let export = wait_for("the export", || {
        server.get("/api/v1/jobs/1/exports").json()["exports"].get(0).cloned()
    });
    let start = server.send("GET", export["url"].as_str().unwrap(), &[("range", "bytes=0-3")], "");
    assert_eq!((start.status, start.text()), (206, "GGUF".to_owned()));
}
