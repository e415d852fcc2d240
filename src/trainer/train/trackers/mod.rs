//! Experiment trackers, which copy a run's metrics to TensorBoard and Weights & Biases.
//!
//! Each tracker reads `events.jsonl` on a thread of its own, so training never waits for one.

mod tensorboard;
mod wandb;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use nibble::msg;
use nibble::params::Params;
use nibble::protocol::{Event, EventReader, EventWriter, Record, RunFolder};

use crate::runtime::failure::catching_panics;
use crate::runtime::reporter::Reporter;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// Once its own work is done, the trainer waits this long for each attempt to send the last metrics.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// After a transient error, the last send is repeated after each of these pauses, in milliseconds,
/// unless the service asks for another.
const FLUSH_PAUSES: [u64; 5] = [500, 1000, 2000, 4000, 8000];
/// No retry of the last send begins later than this after the first attempt.
const FLUSH_RETRY_WINDOW: Duration = Duration::from_secs(60);

/// A failure that the same request may not meet again.
#[derive(Debug)]
struct TransientError {
    detail: String,
    retry_after: Option<Duration>,
}

impl std::fmt::Display for TransientError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for TransientError {}

/// Everything measured at one step.
#[derive(Clone)]
struct Point {
    step: u64,
    time: f64,
    metrics: BTreeMap<String, f64>,
}

/// A destination for metrics.
trait Tracker: Send {
    /// Sends some points. After an error it is given the same points again, and maybe more.
    /// `exit_code` comes with the run's last call.
    fn send(&mut self, points: &[Point], exit_code: Option<u8>) -> Result<()>;
}

pub struct Trackers(Vec<TrackerThread>);

struct TrackerThread {
    name: &'static str,
    end: Sender<Option<u8>>,
    /// This channel gives the time of each retry of the last send, and closes when the thread ends.
    retries: Receiver<Instant>,
}

impl Trackers {
    pub fn start(params: &Params, reporter: &Reporter) -> Trackers {
        let Some(events) = reporter.events() else { return Trackers(Vec::new()) };
        let mut chosen: Vec<(&'static str, Box<dyn Tracker>)> = Vec::new();
        if params.logging.tensorboard {
            chosen.push(("TensorBoard", Box::new(tensorboard::EventFile::new(&reporter.folder))));
        }
        if params.logging.use_wandb {
            match wandb::Run::new(params, &reporter.folder) {
                Ok(run) => chosen.push(("Weights & Biases", Box::new(run))),
                Err(reason) => drop(reporter.warn(reason)),
            }
        }
        let spawn = |(name, tracker)| {
            let (end, end_signal) = mpsc::channel();
            let (on_retry, retries) = mpsc::channel();
            let folder = reporter.folder.clone();
            let events = events.clone();
            std::thread::spawn(move || {
                tail_events(name, tracker, &folder, &events, &end_signal, &on_retry);
            });
            TrackerThread { name, end, retries }
        };
        Trackers(chosen.into_iter().map(spawn).collect())
    }

    /// Sends what is left, and ends the threads. A run that goes on in a later stage has no exit
    /// code yet.
    pub fn finish(self, exit_code: Option<u8>, reporter: &Reporter) {
        let told_at = Instant::now();
        self.0.iter().for_each(|tracker| tracker.end.send(exit_code).unwrap_or_default());
        for TrackerThread { name, retries, .. } in self.0 {
            let mut attempt_at = told_at;
            let end = loop {
                let left = (attempt_at + FLUSH_TIMEOUT).saturating_duration_since(Instant::now());
                match retries.recv_timeout(left) {
                    Ok(retry_at) => attempt_at = retry_at,
                    Err(end) => break end,
                }
            };
            if end == RecvTimeoutError::Timeout {
                reporter.warn(msg!("tracker-failed", name = name, detail = "timeout")).ok();
            }
        }
    }
}

/// Forwards the run's events to a tracker, with exponential backoff, until `end` gives a value.
fn tail_events(
    name: &str,
    mut tracker: Box<dyn Tracker>,
    folder: &RunFolder,
    events: &EventWriter,
    end: &Receiver<Option<u8>>,
    on_retry: &Sender<Instant>,
) {
    let mut reader = EventReader::new(folder.events(), 0);
    let mut pending: Vec<Point> = Vec::new();
    reader.unvoided().for_each(|record| collect_point(&mut pending, record));
    let mut pause = Duration::ZERO;
    let mut warned = false;
    loop {
        let (is_last, exit_code) = match end.recv_timeout(pause) {
            Err(RecvTimeoutError::Timeout) => (false, None),
            told => (true, told.unwrap_or(Some(1))),
        };
        reader.drain().for_each(|record| collect_point(&mut pending, record));
        // The newest point is held back, because its step may yet be evaluated.
        let ready = pending.len().saturating_sub((!is_last).into());
        let mut send = || catching_panics(|| tracker.send(&pending[..ready], exit_code));
        match if is_last { with_retries(send, on_retry) } else { send() } {
            Ok(()) => {
                pending.drain(..ready);
                pause = POLL_INTERVAL;
            }
            Err(error) => {
                let asked =
                    error.downcast_ref().and_then(|error: &TransientError| error.retry_after);
                pause = asked.unwrap_or(pause * 2).clamp(POLL_INTERVAL, MAX_BACKOFF);
                if !std::mem::replace(&mut warned, true) {
                    let message =
                        msg!("tracker-failed", name = name, detail = format!("{error:#}"));
                    tracing::info!("warning: {message}");
                    events.append(Event::Warning { message }).ok();
                }
            }
        }
        if is_last {
            return;
        }
    }
}

/// Repeats the last send after transient errors, since no later one would make up for it.
fn with_retries(mut send: impl FnMut() -> Result<()>, on_retry: &Sender<Instant>) -> Result<()> {
    let started = Instant::now();
    for usual in FLUSH_PAUSES.map(Duration::from_millis) {
        let Err(error) = send() else { return Ok(()) };
        let pause =
            error.downcast_ref().map(|error: &TransientError| error.retry_after.unwrap_or(usual));
        let in_time =
            |pause: &Duration| started.elapsed().saturating_add(*pause) <= FLUSH_RETRY_WINDOW;
        let Some(pause) = pause.filter(in_time) else { return Err(error) };
        on_retry.send(Instant::now() + pause).ok();
        std::thread::sleep(pause);
    }
    send()
}

fn collect_point(points: &mut Vec<Point>, Record { event, time }: Record) {
    let (step, metrics): (u64, Vec<_>) = match event {
        Event::Step(step) => {
            let metrics = [
                ("train/loss", step.loss),
                ("train/learning_rate", Some(step.lr)),
                ("train/grad_norm", step.grad_norm),
                ("train/epoch", Some(step.epoch)),
                ("train/tokens_per_second", step.speed.tokens_per_second),
                ("train/samples_per_second", step.speed.samples_per_second),
                ("train/temperature", step.temperature),
            ];
            (
                step.step,
                metrics
                    .into_iter()
                    .filter_map(|(name, value)| Some((name.to_owned(), value?)))
                    .collect(),
            )
        }
        Event::Eval { step, metrics } => (
            step,
            metrics.into_iter().map(|(name, value)| (format!("eval/{name}"), value)).collect(),
        ),
        _ => return,
    };
    match points.last_mut().filter(|last| last.step == step) {
        Some(last) => last.metrics.extend(metrics),
        None => points.push(Point { step, time, metrics: metrics.into_iter().collect() }),
    }
}
