//! Tests the marks that say which of the form's suggested models fit in memory.

use nibble::params::Task;
use serde_json::{Value, json};

use super::estimate;
use crate::support::*;

const SMALL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MEDIUM: &str = "HuggingFaceTB/SmolLM3-3B";

/// Starts a server that appears to have a GPU of 8,000 MiB, and that may reach no hub.
fn server() -> (Sandbox, Server) {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(1);
    let server = Server::start(&sandbox);
    (sandbox, server)
}

fn marks(server: &Server, form: Value) -> Value {
    server.submit_form("/jobs/suggestions", &form).json()
}

#[test]
fn every_suggested_text_model_suits_its_task_and_has_an_estimate() {
    let (_sandbox, server) = server();
    for task in Task::ALL.iter().filter(|task| task.reads_tokens()) {
        let answer = marks(&server, json!({"task": task}));
        for model in task.spec().suggested_models {
            let mark = &answer["marks"][model];
            assert!(mark["fit"] == "fits" || mark["fit"] == "over", "{task} {model}: {mark}");
        }
    }
}

#[test]
fn the_marks_follow_the_bits_the_length_and_the_hub() {
    let (_sandbox, server) = server();
    let fit = |form: Value| marks(&server, form)["marks"][MEDIUM]["fit"].take();
    assert_eq!(fit(json!({"quant_bits": 4})), "fits");
    assert_eq!(fit(json!({"tuner": "full"})), "over");
    assert_eq!(fit(json!({"quant_bits": 4, "max_length": 65_536})), "over");
    assert_eq!(fit(json!({"quant_bits": 4, "max_length": "long"})), Value::Null);

    let answer = marks(&server, json!({"quant_bits": 8, "hub": "modelscope", "max_length": 777}));
    assert_mentions(answer["note"].as_str().unwrap(), &["GPU", "7.8 GiB", "777"]);
    let stored_in_4_bits = &answer["marks"]["openai-mirror/gpt-oss-20b"];
    assert_eq!(stored_in_4_bits["fit"], "unsuited");
    assert_mentions(stored_in_4_bits["title"].as_str().unwrap(), &["MXFP4"]);
}

#[test]
fn a_prefilled_method_follows_each_model_and_a_chosen_one_stays() {
    const STORED: &str = "openai/gpt-oss-20b";
    let (_sandbox, server) = server();
    let fits = |model: &str, method: &str| {
        let form = json!({"model": model, "quant_method": method, "form_token": "t"});
        let answer = marks(&server, form);
        [MEDIUM, STORED].map(|model| answer["marks"][model]["fit"].clone())
    };
    assert_eq!(fits(SMALL, ""), ["fits", "over"]);
    assert_eq!(fits(STORED, ""), ["fits", "over"]);
    assert_eq!(fits(SMALL, "bnb"), ["fits", "unsuited"]);
}

#[test]
fn a_mark_is_the_checks_estimate_for_a_model_of_that_shape() {
    let (sandbox, server) = server();
    let shape = json!({
        "vocab_size": 49_152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
        "num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64, "dtype": "bfloat16",
        "tie_word_embeddings": true,
    });
    let model = sandbox.edited_model("small", "config.json", shape);
    let long = json!({"prompt": "?", "response": "a".repeat(300)});
    let data = sandbox.write_rows("long.jsonl", vec![long; 8]);
    let settings = json!({"quant_bits": 4, "max_length": 256, "train_batch_size": 4});
    let job = merged(json!({"model": model, "data_path": data}), &settings);
    let checked = estimate(&server, &job);
    assert_eq!(checked["parameters"], 134_515_008, "the published count");
    let mark = marks(&server, settings)["marks"][SMALL]["text"].take();
    let mib = mark.as_str().unwrap().trim_start_matches("✓ ").trim_end_matches(" MiB");
    assert!((mib.parse::<f64>().unwrap() - super::peak(&checked)).abs() <= 1.0, "{mark} {checked}");
}

#[tokio::test]
async fn the_form_marks_its_suggestions_and_a_click_on_a_mark_chooses_the_model() {
    let (sandbox, server) = server();
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.find("#hub").await.select_by_value("modelscope").await.unwrap();
    let chip = ".chips [value='LLM-Research/gemma-3-1b-it']";
    browser.click(&format!("{chip}[data-fit=fits] span")).await;
    browser.find(&format!("{chip}[aria-pressed=true]")).await;
    assert!(has_chinese(&browser.find("#suggestions-note").await.text().await.unwrap()));

    browser.click(".chips [value='openai-mirror/gpt-oss-20b']").await;
    browser.find("#quant_method[data-default=stored]").await;
    let lead = browser.find("#lead").await.text().await.unwrap();
    assert!(!lead.contains("一分钟"), "{lead}");
}
