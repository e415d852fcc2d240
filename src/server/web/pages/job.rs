//! Serves one job's page, and handles its buttons.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{Redirect, Response};
use nibble::protocol::{PicturePrediction, Predictions};

use super::PageContext;
use super::boxes::Boxes;
use super::chart::Charts;
use super::checkpoints::CheckpointTable;
use super::gauges::Gauges;
use super::job_view::JobView;
use super::notes::NotesForm;
use super::predictions::ConfusionMatrix;
use super::pushes::PushEntry;
use super::rewards::RewardTable;
use super::scatter::Scatter;
use super::scores::{ReplyTable, ScoreTable};
use super::snippets::Snippets;
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::{Job, JobId, Status};
use crate::trainer;
use crate::web::notice::Notice;
use crate::web::{ApiError, App, Shared, api, form_values, text_of};

const LOG_TAIL_BYTES: u64 = 24 << 10;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    page: &'a PageContext,
    view: JobView,
    folder: String,
    log: String,
    /// The gauges are shown only while the job runs.
    gauges: Option<Gauges>,
    snippets: Snippets,
    charts: Charts,
    predictions: Option<(Predictions, ConfusionMatrix)>,
    scores: Option<ScoreTable>,
    replies: Option<ReplyTable>,
    group: Option<RewardTable>,
    checkpoints: Option<CheckpointTable<'a>>,
    last_push: Option<PushEntry>,
    /// Whether the viewer can move the job forward in the queue, and whether back.
    moves: [bool; 2],
    /// These jobs have used this one's result.
    users: Vec<JobId>,
    notes: NotesForm,
}

impl JobPage<'_> {
    fn can_finish(&self) -> bool {
        let Job { status, state, .. } = &self.view.job;
        match status {
            Status::Running => state.progress.step > 0,
            Status::Stopped | Status::Failed => self.checkpoints.is_some(),
            Status::Queued | Status::Stopping | Status::Succeeded => false,
        }
    }

    fn scatter(&self, predictions: &Predictions) -> Scatter {
        Scatter::new(&predictions.points, self.page.lang)
    }

    fn boxes(&self, predictions: &Predictions, picture: &PicturePrediction) -> Boxes {
        Boxes::new(picture.sides, &predictions.labels, &picture.boxes, &picture.true_boxes)
    }
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    job: Job,
) -> Result<Response, ApiError> {
    let notes = NotesForm::of(&job);
    render(&app, &page, &principal, job, notes).await
}

pub(super) async fn render(
    app: &App,
    page: &PageContext,
    principal: &Principal,
    job: Job,
    notes: NotesForm,
) -> Result<Response, ApiError> {
    let folder = app.queue.folder(job.id);
    let log = trainer::tail(&folder.log(), LOG_TAIL_BYTES);
    let predictions =
        folder.read_predictions().ok().flatten().filter(|_| job.status == Status::Succeeded);
    let users = match job.status.is_active() {
        true => Vec::new(),
        false => app.queue.paths_named(&format!("/runs/{}", job.id)).await?.jobs_using(&folder),
    };
    let moves = app.queue.possible_moves(&job, principal).await?;
    Ok(page.render(&JobPage {
        page,
        gauges: if job.status == Status::Running && !job.params.job.backend.is_remote() {
            Some(Gauges::read(app, page.lang).await)
        } else {
            None
        },
        snippets: Snippets::new(app, &job.params.chosen(), page),
        charts: Charts::of(&[&job], page),
        scores: ScoreTable::of_job(&job, page.lang),
        replies: ReplyTable::of_job(&job, &folder, page.lang),
        group: folder
            .read_group()
            .map(|group| RewardTable::of_group(&job.params, group, page.lang)),
        checkpoints: CheckpointTable::of(app, page, &job).await?,
        last_push: PushEntry::all(app, page, &job).into_iter().next(),
        view: JobView { job, lang: page.lang },
        folder: folder.model().display().to_string(),
        log,
        moves,
        users,
        notes,
        predictions: predictions.map(|predictions| {
            let matrix = ConfusionMatrix::of(&predictions);
            (predictions, matrix)
        }),
    }))
}

pub(super) fn back_to(job: &Job) -> Redirect {
    Redirect::to(&format!("/jobs/{}", job.id))
}

pub async fn stop(State(app): State<Shared>, job: Job) -> Result<Redirect, ApiError> {
    // The job may have ended since the page was rendered.
    if job.status.is_active() {
        app.queue.stop(job.id).await?;
    }
    Ok(back_to(&job))
}

pub async fn resume(State(app): State<Shared>, job: Job) -> Result<Redirect, ApiError> {
    match app.queue.resume(job.id).await {
        // The job may have been resumed since the page was rendered, as by a double click.
        Err(ServiceError::Conflict(_)) if app.queue.job(job.id).await?.status.is_active() => {}
        resumed => drop(resumed?),
    }
    Ok(back_to(&job))
}

pub async fn move_in_queue(
    State(app): State<Shared>,
    principal: Principal,
    job: Job,
    body: Bytes,
) -> Result<Redirect, ApiError> {
    // The job may have started since the page was rendered.
    if job.status == Status::Queued {
        app.queue.move_to(job.id, api::jobs::position(&form_values(&body))?, &principal).await?;
    }
    Ok(back_to(&job))
}

/// Whether the form came from the storage page, as its `from` field tells. That page has the clean and
/// delete buttons too.
fn is_from_storage(body: &[u8]) -> bool {
    text_of(&form_values(body), "from") == "storage"
}

pub async fn clean(
    State(app): State<Shared>,
    page: PageContext,
    job: Job,
    body: Bytes,
) -> Result<Response, ApiError> {
    let text = page.say(&super::storage::freed(app.queue.clean(job.id).await?));
    let path =
        if is_from_storage(&body) { "/storage".to_owned() } else { format!("/jobs/{}", job.id) };
    Ok(Notice { is_error: false, text }.on(&path))
}

pub async fn delete(
    State(app): State<Shared>,
    job: Job,
    body: Bytes,
) -> Result<Redirect, ApiError> {
    app.queue.delete(&job).await?;
    Ok(Redirect::to(if is_from_storage(&body) { "/storage" } else { "/jobs" }))
}
