//! Tests the limits on data. Each input passes with its limit raised, and with the limit lowered is
//! refused by an error that names it.

use parquet::basic::Compression;
use serde_json::json;

use crate::support::*;

#[test]
fn each_limit_is_named_when_a_file_is_past_it() {
    let sandbox = Sandbox::new();
    let long = "x".repeat(5000);
    let (csv, object) =
        (format!("prompt,response\nq,{long}\n"), json!({"prompt": "q", "response": long}));
    let nested = json!({"prompt": "q", "response": "a", "extra": [[[{"deep": []}]]]}).to_string();
    let zipped =
        zip_of([("a.csv".to_owned(), csv.clone().into()), ("b.png".to_owned(), png(0, 0))]);
    let parquet = tables::parquet(&tables::sums(&long), Compression::SNAPPY);
    let (size, row) = ("--max-unpacked-size=4kB", "--max-row-size=4kB");
    let cases: [(&str, Vec<u8>, &str); 13] = [
        ("a.zip", zipped.clone(), size),
        ("a.zip", zipped, "--max-entries=1"),
        ("a.csv.gz", tables::gzip(csv.as_bytes()), size),
        ("a.xlsx", tables::xlsx(&tables::sums(&long)), size),
        ("a.xlsx", tables::xlsx(&tables::sums(&long)), row),
        ("a.parquet", parquet.clone(), size),
        ("a.parquet", parquet, row),
        ("a.csv", csv.into(), row),
        ("a.csv", format!("prompt,response\nq,\"{}\"", "x\n".repeat(2500)).into(), row),
        ("a.json", json!([object]).to_string().into(), row),
        ("a.jsonl", object.to_string().into(), row),
        ("a.jsonl", nested.into(), "--max-nesting=4"),
        ("a.tsv", "image\tcaption\nb.png\tc\n".into(), "--max-image-pixels=319"),
    ];
    sandbox.write("b.png", png(0, 0));
    for (name, content, limit) in cases {
        let task = if name == "a.tsv" { "vlm" } else { "llm-sft" };
        assert_eq!(sandbox.report(name, content, task, &[])["skipped_rows"], 0, "{name}");
        assert_mentions(
            &refused(sandbox.inspect(name, task, &[limit])),
            &[limit.split_once('=').unwrap().0],
        );
    }
    assert_mentions(
        &refused(sandbox.inspect(".", "llm-sft", &["--max-entries=3"])),
        &["more than 3 files"],
    );
    sandbox
        .write("deep.jsonl", format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000)));
    assert_mentions(
        &refused(sandbox.inspect("deep.jsonl", "llm-sft", &[])),
        &["Line 1", "32 deep"],
    );
}

#[test]
fn a_zip_may_neither_point_outside_nor_hold_more_than_it_states() {
    let sandbox = Sandbox::new();
    let rows = format!("prompt,response\n{}", "q,a\n".repeat(1000)).into_bytes();
    sandbox.write("in/escaping.zip", zip_of([("../train.csv".to_owned(), rows.clone())]));
    assert_mentions(
        &refused(sandbox.inspect("in/escaping.zip", "llm-sft", &[])),
        &["points outside", "../train.csv"],
    );

    let (mut zip, size) =
        (zip_of([("train.csv".to_owned(), rows.clone())]), (rows.len() as u32).to_le_bytes());
    while let Some(at) = zip.windows(4).position(|bytes| bytes == size) {
        zip[at..at + 4].copy_from_slice(&20_u32.to_le_bytes());
    }
    sandbox.write("lying.zip", zip);
    assert_mentions(
        &refused(sandbox.inspect("lying.zip", "llm-sft", &["--max-unpacked-size=100"])),
        &["Check the file"],
    );
}

#[test]
fn a_servers_limits_hold_for_its_uploads_and_its_trainers() {
    let sandbox = Sandbox::new();
    let server =
        Server::with_arguments(&sandbox, &["--max-upload-size", "1KiB", "--max-row-size", "6MB"]);
    assert_eq!(server.upload("/api/v1/datasets", "fits.csv", &"x".repeat(1024)).status, 201);
    let reply = server.upload("/api/v1/datasets?lang=zh", "large.csv", &"x".repeat(1025));
    assert_eq!((reply.status, &reply.json()["code"]), (413, &json!("limit-upload")));
    assert_eq!(
        std::fs::read_dir(sandbox.path("server/datasets")).unwrap().count(),
        1,
        "nothing is left of it"
    );

    // This data exceeds the default limit, so it trains only if the trainer gets the raised one.
    sandbox.write_rows(
        "data.jsonl",
        [json!({"prompt": "q", "response": "a", "source": "x".repeat(5_000_000)})],
    );
    server.wait_until(server.submit(&sandbox.job(json!({}))), "succeeded");
}
