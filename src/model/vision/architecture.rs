//! Lists the supported image architectures, with one row for each.

use super::{ImageModelConfig, Network, detr, resnet, small, vit};
use crate::util::i18n::Message;

/// The error for an unsupported model lists these.
pub const SUPPORTED: &str =
    "lenet5, resnet20, vgg-small, ResNet (transformers, timm), ViT, DETR (transformers)";

pub struct Architecture {
    /// transformers' `model_type`, or the `architecture` of timm's layout without its depth.
    name: &'static str,
    pub is_detector: bool,
    pub takes_adapters: bool,
    pub takes_any_size: bool,
    /// The class that a result names if the model came with no `preprocessor_config.json`.
    pub image_processor: &'static str,
    /// Builds the network for a number of classes. It returns `None` for a layout or a depth that
    /// the architecture does not come in.
    pub network: fn(&ImageModelConfig, i64) -> Result<Option<Network>, Message>,
}

const CONVNEXT_PROCESSOR: &str = "ConvNextImageProcessor";

const ARCHITECTURES: &[Architecture] = &[
    Architecture {
        name: "resnet",
        is_detector: false,
        takes_adapters: false,
        takes_any_size: true,
        image_processor: CONVNEXT_PROCESSOR,
        network: |model, classes| match (model.is_transformers(), model.architecture()) {
            (true, "resnet") => {
                resnet::of_transformers(&model.config, "resnet.", classes).map(Some)
            }
            (_, name) => Ok(resnet::of_timm(name, "", classes)),
        },
    },
    Architecture {
        name: "vit",
        is_detector: false,
        takes_adapters: true,
        takes_any_size: false,
        image_processor: "ViTImageProcessor",
        network: |model, classes| from_config(model, classes, vit::network),
    },
    Architecture {
        name: "detr",
        is_detector: true,
        takes_adapters: true,
        takes_any_size: true,
        image_processor: "DetrImageProcessor",
        network: |model, classes| from_config(model, classes, detr::network),
    },
    Architecture {
        name: "lenet5",
        is_detector: false,
        takes_adapters: false,
        takes_any_size: false,
        image_processor: CONVNEXT_PROCESSOR,
        network: |model, classes| from_size(model, classes, small::lenet5),
    },
    Architecture {
        name: "vgg-small",
        is_detector: false,
        takes_adapters: false,
        takes_any_size: false,
        image_processor: CONVNEXT_PROCESSOR,
        network: |model, classes| from_size(model, classes, small::vgg_small),
    },
];

impl Architecture {
    pub fn named(name: &str) -> Option<&'static Architecture> {
        // timm puts a ResNet's depth in its name, as in `resnet50`.
        let name = if name.starts_with("resnet") { "resnet" } else { name };
        ARCHITECTURES.iter().find(|architecture| architecture.name == name)
    }
}

/// Builds a network that comes only in transformers' layout, from its `config.json`.
fn from_config(
    model: &ImageModelConfig,
    classes: i64,
    build: fn(&serde_json::Value, i64) -> Result<Network, Message>,
) -> Result<Option<Network>, Message> {
    model.is_transformers().then(|| build(&model.config, classes)).transpose()
}

/// Builds a network that comes only in timm's layout, from the size of its images.
fn from_size(
    model: &ImageModelConfig,
    classes: i64,
    build: fn(i64, i64) -> Network,
) -> Result<Option<Network>, Message> {
    if model.is_transformers() {
        return Ok(None);
    }
    Ok(Some(build(model.preprocessing()?.size.into(), classes)))
}
