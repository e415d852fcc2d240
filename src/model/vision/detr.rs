//! Describes DETR: a ResNet, and a transformer that predicts a class and a box for each query.
//!
//! The paper is Carion et al. 2020, "End-to-End Object Detection with Transformers".

use serde_json::Value;

use super::{Conv, Layer, Network, Window, resnet};
use crate::model::setting::{require, size_or, unsupported};
use crate::util::i18n::Message;

const BACKBONE: &str = "model.backbone.conv_encoder.model.";
/// These are the names under which PEFT saves the class head and the box head.
pub const DETECTOR_HEADS: [&str; 2] = ["class_labels_classifier", "bbox_predictor"];

#[derive(Clone, Debug)]
pub struct Detector {
    pub queries: i64,
    pub features: i64,
    pub encoder: Vec<Block>,
    pub decoder: Vec<Block>,
    pub norm: Layer,
}

/// A post-norm transformer block: each sublayer is added to its input, and the sum is normalised.
#[derive(Clone, Debug)]
pub struct Block {
    pub heads: i64,
    /// Self-attention and, in the decoder, then cross-attention. Each is the query, key, value and
    /// output projections, and the norm.
    pub attentions: Vec<[Layer; 5]>,
    /// The up projection, the activation, the down projection and the norm.
    pub mlp: [Layer; 4],
}

/// The weights of the class, L1 and GIoU terms, in the Hungarian matching and in the loss.
#[derive(Clone, Copy)]
pub struct DetectorWeights {
    pub matching: [f64; 3],
    pub loss: [f64; 3],
    /// The weight in the class loss of a query that should find nothing.
    pub no_object: f64,
}

impl DetectorWeights {
    pub fn of(config: &Value) -> DetectorWeights {
        let weight = |name: &str, default: f64| config[name].as_f64().unwrap_or(default);
        DetectorWeights {
            matching: [
                weight("class_cost", 1.0),
                weight("bbox_cost", 5.0),
                weight("giou_cost", 2.0),
            ],
            loss: [1.0, weight("bbox_loss_coefficient", 5.0), weight("giou_loss_coefficient", 2.0)],
            no_object: weight("eos_coefficient", 0.1),
        }
    }
}

impl Detector {
    pub const QUERIES: &str = "model.query_position_embeddings";

    pub(super) fn layers(&self) -> impl Iterator<Item = &Layer> {
        let blocks = self.encoder.iter().chain(&self.decoder);
        blocks
            .flat_map(|block| block.attentions.as_flattened().iter().chain(&block.mlp))
            .chain([&self.norm])
    }
}

fn backbone(config: &Value) -> Result<Network, Message> {
    let own = &config["backbone_config"];
    if own["model_type"] == "resnet" {
        return resnet::of_transformers(own, BACKBONE, 0);
    }
    let name = own["backbone"].as_str().or(config["backbone"].as_str()).unwrap_or("resnet50");
    resnet::of_timm(name, BACKBONE, 0).ok_or_else(|| unsupported("backbone", &name.into()))
}

pub fn network(config: &Value, classes: i64) -> Result<Network, Message> {
    require(config, "activation_function", "relu")?;
    require(config, "position_embedding_type", "sine")?;
    ["dilation", "auxiliary_loss"].into_iter().try_for_each(|name| require(config, name, false))?;
    let features = size_or(config, "d_model", 256)?;
    let norm = |path: String| Layer::LayerNorm { path, features, eps: 1e-5 };
    let stack = |side: &str, attentions: &[&str]| -> Result<Vec<Block>, Message> {
        let [heads, intermediate_size, num_layers] =
            [("attention_heads", 8), ("ffn_dim", 2048), ("layers", 6)]
                .map(|(name, default)| size_or(config, &format!("{side}_{name}"), default));
        let heads = heads?;
        let intermediate_size = intermediate_size?;
        let num_layers = num_layers?;
        if features % heads != 0 || features % 4 != 0 || num_layers > 1000 {
            return Err(unsupported("d_model", &features.into()));
        }
        let block = |index: i64| {
            let at = |name: &str| format!("model.{side}.layers.{index}.{name}");
            let linear = |name: &str, inputs, outputs| {
                Layer::Linear(Layer::linear(at(name), inputs, outputs))
            };
            let attention = |name: &&str| {
                let [query, key, value, output] = ["q", "k", "v", "o"]
                    .map(|part| linear(&format!("{name}.{part}_proj"), features, features));
                [query, key, value, output, norm(at(&format!("{name}_layer_norm")))]
            };
            let up = linear("mlp.fc1", features, intermediate_size);
            let down = linear("mlp.fc2", intermediate_size, features);
            let mlp = [up, Layer::Relu, down, norm(at("final_layer_norm"))];
            Block { heads, attentions: attentions.iter().map(attention).collect(), mlp }
        };
        Ok((0..num_layers).map(block).collect())
    };
    let detector = Detector {
        queries: size_or(config, "num_queries", 100)?,
        features,
        encoder: stack("encoder", &["self_attn"])?,
        decoder: stack("decoder", &["self_attn", "encoder_attn"])?,
        norm: norm("model.decoder.layernorm".into()),
    };
    let Network { mut layers, head, .. } = backbone(config)?;
    layers.pop_if(|last| matches!(last, Layer::AveragePool));
    let path = "model.input_projection".into();
    let window = Window { size: 1, stride: 1, padding: 0 };
    let projection = Conv { path, inputs: head.inputs, outputs: features, window, has_bias: true };
    layers.extend([Layer::Conv(projection), Layer::Detector(detector.into())]);
    let [of_classes, of_boxes] = DETECTOR_HEADS;
    let box_layer =
        |(at, outputs)| Layer::linear(format!("{of_boxes}.layers.{at}"), features, outputs);
    let box_head = [features, features, 4].into_iter().enumerate().map(box_layer).collect();
    Ok(Network { layers, head: Layer::linear(of_classes, features, classes + 1), box_head })
}
