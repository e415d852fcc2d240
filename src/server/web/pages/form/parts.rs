//! Renders the parts of the form that depend on its values, apart from the fields and the estimate.

use askama::Template;
use nibble::io::samples::IDENTITY_SAMPLE;
use nibble::msg;
use nibble::params::{Params, Request, RowKind, Task, plain};
use nibble::plan::preflight::suggested_id;
use serde::Serialize;

use super::format_question::FormatQuestion;
use super::prefill;
use super::schedule::SchedulePlot;
use super::state::FormState;
use crate::web::App;
use crate::web::pages::PageContext;
use crate::web::pages::snippets::Snippets;

/// Each part is the HTML inside the page's element whose `data-part` has its name.
#[derive(Serialize)]
pub struct Parts {
    pub lead: String,
    pub models: String,
    pub samples: String,
    pub format_question: String,
    pub plot: String,
    pub snippets: String,
}

#[derive(Template)]
#[template(path = "model-buttons.html")]
struct ModelButtons {
    models: Vec<&'static str>,
}

#[derive(Template)]
#[template(path = "sample-buttons.html")]
struct SampleButtons<'a> {
    page: &'a PageContext,
    task: Task,
}

fn lead(job: &Params, page: &PageContext) -> String {
    let task = job.job.task.spec();
    let is_usual_model = job.job.model == prefill::usual_model(&job.job);
    match task.sample.is_some_and(|sample| job.data.data_path == sample) {
        true if job.job.task.reads_images() => page.t("form-lead-shapes"),
        // Calibration or another model makes the sample's job take longer than its lead says.
        true if job.calibrated_format().is_none() && is_usual_model => match task.rows {
            RowKind::Chats | RowKind::Documents => page.t("form-lead-sample"),
            RowKind::PreferencePairs | RowKind::RatedReplies => page.t("form-lead-preferences"),
            RowKind::Prompts => page.t("form-lead-sums"),
            RowKind::ImageChats | RowKind::LabelledTexts | RowKind::Images | RowKind::TableRows => {
                page.t("form-lead-other-sample")
            }
        },
        _ => page.t("form-lead"),
    }
}

/// Says which of the user's values have given way to a new task or width, if any have.
pub fn follow_up_notice(filled: &FormState, page: &PageContext) -> Option<String> {
    let cleared = filled.follow_ups.iter().filter(|(_, value)| plain(value).is_empty());
    let names = Vec::from_iter(cleared.map(|(name, _)| msg!("field", name = name)));
    (!names.is_empty()).then(|| page.say(&msg!("form-cleared", fields = names)))
}

impl Parts {
    pub fn of(app: &App, page: &PageContext, filled: &FormState) -> askama::Result<Parts> {
        let (job, diagnostics) = Request::new(filled.values()).resolve();
        let task = job.job.task;
        let models = task.spec().suggested_models.iter();
        let models = models.map(|model| suggested_id(model, job.job.hub)).collect();
        let lead = askama::filters::escape(lead(&job, page), askama::filters::Html)?;
        Ok(Parts {
            lead: lead.to_string(),
            models: ModelButtons { models }.render()?,
            samples: SampleButtons { page, task }.render()?,
            format_question: FormatQuestion::new(&job, page.lang).render()?,
            plot: SchedulePlot::new(&job, &diagnostics, page.lang).render()?,
            snippets: Snippets::new(app, &filled.for_scripts(), page).render()?,
        })
    }
}
