//! Renders the Chinese and English text of `locales/`, and defines messages whose language is
//! chosen when they are read.

mod naming;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::OnceLock;

use fluent_bundle::concurrent::FluentBundle;
use fluent_bundle::{FluentArgs, FluentResource};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Language {
    English,
    Chinese,
}

/// The language of a text, and how that text names parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lang {
    language: Language,
    uses_labels: bool,
}

macro_rules! locale {
    ($folder:literal) => {
        concat!(
            include_str!(concat!("../../../locales/", $folder, "/cluster.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/data.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/messages.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/pages.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/form.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/notices.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/params.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/results.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/tasks.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/team.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/api.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/rows.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/templates.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/services.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/limits.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/trackers.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/import.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/checkpoints.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/evaluation.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/serving.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/client.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/objectives.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/sharding.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/ray.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/push.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/rented.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/install.ftl")),
            include_str!(concat!("../../../locales/", $folder, "/remote.ftl")),
        )
    };
}

/// Each language has a bundle that names parameters, and one that labels them.
static BUNDLES: [[OnceLock<FluentBundle<FluentResource>>; 2]; 2] =
    [const { [const { OnceLock::new() }; 2] }; 2];

impl Lang {
    pub const EN: Lang = Lang { language: Language::English, uses_labels: false };
    pub const ZH: Lang = Lang { language: Language::Chinese, uses_labels: false };
    pub const ALL: [Lang; 2] = [Lang::EN, Lang::ZH];

    /// Returns this language as pages write it, with a parameter's label and a value's words.
    pub fn with_labels(self) -> Lang {
        Lang { uses_labels: true, ..self }
    }

    /// Returns this language with the names and values that a script would type.
    pub fn with_names(self) -> Lang {
        Lang { uses_labels: false, ..self }
    }

    /// Returns the BCP 47 language tag.
    pub fn tag(self) -> &'static str {
        match self.language {
            Language::English => "en",
            Language::Chinese => "zh-CN",
        }
    }

    /// Reads `zh`, `zh-Hans`, `en_US.UTF-8` and the like.
    pub fn parse(tag: &str) -> Option<Lang> {
        match tag.trim().split(['-', '_', '.']).next()?.to_ascii_lowercase().as_str() {
            "en" => Some(Lang::EN),
            "zh" => Some(Lang::ZH),
            _ => None,
        }
    }

    /// Returns the terminal's language, by the POSIX precedence of the locale variables.
    pub fn from_env() -> Lang {
        let locale =
            ["LC_ALL", "LC_MESSAGES", "LANG"].into_iter().find_map(crate::util::env::env_var);
        locale.as_deref().and_then(Lang::parse).unwrap_or(Lang::EN)
    }

    pub fn text(self, key: &str) -> String {
        self.format(key, None, None).unwrap_or_else(|| key.to_owned())
    }

    pub fn attribute(self, key: &str, attribute: &str) -> Option<String> {
        self.format(key, Some(attribute), None)
    }

    fn format(
        self,
        key: &str,
        attribute: Option<&str>,
        args: Option<&FluentArgs>,
    ) -> Option<String> {
        let bundle = BUNDLES[self.language as usize][usize::from(self.uses_labels)]
            .get_or_init(|| self.load());
        let message = bundle.get_message(key)?;
        let pattern = match attribute {
            Some(name) => message.get_attribute(name)?.value(),
            None => message.value()?,
        };
        let mut errors = Vec::new();
        let text = bundle.format_pattern(pattern, args, &mut errors);
        errors.is_empty().then(|| naming::space_out(&text))
    }

    fn load(self) -> FluentBundle<FluentResource> {
        let source = match self.language {
            Language::English => locale!("en"),
            Language::Chinese => locale!("zh"),
        };
        let resource = FluentResource::try_new(source.to_owned()).unwrap_or_else(|(_, errors)| {
            panic!("the {} locale does not parse: {errors:?}", self.tag())
        });
        let mut bundle =
            FluentBundle::new_concurrent(vec![self.tag().parse().expect("a valid tag")]);
        // Isolation marks would end up in paths and commands that people copy.
        bundle.set_use_isolating(false);
        naming::add_functions(&mut bundle, self);
        bundle.add_resource(resource).expect("each key is defined once");
        bundle
    }
}

/// Says what kind of failure an error is. The kind decides the exit code, the HTTP status and
/// whether a retry can help.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Other input would have avoided the error.
    #[default]
    UserMistake,
    /// The Hub, a cluster, a trainer or memory was not to be had. The same request may succeed
    /// later.
    Unavailable,
    DiskFull,
    /// The work itself failed, through a bug in Nibble or a run that diverged.
    Failed,
}

impl ErrorKind {
    pub fn is_user_mistake(&self) -> bool {
        *self == ErrorKind::UserMistake
    }
}

/// A message is a locale key with arguments, whose language is chosen when it is shown. It also
/// serves as an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub key: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    args: BTreeMap<String, Arg>,
    /// The English text is kept for scripts that read a run folder, and for releases that no longer
    /// know the key.
    text: String,
    /// A message that quotes another one as an argument takes on its kind.
    #[serde(default, skip_serializing_if = "ErrorKind::is_user_mistake")]
    pub kind: ErrorKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Arg {
    Count(u64),
    Text(String),
    Message(Box<Message>),
    List(Vec<Message>),
}

/// Builds a [`Message`]: `msg!("file-missing", path = path)`.
#[macro_export]
macro_rules! msg {
    ($key:expr $(, $name:ident = $value:expr)* $(,)?) => {
        $crate::util::i18n::Message::new(
            $key,
            [$((stringify!($name), $crate::util::i18n::Arg::from($value))),*],
        )
    };
}

impl Message {
    pub fn new<const N: usize>(key: &str, args: [(&str, Arg); N]) -> Message {
        let kinds = args.iter().filter_map(|(_, arg)| {
            if let Arg::Message(cause) = arg { Some(cause.kind) } else { None }
        });
        let kind = kinds.max().unwrap_or_default();
        let args = args.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let mut message = Message { key: key.to_owned(), args, text: key.to_owned(), kind };
        message.text = message.render(Lang::EN);
        message
    }

    pub fn with_kind(self, kind: ErrorKind) -> Message {
        Message { kind, ..self }
    }

    pub fn render(&self, lang: Lang) -> String {
        let mut args = FluentArgs::new();
        for (name, value) in &self.args {
            match value {
                Arg::Count(count) => args.set(name, *count),
                Arg::Text(text) => args.set(name, text),
                Arg::Message(message) => args.set(name, message.render(lang)),
                Arg::List(items) => {
                    let items = Vec::from_iter(items.iter().map(|item| item.render(lang)));
                    args.set(name, items.join(&lang.text("list-separator")))
                }
            }
        }
        lang.format(&self.key, None, Some(&args)).unwrap_or_else(|| self.text.clone())
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl std::error::Error for Message {}

macro_rules! args_from {
    ($($source:ty => $convert:expr,)*) => {$(
        impl From<$source> for Arg {
            fn from(value: $source) -> Arg {
                $convert(value)
            }
        }
    )*};
}

args_from! {
    u64 => Arg::Count,
    u32 => |count| Arg::Count(u64::from(count)),
    usize => |count| Arg::Count(count as u64),
    String => Arg::Text,
    &str => |text: &str| Arg::Text(text.to_owned()),
    &String => |text: &String| Arg::Text(text.clone()),
    &Path => |path: &Path| Arg::Text(path.display().to_string()),
    Message => |message| Arg::Message(Box::new(message)),
    Vec<Message> => Arg::List,
}

/// Joins items as `a, b, c`, for use as a message's argument.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Puts a range of numbers into words, such as "at least 0 and below 1".
pub fn range(bounds: impl RangeBounds<f64>) -> Option<Message> {
    let words = |bound: Bound<&f64>, [included, excluded]: [&str; 2]| match bound {
        Bound::Included(limit) => Some(msg!(included, limit = limit.to_string())),
        Bound::Excluded(limit) => Some(msg!(excluded, limit = limit.to_string())),
        Bound::Unbounded => None,
    };
    let low = words(bounds.start_bound(), ["range-at-least", "range-above"]);
    let high = words(bounds.end_bound(), ["range-at-most", "range-below"]);
    match (low, high) {
        (Some(low), Some(high)) => Some(msg!("range-both", low = low, high = high)),
        (low, high) => low.or(high),
    }
}

/// Refuses the number that was typed as `typed`, and says which ones are allowed.
pub fn out_of_range(typed: &str, bounds: impl RangeBounds<f64>) -> Message {
    let range = range(bounds).expect("a number can only be outside a range that has a bound");
    msg!("value-out-of-range", value = excerpt(typed), range = range)
}

/// Formats a size in binary units, such as `1.5 GiB`.
pub fn bytes(count: u64) -> String {
    match count as f64 / f64::from(1 << 20) {
        mib if mib >= 1024.0 => format!("{:.1} GiB", mib / 1024.0),
        mib if mib >= 10.0 => format!("{mib:.0} MiB"),
        mib if mib >= 1.0 => format!("{mib:.1} MiB"),
        _ if count >= 1024 => format!("{} KiB", count.div_ceil(1024)),
        _ => format!("{count} B"),
    }
}

/// Shortens a user's text so that a message can quote it.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_message_outlives_its_key() {
        let stored: Message =
            serde_json::from_str(r#"{"key":"since-removed","text":"It broke."}"#).unwrap();
        assert_eq!(stored.render(Lang::ZH), "It broke.");
    }

    #[test]
    fn a_stored_message_is_read_in_either_language() {
        let json = serde_json::to_string(&msg!("data-missing", path = "a.csv")).unwrap();
        let stored: Message = serde_json::from_str(&json).unwrap();
        assert!(stored.render(Lang::ZH).contains("找不到"));
        assert!(stored.render(Lang::EN).contains("a.csv"));
    }
}
