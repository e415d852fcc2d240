//! Tests TensorBoard's event files, and Weights & Biases and MLflow against mock servers.

use prost::Message;
use serde_json::json;

use crate::support::mlflow::Fault;
use crate::support::*;

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(bytes, tag = "5")]
    summary: Vec<u8>,
}

/// `tests/fixtures/check_tensorboard.py` also checks a run's file with TensorBoard's own reader.
#[test]
fn tensorboard_gets_each_step_once_across_a_resume() {
    let sandbox = Sandbox::new();
    let job = json!({"tensorboard": true, "max_steps": 150, "save_step": 4, "valid_ratio": 0.1, "eval_step": 150});
    drop(sandbox.start_training("run", job.clone(), 6));
    let run = sandbox.train("run", job);

    let files: Vec<_> = std::fs::read_dir(run.0.join("tensorboard")).unwrap().flatten().collect();
    assert!(files.len() == 1 && run.events("resumed").len() == 1);
    let (bytes, mut events) = (std::fs::read(files[0].path()).unwrap(), Vec::new());
    let mut rest = &bytes[..];
    // TensorBoard's writer starts a file with these bytes: the record length 24 and its checksum.
    assert_eq!(rest[..12], [24, 0, 0, 0, 0, 0, 0, 0, 0xa3, 0x7f, 0x4b, 0x22]);
    while let Some((length, after)) = rest.split_first_chunk() {
        let (data, after) = after[4..].split_at(u64::from_le_bytes(*length) as usize);
        events.push(Event::decode(data).unwrap());
        rest = &after[4..];
    }
    assert!(events[1..].iter().map(|event| event.step).eq(0..=150));
    let last_loss = [&b"train/loss\x15"[..], &(run.losses()[149] as f32).to_le_bytes()].concat();
    assert!(events[151].summary.windows(last_loss.len()).any(|window| window == last_loss));
    assert_mentions(&text(&events[151].summary), &["eval/loss"]);
}

#[test]
fn wandb_gets_the_settings_and_each_step_once_across_a_resume() {
    let service = wandb::start();
    let sandbox = wandb::sandbox(&service);
    let job = json!({"use_wandb": true, "name": "sums", "max_steps": 100_000, "save_step": 7, "valid_ratio": 0.1});
    let (running, run) = sandbox.start_training("run", job.clone(), 1);
    wait_for("the first rows", || (wandb::history(&service).len() > 9).then_some(()));
    drop(running);
    let (_running, _) = sandbox.start_training("run", job, run.events("step").len() + 5);
    sandbox.write("run/stop", "");
    wait_for("the end", || run.events("stopped").pop());

    let history = wandb::history(&service);
    assert!(
        history.iter().map(|row| row["_step"].as_u64().unwrap()).eq(0..=run.losses().len() as u64)
    );
    assert!(history[2]["train/loss"] == run.losses()[1] && history[2]["eval/loss"].is_f64());
    let [first, second] = &service
        .seen("upsertbucket")
        .iter()
        .map(|request| wandb::body(request)["variables"].take())
        .collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    assert_eq!(
        (&second["name"], &second["id"], &first["displayName"]),
        (&first["name"], &json!("stored"), &json!("sums"))
    );
    assert_mentions(first["config"].as_str().unwrap(), &[r#""lora_rank":{"value":16}"#]);
    assert_eq!(
        wandb::body(service.seen("file_stream").last().unwrap()),
        json!({"complete": true, "exitcode": 0})
    );
    for file in ["job.json", "events.jsonl", "train.log"] {
        assert!(!std::fs::read_to_string(run.0.join(file)).unwrap().contains("secret"));
    }
}

#[test]
fn a_trackers_failure_is_only_a_warning() {
    let mut sandbox = wandb::sandbox(&wandb::start());
    let job = json!({"use_wandb": true, "tensorboard": true});
    sandbox.variables.push(("WANDB_API_KEY", "wrong".to_owned()));
    sandbox.write("refused/tensorboard", "a file in the folder's way");
    assert_mentions(
        &sandbox.train("refused", job.clone()).warnings(),
        &["HTTP 401", "TensorBoard may be missing"],
    );
    assert_mentions(&Sandbox::new().train("keyless", job.clone()).warnings(), &["WANDB_API_KEY"]);

    let mut unanswered = Vec::new();
    let silent = StandIn::start(move |stream, _, _| {
        unanswered.push(stream);
        Ok(())
    });
    let sandbox = wandb::sandbox(&silent);
    // This detail is given only when the job ends without waiting for the request's own timeout.
    let run = sandbox.train("run", job);
    assert_mentions(&run.warnings(), &[r#""detail":"timeout""#]);
}

#[test]
fn wandb_takes_its_key_project_and_entity_from_where_its_own_client_does() {
    let service = wandb::start();
    let mut sandbox = Sandbox::new();
    sandbox.variables.extend([
        ("WANDB_BASE_URL", service.url.clone()),
        ("WANDB_PROJECT", "shared".to_owned()),
        ("WANDB_ENTITY", "lab".to_owned()),
    ]);
    let server = service.url.trim_start_matches("http://");
    let entry = format!("machine {server}\n  login user\n  password secret\n");
    let others = "machine 127.0.0.1 login a password b\ndefault login c password d\n";
    sandbox.write(".netrc", format!("# my password list\n{entry}# password old\n{others}"));
    let output = sandbox.train_command("run", json!({"use_wandb": true})).output().unwrap();
    assert!(!text(&output.stderr).contains("WANDB_API_KEY"), "{}", text(&output.stderr));
    assert!(!service.seen("/files/lab/shared/").is_empty());

    sandbox.write(".netrc", others);
    sandbox.variables.push(("NETRC", sandbox.write("keys", entry).display().to_string()));
    // A run id that a power cut has emptied is replaced.
    sandbox.write("chosen/wandb-run-id", "");
    sandbox.train("chosen", json!({"use_wandb": true, "project_name": "mine", "entity": "team"}));
    let id = std::fs::read_to_string(sandbox.path("chosen/wandb-run-id")).unwrap();
    assert!(id.len() == 12 && !service.seen(&format!("/files/team/mine/{id}/")).is_empty());
}

#[test]
fn wandbs_last_send_is_retried_while_a_retry_can_help() {
    let is_last = |request: &str| request.contains("exitcode");
    let mut statuses = vec![429, 503];
    let service = wandb::start_failing(move |request| statuses.pop_if(|_| is_last(request)));
    let sandbox = wandb::sandbox(&service);
    let run = sandbox.train("run", json!({"use_wandb": true}));
    assert_eq!((service.seen("exitcode").len(), wandb::history(&service).len()), (3, 2));
    assert!(!run.warnings().contains("tracker-failed"));

    for (status, attempts) in [(500, 6), (400, 1)] {
        let service = wandb::start_failing(move |request| is_last(request).then_some(status));
        let sandbox = wandb::sandbox(&service);
        let run = sandbox.train("run", json!({"use_wandb": true}));
        assert_mentions(&run.warnings(), &[&format!("HTTP {status}")]);
        assert_eq!(service.seen("exitcode").len(), attempts);
    }
}

#[test]
fn mlflow_gets_the_parameters_and_each_step_once_across_a_resume() {
    let mock = mlflow::start();
    let sandbox = mock.sandbox();
    let job = json!({"use_mlflow": true, "name": "sums", "max_steps": 100_000, "save_step": 7, "valid_ratio": 0.1});
    let (running, run) = sandbox.start_training("run", job.clone(), 1);
    wait_for("the first steps", || {
        mock.runs().pop().filter(|run| run.steps("train/loss").len() > 9)
    });
    drop(running);
    let changed = merged(job, &json!({"save_total_limit": 3}));
    let (_running, _) = sandbox.start_training("run", changed, run.events("step").len() + 5);
    sandbox.write("run/stop", "");
    wait_for("the end", || run.events("stopped").pop());

    let stored = mock.only_run();
    assert_eq!(stored.steps("train/loss"), Vec::from_iter(1..=run.losses().len() as u64));
    assert_eq!(stored.metrics["train/loss"][1], (2, run.losses()[1]));
    assert_eq!(stored.steps("eval/loss")[..2], [0, 2]);
    assert!(stored.steps("eval/loss").is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(stored.statuses, ["RUNNING", "RUNNING", "KILLED"]);
    assert!(stored.name == "sums" && stored.experiment == "nibble");
    assert!(nibble::params::fields().iter().all(|field| stored.params.contains_key(&field.name)));
    assert_eq!(stored.params["lora_rank"], "16");
    assert_eq!(stored.params["save_total_limit"], "2");
    assert_eq!(stored.tags["nibble.resumed.save_total_limit"], "3");
    for file in ["job.json", "events.jsonl", "train.log"] {
        assert!(!std::fs::read_to_string(run.0.join(file)).unwrap().contains("secret"));
    }
}

#[test]
fn mlflow_gets_a_long_history_in_batches_although_answers_are_lost() {
    let mut lost = vec!["runs/create", "experiments/create"];
    let mut refused = vec!["FINISHED", r#""step": 240"#];
    let mock = mlflow::start_failing(move |request| {
        if lost.pop_if(|part| request.contains(*part)).is_some() {
            return Some(Fault::LostAnswer);
        }
        refused.pop_if(|part| request.contains(*part)).map(|_| Fault::Status(503))
    });
    let sandbox = mock.sandbox();
    // The tracker is chosen only on resuming, so it starts with more than one batch to send.
    let job = json!({"max_steps": 600, "save_step": 50});
    drop(sandbox.start_training("run", job.clone(), 251));
    sandbox.train("run", merged(job, &json!({"use_mlflow": true})));

    let stored = mock.only_run();
    for metric in ["train/loss", "train/learning_rate", "train/epoch"] {
        assert_eq!(stored.steps(metric), Vec::from_iter(1..=600_u64));
    }
    assert_eq!(stored.statuses.last().unwrap(), "FINISHED");
}

#[test]
fn a_slow_server_is_waited_for_while_it_answers() {
    let mock = mlflow::start_failing(|_| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        None
    });
    let run = mock.sandbox().train("run", json!({"use_mlflow": true}));
    assert!(!run.warnings().contains("tracker-failed"));
    assert_eq!(mock.only_run().statuses, ["RUNNING", "FINISHED"]);
}

#[test]
fn mlflow_is_told_of_a_failed_run() {
    let mock = mlflow::start();
    let sandbox = mock.sandbox();
    let diverging = json!({
        "use_mlflow": true, "quant_bits": 0, "tuner": "full", "optimizer": "sgd", "max_grad_norm": 0,
        "warmup_ratio": 0, "max_steps": 1, "learning_rate": 1e3, "weight_decay": 1e38,
    });
    let output = sandbox.train_command("run", diverging).output().unwrap();
    assert_mentions(&text(&output.stderr), &["diverged"]);
    assert_eq!(mock.only_run().statuses, ["RUNNING", "FAILED"]);
}

#[test]
fn mlflow_takes_its_credentials_and_experiment_from_where_its_own_client_does() {
    let mock = mlflow::start();
    let mut sandbox = mock.sandbox();
    let check = |sandbox: &Sandbox, project: &str, experiment: &str, parts: &[&str]| {
        let count = mock.runs().len();
        let job = json!({"use_mlflow": true, "project_name": project});
        sandbox.train(&format!("run-{count}"), job);
        assert_eq!(mock.runs()[count].experiment, experiment);
        assert_mentions(mock.service.seen("log-batch").last().unwrap(), parts);
    };
    sandbox.variables.push(("MLFLOW_EXPERIMENT_ID", "0".to_owned()));
    check(&sandbox, "求和 #1+2", "求和 #1+2", &["Bearer secret"]);

    // The three encoded pairs are `ann:5%`, `bob:5%` and `eve:a@b`.
    sandbox.write(
        ".mlflow/credentials",
        "[other]\nmlflow_tracking_username = no\n\
         [mlflow]\nmlflow_tracking_username = ann\nmlflow_tracking_password = 5%%\n",
    );
    check(&sandbox, "nibble", "求和 #1+2", &["Basic YW5uOjUl"]);

    sandbox.variables.extend([
        ("MLFLOW_TRACKING_USERNAME", "bob".to_owned()),
        ("MLFLOW_EXPERIMENT_NAME", "shared".to_owned()),
        ("MLFLOW_WORKSPACE", "lab".to_owned()),
    ]);
    check(&sandbox, "nibble", "shared", &["Basic Ym9iOjUl", "x-mlflow-workspace: lab"]);

    let address = mock.service.url.replace("://", "://eve:a%40b@");
    sandbox.variables.push(("MLFLOW_TRACKING_URI", address));
    check(&sandbox, "求和 #1+2", "求和 #1+2", &["Basic ZXZlOmFAYg=="]);
    assert_eq!(mock.service.seen("experiments/create").len(), 2);
}

#[test]
fn a_missing_or_refusing_mlflow_server_is_only_a_warning() {
    let job = json!({"use_mlflow": true});
    let mut sandbox = Sandbox::new();
    assert_mentions(&sandbox.train("unset", job.clone()).warnings(), &["Set MLFLOW_TRACKING_URI"]);
    sandbox.variables.push(("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db".to_owned()));
    assert_mentions(&sandbox.train("database", job.clone()).warnings(), &["run mlflow server"]);

    let mock = mlflow::start_failing(|_| Some(Fault::Status(403)));
    let sandbox = mock.sandbox();
    let run = sandbox.train("run", job);
    assert_mentions(&run.warnings(), &["MLflow may be missing", "HTTP 403: The mock says no."]);
}
