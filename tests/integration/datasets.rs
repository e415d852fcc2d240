//! Tests dataset uploads, through the API and the page.

use serde_json::json;

use crate::support::*;

const ROWS: &str = "prompt,response\nq,a\n";

#[test]
fn an_upload_cannot_be_deleted_while_a_job_could_still_train_on_it() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [upload, twin] =
        ["a.csv", "b.csv"].map(|name| server.upload("/api/v1/datasets", name, ROWS).json());
    let delete = |id: &serde_json::Value| {
        server.send("DELETE", &format!("/api/v1/datasets/{}", id.as_str().unwrap()), &[], "")
    };
    let job =
        server.submit(&sandbox.job(json!({"valid_path": upload["data_path"], "epochs": 100_000})));
    assert_mentions(&delete(&upload["id"]).text(), &["409", "a.csv", "#1"]);
    server.act(job, "stop");
    server.wait_until(job, "stopped");
    let on_page = server.send(
        "POST",
        &format!("/datasets/{}/delete", upload["id"].as_str().unwrap()),
        &[],
        "",
    );
    assert!(on_page.status == 409 && on_page.text().contains("href=\"/jobs/1\""));

    server.send("DELETE", "/api/v1/jobs/1", &[], "");
    server.wait_until(
        server.submit(&sandbox.job(json!({"data_path": upload["data_path"]}))),
        "succeeded",
    );
    assert_eq!(
        [&upload["id"], &upload["id"], &json!("..%2Fruns")].map(|id| delete(id).status),
        [204, 404, 404]
    );
    assert_eq!(server.get("/api/v1/datasets").json()["datasets"], json!([twin]));
}

#[test]
fn without_scripts_an_upload_leads_to_its_preview_and_an_empty_one_is_refused() {
    let sandbox = Sandbox::new();
    let draft = sandbox.write("server/datasets/.tmpLeft", "half");
    let server = Server::start(&sandbox);
    assert!(!draft.exists());
    let reply = server.upload("/datasets", "评论.csv", "review,label\n好吃,1\n难吃,0\n");
    assert_mentions(
        &server.get(reply.header("location")).text(),
        &["评论.csv", "\"text-classification\" selected", "好吃", "Class balance"],
    );
    let empty = server.upload("/datasets", "empty.csv", "");
    assert!(empty.status == 422 && empty.text().contains("The file is empty"));
}

#[test]
fn the_servers_memory_does_not_grow_with_the_file() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let row = format!("{}\n", json!({"prompt": "q", "response": "a".repeat(4000)}));
    let [small, large] = [2000, 20_000].map(|rows| {
        let upload = server.upload("/api/v1/datasets", "rows.jsonl", &row.repeat(rows)).json();
        assert_eq!(
            server
                .post("/api/v1/datasets/preview", &json!({"data_path": upload["data_path"]}))
                .json()["rows"],
            rows
        );
        server.peak_memory_mib()
    });
    assert!(large < small + 20, "{large} MiB for a file of 80, against {small}");
}
