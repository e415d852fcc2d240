//! Causal varlen attention on the CPU, for one head of one sequence and one band of queries at a
//! time. Keys after the band are never touched, and the backward pass recomputes the attention
//! weights.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};
use tch::Tensor;

use super::panels::Panels;
use super::{Bf16, Simd, bf16, blocks, lanes, starts, zeroed};
use crate::ffi::{matrix, values};
use crate::kernels::HeadLayout;

const BAND: usize = 48;

/// The instruction set, with the unit that multiplies in bf16 if the products are to be in that dtype.
pub type Arithmetic = (Simd, Option<Bf16>);

/// The right side of a product, packed for one of the two dtypes.
enum Right {
    F32(Panels),
    Bf16(bf16::Panels),
}

impl Right {
    /// Computes `out += left · self`, with as many of the first rows and columns as those call for.
    fn add_product(&self, left: ArrayView2<f32>, out: ArrayViewMut2<f32>) {
        match self {
            Right::F32(panels) => panels.add_product(left, out),
            Right::Bf16(panels) => panels.add_product(&[left], out),
        }
    }
}

/// One attention head of one sequence.
struct Head<'a> {
    simd: Simd,
    bf16: Option<Bf16>,
    queries: ArrayView2<'a, f32>,
    keys: ArrayView2<'a, f32>,
    values: ArrayView2<'a, f32>,
    window: usize,
    sink: Option<f32>,
}

impl<'a> Head<'a> {
    fn new(
        (simd, bf16): Arithmetic,
        heads: HeadLayout,
        packed: ArrayView2<'a, f32>,
        tokens: Range<usize>,
        head: usize,
        sink: Option<f32>,
    ) -> Head<'a> {
        let [queries, keys, size] =
            [heads.queries, heads.keys, heads.size].map(|count| count as usize);
        let shared = queries + head / (queries / keys);
        let [queries, keys, values] = [head, shared, shared + keys]
            .map(|at| packed.slice_move(s![tokens.clone(), at * size..(at + 1) * size]));
        Head {
            simd,
            bf16,
            queries,
            keys,
            values,
            window: heads.window.map_or(usize::MAX, |window| window as usize),
            sink,
        }
    }

    fn scale(&self) -> f32 {
        (self.queries.ncols() as f32).powf(-0.5)
    }

    /// Packs a matrix that has contiguous rows or columns.
    fn panels(&self, matrix: ArrayView2<f32>) -> Right {
        let (depth, columns) = matrix.dim();
        let is_by_columns = !matrix.row(0).is_standard_layout();
        let runs = self.simd.in_place(if is_by_columns { matrix.t() } else { matrix.view() });
        let read = |at, run: &mut [f32]| runs.unpack(at, 0, run);
        if let Some(bf16) = self.bf16 {
            let mut panels = bf16.panels([depth].into_iter(), columns);
            panels.push(depth, is_by_columns, &read);
            return Right::Bf16(panels);
        }
        let mut panels = Panels::new(self.simd);
        match is_by_columns {
            true => panels.fill_by_columns(depth, columns, read),
            false => panels.fill(depth, columns, read),
        }
        Right::F32(panels)
    }

    fn bands(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let length = self.queries.nrows();
        (0..length).step_by(BAND).map(move |first| first..length.min(first + BAND))
    }

    /// Multiplies the band of `left` by the panels' columns up to the band's end. The f32 kernel is
    /// fastest on whole panels, so it goes on to the end of that one.
    fn scores(&self, left: ArrayView2<f32>, panels: &Right, band: &Range<usize>) -> Array2<f32> {
        let unit = if self.bf16.is_some() { 16 } else { self.simd.panel_width() };
        let mut scores = Array2::zeros((band.len(), band.end.next_multiple_of(unit)));
        panels.add_product(left.slice(s![band.clone(), ..]), scores.view_mut());
        scores
    }

    fn weights(&self, keys: &Right, band: &Range<usize>) -> Array2<f32> {
        let mut weights = self.scores(self.queries, keys, band);
        let scale = self.scale();
        for (row, position) in weights.rows_mut().into_iter().zip(band.clone()) {
            let row = row.into_slice().expect("it is new");
            let first = (position + 1).saturating_sub(self.window);
            row[..first].fill(0.0);
            row[position + 1..].fill(0.0);
            self.simd.vectorize(
                #[inline(always)]
                || {
                    let row = &mut row[first..=position];
                    let most = self.sink.map(|sink| (sink, lanes::max(row) * scale));
                    lanes::softmax(row, scale);
                    // The sink's weight is `exp(sink − most)` times the greatest one.
                    if let Some((sink, most)) = most {
                        let share = 1.0 / (1.0 + lanes::max(row) * (sink - most).exp());
                        row.iter_mut().for_each(|weight| *weight *= share);
                    }
                },
            );
        }
        weights
    }

    fn forward(&self, mut out: ArrayViewMut2<f32>) {
        let keys = self.panels(self.keys.t());
        let values = self.panels(self.values);
        for band in self.bands() {
            let weights = self.weights(&keys, &band);
            values.add_product(weights.slice(s![.., ..band.end]), out.slice_mut(s![band, ..]));
        }
    }

    /// `out` gets the gradients of the queries, the keys and the values, side by side.
    fn backward(&self, gradient: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
        let [keys_across, values_across, keys] =
            [self.keys.t(), self.values.t(), self.keys.view()].map(|part| self.panels(part));
        let size = self.queries.ncols();
        let scale = self.scale();
        for band in self.bands() {
            let weights = self.weights(&keys_across, &band);
            let mut slopes = self.scores(gradient, &values_across, &band);
            for (slopes, weights) in slopes.rows_mut().into_iter().zip(weights.rows()) {
                let slopes = slopes.into_slice().expect("it is new");
                let weights = weights.to_slice().expect("so is it");
                self.simd.vectorize(
                    #[inline(always)]
                    || {
                        let mean = lanes::dot(slopes, weights);
                        for (slope, weight) in slopes.iter_mut().zip(weights) {
                            *slope = (*slope - mean) * weight * scale;
                        }
                    },
                );
            }
            let [weights, slopes] =
                [&weights, &slopes].map(|scores| scores.slice(s![.., ..band.end]));
            keys.add_product(slopes, out.slice_mut(s![band.clone(), ..size]));
            self.panels(self.queries.slice(s![band.clone(), ..]))
                .add_product(slopes.t(), out.slice_mut(s![..band.end, size..2 * size]));
            self.panels(gradient.slice(s![band.clone(), ..]))
                .add_product(weights.t(), out.slice_mut(s![..band.end, 2 * size..]));
        }
    }
}

/// The packed queries, keys and values, the sequences' lengths, and each head's sink if it has one.
type Inputs<'a> = (&'a Tensor, &'a [i64], &'a [f32]);

/// Returns a new matrix with `width` columns for each query head. `fill` also gets the head's
/// tokens and its index.
fn for_each_head(
    arithmetic: Arithmetic,
    heads: HeadLayout,
    (packed, lengths, sinks): Inputs,
    width: usize,
    fill: impl Fn(Head, Range<usize>, usize, ArrayViewMut2<f32>) + Sync,
) -> Tensor {
    let packed = matrix(packed);
    let lengths = Vec::from_iter(lengths.iter().map(|&length| length as usize));
    let firsts = starts(&lengths);
    blocks(&lengths, &vec![width; heads.queries as usize], |[row, head], out| {
        let tokens = firsts[row]..firsts[row] + lengths[row];
        let mut out = zeroed(out);
        let own =
            Head::new(arithmetic, heads, packed, tokens.clone(), head, sinks.get(head).copied());
        fill(own, tokens, head, out.view_mut());
        out
    })
}

pub fn forward(arithmetic: Arithmetic, heads: HeadLayout, inputs: Inputs) -> Tensor {
    for_each_head(arithmetic, heads, inputs, heads.size as usize, |head, _, _, out| {
        head.forward(out)
    })
}

pub fn backward(
    arithmetic: Arithmetic,
    heads: HeadLayout,
    inputs: Inputs,
    gradient: &Tensor,
) -> Tensor {
    let [queries, keys, size] = [heads.queries, heads.keys, heads.size].map(|count| count as usize);
    let gradient = matrix(gradient);
    let by_head = for_each_head(arithmetic, heads, inputs, 3 * size, |head, tokens, at, out| {
        head.backward(gradient.slice(s![tokens, at * size..(at + 1) * size]), out);
    });
    let by_head = values::<f32>(&by_head);
    arithmetic.0.rows(
        (gradient.nrows(), (queries + 2 * keys) * size),
        #[inline(always)]
        |token, out| {
            for (head, parts) in by_head[token * queries * 3 * size..]
                .chunks_exact(3 * size)
                .take(queries)
                .enumerate()
            {
                let shared = queries + head / (queries / keys);
                for (part, at) in parts.chunks_exact(size).zip([head, shared, shared + keys]) {
                    for (sum, value) in out[at * size..].iter_mut().zip(part) {
                        *sum += value;
                    }
                }
            }
        },
    )
}
