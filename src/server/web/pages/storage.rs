//! Serves the page that shows disk use and frees space.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::State;
use axum::response::{Redirect, Response};
use nibble::msg;
use tokio::task::block_in_place;

use super::PageContext;
use super::gauges::Gauges;
use super::job_view::JobView;
use crate::accounts::Principal;
use crate::store::DiskUse;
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
    largest: Vec<JobView>,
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
    Ok(page.render(&StoragePage {
        page: &page,
        gauges: Gauges::read(&app, page.lang).await,
        owners: store.disk_use().await?,
        upload_bytes: block_in_place(|| app.uploads.list()).iter().map(|upload| upload.bytes).sum(),
        largest: largest.into_iter().map(|job| JobView { job, lang: page.lang }).collect(),
    }))
}

pub async fn clean_all(
    State(app): State<Shared>,
    principal: Principal,
) -> Result<Redirect, ApiError> {
    app.queue.clean_all(&principal).await?;
    Ok(Redirect::to("/storage"))
}
