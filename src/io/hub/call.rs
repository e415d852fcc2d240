//! Sends the requests that carry a body or change something: uploads, commits, and the calls of
//! providers' APIs.

use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

use serde_json::Value;
use ureq::http::request::Builder;
use ureq::http::{Method, Request, Response};
use ureq::{Body, SendBody};
use url::Url;

use super::client::Client;
use super::upload::Upload;
use crate::io::http::{self, header, without_credentials};
use crate::msg;
use crate::util::i18n::Message;

/// A server may take this long to answer, since it checks a large file or a commit first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);
/// A request fails once the server has taken none of its body for this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);

enum Payload<'a> {
    None,
    Bytes(Vec<u8>),
    Part(&'a Upload, Range<u64>),
}

/// Says whether a request carries the token.
#[derive(Clone, Copy)]
pub enum Token {
    /// It does if its URL has the endpoint's origin.
    ToEndpoint,
    /// It does if its URL is on the endpoint's host or on a subdomain of it.
    ToSite,
    /// The URL is signed, and storage refuses a second credential.
    Never,
}

pub struct Call<'a> {
    method: Method,
    url: Url,
    headers: Vec<(&'static str, String)>,
    payload: Payload<'a>,
    token: Token,
    is_idempotent: bool,
}

/// A server's answer, with its body as JSON. A body that is not JSON is held as a string.
pub struct Answer {
    pub status: u16,
    pub json: Value,
    pub etag: Option<String>,
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl<'a> Call<'a> {
    pub fn new(method: Method, url: Url) -> Call<'a> {
        let (payload, token) = (Payload::None, Token::ToEndpoint);
        Call { method, url, headers: Vec::new(), payload, token, is_idempotent: true }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Call<'a> {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn body(self, media_type: &str, bytes: Vec<u8>) -> Call<'a> {
        Call { payload: Payload::Bytes(bytes), ..self }.header("content-type", media_type)
    }

    pub fn json(self, value: &Value) -> Call<'a> {
        self.body("application/json", value.to_string().into())
    }

    /// Sends these bytes of a file as the body.
    pub fn part(self, upload: &'a Upload, range: Range<u64>) -> Call<'a> {
        Call { payload: Payload::Part(upload, range), ..self }
    }

    pub fn token(self, token: Token) -> Call<'a> {
        Call { token, ..self }
    }

    /// Marks a request that must not take effect twice. It is repeated only after a 429, which says
    /// that it had no effect.
    pub fn not_idempotent(self) -> Call<'a> {
        Call { is_idempotent: false, ..self }
    }
}

/// A callback that is given the bytes of a body that have been sent. Its error ends the request.
pub type OnSent<'a> = &'a mut dyn FnMut(u64) -> Result<(), Message>;

struct CountingReader<'a> {
    inner: Box<dyn Read + 'a>,
    sent: u64,
    on_sent: OnSent<'a>,
    cancellation: Option<Message>,
}

impl Read for CountingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.sent += count as u64;
        self.cancellation = (self.on_sent)(self.sent).err();
        if self.cancellation.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(count) }
    }
}

impl Client {
    /// Sends a request, and repeats it while the server is busy. No redirect is followed.
    pub fn call(&self, call: Call) -> Result<Answer, Message> {
        self.call_with_progress(call, &mut |_| Ok(()))
    }

    pub fn call_with_progress(&self, call: Call, on_sent: OnSent) -> Result<Answer, Message> {
        let mut backoff = self.backoff();
        loop {
            let answer = self.send_call(&call, on_sent)?;
            self.note_answer(answer.is_ok());
            let (detail, asked, may_repeat) = match answer {
                Ok(response) if http::is_transient(&response) => (
                    format!("HTTP {}", response.status().as_u16()),
                    http::retry_after(&response),
                    call.is_idempotent || response.status() == 429,
                ),
                Ok(response) => return self.read_answer(response),
                Err(error) => (without_credentials(&error.to_string()), None, call.is_idempotent),
            };
            if !(may_repeat && self.has_answered() && backoff.wait(&detail, asked)) {
                return Err(self.unreachable(detail));
            }
        }
    }

    /// Sends a request, and returns the body of its answer if that is a success.
    pub fn call_ok(&self, call: Call) -> Result<Value, Message> {
        self.accept(self.call(call)?)
    }

    /// Returns the body of a success, or else the server's reason.
    pub fn accept(&self, answer: Answer) -> Result<Value, Message> {
        if answer.is_success() { Ok(answer.json) } else { Err(self.rejection(&answer)) }
    }

    /// Explains an answer that is no success, in the server's own words if it has any.
    pub fn rejection(&self, Answer { status, json, .. }: &Answer) -> Message {
        let places = ["/error", "/errors/0/message", "/Message", "/message", "/detail"];
        let places = places.into_iter().chain(["/requestStatus/statusDescription", ""]);
        let said = places.filter_map(|place| json.pointer(place)?.as_str()).next();
        let detail = self.quoted(format!("HTTP {status} {}", said.unwrap_or_default()).trim());
        let endpoint = self.shown();
        match status {
            401 | 403 => msg!("service-forbids", endpoint = endpoint, detail = detail),
            _ => msg!("service-refuses", endpoint = endpoint, detail = detail),
        }
    }

    fn read_answer(&self, mut response: Response<Body>) -> Result<Answer, Message> {
        let body = self.read_body(&mut response)?;
        let as_text = |_| String::from_utf8_lossy(&body).into();
        Ok(Answer {
            status: response.status().as_u16(),
            json: serde_json::from_slice(&body).unwrap_or_else(as_text),
            etag: header(&response, "etag").map(str::to_owned),
        })
    }

    /// Sends a request once. The outer error is this machine's, and the inner one the network's.
    fn send_call(
        &self,
        call: &Call,
        on_sent: OnSent,
    ) -> Result<Result<Response<Body>, ureq::Error>, Message> {
        let mut request = Request::builder().method(&call.method).uri(call.url.as_str());
        for (name, value) in &call.headers {
            request = request.header(*name, value);
        }
        let gets_token = match call.token {
            Token::ToEndpoint => self.is_endpoint(&call.url),
            Token::ToSite => self.is_endpoint(&call.url) || self.is_subdomain(&call.url),
            Token::Never => false,
        };
        if gets_token {
            request = self.authorize(request);
        }
        let (inner, length): (Box<dyn Read + '_>, u64) = match &call.payload {
            Payload::None => (Box::new(io::empty()), 0),
            Payload::Bytes(bytes) => (Box::new(&bytes[..]), bytes.len() as u64),
            Payload::Part(upload, range) => (upload.read(range.clone())?, range.end - range.start),
        };
        let mut reader = CountingReader { inner, sent: 0, on_sent, cancellation: None };
        let send = |request: Builder, body: SendBody| {
            let mut config = self.agent().configure_request(request.body(body)?).max_redirects(0);
            config = config.timeout_per_write(Some(WRITE_TIMEOUT));
            if length > 0 {
                config = config.timeout_per_read(Some(ANSWER_TIMEOUT));
            }
            self.agent().run(config.build())
        };
        let answer = if length == 0 && [Method::GET, Method::DELETE].contains(&call.method) {
            send(request, SendBody::none())
        } else {
            send(request.header("content-length", length), SendBody::from_reader(&mut reader))
        };
        reader.cancellation.map_or(Ok(answer), Err)
    }
}
