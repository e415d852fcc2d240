//! Writes a job as a curl command, a `nibble train` command and a YAML file.

use askama::Template;
use nibble::params::{Backend, Values, plain};
use nibble::util::i18n::Lang;

use super::PageContext;
use crate::web::{API, App};
use crate::wording::shell_word;

#[derive(Template)]
#[template(path = "snippets.html")]
pub struct Snippets {
    lang: Lang,
    /// Each snippet follows its title.
    texts: [(&'static str, String); 3],
}

fn curl(values: &Values, page: &PageContext) -> String {
    let url = shell_word(&format!("{}{API}/jobs", page.base_url));
    let token = page.user_name().map(|_| r#"-H "Authorization: Bearer $NIBBLE_TOKEN""#.to_owned());
    let body =
        format!("-d {}", shell_word(&serde_json::to_string_pretty(values).unwrap_or_default()));
    let lines = [format!("curl {url}")]
        .into_iter()
        .chain(token)
        .chain(["-H 'Content-Type: application/json'".to_owned(), body]);
    Vec::from_iter(lines).join(" \\\n  ")
}

fn command(values: &Values) -> String {
    // `nibble train` runs where it is typed, so it takes no backend.
    let flags = values
        .iter()
        .filter(|(name, _)| !Backend::PARAMETERS.contains(&name.as_str()))
        .flat_map(|(name, value)| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter()
                .map(move |item| (name, item))
        })
        .map(|(name, value)| {
            let flag = name.replace('_', "-");
            let value = plain(value);
            format!(
                " \\\n  --{flag}{}{}",
                if value.starts_with('-') { '=' } else { ' ' },
                shell_word(&value)
            )
        });
    format!("nibble train --output-dir run{}", String::from_iter(flags))
}

impl Snippets {
    pub fn new(app: &App, values: &Values, page: &PageContext) -> Snippets {
        // `nibble train` has no queue, so it takes no metadata, and needs a job's folder for its number.
        let (mut local, _) = app.queue.request(values.clone()).into_values();
        local.retain(|name, _| nibble::params::field(name).is_some());
        let yaml = serde_saphyr::to_string(&local).unwrap_or_default();
        Snippets {
            lang: page.lang,
            texts: [("curl", curl(values, page)), ("CLI", command(&local)), ("YAML", yaml)],
        }
    }
}
