//! One image of a data set: in memory, or read again from its archive whenever it is needed.

use std::borrow::Cow;

use image::RgbImage;
use rayon::prelude::*;

use super::{Truth, clip, decode};
use crate::io::archive::Entry;
use crate::model::vision::Preprocessing;
use crate::util::i18n::Message;

pub struct Picture {
    pub truth: Truth,
    /// Its own width and height, once it has been loaded.
    pub sides: [u32; 2],
    /// Of its pixels, once it has been loaded.
    pub(super) checksum: u32,
    pub(super) held: Option<Vec<u8>>,
    pub file: Entry,
    preprocessing: Preprocessing,
}

impl Picture {
    /// Reads nothing yet.
    pub fn new(file: Entry, truth: Truth, preprocessing: Preprocessing) -> Picture {
        Picture { truth, sides: [0; 2], checksum: 0, held: None, file, preprocessing }
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    /// Upright, at its own size.
    pub fn original(&self) -> Result<RgbImage, Message> {
        decode::read(&self.file).map(|(picture, _)| picture)
    }

    /// 8-bit RGB at the model's size.
    pub fn pixels(&self) -> Result<Cow<'_, [u8]>, Message> {
        match &self.held {
            Some(pixels) => Ok(pixels.into()),
            None => Ok(decode::fit(self.original()?, &self.preprocessing).into()),
        }
    }

    /// The pixels of each, decoded in parallel where they are not in memory.
    pub fn all_pixels<'a>(pictures: &[&'a Picture]) -> Vec<Result<Cow<'a, [u8]>, Message>> {
        if pictures.iter().all(|picture| picture.held.is_some()) {
            return pictures.iter().map(|picture| picture.pixels()).collect();
        }
        pictures.par_iter().map(|picture| picture.pixels()).collect()
    }

    /// The width and height of its pixels, once it has been loaded.
    pub fn fitted(&self) -> [u32; 2] {
        self.preprocessing.fitted(self.sides)
    }

    /// Decodes them in parallel, and keeps the pixels if asked to. Each comes with what was wrong with its boxes.
    pub fn load_all(
        pictures: Vec<Picture>,
        keep: bool,
    ) -> Vec<Result<(Picture, Vec<Message>), Message>> {
        let load = |mut picture: Picture| {
            let (original, mut notes) = (picture.original()?, Vec::new());
            let sides = original.dimensions().into();
            if let Truth::Objects(objects) = &mut picture.truth {
                objects.retain_mut(|object| {
                    let (inside, note) = clip(object.bounds, sides, &picture.file.name);
                    notes.extend(note);
                    inside.map(|inside| object.bounds = inside).is_some()
                });
            }
            let pixels = decode::fit(original, &picture.preprocessing);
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
        pictures.into_par_iter().map(load).collect()
    }
}
