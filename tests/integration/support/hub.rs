//! Mocks the Hub's `resolve` route. It serves the tiny model as `org/tiny`, `org/gated` and
//! `org/corrupt`, at the revisions `main` and `v2`. Weights redirect to storage, which has another
//! host name and whose first response breaks off half-way.

use std::io::Write;
use std::net::TcpStream;

use sha2::{Digest, Sha256};

use super::{Sandbox, StandIn, tiny_model};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

pub fn start() -> StandIn {
    StandIn::start(answer)
}

pub fn sandbox(hub: &StandIn) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.variables =
        vec![("HF_ENDPOINT", format!("{}/", hub.url)), ("HF_HOME", "hf".to_owned())];
    sandbox
}

/// Starts a mock that sends the head and body which `intercept` returns for a request, and leaves
/// every other request to `usual`. A head is a status, and then a line for each header.
pub fn intercepted(
    usual: fn(TcpStream, &str, &str) -> std::io::Result<()>,
    mut intercept: impl FnMut(&str, &str) -> Option<(String, &'static str)> + Send + 'static,
) -> StandIn {
    StandIn::start(move |mut stream, request, url| {
        let Some((head, body)) = intercept(request, url) else {
            return usual(stream, request, url);
        };
        let (status, headers) = head.split_once('\n').unwrap_or((&head, ""));
        let headers = String::from_iter(headers.lines().map(|line| format!("{line}\r\n")));
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        )
    })
}

pub fn answer(mut stream: TcpStream, request: &str, url: &str) -> std::io::Result<()> {
    let request = request.to_lowercase();
    let path: Vec<&str> = request.split(' ').nth(1).unwrap().split('/').collect();
    let mut content = std::fs::read(tiny_model().join(path.last().unwrap()));
    let mut head = |status: u16, headers: String| {
        write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}\r\n")
    };
    let error = |code: &str| format!("X-Error-Code: {code}\r\nContent-Length: 0\r\n");
    let body = match (&path[1..], &mut content) {
        (["storage", repo, _], Ok(content)) => {
            content[5000] ^= u8::from(*repo == "corrupt");
            let start = request
                .split_once("range: bytes=")
                .map(|(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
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
        ([_, _, _, revision, _], _) if !["main", "v2", COMMIT].contains(revision) => {
            return head(404, error("RevisionNotFound"));
        }
        (_, Err(_)) => {
            return head(404, error("EntryNotFound") + &format!("X-Repo-Commit: {COMMIT}\r\n"));
        }
        ([_, repo, .., "model.safetensors"], Ok(content)) => {
            let (hash, size) =
                (nibble::io::files::hex(Sha256::new().chain_update(&content)), content.len());
            let url = url.replace("127.0.0.1", "localhost");
            let linked = format!(
                "X-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {size}\r\nX-Repo-Commit: {COMMIT}\r\n"
            );
            return head(
                302,
                format!(
                    "{linked}Location: {url}/storage/{repo}/model.safetensors\r\nContent-Length: 0\r\n"
                ),
            );
        }
        (_, Ok(content)) => {
            let etag = &nibble::io::files::hex(Sha256::new().chain_update(&content))[..40];
            head(
                200,
                format!(
                    "ETag: \"{etag}\"\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {}\r\n",
                    content.len()
                ),
            )?;
            if request.starts_with("head") { &[][..] } else { content }
        }
    };
    stream.write_all(body)
}
