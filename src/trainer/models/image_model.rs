//! Any image classifier: it walks the tree of layers that the model's family describes.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use nibble::model::Adapter;
use nibble::params::Params;
use nibble::slb::Annealing;
use nibble::vision::{Classifier, Layer, Network, Preprocessing, Window};
use tch::{Kind, Tensor};

use super::loader::{Loader, Loading};
use crate::context::{Compute, Context};
use crate::layers::{BatchNorm, Conv, Linear, Norm, Pass, Weight};
use crate::quant::ActivationQuantizer;
use crate::tensor_io::Named;
use crate::weight_files::OnProgress;

/// What a model's weights start as.
pub struct Start<'a> {
    /// None at all means random weights.
    pub weight_files: &'a [PathBuf],
    pub adapter: Option<&'a Adapter>,
    /// The stored head is for the same classes.
    pub keeps_head: bool,
    /// With SLB.
    pub annealing: Option<Annealing>,
}

/// The layers that hold tensors, by path.
#[derive(Default)]
pub struct Parts {
    pub convs: HashMap<String, Conv>,
    pub linears: HashMap<String, Linear>,
    pub batch_norms: HashMap<String, BatchNorm>,
    pub layer_norms: HashMap<String, Norm>,
    /// The class token and the positions.
    pub tokens: HashMap<String, [Tensor; 2]>,
    /// Of a layer's input and its output.
    pub quantizers: HashMap<String, [ActivationQuantizer; 2]>,
}

pub struct ImageModel {
    pub classifier: Classifier,
    pub network: Network,
    pub preprocessing: Preprocessing,
    pub parts: Parts,
    pub parameters: Named,
    pub statistics: Named,
    /// As loaded, with any searched weights at their training size.
    pub bytes: u64,
    pub context: Context,
    compute: Compute,
}

impl Parts {
    fn add(&mut self, layer: &Layer, root: &Loader) -> Result<()> {
        match layer {
            Layer::Conv(conv) => {
                self.convs.insert(conv.path.clone(), root.at(&conv.path).conv(conv, self.convs.is_empty())?);
            }
            Layer::Linear(linear) => {
                self.linears.insert(linear.path.clone(), root.at(&linear.path).image_linear(linear)?);
            }
            Layer::BatchNorm { path, features, gain } => {
                self.batch_norms.insert(path.clone(), root.at(path).batch_norm(*features, *gain)?);
            }
            Layer::LayerNorm { path, features, eps } => {
                self.layer_norms.insert(path.clone(), root.at(path).layer_norm(*features, *eps)?);
            }
            Layer::Tokens { path, count, features } => {
                let tokens = |name: &str, count: i64| root.at(path).at(name).tokens(count, *features);
                self.tokens.insert(path.clone(), [tokens("cls_token", 1)?, tokens("position_embeddings", *count)?]);
            }
            _ => {}
        }
        Ok(())
    }

    /// Of the convolution or the linear layer at `path`.
    pub fn weight(&self, path: &str) -> Option<&Weight> {
        self.convs.get(path).map(|conv| &conv.weight).or_else(|| self.linears.get(path).map(|linear| &linear.weight))
    }
}

impl ImageModel {
    pub fn load(
        classifier: Classifier,
        start: Start,
        params: &Params,
        context: Context,
        on_progress: OnProgress,
    ) -> Result<ImageModel> {
        let mut loading = Loading::open(start.weight_files, start.adapter, params, context, on_progress)?;
        loading.annealing = start.annealing;
        let (root, network, mut parts) = (Loader::root(&loading), classifier.network()?, Parts::default());
        network.leaves().try_for_each(|layer| parts.add(layer, &root))?;
        for path in network.paths(true) {
            if let Some(Weight::Searched(_) | Weight::Settled(_)) = parts.weight(&path) {
                parts.quantizers.extend(root.at(&path).activation_quantizers()?.map(|pair| (path, pair)));
            }
        }
        let head = &network.head;
        parts.linears.insert(head.path.clone(), root.at(&head.path).classifier(head, start.keeps_head)?);
        Ok(ImageModel {
            preprocessing: classifier.preprocessing()?,
            classifier,
            network,
            parts,
            parameters: loading.parameters.take(),
            statistics: loading.statistics.take(),
            bytes: loading.bytes_kept.get(),
            context,
            compute: root.precision().dense,
        })
    }

    pub fn images_at_once(&self, wanted: usize) -> usize {
        nibble::memory::images_at_once(&self.network, self.context.room, wanted)
    }

    /// `pixels` holds whole images in 8-bit RGB, end to end.
    pub fn logits(&self, pixels: &[u8], pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let (size, device) = (i64::from(self.preprocessing.size), self.context.device);
        let [scale, shift] = self.preprocessing.scale_and_shift().map(|values| Tensor::from_slice(&values).to(device));
        let images =
            Tensor::from_slice(pixels).to(device).view([-1, size, size, 3]).to_kind(Kind::Float) * scale + shift;
        // The channels stay last in memory, where convolutions are fastest.
        let features = self.through(&self.network.layers, images.permute([0, 3, 1, 2]), pass);
        self.parts.linears[&self.network.head.path].forward(&features, pass)
    }

    fn through(&self, layers: &[Layer], input: Tensor, pass: Pass) -> Tensor {
        layers.iter().fold(input, |input, layer| self.apply(layer, input, pass))
    }

    fn apply(&self, layer: &Layer, mut input: Tensor, pass: Pass) -> Tensor {
        let parts = &self.parts;
        match layer {
            Layer::Conv(conv) => {
                self.rounded(&conv.path, input, pass, |input| parts.convs[&conv.path].forward(&input, pass))
            }
            Layer::Linear(linear) => self.rounded(&linear.path, input, pass, |input| {
                let shape = [&input.size()[..input.dim() - 1], &[linear.outputs]].concat();
                parts.linears[&linear.path].forward(&input.reshape([-1, linear.inputs]), pass).view(&shape[..])
            }),
            Layer::BatchNorm { path, .. } => parts.batch_norms[path].forward(&input, pass),
            Layer::LayerNorm { path, .. } => parts.layer_norms[path].forward(&input, input.kind()),
            // In place: it follows only layers whose output nothing else keeps.
            Layer::Relu => input.relu_(),
            Layer::Gelu => input.gelu("none"),
            &Layer::MaxPool(Window { size, stride, padding }) => {
                input.max_pool2d([size; 2], [stride; 2], [padding; 2], [1; 2], false)
            }
            Layer::AveragePool => input.adaptive_avg_pool2d([1, 1]).flatten(1, -1),
            Layer::Flatten => input.flatten(1, -1),
            Layer::Residual { body, shortcut } => {
                let mut sum = self.through(body, input.shallow_clone(), pass);
                sum += self.through(shortcut, input, pass);
                sum
            }
            Layer::Tokens { path, .. } => {
                let [first, positions] = &parts.tokens[path];
                Tensor::cat(&[first.expand([input.size()[0], -1, -1], false), input.flatten(2, 3).transpose(1, 2)], 1)
                    + positions
            }
            Layer::Attention { projections, heads, head_size } => {
                let [queries, keys, values] = projections.each_ref().map(|projection| {
                    let projected = self.compute.round(&self.apply(projection, input.shallow_clone(), pass));
                    projected.unflatten(2, [*heads, *head_size]).transpose(1, 2)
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
            Layer::FirstToken => input.select(1, 0),
        }
    }

    /// Runs a layer between its activation quantizers, if it has them.
    fn rounded(&self, path: &str, input: Tensor, pass: Pass, layer: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        let Some([before, after]) = self.parts.quantizers.get(path) else { return layer(input) };
        match pass {
            Pass::Train { step, .. } => after.train(layer(before.train(input, step)), step),
            _ => after.evaluate(layer(before.evaluate(input))),
        }
    }
}
