//! Tests the text tasks other than next-token prediction.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_family_and_loss_matches_the_python_stack() {
    let sandbox = Sandbox::new();
    for (at, case) in text_cases::all().iter().enumerate() {
        let name = at.to_string();
        let run = sandbox.train(
            &name,
            sandbox.text_job(&name, case, json!({"quant_bits": 0, "learning_rate": 1e-12})),
        );
        let (own, expected) = (run.figure("/eval_before/loss"), case["loss"].as_f64().unwrap());
        // DPO starts at its reference. So the loss to match is that of a given adapter as the result.
        if let Some(adapter) = case["adapter"].as_str() {
            let weights = fixture(adapter).join("adapter_model.safetensors");
            std::fs::copy(weights, run.adapter_path()).unwrap();
            let own = sandbox.loss_of(&name, &format!("{name}.jsonl"));
            assert!((own / expected - 1.0).abs() < 2e-5, "{own} {case}");
            continue;
        }
        assert!(
            (own / expected - 1.0).abs() < 2e-5 && (run.losses()[0] / expected - 1.0).abs() < 2e-5,
            "{own} {:?} {case}",
            run.losses()
        );
        if !case["outputs"].is_null() {
            let written =
                sandbox.predictions(&name, &format!("{name}.jsonl"), &["--max-new-tokens", "8"]);
            assert_eq!(
                Value::from_iter(written.iter().map(|line| line["output"].clone())),
                case["outputs"]
            );
        }
    }
}

/// Trains and reloads every task. `turn` rotates the tuning methods, so that three calls pair each
/// method with each task once.
fn learns_and_reloads(turn: usize) {
    let sandbox = Sandbox::new();
    let ways = [
        (json!({"quant_bits": 4}), "packed"),
        (json!({"quant_bits": 0, "tuner": "full", "learning_rate": 2e-3}), "merged"),
        (json!({"quant_bits": 3, "quant_method": "hqq"}), "merged"),
    ];
    for (at, case) in text_cases::all().iter().enumerate() {
        let (name, (way, format)) = (at.to_string(), &ways[(at + turn) % ways.len()]);
        let run = sandbox.train(
            &name,
            sandbox.text_job(
                &name,
                case,
                merged(json!({"epochs": 8, "eval_step": 8, "num_samples": 2}), way),
            ),
        );
        let (after, file) = (run.figure("/eval/loss"), format!("{name}.jsonl"));
        assert!(after < 0.9 * run.figure("/eval_before/loss"), "{} {case}", run.summary());
        assert_eq!(run.json("predictions.json")["texts"].as_array().unwrap().len(), 2);
        let result = format!("{name}-out");
        sandbox.export(&name, format, &result, &[]);
        let again = sandbox.loss_of(&result, &file);
        let tolerance = if way["quant_method"] == "hqq" { 0.05 } else { 1e-5 };
        assert!((again - after).abs() < tolerance, "{again} {after} {way} {case}");
    }
}

#[test]
fn each_task_learns_and_reloads_one_way() {
    learns_and_reloads(0);
}

#[test]
#[ignore = "takes a minute"]
fn each_task_learns_and_reloads_the_other_ways() {
    (1..3).for_each(learns_and_reloads);
}

#[test]
fn an_overfitted_model_finds_its_answers_across_windows_and_in_chinese() {
    let sandbox = Sandbox::new();
    let job = json!({"quant_bits": 0, "tuner": "full", "epochs": 80, "eval_step": 80, "save_step": 80, "learning_rate": 5e-3});
    let run =
        sandbox.train("run", sandbox.text_job("rows", &text_cases::of_task("extractive-qa"), job));
    let found = sandbox.predictions("run", "rows.jsonl", &[]);
    let found =
        Value::from_iter(found.iter().map(|line| json!([line["output"], line["answer_start"]])));
    assert_eq!(
        (found, run.figure("/eval/exact_match")),
        (json!([["mat", 19], ["北京", 7], ["", null]]), 1.0)
    );
}

#[test]
fn an_adapter_that_needs_token_types_avoids_the_peft_wrapper_that_drops_them() {
    let sandbox = Sandbox::new();
    for (task, task_type) in
        [("extractive-qa", Value::Null), ("token-classification", json!("TOKEN_CLS"))]
    {
        let run = sandbox.train(
            task,
            sandbox.text_job(task, &text_cases::of_task(task), json!({"max_steps": 1})),
        );
        let config = run.json("model/adapter_config.json");
        assert_eq!(config["task_type"], task_type);
        assert_eq!(config["modules_to_save"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn case_07_one_label_map_serves_all_parts_and_a_resumed_run_is_the_same() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", "sentence ,Label\none,c\ntwo,a\nthree,b\nfour,c\n");
    sandbox.write("valid.csv", "sentence,label\ntwo,a\nthree,b\n");
    let job = json!({"task": "text-classification", "model": fixture("bert"), "data_path": "train.csv", "valid_path": "valid.csv", "epochs": 60, "lora_dropout": 0.1});
    let straight = sandbox.train("straight", job.clone());
    assert_eq!(
        straight.json("model/config.json")["id2label"],
        json!({"0": "a", "1": "b", "2": "c"})
    );
    assert_eq!(straight.json("predictions.json")["confusion"], json!([[0, 0, 1], [1, 1, 1]]));
    drop(sandbox.start_training("run", job.clone(), 5));
    assert!(sandbox.train("run", job.clone()).adapter_bytes() == straight.adapter_bytes());

    sandbox.write("texts.txt", "three\n");
    assert_eq!(sandbox.predictions("run", "texts.txt", &[])[0]["label"], "b");
    sandbox.write("contest/train.csv", "id,text,label\n1,one,a\n2,two,b\n3,three,a\n");
    sandbox.write("contest/test.csv", "id,text\n4,four\n5,five\n");
    let contest = sandbox.train(
        "entry",
        merged(
            job.clone(),
            &json!({"data_path": "contest", "valid_path": null, "valid_ratio": 0.3, "epochs": 1}),
        ),
    );
    assert_eq!(
        (
            contest.json("model/config.json")["id2label"].clone(),
            contest.summary()["eval_split"].clone()
        ),
        (json!({"0": "a", "1": "b"}), json!("val"))
    );
    sandbox.write("one.csv", "text,label\na,x\nb,x\n");
    assert_mentions(
        &sandbox.refusal("one", merged(job, &json!({"data_path": "one.csv", "valid_path": null}))),
        &["nothing to tell apart"],
    );
}

#[test]
fn a_model_that_does_not_suit_its_task_is_refused_with_ones_that_do() {
    let sandbox = Sandbox::new();
    assert_mentions(
        &sandbox.refusal("a", json!({"model": fixture("bert")})),
        &["[model]", "llm-sft", "SmolLM2"],
    );
    let job =
        sandbox.text_job("rows", &text_cases::of_task("seq2seq"), json!({"model": tiny_model()}));
    assert_mentions(&sandbox.refusal("b", job), &["[model]", "flan-t5-small"]);
}

#[tokio::test]
async fn a_tagger_goes_from_the_form_to_the_playground() {
    let sandbox = Sandbox::new();
    let job = sandbox.text_job("rows", &text_cases::of_task("token-classification"), json!({}));
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.find("#task").await.select_by_value("token-classification").await.unwrap();
    browser.find("[value='google-bert/bert-base-cased'][aria-pressed=true]").await;
    for name in ["model", "data_path", "valid_path"] {
        browser.fill(name, job[name].as_str().unwrap()).await;
    }
    browser.fill("epochs", "60").await;
    browser.fill("learning_rate", "0.01\n").await;
    browser.find("#texts .success").await;
    browser.find("#valid_f1-chart canvas").await;
    browser.click(".views [href$=playground]").await;
    browser.fill("tokens", "北京\n").await;
    assert_eq!(browser.find(".answer:not(.pending) p").await.text().await.unwrap(), "北京 (x)");
}
