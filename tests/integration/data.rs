//! Tests the reading of data files through `nibble data inspect`.

use serde_json::{Value, json};

use crate::support::*;

fn inspect(name: &str, content: impl AsRef<[u8]>, flags: &[&str]) -> std::process::Output {
    let sandbox = Sandbox::new();
    sandbox.write(name, content);
    sandbox.inspect(name, "llm-sft", flags)
}

fn chat(turns: &[(&str, &str)]) -> Value {
    let messages = turns.iter().map(|(role, content)| json!({"role": role, "content": content}));
    json!({"messages": messages.collect::<Vec<_>>()})
}

#[test]
fn case_05_every_layout_gives_the_same_chat() {
    let expected = chat(&[
        ("system", "s"),
        ("user", "q1"),
        ("assistant", "a1"),
        ("user", "q2\nmore"),
        ("assistant", "42"),
    ]);
    let alpaca = json!({
        "system": "s", "history": [["q1", "a1"]],
        "instruction": "q2", "input": "more", "output": 42,
    });
    let turns = [("human", "q1"), ("gpt", "a1"), ("human", "q2\nmore"), ("gpt", "42")];
    let turns = turns.map(|(from, value)| json!({"from": from, "value": value}));
    let sharegpt = json!({"system": "s", "conversations": turns});
    let in_a_cell =
        format!("id,messages\n1,\"{}\"\n", expected["messages"].to_string().replace('"', "\"\""));
    for (name, content) in [
        ("alpaca.json", format!("{:#}", json!([alpaca]))),
        ("array-misnamed.jsonl", json!([sharegpt]).to_string()),
        ("lines-misnamed.json", format!("\u{feff}{expected}\r\n\r\n")),
        ("pretty.jsonl", format!("{expected:#}")),
        ("fenced.json", format!("```json\n{:#}\n```\n", json!([alpaca]))),
        ("fenced.csv", format!("```csv\n{in_a_cell}```")),
        ("wrapped.json", format!("{:#}", json!({"version": 1, "data": [alpaca]}))),
        ("cell.csv", in_a_cell),
        (
            "pandas.csv",
            format!(",messages\n0,\"{}\"\n", expected["messages"].to_string().replace('"', "'")),
        ),
        ("python.jsonl", alpaca.to_string().replace('}', ", \"tools\": NaN}")),
    ] {
        assert_eq!(succeeded(inspect(name, content, &[]))["examples"], json!([expected]), "{name}");
    }
}

#[test]
fn case_06_tables_are_read_as_spreadsheets_save_them() {
    let expected = json!([
        chat(&[("user", "你好,世界"), ("assistant", "第一行\n第二行")]),
        chat(&[("user", "再见"), ("assistant", "好")])
    ]);
    let csv = "Question ,ANSWER\r\n\"你好,世界\",\"第一行\r\n第二行\"\r\n,\r\n再见,好\r\n";
    let utf16: Vec<u8> = "\u{feff}问题\t回答\n你好,世界\t\"第一行\n第二行\"\n再见\t好"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, content) in [
        ("plain.csv", csv.as_bytes()),
        ("gbk.csv", &encoding_rs::GBK.encode(csv).0),
        ("utf16.txt", &utf16),
        (
            "dated.csv",
            "Log, May\nid,question,answer\n1,\"你好,世界\",\"第一行\n第二行\"\n2,再见,好\nTotal"
                .as_bytes(),
        ),
        ("titled.csv", "My data\n\nleft;right\n你好,世界;\"第一行\n第二行\"\n再见;好\n".as_bytes()),
    ] {
        assert_eq!(succeeded(inspect(name, content, &[]))["examples"], expected, "{name}");
    }
}

#[test]
fn case_06_a_cover_sheet_is_passed_over_and_a_formulas_error_is_no_reply() {
    let mut book = rust_xlsxwriter::Workbook::new();
    book.add_worksheet().set_name("Cover").unwrap().write(0, 0, "Our export").unwrap();
    book.add_worksheet()
        .write_row_matrix(0, 0, [["ｑｕｅｓｔｉｏｎ", "answer"], ["q", "a"], ["r", "#REF!"]])
        .unwrap();
    let report = succeeded(inspect("a.xlsx", book.save_to_buffer().unwrap(), &[]));
    assert_eq!(
        (&report["examples"], &report["skipped"][0]["line"]),
        (&json!([chat(&[("user", "q"), ("assistant", "a")])]), &json!(3))
    );
    let warnings = report["warnings"].as_array().unwrap();
    assert!(matches!(warnings.as_slice(), [only] if only.to_string().contains("Cover")));
}

#[test]
fn case_06_merged_cells_count_for_each_row() {
    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book
        .add_worksheet()
        .write_row_matrix(0, 0, [["question", "answer"], ["", "a"], ["", "b"], ["r", "c"]])
        .unwrap();
    sheet.merge_range(1, 0, 2, 0, "q", &Default::default()).unwrap();
    let expected = [("q", "a"), ("q", "b"), ("r", "c")]
        .map(|(asked, reply)| chat(&[("user", asked), ("assistant", reply)]));
    assert_eq!(
        succeeded(inspect("a.xlsx", book.save_to_buffer().unwrap(), &[]))["examples"],
        json!(expected)
    );
}

#[test]
fn a_legacy_encoding_is_read_and_named() {
    for (name, question, answer) in [
        ("windows-1252", "It’s the best café in town", "Too dear at £5"),
        ("windows-1252", "cafés", "résumés"),
        ("windows-1252", "Grüße aus München", "schön"),
        ("windows-1251", "Как дела", "Всё хорошо"),
        ("Shift_JIS", "この商品はどうですか", "とても使いやすいです"),
        ("Big5", "這個商品怎麼樣", "非常好用，我很喜歡"),
        ("GBK", "这个商品怎么样", "非常好用，我很喜欢"),
        ("GBK", "男", "女"),
        ("GBK", "你好", "hello"),
        ("UTF-8", "café", "你好"),
    ] {
        let encoding = encoding_rs::Encoding::for_label(name.as_bytes()).unwrap();
        for rows in [1, 100] {
            let csv = format!("question,answer\n{}", format!("{question},{answer}\n").repeat(rows));
            let report = succeeded(inspect("a.csv", encoding.encode(&csv).0, &[]));
            assert_eq!(report["examples"][0], chat(&[("user", question), ("assistant", answer)]));
            assert_eq!(report["encoding"], name);
        }
    }
}

#[test]
fn one_damaged_row_does_not_change_a_files_encoding() {
    for (encoding, text, rows) in
        [(encoding_rs::UTF_8, "café", 1), (encoding_rs::GBK, "这个商品怎么样", 20)]
    {
        let csv = format!("question,answer\n{}", format!("{text},a\n").repeat(rows));
        let report =
            succeeded(inspect("a.csv", [&*encoding.encode(&csv).0, b"q,\xff\n"].concat(), &[]));
        assert_eq!(report["encoding"], encoding.name());
        assert_eq!(report["examples"][0]["messages"][0]["content"], text);
        assert_eq!(report["skipped"][0]["line"], rows + 2);
    }
}

#[test]
fn case_05_no_part_of_a_chat_is_lost_in_silence() {
    let plain = chat(&[("user", "q"), ("assistant", "a")]);
    let lines = format!("{0}\n{0}\n", plain["messages"]);
    assert_eq!(succeeded(inspect("a.jsonl", lines, &[]))["examples"], json!([plain, plain]));
    let picked = inspect("a.csv", "instruction,output\nq,a\n", &["--text-column", "output"]);
    assert_eq!(succeeded(picked)["examples"], json!([plain]));

    let late = format!(
        "{}{}",
        "{\"instruction\": \"\"}\n".repeat(1000).replacen('}', ", \"output\": \"\"}", 1),
        json!({"instruction": "q", "input": "i", "output": "a"})
    );
    assert_eq!(
        succeeded(inspect("a.jsonl", late, &[]))["examples"],
        json!([chat(&[("user", "q\ni"), ("assistant", "a")])])
    );

    let rows = [
        json!({"prompt": "q", "response": plain["messages"].to_string()}),
        json!({"prompt": "q", "response": [
            {"role": "assistant", "function_call": {"name": "f", "parameters": {"x": 1}}},
        ]}),
        json!({"prompt": "q", "response": [
            {"role": "assistant", "content": "wrong", "weight": 0},
        ]}),
    ];
    let report =
        succeeded(inspect("a.json", format!("{{\"rows\": {}, \"more\": []}}", json!(rows)), &[]));
    assert_eq!(report["examples"][0]["messages"][1]["content"], rows[0]["response"]);
    assert_eq!(
        report["examples"][1]["messages"][1]["tool_calls"][0]["function"],
        json!({"name": "f", "arguments": {"x": 1}})
    );
    assert_mentions(&report["skipped"].to_string(), &["weight 0", "The content after the list"]);
    assert_mentions(
        &refused(inspect("a.csv", "instruction,output,kto_tag\nq,a,false\n", &[])),
        &["llm-kto"],
    );
}

#[test]
fn detection_never_drops_a_column_in_silence() {
    let asked = |prompt| json!([chat(&[("user", prompt), ("assistant", "b")])]);
    for (header, row, expected, warned) in [
        ("content,summary", "a,b", asked("a"), true),
        ("id,prompt,text", "1,a,b", asked("a"), true),
        ("answer,title", "b,a", asked("a"), true),
        ("instruction,context,response,category", "a,c,b,d", asked("a\nc"), true),
        ("instruction,context,response", "a,c,b", asked("a\nc"), false),
        ("question,hint,answer", "a,c,b", asked("a"), true),
        ("id,text", "1,a", json!([{"text": "a"}]), true),
    ] {
        let report = succeeded(inspect("a.csv", format!("{header}\n{row}\n"), &[]));
        assert_eq!(
            (&report["examples"], report["warnings"] != json!([])),
            (&expected, warned),
            "{header}"
        );
    }
}

#[test]
fn quotation_marks_never_swallow_a_row() {
    let report = succeeded(inspect(
        "a.csv",
        "prompt,reply\r\n\"Hi\" she said, \"a \"\"b\"\"\"\r\n\r\nx,y,z\r\n",
        &[],
    ));
    assert_eq!(
        report["examples"],
        json!([chat(&[("user", "\"Hi\" she said"), ("assistant", "a \"b\"")])])
    );
    assert_eq!(report["skipped"][0]["line"], 4);
    for unclosed in [
        "prompt,reply\nq,\"a\nq,b\n",
        "prompt,reply\nq,\"a\nq,\"b\"\n",
        "prompt\treply\n\"q\ta\nq\tb\n6 ft 2\"\tc\n",
    ] {
        assert_mentions(&refused(inspect("a.csv", unclosed, &[])), &["Line 2", "quotation mark"]);
    }
    assert_mentions(
        &refused(inspect("a.csv", "text\nhello, world\nfoo, bar\n", &[])),
        &["Line 2", "quotation marks"],
    );
    assert_mentions(
        &refused(inspect("a.csv", "messages\n\"[{'role': 'user'\"\n", &[])),
        &["Line 2", "must be a list"],
    );
}

#[test]
fn case_05_a_bad_row_is_named_by_line_and_field() {
    let rows = [
        chat(&[("user", "q"), ("assistant", "a")]),
        chat(&[("user", "q"), ("asistant", "a")]),
        json!({"messages": [
            {"role": "user", "content": "q"}, {"role": "assistant", "content": {"a": 1}},
        ]}),
    ];
    let report = succeeded(inspect(
        "rows.jsonl",
        rows.map(|row| format!("{row}\n")).concat() + "{\"messages\": [",
        &[],
    ));
    assert_eq!(report["rows"], 1);
    let reasons = [
        &["messages[1].role", "asistant", "assistant, gpt"][..],
        &["messages[1].content", "must be text"],
        &["cut off"],
    ];
    for (index, parts) in reasons.into_iter().enumerate() {
        assert_eq!(report["skipped"][index]["line"], index + 2);
        assert_mentions(report["skipped"][index]["reason"].as_str().unwrap(), parts);
    }
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let refusal = |name, content: &[u8], flags| refused(inspect(name, content, flags));
    assert_mentions(&refusal("a.csv", b"x,y,z\n1,2,3\n", &[]), &["x, y, z", "prompt_text_column"]);
    assert_mentions(&refusal("a.csv", b"x,y\n1,2\n", &["--text-column", "w"]), &["“w”", "x, y"]);
    for binary in [&b"\x7fELF\x02\x01\x01\0\0\0\0"[..], b"\x89\x03\xf1\x1a\x9c\x05\xe0\x11"] {
        assert_mentions(&refusal("a.csv", binary, &[]), &["binary", "UTF-8"]);
    }
    assert_mentions(
        &refusal("a.json", b"[\n{\"text\": \"a\"},\n{\"text\": \"b", &[]),
        &["Line 3", "ends before"],
    );
    assert_mentions(&refusal("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", &[]), &["old", "xlsx"]);
    assert_mentions(&refusal("a.csv", b"", &[]), &["no rows"]);
}

#[test]
fn a_lone_cr_ends_a_line() {
    let sandbox = Sandbox::new();
    sandbox.write("mac.csv", "prompt,response\ra,\"b\nc\"\rd,e\r");
    sandbox.write("mac.txt", "one\rtwo\r");
    for (file, task) in [("mac.csv", "llm-sft"), ("mac.txt", "llm-pretrain")] {
        assert_eq!(succeeded(sandbox.inspect(file, task, &[]))["rows"], 2);
    }
}

#[test]
fn case_06_the_preview_and_the_trainer_agree_on_a_ragged_file() {
    let sandbox = Sandbox::new();
    let rows = [r#""text""#, "42", "1.50", "123456789012345678901234567890", "{}"]
        .map(|reply| format!(r#"{{"prompt": "q", "response": {reply}}}"#));
    let long = json!({"prompt": "x".repeat(99), "response": "cut away"});
    let content = format!("\u{feff}{}\n{long}\n{{\"prompt\": \"q", rows.join("\n"));
    let flags =
        ["--model", tiny_model().to_str().unwrap(), "--max-length", "64"].map(str::to_owned);
    let report =
        sandbox.report("data.json", content, "llm-sft", &flags.each_ref().map(|flag| &**flag));
    let replies = Vec::from_iter(
        report["examples"].as_array().unwrap().iter().map(|chat| &chat["messages"][1]["content"]),
    );
    assert_eq!(json!(replies), json!(["text", "42", "1.50", "123456789012345678901234567890"]));

    let run = sandbox.train("run", json!({"data_path": "data.json", "max_length": 64}));
    assert_eq!(run.events("plan")[0]["train_rows"], report["rows"]);
    let skipped = report["skipped"].as_array().unwrap();
    assert_eq!(json!(Vec::from_iter(skipped.iter().map(|row| &row["line"]))), json!([5, 6, 7]));
    for row in skipped {
        assert_mentions(
            &run.warnings(),
            &[&format!("Line {}: {}", row["line"], row["reason"].as_str().unwrap())],
        );
    }
}

#[test]
fn a_byte_that_the_encoding_lacks_skips_its_row_and_is_never_patched() {
    let gbk = |text| encoding_rs::GBK.encode(text).0.into_owned();
    let content =
        [gbk(&*format!("问题,回答\n{}", "你好,世界\n".repeat(150_000))), b"a,\xff\n".to_vec()]
            .concat();
    let report = succeeded(inspect("gbk.csv", content, &[]));
    assert_eq!(
        (&report["rows"], &report["skipped"][0]["line"]),
        (&json!(150_000), &json!(150_002))
    );
}

#[test]
fn a_workbook_reads_as_its_sheet_looks() {
    use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Blank").unwrap();
    let sheet = book.add_worksheet().set_name("Data").unwrap();
    sheet
        .write(0, 1, "Quarterly questions")
        .unwrap()
        .write_row(2, 1, ["Prompt", "Response "])
        .unwrap();
    let date = ExcelDateTime::from_ymd(2024, 2, 1).unwrap();
    sheet
        .write(3, 1, 7)
        .unwrap()
        .write_with_format(3, 2, &date, &Format::new().set_num_format("dd/mm/yy"))
        .unwrap();
    sheet
        .write(5, 1, "a\r\nb")
        .unwrap()
        .write(5, 2, 0.1 + 0.2)
        .unwrap()
        .write(6, 1, "unanswered")
        .unwrap();
    book.add_worksheet().set_name("Notes").unwrap().write(0, 0, "x").unwrap();

    let report = succeeded(inspect("book.xlsx", book.save_to_buffer().unwrap(), &[]));
    let expected =
        [[("user", "7"), ("assistant", "01/02/24")], [("user", "a\nb"), ("assistant", "0.3")]];
    assert_eq!(
        (&report["examples"], &report["skipped"][0]["line"]),
        (&json!(expected.map(|turns| chat(&turns))), &json!(7))
    );
    assert_mentions(&report["warnings"].to_string(), &["“Data”", "not: Notes"]);
}
