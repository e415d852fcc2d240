//! Describes transformers' Vision Transformer, without its dropout.
//!
//! The paper is Dosovitskiy et al. 2020, "An Image is Worth 16x16 Words".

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

/// Returns a pre-norm block, given the names of its two norms and its four attention projections.
pub(super) fn block(
    at: impl Fn(&str) -> String,
    [first_norm, second_norm, query, key, value, output]: [&str; 6],
    shape: &VitConfig,
) -> [Layer; 2] {
    let &VitConfig { features, intermediate_size, heads, eps, qkv_bias, .. } = shape;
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
        Layer::Linear(linear("mlp.fc1", features, intermediate_size)),
        shape.activation.clone(),
        Layer::Linear(linear("mlp.fc2", intermediate_size, features)),
    ];
    [attention, mlp].map(|body| Layer::Residual { body, shortcut: Vec::new() })
}

pub(super) struct VitConfig {
    pub features: i64,
    pub num_layers: i64,
    pub patch: i64,
    pub eps: f64,
    intermediate_size: i64,
    heads: i64,
    qkv_bias: bool,
    activation: Layer,
}

impl VitConfig {
    pub fn of(config: &Value, activation: Layer, default_eps: f64) -> Result<VitConfig, Message> {
        setting::require(config, "num_channels", 3)?;
        let features = size_or(config, "hidden_size", 768)?;
        let heads = size_or(config, "num_attention_heads", 12)?;
        let intermediate_size = size_or(config, "intermediate_size", 3072)?;
        let num_layers = size_or(config, "num_hidden_layers", 12)?;
        for (name, is_sound) in [
            ("num_attention_heads", features % heads == 0),
            ("num_hidden_layers", num_layers <= 1000),
        ] {
            if !is_sound {
                return Err(unsupported(name, &config[name]));
            }
        }
        let patch = size_or(config, "patch_size", 16)?;
        let eps = config["layer_norm_eps"].as_f64().unwrap_or(default_eps);
        Ok(VitConfig {
            features,
            num_layers,
            patch,
            eps,
            intermediate_size,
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
    let shape @ VitConfig { features, patch, eps, .. } =
        &VitConfig::of(config, Layer::Gelu, 1e-12)?;
    let features = *features;
    let count = (size_or(config, "image_size", 224)? / patch).pow(2) + 1;
    let mut layers = vec![
        shape.patches("vit.embeddings.patch_embeddings.projection"),
        Layer::Tokens { path: "vit.embeddings".into(), count, features },
    ];
    layers.extend(
        (0..shape.num_layers)
            .flat_map(|index| block(|name| format!("vit.layers.{index}.{name}"), NAMES, shape)),
    );
    layers.extend([
        Layer::FirstToken,
        Layer::LayerNorm { path: "vit.layernorm".into(), features, eps: *eps },
    ]);
    Ok(Network::new(layers, Layer::linear("classifier", features, classes)))
}
