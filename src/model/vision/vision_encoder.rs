//! Describes the vision encoder of Idefics3 and SmolVLM: a ViT, and a connector that projects its
//! output to the decoder's embeddings.

use serde_json::Value;

use super::vit::{VitConfig, block};
use super::{Filter, Layer, Linear, Preprocessing};
use crate::model::setting::{self, size, size_or, unsupported};
use crate::params::model_names::VISION_TOWER;
use crate::util::i18n::Message;

const NAMES: [&str; 6] = [
    "layer_norm1",
    "layer_norm2",
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.out_proj",
];

/// The encoder takes an image whole, at one size, and does not cut it into tiles.
#[derive(Clone, Debug)]
pub struct VisionEncoderConfig {
    pub layers: Vec<Layer>,
    pub preprocessing: Preprocessing,
    /// The id of the placeholder token, whose embeddings an image's features replace.
    pub token: u32,
    /// The number of placeholder tokens for one image.
    pub tokens: usize,
}

impl VisionEncoderConfig {
    pub fn of(config: &Value, preprocessor: &Value) -> Result<VisionEncoderConfig, Message> {
        let vision = &config["vision_config"];
        let [root, connector] = VISION_TOWER;
        setting::require(vision, "hidden_act", "gelu_pytorch_tanh")?;
        let shape = VitConfig::of(vision, Layer::GeluTanh, 1e-6)?;
        let scale = size_or(config, "scale_factor", 2)?;
        let preprocessing = Preprocessing::stretching(
            &size(vision, "image_size")?.into(),
            Filter::Lanczos,
            preprocessor,
        )?;
        let side = i64::from(preprocessing.size) / shape.patch;
        let features = shape.features;
        if side == 0 || side % scale != 0 {
            return Err(unsupported("scale_factor", &scale.into()));
        }
        let mut layers = vec![
            shape.patches(&format!("{root}.embeddings.patch_embedding")),
            Layer::Patches {
                path: format!("{root}.embeddings.position_embedding"),
                count: side * side,
                features,
            },
        ];
        let block_at =
            |index| block(|name| format!("{root}.encoder.layers.{index}.{name}"), NAMES, &shape);
        layers.extend((0..shape.num_layers).flat_map(block_at));
        let inputs = features * scale * scale;
        let outputs = size(&config["text_config"], "hidden_size")?;
        layers.extend([
            Layer::LayerNorm { path: format!("{root}.post_layernorm"), features, eps: shape.eps },
            Layer::PixelShuffle(scale),
            Layer::Linear(Linear {
                path: format!("{connector}.modality_projection.proj"),
                inputs,
                outputs,
                has_bias: false,
            }),
        ]);
        let token = size(config, "image_token_id")? as u32;
        Ok(VisionEncoderConfig {
            layers,
            preprocessing,
            token,
            tokens: (side / scale).pow(2) as usize,
        })
    }

    /// Returns the placeholder text for one image in a chat.
    pub fn text(&self) -> String {
        let border = "<fake_token_around_image>";
        format!("{border}<global-img>{}{border}", IMAGE_MARK.repeat(self.tokens))
    }
}

/// A chat template writes this where an image goes.
pub const IMAGE_MARK: &str = "<image>";
