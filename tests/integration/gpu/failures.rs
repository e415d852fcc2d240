//! Tests recovery from faults that the simulated GPU injects.

use serde_json::json;

use super::gpu_job;
use crate::support::*;

#[test]
fn running_out_of_memory_in_a_backward_pass_is_explained_and_the_run_resumes() {
    let mut sandbox = simulated_gpu("h100", 1);
    let job = gpu_job(&sandbox, json!({"max_steps": 8, "save_step": 2}));
    let straight = sandbox.train("straight", job.clone());
    // The kernels' parity checks call this operator 4 times, and each step calls it twice.
    sandbox.set("SIMULATED_GPU_OUT_OF_MEMORY_AT", "_flash_attention_backward:14");
    let output = sandbox.train_command("run", job.clone()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&text(&output.stderr), &["Out of memory", "gradient_checkpointing"]);

    sandbox.set("SIMULATED_GPU_OUT_OF_MEMORY_AT", "");
    let run = sandbox.train("run", job);
    assert_eq!(run.series("resumed", "step"), [4.0]);
    assert!(run.adapter_bytes() == straight.adapter_bytes());
}

#[test]
fn running_out_of_memory_in_a_kernels_check_does_not_blame_the_kernel() {
    let mut sandbox = simulated_gpu("h100", 1);
    sandbox.set("SIMULATED_GPU_OUT_OF_MEMORY_AT", "_flash_attention_forward:1");
    let complaint =
        text(&sandbox.train_command("run", gpu_job(&sandbox, json!({}))).output().unwrap().stderr);
    assert!(
        complaint.contains("Out of memory") && !complaint.contains("failed its self-test"),
        "{complaint}"
    );
}

#[test]
fn a_kernel_that_fails_is_replaced_and_the_warning_gives_the_cause() {
    let mut sandbox = simulated_gpu("h100", 1);
    let check_kernels = |sandbox: &Sandbox| {
        let mut trainer = std::process::Command::new(env!("CARGO_BIN_EXE_nibble-trainer"));
        trainer.arg("kernels").envs(sandbox.variables.clone()).output().unwrap().status.code()
    };
    assert_eq!(check_kernels(&sandbox), Some(0));
    sandbox.set("SIMULATED_GPU_FAIL", "_flash_attention_forward");
    assert_eq!(check_kernels(&sandbox), Some(1));
    let warnings = sandbox.train("run", gpu_job(&sandbox, json!({}))).warnings();
    assert_mentions(
        &warnings,
        &["Attention", "no kernel image is available for execution on the device"],
    );
    assert!(!warnings.contains("Exception raised from"), "{warnings}");
}
