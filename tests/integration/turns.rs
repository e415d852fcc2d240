//! Tests fair-share scheduling among users and devices.

use serde_json::json;

use crate::support::*;

#[test]
fn users_take_turns_in_the_order_that_was_shown() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let [busy, late, admin] = sandbox.team(&server, ["busy", "late", "admin"]);
    let job = sandbox.job(json!({}));
    let [running, a1, a2, a3] = [(); 4].map(|()| busy.submit(&job));
    busy.wait_until(running, "running");
    // Idempotency keys are scoped to their user.
    let [b1, b2] = [late.with("idempotency-key", "k").submit(&job), late.submit(&job)];
    let a4 = busy.with("idempotency-key", "k").submit(&job);
    let places = |ids: [u64; 6]| ids.map(|id| busy.job(id)["queue_position"].clone());
    assert_eq!(places([b1, a1, b2, a2, a3, a4]), [1, 2, 3, 4, 5, 6]);
    assert_eq!(
        busy.job(a2)["queue_reason"],
        "users take turns, and 2 of the 3 jobs ahead of it belong to other users"
    );

    let move_first = |client: &Client, id: u64| {
        client.post(&format!("/api/v1/jobs/{id}/move"), &json!({"position": 1})).json()
    };
    assert_eq!(
        [&move_first(&busy, a3)["queue_position"], &move_first(&admin, a4)["queue_position"]],
        [2, 1]
    );
    let order = [a4, b1, a3, b2, a1, a2];
    assert_eq!(places(order), [1, 2, 3, 4, 5, 6]);
    order.into_iter().fold(running, |last, next| {
        admin.act(last, "stop");
        admin.wait_until(next, "running");
        next
    });
}

#[test]
fn each_gpu_takes_one_job_and_a_job_that_waits_for_its_own_holds_up_none() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(2);
    let server = Server::start(&sandbox);
    let ids = ["cuda:0", "cuda:0", "auto", "cuda", "cpu", "cpu"]
        .map(|device| server.submit(&sandbox.job(json!({"device": device}))));
    let device = |id: u64| {
        wait_for("a trainer", || server.run(id).events("started").pop());
        server.run(id).json("job.json")["device"].clone()
    };
    assert_eq!([ids[0], ids[2], ids[4]].map(device), ["cuda:0", "cuda:1", "cpu"]);
    assert_eq!(server.listed("status=queued"), [6, 4, 2]);
    assert_eq!(server.job(2)["queue_reason"], "it needs cuda:0, which #1 is using");

    server.kill();
    let server = Server::start(&sandbox);
    server.act(3, "stop");
    wait_for("a trainer", || server.run(4).events("started").pop());
    assert_eq!(
        (&server.run(4).json("job.json")["device"], server.listed("status=queued")),
        (&json!("cuda:1"), vec![6, 2])
    );
    let metrics = server.get("/metrics").text();
    assert_mentions(
        &metrics,
        &[
            "nibble_slots{device=\"gpu\"} 2\n",
            "nibble_jobs{status=\"running\"} 3\n",
            "nibble_gpu_busy_ratio{gpu=\"0\"} 0.97\n",
        ],
    );
    assert_mentions(
        &metrics,
        &[
            "nibble_used_bytes{resource=\"gpu0\"} 21474836480\n",
            "route=\"/api/v1/jobs/{id}/stop\",status=\"200\"} 1\n",
        ],
    );
    assert_mentions(
        &server.get("/jobs").text(),
        &[
            "GPU 0 · Test, large · 97% utilization",
            "20.0 GiB / 80.0 GiB",
            "GPU 1 · Test<",
            "Memory",
        ],
    );
}
