//! The language model of Qwen3-VL (<https://arxiv.org/abs/2511.21631>), which on text is Qwen3
//! without sliding windows.

use serde_json::{Value, json};

use super::{Description, Family, qwen3};
use crate::model::setting::{require, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["qwen3_vl_text"], describe, ..qwen3::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    require(config, "use_sliding_window", false)?;
    let defaults =
        json!({"rope_theta": 5e5, "num_key_value_heads": 32, "max_position_embeddings": 128_000});
    (qwen3::FAMILY.describe)(&with_defaults(config, defaults))
}
