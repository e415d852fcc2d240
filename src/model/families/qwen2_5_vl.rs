//! The language model of Qwen2.5-VL (<https://arxiv.org/abs/2502.13923>), which on text is Qwen2.

use serde_json::{Value, json};

use super::{Description, Family, qwen2};
use crate::model::setting::with_defaults;
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["qwen2_5_vl_text"], describe, ..qwen2::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8,
        "max_position_embeddings": 32_768, "max_window_layers": 80,
    });
    (qwen2::FAMILY.describe)(&with_defaults(config, defaults))
}
