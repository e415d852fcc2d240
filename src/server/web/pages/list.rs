//! Serves the list of jobs, with its filters and pagination.

use askama::Template;
use axum::extract::State;
use axum::response::Response;

use super::PageContext;
use super::gauges::Gauges;
use super::job_view::JobView;
use crate::store::{JobId, Listing, Status};
use crate::web::{ApiError, Shared};

const TABS: [Status; 5] =
    [Status::Running, Status::Queued, Status::Succeeded, Status::Stopped, Status::Failed];

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage<'a> {
    page: &'a PageContext,
    gauges: Gauges,
    listing: Listing,
    users: Vec<String>,
    jobs: Vec<JobView>,
    next: Option<JobId>,
}

impl ListPage<'_> {
    /// Returns the URL of this list's first page, with one filter changed.
    fn filtered(&self, name: &str, value: &str) -> String {
        format!("{}/jobs{}", self.page.root, self.page.query_with(&["cursor", "lang"], name, value))
    }

    fn is_filtered(&self) -> bool {
        let Listing { status, owner, tag, words, cursor, .. } = &self.listing;
        status.is_some()
            || owner.is_some()
            || tag.is_some()
            || !words.is_empty()
            || cursor.is_some()
    }
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    listing: Listing,
) -> Result<Response, ApiError> {
    let (mut jobs, next) = app.queue.page(&listing).await?;
    // A job that waits on a cluster is stored as running, and is listed among the queued ones.
    if listing.status == Some(Status::Queued) && listing.cursor.is_none() {
        let running = Listing { status: Some(Status::Running), ..listing.clone() };
        jobs.extend(app.queue.page(&running).await?.0);
        jobs.sort_by_key(|job| std::cmp::Reverse(job.id));
    }
    let mut jobs = Vec::from_iter(jobs.into_iter().map(|job| JobView { job, lang: page.lang }));
    jobs.retain(|view| listing.status.is_none_or(|status| status == view.shown_status()));
    Ok(page.render(&ListPage {
        page: &page,
        gauges: Gauges::read(&app, page.lang).await,
        listing,
        users: app.queue.store.users().await?.into_iter().map(|user| user.name).collect(),
        jobs,
        next,
    }))
}
