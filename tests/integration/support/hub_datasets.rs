//! Mocks the Hub's dataset routes: `/api/datasets/ID/revision/REVISION` and
//! `/datasets/ID/resolve/COMMIT/PATH`.

use std::io::Write;
use std::net::TcpStream;

use parquet::basic::Compression;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::hub::COMMIT;
use super::{StandIn, tables, text};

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
        _ => return None,
    })
}

fn answer(mut stream: TcpStream, request: &str, _: &str) -> std::io::Result<()> {
    let path = Vec::from_iter(request.split(' ').nth(1).unwrap().splitn(7, '/'));
    let error = |status, code: &str| (status, format!("X-Error-Code: {code}\r\n"), Vec::new());
    let (status, headers, body) = match path[1..] {
        ["api", "datasets", "org", name, "revision", revision] => {
            match files(name, revision == "refs%2Fconvert%2Fparquet") {
                Some(files) => {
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
