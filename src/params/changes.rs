//! Compares the parameters of jobs, and decides which of them may change when a run resumes.

use serde_json::Value;

use super::{Field, Params, fields, plain};
use crate::msg;
use crate::util::i18n::Message;

/// These divide the rows of a step among processes and batches.
const STEP_LAYOUT: [&str; 4] =
    ["num_processes", "split_batches", "train_batch_size", "gradient_accumulate_step"];

impl Params {
    /// Refuses to resume a run under parameters that would change its result. A language model's loss does
    /// not depend on how a step's rows are divided, so it may resume on another number of processes.
    pub fn check_resumes(&self, earlier: &Params, may_change_length: bool) -> Result<(), Message> {
        let redivides = self.job.task.is_language_model()
            && self.device.num_processes != earlier.device.num_processes;
        let changes = self.differences(earlier, |field| {
            !(field.may_change_on_resume
                || (may_change_length && field.is_length())
                || (redivides && STEP_LAYOUT.contains(&&*field.name)))
        });
        let [now, then] = [self, earlier].map(|params| params.rows_per_step(usize::MAX));
        if !changes.is_empty() {
            Err(msg!("resume-settings-changed", changes = changes))
        } else if now != then {
            Err(msg!(
                "resume-step-rows-changed",
                now = now,
                then = then,
                count = self.device.num_processes
            ))
        } else {
            Ok(())
        }
    }

    /// Returns the parameters that have an effect in several of the jobs and differ among them.
    pub fn differing<'a>(jobs: impl Iterator<Item = &'a Params>) -> Vec<&'static Field> {
        let jobs = Vec::from_iter(jobs.map(Params::values));
        let differs = |field: &&Field| {
            let mut values =
                jobs.iter().filter(|job| field.applies(job)).map(|job| &job[&field.name]);
            field.name != "name"
                && values.next().is_some_and(|first| values.any(|other| other != first))
        };
        fields().iter().filter(differs).collect()
    }

    /// Words the old and the new value of each of the chosen parameters that differs and has an effect.
    pub fn differences(&self, earlier: &Params, chosen: impl Fn(&Field) -> bool) -> Vec<Message> {
        let (old, new) = (earlier.values(), self.values());
        let show = |value: &Value| {
            if value.is_null() {
                "–".to_owned()
            } else {
                crate::util::i18n::excerpt(&plain(value))
            }
        };
        fields()
            .iter()
            .filter(|field| {
                chosen(field) && field.applies(&new) && old[&field.name] != new[&field.name]
            })
            .map(|field| {
                let name = &field.name;
                msg!("setting-change", name = name, old = show(&old[name]), new = show(&new[name]))
            })
            .collect()
    }
}
