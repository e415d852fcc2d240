//! Tests the bit ladder, job comparison, the playground and exports in headless Chromium.

use fantoccini::actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn one_click_makes_a_ladder_whose_choice_can_be_tried_and_exported() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("num_samples", "0").await;
    browser.click("#ladder").await;
    browser.find("#job-5").await;
    (1..=5).for_each(|id| drop(server.wait_until(id, "succeeded")));
    browser.find("#live:not([hx-get]) #verdict").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.tradeoff g').length").await, 5);
    browser.fill("tolerance", "1000\n").await;
    browser.find("[name=tolerance][value='1000']").await;
    // No K-quant fits the tiny model's rows, so 4, 3 and 2 bits give the same file, and the first wins.
    let chosen = browser.find("#job-3.chosen").await.text().await.unwrap();
    assert_mentions(&chosen, &["4 bit · qat", "token/s"]);
    assert!(!chosen.contains('%'), "a loss and a KL divergence are not percentages: {chosen}");
    assert_mentions(&browser.find("#table thead").await.text().await.unwrap(), &["KL"]);
    assert!(has_chinese(&browser.find("#verdict").await.text().await.unwrap()));

    browser.click("#decision [href$=playground]").await;
    browser.fill("max_tokens", "6").await;
    for (round, message) in [(1, "<b>你好</b>"), (2, "Again")] {
        browser.fill("text", &format!("{message}\n")).await;
        browser
            .find(&format!(
                "#rounds:has(> :nth-child({round})):not(:has(.pending)) + #ask:not(.busy)"
            ))
            .await;
    }
    let shown = browser
        .evaluate(
            "[...document.querySelectorAll('#rounds > :first-child p')].map((p) => p.textContent)",
        )
        .await;
    let answer = |base| {
        server
            .post(
                "/api/v1/jobs/3/predict",
                &json!({"text": "<b>你好</b>", "max_tokens": 6, "base": base}),
            )
            .json()
    };
    assert_eq!(shown, json!(["<b>你好</b>", answer(true)["output"], answer(false)["output"]]));
    assert_mentions(&browser.find("#whereabouts").await.text().await.unwrap(), &["CPU"]);

    browser.click(".views [href$=exports]").await;
    browser.find("[name=gguf_type]").await.select_by_value("q4_0").await.unwrap();
    browser.click("#offer-gguf button").await;
    let download =
        browser.find("#export-gguf-q4_0 .primary").await.attr("href").await.unwrap().unwrap();
    assert!(server.get(&download).body.starts_with(b"GGUF"));

    browser.client.goto(&format!("{}/sweeps/1", server.url)).await.unwrap();
    browser.click("#job-2 button").await;
    browser.find("[id^=export-gguf] .primary").await;

    browser.client.goto(&format!("{}/jobs/1", server.url)).await.unwrap();
    browser.click("#compress").await;
    browser.find("[name=quant_format]").await.select_by_value("compressed-tensors").await.unwrap();
    browser.click("#start").await;
    let params = server.wait_until(6, "succeeded")["params"].take();
    assert_eq!((&params["quant_method"], &params["tune_first"]), (&json!("qat"), &json!(false)));
    assert_eq!(params["init_from"], json!(server.run(1).0));
}

#[tokio::test]
async fn saying_where_the_model_will_run_trains_in_that_format_and_shows_the_size_first() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&server.url).await.unwrap();
    for (bits, question) in [("0", "#job:not(:has(#format-question))"), ("3", "#format-question")] {
        browser.find("#quant_bits").await.select_by_value(bits).await.unwrap();
        browser.find(question).await;
    }
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.click("#format-question [value*=compressed-tensors]").await;
    browser.find("#job:not(:has(#format-question))").await;
    browser.find("#estimate-file-size").await;
    browser.click("#start").await;
    browser.find(".views").await;
    let params = server.wait_until(1, "succeeded")["params"].take();
    assert_eq!(
        ["quant_method", "quant_format", "quant_bits"].map(|name| params[name].clone()),
        [json!("qat"), json!("compressed-tensors"), json!(3)]
    );
}

#[tokio::test]
async fn ticked_jobs_are_overlaid_smoothed_and_zoomed_and_an_image_is_classified() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let ids = [0.01, 0.02, 0.03].map(|rate| {
        server.submit(&sandbox.job(image_job(json!({"learning_rate": rate, "epochs": 10}))))
    });
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&format!("{}/jobs", server.url)).await.unwrap();
    browser.click("#tick-3").await;
    browser.find("#job-3 .succeeded").await;
    assert!(browser.find("#tick-3").await.is_selected().await.unwrap(), "a refresh keeps the tick");
    ids.into_iter().for_each(|id| drop(server.wait_until(id, "succeeded")));
    browser.fill("q", "#1\n").await;
    browser.find("tbody:not(:has(#job-3))").await;
    browser.click("#tick-1").await;
    browser.click("#compare button").await;
    browser.find("#peak_memory_mib-chart canvas").await;
    let texts = async |selector: &str| {
        browser
            .evaluate(&format!(
                "[...document.querySelectorAll('{selector}')].map((e) => e.textContent)"
            ))
            .await
    };
    assert_eq!(texts(".setting").await, json!(["Learning rate", "0.01", "0.03"]));
    assert_eq!(texts("#loss-chart .u-label").await, json!(["Step", "#1", "#3"]));

    browser.find("#smoothing").await.send_keys("\u{e014}").await.unwrap();
    browser.find("#loss-chart .raw").await;
    browser.click("#loss-chart .u-over").await;
    let by = |x| PointerAction::MoveBy { duration: None, x, y: 0.0 };
    let drag = [
        PointerAction::Down { button: MOUSE_BUTTON_LEFT },
        by(50.0),
        by(50.0),
        PointerAction::Up { button: MOUSE_BUTTON_LEFT },
    ];
    let to_chart = PointerAction::MoveToElement {
        element: browser.find("#loss-chart .u-over").await,
        duration: None,
        x: -120.0,
        y: 0.0,
    };
    let mouse =
        drag.into_iter().fold(MouseActions::new("mouse".into()).then(to_chart), MouseActions::then);
    browser.client.perform_actions(mouse).await.unwrap();
    browser.click("#unzoom:not([hidden])").await;
    let zoomed = "performance.getEntriesByType('resource').filter(({name}) => name.includes('&from=')).length";
    assert_eq!(browser.evaluate(zoomed).await, 2);

    browser.client.goto(&format!("{}/jobs/1/playground", server.url)).await.unwrap();
    browser
        .find("[name=image]")
        .await
        .send_keys(sandbox.write("a.png", png(0, 0)).to_str().unwrap())
        .await
        .unwrap();
    browser.find(".guess tr:nth-child(4) progress").await;
}
