//! Checks the rules that the source, the locales and the docs must follow.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use nibble::params::{Field, GROUPS, fields, form_field};

use crate::support::{assert_mentions, root};

pub fn files_under(folder: &Path) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(root().join(folder))
        .unwrap()
        .flatten()
        .map(|entry| folder.join(entry.file_name()));
    let read = |path: PathBuf| match fs::read_to_string(root().join(&path)) {
        Ok(text) => vec![(path, text)],
        Err(_) => files_under(&path),
    };
    entries.flat_map(read).collect()
}

#[test]
fn each_part_knows_only_what_it_may() {
    let confined: [(&str, &[&str]); 6] = [
        // Routes are declared in one file, so that `nibble routes` lists them all and the
        // authorization test covers them.
        (".route(", &["src/server/web/routes.rs"]),
        ("tch::", &["src/trainer"]),
        ("axum::", &["src/server/web"]),
        ("sqlx::", &["src/server/store", "src/server/web/problem.rs"]),
        ("unsafe ", &["src/trainer/ffi", "src/trainer/kernels"]),
        (
            "QuantizedWeight",
            &[
                "src/trainer/quant",
                "src/trainer/layers",
                "src/trainer/models/loader",
                "src/trainer/parity",
                "src/trainer/parity.rs",
            ],
        ),
    ];
    for (path, source) in files_under(Path::new("src")) {
        let source = source.replace("watch::", "").replace("fetch::", "").replace("Match::", "");
        for (word, places) in confined.iter().filter(|(word, _)| source.contains(word)) {
            assert!(
                places.iter().any(|place| path.starts_with(place)),
                "{} uses {word}",
                path.display()
            );
        }
    }
    let links_libtorch = |program: &str| {
        let libraries = std::process::Command::new("ldd").arg(program).output().unwrap().stdout;
        String::from_utf8_lossy(&libraries).contains("libtorch")
    };
    assert!(
        !links_libtorch(env!("CARGO_BIN_EXE_nibble"))
            && links_libtorch(env!("CARGO_BIN_EXE_nibble-trainer"))
    );
}

fn names_after(text: &str, opening: char) -> BTreeSet<String> {
    let name =
        |rest: &str| rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').collect();
    text.split(opening).skip(1).map(name).collect()
}

/// Returns each locale entry, `key` or `key.attribute`, with the arguments that it uses.
fn entries(folder: &str) -> BTreeMap<String, BTreeSet<String>> {
    let mut entries: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let (mut key, mut entry) = (String::new(), String::new());
    for (_, source) in files_under(&Path::new("locales").join(folder)) {
        for line in source.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let name = line.trim_start().split(' ').next().unwrap();
            if !line.starts_with(' ') {
                (key, entry) = (name.to_owned(), name.to_owned());
            } else if name.starts_with('.') {
                entry = format!("{key}{name}");
            }
            entries.entry(entry.clone()).or_default().extend(names_after(line, '$'));
        }
    }
    entries
}

/// Returns the argument names of a `msg!` call, given the text that follows its key.
fn arguments(call: &str) -> BTreeSet<String> {
    let mut depth = 1;
    let top_level = call.chars().map_while(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        (depth > 0).then_some(if depth == 1 { c } else { ' ' })
    });
    top_level
        .collect::<String>()
        .split(',')
        .filter_map(|part| Some(part.split_once(" =")?.0.trim().to_owned()))
        .collect()
}

#[test]
fn both_languages_have_every_text_that_is_used() {
    let english = entries("en");
    assert_eq!(english, entries("zh"));
    let embedded = fs::read_to_string(root().join("src/util/i18n/mod.rs")).unwrap();
    for (path, _) in files_under(Path::new("locales/en")) {
        assert_mentions(&embedded, &[&format!("/{}\"", path.file_name().unwrap().display())]);
    }

    let sources = [files_under(Path::new("src")), files_under(Path::new("templates"))].concat();
    for (path, source) in sources.iter().filter(|(path, _)| !path.starts_with("src/util/i18n")) {
        for call in
            ["msg!(", ".t(", ".text("].into_iter().flat_map(|opening| source.split(opening).skip(1))
        {
            let Some((key, rest)) =
                call.trim_start().strip_prefix('"').and_then(|call| call.split_once('"'))
            else {
                continue;
            };
            assert_eq!(english.get(key), Some(&arguments(rest)), "{key} in {}", path.display());
        }
    }
    let built_at_run_time = [
        "param-",
        "group-",
        "status-",
        "phase-",
        "api-",
        "format-of-export-",
        "metric-",
        "input-",
        "range-",
    ];
    for key in
        english.keys().filter(|key| !built_at_run_time.iter().any(|prefix| key.starts_with(prefix)))
    {
        assert!(
            sources.iter().any(|(_, source)| source.contains(&format!("\"{key}\""))),
            "{key} is never used"
        );
    }
    let parameters = fields()
        .iter()
        .flat_map(|field| [format!("param-{}", field.name), format!("param-{}.help", field.name)]);
    for key in parameters.chain(GROUPS.iter().map(|group| format!("group-{group}"))) {
        assert!(english.contains_key(&key), "{key} is missing");
    }
}

/// Only the command line, the API or another tool's job file can lead to these files' texts.
const FOR_SCRIPTS: [&str; 5] =
    ["api.ftl", "client.ftl", "import.ftl", "install.ftl", "serving.ftl"];

/// Lines that start like this are comments, are for the terminal, or quote what the user must type.
const LITERAL: [&str; 4] = ["#", "cli-", "sweep-needs-list", "source-option-unknown"];

#[test]
fn texts_name_parameters_only_through_the_functions_that_label_them() {
    let call = regex::Regex::new(r#"(FIELD|CHOICE)\("([^"]*)"(?:, "([^"]*)")?"#).unwrap();
    let bare_name =
        regex::Regex::new(r"(?:^|[^a-zA-Z0-9_$\-\x22./])([a-z0-9]+(?:_[a-z0-9]+)+)").unwrap();
    let mut faults = Vec::new();
    for (path, source) in files_under(Path::new("locales")) {
        for (name, value) in call.captures_iter(&source).map(|own| (own[2].to_owned(), own.get(3)))
        {
            let takes = |field: &Field| {
                value.is_none_or(|value| field.read(&value.as_str().into()).is_ok())
            };
            if !form_field(&name).is_some_and(takes) {
                faults.push(format!("{}: {name} {value:?}", path.display()));
            }
        }
        let is_for_pages = !FOR_SCRIPTS.iter().any(|name| path.ends_with(name));
        let texts = source
            .lines()
            .filter(|line| is_for_pages && !LITERAL.iter().any(|start| line.starts_with(start)));
        for text in texts.filter_map(|line| Some(line.split_once(" = ")?.1)) {
            let bare = bare_name
                .captures_iter(text)
                .filter(|own| fields().iter().any(|field| field.name == own[1]));
            faults.extend(bare.map(|own| format!("{}: {} in {text}", path.display(), &own[1])));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
