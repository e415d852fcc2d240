//! Tests the column parameters of the tasks other than chat tuning, by the rows that are read.

use super::*;

/// Returns an example as `task` reads it. The table has each task's usual columns, and alternatives
/// that only a parameter would select.
#[track_caller]
fn example(lab: &Lab, task: &str, value: &str) -> Value {
    lab.was_set.set(true);
    ["a.png", "b.png"].into_iter().for_each(|name| drop(lab.sandbox.write(name, png(0, 0))));
    let row = json!({
        "text": "one two", "rejected": "no", "label": "a", "id": 1, "tokens": "a b", "tags": "O O", "question": "q", "answer": "one",
        "sentence1": "s1", "sentence2": "s2", "sentence3": "s3", "file_name": "a.png", "objects": "[]", "other": "two",
        "pair": "x y", "picture": "b.png", "boxes": "[{'bbox': [0, 0, 1, 1], 'category': 'c'}]",
    });
    lab.sandbox.write_rows("table.jsonl", [row]);
    let first = |flags: &[&str]| {
        succeeded(lab.sandbox.inspect("table.jsonl", task, flags))["examples"][0].clone()
    };
    let chosen = first(&[&format!("--{}", lab.parameter), value]);
    assert_ne!(chosen, first(&[]));
    chosen
}

effects! {
    rejected_text_column(lab) {
        assert_eq!(example(&lab, "llm-dpo", "other")["rejected"][0]["content"], "two");
    }
    target_column(lab) {
        assert_eq!(example(&lab, "text-classification", "other")["label"], "two");
    }
    target_columns(lab) {
        assert_eq!(example(&lab, "tabular", "other, Pair")["targets"], json!({"other": "two", "pair": "x y"}));
    }
    id_column(lab) {
        assert_eq!(example(&lab, "tabular", "other")["id"], "two");
    }
    tokens_column(lab) {
        assert_eq!(example(&lab, "token-classification", "pair")["tokens"], json!(["x", "y"]));
    }
    tags_column(lab) {
        assert_eq!(example(&lab, "token-classification", "pair")["tags"], json!(["x", "y"]));
    }
    question_column(lab) {
        assert_eq!(example(&lab, "extractive-qa", "other")["question"], "two");
    }
    answer_column(lab) {
        assert_eq!(example(&lab, "extractive-qa", "other")["answers"]["answer_start"], json!([4]));
    }
    sentence1_column(lab) {
        assert_eq!(example(&lab, "sentence-embedding", "other")["sentence1"], "two");
    }
    sentence2_column(lab) {
        assert_eq!(example(&lab, "sentence-embedding", "other")["sentence2"], "two");
    }
    sentence3_column(lab) {
        assert_eq!(example(&lab, "sentence-embedding", "other")["sentence3"], "two");
    }
    image_column(lab) {
        assert_eq!(example(&lab, "vlm", "picture")["image"], "b.png");
    }
    objects_column(lab) {
        assert_eq!(example(&lab, "object-detection", "boxes")["objects"]["category"], json!(["c"]));
    }
    trainer(lab) {
        assert_eq!(example(&lab, "sentence-embedding", "qa"), json!({"query": "q", "answer": "one"}));
    }
}
