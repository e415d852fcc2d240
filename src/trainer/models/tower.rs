//! The vision tower, which turns an image into embeddings for a language model.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;
use nibble::data::image;
use nibble::data::tokenize::PromptImage;
use nibble::model::vision::VisionEncoderConfig;
use nibble::plan::memory::TextPlan;
use nibble::util::i18n::Message;
use tch::Tensor;

use super::image_model::normalised;
use super::layer_modules::LayerModules;
use super::loader::Loader;
use crate::layers::Pass;
use crate::runtime::context::Context;
use crate::runtime::tensor_io::bytes_of;

/// An image that is resized to the vision tower's input size.
pub struct ImageInput {
    hash: u64,
    pixels: Vec<u8>,
}

impl ImageInput {
    pub fn of(seen: &PromptImage) -> Result<ImageInput, Message> {
        Ok(ImageInput {
            hash: seen.hash,
            pixels: image::fit(image::read(&seen.file)?.0, &seen.preprocessing),
        })
    }
}

pub struct Tower {
    pub vision_encoder: VisionEncoderConfig,
    modules: LayerModules,
    context: Context,
    /// A frozen tower caches its output for each image, by the image's hash.
    cache: Option<RefCell<HashMap<u64, Tensor>>>,
}

impl Tower {
    pub fn load(root: &Loader, vision_encoder: &VisionEncoderConfig) -> Result<Tower> {
        let modules = LayerModules::load(&vision_encoder.layers, root)?;
        let cache = (!root.params().tuning.train_vision).then(RefCell::default);
        Ok(Tower {
            vision_encoder: vision_encoder.clone(),
            modules,
            context: root.context(),
            cache,
        })
    }

    /// Returns the image's `[tokens, features]` embeddings.
    pub fn encode(&self, image: &ImageInput, pass: Pass) -> Tensor {
        let run = |pass| {
            let preprocessing = &self.vision_encoder.preprocessing;
            let input = normalised(
                &image.pixels,
                [preprocessing.size; 2],
                preprocessing,
                self.context.device,
            );
            self.modules.forward_layers(&self.vision_encoder.layers, input, pass).squeeze_dim(0)
        };
        let Some(mut cache) = self.cache.as_ref().map(RefCell::borrow_mut) else {
            return run(pass);
        };
        if let Some(tokens) = cache.get(&image.hash) {
            return tokens.shallow_clone();
        }
        let tokens = tch::no_grad(|| run(Pass::Eval));
        if (cache.len() * bytes_of(&tokens)) < TextPlan::image_budget(self.context.budget) as usize
        {
            cache.insert(image.hash, tokens.shallow_clone());
        }
        tokens
    }
}
