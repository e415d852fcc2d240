//! RoBERTa (<https://arxiv.org/abs/1907.11692>) and XLM-R: BERT with offset positions and another
//! classification head.

use serde_json::Value;

use super::{Description, Family, bert};
use crate::model::architecture::{EncoderSpec, HeadLayer, PoolerActivation, SequenceHead};
use crate::model::setting::unsupported;
use crate::util::i18n::Message;

pub const FAMILY: Family = Family {
    model_types: &["roberta", "xlm-roberta"],
    root: "roberta.",
    obeys_tokenizer_class: true,
    describe,
};

/// PEFT saves both layers as the one module `classifier`.
const DENSE: HeadLayer = HeadLayer { path: "classifier.dense", peft_module: None, has_bias: true };
const OUTPUT: HeadLayer =
    HeadLayer { path: "classifier.out_proj", ..HeadLayer::named("classifier") };

fn describe(config: &Value) -> Result<Description, Message> {
    let encoder = bert::parse(config)?;
    // RoBERTa counts positions from after its padding token.
    let first_position = config["pad_token_id"].as_i64().unwrap_or(1).saturating_add(1);
    if !(0..encoder.max_positions).contains(&first_position) {
        return Err(unsupported("max_position_embeddings", &encoder.max_positions.into()));
    }
    let sequence_head = SequenceHead {
        pooler: Some((DENSE, PoolerActivation::Tanh)),
        output: OUTPUT,
        ..encoder.sequence_head
    };
    Ok(bert::description(EncoderSpec { first_position, sequence_head, ..encoder }))
}
