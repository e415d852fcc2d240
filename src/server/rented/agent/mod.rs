//! Runs on a rented machine: fetches the job, runs its trainer, uploads what that writes, and releases
//! the machine. It needs no server for any of this.

mod uplink;

use std::collections::BTreeMap;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use nibble::io::files::{unwritable, write_json};
use nibble::io::hub::{self, HfApi, Session};
use nibble::io::shipped;
use nibble::msg;
use nibble::params::Provider;
use nibble::protocol::{Outcome, RunFolder};
use nibble::util::i18n::{ErrorKind, Message};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::exchange::{Ending, Exchange, Order, Report, Requests};
use super::providers::{self, TOKEN_VARIABLE};
use super::transfer::{Manifest, receive};
use crate::trainer::{Attempt, Poll, bind_to_this_process};
use uplink::Uplink;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_REFUSALS: u32 = 3;
/// A machine that cannot reach the Hub for this long is released, since its work would be lost.
const MAX_OUTAGE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub struct Agent {
    provider: Provider,
    /// This is `owner/name`, of both the repository and the machine.
    id: String,
    /// A provider that does not put the secrets in the environment has given these.
    secrets: BTreeMap<String, String>,
    is_signalled: Arc<AtomicBool>,
}

/// Retries a request to the Hub for the length of an outage. A refused request is retried a few
/// times too, since the Hub refuses a commit that races with one of the server's.
fn with_retries<T>(mut request: impl FnMut() -> Result<T, Message>) -> Result<T, Message> {
    let start = Instant::now();
    let mut refusals = 0;
    loop {
        let error = match request() {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        refusals += u32::from(error.kind != ErrorKind::Unavailable);
        if refusals > MAX_REFUSALS || start.elapsed() > MAX_OUTAGE {
            return Err(error);
        }
        tracing::warn!("{error}");
        sleep(RETRY_INTERVAL);
    }
}

impl Agent {
    pub fn new(provider: Provider, id: String, secrets: BTreeMap<String, String>) -> Agent {
        Agent { provider, id, secrets, is_signalled: Arc::default() }
    }

    /// Does the machine's work, and then releases the machine however that has ended.
    pub fn run(&self) -> anyhow::Result<()> {
        hub::wait_out_outages(|notice| tracing::warn!("{notice}"), || false);
        (providers::of(self.provider).on_start)();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.work()));
        // A provider that signals a container is taking the machine back itself. What it then says
        // of the machine tells the server whether a user has cancelled it.
        if !matches!(outcome, Ok(Ok(Ending::Interrupted))) {
            self.release();
        }
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(drop)
    }

    fn session(&self) -> Session {
        Session { token: self.secrets.get(TOKEN_VARIABLE).cloned(), hooks: None }
    }

    /// Keeps asking to be released, since the provider would restart a container that only exits.
    fn release(&self) {
        while let Err(error) = (providers::of(self.provider).release_self)(&self.id, self.session())
        {
            tracing::error!("{error}");
            sleep(RETRY_INTERVAL);
        }
    }

    fn work(&self) -> anyhow::Result<Ending> {
        let started = Instant::now();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&self.is_signalled))?;
        }
        let exchange = Exchange { api: HfApi::new(self.session())?, id: self.id.clone() };
        if let Some(mut report) = with_retries(|| exchange.read::<Report>())? {
            // The provider has restarted the container. The run may have no second trainer.
            report.ending.take_if(|ending| *ending == Ending::Interrupted);
            let ending = report.ending.get_or_insert(Ending::Lost).clone();
            with_retries(|| exchange.write(&report))?;
            return Ok(ending);
        }
        let order: Order = with_retries(|| exchange.read())?.ok_or_else(|| exchange.gone())?;
        let time_left = Duration::from_secs(order.timing.limit).saturating_sub(started.elapsed());
        self.release_after(time_left);
        let stops_at = jiff::Timestamp::now()
            + time_left.saturating_sub(Duration::from_secs(order.timing.grace));
        let mut uplink = Uplink::new(&exchange, &order, stops_at);
        with_retries(|| exchange.write(&uplink.report))?;

        let workspace = tempfile::tempdir()?;
        let run = RunFolder::new(workspace.path().join("run"));
        let trained = set_up(&exchange, &order, workspace.path(), &run).and_then(|()| {
            uplink.note_received(&run);
            self.train(&exchange, &order, &mut uplink, workspace.path(), &run)
        });
        let ending = trained.unwrap_or_else(Ending::Failed);
        match with_retries(|| uplink.sync(&run, Some(ending.clone()))) {
            Ok(()) => Ok(ending),
            Err(error) if error.kind == ErrorKind::Unavailable => Err(error.into()),
            // The Hub refuses the files, as it does over a storage quota. Without a report of that,
            // the server would take the machine for lost, and rent another to be refused again.
            Err(error) => {
                let report =
                    Report { ending: Some(Ending::Failed(error.clone())), ..uplink.report };
                with_retries(|| exchange.write(&report))?;
                Ok(Ending::Failed(error))
            }
        }
    }

    /// Enforces the time limit from a thread of its own, which no stuck trainer or upload holds up.
    fn release_after(&self, time_left: Duration) {
        let agent = self.clone();
        spawn(move || {
            sleep(time_left);
            agent.release();
            std::process::exit(1)
        });
    }

    fn train(
        &self,
        exchange: &Exchange,
        order: &Order,
        uplink: &mut Uplink,
        workspace: &Path,
        run: &RunFolder,
    ) -> Result<Ending, Message> {
        let follow_requests = || {
            let requests = exchange.read::<Requests>()?.unwrap_or_default();
            requests.apply_to(run).map_err(|error| unwritable(run.path(), error))
        };
        with_retries(follow_requests)?;
        let mut attempt = Attempt::start(run, run.acquire()?, |command| {
            bind_to_this_process(command).envs(&order.variables).envs(&self.secrets);
            command.env(shipped::VARIABLE, workspace.join("inputs"));
            // A provider may run the container as a user who has no home.
            command.env("HF_HUB_CACHE", workspace.join("huggingface"));
            command.env("MODELSCOPE_CACHE", workspace.join("modelscope"));
        })?;
        let mut cause_of_stop = None;
        let mut tried_at = Instant::now();
        let mut failing_since = None;
        loop {
            match attempt.poll() {
                Poll::Ended(Outcome::Finished) => return Ok(Ending::Finished),
                Poll::Ended(Outcome::Failed(message)) => return Ok(Ending::Failed(message)),
                Poll::Ended(Outcome::Stopped) => {
                    return Ok(cause_of_stop.unwrap_or(Ending::Stopped));
                }
                Poll::Died => return Ok(cause_of_stop.unwrap_or(Ending::Lost)),
                Poll::Changed | Poll::Unchanged => sleep(POLL_INTERVAL),
            }
            if tried_at.elapsed().as_secs() >= order.timing.sync {
                match follow_requests().and_then(|()| uplink.sync(run, None)) {
                    Ok(()) => failing_since = None,
                    Err(error) => {
                        let outage = failing_since.get_or_insert_with(Instant::now).elapsed();
                        if error == exchange.gone() || outage > MAX_OUTAGE {
                            attempt.kill();
                            return Err(error);
                        }
                        tracing::warn!("{error}");
                    }
                }
                tried_at = Instant::now();
            }
            if cause_of_stop.is_none() {
                cause_of_stop = self.cause_to_stop(&uplink.report);
                cause_of_stop.iter().for_each(|_| attempt.request_stop());
            }
        }
    }

    fn cause_to_stop(&self, report: &Report) -> Option<Ending> {
        let is_signalled = self.is_signalled.load(Ordering::Relaxed);
        report.time_limit_ending().or(is_signalled.then_some(Ending::Interrupted))
    }
}

/// Writes the job's inputs and its run folder on this machine.
fn set_up(
    exchange: &Exchange,
    order: &Order,
    workspace: &Path,
    run: &RunFolder,
) -> Result<(), Message> {
    let own = env!("CARGO_PKG_VERSION");
    if order.version != own {
        return Err(msg!("rented-other-version", image = own, server = &order.version));
    }
    for (root, wanted) in [(&*workspace.join("inputs"), &order.inputs), (run.path(), &order.run)] {
        fs::create_dir_all(root).map_err(|error| unwritable(root, error))?;
        let mut held = Manifest::new();
        with_retries(|| receive(exchange, root, &mut held, wanted, &mut |_, _| Ok(())))?;
    }
    write_json(&run.job(), &order.job).map_err(|error| unwritable(run.path(), error))
}
