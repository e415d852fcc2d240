//! Rents a machine as a private Docker Space, which is billed until it is deleted or sleeps.

use nibble::io::hub::{HfApi, RepoId, RepoKind, Upload};
use nibble::params::Provider;
use nibble::util::i18n::Message;
use serde_json::json;

use super::{
    Adapter, HEALTH_PORT, Instance, Launch, Status, delete_instance, entries, get,
    listening_command, split, variables,
};

pub const ADAPTER: Adapter = Adapter {
    connect,
    on_start: || {},
    release_self: |id, session| delete_instance(connect, id, session),
};

/// This flavor is free, and its sleep time cannot be set.
const FREE_FLAVOR: &str = "cpu-basic";
const ENDED: &[&str] = &["CONFIG_ERROR", "BUILD_ERROR", "RUNTIME_ERROR", "STOPPED", "SLEEPING"];

struct Space {
    hub: HfApi,
    id: String,
}

fn connect(id: &str, hub: HfApi) -> Result<Box<dyn Instance>, Message> {
    Ok(Box::new(Space { hub, id: id.to_owned() }))
}

impl Space {
    fn repo(&self) -> RepoId<'_> {
        RepoId { kind: RepoKind::Space, id: &self.id }
    }
}

impl Instance for Space {
    fn rent(&mut self, launch: &Launch) -> Result<(), Message> {
        // A Space that has no Dockerfile is left from a request that broke off.
        if self.status()?.is_some_and(|status| status.state != "NO_APP_FILE") {
            return Ok(());
        }
        let mut settings = json!({
            "sdk": "docker",
            "hardware": launch.machine.name,
            "secrets": entries("key", &launch.secrets),
            "variables": entries("key", &variables()),
        });
        if launch.machine.name != FREE_FLAVOR {
            // Nobody visits the Space, so it falls asleep this long after its start.
            settings["sleepTimeSeconds"] = launch.limit_seconds.into();
        }
        self.hub.create(self.repo(), true, settings)?;
        let title = split(&self.id).1;
        let card = format!("---\ntitle: {title}\nsdk: docker\napp_port: {HEALTH_PORT}\n---\n");
        let command = json!(listening_command(Provider::Spaces, &self.id));
        let dockerfile = format!("FROM {}\nENTRYPOINT {command}\nCMD []\n", launch.image);
        let files =
            [Upload::of_bytes("README.md", card), Upload::of_bytes("Dockerfile", dockerfile)];
        self.hub.commit(self.repo(), "Start Nibble", &files, &[], &mut |_, _| Ok(())).map(drop)
    }

    fn status(&mut self) -> Result<Option<Status>, Message> {
        let client = &self.hub.client;
        Ok(get(client, &format!("{}/runtime", self.repo().api_path()))?.map(|runtime| {
            let status = [&runtime["stage"], &runtime["errorMessage"]];
            Status::of(client, status, [ENDED, &["PAUSED", "DELETING"]])
        }))
    }

    fn release(&mut self) -> Result<(), Message> {
        self.hub.delete(self.repo())
    }
}
