//! Renders the job form's estimate of steps, memory and time.

use askama::Template;
use nibble::msg;
use nibble::plan::preflight::Checked;
use nibble::util::error::FieldError;
use nibble::util::i18n::Lang;

use crate::queue::TimeEstimate;
use crate::wording::{bytes, count, duration};

/// The card repeats at most this many of the errors or warnings that stand at their fields, since more
/// would push the form out of sight.
const NOTES_SHOWN: usize = 3;

#[derive(Template)]
#[template(path = "estimate.html")]
pub struct Estimate {
    lang: Lang,
    figures: Option<Figures>,
    /// The errors that prevented an estimate.
    errors: Vec<String>,
    /// The warnings whose fields are out of sight.
    warnings: Vec<String>,
    /// An update of an open form carries its fields, as JSON for the page's script.
    fields: Option<serde_json::Value>,
}

struct Figures {
    steps: String,
    rows: String,
    /// Only a `qat` job knows the size of its export in advance.
    file_size: Option<String>,
    memory: String,
    /// The peak memory as a fraction of the device's memory.
    share: f64,
    time: String,
    /// If the job does not fit in memory, this holds the warning and any suggested changes as JSON.
    shortage: Option<(String, Option<String>)>,
}

impl Estimate {
    pub fn unknown(lang: Lang, errors: &[FieldError]) -> Estimate {
        let describe = |error: &FieldError| {
            match nibble::params::form_field(&error.field) {
                // This message names its field itself.
                _ if error.message.key == "param-required" => error.message.render(lang),
                None => error.message.render(lang),
                Some(field) => msg!(
                    "estimate-fault",
                    field = field.label(lang),
                    reason = error.message.clone()
                )
                .render(lang),
            }
        };
        Estimate {
            lang,
            figures: None,
            errors: errors.iter().take(NOTES_SHOWN).map(describe).collect(),
            warnings: Vec::new(),
            fields: None,
        }
    }

    pub fn carrying(self, fields: serde_json::Value) -> Estimate {
        Estimate { fields: Some(fields), ..self }
    }

    /// Whether a warning is about memory, which the estimate shows with its own buttons.
    pub fn is_about_memory(warning: &FieldError) -> bool {
        warning.message.key.starts_with("memory-")
    }

    pub fn of(checked: &Checked, expected: Option<TimeEstimate>, lang: Lang) -> Estimate {
        let memory = checked.estimate.as_ref().expect("the server knows its hardware");
        let (memory_warnings, others): (Vec<_>, Vec<_>) =
            checked.warnings.iter().partition(|warning| Estimate::is_about_memory(warning));
        let remedy =
            memory.remedy.as_ref().and_then(|(changes, _)| serde_json::to_string(changes).ok());
        let [train, valid] =
            [checked.train_rows, checked.valid_rows].map(|rows| count(rows as u64));
        let peak = bytes(memory.peak_bytes);
        let device = bytes(memory.device_bytes);
        let time =
            expected.map_or(msg!("estimate-no-time"), |TimeEstimate { seconds, like_job }| {
                msg!(
                    "estimate-time-like",
                    time = duration(seconds.max(1.0), lang),
                    job = like_job.to_string()
                )
            });
        let figures = Figures {
            steps: count(memory.steps),
            rows: format!("{train} / {valid}"),
            file_size: memory.file_bytes.map(bytes),
            memory: msg!("estimate-memory-of", peak = peak, device = device).render(lang),
            share: memory.peak_bytes as f64 / memory.device_bytes.max(1) as f64,
            time: time.render(lang),
            shortage: memory_warnings.first().map(|warning| (warning.message.render(lang), remedy)),
        };
        let is_in_sight = |warning: &FieldError| {
            nibble::params::form_field(&warning.field).is_some_and(super::is_in_sight)
        };
        let warnings = others
            .iter()
            .filter(|warning| !is_in_sight(warning))
            .take(NOTES_SHOWN)
            .map(|warning| warning.message.render(lang))
            .collect();
        Estimate { lang, figures: Some(figures), errors: Vec::new(), warnings, fields: None }
    }
}
