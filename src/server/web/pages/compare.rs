//! Serves the page that compares jobs: those of a sweep, or any that were ticked in the list.

use askama::Template;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::{Field, Params, plain};
use nibble::util::i18n::list;

use super::PageContext;
use super::chart::{Charts, id_list};
use super::job_view::JobView;
use super::tradeoff_plot::TradeoffPlot;
use crate::accounts::Principal;
use crate::curves::JOBS_KEPT;
use crate::store::{Job, Status, Sweep, SweepId};
use crate::tradeoff::{MAX_TOLERANCE, Tradeoff, is_comparable, point};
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

    /// Returns the export format that holds a job's weights as they were trained, if there is one
    /// and the viewer may export the job.
    fn trained_format(&self, view: &JobView) -> Option<String> {
        let settings = &view.job.params.quantization;
        let is_offered =
            view.job.params.trains_shipped_weights() && self.page.may_change(&view.job.owner_id);
        is_offered.then(|| settings.quant_format.to_string())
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

    /// Names the finished jobs that cannot be compared with the first, if there are any.
    fn incomparable_notice(&self) -> Option<String> {
        let others = self.views.iter().filter(|view| {
            view.job.summary.is_some() && !is_comparable(&view.job, &self.views[0].job)
        });
        let jobs = list(others.map(|view| format!("#{}", view.job.id)));
        (!jobs.is_empty()).then(|| {
            self.page.say(&msg!(
                "tradeoff-left-out",
                jobs = jobs,
                first = self.views[0].job.id as u64
            ))
        })
    }

    fn chart_limit_notice(&self) -> String {
        self.page.say(&msg!("compare-first-drawn", count = JOBS_KEPT))
    }

    fn setting(&self, view: &JobView, field: &Field) -> String {
        let values = view.job.params.values();
        Some(plain(&values[&field.name]))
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
        let message = match choice.job.id == reference.job.id {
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

    fn respond(&self) -> Response {
        // Once all jobs have ended, htmx reloads the page, and the new page does not poll.
        if self.page.is_poll && !self.is_active() {
            [("hx-refresh", "true")].into_response()
        } else {
            self.page.render(self)
        }
    }
}

pub async fn show(State(app): State<Shared>, page: PageContext) -> Result<Response, ApiError> {
    let jobs = app.queue.jobs(&chosen_jobs(page.uri.query()).map_err(ApiError::at)?).await?;
    Ok(ComparePage::new(&page, jobs, None)?.respond())
}

pub async fn show_sweep(
    State(app): State<Shared>,
    page: PageContext,
    Path(id): Path<SweepId>,
) -> Result<Response, ApiError> {
    let Sweep { id, is_ladder, jobs } = app.queue.sweep(id).await?;
    Ok(ComparePage::new(&page, jobs, Some((id, is_ladder)))?.respond())
}

pub async fn stop_sweep(
    State(app): State<Shared>,
    principal: Principal,
    Path(id): Path<SweepId>,
) -> Result<Redirect, ApiError> {
    app.queue.stop_sweep(id, &principal).await?;
    Ok(Redirect::to(&format!("/sweeps/{id}")))
}
