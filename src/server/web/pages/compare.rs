//! Serves the page that compares jobs: those of a sweep, or any that were ticked in the list.

use askama::Template;
use axum::extract::{Path, State};
use axum::response::{Redirect, Response};
use nibble::msg;
use nibble::params::{Field, Params};

use super::PageContext;
use super::chart::{Charts, id_list};
use super::job_view::JobView;
use super::tradeoff_plot::TradeoffPlot;
use crate::accounts::Principal;
use crate::curves::JOBS_KEPT;
use crate::queue::format_ids;
use crate::store::{Job, JobId, Status, Sweep, SweepId};
use crate::tradeoff::{MAX_TOLERANCE, Tradeoff, first_scored, point};
use crate::web::api::listing::chosen_jobs;
use crate::web::api::sweeps::tolerance;
use crate::web::{ApiError, Shared};
use crate::wording;

/// The stylesheet defines this many `line-N` colours.
pub const COLOURS: usize = 8;

#[derive(Template)]
#[template(path = "compare.html")]
struct ComparePage<'a> {
    page: &'a PageContext,
    title: String,
    sweep: Option<SweepId>,
    is_ladder: bool,
    /// This many of the sweep's jobs have been deleted.
    deleted: usize,
    views: Vec<JobView>,
    /// The jobs' ids, joined with commas as in `1,2,3`.
    id_list: String,
    /// The parameters that differ between the jobs. A ladder shows its bit widths in place of the
    /// quantization parameters.
    columns: Vec<&'static Field>,
    tradeoff: Tradeoff,
    plot: Option<TradeoffPlot>,
    charts: Charts,
}

impl<'a> ComparePage<'a> {
    fn new(
        page: &'a PageContext,
        jobs: Vec<Job>,
        sweep: Option<(SweepId, bool)>,
    ) -> Result<ComparePage<'a>, ApiError> {
        let all = Vec::from_iter(&jobs);
        let is_ladder = sweep.is_some_and(|(_, is_ladder)| is_ladder);
        let tradeoff = Tradeoff::among(&all, tolerance(page.uri.query())?);
        let mut columns = Params::differing(jobs.iter().map(|job| &job.params));
        let is_of_rung = |field: &Field| {
            ["quantization", "qat"].contains(&field.group) || field.name == "init_from"
        };
        columns.retain(|field| !is_ladder || !is_of_rung(field));
        let charts = Charts::of(&all, page);
        let id_list = id_list(&all);
        let views = Vec::from_iter(jobs.into_iter().map(|job| JobView { job, lang: page.lang }));
        let label = |view: &JobView| match view.job.params.quantization.quant_bits {
            _ if !is_ladder => format!("#{}", view.job.id),
            0 => page.t("job-unquantized"),
            bits => format!("{bits} bit"),
        };
        let title = match sweep {
            Some((id, true)) => msg!("ladder-heading", id = id as u64),
            Some((id, false)) => msg!("sweep-link", id = id as u64),
            None => msg!("compare-title"),
        };
        let labelled = Vec::from_iter(views.iter().map(|view| (view, label(view))));
        let plot = TradeoffPlot::of(&labelled, &tradeoff, page.t("tradeoff-title"));
        Ok(ComparePage {
            page,
            title: page.say(&title),
            sweep: sweep.map(|(id, _)| id),
            is_ladder,
            deleted: 0,
            id_list,
            columns,
            tradeoff,
            plot,
            charts,
            views,
        })
    }

    fn is_active(&self) -> bool {
        self.views.iter().any(|view| view.job.status.is_active())
    }

    /// Whether any job has measured its KL divergence from the float model.
    fn has_divergence(&self) -> bool {
        self.views.iter().any(|view| view.score("kl").is_some())
    }

    /// Returns the export format that holds a job's weights as they were trained, if there is one.
    fn trained_format(&self, view: &JobView) -> Option<String> {
        let settings = &view.job.params.quantization;
        view.job.params.trains_shipped_weights().then(|| settings.quant_format.to_string())
    }

    fn quality_label(&self) -> String {
        wording::metric(self.tradeoff.metric, self.page.lang)
    }

    fn tolerance_label(&self) -> String {
        self.page.say(&match nibble::metrics::lower_is_better(self.tradeoff.metric) {
            true => msg!("tradeoff-tolerance-rise", metric = self.quality_label()),
            false => msg!("tradeoff-tolerance-fall", metric = self.quality_label()),
        })
    }

    /// Says what the advice does not cover: the jobs that are left out, and a missing float reference.
    fn caveats(&self) -> Vec<String> {
        let Tradeoff { unscored, incomparable, reference, .. } = &self.tradeoff;
        let jobs = Vec::from_iter(self.views.iter().map(|view| &view.job));
        let Some(reference) = jobs.iter().find(|job| Some(job.id) == *reference) else {
            return Vec::new();
        };
        let first = first_scored(&jobs).unwrap_or(reference).id as u64;
        let has_ended =
            |id: &JobId| jobs.iter().any(|job| job.id == *id && !job.status.is_active());
        let ended = Vec::from_iter(unscored.iter().copied().filter(has_ended));
        let lacks_float = self.is_ladder && reference.params.quantization.quant_bits > 0;
        let caveats = [
            (!incomparable.is_empty()).then(|| {
                msg!("tradeoff-left-out", jobs = format_ids(incomparable.clone()), first = first)
            }),
            (!ended.is_empty()).then(|| msg!("tradeoff-without-result", jobs = format_ids(ended))),
            (self.deleted > 0).then(|| msg!("tradeoff-deleted", count = self.deleted)),
            lacks_float.then(|| msg!("tradeoff-no-float", job = reference.id as u64)),
        ];
        caveats.iter().flatten().map(|caveat| self.page.say(caveat)).collect()
    }

    /// Whether the advice rests on every job, with nothing left out or still to come.
    fn is_conclusive(&self) -> bool {
        self.views.len() > 1 && !self.is_active() && self.caveats().is_empty()
    }

    fn chart_limit_notice(&self) -> String {
        self.page.say(&msg!("compare-first-drawn", count = JOBS_KEPT))
    }

    fn setting(&self, view: &JobView, field: &Field) -> String {
        let values = view.job.params.values();
        Some(field.words(&values[&field.name], self.page.lang))
            .filter(|value| field.applies(&values) && !value.is_empty())
            .unwrap_or_else(|| "–".into())
    }

    /// Returns the recommended job, and a sentence on its size and quality against the reference.
    fn verdict(&self) -> Option<(&JobView, String)> {
        let find = |id| self.views.iter().find(|view| Some(view.job.id) == id);
        let choice = find(self.tradeoff.choice)?;
        let reference = find(self.tradeoff.reference)?;
        let metric = self.tradeoff.metric;
        let name = |view: &JobView| match view.job.params.quantization.quant_bits {
            _ if !self.is_ladder => format!("#{}", view.job.id),
            0 => self.page.t("tradeoff-float"),
            _ => view.quantization(),
        };
        let ratio = point(&reference.job, metric)?.0 as f64 / point(&choice.job, metric)?.0 as f64;
        let Tradeoff { unscored, incomparable, .. } = &self.tradeoff;
        let is_alone = self.views.len() - unscored.len() - incomparable.len() == 1;
        let message = match choice.job.id == reference.job.id {
            true if is_alone => msg!(
                "tradeoff-only-one",
                name = name(choice),
                quality = self.quality_label(),
                score = choice.score(metric)?
            ),
            true => msg!(
                "tradeoff-none-smaller",
                name = name(choice),
                quality = self.quality_label(),
                score = choice.score(metric)?
            ),
            false => msg!(
                "tradeoff-choice",
                name = name(choice),
                size = choice.size()?,
                ratio = format!("{ratio:.1}"),
                reference = name(reference),
                quality = self.quality_label(),
                score = choice.score(metric)?,
                best = reference.score(metric)?,
            ),
        };
        Some((choice, self.page.say(&message)))
    }
}

pub async fn show(State(app): State<Shared>, page: PageContext) -> Result<Response, ApiError> {
    let jobs = app.queue.jobs(&chosen_jobs(page.uri.query()).map_err(ApiError::at)?).await?;
    Ok(page.render(&ComparePage::new(&page, jobs, None)?))
}

pub async fn show_sweep(
    State(app): State<Shared>,
    page: PageContext,
    Path(id): Path<SweepId>,
) -> Result<Response, ApiError> {
    let Sweep { id, is_ladder, jobs, deleted } = app.queue.sweep(id).await?;
    Ok(page
        .render(&ComparePage { deleted, ..ComparePage::new(&page, jobs, Some((id, is_ladder)))? }))
}

pub async fn stop_sweep(
    State(app): State<Shared>,
    principal: Principal,
    Path(id): Path<SweepId>,
) -> Result<Redirect, ApiError> {
    app.queue.stop_sweep(id, &principal).await?;
    Ok(Redirect::to(&format!("/sweeps/{id}")))
}
