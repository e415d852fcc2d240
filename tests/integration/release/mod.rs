//! Tests backward compatibility: a release's interfaces keep working, and its data still opens.
//!
//! `tests/fixtures/make_release.py` pins a release as a folder of `tests/fixtures/releases/`, and
//! every test here runs on each of those. A pinned release is never regenerated: when a test fails,
//! fix the change that broke it.

mod commands;
mod comparison;
mod openapi;
mod resuming;
mod stored;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Client, Sandbox, Server, fixture, read_json};

/// Returns the folder of each pinned release.
fn releases() -> Vec<PathBuf> {
    let folders = Vec::from_iter(
        fs::read_dir(fixture("releases")).unwrap().map(|entry| entry.unwrap().path()),
    );
    assert!(!folders.is_empty());
    folders
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
fn strings(list: &Value) -> Vec<&str> {
    items(list).iter().map(|item| item.as_str().unwrap()).collect()
}

/// Fails with all of `faults`, so that one run of a test shows every incompatibility.
#[track_caller]
fn assert_kept(release: &Path, faults: &[String]) {
    assert!(
        faults.is_empty(),
        "this breaks release {}:\n{}",
        release.file_name().unwrap().display(),
        faults.join("\n")
    );
}

/// Holds a release's data, unpacked in a sandbox.
///
/// Its stored paths start with `/proc/self/cwd`, which is the sandbox for every program that runs
/// there.
struct Unpacked {
    sandbox: Sandbox,
    /// This holds the responses that the release itself gave for the data.
    recorded: Value,
}

impl Unpacked {
    fn new(release: &Path) -> Unpacked {
        let mut sandbox = Sandbox::new();
        // The data folder has a `slurm.yaml`, and the server must not find a real Slurm.
        sandbox.variables.push(("PATH", String::new()));
        let mut archive =
            zip::ZipArchive::new(File::open(release.join("data.zip")).unwrap()).unwrap();
        archive.extract(sandbox.path("")).unwrap();
        let recorded = read_json(sandbox.path("recorded.json"));

        // An upload's timestamp is its file's, which the archive does not preserve.
        for upload in items(&recorded["answers"]["/api/v1/datasets"]["datasets"]) {
            let name =
                upload["data_path"].as_str().unwrap().strip_prefix("/proc/self/cwd/").unwrap();
            let created: jiff::Timestamp = upload["created_at"].as_str().unwrap().parse().unwrap();
            File::open(sandbox.path(name))
                .unwrap()
                .set_modified(created.try_into().unwrap())
                .unwrap();
        }
        Unpacked { sandbox, recorded }
    }

    fn serve(&self) -> Server {
        let arguments = ["serve", "--addr", "127.0.0.1:0", "--data-dir", "/proc/self/cwd/server"];
        Server::of(&self.sandbox, &mut self.sandbox.nibble(&arguments))
    }

    /// Returns a client with the API token that the release issued.
    fn script(&self, server: &Server) -> Client {
        server.bearing(self.recorded["token"].as_str().unwrap())
    }

    /// Builds a command from the arguments in `record`.
    fn command(&self, record: &Value) -> Command {
        self.sandbox.nibble(&strings(&record["arguments"]))
    }
}
