//! Tests `/api/v1` as a script uses it.

use std::io::{Cursor, Read};

use serde_json::{Value, json};

use crate::support::*;

fn stream_events(reply: &Reply) -> Vec<Value> {
    reply
        .text()
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok())
        .collect()
}

#[test]
fn one_post_gives_an_adapter() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let created = server.post(
        "/api/v1/jobs",
        &sandbox.job(json!({"valid_ratio": 0.25, "data_path": "data.jsonl"})),
    );
    assert_eq!((created.status, created.header("location")), (201, "/api/v1/jobs/1"));
    assert_eq!(created.json()["params"]["data_path"], json!(sandbox.path("data.jsonl")));

    // The stream stays open until the job ends.
    let stream = server.get("/api/v1/jobs/1/events");
    let events = stream_events(&stream);
    assert_eq!(events.last().unwrap(), &json!({"event": "end", "status": "succeeded"}));
    let first_id = stream
        .text()
        .lines()
        .find_map(|line| line.strip_prefix("id: ").map(str::to_owned))
        .unwrap();
    assert_eq!(
        stream_events(&server.send(
            "GET",
            "/api/v1/jobs/1/events",
            &[("last-event-id", &first_id)],
            ""
        )),
        events[1..]
    );

    let job = server.job(1);
    assert!(
        job["summary"]["eval"]["loss"].as_f64() < job["summary"]["eval_before"]["loss"].as_f64()
    );
    assert_eq!((&job["progress"]["step"], &job["summary"]["device"]), (&json!(2), &json!("cpu")));
    assert_eq!(server.get("/api/v1/jobs/1/metrics").json(), json!(server.run(1).events("step")));
    assert_mentions(&server.get("/api/v1/jobs/1/log").text(), &["device: cpu", "step 2"]);
    assert_eq!(
        server.get("/api/v1/jobs/1/files/model/adapter_config.json").json()["peft_type"],
        "LORA"
    );
    assert_eq!(server.get("/api/v1/jobs/1/files/job.json").json()["format_version"], 1);

    let mut archive =
        zip::ZipArchive::new(Cursor::new(server.get("/api/v1/jobs/1/model.zip").body)).unwrap();
    let mut weights = Vec::new();
    archive
        .by_name("nibble-job-1/adapter_model.safetensors")
        .unwrap()
        .read_to_end(&mut weights)
        .unwrap();
    assert_eq!(weights, server.run(1).adapter_bytes());

    for outside in ["..%2F..%2Fnibble.db", "%2Fetc%2Fpasswd", "model", "absent"] {
        assert_eq!(server.get(&format!("/api/v1/jobs/1/files/{outside}")).status, 404, "{outside}");
    }
    assert_eq!(server.act(1, "resume").status, 409);
    assert_eq!(server.send("DELETE", "/api/v1/jobs/1", &[], "").status, 204);
    assert!(server.get("/api/v1/jobs/1").status == 404 && !server.run(1).0.exists());
}

#[test]
fn every_fault_is_listed_at_once_in_the_callers_language() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let model = sandbox.edited_model("mamba", "config.json", json!({"model_type": "mamba2"}));
    let job = sandbox.job(
        json!({"lerning_rate": 1, "epochs": "many", "model": model, "data_path": "absent.csv"}),
    );
    let reply = server.post("/api/v1/jobs", &job);
    assert_eq!((reply.status, reply.header("content-type")), (422, "application/problem+json"));
    let fields: Vec<Value> = reply.json()["errors"]
        .as_array()
        .unwrap()
        .iter()
        .map(|error| error["field"].clone())
        .collect();
    assert_eq!(fields, ["lerning_rate", "epochs", "model", "data_path"]);
    assert_mentions(&reply.text(), &["learning_rate", "mamba2", "qwen3", "absent.csv"]);
    assert_eq!(server.get("/api/v1/jobs").json()["jobs"], json!([]));

    let is_chinese = |query: &str, headers: &[(&str, &str)]| {
        has_chinese(&server.send("GET", &format!("/api/v1/jobs/9{query}"), headers, "").text())
    };
    assert!(is_chinese("", &[("accept-language", "fr, en;q=0.5, zh-TW;q=0.8")]));
    assert!(!is_chinese("", &[("accept-language", "zh"), ("cookie", "a=b; lang=en")]));
    assert!(is_chinese("?lang=zh", &[("cookie", "lang=en")]));

    for (method, path, body, status) in [
        ("POST", "/api/v1/jobs", "{broken", 400),
        ("GET", "/api/v1/jobs?status=done&limit=0", "", 422),
        ("GET", "/api/v1/jobs/abc", "", 404),
        ("GET", "/api/v1/nothing", "", 404),
        ("DELETE", "/api/v1/jobs", "", 405),
        ("POST", "/api/v1/datasets", "", 400),
    ] {
        let reply = server.send(method, path, &[], body);
        assert_eq!(
            (reply.status, &reply.json()["status"]),
            (status, &json!(status)),
            "{method} {path}"
        );
    }
}

#[test]
fn a_check_takes_a_form_and_queues_nothing() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let form = format!(
        "base_model={}&data_path=data.jsonl&batch_size=2&bnb_4bit_quant_type=fp4",
        tiny_model().display()
    );
    let check = server.send("POST", "/api/v1/jobs/check", &[], &form).json();
    assert_eq!(
        json!(["steps", "train_rows", "valid_rows"].map(|name| &check["estimate"][name])),
        json!([12, 7, 1])
    );
    assert_eq!(
        (&check["params"]["train_batch_size"], &check["warnings"][0]["field"]),
        (&json!(2), &json!("bnb_4bit_quant_type"))
    );
    assert_eq!(server.get("/api/v1/jobs").json()["jobs"], json!([]));
}

#[test]
fn a_repeated_post_makes_one_job() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let post = |changes| {
        server.send(
            "POST",
            "/api/v1/jobs",
            &[("idempotency-key", "k")],
            &sandbox.job(changes).to_string(),
        )
    };
    let ids: Vec<Value> = std::thread::scope(|scope| {
        let clients = [(); 4].map(|()| scope.spawn(|| post(json!({})).json()["id"].clone()));
        clients.map(|client| client.join().unwrap()).into()
    });
    assert_eq!(ids, [1; 4]);
    assert_eq!(post(json!({"seed": 1})).status, 409);
    assert_eq!(server.get("/api/v1/jobs").json()["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn other_sites_and_other_machines_are_kept_out() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    for (host, status) in [
        ("rebound.example", 403),
        ("localhost.example:80", 403),
        ("localhost:9", 200),
        ("[::1]:9", 200),
    ] {
        assert_eq!(
            server.send("GET", "/api/v1/jobs", &[("host", host)], "").status,
            status,
            "{host}"
        );
    }
    assert_eq!(server.with("x-forwarded-for", "192.0.2.1").get("/api/v1/jobs").status, 403);
    let job = sandbox.job(json!({})).to_string();
    for path in ["/api/v1/jobs", "/jobs"] {
        for header in [
            ("origin", "http://site.example"),
            ("origin", "null"),
            ("origin", "http://127.0.0.1:1"),
            ("sec-fetch-site", "same-site"),
        ] {
            assert_eq!(server.send("POST", path, &[header], &job).status, 403, "{header:?}");
        }
    }
    assert_eq!(
        server.send("POST", "/api/v1/jobs/check", &[("origin", &server.url)], &job).status,
        200
    );
    assert_mentions(
        &refused(sandbox.nibble(&["serve", "--addr", "0.0.0.0:0"]).output().unwrap()),
        &["nibble user add NAME --admin --data-dir"],
    );
}

#[test]
fn an_upload_stays_in_its_folder_and_can_be_named_by_a_job() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let body = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"../../问答.csv\"\r\n\r\nprompt,reply\na,b\n\r\n--b--\r\n";
    let upload = server
        .send(
            "POST",
            "/api/v1/datasets",
            &[("content-type", "multipart/form-data; boundary=b")],
            body,
        )
        .json();
    let path = upload["data_path"].as_str().unwrap();
    assert!(
        path.starts_with(sandbox.path("server/datasets").to_str().unwrap()) && !path.contains(".."),
        "{path}"
    );
    assert_eq!(upload["name"], "问答.csv");
    assert_eq!(server.get("/api/v1/datasets").json()["datasets"], json!([upload]));
    assert_eq!(
        server.post("/api/v1/jobs/check", &sandbox.job(json!({"data_path": path}))).json()["estimate"]
            ["train_rows"],
        1
    );
}

#[test]
fn the_openapi_document_covers_the_routes_and_the_parameters() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let (reply, page) = (server.get("/api/v1/openapi.json"), server.get("/docs").text());
    assert!(!page.contains("src=\"http") && !page.contains("href=\"http"));
    let document = reply.json();

    let routes = succeeded(sandbox.nibble(&["routes"]).output().unwrap());
    let routes = routes
        .as_array()
        .unwrap()
        .iter()
        .map(|route| route.as_str().unwrap().to_lowercase().replace('*', ""));
    let mut routes = Vec::from_iter(routes.filter(|route| route.contains("/api/v1/")));
    let mut documented = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            documented.push(format!("{method} /api/v1{path}"));
            let summary = operation["summary"].as_str().unwrap();
            assert!(
                !summary.starts_with("api-")
                    && page.contains(&format!("<b>{}</b> {path}<", method.to_uppercase())),
                "{summary}"
            );
        }
    }
    routes.sort();
    documented.sort();
    assert_eq!(documented, routes);

    for reference in
        reply.text().split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap())
    {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
    let parameters = &document["components"]["schemas"]["Parameters"]["properties"];
    assert_eq!(
        parameters.as_object().unwrap().len(),
        nibble::params::fields().len() + nibble::params::JobMetadata::fields().len()
    );
    assert_eq!(
        (&parameters["lora_rank"]["default"], &parameters["lora_rank"]["minimum"]),
        (&json!(16), &json!(1))
    );
}
