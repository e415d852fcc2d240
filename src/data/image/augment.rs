//! Random changes to a training image that keep its class.

use rand::RngExt;

use crate::params::Augment;

/// The changes to one image. A crop moves it by up to an eighth of its side, and mirrors it into the gap.
pub struct Varying {
    /// Its height and its width, each with how far it moves that way.
    shifts: [(i32, i32); 2],
    pub is_flipped: bool,
}

impl Varying {
    pub fn draw([width, height]: [u32; 2], augment: Augment, stream: &mut impl RngExt) -> Varying {
        let shifts = [height as i32, width as i32].map(|size| {
            let reach =
                if matches!(augment, Augment::Crop | Augment::CropFlip) { size / 8 } else { 0 };
            (size, stream.random_range(-reach..=reach))
        });
        Varying {
            shifts,
            is_flipped: matches!(augment, Augment::Flip | Augment::CropFlip) && stream.random(),
        }
    }

    pub fn append(&self, batch: &mut Vec<u8>, pixels: &[u8]) {
        let [rows, mut columns] = self.shifts.map(|(size, shift)| {
            let mirrored = |at: i32| (size - 1 - (size - 1 - at.abs()).abs()) as usize;
            (shift..size + shift).map(mirrored).collect::<Vec<usize>>()
        });
        if self.is_flipped {
            columns.reverse();
        }
        let (pixels, width) = (pixels.as_chunks::<3>().0, columns.len());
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
                Varying::draw([8, 8], augment, &mut crate::util::random::stream(seed, "test", 0))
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
