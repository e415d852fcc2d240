//! Tests the webhook that is called when a job ends.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_allowed_webhook_is_called_until_it_answers_even_across_a_kill_and_follows_no_redirect() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let mut answers = ["307 Moved\r\nLocation: /elsewhere"].into_iter();
    let receiver = StandIn::start(move |mut stream, _, _| {
        write!(
            stream,
            "HTTP/1.1 {}\r\nContent-Length: 0\r\n\r\n",
            answers.next().unwrap_or("200 OK")
        )
    });
    let job = |path: &str| {
        sandbox.job(
            json!({"name": "told", "tags": "a", "webhook_url": format!("{}{path}", receiver.url)}),
        )
    };
    let fault = |path| server.post("/api/v1/jobs", &job(path)).json()["errors"][0]["field"].clone();
    assert_eq!(fault("/hooks/a"), "webhook_url");
    sandbox.allow("webhook", format!("{}/hooks", receiver.url));
    assert_eq!(fault("/hooks/../a"), "webhook_url");

    let id = server.submit(&job("/hooks/a?key=b"));
    assert_mentions(
        &wait_for("a failed try", || {
            server.job(id)["webhook"]["error"].as_str().map(str::to_owned)
        }),
        &["HTTP 307"],
    );
    server.kill();
    let server = Server::start(&sandbox);
    wait_for("the delivery", || (server.job(id)["webhook"]["delivered"] == true).then_some(()));
    let calls = receiver.seen("");
    assert!(
        calls.len() == 2 && calls.iter().all(|call| call.starts_with("POST /hooks/a?key=b ")),
        "{calls:?}"
    );
    let report: Value = serde_json::from_str(calls[1].split_once("\n\n").unwrap().1).unwrap();
    assert_eq!(
        json!([report["id"], report["status"], report["name"], report["summary"]["steps"]]),
        json!([id, "succeeded", "told", 2])
    );
}

#[test]
fn an_address_that_was_withdrawn_is_not_called() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let (server, receiver) = (Server::start(&sandbox), StandIn::start(|_, _, _| Ok(())));
    sandbox.allow("webhook", &receiver.url);
    let id = server.submit(&sandbox.job(json!({"webhook_url": receiver.url})));
    assert_eq!(
        succeeded(sandbox.manage(&["allow", "webhook", &receiver.url, "--remove"], "")),
        json!([])
    );
    server.act(id, "stop");
    wait_for("the refusal", || server.job(id)["webhook"]["error"].as_str().map(drop));
    assert_eq!(receiver.seen(""), [""; 0]);
}
