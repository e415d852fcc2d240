//! Tests TensorBoard's event files, and Weights & Biases against a mock server.

use prost::Message;
use serde_json::json;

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
