//! Provides accounts, and a mock trainer that only occupies its slot.

use std::io::Write;
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::json;

use super::{Client, Sandbox, fixture, succeeded, text};

pub const PASSWORD: &str = "correct 马 battery";

impl Sandbox {
    /// Runs a management command on the server's data folder.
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

    /// Creates an account and returns its API token. The account named `admin` is an admin.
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

    /// Creates accounts, allows the sandbox and the fixtures as paths, and returns the clients.
    pub fn team<const N: usize>(&self, server: &Client, names: [&str; N]) -> [Client; N] {
        let clients = names.map(|name| server.bearing(&self.add_user(name)));
        self.allow("folder", self.path(""));
        self.allow("folder", fixture(""));
        clients
    }

    /// Makes the machine appear to have `gpus` GPUs, and each job idle until it is stopped.
    pub fn use_idle_trainer(&mut self, gpus: usize) {
        // `nibble` looks for its trainer beside itself, and a hard link cannot cross file systems.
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

    /// Returns the run folder of each trainer process of this sandbox's server.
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
    /// Logs in, and returns a client with the session cookie and the header that passes the CSRF
    /// check.
    #[track_caller]
    pub fn log_in(&self, name: &str, password: &str) -> Client {
        let reply = self.submit_form("/login", &json!({"name": name, "password": password}));
        assert_eq!(reply.status, 303);
        self.with("cookie", reply.header("set-cookie").split(';').next().unwrap())
            .with("sec-fetch-site", "same-origin")
    }
}
