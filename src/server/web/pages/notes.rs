//! Saves a job's tags and notes from its page, without overwriting what someone else has saved.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use nibble::msg;
use nibble::params::Values;

use super::PageContext;
use super::job::{back_to, render};
use crate::accounts::Principal;
use crate::store::Job;
use crate::web::{ApiError, Shared, form_values, text_of};

const FIELDS: [&str; 2] = ["tags", "notes"];

/// Each array holds the tags and then the notes.
pub struct NotesForm {
    pub typed: [String; 2],
    /// The job had these when the page was rendered. The form sends them back.
    pub seen: [String; 2],
    pub errors: Vec<String>,
}

impl NotesForm {
    pub fn of(job: &Job) -> NotesForm {
        let stored = [job.tags.join(", "), job.notes.clone()];
        NotesForm { typed: stored.clone(), seen: stored, errors: Vec::new() }
    }
}

/// Saves the fields that the user has edited. If one was also changed by someone else, the page comes
/// back with both texts, and saving again replaces theirs.
pub async fn save(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    job: Job,
    body: Bytes,
) -> Result<Response, ApiError> {
    let sent = form_values(&body);
    let read =
        |name: &str| sent.contains_key(name).then(|| text_of(&sent, name).replace("\r\n", "\n"));
    let mut form = NotesForm::of(&job);
    let mut edits = Values::new();
    for ((name, stored), shown) in FIELDS.into_iter().zip(&form.seen).zip(&mut form.typed) {
        let seen = read(&format!("seen_{name}")).unwrap_or_else(|| stored.clone());
        let Some(typed) = read(name).filter(|typed| *typed != seen && typed != stored) else {
            continue;
        };
        if seen != *stored {
            form.errors.push(page.say(&msg!(
                "notes-changed-meanwhile",
                name = name,
                theirs = stored
            )));
        }
        edits.insert(name.to_owned(), typed.as_str().into());
        *shown = typed;
    }
    let mut status = StatusCode::CONFLICT;
    if form.errors.is_empty() {
        let Err(error) = app.queue.annotate(job.id, edits).await.map_err(ApiError::from) else {
            return Ok(back_to(&job).into_response());
        };
        status = error.status;
        form.errors = error.causes(page.lang);
    }
    Ok((status, render(&app, &page, &principal, job, form).await?).into_response())
}
