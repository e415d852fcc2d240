//! Tests the server under a path prefix, behind a reverse proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn every_address_that_is_given_out_has_the_prefix() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--path-prefix", "team/nibble/"]);
    let [admin] = sandbox.team(&server, ["admin"]);
    let created =
        admin.post("/api/v1/jobs", &sandbox.job(image_job(json!({"tags": "a", "num_samples": 1}))));
    assert_eq!(created.header("location"), "/team/nibble/api/v1/jobs/1");
    admin.wait_until(1, "succeeded");
    admin.upload("/api/v1/datasets", "a.csv", "a,b");
    admin.post("/api/v1/presets", &json!({"name": "a", "params": {}}));
    let paths = "/jobs/new /jobs /jobs/1 /jobs/1/playground /jobs/1/exports /compare?jobs=1 /jobs/9 /datasets /datasets/preview?data_path=sample:intro /storage /docs /account /admin";
    for page in paths
        .split(' ')
        .map(|path| admin.get(path))
        .chain([server.get("/login")])
        .map(|page| page.text())
    {
        let starts = ["href=\"/", "src=\"/", "action=\"/", "source=\"/"]
            .map(|start| page.split(start).skip(1));
        let links = Vec::from_iter(
            starts.into_iter().flatten().map(|rest| rest.split('"').next().unwrap()),
        );
        assert!(
            !links.is_empty() && links.iter().all(|link| link.starts_with("team/nibble/")),
            "{links:?}"
        );
    }
    assert_eq!(server.get("/jobs").header("location"), "/team/nibble/login?next=%2Fjobs");
    assert_eq!(
        admin.get("/api/v1/openapi.json").json()["servers"][0]["url"],
        "/team/nibble/api/v1"
    );
    let export = admin.post("/api/v1/jobs/1/exports", &json!({"format": "onnx"}));
    assert!(
        export.json()["url"] == export.header("location")
            && export.header("location").starts_with("/team/nibble/api/")
    );
    let stripped = Client { url: server.url.replace("/team/nibble", ""), ..admin };
    assert_eq!(stripped.get("/jobs").status, 200);
}

/// Starts nginx with the configuration in `docs/deploy/nginx.conf`.
fn start_nginx(sandbox: &Sandbox, server: &Server) -> (Running, String) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let locations = std::fs::read_to_string(root().join("docs/deploy/nginx.conf")).unwrap();
    let locations =
        locations.replace("http://127.0.0.1:7860", server.url.trim_end_matches("/nibble"));
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let settings = "daemon off; master_process off; pid nginx.pid; events {}";
    let file = sandbox.write(
        "nginx.conf",
        format!("{settings} http {{ access_log off; {scratch} server {{ listen {address};\n{locations} }} }}"),
    );
    let nginx = Command::new("nginx")
        .args(["-e", "stderr", "-p"])
        .arg(sandbox.path(""))
        .arg("-c")
        .arg(file)
        .spawn();
    let nginx = Running(nginx.expect("nginx is on PATH; scripts/test gets it"));
    wait_for("nginx", || TcpStream::connect(address).ok());
    (nginx, format!("http://{address}/nibble"))
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn login_live_updates_and_a_large_upload_work_through_nginx() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--path-prefix", "/nibble"]);
    let [member] = sandbox.team(&server, ["member"]);
    let (_nginx, url) = start_nginx(&sandbox, &server);
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&url).await.unwrap();
    browser.log_in("member").await;

    let mut large = std::fs::File::create(sandbox.path("large.jsonl")).unwrap();
    let mebibyte =
        format!("{:<1023}\n", json!({"prompt": "a", "response": "b"}).to_string()).repeat(1024);
    (0..1024).for_each(|_| large.write_all(mebibyte.as_bytes()).unwrap());
    browser
        .find("#file")
        .await
        .send_keys(sandbox.path("large.jsonl").to_str().unwrap())
        .await
        .unwrap();
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("max_train_rows", "8").await;
    browser.fill("epochs", "100000").await;
    browser.find("[data-fill=data_path][value='sample:intro'][aria-pressed=false]").await;
    let member = Client { url, ..member };
    assert_eq!(member.get("/api/v1/datasets").json()["datasets"][0]["bytes"], 1 << 30);

    browser.click("#start").await;
    browser.find("#loss-chart canvas").await;
    let shown = browser.find("#live").await.attr("data-step").await.unwrap().unwrap();
    browser.find(&format!("#live:not([data-step='{shown}'])")).await;
    // While the trainer is paused, a proxy that buffers would hold back the newest event.
    signal(server.run(1).trainer_pid(), rustix::process::Signal::STOP);
    let newest = format!("\"step\":{},", server.run(1).losses().len());
    let request = ureq::get(format!("{}/api/v1/jobs/1/events", member.url))
        .header("authorization", &member.headers[0].1);
    let request = request
        .config()
        .proxy(None)
        .timeout_global(Some(std::time::Duration::from_secs(10)))
        .build();
    let has_newest = BufReader::new(request.call().unwrap().into_body().into_reader())
        .lines()
        .map_while(Result::ok)
        .any(|line| line.contains(&newest));
    signal(server.run(1).trainer_pid(), rustix::process::Signal::CONT);
    assert!(has_newest);
    browser.click("#stop").await;
    browser.find("#resume").await;
    assert!(server.peak_memory_mib() < 150);
}
