//! Describes the vision encoder of Idefics3 and SmolVLM: a ViT, and a connector that projects its
//! output to the decoder's embeddings.

use serde_json::{Value, json};

use super::processor::Sizing;
use super::vit::{VitConfig, block};
use super::{Filter, ImageProcessor, Layer, Linear, Preprocessing, VisionEncoderConfig};
use crate::model::setting::{self, size, size_or, unsupported};
use crate::params::ReaderVersion;
use crate::params::model_names::IDEFICS3_TOWER;
use crate::util::i18n::Message;

const ROOT: &str = IDEFICS3_TOWER[0];
const CONNECTOR: &str = IDEFICS3_TOWER[1];
const NAMES: [&str; 6] = [
    "layer_norm1",
    "layer_norm2",
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.out_proj",
];

pub fn encoder(config: &Value, preprocessor: &Value) -> Result<VisionEncoderConfig, Message> {
    let vision = &config["vision_config"];
    setting::require(vision, "hidden_act", "gelu_pytorch_tanh")?;
    let shape = VitConfig::of(vision, Layer::GeluTanh, 1e-6)?;
    let scale = size_or(config, "scale_factor", 2)?;
    let square = size(vision, "image_size")?.into();
    let preprocessing = Preprocessing::stretching(&square, Filter::Lanczos, preprocessor)?;
    let side = i64::from(preprocessing.size) / shape.patch;
    let features = shape.features;
    if side == 0 || side % scale != 0 {
        return Err(unsupported("scale_factor", &scale.into()));
    }
    let mut layers = vec![
        shape.patches(&format!("{ROOT}.embeddings.patch_embedding")),
        Layer::Patches {
            path: format!("{ROOT}.embeddings.position_embedding"),
            count: side * side,
            features,
        },
    ];
    let block_at =
        |index| block(|name| format!("{ROOT}.encoder.layers.{index}.{name}"), NAMES, &shape);
    layers.extend((0..shape.num_layers).flat_map(block_at));
    layers.extend([
        Layer::LayerNorm { path: format!("{ROOT}.post_layernorm"), features, eps: shape.eps },
        Layer::PixelShuffle(scale),
        Layer::Linear(Linear {
            path: format!("{CONNECTOR}.modality_projection.proj"),
            inputs: features * scale * scale,
            outputs: size(&config["text_config"], "hidden_size")?,
            has_bias: false,
        }),
    ]);
    let tokens = (side / scale).pow(2) as usize;
    Ok(VisionEncoderConfig {
        layers,
        token: size(config, "image_token_id")? as u32,
        rope_axes: None,
        processor: processor(preprocessor, preprocessing, tokens),
        version_1: Some(ImageProcessor {
            preprocessing: Preprocessing { version: ReaderVersion::V1, ..preprocessing },
            sizing: Sizing::Tiles { tokens, longest_edge: None, splits: false },
        }),
    })
}

fn processor(
    settings: &Value,
    preprocessing: Preprocessing,
    tokens: usize,
) -> Result<ImageProcessor, Message> {
    // A tile of another size would take its position embeddings from buckets.
    setting::require(settings, "max_image_size", json!({"longest_edge": preprocessing.size}))?;
    let longest_edge = match &settings["size"] {
        _ if settings["do_resize"] == false => None,
        Value::Null => Some(4 * 364),
        given => Some(size(given, "longest_edge").map_err(|_| unsupported("size", given))? as u32),
    };
    let splits = settings["do_image_splitting"] != false;
    Ok(ImageProcessor {
        preprocessing: preprocessing.configured(settings)?,
        sizing: Sizing::Tiles { tokens, longest_edge, splits },
    })
}
