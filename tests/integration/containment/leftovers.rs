//! Tests that an interrupted backup or export leaves no temporary folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

#[test]
fn an_interrupted_backup_removes_its_folder_and_a_killed_ones_goes_with_the_next() {
    let sandbox = Sandbox::new();
    sandbox.add_user("member");
    // The file is sparse, and so large that a backup is still copying it when its signal comes.
    let large = sandbox.write("server/datasets/large/a.csv", "");
    File::create(large).unwrap().set_len(4 << 30).unwrap();
    let backups = sandbox.path("backups");
    let start = || {
        let arguments = ["backup", "--data-dir", "server", "--output", "backups/whole"];
        let backup = Running(sandbox.nibble(&arguments).stderr(Stdio::piped()).spawn().unwrap());
        let has_draft = |folder: &PathBuf| folder.join("data").exists();
        wait_for("the draft", || entries(&backups).into_iter().find(has_draft));
        backup
    };
    for interruption in [Signal::INT, Signal::TERM] {
        let mut backup = start();
        signal(backup.0.id(), interruption);
        let error = std::io::read_to_string(backup.0.stderr.take().unwrap()).unwrap();
        assert_mentions(&error, &["interrupted"]);
        assert_eq!((backup.0.wait().unwrap().code(), entries(&backups)), (Some(1), vec![]));
    }

    let back_up = |output: &str| {
        assert!(
            sandbox.manage(&["backup", "--database-only", "--output", output], "").status.success()
        );
        entries(&backups).len()
    };
    let paused = start();
    signal(paused.0.id(), Signal::STOP);
    assert_eq!(back_up("backups/first"), 2, "a backup that is under way keeps its folder");
    drop(paused);
    assert_eq!(back_up("backups/second"), 2);
}

#[test]
fn a_killed_exports_folder_goes_at_once_or_with_the_next_server() {
    let sandbox = Sandbox::new();
    let left = sandbox.write("server/runs/1/exports/.tmp-export-a/draft/model.gguf", "half");
    let kept = sandbox.write("server/runs/1/exports/merged/config.json", "{}");
    let server = Server::start(&sandbox);
    wait_for("the draft to go", || (!left.parent().unwrap().exists()).then_some(()));
    assert!(kept.exists());

    let id = server.submit(&sandbox.job(json!({})));
    server.wait_until(id, "succeeded");
    let route = format!("/api/v1/jobs/{id}/exports");
    let export = super::begin_post(&server, &route, &json!({"format": "merged"}));
    let trainer = wait_for("the export", || server.children("query").pop());
    signal(trainer, Signal::STOP);
    sandbox
        .write(&format!("server/runs/{id}/exports/.tmp-export-b/draft/model.safetensors"), "half");
    signal(trainer, Signal::KILL);
    assert_eq!(super::status(&export), 500);
    assert_eq!(entries(&sandbox.path(&format!("server/runs/{id}/exports"))), [] as [PathBuf; 0]);
}
