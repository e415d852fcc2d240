//! Tests the Slurm backend against a real two-node cluster, which `scripts/slurm` starts on
//! loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::resume::{assert_same_run, disturbable};
use crate::support::*;

const PROFILES: &str = "profiles:
  - {name: single, partition: main, cpus: 1, memory_gib: 4}
  - {name: pair, nodes: 2}
  - {name: brief, time_limit_minutes: 2, grace_seconds: 50}
";

struct Cluster {
    script: Child,
    conf: String,
}

impl Cluster {
    fn start(sandbox: &mut Sandbox) -> Cluster {
        let mut command = Command::new(root().join("scripts/slurm"));
        let mut script =
            command.arg(sandbox.path("cluster")).stdout(Stdio::piped()).spawn().unwrap();
        let conf = BufReader::new(script.stdout.take().unwrap())
            .lines()
            .next()
            .expect("Slurm starts")
            .unwrap();
        sandbox
            .variables
            .extend([("SLURM_CONF", conf.clone()), ("PATH", std::env::var("PATH").unwrap())]);
        sandbox.write("server/slurm.yaml", PROFILES);
        Cluster { script, conf }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        let words = Vec::from_iter(line.split(' '));
        let output = Command::new(words[0])
            .args(&words[1..])
            .env("SLURM_CONF", &self.conf)
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {}", text(&output.stderr));
        text(&output.stdout).trim().to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        signal(self.script.id(), Signal::TERM);
        self.script.wait().ok();
    }
}

fn slurm_status(server: &Server, id: u64) -> Value {
    server.job(id)["progress"]["slurm"].take()
}

/// Waits until the run's `number`th trainer, counted from 1, has taken some steps.
fn wait_for_trainer(run: &Run, number: usize) {
    wait_for("a trainer", || (run.series("plan", "steps").len() >= number).then_some(()));
    run.wait_for_step(run.events("step").len() + 5);
}

#[tokio::test]
#[ignore = "needs Slurm"]
async fn a_job_from_the_form_waits_with_its_reason_runs_with_live_charts_and_stops() {
    let mut sandbox = Sandbox::new();
    let cluster = Cluster::start(&mut sandbox);
    let server = Server::start(&sandbox);
    let in_the_way =
        cluster.run("sbatch --parsable --nodes=2 --output=/dev/null --wrap=sleep\t600");
    let browser = Browser::open(&sandbox, "en").await;
    browser.client.goto(&server.url).await.unwrap();
    browser.fill("model", tiny_model().to_str().unwrap()).await;
    browser.fill("epochs", "100000").await;
    assert!(!browser.find("#slurm_profile").await.is_displayed().await.unwrap());
    browser.find("#backend").await.select_by_value("slurm").await.unwrap();
    browser.find(".field:not(.idle) #slurm_profile").await.select_by_value("pair").await.unwrap();
    browser.click("#start").await;
    browser.find("#status").await;
    wait_for("the reason", || {
        server.get("/jobs/1").text().contains("Slurm says: Resources").then_some(())
    });
    cluster.run(&format!("scancel {in_the_way}"));
    browser.find("#loss-chart canvas").await;
    assert_eq!(cluster.run("squeue --noheader --states=running --format=%D"), "2");
    browser.click("#stop").await;
    browser.find("#resume").await;
    let run = server.run(1);
    assert_eq!(run.series("checkpoint", "step").last(), run.series("step", "step").last());
    assert_eq!(cluster.run("squeue --noheader"), "");

    server.act(1, "resume");
    wait_for_trainer(&run, 2);
    cluster.run("scancel --me");
    server.wait_until(1, "stopped");
}

#[test]
#[ignore = "needs Slurm"]
fn a_two_node_job_outlasts_its_server_a_requeue_a_preemption_and_a_dead_rank() {
    let mut sandbox = Sandbox::new();
    let cluster = Cluster::start(&mut sandbox);
    let job = disturbable(json!({"max_steps": 600, "save_step": 200, "eval_step": 100}));
    let straight = sandbox.train("straight", merged(job.clone(), &json!({"num_processes": 2})));
    let server = Server::start(&sandbox);
    let id = server
        .submit(&sandbox.job(merged(job, &json!({"backend": "slurm", "slurm_profile": "pair"}))));
    let run = server.run(id);
    wait_for_trainer(&run, 1);
    let slurm_id = cluster.run("squeue --noheader --format=%A");
    server.kill();
    drop(Server::start(&sandbox));
    let server = Server::start(&sandbox);
    assert_eq!(
        (run.events("started").len(), server.job(id)["status"].take()),
        (1, json!("running"))
    );

    cluster.run(&format!("scontrol requeue {slurm_id}"));
    wait_for("the requeue", || (slurm_status(&server, id)["state"] == "PENDING").then_some(()));
    wait_for_trainer(&run, 2);
    cluster.run("sbatch --partition=urgent --nodes=2 --output=/dev/null --wrap=true");
    wait_for_trainer(&run, 3);
    assert_eq!(slurm_status(&server, id)["job_id"].to_string(), slurm_id);
    assert_eq!(run.series("resumed", "step").len(), 2);
    assert!(
        run.events("stopped").len() == 2 && run.series("resumed", "step")[0] > 0.0,
        "each notice gives a checkpoint"
    );

    signal(run.trainer_pid(), Signal::KILL);
    wait_for_trainer(&run, 4);
    server.wait_until(id, "succeeded");
    assert_same_run(&run, &straight);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_goes_on_past_its_time_limit_and_a_pause_of_the_controller() {
    let mut sandbox = Sandbox::new();
    let cluster = Cluster::start(&mut sandbox);
    let controller = std::fs::read_to_string(sandbox.path("cluster/slurmctld.pid"))
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    signal(controller, Signal::STOP);
    let server = Server::start(&sandbox);
    let job = json!({"backend": "slurm", "slurm_profile": "brief", "epochs": 100_000, "save_step": 1_000_000, "log_step": 20});
    let (id, started) = (server.submit(&sandbox.job(job)), Instant::now());
    wait_for("the complaint", || slurm_status(&server, id)["reason"].as_str().map(drop));
    std::thread::sleep(Duration::from_secs(20).saturating_sub(started.elapsed()));
    signal(controller, Signal::CONT);
    let run = server.run(id);
    wait_for_trainer(&run, 1);
    assert_eq!(cluster.run("squeue --noheader --format=%T"), "RUNNING");
    wait_for("the notice", || run.events("stopped").pop());
    wait_for_trainer(&run, 2);
    assert!(run.series("resumed", "step")[0] > 0.0 && server.job(id)["status"] == "running");
}
