//! Serves the page that starts a job's exports and lists the running and finished ones.

use std::collections::BTreeMap;

use askama::Template;
use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::{ExportFormat, GgufType};
use nibble::protocol::{ExportRequest, LossCheck, MergeInto, typed};
use nibble::util::i18n::excerpt;

use super::PageContext;
use super::checkpoints::ModelChoice;
use super::job::back_to;
use super::job_view::JobView;
use crate::download_names::{MODELFILE, modelfile_for, stem};
use crate::queue::WorkState;
use crate::store::Job;
use crate::web::api::exports::{ExportBody, request};
use crate::web::api::listing::checkpoint;
use crate::web::api::run_files;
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

    /// Returns the address of an export's file. A model that is one file, and its Modelfile, are named
    /// after the job as they are downloaded.
    fn link(&self, export: &ExportBody, url: &str) -> String {
        let own = format!("{}/jobs/{}/exports/{}", self.page.root, self.view.job.id, export.name);
        match url.rsplit('/').next() {
            Some(MODELFILE) => format!("{own}/modelfile"),
            _ if url == export.url && export.made.path.is_file() => format!("{own}/model"),
            _ => url.to_owned(),
        }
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
    let (made, unfinished) = app.queue.export_states(job.id);
    let unfinished = unfinished.into_iter().map(|(name, state)| {
        (name, activity(&state, &page).map_or_else(Entry::Failed, Entry::Active))
    });
    let made = made
        .into_iter()
        .map(|(name, export)| (name, Entry::Done(ExportBody::of(&app, job.id, export, page.lang))));
    let offer = |format| ExportRequest::of(format).settle(&job.params).ok();
    let exports = ExportsPage {
        page: &page,
        model,
        formats: ExportFormat::all_for(&job.params).into_iter().filter_map(offer).collect(),
        entries: unfinished.chain(made).collect(),
        view: JobView { job, lang: page.lang },
    };
    Ok(page.render(&exports))
}

/// Serves a GGUF export's Modelfile, for the name under which this page downloads the model.
pub async fn modelfile(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
) -> Result<Response, ApiError> {
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, msg!("job-no-such-file", name = MODELFILE));
    let export = app.queue.exports(job.id).remove(&name).ok_or_else(missing)?;
    let path = app.queue.folder(job.id).exports().join(export.made.path).with_file_name(MODELFILE);
    let text = tokio::fs::read_to_string(path).await.map_err(|_| missing())?;
    let stem = stem(job.id, &name);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{stem}.{MODELFILE}\"")),
    ];
    Ok((headers, modelfile_for(&format!("{stem}.gguf"), &text)).into_response())
}

/// Serves the model of an export that is a single file, under a name that says which job it is from.
pub async fn model_file(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
    request: Request,
) -> Result<Response, ApiError> {
    let export = app.queue.exports(job.id).remove(&name);
    let path = export.map(|export| app.queue.folder(job.id).exports().join(export.made.path));
    let path = path.filter(|path| path.is_file()).ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, msg!("job-no-such-file", name = excerpt(&name)))
    })?;
    let extension = path.extension().unwrap_or_default().display();
    let disposition = format!("attachment; filename=\"{}.{extension}\"", stem(job.id, &name));
    Ok(([(header::CONTENT_DISPOSITION, disposition)], run_files::send(&path, request).await?)
        .into_response())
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
