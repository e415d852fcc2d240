//! What a release offered keeps working, and what it stored keeps opening.
//!
//! `tests/fixtures/make_release.py` pins a release as a folder of `tests/fixtures/releases/`, and every test here runs
//! on each of those. A pinned release is never made again: when a test fails, the change that broke it has to give way.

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

/// Gives the folder of each pinned release.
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

/// Fails with all that was found, so that one run of a test shows the whole damage.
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
/// Its stored paths start with `/proc/self/cwd`, which is the sandbox for every program that runs there.
struct Unpacked {
    sandbox: Sandbox,
    /// This is what the release itself answered about the data.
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

        // An upload's age is that of its file, which the archive does not keep.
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

    /// Gives a client with the token that the release issued.
    fn script(&self, server: &Server) -> Client {
        server.bearing(self.recorded["token"].as_str().unwrap())
    }

    /// Gives the command that a record holds the arguments of.
    fn command(&self, record: &Value) -> Command {
        self.sandbox.nibble(&strings(&record["arguments"]))
    }
}
