//! transformers' Vision Transformer. Its own dropout is not applied.

use serde_json::Value;

use super::{Conv, Layer, Linear, Network, Window};
use crate::model::setting::{self, size_or, unsupported};
use crate::util::i18n::Message;

const NAMES: [&str; 6] = [
    "layernorm_before",
    "layernorm_after",
    "attention.q_proj",
    "attention.k_proj",
    "attention.v_proj",
    "attention.o_proj",
];

/// A block with the given paths for its two norms and its attention's four projections.
pub(super) fn block(
    at: impl Fn(&str) -> String,
    [first_norm, second_norm, query, key, value, output]: [&str; 6],
    shape: &BlockShape,
) -> [Layer; 2] {
    let &BlockShape { features, wide, heads, eps, qkv_bias, .. } = shape;
    let linear = |name: &str, inputs, outputs| Layer::linear(at(name), inputs, outputs);
    let norm = |name: &str| Layer::LayerNorm { path: at(name), features, eps };
    let projections = [query, key, value].map(|name| {
        Layer::Linear(Linear { has_bias: qkv_bias, ..linear(name, features, features) })
    });
    let attention = vec![
        norm(first_norm),
        Layer::Attention { projections: Box::new(projections), heads, head_size: features / heads },
        Layer::Linear(linear(output, features, features)),
    ];
    let mlp = vec![
        norm(second_norm),
        Layer::Linear(linear("mlp.fc1", features, wide)),
        shape.activation.clone(),
        Layer::Linear(linear("mlp.fc2", wide, features)),
    ];
    [attention, mlp].map(|body| Layer::Residual { body, shortcut: Vec::new() })
}

pub(super) struct BlockShape {
    pub features: i64,
    pub depth: i64,
    pub patch: i64,
    pub eps: f64,
    wide: i64,
    heads: i64,
    qkv_bias: bool,
    activation: Layer,
}

impl BlockShape {
    pub fn of(config: &Value, activation: Layer, usual_eps: f64) -> Result<BlockShape, Message> {
        setting::require(config, "num_channels", 3)?;
        let (features, heads) =
            (size_or(config, "hidden_size", 768)?, size_or(config, "num_attention_heads", 12)?);
        let (wide, depth) = (
            size_or(config, "intermediate_size", 3072)?,
            size_or(config, "num_hidden_layers", 12)?,
        );
        for (name, is_sound) in
            [("num_attention_heads", features % heads == 0), ("num_hidden_layers", depth <= 1000)]
        {
            if !is_sound {
                return Err(unsupported(name, &config[name]));
            }
        }
        let (patch, eps) = (
            size_or(config, "patch_size", 16)?,
            config["layer_norm_eps"].as_f64().unwrap_or(usual_eps),
        );
        Ok(BlockShape {
            features,
            depth,
            patch,
            eps,
            wide,
            heads,
            qkv_bias: config["qkv_bias"] != false,
            activation,
        })
    }

    pub fn patches(&self, path: &str) -> Layer {
        let window = Window { size: self.patch, stride: self.patch, padding: 0 };
        Layer::Conv(Conv {
            path: path.into(),
            inputs: 3,
            outputs: self.features,
            window,
            has_bias: true,
        })
    }
}

pub fn network(config: &Value, classes: i64) -> Result<Network, Message> {
    setting::require(config, "hidden_act", "gelu")?;
    let shape @ BlockShape { features, patch, eps, .. } =
        &BlockShape::of(config, Layer::Gelu, 1e-12)?;
    let (features, count) = (*features, (size_or(config, "image_size", 224)? / patch).pow(2) + 1);
    let mut layers = vec![
        shape.patches("vit.embeddings.patch_embeddings.projection"),
        Layer::Tokens { path: "vit.embeddings".into(), count, features },
    ];
    layers.extend(
        (0..shape.depth)
            .flat_map(|index| block(|name| format!("vit.layers.{index}.{name}"), NAMES, shape)),
    );
    layers.extend([
        Layer::FirstToken,
        Layer::LayerNorm { path: "vit.layernorm".into(), features, eps: *eps },
    ]);
    Ok(Network::new(layers, Layer::linear("classifier", features, classes)))
}
