//! Rents a machine as a Hugging Face Job, which ends with its container.

use nibble::io::hub::{Call, Client};
use nibble::params::Provider;
use nibble::util::i18n::Message;
use serde_json::json;
use ureq::http::Method;

use super::{Adapter, Instance, Launch, Liveness, Status, command, get, split, variables};

pub const ADAPTER: Adapter = Adapter {
    connect: |id, hub| Ok(Box::new(Job { client: hub.client, id: id.to_owned(), job_id: None })),
    on_start: || {},
    release_self: |_, _| Ok(()),
};

struct Job {
    client: Client,
    id: String,
    /// The Hub names the job itself, so until that is known the job is found by its label.
    job_id: Option<String>,
}

impl Job {
    fn jobs(&self) -> String {
        format!("api/jobs/{}", split(&self.id).0)
    }

    /// Returns the job's path in the API, if it exists.
    fn find(&mut self) -> Result<Option<String>, Message> {
        if self.job_id.is_none() {
            let name = split(&self.id).1;
            let url = self.client.url(&format!("{}?label=name%3D{name}", self.jobs()))?;
            let jobs = self.client.call_ok(Call::new(Method::GET, url))?;
            let own =
                jobs.as_array().into_iter().flatten().find(|job| job["labels"]["name"] == name);
            self.job_id = own.and_then(|job| job["id"].as_str()).map(str::to_owned);
        }
        Ok(self.job_id.as_ref().map(|job_id| format!("{}/{job_id}", self.jobs())))
    }
}

impl Instance for Job {
    fn rent(&mut self, launch: &Launch) -> Result<(), Message> {
        if self.find()?.is_some() {
            return Ok(());
        }
        let body = json!({
            "dockerImage": launch.image,
            "command": command(Provider::HfJobs, &self.id, &[]),
            "arguments": [],
            "environment": variables(),
            "secrets": launch.secrets,
            "flavor": launch.machine.name,
            "timeoutSeconds": launch.limit_seconds,
            "labels": {"name": split(&self.id).1},
        });
        let call = Call::new(Method::POST, self.client.url(&self.jobs())?).json(&body);
        let job = self.client.call_ok(call.not_idempotent())?;
        self.job_id = job["id"].as_str().map(str::to_owned);
        Ok(())
    }

    fn status(&mut self) -> Result<Option<Status>, Message> {
        let Some(path) = self.find()? else { return Ok(None) };
        Ok(get(&self.client, &path)?.map(|job| {
            let status = [&job["status"]["stage"], &job["status"]["message"]];
            Status::of(&self.client, status, [&["COMPLETED", "ERROR"], &["CANCELED", "DELETED"]])
        }))
    }

    fn release(&mut self) -> Result<(), Message> {
        let is_active = self.status()?.is_some_and(|status| status.liveness == Liveness::Active);
        let Some(job_id) = self.job_id.as_ref().filter(|_| is_active) else { return Ok(()) };
        let url = self.client.url(&format!("{}/{job_id}/cancel", self.jobs()))?;
        self.client.call_ok(Call::new(Method::POST, url)).map(drop)
    }
}
