//! Loads and runs a tree of layers.

use std::collections::HashMap;

use anyhow::Result;
use nibble::model::vision::{Detector, Layer, Window};
use tch::{Kind, Tensor};

use super::loader::Loader;
use crate::layers::{BatchNorm, Conv, Linear, Norm, Pass, Weight};
use crate::quant::ActivationQuantizer;
use crate::runtime::context::Compute;

/// The layers that hold tensors, by path.
pub struct LayerModules {
    pub convs: HashMap<String, Conv>,
    pub linears: HashMap<String, Linear>,
    pub batch_norms: HashMap<String, BatchNorm>,
    pub layer_norms: HashMap<String, Norm>,
    /// A ViT's class token and position embeddings.
    pub tokens: HashMap<String, [Tensor; 2]>,
    /// The activation quantizers of a layer's input and of its output.
    pub quantizers: HashMap<String, [ActivationQuantizer; 2]>,
    /// The embeddings of positions and of object queries.
    pub tables: HashMap<String, Tensor>,
    /// The weights and biases of the patch embeddings that take several frames.
    pub patch_embeddings: HashMap<String, (Tensor, Option<Tensor>)>,
    /// Whether BatchNorm keeps the running statistics that it came with.
    pub keeps_statistics: bool,
    pub compute: Compute,
}

impl LayerModules {
    pub fn load(layers: &[Layer], root: &Loader) -> Result<LayerModules> {
        let mut modules = LayerModules {
            convs: HashMap::new(),
            linears: HashMap::new(),
            batch_norms: HashMap::new(),
            layer_norms: HashMap::new(),
            tokens: HashMap::new(),
            quantizers: HashMap::new(),
            tables: HashMap::new(),
            patch_embeddings: HashMap::new(),
            keeps_statistics: false,
            compute: root.precision().dense,
        };
        layers.iter().flat_map(Layer::flattened).try_for_each(|layer| modules.add(layer, root))?;
        Ok(modules)
    }

    fn add(&mut self, layer: &Layer, root: &Loader) -> Result<()> {
        match layer {
            Layer::Conv(conv) => {
                self.convs.insert(
                    conv.path.clone(),
                    root.at(&conv.path).conv(conv, self.convs.is_empty())?,
                );
            }
            Layer::Linear(linear) => {
                self.linears
                    .insert(linear.path.clone(), root.at(&linear.path).image_linear(linear)?);
            }
            Layer::BatchNorm { path, features, gain } => {
                self.batch_norms.insert(path.clone(), root.at(path).batch_norm(*features, *gain)?);
            }
            Layer::LayerNorm { path, features, eps } => {
                self.layer_norms.insert(path.clone(), root.at(path).layer_norm(*features, *eps)?);
            }
            Layer::RmsNorm { path, features, eps } => {
                self.layer_norms.insert(path.clone(), root.at(path).rms_norm(*features, *eps)?);
            }
            Layer::QwenVit(vit) => {
                let conv = &vit.patch_embedding;
                let tensors = root.at(&conv.path).patch_embedding(conv, vit.frames)?;
                self.patch_embeddings.insert(conv.path.clone(), tensors);
                if let Some((path, side)) = &vit.position_table {
                    self.tables
                        .insert(path.clone(), root.at(path).embedding(side * side, conv.outputs)?);
                }
            }
            Layer::Tokens { path, count, features } => {
                let tokens =
                    |name: &str, count: i64| root.at(path).at(name).tokens(count, *features);
                self.tokens.insert(
                    path.clone(),
                    [tokens("cls_token", 1)?, tokens("position_embeddings", *count)?],
                );
            }
            Layer::Patches { path, count, features } => {
                self.tables.insert(path.clone(), root.at(path).embedding(*count, *features)?);
            }
            Layer::Detector(detector) => {
                let queries =
                    root.at(Detector::QUERIES).embedding(detector.queries, detector.features)?;
                self.tables.insert(Detector::QUERIES.into(), queries);
                self.keeps_statistics = true;
            }
            // These hold no tensors of their own.
            Layer::Relu
            | Layer::Gelu
            | Layer::GeluTanh
            | Layer::MaxPool(_)
            | Layer::AveragePool
            | Layer::Flatten
            | Layer::Residual { .. }
            | Layer::Swiglu(_)
            | Layer::Attention { .. }
            | Layer::FirstToken
            | Layer::PixelShuffle(_) => {}
        }
        Ok(())
    }

    /// Returns the weight of the convolution or the linear layer at `path`.
    pub fn weight(&self, path: &str) -> Option<&Weight> {
        self.convs
            .get(path)
            .map(|conv| &conv.weight)
            .or_else(|| self.linears.get(path).map(|linear| &linear.weight))
    }

    pub fn forward_layers(&self, layers: &[Layer], input: Tensor, pass: Pass) -> Tensor {
        layers.iter().fold(input, |input, layer| self.apply(layer, input, pass))
    }

    pub fn apply(&self, layer: &Layer, mut input: Tensor, pass: Pass) -> Tensor {
        match layer {
            Layer::Conv(conv) => {
                self.with_activation_quantizers(&conv.path, input, pass, |input| {
                    self.convs[&conv.path].forward(&input, pass)
                })
            }
            Layer::Linear(linear) => {
                self.with_activation_quantizers(&linear.path, input, pass, |input| {
                    let shape = [&input.size()[..input.dim() - 1], &[linear.outputs]].concat();
                    self.linears[&linear.path]
                        .forward(&input.reshape([-1, linear.inputs]), pass)
                        .view(&shape[..])
                })
            }
            Layer::BatchNorm { path, .. } => self.batch_norms[path]
                .forward(&input, if self.keeps_statistics { Pass::Eval } else { pass }),
            Layer::LayerNorm { path, .. } | Layer::RmsNorm { path, .. } => {
                self.layer_norms[path].forward(&input, input.kind())
            }
            // ReLU runs in place, since it follows only layers whose output nothing else keeps.
            Layer::Relu => input.relu_(),
            Layer::Gelu => input.gelu("none"),
            &Layer::MaxPool(Window { size, stride, padding }) => {
                input.max_pool2d([size; 2], [stride; 2], [padding; 2], [1; 2], false)
            }
            Layer::AveragePool => input.adaptive_avg_pool2d([1, 1]).flatten(1, -1),
            Layer::Flatten => input.flatten(1, -1),
            Layer::Residual { body, shortcut } => {
                let mut sum = self.forward_layers(body, input.shallow_clone(), pass);
                sum += self.forward_layers(shortcut, input, pass);
                sum
            }
            Layer::Tokens { path, .. } => {
                let [first, positions] = &self.tokens[path];
                Tensor::cat(
                    &[
                        first.expand([input.size()[0], -1, -1], false),
                        input.flatten(2, 3).transpose(1, 2),
                    ],
                    1,
                ) + positions
            }
            Layer::Attention { projections, heads, .. } => {
                self.attend(&**projections, [&input; 3], *heads, pass)
            }
            Layer::GeluTanh => input.gelu("tanh"),
            Layer::Patches { path, .. } => {
                input.flatten(2, 3).transpose(1, 2) + self.tables[path].to_kind(Kind::Float)
            }
            &Layer::PixelShuffle(side) => {
                let squares = (input.size()[1] as u64).isqrt() as i64 / side;
                input
                    .unflatten(1, [squares, side, squares, side])
                    .transpose(2, 3)
                    .flatten(3, 5)
                    .flatten(1, 2)
            }
            Layer::Detector(detector) => super::detr::forward(self, detector, &input, pass),
            Layer::QwenVit(vit) => super::qwen_vit::forward(self, vit, &input, pass),
            Layer::Swiglu(projections) => {
                let [gate, up] = projections
                    .each_ref()
                    .map(|layer| self.apply(layer, input.shallow_clone(), pass));
                gate.silu() * up
            }
            Layer::FirstToken => input.select(1, 0),
        }
    }

    /// Computes multi-head attention, `softmax(Q Kᵀ / √head_dim) V`, with no mask. The first three
    /// `projections` make Q, K and V, each from its own input of `[batch, tokens, features]`.
    pub fn attend(
        &self,
        projections: &[Layer],
        inputs: [&Tensor; 3],
        heads: i64,
        pass: Pass,
    ) -> Tensor {
        let [queries, keys, values] = std::array::from_fn(|at| {
            let projected =
                self.compute.round(&self.apply(&projections[at], inputs[at].shallow_clone(), pass));
            projected.unflatten(2, [heads, -1]).transpose(1, 2)
        });
        let attended = Tensor::scaled_dot_product_attention(
            &queries,
            &keys,
            &values,
            None::<Tensor>,
            0.0,
            false,
            None,
            false,
        );
        self.compute.result(&attended).transpose(1, 2).flatten(2, 3)
    }

    /// Runs a layer between its activation quantizers, if it has them.
    fn with_activation_quantizers(
        &self,
        path: &str,
        input: Tensor,
        pass: Pass,
        layer: impl FnOnce(Tensor) -> Tensor,
    ) -> Tensor {
        let Some([before, after]) = self.quantizers.get(path) else { return layer(input) };
        match pass {
            Pass::Train { step, .. } => after.train(layer(before.train(input, step)), step),
            Pass::Eval | Pass::Base | Pass::Decode { .. } | Pass::Calibrate { .. } => {
                after.evaluate(layer(before.evaluate(input)))
            }
        }
    }
}
