//! Tests the pages in headless Chromium.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_job_goes_from_the_form_to_its_download_in_each_language() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    for (language, start, done) in
        [("en-US", "Start training", "Succeeded"), ("zh-CN", "开始训练", "已完成")]
    {
        let browser = Browser::open(&sandbox, language).await;
        browser.client.goto(&server.url).await.unwrap();
        assert_eq!(browser.find("#start").await.text().await.unwrap(), start);
        assert_eq!(
            browser
                .evaluate(
                    "document.getElementById('start').getBoundingClientRect().bottom < innerHeight"
                )
                .await,
            true
        );

        browser.fill("model", tiny_model().to_str().unwrap()).await;
        browser.click("#start").await;
        assert_eq!(browser.find("#status.succeeded").await.text().await.unwrap(), done);
        browser.find("#loss-chart canvas").await;
        browser.find("#after:not(.pending)").await;
        let download = browser.find("#download").await.attr("href").await.unwrap().unwrap();
        assert!(server.get(&download).body.starts_with(b"PK"));
    }
}

#[tokio::test]
async fn nothing_typed_is_lost_and_a_running_job_can_be_stopped() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.find("#quant_bits").await.select_by_value("0").await.unwrap();
    browser.find(".idle #bnb_4bit_quant_type").await;
    assert!(!browser.find("#bnb_4bit_quant_type").await.is_displayed().await.unwrap());
    browser
        .find("#file")
        .await
        .send_keys(sandbox.path("data.jsonl").to_str().unwrap())
        .await
        .unwrap();
    browser.find("[data-fill=data_path][aria-pressed=false]").await;
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("epochs", "many").await;
    browser.find(".own #epochs").await;

    browser.click(".language").await;
    browser.find("html[lang=zh-CN]").await;
    browser.click("#start").await;
    let fault = browser.find("details[open] #epochs-notes .fault").await.text().await.unwrap();
    assert!(has_chinese(&fault) && fault.contains("many"), "{fault}");

    // Enter starts the job; it does not switch the language.
    browser.fill("epochs", "100000\n").await;
    browser.find("#loss-chart canvas").await;
    let params = &server.job(1)["params"];
    assert!(
        params["quant_bits"] == 0
            && params["data_path"].as_str().unwrap().contains("server/datasets"),
        "{params}"
    );
    assert_eq!(params["learning_rate"], 2e-4, "the sample's settings left with the sample");
    assert_mentions(&browser.find(".activity").await.text().await.unwrap(), &["正在"]);
    browser.click("#stop").await;
    browser.find("#resume").await;
}

#[tokio::test]
async fn an_image_job_fills_in_its_own_defaults_plots_its_schedule_and_shows_its_predictions() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&server.url).await.unwrap();
    assert!(!browser.find("#slb").await.is_displayed().await.unwrap());
    // This value equals the default, until choosing another task changes the default.
    browser.fill("weight_decay", "0").await;
    browser.find("#task").await.select_by_value("image-classification").await.unwrap();
    browser.find("[value=resnet20][aria-pressed=true]").await;
    assert!(browser.find("#plot polyline").await.is_displayed().await.unwrap());

    browser.find("#slb_recipe").await.select_by_value("classic").await.unwrap();
    browser.find("#plot .caution").await;
    assert_mentions(
        browser.evaluate("document.getElementById('plot').textContent").await.as_str().unwrap(),
        &["anneals too little", "1.73"],
    );
    browser.fill("t_factor", "3.2").await;
    browser.find("#plot:not(:has(.caution))").await;
    browser.fill("max_train_rows", "32").await;
    browser.fill("model", "lenet5\n").await;

    browser.find("#status.succeeded").await;
    for part in [
        "#valid_accuracy-chart canvas",
        "#temperature-chart canvas",
        ".matrix .success",
        "#download",
    ] {
        browser.find(part).await;
    }
    assert_eq!(
        browser.evaluate("document.querySelector('.gallery img').decode().then(() => true)").await,
        true
    );
    let params = &server.job(1)["params"];
    let chosen = ["data_path", "quant_method", "epochs", "t_end_time", "t_factor", "weight_decay"]
        .map(|name| params[name].clone());
    assert_eq!(json!(chosen), json!(["sample:shapes", "slb", 10, 0.6, 3.2, 0.0]));
}

#[tokio::test]
async fn a_dropped_file_is_previewed_mapped_estimated_and_trained() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&format!("{}/datasets", server.url)).await.unwrap();
    let drop = "const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(['甲,乙,丙\\n问,<i>答</i>,无关\\n又问,又答,无关'], '表.csv'));
        document.body.dispatchEvent(new DragEvent('drop', {dataTransfer, bubbles: true}))";
    browser.client.execute(drop, Vec::new()).await.unwrap();
    assert!(has_chinese(&browser.find(".notice.error").await.text().await.unwrap()));
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.find("#prompt_text_column").await.select_by_value("甲").await.unwrap();
    browser.find("#prompt_text_column [value=甲][selected]").await;
    browser.find("#text_column").await.select_by_value("乙").await.unwrap();
    assert_eq!(browser.find(".tokens .trained").await.text().await.unwrap(), "<i>答</i><|im_end|>");
    browser.find("#lengths rect").await;

    browser.click("#use").await;
    assert_eq!(browser.find("#estimate-rows").await.text().await.unwrap(), "1 / 1");
    browser.fill("epochs", "5").await;
    browser.click("#preview").await;
    browser.find("#text_column [value=乙][selected]").await;
    browser.click("#use").await;
    assert_eq!(browser.find("#estimate-steps").await.text().await.unwrap(), "5");
    browser.click("#start").await;
    browser.find("#status.succeeded").await;
    assert_eq!(server.job(1)["params"]["text_column"], "乙");
}

#[tokio::test]
async fn a_member_logs_in_saves_a_preset_keeps_notes_and_makes_a_token() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    sandbox.team(&server, ["成员"]);
    let browser = Browser::open(&sandbox, "zh-CN").await;
    browser.client.goto(&format!("{}/jobs/new?epochs=7", server.url)).await.unwrap();
    browser.log_in("成员").await;
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("form_preset", "七轮\n").await;
    browser.find(".presets").await;
    browser.go(&server, "/jobs/new").await;
    browser.follow(".presets button").await;
    assert_mentions(
        browser.evaluate("document.getElementById('as-cli').textContent").await.as_str().unwrap(),
        &["--epochs 7"],
    );
    browser.fill("tags", "甲 乙").await;
    browser.click("#start").await;

    browser.find("#status.running").await;
    browser.fill("notes", "第一行\n<b>").await;
    browser.click("#notes button").await;
    browser.find("#notes-group[open] textarea:not(:empty)").await;
    browser.click("#account").await;
    browser.fill("label", "脚本\n").await;
    let script = server.bearing(&browser.find("#token").await.text().await.unwrap());
    let job = script.job(1);
    assert_eq!(
        json!([job["owner"], job["tags"], job["notes"], job["params"]["epochs"]]),
        json!(["成员", ["甲", "乙"], "第一行\n<b>", 7])
    );
    browser.click("#logout").await;
    browser.find("#login").await;
}
