//! Sends HTTP requests to a server, as one user or anonymously.

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::{text, wait_for};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    /// These headers are sent with every request.
    pub headers: Vec<(&'static str, String)>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// URL-encodes an object, for a form body or a query string.
pub fn encoded(values: &Value) -> String {
    let pairs = values
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name, nibble::params::plain(value)));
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

impl Client {
    pub fn with(&self, name: &'static str, value: &str) -> Client {
        Client {
            url: self.url.clone(),
            headers: [&self.headers[..], &[(name, value.to_owned())]].concat(),
        }
    }

    pub fn bearing(&self, token: &str) -> Client {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        self.try_send(method, path, headers, body).unwrap()
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Reply, ureq::Error> {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .chain(headers.iter().copied());
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let agent = config.build().new_agent();
        let response = if ["POST", "PATCH"].contains(&method) {
            agent.run(request.body(body)?)
        } else {
            agent.run(request.body(())?)
        };
        let (parts, mut body) = response?.into_parts();
        Ok(Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: body.with_config().read_to_vec()?,
        })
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

    /// Posts an action, such as `stop` or `resume`, to a job.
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

    /// Returns the ids of the jobs that the job list gives for `query`.
    pub fn listed(&self, query: &str) -> Vec<u64> {
        let page = self.get(&format!("/api/v1/jobs?{query}")).json();
        page["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    pub fn wait_until(&self, id: u64, status: &str) -> Value {
        wait_for(status, || {
            let job = self.job(id);
            assert!(
                job["status"] == status
                    || (job["status"] != "failed" && job["status"] != "succeeded"),
                "{job}"
            );
            (job["status"] == status).then_some(job)
        })
    }
}
