//! Tests what a preview shows of tokens, encodings and the rows that splits share.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_tokens_shown_are_those_trained_on_and_the_api_gives_the_same() {
    let sandbox = Sandbox::new();
    sandbox.write_rows(
        "data.jsonl",
        ["a", "bb", "ccc", "0123456789"].map(|reply| json!({"prompt": "问", "response": reply})),
    );
    let model = tiny_model().display().to_string();
    let report = succeeded(sandbox.inspect(
        "data.jsonl",
        "llm-sft",
        &["--model", &model, "--max-length", "28"],
    ));
    let tokens = &report["tokens"];
    let context = "<|im_start|>user\n问<|im_end|>\n<|im_start|>assistant\n";
    let pieces = json!([
        {"text": context, "tokens": 22, "use": "context"},
        {"text": "012345", "tokens": 6, "use": "trained"},
        {"text": "6789<|im_end|>\n", "tokens": 6, "use": "cut"},
    ]);
    assert_eq!(
        (&tokens["examples"][3], &tokens["cut_share"], &tokens["longest"]),
        (&pieces, &json!(0.25), &json!(34))
    );
    let bins = tokens["histogram"].as_array().unwrap();
    let rows_in = |is_over: bool| -> u64 {
        bins.iter()
            .filter(|bin| (bin["from"].as_u64() > Some(28)) == is_over)
            .map(|bin| bin["rows"].as_u64().unwrap())
            .sum()
    };
    assert_eq!([false, true].map(rows_in), [3, 1]);

    let trained = tokens["examples"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|row| row.as_array().unwrap())
        .filter(|piece| piece["use"] == "trained");
    let run = sandbox.train("run", json!({"max_length": 28}));
    assert_eq!(
        run.summary()["target_tokens"],
        trained.map(|piece| piece["tokens"].as_u64().unwrap()).sum::<u64>()
    );
    let asked = json!({"data_path": "data.jsonl", "model": model, "max_length": 28});
    assert_eq!(Server::start(&sandbox).post("/api/v1/datasets/preview", &asked).json(), report);
}

#[test]
fn the_lengths_of_a_large_file_come_from_all_through_it() {
    let sandbox = Sandbox::new();
    sandbox.write_rows(
        "data.jsonl",
        (0..6000).map(|row| json!({"text": if row < 3000 { "ab" } else { "abcdefgh" }})),
    );
    let report = succeeded(sandbox.inspect(
        "data.jsonl",
        "llm-sft",
        &["--model", tiny_model().to_str().unwrap(), "--max-length", "4"],
    ));
    assert_eq!((&report["rows"], &report["tokens"]["rows"]), (&json!(6000), &json!(2000)));
    assert!(
        (report["tokens"]["cut_share"].as_f64().unwrap() - 0.5).abs() < 0.04,
        "{}",
        report["tokens"]["cut_share"]
    );
}

#[test]
fn rows_and_images_in_both_splits_are_found() {
    let sandbox = Sandbox::new();
    sandbox.write("rows/valid.csv", "question,answer\nnew,row\n1+1?,It is 2!\n");
    std::fs::rename(sandbox.path("data.jsonl"), sandbox.path("rows/train.jsonl")).unwrap();
    let report = succeeded(sandbox.inspect("rows", "llm-sft", &[]));
    assert_eq!(report["shared"], json!([{"train": {"line": 2}, "validation": {"line": 3}}]));

    for (name, variant) in [("train/a/0", 0), ("train/b/1", 1), ("val/a/copy", 0), ("val/b/2", 2)] {
        sandbox.write(&format!("set/{name}.png"), png(0, variant));
    }
    assert_eq!(succeeded(sandbox.inspect("set", "image-classification", &[]))["shared_rows"], 1);
    let page = Server::start(&sandbox).get("/datasets/preview?data_path=set").text();
    assert_eq!(
        (page.matches("src=\"data:image/jpeg").count(), page.contains("in the validation data: 1")),
        (2, true)
    );
}

#[test]
fn unclear_columns_still_get_their_drop_downs_and_a_missing_model_its_rows() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    sandbox.write("odd.csv", "x,y,z\none,two,three\n");
    let page = |values: Value| {
        server.get(&format!(
            "/datasets/preview?{}",
            encoded(&merged(json!({"data_path": "odd.csv", "task": "llm-sft"}), &values))
        ))
    };
    let unclear = page(json!({}));
    assert_eq!((unclear.status, unclear.text().matches("<option value=\"z\">").count()), (422, 2));
    assert_mentions(
        &page(json!({"prompt_text_column": "X", "text_column": "z"})).text(),
        &["\"x\" selected", "<dd>three</dd>", "without tokens"],
    );
}

#[test]
fn a_draw_of_rows_hides_neither_the_longest_nor_those_that_are_skipped() {
    let sandbox = Sandbox::new();
    let model = tiny_model().display().to_string();
    let row = |asked: usize, replied: usize| {
        let prompt = "q".repeat(asked);
        json!({"prompt": prompt, "response": "a".repeat(replied)})
    };
    let inspect = |rows: Vec<Value>| {
        sandbox.write_rows("rows.jsonl", rows);
        sandbox.inspect("rows.jsonl", "llm-sft", &["--model", &model, "--max-length", "100"])
    };
    let report = succeeded(inspect([vec![row(1, 1); 9000], vec![row(1, 500)]].concat()));
    assert!(report["tokens"]["longest"].as_u64() > Some(500) && report["tokens"]["cut_rows"] == 1);
    let report = succeeded(inspect(Vec::from_iter((0..2400).map(|at| row(1 + at % 2 * 100, 1)))));
    assert_mentions(&report["warnings"].to_string(), &["more are skipped"]);
    assert_mentions(&refused(inspect(vec![row(100, 1); 2400])), &["2400 skipped"]);
}

#[test]
fn questions_and_answers_open_as_a_chat_and_validation_follows_trainings_guess() {
    let sandbox = Sandbox::new();
    sandbox.write("sums.csv", "question,answer\nq,a\n");
    let page = Server::start(&sandbox).get("/datasets/preview?data_path=sums.csv&model=").text();
    assert_mentions(&page, &["value=\"llm-sft\" selected", "id=\"use\""]);
    sandbox.write("pairs/train.csv", "en,fr\nyes,oui\n");
    sandbox.write("pairs/valid.csv", "fr,en\noui,yes\n");
    assert_eq!(succeeded(sandbox.inspect("pairs", "llm-sft", &[]))["shared_rows"], 1);
}

#[test]
fn the_page_and_the_api_name_the_encoding_of_each_split() {
    let sandbox = Sandbox::new();
    sandbox.write("set/train.csv", b"question,answer\nq,caf\xe9\n");
    sandbox.write("set/valid.csv", "question,answer\nq,a\n");
    let server = Server::start(&sandbox);
    let report = server.post("/api/v1/datasets/preview", &json!({"data_path": "set"})).json();
    assert_eq!(report["encoding"], "windows-1252");
    assert_eq!(report["validation"]["encoding"], "UTF-8");
    for (lang, label) in [("en", "Encoding"), ("zh", "文件编码")] {
        let page = server.get(&format!("/datasets/preview?data_path=set&model=&lang={lang}"));
        assert_mentions(&page.text(), &[&format!("<dt>{label}</dt><dd>windows-1252 / UTF-8</dd>")]);
    }
}
