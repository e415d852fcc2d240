//! Rents a machine as a task of NVIDIA Cloud Functions, which ends with its container.

use std::sync::Mutex;
use std::time::Duration;

use nibble::io::files::{unwritable, write_json};
use nibble::io::hub::{Call, Client, HfApi, is_repo_id};
use nibble::msg;
use nibble::params::Provider;
use nibble::util::env::env_var;
use nibble::util::i18n::Message;
use serde_json::json;
use ureq::http::Method;

use super::{
    Adapter, Instance, Launch, Liveness, Status, command, entries, split, unless_missing, variables,
};

pub const ADAPTER: Adapter = Adapter {
    connect,
    on_start: || drop(std::thread::spawn(keep_alive)),
    release_self: |_, _| report_progress(100),
};

const USUAL_API: &str = "https://api.ngc.nvidia.com";
/// Only a key with this prefix is sent as it is. A legacy key would have to be exchanged first.
const KEY_PREFIX: &str = "nvapi-";
/// A task's container finds its secrets in this file, and not in its environment.
const SECRETS_FILE: &str = "/var/secrets/secrets.json";
/// A task fails once its progress file is five minutes old.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const PAGE_TASKS: u32 = 100;
const ENDED: &[&str] =
    &["COMPLETED", "ERRORED", "EXCEEDED_MAX_RUNTIME_DURATION", "EXCEEDED_MAX_QUEUED_DURATION"];

struct Task {
    client: Client,
    org: String,
    id: String,
    /// NVIDIA names the task itself, so until that is known the task is found by its name.
    task_id: Option<String>,
}

fn connect(id: &str, hub: HfApi) -> Result<Box<dyn Instance>, Message> {
    let key = env_var("NGC_CLI_API_KEY").filter(|key| key.starts_with(KEY_PREFIX));
    let org = env_var("NGC_CLI_ORG").filter(|org| is_repo_id(org));
    let (key, org) = key.zip(org).ok_or_else(|| msg!("rented-no-ngc-key"))?;
    let api = env_var("NGC_CLI_API_URL").unwrap_or_else(|| USUAL_API.to_owned());
    let api = if api.contains("://") { api } else { format!("https://{api}") };
    let client = hub.client.at(&api, Some(key));
    Ok(Box::new(Task { client, org, id: id.to_owned(), task_id: None }))
}

/// Writes the task's progress file. The task is complete at 100, and its progress may never fall.
fn report_progress(percent: u8) -> Result<(), Message> {
    static REACHED: Mutex<u8> = Mutex::new(0);
    let mut reached = REACHED.lock().expect("no holder panics");
    *reached = percent.max(*reached);
    let Some(path) = env_var("NVCT_PROGRESS_FILE_PATH") else { return Ok(()) };
    let progress = json!({
        "taskId": env_var("NVCT_TASK_ID"),
        "percentComplete": *reached,
        "name": "nibble",
        "lastUpdatedAt": jiff::Timestamp::now(),
    });
    write_json(path.as_ref(), &progress).map_err(|error| unwritable(path.as_ref(), error))
}

fn keep_alive() {
    loop {
        // The file's folder may appear only after the container has started.
        report_progress(1).unwrap_or_else(|error| tracing::warn!("{error}"));
        std::thread::sleep(HEARTBEAT_INTERVAL);
    }
}

/// Writes whole minutes as an ISO 8601 duration, such as `P1DT2H30M`.
fn iso_duration(seconds: u64) -> String {
    let minutes = seconds.div_ceil(60);
    let part = |count: u64, unit| if count > 0 { format!("{count}{unit}") } else { String::new() };
    let time = part(minutes / 60 % 24, 'H') + &part(minutes % 60, 'M');
    format!("P{}T{time}", part(minutes / (24 * 60), 'D')).trim_end_matches('T').to_owned()
}

impl Task {
    /// Starts a request for a path below the organization's tasks.
    fn call(&self, method: Method, below: &str) -> Result<Call<'static>, Message> {
        let url = self.client.url(&format!("v2/orgs/{}/nvct/tasks{below}", self.org))?;
        Ok(Call::new(method, url).header("nv-ngc-org", &self.org))
    }

    fn find(&mut self) -> Result<Option<String>, Message> {
        let mut query = Some(String::new());
        while let (None, Some(asked)) = (&self.task_id, &query) {
            let page = self.client.call_ok(self.call(Method::GET, asked)?)?;
            let mut tasks = page["tasks"].as_array().into_iter().flatten();
            let own = tasks.find(|task| task["name"] == split(&self.id).1);
            self.task_id = own.and_then(|task| task["id"].as_str()).map(str::to_owned);
            let cursor = page["cursor"].as_str();
            query = cursor.map(|cursor| format!("?limit={PAGE_TASKS}&cursor={cursor}"));
        }
        Ok(self.task_id.clone())
    }
}

impl Instance for Task {
    fn rent(&mut self, launch: &Launch) -> Result<(), Message> {
        if self.find()?.is_some() {
            return Ok(());
        }
        let machine = launch.machine;
        let usual_type = format!("GPU.{}_{}x", machine.gpu_type, machine.gpus);
        let instance_type = launch.instance_type.unwrap_or(&usual_type);
        // The image has no entry point, so the arguments are the whole command line.
        let arguments = command(Provider::Nvcf, &self.id, &["--secrets", SECRETS_FILE]);
        let mut body = json!({
            "name": split(&self.id).1,
            "containerImage": launch.image,
            "containerArgs": arguments.join(" "),
            "gpuSpecification": {"gpu": machine.gpu_type, "instanceType": instance_type},
            "maxRuntimeDuration": iso_duration(launch.limit_seconds),
            // The usual hour would be billed after a cancellation, and may not exceed the limit.
            "terminationGracePeriodDuration": iso_duration(60),
            "resultHandlingStrategy": "NONE",
            "secrets": entries("name", &launch.secrets),
        });
        if !variables().is_empty() {
            body["containerEnvironment"] = entries("key", &variables());
        }
        let made =
            self.client.call_ok(self.call(Method::POST, "")?.json(&body).not_idempotent())?;
        self.task_id = made["task"]["id"].as_str().map(str::to_owned);
        Ok(())
    }

    fn status(&mut self) -> Result<Option<Status>, Message> {
        let Some(task_id) = self.find()? else { return Ok(None) };
        let answer = unless_missing(&self.client, self.call(Method::GET, &format!("/{task_id}"))?)?;
        Ok(answer.map(|answer| {
            let status = [&answer["task"]["status"], &answer["task"]["healthInfo"]["error"]];
            Status::of(&self.client, status, [ENDED, &["CANCELED"]])
        }))
    }

    fn release(&mut self) -> Result<(), Message> {
        let is_active = self.status()?.is_some_and(|status| status.liveness == Liveness::Active);
        let Some(task_id) = self.task_id.as_ref().filter(|_| is_active) else { return Ok(()) };
        self.client.call_ok(self.call(Method::POST, &format!("/{task_id}/cancel"))?).map(drop)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_has_only_the_parts_that_it_needs() {
        let written = [60, 8 * 3600, 24 * 3600, 26 * 3600 + 1800].map(super::iso_duration);
        assert_eq!(written, ["PT1M", "PT8H", "P1D", "P1DT2H30M"]);
    }
}
