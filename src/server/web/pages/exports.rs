//! Serves the page that starts a job's exports and lists the running and finished ones.

use std::collections::BTreeMap;

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::{ExportFormat, GgufType};
use nibble::protocol::{ExportRequest, LossCheck, MergeInto, typed};

use super::PageContext;
use super::checkpoints::ModelChoice;
use super::job::back_to;
use super::job_view::JobView;
use crate::queue::WorkState;
use crate::store::Job;
use crate::web::api::exports::{ExportBody, request};
use crate::web::api::listing::checkpoint;
use crate::web::{ApiError, Shared, form_values};
use crate::wording;

#[derive(Template)]
#[template(path = "exports.html")]
struct ExportsPage<'a> {
    page: &'a PageContext,
    view: JobView,
    model: ModelChoice<'a>,
    /// The formats that the job can be exported to, each with the options that apply to it.
    formats: Vec<ExportRequest>,
    entries: BTreeMap<String, Entry>,
}

enum Entry {
    Active(String),
    Failed(String),
    Done(ExportBody),
}

impl ExportsPage<'_> {
    fn is_active(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry, Entry::Active(_)))
    }

    fn wording(&self, offer: &ExportRequest) -> (String, String) {
        let key = format!("format-of-export-{}", typed(offer.format));
        (self.page.t(&key), self.page.lang.attribute(&key, "help").unwrap_or_default())
    }

    /// Returns each GGUF type's value and label. The type that the run was trained in comes first.
    fn gguf_types(&self) -> Vec<(String, String)> {
        let name = |gguf_type| typed(gguf_type).to_uppercase();
        let trained = self.view.job.params.gguf_type();
        let as_trained = trained.map(|gguf_type| {
            let label = msg!("exports-as-trained", name = name(gguf_type));
            (typed(GgufType::Trained), self.page.say(&label))
        });
        let others = ExportRequest::other_gguf_types(&self.view.job.params).into_iter();
        as_trained.into_iter().chain(others.map(|own| (typed(own), name(own)))).collect()
    }

    /// Says which base `merge_into=best` has chosen.
    fn chosen_base(&self, export: &ExportBody) -> Option<String> {
        let key = match export.made.merged_into? {
            MergeInto::Original => "exports-merged-into-original",
            MergeInto::Dequantized | MergeInto::Best => "exports-merged-into-dequantized",
        };
        (export.made.request.merge_into == Some(MergeInto::Best)).then(|| self.page.t(key))
    }

    fn widths(&self) -> Vec<u8> {
        ExportRequest::widths(&self.view.job.params)
    }

    fn check(&self, &LossCheck { rows, loss, run_loss, base_loss }: &LossCheck) -> String {
        let score = |value| wording::score("loss", value);
        let (loss, run_loss) = (score(loss), score(run_loss));
        self.page.say(&match base_loss.map(score) {
            Some(base_loss) => msg!(
                "exports-check-with-base",
                rows = rows,
                loss = loss,
                run_loss = run_loss,
                base_loss = base_loss
            ),
            None => msg!("exports-check", rows = rows, loss = loss, run_loss = run_loss),
        })
    }
}

/// Says what background work is doing, or why it has failed.
pub(super) fn activity(state: &WorkState, page: &PageContext) -> Result<String, String> {
    match state {
        WorkState::Waiting => Ok(page.t("exports-waiting")),
        WorkState::Working(progress) if progress.phase.is_some() => {
            Ok(wording::activity(progress, page.lang).join(" · "))
        }
        WorkState::Working(_) => Ok(page.t("phase-start")),
        WorkState::Done => Ok(page.t("phase-save")),
        WorkState::Failed(message) => Err(page.say(message)),
    }
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    job: Job,
) -> Result<Response, ApiError> {
    let Some(model) = ModelChoice::of(&app, &page, &job).await? else {
        return Ok(back_to(&job).into_response());
    };
    // The states are read first, since an export is stored before it counts as ended.
    let unfinished =
        app.queue.background.unfinished_in(&app.queue.folder(job.id).exports()).into_iter();
    let unfinished = unfinished.map(|(name, state)| {
        (name, activity(&state, &page).map_or_else(Entry::Failed, Entry::Active))
    });
    let made = app.queue.exports(job.id).into_iter();
    let made = made
        .map(|(name, export)| (name, Entry::Done(ExportBody::of(&app, job.id, export, page.lang))));
    let offer = |format| ExportRequest::of(format).settle(&job.params).ok();
    let exports = ExportsPage {
        page: &page,
        model,
        formats: ExportFormat::all_for(&job.params).into_iter().filter_map(offer).collect(),
        entries: unfinished.chain(made).collect(),
        view: JobView { job, lang: page.lang },
    };
    // Once no export is active, htmx reloads the page, and the new page does not poll.
    Ok(if page.is_poll && !exports.is_active() {
        [("hx-refresh", "true")].into_response()
    } else {
        page.render(&exports)
    })
}

pub async fn begin(
    State(app): State<Shared>,
    page: PageContext,
    job: Job,
    body: Bytes,
) -> Result<Redirect, ApiError> {
    let values = form_values(&body);
    app.queue.begin_export(&job, request(&values)?, checkpoint(&values)?)?;
    Ok(Redirect::to(&format!("/jobs/{}/exports{}", job.id, page.checkpoint_query())))
}
