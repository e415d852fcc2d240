//! Where a run stands, folded from its events. It does not grow with the number of steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, Metrics, Phase, Plan, Record, Sample, Speed, Step};
use crate::params::precision::Dtype;
use crate::util::i18n::Message;

/// The time estimate averages over this many steps.
const PACE_WINDOW: u64 = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Progress {
    /// What the trainer is doing; null when none is at work.
    pub phase: Option<Phase>,
    /// The phase is counted in bytes, rows, tensors or tokens. The total is 0 where it is not
    /// known.
    pub phase_done: u64,
    pub phase_total: u64,
    pub step: u64,
    pub total_steps: u64,
    pub loss: Option<f64>,
    #[serde(flatten)]
    pub speed: Speed,
    /// This is SLB's temperature, while the weights are soft.
    pub temperature: Option<f64>,
    pub skipped_steps: u64,
    /// This estimates the time until the phase ends.
    pub seconds_left: Option<f64>,
    pub device: Option<String>,
    /// What `mixed_precision` resolved to on that device.
    pub precision: Option<Dtype>,
    /// This is set while the job is with Slurm.
    pub slurm: Option<SlurmStatus>,
    /// This is set while the job is with any other remote backend.
    pub remote: Option<RemoteProgress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoteProgress {
    /// The backend knows the job by this id.
    pub id: Option<String>,
    /// The state is as the backend names it. It is null while the backend does not report on the
    /// job.
    pub state: Option<String>,
    /// Why the job waits, or why the backend cannot be asked.
    pub reason: Option<String>,
}

impl RemoteProgress {
    pub fn note_outage(&mut self, detail: String) {
        self.state = None;
        self.reason = Some(detail);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlurmStatus {
    pub job_id: Option<u64>,
    /// The state is as `squeue` names it. It is null while Slurm does not answer, or will not take
    /// the job yet.
    pub state: Option<String>,
    /// Why it is pending, or what Slurm's program said.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Finished,
    Stopped,
    Failed(Message),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunState {
    pub progress: Progress,
    pub plan: Option<Plan>,
    pub eval_before: Option<Metrics>,
    pub eval: Option<Metrics>,
    /// The step at which `eval` was measured.
    pub eval_step: Option<u64>,
    pub sample_before: Option<Sample>,
    pub sample_after: Option<Sample>,
    pub checkpoint_step: Option<u64>,
    pub warnings: Vec<Message>,
    /// How the latest trainer ended, once it has said so.
    pub outcome: Option<Outcome>,
    /// Trainers have worked on the run for this long, without the time between them.
    pub seconds_at_work: f64,
    #[serde(skip)]
    last_event_time: f64,
    #[serde(skip)]
    pace: EtaEstimator,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct EtaEstimator {
    /// This holds when the phase began, and how much of it was done by then.
    phase_start: (f64, u64),
    steps_seen: u64,
    seconds_per_step: f64,
}

impl RunState {
    pub fn apply(&mut self, Record { event, time }: Record) {
        let previous = std::mem::replace(&mut self.last_event_time, time);
        let is_new_attempt = matches!(event, Event::Submitted | Event::Started { .. });
        if self.progress.phase.is_some() && !is_new_attempt && previous > 0.0 {
            self.seconds_at_work += (time - previous).max(0.0);
        }
        match event {
            Event::Submitted => {
                self.end(Outcome::Stopped);
                self.outcome = None;
            }
            Event::Started { .. } => {
                self.outcome = None;
                self.pace = EtaEstimator::default();
                self.warnings.clear();
                self.enter(Phase::Start, 0, 0, time);
            }
            Event::Device { device, precision } => {
                self.progress.device = Some(device);
                self.progress.precision = precision;
            }
            Event::Phase { phase, done, total } => self.enter(phase, done, total, time),
            Event::Plan(plan) => {
                self.progress.total_steps = plan.steps;
                self.plan = Some(plan);
            }
            Event::Resumed { step } => {
                self.progress.step = step;
                self.checkpoint_step = (step > 0).then_some(step);
            }
            Event::Step(step) => self.advance(&step, time),
            Event::Eval { step: 0, metrics } => self.eval_before = Some(metrics),
            Event::Eval { step, metrics } => {
                self.eval = Some(metrics);
                self.eval_step = Some(step);
            }
            Event::Sample(sample) if sample.step == 0 => self.sample_before = Some(sample),
            Event::Sample(sample) => self.sample_after = Some(sample),
            Event::Checkpoint { step } => self.checkpoint_step = Some(step),
            Event::Warning { message } => self.warnings.push(message),
            Event::Stopped => self.end(Outcome::Stopped),
            Event::Failed { message } => self.end(Outcome::Failed(message)),
            Event::Finished => self.end(Outcome::Finished),
        }
    }

    pub fn end(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
        self.progress = Progress {
            phase: None,
            phase_done: 0,
            phase_total: 0,
            seconds_left: None,
            ..self.progress.clone()
        };
    }

    fn enter(&mut self, phase: Phase, done: u64, total: u64, time: f64) {
        let progress = &mut self.progress;
        if progress.phase != Some(phase)
            || done < progress.phase_done
            || total != progress.phase_total
        {
            self.pace.phase_start = (time, done);
        }
        progress.phase = Some(phase);
        progress.phase_done = done;
        progress.phase_total = total;
        let (start_time, start_done) = self.pace.phase_start;
        progress.seconds_left = if phase == Phase::Train {
            progress.step = done;
            (self.pace.steps_seen > 0)
                .then(|| self.pace.seconds_per_step * total.saturating_sub(done) as f64)
        } else {
            let rate = (done - start_done) as f64 / (time - start_time);
            (total > 0 && rate > 0.0).then(|| total.saturating_sub(done) as f64 / rate)
        };
    }

    fn advance(&mut self, step: &Step, time: f64) {
        let pace = &mut self.pace;
        pace.steps_seen += 1;
        pace.seconds_per_step += (step.seconds_per_step - pace.seconds_per_step)
            / pace.steps_seen.min(PACE_WINDOW) as f64;
        self.progress.loss = step.loss;
        self.progress.speed = step.speed;
        self.progress.temperature = step.temperature;
        self.progress.skipped_steps = step.skipped_steps;
        self.enter(Phase::Train, step.step, self.progress.total_steps, time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_at_work_leaves_out_stops_and_the_wait_after_a_crash() {
        let events = [
            ("started", 100.0),
            ("stopped", 110.0),
            ("started", 500.0),
            ("checkpoint", 503.0),
            ("started", 900.0),
            ("finished", 902.0),
        ];
        let mut state = RunState::default();
        for (event, time) in events {
            let record = serde_json::json!({"event": event, "time": time, "step": 1, "pid": 1});
            state.apply(serde_json::from_value(record).unwrap());
        }
        assert_eq!(state.seconds_at_work, 15.0);
    }
}
