//! The pages as a browser without JavaScript gets them.

use nibble::params::{fields, plain};
use serde_json::{Value, json};

use crate::support::*;

fn submit(server: &Server, path: &str, values: &Value) -> Reply {
    let pairs = values.as_object().unwrap().iter().map(|(name, value)| (name, plain(value)));
    server.send("POST", path, &[], &form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

#[test]
fn the_form_has_every_parameter_and_loads_under_150_kb() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    for lang in ["en", "zh"] {
        let page = server.get(&format!("/jobs/new?lang={lang}")).text();
        for field in fields() {
            assert_eq!(page.contains(&format!(" name=\"{}\"", field.name)), !field.scripts_only, "{}", field.name);
        }
        assert_mentions(&page, &["value=\"HuggingFaceTB/SmolLM2-135M-Instruct\"", "value=\"sample:intro\""]);
        let assets = page.split('"').filter(|piece| piece.starts_with("/static/")).map(|path| server.get(path));
        let asset_bytes: usize =
            assets.inspect(|asset| assert_eq!(asset.status, 200)).map(|asset| asset.body.len()).sum();
        assert!(asset_bytes > 0 && page.len() + asset_bytes < 150_000, "uncompressed: {} + {asset_bytes}", page.len());
    }
}

#[test]
fn the_form_submits_once_and_leaves_out_hidden_fields() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let values =
        sandbox.job(json!({"form_token": "t", "quant_bits": 0, "quant_method": "bnb", "bnb_4bit_quant_type": "fp4"}));
    for _double_click in 0..2 {
        let reply = submit(&server, "/jobs", &values);
        assert_eq!((reply.status, reply.header("location")), (303, "/jobs/1"));
    }
    let job = server.job(1);
    assert_eq!((&job["params"]["quant_method"], &job["warnings"]), (&Value::Null, &json!([])));
    assert_eq!(job["params"]["shuffle"], false, "its box was not ticked");
}

#[test]
fn without_scripts_the_untouched_fields_still_follow_the_task() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let values = json!({
        "form_prefill": r#"{"model": "a/b", "data_path": "sample:intro", "epochs": 2}"#, "task": "image-classification",
        "model": "a/b", "data_path": "sample:intro", "epochs": "2", "tuner": "lora", "train_batch_size": "400",
    });
    assert_mentions(&submit(&server, "/jobs/check", &values).text(), &["Steps: 20.", "Training rows: 800."]);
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
    let job = sandbox.job(json!({"name": markup, "data_path": data, "system_prompt": format!("</textarea>{markup}"), "num_samples": 1, "max_new_tokens": 1}));
    server.wait_until(server.submit(&job), "succeeded");
    let refused = submit(&server, "/jobs", &merged(job, &json!({"epochs": markup, markup: 1})));
    assert_eq!(refused.status, 422);
    for page in ["/jobs", "/jobs/1", "/jobs/1/clone"].map(|path| server.get(path)).into_iter().chain([refused]) {
        assert!(page.text().contains("img src=x") && !page.text().contains("<img src=x"), "{}", page.text());
        assert_mentions(page.header("content-security-policy"), &["default-src 'self'"]);
    }
}
