//! Tests that a run stopped by a release resumes from its checkpoint, and ends as it would have in
//! that release.

use serde_json::{Value, json};

use super::comparison::{COMPUTED, differences};
use super::{Unpacked, assert_kept, items, releases};
use crate::support::{Run, succeeded};

/// Lists where a run differs from its record. A run that restarted from scratch would have the same
/// losses, so the step that it resumed at is compared too.
fn departures(place: &str, run: &Run, record: &Value) -> Vec<String> {
    let expected = json!({"resumed_at": [record["step"]], "losses": record["losses"], "eval_loss": record["loss"]});
    let resumed_at =
        Vec::from_iter(run.events("resumed").iter().map(|event| event["step"].clone()));
    let actual = json!({"resumed_at": resumed_at, "losses": run.losses(), "eval_loss": run.figure("/eval/loss")});
    differences(place, &expected, &actual, COMPUTED)
}

#[test]
fn every_stopped_job_resumes_through_the_api() {
    for release in releases() {
        let data = Unpacked::new(&release);
        let server = data.serve();
        let script = data.script(&server);
        let mut faults = Vec::new();
        for record in items(&data.recorded["stopped"]) {
            let id = record["id"].as_u64().unwrap();
            let reply = script.act(id, "resume");
            assert!(reply.status < 300, "{}", reply.text());
            script.wait_until(id, "succeeded");
            faults.extend(departures(record["kind"].as_str().unwrap(), &server.run(id), record));
        }
        assert_kept(&release, &faults);
    }
}

#[test]
fn the_command_that_started_a_run_resumes_it() {
    for release in releases() {
        let data = Unpacked::new(&release);
        let record = &data.recorded["command_line"];
        succeeded(data.command(record).output().unwrap());
        assert_kept(&release, &departures("run", &Run(data.sandbox.path("run")), record));
    }
}
