//! Runs a server on a free loopback port.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use super::{Client, Run, Sandbox, signal};

pub const SERVE: [&str; 5] = ["serve", "--addr", "127.0.0.1:0", "--data-dir", "server"];

pub struct Server {
    /// This client sends no credentials.
    client: Client,
    child: Child,
    runs: PathBuf,
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Server {
    pub fn start(sandbox: &Sandbox) -> Server {
        Server::with_arguments(sandbox, &[])
    }

    pub fn with_arguments(sandbox: &Sandbox, arguments: &[&str]) -> Server {
        Server::of(sandbox, sandbox.nibble(&SERVE).args(arguments))
    }

    /// Starts a server with `command`, and appends its log to `server.log`.
    pub fn of(sandbox: &Sandbox, command: &mut Command) -> Server {
        let log =
            File::options().create(true).append(true).open(sandbox.path("server.log")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let url = url
            .unwrap_or_else(|| panic!("the server did not start: {}", sandbox.server_log()))
            .unwrap();
        let client = Client { url: url.trim_end_matches('/').to_owned(), headers: Vec::new() };
        Server { client, child, runs: sandbox.path("server/runs") }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn run(&self, id: u64) -> Run {
        Run(self.runs.join(id.to_string()))
    }

    /// Returns the ids of the child processes that run this subcommand.
    pub fn children(&self, subcommand: &str) -> Vec<u32> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let children = String::from_iter(
            threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))),
        );
        let runs_it = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|command| command.split('\0').any(|word| word == subcommand))
        };
        children.split_whitespace().map(|pid| pid.parse().unwrap()).filter(runs_it).collect()
    }

    /// Returns the sum of the peaks of the server and its checkers.
    pub fn peak_memory_mib(&self) -> u64 {
        let checkers = self.children("checker").into_iter().filter_map(super::peak_memory_mib);
        super::peak_memory_mib(self.pid()).unwrap() + checkers.sum::<u64>()
    }

    /// Waits for a server that has been told to stop, and asserts that it exits successfully.
    pub fn wait(mut self) {
        assert!(self.child.wait().unwrap().success());
    }

    /// Kills the server, and leaves its trainers running.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Server {
    /// Stops the server as Ctrl-C would, so that no trainer outlives a test.
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            signal(self.child.id(), Signal::INT);
            self.child.wait().ok();
        }
    }
}
