//! The vision tower, which turns an image into embeddings for a language model.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use ::image::RgbImage;
use anyhow::Result;
use nibble::data::image;
use nibble::data::tokenize::PromptImage;
use nibble::model::vision::{Layer, Preprocessing, VisionEncoderConfig};
use nibble::plan::memory::TextPlan;
use nibble::util::i18n::Message;
use tch::Tensor;

use super::image_model::normalised;
use super::layer_modules::LayerModules;
use super::loader::Loader;
use crate::ffi::with_backward;
use crate::layers::Pass;
use crate::runtime::context::Context;
use crate::runtime::tensor_io::bytes_of;

/// An image as the vision tower takes it.
pub struct ImageInput {
    hash: u64,
    /// Any tiles come before the whole image.
    views: Vec<RgbImage>,
    preprocessing: Preprocessing,
}

impl ImageInput {
    pub fn all_of(seen: &[PromptImage]) -> Result<Vec<ImageInput>, Message> {
        let prepare = |PromptImage { file, hash, sides, processor, .. }: &PromptImage| {
            let preprocessing = processor.preprocessing;
            let views =
                image::views(image::read(file)?.0, &processor.layout(*sides), &preprocessing);
            Ok(ImageInput { hash: *hash, views, preprocessing })
        };
        seen.iter().map(prepare).collect()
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

/// The layers of a vision encoder, with their tensors.
struct Encoder {
    layers: Vec<Layer>,
    modules: LayerModules,
}

impl Encoder {
    /// Returns the `[tokens, features]` output for one image or tile.
    fn forward(&self, pixels: &Tensor, pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        self.modules.forward_layers(&self.layers, pixels.shallow_clone(), pass).squeeze_dim(0)
    }

    /// Does the same with gradient checkpointing: it keeps only the pixels, and runs again in the
    /// backward pass.
    fn forward_checkpointed(self: &Rc<Self>, pixels: &Tensor, pass: Pass) -> Tensor {
        // The pixels want no gradient, so this scalar is what makes the backward pass come here.
        let anchor =
            pixels.new_zeros([1], (pixels.kind(), pixels.device())).set_requires_grad(true);
        let (encoder, kept, unused) =
            (Rc::clone(self), pixels.shallow_clone(), anchor.zeros_like());
        let backward = move |gradient: Tensor| {
            tch::with_grad(|| {
                let output = encoder.forward(&kept, pass);
                // `target_modules` may name none of the encoder's layers.
                if output.requires_grad() {
                    (output * gradient).sum(None).backward();
                }
            });
            vec![unused]
        };
        with_backward(&[&anchor], || self.forward(pixels, pass), backward)
    }
}

pub struct Tower {
    encoder: Rc<Encoder>,
    token: i64,
    rope_axes: Option<Vec<i64>>,
    context: Context,
    /// A frozen tower caches its output for each image, by the image's hash, and counts the bytes.
    cache: Option<RefCell<(HashMap<u64, Tensor>, u64)>>,
}

impl Tower {
    pub fn load(root: &Loader, config: &VisionEncoderConfig) -> Result<Tower> {
        let modules = LayerModules::load(&config.layers, root)?;
        Ok(Tower {
            encoder: Rc::new(Encoder { layers: config.layers.clone(), modules }),
            token: config.token.into(),
            rope_axes: config.rope_axes.clone(),
            context: root.context(),
            cache: (!root.params().tuning.train_vision).then(RefCell::default),
        })
    }

    /// Replaces the embeddings of the image tokens in `ids` with the images' features, in order.
    pub fn place(&self, words: Tensor, ids: &[i64], images: &[ImageInput], pass: Pass) -> Embedded {
        let mut placed = PlacedImages::default();
        if images.is_empty() {
            return (words, placed);
        }
        let places = (0..).zip(ids).filter(|(_, id)| **id == self.token).map(|(at, _)| at);
        let places = Vec::from_iter(places);
        if let Some(axes) = &self.rope_axes {
            placed.rope_axes.clone_from(axes);
            let mut earlier = 0;
            for ImageInput { views, preprocessing, .. } in images {
                let [columns, rows] = [views[0].width(), views[0].height()]
                    .map(|side| i64::from(side / preprocessing.size));
                placed.grids.push(TokenGrid { start: places[earlier] as usize, rows, columns });
                earlier += (rows * columns) as usize;
            }
        }
        let places = self.context.indices(&places);
        let mut features = self.encode_all(images, pass).split(words.size()[1], 1).into_iter();
        let tokens =
            words.index_copy(0, &places, &features.next().expect("the embeddings come first"));
        placed.deepstack = features.map(|features| (places.shallow_clone(), features)).collect();
        (tokens, placed)
    }

    /// Returns the `[tokens, features]` outputs for all of the images.
    fn encode_all(&self, images: &[ImageInput], pass: Pass) -> Tensor {
        if let Some(cache) = &self.cache {
            let encode = |image: &ImageInput| {
                let (outputs, bytes) = &mut *cache.borrow_mut();
                if let Some(tokens) = outputs.get(&image.hash) {
                    return tokens.shallow_clone();
                }
                let views =
                    self.pixels(image).map(|pixels| self.encoder.forward(&pixels, Pass::Eval));
                let tokens = tch::no_grad(|| Tensor::cat(&Vec::from_iter(views), 0));
                if *bytes < TextPlan::image_budget(self.context.budget) {
                    *bytes += bytes_of(&tokens) as u64;
                    outputs.insert(image.hash, tokens.shallow_clone());
                }
                tokens
            };
            return Tensor::cat(&Vec::from_iter(images.iter().map(encode)), 0);
        }
        let views: usize = images.iter().map(|image| image.views.len()).sum();
        let encode = |(at, pixels): (usize, Tensor)| match pass {
            Pass::Train { seed, step } => {
                let pass = Pass::Train { seed: (!seed).wrapping_sub(at as i64), step };
                // The last view's backward pass comes first, and frees its activations for the others'.
                match at + 1 == views {
                    true => self.encoder.forward(&pixels, pass),
                    false => self.encoder.forward_checkpointed(&pixels, pass),
                }
            }
            other => self.encoder.forward(&pixels, other),
        };
        let all = images.iter().flat_map(|image| self.pixels(image)).enumerate();
        Tensor::cat(&Vec::from_iter(all.map(encode)), 0)
    }

    /// Returns each of an image's views as the encoder's input, `[1, 3, height, width]`.
    fn pixels(&self, image: &ImageInput) -> impl Iterator<Item = Tensor> {
        image.views.iter().map(|view| {
            normalised(view, view.dimensions().into(), &image.preprocessing, self.context.device)
        })
    }
}
