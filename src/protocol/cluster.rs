//! Reads `slurm.yaml`, which describes the hardware that an admin offers on a Slurm cluster.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::io::files::unreadable;
use crate::msg;
use crate::protocol::{Gpu, Hardware, check_format};
use crate::util::i18n::Message;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    #[serde(default)]
    format_version: u64,
    /// The nodes find the trainer at this path, if not where the server does.
    pub trainer: Option<PathBuf>,
    /// The first profile is the default.
    pub profiles: Vec<Profile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    pub partition: Option<String>,
    pub account: Option<String>,
    #[serde(default = "nonzero::<1>")]
    pub nodes: NonZeroU32,
    /// Each node has this many GPUs.
    #[serde(default)]
    pub gpus: u32,
    /// The GPUs' type as Slurm's `gres.conf` names it, such as `a100`.
    pub gpu_type: Option<String>,
    pub gpu_memory_gib: Option<NonZeroU32>,
    /// Each process gets this many CPU cores.
    pub cpus: Option<NonZeroU32>,
    /// Each node has this much memory.
    pub memory_gib: Option<NonZeroU32>,
    pub time_limit_minutes: Option<NonZeroU32>,
    /// The job starts its last checkpoint this long before the time limit.
    #[serde(default = "nonzero::<120>")]
    pub grace_seconds: NonZeroU32,
    /// This many jobs are handed to Slurm at once. The others wait in Nibble's queue, where users
    /// take turns.
    #[serde(default = "nonzero::<8>")]
    pub max_jobs: NonZeroU32,
    /// These are further arguments of `sbatch`.
    #[serde(default)]
    pub options: Vec<String>,
}

fn nonzero<const COUNT: u32>() -> NonZeroU32 {
    NonZeroU32::new(COUNT).unwrap_or(NonZeroU32::MIN)
}

impl Cluster {
    pub const FILE: &str = "slurm.yaml";

    /// Reads the file. Without one, the cluster has no profiles.
    pub fn read(data_dir: &Path) -> Result<Cluster, Message> {
        let path = data_dir.join(Cluster::FILE);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok(Cluster::default());
            }
            other => other.map_err(|error| unreadable(&path, error))?,
        };
        let invalid =
            |reason: Message| msg!("cluster-file-faulty", path = path.as_path(), reason = reason);
        let cluster: Cluster = serde_saphyr::from_str(&text).map_err(|error| {
            let version = serde_saphyr::from_str::<serde_json::Value>(&text)
                    .unwrap_or_default()["format_version"]
                    .take();
            check_format(&path, &version)
                .err()
                .unwrap_or_else(|| invalid(msg!("cluster-unparsed", detail = error.to_string())))
        })?;
        check_format(&path, &cluster.format_version.into())?;
        for (index, profile) in cluster.profiles.iter().enumerate() {
            profile.check(&cluster.profiles[..index]).map_err(invalid)?;
        }
        Ok(cluster)
    }

    /// Returns the profile of this name, or with no name the default one.
    pub fn profile(&self, name: Option<&str>) -> Option<&Profile> {
        self.profiles.iter().find(|profile| name.is_none_or(|name| name == profile.name))
    }
}

impl Profile {
    fn check(&self, earlier: &[Profile]) -> Result<(), Message> {
        let name = &self.name;
        let limit =
            self.time_limit_minutes.map_or(u64::MAX, |minutes| u64::from(minutes.get()) * 60);
        let is_valid_name = (1..=64).contains(&name.chars().count())
            && name.trim() == name
            && !name.contains(char::is_control);
        let is_valid_type = |name: &String| {
            !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || ":,".contains(c))
        };
        match () {
            () if !is_valid_name || earlier.iter().any(|other| other.name == *name) => {
                Err(msg!("cluster-bad-name", name = name))
            }
            () if self.gpus > 0 && self.gpu_memory_gib.is_none() => {
                Err(msg!("cluster-needs-gpu-memory", name = name))
            }
            () if self
                .gpu_type
                .as_ref()
                .is_some_and(|name| self.gpus == 0 || !is_valid_type(name)) =>
            {
                Err(msg!("cluster-bad-gpu-type", name = name))
            }
            () if u64::from(self.nodes.get()) * u64::from(self.processes_per_node()) > 1024 => {
                Err(msg!("cluster-too-large", name = name))
            }
            // Slurm may send its signal a minute early.
            () if limit <= u64::from(self.grace_seconds.get()) + 60 => {
                Err(msg!("cluster-limit-too-short", name = name))
            }
            () => Ok(()),
        }
    }

    pub fn processes_per_node(&self) -> u32 {
        self.gpus.max(1)
    }

    pub fn processes(&self) -> u32 {
        self.nodes.get() * self.processes_per_node()
    }

    /// Returns the hardware of one of its nodes, for an estimate. What the profile does not say is
    /// taken to be as on the server, and its GPUs to be Ampere or later.
    pub fn node(&self, server: &Hardware) -> Hardware {
        let mib = |gib: NonZeroU32| u64::from(gib.get()) << 10;
        let gpu = Gpu {
            memory_mib: self.gpu_memory_gib.map_or(0, mib),
            compute_major: 8,
            ..Gpu::default()
        };
        Hardware {
            memory_mib: self.memory_gib.map_or(server.memory_mib, mib),
            gpus: vec![gpu; self.gpus as usize],
            unusable_card: false,
            ..server.clone()
        }
    }
}
