//! Checks whether a job can run where it asks to, and finds how much memory each of its processes
//! has there.

use serde::{Deserialize, Serialize};

use crate::msg;
use crate::params::{Backend, DeviceChoice, Params};
use crate::plan::memory::DeviceBudget;
use crate::protocol::Hardware;
use crate::protocol::cluster::Cluster;
use crate::util::error::{AtField, Diagnostics, FieldError};
use crate::util::i18n::{excerpt, list};

/// What a server has to run jobs on.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServerResources {
    pub hardware: Hardware,
    pub cpu_slots: usize,
    pub cluster: Cluster,
}

/// Checks the job's backend and returns one process's memory budget. With no `site`, the trainer is
/// left to check the device.
pub(super) fn place(
    params: &mut Params,
    site: Option<&ServerResources>,
    diagnostics: &mut Diagnostics,
) -> Option<DeviceBudget> {
    let has_cluster = site.is_some_and(|site| !site.cluster.profiles.is_empty());
    let is_set_up = match params.job.backend {
        Backend::Local => true,
        Backend::Slurm => has_cluster,
    };
    if diagnostics.has_error("backend") || !is_set_up {
        diagnostics.errors.retain(|error| error.field != "backend");
        diagnostics.error(
            "backend",
            if has_cluster { msg!("backend-unknown") } else { msg!("backend-only-local") },
        );
        return None;
    }
    let budget = site.and_then(|site| match params.job.backend {
        Backend::Local => diagnostics.keep(on_server(params, site)),
        Backend::Slurm => diagnostics.keep(on_cluster(params, site)),
    });
    diagnostics.keep(params.check_processes());
    budget
}

fn on_server(
    params: &Params,
    ServerResources { hardware, cpu_slots, .. }: &ServerResources,
) -> Result<DeviceBudget, FieldError> {
    let count = params.device.num_processes as usize;
    let gpu = hardware.choose_for(&params.device, count)?;
    if gpu.is_none() && count > *cpu_slots {
        return Err(msg!("processes-too-few-slots", count = count, slots = *cpu_slots))
            .at("num_processes");
    }
    Ok(DeviceBudget::new(
        &Hardware { memory_mib: hardware.memory_mib / count as u64, ..hardware.clone() },
        gpu,
    ))
}

/// Checks a Slurm job against its profile, which decides the number of processes.
fn on_cluster(
    params: &mut Params,
    ServerResources { hardware, cluster, .. }: &ServerResources,
) -> Result<DeviceBudget, FieldError> {
    let asked = params.job.slurm_profile.as_deref();
    let Some(profile) = cluster.profile(asked) else {
        let value = excerpt(asked.unwrap_or_default());
        let choices = list(cluster.profiles.iter().map(|known| &known.name));
        return Err(msg!("value-not-a-choice", value = value, choices = choices))
            .at("slurm_profile");
    };
    params.job.slurm_profile = Some(profile.name.clone());
    params.device.num_processes = profile.processes();
    let names_gpu = matches!(params.device.choice(), Some(DeviceChoice::Cuda(_)));
    if names_gpu && (profile.gpus == 0 || params.device.device != "cuda") {
        return Err(msg!("slurm-chooses-device")).at("device");
    }
    let node = profile.node(hardware);
    Ok(DeviceBudget::new(&node, node.choose(&params.device)?))
}
