//! DETR: a ResNet, and a transformer that answers each of its queries with a class and a box.

use serde_json::Value;

use super::{Conv, Layer, Network, Window, resnet};
use crate::model::setting::{require, size_or, unsupported};
use crate::util::i18n::Message;

const BACKBONE: &str = "model.backbone.conv_encoder.model.";
/// The two heads, as PEFT names them.
pub const DETECTOR_HEADS: [&str; 2] = ["class_labels_classifier", "bbox_predictor"];

#[derive(Clone, Debug)]
pub struct Detector {
    pub queries: i64,
    pub features: i64,
    pub encoder: Vec<Block>,
    pub decoder: Vec<Block>,
    pub norm: Layer,
}

/// Each part is added to its input, and the sum is normalised.
#[derive(Clone, Debug)]
pub struct Block {
    pub heads: i64,
    /// Among its own tokens; and in the decoder, then to the encoder's. Query, key, value, output and norm.
    pub attentions: Vec<[Layer; 5]>,
    /// The last is the norm.
    pub mlp: [Layer; 4],
}

/// How the loss and the matching weigh their terms: the class, the boxes' distance, and their overlap.
#[derive(Clone, Copy)]
pub struct DetectorWeights {
    pub matching: [f64; 3],
    pub loss: [f64; 3],
    /// Of a query that should find nothing.
    pub no_object: f64,
}

impl DetectorWeights {
    pub fn of(config: &Value) -> DetectorWeights {
        let weight = |name: &str, usual: f64| config[name].as_f64().unwrap_or(usual);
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
        let [heads, wide, depth] = [("attention_heads", 8), ("ffn_dim", 2048), ("layers", 6)]
            .map(|(name, usual)| size_or(config, &format!("{side}_{name}"), usual));
        let (heads, wide, depth) = (heads?, wide?, depth?);
        if features % heads != 0 || features % 4 != 0 || depth > 1000 {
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
            let (up, down) = (linear("mlp.fc1", features, wide), linear("mlp.fc2", wide, features));
            let mlp = [up, Layer::Relu, down, norm(at("final_layer_norm"))];
            Block { heads, attentions: attentions.iter().map(attention).collect(), mlp }
        };
        Ok((0..depth).map(block).collect())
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
    let (path, window) =
        ("model.input_projection".into(), Window { size: 1, stride: 1, padding: 0 });
    let projection = Conv { path, inputs: head.inputs, outputs: features, window, has_bias: true };
    layers.extend([Layer::Conv(projection), Layer::Detector(detector.into())]);
    let [of_classes, of_boxes] = DETECTOR_HEADS;
    let box_layer =
        |(at, outputs)| Layer::linear(format!("{of_boxes}.layers.{at}"), features, outputs);
    let box_head = [features, features, 4].into_iter().enumerate().map(box_layer).collect();
    Ok(Network { layers, head: Layer::linear(of_classes, features, classes + 1), box_head })
}
