//! Collates and augments images into micro-batches.

use nibble::data::image::{AugmentOptions, Picture, Truth};
use nibble::util::i18n::Message;

use crate::tasks::{Augmentation, MicroBatch, MicroBatchLimits};

/// A micro-batch of images of one size, with their pixels end to end.
#[derive(Default)]
pub struct ImageMicroBatch {
    pub pixels: Vec<u8>,
    /// The width and height to which all of the images were resized.
    pub fitted: [u32; 2],
    /// Each image's original width and height, to which its boxes refer.
    pub sides: Vec<[u32; 2]>,
    pub truths: Vec<Truth>,
    /// The number of objects in each image of the whole step, which normalizes DETR's loss.
    pub step_objects: Vec<usize>,
}

impl MicroBatch for ImageMicroBatch {
    type Row = Picture;

    fn collate(
        rows: &[&Picture],
        limits: MicroBatchLimits,
        mut augmentation: Option<Augmentation>,
    ) -> Result<Vec<ImageMicroBatch>, Message> {
        let micro_batch = |(index, pictures): (usize, &[&Picture])| {
            let step_objects = rows.iter().map(|picture| picture.truth.objects().len()).collect();
            let mut micro_batch = ImageMicroBatch {
                fitted: pictures[0].fitted(),
                step_objects,
                ..ImageMicroBatch::default()
            };
            if let Some(Augmentation { augment, stream, .. }) =
                augmentation.as_mut().filter(|own| !own.shard.owns(index))
            {
                // Another rank's random draws are made here too, so that the world size changes no
                // image.
                for _ in pictures {
                    AugmentOptions::draw(micro_batch.fitted, *augment, stream);
                }
                micro_batch.truths.extend(pictures.iter().map(|picture| picture.truth.clone()));
                return Ok(micro_batch);
            }
            for (picture, image) in pictures.iter().zip(Picture::all_pixels(pictures)) {
                let mut truth = picture.truth.clone();
                let is_flipped = match &mut augmentation {
                    Some(Augmentation { augment, stream, .. }) => {
                        let varying = AugmentOptions::draw(micro_batch.fitted, *augment, stream);
                        varying.append(&mut micro_batch.pixels, &image?);
                        varying.is_flipped
                    }
                    None => {
                        micro_batch.pixels.extend_from_slice(&image?);
                        false
                    }
                };
                if is_flipped && let Truth::Objects(objects) = &mut truth {
                    let width = f64::from(picture.sides[0]);
                    objects.iter_mut().for_each(|object| {
                        object.bounds[0] = width - object.bounds[0] - object.bounds[2]
                    });
                }
                micro_batch.sides.push(picture.sides);
                micro_batch.truths.push(truth);
            }
            Ok(micro_batch)
        };
        rows.chunk_by(|a, b| a.fitted() == b.fitted())
            .flat_map(|alike| alike.chunks(limits.rows))
            .enumerate()
            .map(micro_batch)
            .collect()
    }

    fn tokens(&self) -> u64 {
        0
    }

    fn targets(&self) -> u64 {
        self.truths.len() as u64
    }
}
