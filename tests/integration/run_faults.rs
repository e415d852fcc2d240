//! Tests what happens when a run folder is damaged, contested or removed.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nibble::protocol::RunFolder;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::resume::killed_at_step_10;
use crate::support::*;

fn twenty_steps() -> Value {
    json!({"max_steps": 20, "save_step": 5, "save_total_limit": 9})
}

fn endless() -> Value {
    json!({"max_steps": 1_000_000, "save_step": 3})
}

/// Replaces the first occurrence of `old` in a file.
fn replace_in(path: &Path, old: &str, new: &str) {
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).expect(old);
    bytes.splice(at..at + old.len(), new.bytes());
    fs::write(path, bytes).unwrap();
}

/// Checks that a command has failed, but not through the user's mistake, and returns its error.
#[track_caller]
fn failed(output: std::process::Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{}", text(&output.stderr));
    text(&output.stderr)
}

#[test]
fn a_job_is_written_only_under_the_folders_lock() {
    let sandbox = Sandbox::new();
    // This is a new folder as the winner has it between taking the lock and writing its job.
    let folder = RunFolder::new(sandbox.path("run"));
    let _lock = folder.acquire().unwrap();
    assert_mentions(&sandbox.refusal("run", json!({})), &["already running"]);
    assert!(!folder.job().exists());
}

#[test]
fn of_several_commands_on_one_new_folder_one_trains_its_own_job() {
    let sandbox = Sandbox::new();
    let ranks = [2, 4, 8];
    let children = ranks.map(|rank| {
        let file = format!("{rank}.json");
        sandbox.write(&file, sandbox.job(json!({"lora_rank": rank})).to_string());
        let mut command = sandbox.nibble(&["train", &file, "--output-dir", "run"]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    });
    let codes = children.map(|mut child| child.wait().unwrap().code());
    let run = Run(sandbox.path("run"));
    let trained = run.json("model/adapter_config.json")["r"].take();
    assert_eq!(codes, ranks.map(|rank| Some(if trained == rank { 0 } else { 2 })));
    assert_eq!(run.json("job.json")["lora_rank"], trained);
}

#[test]
fn damage_to_a_checkpoints_header_or_tensor_table_sets_it_aside() {
    let sandbox = Sandbox::new();
    let straight = sandbox.train("straight", twenty_steps());
    for (name, old, new) in [
        ("state", r#"\"updates\":10"#, r#"\"updates\":11"#),
        ("version", r#"\"format_version\":1"#, r#"\"format_version\":3"#),
        ("table", "layers.0", "layers.8"),
    ] {
        replace_in(&killed_at_step_10(&sandbox, name, &twenty_steps()).checkpoint(10), old, new);
        let run = sandbox.train(name, twenty_steps());
        assert_eq!(run.series("resumed", "step"), [5.0], "{name}");
        assert_mentions(&run.warnings(), &["step-00000010", "damaged"]);
        assert!(run.adapter_bytes() == straight.adapter_bytes(), "{name}");
    }
}

#[test]
fn a_last_update_that_diverges_fails_a_run_without_validation_rows() {
    let sandbox = Sandbox::new();
    let exploding = json!({
        "quant_bits": 0, "tuner": "full", "optimizer": "sgd", "max_grad_norm": 0, "warmup_ratio": 0, "max_steps": 1,
    });
    // The first update takes the weights past float32's range, and the second only their products.
    for (name, rate, decay, are_finite) in
        [("weights", 1e3, 1e38, false), ("loss", 1e15, 0.0, true)]
    {
        let job = merged(exploding.clone(), &json!({"learning_rate": rate, "weight_decay": decay}));
        let error = failed(sandbox.train_command(name, job).output().unwrap());
        assert_mentions(&error, &["diverged", "after step 1", "learning_rate"]);
        let run = Run(sandbox.path(name));
        let weights = tensors(&run.checkpoint(1), "weights.");
        assert_eq!(weights.values().flatten().all(|weight| weight.is_finite()), are_finite);
        assert!(!run.0.join("model").exists() && !run.0.join("summary.json").exists());
    }
}

#[test]
fn a_truncated_summary_or_job_is_written_again() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", twenty_steps());
    let (weights, job) = (run.adapter_bytes(), run.json("job.json"));
    let resume = || sandbox.nibble(&["train", "--output-dir", "run"]).output().unwrap();
    for content in ["", r#"{"format_version": 1, "ste"#, "{\0\0\0"] {
        sandbox.write("run/summary.json", content);
        assert_eq!(succeeded(resume())["steps"], 20);
        sandbox.write("run/job.json", content);
        assert_mentions(&text(&resume().stderr), &["read from a checkpoint", "already finished"]);
        assert_eq!(run.json("job.json"), job);
    }
    assert!(run.adapter_bytes() == weights);
    assert_mentions(&run.warnings(), &["summary.json", "empty or truncated"]);

    // Without a checkpoint there is nothing to write them from, and the result must stay.
    fs::remove_dir_all(run.0.join("checkpoints")).unwrap();
    for file in ["summary.json", "job.json"] {
        sandbox.write(&format!("run/{file}"), "");
        assert_mentions(&refused(resume()), &[file, "empty or truncated", "backup"]);
    }
    assert!(run.adapter_bytes() == weights);
}

#[test]
fn a_run_resumes_with_every_small_file_empty() {
    let sandbox = Sandbox::new();
    let run = killed_at_step_10(&sandbox, "run", &twenty_steps());
    for file in ["job.json", "summary.json", "events.jsonl", "predictions.json", "train.log"] {
        sandbox.write(&format!("run/{file}"), "");
    }
    let changed = merged(twenty_steps(), &json!({"lora_rank": 2}));
    assert_mentions(&sandbox.refusal("run", changed), &["lora_rank: 16 → 2"]);
    assert_eq!(sandbox.train("run", twenty_steps()).series("resumed", "step"), [10.0]);
    assert!(run.adapter_bytes() == sandbox.train("straight", twenty_steps()).adapter_bytes());
}

#[test]
fn truncated_calibration_files_are_made_again() {
    let sandbox = Sandbox::new();
    let job = json!({"quant_method": "qat", "quant_format": "compressed-tensors"});
    // A run that cannot write its summary keeps its calibration folder.
    fs::create_dir_all(sandbox.path("run/summary.json.tmp")).unwrap();
    failed(sandbox.train_command("run", job.clone()).output().unwrap());
    fs::remove_dir(sandbox.path("run/summary.json.tmp")).unwrap();
    let weights = || fs::read(sandbox.path("run/model/model.safetensors")).unwrap();
    let before = weights();

    let files = walkdir::WalkDir::new(sandbox.path("run/checkpoints/calibration"));
    let files = files.into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let names = Vec::from_iter(files.map(|file| {
        File::options().write(true).open(file.path()).unwrap().set_len(5).unwrap();
        file.file_name().display().to_string()
    }));
    assert_mentions(&names.join(" "), &["generated-rows.json", ".safetensors"]);
    sandbox.train("run", job);
    assert!(weights() == before);
}

#[test]
fn a_command_fails_when_its_folder_vanishes() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.train_command("run", endless());
    let mut running =
        Running(command.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap());
    Run(sandbox.path("run")).wait_for_step(1);
    fs::rename(sandbox.path("run"), sandbox.path("moved")).unwrap();
    assert_eq!(wait_for("the end", || running.0.try_wait().unwrap()).code(), Some(1));
    assert_mentions(&fs::read_to_string(sandbox.path("log")).unwrap(), &["deleted or moved"]);
    assert_mentions(&Run(sandbox.path("moved")).events("failed")[0].to_string(), &["vanished"]);
}

#[test]
fn a_servers_job_fails_when_its_folder_vanishes_and_does_not_start_over() {
    let mut sandbox = Sandbox::new();
    let cluster = MockSlurm::new(&mut sandbox);
    let remove = |run: Run| wait_for("the removal", || fs::remove_dir_all(&run.0).ok());
    let assert_vanished = |server: &Server, id| {
        assert_mentions(
            &server.wait_until(id, "failed")["error"].to_string(),
            &["deleted or moved"],
        );
    };
    let start = |server: &Server| {
        let id = server.submit(&sandbox.job(endless()));
        wait_for("a step", || {
            let job = server.get(&format!("/api/v1/jobs/{id}")).json();
            (job["progress"]["step"].as_u64() > Some(0)).then_some(id)
        })
    };
    let server = Server::start(&sandbox);
    let id = start(&server);
    remove(server.run(id));
    assert_vanished(&server, id);

    let id = server.submit(&sandbox.job(json!({"backend": "slurm"})));
    cluster.wait_for_submission(1);
    remove(server.run(id));
    cluster.set_state("FAILED");
    assert_vanished(&server, id);

    let id = start(&server);
    let run = server.run(id);
    server.kill();
    remove(run);
    assert_vanished(&Server::start(&sandbox), id);
}

fn temporary_folders(parent: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(parent).unwrap().flatten().map(|entry| entry.path());
    paths.filter(|path| path.to_string_lossy().contains(".tmp-export-")).collect()
}

#[test]
fn an_interrupted_export_leaves_no_temporary_folder() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    sandbox.train("run", json!({"model": "org/tiny"}));
    // The export has to download its base again, from a Hub that keeps it waiting.
    fs::remove_dir_all(sandbox.path("hf")).unwrap();
    let busy = hub::intercepted(hub::answer, |request, _| {
        request.starts_with("GET /storage").then(|| ("429\nRetry-After: 600".to_owned(), ""))
    });
    sandbox.variables[0].1 = busy.url.clone();
    let output = sandbox.path("out");
    fs::create_dir(&output).unwrap();
    let start = || {
        let requests = busy.seen("get /storage").len();
        let mut command =
            sandbox.nibble(&["export", "run", "--format", "merged", "--output", "out"]);
        let running = Running(command.stderr(Stdio::null()).process_group(0).spawn().unwrap());
        wait_for("the download", || (busy.seen("get /storage").len() > requests).then_some(()));
        assert_eq!(temporary_folders(&output).len(), 1);
        running
    };
    let wait_until_clean =
        || wait_for("the removal", || temporary_folders(&output).is_empty().then_some(()));
    for signal in [Signal::INT, Signal::HUP] {
        let running = start();
        kill_process_group(Pid::from_child(&running.0), signal).unwrap();
        wait_until_clean();
    }
    // Here only the command is killed, and its trainer is left to clean up.
    drop(start());
    wait_until_clean();

    // Another export leaves the temporary folder of a live one alone, and removes it once it is dead.
    let running = start();
    let adapter = || {
        sandbox
            .nibble(&["export", "run", "--format", "adapter", "--output", "out"])
            .output()
            .unwrap()
    };
    refused(adapter());
    let lock = File::open(temporary_folders(&output)[0].join("lock")).unwrap();
    kill_process_group(Pid::from_child(&running.0), Signal::KILL).unwrap();
    lock.lock().unwrap();
    drop(lock);
    sandbox.variables[0].1 = hub.url.clone();
    sandbox.export("run", "adapter", "out", &[]);
    assert!(temporary_folders(&output).is_empty());
}
