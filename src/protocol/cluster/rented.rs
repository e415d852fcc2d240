//! Reads `rented.yaml`, in which an admin says which machines jobs may rent, and for how long.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file::{self, nonzero};
use super::profile::Profile;
use crate::io::hub::is_repo_id;
use crate::msg;
use crate::params::{Machine, Provider, Rental};
use crate::util::i18n::{Message, excerpt, list};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RentedMachines {
    #[serde(default)]
    format_version: u64,
    /// The providers pull Nibble's container image by this name.
    pub image: String,
    /// This user or organization on Hugging Face holds the repositories and pays for its machines.
    /// By default it is the token's user.
    pub namespace: Option<String>,
    /// A name that ends in `*` stands for all the backends that begin so.
    backends: Vec<String>,
    /// `hf-jobs` offers these machines, with its default first. By default it offers all.
    #[serde(default)]
    hf_jobs_flavors: Vec<String>,
    /// This maps a backend to the instance type that an NVIDIA organization has for it.
    #[serde(default)]
    pub nvcf_instance_types: BTreeMap<String, String>,
    /// A machine is released after this long, whatever it is doing.
    #[serde(default = "nonzero::<480>")]
    pub time_limit_minutes: NonZeroU32,
    /// A job that must end has this long to save its checkpoint and upload it.
    #[serde(default = "nonzero::<900>")]
    pub grace_seconds: NonZeroU32,
    /// A machine uploads its progress this often.
    #[serde(default = "nonzero::<60>")]
    pub sync_seconds: NonZeroU32,
    /// This many machines of one kind are rented at once.
    #[serde(default = "nonzero::<1>")]
    max_jobs: NonZeroU32,
    /// A machine gets these variables of the server's as secrets, besides the Hub's token.
    #[serde(default)]
    pub pass_env: Vec<String>,
}

fn covers(pattern: &str, rental: Rental) -> bool {
    let name = rental.name();
    pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
}

impl RentedMachines {
    pub(super) const FILE: &str = "rented.yaml";

    pub(super) fn read(data_dir: &Path) -> Result<Option<RentedMachines>, Message> {
        file::read(&data_dir.join(Self::FILE), "docs/rented.md", RentedMachines::check)
    }

    /// Returns the machines of a backend that jobs may rent, with the default first.
    pub fn machines(&self, rental: Rental) -> Vec<&'static Machine> {
        if !self.backends.iter().any(|pattern| covers(pattern, rental)) {
            return Vec::new();
        }
        if rental.machine_parameter().is_none() || self.hf_jobs_flavors.is_empty() {
            return rental.machines().collect();
        }
        self.hf_jobs_flavors.iter().filter_map(|name| rental.machine_named(name)).collect()
    }

    pub(super) fn offered(&self, rental: Rental) -> Vec<Profile> {
        self.machines(rental).into_iter().map(|machine| self.profile(machine)).collect()
    }

    pub fn profile(&self, machine: &Machine) -> Profile {
        let (has_gpus, memory) = (machine.gpus > 0, NonZeroU32::new(machine.memory_gib));
        Profile {
            name: machine.name.to_owned(),
            nodes: NonZeroU32::MIN,
            gpus: machine.gpus,
            gpu_type: has_gpus.then(|| machine.gpu_type.to_owned()),
            gpu_memory_gib: memory.filter(|_| has_gpus),
            memory_gib: memory.filter(|_| !has_gpus),
            time_limit_minutes: Some(self.time_limit_minutes),
            max_jobs: self.max_jobs,
        }
    }

    fn check(&self) -> Result<(), Message> {
        let unknown = |key: &str, name: &str, choices: String| {
            Err(msg!("rented-unknown-name", key = key, name = excerpt(name), choices = choices))
        };
        let is_backend = |pattern: &&String| Rental::all().any(|rental| covers(pattern, rental));
        let unmatched = self.backends.iter().find(|pattern| !is_backend(pattern));
        if let Some(name) = unmatched.map(String::as_str).or(self.backends.is_empty().then_some(""))
        {
            return unknown("backends", name, list(Rental::all().map(Rental::name)));
        }
        let flavors = Vec::from_iter(Provider::HfJobs.machines().map(|machine| machine.name));
        if let Some(name) = self.hf_jobs_flavors.iter().find(|name| !flavors.contains(&&***name)) {
            return unknown("hf_jobs_flavors", name, list(flavors));
        }
        let of_nvcf = Rental::all().filter(|rental| rental.provider == Provider::Nvcf);
        let of_nvcf = Vec::from_iter(of_nvcf.map(Rental::name));
        if let Some(name) = self.nvcf_instance_types.keys().find(|name| !of_nvcf.contains(name)) {
            return unknown("nvcf_instance_types", name, list(of_nvcf));
        }
        // A Space's Dockerfile names the image, so no other character may stand in it.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        if self.image.is_empty()
            || self.image.contains("://")
            || !self.image.chars().all(is_allowed)
        {
            return Err(msg!("rented-bad-image"));
        }
        if self.namespace.as_ref().is_some_and(|name| !is_repo_id(name) || name.contains('/')) {
            return Err(msg!("rented-bad-namespace"));
        }
        if u64::from(self.grace_seconds.get()) >= u64::from(self.time_limit_minutes.get()) * 60 {
            return Err(msg!("rented-limit-too-short"));
        }
        // A machine looks for a stop once in each interval, and is released after the grace period.
        if self.sync_seconds >= self.grace_seconds {
            return Err(msg!("rented-sync-too-slow"));
        }
        file::check_pass_env(&self.pass_env)
    }
}
