//! Writes ms-swift's datasets, which have the form `HUB::ID:SUBSET#ROWS`, as sources.

use crate::io::extensions::is_data_file;
use crate::msg;
use crate::params::import::source::{self, Part, Source, TRAINING, VALIDATION};
use crate::params::import::translation::Translation;
use crate::params::plain;

/// These rows of Nibble's take the place of ms-swift's self-cognition dataset.
pub const IDENTITY: &str = "sample:identity";
const SELF_COGNITION: [&str; 3] =
    ["self-cognition", "swift/self-cognition", "modelscope/self-cognition"];

/// Each prefix names the hub beside it.
const HUBS: [(&str, &str); 2] = [("hf", "huggingface"), ("ms", "modelscope")];

/// Each row holds a column parameter, and the names that `columns` may give to such a column.
const COLUMNS: &[(&str, &str)] = &[
    ("prompt_text_column", "query prompt input instruction question problem"),
    ("text_column", "messages response answer output target text completion content"),
    ("rejected_text_column", "rejected_response rejected_messages"),
    ("image_column", "images"),
];

/// `columns` removes a column by giving it this name.
const REMOVED: &str = "_";

/// Returns whether the job has any data besides the self-cognition rows.
pub fn translate(job: &mut Translation) -> bool {
    let columns = columns(job);
    let mut has_other_data = false;
    for (key, part) in [("dataset", TRAINING), ("val_dataset", VALIDATION)] {
        let names = job.take_list(key);
        let mut sources = Vec::new();
        for name in source::bounded(job, names) {
            let mut source = parse(job, key, part, &name);
            if source.path != IDENTITY {
                source.options.extend_from_slice(&columns);
                has_other_data = true;
            }
            sources.push(source);
        }
        source::set(job, part, &sources);
    }
    for key in ["model_name", "model_author"] {
        let names = job.take_list(key);
        if !names.is_empty() {
            job.carry(key, key, names.join("|"));
        }
    }
    has_other_data
}

fn columns(job: &mut Translation) -> Vec<(&'static str, String)> {
    let mut columns = Vec::new();
    for (column, role) in job.take_object("columns") {
        let role = plain(&role);
        match COLUMNS.iter().find(|row| row.1.split(' ').any(|known| known == role)) {
            Some(row) => columns.push((row.0, column)),
            None if role == REMOVED => job.remark("import-columns-kept", &column),
            None => job.lack(&format!("columns.{column}"), &role, "lack-column-names"),
        }
    }
    columns
}

fn parse(job: &mut Translation, key: &str, part: Part, typed: &str) -> Source {
    let (prefix, rest) = typed.split_once("::").unwrap_or(("", typed));
    let (rest, rows) = match rest.rsplit_once('#').map(|(path, rows)| (path, rows.parse::<u64>())) {
        Some((path, Ok(rows))) => (path, Some(rows)),
        Some((_, Err(_))) | None => (rest, None),
    };
    let (path, subset) = match rest.split_once(':') {
        Some((path, subset)) if !is_data_file(rest) => (path, Some(subset)),
        Some(_) | None => (rest, None),
    };
    if SELF_COGNITION.contains(&path) {
        job.note(msg!("import-self-cognition"));
        return Source { path: IDENTITY.to_owned(), rows, options: Vec::new() };
    }
    if subset.is_some_and(|subset| subset == "all" || subset.contains('/')) {
        job.lack(key, typed, "lack-several-subsets");
    }
    let mut source = Source { path: path.to_owned(), rows, options: Vec::new() };
    if let Some((_, hub)) = HUBS.iter().find(|row| row.0.eq_ignore_ascii_case(prefix)) {
        source.options.push(("hub", (*hub).to_owned()));
    }
    // The form of the name must tell, since a server may not look at the path.
    let is_id =
        path.split('/').count() == 2 && !path.starts_with(['/', '.', '~']) && !is_data_file(path);
    if is_id || subset.is_some() {
        source.choose_split(part, subset, "train");
        job.note(msg!("import-swift-datasets"));
    } else if !job.origin.is_local() {
        job.note(msg!("import-server-paths"));
    }
    source
}
