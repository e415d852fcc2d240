//! Finds the training command in a script or among words, and reads its arguments as keys.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::shell::{self, Shell, UNEXPANDED, Variables, assignment};
use super::swift::Mode;
use super::translation::{Translation, shown};
use super::{Origin, llama_factory, refusal, swift, values_of};
use crate::msg;
use crate::params::{Request, Values};
use crate::util::error::Diagnostics;

#[derive(Clone, Copy)]
enum Program {
    LlamaFactory,
    Swift(Mode),
    Megatron,
}

/// Each row holds a program's name and its subcommand.
const PROGRAMS: &[(&str, &str, Program)] = &[
    ("swift", "sft", Program::Swift(Mode::Sft)),
    ("swift", "pt", Program::Swift(Mode::Pretrain)),
    ("swift", "rlhf", Program::Swift(Mode::Rlhf)),
    ("llamafactory-cli", "train", Program::LlamaFactory),
    ("lmf", "train", Program::LlamaFactory),
    ("megatron", "sft", Program::Megatron),
    ("megatron", "pt", Program::Megatron),
    ("megatron", "rlhf", Program::Megatron),
];

/// The values of keys with these endings are never read, so they may stay unexpanded.
const UNREAD_ENDINGS: [&str; 4] = ["output_dir", "logging_dir", "_token", "_api_key"];

const NOT_RUN: &str = "import-not-run";

/// Returns whether a text calls one of the programs, with whatever subcommand.
pub fn is_script(text: &str) -> bool {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let names = Vec::from_iter(PROGRAMS.iter().map(|row| row.0)).join("|");
        Regex::new(&format!(r"(?m)^(?:[^#\n]*[ \t/;&])?(?:{names})[ \t]+[a-z\\]"))
            .expect("a valid pattern")
    });
    CALL.is_match(text)
}

/// Translates the first training command of a shell script.
pub fn from_script(text: &str, origin: Origin) -> Result<Request, Diagnostics> {
    let script = shell::tidied(text);
    let mut shell = Shell::new(&script);
    let mut training = None;
    let mut others = BTreeSet::new();
    while let Some(words) = shell.next_command().map_err(refusal)? {
        if training.is_none() && find(&words).is_some() {
            training = Some((words, shell.environment()));
        } else if training.is_some() && is_flag(&words[0]) {
            return Err(refusal(msg!("import-detached-flag", flag = shown(flag_name(&words[0])))));
        } else {
            others.extend(command_name(&words));
        }
    }
    let (words, variables) = training.unwrap_or_default();
    translate(&words, variables, others, origin)
}

/// Translates a command that a shell has split already. A single word is a command in quotes.
pub fn from_words(words: &[String], origin: Origin) -> Result<Request, Diagnostics> {
    match words {
        [script] => from_script(script, origin),
        _ => translate(words, Variables::new(), BTreeSet::new(), origin),
    }
}

/// Returns the program, and the position of its name.
fn find(words: &[String]) -> Option<(usize, Program)> {
    words.windows(2).enumerate().find_map(|(at, pair)| {
        let (name, subcommand) = (pair[0].rsplit('/').next()?, pair[1].as_str());
        PROGRAMS.iter().find(|row| row.0 == name && row.1 == subcommand).map(|row| (at, row.2))
    })
}

/// Names a command without its arguments, which may hold a secret.
fn command_name(words: &[String]) -> Option<String> {
    let mut words = words.iter().filter(|word| assignment(word).is_none());
    let name = words.next()?;
    let subcommand = words.next().filter(|_| PROGRAMS.iter().any(|row| row.0 == name.as_str()));
    Some(subcommand.map_or_else(|| name.clone(), |subcommand| format!("{name} {subcommand}")))
}

fn is_flag(word: &str) -> bool {
    word.strip_prefix("--").is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
}

fn flag_name(word: &str) -> &str {
    word.split_once('=').map_or(word, |(name, _)| name)
}

fn is_config(word: &str) -> bool {
    !word.contains(['=', UNEXPANDED])
        && [".yaml", ".yml", ".json"].iter().any(|extension| word.ends_with(extension))
}

fn translate(
    words: &[String],
    mut variables: Variables,
    mut others: BTreeSet<String>,
    mut origin: Origin,
) -> Result<Request, Diagnostics> {
    let (at, program) = find(words).ok_or_else(|| refusal(msg!("import-no-command")))?;
    let (prefix, mut arguments) = (&words[..at], &words[at + 2..]);
    for (name, value) in prefix.iter().filter_map(|word| assignment(word)) {
        variables.insert(name.to_owned(), value.to_owned());
    }
    // A lone `$` is the prompt that was copied with the command.
    others.extend(command_name(prefix).filter(|name| name != "$"));
    let (tool, mode) = match program {
        Program::LlamaFactory => (llama_factory::TOOL, None),
        Program::Swift(mode) => (swift::TOOL, Some(mode)),
        Program::Megatron => return Err(refusal(msg!("import-megatron"))),
    };
    let mut given = Values::new();
    if let Some(name) = arguments.first().filter(|word| is_config(word)) {
        let (path, text) = origin.read(name).map_err(refusal)?;
        given = values_of(&text, &path).map_err(refusal)?;
        origin = origin.within(&path);
        arguments = &arguments[1..];
    }
    let mut job = Translation::new(tool, origin, given, variables);
    for name in &others {
        job.remark(NOT_RUN, name);
    }
    read_arguments(&mut job, arguments);
    match mode {
        Some(mode) => swift::translate(job, mode),
        None => llama_factory::translate(job),
    }
}

/// Reads `key=value` words, and then flags with any number of values. A later one wins.
fn read_arguments(job: &mut Translation, arguments: &[String]) {
    let first_flag = arguments.iter().position(|word| is_flag(word)).unwrap_or(arguments.len());
    let (overrides, flags) = arguments.split_at(first_flag);
    for word in overrides {
        match assignment(word) {
            Some((key, value)) => give(job, key, &[value]),
            None if word.contains(UNEXPANDED) => refuse_unexpanded(job, word),
            None => job.refuse(msg!("import-stray-word", word = shown(word))),
        }
    }
    for words in flags.chunk_by(|_, next| !is_flag(next)) {
        let joined = words[0].split_once('=').map(|(_, value)| value);
        let values = joined.into_iter().chain(words[1..].iter().map(String::as_str));
        give(job, &flag_name(&words[0])[2..].replace('-', "_"), &Vec::from_iter(values));
    }
}

fn give(job: &mut Translation, key: &str, values: &[&str]) {
    let is_unread = UNREAD_ENDINGS.iter().any(|ending| key.ends_with(ending));
    let mut read = values.iter().skip(usize::from(is_unread));
    if let Some(word) = read.find(|word| word.contains(UNEXPANDED)) {
        refuse_unexpanded(job, word);
        return;
    }
    let value = match values {
        [] => Value::Bool(true),
        [single] => Value::from(*single),
        several => Value::from(several.to_vec()),
    };
    job.given.insert(key.to_owned(), value);
}

fn refuse_unexpanded(job: &mut Translation, word: &str) {
    job.refuse(msg!("import-unexpanded", word = shown(word)));
}
