//! Starting the processes of a group, and bringing them together.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use nibble::msg;
use nibble::params::Params;
use nibble::protocol::{Hardware, Launch, RendezvousAddress, RunFolder, exit};
use nibble::util::env::env_var;
use nibble::util::i18n::Message;

use super::link::{FOLLOWER_DIED, Link};
use super::{ProcessGroup, RankShard, lost};
use crate::ffi::{Rendezvous, StoreAt};

/// How long a rank waits for another, which may be writing a checkpoint or a sample.
const USUAL_TIMEOUT_SECONDS: u64 = 1800;
/// After a follower's death, the leader has this long to notice and save a checkpoint.
const GRACE: Duration = Duration::from_secs(30);

/// Threads that outnumber the cores spin against each other.
pub fn take_own_threads(launch: Option<&Launch>) {
    let number = |name| env_var(name).and_then(|count| count.parse::<i32>().ok());
    let here = launch.map_or(1, |launch| launch.local_size as i32);
    // Slurm's count is for each of its own tasks.
    let sharing =
        if number("SLURM_STEP_NUM_TASKS").is_some_and(|tasks| tasks > 1) { 1 } else { here };
    let count =
        number("SLURM_CPUS_PER_TASK").map_or(tch::get_num_threads() / here, |cpus| cpus / sharing);
    if env_var("OMP_NUM_THREADS").is_none() && count != tch::get_num_threads() {
        tch::set_num_threads(count.max(1));
    }
}

/// They end with this thread.
pub fn start_followers(launch: &Launch, folder: &RunFolder) -> Result<()> {
    for rank in 1..launch.size {
        // Not its path, where an upgrade may have put another program.
        let mut command = Command::new("/proc/self/exe");
        command.arg("run").arg(folder.path()).args(["--parent", &std::process::id().to_string()]);
        let mut follower = command.envs(launch.variables_for(rank)).stdin(Stdio::null()).spawn()?;
        std::thread::spawn(move || {
            if let Some(status) = follower.wait().ok().filter(|status| !status.success()) {
                tracing::warn!("rank {rank} ended with {status}");
                FOLLOWER_DIED.store(true, Ordering::Relaxed);
                std::thread::sleep(GRACE);
                signal_hook::low_level::exit(exit::RANK_LOST.into());
            }
        });
    }
    Ok(())
}

/// As rank 0, which hands the others the job. Gives its GPU too.
pub fn lead(
    launch: &Launch,
    folder: &RunFolder,
    params: &Params,
    hardware: &Hardware,
) -> Result<(ProcessGroup, Option<usize>)> {
    let rendezvous = meet(launch, folder)?;
    rendezvous.post("job", &serde_json::to_string(params)?).map_err(lost)?;
    join(rendezvous, launch, params, hardware)
}

pub fn follow(
    launch: &Launch,
    folder: &RunFolder,
    hardware: &Hardware,
) -> Result<(Params, ProcessGroup, Option<usize>)> {
    let rendezvous = meet(launch, folder)?;
    let params = serde_json::from_str(&rendezvous.posted("job").map_err(lost)?)?;
    let (process_group, gpu) = join(rendezvous, launch, &params, hardware)?;
    Ok((params, process_group, gpu))
}

fn meet(launch: &Launch, folder: &RunFolder) -> Result<Rendezvous> {
    let at = match &launch.place {
        RendezvousAddress::File(name) => {
            std::fs::create_dir_all(folder.path()).map_err(|error| lost(error.to_string()))?;
            StoreAt::File(folder.meeting(name))
        }
        RendezvousAddress::Address { host, port } => {
            // torchrun hosts the store itself.
            let hosts = launch.rank == 0
                && env_var("TORCHELASTIC_USE_AGENT_STORE").is_none_or(|flag| flag != "True");
            let listener = launch
                .place
                .loopback()
                .filter(|_| hosts)
                .map(|address| TcpListener::bind((address, *port)));
            let busy = |error: std::io::Error| {
                msg!("launch-port-busy", port = port.to_string(), detail = error.to_string())
            };
            StoreAt::Address {
                host,
                port: *port,
                hosts,
                listener: listener.transpose().map_err(busy)?,
            }
        }
    };
    if launch.rank == 0 {
        folder.remove_meetings(if let StoreAt::File(own) = &at { Some(own) } else { None });
    }
    let prefix = format!("nibble-{}", env_var("TORCHELASTIC_RESTART_COUNT").unwrap_or_default());
    Ok(Rendezvous::open(at, &prefix, [launch.rank, launch.size], rank_timeout()).map_err(lost)?)
}

fn rank_timeout() -> Duration {
    let seconds = env_var("NIBBLE_RANK_TIMEOUT")
        .and_then(|text| text.parse().ok())
        .filter(|&seconds| seconds > 0);
    Duration::from_secs(seconds.unwrap_or(USUAL_TIMEOUT_SECONDS))
}

fn join(
    rendezvous: Rendezvous,
    launch: &Launch,
    params: &Params,
    hardware: &Hardware,
) -> Result<(ProcessGroup, Option<usize>)> {
    // Slurm can be set to show each task only its own GPU.
    let is_bound = hardware.gpus.len() == 1 && env_var("SLURM_STEP_GPUS").is_some();
    let offset = if is_bound { 0 } else { launch.local_rank };
    let chosen =
        params.check_processes().and_then(|()| hardware.choose_for(&params.device, offset + 1));
    let own = chosen.map(|first| first.map(|first| first + offset)).map_err(|fault| fault.message);

    // A rank that cannot join says why here, or the others would wait for it.
    rendezvous
        .post(&format!("device-{}", launch.rank), &serde_json::to_string(&own)?)
        .map_err(lost)?;
    for rank in 0..launch.size {
        let theirs = rendezvous.posted(&format!("device-{rank}")).map_err(lost)?;
        if serde_json::from_str::<Result<Option<usize>, Message>>(&theirs)??.is_some()
            != own.clone()?.is_some()
        {
            return Err(msg!("processes-differ").into());
        }
    }
    let (gpu, on_loopback) =
        (own?, launch.local_size == launch.size || launch.place.loopback().is_some());
    let process_group = ProcessGroup {
        share: RankShard { rank: launch.rank, size: launch.size },
        local_size: launch.local_size,
        link: Some(Link::join(&rendezvous, gpu, on_loopback, rank_timeout()).map_err(lost)?).into(),
        has_parted: false.into(),
    };
    process_group.wait_for_cards()?;
    Ok((process_group, gpu))
}
