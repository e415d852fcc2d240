//! Tests the splits of datasets in folders, in zips and on the Hub.

use serde_json::{Value, json};

use crate::support::*;

fn row(reply: &str) -> Vec<u8> {
    format!("prompt,response\nq,{reply}\n").into()
}

fn replies(report: &Value) -> Vec<&str> {
    report["examples"]
        .as_array()
        .unwrap()
        .iter()
        .map(|chat| chat["messages"][1]["content"].as_str().unwrap())
        .collect()
}

#[test]
fn a_folder_and_a_zip_find_the_same_parts() {
    let sandbox = Sandbox::new();
    let layouts: [(&[&str], &[&str], bool); 7] = [
        (
            &["poems_train.csv", "poems_dev.csv", "README.md", "train.py", "__MACOSX/train.csv"],
            &["poems_train.csv"],
            true,
        ),
        (
            &[
                "d/train-00000-of-00002.csv",
                "d/train-00001-of-00002.csv",
                "d/validation-00000-of-00001.csv",
            ],
            &["d/train-00000-of-00002.csv", "d/train-00001-of-00002.csv"],
            true,
        ),
        (
            &["w/train/a.csv", "w/train/b.csv", "w/val/a.csv"],
            &["w/train/a.csv", "w/train/b.csv"],
            true,
        ),
        (&["train.csv", "train_old.csv", "constraints.csv"], &["train.csv"], false),
        (&["数据.csv", "test.csv"], &["数据.csv"], false),
        (&["a.csv", "b.csv"], &["a.csv", "b.csv"], false),
        (&["训练集.csv", "eval.csv", "test_a.csv", "test_b.csv"], &["训练集.csv"], true),
    ];
    for (index, (files, trained, has_validation)) in layouts.into_iter().enumerate() {
        files.iter().for_each(|name| drop(sandbox.write(&format!("{index}/{name}"), row(name))));
        sandbox.write("packed.zip", zip_of(files.iter().map(|name| (name.to_string(), row(name)))));
        for path in [&index.to_string(), "packed.zip"] {
            let report = succeeded(sandbox.inspect(path, "llm-sft", &[]));
            assert_eq!(
                (&replies(&report)[..], report["validation"]["rows"] == 1),
                (trained, has_validation),
                "{files:?}"
            );
        }
    }
    let warnings =
        |folder| succeeded(sandbox.inspect(folder, "llm-sft", &[]))["warnings"].to_string();
    assert_mentions(&warnings("3"), &["not: constraints.csv, train_old.csv"]);
    assert_mentions(&warnings("6"), &["No test split is evaluated", "test_a.csv, test_b.csv"]);
    assert_eq!(warnings("0"), "[]");
    let report = sandbox.report("5/c.csv", "prompt,response\nq,a\nq,\n", "llm-sft", &[]);
    assert_eq!(report["skipped"][0].get("file"), None);
    let report = succeeded(sandbox.inspect("5", "llm-sft", &[]));
    assert_eq!(
        (&report["skipped"][0]["file"], &report["skipped"][0]["line"]),
        (&json!("c.csv"), &json!(3))
    );
    assert_mentions(&report["warnings"].to_string(), &["all 3 are read as one"]);

    sandbox.write("0/poems_train.jsonl", "");
    assert_mentions(
        &refused(sandbox.inspect("0", "llm-sft", &[])),
        &["poems_train.csv, poems_train.jsonl"],
    );
}

#[test]
fn a_hub_dataset_is_checked_on_its_first_file_trained_whole_and_then_cached() {
    let hub = hub_datasets::start();
    let mut sandbox = hub::sandbox(&hub);
    let server = Server::start(&sandbox);
    let check =
        server.post("/api/v1/jobs/check", &sandbox.job(json!({"data_path": "org/sums"}))).json();
    assert_eq!(
        (&check["estimate"]["train_rows"], &check["params"]["data_path"]),
        (&json!(4), &json!("org/sums")),
        "{check}"
    );
    assert_mentions(&check["warnings"].to_string(), &["1 of the 2 files"]);
    assert_eq!(hub.seen("00001-of-00002").len(), 0);

    let run = sandbox.train("run", json!({"data_path": "org/sums"}));
    assert_eq!(
        (run.figure("/target_tokens"), run.figure("/eval/targets")),
        (2.0 * (6.0 + 7.0), 2.0 * 9.0)
    );
    assert!(
        sandbox
            .path(&format!("hf/hub/datasets--org--sums/snapshots/{}/data", hub::COMMIT))
            .is_dir()
    );

    sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(
        replies(&succeeded(sandbox.inspect("org/sums", "llm-sft", &[]))),
        ["first", "first", "second", "second"]
    );
}

#[test]
fn a_hub_path_may_name_a_subset_and_a_script_is_never_fetched() {
    let hub = hub_datasets::start();
    let sandbox = hub::sandbox(&hub);
    for (path, reply) in [
        ("org/configs/en", "two"),
        ("hf://datasets/org/configs/中 文/train.csv", "二"),
        ("org/script", "converted"),
    ] {
        assert_eq!(replies(&succeeded(sandbox.inspect(path, "llm-sft", &[])))[0], reply);
    }
    for (path, words) in [
        ("org/configs", ["en/train.parquet, 中 文/train.csv", "its folder"]),
        ("org/configs/fr", ["org/configs", "“fr”"]),
        ("org/absent", ["no such dataset", "HF_TOKEN"]),
        ("mistyped/rows.csv", ["Cannot find", "rows.csv"]),
    ] {
        assert_mentions(&refused(sandbox.inspect(path, "llm-sft", &[])), &words);
    }
    assert_eq!([hub.seen("script.py"), hub.seen("mistyped")].concat(), [""; 0]);
}
