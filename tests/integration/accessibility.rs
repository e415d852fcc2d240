//! Runs axe-core on every page, in both languages and both themes.

use serde_json::json;

use crate::queue::endless;
use crate::support::*;

const PAGES: &str = "/jobs/new /jobs/new?task=image-classification /jobs /jobs?q=absent /jobs/1 /jobs/3 /jobs/4 /jobs/5 /jobs/99 \
    /jobs/1/exports /jobs/1/playground /jobs/3/playground /sweeps/1 /compare /compare?jobs=1,2,4 /datasets \
    /datasets/preview?data_path=sample:intro /storage /jobs/4/playground /jobs/6/playground \
    /jobs/7 /jobs/7/playground /jobs/8 /jobs/9 /docs /account /admin";
const RUN_AXE: &str = "const done = arguments[0]; axe.run().then(({violations}) => done(violations
    .filter(({impact}) => ['serious', 'critical'].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes.slice(0, 4).map(({target, any}) => `${target} ${any[0]?.message ?? ''}`)}`)))";

#[tokio::test]
#[ignore = "needs axe-core"]
async fn axe_finds_no_serious_fault() {
    let axe = std::fs::read_to_string(std::env::var("AXE_SCRIPT").expect("scripts/test sets it"))
        .unwrap();
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [admin] = sandbox.team(&server, ["admin"]);
    let text_job = sandbox
        .job(json!({"valid_ratio": 0.25, "num_samples": 2, "max_new_tokens": 4, "tags": "a"}));
    admin.post("/api/v1/sweeps", &json!({"params": text_job, "grid": {"quant_bits": [4, 8]}}));
    admin.wait_until(admin.submit(&sandbox.job(image_job(json!({"num_samples": 4})))), "succeeded");
    admin.post("/api/v1/jobs/1/exports", &json!({"format": "bnb"}));
    admin.upload("/api/v1/datasets", "a.csv", "a,b");
    let others = [
        sandbox.table_job(json!({"target_column": "price"})),
        seeing_job("object-detection", json!({"num_samples": 2})),
        seeing_job("vlm", json!({})),
        sandbox.text_job("rows", &text_cases::of_task("extractive-qa"), json!({"num_samples": 2})),
    ];
    others
        .into_iter()
        .for_each(|job| drop(admin.wait_until(admin.submit(&sandbox.job(job)), "succeeded")));
    server.run(admin.submit(&endless(&sandbox))).wait_for_step(3);
    signal(server.run(8).trainer_pid(), rustix::process::Signal::STOP);
    admin.submit(&text_job);

    let mut faults = Vec::new();
    for (language, is_dark) in [("en", false), ("en", true), ("zh-CN", false), ("zh-CN", true)] {
        let browser = Browser::with_theme(&sandbox, language, is_dark).await;
        for path in ["/login"].into_iter().chain(PAGES.split(' ')) {
            browser.client.goto(&format!("{}{path}", server.url)).await.unwrap();
            assert_eq!(
                browser.evaluate("matchMedia('(prefers-color-scheme: dark)').matches").await,
                is_dark
            );
            match path {
                "/jobs/1/playground" => browser.fill("text", "a\n").await,
                "/jobs/3/playground" => {
                    let image = sandbox.write("a.png", png(0, 0));
                    browser
                        .find("[name=image]")
                        .await
                        .send_keys(image.to_str().unwrap())
                        .await
                        .unwrap()
                }
                "/jobs/4/playground" => browser.click("#send").await,
                "/jobs/6/playground" | "/jobs/7/playground" => {
                    drop(browser.evaluate("document.getElementById('rounds').append(' ')").await)
                }
                "/jobs/1" | "/jobs/3" | "/sweeps/1" => drop(browser.find("#lr-chart canvas").await),
                _ => {}
            }
            browser.find("main:not(:has(#rounds .pending, #rounds:empty))").await;
            browser
                .evaluate(
                    "document.querySelectorAll('details').forEach((group) => (group.open = true))",
                )
                .await;
            browser.client.execute(&axe, Vec::new()).await.unwrap();
            let found = browser.client.execute_async(RUN_AXE, Vec::new()).await.unwrap();
            faults.extend(
                found
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|fault| format!("{path} {language} dark={is_dark} {fault}")),
            );
            if path == "/login" {
                browser.log_in("admin").await;
            }
        }
    }
    signal(server.run(8).trainer_pid(), rustix::process::Signal::CONT);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
