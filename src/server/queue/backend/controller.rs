//! Slurm's own programs. They are run without a shell, and only an admin's words are ever among their arguments.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;

/// One listing serves all jobs for this long, since a controller is shared with the whole cluster.
pub const LISTING_INTERVAL: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_COMPLAINT: usize = 400;

/// What Slurm says, in lower case, when the same request may succeed later.
#[rustfmt::skip]
const PASSING: &[&str] = &[
    "unable to contact slurm controller", "timed out", "zero bytes were transmitted", "connection refused",
    "connection reset", "transport endpoint", "standby mode", "temporarily", "communication", "unexpected message",
    "maxsubmitjob", "submitjobslimit", "inactive or drain", "authentication error",
];
#[rustfmt::skip]
const ENDED: &[&str] =
    &["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];

#[derive(Clone, Debug)]
pub struct Listed {
    pub id: u64,
    pub state: String,
    pub reason: String,
    name: String,
}

#[derive(Clone, Debug)]
pub struct Complaint {
    pub text: String,
    pub kind: Trouble,
}

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Transient,
    ServiceError,
    NoProgram,
}

type Listing = Result<Vec<Listed>, Complaint>;

#[derive(Default)]
pub struct Controller {
    /// With when it was asked for, and when it came.
    latest: Mutex<Option<([Instant; 2], Listing)>>,
}

impl Listed {
    /// `squeue --json` would be surer, but its form differs from one release to the next.
    fn parse(line: &str) -> Option<Listed> {
        let [id, state, name, reason] =
            Vec::from_iter(line.trim().splitn(4, '|')).try_into().ok()?;
        Some(Listed {
            id: id.parse().ok()?,
            state: state.into(),
            name: name.into(),
            reason: reason.into(),
        })
    }

    pub fn has_ended(&self) -> bool {
        ENDED.contains(&&*self.state)
    }
}

impl Controller {
    /// The jobs of this name that Slurm remembers, oldest first, from a listing asked for after `since`.
    pub async fn jobs_named(&self, name: &str, since: Instant) -> Listing {
        let mut latest = self.latest.lock().await;
        latest.take_if(|([asked, came], _)| *asked < since || came.elapsed() > LISTING_INTERVAL);
        if latest.is_none() {
            let (asked, mut squeue) = (Instant::now(), program("squeue"));
            let printed = run(
                squeue.args([
                    "--me",
                    "--all",
                    "--noheader",
                    "--states=all",
                    "--format=%A|%T|%j|%r",
                ]),
                "",
            )
            .await;
            let listing = printed.map(|lines| lines.lines().filter_map(Listed::parse).collect());
            *latest = Some(([asked, Instant::now()], listing));
        }
        let all = latest
            .iter()
            .next()
            .expect("it was just filled")
            .1
            .as_ref()
            .map_err(Complaint::clone)?;
        let mut named = Vec::from_iter(all.iter().filter(|job| job.name == name).cloned());
        named.sort_by_key(|job| job.id);
        Ok(named)
    }
}

/// Without the variables that would narrow what it lists or cancels, or tie it to a job that the server runs in.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    let is_stray = |variable: &String| {
        [
            "SQUEUE_",
            "SCANCEL_",
            "SLURM_",
            "MASTER_",
            "RANK",
            "LOCAL_RANK",
            "LOCAL_WORLD_SIZE",
            "WORLD_SIZE",
            "CUDA_VISIBLE_DEVICES",
        ]
        .iter()
        .any(|start| variable.starts_with(start))
            && !["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"]
                .contains(&&**variable)
    };
    for variable in
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_stray)
    {
        command.env_remove(variable);
    }
    command
}

/// What it prints.
pub async fn run(command: &mut Command, input: &str) -> Result<String, Complaint> {
    let name = command.as_std().get_program().display().to_string();
    let finish = async {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, so that Ctrl-C does not pass for a refusal.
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
            let is_passing = output.status.code().is_none()
                || PASSING.iter().any(|sign| text.to_lowercase().contains(sign));
            (text, if is_passing { Trouble::Transient } else { Trouble::ServiceError })
        }
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => {
            (format!("{name}: {error}"), Trouble::NoProgram)
        }
        Ok(Err(error)) => (format!("{name}: {error}"), Trouble::Transient),
        Err(error) => (format!("{name}: {error}"), Trouble::Transient),
    };
    Err(Complaint { text: text.chars().take(LONGEST_COMPLAINT).collect(), kind })
}
