//! Augments a training image with a random crop and flip, which keep its class.

use rand::RngExt;

use crate::params::Augment;

/// The augmentation drawn for one image. A crop shifts it by up to an eighth of its side, and fills
/// the gap by reflection.
pub struct AugmentOptions {
    /// The image's height and width, each with the shift along it.
    shifts: [(i32, i32); 2],
    pub is_flipped: bool,
}

impl AugmentOptions {
    pub fn draw(
        [width, height]: [u32; 2],
        augment: Augment,
        stream: &mut impl RngExt,
    ) -> AugmentOptions {
        let shifts = [height as i32, width as i32].map(|size| {
            let reach =
                if matches!(augment, Augment::Crop | Augment::CropFlip) { size / 8 } else { 0 };
            (size, stream.random_range(-reach..=reach))
        });
        AugmentOptions {
            shifts,
            is_flipped: matches!(augment, Augment::Flip | Augment::CropFlip) && stream.random(),
        }
    }

    /// Appends the augmented image to `batch`. Both hold 8-bit RGB as `[height, width, 3]`.
    pub fn append(&self, batch: &mut Vec<u8>, pixels: &[u8]) {
        let [rows, mut columns] = self.shifts.map(|(size, shift)| {
            let mirrored = |at: i32| (size - 1 - (size - 1 - at.abs()).abs()) as usize;
            (shift..size + shift).map(mirrored).collect::<Vec<usize>>()
        });
        if self.is_flipped {
            columns.reverse();
        }
        let pixels = pixels.as_chunks::<3>().0;
        let width = columns.len();
        for row in rows {
            columns
                .iter()
                .for_each(|column| batch.extend_from_slice(&pixels[row * width + column]));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_choice_makes_exactly_its_variants() {
        let pixels: Vec<u8> = (0..8 * 8 * 3).collect();
        for (augment, count) in
            [(Augment::None, 1), (Augment::Flip, 2), (Augment::Crop, 9), (Augment::CropFlip, 18)]
        {
            let vary = |seed| {
                let mut varied = Vec::new();
                AugmentOptions::draw(
                    [8, 8],
                    augment,
                    &mut crate::util::random::stream(seed, "test", 0),
                )
                .append(&mut varied, &pixels);
                varied
            };
            let variants: BTreeSet<Vec<u8>> = (0..300).map(vary).collect();
            assert!(
                variants.len() == count && variants.contains(&pixels),
                "{augment}: {}",
                variants.len()
            );
        }
    }
}
