//! Describes image models without libtorch: their layers, configuration files and preprocessing.

mod architecture;
pub mod detr;
pub(super) mod idefics3;
mod layer;
mod names;
mod preprocessing;
mod processor;
pub(super) mod qwen;
mod resnet;
mod small;
mod vision_encoder;
mod vit;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{ModelSource, PREPROCESSOR};
use crate::msg;
use crate::params::Task;
use crate::util::i18n::{Message, excerpt};
use architecture::Architecture;
pub use detr::Detector;
pub use layer::{Conv, Layer, Linear, Network, Window};
pub use names::stored_name;
pub use preprocessing::{Filter, Preprocessing};
pub use processor::{ImageLayout, ImageProcessor, MAX_ASPECT_RATIO};
pub use qwen::{Merger, QwenVit};
pub use vision_encoder::{IMAGE_MARK, VisionEncoderConfig};

pub const SCORE: &str = "score";

/// An image model's configuration files, in transformers' layout or in timm's, which the built-in
/// models share. A regression model has the one class [`SCORE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageModelConfig {
    pub config: Value,
    /// The content of `preprocessor_config.json`, which is null in timm's layout.
    pub preprocessor: Value,
}

impl ImageModelConfig {
    pub fn built_in(name: &str) -> ImageModelConfig {
        let settings = json!({
            "input_size": [3, 32, 32],
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "mean": [0.47, 0.47, 0.47],
            "std": [0.25, 0.25, 0.25],
        });
        ImageModelConfig {
            config: json!({"architecture": name, "pretrained_cfg": settings}),
            preprocessor: Value::Null,
        }
    }

    pub fn load(source: &ModelSource) -> Result<ImageModelConfig, Message> {
        source.require("config.json", &mut |_, _| Ok(()))?;
        let mut classifier =
            ImageModelConfig { config: source.json("config.json")?, preprocessor: Value::Null };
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

    /// Returns the row of the architecture table, or `None` for a model that `network` refuses.
    fn spec(&self) -> Option<&'static Architecture> {
        Architecture::named(self.architecture())
    }

    /// Returns whether this is a ViT, which takes only the size of image that it was made for.
    pub fn is_vit(&self) -> bool {
        self.architecture() == "vit"
    }

    pub fn is_detector(&self) -> bool {
        self.spec().is_some_and(|spec| spec.is_detector)
    }

    pub fn takes_adapters(&self) -> bool {
        self.spec().is_some_and(|spec| spec.takes_adapters)
    }

    /// Returns whether pretrained weights fit any size of image. Position embeddings, and a linear
    /// layer on a flattened map, fit one size only.
    pub fn takes_any_size(&self) -> bool {
        self.spec().is_some_and(|spec| spec.takes_any_size)
    }

    pub fn task(&self) -> Task {
        match self.labels() == [SCORE] {
            _ if self.is_detector() => Task::ObjectDetection,
            true => Task::ImageRegression,
            false => Task::ImageClassification,
        }
    }

    /// Returns the modules that PEFT saves whole (its `modules_to_save`).
    pub fn head_names(&self) -> &'static [&'static str] {
        if self.is_detector() { &detr::DETECTOR_HEADS } else { &["classifier"] }
    }

    /// Returns the class names by class index, or none if the configuration has none.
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
        let unsupported = || {
            let found = excerpt(self.architecture());
            msg!("model-family-unsupported", found = found, supported = architecture::SUPPORTED)
        };
        let build = self.spec().ok_or_else(unsupported)?.network;
        let network = build(self, self.labels().len() as i64)?.ok_or_else(unsupported)?;
        self.preprocessing().map(|_| network)
    }

    /// Returns the same model for other classes and another size of image.
    pub fn adapted(&self, labels: &[String], size: u32) -> ImageModelConfig {
        let ImageModelConfig { mut config, mut preprocessor } = self.clone();
        let numbered = || labels.iter().cloned().enumerate();
        if self.is_transformers() {
            config["id2label"] =
                numbered().map(|(index, label)| (index.to_string(), label)).collect();
            config["label2id"] = numbered().map(|(index, label)| (label, index)).collect();
            config["dtype"] = "float32".into();
            config["torch_dtype"] = "float32".into();
            if !preprocessor.is_object() {
                let class = self.spec().map(|spec| spec.image_processor);
                preprocessor = json!({"image_processor_type": class});
            }
            preprocessor["size"] = size.into();
            if self.is_detector() {
                let longest = Preprocessing::longest_side(size);
                preprocessor["size"] = json!({"shortest_edge": size, "longest_edge": longest});
                preprocessor.as_object_mut().map(|settings| settings.shift_remove("max_size"));
            } else {
                config["problem_type"] = json!(if labels == [SCORE] {
                    "regression"
                } else {
                    "single_label_classification"
                });
            }
        } else {
            config["num_classes"] = labels.len().into();
            config["label_names"] = labels.into();
            let settings = &mut config["pretrained_cfg"];
            settings["num_classes"] = labels.len().into();
            settings["input_size"] = json!([3, size, size]);
            settings["test_input_size"] = settings["input_size"].clone();
        }
        ImageModelConfig { config, preprocessor }
    }
}
