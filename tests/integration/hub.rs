//! Downloads, against a stand-in for the Hub's `resolve` route.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves the tiny model as `org/tiny`, `org/gated` and `org/corrupt`. Weights redirect to storage, whose first answer
/// breaks off half-way.
struct StandIn {
    url: String,
    /// Each request's line and headers, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl StandIn {
    fn start() -> StandIn {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = StandIn { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (url, requests) = (hub.url.clone(), Arc::clone(&hub.requests));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
                requests.lock().unwrap().push(request.clone());
                answer(stream, &request, &url).ok();
            }
        });
        hub
    }

    fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.variables = vec![("HF_ENDPOINT", format!("{}/", self.url)), ("HF_HOME", "hf".to_owned())];
        sandbox
    }

    fn seen(&self, part: &str) -> Vec<String> {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(part)).cloned().collect()
    }
}

fn answer(mut stream: TcpStream, request: &str, url: &str) -> std::io::Result<()> {
    let path: Vec<&str> = request.split(' ').nth(1).unwrap().split('/').collect();
    let mut content = std::fs::read(tiny_model().join(path.last().unwrap()));
    let mut head =
        |status: u16, headers: String| write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}\r\n");
    let error = |code: &str| format!("X-Error-Code: {code}\r\nContent-Length: 0\r\n");
    let body = match (&path[1..], &mut content) {
        (["storage", repo, _], Ok(content)) => {
            content[5000] ^= u8::from(*repo == "corrupt");
            let start =
                request.split_once("range: bytes=").map(|(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
            head(
                if start.is_some() { 206 } else { 200 },
                format!("Content-Length: {}\r\n", content.len() - start.unwrap_or(0)),
            )?;
            start.map_or(&content[..content.len() / 2], |start| &content[start..])
        }
        ([_, "gated", ..], _) if !request.contains("authorization: bearer secret") => {
            return head(401, error("GatedRepo"));
        }
        ([_, "absent", ..], _) => return head(401, error("RepoNotFound")),
        ([_, _, _, revision, _], _) if !["main", COMMIT].contains(revision) => {
            return head(404, error("RevisionNotFound"));
        }
        (_, Err(_)) => return head(404, error("EntryNotFound")),
        ([_, repo, .., "model.safetensors"], Ok(content)) => {
            let (hash, size) = (nibble::files::hex(Sha256::new().chain_update(&content)), content.len());
            let linked = format!("X-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {size}\r\nX-Repo-Commit: {COMMIT}\r\n");
            return head(
                302,
                format!("{linked}Location: {url}/storage/{repo}/model.safetensors\r\nContent-Length: 0\r\n"),
            );
        }
        (_, Ok(content)) => {
            let etag = &nibble::files::hex(Sha256::new().chain_update(&content))[..40];
            head(200, format!("ETag: \"{etag}\"\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {}\r\n", content.len()))?;
            if request.starts_with("head") { &[][..] } else { content }
        }
    };
    stream.write_all(body)
}

#[test]
fn a_model_lands_in_the_standard_cache_and_then_needs_no_network() {
    let hub = StandIn::start();
    let mut sandbox = hub.sandbox();
    sandbox.variables.push(("HF_TOKEN", "secret".to_owned()));
    let run = sandbox.train("online", json!({"model": "org/gated"}));
    assert!(run.events("phase").iter().any(|event| event["phase"] == "download" && event["total"].as_u64() > Some(0)));
    assert!(!run.json("job.json").to_string().contains("secret"));

    let storage = hub.seen("get /storage");
    assert!(storage.len() == 2 && storage[1].contains("range: bytes="), "the broken download is continued");
    assert!(!storage.concat().contains("secret"), "the token does not follow a redirect");
    let repo = sandbox.path("hf/hub/models--org--gated");
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), COMMIT);
    assert!(
        std::fs::read_link(repo.join("snapshots").join(COMMIT).join("model.safetensors"))
            .unwrap()
            .starts_with("../../blobs")
    );

    let requests = hub.seen("").len();
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".to_owned()));
    assert_eq!(sandbox.train("offline", json!({"model": "org/gated"})).losses(), run.losses());
    assert_eq!(hub.seen("").len(), requests);
}

#[test]
fn each_way_of_not_getting_a_model_has_its_own_remedy() {
    let hub = StandIn::start();
    let mut sandbox = hub.sandbox();
    assert_mentions(&sandbox.refusal("run", json!({"model": "org/gated"})), &["gated", "licence", "HF_TOKEN"]);
    assert_mentions(&sandbox.refusal("run", json!({"model": "org/absent"})), &["no such model", "spelling"]);
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/tiny", "model_revision": "v9"})),
        &["no revision “v9”"],
    );
    assert_mentions(&sandbox.refusal("run", json!({"model": "../nowhere"})), &["neither a folder nor a Hub id"]);
    assert_eq!(hub.seen("get /storage"), [""; 0], "a check downloads no weights");
    assert_mentions(&sandbox.refusal("run", json!({"model": "org/corrupt"})), &["checksum"]);

    // A port of our own that hangs up on everyone.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.variables[0].1 = format!("http://{}", dead.local_addr().unwrap());
    std::thread::spawn(move || dead.incoming().for_each(drop));
    assert_mentions(&sandbox.refusal("run", json!({"model": "org/tiny"})), &["Cannot reach", "HF_ENDPOINT"]);
}
