//! Tests downloads and outages against a mock Hub.

mod access;
mod datasets;
mod fetch;
mod index;
mod modelscope;
mod network;

use serde_json::{Value, json};

use crate::support::*;

/// Returns a mock Hub that closes the connection on every request.
fn broken_hub() -> StandIn {
    StandIn::start(|_hung_up_on, _, _| Ok(()))
}

/// Returns the error of `nibble train` for a job that fails through no mistake of the user's.
#[track_caller]
fn failure(sandbox: &Sandbox, changes: Value) -> String {
    let output = sandbox.train_command("run", changes).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", text(&output.stderr));
    text(&output.stderr)
}

/// Returns each API route that checks a job, with a body that holds `job`.
fn checking_routes(job: &Value) -> [(&'static str, Value); 4] {
    [
        ("/api/v1/jobs", job.clone()),
        ("/api/v1/jobs/check", job.clone()),
        ("/api/v1/sweeps", json!({"params": job, "grid": {"lora_rank": [4, 8]}})),
        ("/api/v1/datasets/preview", job.clone()),
    ]
}

#[test]
fn a_model_lands_in_the_standard_cache_and_then_needs_no_network() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    sandbox.variables.push(("HF_TOKEN", "secret".to_owned()));
    let run = sandbox.train("online", json!({"model": "org/gated"}));
    assert!(
        run.events("phase")
            .iter()
            .any(|event| event["phase"] == "download" && event["total"].as_u64() > Some(0))
    );
    assert!(!run.json("job.json").to_string().contains("secret"));

    let storage = hub.seen("get /storage");
    assert!(
        storage.len() == 2 && storage[1].contains("range: bytes="),
        "the broken download is continued"
    );
    assert!(!storage.concat().contains("secret"), "the token does not follow a redirect");
    let repo = sandbox.path("hf/hub/models--org--gated");
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), hub::COMMIT);
    assert!(
        std::fs::read_link(repo.join("snapshots").join(hub::COMMIT).join("model.safetensors"))
            .unwrap()
            .starts_with("../../blobs")
    );

    let requests = hub.seen("").len();
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".to_owned()));
    assert_eq!(sandbox.train("offline", json!({"model": "org/gated"})).losses(), run.losses());
    assert_eq!(hub.seen("").len(), requests);
}

#[test]
fn each_way_of_not_getting_a_model_has_its_own_remedy() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/gated"})),
        &["gated", "licence", "HF_TOKEN"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/absent"})),
        &["no such model", "spelling"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/tiny", "model_revision": "v9"})),
        &["no revision “v9”"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "../nowhere"})),
        &["neither a folder nor a model ID"],
    );
    assert_eq!(hub.seen("get /storage"), [""; 0], "a check downloads no weights");
    assert_mentions(&failure(&sandbox, json!({"model": "org/corrupt"})), &["checksum"]);

    sandbox.variables[0].1 = broken_hub().url;
    assert_mentions(
        &failure(&sandbox, json!({"model": "org/tiny"})),
        &["Cannot reach", "HF_ENDPOINT"],
    );
}

#[test]
fn an_outage_exits_1_and_answers_503_at_its_field() {
    let hub = broken_hub();
    let sandbox = hub::sandbox(&hub);
    assert_mentions(&failure(&sandbox, json!({"model": "org/tiny"})), &["[model] Cannot reach"]);

    let server = Server::start(&sandbox);
    let job = sandbox.job(json!({"model": "org/tiny", "name": "typed-with-care"}));
    for (route, body) in checking_routes(&job) {
        let reply = server.post(route, &body);
        assert_eq!(reply.status, 503, "{route}: {}", reply.text());
        assert_eq!(reply.json()["code"], "hub-unreachable", "{route}");
        assert_eq!(reply.json()["errors"][0]["field"], "model", "{route}");
    }
    for route in ["/jobs", "/jobs/check"] {
        let reply = server.submit_form(route, &job);
        assert_eq!(reply.status, 503, "{route}");
        assert_mentions(&reply.text(), &["Cannot reach", "org/tiny", "typed-with-care"]);
    }

    let mistaken = server.post("/api/v1/jobs", &merged(job, &json!({"lora_rank": 0})));
    assert_eq!(mistaken.status, 422, "no retry can mend a mistake");
    assert_mentions(&mistaken.text(), &["lora_rank", "Cannot reach"]);
    assert!(server.listed("").is_empty());
}

#[test]
fn an_unknown_model_exits_2_and_answers_422() {
    let hub = hub::start();
    let sandbox = hub::sandbox(&hub);
    assert_mentions(&sandbox.refusal("run", json!({"model": "org/absent"})), &["no such model"]);

    let server = Server::start(&sandbox);
    for (route, body) in checking_routes(&sandbox.job(json!({"model": "org/absent"}))) {
        let reply = server.post(route, &body);
        assert_eq!(reply.status, 422, "{route}: {}", reply.text());
        assert_eq!(reply.json()["errors"][0]["field"], "model", "{route}");
    }
}

#[test]
fn a_finished_job_whose_base_is_out_of_reach_answers_503() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(json!({"model": "org/tiny"})));
    server.wait_until(id, "succeeded");
    drop(server);

    std::fs::remove_dir_all(sandbox.path("hf")).unwrap();
    sandbox.variables[0].1 = broken_hub().url;
    let server = Server::start(&sandbox);
    let chat =
        json!({"model": format!("job-{id}"), "messages": [{"role": "user", "content": "1+1?"}]});
    for (route, body) in [
        (format!("/api/v1/jobs/{id}/exports"), json!({"format": "merged"})),
        (format!("/api/v1/jobs/{id}/predict"), json!({"text": "1+1?"})),
        ("/v1/chat/completions".to_owned(), chat),
    ] {
        let reply = server.post(&route, &body);
        assert_eq!(reply.status, 503, "{route}: {}", reply.text());
        assert_mentions(&reply.text(), &["Cannot reach"]);
    }
}
