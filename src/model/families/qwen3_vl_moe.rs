//! The language model of Qwen3-VL with routed experts, which on text is Qwen3-MoE without sliding
//! windows. Its checkpoints hold each layer's experts as stacks.

use serde_json::{Value, json};

use super::{Description, Family, qwen3_moe};
use crate::model::setting::{require, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["qwen3_vl_moe_text"], describe, ..qwen3_moe::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    require(config, "use_sliding_window", false)?;
    require(config, "norm_topk_prob", true)?;
    let defaults = json!({
        "rope_theta": 5e5, "num_key_value_heads": 16, "max_position_embeddings": 128_000,
        "num_experts_per_tok": 4, "norm_topk_prob": true,
    });
    qwen3_moe::decoder(&with_defaults(config, defaults), true)
}
