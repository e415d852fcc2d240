//! Reads `ray.yaml`, which describes the hardware that an admin offers on a Ray cluster.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::{self, nonzero};
use super::profile::Profile;
use crate::io::allowed_urls;
use crate::msg;
use crate::util::i18n::Message;

/// A profile asks for these resources through keys of their own, and Ray reserves the last two.
const RESERVED_RESOURCES: &[&str] = &["CPU", "GPU", "memory", "object_store_memory", "bundle"];
/// Ray counts resources in steps of this size.
const MIN_AMOUNT: f64 = 0.0001;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RayCluster {
    #[serde(default)]
    format_version: u64,
    /// Ray's dashboard serves the Jobs API at this URL.
    pub address: String,
    /// The nodes find the trainer at this path, if not where the server does.
    pub trainer: Option<PathBuf>,
    /// This interpreter on the head node has Ray installed.
    #[serde(default = "default_python")]
    pub python: String,
    /// The trainers get these variables from the server's environment, besides the usual ones.
    #[serde(default)]
    pub pass_env: Vec<String>,
    pub profiles: Vec<RayProfile>,
}

/// The keys without a comment are those of [`Profile`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RayProfile {
    pub name: String,
    #[serde(default = "nonzero::<1>")]
    pub nodes: NonZeroU32,
    #[serde(default)]
    pub gpus: u32,
    /// The GPUs' type as Ray's `accelerator_type` names it, such as `A100`.
    pub gpu_type: Option<String>,
    pub gpu_memory_gib: Option<NonZeroU32>,
    /// Each process gets this many CPU cores.
    #[serde(default = "nonzero::<1>")]
    pub cpus: NonZeroU32,
    pub memory_gib: Option<NonZeroU32>,
    /// A job that is stopped has this long to save its checkpoint before Ray kills it.
    #[serde(default = "nonzero::<600>")]
    pub grace_seconds: NonZeroU32,
    #[serde(default = "nonzero::<8>")]
    pub max_jobs: NonZeroU32,
    /// The job holds these custom resources on each node.
    #[serde(default)]
    pub resources: BTreeMap<String, f64>,
}

fn default_python() -> String {
    "python".into()
}

impl RayCluster {
    pub(super) const FILE: &str = "ray.yaml";

    pub(super) fn read(data_dir: &Path) -> Result<Option<RayCluster>, Message> {
        file::read(&data_dir.join(Self::FILE), "docs/ray.md", RayCluster::check)
    }

    pub(super) fn offered(&self) -> Vec<Profile> {
        self.profiles.iter().map(RayProfile::common).collect()
    }

    fn check(&self) -> Result<(), Message> {
        let is_base_url = !self.address.contains(['?', '#', ' ']);
        if !is_base_url || allowed_urls::parse(&self.address).is_err() {
            return Err(msg!("ray-bad-address"));
        }
        if self.profiles.is_empty() {
            return Err(msg!("ray-no-profiles"));
        }
        file::check_pass_env(&self.pass_env)?;
        Profile::check_all(&self.offered())?;
        self.profiles.iter().try_for_each(RayProfile::check_resources)
    }
}

impl RayProfile {
    pub fn common(&self) -> Profile {
        Profile {
            name: self.name.clone(),
            nodes: self.nodes,
            gpus: self.gpus,
            gpu_type: self.gpu_type.clone(),
            gpu_memory_gib: self.gpu_memory_gib,
            memory_gib: self.memory_gib,
            time_limit_minutes: None,
            max_jobs: self.max_jobs,
        }
    }

    fn check_resources(&self) -> Result<(), Message> {
        for (resource, &amount) in &self.resources {
            // Ray refuses a fraction above 1.
            let is_valid_amount =
                (MIN_AMOUNT..=1.0).contains(&amount) || (amount > 1.0 && amount.fract() == 0.0);
            if RESERVED_RESOURCES.contains(&&**resource) || !is_valid_amount {
                return Err(msg!("ray-bad-resource", name = &self.name, resource = resource));
            }
        }
        Ok(())
    }
}
