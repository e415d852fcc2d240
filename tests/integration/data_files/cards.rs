//! Tests that the `configs` of a dataset card decide which files are which split.

use serde_json::{Value, json};

use super::{column, warnings};
use crate::support::*;

pub const FILES: [&str; 5] = ["a.csv", "b.csv", "en/c.csv", "en/deep/d.csv", "no/e.csv"];

pub fn files(configs: &str) -> Vec<(String, Vec<u8>)> {
    let card = format!("---\r\nlicense: mit\r\nconfigs:\r\n{configs}\r\n---\r\n# Title\r\n---\r\n");
    let rows = FILES.map(|name| (name.to_owned(), format!("prompt,response\nq,{name}\n").into()));
    rows.into_iter().chain([("README.md".to_owned(), card.into())]).collect()
}

/// Returns the names of the files that are trained on.
fn trained(report: &Value) -> Value {
    column(report, "/messages/1/content")
}

#[test]
fn a_card_decides_the_splits_of_a_folder_and_a_zip() {
    let sandbox = Sandbox::new();
    let by_split = "- config_name: default\n  data_files:\n  - {split: train, path: [b.csv, 'en/**']}\n  \
        - {split: validation, path: 'no/*'}\n  - {split: test, path: ./a.csv}";
    let two = "- {config_name: en, data_files: 'en/*'}\n- {config_name: no, data_dir: no}";
    let with_default = two.replace("data_dir: no", "data_dir: no, default: true");
    let cases: [(_, &[&str], _, _, &[&str]); 8] = [
        (by_split, &[], json!(["b.csv", "en/c.csv", "en/deep/d.csv"]), json!(1), &[]),
        (by_split, &["--train-split", "test"], json!(["a.csv"]), json!(1), &["are not: b.csv"]),
        (
            "- {config_name: x, data_files: '*.csv'}",
            &[],
            json!(["a.csv", "b.csv"]),
            json!(null),
            &["en/c.csv"],
        ),
        (two, &[], json!(["en/c.csv"]), json!(null), &["“en” is read", "no:train"]),
        (&with_default, &[], json!(["no/e.csv"]), json!(null), &["“no” is read"]),
        (
            &with_default,
            &["--train-split", "en:train"],
            json!(["en/c.csv"]),
            json!(null),
            &["a.csv"],
        ),
        (
            "- {config_name: x, data_files: 7}",
            &[],
            json!(FILES),
            json!(null),
            &["ignored", "not valid"],
        ),
        (
            "- {config_name: x, data_files: gone.csv}",
            &[],
            json!(FILES),
            json!(null),
            &["None of the data files"],
        ),
    ];
    for (configs, flags, expected, valid_rows, named) in cases {
        for (name, content) in files(configs) {
            sandbox.write(&format!("set/{name}"), content);
        }
        let wrapped = files(configs).into_iter().map(|(name, rows)| (format!("set/{name}"), rows));
        sandbox.write("set.zip", zip_of(wrapped));
        for path in ["set", "set.zip"] {
            let report = succeeded(sandbox.inspect(path, "llm-sft", flags));
            assert_eq!(
                (&trained(&report), &report["validation"]["rows"]),
                (&expected, &valid_rows)
            );
            let said = warnings(&report).replace("set/", "");
            assert_mentions(&said, named);
            assert_eq!(said.is_empty(), named.is_empty(), "{said}");
        }
    }
}

#[test]
fn a_card_decides_the_splits_of_class_folders() {
    let sandbox = Sandbox::new();
    let inspect = |configs: &str, flags: &[&str]| {
        let images = ["a/cat/1", "a/dog/1", "b/cat/1", "c/dog/1", "c/owl/1", "c/owl/2"]
            .map(|name| (format!("{name}.png"), png(0, 0)));
        let card = ("README.md".to_owned(), format!("---\nconfigs:\n{configs}\n---\n").into());
        sandbox.write("set.zip", zip_of(images.into_iter().chain([card])));
        succeeded(sandbox.inspect("set.zip", "image-classification", flags))
    };
    let by_split = |other: &str| {
        format!(
            "- config_name: x\n  data_files: [{{split: train, path: [a/**, b/**]}}, {{split: {other}, path: c/dog/*}}]"
        )
    };
    for (other, valid_rows) in [("test", json!(null)), ("dev", json!(1))] {
        let report = inspect(&by_split(other), &[]);
        assert_eq!(
            json!([report["classes"], report["validation"]["rows"]]),
            json!([{"cat": 2, "dog": 1}, valid_rows])
        );
        assert_mentions(&warnings(&report), &["are not: c/owl/1.png"]);
    }

    let two = "- {config_name: x, data_dir: a}\n- {config_name: y, data_dir: c}";
    let report = inspect(two, &[]);
    assert_eq!(report["classes"], json!({"cat": 1, "dog": 1}));
    assert_mentions(&warnings(&report), &["“x” is read"]);
    assert_eq!(inspect(two, &["--train-split", "y:train"])["classes"], json!({"dog": 1, "owl": 2}));
}

#[test]
fn a_test_split_never_stands_in_for_missing_training_files() {
    let sandbox = Sandbox::new();
    let configs = "- config_name: x\n  data_files: [{split: train, path: gone.csv}, {split: test, path: a.csv}]";
    sandbox.write("set.zip", zip_of(files(configs)));
    assert_mentions(
        &refused(sandbox.inspect("set.zip", "llm-sft", &[])),
        &["“train”", "splits: test"],
    );
}

#[test]
fn a_card_decides_the_splits_of_a_hub_dataset_and_of_its_folders() {
    let hub = hub_datasets::start();
    let sandbox = hub::sandbox(&hub);
    for path in ["org/card", "org/card/data"] {
        let report = succeeded(sandbox.inspect(path, "llm-sft", &[]));
        assert_eq!((trained(&report), &*warnings(&report)), (json!(["seen", "seen"]), ""));
    }
}
