//! Estimates the peak memory of training an image model.

use super::TextPlan;
use super::{DeviceBudget, FLOAT, MIB, adapter_size, bytes_per_frozen, bytes_per_trained};
use crate::data::text::Lengths;
use crate::model::vision::{Layer, Network, Preprocessing, VisionEncoderConfig, Window};
use crate::params::precision::Dtype;
use crate::params::{Params, Recipe, Tuner};

/// A CPU run touches this much of libtorch's code and convolution buffers beyond an idle trainer.
const WORKING_BYTES: f64 = 30.0 * MIB;
/// A transformer keeps roughly this many floats of activations for each one that its linear layers
/// take or give.
const FLOATS_KEPT: i64 = 2;

pub struct ImagePlan {
    pub peak_bytes: u64,
}

/// Returns the micro-batch size, which is at most `wanted`. BatchNorm's result depends on the
/// batch, so only a ViT's batch is ever split.
pub fn images_per_micro_batch(network: &Network, budget: DeviceBudget, wanted: usize) -> usize {
    let mut tokens = 0;
    let mut floats = 0;
    for layer in network.leaves() {
        match layer {
            Layer::Tokens { count, .. } => tokens = *count,
            Layer::Linear(linear) => {
                floats += FLOATS_KEPT * tokens * (linear.inputs + linear.outputs)
            }
            _ => {}
        }
    }
    let fitting = (budget.bytes / 8).checked_div(4 * floats as u64);
    fitting.map_or(wanted, |fitting| wanted.min(fitting.max(1) as usize))
}

/// Adds up a network's weights, and the activations that one image keeps for the backward pass.
struct Footprint<'a> {
    params: &'a Params,
    weight_bytes: f64,
    /// The floats of all activations that are kept.
    kept: f64,
    /// The floats of the largest single activation.
    widest: f64,
    /// The floats of the inputs of all convolutions and linear layers.
    product_inputs: f64,
}

/// The shape of one image's activations between two layers.
#[derive(Clone, Copy)]
struct Shape {
    features: f64,
    /// The number of pixels in a square map, or of tokens.
    positions: f64,
}

impl Shape {
    fn floats(self) -> f64 {
        self.features * self.positions
    }

    fn after(self, window: Window, features: f64) -> Shape {
        let side = ((self.positions.sqrt() + (2 * window.padding - window.size) as f64)
            / window.stride as f64)
            .floor()
            + 1.0;
        Shape { features, positions: side * side }
    }
}

impl Footprint<'_> {
    fn apply_all(&mut self, layers: &[Layer], shape: Shape) -> Shape {
        layers.iter().fold(shape, |shape, layer| self.apply(layer, shape))
    }

    fn apply(&mut self, layer: &Layer, input: Shape) -> Shape {
        let linear_copies = if self.params.quantization.is_slb() && self.params.slb.enable_act_quant
        {
            3.0
        } else {
            1.0
        };
        let (output, copies) = match layer {
            Layer::Conv(conv) => {
                self.weight(&conv.path, conv.inputs * conv.window.size.pow(2), conv.outputs);
                (input.after(conv.window, conv.outputs as f64), linear_copies)
            }
            Layer::Linear(linear) => {
                self.weight(&linear.path, linear.inputs, linear.outputs);
                (Shape { features: linear.outputs as f64, ..input }, linear_copies)
            }
            Layer::BatchNorm { .. }
            | Layer::LayerNorm { .. }
            | Layer::RmsNorm { .. }
            | Layer::Gelu
            | Layer::GeluTanh
            | Layer::Patches { .. } => (input, 1.0),
            // Max pooling also keeps its indices, which take eight bytes each.
            Layer::MaxPool(window) => (input.after(*window, input.features), 3.0),
            Layer::Relu => (input, 0.0),
            Layer::AveragePool | Layer::Flatten | Layer::FirstToken => {
                (Shape { positions: 1.0, ..input }, 0.0)
            }
            Layer::Tokens { count, .. } => (Shape { positions: *count as f64, ..input }, 1.0),
            Layer::PixelShuffle(side) => {
                let joined = side.pow(2) as f64;
                (
                    Shape {
                        features: input.features * joined,
                        positions: input.positions / joined,
                    },
                    1.0,
                )
            }
            Layer::Detector(detector) => {
                // Under an adapter, nothing before this needs a gradient.
                self.kept *= f64::from(self.params.tuning.tuner == Tuner::Full);
                let queries = Shape { positions: detector.queries as f64, ..input };
                for (blocks, tokens) in [(&detector.encoder, input), (&detector.decoder, queries)] {
                    for block in blocks {
                        // Each layer's input is kept too.
                        block.attentions.iter().for_each(|layers| {
                            self.kept += 5.0 * self.apply_all(layers, tokens).floats()
                        });
                        self.apply_all(&block.mlp, tokens);
                    }
                }
                (queries, 0.0)
            }
            Layer::Swiglu(projections) => {
                (projections.each_ref().map(|part| self.apply(part, input))[0], 2.0)
            }
            Layer::QwenVit(vit) => {
                let embedding = &vit.patch_embedding;
                let patches = input.after(embedding.window, embedding.outputs as f64);
                for block in &vit.blocks {
                    // The rotated queries and keys are kept in place of the projection's output.
                    self.apply_all(&block.qkv, patches);
                    self.kept += self.apply(&block.output, patches).floats();
                    self.apply_all(&block.mlp, patches);
                }
                let positions = patches.positions / vit.merge.pow(2) as f64;
                let tokens = Shape { features: patches.floats() / positions, positions };
                let merged = vit.mergers().map(|merger| self.apply_all(&merger.of_tokens, tokens));
                (Shape { features: merged.map(|shape| shape.features).sum(), positions }, 1.0)
            }
            Layer::Residual { body, shortcut } => {
                self.apply_all(shortcut, input);
                (self.apply_all(body, input), 0.0)
            }
            Layer::Attention { projections, .. } => {
                (projections.each_ref().map(|part| self.apply(part, input))[0], 1.0)
            }
        };
        if let Layer::Conv(_) | Layer::Linear(_) = layer {
            self.product_inputs += input.floats();
        }
        let floats = output.floats();
        self.kept += copies * floats;
        self.widest = self.widest.max(floats);
        output
    }

    fn weight(&mut self, path: &str, inputs: i64, outputs: i64) {
        let params = self.params;
        let size = (inputs * outputs) as f64;
        let trained = bytes_per_trained(params);
        let levels = f64::from(1_u32 << params.quantization.quant_bits);
        self.weight_bytes +=
            match (params.tuning.tuner, params.quantization.is_slb(), params.slb.slb_recipe) {
                (Tuner::Lora, ..) => {
                    size * bytes_per_frozen(params, path, FLOAT)
                        + adapter_size(params, path, inputs as f64, outputs as f64) * trained
                }
                (_, false, _) => size * trained,
                // SLB keeps the soft weight, and what it was made from.
                (_, true, Recipe::Tuned) => size * (trained + 3.0 * FLOAT),
                (_, true, Recipe::Classic) => size * (levels * (trained + FLOAT) + FLOAT),
            };
    }
}

/// Returns the bytes that a vision encoder's activations and cached outputs add to a micro-batch of
/// `tokens` tokens. An encoder that trains keeps the activations of one image or tile at a time.
pub(super) fn vision_encoder_bytes(
    vision_encoder: &VisionEncoderConfig,
    params: &Params,
    budget: DeviceBudget,
    lengths: &Lengths,
    tokens: f64,
) -> f64 {
    // A job whose processor is refused never starts.
    let Ok(processor) = vision_encoder.processor(params) else { return 0.0 };
    let longest = lengths.largest_micro_batch(1, params.data.max_length as usize, usize::MAX);
    let input = Shape { features: 3.0, positions: processor.most_pixels(longest.max(1)) as f64 };
    let mut footprint =
        Footprint { params, weight_bytes: 0.0, kept: 0.0, widest: 0.0, product_inputs: 0.0 };
    let per_token = FLOAT * footprint.apply_all(&vision_encoder.layers, input).features;
    // Most of a row's tokens are taken to be its images'.
    let cached = lengths.rows as f64 * lengths.mean * per_token;
    let held = match params.tuning.train_vision {
        true => FLOAT * footprint.kept,
        false => cached.min(TextPlan::image_budget(budget) as f64),
    };
    4.0 * FLOAT * footprint.widest + tokens * per_token + held
}

impl ImagePlan {
    /// Pixels beyond this many bytes are not held, but decoded again for each batch.
    pub fn pixel_budget(host_bytes: u64) -> usize {
        (host_bytes / 4) as usize
    }

    pub fn new(
        network: &Network,
        preprocessing: Preprocessing,
        params: &Params,
        budget: DeviceBudget,
        images: usize,
    ) -> ImagePlan {
        let input = Shape { features: 3.0, positions: preprocessing.pixels() as f64 };
        let mut footprint = Footprint {
            params,
            weight_bytes: 0.0,
            kept: input.features * input.positions,
            widest: 0.0,
            product_inputs: 0.0,
        };
        footprint.apply_all(&network.layers, input);
        let batch = images_per_micro_batch(network, budget, params.batch_size().min(images));
        // In half precision, each product also keeps a 16-bit copy of its input.
        let is_half = budget.is_gpu && budget.dtypes.dense(params) != Dtype::F32;
        let kept = footprint.kept + if is_half { footprint.product_inputs / 2.0 } else { 0.0 };
        // The backward pass holds a few gradients of the widest layer.
        let on_device =
            footprint.weight_bytes + batch as f64 * FLOAT * (kept + 3.0 * footprint.widest);
        let pixels = (images * preprocessing.bytes()).min(ImagePlan::pixel_budget(budget.bytes));
        ImagePlan { peak_bytes: budget.peak(on_device, WORKING_BYTES + pixels as f64) }
    }
}
