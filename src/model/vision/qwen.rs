//! Describes the vision encoders of Qwen2.5-VL, Qwen3-VL and Qwen3.5, which take an image at its own
//! size.
//!
//! Each is a ViT with 2-D rotary positions, and a merger that makes one token of a square of patches.
//! Qwen2.5-VL's attends mostly within windows. The later ones add an interpolated table of
//! positions, and Qwen3-VL's also merges the outputs of some blocks for the decoder (DeepStack).

use serde_json::{Value, json};

use super::processor::Sizing;
use super::{Conv, Filter, ImageProcessor, Layer, Preprocessing, VisionEncoderConfig, Window};
use crate::model::rope::{RopeScaling, RopeSpec};
use crate::model::setting::{require, size, size_or, unsupported, with_defaults};
use crate::params::model_names::QWEN_TOWER;
use crate::util::i18n::Message;

const ROOT: &str = QWEN_TOWER[0];
const NORM_EPS: f64 = 1e-6;
const MAX_DEPTH: i64 = 1000;

#[derive(Clone, Debug)]
pub struct QwenVit {
    /// Its weight is `[outputs, 3, frames, size, size]`, and an image fills each of the frames.
    pub patch_embedding: Conv,
    pub frames: i64,
    /// The path and the side of the square table of position embeddings.
    pub position_table: Option<(String, i64)>,
    pub heads: i64,
    /// The frequencies at which a head's features turn with a patch's row, and then with its column.
    pub frequencies: Vec<f64>,
    /// The side in patches of the square that becomes one token.
    pub merge: i64,
    /// The side in tokens of the windows, if any block has them.
    pub window: Option<i64>,
    pub blocks: Vec<QwenVitBlock>,
    pub merger: Merger,
}

#[derive(Clone, Debug)]
pub struct QwenVitBlock {
    /// The norm, and the projection to queries, keys and values.
    pub qkv: [Layer; 2],
    pub output: Layer,
    pub is_windowed: bool,
    /// The MLP, after its norm.
    pub mlp: Vec<Layer>,
    pub deepstack: Option<Merger>,
}

#[derive(Clone, Debug)]
pub struct Merger {
    pub of_patches: Vec<Layer>,
    /// These layers take a token's patches side by side.
    pub of_tokens: Vec<Layer>,
}

impl QwenVit {
    pub fn mergers(&self) -> impl Iterator<Item = &Merger> {
        std::iter::once(&self.merger).chain(self.blocks.iter().flat_map(|block| &block.deepstack))
    }

    pub(super) fn layers(&self) -> impl Iterator<Item = &Layer> {
        let blocks = self.blocks.iter();
        let blocks =
            blocks.flat_map(|block| block.qkv.iter().chain([&block.output]).chain(&block.mlp));
        let mergers =
            self.mergers().flat_map(|merger| merger.of_patches.iter().chain(&merger.of_tokens));
        blocks.chain(mergers).flat_map(Layer::flattened)
    }
}

/// The settings of `vision_config`, with the sizes that every generation has.
struct Shape {
    settings: Value,
    features: i64,
    inner: i64,
    heads: i64,
    depth: i64,
    patch: i64,
    merge: i64,
    /// The decoder's hidden size.
    outputs: i64,
}

fn linear(path: String, inputs: i64, outputs: i64) -> Layer {
    Layer::Linear(Layer::linear(path, inputs, outputs))
}

fn layer_norm(path: String, features: i64) -> Layer {
    Layer::LayerNorm { path, features, eps: NORM_EPS }
}

fn rms_norm(path: String, features: i64) -> Layer {
    Layer::RmsNorm { path, features, eps: NORM_EPS }
}

/// Returns the language model's settings, which the first checkpoints keep at the top level.
fn text_config(config: &Value) -> &Value {
    if config["text_config"].is_object() { &config["text_config"] } else { config }
}

impl Shape {
    fn of(config: &Value, defaults: Value) -> Result<Shape, Message> {
        let settings = with_defaults(&config["vision_config"], defaults);
        require(&settings, "in_channels", 3)?;
        require(&settings["rope_parameters"], "rope_type", "axial")?;
        let shape = Shape {
            features: size(&settings, "hidden_size")?,
            inner: size(&settings, "intermediate_size")?,
            heads: size_or(&settings, "num_heads", 16)?,
            depth: size(&settings, "depth")?,
            patch: size(&settings, "patch_size")?,
            merge: size_or(&settings, "spatial_merge_size", 2)?,
            outputs: size_or(&settings, "out_hidden_size", 3584)?,
            settings,
        };
        require(&shape.settings, "head_dim", shape.features / shape.heads)?;
        for (name, is_sound) in [
            ("num_heads", shape.features % (4 * shape.heads) == 0),
            ("depth", shape.depth <= MAX_DEPTH),
            ("spatial_merge_size", shape.merge <= 16),
            ("out_hidden_size", shape.outputs == size(text_config(config), "hidden_size")?),
        ] {
            if !is_sound {
                return Err(shape.refusal(name));
            }
        }
        Ok(shape)
    }

    fn refusal(&self, name: &str) -> Message {
        unsupported(name, &self.settings[name])
    }

    fn block_indices(&self, name: &str) -> Result<Vec<i64>, Message> {
        serde_json::from_value(self.settings[name].clone()).map_err(|_| self.refusal(name))
    }

    /// Describes a block that attends to the whole image. `mlp` is given the path of its module.
    fn block(
        &self,
        index: i64,
        norm: fn(String, i64) -> Layer,
        mlp: impl Fn(&str) -> Vec<Layer>,
    ) -> QwenVitBlock {
        let at = |name: &str| format!("{ROOT}.blocks.{index}.{name}");
        let features = self.features;
        QwenVitBlock {
            qkv: [norm(at("norm1"), features), linear(at("attn.qkv"), features, 3 * features)],
            output: linear(at("attn.proj"), features, features),
            is_windowed: false,
            mlp: [vec![norm(at("norm2"), features)], mlp(&at("mlp"))].concat(),
            deepstack: None,
        }
    }

    fn merged_features(&self) -> i64 {
        self.features * self.merge.pow(2)
    }

    fn merger_mlp(&self, first: String, second: String) -> Vec<Layer> {
        let merged = self.merged_features();
        vec![linear(first, merged, merged), Layer::Gelu, linear(second, merged, self.outputs)]
    }

    /// Describes a ViT with no windows, no table of positions and no bias on its patches.
    fn vit(&self, blocks: Vec<QwenVitBlock>, merger: Merger) -> Result<QwenVit, Message> {
        let theta = self.settings["rope_parameters"]["rope_theta"].as_f64();
        let theta = theta.or(self.settings["rope_theta"].as_f64()).unwrap_or(10_000.0);
        let pairs = self.features / self.heads / 4;
        Ok(QwenVit {
            patch_embedding: Conv {
                path: format!("{ROOT}.patch_embed.proj"),
                inputs: 3,
                outputs: self.features,
                window: Window { size: self.patch, stride: self.patch, padding: 0 },
                has_bias: false,
            },
            frames: size_or(&self.settings, "temporal_patch_size", 2)?,
            position_table: None,
            heads: self.heads,
            frequencies: (0..pairs).map(|pair| theta.powf(-pair as f64 / pairs as f64)).collect(),
            merge: self.merge,
            window: None,
            blocks,
            merger,
        })
    }
}

pub fn qwen2_5_vl(config: &Value, preprocessor: &Value) -> Result<VisionEncoderConfig, Message> {
    let defaults = json!({
        "depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "patch_size": 14,
        "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31],
    });
    let shape @ Shape { features, inner, .. } = &Shape::of(config, defaults)?;
    require(&shape.settings, "hidden_act", "silu")?;
    let unwindowed = shape.block_indices("fullatt_block_indexes")?;
    let window = size(&shape.settings, "window_size")? / shape.merge / shape.patch;
    if window == 0 {
        return Err(shape.refusal("window_size"));
    }
    let mlp = |path: &str| {
        let up =
            ["gate", "up"].map(|name| linear(format!("{path}.{name}_proj"), *features, *inner));
        vec![Layer::Swiglu(up.into()), linear(format!("{path}.down_proj"), *inner, *features)]
    };
    let block = |index| QwenVitBlock {
        is_windowed: !unwindowed.contains(&index),
        ..shape.block(index, rms_norm, mlp)
    };
    let merger = Merger {
        of_patches: vec![rms_norm(format!("{ROOT}.merger.ln_q"), *features)],
        of_tokens: shape.merger_mlp(format!("{ROOT}.merger.mlp.0"), format!("{ROOT}.merger.mlp.2")),
    };
    let vit = QwenVit {
        window: Some(window),
        ..shape.vit((0..shape.depth).map(block).collect(), merger)?
    };

    // The frequencies are dealt out in sections: first the time's, then the row's and the column's.
    let text = text_config(config);
    let pairs = size(text, "hidden_size")? / size(text, "num_attention_heads")? / 2;
    let sections = rope_sections(text, [16, 24, 24], pairs)?;
    if sections.iter().map(|&count| i64::from(count)).sum::<i64>() != pairs {
        return Err(unsupported("mrope_section", &sections.into()));
    }
    let axes = (0..).zip(sections).flat_map(|(axis, count)| vec![axis; count.into()]);
    encoder(config, preprocessor, vit, axes.collect(), 151_655)
}

pub fn qwen3_vl(config: &Value, preprocessor: &Value) -> Result<VisionEncoderConfig, Message> {
    let shape = qwen3_shape(config)?;
    let text = text_config(config);
    let deepstack = shape.block_indices("deepstack_visual_indexes")?;
    let head_dim = match text["model_type"] == "qwen3_vl_moe_text" {
        true => size(text, "hidden_size")? / size(text, "num_attention_heads")?,
        false => 128,
    };
    let axes = interleaved_axes(text, [24, 20, 20], size_or(text, "head_dim", head_dim)? / 2)?;
    encoder(config, preprocessor, qwen3_vit(&shape, &deepstack)?, axes, 151_655)
}

pub fn qwen3_5(config: &Value, preprocessor: &Value) -> Result<VisionEncoderConfig, Message> {
    const SHARE: &str = "partial_rotary_factor";
    let text = text_config(config);
    let share = RopeSpec::settings(text)[SHARE].as_f64().or(text[SHARE].as_f64()).unwrap_or(0.25);
    let pairs = (size_or(text, "head_dim", 256)? as f64 * share) as i64 / 2;
    let axes = interleaved_axes(text, [11, 11, 10], pairs)?;
    encoder(config, preprocessor, qwen3_vit(&qwen3_shape(config)?, &[])?, axes, 248_056)
}

fn qwen3_shape(config: &Value) -> Result<Shape, Message> {
    let defaults = json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "patch_size": 16,
        "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24],
    });
    Shape::of(config, defaults)
}

/// `deepstack` lists the blocks whose outputs go to the decoder, in the order of their mergers.
fn qwen3_vit(shape: &Shape, deepstack: &[i64]) -> Result<QwenVit, Message> {
    let &Shape { features, inner, .. } = shape;
    require(&shape.settings, "hidden_act", "gelu_pytorch_tanh")?;
    let positions = size(&shape.settings, "num_position_embeddings")?;
    if positions.isqrt().pow(2) != positions {
        return Err(shape.refusal("num_position_embeddings"));
    }
    let mlp = |path: &str| {
        let up = linear(format!("{path}.linear_fc1"), features, inner);
        vec![up, Layer::GeluTanh, linear(format!("{path}.linear_fc2"), inner, features)]
    };
    let merger_mlp =
        |path: &str| shape.merger_mlp(format!("{path}.linear_fc1"), format!("{path}.linear_fc2"));
    let block = |index| {
        let deepstack = deepstack.iter().position(|at| *at == index).map(|number| {
            let path = format!("{ROOT}.deepstack_merger_list.{number}");
            let norm = layer_norm(format!("{path}.norm"), shape.merged_features());
            Merger { of_patches: Vec::new(), of_tokens: [vec![norm], merger_mlp(&path)].concat() }
        });
        QwenVitBlock { deepstack, ..shape.block(index, layer_norm, mlp) }
    };
    let merger = Merger {
        of_patches: vec![layer_norm(format!("{ROOT}.merger.norm"), features)],
        of_tokens: merger_mlp(&format!("{ROOT}.merger")),
    };
    let mut vit = shape.vit((0..shape.depth).map(block).collect(), merger)?;
    vit.patch_embedding.has_bias = true;
    vit.position_table = Some((format!("{ROOT}.pos_embed"), positions.isqrt()));
    Ok(vit)
}

/// Reads how many of the decoder's `pairs` frequencies turn with the time, the row and the column.
fn rope_sections(text: &Value, default: [u16; 3], pairs: i64) -> Result<[u16; 3], Message> {
    let settings = RopeSpec::settings(text);
    // Frequencies that depend on a row's length would have to follow its greatest position.
    if let RopeScaling::Dynamic { .. } | RopeScaling::LongRope { .. } =
        RopeSpec::parse(settings, text, 2 * pairs, 1)?.scaling
    {
        return Err(unsupported("rope_scaling", settings));
    }
    match &settings["mrope_section"] {
        Value::Null => Ok(default),
        given => {
            serde_json::from_value(given.clone()).map_err(|_| unsupported("mrope_section", given))
        }
    }
}

/// Deals the frequencies out in turn, and gives the time those that the row and the column leave.
fn interleaved_axes(text: &Value, default: [u16; 3], pairs: i64) -> Result<Vec<i64>, Message> {
    require(RopeSpec::settings(text), "mrope_interleaved", true)?;
    let sections = rope_sections(text, default, pairs)?;
    let axis = |pair: i64| if pair / 3 < sections[pair as usize % 3].into() { pair % 3 } else { 0 };
    Ok((0..pairs).map(axis).collect())
}

fn encoder(
    config: &Value,
    preprocessor: &Value,
    vit: QwenVit,
    rope_axes: Vec<i64>,
    usual_token: i64,
) -> Result<VisionEncoderConfig, Message> {
    Ok(VisionEncoderConfig {
        processor: processor(preprocessor, &vit),
        layers: vec![Layer::QwenVit(vit.into())],
        token: size_or(config, "image_token_id", usual_token)? as u32,
        rope_axes: Some(rope_axes),
        version_1: None,
    })
}

fn processor(settings: &Value, vit: &QwenVit) -> Result<ImageProcessor, Message> {
    let defaults = json!({
        "image_mean": [0.481_454_66, 0.457_827_5, 0.408_210_73],
        "image_std": [0.268_629_54, 0.261_302_58, 0.275_777_11],
    });
    let settings = &with_defaults(settings, defaults);
    let patch = vit.patch_embedding.window.size;
    require(settings, "do_resize", true)?;
    require(settings, "patch_size", patch)?;
    require(settings, "merge_size", vit.merge)?;
    require(settings, "temporal_patch_size", vit.frames)?;
    let area = |name: &str, edge: &str, default| {
        let in_size = size_or(&settings["size"], edge, size_or(&settings["size"], name, default)?)?;
        size_or(settings, name, in_size).map(|pixels| pixels as u64)
    };
    let step = (patch * vit.merge).into();
    Ok(ImageProcessor {
        preprocessing: Preprocessing::stretching(&step, Filter::Bicubic, settings)?
            .configured(settings)?,
        sizing: Sizing::Native {
            min_pixels: area("min_pixels", "shortest_edge", 56 * 56)?,
            max_pixels: area("max_pixels", "longest_edge", 28 * 28 * 1280)?,
        },
    })
}
