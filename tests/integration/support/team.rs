//! Accounts, and a trainer that only holds its slot.

use std::io::Write;
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::json;

use super::{Client, Sandbox, fixture, succeeded, text};

pub const PASSWORD: &str = "correct 马 battery";

impl Sandbox {
    /// A command on the server's data folder.
    pub fn manage(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.nibble(arguments);
        command
            .args(["--data-dir", "server"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        writeln!(child.stdin.take().unwrap(), "{input}").ok();
        child.wait_with_output().unwrap()
    }

    /// Gives a token of the new account. The one named `admin` is one.
    pub fn add_user(&self, name: &str) -> String {
        let added = self.manage(
            &["user", "add", name, "--admin"][..3 + usize::from(name == "admin")],
            PASSWORD,
        );
        assert!(added.status.success(), "{}", text(&added.stderr));
        text(&self.manage(&["token", "create", name], "").stdout).trim().to_owned()
    }

    pub fn allow(&self, kind: &str, value: impl AsRef<Path>) {
        succeeded(self.manage(&["allow", kind, value.as_ref().to_str().unwrap()], ""));
    }

    /// Accounts that may read the sandbox and the fixtures.
    pub fn team<const N: usize>(&self, server: &Client, names: [&str; N]) -> [Client; N] {
        let clients = names.map(|name| server.bearing(&self.add_user(name)));
        self.allow("folder", self.path(""));
        self.allow("folder", fixture(""));
        clients
    }

    /// From now on, the machine seems to have this many GPUs, and each job runs until it is stopped and does nothing.
    pub fn use_idle_trainer(&mut self, gpus: usize) {
        // The program looks for its trainer beside itself, and a link must stay on its file system.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::hard_link(env!("CARGO_BIN_EXE_nibble"), folder.path().join("nibble")).unwrap();
        let gpu =
            json!({"name": "Test", "memory_mib": 8000, "compute_major": 8, "compute_minor": 0});
        let hardware = json!({
            "libtorch": "", "libtorch_has_cuda": true, "cpu_threads": 1, "memory_mib": 8000, "idle_mib": 1,
            "gpus": vec![gpu; gpus], "unusable_card": false, "has_gloo": true, "has_nccl": true,
        });
        let path = format!("{}:/usr/bin:/bin", fixture("stand-ins").display());
        self.variables.extend([("HARDWARE", hardware.to_string()), ("PATH", path)]);
        self.program_folder = Some(folder);
    }

    pub fn server_log(&self) -> String {
        std::fs::read_to_string(self.path("server.log")).unwrap()
    }

    /// The run folder of each trainer process that works for this sandbox's server.
    pub fn trainers(&self) -> Vec<String> {
        let runs = self.path("server/runs").display().to_string();
        let commands = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
        commands
            .filter_map(|command| {
                Some(
                    text(&command)
                        .split('\0')
                        .nth(2)
                        .filter(|folder| folder.starts_with(&runs))?
                        .to_owned(),
                )
            })
            .collect()
    }
}

impl Client {
    /// As a browser on the server's own page.
    #[track_caller]
    pub fn log_in(&self, name: &str, password: &str) -> Client {
        let reply = self.submit_form("/login", &json!({"name": name, "password": password}));
        assert_eq!(reply.status, 303);
        self.with("cookie", reply.header("set-cookie").split(';').next().unwrap())
            .with("sec-fetch-site", "same-origin")
    }
}
