//! The repository of one rented machine, and the three documents in it. Each has one writer.

use std::collections::{BTreeMap, BTreeSet};

use nibble::io::hub::{HfApi, Lookup, OnProgress, RepoId, RepoKind, Upload};
use nibble::msg;
use nibble::protocol::RunFolder;
use nibble::util::i18n::{ErrorKind, Message};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::transfer::Manifest;

pub trait Document: Serialize + DeserializeOwned {
    const NAME: &str;
}

/// The server writes this once, before it rents the machine.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// Another version of Nibble might not know all of the job's parameters.
    pub version: String,
    /// This is the content of `job.json`.
    pub job: Value,
    /// These give the trainer the server's limits and allowed addresses.
    pub variables: BTreeMap<String, String>,
    pub timing: Timing,
    /// These are the files that the job reads, by their paths on the server.
    pub inputs: Manifest,
    /// These are the run's files so far.
    pub run: Manifest,
}

/// Each is in seconds, and means what it does in `rented.yaml`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Timing {
    pub limit: u64,
    pub grace: u64,
    pub sync: u64,
}

/// The server writes this whenever a user asks something of the running job.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    stop: bool,
    finish: bool,
    /// The checkpoints of these steps must not be pruned.
    kept: BTreeSet<u64>,
}

/// The machine writes this when it starts, and whenever the run's files have changed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    /// The time limit stops the job at this time.
    pub stops_at: jiff::Timestamp,
    pub run: Manifest,
    pub ending: Option<Ending>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    Stopped,
    Failed(Message),
    /// The provider has signalled the container, and only it knows why.
    Interrupted,
    /// The trainer or its container has died, and the job needs another machine.
    Lost,
}

impl Document for Order {
    const NAME: &str = "order.json";
}

impl Document for Requests {
    const NAME: &str = "requests.json";
}

impl Document for Report {
    const NAME: &str = "report.json";
}

impl Requests {
    pub fn of(folder: &RunFolder, stop: bool) -> Requests {
        let steps = folder.checkpoint_steps().into_iter();
        Requests {
            stop,
            finish: folder.finish_requested(),
            kept: steps.filter(|&step| folder.is_kept(step)).collect(),
        }
    }

    /// Puts the requests where a trainer looks for them.
    pub fn apply_to(&self, folder: &RunFolder) -> std::io::Result<()> {
        if self.stop {
            folder.request_stop()?;
        }
        folder.set_finish_requested(self.finish)?;
        let mut steps = folder.checkpoint_steps().into_iter();
        steps.try_for_each(|step| folder.set_kept(step, self.kept.contains(&step)))
    }
}

pub struct Exchange {
    pub api: HfApi,
    /// This is `owner/name`.
    pub id: String,
}

impl Exchange {
    /// The repository is a model's, because an Inference Endpoint must name one.
    pub fn repo(&self) -> RepoId<'_> {
        RepoId { kind: RepoKind::Model, id: &self.id }
    }

    /// Returns the error for a repository that no longer exists.
    pub fn gone(&self) -> Message {
        msg!("rented-repo-gone", id = &self.id).with_kind(ErrorKind::Failed)
    }

    /// Returns `None` if the document has not been written.
    pub fn read<D: Document>(&self) -> Result<Option<D>, Message> {
        match self.api.read(self.repo(), D::NAME)? {
            Lookup::Found(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| {
                msg!("rented-illegible", name = D::NAME, detail = error.to_string())
            }),
            Lookup::NoFile => Ok(None),
            Lookup::NoRepo => Err(self.gone()),
        }
    }

    pub fn write<D: Document>(&self, document: &D) -> Result<(), Message> {
        self.commit(document, Vec::new(), &[], &mut |_, _| Ok(()))
    }

    /// Writes a document in one commit with the blobs that it names, and deletes others.
    pub fn commit<D: Document>(
        &self,
        document: &D,
        mut blobs: Vec<Upload>,
        deleted: &[String],
        on_progress: OnProgress,
    ) -> Result<(), Message> {
        let json = serde_json::to_vec(document).expect("a document has text keys");
        blobs.push(Upload::of_bytes(D::NAME, json));
        let summary = format!("Write {}", D::NAME);
        self.api.commit(self.repo(), &summary, &blobs, deleted, on_progress).map(drop)
    }
}

impl Report {
    /// Returns the ending of a job whose time is up. Only a user may rent another machine for it.
    pub fn time_limit_ending(&self) -> Option<Ending> {
        let error = || Ending::Failed(msg!("rented-time-limit").with_kind(ErrorKind::Unavailable));
        (jiff::Timestamp::now() >= self.stops_at).then(error)
    }
}
