//! Walks over the form at random, and compares what it shows with what the server resolves after each move.
//!
//! `NIBBLE_WALK_SEED` and `NIBBLE_WALK_MOVES` give another walk.

use nibble::params::{field, plain};
use nibble::util::random;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::Site;
use crate::support::*;

const MOVES: [&str; 8] = ["task", "task", "model", "bits", "preset", "clone", "language", "back"];
/// The mock Hub has only a decoder, so the tasks whose first model must be another kind are left out.
const TASKS: [&str; 8] = [
    "llm-sft",
    "llm-pretrain",
    "llm-dpo",
    "llm-kto",
    "llm-grpo",
    "image-classification",
    "tabular",
    "text-classification",
];

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

async fn compare(browser: &Browser, site: &Site, trail: &[String]) {
    browser.settle().await;
    let shown = browser.shown().await;
    let body = browser
        .evaluate("String(new URLSearchParams(new FormData(document.getElementById('job'))))")
        .await;
    let [checked, started] = ["/jobs/check", "/jobs"]
        .map(|path| site.server.send("POST", path, &[], body.as_str().unwrap()));
    let has_estimate = browser.has("#estimate-steps").await;
    assert_eq!(
        (checked.status == 200, started.status == 303),
        (has_estimate, has_estimate),
        "{trail:?}"
    );
    if !browser.has(".own").await {
        assert!(!browser.has(".fault, [aria-invalid]").await, "{trail:?}");
        assert_eq!(has_estimate, shown["data_path"] != "", "{trail:?}");
    }
    if !has_estimate {
        return;
    }
    let job =
        site.server.get(&format!("/api/v1{}", started.header("location"))).json()["params"].take();
    let parameters = Value::from_iter(shown.into_iter().filter(|(name, _)| field(name).is_some()));
    for (name, value) in parameters.as_object().unwrap() {
        assert_eq!(plain(value), plain(&job[name]), "{name} after {trail:?}");
    }
    // The values that are shown make the same job by themselves, so no hidden field has any effect.
    let from_shown = site.server.post("/api/v1/jobs/check", &parameters).json()["params"].take();
    for own in nibble::params::fields().iter().filter(|own| own.applies(job.as_object().unwrap())) {
        assert_eq!(from_shown[&own.name], job[&own.name], "{} after {trail:?}", own.name);
    }
    let mislabelled = "[...document.querySelectorAll('.field:not(.idle, .own) [data-default]:not(#task)')].filter((control) => {
        const { default: value } = control.dataset;
        if (!control.options) return value && control.placeholder !== value;
        const option = [...control.options].find((own) => value && own.value === value);
        return option && !control.selectedOptions[0].text.endsWith(option.text);
    }).map(({ name }) => name)";
    assert_eq!(browser.evaluate(mislabelled).await, json!([]), "{trail:?}");
}

#[tokio::test]
async fn after_every_move_the_form_shows_what_the_check_resolves() {
    let site = Site::new();
    let image =
        json!({"task": "image-classification", "model": "lenet5", "data_path": "sample:shapes"});
    let jobs = [
        site.sandbox.job(json!({"quant_bits": 8})),
        site.sandbox.job(site.sandbox.table_job(json!({}))),
        image,
    ];
    for (job, name) in jobs.iter().zip(["chat", "table", "image"]) {
        site.server.submit(job);
        site.server.post("/api/v1/presets", &json!({"name": name, "params": job}));
    }
    let browser = Browser::open(&site.sandbox, "en").await;
    browser.go(&site.server, "/jobs/new").await;
    let mut draws = random::stream(setting("NIBBLE_WALK_SEED", 1), "walk", 0);
    let mut trail = Vec::new();
    compare(&browser, &site, &trail).await;
    for _ in 0..setting("NIBBLE_WALK_MOVES", 20) {
        let kind = *MOVES.choose(&mut draws).unwrap();
        let choice = match kind {
            "task" => TASKS.choose(&mut draws),
            "bits" => ["", "0", "1", "2", "3", "4", "8"].choose(&mut draws),
            "model" => ["1", "2"].choose(&mut draws),
            "preset" => ["1", "2", "3"].choose(&mut draws),
            "clone" => ["1/clone", "2/clone", "3/clone", "new"].choose(&mut draws),
            _ => Some(&""),
        };
        let choice = *choice.unwrap();
        trail.push(format!("{kind} {choice}"));
        let before = browser.shown().await;
        match kind {
            "task" => browser.choose("task", choice).await,
            "bits" => browser.choose("quant_bits", choice).await,
            "model" => browser.click(&format!("[data-fill=model]:nth-child({choice})")).await,
            "clone" => browser.go(&site.server, &format!("/jobs/{choice}")).await,
            "language" => browser.follow(".language").await,
            "preset" => {
                browser.follow(&format!(".presets [value='{choice}']")).await;
                if browser.has("#question").await {
                    browser.follow("#question .primary").await;
                }
            }
            _ => {
                browser.follow("nav [href$='/datasets']").await;
                browser.client.back().await.unwrap();
            }
        }
        compare(&browser, &site, &trail).await;
        if ["language", "back"].contains(&kind) {
            assert_eq!(browser.shown().await, before, "{trail:?}");
        }
    }
}
