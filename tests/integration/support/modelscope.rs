//! Mocks ModelScope's API. It serves the files below a folder, in which `models/org/tiny/master`
//! is a model's branch. A repository called `private` needs the token, and one called `corrupt`
//! sends other bytes than it lists. Weights redirect to storage, which has another host name.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Sandbox, StandIn, tiny_model};

pub const TOKEN: &str = "ms-secret";

/// Starts a mock that serves the sandbox's folder `served`, and points the sandbox at it. That
/// folder starts with the tiny model as `org/tiny`, and the sandbox's rows as `org/sums`.
pub fn start(sandbox: &mut Sandbox) -> StandIn {
    publish_model(sandbox, "org/tiny/master", &tiny_model());
    let rows = std::fs::read(sandbox.path("data.jsonl")).unwrap();
    sandbox.write("served/datasets/org/sums/master/data/train.jsonl", rows);
    let served = sandbox.path("served");
    let mock = StandIn::start(move |stream, request, url| answer(&served, stream, request, url));
    // Nothing listens on port 1, so a request that strays to the other hub fails.
    sandbox.variables = vec![
        ("MODELSCOPE_ENDPOINT", mock.url.clone()),
        ("HF_ENDPOINT", "http://127.0.0.1:1".to_owned()),
    ];
    mock
}

/// Serves a folder's files at `OWNER/NAME/REVISION`.
pub fn publish_model(sandbox: &Sandbox, at: &str, folder: &Path) {
    for (name, content) in files(folder) {
        sandbox.write(&format!("served/models/{at}/{name}"), content);
    }
}

fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let read = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).unwrap().display().to_string();
        Some((name, std::fs::read(entry.path()).ok()?))
    };
    entries.filter_map(read).collect()
}

fn listing(folder: &Path, query: &BTreeMap<String, String>) -> Value {
    let describe = |(name, content): (String, Vec<u8>)| {
        let digest = nibble::io::files::hex(Sha256::new().chain_update(&content));
        json!({"Path": name, "Type": "blob", "Size": content.len(), "Sha256": digest})
    };
    let a_folder = json!({"Path": "figures", "Type": "tree", "Size": 0, "Sha256": ""});
    let number = |name: &str, usual| query.get(name).map_or(usual, |text| text.parse().unwrap());
    let (page, size) = (number("PageNumber", 1), number("PageSize", usize::MAX));
    let entries = [a_folder].into_iter().chain(files(folder).into_iter().map(describe));
    json!({"Code": 200, "Data": {"Files": Vec::from_iter(entries.skip((page - 1) * size).take(size))}})
}

fn answer(served: &Path, mut stream: TcpStream, request: &str, own: &str) -> io::Result<()> {
    let target = request.split(' ').nth(1).unwrap();
    let url = url::Url::parse(&format!("{own}{target}")).unwrap();
    let query: BTreeMap<String, String> = url.query_pairs().into_owned().collect();
    let path: Vec<&str> = url.path_segments().unwrap().collect();
    let mut send = |status: u16, headers: &str, body: &[u8]| {
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        )?;
        stream.write_all(body)
    };
    let failure = |message: &str| json!({"Code": 1, "Message": message}).to_string().into_bytes();
    let [area, "v1", kind, owner, name, "repo", route @ ..] = &path[..] else {
        return send(404, "", &failure("no such route"));
    };
    let folder = served.join(format!("{kind}/{owner}/{name}/{}", query["Revision"]));
    let cookie = request.lines().find_map(|line| line.strip_prefix("cookie: m_session_id="));
    if (*area, *name) == ("api", "private") && cookie != Some(TOKEN) {
        return send(403, "", &failure(&format!("the session {cookie:?} has no permission")));
    }
    match (*kind, route) {
        _ if !folder.is_dir() => send(404, "", &failure("record not found")),
        ("models", ["files"]) | ("datasets", ["tree"]) => {
            send(200, "", listing(&folder, &query).to_string().as_bytes())
        }
        (_, []) if *area == "api" && query["FilePath"].ends_with(".safetensors") => {
            let storage =
                own.replace("127.0.0.1", "localhost") + &target.replace("/api/", "/storage/");
            send(302, &format!("Location: {storage}\r\n"), &[])
        }
        (_, []) => {
            let mut content = std::fs::read(folder.join(&query["FilePath"]))?;
            content[0] ^= u8::from(*name == "corrupt");
            let range = request.lines().find_map(|line| line.strip_prefix("range: bytes="));
            match range.map(|range| range.trim_end_matches('-').parse::<usize>().unwrap()) {
                Some(start) => send(206, "", &content[start..]),
                None => send(200, "", &content),
            }
        }
        _ => send(404, "", &failure("no such route")),
    }
}
