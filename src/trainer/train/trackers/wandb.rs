//! A Weights & Biases client. Like the official one, it opens a run by GraphQL and then posts to
//! the run's file stream.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::io::wandb_login;
use nibble::msg;
use nibble::params::{Params, Values};
use nibble::protocol::RunFolder;
use nibble::util::env::env_var;
use nibble::util::i18n::{Message, excerpt};
use serde_json::{Value, json};

use super::activity::Activity;
use super::identity::{project_variable, stored_id};
use super::service::Service;
use super::{Ending, Point, Tracker};

const FIND_RUN: &str = "query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) {
        bucket(name: $name, missingOk: true) { id historyLineCount historyTail }
    }
}";
const OPEN_RUN: &str = "mutation UpsertBucket(
    $id: String, $name: String, $project: String, $entity: String, $displayName: String,
    $config: JSONString
) {
    upsertBucket(input: {
        id: $id, name: $name, modelName: $project, entityName: $entity, displayName: $displayName,
        config: $config
    }) { bucket { name project { name entity { name } } } }
}";

/// The client posts at least this often, because W&B marks a silent run as crashed.
const HEARTBEAT: Duration = Duration::from_secs(30);
const LINES_PER_REQUEST: usize = 2000;

pub struct Run {
    service: Service,
    params: Params,
    /// This file holds the run's id, so that a resumed job continues the same run.
    id_file: PathBuf,
    stream: Option<Stream>,
}

struct Stream {
    path: String,
    lines_sent: u64,
    /// W&B takes each step once, in order.
    last_step: Option<u64>,
    summary: Values,
    last_request: Instant,
}

impl Run {
    pub fn new(params: &Params, folder: &RunFolder, activity: &Activity) -> Result<Run, Message> {
        if let Some(mode) = env_var("WANDB_MODE")
            .filter(|mode| ["disabled", "offline", "dryrun"].contains(&&**mode))
        {
            return Err(msg!("wandb-switched-off", mode = mode));
        }
        let credentials = BASE64_STANDARD.encode(format!("api:{}", wandb_login::api_key()?));
        let headers = vec![("authorization", format!("Basic {credentials}"))];
        Ok(Run {
            service: Service::new(wandb_login::base_url(), headers, activity),
            params: params.clone(),
            id_file: folder.path().join("wandb-run-id"),
            stream: None,
        })
    }

    fn graphql(&self, query: &str, variables: &Value) -> Result<Value> {
        let request = json!({"query": query, "variables": variables});
        let mut reply = self.service.post("/graphql", &request)?;
        if let Some(reason) = reply["errors"][0]["message"].as_str() {
            bail!(excerpt(reason));
        }
        Ok(reply.get_mut("data").map(Value::take).unwrap_or_default())
    }

    fn open(&self) -> Result<Stream> {
        let Params { logging, job, .. } = &self.params;
        let project = project_variable(logging, "WANDB_PROJECT")
            .unwrap_or_else(|| logging.project_name.clone());
        let entity = logging.entity.clone().or_else(|| env_var("WANDB_ENTITY"));
        let id = stored_id(&self.id_file)?;
        let mut variables = json!({"project": project, "entity": entity, "name": id});
        let earlier = &self.graphql(FIND_RUN, &variables)?["model"]["bucket"];

        let config: Values = self
            .params
            .values()
            .into_iter()
            .map(|(name, value)| (name, json!({"value": value})))
            .collect();
        variables["id"] = earlier["id"].clone();
        variables["displayName"] = job.name.clone().into();
        variables["config"] = Value::Object(config).to_string().into();
        let run = &self.graphql(OPEN_RUN, &variables)?["upsertBucket"]["bucket"];
        let segment = |name: &Value| {
            let encoded = form_urlencoded::byte_serialize(
                name.as_str().context("the answer names no run")?.as_bytes(),
            );
            anyhow::Ok(encoded.collect::<String>().replace('+', "%20"))
        };
        let entity = segment(&run["project"]["entity"]["name"])?;
        let project = segment(&run["project"]["name"])?;
        // The tail is JSON text of a list of JSON texts.
        let parse = |text: &Value| serde_json::from_str::<Value>(text.as_str()?).ok();
        Ok(Stream {
            path: format!("/files/{entity}/{project}/{}/file_stream", segment(&run["name"])?),
            lines_sent: earlier["historyLineCount"].as_u64().unwrap_or(0),
            last_step: parse(&earlier["historyTail"])
                .and_then(|tail| parse(tail.as_array()?.last()?)?["_step"].as_u64()),
            summary: Values::new(),
            last_request: Instant::now(),
        })
    }
}

fn history_row(point: &Point) -> Values {
    let own =
        [("_step".to_owned(), point.step.into()), ("_timestamp".to_owned(), point.time.into())];
    point.metrics.iter().map(|(name, &value)| (name.clone(), value.into())).chain(own).collect()
}

impl Tracker for Run {
    fn send(&mut self, points: &[Point], ending: Option<Ending>) -> Result<()> {
        let stream = match &mut self.stream {
            Some(open) => open,
            None => self.stream.insert(self.open()?),
        };
        stream.summary.extend(points.iter().flat_map(history_row));
        let unsent =
            &points[points.partition_point(|point| Some(point.step) <= stream.last_step)..];
        for chunk in unsent.chunks(LINES_PER_REQUEST) {
            let lines: Vec<String> =
                chunk.iter().map(|point| json!(history_row(point)).to_string()).collect();
            let files = json!({
                "wandb-history.jsonl": {"offset": stream.lines_sent, "content": lines},
                "wandb-summary.json": {"offset": 0, "content": [json!(stream.summary).to_string()]},
            });
            self.service.post(&stream.path, &json!({"files": files}))?;
            stream.lines_sent += chunk.len() as u64;
            stream.last_step = chunk.last().map(|point| point.step);
            stream.last_request = Instant::now();
        }
        let exit_code = ending.map(|ending| u8::from(ending == Ending::Failed));
        if exit_code.is_some() || stream.last_request.elapsed() > HEARTBEAT {
            self.service.post(
                &stream.path,
                &exit_code.map_or(json!({}), |code| json!({"complete": true, "exitcode": code})),
            )?;
            stream.last_request = Instant::now();
        }
        Ok(())
    }
}
