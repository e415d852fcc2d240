//! Tests how a rented machine is offered, chosen and confirmed.

use serde_json::json;

use super::Site;
use crate::support::*;

#[tokio::test]
async fn the_form_shows_the_hardware_and_asks_before_it_rents() {
    let offer =
        json!({"backends": ["hf-jobs", "spaces-a10g-*"], "hf_jobs_flavors": ["l4x1", "h200"]});
    let site = Site::new(offer);
    let server = Server::start(&site.sandbox);
    site.hold(true);
    for (id, language, question) in [(1, "en-US", "Rent this machine?"), (2, "zh-CN", "要租用")]
    {
        let browser = Browser::open(&site.sandbox, language).await;
        let job = json!({"model": tiny_model(), "backend": "hf-jobs", "hf_jobs_flavor": "h200"});
        browser.client.goto(&format!("{}/jobs/new?{}", server.url, encoded(&job))).await.unwrap();
        let options = "[...document.querySelectorAll('#backend option, #hf_jobs_flavor option')]";
        let labels = browser.evaluate(&format!("{options}.map(own => own.text).join()")).await;
        let labels = labels.as_str().unwrap();
        assert_mentions(labels, &["spaces-a10g-largex2 · 2 × A10G 24 GiB", "l4x1 · 1 × L4 24 GiB"]);
        assert!(!labels.contains("t4") && !labels.contains("nvcf"), "{labels}");

        browser.click("#start").await;
        let asked = browser.find("#billing").await.text().await.unwrap();
        assert_mentions(&asked, &[question, "1 × H200 141 GiB", "Hugging Face Jobs", "8"]);
        assert_eq!(server.listed("").len(), id - 1);

        // An answer holds only for the job that was asked about.
        // An edit would make the page's script withdraw the question, so the value is set unnoticed.
        browser.evaluate("document.getElementById('lora_rank').value = '4'").await;
        browser.follow("#rent").await;
        browser.find("#billing").await;
        assert_eq!(server.listed("").len(), id - 1);
        browser.click("#rent").await;
        browser.find("#stop").await;
        assert_eq!(server.job(id as u64)["params"]["hf_jobs_flavor"], "h200");
    }
    let rental = wait_for("the rental", || site.cloud.requests("POST /api/jobs/team").pop());
    assert_eq!(rental["body"]["flavor"], "h200");
    assert_eq!(rental["body"]["timeoutSeconds"], 8 * 3600);
    assert_mentions(&server.get("/jobs/2").text(), &["limit on machines of this type"]);
}

#[test]
fn a_sweep_asks_about_each_machine_of_its_grid() {
    let site = Site::new(json!({}));
    let server = Server::start(&site.sandbox);
    site.hold(true);
    let grid = json!({"form_grid": "Backend = local, nvcf-h100x1, ep-aws-useast1-m"});
    let form = site.job("local", grid);
    let asked =
        server.submit_form("/sweeps", &merged(form.clone(), &json!({"form_sweeps": "grid"})));
    assert_mentions(&asked.text(), &["each job of this sweep", "1 × H100", "1 × A10G"]);
    assert!(server.listed("").is_empty() && site.cloud.requests("").is_empty());
    let page = asked.text();
    let answer = page.split("name=\"form_rent_grid\" value=\"").nth(1).unwrap().split('"').next();
    server.submit_form("/sweeps", &merged(form, &json!({"form_rent_grid": answer})));
    assert_eq!(server.listed("").len(), 3);
}

#[test]
fn an_autotrain_file_runs_on_its_backend_and_pushes_its_result() {
    let site = Site::new(json!({"backends": ["spaces-*"], "namespace": "shared"}));
    let server = Server::start(&site.sandbox);
    let file = format!(
        "task: llm-sft\nbase_model: {}\nproject_name: sums\nbackend: spaces-cpu-basic\n\
         data: {{path: data.jsonl, valid_split: null}}\nparams: {{epochs: 1, peft: true}}\n\
         hub: {{username: shared, token: '${{HF_TOKEN}}', push_to_hub: true}}\n",
        tiny_model().display()
    );
    site.sandbox.write("job.yml", file);
    let submit = ["submit", "job.yml", "--wait", "--json", "--server", &server.url];
    succeeded(site.sandbox.nibble(&submit).output().unwrap());
    assert_eq!(site.cloud.requests("POST /api/spaces/shared/nibble-1-").len(), 2);
    let here = site
        .sandbox
        .nibble(&["train", "job.yml", "--output-dir", "here"])
        .args(["--push-to-hub", "false"])
        .output()
        .unwrap();
    assert_mentions(&text(&here.stderr), &["the job runs locally"]);
    succeeded(here);
    wait_for("the push", || (site.cloud.repo("models/shared/sums")["commits"] == 1).then_some(()));
}

#[test]
fn what_cannot_run_on_a_rented_machine_is_refused_with_a_remedy() {
    let site = Site::new(json!({"backends": ["hf-jobs"], "hf_jobs_flavors": ["l4x4"]}));
    site.sandbox.train("first", json!({}));
    let server = Server::start(&site.sandbox);
    let check = |changes| server.post("/api/v1/jobs/check", &site.job("hf-jobs", changes)).json();
    assert_eq!(check(json!({"device": "auto"}))["params"]["num_processes"], 4);
    let checkpoint = format!("{}@2", site.sandbox.path("first").display());
    for (changes, field, expected) in [
        (json!({"backend": "ngc-a100"}), "backend", "The nearest are nvcf-h100x1"),
        (json!({"backend": "dgx-8a100"}), "backend", "Base Command"),
        (json!({"backend": "nvcf-h100x1"}), "backend", "local, hf-jobs."),
        (json!({"hf_jobs_flavor": "h200"}), "hf_jobs_flavor", "l4x4"),
        (json!({"init_from": checkpoint}), "init_from", "Export that checkpoint"),
        (json!({"task": "vlm"}), "data_path", "the folder or the zip"),
    ] {
        let errors = check(changes)["errors"].take();
        let error = errors.as_array().unwrap().iter().find(|error| error["field"] == field);
        assert_mentions(&json!(error).to_string(), &[expected]);
    }
    drop(server);
    for (settings, expected) in [
        (json!({"backends": ["dgx-a100"]}), "nvcf-h100x1"),
        (json!({"backends": []}), "hf-jobs"),
        (json!({"hf_jobs_flavors": ["t5"]}), "t4-small"),
        (json!({"nvcf_instance_types": {"hf-jobs": "a"}}), "nvcf-l40sx1"),
        (json!({"image": "a\nRUN b"}), "REGISTRY/NAME:TAG"),
        (json!({"image": "https://registry.test/nibble:1"}), "REGISTRY/NAME:TAG"),
        (json!({"pass_env": ["A", "$WANDB_API_KEY"]}), "entry 2 of pass_env"),
        (json!({"sync_seconds": 900}), "sync_seconds"),
        (json!({"namespace": "a/b"}), "one user or organization"),
        (json!({"time_limit_minutes": 15}), "grace_seconds"),
    ] {
        let file = merged(json!({"image": "a", "backends": ["*"]}), &settings);
        site.sandbox.write("server/rented.yaml", file.to_string());
        assert_mentions(&refused(site.sandbox.nibble(&SERVE).output().unwrap()), &[expected]);
    }
    assert!(site.cloud.requests("").is_empty());
}
