//! The building blocks of the fused CPU kernels. All of them add up in f32, and the order of each sum
//! depends on neither the threads nor the vectors' width.
#![allow(unsafe_code)]

pub(super) mod attention;
mod bf16;
pub(super) mod delta_rule;
mod dot;
pub mod lanes;
mod matmul;
mod matvec;
mod panels;
pub(super) mod readers;
mod scores;
mod shuffles;
mod simd;
mod tile;
mod vectors;
mod weights;

use std::mem::MaybeUninit;

use ndarray::{ArrayViewMut2, Axis};
use tch::Tensor;

use crate::ffi::{in_parallel, written};
pub use bf16::Bf16;
pub use matmul::{Sum, Term};
pub use simd::{NativeBf16, Simd};
pub(super) use weights::CHUNK;
pub use weights::{OwnedWeights, Weights};

/// A thread takes on this many floats of output at a time.
const FLOATS_PER_TASK: usize = 1 << 14;

pub(super) type Unwritten<'a> = ArrayViewMut2<'a, MaybeUninit<f32>>;

impl Simd {
    /// Replaces each value by `exp((value − most) × scale)`.
    pub fn exponentiate(self, values: &mut [f32], most: f32, scale: f32) {
        self.vectorize(
            #[inline(always)]
            || values.iter_mut().for_each(|value| *value = lanes::exp((*value - most) * scale)),
        )
    }

    /// Returns a new matrix. `fill` gets each row's index and the zeroed row, and should be
    /// `#[inline(always)]`.
    pub fn rows(
        self,
        (count, width): (usize, usize),
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Tensor {
        let per_task = FLOATS_PER_TASK.div_ceil(width);
        let write = |slots: &mut [MaybeUninit<f32>]| {
            in_parallel(slots.chunks_mut(per_task * width).enumerate(), |(task, slots)| {
                for (offset, row) in slots.chunks_mut(width).enumerate() {
                    row.fill(MaybeUninit::new(0.0));
                    // SAFETY: all of it was just written.
                    let row = unsafe { row.assume_init_mut() };
                    self.vectorize(
                        #[inline(always)]
                        || fill(task * per_task + offset, row),
                    );
                }
            });
        };
        // SAFETY: the rows cover it.
        unsafe { written([count, width], write) }
    }

    /// Returns `N` statistics for each row of a matrix of this size. `summarize` should be
    /// `#[inline(always)]`.
    pub(super) fn summaries<const N: usize>(
        self,
        (count, width): (usize, usize),
        summarize: impl Fn(usize) -> [f32; N] + Sync,
    ) -> Tensor {
        let per_task = FLOATS_PER_TASK.div_ceil(width);
        let mut stats = vec![[0.0; N]; count];
        in_parallel(stats.chunks_mut(per_task).enumerate(), |(task, stats)| {
            for (offset, stats) in stats.iter_mut().enumerate() {
                *stats = self.vectorize(
                    #[inline(always)]
                    || summarize(task * per_task + offset),
                );
            }
        });
        Tensor::from_slice(stats.as_flattened()).view([-1, N as i64])
    }
}

/// Returns a new matrix that is written in blocks of these heights and widths. `write` gets each
/// uninitialised block, and returns it written.
pub(super) fn blocks(
    heights: &[usize],
    widths: &[usize],
    write: impl Fn([usize; 2], Unwritten) -> ArrayViewMut2<f32> + Sync,
) -> Tensor {
    let shape = [heights.iter().sum(), widths.iter().sum()];
    let write_all = |slots: &mut [MaybeUninit<f32>]| {
        let whole = ArrayViewMut2::from_shape(shape, slots).expect("as many slots");
        let blocks = cut(whole, Axis(0), heights).enumerate().flat_map(|(down, band)| {
            cut(band, Axis(1), widths)
                .enumerate()
                .map(move |(across, block)| ([down, across], block))
        });
        in_parallel(Vec::from_iter(blocks).into_iter(), |(place, block)| {
            let given = (block.as_ptr().cast(), block.dim());
            let block = write(place, block);
            assert!((block.as_ptr(), block.dim()) == given);
        });
    };
    // SAFETY: the blocks cover it, and each came back whole as floats.
    unsafe { written(shape, write_all) }
}

pub(super) fn zeroed(mut block: Unwritten) -> ArrayViewMut2<f32> {
    for row in block.rows_mut() {
        row.into_slice().expect("a block's rows are contiguous").fill(MaybeUninit::new(0.0));
    }
    // SAFETY: all of it was just written.
    unsafe { block.assume_init() }
}

fn cut<'a, T>(
    whole: ArrayViewMut2<'a, T>,
    axis: Axis,
    sizes: &[usize],
) -> impl Iterator<Item = ArrayViewMut2<'a, T>> {
    sizes.iter().scan(Some(whole), move |rest, &size| {
        let (part, after) = rest.take()?.split_at(axis, size);
        *rest = Some(after);
        Some(part)
    })
}

/// Returns where each of these parts begins, if they lie end to end.
fn starts(sizes: &[usize]) -> Vec<usize> {
    sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size))).collect()
}
