//! Tests distributed data parallel (DDP) training on the CPU, over Gloo.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::resume::{assert_same_run, disturbable};
use crate::support::*;

#[track_caller]
pub fn assert_same_figures(run: &Run, alone: &Run) {
    let figures = |run: &Run| {
        let evaluations = run.events("eval").into_iter().map(|event| event["metrics"].clone());
        let metrics = evaluations.flat_map(|all| {
            Vec::from_iter(all.as_object().unwrap().values().filter_map(Value::as_f64))
        });
        Vec::from_iter(
            run.losses().into_iter().chain(run.series("step", "grad_norm")).chain(metrics),
        )
    };
    let (actual, expected) = (figures(run), figures(alone));
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-4 * b.abs().max(1.0);
    assert!(
        actual.len() == expected.len() && actual.iter().zip(&expected).all(is_close),
        "{actual:?} against {expected:?}"
    );
    let largest =
        run.losses().iter().zip(alone.losses()).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    println!("{}: the losses differ by {largest:e} at most", run.0.display());
    assert!(largest < 1e-4);
    assert_eq!(run.summary()["tokens"], alone.summary()["tokens"]);
}

fn has_ended(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn two_processes_give_the_losses_of_one_on_the_same_global_batch() {
    let sandbox = Sandbox::new();
    // Steps alternate between 6 rows and 1, of unequal lengths, so that one rank has no micro-batch
    // in every second step.
    let job = json!({"max_train_rows": 7, "epochs": 3, "valid_path": "data.jsonl", "valid_batch_size": 3});
    let train = |name, changes| sandbox.train(name, merged(job.clone(), &changes));
    let alone = train("alone", json!({"train_batch_size": 6}));
    let split =
        train("split", json!({"train_batch_size": 6, "num_processes": 2, "split_batches": true}));
    assert_same_figures(&split, &alone);
    assert_same_figures(&train("each", json!({"train_batch_size": 3, "num_processes": 2})), &alone);
    assert_same_figures(
        &train(
            "three",
            json!({"train_batch_size": 1, "num_processes": 3, "gradient_accumulate_step": 2}),
        ),
        &alone,
    );
    assert!(
        relative_difference(
            &tensors(&split.adapter_path(), ""),
            &tensors(&alone.adapter_path(), "")
        ) < 1e-3
    );
    assert_eq!(split.events("started").len(), 1);
}

#[test]
fn every_kind_of_task_trains_as_it_does_with_accumulated_batches() {
    let sandbox = Sandbox::new();
    let text = |task| {
        sandbox.text_job(
            task,
            &text_cases::of_task(task),
            json!({"lora_dropout": 0.1, "num_samples": 2}),
        )
    };
    let jobs = [
        text("llm-orpo"),
        text("token-classification"),
        seeing_job("object-detection", json!({"augment": "flip"})),
        seeing_job("vlm", json!({"optimizer": "adamw-8bit"})),
        image_job(json!({"model": fixture("vit"), "augment": "crop-flip", "valid_ratio": 0.2})),
        sandbox.table_job(json!({"model": "mlp", "learning_rate": 0.01, "eval_step": 1, "early_stopping_patience": 1})),
    ];
    for (index, job) in jobs.into_iter().enumerate() {
        let job = merged(job, &json!({"train_batch_size": 1, "max_steps": 4}));
        let train = |name: &str| {
            sandbox.train(&format!("{name}-{index}"), merged(job.clone(), &json!({name: 2})))
        };
        assert_same_figures(&train("num_processes"), &train("gradient_accumulate_step"));
    }
    assert_mentions(
        &sandbox.refusal("trees", sandbox.table_job(json!({"num_processes": 2}))),
        &["one process", "mlp"],
    );
}

#[test]
fn batch_norms_statistics_are_shared_and_survive_a_stop() {
    let sandbox = Sandbox::new();
    let job = image_job(
        json!({"model": "resnet20", "num_processes": 2, "train_batch_size": 6, "epochs": 8, "valid_ratio": 0.2}),
    );
    let straight = sandbox.train("straight", job.clone());
    let (mut running, run) = sandbox.start_training("run", job.clone(), 2);
    signal(run.follower_pids()[0], Signal::TERM);
    running.0.wait().unwrap();
    assert_eq!(run.events("stopped").len(), 1);
    assert_eq!(sandbox.train("run", job).summary()["eval"], straight.summary()["eval"]);
    assert!(run.series("resumed", "step")[0] >= 2.0);
}

#[test]
fn when_any_rank_dies_or_hangs_the_rest_end_and_the_job_resumes_exactly() {
    let mut sandbox = Sandbox::new();
    let job =
        disturbable(json!({"max_steps": 150, "save_step": 10, "eval_step": 7, "num_processes": 2}));
    let straight = sandbox.train("straight", job.clone());
    sandbox.variables.push(("NIBBLE_RANK_TIMEOUT", "15".into()));
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let (id, behind) = (server.submit(&sandbox.job(job)), server.submit(&sandbox.job(json!({}))));
    let run = server.run(id);
    for (round, (rank, blow)) in
        [(1, Signal::KILL), (0, Signal::KILL), (1, Signal::STOP)].into_iter().enumerate()
    {
        wait_for("a trainer", || (run.events("started").len() > round).then_some(()));
        run.wait_for_step(run.events("step").len() + 15);
        assert_eq!(server.job(behind)["status"], "queued", "the job holds both slots");
        let ranks = [run.trainer_pid(), run.follower_pids()[0]];
        signal(ranks[rank], blow);
        wait_for("the ranks' end", || ranks.into_iter().all(has_ended).then_some(()));
    }
    server.wait_until(id, "succeeded");
    assert_same_run(&run, &straight);
    let refused = server.post("/api/v1/jobs", &sandbox.job(json!({"num_processes": 3})));
    assert_mentions(&refused.text(), &["num_processes", "--slots 3"]);
}

#[test]
fn a_launcher_starts_the_ranks_by_the_usual_variables() {
    let sandbox = Sandbox::new();
    // This path names a different file in each working directory, as a path can on each node.
    let job = json!({"data_path": "/proc/self/cwd/data.jsonl", "valid_ratio": 0.1, "split_batches": true});
    let job_file = sandbox.write("job.json", sandbox.job(job.clone()).to_string());
    let launch = |name: &str, second_folder: &str| {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port()
            .to_string();
        let ranks = [("0", ""), ("1", second_folder)].map(|(rank, folder)| {
            let mut command =
                sandbox.nibble(&["train", job_file.to_str().unwrap(), "--output-dir"]);
            command
                .arg(sandbox.path(name))
                .current_dir(sandbox.path(folder))
                .env("NIBBLE_RANK_TIMEOUT", "100");
            command.envs([
                ("WORLD_SIZE", "2"),
                ("RANK", rank),
                ("LOCAL_RANK", rank),
                ("MASTER_ADDR", "127.0.0.1"),
            ]);
            command
                .env("MASTER_PORT", &port)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        });
        ranks.map(|rank| rank.wait_with_output().unwrap())
    };
    let [first, second] = launch("run", "");
    assert!(succeeded(first)["steps"] == 2 && second.status.success() && second.stdout.is_empty());
    let run = Run(sandbox.path("run"));
    assert_eq!(run.json("job.json")["num_processes"], 2);
    assert_same_figures(&run, &sandbox.train("alone", job));

    sandbox.write(
        "other/data.jsonl",
        std::fs::read_to_string(sandbox.path("data.jsonl")).unwrap().replace("It", "it"),
    );
    let [first, second] = launch("unlike", "other");
    assert_mentions(&refused(first), &["different data"]);
    assert!(second.status.success(), "a launcher would kill rank 0 before it had reported");
}
