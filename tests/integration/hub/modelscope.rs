//! Tests models and datasets against a mock of ModelScope.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::failure;
use crate::support::modelscope::{TOKEN, publish_model, start};
use crate::support::*;

const SNAPSHOT: &str = ".cache/modelscope/models/org--tiny/snapshots/master";

fn job(changes: Value) -> Value {
    merged(json!({"hub": "modelscope", "model": "org/tiny", "data_path": "org/sums"}), &changes)
}

/// Runs `nibble fetch` on ModelScope.
fn fetch(sandbox: &Sandbox, id: &str) -> std::process::Output {
    sandbox.nibble(&["fetch", id, "--hub", "modelscope"]).output().unwrap()
}

fn downloads(mock: &StandIn) -> usize {
    mock.seen("filepath=").len()
}

#[test]
fn whatever_opens_a_finished_run_finds_its_base_and_data_on_the_same_hub() {
    let mut sandbox = Sandbox::new();
    let mock = start(&mut sandbox);
    let run = sandbox.train("run", job(json!({"tokenizer": "org/tiny", "valid_path": "org/sums"})));
    assert_eq!(run.warnings(), "[]");
    let card = fs::read_to_string(sandbox.path("run/model/README.md")).unwrap();
    assert_mentions(&card, &["from modelscope import", "(snapshot_download(\"org/tiny\")"]);
    assert_eq!(
        fs::read(sandbox.path(SNAPSHOT).join("model.safetensors")).unwrap(),
        fs::read(tiny_model().join("model.safetensors")).unwrap()
    );
    let key = "modelscope-hub-download-lock-v2\0file\0model\0org/tiny\0model.safetensors";
    let digest = nibble::io::files::hex(Sha256::new().chain_update(key));
    assert!(sandbox.path(&format!(".cache/modelscope/.lock/file_{digest}.lock")).exists());

    // Each of these has to download the base again.
    let with_empty_cache = |work: &dyn Fn()| {
        fs::remove_dir_all(sandbox.path(".cache")).unwrap();
        let before = mock.seen("get /storage").len();
        work();
        assert_eq!(mock.seen("get /storage").len(), before + 1);
    };
    with_empty_cache(&|| {
        let output = sandbox.nibble(&["eval", "run", "--data-path", "org/sums"]).output().unwrap();
        assert!(!text(&output.stderr).contains("changed"), "{}", text(&output.stderr));
        let loss = succeeded(output)["loss"].as_f64().unwrap();
        assert!((loss - run.figure("/eval/loss")).abs() < 1e-5);
    });
    with_empty_cache(&|| drop(sandbox.export("run", "merged", "merged", &[])));
    with_empty_cache(&|| {
        let next = sandbox.train("next", json!({"model": null, "init_from": "run"}));
        assert_eq!(next.json("job.json")["hub"], "modelscope");
    });
    with_empty_cache(&|| {
        let student = json!({"teacher_model": "run", "quant_method": "qat", "tune_first": false});
        assert_eq!(sandbox.train("student", student).json("job.json")["hub"], "huggingface");
    });
}

#[test]
fn a_server_trains_and_answers_with_a_token_that_it_shows_nowhere() {
    let mut sandbox = Sandbox::new();
    let mock = start(&mut sandbox);
    publish_model(&sandbox, "org/private/master", &tiny_model());
    sandbox.variables.push(("MODELSCOPE_API_TOKEN", TOKEN.to_owned()));
    let cookies = sandbox.write(".modelscope/credentials/cookies", "text\nconfidential\n");
    let server = Server::start(&sandbox);
    let member = server.bearing(&sandbox.add_user("member"));
    let id = member.submit(&sandbox.job(job(json!({"model": "org/private"}))));
    member.wait_until(id, "succeeded");
    let question = json!({"messages": [{"role": "user", "content": "1+1?"}], "max_new_tokens": 2});
    let answer = member.post(&format!("/api/v1/jobs/{id}/predict"), &question);
    assert_eq!(answer.status, 200, "{}", answer.text());

    assert!(
        mock.seen("get /api").iter().all(|request| request.contains(&format!("Bearer {TOKEN}")))
    );
    let storage = mock.seen("get /storage");
    assert!(storage.len() == 1 && !storage[0].contains(TOKEN), "it follows no redirect");
    let stored = walkdir::WalkDir::new(sandbox.path("")).into_iter().flatten();
    for file in stored.filter(|entry| entry.file_type().is_file()) {
        assert!(!text(&fs::read(file.path()).unwrap()).contains(TOKEN), "{file:?}");
    }
    sandbox.allow("folder", ".");
    let preview = member.post("/api/v1/datasets/preview", &json!({"data_path": cookies}));
    assert_mentions(&preview.text(), &["may not read"]);
}

/// Returns what Python's `pickle` writes for the attributes of two cookies, of which the second is
/// the session. Strings that were seen before are references to the memo.
fn cookie_jar(expiry: u32) -> Vec<u8> {
    let first =
        b"\x80\x04\x95\0\0\0\0\0\0\0\0}\x94(\x8c\x04name\x94\x8c\x04csrf\x94\x8c\x05value\x94\
        \x8c\x01x\x94\x8c\x07expires\x94Nu";
    let second = b"\x8c\x0cm_session_id\x94}\x94(h\x01h\x06h\x03\x8c\x09ms-secret\x94h\x05J";
    [&first[..], second, &expiry.to_le_bytes(), b"u."].concat()
}

#[test]
fn a_stored_login_is_used_unless_it_has_expired_or_the_variable_is_set() {
    let mut sandbox = Sandbox::new();
    let _mock = start(&mut sandbox);
    publish_model(&sandbox, "org/private/master", &tiny_model());
    sandbox.write(".modelscope/credentials/cookies", cookie_jar(1_000_000));
    assert_mentions(&refused(fetch(&sandbox, "org/private")), &["None", "MODELSCOPE_API_TOKEN"]);
    sandbox.write(".modelscope/credentials/cookies", cookie_jar(i32::MAX as u32));
    sandbox.variables.push(("MODELSCOPE_API_TOKEN", "revoked-token".to_owned()));
    let said = refused(fetch(&sandbox, "org/private"));
    assert!(said.contains("no permission") && !said.contains("revoked-token"), "{said}");
    sandbox.variables.pop();
    succeeded(fetch(&sandbox, "org/private"));
}

#[test]
fn the_python_clients_files_are_used_in_each_of_its_layouts() {
    let mut sandbox = Sandbox::new();
    let mock = start(&mut sandbox);
    publish_model(&sandbox, "org/v1.5/master", &tiny_model());
    sandbox.variables.push(("MODELSCOPE_CACHE", "cache".to_owned()));
    for folder in [
        "models/org--v1.5/snapshots/master",
        "hub/models/org/v1___5",
        "models/org/v1___5",
        "org/v1.5",
    ] {
        fs::remove_dir_all(sandbox.path("cache")).ok();
        let folder = sandbox.copied_model(&format!("cache/{folder}"), "llama");
        assert_eq!(succeeded(fetch(&sandbox, "org/v1.5"))["path"], json!(folder));
    }
    assert_eq!(downloads(&mock), 0);
    assert!(
        !sandbox.path("cache/models").exists(),
        "it would hide the older folder from the client"
    );

    // With no listing to go by, the files on disk are the model and the dataset.
    fs::remove_dir_all(sandbox.path("cache/.nibble")).unwrap();
    let data = "cache/datasets/org--sums/snapshots/master";
    sandbox.write(&format!("{data}/train/0.jsonl"), fs::read(sandbox.path("data.jsonl")).unwrap());
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".to_owned()));
    let requests = mock.seen("").len();
    sandbox.train("offline", job(json!({"model": "org/v1.5"})));
    sandbox.write(&format!("{data}/train/1.jsonl.incomplete"), "{");
    assert_mentions(&sandbox.refusal("partial", job(json!({"model": "org/v1.5"}))), &["OFFLINE"]);
    assert_eq!(mock.seen("").len(), requests);
}

#[test]
fn a_file_is_downloaded_again_only_if_it_has_changed_and_a_broken_download_is_continued() {
    let mut sandbox = Sandbox::new();
    let mock = start(&mut sandbox);
    let mut weights = fs::read(tiny_model().join("model.safetensors")).unwrap();
    sandbox.write(&format!("{SNAPSHOT}/model.safetensors.incomplete"), &weights[..1000]);
    sandbox.write(&format!("{SNAPSHOT}/config.json.incomplete"), &weights);
    sandbox.train("run", job(json!({})));
    assert_mentions(&mock.seen("get /storage")[0], &["range: bytes=1000-"]);

    let before = downloads(&mock);
    succeeded(fetch(&sandbox, "org/tiny"));
    assert_eq!(downloads(&mock), before);

    // The size stays, so only the digest shows the change.
    let middle = weights.len() / 8 * 4;
    weights[middle..middle + 4096].fill(0);
    sandbox.write("served/models/org/tiny/master/model.safetensors", &weights);
    let output = sandbox.nibble(&["eval", "run", "--data-path", "data.jsonl"]).output().unwrap();
    assert_mentions(&text(&output.stderr), &["org/tiny", "changed"]);
    assert_eq!(fs::read(sandbox.path(SNAPSHOT).join("model.safetensors")).unwrap(), weights);
}

#[test]
fn a_dataset_is_listed_page_by_page_and_its_prefix_outranks_the_jobs_hub() {
    let mut sandbox = Sandbox::new();
    let mock = start(&mut sandbox);
    for part in 0..200 {
        sandbox.write(&format!("served/datasets/org/many/master/other/{part}.txt"), "unused");
    }
    let row = json!({"prompt": "1+1?", "response": "2"});
    sandbox.write_rows("served/datasets/org/many/master/中 文&/train.jsonl", [row]);
    let report = succeeded(sandbox.inspect("ms://datasets/org/many/中 文&", "llm-sft", &[]));
    assert_mentions(&report.to_string(), &["1+1?"]);
    assert_eq!((mock.seen("pagenumber=2").is_empty(), downloads(&mock)), (false, 1));
}

#[test]
fn each_way_of_not_getting_a_repository_has_its_own_remedy() {
    let mut sandbox = Sandbox::new();
    let _mock = start(&mut sandbox);
    publish_model(&sandbox, "org/corrupt/master", &tiny_model());
    publish_model(&sandbox, "org/tagged/v2", &tiny_model());
    for (changes, parts) in [
        (json!({"model": "org/absent"}), ["[model]", "no such model", "MODELSCOPE_API_TOKEN"]),
        (json!({"data_path": "org/absent"}), ["[data_path]", "no such dataset", "org/absent"]),
        (json!({"model_revision": "main"}), ["[model]", "“main”", "master"]),
        (json!({"hub": "elsewhere"}), ["[hub]", "huggingface", "modelscope"]),
    ] {
        assert_mentions(&sandbox.refusal("run", job(changes)), &parts);
    }
    assert_mentions(&failure(&sandbox, job(json!({"model": "org/corrupt"}))), &["checksum"]);
    let tagged = ["fetch", "org/tagged", "--hub", "modelscope", "--revision", "v2"];
    let path = succeeded(sandbox.nibble(&tagged).output().unwrap())["path"].take();
    assert_eq!(path, json!(sandbox.path(".cache/modelscope/models/org--tagged/snapshots/v2")));

    sandbox.write("job.yaml", "hub: modelscope\nmodel: org/tiny\ndata_path: org/sums\n");
    sandbox.variables[0].1 = "http://127.0.0.1:1".to_owned();
    fs::remove_dir_all(sandbox.path(".cache")).unwrap();
    let output = sandbox.nibble(&["train", "job.yaml", "--output-dir", "run"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&text(&output.stderr), &["Cannot reach", "MODELSCOPE_ENDPOINT"]);
}

#[test]
fn a_faulty_listing_neither_harms_the_cache_nor_shows_the_token() {
    let mut sandbox = Sandbox::new();
    let _mock = start(&mut sandbox);
    sandbox.variables.push(("MODELSCOPE_API_TOKEN", TOKEN.to_owned()));
    let whole = succeeded(fetch(&sandbox, "org/tiny"));
    let mut fetch_with = |id: &str, answer: Value| {
        let mock = StandIn::start(move |mut stream, _, _| {
            write!(stream, "HTTP/1.1 200 -\r\nConnection: close\r\n\r\n{answer}")
        });
        sandbox.variables[0].1.clone_from(&mock.url);
        fetch(&sandbox, id)
    };
    for answer in [
        json!({"Success": false, "Message": "busy\u{1b}[2J", "Data": {"Files": null}}),
        json!({"Data": format!("busy for {TOKEN}")}),
    ] {
        let output = fetch_with("org/tiny", answer);
        let said = text(&output.stderr);
        assert!(
            said.contains("busy") && !said.contains(TOKEN) && !said.contains('\u{1b}'),
            "{said}"
        );
        assert_eq!(succeeded(output), whole);
    }
    let files =
        ["../above.csv", "a/../../above.csv", "inside.csv"].map(|name| json!({"Path": name}));
    let output = fetch_with("ms://datasets/org/odd", json!({"Data": {"Files": files}}));
    assert_eq!(succeeded(output)["files"], json!(["inside.csv"]));
}
