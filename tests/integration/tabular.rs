//! Tests the tabular task with boosted trees and with the built-in MLP.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn predictions_keep_the_id_and_the_labels_spelling() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", sandbox.table_job(json!({})));
    assert_eq!([run.figure("/eval/accuracy"), run.figure("/eval/auc")], [1.0, 1.0]);
    let importance = run.json("predictions.json")["importance"].clone();
    assert_eq!((&importance[0][0], &importance[4]), (&json!("size"), &json!(["blank", 0.0])));

    sandbox.write(
        "new.csv",
        "Kind,price,ID,size,noise,blank\n丙,25000,007,15,1,\nb,1,x,big,1,\nnew,2000,8,2,,\n",
    );
    let found = Value::from_iter(
        sandbox
            .predictions("run", "new.csv", &[])
            .iter()
            .map(|line| json!([line["line"], line["id"], line["targets"]])),
    );
    assert_eq!(found, json!([[2, "007", {"sold": "TRUE"}], [4, "8", {"sold": "FALSE"}]]));
    sandbox.write("short.csv", "id,size\n1,2\n");
    assert_mentions(
        &refused(sandbox.nibble(&["predict", "run", "--data-path", "short.csv"]).output().unwrap()),
        &["kind"],
    );
}

#[test]
fn both_models_learn_each_kind_of_target_and_reload_from_their_export() {
    let sandbox = Sandbox::new();
    let network = json!({"model": "mlp", "learning_rate": 3e-3, "quant_method": "slb", "quant_bits": 2, "eval_step": 60, "save_step": 60});
    for (at, model) in [json!({}), network].iter().enumerate() {
        for (columns, metric) in [
            ("kind", "accuracy"),
            ("kind,sold", "accuracy"),
            ("price", "r2"),
            ("price,noise", "r2"),
        ] {
            let trainer = if metric == "r2" { "regression" } else { "classification" };
            let (name, job) = (
                format!("{at}{columns}"),
                json!({"target_column": null, "target_columns": columns, "trainer": trainer}),
            );
            let run = sandbox.train(&name, sandbox.table_job(merged(job, model)));
            let least = if columns.contains("noise") { 0.45 } else { 0.8 };
            assert!(run.figure(&format!("/eval/{metric}")) > least, "{name} {}", run.summary());
            sandbox.export(&name, "packed", &format!("{name}-out"), &[]);
            assert!(
                (sandbox.loss_of(&format!("{name}-out"), "table.csv") - run.figure("/eval/loss"))
                    .abs()
                    < 1e-5,
                "{name}"
            );
        }
    }
}

#[test]
fn trees_stop_early_and_resume_as_the_same_trees() {
    let sandbox = Sandbox::new();
    let trees = |run: &Run| run.json("model/trees.json");
    let job = json!({"target_column": "noise", "valid_path": null, "valid_ratio": 0.3, "epochs": 300, "early_stopping_patience": 2});
    let stopped = sandbox.train("early", sandbox.table_job(job));
    let rounds = trees(&stopped)[0]["trees"].as_array().unwrap().len() as f64;
    assert_eq!([rounds, rounds + 20.0], [stopped.figure("/best_step"), stopped.figure("/steps")]);

    let job = sandbox.table_job(json!({"epochs": 400, "save_step": 5, "learning_rate": 0.01}));
    drop(sandbox.start_training("run", job.clone(), 12));
    let resumed = sandbox.train("run", job.clone());
    assert!(
        !resumed.events("resumed").is_empty()
            && trees(&resumed) == trees(&sandbox.train("straight", job))
    );
}

#[test]
fn what_does_not_suit_a_table_is_refused_with_what_does() {
    let sandbox = Sandbox::new();
    for (changes, said) in [
        (json!({"quant_bits": 4}), ["[quant_bits]", "mlp"]),
        (json!({"model": "mlp", "quant_bits": 4}), ["[quant_method]", "slb"]),
        (json!({"model": "resnet20"}), ["[model]", "gbdt, mlp"]),
    ] {
        assert_mentions(&sandbox.refusal("run", sandbox.table_job(changes)), &said);
    }
}

#[tokio::test]
async fn a_table_goes_from_the_form_to_the_playground() {
    let sandbox = Sandbox::new();
    let job = sandbox.table_job(json!({}));
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.find("#task").await.select_by_value("tabular").await.unwrap();
    browser.find("[value=gbdt][aria-pressed=true]").await;
    browser.find(".idle [name=train_batch_size]").await;
    browser.fill("target_column", "sold").await;
    browser.fill("data_path", &format!("{}\n", job["data_path"].as_str().unwrap())).await;
    browser.find("#importance progress").await;
    browser.click(".views [href$=playground]").await;
    browser.find("[data-input=kind]").await.send_keys("a\n").await.unwrap();
    assert_eq!(browser.find(".answer:not(.pending) p").await.text().await.unwrap(), "TRUE");
}
