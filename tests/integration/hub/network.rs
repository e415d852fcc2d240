//! Tests retries and proxies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use serde_json::json;

use super::access::open_model;
use super::failure;
use crate::support::*;

#[test]
fn a_busy_hub_is_asked_again_after_the_pause_that_it_names() {
    let mut answers = vec![
        ("HEAD", "429\nRetry-After: 0"),
        ("HEAD", "503\nRetry-After: Wed, 21 Oct 2015 07:28:00 GMT"),
        ("HEAD", "500"),
        ("GET", "429\nRateLimit: \"resolvers\";r=0;t=0\nRetry-After: 86400"),
        ("GET", "502\nRateLimit: \"resolvers\";r=9;t=86400\nRetry-After: 0"),
    ];
    let hub = hub::intercepted(hub::answer, move |request, _| {
        let is_next = answers.first().is_some_and(|(method, _)| request.starts_with(method));
        is_next.then(|| (answers.remove(0).1.to_owned(), ""))
    });
    let sandbox = hub::sandbox(&hub);
    let output = sandbox.train_command("run", json!({"model": "org/tiny"})).output().unwrap();
    let notices = text(&output.stderr);
    succeeded(output);
    for (status, seconds) in [(429, 0), (503, 0), (500, 4), (429, 1), (502, 0)] {
        assert_mentions(&notices, &[&format!("(HTTP {status}). Trying again in {seconds} s")]);
    }
}

#[test]
fn retries_end_and_a_page_does_not_wait_out_a_rate_limit() {
    let always =
        |head: &'static str| hub::intercepted(hub::answer, move |_, _| Some((head.to_owned(), "")));
    for (head, requests) in [("503\nRetry-After: 0", 6), ("429\nRetry-After: 86400", 1), ("400", 1)]
    {
        let hub = always(head);
        assert_mentions(&failure(&hub::sandbox(&hub), json!({"model": "org/tiny"})), &[&head[..3]]);
        assert_eq!(hub.seen("").len(), requests, "{head}");
    }

    let hub = always("429\nRetry-After: 60");
    let sandbox = hub::sandbox(&hub);
    let reply = Server::start(&sandbox)
        .post("/api/v1/jobs/check", &sandbox.job(json!({"model": "org/tiny"})));
    assert_eq!((reply.status, hub.seen("").len()), (503, 1));
}

#[test]
fn a_stop_ends_the_wait_for_a_rate_limit() {
    let hub = hub::intercepted(hub::answer, |request, _| {
        request.starts_with("GET /storage").then(|| ("429\nRetry-After: 600".to_owned(), ""))
    });
    let sandbox = hub::sandbox(&hub);
    let (_running, run) = sandbox.start_training("run", json!({"model": "org/tiny"}), 0);
    wait_for("the wait", || {
        let log = std::fs::read_to_string(run.0.join("train.log")).ok()?;
        log.contains("Trying again in 600 s").then_some(())
    });
    sandbox.write("run/stop", "");
    wait_for("the stop", || run.events("stopped").pop());
}

/// Answers the request that comes through a proxy's tunnel as the mock Hub would. Its redirects to
/// storage are relative, as some mirrors make them.
fn serve_tunnel(stream: TcpStream) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    hub::answer(stream, &head.join("\n"), "")
}

fn http_proxy() -> StandIn {
    StandIn::start(|mut stream, _, _| {
        stream.write_all(b"HTTP/1.1 200 -\r\n\r\n")?;
        serve_tunnel(stream)
    })
}

/// Starts a SOCKS5 proxy, and returns its URL with the host names that it is asked for.
fn socks_proxy() -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let (sender, hosts) = mpsc::channel();
    let read = |mut stream: &TcpStream, count: u8| {
        let mut bytes = vec![0; count.into()];
        stream.read_exact(&mut bytes).map(|()| bytes)
    };
    let serve = move |mut stream: TcpStream| {
        read(&stream, read(&stream, 2)?[1])?;
        stream.write_all(&[5, 0])?;
        let request = read(&stream, 5)?;
        assert_eq!(request[3], 3, "the proxy is given a name, and not an address");
        sender.send(text(&read(&stream, request[4])?)).ok();
        read(&stream, 2)?;
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        serve_tunnel(stream)
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(serve(stream)))
    });
    (url, hosts)
}

#[test]
fn a_request_takes_the_proxy_of_its_scheme_before_all_proxy() {
    let (hub, for_http) = (hub::start(), http_proxy());
    let for_https = StandIn::start(|mut stream, _, _| stream.write_all(b"HTTP/1.1 403 -\r\n\r\n"));
    let (socks, socks_hosts) = socks_proxy();
    let endpoint = hub.url.replace("127.0.0.1", "localhost");
    let with = |variables: &[(&'static str, &str)]| {
        let mut sandbox = hub::sandbox(&hub);
        let common =
            [("HF_ENDPOINT", &*endpoint), ("all_proxy", &socks), ("HTTPS_PROXY", &for_https.url)];
        let all = common.iter().chain(variables);
        sandbox.variables.extend(all.map(|&(name, value)| (name, value.to_owned())));
        open_model(&sandbox, "org/tiny")
    };

    with(&[("HF_ENDPOINT", &endpoint.replace("http:", "https:"))]);
    assert_eq!(for_https.seen("connect localhost:").len(), 1);

    let with_password = for_http.url.replace("//", "//me:p%40ss@");
    succeeded(with(&[("http_proxy", &with_password), ("HTTP_PROXY", &for_https.url)]));
    assert_mentions(&for_http.seen("connect localhost:")[0], &["Basic bWU6cEBzcw=="]);
    assert!(socks_hosts.try_recv().is_err());

    succeeded(with(&[]));
    assert_eq!(socks_hosts.try_iter().last().unwrap(), "localhost");
    assert_eq!((hub.seen("").len(), for_https.seen("").len()), (0, 1));

    succeeded(with(&[("no_proxy", "other.invalid, localhost")]));
    assert!(socks_hosts.try_recv().is_err() && !hub.seen("").is_empty());
}

#[test]
fn no_proxy_takes_address_ranges_and_ports() {
    let (hub, proxy) = (hub::start(), http_proxy());
    let port = hub.url.rsplit(':').next().unwrap();
    let entries = [
        ("::1/128, 127.0.0.0/8".to_owned(), true),
        ("127.0.0.2/31,127.0.0.2,127.0.0.1/33,,".to_owned(), false),
        (format!("127.0.0.1:{port}"), true),
        ("127.0.0.1:1,https://127.0.0.1".to_owned(), false),
        ("http://127.0.0.1".to_owned(), true),
        ("*".to_owned(), true),
    ];
    for (no_proxy, is_direct) in entries {
        let mut sandbox = hub::sandbox(&hub);
        sandbox
            .variables
            .extend([("http_proxy", proxy.url.clone()), ("no_proxy", no_proxy.clone())]);
        let before = proxy.seen("").len();
        succeeded(open_model(&sandbox, "org/tiny"));
        assert_eq!(proxy.seen("").len() == before, is_direct, "{no_proxy}");
    }
}

#[test]
fn an_outage_names_the_files_that_the_cache_knows_nothing_of() {
    let (hub, broken) = (hub::start(), super::broken_hub());
    let mut sandbox = hub::sandbox(&hub);
    sandbox.train("online", json!({"model": "org/tiny"}));
    sandbox.variables[0].1 = broken.url.clone();
    let report = |sandbox: &Sandbox| {
        let output = open_model(sandbox, "org/tiny");
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    };
    assert!(
        !report(&sandbox).contains("Cannot reach"),
        "every file is cached or known to be absent"
    );

    let markers = sandbox.path("hf/hub/models--org--tiny/.no_exist");
    std::fs::remove_dir_all(markers).unwrap();
    assert_mentions(&report(&sandbox), &["org/tiny", "special_tokens_map.json", "Cannot reach"]);
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".to_owned()));
    assert!(!report(&sandbox).contains("special_tokens_map.json"));
}
