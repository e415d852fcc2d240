//! Tests that a release's data folder opens intact, and that its models give the same outputs.

use serde_json::{Value, json};

use super::comparison::{COMPUTED, STORED, differences};
use super::{Unpacked, assert_kept, items, releases, strings};
use crate::support::{assert_mentions, text};

/// Runs recorded commands again, and compares the JSON that they print.
fn replay(data: &Unpacked, records: &Value, tolerance: f64) -> Vec<String> {
    let of_record = |record: &Value| {
        let place = format!("`nibble {}`", strings(&record["arguments"]).join(" "));
        let output = data.command(record).output().unwrap();
        if !output.status.success() {
            return vec![format!("{place} fails: {}", text(&output.stderr))];
        }
        let printed = serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter::<Value>()
            .map(Result::unwrap);
        differences(&place, &record["printed"], &Value::from_iter(printed), tolerance)
    };
    items(records).iter().flat_map(of_record).collect()
}

#[test]
fn the_api_gives_every_stored_field_with_its_value() {
    for release in releases() {
        let data = Unpacked::new(&release);
        // The listings are replayed first, since a request changes its token's last-used time.
        let mut faults = replay(&data, &data.recorded["listings"], STORED);
        let server = data.serve();
        let script = data.script(&server);
        assert_eq!(server.get("/api/v1/jobs").status, 401);
        for (path, answer) in data.recorded["answers"].as_object().unwrap() {
            faults.extend(differences(path, answer, &script.get(path).json(), STORED));
        }
        assert_kept(&release, &faults);
    }
}

#[test]
fn the_account_logs_in_and_every_page_and_download_answers() {
    for release in releases() {
        let data = Unpacked::new(&release);
        let server = data.serve();
        let account = &data.recorded["account"];
        let browser =
            server.log_in(account["name"].as_str().unwrap(), account["password"].as_str().unwrap());
        let fault = |path: &str| {
            let reply = browser.get(path);
            (reply.status != 200 || reply.body.is_empty())
                .then(|| format!("{path} answers {}", reply.status))
        };
        assert_kept(
            &release,
            &Vec::from_iter(strings(&data.recorded["pages"]).into_iter().filter_map(fault)),
        );
        assert_mentions(
            &browser.get("/jobs/new").text(),
            &strings(&data.recorded["slurm_profiles"]),
        );
    }
}

#[test]
fn a_repeated_submission_finds_its_job_and_a_preset_makes_a_valid_one() {
    for release in releases() {
        let data = Unpacked::new(&release);
        let server = data.serve();
        let script = data.script(&server);
        let mut faults = Vec::new();
        for submission in items(&data.recorded["submissions"]) {
            let key = submission["key"].as_str().unwrap();
            let reply =
                script.with("idempotency-key", key).post("/api/v1/jobs", &submission["job"]);
            if reply.json()["id"] != submission["id"] {
                faults.push(format!(
                    "the Idempotency-Key {key} no longer finds its job: {}",
                    reply.text()
                ));
            }
        }
        for preset in items(&data.recorded["answers"]["/api/v1/presets"]["presets"]) {
            let checked = script.post("/api/v1/jobs/check", &preset["params"]).json();
            faults.extend(differences(
                "a preset's check",
                &json!({"params": preset["params"]}),
                &checked,
                STORED,
            ));
        }
        assert_kept(&release, &faults);
    }
}

#[test]
fn finished_runs_and_exports_score_and_predict_as_they_did() {
    for release in releases() {
        let data = Unpacked::new(&release);
        let mut faults = replay(&data, &data.recorded["results"], COMPUTED);
        let server = data.serve();
        for prediction in items(&data.recorded["predictions"]) {
            let path = format!("/api/v1/jobs/{}/predict", prediction["id"]);
            let mut answer = data.script(&server).post(&path, &prediction["question"]).json();
            // The playground takes a GPU where there is one.
            if let Some(device) = answer.get_mut("device") {
                *device = prediction["answer"]["device"].clone();
            }
            faults.extend(differences(&path, &prediction["answer"], &answer, COMPUTED));
        }
        assert_kept(&release, &faults);
    }
}
