//! The pages in headless Chromium.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::*;

struct Browser {
    client: Client,
    _driver: Driver,
}

/// Takes the browser with it, also when a test fails.
struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.0), Signal::KILL).ok();
        self.0.wait().ok();
    }
}

impl Browser {
    async fn open(sandbox: &Sandbox, language: &str) -> Browser {
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", sandbox.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0);
        let mut driver = Driver(command.spawn().expect("chromedriver is on PATH; scripts/test installs it"));
        let mut lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', ""))).unwrap();

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,720";
        let mut arguments: Vec<String> = quiet.split(' ').map(str::to_owned).collect();
        arguments.push(format!("--accept-lang={language}"));
        arguments.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let capabilities = serde_json::from_value(json!({"goog:chromeOptions": {"args": arguments}})).unwrap();
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(capabilities)
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        Browser { client: client.unwrap(), _driver: driver }
    }

    async fn find(&self, selector: &str) -> Element {
        let wait = || self.client.wait().at_most(Duration::from_secs(60)).for_element(Locator::Css(selector));
        // The page may reload itself during a look.
        let found = match wait().await {
            Err(_) => wait().await,
            found => found,
        };
        found.unwrap_or_else(|error| panic!("{selector}: {error}"))
    }

    async fn click(&self, selector: &str) {
        let element = self.find(selector).await;
        // The driver takes what lies under the sticky heading to be in view.
        let centre = "arguments[0].scrollIntoView({block: 'center'})";
        self.client.execute(centre, vec![json!(element)]).await.unwrap();
        element.click().await.unwrap();
    }

    async fn fill(&self, name: &str, value: &str) {
        let input = self.find(&format!("[name={name}]")).await;
        self.client
            .execute("arguments[0].closest('details')?.setAttribute('open', '')", vec![json!(input)])
            .await
            .unwrap();
        input.clear().await.unwrap();
        input.send_keys(value).await.unwrap();
    }

    async fn evaluate(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }
}

#[tokio::test]
async fn a_job_goes_from_the_form_to_its_download_in_each_language() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    for (language, start, done) in [("en-US", "Start training", "Succeeded"), ("zh-CN", "开始训练", "已完成")] {
        let browser = Browser::open(&sandbox, language).await;
        browser.client.goto(&server.url).await.unwrap();
        assert_eq!(browser.find("#start").await.text().await.unwrap(), start);
        assert_eq!(
            browser.evaluate("document.getElementById('start').getBoundingClientRect().bottom < innerHeight").await,
            true
        );

        browser.fill("model", tiny_model().to_str().unwrap()).await;
        browser.click("#start").await;
        assert_eq!(browser.find("#status.succeeded").await.text().await.unwrap(), done);
        browser.find("#chart canvas").await;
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
    assert!(!browser.find("#bnb_4bit_quant_type").await.is_displayed().await.unwrap());
    browser.find("#file").await.send_keys(sandbox.path("data.jsonl").to_str().unwrap()).await.unwrap();
    browser.find("[data-fill=data_path][aria-pressed=false]").await;
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("epochs", "many").await;
    browser.find(".changed #epochs").await;

    browser.click(".language").await;
    browser.find("html[lang=zh-CN]").await;
    browser.click("#start").await;
    let fault = browser.find("details[open] #epochs-notes .fault").await.text().await.unwrap();
    assert!(has_chinese(&fault) && fault.contains("many"), "{fault}");

    // Enter starts the job; it does not switch the language.
    browser.fill("epochs", "100000\n").await;
    browser.find("#chart canvas").await;
    let params = &server.job(1)["params"];
    assert!(params["quant_bits"] == 0 && params["data_path"].as_str().unwrap().contains("server/datasets"), "{params}");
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
    // The same as the default, until the task changes that.
    browser.fill("weight_decay", "0").await;
    browser.find("#task").await.select_by_value("image-classification").await.unwrap();
    browser.find("[value=resnet20][aria-pressed=true]").await;
    assert!(browser.find("#plot polyline").await.is_displayed().await.unwrap());

    browser.find("#slb_recipe").await.select_by_value("classic").await.unwrap();
    browser.find("#plot .caution").await;
    assert_mentions(
        browser.evaluate("document.getElementById('plot').textContent").await.as_str().unwrap(),
        &["cannot anneal", "1.73"],
    );
    browser.fill("t_factor", "3.2").await;
    browser.find("#plot:not(:has(.caution))").await;
    browser.fill("max_train_rows", "32").await;
    browser.fill("model", "lenet5\n").await;

    browser.find("#status.succeeded").await;
    for part in ["#accuracy-chart canvas", "#temperature-chart canvas", ".matrix .success", "#packed"] {
        browser.find(part).await;
    }
    assert_eq!(browser.evaluate("document.querySelector('.gallery img').decode().then(() => true)").await, true);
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
