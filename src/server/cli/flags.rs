//! Derives one flag from each declared parameter, and parses `--update`.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};
use nibble::msg;
use nibble::params::{self, Field, FieldKind, Request, SWITCHES, Values, plain};
use nibble::util::i18n::{Lang, Message};
use serde_json::Value;

/// clap cannot declare these single-dash flags, so they are expanded before it parses.
const SHORT_FORMS: &[(&str, &str)] = &[
    ("-cpu", "--use-cpu"),
    ("-mprec", "--mixed-precision"),
    ("-j", "--num-workers"),
    ("-spl", "--split"),
    ("-tbz", "--train-batch-size"),
    ("-vbz", "--valid-batch-size"),
    ("-wd", "--weight-decay"),
    ("-ts", "--total-samples"),
    ("-ns", "--num-samples"),
    ("-update", "--update"),
];

/// More choices than this are listed in a flag's help, where they can wrap.
const MAX_CHOICES_IN_FLAG: usize = 10;

pub fn expand_short_form(argument: OsString) -> OsString {
    let text = argument.to_str().unwrap_or_default();
    let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
    let long = SHORT_FORMS
        .iter()
        .find(|(short, _)| *short == flag)
        .map(|(_, long)| format!("{long}{value}"));
    long.map_or(argument, OsString::from)
}

/// Holds only the flags that were really given, so that no default overrides a job file.
pub struct ParameterFlags {
    given: Values,
    updates: Vec<String>,
}

impl ParameterFlags {
    pub fn is_empty(&self) -> bool {
        self.given.is_empty() && self.updates.is_empty()
    }

    /// Applies the flags over the request's values, and `--update` over the flags.
    pub fn apply_to(self, request: Request) -> Result<Request, Message> {
        let mut request = request.with(self.given);
        for item in self.updates.iter().flat_map(|update| update_items(update)) {
            let (name, typed) =
                item.split_once('=').ok_or_else(|| msg!("cli-bad-update", item = item))?;
            let value = match typed {
                "null" | "~" => Value::Null,
                list if list.starts_with('[') => {
                    serde_saphyr::from_str(list).unwrap_or_else(|_| list.into())
                }
                single => single.trim_matches(['"', '\'']).into(),
            };
            request = request.with([(name.to_owned(), value)]);
        }
        Ok(request)
    }
}

/// Splits at spaces that stand outside quotes and brackets.
fn update_items(update: &str) -> impl Iterator<Item = &str> {
    let mut closing = None;
    let mut previous = ' ';
    let ends_item = move |c: char| {
        closing = match (closing, std::mem::replace(&mut previous, c), c) {
            (None, '=', '"' | '\'') => Some(c),
            (None, '=', '[') => Some(']'),
            _ => closing.filter(|&closing| closing != c),
        };
        closing.is_none() && c.is_whitespace()
    };
    update.split(ends_item).filter(|item| !item.is_empty())
}

fn flag(field: &Field, lang: Lang) -> Arg {
    let long = field.name.replace('_', "-");
    let mut aliases: Vec<String> =
        field.names().flat_map(|name| [name.clone(), name.replace('_', "-")]).collect();
    aliases.dedup();
    aliases.retain(|alias| *alias != long);

    let mut help = field.wording(lang, "help").unwrap_or_default();
    if !plain(&field.default).is_empty() {
        help += &format!(" [{}]", plain(&field.default));
    }
    let choices: Vec<String> = field.choices.iter().map(plain).collect();
    let is_long_list = choices.len() > MAX_CHOICES_IN_FLAG;
    if is_long_list {
        help += &format!("\n{}", choices.join(", "));
    }
    let flag = Arg::new(field.name.clone())
        .long(long)
        .aliases(aliases)
        .help(help)
        // A long list of choices would otherwise squeeze the help beside it to one word a line.
        .next_line_help(true)
        .help_heading(lang.text(&format!("group-{}", field.group)))
        .value_name(if choices.is_empty() || is_long_list {
            format!("{:?}", field.kind).to_uppercase()
        } else {
            choices.join("|")
        });
    match field.kind {
        _ if field.is_repeatable => flag.action(ArgAction::Append),
        FieldKind::Bool => flag.num_args(0..=1).default_missing_value("true"),
        _ if field.multiline => flag.allow_hyphen_values(true),
        _ => flag.allow_negative_numbers(true),
    }
}

/// Declares one of transformers' switches, which the help leaves out as it does the aliases.
fn switch(name: &'static str) -> Arg {
    let dashed = name.replace('_', "-");
    let flag = Arg::new(name).long(name).aliases((dashed != name).then_some(dashed));
    flag.hide(true).num_args(0..=1).default_missing_value("true")
}

impl clap::Args for ParameterFlags {
    fn augment_args(command: Command) -> Command {
        let update =
            Arg::new("update").long("update").value_name("\"a=1 b=2\"").action(ArgAction::Append);
        let lang = Lang::from_env();
        command
            .arg(update.help("Overrides the file and the flags"))
            .args(params::fields().iter().map(|field| flag(field, lang)))
            .args(SWITCHES.map(switch))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ParameterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name: &str| {
            let mut all = Vec::from_iter(
                matches.get_many::<String>(name)?.map(|typed| Value::from(&**typed)),
            );
            Some((name.to_owned(), if all.len() == 1 { all.remove(0) } else { all.into() }))
        };
        Ok(ParameterFlags {
            given: params::fields()
                .iter()
                .map(|field| &*field.name)
                .chain(SWITCHES)
                .filter_map(given)
                .collect(),
            updates: matches.get_many("update").into_iter().flatten().cloned().collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
