//! Serves the page that starts a finished job's exports and lists the running and finished ones.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::{ExportFormat, GgufType};
use nibble::protocol::{ExportRequest, LossCheck, MergeInto, typed};

use super::PageContext;
use super::job_view::JobView;
use crate::queue::ExportState;
use crate::store::{Job, Status};
use crate::web::api::exports::{ExportBody, request};
use crate::web::{ApiError, Shared, form_values};
use crate::wording;

#[derive(Template)]
#[template(path = "exports.html")]
struct ExportsPage<'a> {
    page: &'a PageContext,
    view: JobView,
    /// The formats that the job can be exported to, each with the options that apply to it.
    formats: Vec<ExportRequest>,
    entries: Vec<(String, Entry)>,
}

enum Entry {
    Active(String),
    Failed(String),
    Done(ExportBody),
}

impl ExportsPage<'_> {
    fn is_active(&self) -> bool {
        self.entries.iter().any(|(_, entry)| matches!(entry, Entry::Active(_)))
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

pub async fn show(State(app): State<Shared>, page: PageContext, job: Job) -> Response {
    if job.status != Status::Succeeded {
        return Redirect::to(&format!("/jobs/{}", job.id)).into_response();
    }
    let entry = |state| match state {
        ExportState::Waiting => Entry::Active(page.t("exports-waiting")),
        ExportState::Working(progress) if progress.phase.is_none() => {
            Entry::Active(page.t("phase-start"))
        }
        ExportState::Working(progress) => {
            Entry::Active(wording::activity(&progress, page.lang).join(" · "))
        }
        ExportState::Failed(message) => Entry::Failed(page.say(&message)),
        ExportState::Done(export) => Entry::Done(ExportBody::of(&app, job.id, export, page.lang)),
    };
    let offer = |format| ExportRequest::of(format).settle(&job.params).ok();
    let exports = ExportsPage {
        page: &page,
        formats: ExportFormat::all_for(&job.params).into_iter().filter_map(offer).collect(),
        entries: app
            .queue
            .exports(job.id)
            .into_iter()
            .map(|(name, state)| (name, entry(state)))
            .collect(),
        view: JobView { job, lang: page.lang },
    };
    // Once no export is active, htmx reloads the page, and the new page does not poll.
    if page.is_poll && !exports.is_active() {
        [("hx-refresh", "true")].into_response()
    } else {
        page.render(&exports)
    }
}

pub async fn begin(State(app): State<Shared>, job: Job, body: Bytes) -> Result<Redirect, ApiError> {
    app.queue.begin_export(&job, request(&form_values(&body))?)?;
    Ok(Redirect::to(&format!("/jobs/{}/exports", job.id)))
}
