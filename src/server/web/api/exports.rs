//! Handles the routes that make, list and download a job's exports.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use clap::ValueEnum;
use nibble::msg;
use nibble::params::Values;
use nibble::protocol::{ExportRequest, Exported};
use nibble::util::error::{AtField, FieldError};
use nibble::util::i18n::{Lang, excerpt, list};
use schemars::JsonSchema;
use serde::Serialize;

use super::body::JsonOrForm;
use super::listing::{checkpoint, flag};
use super::work::{WorkBody, unknown_fields, wait_for_end};
use super::zip_download;
use crate::accounts::Principal;
use crate::download_names;
use crate::queue::Export;
use crate::store::{Job, JobId};
use crate::web::language::Language;
use crate::web::{API, ApiError, App, Shared, prefix, text_of};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Export")]
pub struct ExportBody {
    pub name: String,
    /// This is the step of the checkpoint that was exported. An export of the job's result has none.
    checkpoint: Option<u64>,
    /// The export's `path` is on the server.
    #[serde(flatten)]
    pub made: Exported,
    /// This URL downloads the model's file, or its folder as a zip.
    pub url: String,
    /// This lists every file, including the model card.
    pub files: Vec<ExportFile>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ExportFile {
    pub name: String,
    pub url: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ExportList {
    exports: Vec<ExportBody>,
    /// These are under way, or have failed.
    unfinished: Vec<UnfinishedExport>,
}

#[derive(Serialize, JsonSchema)]
pub struct UnfinishedExport {
    name: String,
    #[serde(flatten)]
    work: WorkBody,
}

impl ExportBody {
    pub fn of(
        app: &App,
        id: JobId,
        Export { mut made, checkpoint, warnings, .. }: Export,
        lang: Lang,
    ) -> ExportBody {
        let exports = app.queue.folder(id).exports();
        let job_url = format!("{}{API}/jobs/{id}", prefix());
        let name = made.path.iter().next().unwrap_or_default().display().to_string();
        let folder = exports.join(&name);
        let on_disk = walkdir::WalkDir::new(&folder)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        let names = on_disk
            .filter_map(|file| Some(file.path().strip_prefix(&folder).ok()?.display().to_string()));
        let files = names
            .map(|file| ExportFile {
                url: format!("{job_url}/files/exports/{name}/{file}"),
                name: file,
            })
            .collect();
        let url = match exports.join(&made.path).is_file() {
            true => format!("{job_url}/files/exports/{}", made.path.display()),
            false => format!("{job_url}/exports/{name}"),
        };
        made.path = exports.join(&made.path);
        ExportBody {
            name,
            checkpoint,
            made,
            url,
            files,
            warnings: warnings.iter().map(|warning| warning.render(lang)).collect(),
        }
    }
}

pub fn choice<T: ValueEnum + Serialize>(
    values: &Values,
    name: &str,
) -> Result<Option<T>, FieldError> {
    let Some(typed) = Some(text_of(values, name)).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let choices = list(T::value_variants().iter().map(nibble::protocol::typed));
    let unknown = |_| msg!("value-not-a-choice", value = excerpt(&typed), choices = choices);
    T::from_str(typed.trim(), true).map(Some).map_err(unknown).at(name)
}

fn width(values: &Values) -> Result<Option<u8>, FieldError> {
    let typed = text_of(values, "bits");
    let choices = list(ExportRequest::WIDTHS);
    let unknown = |_| msg!("value-not-a-choice", value = excerpt(&typed), choices = choices);
    (!typed.is_empty())
        .then(|| nibble::params::parse_number(&typed).ok_or(()).map_err(unknown))
        .transpose()
        .at("bits")
}

pub fn request(values: &Values) -> Result<ExportRequest, ApiError> {
    let mut diagnostics =
        unknown_fields(values, &["format", "gguf_type", "bits", "merge_into", "checkpoint"]);
    let format = diagnostics.keep(choice(values, "format")).flatten();
    let gguf_type = diagnostics.keep(choice(values, "gguf_type")).flatten();
    let merge_into = diagnostics.keep(choice(values, "merge_into")).flatten();
    let bits = diagnostics.keep(width(values)).flatten();
    if format.is_none() {
        diagnostics.error("format", msg!("param-required", name = "format"));
    }
    let format = format
        .filter(|_| diagnostics.errors.is_empty())
        .ok_or_else(|| ApiError::invalid(diagnostics.errors))?;
    Ok(ExportRequest { format, gguf_type, bits, merge_into })
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
    JsonOrForm(values): JsonOrForm,
) -> Result<Response, ApiError> {
    let in_background = flag(&values, "background").map_err(ApiError::at)? == Some(true);
    let (name, state) = app.queue.begin_export(&job, request(&values)?, checkpoint(&values)?)?;
    let now = state.borrow().clone();
    if in_background && now.is_active() {
        let location = [(header::LOCATION, format!("{API}/jobs/{}/exports", job.id))];
        let body = UnfinishedExport { name, work: WorkBody::of(now, lang) };
        return Ok((StatusCode::ACCEPTED, location, Json(body)).into_response());
    }
    wait_for_end(state).await?;
    let export = app.queue.stored_export(job.id, &name).ok_or_else(|| no_such_export(&name))?;
    let body = ExportBody::of(&app, job.id, export, lang);
    let location = [(header::LOCATION, body.url[prefix().len()..].to_owned())];
    Ok((StatusCode::CREATED, location, Json(body)).into_response())
}

fn no_such_export(name: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, msg!("job-no-such-file", name = excerpt(name)))
}

pub async fn list_all(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
) -> Json<ExportList> {
    let (made, unfinished) = app.queue.export_states(job.id);
    let with_state = |(name, state)| UnfinishedExport { name, work: WorkBody::of(state, lang) };
    Json(ExportList {
        exports: made
            .into_values()
            .map(|export| ExportBody::of(&app, job.id, export, lang))
            .collect(),
        unfinished: unfinished.into_iter().map(with_state).collect(),
    })
}

pub async fn download(
    State(app): State<Shared>,
    principal: Principal,
    job: Job,
    headers: HeaderMap,
    Path((_, name)): Path<(String, String)>,
) -> Result<impl IntoResponse, ApiError> {
    if !app.queue.exports(job.id).contains_key(&name) {
        return Err(no_such_export(&name));
    }
    let folder = app.queue.folder(job.id).exports().join(&name);
    zip_download::respond(&app, &principal, &folder, &download_names::stem(job.id, &name), &headers)
        .await
}
