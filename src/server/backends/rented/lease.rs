//! Takes one rented machine through its stages, from the upload of its job to its release.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use nibble::io::files::{ignore_missing, unwritable};
use nibble::io::hub::{HfApi, Session, Uploader};
use nibble::msg;
use nibble::protocol::{Event, EventWriter, Outcome, Phase, RunFolder, read_versioned};
use nibble::util::env::env_var;
use nibble::util::i18n::{ErrorKind, Message};
use serde_json::Value;

use super::record::{Record, Stage};
use crate::rented::exchange::{Ending, Exchange, Order, Report, Requests};
use crate::rented::job_files;
use crate::rented::providers::{self, Instance, Launch, Liveness, Status, TOKEN_VARIABLE};
use crate::rented::transfer::{Manifest, Packed, receive};
use crate::trainer;

/// A callback that is given a transfer's phase, and its bytes done and in all. Its error ends the
/// transfer.
pub type OnTransfer<'a> = &'a dyn Fn(Phase, u64, u64) -> Result<(), Message>;

pub struct Lease {
    pub folder: RunFolder,
    pub record: Record,
    /// This is what the provider last said of the machine.
    pub status: Option<Status>,
    /// This asks for a stop as the run folder's `stop` file does, which a full disk has no room for.
    pub is_cancelled: Arc<AtomicBool>,
    session: Session,
    connection: Option<Connection>,
    /// The repository is known to hold these requests.
    sent: Option<Requests>,
    /// A stop was first seen to be requested at this time.
    stop_seen_at: Option<Instant>,
}

struct Connection {
    exchange: Exchange,
    instance: Box<dyn Instance>,
    secrets: BTreeMap<String, String>,
}

impl Lease {
    pub fn new(folder: RunFolder, record: Record, session: Session) -> Lease {
        let (status, connection, sent, stop_seen_at) = (None, None, None, None);
        let is_cancelled = Arc::default();
        Lease { folder, record, status, is_cancelled, session, connection, sent, stop_seen_at }
    }

    fn is_stopping(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed) || self.folder.stop_requested()
    }

    /// Does the work of the present stage once, and returns the job's ending when all is done.
    /// After an error, the call is to be repeated.
    pub fn advance(&mut self, on_transfer: OnTransfer) -> Result<Option<Ending>, Message> {
        let is_stopping = self.is_stopping();
        // If the folder of all runs is gone too, its file system is only not mounted.
        let has_vanished = self.folder.has_vanished(false)
            && self.folder.path().parent().is_some_and(|runs| runs.exists());
        // A request that was refused rents nothing, and would be refused again.
        let unless_transient = |error: Message| match error.kind {
            ErrorKind::Unavailable => Err(error),
            _ => Ok(Ending::Failed(error)),
        };
        let next = match self.record.stage.clone() {
            Stage::Uploading if is_stopping => Stage::Clearing(Ending::Stopped),
            Stage::Uploading => match self.upload(on_transfer) {
                Ok(()) => Stage::Renting,
                Err(_) if self.is_stopping() => Stage::Clearing(Ending::Stopped),
                Err(error) => Stage::Clearing(unless_transient(error)?),
            },
            Stage::Renting | Stage::Following if has_vanished => {
                Stage::Releasing(Ending::Failed(self.folder.vanished_error()))
            }
            // An earlier request may have arrived, so the machine is stopped like one that runs.
            Stage::Renting if is_stopping => Stage::Following,
            Stage::Renting => match self.rent() {
                Ok(()) => Stage::Following,
                Err(error) => Stage::Releasing(unless_transient(error)?),
            },
            Stage::Following => match self.follow(is_stopping, on_transfer) {
                Ok(Some(ending)) => Stage::Releasing(ending),
                _ if is_stopping && self.is_past_grace_period() => {
                    Stage::Releasing(Ending::Stopped)
                }
                Ok(None) => return Ok(None),
                Err(error) if error.kind == ErrorKind::Failed => {
                    Stage::Releasing(Ending::Failed(error))
                }
                Err(error) => return Err(error),
            },
            Stage::Releasing(ending) => {
                self.release(&ending)?;
                if ending == Ending::Stopped {
                    self.fetch_last_upload(on_transfer)?;
                }
                Stage::Clearing(ending)
            }
            Stage::Clearing(ending) => return self.clear(&ending).map(|()| Some(ending)),
        };
        self.record.stage = next;
        match self.record.write(&self.folder) {
            // Neither a full disk nor a lost folder may keep a machine from being released.
            Err(_) if matches!(self.record.stage, Stage::Releasing(_) | Stage::Clearing(_)) => {}
            written => written?,
        }
        Ok(None)
    }

    /// Whether a machine that was asked to stop has had its time to save a checkpoint.
    fn is_past_grace_period(&mut self) -> bool {
        let waited = self.stop_seen_at.get_or_insert_with(Instant::now).elapsed();
        waited.as_secs() >= self.record.timing.grace
    }

    fn connect(&mut self) -> Result<&mut Connection, Message> {
        if self.connection.is_none() {
            let mut api = HfApi::new(self.session.clone())?;
            let passed = self.record.pass_env.iter();
            let mut secrets =
                BTreeMap::from_iter(passed.filter_map(|name| Some((name.clone(), env_var(name)?))));
            secrets.extend(api.client.token().map(|token| (TOKEN_VARIABLE.into(), token.into())));
            api.client.hide(secrets.values().cloned());
            if self.record.owner.is_none() {
                self.record.owner = Some(api.user()?);
            }
            let id = self.record.id().expect("the owner is known");
            let instance = (providers::of(self.record.provider).connect)(&id, api.clone())?;
            self.connection =
                Some(Connection { exchange: Exchange { api, id }, instance, secrets });
        }
        Ok(self.connection.as_mut().expect("it was just made"))
    }

    /// Makes the private repository, and commits the job with all that it reads.
    fn upload(&mut self, on_transfer: OnTransfer) -> Result<(), Message> {
        self.connect()?;
        self.record.write(&self.folder)?;
        let exchange = &self.connection.as_ref().expect("it was just made").exchange;
        let folder = &self.folder;
        let job: Value = read_versioned(&folder.job())?.ok_or_else(|| folder.vanished_error())?;
        let params = folder.read_job()?.ok_or_else(|| folder.vanished_error())?;
        // A server that was killed during an upload has left this folder behind.
        let scratch = folder.path().join(".outgoing");
        let cleared = ignore_missing(fs::remove_dir_all(&scratch));
        cleared.and_then(|()| fs::create_dir(&scratch)).map_err(|own| unwritable(&scratch, own))?;
        let lease = &*self;
        let progress = |phase| {
            move |done, total| match lease.is_stopping() {
                true => Err(msg!("push-cancelled")),
                false => on_transfer(phase, done, total),
            }
        };
        let pack = |files| Packed::of(&files, &scratch, &mut progress(Phase::Hash));
        let inputs = pack(job_files::inputs(&params)?)?;
        let run = pack(job_files::of_run(folder))?;
        if !exchange.api.open_model(&exchange.id, true)?.is_private {
            return Err(msg!("rented-repo-public", id = &exchange.id));
        }
        // The trainer reads nothing but the inputs there, so the server's allowed paths stay here.
        let variables = nibble::util::limits::limits().variables();
        let variables = variables.chain(nibble::io::allowed_urls::variable());
        let order = Order {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            job,
            variables: variables.map(|(name, value)| (name.to_owned(), value)).collect(),
            timing: self.record.timing,
            inputs: inputs.manifest,
            run: run.manifest,
        };
        let mut blobs = inputs.blobs;
        blobs.retain(|blob| run.blobs.iter().all(|other| other.name != blob.name));
        blobs.extend(run.blobs);
        exchange.commit(&order, blobs, &[], &mut progress(Phase::Upload))?;
        self.record.held = order.run;
        fs::remove_dir_all(&scratch).map_err(|error| unwritable(&scratch, error))
    }

    fn rent(&mut self) -> Result<(), Message> {
        self.connect()?;
        self.send_requests()?;
        let Connection { exchange, instance, secrets } =
            self.connection.as_mut().expect("it is made");
        // A machine that was rented before a crash may have come and gone since.
        if exchange.read::<Report>()?.is_some() {
            return Ok(());
        }
        let record = &self.record;
        let machine = record.provider.machines().find(|machine| machine.name == record.machine);
        instance.rent(&Launch {
            machine: machine
                .ok_or_else(|| msg!("rented-not-offered", backend = &record.machine))?,
            image: &record.image,
            instance_type: record.instance_type.as_deref(),
            limit_seconds: record.timing.limit,
            secrets: secrets.clone(),
        })
    }

    fn send_requests(&mut self) -> Result<(), Message> {
        let requests = Requests::of(&self.folder, self.is_stopping());
        if self.sent.as_ref() != Some(&requests) {
            self.connect()?.exchange.write(&requests)?;
            self.sent = Some(requests);
        }
        Ok(())
    }

    /// Brings the run folder up to date, and returns how the attempt has ended if it has.
    fn follow(
        &mut self,
        is_stopping: bool,
        on_transfer: OnTransfer,
    ) -> Result<Option<Ending>, Message> {
        // A stop must reach the machine even while the download below keeps failing.
        let sent = self.send_requests();
        // The provider is asked before the report is read, so that the last report is never missed.
        let Connection { exchange, instance, .. } = self.connect()?;
        let status = instance.status();
        let report = exchange.read::<Report>()?;
        if let Some(report) = &report {
            self.mirror(&report.run, on_transfer)?;
        }
        match report.as_ref().and_then(|report| report.ending.clone()) {
            None | Some(Ending::Interrupted) => {}
            ending => return Ok(ending),
        }
        sent?;
        self.status = status?;
        let liveness = self.status.as_ref().map_or(Liveness::Cancelled, |status| status.liveness);
        let out_of_time = report.as_ref().and_then(Report::time_limit_ending);
        Ok(match (liveness, report) {
            (Liveness::Active, _) => {
                (is_stopping && !self.record.has_trained).then_some(Ending::Stopped)
            }
            _ if out_of_time.is_some() => out_of_time,
            (Liveness::Cancelled, _) => Some(Ending::Stopped),
            (Liveness::Ended, Some(_)) => Some(Ending::Lost),
            (Liveness::Ended, None) => {
                let detail = self.status.iter().map(Status::to_string).collect::<String>();
                let error = msg!("trainer-rented-cannot-start", detail = detail);
                Some(Ending::Failed(error.with_kind(ErrorKind::Unavailable)))
            }
        })
    }

    /// Makes the run folder hold the machine's files, and the checkpoints that are kept.
    fn mirror(&mut self, files: &Manifest, on_transfer: OnTransfer) -> Result<(), Message> {
        let mut wanted = files.clone();
        wanted.retain(|name, _| job_files::is_synced(name));
        if wanted == self.record.held {
            return Ok(());
        }
        self.record.has_trained = true;
        let (folder, held) = (&self.folder, &mut self.record.held);
        let exchange = &self.connection.as_ref().expect("the report came through it").exchange;
        let on_progress = &mut |done, total| on_transfer(Phase::Download, done, total);
        receive(exchange, folder.path(), held, &wanted, on_progress)?;
        let steps = folder.checkpoint_steps();
        for name in held.keys().filter(|name| !wanted.contains_key(*name)) {
            let path = folder.path().join(name);
            let step = steps.iter().copied().find(|&step| folder.checkpoint(step) == path);
            if step.is_some_and(|step| folder.is_kept(step)) {
                continue;
            }
            let snapshot = step.map(|step| fs::remove_dir_all(folder.snapshot(step).path()));
            let removed = ignore_missing(snapshot.unwrap_or(Ok(())))
                .and_then(|()| ignore_missing(fs::remove_file(&path)));
            removed.map_err(|error| unwritable(&path, error))?;
        }
        *held = wanted;
        self.record.write(folder)
    }

    fn release(&mut self, ending: &Ending) -> Result<(), Message> {
        let instance = &mut self.connect()?.instance;
        match (instance.status(), ending) {
            (Ok(None), _) => Ok(()),
            (Ok(Some(_)), _) => instance.release(),
            // The provider has refused the rental for the same reason, so there is no machine.
            (Err(error), Ending::Failed(refusal))
                if error.kind.is_user_mistake() && error.key == refusal.key =>
            {
                Ok(())
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Downloads what a stopped machine has uploaded. An outage or a full disk may have outlasted
    /// the grace period, and the repository then holds the only copy of the newest checkpoint.
    fn fetch_last_upload(&mut self, on_transfer: OnTransfer) -> Result<(), Message> {
        let fetched = self.connect()?.exchange.read::<Report>().and_then(|report| {
            report.map_or(Ok(()), |report| self.mirror(&report.run, on_transfer))
        });
        fetched.or_else(|error| match error.kind {
            ErrorKind::Unavailable | ErrorKind::DiskFull => Err(error),
            ErrorKind::UserMistake | ErrorKind::Failed => {
                tracing::warn!("{}: {error}", self.record.name);
                Ok(())
            }
        })
    }

    /// Deletes the repository, writes a failure into the events, and removes the record.
    fn clear(&mut self, ending: &Ending) -> Result<(), Message> {
        // While the owner is unknown, no repository has been made.
        let delete =
            |Connection { exchange, .. }: &mut Connection| exchange.api.delete(exchange.repo());
        match self.record.id().map(|_| self.connect().and_then(delete)) {
            Some(Err(error)) if error.kind == ErrorKind::Unavailable => return Err(error),
            Some(Err(error)) => tracing::warn!("{}: {error}", self.record.name),
            Some(Ok(())) | None => {}
        }
        let folder = &self.folder;
        for scratch in [".outgoing", ".incoming"] {
            fs::remove_dir_all(folder.path().join(scratch)).ok();
        }
        // Without this event, a server that restarts before the failure is stored would rent again.
        if let Ending::Failed(message) = ending
            && trainer::read_state(folder).outcome != Some(Outcome::Failed(message.clone()))
        {
            let event = Event::Failed { message: message.clone() };
            EventWriter::open(&folder.events()).and_then(|events| events.append(event)).ok();
        }
        Record::remove(folder)
    }
}
