//! Image models without libtorch: their layers, their configuration files, and how they see an image.

pub mod detr;
mod layer;
mod names;
mod preprocessing;
mod resnet;
mod small;
mod vision_encoder;
mod vit;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::ModelSource;
use crate::msg;
use crate::params::Task;
use crate::util::i18n::{Message, excerpt};
pub use detr::Detector;
pub use layer::{Conv, Layer, Linear, Network, Window};
pub use names::stored_name;
pub use preprocessing::{Filter, Preprocessing};
pub use vision_encoder::{IMAGE_MARK, VisionEncoderConfig};

pub const SCORE: &str = "score";
pub const PREPROCESSOR: &str = "preprocessor_config.json";

/// A model's configuration files: in transformers' layout, or in timm's, which the built-in models share. A regression
/// has the one class [`SCORE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classifier {
    pub config: Value,
    /// Null in timm's layout.
    pub preprocessor: Value,
}

impl Classifier {
    pub fn built_in(name: &str) -> Classifier {
        let settings = json!({
            "input_size": [3, 32, 32], "interpolation": "bilinear", "crop_pct": 1.0, "mean": [0.47, 0.47, 0.47],
            "std": [0.25, 0.25, 0.25],
        });
        Classifier {
            config: json!({"architecture": name, "pretrained_cfg": settings}),
            preprocessor: Value::Null,
        }
    }

    pub fn load(source: &ModelSource) -> Result<Classifier, Message> {
        source.require("config.json", &mut |_, _| Ok(()))?;
        let mut classifier =
            Classifier { config: source.json("config.json")?, preprocessor: Value::Null };
        if classifier.is_transformers() {
            classifier.preprocessor = source.json(PREPROCESSOR)?;
        }
        classifier.network().map(|_| classifier)
    }

    pub fn is_transformers(&self) -> bool {
        self.config["model_type"].is_string()
    }

    pub fn architecture(&self) -> &str {
        self.config[if self.is_transformers() { "model_type" } else { "architecture" }]
            .as_str()
            .unwrap_or("?")
    }

    /// Such a model takes only the size of image that it was made for.
    pub fn is_vit(&self) -> bool {
        self.architecture() == "vit"
    }

    pub fn is_detector(&self) -> bool {
        self.architecture() == "detr"
    }

    pub fn takes_adapters(&self) -> bool {
        self.is_vit() || self.is_detector()
    }

    pub fn task(&self) -> Task {
        match self.labels() == [SCORE] {
            _ if self.is_detector() => Task::ObjectDetection,
            true => Task::ImageRegression,
            false => Task::ImageClassification,
        }
    }

    /// The modules that PEFT keeps whole.
    pub fn head_names(&self) -> &'static [&'static str] {
        if self.is_detector() { &detr::DETECTOR_HEADS } else { &["classifier"] }
    }

    /// By class number. Empty if the configuration names none.
    pub fn labels(&self) -> Vec<String> {
        let name = |index: usize| match self.is_transformers() {
            true => self.config["id2label"][index.to_string()].as_str(),
            false => self.config["label_names"][index].as_str(),
        };
        (0..).map_while(name).map(str::to_owned).collect()
    }

    pub fn preprocessing(&self) -> Result<Preprocessing, Message> {
        match self.is_transformers() {
            true => Preprocessing::of_transformers(&self.preprocessor, &self.config),
            false => Preprocessing::of_timm(&self.config["pretrained_cfg"]),
        }
    }

    pub fn network(&self) -> Result<Network, Message> {
        let classes = self.labels().len() as i64;
        let size = || self.preprocessing().map(|preprocessing| i64::from(preprocessing.size));
        let network = match (self.is_transformers(), self.architecture()) {
            (true, "resnet") => resnet::of_transformers(&self.config, "resnet.", classes)?,
            (true, "vit") => vit::network(&self.config, classes)?,
            (true, "detr") => detr::network(&self.config, classes)?,
            (false, "lenet5") => small::lenet5(size()?, classes),
            (false, "vgg-small") => small::vgg_small(size()?, classes),
            (_, name) => resnet::of_timm(name, "", classes).ok_or_else(|| {
                let supported = "lenet5, resnet20, vgg-small, ResNet (transformers, timm), ViT, DETR (transformers)";
                msg!("model-family-unsupported", found = excerpt(name), supported = supported)
            })?,
        };
        size().map(|_| network)
    }

    /// The same model for other classes and another size of image.
    pub fn adapted(&self, labels: &[String], size: u32) -> Classifier {
        let Classifier { mut config, mut preprocessor } = self.clone();
        let numbered = || labels.iter().cloned().enumerate();
        if self.is_transformers() {
            config["id2label"] =
                numbered().map(|(index, label)| (index.to_string(), label)).collect();
            config["label2id"] = numbered().map(|(index, label)| (label, index)).collect();
            (config["dtype"], config["torch_dtype"]) = ("float32".into(), "float32".into());
            if !preprocessor.is_object() {
                let class = match self.architecture() {
                    "vit" => "ViTImageProcessor",
                    "detr" => "DetrImageProcessor",
                    _ => "ConvNextImageProcessor",
                };
                preprocessor = json!({"image_processor_type": class});
            }
            preprocessor["size"] = size.into();
            if self.is_detector() {
                preprocessor["size"] = json!({"shortest_edge": size, "longest_edge": Preprocessing::longest_side(size)});
                preprocessor.as_object_mut().map(|settings| settings.shift_remove("max_size"));
            } else {
                config["problem_type"] = json!(if labels == [SCORE] {
                    "regression"
                } else {
                    "single_label_classification"
                });
            }
        } else {
            (config["num_classes"], config["label_names"]) = (labels.len().into(), labels.into());
            let settings = &mut config["pretrained_cfg"];
            (settings["num_classes"], settings["input_size"]) =
                (labels.len().into(), json!([3, size, size]));
            settings["test_input_size"] = settings["input_size"].clone();
        }
        Classifier { config, preprocessor }
    }
}
