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

/// The `[tokens, hidden]` embeddings of a batch, and what else its images give the decoder.
pub type Embedded = (Tensor, PlacedImages);

/// An image whose tokens are positioned by row and column.
#[derive(Clone, Copy)]
pub struct TokenGrid {
    /// The index of the image's first token in the batch.
    pub start: usize,
    pub rows: i64,
    pub columns: i64,
}

/// What a batch's images give the decoder besides their embeddings.
#[derive(Default)]
pub struct PlacedImages {
    /// The grids, in order. There are none unless the model has multimodal rotary positions.
    pub grids: Vec<TokenGrid>,
    /// Each rotary frequency turns with the time (0), the row (1) or the column (2).
    pub rope_axes: Vec<i64>,
    /// DeepStack's features for each of the first blocks, after the indices of the image tokens.
    deepstack: Vec<(Tensor, Tensor)>,
}

impl PlacedImages {
    /// Returns how many more tokens than positions the images take.
    pub fn shared_positions(&self) -> i64 {
        self.grids.iter().map(|grid| grid.rows * grid.columns - grid.rows.max(grid.columns)).sum()
    }

    /// Adds DeepStack's features to the output of the decoder's block at `index`, if it gets any.
    pub fn add_after_block(&self, index: usize, hidden: Tensor) -> Tensor {
        match self.deepstack.get(index) {
            Some((places, features)) => hidden.index_add(0, places, features),
            None => hidden,
        }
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

    /// Replaces the embeddings of the image tokens in `ids` with the images' features, in order.
    pub fn place(&self, words: Tensor, ids: &[i64], images: &[ImageInput], pass: Pass) -> Embedded {
        if images.is_empty() {
            return (words, PlacedImages::default());
        }
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(!seed);
        }
        let token = i64::from(self.vision_encoder.token);
        let places =
            Vec::from_iter((0..).zip(ids).filter(|(_, id)| **id == token).map(|(at, _)| at));
        let features = Vec::from_iter(images.iter().map(|image| self.encode(image, pass)));
        let tokens =
            words.index_copy(0, &self.context.indices(&places), &Tensor::cat(&features, 0));
        (tokens, PlacedImages::default())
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
