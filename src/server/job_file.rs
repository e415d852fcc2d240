//! Reads parameters from a JSON or YAML file, which holds one flat object or an object for each
//! group. It also reads a run's `job.json`, what `nibble import` prints, and other tools' jobs.

use std::path::Path;

use nibble::params::import::{self, Origin, refusal};
use nibble::params::{GROUPS, Request, Values};
use nibble::protocol::check_format;
use nibble::util::error::Diagnostics;
use serde_json::Value;

pub fn read(path: &Path) -> Result<Request, Diagnostics> {
    read_with(path, None)
}

/// Reads a file, and looks up LLaMA-Factory's datasets in `dataset_info` if that is given.
pub fn read_with(path: &Path, dataset_info: Option<&Path>) -> Result<Request, Diagnostics> {
    let text = nibble::io::text::read_text(path).map_err(refusal)?;
    parse(&text, path, Origin::local(dataset_info).within(path))
}

pub fn parse(text: &str, path: &Path, origin: Origin) -> Result<Request, Diagnostics> {
    let parsed = import::values_of(text, path);
    // A command with a colon in it is valid YAML too, but its key is no name.
    let is_object = parsed
        .as_ref()
        .is_ok_and(|values| values.keys().all(|key| !key.trim().contains(char::is_whitespace)));
    if !is_object && import::is_script(text) {
        return import::from_script(text, origin);
    }
    let mut values = without_notes(parsed.map_err(refusal)?);
    if let Some(imported) = import::from_values(&values, origin) {
        return imported;
    }
    let version = values.remove("format_version");
    check_format(path, version.as_ref().unwrap_or(&Value::Null)).map_err(refusal)?;
    let flat = values.into_iter().flat_map(|(name, value)| match value {
        Value::Object(group) if GROUPS.contains(&name.as_str()) => group.into_iter().collect(),
        single => vec![(name, single)],
    });
    Ok(if version.is_some() { Request::inheriting(flat) } else { Request::new(flat) })
}

/// Takes the parameters out of what `nibble import` prints. Any other object stays as it is.
fn without_notes(values: Values) -> Values {
    let is_printed = values.keys().all(|key| key == "params" || key == "notes");
    let params = values.get("params").and_then(Value::as_object).filter(|_| is_printed).cloned();
    params.unwrap_or(values)
}
