//! Serves the page that shows disk use and frees space.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use nibble::msg;
use nibble::util::i18n::Message;
use tokio::task::block_in_place;

use super::PageContext;
use super::gauges::Gauges;
use super::job_view::JobView;
use crate::accounts::Principal;
use crate::store::{DiskUse, Job, JobId};
use crate::web::notice::Notice;
use crate::web::{ApiError, Shared};
use crate::wording::{bytes, count};

const LARGEST_SHOWN: u32 = 20;

#[derive(Template)]
#[template(path = "storage.html")]
struct StoragePage<'a> {
    page: &'a PageContext,
    gauges: Gauges,
    owners: Vec<DiskUse>,
    upload_bytes: u64,
    /// Each job comes with the jobs that have used its result.
    largest: Vec<(JobView, Vec<JobId>)>,
}

impl StoragePage<'_> {
    /// Returns the label of the button that cleans all jobs, if it would free anything.
    fn clean_all_label(&self) -> Option<String> {
        let spare = self
            .owners
            .iter()
            .filter(|owner| self.page.may_change(&owner.owner_id))
            .map(|owner| owner.spare_bytes)
            .sum();
        (spare > 0).then(|| self.page.say(&msg!("storage-free", size = bytes(spare))))
    }
}

pub async fn show(State(app): State<Shared>, page: PageContext) -> Result<Response, ApiError> {
    let store = &app.queue.store;
    let mut largest = store.jobs(&store.largest(LARGEST_SHOWN).await?).await?;
    largest.sort_by_key(|job| Reverse(job.disk_bytes));
    let uses = app.queue.paths_named("/runs/").await?;
    let with_users = |job: Job| {
        let users = uses.jobs_using(&app.queue.folder(job.id));
        (JobView { job, lang: page.lang }, users)
    };
    Ok(page.render(&StoragePage {
        page: &page,
        gauges: Gauges::read(&app, page.lang).await,
        owners: store.disk_use().await?,
        upload_bytes: block_in_place(|| app.uploads.list()).iter().map(|upload| upload.bytes).sum(),
        largest: largest.into_iter().map(with_users).collect(),
    }))
}

/// Says what a clean-up has freed.
pub(super) fn freed(size: u64) -> Message {
    if size == 0 {
        msg!("storage-freed-nothing")
    } else {
        msg!("storage-freed", size = bytes(size))
    }
}

pub async fn clean_all(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
) -> Result<Response, ApiError> {
    let (size, left) = app.queue.clean_all(&principal).await?;
    let is_error = !left.is_empty();
    let reasons =
        left.into_iter().map(|(id, reason)| msg!("storage-left", job = id as u64, reason = reason));
    let sentences =
        Vec::from_iter([freed(size)].into_iter().chain(reasons).map(|own| page.say(&own)));
    Ok(Notice { is_error, text: sentences.join(" ") }.on("/storage"))
}
