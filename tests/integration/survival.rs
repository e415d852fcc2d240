//! Tests recovery from kills, reboots and a full disk.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, RwLock};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::queue::endless;
use crate::support::*;

#[test]
fn a_job_outlives_its_server_and_its_trainer() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let id = server.submit(&endless(&sandbox));
    let run = server.run(id);
    run.wait_for_step(12);
    let second = sandbox
        .nibble(&["serve", "--addr", "127.0.0.1:0", "--data-dir", "server"])
        .output()
        .unwrap();
    assert_mentions(&refused(second), &["Another Nibble server"]);

    server.kill();
    let server = Server::start(&sandbox);
    let step = run.events("step").len() as u64;
    wait_for("the re-attached job's progress", || {
        (server.job(id)["progress"]["step"].as_u64()? > step).then_some(())
    });
    assert_eq!(run.events("started").len(), 1);

    signal(run.trainer_pid(), Signal::KILL);
    let resumed = wait_for("a new trainer", || run.series("resumed", "step").pop());
    assert!(resumed >= 10.0);

    drop(server);
    assert!(
        run.events("stopped").len() == 1 && !nibble::protocol::RunFolder::new(&run.0).is_live()
    );
    assert_eq!(sandbox.trainers(), [""; 0]);
    let _server = Server::start(&sandbox);
    wait_for("the job to go on after a clean shutdown", || {
        (run.events("resumed").len() == 2).then_some(())
    });
}

/// Waits until `count` trainers have started for a job, and returns the latest one's process id.
fn trainer(server: &Server, id: u64, count: usize) -> u32 {
    wait_for("a trainer", || {
        (server.run(id).events("started").len() == count).then(|| server.run(id).trainer_pid())
    })
}

#[test]
fn a_job_that_takes_the_machine_down_with_it_is_given_up_and_the_next_runs() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let mut server = Server::start(&sandbox);
    let [fatal, next] = [(); 2].map(|()| server.submit(&endless(&sandbox)));
    for start in 1..=4 {
        let (pid, folder) =
            (trainer(&server, fatal, start), nibble::protocol::RunFolder::new(server.run(fatal).0));
        server.kill();
        signal(pid, Signal::KILL);
        wait_for("the trainer's end", || (!folder.is_live()).then_some(()));
        server = Server::start(&sandbox);
    }
    assert_mentions(server.wait_until(fatal, "failed")["error"].as_str().unwrap(), &["killed"]);
    server.wait_until(next, "running");

    server.act(fatal, "resume");
    server.act(next, "stop");
    for start in 5..=8 {
        signal(trainer(&server, fatal, start), Signal::KILL);
    }
    server.wait_until(fatal, "failed");
    assert_eq!(server.run(fatal).events("started").len(), 8);
}

#[test]
fn a_second_ctrl_c_ends_a_trainer_that_does_not_answer() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let id = server.submit(&endless(&sandbox));
    let process = format!("/proc/{}", trainer(&server, id, 1));
    sandbox.write("server/runs/1/deaf", "");
    signal(server.pid(), Signal::INT);
    wait_for("the request to stop", || sandbox.path("server/runs/1/stop").exists().then_some(()));
    signal(server.pid(), Signal::INT);
    server.wait();
    assert!(!std::fs::exists(process).unwrap());
    std::fs::remove_file(sandbox.path("server/runs/1/deaf")).unwrap();
    trainer(&Server::start(&sandbox), id, 2);
}

/// Submits jobs while the server is killed repeatedly. Half of the clients retry an unanswered
/// request with its idempotency key. The others go on to a new job.
fn post_through_kills(clients: usize, jobs_each: usize, kills: usize) {
    let sandbox = Sandbox::new();
    let start = || Server::with_arguments(&sandbox, &["--slots", "2"]);
    let mut server = Some(start());
    let address = RwLock::new(Client::clone(server.as_ref().unwrap()));
    let (acknowledged, is_over) = (Mutex::new(BTreeMap::new()), AtomicBool::new(false));
    let post = |client: usize| {
        let (mut made, mut tries) = (0, 0);
        while made < jobs_each {
            let name = format!("{client}-{}", if client.is_multiple_of(2) { made } else { tries });
            let key = Vec::from_iter(
                client.is_multiple_of(2).then_some(("idempotency-key", name.as_str())),
            );
            let (server, job) =
                (address.read().unwrap().clone(), sandbox.job(json!({"name": name})));
            tries += 1;
            if let Ok(reply) = server.try_send("POST", "/api/v1/jobs", &key, &job.to_string()) {
                assert_eq!(reply.status, 201, "{}", reply.text());
                acknowledged.lock().unwrap().insert(name, reply.json()["id"].clone());
                made += 1;
            }
        }
    };
    let watch = || {
        let (mut seen, mut doubled) = (BTreeSet::new(), BTreeSet::new());
        while !is_over.load(Ordering::Relaxed) {
            let mut now = BTreeSet::new();
            doubled.extend(
                sandbox.trainers().into_iter().filter(|folder| !now.insert(folder.clone())),
            );
            seen.extend(now);
            sleep(Duration::from_millis(20));
        }
        (seen, doubled)
    };
    let (seen, doubled) = std::thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        let posters = Vec::from_iter((0..clients).map(|client| scope.spawn(move || post(client))));
        for kill in 1..=kills {
            let due = kill * clients * jobs_each / (kills + 1);
            wait_for("more jobs", || (acknowledged.lock().unwrap().len() >= due).then_some(()));
            // Clients wait here, since another test's server may take the port that this one
            // leaves.
            let mut address = address.write().unwrap();
            server.take().unwrap().kill();
            *address = Client::clone(server.insert(start()));
        }
        let outcomes = Vec::from_iter(posters.into_iter().map(|poster| poster.join()));
        is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
        watcher.join().unwrap()
    });
    assert!(!seen.is_empty() && doubled.is_empty(), "{doubled:?}");

    let (server, acknowledged) = (server.unwrap(), acknowledged.into_inner().unwrap());
    let (mut stored, mut cursor) = (BTreeMap::new(), Some(String::new()));
    while let Some(at) = cursor {
        let page = server.get(&format!("/api/v1/jobs?limit=500&cursor={at}")).json();
        for job in page["jobs"].as_array().unwrap() {
            assert!(
                stored
                    .insert(job["params"]["name"].as_str().unwrap().to_owned(), job["id"].clone())
                    .is_none(),
                "{job}"
            );
            assert_ne!(job["status"], "failed", "{job}");
        }
        cursor = page["next"].as_str().map(Into::into);
    }
    assert_eq!(acknowledged.len(), clients * jobs_each);
    assert!(acknowledged.iter().all(|(name, id)| stored.get(name) == Some(id)));
    server.wait_until(1, "succeeded");
    println!(
        "{} acknowledged, {} stored, trainers seen for {} jobs",
        acknowledged.len(),
        stored.len(),
        seen.len()
    );
}

#[test]
fn jobs_posted_through_kills_exist_once_and_have_one_trainer() {
    post_through_kills(10, 6, 3);
}

#[test]
#[ignore = "takes a minute"]
fn a_thousand_jobs_from_fifty_clients_through_ten_kills() {
    post_through_kills(50, 20, 10);
}

#[test]
#[ignore = "mounts a small disk, which needs user namespaces"]
fn a_full_disk_refuses_writes_loses_nothing_and_can_be_freed_from_the_page() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("server")).unwrap();
    // The tmpfs lasts as long as this shell, which starts another server when the first is killed.
    let script = r#"mount -t tmpfs -o size=64m none server; "$0" "$@" & echo $! >pid; wait; exec "$0" "$@" >again"#;
    let mut command = Command::new("unshare");
    command
        .args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_nibble")])
        .args(SERVE)
        .current_dir(sandbox.path(""));
    let server = Server::of(&sandbox, command.env("OMP_NUM_THREADS", "1").env("LC_ALL", "C"));
    let done = server.submit(&sandbox.job(json!({})));
    let before = server.wait_until(done, "succeeded");
    let [running, waiting] =
        [endless(&sandbox), sandbox.job(json!({}))].map(|job| server.submit(&job));
    wait_for("a checkpoint", || {
        (server.job(running)["progress"]["step"].as_u64()? > 20).then_some(())
    });
    server.submit_form("/admin", &json!({"action": "allow", "kind": "folder", "value": "/"}));
    server.submit_form("/admin", &json!({"action": "add", "name": "admin", "password": PASSWORD}));
    let admin = server.log_in("admin", PASSWORD);

    let filler = format!("/proc/{}/cwd/server/filler", server.pid());
    let fill = || {
        std::io::copy(
            &mut std::io::repeat(1),
            &mut std::fs::File::options().create(true).append(true).open(&filler).unwrap(),
        )
    };
    let mut stored = vec![done, running, waiting];
    let refusal = wait_for("the database to need room", || {
        fill().unwrap_err();
        let reply = admin.post("/api/v1/jobs", &sandbox.job(json!({"notes": "a".repeat(4000)})));
        stored.extend(reply.json()["id"].as_u64());
        (reply.status != 201).then_some(reply)
    });
    for reply in [refusal, admin.upload("/api/v1/datasets", "a.csv", &"a,b\n".repeat(1 << 23))] {
        assert_eq!((reply.status, &reply.json()["code"]), (507, &json!("http-disk-full")));
    }
    assert_mentions(admin.job(waiting)["queue_reason"].as_str().unwrap(), &["disk"]);

    signal(
        std::fs::read_to_string(sandbox.path("pid")).unwrap().trim().parse().unwrap(),
        Signal::KILL,
    );
    let url = wait_for("a start on the full disk", || {
        std::fs::read_to_string(sandbox.path("again")).ok()?.strip_suffix("/\n").map(Into::into)
    });
    let admin = Client { url, headers: Vec::new() }.log_in("admin", PASSWORD);
    stored.reverse();
    assert_eq!((admin.listed("limit=1000"), admin.job(done)), (stored.clone(), before));
    assert_eq!(admin.send("DELETE", &format!("/api/v1/jobs/{done}"), &[], "").status, 204);

    std::fs::remove_file(&filler).unwrap();
    admin.act(running, "stop");
    admin.wait_until(waiting, "succeeded");
    assert_eq!(admin.act(running, "resume").status, 200);
    admin.post(&format!("/api/v1/jobs/{running}/move"), &json!({"position": 1}));
    wait_for("a resume", || {
        admin
            .get(&format!("/api/v1/jobs/{running}/log"))
            .text()
            .contains("resumed after step")
            .then_some(())
    });
}
