//! Writes a model of each kind with random weights and a byte tokenizer, small enough to train in a
//! moment.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::model::vision::{Detector, IMAGE_MARK, ImageModelConfig, Layer, Linear, stored_name};
use nibble::model::{ModelSource, PREPROCESSOR, TextConfig};
use nibble::util::random;
use serde_json::{Map, Value, json};
use tch::Kind;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::runtime::tensor_io;

const SPECIAL: [&str; 2] = ["<|end|>", IMAGE_MARK];
const VOCAB: i64 = 258;
const HIDDEN: i64 = 64;
const TEMPLATE: &str = "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}\
{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>{% endfor %}\
{% if add_generation_prompt %}assistant:{% endif %}";

type Shapes = Vec<(String, Vec<i64>)>;

/// Writes each model into a subfolder that is named for its `model_type`.
pub fn write_all(folder: &Path) -> Result<()> {
    let text = |model_type: &str, layers: u32| {
        json!({
            "model_type": model_type, "vocab_size": VOCAB, "hidden_size": HIDDEN,
            "intermediate_size": 2 * HIDDEN, "eos_token_id": 0, "num_hidden_layers": layers,
            "num_attention_heads": 2, "tie_word_embeddings": true,
        })
    };
    let mut llama = text("llama", 2);
    llama["num_key_value_heads"] = 1.into();
    let mixture = |model_type: &str, own: Value| {
        let mut config = text(model_type, 2);
        let experts =
            json!({"num_key_value_heads": 1, "num_local_experts": 4, "num_experts_per_tok": 2});
        for (name, value) in [experts, own].iter().filter_map(Value::as_object).flatten() {
            config[name] = value.clone();
        }
        config
    };
    let mut vision = text("siglip", 1);
    vision["image_size"] = 32.into();
    let configs = [
        json!({
            "model_type": "idefics3", "text_config": llama, "vision_config": vision,
            "image_token_id": 1, "tie_word_embeddings": true,
        }),
        llama,
        mixture("gpt_oss", json!({"head_dim": 32, "sliding_window": 8})),
        // Its attention has the published models' head size, which is flash attention's largest.
        mixture(
            "qwen3_5_moe_text",
            json!({
                "head_dim": 256, "full_attention_interval": 2, "linear_num_key_heads": 1,
                "linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
                "moe_intermediate_size": HIDDEN, "shared_expert_intermediate_size": HIDDEN,
            }),
        ),
        text("bert", 1),
        json!({
            "model_type": "t5", "vocab_size": VOCAB, "d_model": HIDDEN, "d_ff": HIDDEN, "d_kv": 32,
            "num_heads": 2, "num_layers": 1, "eos_token_id": 0,
        }),
        json!({
            "model_type": "detr", "d_model": HIDDEN, "num_queries": 4, "encoder_layers": 1,
            "decoder_layers": 1, "encoder_ffn_dim": HIDDEN, "decoder_ffn_dim": HIDDEN,
            "backbone_config": {
                "model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16], "depths": [1],
            },
        }),
    ];
    configs.iter().try_for_each(|config| {
        write(&folder.join(config["model_type"].as_str().unwrap_or_default()), config)
    })
}

fn write(folder: &Path, config: &Value) -> Result<()> {
    fs::create_dir_all(folder)?;
    write_json(&folder.join("config.json"), config)?;
    write_json(&folder.join("tokenizer.json"), &tokenizer())?;
    write_json(
        &folder.join(PREPROCESSOR),
        &json!({"size": 32, "do_resize": config["model_type"] != "idefics3"}),
    )?;
    if config["model_type"] == "idefics3" {
        fs::write(folder.join("chat_template.jinja"), TEMPLATE)?;
    }
    let source = ModelSource::of_folder(folder)?;
    let shapes = match config["model_type"].as_str() {
        Some("detr") => {
            let network = ImageModelConfig::load(&source)?.network()?;
            network.leaves().flat_map(of_layer).chain(network.heads().flat_map(of_linear)).collect()
        }
        _ => of_text(&TextConfig::load(&source, true)?),
    };
    let weights = shapes.into_iter().map(|(name, shape)| {
        let values = tensor_io::uniform(&shape, 0.15, random::stream(0, &name, 0));
        let is_gain =
            shape.len() == 1 && (name.ends_with(".weight") || name.ends_with(".running_var"));
        (stored_name(&name), (values + f64::from(is_gain)).to_kind(Kind::BFloat16))
    });
    Ok(tensor_io::write(
        &folder.join("model.safetensors"),
        &weights.collect::<Vec<_>>(),
        ("format", "pt"),
    )?)
}

/// Lists a module's weight and a bias, which a model without biases does not read.
fn weighted(path: &str, shape: &[i64]) -> Shapes {
    vec![(format!("{path}.weight"), shape.to_vec()), (format!("{path}.bias"), vec![shape[0]])]
}

fn of_linear(layer: &Linear) -> Shapes {
    weighted(&layer.path, &[layer.outputs, layer.inputs])
}

fn of_layer(layer: &Layer) -> Shapes {
    match layer {
        Layer::Conv(conv) => {
            weighted(&conv.path, &[conv.outputs, conv.inputs, conv.window.size, conv.window.size])
        }
        Layer::Linear(linear) => of_linear(linear),
        Layer::BatchNorm { path, features, .. } => {
            ["weight", "bias", "running_mean", "running_var"]
                .map(|name| (format!("{path}.{name}"), vec![*features]))
                .into()
        }
        Layer::LayerNorm { path, features, .. } => weighted(path, &[*features]),
        Layer::Patches { path, count, features } => weighted(path, &[*count, *features]),
        Layer::Detector(detector) => {
            weighted(Detector::QUERIES, &[detector.queries, detector.features])
        }
        _ => Vec::new(),
    }
}

fn of_text(config: &TextConfig) -> Shapes {
    let modules = config.architecture.modules().into_iter();
    let body = modules
        .flat_map(|module| weighted(&format!("{}{}", config.root, module.path), &module.shape));
    let others = config.architecture.tensors().into_iter();
    let body = body.chain(others.map(|own| (format!("{}{}", config.root, own.name), own.shape)));
    let vision_layers = config.vision_encoder.iter().flat_map(|encoder| &encoder.layers);
    body.chain(vision_layers.flat_map(Layer::flattened).flat_map(of_layer)).collect()
}

fn tokenizer() -> Value {
    let mut bytes: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    bytes.sort();
    let vocab: Map<String, Value> =
        SPECIAL.map(String::from).into_iter().chain(bytes).zip((0..).map(Value::from)).collect();
    let byte_level = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true,
    });
    let special = |(id, content)| {
        json!({
            "id": id, "content": content, "special": true, "single_word": false, "lstrip": false,
            "rstrip": false, "normalized": false,
        })
    };
    json!({
        "version": "1.0",
        "added_tokens": Value::from_iter((0..).zip(SPECIAL).map(special)),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}
