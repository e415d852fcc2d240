//! Draws the built-in image sample on demand: four shapes in random colours.

use std::io::{self, Cursor};

use image::{ImageFormat, Rgb, RgbImage};
use rand::RngExt;

use crate::util::random;

const SHAPES: [&str; 4] = ["circle", "cross", "square", "triangle"];
const SIZE: u32 = 32;
const TRAIN: u64 = 800;
const VALID: u64 = 200;

/// Lists each image's file name and number.
pub fn files() -> impl Iterator<Item = (String, u64)> {
    (0..TRAIN + VALID).map(|number| {
        let split = if number < TRAIN { "train" } else { "valid" };
        (format!("{split}/{}/{number:03}.bmp", SHAPES[number as usize % 4]), number)
    })
}

/// Draws the image with this number, as a BMP file.
pub fn file(number: u64) -> io::Result<Vec<u8>> {
    let mut stream = random::stream(0, "shapes", number);
    let mut between = |low: f32, high: f32| stream.random_range(low..high);
    let centre_x = between(13.0, 19.0);
    let centre_y = between(13.0, 19.0);
    let radius = between(7.0, 11.0);
    let (sin, cos) = between(-0.4, 0.4).sin_cos();
    let ink = [(); 3].map(|()| between(130.0, 235.0));
    let paper = [(); 3].map(|()| between(20.0, 100.0));
    let picture = RgbImage::from_fn(SIZE, SIZE, |column, row| {
        let across = (column as f32 - centre_x) / radius;
        let down = (row as f32 - centre_y) / radius;
        let x = (across * cos - down * sin).abs();
        let y = across * sin + down * cos;
        // This is the signed distance from the outline in radii, positive inside the shape.
        let depth = match SHAPES[number as usize % 4] {
            "circle" => 1.0 - x.hypot(y),
            "cross" => (1.0 - x.max(y.abs())).min(0.3 - x.min(y.abs())),
            "square" => 0.85 - x.max(y.abs()),
            _ => (0.8 - y).min(0.5 * (y + 1.0) - 0.9 * x),
        };
        let cover = (depth * radius + 0.5).clamp(0.0, 1.0);
        Rgb(std::array::from_fn(|channel| {
            (paper[channel] + cover * (ink[channel] - paper[channel]) + between(-15.0, 15.0)) as u8
        }))
    });
    let mut bytes = Cursor::new(Vec::new());
    picture.write_to(&mut bytes, ImageFormat::Bmp).map_err(io::Error::other)?;
    Ok(bytes.into_inner())
}
