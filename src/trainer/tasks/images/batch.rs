//! Images of one size, end to end.

use nibble::data::image::{Picture, Truth, Varying};
use nibble::util::i18n::Message;

use crate::tasks::{Augmentation, Batch, MicroBatchLimits};

#[derive(Default)]
pub struct Images {
    pub pixels: Vec<u8>,
    /// The width and height of all of those.
    pub fitted: [u32; 2],
    /// Each image's own, which its boxes go by.
    pub sides: Vec<[u32; 2]>,
    pub truths: Vec<Truth>,
    /// Of all the images of its step.
    pub step_objects: Vec<usize>,
}

impl Batch for Images {
    type Row = Picture;

    fn collate(
        rows: &[&Picture],
        limits: MicroBatchLimits,
        mut variation: Option<Augmentation>,
    ) -> Result<Vec<Images>, Message> {
        let batch = |(index, pictures): (usize, &[&Picture])| {
            let step_objects = rows.iter().map(|picture| picture.truth.objects().len()).collect();
            let mut batch =
                Images { fitted: pictures[0].fitted(), step_objects, ..Images::default() };
            if let Some(Augmentation { augment, stream, .. }) =
                variation.as_mut().filter(|own| !own.share.takes(index))
            {
                // Its draws are taken all the same, so that the number of processes changes no image.
                for _ in pictures {
                    Varying::draw(batch.fitted, *augment, stream);
                }
                batch.truths.extend(pictures.iter().map(|picture| picture.truth.clone()));
                return Ok(batch);
            }
            for (picture, image) in pictures.iter().zip(Picture::all_pixels(pictures)) {
                let mut truth = picture.truth.clone();
                let is_flipped = match &mut variation {
                    Some(Augmentation { augment, stream, .. }) => {
                        let varying = Varying::draw(batch.fitted, *augment, stream);
                        varying.append(&mut batch.pixels, &image?);
                        varying.is_flipped
                    }
                    None => {
                        batch.pixels.extend_from_slice(&image?);
                        false
                    }
                };
                if let (true, Truth::Objects(objects)) = (is_flipped, &mut truth) {
                    let width = f64::from(picture.sides[0]);
                    objects.iter_mut().for_each(|object| {
                        object.bounds[0] = width - object.bounds[0] - object.bounds[2]
                    });
                }
                batch.sides.push(picture.sides);
                batch.truths.push(truth);
            }
            Ok(batch)
        };
        rows.chunk_by(|a, b| a.fitted() == b.fitted())
            .flat_map(|alike| alike.chunks(limits.rows))
            .enumerate()
            .map(batch)
            .collect()
    }

    fn tokens(&self) -> u64 {
        0
    }

    fn targets(&self) -> u64 {
        self.truths.len() as u64
    }
}
