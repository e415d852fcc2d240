//! Brings a decoded image to the size that a model takes.

use image::RgbImage;
use image::imageops::{self, FilterType};

use super::resample;
use crate::model::vision::{Filter, ImageLayout, Preprocessing};
use crate::params::ReaderVersion;

fn crop(picture: &RgbImage, [left, top]: [u32; 2], [width, height]: [u32; 2]) -> RgbImage {
    imageops::crop_imm(picture, left, top, width, height).to_image()
}

fn centre_crop(picture: &RgbImage, [width, height]: [u32; 2]) -> RgbImage {
    crop(picture, [(picture.width() - width) / 2, (picture.height() - height) / 2], [width, height])
}

/// Resizes an image to the width and height in `sides`, and returns the centre crop of `kept`.
fn resize(
    picture: RgbImage,
    sides: [u32; 2],
    kept: [u32; 2],
    settings: &Preprocessing,
) -> RgbImage {
    match settings.version {
        ReaderVersion::V1 => {
            let filter = match settings.filter {
                Filter::Bilinear => FilterType::Triangle,
                Filter::Bicubic => FilterType::CatmullRom,
                Filter::Lanczos => FilterType::Lanczos3,
            };
            let resized =
                image::DynamicImage::from(picture).resize_exact(sides[0], sides[1], filter);
            centre_crop(&resized.into_rgb8(), kept)
        }
        ReaderVersion::V2 => resample::resize(&picture, sides, kept, settings.filter),
    }
}

/// Resizes and crops an image to an image model's input. Returns 8-bit RGB as `[height, width, 3]`.
pub fn fit(mut picture: RgbImage, preprocessing: &Preprocessing) -> Vec<u8> {
    let kept = preprocessing.fitted(picture.dimensions().into());
    let Some(wanted) = preprocessing.shorter_side else {
        return resize(picture, kept, kept, preprocessing).into_raw();
    };
    let shorter = picture.width().min(picture.height()).max(1);
    // Only the middle of a thin strip is seen, and the whole of it would grow without bound.
    let longest = shorter.saturating_mul(match preprocessing.version {
        ReaderVersion::V1 => 4,
        ReaderVersion::V2 => 10_000,
    });
    if picture.width().max(picture.height()) > longest {
        picture = centre_crop(
            &picture,
            [picture.width(), picture.height()].map(|side| side.min(longest)),
        );
    }
    let sides = [picture.width(), picture.height()]
        .map(|side| (u64::from(side) * u64::from(wanted) / u64::from(shorter)) as u32);
    resize(picture, sides, kept, preprocessing).into_raw()
}

/// Returns what a vision encoder sees of an image: any tiles, row by row, and then all of it.
pub fn views(
    picture: RgbImage,
    layout: &ImageLayout,
    preprocessing: &Preprocessing,
) -> Vec<RgbImage> {
    let stretch = |picture, &sides: &[u32; 2]| resize(picture, sides, sides, preprocessing);
    let resized = layout.resizes.iter().fold(picture, stretch);
    let Some([columns, rows]) = layout.tiles else { return vec![resized] };
    let side = preprocessing.size;
    let tile = |at: u32| crop(&resized, [at % columns * side, at / columns * side], [side; 2]);
    let mut views = Vec::from_iter((0..rows * columns).map(tile));
    views.push(stretch(resized, &[side; 2]));
    views
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;

    #[test]
    fn fitting_crops_the_centre_or_stretches() {
        let framed = || {
            RgbImage::from_fn(48, 16, |x, _| Rgb([if (14..34).contains(&x) { 200 } else { 0 }; 3]))
        };
        let cropped = Preprocessing {
            size: 8,
            keeps_shape: false,
            shorter_side: Some(8),
            filter: Filter::Bilinear,
            version: ReaderVersion::V2,
            mean: [0.5; 3],
            std: [0.5; 3],
        };
        assert_eq!(fit(framed(), &cropped), [200; 192]);
        assert_eq!(fit(framed(), &Preprocessing { shorter_side: None, ..cropped })[..3], [0; 3]);
        assert_eq!(fit(RgbImage::new(20_000, 1), &cropped).len(), 192);
    }
}
