//! Data files, through `nibble data inspect`.

use rand::RngExt;
use serde_json::{Value, json};

use crate::support::*;

fn inspect(name: &str, content: impl AsRef<[u8]>, flags: &[&str]) -> std::process::Output {
    let sandbox = Sandbox::new();
    sandbox.write(name, content);
    sandbox.nibble(&["data", "inspect", name, "--task", "llm-sft"]).args(flags).output().unwrap()
}

fn chat(turns: &[(&str, &str)]) -> Value {
    json!({"messages": turns.iter().map(|(role, content)| json!({"role": role, "content": content})).collect::<Vec<_>>()})
}

#[test]
fn every_layout_gives_the_same_chat() {
    let expected =
        chat(&[("system", "s"), ("user", "q1"), ("assistant", "a1"), ("user", "q2\nmore"), ("assistant", "42")]);
    let alpaca = json!({"system": "s", "history": [["q1", "a1"]], "instruction": "q2", "input": "more", "output": 42});
    let turns = [("human", "q1"), ("gpt", "a1"), ("human", "q2\nmore"), ("gpt", "42")];
    let sharegpt =
        json!({"system": "s", "conversations": turns.map(|(from, value)| json!({"from": from, "value": value}))});
    let in_a_cell = format!("id,messages\n1,\"{}\"\n", expected["messages"].to_string().replace('"', "\"\""));
    for (name, content) in [
        ("alpaca.json", format!("{:#}", json!([alpaca]))),
        ("array-misnamed.jsonl", json!([sharegpt]).to_string()),
        ("lines-misnamed.json", format!("\u{feff}{expected}\r\n\r\n")),
        ("pretty.jsonl", format!("{expected:#}")),
        ("cell.csv", in_a_cell),
    ] {
        assert_eq!(succeeded(inspect(name, content, &[]))["examples"], json!([expected]), "{name}");
    }
}

#[test]
fn tables_are_read_as_spreadsheets_save_them() {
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
        ("titled.csv", "My data\n\nleft;right\n你好,世界;\"第一行\n第二行\"\n再见;好\n".as_bytes()),
    ] {
        assert_eq!(succeeded(inspect(name, content, &[]))["examples"], expected, "{name}");
    }
}

#[test]
fn detection_never_drops_a_column_in_silence() {
    let asked = |prompt| json!([chat(&[("user", prompt), ("assistant", "b")])]);
    for (header, row, expected, warned) in [
        ("content,summary", "a,b", asked("a"), true),
        ("id,prompt,text", "1,a,b", asked("a"), true),
        ("answer,title", "b,a", asked("a"), true),
        ("instruction,context,response,category", "a,c,b,d", asked("a\nc"), false),
        ("question,hint,answer", "a,c,b", asked("a"), true),
        ("id,text", "1,a", json!([{"text": "a"}]), false),
    ] {
        let report = succeeded(inspect("a.csv", format!("{header}\n{row}\n"), &[]));
        assert_eq!((&report["examples"], report["warnings"] != json!([])), (&expected, warned), "{header}");
    }
}

#[test]
fn quotation_marks_never_swallow_a_row() {
    let report = succeeded(inspect("a.csv", "prompt,reply\r\n\"Hi\" she said, \"a \"\"b\"\"\"\r\n\r\nx,y,z\r\n", &[]));
    assert_eq!(report["examples"], json!([chat(&[("user", "\"Hi\" she said"), ("assistant", "a \"b\"")])]));
    assert_eq!(report["skipped"][0]["line"], 4);
    for unclosed in ["prompt,reply\nq,\"a\nq,b\n", "prompt,reply\nq,\"a\nq,\"b\"\n"] {
        assert_mentions(&refused(inspect("a.csv", unclosed, &[])), &["Line 2", "quotation mark"]);
    }
    assert_mentions(&refused(inspect("a.csv", "text\nhello, world\nfoo, bar\n", &[])), &["Line 2", "quotation marks"]);
    assert_eq!(succeeded(inspect("a.csv", "messages\n\"[{'role': 'user'}]\"\n", &[]))["skipped_rows"], 1);
}

#[test]
fn a_bad_row_is_named_by_line_and_field() {
    let rows = [
        chat(&[("user", "q"), ("assistant", "a")]),
        chat(&[("user", "q"), ("asistant", "a")]),
        json!({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": {"a": 1}}]}),
    ];
    let report =
        succeeded(inspect("rows.jsonl", rows.map(|row| format!("{row}\n")).concat() + "{\"messages\": [", &[]));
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
    assert_mentions(&refusal("a.csv", b"prompt,reply\ncaf\xe9s,r\xe9sum\xe9s\n", &[]), &["UTF-8"]);
    assert_mentions(&refusal("a.json", b"[\n{\"text\": \"a\"},\n{\"text\": \"b", &[]), &["Line 3", "ends before"]);
    assert_mentions(&refusal("a.csv", b"", &[]), &["no rows"]);
}

#[test]
fn a_corrupted_file_never_panics() {
    let sandbox = Sandbox::new();
    let row = chat(&[("user", "问\"题"), ("assistant", "a")]);
    let seeds =
        [format!("{:#}", json!([row, row])), format!("{row}\n{row}\n"), "prompt,reply\n\"问,题\",a\nb,c\n".to_owned()];
    let mut stream = nibble::random::stream(0, "corruption", 0);
    let mut readable = 0;
    for round in 0..1500 {
        let mut bytes = seeds[round % 3].clone().into_bytes();
        for _ in 0..stream.random_range(1..4) {
            let at = stream.random_range(0..bytes.len());
            bytes[at] = if stream.random() { stream.random() } else { b"[]{}\",\\\n"[stream.random_range(0..8)] };
        }
        let mut params = nibble::params::Params::default();
        params.data.data_path = sandbox.write(["a.json", "a.csv"][round % 2], bytes).display().to_string();
        let source = nibble::dataset::Sources::find(&params.data).unwrap().train;
        let rows =
            nibble::dataset::Dataset::open(&source, &params).map_or(0, |dataset| dataset.examples.take(100).count());
        assert!(rows < 100, "the reader does not end in round {round}");
        readable += usize::from(rows > 0);
    }
    assert!(readable > 300, "{readable}");
}

#[test]
fn a_lone_cr_ends_a_line() {
    let sandbox = Sandbox::new();
    sandbox.write("mac.csv", "prompt,response\ra,\"b\nc\"\rd,e\r");
    sandbox.write("mac.txt", "one\rtwo\r");
    for (file, task) in [("mac.csv", "llm-sft"), ("mac.txt", "llm-pretrain")] {
        assert_eq!(succeeded(sandbox.nibble(&["data", "inspect", file, "--task", task]).output().unwrap())["rows"], 2);
    }
}
