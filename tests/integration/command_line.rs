//! Tests `nibble train` and `nibble doctor`.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn flags_go_over_the_file_and_update_over_the_flags() {
    let sandbox = Sandbox::new();
    let yaml = format!(
        "model: {}\ndata_path: data.jsonl\nepochs: 1\nseed: 1\nname: 1.10\nsystem_prompt: no\ngradient_checkpointing: off\nema:\n  ema: true\ndevice: auto\nlr: 1e-3\ntuning:\n  lora_r: 2\n",
        tiny_model().display()
    );
    sandbox.write("job.yaml", yaml);
    let flags = [
        "--seed",
        "2",
        "--lora_alpha=3",
        "-tbz",
        "4",
        "-ns",
        "0",
        "-cpu",
        "-mprec",
        "bf16",
        "-j",
        "1",
        "-spl=train",
        "--max-grad-norm",
        "-1",
    ];
    let mut command = sandbox.nibble(&["train", "job.yaml", "--output-dir", "run"]);
    let printed = succeeded(
        command
            .args(flags)
            .args([
                "-update",
                "tuning.lora_alpha=5 target_modules=[q_proj, v_proj] project_name='a b'",
            ])
            .output()
            .unwrap(),
    );

    let run = Run(sandbox.path("run"));
    assert_eq!(printed, run.summary());
    let job = run.json("job.json");
    let expected = json!({
        "seed": 2, "learning_rate": 0.001, "lora_rank": 2, "lora_alpha": 5.0, "train_batch_size": 4, "device": "cpu",
        "name": "1.10", "system_prompt": "no", "gradient_checkpointing": "off", "ema": true, "project_name": "a b",
        "mixed_precision": "bf16", "num_workers": 1, "split": "train", "max_grad_norm": -1.0, "target_modules": "q_proj,v_proj",
    });
    assert_eq!(merged(job.clone(), &expected), job);
    assert_eq!(
        run.json("model/adapter_config.json")["target_modules"],
        json!(["q_proj", "v_proj"])
    );
}

#[test]
fn a_mistake_exits_with_2_in_the_terminals_language() {
    let mut sandbox = Sandbox::new();
    let unknown = ["train", "--lora-rnak", "4", "--output-dir", "run"];
    assert_mentions(
        &refused(sandbox.nibble(&unknown).output().unwrap()),
        &["Did you mean lora_rank?"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"target_modules": "qproj"})),
        &["qproj", "q_proj"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"format_version": 99})),
        &["format_version 99", "Upgrade"],
    );
    sandbox.write("theirs/model/precious", "");
    assert_mentions(&sandbox.refusal("theirs", json!({})), &["another --output-dir"]);
    sandbox.write("theirs/job.json", sandbox.job(json!({})).to_string());
    assert_mentions(&sandbox.refusal("theirs", json!({})), &["not written by a Nibble run"]);
    assert!(sandbox.path("theirs/model/precious").exists());
    let model = sandbox.edited_model("cut", "config.json", json!({}));
    sandbox.write(
        "cut/model.safetensors",
        &std::fs::read(model.join("model.safetensors")).unwrap()[..9000],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": model})),
        &["model.safetensors", "incomplete"],
    );

    sandbox.variables.push(("LANG", "zh_CN.UTF-8".into()));
    assert!(has_chinese(&refused(sandbox.nibble(&unknown).output().unwrap())));
}

#[test]
fn an_interrupted_run_resumes_to_the_same_weights() {
    let sandbox = Sandbox::new();
    let changes = json!({"epochs": 60, "lora_dropout": 0.1, "save_step": 1000});
    let child =
        sandbox.train_command("run", changes.clone()).stderr(Stdio::piped()).spawn().unwrap();
    let run = Run(sandbox.path("run"));
    run.wait_for_step(2);
    signal(child.id(), Signal::INT);
    assert_mentions(&text(&child.wait_with_output().unwrap().stderr), &["again to resume"]);

    succeeded(sandbox.nibble(&["train", "--output-dir", "run"]).output().unwrap());
    let straight = sandbox.train("straight", changes.clone());
    assert_eq!(run.events("resumed").len(), 1);
    assert!(run.losses() == straight.losses() && run.adapter_bytes() == straight.adapter_bytes());

    assert_eq!(
        sandbox.train("run", changes.clone()).events("started").len(),
        2,
        "a finished run is left alone"
    );
    assert_mentions(
        &sandbox.refusal("run", merged(changes, &json!({"data_path": "sample:intro"}))),
        &["data_path"],
    );
}

#[test]
fn the_doctor_needs_no_network_and_passes() {
    let output = Sandbox::new().nibble(&["doctor"]).output().unwrap();
    assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
    assert_mentions(
        &text(&output.stdout),
        &[
            "libtorch 2.11.0",
            "NVIDIA driver",
            "bnb 4-bit fp4",
            "portable",
            "object-detection",
            "vlm",
            "tabular, gbdt",
            "seq2seq",
            "Failed: 0",
        ],
    );
}

#[test]
fn a_missing_trainer_is_named_with_the_remedy() {
    let sandbox = Sandbox::new();
    // The folder is beside the build so that the program can be linked into it. A copy could still
    // be open for writing in another test's fork.
    let alone = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::hard_link(env!("CARGO_BIN_EXE_nibble"), alone.path().join("nibble")).unwrap();
    let mut command = std::process::Command::new(alone.path().join("nibble"));
    let output =
        command.arg("doctor").env_clear().env("PATH", sandbox.path("empty")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&text(&output.stderr), &["nibble-trainer", "PATH"]);
}

#[test]
fn the_help_of_a_parameter_is_not_squeezed_by_a_long_list_of_choices() {
    let help = Sandbox::new().nibble(&["train", "--help"]).output().unwrap().stdout;
    assert!(text(&help).contains("This name appears in the list of jobs."), "{}", text(&help));
    assert_eq!(text(&help).lines().find(|line| line.chars().count() > 100), None);
}
