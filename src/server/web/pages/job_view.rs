//! Puts a job into words, for its own page and for the lists.

use nibble::msg;
use nibble::params::{self, GROUPS, ReplyMetric, Split, Task, last_component, plain};
use nibble::protocol::{Metrics, Outcome};
use nibble::util::i18n::Lang;

use crate::backends::{self, Remote, RemoteStatus};
use crate::queue::{format_ids, missing_inputs};
use crate::store::{Job, JobId, Status, SweepId};
use crate::tradeoff::metric_of;
use crate::wording;

pub struct JobView {
    pub job: Job,
    pub lang: Lang,
}

pub struct Setting {
    pub label: String,
    pub name: &'static str,
    pub value: String,
    pub changed: bool,
}

fn before_and_after(
    before: &Option<Metrics>,
    after: &Option<Metrics>,
    metric: &str,
) -> Option<String> {
    let figures: Vec<String> = [before, after]
        .into_iter()
        .flatten()
        .filter_map(|all| all.get(metric))
        .map(|&value| wording::score(metric, value))
        .collect();
    (!figures.is_empty()).then(|| figures.join(" → "))
}

/// Names a metric. The accuracy of a language model counts tokens, not answers.
pub fn metric_label(task: Task, name: &str, lang: Lang) -> String {
    match name {
        "accuracy" if task.is_causal() => lang.text("figure-valid-accuracy"),
        _ => wording::metric(name, lang),
    }
}

/// Returns the metrics besides the loss that the job's validation has given, each with its label.
pub fn validated_metrics(job: &Job, lang: Lang) -> Vec<(String, String)> {
    let task = job.params.job.task;
    let is_known = |name: &String| {
        [&job.state.eval_before, &job.state.eval]
            .into_iter()
            .flatten()
            .any(|all| all.contains_key(name))
    };
    let of_replies = job.params.evaluation.reply_metrics();
    let names = of_replies
        .iter()
        .map(ReplyMetric::to_string)
        .chain(task.spec().metrics.iter().map(|&name| name.to_owned()))
        .chain(job.params.reward_metrics());
    names.filter(is_known).map(|name| (name.clone(), metric_label(task, &name, lang))).collect()
}

impl JobView {
    pub fn title(&self) -> &str {
        self.job.params.job.name.as_deref().unwrap_or(self.model())
    }

    fn model(&self) -> &str {
        last_component(&self.job.params.job.model)
    }

    /// Names the data, and the model where the title does not give it.
    pub fn subtitle(&self) -> String {
        let data = self.job.params.data.data_path.names();
        if self.job.params.job.name.is_some() {
            format!("{} · {data}", self.model())
        } else {
            data
        }
    }

    pub fn status(&self) -> String {
        match self.remote().filter(|_| self.waits_remotely()) {
            Some(remote) => self.lang.text(remote.labels().waiting),
            None => self.job.status.label(self.lang),
        }
    }

    /// Whether the job has left Nibble's queue, and its remote backend has yet to start it.
    fn waits_remotely(&self) -> bool {
        let is_handed_over = self.job.status == Status::Running && self.remote().is_some();
        let has_no_trainer = self.job.state.progress.phase.is_none();
        is_handed_over && self.remote_status().map_or(has_no_trainer, |status| status.is_waiting)
    }

    /// Returns the status as the pages show it, where a job that waits on a cluster counts as queued.
    pub fn shown_status(&self) -> Status {
        if self.waits_remotely() { Status::Queued } else { self.job.status }
    }

    fn remote(&self) -> Option<&'static dyn Remote> {
        backends::of(self.job.params.job.backend).remote()
    }

    fn remote_status(&self) -> Option<RemoteStatus> {
        self.remote()?.status(&self.job)
    }

    /// Returns the pool and the id of a job on a remote backend, each with its label's key.
    fn remote_figures(&self) -> Vec<(&'static str, Option<String>)> {
        let Some(labels) = self.remote().map(|remote| remote.labels()) else { return Vec::new() };
        vec![
            (labels.pool, self.rented_machine().or(self.job.params.job.pool().map(str::to_owned))),
            (labels.remote_id, self.remote_status().and_then(|status| status.id)),
        ]
    }

    fn rented_machine(&self) -> Option<String> {
        let (provider, machine) = self.job.params.job.rented_machine()?;
        Some(format!("{machine} · {}", provider.spec().title))
    }

    /// Returns the question before a button that would rent another machine for a job at rest.
    pub fn billing_question(&self) -> Option<String> {
        let machine = self.rented_machine().filter(|_| !self.job.status.is_active())?;
        Some(msg!("billing-again", machine = machine).render(self.lang))
    }

    pub fn quantization(&self) -> String {
        let settings = &self.job.params.quantization;
        match settings.quant_method {
            Some(method) => format!("{} bit · {method}", settings.quant_bits),
            None => self.lang.text("job-unquantized"),
        }
    }

    pub fn sweep(&self) -> Option<(SweepId, String)> {
        self.job.sweep_id.map(|id| (id, msg!("sweep-link", id = id as u64).render(self.lang)))
    }

    /// Whether the job has a result or a checkpoint.
    pub fn has_model(&self) -> bool {
        self.job.status == Status::Succeeded || self.job.state.checkpoint_step.is_some()
    }

    /// Returns the paths and names of the pages of a job that has a model.
    pub fn tabs(&self) -> [(String, String); 5] {
        let tabs = [
            ("", "job-overview"),
            ("/playground", "playground-title"),
            ("/evaluations", "evaluations-title"),
            ("/exports", "exports-title"),
            ("/pushes", "pushes-title"),
        ];
        tabs.map(|(path, key)| (format!("/jobs/{}{path}", self.job.id), self.lang.text(key)))
    }

    pub fn speed(&self) -> Option<String> {
        let speed = self
            .job
            .summary
            .as_ref()
            .map_or(self.job.state.progress.speed, |summary| summary.speed);
        let rate = |rate: f64| {
            if rate < 10.0 { format!("{rate:.1}") } else { wording::count(rate.round() as u64) }
        };
        let of_samples = |speed| match self.is_vision() {
            true => msg!("figure-images", rate = rate(speed)),
            false => msg!("figure-rows", rate = rate(speed)),
        };
        let images = speed.samples_per_second.map(|speed| of_samples(speed).render(self.lang));
        speed.tokens_per_second.map(|speed| format!("{} token/s", rate(speed))).or(images)
    }

    pub fn memory(&self) -> Option<String> {
        self.job.summary.as_ref().map(|summary| wording::bytes(summary.peak_memory_mib << 20))
    }

    pub fn size(&self) -> Option<String> {
        self.job.summary.as_ref().map(|summary| wording::bytes(summary.model_bytes))
    }

    /// Returns a metric of the job's final evaluation.
    pub fn score(&self, metric: &str) -> Option<String> {
        before_and_after(&None, &self.job.summary.as_ref()?.eval, metric)
    }

    pub fn created(&self) -> String {
        wording::ago(self.job.created_at, self.lang)
    }

    pub fn disk(&self) -> Option<String> {
        self.job.disk_bytes.filter(|&bytes| bytes > 0).map(wording::bytes)
    }

    /// Returns the label of the job's clean-up button, if that would free anything.
    pub fn clean_up(&self) -> Option<String> {
        let spare = self.job.spare_bytes.filter(|&bytes| bytes > 0)?;
        Some(msg!("storage-free", size = wording::bytes(spare)).render(self.lang))
    }

    /// Returns the question before the job is deleted, which names the jobs that have used its result.
    pub fn delete_question(&self, users: &[JobId]) -> String {
        match users {
            [] => self.lang.text("job-delete-confirm"),
            _ => {
                msg!("job-delete-used-confirm", jobs = format_ids(users.to_vec())).render(self.lang)
            }
        }
    }

    pub fn webhook(&self) -> Option<String> {
        let webhook = self.job.webhook.as_ref()?;
        let origin = nibble::io::allowed_urls::origin(&webhook.url);
        let message = match (webhook.failure.clone(), webhook.due_at) {
            (Some(reason), Some(_)) => msg!("webhook-retrying", origin = origin, reason = reason),
            (Some(reason), None) => msg!("webhook-given-up", origin = origin, reason = reason),
            (None, _) if webhook.is_delivered => msg!("webhook-delivered", origin = origin),
            (None, _) => msg!("webhook-pending", origin = origin),
        };
        Some(message.render(self.lang))
    }

    /// Says what is happening to the job, or what last did.
    pub fn activity(&self) -> String {
        let Job { status, state, waiting, started_at, finished_at, .. } = &self.job;
        if matches!(status, Status::Running | Status::Stopping)
            && let Some(message) = self.remote_status().and_then(|remote| remote.message)
        {
            return message.render(self.lang);
        }
        let message = match (status, state.checkpoint_step) {
            (Status::Running, _) if state.progress.phase.is_some() => {
                return wording::activity(&state.progress, self.lang).join(" · ");
            }
            (Status::Running, _) if state.outcome == Some(Outcome::Finished) => msg!("phase-save"),
            (Status::Running, _) => msg!("phase-start"),
            (Status::Queued, _) => {
                let (place, reason) = waiting.clone().unwrap_or((1, msg!("waits-to-start")));
                msg!("job-waiting", place = place, reason = reason)
            }
            (Status::Stopping, _) => msg!("job-stopping"),
            (Status::Succeeded, _) => {
                // A job of the first release has only the times of its start and its end.
                let elapsed = finished_at.zip(*started_at).map_or(0, |(end, start)| end - start);
                let seconds = Some(state.seconds_at_work).filter(|&seconds| seconds > 0.0);
                msg!(
                    "job-took",
                    time = wording::duration(seconds.unwrap_or(elapsed as f64), self.lang)
                )
            }
            (Status::Stopped | Status::Failed, Some(step)) => {
                msg!("job-has-checkpoint", step = step)
            }
            (Status::Stopped | Status::Failed, None) => msg!("job-has-no-checkpoint"),
        };
        message.render(self.lang)
    }

    /// Returns the progress bar's done and total: steps once they are known, and before that the
    /// phase's own units.
    pub fn bar(&self) -> (u64, u64) {
        let progress = &self.job.state.progress;
        match progress.total_steps {
            0 => (progress.phase_done, progress.phase_total),
            steps => (progress.step, steps),
        }
    }

    /// Returns a validation metric as `before → after`, as far as those are known.
    pub fn validation(&self, metric: &str) -> Option<String> {
        // GRPO's validation loss is only its reward with the other sign.
        if metric == "loss" && self.job.params.job.task.samples_replies() {
            return None;
        }
        match self.job.summary.as_ref().filter(|summary| summary.eval_split == Some(Split::Val)) {
            Some(summary) => before_and_after(&summary.eval_before, &summary.eval, metric),
            None => before_and_after(&self.job.state.eval_before, &self.job.state.eval, metric),
        }
    }

    /// Returns the label and the main metric of the final evaluation, if that scored another split
    /// than the validation split.
    fn other_split(&self) -> Option<(String, String)> {
        let summary = self.job.summary.as_ref()?;
        let split = summary.eval_split.filter(|&split| split != Split::Val)?;
        let metric = metric_of(&self.job);
        let label = msg!(
            "figure-split",
            split = split.to_string(),
            metric = wording::metric(metric, self.lang)
        );
        Some((
            label.render(self.lang),
            before_and_after(&summary.eval_before, &summary.eval, metric)?,
        ))
    }

    /// Returns the figures known so far, each with its label.
    pub fn figures(&self) -> Vec<(String, String)> {
        let Job { state, summary, params, .. } = &self.job;
        let progress = &state.progress;
        let summary = summary.as_ref();
        let first = [
            (
                "figure-steps",
                (progress.total_steps > 0).then(|| {
                    format!(
                        "{} / {}",
                        summary.map_or(progress.step, |summary| summary.steps),
                        progress.total_steps
                    )
                }),
            ),
            ("figure-loss", progress.loss.map(|loss| format!("{loss:.4}"))),
            ("figure-valid-loss", self.validation("loss")),
        ];
        let execution = [
            ("figure-speed", self.speed()),
            ("figure-temperature", self.temperature()),
            ("figure-device", progress.device.clone()),
            ("figure-precision", progress.precision.map(|dtype| dtype.to_string())),
            (
                "param-num_processes",
                Some(params.device.num_processes)
                    .filter(|&count| count > 1)
                    .map(|count| count.to_string()),
            ),
        ];
        let footprint = [
            ("figure-memory", self.memory()),
            ("figure-size", self.size()),
            ("figure-against-float", self.against_float()),
            ("figure-disk", self.disk()),
            (
                "figure-skipped",
                (progress.skipped_steps > 0).then(|| progress.skipped_steps.to_string()),
            ),
        ];
        let labelled = |(key, value): (&str, Option<String>)| Some((self.lang.text(key), value?));
        let metrics = self
            .metrics()
            .into_iter()
            .filter_map(|(name, label)| Some((label, self.validation(&name)?)));
        let others = execution.into_iter().chain(self.remote_figures()).chain(footprint);
        let first = first.into_iter().filter_map(labelled);
        first.chain(metrics).chain(others.filter_map(labelled)).chain(self.other_split()).collect()
    }

    fn metrics(&self) -> Vec<(String, String)> {
        validated_metrics(&self.job, self.lang)
    }

    pub fn writes_text(&self) -> bool {
        self.job.params.job.task.writes_text()
    }

    pub fn is_vision(&self) -> bool {
        self.job.params.job.task.is_vision()
    }

    fn temperature(&self) -> Option<String> {
        let progress = &self.job.state.progress;
        let shown = || {
            progress
                .temperature
                .map_or_else(|| self.lang.text("schedule-hard"), |value| format!("{value:.2}"))
        };
        // A language model has no temperature while its adapter is tuned, and is not hard then.
        let is_searching =
            self.job.params.trains_whole_model_with_slb() || progress.temperature.is_some();
        (is_searching && progress.step > 0 && self.job.summary.is_none()).then(shown)
    }

    fn against_float(&self) -> Option<String> {
        let summary = self.job.summary.as_ref()?;
        let (float, ratio) = summary
            .float_bytes
            .map(|bytes| (wording::bytes(bytes), bytes as f64 / summary.model_bytes as f64))?;
        Some(msg!("figure-smaller", ratio = format!("{ratio:.1}"), float = float).render(self.lang))
    }

    pub fn warnings(&self) -> Vec<String> {
        // A job that is yet to run may name a result that is yet to be made.
        let missing = missing_inputs(&self.job.params).filter(|_| !self.job.status.is_active());
        let missing = missing.map(|(name, path)| msg!("job-input-gone", name = name, path = path));
        let own = self.job.current_warnings().into_iter().map(|(_, message)| message.clone());
        missing.chain(own).map(|message| message.render(self.lang)).collect()
    }

    /// Returns the parameters that are set and have an effect, by group.
    pub fn settings(&self) -> Vec<(String, Vec<Setting>)> {
        let values = self.job.params.values();
        let defaults = params::defaults_for(&self.job.params);
        let of_group = |group: &&str| {
            let fields = params::fields()
                .iter()
                .filter(|field| field.group == *group && !field.scripts_only);
            let settings = fields
                .filter(|field| field.applies(&values) && !values[&field.name].is_null())
                .map(|field| Setting {
                    label: field.label(self.lang),
                    name: &field.name,
                    value: field.words(&values[&field.name], self.lang),
                    changed: plain(&values[&field.name])
                        != plain(defaults.get(&field.name).unwrap_or(&field.default)),
                });
            (self.lang.text(&format!("group-{group}")), settings.collect::<Vec<_>>())
        };
        GROUPS.iter().map(of_group).filter(|(_, settings)| !settings.is_empty()).collect()
    }
}
