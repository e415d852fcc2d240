//! A server on a free loopback port, and a client for it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::{Run, Sandbox, signal, text, wait_for};

pub struct Server {
    pub url: String,
    child: Child,
    runs: PathBuf,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// As a form or a query.
pub fn encoded(values: &Value) -> String {
    let pairs = values.as_object().unwrap().iter().map(|(name, value)| (name, nibble::params::plain(value)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

impl Reply {
    pub fn text(&self) -> String {
        text(&self.body)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

impl Server {
    pub fn start(sandbox: &Sandbox) -> Server {
        Server::with_arguments(sandbox, &[])
    }

    pub fn with_arguments(sandbox: &Sandbox, arguments: &[&str]) -> Server {
        let mut command = sandbox.nibble(&["serve", "--addr", "127.0.0.1:0", "--data-dir", "server"]);
        let mut child = command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().expect("the server started").unwrap();
        Server { url: url.trim_end_matches('/').to_owned(), child, runs: sandbox.path("server/runs") }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let agent = config.build().new_agent();
        let response = if method == "POST" {
            agent.run(request.body(body).unwrap())
        } else {
            agent.run(request.body(()).unwrap())
        };
        let (parts, mut body) = response.unwrap().into_parts();
        Reply { status: parts.status.as_u16(), headers: parts.headers, body: body.with_config().read_to_vec().unwrap() }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, &[("content-type", "application/json")], &body.to_string())
    }

    pub fn submit_form(&self, path: &str, values: &Value) -> Reply {
        self.send("POST", path, &[], &encoded(values))
    }

    pub fn upload(&self, route: &str, name: &str, content: &str) -> Reply {
        let body = format!(
            "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n{content}\r\n--b--\r\n"
        );
        self.send("POST", route, &[("content-type", "multipart/form-data; boundary=b")], &body)
    }

    /// `stop` or `resume`.
    pub fn act(&self, id: u64, action: &str) -> Reply {
        self.send("POST", &format!("/api/v1/jobs/{id}/{action}"), &[], "")
    }

    #[track_caller]
    pub fn submit(&self, job: &Value) -> u64 {
        let reply = self.post("/api/v1/jobs", job);
        assert_eq!(reply.status, 201, "{}", reply.text());
        reply.json()["id"].as_u64().unwrap()
    }

    pub fn job(&self, id: u64) -> Value {
        self.get(&format!("/api/v1/jobs/{id}")).json()
    }

    pub fn run(&self, id: u64) -> Run {
        Run(self.runs.join(id.to_string()))
    }

    #[track_caller]
    pub fn wait_until(&self, id: u64, status: &str) -> Value {
        wait_for(status, || {
            let job = self.job(id);
            assert!(job["status"] == status || (job["status"] != "failed" && job["status"] != "succeeded"), "{job}");
            (job["status"] == status).then_some(job)
        })
    }

    pub fn peak_memory_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
    }

    /// Leaves its trainers running.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Server {
    /// As Ctrl-C would, so that no trainer outlives a test.
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            signal(self.child.id(), Signal::INT);
            self.child.wait().ok();
        }
    }
}
