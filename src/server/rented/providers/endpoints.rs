//! Rents a machine as a Hugging Face Inference Endpoint, which is billed until it is deleted or
//! scales to zero.

use nibble::io::hub::{Call, Client, HfApi};
use nibble::params::Provider;
use nibble::util::env::env_var;
use nibble::util::i18n::Message;
use serde_json::json;
use ureq::http::Method;

use super::{
    Adapter, HEALTH_PORT, Instance, Launch, Status, delete_instance, get, listening_command, split,
    unless_missing, variables,
};

pub const ADAPTER: Adapter = Adapter {
    connect,
    on_start: || {},
    release_self: |id, session| delete_instance(connect, id, session),
};

pub const API_VARIABLE: &str = "NIBBLE_HF_ENDPOINTS_API";
const USUAL_API: &str = "https://api.endpoints.huggingface.cloud/v2";
/// An endpoint cannot scale to zero sooner.
const MIN_IDLE_MINUTES: u64 = 15;

struct Endpoint {
    client: Client,
    id: String,
}

fn connect(id: &str, hub: HfApi) -> Result<Box<dyn Instance>, Message> {
    let api = env_var(API_VARIABLE).unwrap_or_else(|| USUAL_API.to_owned());
    Ok(Box::new(Endpoint { client: hub.client.at(&api, None), id: id.to_owned() }))
}

impl Instance for Endpoint {
    fn rent(&mut self, launch: &Launch) -> Result<(), Message> {
        if self.status()?.is_some() {
            return Ok(());
        }
        let (owner, name) = split(&self.id);
        // The endpoint gets no requests, so it scales to zero this long after its start.
        let idle_minutes = launch.limit_seconds.div_ceil(60).max(MIN_IDLE_MINUTES);
        let image = json!({"url": launch.image, "port": HEALTH_PORT, "healthRoute": "/"});
        let mut body = json!({
            "name": name,
            "type": "authenticated",
            "compute": {
                "accelerator": "gpu",
                "instanceType": format!("nvidia-{}", launch.machine.gpu_type.to_lowercase()),
                "instanceSize": format!("x{}", launch.machine.gpus),
                "scaling": {"minReplica": 0, "maxReplica": 1, "scaleToZeroTimeout": idle_minutes},
            },
            "provider": {"vendor": "aws", "region": "us-east-1"},
            "model": {
                "repository": self.id,
                "revision": null,
                "framework": "custom",
                "task": "custom",
                "image": {"custom": image},
                "command": listening_command(Provider::Endpoints, &self.id),
                "secrets": launch.secrets,
            },
        });
        if !variables().is_empty() {
            body["model"]["env"] = json!(variables());
        }
        let call = Call::new(Method::POST, self.client.url(&format!("endpoint/{owner}"))?);
        self.client.call_ok(call.json(&body).not_idempotent()).map(drop)
    }

    fn status(&mut self) -> Result<Option<Status>, Message> {
        Ok(get(&self.client, &format!("endpoint/{}", self.id))?.map(|endpoint| {
            let status = [&endpoint["status"]["state"], &endpoint["status"]["message"]];
            let ended = ["failed", "updateFailed", "scaledToZero"];
            Status::of(&self.client, status, [&ended, &["paused"]])
        }))
    }

    fn release(&mut self) -> Result<(), Message> {
        let url = self.client.url(&format!("endpoint/{}", self.id))?;
        unless_missing(&self.client, Call::new(Method::DELETE, url)).map(drop)
    }
}
