//! Describes ResNets, under timm's tensor names or transformers'.
//!
//! The paper is He et al. 2015, "Deep Residual Learning for Image Recognition".

use serde_json::Value;

use super::{Layer, Network, Window};
use crate::model::setting::{self, unsupported};
use crate::util::i18n::Message;

/// A block that starts near the identity trains faster from scratch.
const LAST_GAIN: f64 = 0.25;

struct ResNetConfig<'a> {
    /// The prefix of every path.
    root: &'a str,
    is_timm: bool,
    /// A network for 32-pixel images has a stem that does not shrink the image.
    is_small: bool,
    stem_width: i64,
    /// Each stage's width and number of blocks.
    stages: Vec<(i64, i64)>,
    has_bottlenecks: bool,
    strides_first_stage: bool,
    strides_before_bottleneck: bool,
}

struct ConvShape {
    /// The input and the output channels.
    channels: [i64; 2],
    size: i64,
    stride: i64,
}

/// Returns the ResNet that timm or the built-in models call `name`, if there is one.
pub fn of_timm(name: &str, root: &str, classes: i64) -> Option<Network> {
    let (depths, has_bottlenecks): (&[i64], bool) = match name {
        "resnet20" => (&[3, 3, 3], false),
        "resnet18" => (&[2, 2, 2, 2], false),
        "resnet34" => (&[3, 4, 6, 3], false),
        "resnet50" => (&[3, 4, 6, 3], true),
        "resnet101" => (&[3, 4, 23, 3], true),
        "resnet152" => (&[3, 8, 36, 3], true),
        _ => return None,
    };
    let is_small = name == "resnet20";
    let stem_width: i64 = if is_small { 16 } else { 64 };
    let widths = (0..).map(|stage| (stem_width * if has_bottlenecks { 4 } else { 1 }) << stage);
    let shape = ResNetConfig {
        root,
        is_timm: true,
        is_small,
        stem_width,
        stages: depths.iter().zip(widths).map(|(&depth, width)| (width, depth)).collect(),
        has_bottlenecks,
        strides_first_stage: false,
        strides_before_bottleneck: false,
    };
    Some(shape.network(classes))
}

pub fn of_transformers(config: &Value, root: &str, classes: i64) -> Result<Network, Message> {
    setting::require(config, "hidden_act", "relu")?;
    setting::require(config, "num_channels", 3)?;
    let sizes = |name: &str, largest: i64| {
        let size = |value: &Value| value.as_i64().filter(|size| (1..=largest).contains(size));
        let sizes = config[name]
            .as_array()
            .and_then(|values| values.iter().map(size).collect::<Option<Vec<_>>>());
        sizes.filter(|sizes| !sizes.is_empty()).ok_or_else(|| unsupported(name, &config[name]))
    };
    let shape = ResNetConfig {
        root,
        is_timm: false,
        is_small: false,
        stem_width: setting::size_or(config, "embedding_size", 64)?,
        stages: sizes("hidden_sizes", 1 << 20)?.into_iter().zip(sizes("depths", 1000)?).collect(),
        has_bottlenecks: config["layer_type"] != "basic",
        strides_first_stage: config["downsample_in_first_stage"] == true,
        strides_before_bottleneck: config["downsample_in_bottleneck"] == true,
    };
    Ok(shape.network(classes))
}

/// transformers keeps a convolution and its BatchNorm under one path.
fn pair_under(path: &str) -> [String; 2] {
    [format!("{path}.convolution"), format!("{path}.normalization")]
}

impl ResNetConfig<'_> {
    fn network(&self, classes: i64) -> Network {
        let root = self.root;
        let stem = match self.is_timm {
            true => ["conv1", "bn1"].map(|name| format!("{root}{name}")),
            false => pair_under(&format!("{root}embedder.embedder")),
        };
        let (size, stride) = if self.is_small { (3, 1) } else { (7, 2) };
        let mut layers = Vec::from(Layer::normed_conv(stem, [3, self.stem_width], size, stride));
        layers.push(Layer::Relu);
        layers.extend((!self.is_small).then_some(Layer::MaxPool(Window {
            size: 3,
            stride: 2,
            padding: 1,
        })));
        let mut inputs = self.stem_width;
        for (stage, &(width, depth)) in self.stages.iter().enumerate() {
            for index in 0..depth {
                let path = match self.is_timm {
                    true => format!("{root}layer{}.{index}", stage + 1),
                    false => format!("{root}encoder.stages.{stage}.layers.{index}"),
                };
                let stride =
                    if index == 0 && (stage > 0 || self.strides_first_stage) { 2 } else { 1 };
                layers.extend([self.block(&path, [inputs, width], stride), Layer::Relu]);
                inputs = width;
            }
        }
        layers.push(Layer::AveragePool);
        Network::new(
            layers,
            Layer::linear(if self.is_timm { "fc" } else { "classifier.1" }, inputs, classes),
        )
    }

    fn block(&self, path: &str, [inputs, outputs]: [i64; 2], stride: i64) -> Layer {
        let narrow = outputs / 4;
        let (early, late) = if self.strides_before_bottleneck { (stride, 1) } else { (1, stride) };
        let conv = |channels, size, stride| ConvShape { channels, size, stride };
        let convolutions = match self.has_bottlenecks {
            true => vec![
                conv([inputs, narrow], 1, early),
                conv([narrow, narrow], 3, late),
                conv([narrow, outputs], 1, 1),
            ],
            false => vec![conv([inputs, outputs], 3, stride), conv([outputs, outputs], 3, 1)],
        };
        let mut body = Vec::new();
        for (index, ConvShape { channels, size, stride }) in convolutions.into_iter().enumerate() {
            let paths = match self.is_timm {
                true => ["conv", "bn"].map(|name| format!("{path}.{name}{}", index + 1)),
                false => pair_under(&format!("{path}.layer.{index}")),
            };
            body.extend((index > 0).then_some(Layer::Relu));
            body.extend(Layer::normed_conv(paths, channels, size, stride));
        }
        if let Some(Layer::BatchNorm { gain, .. }) = body.last_mut() {
            *gain = LAST_GAIN;
        }
        let paths = match self.is_timm {
            true => [0, 1].map(|index| format!("{path}.downsample.{index}")),
            false => pair_under(&format!("{path}.shortcut")),
        };
        let projection = (inputs != outputs || stride > 1)
            .then(|| Layer::normed_conv(paths, [inputs, outputs], 1, stride));
        Layer::Residual { body, shortcut: projection.into_iter().flatten().collect() }
    }
}
