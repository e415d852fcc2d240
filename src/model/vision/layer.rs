//! Describes a network as a tree of layers, which the trainer runs and the ONNX export writes.

use super::{Detector, QwenVit};

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub size: i64,
    pub stride: i64,
    pub padding: i64,
}

#[derive(Clone, Debug)]
pub struct Conv {
    pub path: String,
    pub inputs: i64,
    pub outputs: i64,
    pub window: Window,
    pub has_bias: bool,
}

#[derive(Clone, Debug)]
pub struct Linear {
    pub path: String,
    pub inputs: i64,
    pub outputs: i64,
    pub has_bias: bool,
}

/// Images are `[batch, channels, height, width]`, and tokens `[batch, tokens, features]`.
#[derive(Clone, Debug)]
pub enum Layer {
    Conv(Conv),
    Linear(Linear),
    /// `gain` is the initial scale in a model that starts from random weights.
    BatchNorm {
        path: String,
        features: i64,
        gain: f64,
    },
    LayerNorm {
        path: String,
        features: i64,
        eps: f64,
    },
    RmsNorm {
        path: String,
        features: i64,
        eps: f64,
    },
    /// Computes `silu(gate(x)) × up(x)` from these two projections.
    Swiglu(Box<[Layer; 2]>),
    Relu,
    Gelu,
    GeluTanh,
    MaxPool(Window),
    /// Averages each channel's whole map.
    AveragePool,
    Flatten,
    /// Computes `body(x) + shortcut(x)`. An empty shortcut is the identity.
    Residual {
        body: Vec<Layer>,
        shortcut: Vec<Layer>,
    },
    /// Makes each position a token, puts `cls_token` first and adds `position_embeddings`.
    Tokens {
        path: String,
        count: i64,
        features: i64,
    },
    /// Every token attends to every other, through the projections to queries, keys and values.
    Attention {
        projections: Box<[Layer; 3]>,
        heads: i64,
        head_size: i64,
    },
    FirstToken,
    /// Makes each position a token, and adds the embedding at `path`.
    Patches {
        path: String,
        count: i64,
        features: i64,
    },
    /// Concatenates each square of tokens with this side into one token (a pixel shuffle).
    PixelShuffle(i64),
    /// Turns a feature map into one token for each object query.
    Detector(Box<Detector>),
    /// Turns one image of any size into tokens.
    QwenVit(Box<QwenVit>),
}

#[derive(Clone, Debug)]
pub struct Network {
    pub layers: Vec<Layer>,
    /// The head gives the logits. It always trains, and always in float.
    pub head: Linear,
    /// A detector's box head is an MLP with ReLU. It too always trains in float.
    pub box_head: Vec<Linear>,
}

impl Layer {
    pub fn linear(path: impl Into<String>, inputs: i64, outputs: i64) -> Linear {
        Linear { path: path.into(), inputs, outputs, has_bias: true }
    }

    /// Returns a convolution with no bias, padded to keep the size at stride 1, and its BatchNorm.
    pub(super) fn normed_conv(
        [conv, norm]: [String; 2],
        [inputs, outputs]: [i64; 2],
        size: i64,
        stride: i64,
    ) -> [Layer; 2] {
        let window = Window { size, stride, padding: size / 2 };
        [
            Layer::Conv(Conv { path: conv, inputs, outputs, window, has_bias: false }),
            Layer::BatchNorm { path: norm, features: outputs, gain: 1.0 },
        ]
    }

    /// Returns the leaf layers of this one, in order. A detector and Qwen's ViT follow their own
    /// leaves, since they hold tensors too.
    pub fn flattened(&self) -> Vec<&Layer> {
        match self {
            Layer::Residual { body, shortcut } => {
                body.iter().chain(shortcut).flat_map(Layer::flattened).collect()
            }
            Layer::Attention { projections, .. } => projections.iter().collect(),
            Layer::Detector(detector) => detector.layers().chain([self]).collect(),
            Layer::Swiglu(projections) => projections.iter().collect(),
            Layer::QwenVit(vit) => vit.layers().chain([self]).collect(),
            single => vec![single],
        }
    }
}

impl Network {
    pub fn new(layers: Vec<Layer>, head: Linear) -> Network {
        Network { layers, head, box_head: Vec::new() }
    }

    pub fn heads(&self) -> impl Iterator<Item = &Linear> {
        std::iter::once(&self.head).chain(&self.box_head)
    }

    /// Returns the network's leaf layers, in order.
    pub fn leaves(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().flat_map(Layer::flattened)
    }

    /// Counts the numbers that the model holds, running statistics included.
    pub fn float_count(&self) -> u64 {
        let of_linear =
            |linear: &Linear| linear.outputs * (linear.inputs + i64::from(linear.has_bias));
        let count = |layer: &Layer| match layer {
            Layer::Conv(conv) => {
                conv.outputs * (conv.inputs * conv.window.size.pow(2) + i64::from(conv.has_bias))
            }
            Layer::Linear(linear) => of_linear(linear),
            Layer::BatchNorm { features, .. } => 4 * features,
            Layer::LayerNorm { features, .. } => 2 * features,
            Layer::Tokens { count, features, .. } => (count + 1) * features,
            Layer::Detector(detector) => detector.queries * detector.features,
            _ => 0,
        };
        (self.leaves().map(count).sum::<i64>() + self.heads().map(of_linear).sum::<i64>()) as u64
    }

    /// Returns the paths of the linear layers but the heads, and if asked of the convolutions too.
    pub fn paths(&self, with_convolutions: bool) -> Vec<String> {
        let path = |layer: &Layer| match layer {
            Layer::Linear(linear) => Some(linear.path.clone()),
            Layer::Conv(conv) if with_convolutions => Some(conv.path.clone()),
            _ => None,
        };
        self.leaves().filter_map(path).collect()
    }
}
