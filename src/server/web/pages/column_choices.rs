//! Builds the data preview's drop-downs: the task, and a column for each input that it reads.

use nibble::data::{Mapping, column_names};
use nibble::msg;
use nibble::params::task_columns::{self, column_params};
use nibble::params::{self, Field, Modality, Task, Trainer, Values, plain};
use nibble::util::i18n::Lang;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
pub struct Select {
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    pub field: &'static Field,
    /// Each option has its value, its label and whether it is selected.
    pub options: Vec<(String, String, bool)>,
}

pub fn field(name: &str) -> &'static Field {
    params::form_field(name).expect("a declared parameter")
}

fn write_name<S: Serializer>(field: &Field, serializer: S) -> Result<S::Ok, S::Error> {
    field.name.serialize(serializer)
}

fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Field, D::Error> {
    Ok(field(&String::deserialize(deserializer)?))
}

/// Returns the drop-downs in order. `mapping` holds the columns that were detected, if the data
/// could be read.
pub fn selects(
    typed: &Values,
    task: Task,
    columns: &[String],
    mapping: Option<&Mapping>,
    lang: Lang,
) -> Vec<Select> {
    let select = |name: &str, detected: Option<String>, values: Vec<String>| {
        let field = field(name);
        let given = typed.get(name).map(plain).unwrap_or_default();
        let chosen =
            if field.is_list { column_names(&given).collect() } else { vec![given.trim()] };
        let option = |value: String| {
            let is_chosen = chosen.iter().any(|name| name.to_lowercase() == value.to_lowercase());
            (
                value.clone(),
                field.wording(lang, &format!("choice-{value}")).unwrap_or(value),
                is_chosen,
            )
        };
        let automatic = match detected.filter(|_| given.is_empty()) {
            Some(column) => msg!("preview-detected", column = column).render(lang),
            None if given.is_empty() && mapping.is_some() => lang.text("preview-unused"),
            None => lang.text("preview-automatic"),
        };
        let first = (name != "task").then(|| (String::new(), automatic, given.is_empty()));
        Select { field, options: first.into_iter().chain(values.into_iter().map(option)).collect() }
    };
    let mut selects = vec![select("task", None, Task::ALL.iter().map(Task::to_string).collect())];
    let trainers = match task.spec().modality {
        Modality::Table => vec![Trainer::Classification, Trainer::Regression],
        Modality::Text | Modality::Image => task_columns::trainers(task),
    };
    let detected = mapping.and_then(|mapping| mapping.trainer).map(|trainer| trainer.to_string());
    selects.extend(
        (!trainers.is_empty()).then(|| {
            select("trainer", detected, trainers.iter().map(Trainer::to_string).collect())
        }),
    );
    let has_columns =
        !columns.is_empty() && mapping.is_none_or(|mapping| !mapping.columns.is_empty());
    for param in column_params(task).into_iter().filter(|_| has_columns) {
        selects.push(select(
            param,
            mapping.and_then(|mapping| mapping.column(param)).map(Into::into),
            columns.to_vec(),
        ));
    }
    selects
}
