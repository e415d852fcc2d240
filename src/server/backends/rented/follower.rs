//! Runs a lease on a thread of its own, and shows its progress to the queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use futures_util::future::BoxFuture;
use nibble::io::hub::{BatchHooks, Session};
use nibble::msg;
use nibble::protocol::{Event, Outcome, Phase, RemoteProgress, RunFolder, RunState};
use nibble::util::i18n::ErrorKind;
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::lease::Lease;
use super::record::{Record, Stage};
use super::status::{RELEASING, RENTING, UPLOADING};
use crate::backends::Attempt;
use crate::backends::shared_folder::Watcher;
use crate::rented::exchange::Ending;
use crate::trainer::Poll;

/// The provider and the repository are asked at least this often.
const MAX_INTERVAL: Duration = Duration::from_secs(15);

/// What the lease's thread has found so far.
#[derive(Clone, Default)]
struct LeaseState {
    remote: RemoteProgress,
    /// The job's upload has this phase, with its bytes done and in all.
    upload: Option<(Phase, u64, u64)>,
    ending: Option<Ending>,
}

/// Dropping it ends the thread and leaves the machine at work, for the next server to take up.
pub struct Follower {
    watcher: Watcher,
    /// This is the watcher's state with the lease's on top.
    state: RunState,
    lease_state: watch::Receiver<LeaseState>,
    wake: SyncSender<()>,
    is_cancelled: Arc<AtomicBool>,
}

impl Follower {
    pub fn start(folder: &RunFolder, record: Record) -> Box<dyn Attempt> {
        let (sender, mut lease_state) = watch::channel(LeaseState::default());
        lease_state.mark_changed();
        let (wake, woken) = sync_channel(1);
        let watched = sender.clone();
        let hooks = BatchHooks::new(|wait| tracing::warn!("{wait}"), move || watched.is_closed());
        let lease = Lease::new(folder.clone(), record, Session { token: None, hooks: Some(hooks) });
        let is_cancelled = Arc::clone(&lease.is_cancelled);
        std::thread::spawn(move || run(lease, &sender, &woken));
        let watcher = Watcher::new(folder);
        Box::new(Follower {
            state: watcher.state.clone(),
            watcher,
            lease_state,
            wake,
            is_cancelled,
        })
    }

    fn refresh(&mut self) -> Poll {
        // The lease's state is read before the events, so that the last events are never missed.
        let has_changed = !matches!(self.lease_state.has_changed(), Ok(false));
        let has_thread = self.lease_state.has_changed().is_ok();
        let LeaseState { remote, upload, ending } = self.lease_state.borrow_and_update().clone();
        if !self.watcher.read_events() && !has_changed {
            return Poll::Unchanged;
        }
        self.state = self.watcher.state.clone();
        self.state.progress.remote = Some(remote);
        if let Some((phase, done, total)) = upload {
            self.state.apply(nibble::protocol::Record::now(Event::Phase { phase, done, total }));
        }
        match ending {
            Some(Ending::Finished) => Poll::Ended(Outcome::Finished),
            Some(Ending::Stopped) => Poll::Ended(Outcome::Stopped),
            Some(Ending::Failed(message)) => Poll::Ended(Outcome::Failed(message)),
            Some(Ending::Interrupted | Ending::Lost) => Poll::Died,
            // After a panic of the thread, the supervisor attaches to the record again.
            None if !has_thread => Poll::Died,
            None => Poll::Changed,
        }
    }
}

fn describe(lease: &Lease) -> RemoteProgress {
    let status = lease.status.as_ref();
    let (state, reason) = match lease.record.stage {
        Stage::Uploading => (UPLOADING.to_owned(), None),
        Stage::Renting | Stage::Following => {
            status.map_or((RENTING.to_owned(), None), |own| (own.state.clone(), own.detail.clone()))
        }
        Stage::Releasing(_) | Stage::Clearing(_) => (RELEASING.to_owned(), None),
    };
    RemoteProgress { id: lease.record.id(), state: Some(state), reason }
}

fn run(mut lease: Lease, lease_state: &watch::Sender<LeaseState>, woken: &Receiver<()>) {
    let interval = Duration::from_secs(lease.record.timing.sync).min(MAX_INTERVAL);
    let on_transfer = |phase, done, total| {
        if phase != Phase::Download {
            lease_state.send_modify(|lease_state| lease_state.upload = Some((phase, done, total)));
        }
        // This kind of error leaves the lease in its stage.
        let abandoned = || msg!("push-cancelled").with_kind(ErrorKind::Unavailable);
        if lease_state.is_closed() { Err(abandoned()) } else { Ok(()) }
    };
    lease_state.send_modify(|lease_state| lease_state.remote = describe(&lease));
    while !lease_state.is_closed() {
        let stage = lease.record.stage.clone();
        let outcome = lease.advance(&on_transfer);
        let mut remote = describe(&lease);
        if let Err(error) = &outcome {
            remote.note_outage(error.to_string());
        }
        let ending = outcome.ok().flatten();
        let has_ended = ending.is_some();
        lease_state.send_replace(LeaseState { remote, upload: None, ending });
        let must_wait = lease.record.stage == stage;
        if has_ended
            || (must_wait && woken.recv_timeout(interval) == Err(RecvTimeoutError::Disconnected))
        {
            return;
        }
    }
}

impl Attempt for Follower {
    fn state(&self) -> &RunState {
        &self.state
    }

    fn poll(&mut self) -> BoxFuture<'_, Poll> {
        Box::pin(async { block_in_place(|| self.refresh()) })
    }

    fn cancel(&mut self, _force: bool) -> BoxFuture<'_, ()> {
        self.watcher.folder.request_stop().ok();
        if !self.is_cancelled.swap(true, Ordering::Relaxed) {
            self.wake.try_send(()).ok();
        }
        Box::pin(async {})
    }
}
