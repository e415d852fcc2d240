//! Decodes an image file to upright 8-bit RGB.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Cursor;

use image::error::{LimitError, LimitErrorKind};
use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits, Rgb,
    RgbImage,
};

use crate::io::archive::Entry;
use crate::msg;
use crate::util::i18n::{ErrorKind, Message};
use crate::util::limits::limits;

/// Decodes an image, and returns it with a hash of its file, by which duplicates are found.
///
/// Only a fault of the image itself is a user's mistake, for which its row may be skipped. An image
/// that could not be downloaded is unavailable, whatever the reason.
pub fn read(file: &Entry) -> Result<(RgbImage, u64), Message> {
    let bytes = file.read().map_err(|error| match error.kind {
        ErrorKind::UserMistake if file.needs_download() => error.with_kind(ErrorKind::Unavailable),
        _ => error,
    })?;
    let picture = decode(&bytes).map_err(|error| match error {
        ImageError::Limits(_) => {
            msg!("limit-pixels", name = &file.name, limit = limits().max_image_pixels)
        }
        other => msg!(
            "image-unreadable",
            name = &file.name,
            detail = other.to_string().trim_end_matches(['.', '\n'])
        ),
    })?;
    Ok((picture, BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes)))
}

/// Encodes a thumbnail that is at most `side` pixels each way.
pub fn thumbnail(picture: &RgbImage, side: u32, format: ImageFormat) -> Vec<u8> {
    let longer = picture.width().max(picture.height()).max(side);
    let [width, height] = [picture.width(), picture.height()]
        .map(|own| (u64::from(own) * u64::from(side)).div_ceil(longer.into()) as u32);
    let mut encoded = Cursor::new(Vec::new());
    image::imageops::thumbnail(picture, width, height)
        .write_to(&mut encoded, format)
        .expect("a small RGB image");
    encoded.into_inner()
}

/// Decodes the format that the content shows. What is transparent turns white, as in a viewer.
fn decode(bytes: &[u8]) -> ImageResult<RgbImage> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    let mut allowed = Limits::default();
    allowed.max_alloc = allowed.max_alloc.max(Some(limits().max_image_pixels.saturating_mul(8)));
    reader.limits(allowed);
    if reader.format() == Some(ImageFormat::Jpeg) && is_truncated(bytes) {
        return Err(ImageError::IoError(std::io::ErrorKind::UnexpectedEof.into()));
    }
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > limits().max_image_pixels {
        return Err(ImageError::Limits(LimitError::from_kind(LimitErrorKind::DimensionError)));
    }
    let orientation = decoder.orientation();
    let mut picture = DynamicImage::from_decoder(decoder)?;
    orientation.into_iter().for_each(|orientation| picture.apply_orientation(orientation));
    if !picture.has_alpha() {
        return Ok(picture.into_rgb8());
    }
    let layered = picture.into_rgba8();
    Ok(RgbImage::from_fn(layered.width(), layered.height(), |x, y| {
        let [red, green, blue, alpha] = layered.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue]
            .map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    }))
}

/// Returns whether a JPEG file is truncated, which the decoder would fill in silently. A whole file
/// has an end-of-image marker after its first scan.
fn is_truncated(jpeg: &[u8]) -> bool {
    let mut at = 2;
    // Segments are skipped by their length, since a thumbnail in one has markers of its own.
    while let Some(&[0xFF, 0xC0..=0xD9 | 0xDB..=0xFE, high, low]) = jpeg.get(at..at + 4) {
        at += 2 + usize::from(u16::from_be_bytes([high, low]));
    }
    !jpeg.get(at..).unwrap_or_default().windows(2).rev().any(|pair| pair == [0xFF, 0xD9])
}

#[cfg(test)]
mod tests {
    use image::codecs::jpeg::JpegEncoder;
    use image::{ImageEncoder, LumaA};

    use super::*;

    fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        picture.into().write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    }

    /// Returns an image that is red on the left and blue on the right.
    fn flag() -> RgbImage {
        RgbImage::from_fn(32, 16, |x, _| if x < 16 { Rgb([255, 0, 0]) } else { Rgb([0, 0, 255]) })
    }

    #[test]
    fn every_format_gives_the_same_colours() {
        for format in [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Bmp] {
            assert_eq!(decode(&encoded(flag(), format)).unwrap(), flag(), "{format:?}");
        }
        let grey = image::GrayAlphaImage::from_fn(2, 1, |x, _| LumaA([40, 255 * x as u8]));
        assert_eq!(
            decode(&encoded(grey, ImageFormat::Png)).unwrap().into_raw(),
            [255, 255, 255, 40, 40, 40]
        );
    }

    #[test]
    fn a_photo_is_turned_upright_and_a_cut_one_is_refused() {
        let mut bytes = Vec::new();
        let mut encoder = JpegEncoder::new(&mut bytes);
        // The only EXIF tag is orientation 6, a quarter turn clockwise.
        encoder
            .set_exif_metadata(
                b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".to_vec(),
            )
            .unwrap();
        encoder.encode_image(&flag()).unwrap();
        let upright = decode(&bytes).unwrap();
        assert_eq!(upright.dimensions(), (16, 32));
        assert!(upright.get_pixel(8, 2)[0] > 200 && upright.get_pixel(8, 29)[2] > 200);
        assert!(decode(&bytes[..bytes.len() - 10]).is_err());
    }
}
