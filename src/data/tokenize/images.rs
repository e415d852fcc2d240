//! Tokenizes a chat about images, each of which takes as many tokens as its size calls for.
//!
//! The chat template writes one placeholder token for each image. As in transformers' processors,
//! that token is then replaced by the image's whole placeholder.

use super::{ChatTokenizer, PromptImage, Tokenized, masks};
use crate::data::{Chat, Fields, image};
use crate::io::archive::Entry;
use crate::model::vision::{ImageProcessor, MAX_ASPECT_RATIO};
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::Message;

/// An image's file, with its width and height and the hash of its bytes.
type Measured = (Entry, [u32; 2], u64);

fn measure(files: &[Entry]) -> Result<Vec<Measured>, Message> {
    let measure = |file: &Entry| {
        image::read(file).map(|(picture, hash)| (file.clone(), picture.dimensions().into(), hash))
    };
    files.iter().map(measure).collect()
}

impl ChatTokenizer {
    /// Returns the processor that the job's images go through, if it has images.
    pub fn image_processor(&self) -> Option<ImageProcessor> {
        self.images.map(|(_, processor)| processor)
    }

    pub(super) fn encode_image_chat(&self, fields: &Fields) -> Result<Tokenized, Message> {
        let chat = self.with_image_marks(Chat::about_images(fields), fields.images.len())?;
        let row = masks::chat(self, &chat)?;
        let previewed = fields.images.iter().zip(&fields.previewed_sides);
        let images = match fields.previewed_sides.is_empty() {
            true => measure(&fields.images)?,
            false => previewed.map(|(file, sides)| (file.clone(), *sides, 0)).collect(),
        };
        self.expand_images(row, images)
    }

    /// Returns the tokens that ask the model for the next reply in a chat about these images.
    pub fn encode_image_prompt(
        &self,
        chat: Chat,
        files: &[Entry],
        variables: &crate::params::Values,
    ) -> Result<Tokenized, Message> {
        let ids =
            self.ids(&self.render_prompt(&self.with_image_marks(chat, files.len())?, variables)?)?;
        self.expand_images(Tokenized::new(ids, []), measure(files)?)
    }

    fn with_image_marks(&self, chat: Chat, images: usize) -> Result<Chat, Message> {
        match self.template.version() {
            ReaderVersion::V1 if images > 1 => Err(msg!("question-one-image")),
            // This version's template places the image.
            ReaderVersion::V1 => Ok(chat),
            ReaderVersion::V2 => chat.with_image_marks(images),
        }
    }

    fn expand_images(
        &self,
        mut row: Tokenized,
        images: Vec<Measured>,
    ) -> Result<Tokenized, Message> {
        let (token, processor) = self.images.ok_or_else(|| msg!("question-needs-text"))?;
        let places = |ids: &[u32]| {
            Vec::from_iter((0_u32..).zip(ids).filter(|(_, id)| **id == token).map(|(at, _)| at))
        };
        let marks = places(&row.ids);
        if marks.len() > images.len() {
            return Err(msg!("row-image-token", token = self.token_text(token)));
        }
        if marks.len() < images.len() {
            return Err(msg!("template-no-image"));
        }
        let unexpanded = std::mem::take(&mut row.ids);
        // For each mark, this holds the number of tokens that it and the earlier ones have added.
        let mut added = Vec::new();
        let mut read = 0;
        for (&mark, (file, sides, hash)) in marks.iter().zip(images) {
            if !processor.takes(sides) {
                return Err(msg!("image-too-narrow", name = &file.name, limit = MAX_ASPECT_RATIO));
            }
            let layout = processor.layout(sides);
            let placeholder = self.ids(&processor.placeholder(&layout, &self.token_text(token)))?;
            let own = places(&placeholder);
            if own.len() != layout.tokens {
                return Err(msg!("template-no-image"));
            }
            row.ids.extend(&unexpanded[read..mark as usize]);
            let start = row.ids.len() as u32;
            let tokens = start + own[0]..start + own[layout.tokens - 1] + 1;
            row.seen.push(PromptImage { file, hash, sides, processor, tokens });
            row.ids.extend(placeholder);
            read = mark as usize + 1;
            added.push((row.ids.len() - read) as u32);
        }
        row.ids.extend(&unexpanded[read..]);
        for bound in row.targets.iter_mut().flat_map(|span| [&mut span.start, &mut span.end]) {
            *bound += added[..marks.partition_point(|mark| mark < bound)].last().unwrap_or(&0);
        }
        Ok(row)
    }
}
