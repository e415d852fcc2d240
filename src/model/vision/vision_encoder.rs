//! Describes the part of a vision-language model that turns an image into the decoder's embeddings.

use super::{ImageProcessor, Layer};
use crate::params::{Params, ReaderVersion};
use crate::util::i18n::Message;

/// A turn's text has this where an image goes, as in LLaVA's and ShareGPT's data.
pub const IMAGE_MARK: &str = "<image>";

#[derive(Clone, Debug)]
pub struct VisionEncoderConfig {
    /// These turn an image or a tile into `[1, tokens, features]`. The features are the decoder's
    /// embedding, followed by any that DeepStack adds after each of the decoder's first blocks.
    pub layers: Vec<Layer>,
    /// The id of the placeholder token, whose embeddings an image's features replace.
    pub token: u32,
    /// With multimodal rotary positions, each of the decoder's frequencies turns with a token's time
    /// (0), row (1) or column (2).
    pub rope_axes: Option<Vec<i64>>,
    /// The processor as the model's files describe it, or the setting of theirs that is refused.
    pub(super) processor: Result<ImageProcessor, Message>,
    /// The processor of `ReaderVersion::V1`, if that version knew the family.
    pub(super) version_1: Option<ImageProcessor>,
}

impl VisionEncoderConfig {
    /// Returns the processor that a job's images go through.
    pub fn processor(&self, params: &Params) -> Result<ImageProcessor, Message> {
        match self.version_1.filter(|_| params.data.reader_version == ReaderVersion::V1) {
            Some(processor) => Ok(processor),
            None => self.processor.clone().map(|own| own.for_job(params)),
        }
    }
}
