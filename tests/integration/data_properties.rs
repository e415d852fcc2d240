//! Reads seeded random tables in every format and encoding, both whole and corrupted.

use nibble::data::{Dataset, Sources};
use nibble::params::{Params, Task};
use nibble::plan::preview::{Depth, Previews};
use parquet::basic::Compression;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::*;

const PIECES: &[&str] = &[
    "word",
    "Two words",
    "中文",
    "问答，标点",
    "é",
    "😀",
    ",",
    ";",
    "\t",
    "|",
    "\"",
    "\"\"",
    "'",
    "\n",
    "\n\n",
    " ",
    "\\",
    "\\n",
    "[1, 2]",
    "{",
    "007",
    "1.50",
    "=1+1",
    "<b>",
    "null",
];
const FORMATS: usize = 11;

fn table(stream: &mut ChaCha8Rng) -> Vec<Vec<String>> {
    let rows = stream.random_range(3..12);
    let mut cell = || loop {
        let cell = String::from_iter(
            (0..stream.random_range(1..6)).map(|_| *PIECES.choose(stream).unwrap()),
        );
        if !cell.trim().is_empty() {
            return cell;
        }
    };
    // The fixed rows hold enough Chinese for the encoding to be detected.
    let fixed = [["source", "target"], ["这是第一行的原文", "这是第一行的译文"]]
        .map(|row| row.map(str::to_owned).to_vec());
    fixed.into_iter().chain((0..rows).map(|_| vec![cell(), cell()])).collect()
}

fn csv(rows: &[Vec<String>], separator: &str, stream: &mut ChaCha8Rng) -> String {
    let quotes_all = stream.random();
    let end = *["\n", "\r\n"].choose(stream).unwrap();
    let cell = |cell: &String| match quotes_all
        || cell.contains(separator)
        || cell.contains(['"', '\n'])
    {
        true => format!("\"{}\"", cell.replace('"', "\"\"")),
        false => cell.clone(),
    };
    let mut text =
        if stream.random_ratio(1, 4) { format!("A title{end}{end}") } else { String::new() };
    for (at, row) in rows.iter().enumerate() {
        let shout = |name: &String| format!("{} ", name.to_uppercase());
        let row =
            if at == 0 && stream.random() { row.iter().map(shout).collect() } else { row.clone() };
        text += &(Vec::from_iter(row.iter().map(cell)).join(separator) + end);
        text += [&format!("{separator}{end}"), end, "", "", ""].choose(stream).unwrap();
    }
    text
}

fn encode(text: String, stream: &mut ChaCha8Rng) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match stream.random_range(0..6) {
        0 => marked.into_bytes(),
        1 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        2 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        3 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        4 => encoding_rs::GB18030.encode(&text).0.into_owned(),
        _ => text.into_bytes(),
    }
}

fn objects(rows: &[Vec<String>]) -> Vec<Value> {
    rows[1..].iter().map(|row| json!({"source": row[0], "target": row[1]})).collect()
}

/// Returns a file's name and content, which may be zipped or gzipped.
fn file(rows: &[Vec<String>], format: usize, stream: &mut ChaCha8Rng) -> (String, Vec<u8>) {
    let (extension, text) = match format {
        0..4 => {
            (["csv", "csv", "tsv", "txt"][format], csv(rows, [",", ";", "\t", "|"][format], stream))
        }
        4 => ("jsonl", String::from_iter(objects(rows).iter().map(|row| format!("{row}\n")))),
        5 => ("json", format!("{:#}", json!(objects(rows)))),
        6 => ("jsonl", json!(objects(rows)).to_string()),
        7 => ("xlsx", String::new()),
        8 | 9 => ("parquet", String::new()),
        _ => ("arrow", String::new()),
    };
    let codecs = [
        Compression::SNAPPY,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
        Compression::LZ4_RAW,
    ];
    let bytes = match format {
        7 => tables::xlsx(rows),
        8 => tables::parquet(rows, Compression::UNCOMPRESSED),
        9 => tables::parquet(rows, *codecs.choose(stream).unwrap()),
        10 => {
            let column =
                |at: usize| (&*rows[0][at], tables::strings(rows[1..].iter().map(|row| &row[at])));
            tables::arrow(vec![column(0), column(1)], json!({}), stream.random())
        }
        _ => encode(text, stream),
    };
    let name = format!("table.{extension}");
    match stream.random_range(0..6) {
        0 => ("table.zip".to_owned(), zip_of([(name, bytes)])),
        1 if format < 7 => (name + ".gz", tables::gzip(&bytes)),
        _ => (name, bytes),
    }
}

fn params(sandbox: &Sandbox, (name, bytes): (String, Vec<u8>), task: Task) -> Params {
    let mut params = Params::default();
    (params.job.task, params.data.data_path) =
        (task, sandbox.write(&name, bytes).to_str().unwrap().into());
    params
}

#[test]
fn a_random_table_reads_back_equal_from_every_format_separator_and_encoding() {
    let sandbox = Sandbox::new();
    for round in 0..60 * FORMATS {
        let stream = &mut nibble::util::random::stream(0, "tables", round as u64);
        let rows = table(stream);
        let params = params(&sandbox, file(&rows, round % FORMATS, stream), Task::Seq2seq);
        let dataset = Dataset::open(&Sources::of_job(&params).unwrap().train, &params);
        let examples = dataset.unwrap_or_else(|error| panic!("round {round}: {error}")).examples;
        let read = Vec::from_iter(examples.map(|row| json!(row.and_then(|row| row.content))));
        assert_eq!(
            read,
            Vec::from_iter(objects(&rows).into_iter().map(|row| json!({"Ok": row}))),
            "round {round}"
        );
    }
}

#[test]
fn random_corruption_never_panics() {
    let sandbox = Sandbox::new();
    let chat = concat!(
        r#"{"messages": [{"role": "user", "content": "问"}, "#,
        r#"{"role": "assistant", "tool_calls": [{"name": "f"}]}]}"#
    );
    let others = [
        ("a.jsonl", Task::LlmSft, format!("{chat}\n{chat}\n").into_bytes()),
        ("a.conll", Task::TokenClassification, "北\tB-X\n京\tI-X\n\nb O\n".into()),
        (
            "a.csv",
            Task::ExtractiveQa,
            "context;question;answers\n北京;q;{'text': ['京'], 'answer_start': [1]}\n".into(),
        ),
        ("a.csv", Task::Tabular, "id;x;y\n1;1.234,5;2,5\n2;−7%;1 000\n".into()),
        ("a.txt", Task::LlmPretrain, "第一行\n\nsecond\r\n".into()),
        (
            "a.parquet",
            Task::ImageClassification,
            std::fs::read(fixture("pictures.parquet")).unwrap(),
        ),
        (
            "a.zip",
            Task::ImageClassification,
            zip_of([("a/0.png".into(), png(0, 0)), ("b/0.png".into(), png(1, 0))]),
        ),
    ];
    let mut read = 0;
    let mut refused = 0;
    for round in 0..3000 {
        let stream = &mut nibble::util::random::stream(0, "corruption", round as u64);
        let ((name, mut bytes), task) = match others.get(round % (FORMATS + others.len())) {
            Some((name, task, bytes)) => ((name.to_string(), bytes.clone()), *task),
            None => {
                (file(&table(stream), round % FORMATS, stream), *Task::ALL.choose(stream).unwrap())
            }
        };
        for _ in 0..stream.random_range(1..4) {
            let at = stream.random_range(0..bytes.len());
            let mark = *b"[]{}\"',\\\n\0\xff".choose(stream).unwrap();
            match stream.random_range(0..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes.insert(at, mark),
                2..5 => bytes[at] = mark,
                _ => bytes[at] = stream.random(),
            }
        }
        match Previews::new(&params(&sandbox, (name, bytes), task), Depth::Whole, &|| Ok(())) {
            Ok(_) => read += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(read > 500 && refused > 500, "{read} {refused}");
}
