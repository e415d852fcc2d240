//! Tests that no input and no client takes the server down, or takes it away from other users.

mod checks;
mod connections;
mod leftovers;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

fn connect(client: &Client) -> TcpStream {
    let stream = TcpStream::connect(client.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream
}

/// Sends a request without waiting for its response. `rest` follows the client's own headers.
fn begin(client: &Client, route: &str, rest: &str) -> TcpStream {
    let mut stream = connect(client);
    let headers = client.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
    let headers = String::from_iter(headers);
    let request = format!("{route} HTTP/1.1\r\nHost: localhost\r\n{headers}{rest}");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn begin_get(client: &Client, path: &str) -> TcpStream {
    begin(client, &format!("GET {path}"), "Connection: close\r\n\r\n")
}

fn begin_post(client: &Client, path: &str, body: &Value) -> TcpStream {
    let body = body.to_string();
    let rest = format!("Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    begin(client, &format!("POST {path}"), &rest)
}

/// Reads the head of a response and no more, and returns its status.
fn status(stream: &TcpStream) -> u16 {
    let lines = BufReader::with_capacity(1, stream).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    head[0].split(' ').nth(1).unwrap().parse().unwrap()
}

fn open_files(pid: u32) -> Vec<PathBuf> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|entry| entry.path().read_link().ok()).collect()
}
