//! The file in a run folder that describes its rented machine, for as long as there may be one.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nibble::io::files::{ignore_missing, unwritable, write_json};
use nibble::params::{Machine, Provider, Rental};
use nibble::protocol::cluster::RentedMachines;
use nibble::protocol::{FORMAT_VERSION, RunFolder, read_versioned};
use nibble::util::i18n::Message;
use serde::{Deserialize, Serialize};

use crate::rented::exchange::{Ending, Timing};
use crate::rented::job_files::RECORD;
use crate::rented::transfer::Manifest;

/// It holds all that is needed to follow the machine, since `rented.yaml` may change. It holds no
/// secret.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format_version: u64,
    /// The record was written in the run folder of this path, which tells a copy from its original.
    pub folder: String,
    pub stage: Stage,
    pub provider: Provider,
    pub machine: String,
    pub instance_type: Option<String>,
    pub image: String,
    /// Where `rented.yaml` names no namespace, this is unknown until the Hub has named the token's
    /// user.
    pub owner: Option<String>,
    /// The repository and the provider's instance both have this name.
    pub name: String,
    pub timing: Timing,
    pub pass_env: Vec<String>,
    /// The server's run folder has these versions of the files that are synced with the machine.
    pub held: Manifest,
    /// Whether the machine has uploaded anything, and so may have work to save.
    pub has_trained: bool,
}

/// Each stage is stored before its requests are sent, and can be repeated from its start.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Uploading,
    Renting,
    Following,
    Releasing(Ending),
    /// No machine is billed any more, and the repository is yet to be deleted.
    Clearing(Ending),
}

fn path(folder: &RunFolder) -> PathBuf {
    folder.path().join(RECORD)
}

impl Record {
    pub fn new(
        folder: &RunFolder,
        offer: &RentedMachines,
        rental: Rental,
        machine: &Machine,
    ) -> Record {
        let job = folder.path().file_name().unwrap_or_default().display();
        // An endpoint's name has at most 32 characters.
        let unique = getrandom::u64().expect("the system has random numbers") >> 16;
        Record {
            format_version: FORMAT_VERSION,
            folder: folder.path().display().to_string(),
            stage: Stage::Uploading,
            provider: rental.provider,
            machine: machine.name.to_owned(),
            instance_type: offer.nvcf_instance_types.get(&rental.name()).cloned(),
            image: offer.image.clone(),
            owner: offer.namespace.clone(),
            name: format!("nibble-{job}-{unique:012x}"),
            timing: Timing {
                limit: u64::from(offer.time_limit_minutes.get()) * 60,
                grace: offer.grace_seconds.get().into(),
                sync: offer.sync_seconds.get().into(),
            },
            pass_env: offer.pass_env.clone(),
            held: Manifest::new(),
            has_trained: false,
        }
    }

    /// Returns `owner/name`, once the owner is known.
    pub fn id(&self) -> Option<String> {
        self.owner.as_ref().map(|owner| format!("{owner}/{}", self.name))
    }

    /// Whether `folder` is a copy of another run folder that still has this machine.
    pub fn belongs_to_original_of(&self, folder: &RunFolder) -> bool {
        let original = RunFolder::new(&self.folder);
        // A link or a second mount gives one folder two paths.
        let inode = |run: &RunFolder| run.path().metadata().ok().map(|own| (own.dev(), own.ino()));
        original.path() != folder.path()
            && inode(&original) != inode(folder)
            && Record::read(&original).ok().flatten().is_some_and(|other| other.name == self.name)
    }

    pub fn read(folder: &RunFolder) -> Result<Option<Record>, Message> {
        read_versioned(&path(folder))
    }

    pub fn write(&self, folder: &RunFolder) -> Result<(), Message> {
        write_json(&path(folder), self).map_err(|error| unwritable(&path(folder), error))
    }

    pub fn remove(folder: &RunFolder) -> Result<(), Message> {
        let removed = ignore_missing(std::fs::remove_file(path(folder)));
        removed.map_err(|error| unwritable(&path(folder), error))
    }
}
