//! Resizes 8-bit RGB to the same bytes as Pillow 13's `Image.resize`.
//!
//! Pillow convolves one axis at a time, in fixed point, and rounds to 8 bits between the two passes.
//! A model can tell that from a resize in floating point.

use std::f64::consts::PI;
use std::ops::Range;

use image::RgbImage;

use crate::model::vision::Filter;

/// A weight has this many bits after the binary point.
const PRECISION: u32 = 22;

/// The resampling of one axis.
struct Axis {
    from: u32,
    to: u32,
    /// Only these of the `to` pixels are computed.
    kept: Range<u32>,
    filter: Filter,
}

/// Returns the distance from which a filter is zero.
fn support(filter: Filter) -> f64 {
    match filter {
        Filter::Bilinear => 1.0,
        Filter::Bicubic => 2.0,
        Filter::Lanczos => 3.0,
    }
}

fn weight(filter: Filter, offset: f64) -> f64 {
    let x = offset.abs();
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
    match filter {
        _ if x >= support(filter) => 0.0,
        Filter::Bilinear => 1.0 - x,
        // This is Keys' cubic convolution with a = -0.5.
        Filter::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        Filter::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        Filter::Lanczos => sinc(x) * sinc(x / 3.0),
    }
}

impl Axis {
    /// Returns an output pixel's centre among the input's, and the filter's widening.
    fn centre_and_width(&self, output: u32) -> (f64, f64) {
        let scale = f64::from(self.from) / f64::from(self.to);
        ((f64::from(output) + 0.5) * scale, scale.max(1.0))
    }

    /// Returns the input pixels that an output pixel is made from.
    fn inputs(&self, output: u32) -> Range<usize> {
        if self.from == self.to {
            return output as usize..output as usize + 1;
        }
        let (centre, width) = self.centre_and_width(output);
        let reach = support(self.filter) * width;
        (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(self.from as usize)
    }

    fn all_inputs(&self) -> Range<usize> {
        self.inputs(self.kept.start).start..self.inputs(self.kept.end - 1).end
    }

    /// Returns the weights of [`Self::inputs`] in fixed point.
    fn weights(&self, output: u32) -> Vec<i32> {
        let (centre, width) = self.centre_and_width(output);
        let at = |input: usize| weight(self.filter, (input as f64 - centre + 0.5) * width.recip());
        let weights = Vec::from_iter(self.inputs(output).map(at));
        let sum: f64 = weights.iter().sum();
        weights.iter().map(|one| (one / sum * f64::from(1 << PRECISION)).round() as i32).collect()
    }

    /// Resamples `lines`, which are the rows of [`Self::all_inputs`].
    fn apply(&self, lines: Vec<u8>) -> Vec<u8> {
        if self.from == self.to {
            return lines;
        }
        let all = self.all_inputs();
        let length = lines.len() / all.len();
        let mut resampled = Vec::with_capacity(length * self.kept.len());
        for output in self.kept.clone() {
            let mut sums = vec![1_i32 << (PRECISION - 1); length];
            let first = self.inputs(output).start - all.start;
            for (line, weight) in lines[first * length..].chunks(length).zip(self.weights(output)) {
                for (sum, &byte) in sums.iter_mut().zip(line) {
                    *sum += i32::from(byte) * weight;
                }
            }
            resampled.extend(sums.iter().map(|sum| (sum >> PRECISION).clamp(0, 255) as u8));
        }
        resampled
    }
}

/// Swaps the rows and the columns of an image that is `width` pixels wide.
fn transposed(bytes: &[u8], width: usize) -> Vec<u8> {
    let pixels = bytes.as_chunks::<3>().0;
    let mut columns = Vec::with_capacity(pixels.len());
    (0..width).for_each(|column| columns.extend(pixels[column..].iter().step_by(width).copied()));
    columns.into_flattened()
}

/// Resizes an image to the width and height in `sides`, and returns the centre crop of `kept`.
pub fn resize(picture: &RgbImage, sides: [u32; 2], kept: [u32; 2], filter: Filter) -> RgbImage {
    let [across, down] = [(0, picture.width()), (1, picture.height())].map(|(axis, from)| {
        let margin = (sides[axis] - kept[axis]) / 2;
        Axis { from, to: sides[axis], kept: margin..margin + kept[axis], filter }
    });
    let (columns, rows) = (across.all_inputs(), down.all_inputs());
    let lines =
        picture.as_raw().chunks(3 * picture.width() as usize).take(rows.end).skip(rows.start);
    let read = Vec::from_iter(lines.map(|line| &line[3 * columns.start..3 * columns.end])).concat();
    let horizontally = |bytes: Vec<u8>| {
        let height = bytes.len() / 3 / columns.len();
        transposed(&across.apply(transposed(&bytes, columns.len())), height)
    };
    // Pillow begins with the height if that shrinks by more than twice as much as the width.
    let shrinkage = |axis: &Axis| i64::from(axis.from) - i64::from(axis.to);
    let bytes = match shrinkage(&down) > (2 * shrinkage(&across)).max(0) {
        true => horizontally(down.apply(read)),
        false => down.apply(horizontally(read)),
    };
    RgbImage::from_raw(kept[0], kept[1], bytes).expect("both axes have their lengths")
}
