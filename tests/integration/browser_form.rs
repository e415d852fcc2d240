//! Tests in headless Chromium that the job form keeps what the user chose, and shows what the job gets.

mod walk;

use nibble::msg;
use nibble::params::{Values, field};
use nibble::util::i18n::Lang;
use serde_json::{Value, json};

use crate::support::*;

/// A server whose Hub has the tiny model under every name, and whose jobs only occupy their slot.
struct Site {
    server: Server,
    sandbox: Sandbox,
    _hub: StandIn,
}

impl Site {
    fn new() -> Site {
        let hub = hub::start();
        let mut sandbox = hub::sandbox(&hub);
        sandbox.use_idle_trainer(0);
        Site { server: Server::start(&sandbox), sandbox, _hub: hub }
    }

    fn newest_job(&self) -> Value {
        self.server.job(self.server.listed("")[0])["params"].take()
    }
}

impl Browser {
    /// Waits until the form has been updated and checked for its present values.
    async fn settle(&self) {
        self.evaluate("document.activeElement.blur()").await;
        self.find(
            "#job:not([aria-busy]):has([name=form_before][value*=task]) #estimate:not([aria-busy])",
        )
        .await;
        assert_eq!(self.evaluate("window.scriptErrors ?? null").await, Value::Null);
        self.evaluate("(window.onerror = (text) => { window.scriptErrors = text }, null)").await;
    }

    /// Returns the value of each field that applies: the user's, or else the default that it shows.
    async fn shown(&self) -> Values {
        let script =
            "Object.fromEntries([...document.querySelectorAll('.field:not(.idle) [name][id]')]
            .map((control) => [control.name, control.value || control.dataset.default]))";
        serde_json::from_value(self.evaluate(script).await).unwrap()
    }

    async fn assert_shows(&self, expected: Value) {
        self.settle().await;
        let shown = self.shown().await;
        let names = expected.as_object().unwrap().keys();
        assert_eq!(Value::from_iter(names.map(|name| (name, shown.get(name).cloned()))), expected);
    }

    async fn start(&self, site: &Site) -> Value {
        self.follow("#start").await;
        self.find("#status").await;
        site.newest_job()
    }
}

#[tokio::test]
async fn untouched_fields_follow_the_task_and_the_users_values_stay() {
    let site = Site::new();
    let table = site.sandbox.table_job(json!({}))["data_path"].take();
    for lang in Lang::ALL.map(Lang::with_labels) {
        let browser = Browser::open(&site.sandbox, lang.tag()).await;
        browser.go(&site.server, "/jobs/new").await;
        browser.click("#add-source").await;
        browser.choose("task", "tabular").await;
        browser
            .assert_shows(
                json!({"model": "gbdt", "data_path": "", "quant_bits": "0", "epochs": "500"}),
            )
            .await;
        assert!(
            !browser.has(".fault, [aria-invalid]").await,
            "the untouched data field is not red"
        );
        let help = field("model").unwrap().wording(lang, "help-table").unwrap();
        assert_eq!(browser.text("#model-notes .help").await, help);

        browser.click("[data-fill=model][value=mlp]").await;
        browser.assert_shows(json!({"model": "mlp", "quant_method": "slb"})).await;
        browser.choose("task", "image-classification").await;
        browser
            .assert_shows(
                json!({"model": "resnet20", "data_path": "sample:shapes", "quant_method": "slb"}),
            )
            .await;
        assert_mentions(
            &browser.text("#follow-ups").await,
            &[&field("model").unwrap().label(lang)],
        );
        assert!(browser.has("#estimate-steps").await && !browser.has(".fault").await);

        browser.choose("quant_bits", "1").await;
        browser.settle().await;
        browser.choose("task", "llm-sft").await;
        browser.assert_shows(json!({"quant_bits": "1", "quant_method": "hqq"})).await;
        let warning = msg!("quant-too-few-bits", bits = 1_u32).render(lang);
        assert_eq!(browser.text("#quant_bits-notes .caution").await, warning);
        browser.choose("quant_method", "hqq").await;
        browser.choose("quant_bits", "0").await;
        browser.assert_shows(json!({"quant_bits": "0", "quant_method": null})).await;

        browser.choose("task", "tabular").await;
        browser.fill("data_path", table.as_str().unwrap()).await;
        browser.fill("target_column", "sold").await;
        for name in ["epochs", "early_stopping_patience"] {
            browser.fill(name, "7\u{e003}").await;
        }
        browser.settle().await;
        let boxes = "['epochs', 'early_stopping_patience'].map((id) => document.getElementById(id).placeholder)";
        assert_eq!(browser.evaluate(boxes).await, json!(["500", "10"]));
        let job = browser.start(&site).await;
        assert_eq!(json!([job["epochs"], job["early_stopping_patience"]]), json!([500, 10]));
    }
}

#[tokio::test]
async fn going_back_and_copying_a_job_keep_its_values() {
    let site = Site::new();
    let data = site.sandbox.path("data.jsonl").display().to_string();
    let image_job =
        json!({"task": "image-classification", "model": "lenet5", "data_path": "sample:shapes"});
    let in_float = site.server.submit(&image_job);
    for lang in Lang::ALL {
        let browser = Browser::open(&site.sandbox, lang.tag()).await;
        browser.go(&site.server, "/jobs/new").await;
        let typed = [
            ("epochs", "３"),
            ("train_batch_size", "8"),
            ("learning_rate", "0.0002"),
            ("name", "甲"),
        ];
        for (name, value) in typed {
            browser.fill(name, value).await;
        }
        browser.click("#add-identity").await;
        for name in ["model_name", "model_author"] {
            browser.fill(name, "N").await;
        }
        // The page that the user goes back to is then the answer to a POST.
        browser.follow("#check").await;
        let first = browser.start(&site).await;
        assert_eq!((&first["epochs"], &first["data_path"][0]), (&json!(3), &json!("sample:intro")));
        browser.client.back().await.unwrap();
        browser.settle().await;
        browser.fill("seed", "7").await;
        assert_eq!(browser.start(&site).await, merged(first, &json!({"seed": 7})));

        browser.go(&site.server, "/jobs/new").await;
        let of_sample = browser.start(&site).await;
        browser.follow("[href$=clone]").await;
        browser.fill("data_path", &data).await;
        assert_eq!(browser.start(&site).await, merged(of_sample, &json!({"data_path": data})));

        browser.go(&site.server, &format!("/jobs/{in_float}/clone")).await;
        browser.choose("quant_bits", "1").await;
        browser.assert_shows(json!({"quant_method": "slb"})).await;
        assert_eq!(browser.start(&site).await["quant_bits"], 1);
    }
}

#[tokio::test]
async fn errors_stay_at_their_fields_until_mended_and_no_button_discards_a_value() {
    let site = Site::new();
    let params =
        json!({"model": tiny_model(), "data_path": "sample:intro", "epochs": 9, "lora_rank": 4});
    site.server.post("/api/v1/presets", &json!({"name": "p", "params": params}));
    for lang in Lang::ALL.map(Lang::with_labels) {
        let browser = Browser::open(&site.sandbox, lang.tag()).await;
        browser.go(&site.server, "/jobs/new").await;
        browser.fill("valid_ratio", "1").await;
        browser.fill("data_path", "/no/such.csv").await;
        browser.follow("#start").await;
        let range =
            if lang.tag() == "en" { "at least 0 and below 1" } else { "不小于 0 且小于 1" };
        assert_mentions(&browser.text("#valid_ratio-notes .fault").await, &[range]);
        for is_chinese in [lang.tag() == "en", lang.tag() != "en"] {
            browser.follow(".language").await;
            for name in ["valid_ratio", "data_path"] {
                assert_eq!(
                    has_chinese(&browser.text(&format!("#{name}-notes .fault")).await),
                    is_chinese
                );
            }
        }
        browser.evaluate("document.getElementById('tags').value = 'x'.repeat(401)").await;
        browser.fill("valid_ratio", "0.1").await;
        browser.settle().await;
        browser.find("#tags-notes .fault").await;
        browser.fill("tags", "x").await;
        assert!(
            !browser.has("#valid_ratio-notes .fault").await
                && browser.has("#data_path-notes .fault").await
        );
        browser.click("[data-fill=data_path]").await;
        browser.settle().await;
        assert!(!browser.has(".fault, .notice.error, [aria-invalid]").await);

        browser.fill("epochs", "5").await;
        browser.fill("form_grid", "seed = 1, 2").await;
        browser.follow("nav [href$='/datasets']").await;
        browser.client.back().await.unwrap();
        browser.settle().await;
        browser.follow("#preview").await;
        browser.follow("#use").await;
        assert_eq!(browser.value("form_grid").await, "seed = 1, 2");

        browser.follow(".presets button").await;
        assert_mentions(
            &browser.text("#question").await,
            &[&field("epochs").unwrap().label(lang), "5"],
        );
        browser.follow("[name=form_fill_from_preset]").await;
        browser.assert_shows(json!({"epochs": "5", "lora_rank": "4", "valid_ratio": "0.1"})).await;
        browser.follow(".presets button").await;
        browser.follow("[name=form_replace_by_preset]").await;
        browser.assert_shows(json!({"epochs": "9", "lora_rank": "4", "valid_ratio": "0.05"})).await;

        browser.follow("#start-sweep").await;
        let sweep =
            Vec::from_iter(site.server.listed("")[..2].iter().map(|&id| site.server.job(id)));
        let seeds =
            sweep.iter().map(|job| json!([job["params"]["seed"], job["params"]["split_seed"]]));
        assert_eq!(Value::from_iter(seeds), json!([[2, 42], [1, 42]]));
    }
}

#[tokio::test]
async fn the_form_asks_before_it_queues_what_cannot_fit_and_names_the_remedy_in_words() {
    let site = Site::new();
    let model = site.sandbox.edited_model(
        "large",
        "config.json",
        json!({
            "hidden_size": 4096, "intermediate_size": 8192, "num_hidden_layers": 32,
            "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
        }),
    );
    for lang in Lang::ALL.map(Lang::with_labels) {
        let browser = Browser::open(&site.sandbox, lang.tag()).await;
        let query = encoded(&json!({"model": model, "quant_method": "bnb", "lora_rank": 1024}));
        browser.go(&site.server, &format!("/jobs/new?{query}")).await;
        browser.settle().await;
        let shortage = browser.text("#estimate .fault").await;
        assert_mentions(&shortage, &[&field("lora_rank").unwrap().label(lang)]);
        assert!(!shortage.contains("lora_rank"), "{shortage}");

        browser.fill("lora_rank", "8").await;
        let before = site.server.listed("").len();
        browser.follow("#ladder").await;
        assert_mentions(
            &browser.text("#question").await,
            &[&lang.choice("quant_bits", "0").unwrap()],
        );
        assert_eq!(site.server.listed("").len(), before);
        browser.follow("#question [value^=skip]").await;
        let listed = site.server.listed("");
        let queued =
            Vec::from_iter(listed[..listed.len() - before].iter().map(|&id| site.server.job(id)));
        assert!(queued.len() > 1 && queued.iter().all(|job| job["params"]["quant_bits"] != 0));
    }
}
