//! Renders one parameter as a form control.

use askama::Template;
use nibble::msg;
use nibble::params::{Backend, Field, FieldKind, WeightFormat, plain};
use nibble::protocol::cluster::{Clusters, Profile};
use nibble::util::i18n::Lang;
use serde_json::Value;

use super::fields::{FieldView, Fields, is_drop_down};
use crate::wording::duration;

#[derive(Template)]
#[template(path = "control.html")]
pub struct Control {
    pub field: &'static Field,
    pub view: FieldView,
    label: String,
    /// This is the user's value, which is empty while the field follows its default.
    value: String,
    /// A repeatable parameter has an input for each of these too.
    more_values: Vec<String>,
    /// This labels the button that adds an input.
    another: String,
    options: Vec<Choice>,
}

struct Choice {
    value: String,
    label: String,
}

fn choices(field: &Field, lang: Lang) -> Vec<Choice> {
    let is_offered = |choice: &&Value| {
        let has_format = || WeightFormat::all_widths().any(|(_, width)| **choice == width);
        field.name != "quant_bits" || **choice == 0 || has_format()
    };
    let switch = [true, false].map(Value::from);
    let all = if field.kind == FieldKind::Bool { &switch[..] } else { &field.choices };
    let choice = |value: &Value| Choice { value: plain(value), label: field.words(value, lang) };
    all.iter().filter(is_offered).map(choice).collect()
}

/// Returns the text of each input that a value takes. There is at least one.
pub fn inputs_of(field: &Field, value: &Value) -> Vec<String> {
    let items = if field.is_repeatable { Field::items(value) } else { vec![value.clone()] };
    let texts = Vec::from_iter(items.iter().map(plain).filter(|text| !text.is_empty()));
    if texts.is_empty() { vec![String::new()] } else { texts }
}

impl Control {
    pub fn new(field: &'static Field, fields: &Fields, lang: Lang) -> Control {
        let view = fields.view(field);
        let own = fields.own(field).cloned().unwrap_or_default();
        // Numbers and text stay as they were typed.
        let own = field.read(&own).ok().filter(|_| is_drop_down(field)).unwrap_or(own);
        let mut inputs = inputs_of(field, &own);
        let value = inputs.remove(0);
        Control {
            field,
            label: field.label(lang),
            value: if value.is_empty() && field.name == "task" {
                view.default.clone()
            } else {
                value
            },
            more_values: inputs,
            another: field.wording(lang, "another").unwrap_or_else(|| lang.text("form-add-source")),
            options: choices(field, lang),
            view,
        }
    }

    /// Everything else follows the task, which therefore has no default to follow.
    fn can_follow(&self) -> bool {
        self.field.name != "task"
    }

    pub fn is_own(&self) -> bool {
        self.can_follow() && !self.value.is_empty()
    }

    /// Whether the user's value is none of the options, as in a link with a mistake. It stays on the
    /// form, so that the check can name it.
    fn is_unlisted(&self) -> bool {
        !self.value.is_empty() && self.options.iter().all(|option| option.value != self.value)
    }

    /// Offers what the server has set up, if this control chooses a backend or a backend's profile.
    pub fn offering(mut self, clusters: &Clusters, lang: Lang) -> Control {
        let choice = |backend: Backend, profile: Profile| {
            let time = profile
                .time_limit_minutes
                .map(|minutes| duration(f64::from(minutes.get()) * 60.0, lang));
            let size = match backend.rental().and_then(|own| own.machine_named(&profile.name)) {
                Some(machine) => machine.to_string(),
                None => msg!("profile-size", nodes = profile.nodes.get(), gpus = profile.gpus)
                    .render(lang),
            };
            let label =
                Vec::from_iter([profile.name.clone(), size].into_iter().chain(time)).join(" · ");
            Choice { value: profile.name, label }
        };
        let backends = clusters.backends();
        let name = &*self.field.name;
        if name == "backend" {
            // A cloned job keeps a backend that is gone, so that the check can say so.
            self.options.retain(|option| {
                option.value == self.value
                    || backends.iter().any(|backend| backend.to_string() == option.value)
            });
            for rental in backends.iter().filter_map(|backend| backend.rental()) {
                let machine = rental.fixed_machine().and_then(|name| rental.machine_named(name));
                let option = self.options.iter_mut().find(|option| option.value == rental.name());
                if let Some((option, machine)) = option.zip(machine) {
                    option.label = format!("{} · {machine}", option.value);
                }
            }
        }
        if let Some(&backend) = backends.iter().find(|own| own.profile_parameter() == Some(name)) {
            self.options =
                clusters.profiles(backend).into_iter().map(|own| choice(backend, own)).collect();
        }
        self
    }

    fn is_number(&self) -> bool {
        matches!(self.field.kind, FieldKind::Integer | FieldKind::Number)
    }

    /// Returns the id of the `datalist` that suggests the field's values, if it has one.
    fn suggestions(&self) -> Option<&'static str> {
        match &*self.field.name {
            "model" | "teacher_model" => Some("models"),
            "data_path" | "valid_path" => Some("datasets"),
            "reward" => Some("rewards"),
            _ => None,
        }
    }
}
