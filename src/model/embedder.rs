//! Reads what a sentence-transformers model does around its transformer: its prompts and its pooling.

use serde_json::Value;

use super::ModelSource;
use crate::msg;
use crate::util::i18n::{Message, excerpt, list};

pub const MODULES: &str = "modules.json";
pub const POOLING: &str = "1_Pooling/config.json";
pub const PROMPTS: &str = "config_sentence_transformers.json";

/// How the states of a sequence's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The vector is the first token's (CLS pooling).
    First,
    Mean,
    Last,
}

impl Pooling {
    /// Each pooling has a flag in older configurations, and a `pooling_mode` in newer ones.
    pub const NAMES: [(Pooling, &str, &str); 3] = [
        (Pooling::First, "pooling_mode_cls_token", "cls"),
        (Pooling::Mean, "pooling_mode_mean_tokens", "mean"),
        (Pooling::Last, "pooling_mode_lasttoken", "lasttoken"),
    ];
}

/// The texts that sentence-transformers' `encode_query` and `encode_document` put before an input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompts {
    pub query: String,
    pub document: String,
}

#[derive(Clone, Debug)]
pub struct Embedder {
    pub pooling: Pooling,
    pub prompts: Prompts,
    /// The content of [`PROMPTS`], which may name further prompts.
    pub settings: Value,
    /// The modules and the settings of the pooling that Nibble does not apply.
    pub left_out: Vec<String>,
}

impl Embedder {
    /// Tells a job which parts of the pipeline are left out, and which prompts its rows get.
    pub fn warnings(&self) -> impl Iterator<Item = Message> {
        let left_out = (!self.left_out.is_empty())
            .then(|| msg!("embedder-steps-left-out", steps = list(&self.left_out)));
        let prompts = (self.prompts != Prompts::default()).then(|| {
            let [query, document] =
                [&self.prompts.query, &self.prompts.document].map(|prompt| excerpt(prompt));
            msg!("embedder-prompts", query = query, document = document)
        });
        left_out.into_iter().chain(prompts)
    }

    /// A model that names no pooling gets the one that sentence-transformers would give it.
    pub(super) fn load(source: &ModelSource, is_decoder: bool) -> Result<Embedder, Message> {
        let config = source.json(POOLING)?;
        let mode = &config["pooling_mode"];
        let is_named = |(_, flag, name): &(Pooling, &str, &str)| {
            config[flag] == true || mode == name || *mode == Value::from([*name])
        };
        let named = Pooling::NAMES.into_iter().find(is_named);
        let usual = if is_decoder { Pooling::Last } else { Pooling::Mean };
        let pooling = named.map_or(usual, |(pooling, ..)| pooling);

        let modules = source.json(MODULES)?;
        let classes = modules.as_array().into_iter().flatten();
        let classes = classes.filter_map(|module| module["type"].as_str()?.rsplit('.').next());
        let is_applied = |class: &&str| ["Transformer", "Pooling", "Normalize"].contains(class);
        let mut left_out =
            Vec::from_iter(classes.filter(|class| !is_applied(class)).map(str::to_owned));
        for (key, value) in config.as_object().into_iter().flatten() {
            let differs = match key.as_str() {
                "pooling_mode" => named.is_none(),
                // Only the mean depends on whether the prompt's tokens count.
                "include_prompt" => *value == false && pooling == Pooling::Mean,
                _ => *value == true && named.is_none_or(|(_, flag, _)| flag != key),
            };
            left_out.extend(differs.then(|| format!("{key} = {value}")));
        }

        let settings = source.json(PROMPTS)?;
        let prompt = |names: &[&str]| {
            let names = names.iter().copied().chain(settings["default_prompt_name"].as_str());
            let mut texts = names.filter_map(|name| settings["prompts"][name].as_str());
            texts.find(|text| !text.is_empty()).unwrap_or_default().to_owned()
        };
        let prompts = Prompts {
            query: prompt(&["query"]),
            document: prompt(&["document", "passage", "corpus"]),
        };
        Ok(Embedder { pooling, prompts, settings, left_out })
    }
}
