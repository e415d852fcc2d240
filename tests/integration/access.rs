//! Tests authorization on every route, as an anonymous visitor, a member, the owner and an admin.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// A rank is both a kind of visitor and the least privilege that a route requires.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Rank {
    Nobody,
    Member,
    Owner,
    Admin,
}
use Rank::*;

/// Lists each route, the rank that it requires, and the status that an authorized visitor gets when
/// the job is queued.
const ROUTES: &[(&str, Rank, u16)] = &[
    ("GET /healthz", Nobody, 200),
    ("GET /static/{*path}", Nobody, 200),
    ("GET /login", Nobody, 303),
    ("POST /login", Nobody, 303),
    ("POST /logout", Member, 303),
    ("GET /metrics", Member, 200),
    ("GET /", Member, 303),
    ("GET /jobs", Member, 200),
    ("POST /jobs", Member, 303),
    ("GET /jobs/new", Member, 200),
    ("POST /jobs/new", Member, 200),
    ("GET /jobs/check", Member, 303),
    ("POST /jobs/check", Member, 200),
    ("GET /jobs/try-reward", Member, 303),
    ("POST /jobs/try-reward", Member, 200),
    ("GET /jobs/import", Member, 303),
    ("POST /jobs/import", Member, 200),
    ("POST /jobs/preview", Member, 200),
    ("POST /jobs/estimate", Member, 200),
    ("POST /jobs/suggestions", Member, 200),
    ("GET /jobs/{id}", Member, 200),
    ("GET /jobs/{id}/chart", Member, 200),
    ("GET /jobs/{id}/clone", Member, 200),
    ("GET /presets", Member, 303),
    ("POST /presets", Member, 200),
    ("GET /datasets", Member, 200),
    ("POST /datasets", Member, 303),
    ("GET /datasets/preview", Member, 303),
    ("POST /datasets/preview", Member, 200),
    ("GET /storage", Member, 200),
    ("POST /storage", Member, 303),
    ("GET /docs", Member, 200),
    ("GET /account", Member, 200),
    ("POST /account", Member, 200),
    ("GET /api/v1/openapi.json", Member, 200),
    ("GET /api/v1/jobs", Member, 200),
    ("POST /api/v1/jobs", Member, 201),
    ("POST /api/v1/jobs/check", Member, 200),
    ("GET /api/v1/jobs/{id}", Member, 200),
    ("GET /api/v1/jobs/{id}/metrics", Member, 200),
    ("GET /api/v1/jobs/{id}/events", Member, 200),
    ("GET /api/v1/jobs/{id}/log", Member, 200),
    ("GET /api/v1/jobs/{id}/files/{*path}", Member, 200),
    ("GET /api/v1/jobs/{id}/model.zip", Member, 409),
    ("GET /api/v1/presets", Member, 200),
    ("POST /api/v1/presets", Member, 201),
    ("GET /api/v1/datasets", Member, 200),
    ("POST /api/v1/datasets", Member, 201),
    ("POST /api/v1/datasets/preview", Member, 200),
    ("GET /jobs/{id}/exports", Member, 303),
    ("GET /jobs/{id}/exports/{name}/model", Member, 404),
    ("GET /jobs/{id}/exports/{name}/modelfile", Member, 404),
    ("GET /jobs/{id}/notes", Member, 200),
    ("GET /jobs/{id}/playground", Member, 303),
    ("POST /jobs/{id}/ask", Member, 409),
    ("GET /compare", Member, 200),
    ("GET /sweeps", Member, 303),
    ("POST /sweeps", Member, 303),
    ("GET /sweeps/{id}", Member, 200),
    ("GET /api/v1/jobs/{id}/exports", Member, 200),
    ("GET /api/v1/jobs/{id}/exports/{name}", Member, 404),
    ("POST /api/v1/jobs/{id}/predict", Member, 409),
    ("GET /api/v1/metrics.csv", Member, 422),
    ("GET /api/v1/comparison.csv", Member, 422),
    ("POST /api/v1/sweeps", Member, 201),
    ("GET /api/v1/sweeps/{id}", Member, 200),
    ("GET /v1/models", Member, 200),
    ("GET /v1/models/{name}", Member, 404),
    ("POST /v1/chat/completions", Member, 404),
    ("POST /v1/completions", Member, 404),
    ("POST /v1/embeddings", Member, 404),
    ("GET /jobs/{id}/evaluations", Member, 303),
    ("GET /api/v1/jobs/{id}/checkpoints", Member, 200),
    ("GET /api/v1/jobs/{id}/evaluations", Member, 200),
    ("GET /api/v1/jobs/{id}/evaluations/{name}", Member, 404),
    ("GET /jobs/{id}/pushes", Member, 303),
    ("GET /api/v1/jobs/{id}/pushes", Member, 200),
    ("GET /api/v1/jobs/{id}/pushes/{name}", Member, 404),
    ("POST /jobs/{id}/pushes", Owner, 303),
    ("POST /jobs/{id}/pushes/{name}/delete", Owner, 404),
    ("POST /api/v1/jobs/{id}/pushes", Owner, 409),
    ("DELETE /api/v1/jobs/{id}/pushes/{name}", Owner, 404),
    ("POST /jobs/{id}/finish", Owner, 409),
    ("POST /jobs/{id}/extend", Owner, 409),
    ("POST /jobs/{id}/checkpoints/{name}", Owner, 404),
    ("POST /jobs/{id}/evaluations", Owner, 303),
    ("POST /jobs/{id}/evaluations/{name}/delete", Owner, 404),
    ("DELETE /api/v1/jobs/{id}/evaluations/{name}", Owner, 404),
    ("POST /api/v1/jobs/{id}/finish", Owner, 409),
    ("POST /api/v1/jobs/{id}/extend", Owner, 409),
    ("PATCH /api/v1/jobs/{id}/checkpoints/{name}", Owner, 404),
    ("POST /api/v1/jobs/{id}/evaluations", Owner, 409),
    ("POST /jobs/{id}/stop", Owner, 303),
    ("POST /jobs/{id}/resume", Owner, 303),
    ("POST /jobs/{id}/move", Owner, 303),
    ("POST /jobs/{id}/notes", Owner, 303),
    ("POST /jobs/{id}/exports", Member, 409),
    ("POST /sweeps/{id}/stop", Owner, 303),
    ("POST /api/v1/sweeps/{id}/stop", Owner, 200),
    ("POST /jobs/{id}/clean", Owner, 409),
    ("POST /jobs/{id}/delete", Owner, 303),
    ("POST /presets/{id}/delete", Owner, 200),
    ("POST /datasets/{id}/delete", Owner, 303),
    ("PATCH /api/v1/jobs/{id}", Owner, 200),
    ("DELETE /api/v1/jobs/{id}", Owner, 204),
    ("POST /api/v1/jobs/{id}/stop", Owner, 200),
    ("POST /api/v1/jobs/{id}/resume", Owner, 200),
    ("POST /api/v1/jobs/{id}/move", Owner, 200),
    ("POST /api/v1/jobs/{id}/clean", Owner, 409),
    ("POST /api/v1/jobs/{id}/exports", Member, 409),
    ("DELETE /api/v1/presets/{id}", Owner, 204),
    ("DELETE /api/v1/datasets/{id}", Owner, 204),
    ("GET /admin", Admin, 200),
    ("POST /admin", Admin, 303),
];

fn sweep(sandbox: &Sandbox) -> Value {
    json!({"params": sandbox.job(json!({})), "grid": {"seed": [1]}})
}

fn body(route: &str, sandbox: &Sandbox) -> String {
    let values = match route.rsplit('/').next().unwrap() {
        "login" => json!({"name": "owner", "password": PASSWORD}),
        "import" => json!({"form_import": "seed: 1"}),
        "move" => json!({"position": 1}),
        "notes" | "{id}" => json!({"notes": "changed"}),
        "exports" => json!({"format": "merged"}),
        "pushes" => json!({"repo": "a"}),
        "extend" => json!({"epochs": 2}),
        "evaluations" => json!({"max_rows": 1}),
        "{name}" => json!({"keep": true}),
        "ask" | "predict" => json!({"text": "a"}),
        "sweeps" if route.contains("/api/") => return sweep(sandbox).to_string(),
        "account" => json!({"action": "token"}),
        "admin" => json!({"action": "allow", "kind": "webhook", "value": "http://127.0.0.1/"}),
        "presets" if route.contains("/api/") => {
            return json!({"name": "a", "params": {}}).to_string();
        }
        "presets" => json!({"form_preset": "a"}),
        _ => sandbox.job(json!({})),
    };
    encoded(&values)
}

/// Returns a route's path, with its placeholders filled by a new resource of the owner's.
fn path(route: &str, owner: &Client, sandbox: &Sandbox) -> String {
    let path = route
        .split_once(' ')
        .unwrap()
        .1
        .replace("static/{*path}", "static/nibble.css")
        .replace("{*path}", "a.txt");
    let id: Value = if path.contains("jobs/{id}") {
        let id = owner.submit(&sandbox.job(json!({})));
        sandbox.write(&format!("server/runs/{id}/a.txt"), "a");
        if path.ends_with("/events") || path.ends_with("/resume") {
            owner.act(id, "stop");
        }
        id.into()
    } else if path.contains("sweeps/{id}") {
        owner.post("/api/v1/sweeps", &sweep(sandbox)).json()["id"].clone()
    } else if path.contains("presets/{id}") {
        owner.post("/api/v1/presets", &json!({"name": "owned", "params": {}})).json()["id"].clone()
    } else if path.contains("datasets/{id}") {
        owner.upload("/api/v1/datasets", "owned.csv", "a,b").json()["id"].clone()
    } else {
        Value::Null
    };
    path.replace("{name}", "a").replace("{id}", &nibble::params::plain(&id))
}

#[test]
fn every_route_admits_whom_it_should_and_a_refusal_changes_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let served: BTreeSet<String> =
        serde_json::from_value(succeeded(sandbox.nibble(&["routes"]).output().unwrap())).unwrap();
    assert_eq!(
        served,
        ROUTES.iter().map(|(route, ..)| route.to_string()).collect(),
        "each route needs a line in ROUTES"
    );

    let server = Server::start(&sandbox);
    let [member, owner, admin] = sandbox.team(&server, ["member", "owner", "admin"]);
    admin.wait_until(admin.submit(&sandbox.job(json!({}))), "running");
    let stored = || {
        ["jobs?limit=1", "presets", "datasets"]
            .map(|list| admin.get(&format!("/api/v1/{list}")).text())
    };
    wait_for("the first job to settle", || {
        (admin.job(1)["progress"]["phase"] == "start").then_some(())
    });
    for &(route, needed, status) in ROUTES {
        for (rank, client) in
            [(Nobody, &*server), (Member, &member), (Owner, &owner), (Admin, &admin)]
        {
            let (method, path) = (route.split_once(' ').unwrap().0, path(route, &owner, &sandbox));
            let before = (rank < needed).then(stored);
            let reply = match method == "POST" && path.ends_with("/datasets") {
                true => client.upload(&path, "sent.csv", "a,b"),
                false => client.send(method, &path, &[], &body(route, &sandbox)),
            };
            let leads_to_login =
                reply.status == 303 && reply.header("location").starts_with("/login?next=");
            let is_page = method == "GET" && !path.contains("/v1/") && path != "/metrics";
            let expected = match rank {
                Nobody if route == "GET /login" => (200, false),
                _ if rank >= needed => (status, false),
                Nobody if is_page => (303, true),
                Nobody => (401, false),
                _ => (403, false),
            };
            assert_eq!(
                (reply.status, leads_to_login),
                expected,
                "{route} as {rank:?}: {}",
                reply.text()
            );
            assert!(before.is_none_or(|before| before == stored()), "{route} as {rank:?}");
        }
    }
}
