//! Ministral 3: Mistral with YaRN, whose queries grow with the logarithm of their position.

use serde_json::{Value, json};

use super::{Description, Family, llama, mistral};
use crate::model::architecture::{GgufSpec, GgufValue};
use crate::model::layer_spec::{AttentionSpec, QueryScale};
use crate::model::rope::RopeSpec;
use crate::model::setting::{optional_size, size, unsupported, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["ministral3"], describe, ..mistral::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262_144,
        "rms_norm_eps": 1e-5,
    });
    let config = &with_defaults(config, defaults);
    let sizes = llama::sizes(config)?;
    let rope = RopeSpec::settings(config);
    let beta = rope["llama_4_scaling_beta"]
        .as_f64()
        .ok_or_else(|| unsupported("rope_parameters", rope))?;
    let period = size(rope, "original_max_position_embeddings")?;
    let metadata = vec![
        ("attention.temperature_scale", GgufValue::Float(beta as f32)),
        ("rope.scaling.original_context_length", GgufValue::Count(period as u32)),
    ];
    let gguf = GgufSpec { interleaves_rope: true, metadata, ..GgufSpec::new("mistral3") };
    let window = optional_size(config, "sliding_window")?;
    llama::decoder(config, &sizes, gguf, |_| {
        let attention = AttentionSpec {
            window,
            query_scale: Some(QueryScale::ByPosition { beta, period }),
            ..llama::attention(&sizes, false)
        };
        llama::layer(&sizes, attention, llama::mlp(&sizes, false))
    })
}
