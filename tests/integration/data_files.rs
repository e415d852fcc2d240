//! Tests files as other tools write them: nested, columnar, formatted, or with parts that no row
//! gets.

mod cards;
mod columnar;
mod numbers;
mod workbooks;

use nibble::data::{Dataset, Sources};
use nibble::params::{Params, ReaderVersion, Task};
use serde_json::{Value, json};

use crate::support::*;

/// Returns the value at `pointer` in each of a report's examples.
fn column(report: &Value, pointer: &str) -> Value {
    let examples = report["examples"].as_array().unwrap().iter();
    examples.map(|example| example.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn warnings(report: &Value) -> String {
    let texts = report["warnings"].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
    Vec::from_iter(texts).join("\n")
}

#[test]
fn squads_nested_file_gives_a_row_for_each_question() {
    let sandbox = Sandbox::new();
    let asked = |question: &str, text: &str, start: usize| json!({"question": question, "answers": [{"answer_start": start, "text": text}]});
    let river = json!({"context": "长江 flows east.", "qas": [asked("Where to?", "east", 9)]});
    let hill = json!({"context": "Ben Lui is steep.", "qas": [
        asked("What is steep?", "Ben Lui", 0),
        {"question": "Who climbed it?", "is_impossible": true},
        asked("How is it?", "steep", 3),
    ]});
    let articles = json!([{"paragraphs": [river]}, {"paragraphs": [hill]}]);
    for (name, content, bad_line) in [
        ("v1.json", json!({"data": articles, "version": "1.1"}).to_string(), 4),
        ("v2.json", format!("{:#}", json!({"version": "v2.0", "data": articles})), 4),
        ("paragraphs.jsonl", format!("{river}\n{hill}\n"), 2),
    ] {
        let report = sandbox.report(name, content, "extractive-qa", &[]);
        assert_eq!(column(&report, "/answers/text"), json!([["east"], ["Ben Lui"], []]), "{name}");
        assert_eq!(report["examples"][2]["context"], hill["context"]);
        assert_eq!(
            json!([report["skipped_rows"], report["skipped"][0]["line"], report["warnings"]]),
            json!([1, bad_line, []])
        );
    }

    let bare = json!({"qas": [asked("Who?", "Ben", 0)]});
    let content = json!({"data": [{"paragraphs": [bare, river]}]}).to_string();
    let report = sandbox.report("bare.json", content, "extractive-qa", &[]);
    assert_eq!(
        json!([column(&report, "/question"), report["skipped"][0]["line"]]),
        json!([["Where to?"], 1])
    );
    assert_mentions(&report["skipped"].to_string(), &["context is missing"]);
}

#[test]
fn whatever_a_reader_leaves_out_of_a_file_is_named() {
    let sandbox = Sandbox::new();
    let row = r#"{"prompt": "a: \"b\": {", "response": "c"}"#;
    let twice = r#"{"prompt": "q", "response": "a", "prompt": "r"}"#;
    let in_turn = r#"[{"messages": [{"role": "user", "content": "q"},
        {"role": "assistant", "content": "a", "content": "b"}]}]"#;
    let coco = json!({
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]},
            {"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4], "iscrowd": 1},
            {"image_id": 2, "category_id": 1, "bbox": [1, 1, 4, 4]},
            {"image_id": 3, "category_id": 1, "bbox": [1, 1, 4, 4]},
        ],
    });
    sandbox.write("a.png", png(0, 0));
    let cases: [(&str, &str, String, &[&str]); 10] = [
        ("a.jsonl", "llm-sft", format!("{row}\n{row}\n"), &[]),
        (
            "a.jsonl",
            "llm-sft",
            format!("{}{twice}\n", format!("{row}\n").repeat(1200)),
            &["Line 1201", "“prompt” appears twice"],
        ),
        ("a.json", "llm-sft", in_turn.into(), &["“content” appears twice"]),
        ("a.json", "llm-sft", format!(r#"{{"version": 2, "data": [{row}]}}"#), &[]),
        (
            "a.json",
            "llm-sft",
            format!(r#"{{"system": "Be brief", "data": [{row}]}}"#),
            &["not read: system"],
        ),
        (
            "a.csv",
            "llm-sft",
            "Answer in French\nprompt,response\nq,a\n".into(),
            &["Line 2", "Answer in French"],
        ),
        ("a.csv", "llm-sft", ",prompt,response\n0,q,a\n".into(), &[]),
        ("a.csv", "llm-sft", ",prompt,response\nbilling,q,a\n".into(), &["no name", "billing"]),
        (
            "a.conll",
            "token-classification",
            "Oslo NNP B-LOC\nis VBZ O\n".into(),
            &["Line 1", "“NNP”"],
        ),
        (
            "a.json",
            "object-detection",
            coco.to_string(),
            &["are skipped: 1", "images are skipped: 2"],
        ),
    ];
    for (name, task, content, named) in cases {
        let said = warnings(&sandbox.report(name, &content, task, &[]));
        assert_mentions(&said, named);
        assert_eq!(said.is_empty(), named.is_empty(), "{content}: {said}");
    }

    sandbox.write("late.jsonl", format!("{row}\n{twice}\n"));
    assert_mentions(
        &sandbox.train("run", json!({"data_path": "late.jsonl"})).warnings(),
        &["twice"],
    );
}

#[test]
fn the_files_of_a_folder_that_are_not_read_are_named() {
    let sandbox = Sandbox::new();
    let cases: [(&[&str], u64, &[&str]); 5] = [
        (
            &["train.csv", "more.xls", "old.zip", "make.py", "LICENSE"],
            1,
            &["not read: more.xls, old.zip."],
        ),
        (&["train.csv", "valid.csv", "dev.csv", "test.csv"], 1, &["not: dev.csv."]),
        (&["train-00000-of-00003.csv", "train-00002-of-00003.csv"], 2, &["3 shards", "is 2"]),
        (&["cars.csv", "license_plates.csv", "LICENSE.txt"], 2, &["cars.csv, license_plates.csv."]),
        (&["train.csv", "train.arrow"], 1, &["not: train.arrow."]),
    ];
    for (at, (files, rows, named)) in cases.into_iter().enumerate() {
        for name in files {
            sandbox.write(&format!("{at}/{name}"), format!("prompt,response\nq,{name}\n"));
        }
        let report = succeeded(sandbox.inspect(&at.to_string(), "llm-sft", &[]));
        assert_eq!(report["rows"], rows, "{files:?}");
        assert_mentions(&warnings(&report), named);
    }
}

/// A run that the release stopped resumes only on the rows that the release read.
#[test]
fn the_first_reader_version_keeps_the_releases_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("a.xlsx", workbooks::workbook(&[(0.15, "0%", "15%")]));
    sandbox.write("a.csv", "shop,target\nAyr,$5\nRye,$6\nTotal,$11\n");
    sandbox.write("a.zip", zip_of(cards::files("- {config_name: x, data_files: b.csv}")));
    sandbox.write("a.parquet", columnar::padded_calls());
    let read = |name: &str, task, pointer: &str, version| {
        let mut params = Params::default();
        (params.job.task, params.data.reader_version) = (task, version);
        params.data.data_path = sandbox.path(name).to_str().unwrap().into();
        let dataset = Dataset::open(&Sources::of_job(&params).unwrap().train, &params).unwrap();
        let examples = Vec::from_iter(dataset.examples.flat_map(|row| row.unwrap().content));
        column(&json!({"examples": examples}), pointer)
    };
    let arguments = "/messages/1/tool_calls/0/function/arguments";
    for (name, task, pointer, released, present) in [
        ("a.xlsx", Task::Seq2seq, "/target", json!(["0.15"]), json!(["15%"])),
        ("a.csv", Task::Tabular, "/targets/target", json!(["$5", "$6", "$11"]), json!([5.0, 6.0])),
        ("a.zip", Task::Seq2seq, "/target", json!(cards::FILES), json!(["b.csv"])),
        (
            "a.parquet",
            Task::LlmSft,
            arguments,
            json!([{"city": "Oslo", "song": null}, {"city": null, "song": "Help"}]),
            json!([{"city": "Oslo"}, {"song": "Help"}]),
        ),
    ] {
        assert_eq!(read(name, task, pointer, ReaderVersion::V1), released);
        assert_eq!(read(name, task, pointer, ReaderVersion::V2), present);
    }
}
