//! The list of jobs.

use askama::Template;
use axum::extract::State;
use axum::response::Response;

use super::Page;
use super::job::JobView;
use crate::store::{JobId, Status};
use crate::web::api::Listing;
use crate::web::{Problem, Shared};

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage<'a> {
    page: &'a Page,
    jobs: Vec<JobView>,
    filter: String,
    /// The filters on offer, with their labels.
    statuses: [(String, String); 5],
    next: Option<JobId>,
}

pub async fn show(State(app): State<Shared>, page: Page, listing: Listing) -> Result<Response, Problem> {
    let (jobs, next) = app.queue.store.page(listing.status, listing.cursor, listing.limit).await?;
    Ok(page.render(&ListPage {
        page: &page,
        jobs: jobs.into_iter().map(|job| JobView { job, lang: page.lang }).collect(),
        filter: listing.status.map(Status::name).unwrap_or_default(),
        statuses: [Status::Running, Status::Queued, Status::Succeeded, Status::Stopped, Status::Failed]
            .map(|status| (status.name(), status.label(page.lang))),
        next,
    }))
}
