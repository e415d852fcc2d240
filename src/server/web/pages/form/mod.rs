//! Renders the form for a new job. Whatever happens to a submission, what was typed comes back.

pub mod actions;
mod billing;
mod control;
mod estimate;
mod fields;
mod format_question;
mod parts;
pub(super) mod prefill;
pub mod presets;
pub mod reward_trial;
mod schedule;
mod state;
pub mod submission;
pub mod suggestions;
pub mod updates;

use askama::Template;
use axum::response::{IntoResponse, Response};
use nibble::params::{self, Backend, GROUPS, JobMetadata, Params};
use nibble::plan::preflight::Checked;
use nibble::util::error::Diagnostics;

use super::PageContext;
use super::rewards::RewardTable;
use crate::store::Preset;
use crate::uploads::Upload;
use crate::web::{ApiError, App};
use billing::BillingQuestion;
use control::Control;
pub(super) use control::inputs_of;
use estimate::Estimate;
use fields::Fields;
use parts::Parts;
pub(super) use state::FormState;

/// These are the few choices that a first job needs, in the order shown.
const ESSENTIALS: &[&str] = &["task", "hub", "model", "data_path", "name"];
/// These groups have cards of their own, and all others are folded.
const OPEN_GROUPS: [&str; 3] = ["quantization", "slb", "grpo"];

#[derive(Template)]
#[template(path = "form.html")]
struct FormPage<'a> {
    page: &'a PageContext,
    filled: &'a FormState,
    token: String,
    parts: Parts,
    essentials: Vec<Control>,
    quantization: Vec<Control>,
    slb: Vec<Control>,
    grpo: Vec<Control>,
    groups: Vec<Group>,
    /// These errors and warnings belong to no field that is shown.
    banners: Vec<String>,
    cautions: Vec<String>,
    follow_up_notice: Option<String>,
    question: Option<Question>,
    billing: Option<BillingQuestion>,
    estimate: Estimate,
    uploads: Vec<Upload>,
    presets: Vec<Preset>,
    tried: Option<Result<RewardTable, String>>,
    done: Option<String>,
}

struct Group {
    title: String,
    controls: Vec<Control>,
}

impl Group {
    fn own_values(&self) -> usize {
        self.controls.iter().filter(|control| control.is_own() && control.view.applies).count()
    }

    fn has_notes(&self) -> bool {
        self.controls
            .iter()
            .any(|Control { view, .. }| !view.errors.is_empty() || !view.warnings.is_empty())
    }
}

/// A question that the form asks before it acts. Each answer submits the form again.
struct Question {
    text: String,
    /// The answers are posted to this path.
    path: &'static str,
    /// Each answer has its button's label, name and value.
    answers: Vec<(String, &'static str, String)>,
}

/// What the form says about the values in it.
#[derive(Default)]
struct Feedback {
    /// This is the job as the check has resolved it.
    checked: Option<Params>,
    diagnostics: Diagnostics,
    banner: Option<String>,
    done: Option<String>,
    estimate: Option<Estimate>,
    question: Option<Question>,
    billing: Option<BillingQuestion>,
    /// This holds the rewards of the replies that were tried, or why there are none.
    tried: Option<Result<RewardTable, String>>,
}

impl Feedback {
    /// Adds what a check that has passed says: the estimate, and each warning at its field.
    async fn with_check(self, app: &App, page: &PageContext, checked: Checked) -> Feedback {
        let expected = app.queue.expected_time(&checked).await.ok().flatten();
        let estimate = Some(Estimate::of(&checked, expected, page.lang));
        let at_fields =
            checked.warnings.into_iter().filter(|error| !Estimate::is_about_memory(error));
        let diagnostics = Diagnostics { errors: Vec::new(), warnings: at_fields.collect() };
        Feedback { checked: Some(checked.params), diagnostics, estimate, ..self }
    }
}

/// Whether a field can be seen without opening a group.
fn is_in_sight(field: &params::Field) -> bool {
    ESSENTIALS.contains(&&*field.name) || (field.is_on_form() && OPEN_GROUPS.contains(&field.group))
}

/// Returns the parameters that choose among the backends that are set up, and among their profiles.
fn placement_parameters(backends: &[Backend]) -> Vec<&'static str> {
    let choice = (backends.len() > 1).then_some("backend");
    choice.into_iter().chain(backends.iter().filter_map(|one| one.profile_parameter())).collect()
}

async fn render(app: &App, page: &PageContext, filled: &FormState, feedback: Feedback) -> Response {
    let parts = match Parts::of(app, page, filled) {
        Ok(parts) => parts,
        Err(error) => return ApiError::from(error).into_response(),
    };
    // Whatever is wrong with the database, what was typed comes back.
    let presets = app.queue.store.presets().await.unwrap_or_default();
    let Feedback { checked, diagnostics, banner, done, estimate, question, billing, tried } =
        feedback;
    let fields = Fields::new(filled, checked.as_ref(), &diagnostics, page.lang);
    let control = |field| Control::new(field, &fields, page.lang);
    let controls_of = |group: &str| -> Vec<Control> {
        let fields = params::fields().iter().chain(JobMetadata::fields());
        let fields = fields.filter(|field| field.group == group && field.is_on_form());
        fields.filter(|field| !ESSENTIALS.contains(&&*field.name)).map(control).collect()
    };
    // What is left of the first group matters least, so it comes late.
    let folded = GROUPS[1..]
        .iter()
        .chain(&GROUPS[..1])
        .chain(&["filing"])
        .filter(|group| !OPEN_GROUPS.contains(group));
    // The choice of a backend follows the essentials, on a server that has a cluster.
    let clusters = &app.queue.clusters;
    let placement = placement_parameters(&clusters.backends());
    let is_shown = |field: &params::Field| field.is_on_form() || placement.contains(&&*field.name);
    let [errors, cautions] = [&diagnostics.errors, &diagnostics.warnings].map(|all| {
        let fieldless =
            all.iter().filter(|error| !params::form_field(&error.field).is_some_and(is_shown));
        Vec::from_iter(fieldless.map(|error| page.say(&error.message)))
    });
    let essentials =
        ESSENTIALS.iter().chain(&placement).filter_map(|name| params::field(name)).map(control);
    let [quantization, slb, grpo] = OPEN_GROUPS.map(controls_of);
    page.render(&FormPage {
        page,
        filled,
        token: format!("{:x}", jiff::Timestamp::now().as_nanosecond()),
        parts,
        essentials: essentials.map(|control| control.offering(clusters, page.lang)).collect(),
        quantization,
        slb,
        grpo,
        groups: folded
            .map(|group| Group {
                title: page.t(&format!("group-{group}")),
                controls: controls_of(group),
            })
            .collect(),
        banners: banner.into_iter().chain(errors).collect(),
        cautions,
        follow_up_notice: parts::follow_up_notice(filled, page),
        question,
        billing,
        estimate: estimate.unwrap_or_else(|| Estimate::unknown(page.lang, &[])),
        uploads: tokio::task::block_in_place(|| app.uploads.list()),
        presets,
        tried,
        done,
    })
}

async fn render_refused(
    app: &App,
    page: &PageContext,
    filled: &FormState,
    error: ApiError,
) -> Response {
    let mut filled = filled.clone();
    filled.was_refused = true;
    let diagnostics = Diagnostics { errors: error.errors, warnings: Vec::new() };
    let feedback =
        Feedback { diagnostics, banner: Some(page.say(&error.message)), ..Feedback::default() };
    (error.status, render(app, page, &filled, feedback).await).into_response()
}
