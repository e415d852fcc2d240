//! Handles the job form's buttons that queue a job or a sweep.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::util::i18n::Message;
use serde_json::json;

use super::state::OVERSIZED;
use super::{BillingQuestion, Feedback, FormState, Question, render, render_refused};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::queue::{Purpose, request_hash};
use crate::web::Shared;
use crate::web::pages::PageContext;

pub async fn submit(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    // The key covers the values, so that going back and changing one makes another job.
    let key =
        filled.token.as_ref().map(|token| format!("form {token} {}", request_hash(&filled.own)));
    let question =
        BillingQuestion::of(&filled, false, app.queue.clusters.rented.as_ref(), page.lang);
    // The question about billing comes last, so whoever answers it has seen the estimate.
    let has_agreed = question.as_ref().is_some_and(|question| question.is_answered_by(&filled));
    let must_fit = !filled.starts_anyway && !has_agreed;
    let outcome = match question.filter(|_| !has_agreed) {
        None => app.queue.submit(filled.values(), &principal, key, must_fit).await,
        billing => match app.queue.check(filled.values(), &principal, Purpose::Submit).await {
            Ok((checked, _)) if must_fit && checked.is_too_large() => {
                Err(ServiceError::TooLarge(checked.into()))
            }
            Ok((checked, _)) => {
                let feedback = Feedback { billing, ..Feedback::default() };
                let feedback = feedback.with_check(&app, &page, checked).await;
                return render(&app, &page, &filled, feedback).await;
            }
            Err(error) => Err(error),
        },
    };
    match outcome {
        Ok(job) => page.respond(Redirect::to(&format!("/jobs/{}", job.id))),
        Err(ServiceError::TooLarge(checked)) => {
            let feedback =
                Feedback { banner: Some(page.t("job-too-large")), ..Feedback::default() };
            let feedback = feedback.with_check(&app, &page, *checked).await;
            let form = render(&app, &page, &filled, feedback).await;
            (StatusCode::CONFLICT, form).into_response()
        }
        Err(error) => render_refused(&app, &page, &filled, error.into()).await,
    }
}

/// Asks what to do with those `jobs` of a sweep that do not fit in memory.
fn oversized_question(
    page: &PageContext,
    filled: &FormState,
    jobs: Message,
    some_fit: bool,
) -> Question {
    let kind = if filled.sweeps_grid { "grid" } else { "ladder" };
    let answer = |label: String, how: &str| (label, OVERSIZED, format!("{how} {kind}"));
    let skip = some_fit.then(|| answer(page.t("sweep-skip-oversized"), "skip"));
    let answers = skip.into_iter().chain([answer(page.t("sweep-queue-oversized"), "queue")]);
    Question { text: page.say(&jobs), path: "/sweeps", answers: answers.collect() }
}

pub async fn submit_sweep(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    let question =
        BillingQuestion::of(&filled, true, app.queue.clusters.rented.as_ref(), page.lang);
    if let billing @ Some(_) = question.filter(|question| !question.is_answered_by(&filled)) {
        return render(&app, &page, &filled, Feedback { billing, ..Feedback::default() }).await;
    }
    let (values, variation) = filled.sweep();
    let key = filled
        .token
        .as_ref()
        .map(|token| format!("sweep {token} {} {}", request_hash(&values), json!(variation)));
    match app.queue.submit_sweep(values, variation, &principal, key, filled.oversized).await {
        Ok(sweep) => page.respond(Redirect::to(&format!("/sweeps/{}", sweep.id))),
        Err(ServiceError::SweepTooLarge { jobs, some_fit }) => {
            let question = Some(oversized_question(&page, &filled, jobs, some_fit));
            let form =
                render(&app, &page, &filled, Feedback { question, ..Feedback::default() }).await;
            (StatusCode::CONFLICT, form).into_response()
        }
        Err(error) => render_refused(&app, &page, &filled, error.into()).await,
    }
}
