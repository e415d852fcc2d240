//! Tests how each task parses its rows into examples.

use nibble::params::Task;
use serde_json::{Value, json};

use crate::support::*;

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

#[test]
fn every_task_detects_its_columns_and_reads_its_cells() {
    let sandbox = Sandbox::new();
    sandbox.write("a.png", png(0, 0));
    sandbox.write("b.png", png(1, 0));
    let preferred = json!({"prompt": [turn("user", "q")], "chosen": [turn("assistant", "a")], "rejected": [turn("assistant", "b")]});
    let side = |reply| json!([turn("user", "q"), turn("assistant", reply)]);
    let gpt = |reply| json!({"from": "gpt", "value": reply});
    let pictured =
        |fields: Value| merged(json!({"image": "a.png", "width": 20, "height": 16}), &fields);
    #[rustfmt::skip]
    let cases = [
        ("llm-sft", "question,answer\nq,a".to_owned(), json!({"messages": side("a")})),
        ("llm-pretrain", "id,text\n1,t".to_owned(), json!({"text": "t"})),
        ("llm-dpo", "prompt,chosen,rejected\nq,a,b".to_owned(), preferred.clone()),
        ("llm-orpo", json!({"prompt": "q", "chosen": side("a"), "rejected": side("b")}).to_string(), preferred.clone()),
        ("llm-reward", json!({"conversations": [turn("user", "q")], "chosen": gpt("a"), "rejected": gpt("b")}).to_string(), preferred),
        ("llm-kto", "prompt,completion,label\nq,a,好".to_owned(), json!({"prompt": [turn("user", "q")], "completion": [turn("assistant", "a")], "label": true})),
        ("llm-grpo", "problem,solution\nq,7".to_owned(), json!({"prompt": [turn("user", "q")], "answer": "7"})),
        ("text-ranking", "query,pos,neg\nq,a,\"['b', 'c']\"".to_owned(), json!({"query": "q", "passage": ["a"], "negatives": ["b", "c"]})),
        ("text-ranking", "query;passage;score\nq;a;0,75".to_owned(), json!({"query": "q", "passage": ["a"], "label": 0.75})),
        ("text-classification", "mood,saying\n1.0,hello".to_owned(), json!({"text": "hello", "label": "1"})),
        ("text-regression", "review;score\nt;1,250\nu;2,5".to_owned(), json!({"text": "t", "target": 1.25})),
        ("token-classification", "tokens,ner_tags\n['a' 'b'],B-X O".to_owned(), json!({"tokens": ["a", "b"], "tags": ["B-X", "O"]})),
        ("token-classification", "-DOCSTART- -X- O\n\na NN B-X\n# SYM O\n".to_owned(), json!({"tokens": ["a", "#"], "tags": ["B-X", "O"]})),
        ("extractive-qa", "context,question,answer\n首都是北京,哪,北京".to_owned(), json!({"context": "首都是北京", "question": "哪", "answers": {"text": ["北京"], "answer_start": [3]}})),
        ("seq2seq", "topic,summary,dialogue\nx,s,d".to_owned(), json!({"source": "d", "target": "s"})),
        ("sentence-embedding", "anchor,positive,negative\na,b,c".to_owned(), json!({"sentence1": "a", "sentence2": "b", "sentence3": "c"})),
        ("tabular", "ID;size;kind;Y1;Y2\n7;?;NA;1,5;2\n8;3;b;2,5;2,25".to_owned(), json!({"id": "7", "features": {"size": null, "kind": "NA"}, "targets": {"Y1": 1.5, "Y2": 2.0}})),
        ("image-regression", "file_name,target\n./a.png,0.5".to_owned(), pictured(json!({"target": 0.5}))),
        ("object-detection", json!({"image": "a.png", "objects": [{"bbox": [1, 2, 3, 4], "category": 0}]}).to_string(), pictured(json!({"objects": {"bbox": [[1.0, 2.0, 3.0, 4.0]], "category": ["0"]}}))),
        ("vlm", "file_name,question,answer\na.png,q,a".to_owned(), pictured(json!({"prompt": "q", "reply": "a"}))),
        ("image-classification", "file_name,label\na.png,red\nb.png,green".to_owned(), pictured(json!({"label": "red"}))),
    ];
    assert!(Task::ALL.iter().all(|task| cases.iter().any(|(name, ..)| *name == task.to_string())));
    for (task, content, expected) in &cases {
        let name = if content.starts_with('-') { "rows.txt" } else { "rows.csv" };
        let report = sandbox.report(name, content, task, &[]);
        assert!(
            report["examples"].as_array().unwrap().contains(expected)
                && report["skipped_rows"] == 0,
            "{task}: {report}"
        );
    }
}

#[test]
fn a_row_that_its_task_cannot_use_is_named_with_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("set/a.png", png(0, 0));
    sandbox.write("outside.png", png(0, 0));
    for (task, content, cause) in [
        ("llm-sft", "prompt,reply\nq,a\n ,b", "prompt is empty"),
        ("llm-dpo", "prompt,chosen,rejected\nq,a,b\nq,a,a", "are the same"),
        ("text-regression", "text;score\na;7\nb;1,234", "could be 1234 or 1.234"),
        ("text-regression", "text,score\na,7\nb,high", "must be a number"),
        ("token-classification", "tokens,tags\na,O\na b,O", "2 words but 1 tags"),
        (
            "extractive-qa",
            "context,question,answer,answer_start\nab,q,b,1\nab,q,b,0",
            "not at its answer_start",
        ),
        ("vlm", "image,caption\na.png,c\n../outside.png,c", "not in this table's folder"),
        (
            "object-detection",
            "image;objects\na.png;[]\na.png;{'bbox': [[1, 2]], 'category': [0]}",
            "width, height",
        ),
    ] {
        let report = sandbox.report("set/rows.csv", content, task, &[]);
        assert_eq!(
            (&report["rows"], &report["skipped"][0]["line"]),
            (&json!(1), &json!(3)),
            "{task}"
        );
        assert_mentions(&report["skipped"].to_string(), &[cause]);
    }
}

#[test]
fn case_07_headers_match_loosely_and_one_label_map_serves_all_parts() {
    let sandbox = Sandbox::new();
    sandbox.write("valid.csv", "Sentence,label\nx,b\ny,a\n");
    let report = sandbox.report(
        "train.csv",
        "sentence ,Label\n1,c\n2,a\n3,b\n",
        "text-classification",
        &["--valid-path", "valid.csv"],
    );
    assert_eq!(report["columns"], json!({"text_column": "sentence", "target_column": "Label"}));
    let [train, valid] =
        [&report["classes"], &report["validation"]["classes"]].map(Value::to_string);
    assert_eq!([train, valid], [r#"{"a":1,"b":1,"c":1}"#, r#"{"a":1,"b":1,"c":0}"#]);

    let refusal = |path, flags| refused(sandbox.inspect(path, "text-classification", flags));
    assert_mentions(
        &refusal("train.csv", &["--target-column", "mood"]),
        &["[target_column]", "“mood”", "sentence, Label"],
    );
    assert_mentions(&refusal("absent.csv", &[]), &["Cannot find", "absent.csv"]);

    // Class ids must be shared by all splits. If each split numbered its own, `c` would be taken
    // for `b` in validation and score below chance.
    for (part, classes) in [("train", &["a", "b", "c"][..]), ("valid", &["a", "c"])] {
        for (class, variant) in
            classes.iter().flat_map(|class| (0..8).map(move |variant| (class, variant)))
        {
            sandbox.write(
                &format!("set/{part}/{class}/{variant}.png"),
                png((class.as_bytes()[0] - b'a').into(), variant),
            );
        }
    }
    let run = sandbox.train(
        "run",
        image_job(json!({"data_path": "set", "quant_method": null, "quant_bits": 0, "epochs": 20})),
    );
    assert_eq!(run.json("predictions.json")["confusion"], json!([[0, 0, 8], [2, 2, 8]]));
}

#[test]
fn unpaired_preferences_are_refused_by_the_tasks_that_would_learn_the_bad_replies() {
    let sandbox = Sandbox::new();
    sandbox.write_rows(
        "kto.jsonl",
        [true, false].map(|label| json!({"messages": [turn("user", "q"), turn("assistant", "a")], "label": label})),
    );
    for task in ["llm-sft", "llm-dpo"] {
        assert_mentions(
            &refused(sandbox.inspect("kto.jsonl", task, &[])),
            &["llm-kto", "bad ones"],
        );
    }
}

/// The Parquet fixtures of this test were written by the `datasets` library.
#[test]
fn parquet_keeps_its_nesting_its_class_names_and_its_images() {
    let sandbox = Sandbox::new();
    let [nested, pictures] =
        ["nested.parquet", "pictures.parquet"].map(|name| fixture(name).display().to_string());
    let example =
        |task, flags| succeeded(sandbox.inspect(&nested, task, flags))["examples"][0].clone();
    assert_eq!(
        example("llm-sft", &[]),
        json!({"messages": [turn("user", "问"), turn("assistant", "答")]})
    );
    assert_eq!(
        example("token-classification", &[]),
        json!({"tokens": ["in", "北京"], "tags": ["O", "B-LOC"]})
    );
    assert_eq!(example("text-regression", &[]), json!({"text": "2024-02-01", "target": 0.1}));

    let run = sandbox.train("run", image_job(json!({"data_path": pictures, "split": "train"})));
    assert_eq!(
        (&run.json("predictions.json")["labels"], &run.events("plan")[0]["train_rows"]),
        (&json!(["green", "red"]), &json!(4))
    );
    assert_mentions(&run.warnings(), &["Line 5: label is missing"]);
}
