//! Tests the pages as a browser without JavaScript gets them.

use nibble::params::fields;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_form_has_every_parameter_and_loads_under_150_kb() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    for lang in ["en", "zh"] {
        let page = server.get(&format!("/jobs/new?lang={lang}")).text();
        for field in fields() {
            assert_eq!(
                page.contains(&format!(" name=\"{}\"", field.name)),
                field.is_on_form(),
                "{}",
                field.name
            );
        }
        assert_mentions(
            &page,
            &[
                "placeholder=\"HuggingFaceTB/SmolLM2-135M-Instruct\"",
                "placeholder=\"sample:intro\"",
            ],
        );
        let assets = page
            .split('"')
            .filter(|piece| piece.starts_with("/static/"))
            .map(|path| server.get(path));
        let asset_bytes: usize = assets
            .inspect(|asset| assert_eq!(asset.status, 200))
            .map(|asset| asset.body.len())
            .sum();
        assert!(
            asset_bytes > 0 && page.len() + asset_bytes < 150_000,
            "uncompressed: {} + {asset_bytes}",
            page.len()
        );
    }
}

#[test]
fn the_form_submits_once_and_leaves_out_hidden_fields() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let values =
        sandbox.job(json!({"form_token": "t", "quant_bits": 0, "quant_method": "bnb", "bnb_4bit_quant_type": "fp4"}));
    for _double_click in 0..2 {
        let reply = server.submit_form("/jobs", &values);
        assert_eq!((reply.status, reply.header("location")), (303, "/jobs/1"));
    }
    let job = server.job(1);
    assert_eq!((&job["params"]["quant_method"], &job["warnings"]), (&Value::Null, &json!([])));
    assert_eq!(job["params"]["shuffle"], true, "an untouched switch follows its default");
}

#[test]
fn without_scripts_the_untouched_fields_still_follow_the_task() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let values = json!({
        "form_token": "t", "task": "image-classification",
        "model": "", "data_path": "", "epochs": "", "tuner": "", "train_batch_size": "400",
    });
    assert_mentions(
        &server.submit_form("/jobs/check", &values).text(),
        &["id=\"estimate-steps\">20<", ">800 / 200<"],
    );
}

#[test]
fn users_text_stays_text_on_every_page() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let markup = "\"><img src=x onerror=alert(1)>";
    let data = sandbox.write_rows(
        &format!("{markup}.jsonl"),
        [json!({"prompt": markup, "response": markup}), json!({"prompt": markup})],
    );
    let job = sandbox.job(json!({"name": markup, "tags": markup, "notes": format!("</textarea>{markup}"), "data_path": data, "system_prompt": format!("</textarea>{markup}"), "num_samples": 1, "max_new_tokens": 1}));
    server.wait_until(server.submit(&job), "succeeded");
    server.post("/api/v1/presets", &json!({"name": markup, "params": {}}));
    let refused = server.submit_form("/jobs", &merged(job, &json!({"epochs": markup, markup: 1})));
    assert_eq!(refused.status, 422);
    let table = format!("text,label,{0}\n{0},{0},a\n,b,c\n", markup.replace('"', "'"));
    let upload =
        server.upload("/api/v1/datasets", "'><img src=x onerror=alert(1)>.csv", &table).json();
    let preview = |values: Value| format!("/datasets/preview?{}", encoded(&values));
    let paths = [
        format!("/jobs?{}", encoded(&json!({"q": markup, "tag": markup}))),
        preview(json!({"data_path": data, "model": tiny_model(), "name": markup})),
        preview(json!({"data_path": data, "model": markup})),
        preview(json!({"data_path": upload["data_path"]})),
        preview(
            json!({"data_path": upload["data_path"], "task": "tabular", "target_column": markup}),
        ),
    ];
    let paths = ["/jobs", "/jobs/1", "/jobs/1/clone", "/jobs/new", "/datasets", "/storage"]
        .into_iter()
        .chain(paths.iter().map(|path| &**path));
    let estimate = server.submit_form("/jobs/estimate", &sandbox.job(json!({"data_path": data})));
    for page in paths.map(|path| server.get(path)).chain([refused, estimate]) {
        assert!(
            page.text().contains("img src=x") && !page.text().contains("<img src=x"),
            "{}",
            page.text()
        );
        assert_mentions(
            page.header("content-security-policy"),
            &["default-src 'none'", "script-src 'self';"],
        );
    }
}

#[test]
fn only_a_page_that_the_visitor_opens_sets_the_language_cookie() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    assert_mentions(server.get("/jobs?lang=zh").header("set-cookie"), &["lang=zh"]);

    let job = sandbox.job(json!({}));
    let updates = ["estimate", "preview", "suggestions"]
        .map(|route| server.submit_form(&format!("/jobs/{route}?lang=zh"), &job));
    let poll = server.with("hx-request", "true").get("/jobs?lang=zh");
    for reply in updates.into_iter().chain([poll]) {
        assert_eq!((reply.status, reply.headers.get("set-cookie")), (200, None));
    }
}
