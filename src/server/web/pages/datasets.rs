//! Serves the page that lists, receives and deletes uploaded datasets.

use askama::Template;
use axum::extract::{Multipart, Path, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::util::limits::limits;
use tokio::task::block_in_place;

use super::PageContext;
use crate::accounts::Principal;
use crate::queue::format_ids;
use crate::store::{JobId, NO_OWNER, UserId};
use crate::uploads::Upload;
use crate::web::api::datasets::receive;
use crate::web::{ApiError, App, Shared};
use crate::wording::{ago, bytes};

#[derive(Template)]
#[template(path = "datasets.html")]
struct DatasetsPage<'a> {
    page: &'a PageContext,
    rows: Vec<UploadRow>,
    error: Option<String>,
}

struct UploadRow {
    upload: Upload,
    owner: UserId,
    /// The jobs that still need the upload, and so keep it from being deleted.
    jobs: Vec<JobId>,
    /// This is asked before the upload is deleted, and names the finished jobs that have used it.
    delete_question: String,
}

impl DatasetsPage<'_> {
    fn formats(&self) -> String {
        self.page.say(&msg!("datasets-formats", limit = bytes(limits().max_upload_size)))
    }

    fn age(&self, upload: &Upload) -> String {
        ago(upload.created_at.as_second(), self.page.lang)
    }
}

fn link(route: &str, upload: &Upload) -> String {
    format!(
        "{route}?{}",
        form_urlencoded::Serializer::new(String::new())
            .append_pair("data_path", &upload.data_path)
            .finish()
    )
}

async fn render(
    app: &App,
    page: &PageContext,
    error: Option<ApiError>,
) -> Result<Response, ApiError> {
    let needs = app.queue.paths_in_use().await?;
    let uses = app.queue.paths_named("/datasets/").await?;
    let owners = app.queue.store.upload_owners().await?;
    let described = |upload: Upload| {
        let owner = owners.get(&upload.id).copied().unwrap_or(NO_OWNER);
        let jobs = needs.jobs_reading(&upload);
        let question = match uses.jobs_reading(&upload) {
            users if users.is_empty() => msg!("datasets-delete-confirm"),
            users => msg!("datasets-delete-used-confirm", jobs = format_ids(users)),
        };
        UploadRow { upload, owner, jobs, delete_question: page.say(&question) }
    };
    let rows = block_in_place(|| app.uploads.list().into_iter().map(described).collect());
    let message = error.as_ref().map(|error| page.say(&error.message));
    let body = page.render(&DatasetsPage { page, rows, error: message });
    Ok((error.map(|error| error.status).unwrap_or_default(), body).into_response())
}

pub async fn show(State(app): State<Shared>, page: PageContext) -> Result<Response, ApiError> {
    render(&app, &page, None).await
}

pub async fn upload(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    headers: HeaderMap,
    form: Multipart,
) -> Result<Response, ApiError> {
    match receive(&app, &principal, &headers, form).await {
        Ok(upload) => Ok(page.respond(Redirect::to(&link("/datasets/preview", &upload)))),
        Err(error) => render(&app, &page, Some(error)).await,
    }
}

pub async fn delete(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    match app.queue.delete_upload(&app.uploads, &id, &principal).await {
        Ok(()) => Ok(page.respond(Redirect::to("/datasets"))),
        Err(error) => render(&app, &page, Some(error.into())).await,
    }
}
