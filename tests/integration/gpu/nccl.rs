//! Tests DDP with two ranks over libtorch's real `ProcessGroupNCCL`.
#![cfg(cuda_libtorch)]

use std::process::{Output, Stdio};

use serde_json::{Value, json};

use super::{assert_ran_cleanly, gpu_job};
use crate::parallel::assert_same_figures;
use crate::resume::assert_same_run;
use crate::support::*;

const STEPS: usize = 6;

fn six_steps(sandbox: &Sandbox, changes: Value) -> Value {
    let job = json!({"max_steps": STEPS, "train_batch_size": 2, "eval_step": 100, "save_step": 100, "num_processes": 2});
    gpu_job(sandbox, merged(job, &changes))
}

/// Starts both ranks as a launcher would, with `ranks_on_a_machine` of them on each machine, and
/// returns rank 0's output.
fn launch(sandbox: &Sandbox, run: &str, job: &Value, ranks_on_a_machine: usize) -> Output {
    let job_file = sandbox.write("launched.json", sandbox.job(job.clone()).to_string());
    let command_of = |rank: usize| {
        let mut command =
            sandbox.nibble(&["train", job_file.to_str().unwrap(), "--output-dir", run]);
        let numbers = [("WORLD_SIZE", 2), ("RANK", rank), ("LOCAL_WORLD_SIZE", ranks_on_a_machine)];
        command
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .env("NIBBLE_MEETING", "launched");
        command
    };
    let _follower =
        Running(command_of(1).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    command_of(0).output().unwrap()
}

/// Checks that rank 0 saved step 3, the last completed one, and that the job resumes from it
/// correctly.
#[track_caller]
fn assert_saved_and_resumes(sandbox: &mut Sandbox, name: &str, job: &Value, straight: &Run) {
    let run = Run(sandbox.path(name));
    assert!(run.checkpoint(3).exists(), "{name}: the leader saved no checkpoint");
    sandbox.set("SIMULATED_GPU_KILL_AT_ALL_REDUCE", "");
    sandbox.set("SIMULATED_GPU_HANG_AT_ALL_REDUCE", "");
    sandbox.set("NIBBLE_RANK_TIMEOUT", "");
    assert_same_run(&sandbox.train(name, job.clone()), straight);
}

#[test]
fn two_ranks_give_the_losses_of_one_with_one_host_sync_a_step_and_listen_on_loopback() {
    let mut sandbox = simulated_gpu("h100", 3);
    sandbox.set("SIMULATED_GPU_USED_MIB", "30000,0,0");
    let run = sandbox.train("two", six_steps(&sandbox, json!({})));
    assert_ran_cleanly(&run, "bf16");
    let alone = six_steps(&sandbox, json!({"num_processes": 1, "gradient_accumulate_step": 2}));
    assert_same_figures(&run, &sandbox.train("one", alone));

    let trace = Trace::of(&run);
    assert_eq!([0, 1, 2].map(|card| trace.events(card, "all-reduce").len()), [0, STEPS, STEPS]);
    assert_eq!(trace.events(1, "nccl-interface"), ["=lo"]);
    // Each rank has finished its host synchronization before rank 0 logs the step.
    for card in [1, 2] {
        assert_eq!(trace.between_steps(1, STEPS - 1).events(card, "sync").len(), STEPS - 2);
    }
}

#[test]
fn when_a_rank_dies_or_hangs_in_an_all_reduce_the_leader_saves_a_sound_checkpoint() {
    let mut sandbox = simulated_gpu("h100", 2);
    let job = six_steps(&sandbox, json!({}));
    let straight = sandbox.train("straight", job.clone());

    sandbox.set("SIMULATED_GPU_KILL_AT_ALL_REDUCE", 4);
    assert!(!sandbox.train_command("died", job.clone()).output().unwrap().status.success());
    assert_saved_and_resumes(&mut sandbox, "died", &job, &straight);

    sandbox.set("SIMULATED_GPU_HANG_AT_ALL_REDUCE", 4);
    sandbox.set("NIBBLE_RANK_TIMEOUT", 20);
    assert!(!sandbox.train_command("hung", job.clone()).output().unwrap().status.success());
    assert_saved_and_resumes(&mut sandbox, "hung", &job, &straight);
}

#[test]
fn under_a_launcher_the_leader_notices_a_death_on_its_own_machine_or_on_another() {
    let mut sandbox = simulated_gpu("h100", 2);
    let job = six_steps(&sandbox, json!({}));
    let straight = sandbox.train("straight", job.clone());
    for (name, ranks_on_a_machine, interface) in
        [("one-machine", 2, "=lo"), ("two-machines", 1, "any")]
    {
        sandbox.set("SIMULATED_GPU_KILL_AT_ALL_REDUCE", 4);
        assert!(!launch(&sandbox, name, &job, ranks_on_a_machine).status.success());
        assert_eq!(Trace::of(&Run(sandbox.path(name))).events(0, "nccl-interface"), [interface]);
        assert_saved_and_resumes(&mut sandbox, name, &job, &straight);
    }
}
