//! Tests GRPO: its rewards, its resumes and its pages. A unit test compares its losses with TRL's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::parallel::assert_same_figures;
use crate::resume::assert_same_run;
use crate::support::objective_cases::{endpoint, grpo, reward_letters};
use crate::support::*;

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[test]
fn the_reward_rises_and_the_result_scores_the_same_when_it_is_loaded_again() {
    let sandbox = Sandbox::new();
    let job = json!({"reward": "regex:^[a-z]", "num_generations": 16, "epochs": 20, "valid_path": "data.jsonl", "eval_step": 20});
    let run = sandbox.train("run", grpo(job));
    let rewards = run.step_figures("reward");
    assert!(mean(&rewards[35..]) > 2.0 * mean(&rewards[..5]), "{rewards:?}");
    let divergences = run.step_figures("kl");
    assert!(divergences[0].abs() < 1e-6 && divergences[39] > 0.01, "{divergences:?}");
    assert!(run.figure("/eval/reward") > run.figure("/eval_before/reward"), "{}", run.summary());

    sandbox.export("run", "packed", "packed", &[]);
    for result in ["run", "packed"] {
        let again = succeeded(
            sandbox.nibble(&["eval", result, "--data-path", "data.jsonl"]).output().unwrap(),
        );
        assert_eq!(again["reward"], run.summary()["eval"]["reward"]);
    }
}

#[test]
fn kills_stops_and_a_second_process_change_nothing() {
    let sandbox = Sandbox::new();
    sandbox.train("start", json!({}));
    let job = grpo(json!({
        "init_from": "start", "grpo_beta": 0.1, "grpo_iterations": 3, "grpo_loss": "gspo", "max_steps": 60, "save_step": 2,
        "eval_step": 30, "valid_path": "data.jsonl", "learning_rate": 1e-3,
    }));
    let straight = sandbox.train("straight", job.clone());
    for (steps, end) in [(4, Signal::KILL), (14, Signal::TERM), (25, Signal::KILL)] {
        let (mut running, run) = sandbox.start_training("run", job.clone(), steps);
        signal(run.trainer_pid(), end);
        running.0.wait().unwrap();
    }
    let run = sandbox.train("run", job.clone());
    assert!(!run.events("resumed").is_empty());
    assert_same_run(&run, &straight);
    assert_eq!(run.step_figures("kl"), straight.step_figures("kl"));

    let short = merged(job, &json!({"max_steps": 6}));
    let alone = sandbox.train("alone", short.clone());
    let shared =
        sandbox.train("shared", merged(short, &json!({"num_processes": 2, "split_batches": true})));
    assert_same_figures(&shared, &alone);
    assert_eq!(shared.step_figures("reward"), alone.step_figures("reward"));
}

#[test]
fn an_endpoint_is_retried_and_its_failure_leaves_a_run_that_resumes_exactly() {
    let sandbox = Sandbox::new();
    let expected = sandbox.train("expected", grpo(json!({"epochs": 3})));
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let service = endpoint(move |count, request| match count {
        1 | 2 => ("503 Busy", String::new()),
        6.. if !mended.load(Ordering::SeqCst) => ("500 Broken", String::new()),
        _ => reward_letters(request),
    });
    let job = grpo(
        json!({"epochs": 3, "reward": format!("{}/score?key=secret", service.url), "save_step": 100}),
    );
    let output = sandbox.train_command("run", job.clone()).output().unwrap();
    assert_eq!((output.status.code(), service.seen("/score").len()), (Some(1), 10));
    assert_mentions(&text(&output.stderr), &["HTTP 500", &service.url]);
    assert!(
        !text(&output.stderr).contains("secret") && Run(sandbox.path("run")).checkpoint(3).exists()
    );

    is_mended.store(true, Ordering::SeqCst);
    assert!(sandbox.train("run", job).adapter_bytes() == expected.adapter_bytes());
    // Each step is scored once, besides the seven requests that failed.
    assert_eq!(service.seen("/score").len() as f64, expected.figure("/steps") + 7.0);
    let request = wandb::body(&service.seen("/score")[0]);
    let prompt = request["prompts"][0][0]["content"].as_str().unwrap();
    let sum = format!("It is {}", 2 * prompt[..1].parse::<u8>().unwrap());
    assert!(request["answers"][0].as_str().unwrap().starts_with(&sum), "{request}");
    sandbox.export("run", "adapter", "out", &[]);
    for file in ["out/nibble.json", "out/README.md", "run/model/README.md"] {
        assert!(!std::fs::read_to_string(sandbox.path(file)).unwrap().contains("secret"), "{file}");
    }
    let again = sandbox.nibble(&["eval", "out", "--data-path", "data.jsonl"]).output().unwrap();
    assert_mentions(&refused(again), &["Evaluate the run itself"]);
}

#[test]
fn an_endpoint_s_wrong_answer_is_never_a_reward() {
    let sandbox = Sandbox::new();
    let nulls = Value::from(vec![Value::Null; 16]).to_string();
    let answers = [
        ("200 OK", "[1]".to_owned()),
        ("200 OK", nulls),
        ("307 Moved\r\nLocation: /other", String::new()),
    ];
    for (at, answer) in answers.into_iter().enumerate() {
        let service = endpoint(move |_, _| answer.clone());
        let output = sandbox
            .train_command(&at.to_string(), grpo(json!({"reward": service.url})))
            .output()
            .unwrap();
        assert_mentions(
            &text(&output.stderr),
            &["reward endpoint", if at < 2 { "16 numbers" } else { "HTTP 307" }],
        );
        assert_eq!((output.status.code(), service.seen("").len()), (Some(1), 1));
    }
}

#[test]
fn rewards_that_cannot_work_are_refused_and_equal_ones_are_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.train("chat", json!({}));
    sandbox.write_rows(
        "bare.jsonl",
        [json!({"prompt": "a"}), json!({"messages": [{"role": "user", "content": "b"}]})],
    );
    let faults = [
        (json!({"reward": "exactmatch"}), "not a valid reward"),
        (json!({"reward": "regex:("}), "[reward]"),
        (json!({"reward": "length:0"}), "whole number"),
        (json!({"reward": "chat"}), "not a run of the task llm-reward"),
        (json!({"reward": "http://a:b@localhost"}), "no username or password"),
        (json!({"reward": "json,length:3", "reward_weights": "1"}), "for 2 rewards"),
        (json!({"reward": "exact_match", "data_path": "bare.jsonl"}), "answer_column"),
        (json!({"max_length": 4}), "fewer than max_length"),
    ];
    for (changes, cause) in faults {
        assert_mentions(&sandbox.refusal("refused", grpo(changes)), &[cause]);
    }
    sandbox.write_rows("lists.jsonl", [json!({"prompt": "a", "answer": ["b", "c"]})]);
    let doubts = [
        (json!({"reward": "exact_match", "data_path": "lists.jsonl"}), "answers are lists"),
        (json!({"reward": "regex:a,http://localhost/score"}), "read as one reward"),
    ];
    for (at, (changes, cause)) in doubts.into_iter().enumerate() {
        let output = sandbox.train_command(&at.to_string(), grpo(changes)).output().unwrap();
        assert_mentions(&text(&output.stderr), &[cause]);
    }
    let unanswered = sandbox.nibble(&["eval", "0", "--data-path", "bare.jsonl"]).output().unwrap();
    assert_mentions(&refused(unanswered), &["answer_column"]);
    let [equal, varied] = [("a", "exact_match"), ("b", "regex:[a-z]")]
        .map(|(name, reward)| sandbox.train(name, grpo(json!({"reward": reward}))));
    assert!(
        equal.warnings().contains("grpo-equal-rewards")
            && !varied.warnings().contains("grpo-equal-rewards")
    );
    assert!(
        tensors(&equal.adapter_path(), "lora_B")
            .into_values()
            .flatten()
            .all(|weight| weight == 0.0)
    );
}

fn tried(server: &Server, sandbox: &Sandbox, changes: Value, replies: &str) -> String {
    let trial = json!({"form_trial_prompt": "1+1?", "form_trial_answer": "#### 2", "form_trial_replies": replies});
    let page =
        server.submit_form("/jobs/try-reward", &merged(sandbox.job(grpo(changes)), &trial)).text();
    page.split_once("id=\"tried\"").unwrap().1.split_once("</details>").unwrap().0.to_owned()
}

fn scores_in(table: &str) -> Vec<f64> {
    table
        .split("class=\"figure\">")
        .skip(1)
        .map(|cell| cell.split('<').next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn the_form_tries_each_kind_of_reward_and_a_server_calls_only_allowed_endpoints() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let rules = json!({"reward": "exact_match,json,length:4,regex:<b>", "reward_weights": "1,2,4,8", "answer_pattern": "#### (\\d+)"});
    let table = tried(&server, &sandbox, rules, "<b>\r\n#### 2\r\n---\r\n[2]\r\n---\r\n2\r\n");
    assert_eq!(
        scores_in(&table),
        [10.6, 1.0, 0.0, 0.4, 1.0, 6.0, 0.0, 1.0, 1.0, 0.0, 4.0, 0.0, 0.0, 1.0, 0.0]
    );
    assert!(!table.contains("<b>"));

    let service = endpoint(|_, request| reward_letters(request));
    let calling = json!({"reward": format!("{}/score", service.url)});
    assert_mentions(&tried(&server, &sandbox, calling.clone(), "a"), &["No URL is allowed"]);
    assert_eq!(
        server.post("/api/v1/jobs", &sandbox.job(grpo(calling.clone()))).json()["errors"][0]["field"],
        "reward"
    );
    assert!(service.seen("").is_empty());
    sandbox.allow("webhook", &service.url);
    assert_eq!(scores_in(&tried(&server, &sandbox, calling.clone(), "a\nB")), [1.0, 0.0]);

    let judge = server.submit(&sandbox.job(sandbox.text_job(
        "pairs",
        &text_cases::of_task("llm-reward"),
        json!({}),
    )));
    server.wait_until(judge, "succeeded");
    let id = server.submit(&sandbox.job(grpo(json!({"reward": [judge, calling["reward"]]}))));
    server.wait_until(id, "succeeded");
    let group = server.run(id).json("group.json");
    let reply = group["replies"]
        .as_array()
        .unwrap()
        .iter()
        .find(|own| {
            own["text"].as_str().is_some_and(|text| text.trim() == text && !text.contains("<|"))
        })
        .unwrap();
    let asked = json!({"prompt": group["prompt"], "reply": reply["text"]});
    let score = server.post(&format!("/api/v1/jobs/{judge}/predict"), &asked).json()["rewards"][0]
        .as_f64()
        .unwrap();
    assert!((reply["scores"][0].as_f64().unwrap() - score).abs() < 1e-4, "{reply} {score}");
    assert_eq!(scores_in(&tried(&server, &sandbox, json!({"reward": judge}), "a\nb")).len(), 2);
    let csv = server.get(&format!("/api/v1/metrics.csv?jobs={id}")).text();
    assert_mentions(csv.lines().next().unwrap(), &["reward_endpoint,reward_model"]);

    // An address that is withdrawn while a job is stopped is not called when it resumes.
    let long = server.submit(&sandbox.job(grpo(merged(calling, &json!({"epochs": 100_000})))));
    server.run(long).wait_for_step(1);
    server.act(long, "stop");
    server.wait_until(long, "stopped");
    succeeded(sandbox.manage(&["allow", "webhook", &service.url, "--remove"], ""));
    let calls = service.seen("").len();
    server.act(long, "resume");
    assert_mentions(
        &server.wait_until(long, "failed")["error"].to_string(),
        &["No URL is allowed"],
    );
    assert_eq!(service.seen("").len(), calls);
}

#[tokio::test]
async fn a_reward_is_tried_on_the_form_and_charted_on_the_job_s_page() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.find("#task").await.select_by_value("llm-grpo").await.unwrap();
    browser.find("[value='sample:sums'][aria-pressed=true]").await;
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("reward", "json,regex:[a-z]").await;
    browser.fill("max_steps", "3").await;
    browser.fill("form_trial_replies", "abc\n{}").await;
    browser.click("#try-reward").await;
    assert_mentions(
        &browser.find("#tried table").await.text().await.unwrap(),
        &["奖励：json", "abc", "1.000"],
    );
    browser.click("#start").await;
    for chart in ["reward", "reward_json", "reward_regex", "kl", "reply_length"] {
        browser.find(&format!("#{chart}-chart canvas")).await;
    }
    browser.find("#group tr:nth-child(9)").await;
}
