//! Mocks the Hub's dataset routes: `/api/datasets/ID/revision/REVISION`,
//! `/api/datasets/ID/tree/COMMIT` and `/datasets/ID/resolve/COMMIT/PATH`.
//!
//! Only `org/large` has a tree, of two entries on each page, and its `siblings` are cut short.

use std::io::Write;
use std::net::TcpStream;

use parquet::basic::Compression;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::hub::COMMIT;
use super::{StandIn, png, tables, text};

pub fn start() -> StandIn {
    StandIn::start(answer)
}

/// Returns a dataset's files, or `None` if there is no such dataset.
fn files(name: &str, is_converted: bool) -> Option<Vec<(&'static str, Vec<u8>)>> {
    let sums = |reply| tables::parquet(&tables::sums(reply), Compression::SNAPPY);
    Some(match (name, is_converted) {
        ("sums", _) => vec![
            ("README.md", b"Sums".into()),
            ("data/train-00000-of-00002.parquet", sums("first")),
            ("data/train-00001-of-00002.parquet", sums("second")),
            ("data/validation-00000-of-00001.parquet", sums("held out")),
        ],
        ("configs", _) => vec![
            ("en/train.parquet", sums("two")),
            ("中 文/train.csv", "问题,回答\n1+1,二\n".into()),
        ],
        ("script", false) => vec![("script.py", b"raise SystemExit".into())],
        ("script", true) => vec![("default/train/0000.parquet", sums("converted"))],
        ("large", _) => {
            let names =
                ["train/0.parquet", "train/1.parquet", "train/2.parquet", "train/3.parquet"];
            names.map(|name| (name, sums(name))).into()
        }
        ("pictures", _) => {
            let names = ["red/0.png", "green/1.png", "red/2.png", "green/3.png"];
            names.into_iter().zip(0..).map(|(name, at)| (name, png(at % 2, at as u8))).collect()
        }
        ("questions", _) => {
            let row = |image| json!({"image": image, "question": "Colour?", "answer": "Red"});
            let rows = format!("{}\n{}\n", row("2.png"), row("3.png"));
            vec![("train.jsonl", rows.into()), ("2.png", png(0, 2)), ("3.png", png(0, 3))]
        }
        ("card", _) => vec![
            ("README.md", b"---\nconfigs:\n- config_name: a\n  data_files:\n  - {split: train, path: data/x*}\n  - {split: test, path: data/y*}\n---\n".into()),
            ("data/x.parquet", sums("seen")),
            ("data/y.parquet", sums("unseen")),
        ],
        _ => return None,
    })
}

pub fn answer(mut stream: TcpStream, request: &str, url: &str) -> std::io::Result<()> {
    let path = Vec::from_iter(request.split(' ').nth(1).unwrap().splitn(7, '/'));
    let error = |status, code: &str| (status, format!("X-Error-Code: {code}\r\n"), Vec::new());
    let (status, headers, body) = match path[1..] {
        ["api", "datasets", "org", name, "revision", revision] => {
            match files(name, revision == "refs%2Fconvert%2Fparquet") {
                Some(mut files) => {
                    files.truncate(if name == "large" { 1 } else { usize::MAX });
                    let siblings =
                        Vec::from_iter(files.iter().map(|(name, _)| json!({"rfilename": name})));
                    (
                        200,
                        String::new(),
                        json!({"id": format!("org/{name}"), "sha": COMMIT, "siblings": siblings})
                            .to_string()
                            .into(),
                    )
                }
                None => error(401, "RepoNotFound"),
            }
        }
        ["api", "datasets", "org", "large", "tree", tail] if tail.contains("recursive=true") => {
            let start = tail.split_once("cursor=").map_or(0, |(_, at)| at.parse().unwrap());
            let mut entries = vec![json!({"type": "directory", "path": "train"})];
            let files = files("large", false).unwrap();
            entries.extend(files.iter().map(|(name, _)| json!({"type": "file", "path": name})));
            let end = entries.len().min(start + 2);
            // A mirror passes on the Hub's links, which name another host.
            let next = format!(
                "Link: <{}/upstream/tree?recursive=true&cursor={end}>; rel=\"next\"\r\n",
                url.replace("127.0.0.1", "localhost")
            );
            let headers = if end < entries.len() { next } else { String::new() };
            (200, headers, json!(entries[start..end]).to_string().into())
        }
        ["datasets", "org", name, "resolve", COMMIT, wanted] => {
            let wanted = text(&Vec::from_iter(percent_encoding::percent_decode_str(wanted)));
            let (_, content) =
                files(name, true).unwrap().into_iter().find(|(name, _)| *name == wanted).unwrap();
            let hash = nibble::io::files::hex(Sha256::new().chain_update(&content));
            (200, format!("ETag: \"{hash}\"\r\nX-Repo-Commit: {COMMIT}\r\n"), content)
        }
        _ => error(404, "EntryNotFound"),
    };
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    )?;
    stream.write_all(if request.starts_with("HEAD") { &[] } else { &body })
}
