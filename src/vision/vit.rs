//! transformers' Vision Transformer. Its own dropout is not applied.

use serde_json::Value;

use super::{Conv, Layer, Linear, Network, Window};
use crate::i18n::Message;
use crate::model::setting::{self, size_or, unsupported};

/// Paths are those of transformers 5's modules, which PEFT goes by. Checkpoints keep these older ones.
const STORED_AS: &[(&str, &str)] = &[
    ("vit.layers.", "vit.encoder.layer."),
    ("q_proj", "attention.query"),
    ("k_proj", "attention.key"),
    ("v_proj", "attention.value"),
    ("o_proj", "output.dense"),
    ("mlp.fc1", "intermediate.dense"),
    ("mlp.fc2", "output.dense"),
];

/// What a checkpoint calls the tensor at `path`.
pub fn stored_name(path: &str) -> String {
    let renames = STORED_AS.iter().filter(|_| path.starts_with("vit.layers."));
    renames.fold(path.to_owned(), |name, (module, stored)| name.replace(module, stored))
}

pub fn network(config: &Value, classes: i64) -> Result<Network, Message> {
    setting::require(config, "hidden_act", "gelu")?;
    setting::require(config, "num_channels", 3)?;
    let (features, heads) = (size_or(config, "hidden_size", 768)?, size_or(config, "num_attention_heads", 12)?);
    let (size, patch) = (size_or(config, "image_size", 224)?, size_or(config, "patch_size", 16)?);
    let (wide, depth) = (size_or(config, "intermediate_size", 3072)?, size_or(config, "num_hidden_layers", 12)?);
    for (name, is_sound) in [("num_attention_heads", features % heads == 0), ("num_hidden_layers", depth <= 1000)] {
        if !is_sound {
            return Err(unsupported(name, &config[name]));
        }
    }
    let norm =
        |path: String| Layer::LayerNorm { path, features, eps: config["layer_norm_eps"].as_f64().unwrap_or(1e-12) };

    let mut layers = vec![
        Layer::Conv(Conv {
            path: "vit.embeddings.patch_embeddings.projection".into(),
            inputs: 3,
            outputs: features,
            window: Window { size: patch, stride: patch, padding: 0 },
            has_bias: true,
        }),
        Layer::Tokens { path: "vit.embeddings".into(), count: (size / patch).pow(2) + 1, features },
    ];
    for index in 0..depth {
        let at = |name: &str| format!("vit.layers.{index}.{name}");
        let linear = |name: &str, inputs, outputs| Layer::linear(at(name), inputs, outputs);
        let projections = ["attention.q_proj", "attention.k_proj", "attention.v_proj"].map(|name| {
            Layer::Linear(Linear { has_bias: config["qkv_bias"] != false, ..linear(name, features, features) })
        });
        let attention = vec![
            norm(at("layernorm_before")),
            Layer::Attention { projections: Box::new(projections), heads, head_size: features / heads },
            Layer::Linear(linear("attention.o_proj", features, features)),
        ];
        let mlp = vec![
            norm(at("layernorm_after")),
            Layer::Linear(linear("mlp.fc1", features, wide)),
            Layer::Gelu,
            Layer::Linear(linear("mlp.fc2", wide, features)),
        ];
        layers.extend([attention, mlp].map(|body| Layer::Residual { body, shortcut: Vec::new() }));
    }
    layers.extend([Layer::FirstToken, norm("vit.layernorm".into())]);
    Ok(Network { layers, head: Layer::linear("classifier", features, classes) })
}
