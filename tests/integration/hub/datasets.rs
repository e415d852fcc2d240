//! Tests that a Hub dataset is listed and downloaded whole, or not used at all.

use serde_json::json;

use super::failure;
use crate::support::*;

fn rows_of(sandbox: &Sandbox, path: &str) -> u64 {
    succeeded(sandbox.inspect(path, "llm-sft", &[]))["rows"].as_u64().unwrap()
}

/// Returns a mock Hub that gives one answer to every request whose text contains `part`.
fn answering(part: &'static str, head: &'static str, body: &'static str) -> StandIn {
    hub::intercepted(hub_datasets::answer, move |request, _| {
        request.contains(part).then(|| (head.to_owned(), body))
    })
}

#[test]
fn every_page_of_the_tree_is_read_from_the_endpoint_once_for_a_commit() {
    let hub = hub_datasets::start();
    let mut sandbox = hub::sandbox(&hub);
    // The first release has cached the siblings, and has taken a stray 404 for a missing file.
    let repo = "hf/hub/datasets--org--large";
    sandbox
        .write(&format!("{repo}/.nibble-files"), format!("{}\ntrain/0.parquet\n\n", hub::COMMIT));
    let marker = sandbox.write(&format!("{repo}/.no_exist/{}/train/2.parquet", hub::COMMIT), "");

    assert_eq!([(); 2].map(|()| rows_of(&sandbox, "org/large")), [8, 8]);
    assert_eq!((hub.seen("/tree/").len(), hub.seen("host: localhost").len()), (3, 0));
    assert!(!marker.exists());
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(rows_of(&sandbox, "org/large"), 8);
}

#[test]
fn a_mirror_without_the_tree_is_listed_by_its_siblings() {
    for (head, body) in [("404", ""), ("403", ""), ("501", ""), ("200", "<html>Welcome</html>")] {
        assert_eq!(rows_of(&hub::sandbox(&answering("/tree/", head, body)), "org/sums"), 4);
    }
}

#[test]
fn a_listing_that_breaks_off_is_an_outage() {
    let in_a_circle = "200\nLink: <?recursive=true&cursor=2>; rel=next";
    for (part, head) in
        [("cursor=4", "404"), ("cursor=4", in_a_circle), ("/tree/", "503\nRetry-After: 0")]
    {
        let sandbox = hub::sandbox(&answering(part, head, "[]"));
        assert_mentions(&failure(&sandbox, json!({"data_path": "org/large"})), &["Cannot reach"]);
    }
}

#[test]
fn an_image_that_cannot_be_downloaded_fails_the_job_and_is_never_skipped() {
    let job = image_job(json!({"data_path": "org/pictures", "max_train_rows": null}));
    for (head, words) in
        [("429\nRetry-After: 0", "HTTP 429"), ("403", "refuses access"), ("404", "3.png")]
    {
        let mut sandbox = hub::sandbox(&answering("3.png", head, ""));
        assert_mentions(&failure(&sandbox, job.clone()), &[words]);
        // The cache now has only some of the images.
        sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
        assert_mentions(&failure(&sandbox, job.clone()), &["HF_HUB_OFFLINE"]);
    }

    let mut is_limited = false;
    let hub = hub::intercepted(hub_datasets::answer, move |request, _| {
        is_limited ^= request.contains("3.png");
        (is_limited && request.contains("3.png")).then(|| ("429\nRetry-After: 0".to_owned(), ""))
    });
    let sandbox = hub::sandbox(&hub);
    let run = sandbox.train("run", job);
    assert_eq!((run.series("plan", "train_rows"), hub.seen("3.png").len()), (vec![4.0], 4));
}

#[test]
fn a_row_whose_image_cannot_be_downloaded_fails_the_preview_and_the_job() {
    let sandbox = hub::sandbox(&answering("3.png", "503\nRetry-After: 0", ""));
    let job = seeing_job("vlm", json!({"data_path": "org/questions", "valid_path": null}));
    assert_mentions(&failure(&sandbox, job), &["HTTP 503"]);
    let preview = sandbox.inspect("org/pictures", "image-classification", &[]);
    assert_eq!(preview.status.code(), Some(1));
    assert_mentions(&text(&preview.stderr), &["HTTP 503"]);
}
