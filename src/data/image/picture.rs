//! Holds one image of a dataset, in memory or as a file that is decoded whenever it is needed.

use std::borrow::Cow;

use image::RgbImage;
use rayon::prelude::*;

use super::{Truth, clip, decode, fit};
use crate::io::archive::Entry;
use crate::model::vision::Preprocessing;
use crate::util::i18n::Message;

type Loaded = Result<(Picture, Vec<Message>), Message>;

pub struct Picture {
    pub truth: Truth,
    /// The original width and height, once the image has been loaded.
    pub sides: [u32; 2],
    /// The CRC-32C of the resized pixels, once the image has been loaded.
    pub(super) checksum: u32,
    pub(super) held: Option<Vec<u8>>,
    pub file: Entry,
    preprocessing: Preprocessing,
}

impl Picture {
    /// Refers to an image without reading it yet.
    pub fn new(file: Entry, truth: Truth, preprocessing: Preprocessing) -> Picture {
        Picture { truth, sides: [0; 2], checksum: 0, held: None, file, preprocessing }
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// Decodes the image upright, at its original size.
    pub fn original(&self) -> Result<RgbImage, Message> {
        decode::read(&self.file).map(|(picture, _)| picture)
    }

    /// Returns 8-bit RGB at the model's size.
    pub fn pixels(&self) -> Result<Cow<'_, [u8]>, Message> {
        match &self.held {
            Some(pixels) => Ok(pixels.into()),
            None => Ok(fit(self.original()?, &self.preprocessing).into()),
        }
    }

    /// Returns each image's pixels, and decodes in parallel those that are not in memory.
    pub fn all_pixels<'a>(pictures: &[&'a Picture]) -> Vec<Result<Cow<'a, [u8]>, Message>> {
        if pictures.iter().all(|picture| picture.held.is_some()) {
            return pictures.iter().map(|picture| picture.pixels()).collect();
        }
        pictures.par_iter().map(|picture| picture.pixels()).collect()
    }

    /// Returns the width and height after resizing, once the image has been loaded.
    pub fn fitted(&self) -> [u32; 2] {
        self.preprocessing.fitted(self.sides)
    }

    /// Decodes images in parallel, and keeps the pixels if asked to. Each image comes with the
    /// warnings about its boxes, or is replaced by the reason to skip it. A failed download fails
    /// the whole call.
    pub fn load_all(pictures: Vec<Picture>, keep: bool) -> Result<Vec<Loaded>, Message> {
        let load = |mut picture: Picture| -> Loaded {
            let original = picture.original()?;
            let mut notes = Vec::new();
            let sides = original.dimensions().into();
            if let Truth::Objects(objects) = &mut picture.truth {
                objects.retain_mut(|object| {
                    let (inside, note) = clip(object.bounds, sides, &picture.file.name);
                    notes.extend(note);
                    inside.map(|inside| object.bounds = inside).is_some()
                });
            }
            let pixels = fit(original, &picture.preprocessing);
            Ok((
                Picture {
                    sides,
                    checksum: crc32c::crc32c(&pixels),
                    held: keep.then_some(pixels),
                    ..picture
                },
                notes,
            ))
        };
        let outcomes = pictures.into_par_iter().map(|picture| match load(picture) {
            Err(error) if !error.kind.is_user_mistake() => Err(error),
            loaded => Ok(loaded),
        });
        outcomes.collect()
    }
}
