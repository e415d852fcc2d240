//! Examples to tokens, with the tokens to train on marked.

mod masks;
mod template;
mod tokenized;

use std::collections::HashSet;

use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::dataset::{Chat, Example, Role, Turn};
use crate::fault::{AtField, Fault};
use crate::files::unreadable;
use crate::i18n::Message;
use crate::model::{DecoderConfig, ModelSource};
use crate::msg;
use crate::params::Params;
use template::ChatTemplate;
pub use tokenized::Tokenized;

/// A model's tokenizer, with the chat format that one job uses.
pub struct ChatTokenizer {
    pub source: ModelSource,
    /// Why the format is not the model's own, if it is not.
    pub fallback: Option<Message>,
    inner: Tokenizer,
    template: ChatTemplate,
    special_ids: HashSet<u32>,
    /// What the tokenizer puts before a plain text.
    start_ids: Vec<u32>,
    end_of_text: u32,
    end_of_turn: u32,
    stop_ids: Vec<u32>,
}

fn failed(error: impl ToString) -> Message {
    msg!("tokenizer-failed", detail = error.to_string())
}

impl ChatTokenizer {
    pub fn load(source: ModelSource, model: &DecoderConfig, params: &Params) -> Result<ChatTokenizer, Fault> {
        let settings = settings(&source).at("model")?;
        let (inner, start_ids) = read_tokenizer(&source, &settings).at("model")?;
        let named_end = settings["eos_token"].as_str().and_then(|token| inner.token_to_id(token));
        let end_of_text = named_end.or(model.stop_ids.first().copied());
        let end = end_of_text.and_then(|id| Some((id, inner.id_to_token(id)?)));
        let (end_of_text, end_token) = end.ok_or_else(|| msg!("tokenizer-no-end", model = &source.name)).at("model")?;

        let field = if params.data.chat_template.is_some() { "chat_template" } else { "model" };
        let own =
            params.data.chat_template.clone().map_or_else(|| own_template(&source, &settings), |given| Ok(Some(given)));
        let own = own.at(field)?;
        let fallback = own.is_none().then(|| msg!("template-fallback", token = &end_token));
        let mut variables = settings;
        variables["eos_token"] = end_token.clone().into();
        let jinja = own.unwrap_or_else(|| template::PLAIN.to_owned());
        let template = ChatTemplate::new(jinja, &variables, params.data.system_prompt.as_deref()).at(field)?;

        let added = inner.get_added_tokens_decoder();
        let special_ids =
            added.iter().filter(|(_, token)| token.special).map(|(id, _)| *id).chain([end_of_text]).collect();
        let stop_ids = model.stop_ids.clone();
        let mut tokenizer = ChatTokenizer {
            source,
            fallback,
            inner,
            template,
            special_ids,
            start_ids,
            end_of_text,
            end_of_turn: end_of_text,
            stop_ids,
        };
        tokenizer.end_of_turn = tokenizer.find_end_of_turn(&end_token).at(field)?;
        tokenizer.stop_ids.extend([end_of_text, tokenizer.end_of_turn]);
        tokenizer.stop_ids.sort_unstable();
        tokenizer.stop_ids.dedup();
        Ok(tokenizer)
    }

    /// The special token that the template closes a reply with. Without one, a model could not learn to stop.
    fn find_end_of_turn(&self, end_token: &str) -> Result<u32, Message> {
        let turns = vec![Turn::new(Role::User, "Hello"), Turn::new(Role::Assistant, "Welcome")];
        let probe = masks::chat(self, &Chat { turns, tools: Vec::new() })?;
        let last = probe.targets.last().map(|span| probe.ids[span.end as usize - 1]);
        last.filter(|id| self.special_ids.contains(id)).ok_or_else(|| msg!("template-no-end", token = end_token))
    }

    pub fn encode(&self, example: &Example) -> Result<Tokenized, Message> {
        match example {
            Example::Chat(chat) => masks::chat(self, chat),
            Example::Text { text } => {
                let ids = [&self.start_ids[..], &self.ids(text)?, &[self.end_of_text]].concat();
                Ok(Tokenized::whole(ids))
            }
        }
    }

    /// The tokens that ask the model for a chat's next reply.
    pub fn encode_prompt(&self, chat: &Chat) -> Result<Vec<u32>, Message> {
        let chat = self.template.adapt(chat);
        self.ids(&self.template.render(&chat.turns, &chat.tools, true)?)
    }

    fn ids(&self, text: &str) -> Result<Vec<u32>, Message> {
        Ok(self.inner.encode_fast(text, false).map_err(failed)?.get_ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, Message> {
        self.inner.decode(ids, true).map_err(failed)
    }

    pub fn stop_ids(&self) -> &[u32] {
        &self.stop_ids
    }

    /// The template as it was trained with, the job's system prompt included.
    pub fn template_source(&self) -> &str {
        self.template.source()
    }
}

fn read_tokenizer(source: &ModelSource, settings: &Value) -> Result<(Tokenizer, Vec<u32>), Message> {
    let path = source.require("tokenizer.json", &mut |_, _| Ok(()))?;
    let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| unreadable(&path, error))?;
    tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
    // transformers 5 splits text by the tokenizer's class, whatever tokenizer.json says, and it is what will run the
    // result. For SmolLM2 that drops a split at digits.
    if settings["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("GPT2Tokenizer")) {
        tokenizer.with_pre_tokenizer(Some(ByteLevel::new(settings["add_prefix_space"] == true, true, true)));
    }
    let probe = tokenizer.encode("a", true).map_err(failed)?;
    let added = probe.get_special_tokens_mask().iter().take_while(|&&special| special == 1).count();
    let start_ids = probe.get_ids()[..added].to_vec();
    // It would trim the offsets that masks are built from.
    tokenizer.with_post_processor(None::<tokenizers::PostProcessorWrapper>);
    Ok((tokenizer, start_ids))
}

/// `tokenizer_config.json` over `special_tokens_map.json`, with each token as plain text.
fn settings(source: &ModelSource) -> Result<Value, Message> {
    let mut settings = serde_json::Map::new();
    for name in ["special_tokens_map.json", "tokenizer_config.json"] {
        let Value::Object(file) = source.json(name)? else { continue };
        for (key, value) in file.into_iter().filter(|(_, value)| !value.is_null()) {
            settings.insert(key, value.get("content").cloned().unwrap_or(value));
        }
    }
    Ok(Value::Object(settings))
}

fn own_template(source: &ModelSource, settings: &Value) -> Result<Option<String>, Message> {
    if let Some(path) = source.optional("chat_template.jinja")? {
        return std::fs::read_to_string(&path).map(Some).map_err(|error| unreadable(&path, error));
    }
    let template = match &settings["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"]),
        single => Some(single),
    };
    Ok(template.and_then(Value::as_str).map(str::to_owned))
}
