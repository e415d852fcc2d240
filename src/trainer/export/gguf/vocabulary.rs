//! Writes the tokenizer into GGUF's metadata, and refuses one that llama.cpp would apply
//! differently.

use std::collections::HashMap;

use nibble::data::tokenize::{ChatTokenizer, LlamaCppTokenizer};
use nibble::data::{Chat, Role, Turn};
use nibble::util::i18n::Message;
use serde_json::Value;

use super::container::Header;

// These are the values of llama.cpp's `llama_token_type`.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;

/// llama.cpp parses Gemma 4's reasoning and tool calls by these special tokens, and would leave them
/// out of a reply's text if they were control tokens.
const MARKERS: [&str; 7] = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// Returns each id's text and token type. The model may have rows that no token uses.
fn tokens(definition: &Value, rows: usize, has_bytes: bool) -> Vec<(String, i32)> {
    let mut tokens = Vec::from_iter((0..rows).map(|id| (format!("[PAD{id}]"), UNUSED)));
    let model = &definition["model"];
    let ordinary = model["vocab"].as_object().into_iter().flatten().map(|(text, id)| {
        let is_byte =
            has_bytes && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
        (id, text.as_str(), if is_byte { BYTE } else { NORMAL })
    });
    let added = definition["added_tokens"].as_array().into_iter().flatten().map(|token| {
        let is_marker = MARKERS.iter().any(|marker| token["content"] == *marker);
        let kind = if token["special"] == true && !is_marker { CONTROL } else { USER_DEFINED };
        let is_unknown = has_bytes && token["content"] == model["unk_token"];
        (
            &token["id"],
            token["content"].as_str().unwrap_or_default(),
            if is_unknown { UNKNOWN } else { kind },
        )
    });
    for (id, text, kind) in ordinary.chain(added) {
        if let Some(token) = id.as_u64().and_then(|id| tokens.get_mut(id as usize)) {
            *token = (text.to_owned(), kind);
        }
    }
    tokens
}

/// Returns whether the tokenizer drops the whitespace after special tokens, and has the tokens that
/// llama.cpp's rule for doing so looks up by name.
pub fn suits_rstrip_rule(definition: &Value) -> bool {
    let added = || definition["added_tokens"].as_array().into_iter().flatten();
    let has_token = |text: &&str| added().any(|token| token["content"] == *text);
    added().any(|token| token["rstrip"] == true)
        && ["<unk>", "<s>", "</s>", "<|endoftext|>"].iter().all(has_token)
}

/// Writes the tokenizer's metadata. Returns the text of the token that llama.cpp will put before a
/// prompt by itself, if any.
pub fn describe(
    header: &mut Header,
    tokenizer: &ChatTokenizer,
    rows: usize,
    is_chat: bool,
) -> Result<String, Message> {
    let definition = tokenizer.definition()?;
    let model = &definition["model"];
    let kind = LlamaCppTokenizer::of(&definition)?;
    let is_sentencepiece = matches!(kind, LlamaCppTokenizer::SentencePiece);
    let tokens = tokens(&definition, rows, is_sentencepiece);
    let text_of = |id: u32| tokens.get(id as usize).map_or("", |(text, _)| text.as_str());
    let id_of = |name: &str| {
        tokens.iter().position(|(text, _)| tokenizer.settings[name] == **text).map(|id| id as u32)
    };
    let pair = |merge: &Value| Some((merge[0].as_str()?.to_owned(), merge[1].as_str()?.to_owned()));
    let merges = model["merges"].as_array().into_iter().flatten().filter_map(pair);
    header
        .set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(|(text, _)| text.as_str())));
    header.set("tokenizer.ggml.token_type", Vec::from_iter(tokens.iter().map(|(_, kind)| *kind)));

    let end = id_of("eos_token").unwrap_or(tokenizer.stop_ids()[0]);
    if let LlamaCppTokenizer::ByteLevel(pre_tokenizer) = kind {
        let merges = Vec::from_iter(merges.map(|(left, right)| format!("{left} {right}")));
        header.set("tokenizer.ggml.model", "gpt2");
        header.set("tokenizer.ggml.pre", pre_tokenizer);
        header.set("tokenizer.ggml.merges", Vec::from_iter(merges.iter().map(String::as_str)));
    } else {
        // llama.cpp first merges the pair whose result has the highest score.
        let mut ranks = HashMap::new();
        for ((left, right), rank) in merges.zip(0_u32..) {
            ranks.entry(left + &right).or_insert(rank);
        }
        let score =
            |(text, _): &(String, i32)| ranks.get(text).map_or(-1e9, |&rank| -(rank as f32));
        // llama.cpp puts a space at the start and after each special token, or at neither. A chat's
        // text follows one.
        let probe = tokenizer.ids(&format!("{}a", if is_chat { text_of(end) } else { "" }))?;
        header.set("tokenizer.ggml.model", "llama");
        header.set("tokenizer.ggml.scores", Vec::from_iter(tokens.iter().map(score)));
        header.set(
            "tokenizer.ggml.add_space_prefix",
            probe.iter().any(|&id| text_of(id).starts_with('▁')),
        );
    }

    let start = tokenizer.start_ids.first().copied();
    let opening = if is_chat {
        let chat = Chat { turns: vec![Turn::new(Role::User, "a")], ..Chat::default() };
        tokenizer.ids(&tokenizer.render_prompt(&chat, &Default::default())?)?
    } else {
        Vec::new()
    };
    let added_start = start.filter(|start| !is_chat || opening.first() == Some(start));
    header.set("tokenizer.ggml.bos_token_id", id_of("bos_token").or(start).unwrap_or(end));
    header.set("tokenizer.ggml.add_bos_token", added_start.is_some());
    header.set("tokenizer.ggml.eos_token_id", end);
    let end_of_turn = is_chat.then(|| tokenizer.find_end_of_turn()).transpose()?;
    let other_stops =
        end_of_turn.into_iter().chain(tokenizer.stop_ids().iter().copied()).filter(|&id| id != end);
    for (key, id) in ["eot", "eom"].into_iter().zip(other_stops) {
        header.set(&format!("tokenizer.ggml.{key}_token_id"), id);
    }
    if is_chat {
        // llama.cpp would fill in a `bos_token` that training left empty.
        let unset = if id_of("bos_token").is_none() { "{%- set bos_token = '' %}" } else { "" };
        header.set(
            "tokenizer.chat_template",
            format!("{unset}{}", tokenizer.template_source()).as_str(),
        );
    }
    Ok(added_start.map(text_of).unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_rstrip_rule_needs_a_stripping_token_and_the_tokens_that_it_names() {
        let suits = |texts: &[&str], rstrip: bool| {
            let tokens = texts.iter().map(|text| json!({"content": text, "rstrip": rstrip}));
            suits_rstrip_rule(&json!({"added_tokens": Value::from_iter(tokens)}))
        };
        let all = ["<unk>", "<s>", "</s>", "<|endoftext|>"];
        assert!(suits(&all, true) && !suits(&all, false) && !suits(&all[1..], true));
    }
}
