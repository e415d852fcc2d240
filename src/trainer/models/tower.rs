//! What turns an image into a language model's tokens.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;
use nibble::data::image;
use nibble::data::tokenize::Seen;
use nibble::model::vision::Sight;
use nibble::plan::memory::TextPlan;
use nibble::util::i18n::Message;
use tch::Tensor;

use super::image_model::normalised;
use super::loader::Loader;
use super::parts::Parts;
use crate::layers::Pass;
use crate::runtime::context::Context;
use crate::runtime::tensor_io::bytes_of;

/// An image at the model's size.
pub struct Glimpse {
    hash: u64,
    pixels: Vec<u8>,
}

impl Glimpse {
    pub fn of(seen: &Seen) -> Result<Glimpse, Message> {
        Ok(Glimpse { hash: seen.hash, pixels: image::fit(image::read(&seen.file)?.0, &seen.preprocessing) })
    }
}

pub struct Tower {
    pub sight: Sight,
    parts: Parts,
    context: Context,
    /// Where it is frozen: what it has made of each image.
    remembered: Option<RefCell<HashMap<u64, Tensor>>>,
}

impl Tower {
    pub fn load(root: &Loader, sight: &Sight) -> Result<Tower> {
        let (parts, remembered) =
            (Parts::load(&sight.layers, root)?, (!root.params().tuning.train_vision).then(RefCell::default));
        Ok(Tower { sight: sight.clone(), parts, context: root.context(), remembered })
    }

    /// `[tokens, features]`
    pub fn look(&self, image: &Glimpse, pass: Pass) -> Tensor {
        let run = |pass| {
            let preprocessing = &self.sight.preprocessing;
            let input = normalised(&image.pixels, [preprocessing.size; 2], preprocessing, self.context.device);
            self.parts.through(&self.sight.layers, input, pass).squeeze_dim(0)
        };
        let Some(mut known) = self.remembered.as_ref().map(RefCell::borrow_mut) else { return run(pass) };
        if let Some(tokens) = known.get(&image.hash) {
            return tokens.shallow_clone();
        }
        let tokens = tch::no_grad(|| run(Pass::Eval));
        if (known.len() * bytes_of(&tokens)) < TextPlan::image_budget(self.context.room) as usize {
            known.insert(image.hash, tokens.shallow_clone());
        }
        tokens
    }
}
