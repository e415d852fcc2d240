//! Decodes generated tokens with the special ones written out, since those may mark a reply's parts.

use regex::Regex;

use super::reply_format::ReplyParts;
use super::{ChatTokenizer, failed};
use crate::util::i18n::Message;

impl ChatTokenizer {
    pub fn decode_with_special(&self, ids: &[u32]) -> Result<String, Message> {
        self.inner.decode(ids, false).map_err(failed)
    }

    /// Returns the tokens that `more` adds to a prompt. Alone, it could be given a space at its start.
    pub fn continuation_ids(&self, prompt: &str, more: &str) -> Result<Vec<u32>, Message> {
        if more.is_empty() {
            return Ok(Vec::new());
        }
        match self.ids(&format!("{prompt}{more}"))?.strip_prefix(&self.ids(prompt)?[..]) {
            Some(added) => Ok(added.to_vec()),
            None => self.ids(more),
        }
    }

    /// Returns a pattern that matches the text of each special token.
    pub fn special_pattern(&self) -> &Regex {
        self.special_pattern.get_or_init(|| {
            let texts = self.special_ids.iter().map(|&id| regex::escape(&self.token_text(id)));
            let texts = Vec::from_iter(texts.filter(|text| !text.is_empty()));
            // A class without members matches nothing, as a tokenizer without special tokens needs.
            Regex::new(&[vec![r"[^\s\S]".to_owned()], texts].concat().join("|"))
                .expect("each text is escaped")
        })
    }

    /// Does what [`super::reply_format::ReplyFormat::split`] does, and then removes the special tokens
    /// that marked nothing.
    pub fn split_reply(
        &self,
        text: &str,
        in_reasoning: bool,
        tools: &[serde_json::Value],
        is_whole: bool,
    ) -> ReplyParts {
        let parts = self.reply_format().split(text, in_reasoning, tools, is_whole);
        let plain = |text: &str| self.special_pattern().replace_all(text, "").into_owned();
        ReplyParts {
            reasoning: plain(&parts.reasoning),
            content: plain(&parts.content),
            calls: parts.calls,
        }
    }
}
