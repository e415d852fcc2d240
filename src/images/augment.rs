//! Random changes to a training image that keep its class.

use rand::RngExt;

use crate::params::Augment;

/// Appends an image to `batch`, and tells whether it was flipped. A crop moves it by up to an eighth of its side, and
/// mirrors it into the gap.
pub fn append_varied(
    batch: &mut Vec<u8>,
    pixels: &[u8],
    width: u32,
    augment: Augment,
    stream: &mut impl RngExt,
) -> bool {
    let (pixels, width) = (pixels.as_chunks::<3>().0, width as usize);
    let [rows, mut columns] = [(pixels.len() / width) as i32, width as i32].map(|size| {
        let reach = if matches!(augment, Augment::Crop | Augment::CropFlip) { size / 8 } else { 0 };
        let shift = stream.random_range(-reach..=reach);
        let mirrored = |at: i32| (size - 1 - (size - 1 - at.abs()).abs()) as usize;
        (shift..size + shift).map(mirrored).collect::<Vec<usize>>()
    });
    let is_flipped = matches!(augment, Augment::Flip | Augment::CropFlip) && stream.random();
    if is_flipped {
        columns.reverse();
    }
    for row in rows {
        columns.iter().for_each(|column| batch.extend_from_slice(&pixels[row * width + column]));
    }
    is_flipped
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_choice_makes_exactly_its_variants() {
        let pixels: Vec<u8> = (0..8 * 8 * 3).collect();
        for (augment, count) in [(Augment::None, 1), (Augment::Flip, 2), (Augment::Crop, 9), (Augment::CropFlip, 18)] {
            let vary = |seed| {
                let mut varied = Vec::new();
                append_varied(&mut varied, &pixels, 8, augment, &mut crate::random::stream(seed, "test", 0));
                varied
            };
            let variants: BTreeSet<Vec<u8>> = (0..300).map(vary).collect();
            assert!(variants.len() == count && variants.contains(&pixels), "{augment}: {}", variants.len());
        }
    }
}
