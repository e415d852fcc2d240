//! Tests in headless Chromium that a job's pages tell the truth, and keep what the user has typed.

use nibble::msg;
use nibble::params::field;
use nibble::util::i18n::Lang;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_job_is_shown_with_what_it_started_from_and_says_when_that_is_gone() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let rows = std::fs::read_to_string(sandbox.path("data.jsonl")).unwrap();
    let browser = Browser::open(&sandbox, "en").await;
    for lang in Lang::ALL.map(Lang::with_labels) {
        let data =
            server.upload("/api/v1/datasets", "sums.jsonl", &rows).json()["data_path"].take();
        let first = server.submit(&sandbox.job(json!({"data_path": data, "epochs": 8})));
        server.wait_until(first, "succeeded");

        browser.go(&server, &format!("/jobs/new?init_from={first}&lang={}", lang.tag())).await;
        browser.fill("data_path", data.as_str().unwrap()).await;
        browser.fill("num_samples", "0").await;
        browser.find("#estimate:not([aria-busy]) #estimate-steps").await;
        browser.find("#quant_bits[data-default='4']").await;
        let command = browser.evaluate("document.getElementById('as-cli').textContent").await;
        assert_mentions(
            command.as_str().unwrap(),
            &[&format!("--init-from {}", server.run(first).0.display())],
        );
        browser.follow("#start").await;
        browser.find("#status.succeeded").await;
        let second = first + 1;
        let settings = browser.text("#settings").await;
        assert!(
            !settings.contains("false") && settings.contains(&lang.text("value-off")),
            "{settings}"
        );

        browser.go(&server, &format!("/jobs/{second}/playground")).await;
        browser.fill("max_tokens", "6").await;
        browser.fill("text", "1+1?\n").await;
        browser.find("#rounds:has(> *):not(:has(.pending))").await;
        let before =
            browser.evaluate("document.querySelector('[data-side=base] p').textContent").await;
        let [trained, bare] = [false, true].map(|base| {
            let question = json!({"text": "1+1?", "max_tokens": 6, "base": base});
            server.post(&format!("/api/v1/jobs/{first}/predict"), &question).json()["output"].take()
        });
        assert!(before == trained && before != bare, "{before} {trained} {bare}");

        browser.go(&server, &format!("/jobs/{first}/exports")).await;
        browser.choose("gguf_type", "f16").await;
        browser.follow("#offer-gguf button").await;
        browser.choose("gguf_type", "q4_0").await;
        browser.find("#live:not([hx-get]) #export-gguf-f16-best .primary").await;
        assert_eq!(browser.value("gguf_type").await, "q4_0");
        let name = format!("nibble-job-{first}-gguf-f16-best.gguf");
        let mut files = Vec::new();
        for link in [".primary", "[href$=modelfile]"] {
            let link = browser.find(&format!("#export-gguf-f16-best {link}")).await;
            files.push(server.get(&link.attr("href").await.unwrap().unwrap()));
        }
        assert_mentions(files[0].header("content-disposition"), &[&name]);
        assert!(
            files[0].body.starts_with(b"GGUF")
                && files[1].text().starts_with(&format!("FROM ./{name}\n"))
        );

        browser.go(&server, &format!("/jobs/{first}")).await;
        assert_eq!(browser.confirm("#clean").await, lang.text("storage-job-confirm"));
        assert_mentions(&browser.text("#notice.success").await, &["iB"]);
        assert_mentions(&browser.confirm("#delete").await, &[&format!("#{second}")]);
        assert!(!browser.has("#notice").await, "a notice is shown once");
        browser.go(&server, "/datasets").await;
        assert_mentions(&browser.confirm(".danger").await, &[&format!("#{second}")]);
        browser.go(&server, &format!("/jobs/{second}")).await;
        let labels = ["data_path", "init_from"].map(|name| field(name).unwrap().label(lang));
        assert_mentions(&browser.text("#notices").await, &labels.each_ref().map(String::as_str));
    }
}

#[tokio::test]
async fn notes_are_never_lost_and_do_not_freeze_the_page() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let browser = Browser::open(&sandbox, "en").await;
    let set_notes = async |text: String| {
        browser
            .evaluate(&format!("document.querySelector('[name=notes]').value = {}", json!(text)))
            .await;
        browser.evaluate("document.getElementById('notes-group').open = true").await;
    };
    for lang in Lang::ALL.map(Lang::with_labels) {
        let id = server.submit(&sandbox.job(json!({})));
        let patch = |body: serde_json::Value| {
            server.send(
                "PATCH",
                &format!("/api/v1/jobs/{id}"),
                &[("content-type", "application/json")],
                &body.to_string(),
            )
        };
        browser.go(&server, &format!("/jobs/{id}?lang={}", lang.tag())).await;
        browser.find("#status.running").await;
        browser.fill("tags", "甲、乙").await;
        server.act(id, "stop");
        browser.find("#status.stopped").await;
        patch(json!({"notes": "theirs"}));
        browser.follow("#notes button").await;
        let job = server.job(id);
        assert_eq!(json!([job["tags"], job["notes"]]), json!([["甲", "乙"], "theirs"]));

        let longest = "a\n".repeat(1999) + "bc";
        patch(json!({"notes": "theirs again"}));
        set_notes(longest.clone()).await;
        browser.follow("#notes button").await;
        assert_mentions(&browser.text("#notes .error").await, &["theirs again"]);
        browser.follow("#notes button").await;
        assert_eq!(server.job(id)["notes"], longest);
        set_notes(longest.clone() + "d").await;
        browser.follow("#notes button").await;
        assert_eq!(
            browser.text("#notes .error").await,
            msg!("value-too-long", limit = 4000_u32).render(lang)
        );
        assert_eq!(browser.value("notes").await, longest + "d");

        // The mock trainer writes no event, so the job stays as it is while a trainer starts.
        browser.follow("#resume").await;
        browser.find("#status.running").await;
        assert_eq!(browser.text(".activity").await, lang.text("phase-start"));
        server.act(id, "stop");
    }
}

#[tokio::test]
async fn a_job_that_waits_in_slurm_reads_as_waiting_even_on_a_phone() {
    let mut sandbox = Sandbox::new();
    let slurm = MockSlurm::new(&mut sandbox);
    let server = Server::start(&sandbox);
    server.submit(&sandbox.job(json!({"backend": "slurm"})));
    slurm.wait_for_submission(1);
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.set_window_size(380, 800).await.unwrap();
    for lang in Lang::ALL {
        browser.go(&server, &format!("/jobs/1?lang={}", lang.tag())).await;
        assert_eq!(browser.text("#status.queued").await, lang.text("slurm-waiting"));
        browser.go(&server, "/jobs?status=running").await;
        assert!(!browser.has("#job-1").await);
        browser.go(&server, "/jobs?status=queued").await;
        let reason = browser.find("#job-1 .named .instead").await;
        assert!(reason.is_displayed().await.unwrap() && !reason.text().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn the_table_playground_warns_of_a_category_that_the_model_does_not_know() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(
        server.submit(&sandbox.job(sandbox.table_job(json!({"epochs": 2})))),
        "succeeded",
    );
    let ask = |kind: &str| {
        server
            .post(
                "/api/v1/jobs/1/predict",
                &json!({"kind": kind, "size": 1, "noise": 1, "blank": "", "price": 1}),
            )
            .json()
    };
    assert!(ask("丙")["warnings"].is_null() && ask("丁")["warnings"][0].is_string());
    let browser = Browser::open(&sandbox, "en").await;
    for lang in Lang::ALL {
        browser.go(&server, &format!("/jobs/1/playground?lang={}", lang.tag())).await;
        browser.find("[data-input=kind]").await.send_keys("丁\n").await.unwrap();
        let warning = msg!("table-category-unknown", column = "kind", value = "丁");
        assert_eq!(browser.text("#rounds .caution").await, warning.render(lang));
    }
}
