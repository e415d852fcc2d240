//! Tests jobs that mix several sources of data, or have several validation sets.

use serde_json::{Value, json};

use crate::support::*;

/// Writes three files in different layouts. Their replies have 2, 3 and 4 target tokens.
fn write_layouts(sandbox: &Sandbox) {
    sandbox.write_rows(
        "alpaca.jsonl",
        (0..6).map(|n| json!({"instruction": format!("{n}?"), "output": "a"})),
    );
    let turns =
        |n| json!([{"from": "human", "value": format!("{n}!")}, {"from": "gpt", "value": "bb"}]);
    sandbox.write_rows("share.jsonl", (0..4).map(|n| json!({"conversations": turns(n)})));
    sandbox.write("odd.csv", "left,right,other\n1,ccc,x\n2,ccc,x\n");
}

const ODD: &str = "odd.csv#prompt_text_column=left&text_column=right";

#[test]
fn each_source_keeps_its_layout_and_its_number_of_rows() {
    let sandbox = Sandbox::new();
    write_layouts(&sandbox);
    let whole = sandbox.train("whole", json!({"data_path": ["alpaca.jsonl", "share.jsonl", ODD]}));
    assert_eq!(whole.figure("/target_tokens"), f64::from(6 * 2 + 4 * 3 + 2 * 4));

    // The first is sampled, and the second repeated.
    let mut command = sandbox.train_command("counted", json!({}));
    succeeded(
        command
            .args(["--data-path", "alpaca.jsonl#2", "--data-path", "share.jsonl#10"])
            .output()
            .unwrap(),
    );
    assert_eq!(Run(sandbox.path("counted")).figure("/target_tokens"), f64::from(2 * 2 + 10 * 3));

    // Nine rows in ten are too long, so the first sample has too few to take.
    let row = |n: usize| json!({"prompt": format!("{n:04}"), "response": "a".repeat(if n.is_multiple_of(10) { 1 } else { 99 })});
    sandbox.write_rows("sparse.jsonl", (0..1000).map(row));
    let frozen = json!({
        "data_path": "sparse.jsonl#60", "truncation": "drop", "max_length": 40, "train_batch_size": 1, "learning_rate": 1e-30,
    });
    let losses = sandbox.train("sparse", frozen).losses();
    assert_eq!(
        std::collections::BTreeSet::from_iter(losses.iter().map(|loss| loss.to_bits())).len(),
        60
    );

    let preview = succeeded(sandbox.inspect("alpaca.jsonl#2", "llm-sft", &["share.jsonl", ODD]));
    let of_source = |own: &Value| json!([own["name"], own["rows"], own["taken_rows"]]);
    assert_eq!(
        Value::from_iter(preview["sources"].as_array().unwrap().iter().map(of_source)),
        json!([["alpaca", 6, 2], ["share", 4, null], ["odd", 2, null]])
    );
    for (paths, parts) in [
        (json!(["alpaca.jsonl", "absent.jsonl"]), ["[data_path]", "absent.jsonl"]),
        (json!("alpaca.jsonl#colour=red"), ["[data_path]", "colour"]),
        (json!("alpaca.jsonl#0"), ["[data_path]", "at least 1 and"]),
    ] {
        assert_mentions(&sandbox.refusal("refused", json!({"data_path": paths})), &parts);
    }
}

#[test]
fn each_validation_set_is_scored_apart_as_it_would_be_alone() {
    let sandbox = Sandbox::new();
    write_layouts(&sandbox);
    let run = sandbox.train("run", json!({"valid_path": ["alpaca.jsonl", "share.jsonl"]}));
    let metrics = &run.summary()["eval"];
    let [alpaca, share] = ["alpaca", "share"].map(|name| {
        let loss = metrics[format!("{name}/loss")].as_f64().unwrap();
        assert!((loss - sandbox.loss_of("run", &format!("{name}.jsonl"))).abs() < 1e-4);
        loss
    });
    // Both sets have twelve targets.
    assert!((run.figure("/eval/loss") - (alpaca + share) / 2.0).abs() < 1e-6 && alpaca != share);
}

#[test]
fn a_stopped_mixture_resumes_as_if_it_had_not_stopped() {
    let sandbox = Sandbox::new();
    write_layouts(&sandbox);
    let job = json!({"data_path": ["alpaca.jsonl#3", "share.jsonl#5"], "epochs": 30});
    let whole = sandbox.train("whole", job.clone());
    let (mut running, _) = sandbox.start_training("halted", job.clone(), 1);
    signal(running.0.id(), rustix::process::Signal::INT);
    running.0.wait().unwrap();
    assert_eq!(sandbox.train("halted", job).adapter_bytes(), whole.adapter_bytes());
}

#[tokio::test]
async fn the_form_mixes_sources_and_previews_each() {
    let sandbox = Sandbox::new();
    write_layouts(&sandbox);
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "en").await;
    let job = sandbox.job(json!({"model_name": "Blue", "model_author": "Us"}));
    browser.client.goto(&format!("{}/jobs/new?{}", server.url, encoded(&job))).await.unwrap();
    browser.click("#add-source").await;
    let second = format!("{}#3", sandbox.path("share.jsonl").display());
    browser.find("#data_path + input").await.send_keys(&second).await.unwrap();
    browser.click("#add-identity").await;
    browser.click("#preview").await;
    browser.find("#counts-3").await;
    let names = "[...document.querySelectorAll('.source > summary')].map((own) => own.firstChild.data.trim())";
    assert_eq!(browser.evaluate(names).await, json!(["data", "share", "identity"]));
    browser.click("#use").await;
    browser.click("#start").await;
    browser.find("#progress").await;
    assert_eq!(
        server.job(1)["params"]["data_path"],
        json!([job["data_path"], second, "sample:identity"])
    );
}
