//! Tests multi-label text classification, from the cells that hold labels to the pages that show them.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const TASK: &str = "text-classification";
const ROWS: [(&str, &[&str]); 4] =
    [("a b", &["north", "east"]), ("c d", &["east"]), ("e f", &[]), ("g h", &["north", "west"])];

/// Writes `ROWS` with the lists as Python literals, and returns a job that validates on them too.
fn job(sandbox: &Sandbox, changes: Value) -> Value {
    let rows = ROWS.map(|(text, labels)| format!("{text}\t{}\n", json!(labels)).replace('"', "'"));
    let path = sandbox.write("rows.tsv", format!("text\tlabels\n{}", rows.concat()));
    let job = json!({
        "task": TASK, "model": fixture("bert"), "data_path": path, "valid_path": path, "quant_bits": 0,
        "epochs": 80, "eval_step": 80, "save_step": 2, "num_samples": 4,
    });
    merged(job, &changes)
}

fn eval(sandbox: &Sandbox, result: &str, data: &str) -> Value {
    succeeded(sandbox.nibble(&["eval", result, "--data-path", data]).output().unwrap())
}

#[test]
fn each_way_of_writing_labels_is_read() {
    let sandbox = Sandbox::new();
    let named = json!([["a", "b"], [], ["b"]]);
    for (cells, flags, expected) in [
        (json!([["b", "a", "b"], [], ["b"]]), &[][..], &named),
        (json!(["['a' 'b']", "[]", "b"]), &[], &named),
        (json!(["b | a", "[]", "[\"b\"]"]), &[], &json!([["b | a"], [], ["b"]])),
        (json!(["b | a", "、", "b"]), &["--trainer", "multi_label"], &named),
        (json!([[1, 0], [], [1]]), &[], &json!([["0", "1"], [], ["1"]])),
        (json!([[1, 0, 1], [0, 0, 0], [0.0, 1.0, 0.0]]), &[], &json!([["0", "2"], [], ["1"]])),
    ] {
        let rows = cells.as_array().unwrap().iter().map(|cell| json!({"text": "t", "tags": cell}));
        sandbox.write_rows("rows.jsonl", rows);
        let report = succeeded(sandbox.inspect("rows.jsonl", TASK, flags));
        let read = report["examples"].as_array().unwrap().iter().map(|row| row["labels"].clone());
        assert_eq!(
            (&Value::from_iter(read), &report["trainer"]),
            (expected, &json!("multi_label"))
        );
    }

    sandbox.write("valid.csv", "text,label\nv,a\n");
    let rows = "text,label\nt,['a']\nu,\nv,['a'\nw,[]\n";
    let report = sandbox.report("rows.csv", rows, TASK, &["--valid-path", "valid.csv"]);
    assert_eq!((&report["classes"], &report["warnings"]), (&json!({"a": 1}), &json!([])));
    assert_mentions(&report["skipped"].to_string(), &["write []", "must be a list"]);

    let report =
        sandbox.report("rows.csv", "text,label\nt,\"a, b\"\nu,c\n", TASK, &["--trainer", "pair"]);
    assert_eq!(report["classes"], json!({"a, b": 1, "c": 1}));
    assert_mentions(&report["warnings"].to_string(), &["trainer is pair"]);
    let late = format!("text,label\n{}v,['a']\n", "t,a\n".repeat(1000));
    let report = sandbox.report("rows.csv", late, TASK, &[]);
    assert_mentions(&report["warnings"].to_string(), &["one class: label (1 row, line 1002"]);

    let none = sandbox.write("none.csv", "text,labels\na,[]\nb,[]\n");
    let refusal = sandbox.refusal("run", job(&sandbox, json!({"data_path": none})));
    assert_mentions(&refusal, &["No training row has a label"]);
}

#[test]
fn a_run_learns_each_label_and_its_result_is_scored_as_it_was_trained() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", job(&sandbox, json!({})));
    let config = run.json("model/config.json");
    assert_eq!(config["problem_type"], "multi_label_classification");
    assert_eq!(config["id2label"], json!({"0": "east", "1": "north", "2": "west"}));
    let card = fs::read_to_string(run.0.join("model/README.md")).unwrap();
    assert_mentions(&card, &["sigmoid", "| micro_f1 |", "| exact_match |"]);

    let predicted = sandbox.predictions("run", "rows.tsv", &[]);
    let labels = Value::from_iter(predicted.iter().map(|line| line["labels"].clone()));
    assert_eq!(labels, json!([["east", "north"], ["east"], [], ["north", "west"]]));
    let mut loss = 0.0;
    for (line, (_, truth)) in predicted.iter().zip(ROWS) {
        for (label, probability) in line["probabilities"].as_object().unwrap() {
            let present = probability.as_f64().unwrap();
            loss -= f64::ln(if truth.contains(&&**label) { present } else { 1.0 - present }) / 12.0;
        }
    }
    assert!((run.figure("/eval/loss") - loss).abs() < 1e-5, "{loss} {}", run.summary());

    // Here east has an F1 of 2/3, north of 2/3, west of 1, and the unknown south of 0.
    sandbox.write("other.csv", "text,labels\na b,east\nc d,south\ne f,;\ng h,west;north\n");
    sandbox.export("run", "merged", "merged", &[]);
    for result in ["run", "merged"] {
        let scores = eval(&sandbox, result, "other.csv");
        for (name, expected) in
            [("micro_f1", 6.0 / 9.0), ("macro_f1", 7.0 / 12.0), ("exact_match", 0.5)]
        {
            assert!((scores[name].as_f64().unwrap() - expected).abs() < 1e-9, "{scores}");
        }
    }

    drop(sandbox.start_training("again", job(&sandbox, json!({})), 5));
    let resumed = sandbox.train("again", job(&sandbox, json!({})));
    assert!(resumed.series("resumed", "step")[0] > 0.0);
    assert!(resumed.adapter_bytes() == run.adapter_bytes());
}

#[test]
fn the_pages_show_each_labels_score_and_the_playground_answers_with_labels() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(
        server.submit(&sandbox.job(job(&sandbox, json!({"save_step": 80})))),
        "succeeded",
    );
    let predictions = server.run(1).json("predictions.json");
    assert_eq!(
        predictions["label_scores"][2],
        json!({"label": "west", "rows": 1, "precision": 1.0, "recall": 1.0, "f1": 1.0})
    );
    assert_eq!(predictions["texts"][2], json!({"input": "e f", "expected": "∅", "predicted": "∅"}));
    assert_mentions(
        &server.get("/jobs/1").text(),
        &["Metrics by label", "<td>west</td>", "Micro F1", "north, west</b> ✓"],
    );
    let answer = server.post("/api/v1/jobs/1/predict", &json!({"text": "g h"})).json();
    assert_eq!(
        (&answer["labels"], &answer["output"]),
        (&json!(["north", "west"]), &json!("north, west"))
    );
}

/// Makes a checkpoint look like those of release `2ffad90`, whose jobs had no `trainer` here.
fn as_released(path: &std::path::Path) {
    let bytes = fs::read(path).unwrap();
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let (index, tensors) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut index: Value = serde_json::from_slice(index).unwrap();
    let stored = &mut index["__metadata__"]["nibble"];
    let mut header: Value = serde_json::from_str(stored.as_str().unwrap()).unwrap();
    let released = ["format_version", "params", "identity", "state", "checksum"];
    header.as_object_mut().unwrap().retain(|key, _| released.contains(&&**key));
    header["state"].as_object_mut().unwrap().shift_remove("reader_version");
    header["params"]["trainer"] = Value::Null;
    *stored = header.to_string().into();
    let mut index = index.to_string().into_bytes();
    index.resize(index.len().next_multiple_of(8), b' ');
    fs::write(path, [&(index.len() as u64).to_le_bytes()[..], &index, tensors].concat()).unwrap();
}

#[test]
fn a_released_run_with_a_class_for_each_list_resumes_and_loads() {
    let sandbox = Sandbox::new();
    let (mut running, run) =
        sandbox.start_training("run", job(&sandbox, json!({"trainer": "classification"})), 5);
    signal(running.0.id(), rustix::process::Signal::TERM);
    running.0.wait().unwrap();
    let folder = nibble::protocol::RunFolder::new(&run.0);
    folder.checkpoint_steps().into_iter().for_each(|step| as_released(&run.checkpoint(step)));
    sandbox
        .write("run/job.json", merged(run.json("job.json"), &json!({"trainer": null})).to_string());

    // The check before training reads the data by the same rules, and so does not follow a card.
    let rows = fs::read(sandbox.path("rows.tsv")).unwrap();
    sandbox.write("set/train.tsv", rows);
    let card = "---\nconfigs:\n- config_name: x\n  data_files: [{split: train, path: gone.tsv}, {split: test, path: train.tsv}]\n---\n";
    sandbox.write("set/README.md", card);
    let run = sandbox.train("run", job(&sandbox, json!({"data_path": sandbox.path("set")})));
    assert!(run.series("resumed", "step")[0] >= 5.0);
    assert_eq!(run.json("model/config.json")["problem_type"], "single_label_classification");
    assert_eq!(sandbox.predictions("run", "rows.tsv", &[])[1]["label"], "['east']");
    assert_eq!(eval(&sandbox, "run", "rows.tsv")["accuracy"], 1.0);
    // The release read a last row `Total` like any other.
    sandbox.write("total.csv", "text,count\nTotal,1\n");
    assert_eq!(sandbox.predictions("run", "total.csv", &[]).len(), 1);
}
