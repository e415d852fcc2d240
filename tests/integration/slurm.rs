//! Tests the Slurm backend against mocks of Slurm's commands. `slurm_real.rs` uses a real
//! cluster.

use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};

use crate::support::*;

const UNREACHABLE: &str = "error: Unable to contact slurm controller (connect failure)";

fn on_slurm(sandbox: &Sandbox, changes: Value) -> Value {
    sandbox.job(merged(json!({"backend": "slurm"}), &changes))
}

#[track_caller]
fn wait_for_page(server: &Server, path: &str, words: &str) {
    wait_for(words, || server.get(path).text().contains(words).then_some(()));
}

/// Runs the trainer on the run folder, as a compute node would.
fn run_trainer(run: &Run) {
    let mut trainer = std::process::Command::new(env!("CARGO_BIN_EXE_nibble-trainer"));
    trainer.arg("run").arg(&run.0).output().unwrap();
}

#[test]
fn what_is_not_set_up_is_refused_with_what_is() {
    let mut sandbox = Sandbox::new();
    let errors_of = |server: &Server, job: Value| {
        server.post("/api/v1/jobs", &job).json()["errors"].to_string()
    };
    let server = Server::start(&sandbox);
    for backend in ["cloud", "slurm"] {
        assert_mentions(
            &errors_of(&server, sandbox.job(json!({"backend": backend}))),
            &["set up here is local"],
        );
    }
    assert!(!server.get("/jobs/new").text().contains("slurm_profile\" aria"));
    drop(server);
    let faulty = [
        ("{name: a, gpus: 1}", "gpu_memory_gib"),
        ("{name: a, gpu_type: a100}", "gpu_type"),
        ("{name: a, gpus: 2, gpu_memory_gib: 80, gpu_type: 'a100:2'}", "gpu_type"),
        ("{name: a, node: 2}", "node"),
        ("{name: a, time_limit_minutes: 3}", "grace_seconds"),
    ];
    for (profile, word) in faulty {
        sandbox.write("server/slurm.yaml", format!("profiles: [{profile}]"));
        assert_mentions(&refused(sandbox.nibble(&SERVE).output().unwrap()), &["slurm.yaml", word]);
    }

    MockSlurm::new(&mut sandbox);
    let server = Server::start(&sandbox);
    assert_mentions(
        &errors_of(&server, sandbox.job(json!({"backend": "cloud"}))),
        &["local, slurm"],
    );
    assert_mentions(
        &errors_of(&server, on_slurm(&sandbox, json!({"slurm_profile": "big"}))),
        &["small, pair, gpus"],
    );
    assert_mentions(
        &server.get("/jobs/new").text(),
        &["gpus · 1 node × 4 GPUs", "pair · 2 nodes without GPUs"],
    );
    let checked = server
        .post(
            "/api/v1/jobs/check",
            &on_slurm(&sandbox, json!({"slurm_profile": "gpus", "device": "auto"})),
        )
        .json();
    assert!(
        checked["params"]["num_processes"] == 4
            && checked["estimate"]["device_memory_mib"] == 80 << 10,
        "{checked}"
    );
}

#[test]
fn a_profile_makes_the_submission_and_users_text_is_no_part_of_it() {
    let mut sandbox = Sandbox::new();
    let cluster = MockSlurm::new(&mut sandbox);
    let server = Server::start(&sandbox);
    let data =
        sandbox.write("$(mine); 'mine'.jsonl", std::fs::read(sandbox.path("data.jsonl")).unwrap());
    let id = server.submit(&on_slurm(
        &sandbox,
        json!({"name": "`mine`", "data_path": data, "slurm_profile": "gpus", "device": "auto"}),
    ));
    let arguments = cluster.wait_for_submission(1);
    assert_mentions(
        &arguments,
        &["--qos=high", "--gres=gpu:4", "--ntasks-per-node=4", "--cpus-per-task=8"],
    );
    assert!(
        cluster.read("script").contains("srun")
            && !(arguments + &cluster.read("script")).contains("mine")
    );
    assert_eq!(server.run(id).json("job.json")["device"], "cuda");
    wait_for_page(
        &server,
        "/jobs/1",
        "Waiting for enough nodes to become free (Slurm says: Resources)",
    );
    assert_mentions(&server.get("/jobs/1?lang=zh").text(), &["Slurm 排队中", "正在等待节点空闲"]);

    server.act(id, "stop");
    wait_for("scancel", || {
        (cluster.read("scancel.calls").lines().next() == Some("1")).then_some(())
    });
    cluster.set_state("CANCELLED");
    server.wait_until(id, "stopped");

    // A job that someone cancels while the server is down is not resubmitted either.
    server.act(id, "resume");
    wait_for_page(&server, "/jobs/1", "Slurm says: Resources");
    drop(server);
    cluster.set_state("CANCELLED");
    let server = Server::start(&sandbox);
    server.wait_until(id, "stopped");
    assert_eq!(cluster.submissions(), 2);
    cluster.set("sbatch.fails", Some("error: invalid partition specified: gone"));
    server.act(id, "resume");
    assert_mentions(
        &server.wait_until(id, "failed")["error"].to_string(),
        &["invalid partition", "slurm.yaml"],
    );
}

#[test]
fn a_controller_that_does_not_answer_neither_fails_nor_doubles_a_job() {
    let mut sandbox = Sandbox::new();
    let cluster = MockSlurm::new(&mut sandbox);
    cluster.set("lost", Some(""));
    cluster.set("squeue.fails", Some(UNREACHABLE));
    let server = Server::start(&sandbox);
    let [id, behind] = [(); 2].map(|()| server.submit(&on_slurm(&sandbox, json!({}))));
    wait_for_page(&server, "/jobs/1", "Unable to contact");
    cluster.set("squeue.fails", None);
    wait_for_page(&server, "/jobs/1", "Slurm says: Resources");
    cluster.set("squeue.fails", Some(UNREACHABLE));
    wait_for_page(&server, "/jobs/1", "Unable to contact");
    assert_mentions(
        &server.get(&format!("/jobs/{behind}")).text(),
        &["its profile is at its limit"],
    );
    server.act(behind, "stop");

    // The job runs, and Slurm purges it, while the server is down.
    let run = server.run(id);
    drop(server);
    assert!(cluster.read("scancel.calls").is_empty());
    run_trainer(&run);
    cluster.set("jobs", Some(""));
    cluster.set("squeue.fails", None);
    // The next server starts before the shared folder is mounted.
    std::fs::rename(sandbox.path("server/runs"), sandbox.path("unmounted")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("share"), sandbox.path("server/runs")).unwrap();
    let server = Server::start(&sandbox);
    wait_for_page(&server, "/jobs/1", "server/runs: ");
    std::fs::rename(sandbox.path("unmounted"), sandbox.path("share")).unwrap();
    server.wait_until(id, "succeeded");
    assert_eq!(cluster.submissions(), 1);
}

#[test]
fn a_job_that_is_cut_short_goes_on_until_it_gets_no_further() {
    let mut sandbox = Sandbox::new();
    let cluster = MockSlurm::new(&mut sandbox);
    let server = Server::start(&sandbox);
    let id = server.submit(&on_slurm(&sandbox, json!({})));
    for (number, state) in (1..).zip(["TIMEOUT", "PREEMPTED", "NODE_FAIL", "OUT_OF_MEMORY"]) {
        cluster.wait_for_submission(number);
        cluster.set_state(state);
    }
    assert_mentions(
        &server.wait_until(id, "failed")["error"].to_string(),
        &["without a new checkpoint"],
    );

    // The earlier attempt's failure is not reported as the next attempt's.
    server.act(id, "resume");
    cluster.wait_for_submission(5);
    sandbox.write("server/runs/1/train.log", "execve(): nibble-trainer: No such file or directory");
    cluster.set_state("FAILED");
    assert_mentions(
        &server.wait_until(id, "failed")["error"].to_string(),
        &["did not start", "No such file"],
    );
}

#[tokio::test]
async fn a_cancelled_job_is_not_requeued_when_the_database_refuses_a_write() {
    let mut sandbox = Sandbox::new();
    let cluster = MockSlurm::new(&mut sandbox);
    let server = Server::start(&sandbox);
    let options = SqliteConnectOptions::new().filename(sandbox.path("server/nibble.db"));
    let mut database = SqliteConnection::connect_with(&options).await.unwrap();
    let mut execute = async |statements: &'static str| {
        sqlx::query(statements).execute(&mut database).await.unwrap();
    };
    let has_logged = |words| sandbox.server_log().contains(words);
    execute(
        "CREATE TRIGGER refuse_state BEFORE UPDATE OF state ON jobs
             WHEN new.state LIKE '%PENDING%' BEGIN SELECT RAISE(ABORT, 'state refused'); END;
         CREATE TRIGGER refuse_stop BEFORE UPDATE OF status ON jobs
             WHEN new.status = 'stopping' BEGIN SELECT RAISE(ABORT, 'stop refused'); END",
    )
    .await;

    // The backend state names the Slurm job. Its failed write must be retried, although the state
    // never changes again.
    let id = server.submit(&on_slurm(&sandbox, json!({})));
    wait_for("the refused state", || has_logged("state refused").then_some(()));
    execute("DROP TRIGGER refuse_state").await;
    wait_for_page(&server, "/jobs/1", "Slurm says: Resources");

    cluster.set_state("CANCELLED");
    wait_for("the refused stop", || {
        assert_eq!(cluster.submissions(), 1, "the cancelled job was submitted again");
        has_logged("stop refused").then_some(())
    });
    // Slurm purges the job before the database accepts the write.
    cluster.set("jobs", Some(""));
    execute("DROP TRIGGER refuse_stop").await;
    server.wait_until(id, "stopped");
    assert_eq!(cluster.submissions(), 1);
}

#[test]
fn a_profile_names_its_gpu_type_by_a_key_or_in_its_options() {
    let mut sandbox = Sandbox::new();
    let cluster = MockSlurm::new(&mut sandbox);
    let cases = [
        ("gpu_type: a100", "gpu:a100:2"),
        ("options: ['--gres=gpu:v100:2']", "gpu:v100:2"),
        ("options: [--gres, 'nvme:100,gpu:l4', --gres-flags=enforce-binding]", "gpu:l4:2,nvme:100"),
        ("options: ['--gres=gpu:8']", "gpu:2"),
    ];
    let profile =
        |(at, (keys, _))| format!("- {{name: p{at}, gpus: 2, gpu_memory_gib: 80, {keys}}}\n");
    let profiles = String::from_iter(cases.into_iter().enumerate().map(profile));
    sandbox.write("server/slurm.yaml", format!("format_version: 1\nprofiles:\n{profiles}"));
    let server = Server::start(&sandbox);
    for (at, (_, gres)) in cases.into_iter().enumerate() {
        let job = json!({"slurm_profile": format!("p{at}"), "device": "auto"});
        server.submit(&on_slurm(&sandbox, job));
        let arguments = cluster.wait_for_submission(at + 1);
        // sbatch heeds the last of several.
        assert_eq!(arguments.rsplit("--gres=").next().unwrap().split(' ').next(), Some(gres));
    }
}

#[test]
fn a_job_on_another_cluster_is_submitted_once_and_followed_and_cancelled_there() {
    for options in ["--clusters=east", "-M, 'west,east'"] {
        let mut sandbox = Sandbox::new();
        let cluster = MockSlurm::new(&mut sandbox);
        sandbox
            .write("server/slurm.yaml", format!("profiles: [{{name: far, options: [{options}]}}]"));
        cluster.set("jobs-east", Some(""));
        cluster.set("jobs-west", Some("1|RUNNING|another-job|None\n"));
        let server = Server::start(&sandbox);
        let id = server.submit(&on_slurm(&sandbox, json!({})));
        wait_for_page(&server, "/jobs/1", "Slurm says: Resources");

        // The next server finds the job, although its profile no longer says where it is.
        drop(server);
        sandbox.write("server/slurm.yaml", "profiles: [{name: far}]");
        let server = Server::start(&sandbox);
        server.act(id, "stop");
        let calls = wait_for("scancel", || {
            Some(cluster.read("scancel.calls")).filter(|calls| !calls.is_empty())
        });
        assert_eq!(calls.lines().next(), Some("--clusters=east 1"));
        cluster.set("jobs-east", Some(&cluster.read("jobs-east").replace("PENDING", "CANCELLED")));
        server.wait_until(id, "stopped");
        assert_eq!(cluster.submissions(), 1);
    }
}
