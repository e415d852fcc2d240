//! Renders the Chinese and English text of `locales/`, and defines messages whose language is
//! chosen when they are read.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use fluent_bundle::concurrent::FluentBundle;
use fluent_bundle::{FluentArgs, FluentResource};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lang {
    En,
    Zh,
}

macro_rules! locale {
    ($folder:literal) => {
        concat!(
            include_str!(concat!("../../locales/", $folder, "/cluster.ftl")),
            include_str!(concat!("../../locales/", $folder, "/data.ftl")),
            include_str!(concat!("../../locales/", $folder, "/messages.ftl")),
            include_str!(concat!("../../locales/", $folder, "/pages.ftl")),
            include_str!(concat!("../../locales/", $folder, "/params.ftl")),
            include_str!(concat!("../../locales/", $folder, "/results.ftl")),
            include_str!(concat!("../../locales/", $folder, "/tasks.ftl")),
            include_str!(concat!("../../locales/", $folder, "/team.ftl")),
            include_str!(concat!("../../locales/", $folder, "/api.ftl")),
            include_str!(concat!("../../locales/", $folder, "/rows.ftl")),
            include_str!(concat!("../../locales/", $folder, "/templates.ftl")),
            include_str!(concat!("../../locales/", $folder, "/services.ftl")),
            include_str!(concat!("../../locales/", $folder, "/limits.ftl")),
            include_str!(concat!("../../locales/", $folder, "/trackers.ftl")),
            include_str!(concat!("../../locales/", $folder, "/import.ftl")),
            include_str!(concat!("../../locales/", $folder, "/checkpoints.ftl")),
            include_str!(concat!("../../locales/", $folder, "/evaluation.ftl")),
            include_str!(concat!("../../locales/", $folder, "/serving.ftl")),
            include_str!(concat!("../../locales/", $folder, "/client.ftl")),
            include_str!(concat!("../../locales/", $folder, "/objectives.ftl")),
            include_str!(concat!("../../locales/", $folder, "/sharding.ftl")),
            include_str!(concat!("../../locales/", $folder, "/ray.ftl")),
            include_str!(concat!("../../locales/", $folder, "/push.ftl")),
            include_str!(concat!("../../locales/", $folder, "/rented.ftl")),
            include_str!(concat!("../../locales/", $folder, "/remote.ftl")),
            include_str!(concat!("../../locales/", $folder, "/install.ftl")),
        )
    };
}

static BUNDLES: LazyLock<[FluentBundle<FluentResource>; 2]> =
    LazyLock::new(|| Lang::ALL.map(Lang::load));

impl Lang {
    pub const ALL: [Lang; 2] = [Lang::En, Lang::Zh];

    /// Returns the BCP 47 language tag.
    pub fn tag(self) -> &'static str {
        match self {
            Lang::En => "en",
            Lang::Zh => "zh-CN",
        }
    }

    /// Reads `zh`, `zh-Hans`, `en_US.UTF-8` and the like.
    pub fn parse(tag: &str) -> Option<Lang> {
        match tag.trim().split(['-', '_', '.']).next()?.to_ascii_lowercase().as_str() {
            "en" => Some(Lang::En),
            "zh" => Some(Lang::Zh),
            _ => None,
        }
    }

    /// Returns the terminal's language, by the POSIX precedence of the locale variables.
    pub fn from_env() -> Lang {
        let locale =
            ["LC_ALL", "LC_MESSAGES", "LANG"].into_iter().find_map(crate::util::env::env_var);
        locale.as_deref().and_then(Lang::parse).unwrap_or(Lang::En)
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
        let bundle = &BUNDLES[self as usize];
        let message = bundle.get_message(key)?;
        let pattern = match attribute {
            Some(name) => message.get_attribute(name)?.value(),
            None => message.value()?,
        };
        let mut errors = Vec::new();
        let text = bundle.format_pattern(pattern, args, &mut errors);
        errors.is_empty().then(|| text.into_owned())
    }

    fn load(self) -> FluentBundle<FluentResource> {
        let source = match self {
            Lang::En => locale!("en"),
            Lang::Zh => locale!("zh"),
        };
        let resource = FluentResource::try_new(source.to_owned()).unwrap_or_else(|(_, errors)| {
            panic!("the {} locale does not parse: {errors:?}", self.tag())
        });
        let mut bundle =
            FluentBundle::new_concurrent(vec![self.tag().parse().expect("a valid tag")]);
        // Isolation marks would end up in paths and commands that people copy.
        bundle.set_use_isolating(false);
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
        message.text = message.render(Lang::En);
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
}

/// Joins items as `a, b, c`, for use as a message's argument.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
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
        assert_eq!(stored.render(Lang::Zh), "It broke.");
    }

    #[test]
    fn a_stored_message_is_read_in_either_language() {
        let json = serde_json::to_string(&msg!("data-missing", path = "a.csv")).unwrap();
        let stored: Message = serde_json::from_str(&json).unwrap();
        assert!(stored.render(Lang::Zh).contains("找不到"));
        assert!(stored.render(Lang::En).contains("a.csv"));
    }
}
