//! The bytes of each token, which log-probabilities are reported with and grammars are matched on.

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::Result;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory, token_bytes_from_tokenizer_json};
use nibble::data::tokenize::ChatTokenizer;
use nibble::msg;
use nibble::protocol::TokenLogprob;
use nibble::util::i18n::Message;

use crate::tasks::TokenScore;

pub struct Vocabulary {
    /// A special token's bytes start with [`TokTrie::SPECIAL_TOKEN_MARKER`].
    tokens: Vec<Vec<u8>>,
    stop_ids: Vec<u32>,
    parsers: OnceCell<ParserFactory>,
}

/// Words an error of llguidance, whose later lines dump its state.
pub fn grammar_error(detail: &str) -> Message {
    msg!("grammar-failed", detail = detail.lines().next().unwrap_or_default())
}

impl Vocabulary {
    /// `size` is the number of the model's logits, which may exceed the number of tokens.
    pub fn new(tokenizer: &ChatTokenizer, size: usize) -> Result<Vocabulary, Message> {
        let tokens = token_bytes_from_tokenizer_json(&tokenizer.definition()?);
        let mut tokens =
            tokens.map_err(|error| msg!("tokenizer-no-bytes", detail = error.to_string()))?;
        tokens.resize(size, Vec::new());
        let stop_ids =
            tokenizer.stop_ids().iter().copied().filter(|&id| (id as usize) < size).collect();
        Ok(Vocabulary { tokens, stop_ids, parsers: OnceCell::new() })
    }

    fn bytes(&self, id: u32) -> Vec<u8> {
        match &self.tokens[id as usize][..] {
            [TokTrie::SPECIAL_TOKEN_MARKER, text @ ..] if !text.is_empty() => text.to_vec(),
            bytes => bytes.to_vec(),
        }
    }

    pub fn logprob(&self, id: u32, score: Option<TokenScore>) -> TokenLogprob {
        let top =
            score.iter().flat_map(|own| &own.top).map(|&(id, logprob)| (self.bytes(id), logprob));
        TokenLogprob {
            bytes: self.bytes(id),
            top: top.collect(),
            logprob: score.map(|own| own.logprob),
        }
    }

    /// Compiles a grammar in llguidance's dialect of Lark.
    pub fn matcher(&self, grammar: String) -> Result<Matcher> {
        if self.parsers.get().is_none() {
            let trie = TokTrie::from(
                &TokRxInfo::new(self.tokens.len() as u32, self.stop_ids[0]),
                &self.tokens,
            );
            let tokens: TokEnv =
                Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&self.stop_ids)));
            let mut parsers = ParserFactory::new_simple(&tokens)?;
            parsers.quiet();
            self.parsers.get_or_init(|| parsers);
        }
        let parser = self
            .parsers
            .get()
            .expect("it was just made")
            .create_parser(TopLevelGrammar::from_lark(grammar));
        Ok(Matcher::new(Ok(parser.map_err(|error| grammar_error(&error.to_string()))?)))
    }
}
