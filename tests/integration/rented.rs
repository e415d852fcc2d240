//! Tests jobs on rented machines, against a stand-in for the providers that really starts the
//! container's command line.

mod choosing;

use std::fs;

use serde_json::{Value, json};

use crate::push::stand_in::{Services, assert_no_token_under, checksums};
use crate::support::*;

/// Each provider has a backend here, and the request that rents its machine.
const PROVIDERS: [(&str, &str); 4] = [
    ("hf-jobs", "POST /api/jobs/team$"),
    ("spaces-t4-small", "POST /api/spaces/.*/commit"),
    ("ep-aws-useast1-m", "POST /v2/endpoint/team$"),
    ("nvcf-h100x1", "POST .*/nvct/tasks$"),
];

struct Site {
    sandbox: Sandbox,
    cloud: Services,
}

impl Site {
    /// Sets up a server's folder that offers every machine, with `settings` on top.
    fn new(settings: Value) -> Site {
        let mut sandbox = Sandbox::new();
        let cloud =
            Services::start("rented/providers_stand_in.py", &[env!("CARGO_BIN_EXE_nibble")]);
        cloud.connect(&mut sandbox);
        sandbox.variables.extend([
            ("NIBBLE_HF_ENDPOINTS_API", format!("{}/v2", cloud.client.url)),
            ("NGC_CLI_API_URL", cloud.client.url.clone()),
            ("NGC_CLI_API_KEY", "nvapi-ngc_server_secret".into()),
            ("NGC_CLI_ORG", "team".into()),
            ("WANDB_API_KEY", "wandb_server_secret".into()),
        ]);
        let usual = json!({
            "image": "registry.test/nibble:1",
            "backends": ["*"],
            "sync_seconds": 1,
            // The machines compute with the same kernels as the runs that they are compared with.
            "pass_env": ["WANDB_API_KEY", "NIBBLE_KERNELS"],
        });
        sandbox.write("server/rented.yaml", merged(usual, &settings).to_string());
        for file in fs::read_dir(tiny_model()).unwrap().flatten().filter(|own| own.path().is_file())
        {
            let name = format!("inputs/model/{}", file.file_name().display());
            sandbox.write(&name, fs::read(file.path()).unwrap());
        }
        sandbox.write("inputs/数据 #a.jsonl", fs::read(sandbox.path("data.jsonl")).unwrap());
        Site { sandbox, cloud }
    }

    /// Returns a job whose inputs are all in `inputs/`. Its steps do not depend on its length.
    fn job(&self, backend: &str, changes: Value) -> Value {
        let job = json!({
            "backend": backend,
            "model": self.sandbox.path("inputs/model"),
            "data_path": self.sandbox.path("inputs/数据 #a.jsonl"),
            "lr_scheduler": "constant",
            "warmup_ratio": 0,
            "learning_rate": 0.001,
        });
        self.sandbox.job(merged(job, &changes))
    }

    fn endless_job(&self, backend: &str) -> Value {
        self.job(backend, json!({"max_steps": 1_000_000, "save_step": 20}))
    }

    fn machines(&self) -> Vec<Value> {
        serde_json::from_value(self.cloud.state()["machines"].take()).unwrap()
    }

    fn hold(&self, is_on: bool) {
        self.cloud.control("hold", json!({"on": is_on}));
    }

    /// Submits a job while no machine starts, and returns once the provider has its machine.
    fn submit_held(&self, server: &Server, job: &Value) -> u64 {
        self.hold(true);
        let id = server.submit(job);
        wait_for("the provider's word", || {
            let remote = server.job(id)["progress"]["remote"].take();
            let waiting = ["SCHEDULING", "BUILDING", "pending", "QUEUED"];
            waiting.contains(&remote["state"].as_str()?).then_some(())
        });
        id
    }

    /// Lets the machine start while the server's inputs are out of its reach.
    fn without_inputs(&self, wait: impl FnOnce()) {
        fs::rename(self.sandbox.path("inputs"), self.sandbox.path("hidden")).unwrap();
        self.hold(false);
        wait();
        fs::rename(self.sandbox.path("hidden"), self.sandbox.path("inputs")).unwrap();
    }

    fn wait_for_release(&self) {
        let is_released = || self.machines().iter().all(|machine| machine["billed"] == false);
        wait_for("the release", || is_released().then_some(()));
    }

    /// Asserts that nothing is left at the provider, and that so many machines were rented in turn.
    #[track_caller]
    fn assert_cleared(&self, machines: usize) {
        let state = self.cloud.state();
        let billed = Vec::from_iter(self.machines().into_iter().map(|own| own["billed"].clone()));
        assert_eq!(billed, vec![false; machines]);
        assert_eq!(state["most_billed"], machines.min(1));
        assert_eq!(state["repos"], json!({}));
        assert_no_token_under(&self.sandbox.path(""));
    }
}

/// Returns the body of the request that rents a Hugging Face Job for a job with these changes.
pub fn request_for(changes: Value) -> Value {
    let site = Site::new(json!({}));
    site.submit_held(&Server::start(&site.sandbox), &site.job("hf-jobs", changes));
    site.cloud.requests("POST /api/jobs/team").remove(0)["body"].take()
}

fn wait_for_checkpoint(run: &Run, after: u64) -> u64 {
    let folder = nibble::protocol::RunFolder::new(&run.0);
    wait_for("a checkpoint", || folder.checkpoint_steps().into_iter().find(|&step| step > after))
}

fn survives_a_rate_limit_a_server_restart_and_a_lost_machine((backend, rental): (&str, &str)) {
    let site = Site::new(json!({}));
    let server = Server::start(&site.sandbox);
    for request in [rental, "commit/main", "report.json"] {
        site.cloud.control("fault", json!({"match": request, "status": 429, "times": 2}));
    }
    let id = site.submit_held(&server, &site.endless_job(backend));
    assert_mentions(&server.get("/jobs/1").text(), &["Waiting for its machine", "team/nibble-1-"]);
    let run = server.run(id);
    site.without_inputs(|| _ = wait_for_checkpoint(&run, 0));
    let state = site.cloud.state();
    assert!(state["repos"].as_object().unwrap().values().all(|repo| repo["private"] == true));
    assert_eq!(state["stored_secrets"], 0);
    assert_eq!(
        state["machines"][0]["secrets"],
        json!(["HF_TOKEN", "NIBBLE_KERNELS", "WANDB_API_KEY"])
    );
    assert_eq!(site.cloud.requests("").iter().filter(|own| own["status"] == 429).count(), 6);
    assert_no_token_under(&site.sandbox.path(""));

    server.kill();
    let seen = wait_for_checkpoint(&run, 0);
    let server = Server::start(&site.sandbox);
    wait_for_checkpoint(&run, seen);
    assert_eq!(site.machines().len(), 1);

    site.cloud.control("lose", json!({}));
    let resumed = wait_for("the next machine", || run.series("resumed", "step").pop());
    assert!(resumed > seen as f64);
    wait_for_checkpoint(&run, resumed as u64);
    assert_eq!(server.act(id, "finish").status, 200);
    let steps = server.wait_until(id, "succeeded")["summary"]["steps"].take();
    site.assert_cleared(2);
    let is_hosted = backend.starts_with("spaces") || backend.starts_with("ep");
    assert_eq!(site.machines()[1]["was_healthy"], is_hosted);

    let here = site.sandbox.train("here", site.job("local", json!({"max_steps": steps})));
    assert!(run.adapter_bytes() == here.adapter_bytes());
    assert_eq!(run.json("model/adapter_config.json"), here.json("model/adapter_config.json"));
}

#[test]
fn a_whole_job_runs_on_hf_jobs() {
    survives_a_rate_limit_a_server_restart_and_a_lost_machine(PROVIDERS[0]);
}

#[test]
fn a_whole_job_runs_on_spaces() {
    survives_a_rate_limit_a_server_restart_and_a_lost_machine(PROVIDERS[1]);
}

#[test]
fn a_whole_job_runs_on_endpoints() {
    survives_a_rate_limit_a_server_restart_and_a_lost_machine(PROVIDERS[2]);
}

#[test]
fn a_whole_job_runs_on_nvcf() {
    survives_a_rate_limit_a_server_restart_and_a_lost_machine(PROVIDERS[3]);
}

#[test]
fn a_machine_is_rented_once_despite_a_lost_answer_and_releases_itself_without_a_server() {
    for (backend, rental) in PROVIDERS {
        let site = Site::new(json!({}));
        let server = Server::start(&site.sandbox);
        site.cloud.control("fault", json!({"match": rental, "status": 502, "after": true}));
        let id = site.submit_held(&server, &site.job(backend, json!({})));
        server.kill();
        site.hold(false);
        site.wait_for_release();
        assert_eq!(site.machines()[0]["starts"], 1, "{backend}");
        assert_ne!(site.machines()[0]["state"], "ERRORED");

        Server::start(&site.sandbox).wait_until(id, "succeeded");
        site.assert_cleared(1);
    }
}

#[test]
fn the_time_limit_releases_a_machine_without_a_server_and_no_other_is_rented() {
    let site = Site::new(json!({"time_limit_minutes": 1, "grace_seconds": 57}));
    let server = Server::start(&site.sandbox);
    let id = site.submit_held(&server, &site.endless_job("ep-aws-useast1-s"));
    server.kill();
    site.hold(false);
    site.wait_for_release();
    let job = Server::start(&site.sandbox).wait_until(id, "failed");
    assert_mentions(job["error"].as_str().unwrap(), &["time limit", "Resume"]);
    site.assert_cleared(1);
}

#[test]
fn a_job_stops_with_a_checkpoint_and_stays_stopped_when_it_is_cancelled_at_the_provider() {
    let site = Site::new(json!({}));
    let server = Server::start(&site.sandbox);
    let id = server.submit(&site.endless_job("spaces-cpu-upgrade"));
    let run = server.run(id);
    wait_for_checkpoint(&run, 0);
    server.act(id, "stop");
    let step = server.wait_until(id, "stopped")["progress"]["step"].as_u64().unwrap();
    assert_eq!(run.events("stopped").len(), 1);
    assert!(wait_for_checkpoint(&run, 0) >= step);
    site.assert_cleared(1);
    let export = server.post("/api/v1/jobs/1/exports", &json!({"format": "merged"}));
    assert_eq!(export.status, 201, "{}", export.text());
    assert_mentions(&server.get("/jobs/1").text(), &["rents a machine again"]);

    let kept = export.json()["checkpoint"].as_u64().unwrap();
    server.send("PATCH", &format!("/api/v1/jobs/1/checkpoints/{kept}"), &[], "keep=true");
    server.act(id, "resume");
    wait_for_checkpoint(&run, kept + 100);
    wait_for("a squash", || {
        site.cloud.requests("POST").into_iter().find(|own| own.to_string().contains("super-squash"))
    });
    site.cloud.control("cancel", json!({}));
    server.wait_until(id, "stopped");
    let steps = nibble::protocol::RunFolder::new(&run.0).checkpoint_steps();
    assert!(steps.len() <= 4 && steps.contains(&kept), "{steps:?}");
    site.assert_cleared(2);
}

#[test]
fn a_stop_keeps_its_checkpoint_through_an_outage_that_outlasts_the_grace_period() {
    let site = Site::new(json!({"grace_seconds": 30}));
    let server = Server::start(&site.sandbox);
    let id = server.submit(&site.endless_job("hf-jobs"));
    let run = server.run(id);
    wait_for_checkpoint(&run, 0);
    let downloads = json!({"match": "resolve/main/blobs", "status": 404, "times": 9999});
    site.cloud.control("fault", downloads);
    server.act(id, "stop");
    wait_for("the grace period", || run.json("rental.json")["stage"].get("releasing").map(drop));
    site.cloud.control("heal", json!({}));
    let step = server.wait_until(id, "stopped")["progress"]["step"].as_u64().unwrap();
    assert_eq!(run.events("stopped").len(), 1);
    assert!(wait_for_checkpoint(&run, 0) >= step);
    site.assert_cleared(1);
}

#[test]
fn a_password_in_an_address_does_not_reach_the_provider() {
    let mut site = Site::new(json!({}));
    let url = site.cloud.client.url.clone();
    for (name, value) in &mut site.sandbox.variables {
        if ["HF_ENDPOINT", "NIBBLE_HF_ENDPOINTS_API"].contains(name) {
            *value = value.replace("://", "://me:url_server_secret@");
        }
    }
    let server = Server::start(&site.sandbox);
    server.wait_until(server.submit(&site.job("hf-jobs", json!({}))), "succeeded");
    let request = site.cloud.requests("POST /api/jobs/team").remove(0);
    let addresses = json!({"HF_ENDPOINT": url, "NIBBLE_HF_ENDPOINTS_API": format!("{url}/v2")});
    assert_eq!(request["body"]["environment"], addresses);
    site.assert_cleared(1);
}

#[test]
fn a_machine_that_has_not_started_is_released_by_a_stop() {
    let site = Site::new(json!({}));
    let server = Server::start(&site.sandbox);
    for (backend, _) in PROVIDERS {
        let id = site.submit_held(&server, &site.job(backend, json!({})));
        server.act(id, "stop");
        server.wait_until(id, "stopped");
    }
    site.assert_cleared(4);
}

#[test]
fn a_stop_releases_the_machine_although_the_run_folder_cannot_record_it() {
    let site = Site::new(json!({}));
    let server = Server::start(&site.sandbox);
    let id = site.submit_held(&server, &site.job("hf-jobs", json!({})));
    // No file can be created through this link, as none can on a full disk.
    std::os::unix::fs::symlink("absent/stop", server.run(id).0.join("stop")).unwrap();
    server.act(id, "stop");
    server.wait_until(id, "stopped");
    site.assert_cleared(1);
}

#[test]
fn an_earlier_run_and_its_base_travel_with_the_job_that_starts_from_it() {
    let site = Site::new(json!({}));
    // An adapter of this rank is large enough to travel as a blob of its own.
    let first = site.sandbox.train("first", site.job("local", json!({"lora_rank": 200})));
    assert!(first.adapter_bytes().len() > 1 << 20);
    fs::rename(site.sandbox.path("first"), site.sandbox.path("inputs/first")).unwrap();
    let earlier = site.sandbox.path("inputs/first");
    let changes = json!({"init_from": earlier, "teacher_model": earlier});
    let server = Server::start(&site.sandbox);
    let id = site.submit_held(&server, &site.job("hf-jobs", changes.clone()));
    // The machine's first commit conflicts with another, which must not end the job.
    site.cloud.control("fault", json!({"match": "commit/main", "status": 412, "times": 1}));
    site.without_inputs(|| drop(server.wait_until(id, "succeeded")));
    let here = site.sandbox.train("here", site.job("local", changes));
    assert!(server.run(id).adapter_bytes() == here.adapter_bytes());
}

#[test]
fn a_folder_of_images_on_two_processes_and_a_calibrated_base_give_the_local_results() {
    let site = Site::new(json!({}));
    for number in 0..8 {
        let name = format!("inputs/images/class {}/{number}.png", number % 2);
        site.sandbox.write(&name, png(usize::from(number % 2), number));
    }
    let folder = site.sandbox.path("inputs/images");
    let images = image_job(json!({"data_path": folder, "train_batch_size": 2, "epochs": 2}));
    let server = Server::start(&site.sandbox);
    for (backend, processes, changes) in
        [("spaces-a10g-largex2", 2, images), ("hf-jobs", 1, json!({"quant_method": "gptq"}))]
    {
        let id = site.submit_held(&server, &site.job(backend, changes.clone()));
        site.without_inputs(|| drop(server.wait_until(id, "succeeded")));
        let local = merged(changes, &json!({"num_processes": processes}));
        let here = site.sandbox.train(backend, site.job("local", local));
        assert_eq!(checksums(&server.run(id).0.join("model")), checksums(&here.0.join("model")));
    }
}

#[test]
fn a_machine_that_cannot_be_had_fails_its_job_with_the_reason_and_leaves_nothing_behind() {
    let mut site = Site::new(json!({"image": "registry.test/missing:1"}));
    let error_of = |site: &Site, server: &Server, backend| {
        let job = server.wait_until(server.submit(&site.job(backend, json!({}))), "failed");
        job["error"].as_str().unwrap().to_owned()
    };
    let server = Server::start(&site.sandbox);
    for (backend, rental) in PROVIDERS {
        assert_mentions(&error_of(&site, &server, backend), &["Cannot pull", "rented.yaml"]);
        let echo = json!({"error": "No credit for hf_server_secret, wandb_server_secret"});
        site.cloud.control("fault", json!({"match": rental, "status": 402, "body": echo}));
        assert_mentions(&error_of(&site, &server, backend), &["HTTP 402 No credit for …, …"]);
    }
    drop(server);
    for (key, expected) in [("nvapi-wrong", "denies access"), ("legacy", "begins with nvapi-")] {
        site.sandbox.variables.push(("NGC_CLI_API_KEY", key.into()));
        let server = Server::start(&site.sandbox);
        assert_mentions(&error_of(&site, &server, "nvcf-l40sx1"), &[expected]);
    }
    // A Space is made before the request that fails.
    site.assert_cleared(5);
}

#[test]
fn a_job_whose_files_the_hub_refuses_fails_with_the_reason_on_its_first_machine() {
    let site = Site::new(json!({}));
    let server = Server::start(&site.sandbox);
    let id = site.submit_held(&server, &site.job("hf-jobs", json!({})));
    let body = json!({"error": "Storage limit reached"});
    let quota = json!({"match": "objects/batch", "status": 403, "times": 9999, "body": body});
    site.cloud.control("fault", quota);
    site.hold(false);
    let job = server.wait_until(id, "failed");
    assert_mentions(job["error"].as_str().unwrap(), &["Storage limit reached"]);
    site.assert_cleared(1);
}

#[test]
fn a_backup_leaves_the_machine_to_its_original_and_a_moved_folder_keeps_it() {
    let site = Site::new(json!({}));
    let sandbox = &site.sandbox;
    let serve = |folder: &str| Server::of(sandbox, sandbox.nibble(&SERVE[..4]).arg(folder));
    let server = Server::start(sandbox);
    let id = site.submit_held(&server, &site.job("hf-jobs", json!({})));
    assert!(sandbox.manage(&["backup", "--output", "copy"], "").status.success());
    let copied = serve("copy").wait_until(id, "failed");
    assert_mentions(copied["error"].as_str().unwrap(), &["is a copy of", "server/runs/1"]);

    server.kill();
    fs::rename(sandbox.path("server"), sandbox.path("moved")).unwrap();
    site.hold(false);
    serve("moved").wait_until(id, "succeeded");
    site.assert_cleared(1);
}
