//! Tests the metrics on generated replies, from the command line, the API and the pages.

use serde_json::{Value, json};

use crate::support::*;

/// The model learns the eight sums by heart, and so gets the two others of `ten.jsonl` wrong.
fn memorizing(sandbox: &Sandbox) -> Value {
    let sum =
        |n: usize| json!({"prompt": format!("{n}+{n}?"), "response": format!("It is {}", 2 * n)});
    sandbox.write_rows("eight.jsonl", (0..8).map(sum));
    json!({
        "data_path": sandbox.path("eight.jsonl"), "valid_path": sandbox.write_rows("ten.jsonl", (0..10).map(sum)),
        "tuner": "full", "quant_bits": 0, "learning_rate": 3e-3, "epochs": 100, "eval_step": 100, "save_step": 100,
        "eval_metrics": "exact_match,rouge_l", "max_new_tokens": 12,
    })
}

#[test]
fn the_command_line_scores_a_run_and_its_base_as_training_did() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", memorizing(&sandbox));
    assert_eq!(
        (run.figure("/eval_before/exact_match"), run.figure("/eval/exact_match")),
        (0.0, 0.8)
    );
    // A wrong reply has two of its three words right.
    assert!((run.figure("/eval/rouge_l") - (8.0 + 2.0 * 2.0 / 3.0) / 10.0).abs() < 1e-9);

    let eval = |arguments: &[&str]| {
        succeeded(
            sandbox.nibble(&["eval", "--max-new-tokens", "12"]).args(arguments).output().unwrap(),
        )
    };
    let scores = eval(&["run", "--with-base", "--replies", "replies.jsonl"]);
    assert_eq!(
        (&scores["exact_match"], &scores["base"]["exact_match"]),
        (&json!(0.8), &json!(0.0))
    );
    let replies = std::fs::read_to_string(sandbox.path("replies.jsonl")).unwrap();
    let prompts =
        replies.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["prompt"].take());
    assert_eq!(Value::from_iter(prompts.take(3)), json!(["8+8?", "9+9?", "0+0?"]));

    let untrained =
        eval(&[tiny_model().to_str().unwrap(), "--data-path", "ten.jsonl", "--metrics", "rouge_l"]);
    assert!((untrained["loss"].as_f64().unwrap() - run.figure("/eval_before/loss")).abs() < 1e-4);
    assert_eq!(untrained["rouge_l"], scores["base"]["rouge_l"]);
    let sample = sandbox.predictions(
        tiny_model().to_str().unwrap(),
        "ten.jsonl",
        &["--max-new-tokens", "12"],
    );
    assert_eq!(sample[0]["output"], run.json("replies/val-0.json")[0]["output"]);
    assert!(eval(&["run", "--metrics", "none"])["exact_match"].is_null());
    let unsuited =
        sandbox.nibble(&["eval", "run", "--metrics", "tool_call_accuracy"]).output().unwrap();
    assert_mentions(&refused(unsuited), &["calls a tool"]);
}

#[test]
fn two_ranks_score_the_replies_that_one_would() {
    let sandbox = Sandbox::new();
    let job = json!({"valid_path": "data.jsonl", "eval_metrics": "bleu", "max_new_tokens": 6, "eval_metrics_rows": 5});
    let replies = [1, 2].map(|ranks| {
        sandbox
            .train(&format!("run-{ranks}"), merged(job.clone(), &json!({"num_processes": ranks})))
            .json("replies/val-0.json")
    });
    assert!(replies[0] == replies[1] && replies[0].as_array().unwrap().len() == 5);
}

#[tokio::test]
async fn the_pages_show_the_wrong_replies_first_and_evaluate_a_checkpoint() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(memorizing(&sandbox))), "succeeded");
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&format!("{}/jobs/1", server.url)).await.unwrap();
    let first_row = "[...document.querySelector('.replies tr + tr').querySelectorAll('.written')].map((own) => own.textContent)";
    let row = browser.evaluate(first_row).await;
    assert!(
        row[0] == "8+8?" && row[1] == "It is 16" && row.as_array().unwrap().len() == 4,
        "{row}"
    );
    assert_mentions(
        &browser.find("#progress").await.text().await.unwrap(),
        &["0.0% → 80.0%", "Next-token accuracy"],
    );

    browser.click("#checkpoint-100 a[href*=evaluations]").await;
    browser.fill("max_new_tokens", "12").await;
    browser.fill("answer_pattern", "(\n").await;
    assert_mentions(
        &browser.find(".notice.error").await.text().await.unwrap(),
        &["regular expression"],
    );
    browser.fill("answer_pattern", "It (\\w+)\n").await;
    browser.find("#evaluation-1 .replies").await;
    assert_mentions(
        &browser.find("#evaluation-1").await.text().await.unwrap(),
        &["step 100", "0.0% → 100.0%"],
    );
}

#[test]
fn deleting_an_evaluation_cancels_it_and_frees_its_job() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({"learning_rate": 1e-9}))), "succeeded");
    let data = sandbox.write_rows(
        "many.jsonl",
        (0..20_000).map(|n| json!({"prompt": n.to_string(), "response": "a"})),
    );
    let request = json!({"data_path": data, "metrics": "bleu", "background": true});
    let path = server.post("/api/v1/jobs/1/evaluations", &request).header("location").to_owned();
    wait_for("the evaluation to start", || {
        (server.get(&path).json()["status"] == "running").then_some(())
    });
    assert_eq!(server.send("DELETE", "/api/v1/jobs/1", &[], "").status, 409);
    assert_eq!(
        [&*path, "/api/v1/jobs/1"].map(|path| server.send("DELETE", path, &[], "").status),
        [204, 204]
    );
}
