//! Runs Slurm's own programs, without a shell and with only an admin's words as arguments.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nibble::msg;
use nibble::util::i18n::ErrorKind;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::backends::BackendError;

/// One listing serves all jobs for this long, since the whole cluster shares Slurm's controller.
pub const LISTING_INTERVAL: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ERROR_CHARS: usize = 400;

/// Slurm's error holds one of these, in any case, when the same request may succeed later.
#[rustfmt::skip]
const TRANSIENT_ERRORS: &[&str] = &[
    "unable to contact slurm controller", "timed out", "zero bytes were transmitted",
    "connection refused", "connection reset", "transport endpoint", "standby mode", "temporarily",
    "communication", "unexpected message", "maxsubmitjob", "submitjobslimit", "inactive or drain",
    "authentication error",
];
#[rustfmt::skip]
const TERMINAL_STATES: &[&str] = &[
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
];

/// Variables with these prefixes would narrow what a program lists or cancels, or tie it to a job
/// that the server itself runs in.
#[rustfmt::skip]
const REMOVED_PREFIXES: &[&str] = &[
    "SQUEUE_", "SCANCEL_", "SLURM_", "MASTER_", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
    "WORLD_SIZE", "CUDA_VISIBLE_DEVICES",
];
const KEPT_VARIABLES: &[&str] = &["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"];

/// Each value of `--clusters` has a listing and a lock of its own, so that a cluster that does not
/// answer delays only its own jobs.
static LATEST_LISTINGS: Mutex<BTreeMap<Option<String>, SharedListing>> =
    Mutex::const_new(BTreeMap::new());

type SharedListing = Arc<Mutex<Option<Listing>>>;

/// Holds what finds a job's submissions in Slurm.
#[derive(Clone)]
pub struct JobKey {
    pub name: String,
    /// This is the value of `--clusters`, or `None` for the local cluster.
    pub clusters: Option<String>,
}

struct Listing {
    requested_at: Instant,
    received_at: Instant,
    jobs: Result<Vec<SlurmJob>, CommandError>,
}

/// One line of `squeue`.
#[derive(Clone, Debug)]
pub struct SlurmJob {
    pub id: u64,
    pub state: String,
    pub reason: String,
    name: String,
    /// `squeue` names the cluster only when it is asked with `--clusters`.
    cluster: Option<String>,
}

#[derive(Clone, Debug)]
pub struct CommandError {
    pub text: String,
    /// This is `Unavailable` if a retry may succeed, `Failed` if the program refused the request,
    /// and `UserMistake` if the program is not installed.
    pub kind: ErrorKind,
}

impl From<CommandError> for BackendError {
    fn from(CommandError { text, kind }: CommandError) -> BackendError {
        match kind {
            ErrorKind::Unavailable => BackendError::Transient(text),
            ErrorKind::UserMistake | ErrorKind::DiskFull | ErrorKind::Failed => {
                BackendError::Permanent(msg!("slurm-refused", detail = text))
            }
        }
    }
}

impl SlurmJob {
    /// `squeue --json` would be surer, but its form differs from one release to the next.
    fn parse(line: &str, cluster: Option<&str>) -> Option<SlurmJob> {
        let [id, state, name, reason] =
            Vec::from_iter(line.trim().splitn(4, '|')).try_into().ok()?;
        Some(SlurmJob {
            id: id.parse().ok()?,
            state: state.into(),
            name: name.into(),
            reason: reason.into(),
            cluster: cluster.map(str::to_owned),
        })
    }

    pub fn has_ended(&self) -> bool {
        TERMINAL_STATES.contains(&&*self.state)
    }
}

/// Returns the jobs of this name that Slurm remembers, oldest first, from a listing that was
/// requested after `since`.
pub async fn find_jobs(key: &JobKey, since: Instant) -> Result<Vec<SlurmJob>, CommandError> {
    let shared = Arc::clone(LATEST_LISTINGS.lock().await.entry(key.clusters.clone()).or_default());
    let mut latest = shared.lock().await;
    latest.take_if(|listing| {
        listing.requested_at < since || listing.received_at.elapsed() > LISTING_INTERVAL
    });
    let listing = match &*latest {
        Some(listing) => listing,
        None => &*latest.insert(squeue(key.clusters.as_deref()).await),
    };
    let all = listing.jobs.as_ref().map_err(CommandError::clone)?;
    let mut named = Vec::from_iter(all.iter().filter(|job| job.name == key.name).cloned());
    // In a federation, the clusters that did not get to run a job list it as revoked.
    named.sort_by_key(|job| (job.id, job.state == "REVOKED"));
    named.dedup_by_key(|job| job.id);
    Ok(named)
}

fn clusters_option(clusters: Option<&str>) -> Option<String> {
    clusters.map(|clusters| format!("--clusters={clusters}"))
}

async fn squeue(clusters: Option<&str>) -> Listing {
    let requested_at = Instant::now();
    // `--noheader` would also drop the line that names each cluster before its jobs.
    let arguments = ["--me", "--all", "--states=all", "--format=%A|%T|%j|%r"];
    let stdout = run(program("squeue").args(arguments).args(clusters_option(clusters)), "").await;
    let jobs = stdout.map(|stdout| {
        let mut cluster = None;
        let parsed = stdout.lines().filter_map(|line| {
            cluster = line.strip_prefix("CLUSTER: ").map(str::trim).or(cluster);
            SlurmJob::parse(line, cluster)
        });
        parsed.collect()
    });
    Listing { requested_at, received_at: Instant::now(), jobs }
}

/// A failure is only logged, since the caller repeats the request while the job is listed.
pub async fn scancel(job: &SlurmJob, options: &[&str]) {
    let mut command = program("scancel");
    // On any other cluster, the same id is another job's.
    command.args(clusters_option(job.cluster.as_deref())).args(options).arg(job.id.to_string());
    if let Err(error) = run(&mut command, "").await {
        tracing::warn!("{}", error.text);
    }
}

/// Returns a command for one of Slurm's programs, without the variables that would mislead it.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    let is_removed = |variable: &String| {
        REMOVED_PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
            && !KEPT_VARIABLES.contains(&&**variable)
    };
    for variable in
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_removed)
    {
        command.env_remove(variable);
    }
    command
}

/// Runs the command with `input` as its standard input, and returns its standard output.
pub async fn run(command: &mut Command, input: &str) -> Result<String, CommandError> {
    let name = command.as_std().get_program().display().to_string();
    let finish = async {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // It gets a process group of its own, so that Ctrl-C does not pass for a refusal.
        let mut child = piped.process_group(0).kill_on_drop(true).spawn()?;
        child.stdin.take().expect("it was piped").write_all(input.as_bytes()).await.ok();
        child.wait_with_output().await
    };
    let (text, kind) = match tokio::time::timeout(TIMEOUT, finish).await {
        Ok(Ok(output)) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(Ok(output)) => {
            let text = Vec::from_iter(String::from_utf8_lossy(&output.stderr).split_whitespace())
                .join(" ");
            let is_transient = output.status.code().is_none()
                || TRANSIENT_ERRORS.iter().any(|sign| text.to_lowercase().contains(sign));
            (text, if is_transient { ErrorKind::Unavailable } else { ErrorKind::Failed })
        }
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => {
            (format!("{name}: {error}"), ErrorKind::UserMistake)
        }
        Ok(Err(error)) => (format!("{name}: {error}"), ErrorKind::Unavailable),
        Err(error) => (format!("{name}: {error}"), ErrorKind::Unavailable),
    };
    Err(CommandError { text: text.chars().take(MAX_ERROR_CHARS).collect(), kind })
}
