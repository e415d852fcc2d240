//! Decides what the form shows at each field, for a new page and for an open page's updates alike.

use nibble::msg;
use nibble::params::{self, Field, JobMetadata, Params, Task, Values, plain};
use nibble::util::error::{Diagnostics, FieldError};
use nibble::util::i18n::Lang;
use serde::Serialize;
use serde_json::Value;

use super::state::FormState;

/// What the form shows at one field, besides the user's value.
#[derive(Serialize)]
pub struct FieldView {
    /// The job has this value while the field is empty. It is written as a user would type it.
    pub default: String,
    /// An empty input shows this as its placeholder, and a drop-down as its first option.
    pub placeholder: String,
    pub applies: bool,
    pub help: String,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// These options cannot go with the user's other choices.
    pub disabled: Vec<String>,
}

pub struct Fields<'a> {
    filled: &'a FormState,
    task: Task,
    job: Values,
    diagnostics: &'a Diagnostics,
    lang: Lang,
}

impl<'a> Fields<'a> {
    /// `checked` is the job as the check has resolved it, if the form has passed one.
    pub fn new(
        filled: &'a FormState,
        checked: Option<&Params>,
        diagnostics: &'a Diagnostics,
        lang: Lang,
    ) -> Fields<'a> {
        let job = checked.cloned().unwrap_or_else(|| filled.job());
        Fields { filled, task: job.job.task, job: job.values(), diagnostics, lang }
    }

    pub fn own(&self, field: &Field) -> Option<&Value> {
        self.filled.own.get(&field.name)
    }

    /// Returns the value that the job has, or would have if the user cleared the field.
    fn default_of(&self, field: &Field) -> Value {
        let cleared;
        let job = if self.own(field).is_some() {
            let mut others = self.filled.clone();
            others.own.shift_remove(&field.name);
            cleared = others.job().values();
            &cleared
        } else {
            &self.job
        };
        job.get(&field.name).cloned().unwrap_or_default()
    }

    pub fn view(&self, field: &Field) -> FieldView {
        let Fields { task, lang, .. } = *self;
        let default = self.default_of(field);
        let words = Some(field.words(&default, lang)).filter(|words| !words.is_empty());
        let words = words.or_else(|| field.wording_for(task, lang, "absent")).unwrap_or_default();
        let at_field = |all: &[FieldError]| {
            let own = all.iter().filter(|error| error.field == field.name);
            Vec::from_iter(own.map(|error| error.message.render(lang)))
        };
        let mut errors = at_field(&self.diagnostics.errors);
        let mut warnings = at_field(&self.diagnostics.warnings);
        // A field that the user has not touched is not red before the form has been submitted.
        if self.own(field).is_none() && !self.filled.was_refused {
            warnings.append(&mut errors);
        }
        FieldView {
            default: plain(&default),
            placeholder: match is_drop_down(field) {
                true if words.is_empty() => lang.text("form-default-none"),
                true => msg!("form-default", value = words).render(lang),
                false => words,
            },
            applies: field.applies(&self.job)
                || !errors.is_empty()
                || (self.own(field).is_some() && !warnings.is_empty()),
            help: field.wording_for(task, lang, "help").unwrap_or_default(),
            errors,
            warnings,
            disabled: self.disabled_options(field),
        }
    }

    /// Returns the quantization methods that do not support the bit width which the user has chosen.
    fn disabled_options(&self, field: &Field) -> Vec<String> {
        let bits = self.filled.own.get("quant_bits").filter(|_| field.name == "quant_method");
        let Some(bits) = bits.and_then(|bits| params::parse_number(&plain(bits))) else {
            return Vec::new();
        };
        let lacking =
            params::QuantMethod::ALL.iter().filter(|method| !method.bit_widths().contains(&bits));
        lacking.map(ToString::to_string).collect()
    }

    /// Returns every field's view by its name, for the page's script.
    pub fn to_json(&self) -> Value {
        let all = params::fields().iter().chain(JobMetadata::fields());
        all.map(|field| (field.name.clone(), serde_json::json!(self.view(field)))).collect()
    }
}

/// A switch is a drop-down too, since a checkbox could not say that it follows its default.
pub fn is_drop_down(field: &Field) -> bool {
    let chooses_profile = params::Backend::PARAMETERS.contains(&&*field.name);
    field.kind == params::FieldKind::Bool || !field.choices.is_empty() || chooses_profile
}
