//! Handles the routes that make, list and download a job's exports.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use clap::ValueEnum;
use nibble::msg;
use nibble::params::Values;
use nibble::protocol::{ExportRequest, Exported};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use nibble::util::i18n::{Lang, excerpt, list};
use schemars::JsonSchema;
use serde::Serialize;

use super::body::JsonOrForm;
use super::zip_download;
use crate::accounts::Principal;
use crate::queue::{Export, ExportState};
use crate::store::{Job, JobId};
use crate::web::language::Language;
use crate::web::{API, ApiError, App, Shared, prefix, text_of};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Export")]
pub struct ExportBody {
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
}

impl ExportBody {
    pub fn of(
        app: &App,
        id: JobId,
        Export { mut made, warnings, .. }: Export,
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
            made,
            url,
            files,
            warnings: warnings.iter().map(|warning| warning.render(lang)).collect(),
        }
    }
}

fn choice<T: ValueEnum + Serialize>(values: &Values, name: &str) -> Result<Option<T>, FieldError> {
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
    (!typed.is_empty()).then(|| typed.trim().parse().map_err(unknown)).transpose().at("bits")
}

pub fn request(values: &Values) -> Result<ExportRequest, ApiError> {
    let mut diagnostics = Diagnostics::default();
    let known = ["format", "gguf_type", "bits", "merge_into"];
    for name in values.keys().filter(|name| !known.contains(&name.as_str())) {
        diagnostics.error(
            &excerpt(name),
            msg!("field-unknown", name = excerpt(name), known = list(known)),
        );
    }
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
) -> Result<impl IntoResponse, ApiError> {
    let body = ExportBody::of(&app, job.id, app.queue.export(&job, request(&values)?).await?, lang);
    Ok((
        StatusCode::CREATED,
        [(header::LOCATION, body.url[prefix().len()..].to_owned())],
        Json(body),
    ))
}

pub async fn list_finished(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
) -> Json<ExportList> {
    let made = app.queue.exports(job.id).into_values().filter_map(|state| match state {
        ExportState::Done(export) => Some(ExportBody::of(&app, job.id, export, lang)),
        _ => None,
    });
    Json(ExportList { exports: made.collect() })
}

pub async fn download(
    State(app): State<Shared>,
    principal: Principal,
    job: Job,
    Path((_, name)): Path<(String, String)>,
) -> Result<impl IntoResponse, ApiError> {
    if !matches!(app.queue.exports(job.id).get(&name), Some(ExportState::Done(_))) {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            msg!("job-no-such-file", name = excerpt(&name)),
        ));
    }
    let folder = app.queue.folder(job.id).exports().join(&name);
    zip_download::respond(&app, &principal, &folder, &format!("nibble-job-{}-{name}", job.id)).await
}
