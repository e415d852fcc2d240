//! Tests the pushes that a server makes, from its API, from its page and after a job.

use serde_json::{Value, json};

use super::stand_in::*;
use crate::support::*;

const PUSHES: &str = "/api/v1/jobs/1/pushes";

fn wait_for_status(client: &Client, path: &str, status: &str) -> Value {
    wait_for(status, || Some(client.get(path).json()).filter(|push| push["status"] == status))
}

#[test]
fn a_job_pushes_its_result_and_the_api_and_the_page_push_an_export() {
    let mut sandbox = Sandbox::new();
    let hubs = Services::hubs(&mut sandbox);
    let server = Server::start(&sandbox);
    server.submit(&sandbox.job(json!({"push_to_hub": true, "name": "sums"})));
    server.wait_until(1, "succeeded");
    let first = wait_for_status(&server, &format!("{PUSHES}/1"), "done");
    assert_eq!(first["result"]["id"], "team/sums-1");
    assert_eq!(hubs.repo("models/team/sums-1")["files"], checksums(&server.run(1).0.join("model")));
    assert_mentions(&server.get("/jobs/1").text(), &[">team/sums-1</a>"]);

    let export = server.post("/api/v1/jobs/1/exports", &json!({"format": "gguf"})).json();
    let name = export["name"].as_str().unwrap();
    let reply = server.post(PUSHES, &json!({"repo": "small", "export": name, "hub": "modelscope"}));
    assert_eq!(reply.status, 201, "{}", reply.text());
    let files = checksums(&server.run(1).0.join("exports").join(name));
    assert_eq!(hubs.repo("modelscope/team/small")["files"], files);

    let form = json!({"repo": "open", "export": name, "private": false, "token": ""});
    assert_eq!(server.submit_form("/jobs/1/pushes", &form).status, 303);
    wait_for_status(&server, &format!("{PUSHES}/3"), "done");
    assert_eq!(hubs.repo("models/team/open")["private"], false);

    let wrong = server.submit_form("/jobs/1/pushes", &json!({"repo": "<a>", "token": HF_TOKEN}));
    assert_mentions(&wrong.text(), &["OWNER/NAME", "value=\"&#60;a&#62;\""]);
    assert!(wrong.status == 422 && !wrong.text().contains(HF_TOKEN));
    for (field, value) in [("export", "../model"), ("hub", "other"), ("token", "a\nb"), ("x", "1")]
    {
        let reply = server.post(PUSHES, &json!({"repo": "a", field: value}));
        assert_eq!(reply.json()["errors"][0]["field"], field);
    }
    assert_eq!(server.get(PUSHES).json()["pushes"].as_array().unwrap().len(), 3);
}

#[test]
fn a_member_pushes_only_with_their_own_token_which_no_restart_replaces() {
    let mut sandbox = Sandbox::new();
    let hubs = Services::hubs(&mut sandbox);
    let server = Server::start(&sandbox);
    let [member, admin] = sandbox.team(&server, ["member", "admin"]);
    member.submit(&sandbox.job(json!({"push_to_hub": true})));
    let job = member.wait_until(1, "succeeded");
    assert_mentions(&job["warnings"].to_string(), &["will not be pushed", "Only an admin"]);
    assert_eq!(member.post(PUSHES, &json!({"repo": "a"})).json()["errors"][0]["field"], "token");
    assert!(hubs.requests("").is_empty());
    let own = json!({"repo": "mine", "token": MEMBER_TOKEN});
    assert_eq!(member.post(PUSHES, &own).json()["result"]["id"], "member/mine");

    // The hub is busy for long enough that each push below is under way, or waits for its turn.
    let busy = json!({"match": "commit/main", "status": 429, "times": 99, "retry_after": 600});
    hubs.control("fault", busy);
    let background = json!({"background": true});
    assert_eq!(admin.post(PUSHES, &merged(json!({"repo": "dropped"}), &background)).status, 202);
    wait_for("the commit", || hubs.requests("POST /api/models/team/dropped/commit").pop());
    assert_eq!(admin.send("DELETE", "/api/v1/jobs/1", &[], "").status, 409);
    assert_eq!(admin.send("DELETE", &format!("{PUSHES}/2"), &[], "").status, 204);
    admin.post(PUSHES, &merged(json!({"repo": "later"}), &background));
    member.post(PUSHES, &merged(own, &background));
    server.kill();
    assert_no_token_under(&sandbox.path(""));

    hubs.control("heal", json!({}));
    let server = Server::start(&sandbox);
    let admin = Client { url: server.url.clone(), ..admin };
    assert_eq!(wait_for_status(&admin, &format!("{PUSHES}/2"), "done")["repo"], "later");
    let forgotten = wait_for_status(&admin, &format!("{PUSHES}/3"), "failed");
    assert_mentions(forgotten["error"].as_str().unwrap(), &["does not store users' tokens"]);
    assert!(hubs.repo("models/team/dropped")["commits"] == 0);
    assert!(hubs.repo("models/team/mine").is_null());
}
