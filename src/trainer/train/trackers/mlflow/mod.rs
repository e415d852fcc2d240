//! A client of the REST API of MLflow's tracking server.

mod limits;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nibble::io::mlflow_login::{self, Login};
use nibble::params::{Params, plain};
use nibble::protocol::RunFolder;
use nibble::util::i18n::Message;
use serde_json::{Value, json};

use self::limits::{METRICS_PER_BATCH, PARAMETERS_PER_BATCH};
use super::activity::Activity;
use super::identity::{project_variable, stored_id};
use super::service::{Refusal, Service};
use super::{Ending, Point, Tracker};

/// The server chooses a run's id, so a job finds its run by this tag. The answer to `runs/create`
/// can then be lost without leaving a second run.
const ID_TAG: &str = "nibble.id";
/// A parameter cannot change, so a resumed job's new value goes into a tag with this prefix.
const RESUMED_TAG: &str = "nibble.resumed.";

pub struct Run {
    api: Api,
    params: Params,
    /// This file holds the value of the run's `ID_TAG`.
    id_file: PathBuf,
    stream: Option<Stream>,
}

struct Api(Service);

struct Stream {
    run_id: String,
    /// This is the last step that the server has of each metric. It would keep a step that is sent
    /// again beside the first value.
    last_steps: BTreeMap<String, u64>,
}

fn now_in_milliseconds() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Returns the items of a list, which the server leaves out if it is empty.
fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn key_and_step(metric: &Value) -> Option<(String, u64)> {
    Some((metric["key"].as_str()?.to_owned(), metric["step"].as_u64().unwrap_or(0)))
}

impl Api {
    fn find_experiment(&self, name: &str) -> Result<Option<String>> {
        let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        match self.0.get(&format!("/experiments/get-by-name?experiment_name={name}")) {
            Ok(found) => Ok(found["experiment"]["experiment_id"].as_str().map(str::to_owned)),
            Err(error) => match error.downcast_ref::<Refusal>() {
                Some(Refusal { status: 404, .. }) => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// Returns an experiment's id, and creates the experiment if there is none of that name.
    fn experiment(&self, name: &str) -> Result<String> {
        if let Some(id) = self.find_experiment(name)? {
            return Ok(id);
        }
        match self.0.post("/experiments/create", &json!({"name": name})) {
            Ok(created) => {
                let id = created["experiment_id"].as_str();
                Ok(id.context("the answer names no experiment")?.to_owned())
            }
            // Another job, such as one of the same sweep, may have created it in the meantime.
            Err(error) => self.find_experiment(name)?.ok_or(error),
        }
    }

    /// Returns the run that has the tag `id`, marked as running. If there is none, it is created.
    fn run(&self, experiment: &str, id: &str, name: Option<&str>) -> Result<Value> {
        let filter = format!("tags.`{ID_TAG}` = '{id}'");
        let search = json!({"experiment_ids": [experiment], "filter": filter, "max_results": 1});
        let found = self.0.post("/runs/search", &search)?;
        if let Some(run) = items(&found["runs"]).first() {
            let update =
                json!({"run_id": run["info"]["run_id"], "status": "RUNNING", "run_name": name});
            self.0.post("/runs/update", &update)?;
            return Ok(run.clone());
        }
        let run = json!({
            "experiment_id": experiment,
            "run_name": name,
            "start_time": now_in_milliseconds(),
            "tags": [{"key": ID_TAG, "value": id}, {"key": "mlflow.source.name", "value": "nibble"}],
        });
        Ok(self.0.post("/runs/create", &run)?["run"].clone())
    }

    /// Sends one batch. `kind` is `metrics`, `params` or `tags`.
    fn log(&self, run_id: &str, kind: &str, entries: &[Value]) -> Result<()> {
        self.0.post("/runs/log-batch", &json!({"run_id": run_id, kind: entries})).map(drop)
    }
}

impl Run {
    pub fn new(params: &Params, folder: &RunFolder, activity: &Activity) -> Result<Run, Message> {
        let Login { base_url, headers } = mlflow_login::login()?;
        Ok(Run {
            api: Api(Service::new(format!("{base_url}/api/2.0/mlflow"), headers, activity)),
            params: params.clone(),
            id_file: folder.path().join("mlflow-run-tag"),
            stream: None,
        })
    }

    fn open(&self) -> Result<Stream> {
        let Params { logging, job, .. } = &self.params;
        let variable = |name: &str| project_variable(logging, name);
        let experiment =
            match (variable("MLFLOW_EXPERIMENT_NAME"), variable("MLFLOW_EXPERIMENT_ID")) {
                (Some(name), _) => self.api.experiment(&name)?,
                (None, Some(id)) => id,
                (None, None) => self.api.experiment(&logging.project_name)?,
            };
        let run = self.api.run(&experiment, &stored_id(&self.id_file)?, job.name.as_deref())?;
        let run_id = run["info"]["run_id"].as_str().context("the answer names no run")?;
        self.send_parameters(run_id, &run["data"])?;
        // A run's data has each metric at its highest step.
        let last_steps = items(&run["data"]["metrics"]).iter().filter_map(key_and_step).collect();
        Ok(Stream { run_id: run_id.to_owned(), last_steps })
    }

    /// Sends what differs between the job's parameters and `stored`, the run's data on the server.
    fn send_parameters(&self, run_id: &str, stored: &Value) -> Result<()> {
        let stored_value = |kind: &str, key: &str| {
            let entry = items(&stored[kind]).iter().find(|entry| entry["key"] == key)?;
            Some(plain(&entry["value"]))
        };
        let (mut params, mut tags) = (Vec::new(), Vec::new());
        for (name, value) in self.params.values() {
            let value = limits::parameter_value(plain(&value));
            let tag = format!("{RESUMED_TAG}{name}");
            match stored_value("tags", &tag).or_else(|| stored_value("params", &name)) {
                None => params.push(json!({"key": name, "value": value})),
                Some(earlier) if earlier != value => tags.push(json!({"key": tag, "value": value})),
                Some(_) => {}
            }
        }
        for (kind, entries) in [("params", params), ("tags", tags)] {
            for batch in limits::batches(entries, PARAMETERS_PER_BATCH) {
                self.api.log(run_id, kind, &batch)?;
            }
        }
        Ok(())
    }
}

impl Tracker for Run {
    fn send(&mut self, points: &[Point], ending: Option<Ending>) -> Result<()> {
        let stream = match &mut self.stream {
            Some(open) => open,
            None => self.stream.insert(self.open()?),
        };
        let sent = &stream.last_steps.clone();
        // The timestamp is the event's, so a batch whose answer was lost is repeated exactly. The
        // server stores such a repeat once.
        let unsent = points.iter().flat_map(|point| {
            let (step, timestamp) = (point.step, (point.time * 1000.0).round() as i64);
            point.metrics.iter().filter_map(move |(name, value)| {
                let key = limits::metric_name(name);
                let is_new = sent.get(&key).is_none_or(|&last| step > last);
                is_new.then(
                    || json!({"key": key, "value": value, "timestamp": timestamp, "step": step}),
                )
            })
        });
        for batch in limits::batches(unsent, METRICS_PER_BATCH) {
            self.api.log(&stream.run_id, "metrics", &batch)?;
            stream.last_steps.extend(batch.iter().filter_map(key_and_step));
        }
        let status = match ending {
            None => return Ok(()),
            Some(Ending::Finished) => "FINISHED",
            Some(Ending::Stopped) => "KILLED",
            Some(Ending::Failed) => "FAILED",
        };
        let update =
            json!({"run_id": stream.run_id, "status": status, "end_time": now_in_milliseconds()});
        self.api.0.post("/runs/update", &update).map(drop)
    }
}
