//! Mocks the Weights & Biases routes that its client uses to open a run and stream history.

use std::io::Write;

use serde_json::{Value, json};

use super::{Sandbox, StandIn};

/// This is HTTP Basic authentication for `api:secret`.
const AUTHORIZATION: &str = "Basic YXBpOnNlY3JldA==";

pub fn body(request: &str) -> Value {
    serde_json::from_str(request.split_once("\n\n").unwrap().1).unwrap()
}

pub fn sandbox(service: &StandIn) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox
        .variables
        .extend([("WANDB_BASE_URL", service.url.clone()), ("WANDB_API_KEY", "secret".to_owned())]);
    sandbox
}

pub fn start() -> StandIn {
    start_failing(|_| None)
}

/// Starts a mock that answers with the status that `fails` returns for a request, if any.
pub fn start_failing(mut fails: impl FnMut(&str) -> Option<u16> + Send + 'static) -> StandIn {
    let (mut opened, mut history) = (Value::Null, Vec::<Value>::new());
    StandIn::start(move |mut stream, request, _| {
        let body = body(request);
        let (variables, chunk) = (&body["variables"], &body["files"]["wandb-history.jsonl"]);
        let (status, reply) = if !request.contains(AUTHORIZATION) {
            (401, json!({}))
        } else if let Some(status) = fails(request) {
            (status, json!({}))
        } else if request.contains("RunResumeStatus") {
            let run = json!({"id": "stored", "historyLineCount": history.len(), "historyTail": json!(Vec::from_iter(history.last())).to_string()});
            (
                200,
                json!({"data": {"model": {"bucket": (opened == variables["name"]).then_some(run)}}}),
            )
        } else if request.contains("upsertBucket") {
            opened = variables["name"].clone();
            let project = json!({"name": variables["project"], "entity": {"name": variables["entity"].as_str().unwrap_or("me")}});
            (
                200,
                json!({"data": {"upsertBucket": {"bucket": {"name": opened, "project": project}}}}),
            )
        } else if chunk.is_null() || chunk["offset"] == history.len() {
            history.extend(chunk["content"].as_array().into_iter().flatten().cloned());
            (200, json!({"exitcode": null, "limits": {}}))
        } else {
            (409, json!({}))
        };
        let reply = reply.to_string();
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nConnection: close\r\nRetry-After: 0\r\nContent-Length: {}\r\n\r\n{reply}",
            reply.len()
        )
    })
}

/// Returns the history rows that the mock has received.
pub fn history(service: &StandIn) -> Vec<Value> {
    let chunks = service
        .seen("wandb-history.jsonl")
        .into_iter()
        .map(|request| body(&request)["files"]["wandb-history.jsonl"]["content"].take());
    let lines = chunks.flat_map(|lines| serde_json::from_value::<Vec<String>>(lines).unwrap());
    lines.map(|line| serde_json::from_str(&line).unwrap()).collect()
}
