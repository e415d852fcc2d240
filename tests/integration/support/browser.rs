//! Drives headless Chromium.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use super::{PASSWORD, Sandbox};

pub struct Browser {
    pub client: Client,
    _driver: Driver,
}

/// Dropping the driver kills it and its browser, also when a test fails.
struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.0), Signal::KILL).ok();
        self.0.wait().ok();
    }
}

impl Browser {
    pub async fn open(sandbox: &Sandbox, language: &str) -> Browser {
        Browser::with_theme(sandbox, language, false).await
    }

    pub async fn with_theme(sandbox: &Sandbox, language: &str, is_dark: bool) -> Browser {
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", sandbox.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0);
        let mut start = || {
            let mut driver =
                Driver(command.spawn().expect("chromedriver is on PATH; scripts/test installs it"));
            let mut lines =
                BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
            let port = lines.find_map(|line| {
                Some(line.split_once("successfully on port ")?.1.replace('.', ""))
            })?;
            Some((driver, port))
        };
        // The driver exits if the port that it has chosen proves to be taken, as it may be by another test.
        let (driver, port) = (0..3).find_map(|_| start()).expect("chromedriver starts");

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --disable-back-forward-cache \
            --window-size=1280,720";
        let mut arguments: Vec<String> = quiet.split(' ').map(str::to_owned).collect();
        arguments.push(format!("--accept-lang={language}"));
        arguments.extend(is_dark.then(|| "--blink-settings=preferredColorScheme=0".to_owned()));
        arguments.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let capabilities =
            serde_json::from_value(json!({"goog:chromeOptions": {"args": arguments}})).unwrap();
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(capabilities)
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        Browser { client: client.unwrap(), _driver: driver }
    }

    pub async fn find(&self, selector: &str) -> Element {
        let wait = || {
            self.client.wait().at_most(Duration::from_secs(60)).for_element(Locator::Css(selector))
        };
        // The page may reload itself while an element is being looked up.
        let found = match wait().await {
            Err(_) => wait().await,
            found => found,
        };
        match found {
            Ok(element) => element,
            Err(error) => {
                let page = self.evaluate("[location.href, document.body.innerText]").await;
                panic!("{selector}: {error}\nThe browser shows {page}")
            }
        }
    }

    pub async fn click(&self, selector: &str) {
        let element = self.find(selector).await;
        // The driver treats an element under the sticky header as visible, so it is centred first.
        let centre = "arguments[0].scrollIntoView({block: 'center'})";
        self.client.execute(centre, vec![json!(element)]).await.unwrap();
        element.click().await.unwrap();
    }

    pub async fn fill(&self, name: &str, value: &str) {
        let input = self.find(&format!("[name={name}]")).await;
        self.client
            .execute(
                "arguments[0].closest('details')?.setAttribute('open', '')",
                vec![json!(input)],
            )
            .await
            .unwrap();
        input.clear().await.unwrap();
        input.send_keys(value).await.unwrap();
    }

    pub async fn choose(&self, name: &str, value: &str) {
        let select = self.find(&format!("[name={name}]")).await;
        let open = "arguments[0].closest('details')?.setAttribute('open', '')";
        self.client.execute(open, vec![json!(select)]).await.unwrap();
        select.select_by_value(value).await.unwrap();
    }

    pub async fn go(&self, server: &super::Client, path: &str) {
        self.client.goto(&format!("{}{path}", server.url)).await.unwrap();
    }

    /// Clicks something that leads to another page, and waits for that page.
    pub async fn follow(&self, selector: &str) {
        self.evaluate("document.documentElement.dataset.left = ''").await;
        self.click(selector).await;
        self.find("html:not([data-left])").await;
    }

    /// Clicks a button that asks for confirmation. Returns the question, and waits for the next page.
    pub async fn confirm(&self, selector: &str) -> String {
        self.evaluate("document.documentElement.dataset.left = ''").await;
        self.click(selector).await;
        let question = self.client.get_alert_text().await.unwrap();
        self.client.accept_alert().await.unwrap();
        self.find("html:not([data-left])").await;
        question
    }

    /// Returns the text of an element that can be seen.
    pub async fn text(&self, selector: &str) -> String {
        self.find(selector).await;
        // A page that refreshes itself may replace the element between two requests of the driver.
        let text =
            self.evaluate(&format!("document.querySelector({}).innerText", json!(selector))).await;
        text.as_str().unwrap().to_owned()
    }

    pub async fn has(&self, selector: &str) -> bool {
        self.evaluate(&format!("document.querySelector({}) !== null", json!(selector))).await
            == true
    }

    /// Returns what an input holds.
    pub async fn value(&self, name: &str) -> String {
        self.find(&format!("[name={name}]")).await.prop("value").await.unwrap().unwrap()
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    /// Logs in as `name`. The browser must be on the login page.
    pub async fn log_in(&self, name: &str) {
        self.fill("name", name).await;
        self.fill("password", &format!("{PASSWORD}\n")).await;
        self.find("#account").await;
    }
}
