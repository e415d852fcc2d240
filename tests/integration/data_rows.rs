//! Tests that whatever a row holds reaches the model, or is named in a warning.

use std::fs;

use nibble::params::{Params, ReaderVersion, Task};
use serde_json::{Value, json};

use crate::support::*;

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn inspect(task: &str, rows: &[Value], flags: &[&str]) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("a.png", png(0, 0));
    sandbox.write("b.png", png(1, 0));
    sandbox.write_rows("rows.jsonl", rows.to_vec());
    succeeded(sandbox.inspect("rows.jsonl", task, flags))
}

/// Returns the one warning that holds `words`.
#[track_caller]
fn warning<'a>(report: &'a Value, words: &str) -> &'a str {
    let all = report["warnings"].as_array().unwrap().iter().filter_map(Value::as_str);
    let found = Vec::from_iter(all.filter(|warning| warning.contains(words)));
    assert_eq!(found.len(), 1, "{words}: {}", report["warnings"]);
    found[0]
}

#[test]
fn a_reply_that_is_marked_as_context_is_read_and_not_trained_on() {
    let marked = |mark: Value| merged(turn("assistant", "Lyon"), &mark);
    let row = |mark| {
        let turns = [
            turn("user", "Capital?"),
            marked(mark),
            turn("user", "No."),
            turn("assistant", "Paris"),
        ];
        json!({"messages": turns})
    };
    let rows = [
        row(json!({"loss": false})),
        row(json!({"train": "False"})),
        row(json!({"weight": 0})),
        row(json!({"weight": 0.5})),
        json!({"messages": [turn("user", "Capital?"), marked(json!({"loss": false}))]}),
    ];
    let report = inspect("llm-sft", &rows, &["--model", tiny_model().to_str().unwrap()]);
    for (at, is_trained) in [false, false, false, true].into_iter().enumerate() {
        let pieces = report["tokens"]["examples"][at].as_array().unwrap();
        let use_of = |text| {
            &pieces.iter().find(|piece| piece["text"].as_str().unwrap().contains(text)).unwrap()["use"]
        };
        assert_eq!(use_of("Lyon"), if is_trained { "trained" } else { "context" });
        assert_eq!(use_of("Paris"), "trained");
    }
    assert_mentions(
        warning(&report, "keys"),
        &[": messages.weight (1 row, line 4 of rows.jsonl)."],
    );
    assert_mentions(&report["skipped"].to_string(), &["\"line\":5", "Every reply is excluded"]);
}

#[test]
fn every_spelling_of_an_agents_chat_is_one_chat() {
    let tool = json!({"type": "function", "function": {"name": "add"}});
    let call = |n: u8| json!({"name": "add", "arguments": {"n": n}});
    let shaped = |n| json!({"type": "function", "function": call(n)});
    let calling =
        json!({"role": "assistant", "content": "Wait.", "tool_calls": [shaped(1), shaped(2)]});
    let answer = |rest: Value| merged(turn("assistant", "3"), &rest);
    let (asked, result) = (turn("user", "1+2?"), turn("tool", "{\"sum\":3}"));
    let thought = answer(json!({"reasoning_content": "Easy."}));
    let expected = json!({"messages": [asked, calling, result, thought], "tools": [tool]});
    let parts = json!([{"type": "thinking", "thinking": "Easy."}, {"type": "text", "text": "3"}]);
    let rows = [
        json!({"messages": [{"role": "system", "tools": [tool]}, asked, calling, result, answer(json!({"thinking": "Easy."}))]}),
        json!({"tools": json!([tool["function"]]).to_string(), "messages": [
            asked, turn("assistant", "Wait."), turn("tool_call", &call(1).to_string()), turn("tool_call", &call(2).to_string()),
            {"role": "tool_response", "content": {"sum": 3}}, answer(json!({"reasoning": "Easy.", "reasoning_content": ""})),
        ]}),
        json!({"tools": [tool], "messages": [asked, calling, result, {"role": "model", "content": parts}]}),
    ];
    let report = inspect("llm-sft", &rows, &[]);
    assert_eq!(report["examples"], json!([expected, expected, expected]));
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn null_padding_is_removed_and_a_null_argument_is_kept() {
    let row = |unit: Value| {
        let tool = json!({"name": "f", "parameters": {"properties": {"x": {"type": "integer"}, "unit": unit}}});
        let call = json!({"name": "f", "arguments": {"x": 1, "unit": null}});
        json!({"tools": [tool], "messages": [turn("user", "q"), {"role": "assistant", "tool_calls": [call]}]})
    };
    let report = inspect("llm-sft", &[row(Value::Null), row(json!({"type": "null"}))], &[]);
    let arguments = |at: usize| {
        &report["examples"][at]["messages"][1]["tool_calls"][0]["function"]["arguments"]
    };
    assert_eq!([arguments(0), arguments(1)], [&json!({"x": 1}), &json!({"x": 1, "unit": null})]);
    assert!(!report["examples"][0].to_string().contains("null"));
    assert_mentions(warning(&report, "null parameters"), &["1 row, line 1"]);
}

#[test]
fn a_list_of_exchanges_is_a_chat_unless_it_is_the_text_of_a_reply() {
    let listed =
        json!([{"system": "s", "input": "q", "output": "a"}, {"human": "r", "assistant": "b"}]);
    let report = inspect("llm-sft", &[json!({"conversation": listed})], &[]);
    let turns =
        [("system", "s"), ("user", "q"), ("assistant", "a"), ("user", "r"), ("assistant", "b")];
    assert_eq!(
        report["examples"][0]["messages"],
        json!(turns.map(|(role, text)| turn(role, text)))
    );

    let quiz = json!([{"question": "q", "answer": "a"}]).to_string();
    let report =
        inspect("llm-dpo", &[json!({"prompt": "A quiz?", "chosen": quiz, "rejected": "No."})], &[]);
    assert_eq!(report["examples"][0]["chosen"], json!([turn("assistant", &quiz)]));
}

#[test]
fn every_layout_of_a_preference_pair_gives_one_prompt_and_two_replies() {
    let prompt = [turn("user", "Hi"), turn("assistant", "Hello."), turn("user", "A fruit?")];
    let [good, bad] = ["A fig.", "A fog."].map(|reply| turn("assistant", reply));
    let whole = |last: &Value| Value::from_iter(prompt.iter().chain([last]).cloned());
    let written = |user: &str, model: &str, reply: &str| {
        format!("{user} Hi{model} Hello.{user} A fruit?{model} {reply}")
    };
    let transcripts = |user, model| json!({"chosen": written(user, model, "A fig."), "rejected": written(user, model, "A fog.")});
    let named = ["--text-column", "chat", "--rejected-text-column", "worse"];
    for (row, flags) in [
        (json!({"messages": whole(&good), "rejected_response": "A fog."}), &[][..]),
        (json!({"messages": whole(&good), "rejected_messages": whole(&bad)}), &[]),
        (json!({"chat": whole(&good), "worse": [bad]}), &named),
        (json!({"chosen": "A fig.", "rejected": whole(&bad)}), &[]),
        (
            json!({"query": "A fruit?", "history": [["Hi", "Hello."]], "response": "A fig.", "rejected_response": "A fog."}),
            &[],
        ),
        (json!({"prompt": "A fruit?", "chosen": whole(&good), "rejected": whole(&bad)}), &[]),
        (transcripts("\n\nHuman:", "\n\nAssistant:"), &[]),
        (transcripts("\n用户：", "\n助手："), &[]),
    ] {
        let report = inspect("llm-dpo", std::slice::from_ref(&row), flags);
        let expected = json!([{"prompt": prompt, "chosen": [good], "rejected": [bad]}]);
        assert_eq!((&report["examples"], &report["warnings"]), (&expected, &json!([])), "{row}");
    }

    let pair = |chosen: &str, rejected: &str| json!({"chosen": chosen, "rejected": rejected});
    let rows = [
        pair("Is 2.5 whole? It is not.", "Is 2.5 whole? It is."),
        pair("雪是白的", "雪是黑的"),
        pair("Yes", "Yet"),
    ];
    let report = inspect("llm-dpo", &rows, &[]);
    let texts = |at: usize| {
        ["prompt", "chosen", "rejected"].map(|part| &report["examples"][at][part][0]["content"])
    };
    assert_eq!(texts(0), ["Is 2.5 whole?", "It is not.", "It is."]);
    assert_eq!(texts(1), ["雪是", "白的", "黑的"]);
    assert_mentions(warning(&report, "used as the prompt"), &["2 rows, first at line 1"]);
    assert_mentions(warning(&report, "compared without one"), &["1 row, line 3"]);

    let call = json!({"role": "assistant", "content": "Let me look."});
    let row = json!({"prompt": "A fruit?", "chosen": [call, good], "rejected": [call, bad]});
    assert_eq!(inspect("llm-dpo", &[row], &[])["examples"][0]["prompt"], json!([prompt[2], call]));
}

#[test]
fn a_chat_about_images_is_read_and_whatever_does_not_fit_is_named() {
    let exchange = [turn("user", "Shape?"), turn("assistant", "Round.")];
    let asked = |part: Value| json!([{"role": "user", "content": [part, {"type": "text", "text": "Shape?"}]}, exchange[1]]);
    let parts = |content: Value| json!([{"role": "user", "content": content}, exchange[1]]);
    let longer = [&exchange[..], &[turn("user", "Sure?"), turn("assistant", "Yes.")]].concat();
    let rows = [
        json!({"messages": exchange, "images": ["a.png"]}),
        json!({"messages": asked(json!({"type": "image"})), "images": "['a.png']"}),
        json!({"messages": asked(json!({"type": "image_url", "image_url": {"url": "a.png"}}))}),
        json!({"messages": longer, "images": ["a.png"]}),
        json!({"messages": exchange, "images": ["a.png", "b.png"]}),
        json!({"messages": parts(json!([{"type": "image", "index": 1}, {"text": "or"}, {"type": "image", "index": 0}])), "images": ["a.png", "b.png"]}),
        json!({"messages": parts(json!([{"type": "image"}, {"text": "Is <image> round?"}])), "images": ["a.png"]}),
        json!({"messages": exchange, "images": []}),
        json!({"messages": parts(json!("<image><image>")), "images": ["a.png"]}),
        json!({"messages": [exchange[0], turn("assistant", "<image>")], "images": ["a.png"]}),
    ];
    let report = inspect("vlm", &rows, &[]);
    let marked = [turn("user", "<image>Shape?"), exchange[1].clone()];
    let expected = json!({"image": "a.png", "width": 20, "height": 16, "messages": marked});
    let examples = report["examples"].as_array().unwrap();
    assert_eq!(examples[..3], [expected.clone(), expected.clone(), expected]);
    assert_eq!(examples[3]["messages"][3], longer[3]);
    assert_eq!(examples[4]["image"], json!(["a.png", "b.png"]));
    assert_eq!(examples[4]["messages"][0]["content"], "<image><image>Shape?");
    assert_eq!(examples[5]["image"], json!(["b.png", "a.png"]));
    assert_eq!(examples[5]["messages"][0]["content"], "<image>or<image>");
    assert_eq!(examples[6]["messages"][0]["content"], "Is <image> round?");
    assert_eq!(examples.len(), 7);
    assert_mentions(
        &report["skipped"].to_string(),
        &["has no image", "placeholders in the text (2)", "A reply or"],
    );
    assert_mentions(&inspect("llm-sft", &rows, &[])["skipped"].to_string(), &["task vlm"]);
}

#[test]
fn every_negative_is_trained_against_and_a_second_positive_is_named() {
    let sandbox = Sandbox::new();
    // With one batch of all rows, the loss depends on the set of negatives and not on their rows.
    let train = |name: &str, negatives: [&[&str]; 2]| {
        let rows = [
            json!({"query": "a b", "pos": ["b c", "unused"], "neg": negatives[0]}),
            json!({"query": "d e", "pos": ["e f"], "neg": negatives[1]}),
        ];
        let path = sandbox.write_rows(&format!("{name}.jsonl"), rows);
        let job = json!({"task": "sentence-embedding", "model": fixture("bert"), "data_path": path, "quant_bits": 0, "lora_dropout": 0, "split": "train"});
        sandbox.train(name, job)
    };
    let even = train("even", [&["g", "h i"], &["j", "k l"]]);
    let uneven = train("uneven", [&["g"], &["h i", "j", "k l"]]).losses()[0];
    let fewer = train("fewer", [&["g"], &["j"]]).losses()[0];
    assert!((even.losses()[0] - uneven).abs() < 1e-4 && fewer < uneven - 1e-3, "{uneven} {fewer}");
    assert_mentions(&even.warnings(), &["pos (1 row, line 1 of even.jsonl)", "first positive"]);
}

#[test]
fn whatever_is_left_out_is_named_in_the_preview_the_check_and_the_log() {
    let sandbox = Sandbox::new();
    let row = |n: usize| {
        let mut row =
            json!({"id": n, "note": "", "talk": [turn("user", "q"), turn("assistant", "a")]});
        match n {
            2 => row["talk"][1]["audio"] = "a.wav".into(),
            3 => row["talk"][0]["content"] = json!([{"type": "text", "text": "q", "cache": true}]),
            4 => row["talk"].as_array_mut().unwrap().push(turn("user", "And?")),
            5 => row["history"] = json!([["p", "b"]]),
            6 => {
                row["talk"].as_array_mut().unwrap().insert(0, turn("system", "own"));
                row["system"] = "other".into();
            }
            7 => row["system"] = "read".into(),
            1200.. => row["hint"] = "late".into(),
            _ => {}
        }
        row
    };
    let path = sandbox.write_rows("rows.jsonl", (1..=1201).map(row));
    let expected = [
        "not trained on: id (1201 rows, first at line 1 of rows.jsonl); history (1 row, line 5 of rows.jsonl); \
         system (1 row, line 6 of rows.jsonl); hint (2 rows, first at line 1200 of rows.jsonl).",
        "ignored: talk.audio (1 row, line 2 of rows.jsonl); talk.content.cache (1 row, line 3 of rows.jsonl).",
        "last reply are not trained on: talk (1 row, line 4 of rows.jsonl).",
    ];
    let report = succeeded(sandbox.inspect("rows.jsonl", "llm-sft", &["--text-column", "talk"]));
    assert_eq!(report["warnings"].as_array().unwrap().len(), expected.len());
    assert_mentions(&report["warnings"].to_string(), &expected);

    let job = json!({"data_path": path, "text_column": "talk", "max_steps": 1});
    let request =
        serde_json::from_value::<nibble::params::Values>(sandbox.job(job.clone())).unwrap();
    let checked =
        nibble::plan::preflight::check(nibble::params::Request::new(request), None, &|| Ok(()));
    assert_mentions(&json!(checked.unwrap().warnings).to_string(), &expected);
    assert_mentions(&sandbox.train("run", job).warnings(), &expected);
}

#[test]
fn other_tasks_name_their_unread_columns_and_keys() {
    let objects = json!({"bbox": [[1, 2, 3, 4]], "category": [0], "area": [12]});
    let many = Value::from_iter((0..40).map(|n| (format!("c{n}"), n)));
    for (task, row, flags, named) in [
        (
            "text-regression",
            json!({"a": "t", "b": 1, "title": "x"}),
            &["--text-column", "a", "--target-column", "b"][..],
            ": title (1 row",
        ),
        ("llm-pretrain", json!({"text": "t", "Text": "u"}), &[], ": Text (1 row"),
        ("llm-pretrain", merged(json!({"text": "t"}), &many), &[], "c19, … (1 row"),
        (
            "llm-dpo",
            json!({"prompt": "other", "chosen": "User: q\nBot: a", "rejected": "User: q\nBot: b"}),
            &[],
            ": prompt (1 row",
        ),
        (
            "extractive-qa",
            json!({"context": "ab", "question": "q", "answers": [{"text": "b", "by": "x"}]}),
            &[],
            ": answers.by (1 row",
        ),
        (
            "object-detection",
            json!({"image": "a.png", "objects": objects}),
            &[],
            ": objects.area (1 row",
        ),
    ] {
        assert_mentions(&inspect(task, &[row], flags)["warnings"].to_string(), &[named]);
    }
}

#[test]
fn a_sheet_of_questions_and_answers_opens_as_chat_tuning() {
    let sandbox = Sandbox::new();
    for (header, task, columns) in [
        ("序号,分类,标准问题,标准答案", Task::LlmSft, ["标准问题", "标准答案"]),
        ("回答内容,问题类型,用户问题,备注", Task::LlmSft, ["用户问题", "回答内容"]),
        (
            "相似问题,标准问题（必填）,是否回复,客服回复",
            Task::LlmSft,
            ["标准问题（必填）", "客服回复"],
        ),
        (
            "No,Question ID,Customer Question,Answer Text",
            Task::LlmSft,
            ["Customer Question", "Answer Text"],
        ),
        ("类别,问题描述,解决方案,备注", Task::LlmSft, ["问题描述", "解决方案"]),
        ("年龄,常见问题,城市,是否回复", Task::Tabular, ["", ""]),
    ] {
        let rows = String::from_iter((0..6).map(|n| format!("甲{n},乙{n},丙{n},丁{n}\n")));
        let mut params = Params::default();
        params.data.data_path =
            sandbox.write("a.csv", format!("{header}\n{rows}")).to_str().unwrap().into();
        assert_eq!(nibble::plan::preview::likeliest_task(&params), task, "{header}");
        let report = succeeded(sandbox.inspect("a.csv", &task.to_string(), &[]));
        if task == Task::Tabular {
            warning(&report, "6 classes among 6 labels");
        } else {
            assert_eq!(
                report["columns"],
                json!({"prompt_text_column": columns[0], "text_column": columns[1]})
            );
        }
    }
}

#[test]
fn classes_that_differ_only_in_spelling_are_named() {
    let sandbox = Sandbox::new();
    let classes = ["not spam", "Not_Spam", "-1", "1"];
    let path =
        sandbox.write_rows("rows.jsonl", classes.map(|class| json!({"text": "a", "label": class})));
    let named = "spacing: “Not_Spam” / “not spam”. If";
    warning(&succeeded(sandbox.inspect("rows.jsonl", "text-classification", &[])), named);
    let job = json!({"task": "text-classification", "model": fixture("bert"), "data_path": path, "quant_bits": 0});
    assert_mentions(&sandbox.train("run", job).warnings(), &[named]);
}

#[test]
fn a_class_that_combines_others_is_named() {
    let report = |classes: [&str; 2], flags| {
        let rows = classes.map(|class| json!({"text": "a", "label": class}));
        inspect("text-classification", &rows, flags)
    };
    warning(&report(["food; drink", "drink"], &[]), "“food; drink” is read as one class");
    assert_eq!(report(["food; drink", "toys"], &[])["warnings"], json!([]));
    let split = report(["food; drink", "drink"], &["--trainer", "multi_label"]);
    assert_eq!(split["warnings"], json!([]));
}

#[test]
fn a_text_that_has_its_own_special_tokens_gets_them_once() {
    let rows = [json!({"text": "[CLS] a b [SEP]", "label": 0}), json!({"text": "a b", "label": 1})];
    let report =
        inspect("text-classification", &rows, &["--model", fixture("bert").to_str().unwrap()]);
    assert_eq!(report["tokens"]["longest"], 4);
}

/// A stopped run of the first release resumes only if its rows are still read as they were.
#[test]
fn the_first_reader_version_reads_rows_as_it_did() {
    let sandbox = Sandbox::new();
    let plain = json!({"messages": [turn("user", "q"), turn("assistant", "a")]});
    let reply = |rest: Value| json!({"messages": [turn("user", "q"), merged(turn("assistant", "a"), &rest)]});
    let said = ["Human: q\nAssistant: a", "Human: q\nAssistant: b"];
    for (task, row, expected) in [
        (Task::LlmSft, reply(json!({"loss": false, "thinking": "t"})), plain.clone()),
        (Task::LlmSft, reply(json!({"weight": 0})), Value::Null),
        (Task::LlmSft, reply(json!({"role": "model"})), Value::Null),
        (Task::LlmSft, json!({"标准答案": "q", "标准问题": "a"}), plain),
        (
            Task::LlmDpo,
            json!({"chosen": said[0], "rejected": said[1]}),
            json!({"prompt": [], "chosen": [turn("assistant", said[0])], "rejected": [turn("assistant", said[1])]}),
        ),
        (
            Task::SentenceEmbedding,
            json!({"query": "q", "pos": "['a']"}),
            json!({"sentence1": "q", "sentence2": "['a']"}),
        ),
    ] {
        let mut params = Params::default();
        params.job.task = task;
        params.data.reader_version = ReaderVersion::V1;
        params.data.data_path = sandbox.path("rows.jsonl").to_str().unwrap().into();
        fs::write(params.data.data_path.first(), row.to_string()).unwrap();
        let source = nibble::data::Sources::of_job(&params).unwrap().train;
        let first = nibble::data::Dataset::open(&source, &params).unwrap().examples.next();
        assert_eq!(json!(first.unwrap().unwrap().content.ok()), expected, "{row}");
    }
}
