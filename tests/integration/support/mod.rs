//! Provides a temporary folder with a tiny model and data, and ways to run Nibble in it.

mod browser;
mod client;
pub mod hub;
pub mod hub_datasets;
mod images;
mod libtorch;
pub mod mlflow;
mod mock_slurm;
mod models;
pub mod modelscope;
pub mod objective_cases;
mod results;
mod run;
mod server;
mod simulated_gpu;
mod stand_in;
pub mod tables;
mod tabular;
mod team;
pub mod text_cases;
pub mod wandb;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub use browser::Browser;
pub use client::{Client, Reply, encoded};
pub use images::{image_job, png, seeing_job, zip_of};
pub use mock_slurm::MockSlurm;
pub use run::{Run, relative_difference, tensors};
pub use server::{SERVE, Server};
pub use simulated_gpu::{Trace, simulated_gpu};
pub use stand_in::StandIn;
pub use team::PASSWORD;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the tiny model's folder. It has one token per byte and a ChatML template, and its
/// padding token is its end token.
pub fn tiny_model() -> PathBuf {
    fixture("llama")
}

/// Returns a fixture's path. Only the tiny model has a tokenizer; the others can borrow it.
pub fn fixture(name: &str) -> PathBuf {
    root().join("tests/fixtures").join(name)
}

/// Returns `base` with its keys overridden by `changes`.
pub fn merged(mut base: Value, changes: &Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn has_chinese(text: &str) -> bool {
    text.chars().any(|c| ('一'..='鿿').contains(&c))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}

pub fn peak_memory_mib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

/// Dropping this process sends it `SIGKILL`, which also ends its trainer.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Returns the widest kernels without bf16. With them `mixed_precision=auto` is float32 on every
/// processor, which the references and the exact comparisons need.
fn float32_kernels() -> &'static str {
    if is_x86_feature_detected!("avx512f") { "avx512" } else { "avx2" }
}

pub struct Sandbox {
    folder: TempDir,
    /// This folder holds a `nibble` without the real trainer beside it.
    program_folder: Option<TempDir>,
    pub variables: Vec<(&'static str, String)>,
    /// This is the value of `NIBBLE_KERNELS`, if it is set.
    kernels: Option<&'static str>,
}

impl Sandbox {
    /// Creates a sandbox with `data.jsonl`, eight short sums. Nothing in it reaches the network.
    pub fn new() -> Sandbox {
        let sandbox = Sandbox {
            folder: tempfile::tempdir().unwrap(),
            program_folder: None,
            variables: vec![("HF_HUB_OFFLINE", "1".into())],
            kernels: Some(float32_kernels()),
        };
        let sum = |n: usize| json!({"prompt": format!("{n}+{n}?"), "response": format!("It is {}{}", 2 * n, "!".repeat(n))});
        sandbox.write_rows("data.jsonl", (0..8).map(sum));
        sandbox
    }

    /// Creates a sandbox in which the processor's bf16 is used, if it has one.
    pub fn with_default_kernels() -> Sandbox {
        Sandbox { kernels: None, ..Sandbox::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn write_rows(&self, name: &str, rows: impl IntoIterator<Item = Value>) -> PathBuf {
        self.write(name, rows.into_iter().map(|row| format!("{row}\n")).collect::<String>())
    }

    /// Returns a job of two steps on the CPU, overridden by `changes`.
    pub fn job(&self, changes: Value) -> Value {
        let job = json!({
            "model": tiny_model(), "data_path": self.path("data.jsonl"), "quant_bits": 4, "device": "cpu", "epochs": 1,
            "train_batch_size": 4, "learning_rate": 0.01, "valid_ratio": 0, "num_samples": 0,
        });
        merged(job, &changes)
    }

    pub fn nibble(&self, arguments: &[&str]) -> Command {
        let program = self.program_folder.as_ref().map(|folder| folder.path().join("nibble"));
        let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_nibble").into()));
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .env("HOME", self.folder.path());
        command.env("LD_LIBRARY_PATH", &*libtorch::CPU_ONLY_PATH);
        command.envs(self.kernels.map(|name| ("NIBBLE_KERNELS", name)));
        // Tests run in parallel, and a tiny model gains nothing from more threads.
        command.env("OMP_NUM_THREADS", "1").envs(self.variables.iter().cloned());
        command
    }

    pub fn inspect(&self, path: &str, task: &str, flags: &[&str]) -> Output {
        self.nibble(&["data", "inspect", path, "--task", task]).args(flags).output().unwrap()
    }

    /// Writes a file, and returns what `nibble data inspect` prints for it.
    #[track_caller]
    pub fn report(
        &self,
        name: &str,
        content: impl AsRef<[u8]>,
        task: &str,
        flags: &[&str],
    ) -> Value {
        self.write(name, content);
        succeeded(self.inspect(name, task, flags))
    }

    pub fn train_command(&self, run: &str, changes: Value) -> Command {
        let file = format!("{run}.json");
        self.write(&file, self.job(changes).to_string());
        self.nibble(&["train", &file, "--output-dir", run])
    }

    #[track_caller]
    pub fn train(&self, run: &str, changes: Value) -> Run {
        succeeded(self.train_command(run, changes).output().unwrap());
        Run(self.path(run))
    }

    /// Starts a run in the background, and returns once it has taken `steps` steps.
    pub fn start_training(&self, run: &str, changes: Value, steps: usize) -> (Running, Run) {
        let child = self
            .train_command(run, changes)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (running, run) = (Running(child), Run(self.path(run)));
        run.wait_for_step(steps);
        (running, run)
    }

    /// Runs `nibble export`, and returns the JSON that it prints.
    #[track_caller]
    pub fn export(&self, run: &str, format: &str, output: &str, flags: &[&str]) -> Value {
        succeeded(
            self.nibble(&["export", run, "--format", format, "--output", output])
                .args(flags)
                .output()
                .unwrap(),
        )
    }

    /// Returns the error for a job that is refused as the user's mistake.
    #[track_caller]
    pub fn refusal(&self, run: &str, changes: Value) -> String {
        refused(self.train_command(run, changes).output().unwrap())
    }
}

/// Asserts that a command succeeded, and returns the JSON that it printed.
#[track_caller]
pub fn succeeded(output: Output) -> Value {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
pub fn refused(output: Output) -> String {
    assert_eq!(output.status.code(), Some(2), "{}", text(&output.stderr));
    text(&output.stderr)
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
