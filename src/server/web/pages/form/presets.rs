//! Handles the job form's buttons that apply, save and delete a preset.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::Response;
use nibble::msg;
use nibble::params::{self, Values, plain, setting};

use super::state::{PRESET_NAME, PresetUse, USE_PRESET};
use super::{Feedback, FormState, Question, prefill, render, render_refused};
use crate::accounts::Principal;
use crate::store::Preset;
use crate::web::pages::PageContext;
use crate::web::{ApiError, App, Shared};

pub(super) fn values_of(preset: &Preset) -> Values {
    prefill::own_values(&prefill::resolve(&preset.params), preset.params.contains_key("quant_bits"))
}

/// Whether a value says what one job is called or how it is filed. A preset leaves such a value alone.
fn describes_job(name: &str) -> bool {
    name == "name" || params::field(name).is_none()
}

/// Fills the form from a preset, or first asks about the user's values that this would replace.
pub(super) async fn apply(
    app: &App,
    page: &PageContext,
    mut filled: FormState,
    id: i64,
    how: PresetUse,
) -> Response {
    let preset = match app.queue.preset(id).await {
        Ok(preset) => preset,
        Err(error) => return render_refused(app, page, &filled, error.into()).await,
    };
    let offered = values_of(&preset);
    let differs = |(name, value): &(&String, &serde_json::Value)| {
        let read = params::field(name).and_then(|field| field.read(value).ok());
        let is_offered = offered.get(*name).map(plain) == read.as_ref().map(plain);
        !describes_job(name) && *name != "task" && !is_offered
    };
    let mut at_stake =
        Vec::from_iter(filled.own.iter().filter(differs).map(|(name, value)| setting(name, value)));
    if matches!(how, PresetUse::Ask) && !at_stake.is_empty() {
        let [_, (replace, _), (fill, _)] = USE_PRESET;
        // Another task's preset has nothing to add to the user's values.
        let task = filled.own.get("task").filter(|own| offered.get("task") != Some(own));
        at_stake.splice(..0, task.map(|task| setting("task", task)));
        let fill = task.is_none().then(|| (page.t("preset-fill"), fill, id.to_string()));
        let question = Question {
            text: page.say(&msg!("preset-replaces", name = &preset.name, settings = at_stake)),
            path: "/jobs/new",
            answers: [(page.t("preset-replace"), replace, id.to_string())]
                .into_iter()
                .chain(fill)
                .collect(),
        };
        return render(
            app,
            page,
            &filled,
            Feedback { question: Some(question), ..Feedback::default() },
        )
        .await;
    }
    filled.own.retain(|name, _| describes_job(name) || matches!(how, PresetUse::Fill));
    filled.own = offered.into_iter().chain(filled.own).collect();
    filled.was_refused = false;
    let done = Some(page.say(&msg!("preset-applied", name = &preset.name)));
    filled.preset_name = preset.name;
    render(app, page, &filled, Feedback { done, ..Feedback::default() }).await
}

pub async fn save(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    match app
        .queue
        .save_preset(&principal, [PRESET_NAME, &filled.preset_name], filled.values())
        .await
    {
        Ok(preset) => {
            let done = Some(page.say(&msg!("preset-saved", name = preset.name)));
            render(&app, &page, &filled, Feedback { done, ..Feedback::default() }).await
        }
        Err(error) => {
            let mut error = ApiError::from(error);
            if !error.errors.is_empty() {
                error.message = msg!("preset-not-saved");
            }
            render_refused(&app, &page, &filled, error).await
        }
    }
}

pub async fn delete(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    Path(id): Path<i64>,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    match app.queue.delete_preset(id, &principal).await {
        Ok(()) => {
            render(
                &app,
                &page,
                &filled,
                Feedback { done: Some(page.t("preset-deleted")), ..Feedback::default() },
            )
            .await
        }
        Err(error) => render_refused(&app, &page, &filled, error.into()).await,
    }
}
