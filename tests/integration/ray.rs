//! Tests the Ray backend against a mock of Ray's Jobs API. `ray/real.rs` uses a real cluster.

mod mock;
mod real;

use serde_json::{Value, json};

use crate::resume::{assert_same_run, disturbable};
use crate::support::*;
pub use mock::MockRay;

const WAITING: &str = "Waiting for Ray to allocate nodes";

fn on_ray(sandbox: &Sandbox, changes: Value) -> Value {
    sandbox.job(merged(json!({"backend": "ray"}), &changes))
}

#[track_caller]
fn wait_for_page(server: &Server, path: &str, words: &str) {
    wait_for(words, || server.get(path).text().contains(words).then_some(()));
}

/// Waits until the server has asked about its job twice more, and so has acted on the first answer.
fn wait_for_polls(cluster: &MockRay) {
    let earlier = cluster.http.seen("get /api/jobs/").len();
    wait_for("polls", || (cluster.http.seen("get /api/jobs/").len() >= earlier + 2).then_some(()));
}

#[test]
fn what_is_not_set_up_is_refused_with_what_is() {
    let sandbox = Sandbox::new();
    let errors_of = |server: &Server, job: Value| {
        server.post("/api/v1/jobs", &job).json()["errors"].to_string()
    };
    assert_mentions(
        &errors_of(&Server::start(&sandbox), on_ray(&sandbox, json!({}))),
        &["set up here is local", "ray.yaml"],
    );
    let faulty = [
        ("head:8265", "{name: a}", "address must be"),
        ("http://me:secret@head:8265", "{name: a}", "RAY_AUTH_TOKEN"),
        ("http://head:8265\ntoken: secret", "{name: a}", "line 2"),
        ("http://head:8265\npass_env: [HF_TOKEN=secret]", "{name: a}", "entry 1 of pass_env"),
        ("http://head:8265", "", "no profile"),
        ("http://head:8265", "{name: a, gpus: 1}", "gpu_memory_gib"),
        ("http://head:8265", "{name: a, partition: main}", "docs/ray.md"),
        ("http://head:8265", "{name: a, resources: {GPU: 1}}", "“GPU”"),
        ("http://head:8265", "{name: a, resources: {disk: 1.5}}", "“disk”"),
    ];
    for (address, profile, words) in faulty {
        sandbox.write("server/ray.yaml", format!("address: {address}\nprofiles: [{profile}]"));
        let error = refused(sandbox.nibble(&SERVE).output().unwrap());
        assert_mentions(&error, &["ray.yaml", words]);
        assert!(!error.contains("secret"));
    }

    MockRay::new(&sandbox);
    let server = Server::start(&sandbox);
    assert_mentions(&errors_of(&server, sandbox.job(json!({"backend": "slurm"}))), &["local, ray"]);
    assert_mentions(
        &errors_of(&server, on_ray(&sandbox, json!({"ray_profile": "big"}))),
        &["ray_profile", "small, pair, gpus"],
    );
    assert_mentions(
        &errors_of(&server, on_ray(&sandbox, json!({"device": "cuda"}))),
        &["pick a profile that has GPUs"],
    );
    let form = server.get("/jobs/new").text();
    assert_mentions(&form, &["<option value=\"ray\"", "gpus · 2 nodes × 2 GPUs"]);
    assert!(!form.contains("<option value=\"slurm\"") && !form.contains("slurm_profile\" aria"));
    let job = on_ray(&sandbox, json!({"ray_profile": "gpus", "device": "auto"}));
    let checked = server.post("/api/v1/jobs/check", &job).json();
    assert_eq!(checked["params"]["num_processes"], 4);
    assert_eq!(checked["estimate"]["device_memory_mib"], 80 << 10);
}

#[test]
fn a_ray_yaml_in_utf16_is_read() {
    let sandbox = Sandbox::new();
    let text = "\u{feff}address: http://127.0.0.1:1\r\nprofiles: [{name: 单卡}]\r\n";
    sandbox
        .write("server/ray.yaml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_mentions(&Server::start(&sandbox).get("/jobs/new").text(), &["单卡"]);
}

#[test]
fn a_profile_makes_the_submission_which_holds_no_secret_and_no_users_text() {
    let mut sandbox = Sandbox::new();
    sandbox.write(".ray/auth_token", "ray-secret\n");
    sandbox.variables.extend([
        ("HF_TOKEN", "hub-secret".into()),
        ("MLFLOW_TRACKING_URI", "http://me:mlflow-secret@127.0.0.1:9".into()),
        ("HF_HOME", "/shared/$cache".into()),
        ("NCCL_DEBUG", "INFO".into()),
    ]);
    let cluster = MockRay::new(&sandbox);
    cluster
        .configure(&sandbox, "python: /opt/my env/python\ntrainer: /opt/t\npass_env: [NCCL_DEBUG]");
    let server = Server::start(&sandbox);
    let data =
        sandbox.write("$(mine); 'mine'.jsonl", std::fs::read(sandbox.path("data.jsonl")).unwrap());
    let job = json!({"name": "`mine`", "data_path": data, "ray_profile": "gpus", "device": "auto"});
    let run = server.run(server.submit(&on_ray(&sandbox, job)));

    let body = cluster.wait_for_submission(1);
    let folder = run.0.canonicalize().unwrap();
    let driver = folder.join("ray-driver.py");
    assert_eq!(body["entrypoint"], format!("exec '/opt/my env/python' {}", driver.display()));
    assert!(std::fs::read_to_string(driver).unwrap().contains("placement_group"));
    assert_eq!(body["runtime_env"]["env_vars"]["RAY_JOB_STOP_WAIT_TIME_S"], "900");
    // Ray would expand a `$` in a variable.
    for absent in ["mine", "secret", "$"] {
        assert!(!body.to_string().contains(absent), "{absent} is in {body}");
    }
    assert_eq!(
        cluster.http.seen("authorization: bearer ray-secret").len(),
        cluster.http.seen("").len()
    );

    let launch = cluster.wait_for_launch(1);
    let bundle = json!({
        "CPU": 8.0, "GPU": 2.0, "accelerator_type:A100": 0.001, "fast_disk": 1.0,
        "memory": (64u64 << 30) as f64,
    });
    assert_eq!(launch["bundle"], bundle);
    assert_eq!(launch["trainer"], "/opt/t");
    let variables = ["HF_HOME", "NCCL_DEBUG", "OMP_NUM_THREADS"].map(|name| &launch["env"][name]);
    assert_eq!(variables, ["/shared/$cache", "INFO", "4"]);
    let last = &launch["nodes"][1][1];
    let place = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"].map(|name| &last[name]);
    assert_eq!(place, ["3", "4", "1", "2"]);
    assert_eq!(run.json("job.json")["device"], "cuda");
    wait_for_page(&server, "/jobs/1", WAITING);
    assert_mentions(
        &server.get("/jobs/1?lang=zh").text(),
        &["Ray 排队中", "正在等待 Ray 分配节点"],
    );
    assert_eq!(server.job(1)["progress"]["remote"]["id"], body["submission_id"]);
}

#[test]
fn a_job_that_is_stopped_here_or_in_ray_stays_stopped() {
    let sandbox = Sandbox::new();
    let cluster = MockRay::new(&sandbox);
    let server = Server::start(&sandbox);
    let id = server.submit(&on_ray(&sandbox, json!({})));
    wait_for_page(&server, "/jobs/1", WAITING);
    server.act(id, "stop");
    wait_for("the stop", || cluster.http.seen("-1/stop").pop());
    cluster.set_details(1, json!({"status": "STOPPED"}));
    server.wait_until(id, "stopped");

    server.act(id, "resume");
    wait_for_page(&server, "/jobs/1", WAITING);
    assert!(!server.run(id).0.join("stop").exists());
    drop(server);
    cluster.set_details(2, json!({"status": "STOPPED"}));
    Server::start(&sandbox).wait_until(id, "stopped");
    assert_eq!(cluster.submissions(), 2);
}

#[test]
fn an_outage_or_a_late_request_neither_fails_nor_doubles_a_job() {
    let sandbox = Sandbox::new();
    let cluster = MockRay::new(&sandbox);
    cluster.state().fixed_reply = Some((503, "upstream is restarting"));
    cluster.state().delays_submission = true;
    let server = Server::start(&sandbox);
    let [id, behind] = [(); 2].map(|()| server.submit(&on_ray(&sandbox, json!({}))));
    wait_for_page(&server, "/jobs/1", "HTTP 503: upstream is restarting");
    assert_mentions(&server.get("/jobs/2").text(), &["at its limit of Ray jobs"]);
    server.act(behind, "stop");
    cluster.state().fixed_reply = None;
    wait_for_page(&server, "/jobs/1", WAITING);
    assert_eq!((cluster.http.seen("post /api/jobs/ ").len(), cluster.submissions()), (2, 1));

    // A proxy's 404 does not mean that Ray has lost the job.
    drop(server);
    cluster.state().fixed_reply = Some((404, "no route"));
    let server = Server::start(&sandbox);
    wait_for_page(&server, "/jobs/1", "no route");
    let _ranks = cluster.start_ranks(1);
    wait_for("the end", || server.run(id).events("finished").pop());
    cluster.set_details(1, json!({"status": "SUCCEEDED"}));
    cluster.state().fixed_reply = None;
    server.wait_until(id, "succeeded");
    assert_eq!(cluster.submissions(), 1);
}

#[test]
fn two_nodes_outlast_their_server_rays_memory_and_a_lost_worker() {
    let sandbox = Sandbox::new();
    let cluster = MockRay::new(&sandbox);
    let job = disturbable(json!({"max_steps": 40, "save_step": 4}));
    let straight = sandbox.train("straight", merged(job.clone(), &json!({"num_processes": 2})));
    let server = Server::start(&sandbox);
    let id = server.submit(&on_ray(&sandbox, merged(job, &json!({"ray_profile": "pair"}))));
    let run = server.run(id);
    let ranks = cluster.start_ranks(1);
    run.wait_for_step(5);
    signal(ranks[1].0.id(), rustix::process::Signal::STOP);

    // Ray's head restarts and forgets the job, whose trainer still holds the folder.
    server.kill();
    cluster.state().jobs.clear();
    let server = Server::start(&sandbox);
    wait_for_polls(&cluster);
    assert!(server.job(id)["progress"]["step"].as_u64() >= Some(5));
    assert_eq!(cluster.submissions(), 1);

    drop(ranks);
    let _ranks = cluster.start_ranks(2);
    wait_for("the end", || run.events("finished").pop());
    cluster.set_details(2, json!({"status": "SUCCEEDED"}));
    server.wait_until(id, "succeeded");
    assert!(run.series("resumed", "step")[0] >= 4.0);
    assert_same_run(&run, &straight);
}

#[test]
fn a_job_that_keeps_losing_its_nodes_or_cannot_start_fails_with_the_reason() {
    let sandbox = Sandbox::new();
    let cluster = MockRay::new(&sandbox);
    let server = Server::start(&sandbox);
    let id = server.submit(&on_ray(&sandbox, json!({})));
    let losses = [
        json!({"driver_exit_code": 76}),
        json!({"driver_exit_code": -9}),
        json!({"driver_exit_code": 75}),
        json!({"error_type": "JOB_SUPERVISOR_ACTOR_DIED"}),
    ];
    for (number, details) in (1..).zip(losses) {
        cluster.set_details(number, merged(json!({"status": "FAILED"}), &details));
    }
    let error = || server.wait_until(id, "failed")["error"].to_string();
    assert_mentions(&error(), &["on Ray without a new checkpoint"]);

    server.act(id, "resume");
    let message = "Job entrypoint command failed:\n/bin/sh: 1: exec: python: not found\n\
        Running entrypoint for job 5: exec python\n";
    cluster
        .set_details(5, json!({"status": "FAILED", "driver_exit_code": 127, "message": message}));
    assert_mentions(&error(), &["on Ray (/bin/sh: 1: exec: python: not found)", "ray.yaml"]);
}

#[test]
fn a_refusal_names_its_remedy_and_a_replaced_cluster_is_left_behind() {
    let sandbox = Sandbox::new();
    let old = MockRay::new(&sandbox);
    let server = Server::start(&sandbox);
    let replies = [
        ((401, "Unauthorized"), "RAY_AUTH_TOKEN"),
        ((200, "<html>"), "is not Ray's Jobs API"),
        ((400, "Traceback:\n  File x\nValueError: no good"), "(HTTP 400: ValueError: no good)"),
    ];
    for (reply, words) in replies {
        old.state().fixed_reply = Some(reply);
        let id = server.submit(&on_ray(&sandbox, json!({})));
        assert_mentions(&server.wait_until(id, "failed")["error"].to_string(), &[words]);
    }
    old.state().fixed_reply = None;
    server.act(1, "resume");
    wait_for_page(&server, "/jobs/1", WAITING);

    // While the old cluster has the job, it is followed there.
    drop(server);
    let new = MockRay::new(&sandbox);
    let server = Server::start(&sandbox);
    wait_for_polls(&old);
    assert_eq!(new.submissions(), 0);
    drop(server);
    old.state().fixed_reply = Some((502, ""));
    let _server = Server::start(&sandbox);
    new.wait_for_submission(1);
}
