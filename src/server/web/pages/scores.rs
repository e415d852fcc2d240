//! Renders an evaluation: its metrics by validation set, and its generated replies.

use std::collections::BTreeSet;

use askama::Template;
use nibble::metrics::set_and_metric;
use nibble::msg;
use nibble::params::{Split, Task};
use nibble::protocol::{ComparedReply, Metrics, RunFolder, ShownReply};
use nibble::util::i18n::Lang;

use super::job_view::metric_label;
use crate::store::Job;
use crate::wording;

const REPLIES_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "scores.html")]
pub struct ScoreTable {
    lang: Lang,
    headings: Vec<String>,
    /// Each row has its set's name, and `before → after` for each metric.
    rows: Vec<(String, Vec<String>)>,
}

impl ScoreTable {
    pub fn new(
        task: Task,
        before: Option<&Metrics>,
        after: Option<&Metrics>,
        lang: Lang,
    ) -> ScoreTable {
        let both = || before.into_iter().chain(after);
        let names = both().flat_map(Metrics::keys).map(|name| set_and_metric(name));
        let (sets, metrics): (BTreeSet<_>, BTreeSet<_>) =
            names.filter(|(_, metric)| *metric != "targets").unzip();
        let row = |set: Option<&str>| {
            let cell = |metric: &&str| {
                let name = set.map_or((*metric).to_owned(), |set| format!("{set}/{metric}"));
                let values = both().filter_map(|all| all.get(&name));
                Vec::from_iter(values.map(|&value| wording::score(metric, value))).join(" → ")
            };
            (set.map_or(lang.text("scores-all"), str::to_owned), metrics.iter().map(cell).collect())
        };
        ScoreTable {
            lang,
            headings: metrics.iter().map(|metric| metric_label(task, metric, lang)).collect(),
            rows: sets.into_iter().map(row).collect(),
        }
    }

    /// Returns the table of a job's validation, if that has several sets.
    pub fn of_job(job: &Job, lang: Lang) -> Option<ScoreTable> {
        let (before, after) =
            match job.summary.as_ref().filter(|own| own.eval_split == Some(Split::Val)) {
                Some(summary) => (&summary.eval_before, &summary.eval),
                None => (&job.state.eval_before, &job.state.eval),
            };
        Some(ScoreTable::new(job.params.job.task, before.as_ref(), after.as_ref(), lang))
            .filter(|own| own.rows.len() > 1)
    }
}

#[derive(Template)]
#[template(path = "replies.html")]
pub struct ReplyTable {
    lang: Lang,
    /// This changes with the replies, so that a live page replaces the table only then.
    id: String,
    lead: String,
    has_before: bool,
    rows: Vec<ComparedReply>,
}

impl ReplyTable {
    pub fn new(
        id: String,
        step: u64,
        mut rows: Vec<ComparedReply>,
        lang: Lang,
    ) -> Option<ReplyTable> {
        let all = rows.len();
        rows.truncate(REPLIES_SHOWN);
        let lead = msg!("replies-lead", step = step, shown = rows.len(), rows = all).render(lang);
        Some(ReplyTable { lang, id, lead, has_before: rows.first()?.before.is_some(), rows })
    }

    /// Returns the table of the job's result, or until then of its latest validation.
    pub fn of_job(job: &Job, folder: &RunFolder, lang: Lang) -> Option<ReplyTable> {
        let (split, step) = match &job.summary {
            Some(summary) => (summary.eval_split?, summary.best_step.unwrap_or(summary.steps)),
            None => (Split::Val, job.state.eval_step.unwrap_or(0)),
        };
        let before = folder.read_replies(split, 0).filter(|_| step > 0).unwrap_or_default();
        let rows = ComparedReply::table(
            before,
            folder.read_replies(split, step)?,
            &job.params.evaluation.reply_metrics(),
        );
        ReplyTable::new(format!("replies-{split}-{step}"), step, rows, lang)
    }

    fn remarks(&self, reply: &ShownReply) -> String {
        let scores = reply.scores.iter().map(|(name, &value)| {
            format!("{} {}", wording::metric(name, self.lang), wording::score(name, value))
        });
        let cut = (reply.finish_reason == "length").then(|| self.lang.text("reply-cut"));
        Vec::from_iter(scores.chain(cut)).join(" · ")
    }
}
