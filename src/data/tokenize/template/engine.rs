//! Compiles and renders Jinja as transformers' `apply_chat_template` does.

use std::collections::BTreeMap;

use jiff::ZonedDateTime;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;
use serde_json::Value;

use super::{python_json, version_1};
use crate::msg;
use crate::params::{ReaderVersion, Values};
use crate::util::i18n::Message;
use crate::util::watchdog::Rendering;

/// This budget of instructions ends a template that would loop for ever.
const FUEL: u64 = 20_000_000;

/// Holds what a template sees besides the chat.
#[derive(Clone)]
pub struct Engine {
    /// These are `bos_token` and its like.
    tokens: Vec<(String, Value)>,
    /// This is the time that `strftime_now` prints. It is fixed, so that a row's tokens are too.
    now: ZonedDateTime,
    pub version: ReaderVersion,
}

pub struct Compiled(Environment<'static>);

fn failed(error: Error) -> Message {
    msg!("template-failed", detail = error.to_string())
}

impl Engine {
    /// Takes the special tokens from `settings`, which is `tokenizer_config.json`.
    pub fn new(settings: &Value, now: ZonedDateTime, version: ReaderVersion) -> Engine {
        let tokens = settings.as_object().into_iter().flatten();
        let tokens = tokens.filter(|(name, _)| name.ends_with("_token"));
        let tokens = tokens.map(|(name, token)| (name.clone(), token.clone())).collect();
        Engine { tokens, now, version }
    }

    pub fn compile(&self, source: &str) -> Result<Compiled, Message> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(failed)?);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |reason: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, reason))
        });
        let now = self.now.clone();
        environment.add_function("strftime_now", move |format: String| {
            jiff::fmt::strtime::format(&format, &now).unwrap_or_default()
        });
        // minijinja counts none as iterable, and Jinja does not.
        environment.add_test("iterable", |value: &minijinja::Value| {
            !value.is_none() && value.try_iter().is_ok()
        });
        match self.version {
            ReaderVersion::V1 => environment.add_filter("tojson", version_1::to_json),
            ReaderVersion::V2 => environment.add_filter("tojson", python_json::dumps),
        }
        for (name, token) in &self.tokens {
            environment.add_global(name.clone(), minijinja::Value::from(Serde(token)));
        }
        // The compiler evaluates constant expressions.
        let _watched = Rendering::begin();
        environment.add_template_owned("chat", without_generation_tags(source)).map_err(failed)?;
        Ok(Compiled(environment))
    }
}

impl Compiled {
    pub fn render(
        &self,
        messages: impl Serialize,
        tools: &[Value],
        add_generation_prompt: bool,
        variables: &Values,
    ) -> Result<String, Message> {
        let mut context = BTreeMap::from_iter(
            variables
                .iter()
                .map(|(name, value)| (name.as_str(), minijinja::Value::from(Serde(value)))),
        );
        context.entry("documents").or_insert(minijinja::Value::from(()));
        context.extend([
            ("messages", minijinja::Value::from(Serde(messages))),
            ("tools", minijinja::Value::from(Serde((!tools.is_empty()).then_some(tools)))),
            ("add_generation_prompt", add_generation_prompt.into()),
        ]);
        let _watched = Rendering::begin();
        self.0.get_template("chat").and_then(|template| template.render(context)).map_err(failed)
    }
}

/// Replaces `{% generation %}`, transformers' own tag for masks, which renders its body unchanged.
fn without_generation_tags(source: &str) -> String {
    let mut source = source.to_owned();
    for opening in ["{% ", "{%- "] {
        source = source.replace(&format!("{opening}generation "), &format!("{opening}if true "));
        source = source.replace(&format!("{opening}endgeneration "), &format!("{opening}endif "));
    }
    source
}
