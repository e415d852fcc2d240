//! Mocks the routes of MLflow's tracking server that a run needs, with that server's limits.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Sandbox, StandIn};

pub struct Mock {
    pub service: StandIn,
    store: Arc<Mutex<Store>>,
}

/// An experiment's id and a run's id are their positions here.
#[derive(Default)]
struct Store {
    experiments: Vec<String>,
    runs: Vec<StoredRun>,
}

#[derive(Clone, Default)]
pub struct StoredRun {
    pub experiment: String,
    pub name: Value,
    /// These are all the statuses that the run has had, in order.
    pub statuses: Vec<String>,
    pub params: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    /// Unlike the real server, the mock also keeps an exact repeat, so that a test sees it.
    pub metrics: BTreeMap<String, Vec<(u64, f64)>>,
}

/// Says how the mock mishandles a request.
pub enum Fault {
    /// It answers with this status, and stores nothing.
    Status(u16),
    /// It stores what the request asks for, and closes the connection without an answer.
    LostAnswer,
}

pub fn start() -> Mock {
    start_failing(|_| None)
}

pub fn start_failing(mut fault: impl FnMut(&str) -> Option<Fault> + Send + 'static) -> Mock {
    let store = Arc::new(Mutex::new(Store::default()));
    let shared = Arc::clone(&store);
    let service = StandIn::start(move |mut stream, request, _| {
        let (status, reply) = match fault(request) {
            Some(Fault::Status(status)) => (status, json!({"message": "The mock says no."})),
            Some(Fault::LostAnswer) => {
                shared.lock().unwrap().answer(request).ok();
                return Ok(());
            }
            None => match shared.lock().unwrap().answer(request) {
                Ok(reply) => (200, reply),
                Err(status) => (status, json!({})),
            },
        };
        let reply = reply.to_string();
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nConnection: close\r\nRetry-After: 0\r\nContent-Length: {}\r\n\r\n{reply}",
            reply.len()
        )
    });
    Mock { service, store }
}

impl Mock {
    pub fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.variables.extend([
            ("MLFLOW_TRACKING_URI", format!("{}/", self.service.url)),
            ("MLFLOW_TRACKING_TOKEN", "secret".to_owned()),
        ]);
        sandbox
    }

    pub fn runs(&self) -> Vec<StoredRun> {
        self.store.lock().unwrap().runs.clone()
    }

    #[track_caller]
    pub fn only_run(&self) -> StoredRun {
        let mut runs = self.runs();
        assert_eq!(runs.len(), 1);
        runs.remove(0)
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn position(id: &Value) -> Result<usize, u16> {
    string(id).parse().map_err(|_| 400)
}

impl Store {
    /// Returns the reply to a request, or the status that refuses it.
    fn answer(&mut self, request: &str) -> Result<Value, u16> {
        let target = request.split(' ').nth(1).unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (_, body) = request.split_once("\n\n").unwrap();
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        match path.strip_prefix("/api/2.0/mlflow/").unwrap_or_default() {
            "experiments/get-by-name" => {
                let (_, name) = form_urlencoded::parse(query.as_bytes()).next().ok_or(400_u16)?;
                let id = self.experiments.iter().position(|known| *known == name).ok_or(404_u16)?;
                Ok(json!({"experiment": {"experiment_id": id.to_string()}}))
            }
            "experiments/create" if self.experiments.contains(&string(&body["name"])) => Err(400),
            "experiments/create" => {
                let id = self.experiments.len();
                self.experiments.push(string(&body["name"]));
                Ok(json!({"experiment_id": id.to_string()}))
            }
            "runs/search" => {
                let experiment = self.experiments.get(position(&body["experiment_ids"][0])?);
                let is_sought = |run: &StoredRun| {
                    let filter = format!("tags.`nibble.id` = '{}'", run.tags["nibble.id"]);
                    Some(&run.experiment) == experiment && body["filter"] == filter
                };
                let found = self.runs.iter().position(is_sought);
                Ok(found.map_or(json!({}), |id| json!({"runs": [self.runs[id].describe(id)]})))
            }
            "runs/create" => {
                let experiment = self.experiments.get(position(&body["experiment_id"])?);
                let mut run = StoredRun {
                    experiment: experiment.ok_or(404_u16)?.clone(),
                    name: body["run_name"].clone(),
                    statuses: vec!["RUNNING".to_owned()],
                    ..StoredRun::default()
                };
                run.log(&body)?;
                let reply = json!({"run": run.describe(self.runs.len())});
                self.runs.push(run);
                Ok(reply)
            }
            "runs/update" => {
                self.runs[position(&body["run_id"])?].statuses.push(string(&body["status"]));
                Ok(json!({}))
            }
            "runs/log-batch" => {
                self.runs[position(&body["run_id"])?].log(&body).map(|()| json!({}))
            }
            _ => Err(404),
        }
    }
}

impl StoredRun {
    pub fn steps(&self, metric: &str) -> Vec<u64> {
        self.metrics.get(metric).into_iter().flatten().map(|&(step, _)| step).collect()
    }

    fn log(&mut self, batch: &Value) -> Result<(), u16> {
        let [params, tags, metrics] = ["params", "tags", "metrics"]
            .map(|kind| batch[kind].as_array().cloned().unwrap_or_default());
        let is_refused = |param: &Value| {
            self.params.contains_key(&string(&param["key"]))
                || param["value"].as_str().is_none_or(|value| value.chars().count() > 6000)
        };
        let is_too_long = params.len() > 100 || tags.len() > 100 || metrics.len() > 1000;
        if is_too_long || params.iter().any(is_refused) {
            return Err(400);
        }
        let pair = |entry: &Value| (string(&entry["key"]), string(&entry["value"]));
        self.params.extend(params.iter().map(pair));
        self.tags.extend(tags.iter().map(pair));
        for metric in metrics {
            let point = (metric["step"].as_u64().unwrap(), metric["value"].as_f64().unwrap());
            self.metrics.entry(string(&metric["key"])).or_default().push(point);
        }
        Ok(())
    }

    fn describe(&self, id: usize) -> Value {
        let list = |pairs: &BTreeMap<String, String>| {
            Vec::from_iter(pairs.iter().map(|(key, value)| json!({"key": key, "value": value})))
        };
        let latest = |key: &String| json!({"key": key, "step": self.steps(key).into_iter().max()});
        let metrics = Vec::from_iter(self.metrics.keys().map(latest));
        json!({
            "info": {"run_id": id.to_string()},
            "data": {"params": list(&self.params), "tags": list(&self.tags), "metrics": metrics},
        })
    }
}
