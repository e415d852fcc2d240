//! The matrix-vector product of generation, which has one token for each sequence.
//!
//! Each output is sixteen running sums along its row, which are added up at the end. That order does
//! not depend on the number of tokens, so no sequence changes a bit of another's result.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ops::Range;

use tch::Tensor;

use super::dot::{Dot, with_dot};
use super::readers::prefetch_address;
use super::vectors::{LANES, Lanes, Vectors, each};
use super::weights::Tile;
use super::{Simd, Sum, Term};
use crate::ffi::{in_parallel, written};

/// Less work than this, in multiplications, is done before a second thread could start on it.
const MIN_WORK_PER_THREAD: usize = 12_000;
/// Each task packs the inputs anew, so it takes at least this many weights for each token, unless that
/// leaves a thread idle.
const WEIGHTS_PER_TOKEN: usize = 100_000;

/// This many tiles fill a cache line of each of their outputs, and are computed together.
const TILES_AT_ONCE: usize = LANES;

/// A vector that fills one cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line(Lanes);

/// Returns this many lines, with whatever they held.
fn resized(lines: &mut Vec<Line>, count: usize) -> &mut [Lanes] {
    lines.resize(count.max(lines.len()), Line([0.0; LANES]));
    // SAFETY: a line is exactly its lanes.
    unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), count) }
}

/// What a thread needs for its part of a sum.
#[derive(Default)]
struct Scratch {
    /// These are the inputs, and the four rows of a tile, in the lines of a [`Dot`].
    inputs: Vec<Line>,
    rows: Vec<Line>,
    /// This is one row of one term, as floats.
    floats: Vec<Line>,
    tiles: Vec<Tile>,
    /// These are each token's four outputs, for one tile after another.
    totals: Vec<[f32; 4]>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The result, whose columns the tasks share out.
struct Out {
    slots: *mut MaybeUninit<f32>,
    width: usize,
}

// SAFETY: each slot is written by one task alone.
unsafe impl Sync for Out {}

impl Simd {
    /// Does what [`Self::multiply`] does, for few tokens and terms that are all transposed. With
    /// `in_bf16`, a processor that can rounds the operands to that dtype.
    pub fn multiply_vectors(self, sums: &[Sum], scale: f32, in_bf16: bool) -> Tensor {
        with_dot!(self, in_bf16, |dot| multiply(dot, sums, scale))
    }
}

fn multiply<D: Dot>(dot: D, sums: &[Sum], scale: f32) -> Tensor {
    assert!(sums.iter().flat_map(|sum| &sum.terms).all(|term| term.is_transposed));
    let (tokens, depth) = sums[0].terms[0].left.dim();
    let width: usize = sums.iter().map(|sum| sum.columns).sum();
    let tiles: usize = sums.iter().map(|sum| sum.columns.div_ceil(4)).sum();
    let threads = (tch::get_num_threads() as usize)
        .min((tokens * width * depth).div_ceil(MIN_WORK_PER_THREAD));
    let per_task = tiles
        .div_ceil(threads * (width * depth / threads / (tokens * WEIGHTS_PER_TOKEN)).clamp(1, 16));
    let write = |slots: &mut [MaybeUninit<f32>]| {
        let out = &Out { slots: slots.as_mut_ptr(), width };
        in_parallel((0..tiles).step_by(per_task), |start| {
            let (mut first_tile, mut first_column) = (0, 0);
            for sum in sums {
                let count = sum.columns.div_ceil(4);
                let [from, to] =
                    [start, start + per_task].map(|at| at.saturating_sub(first_tile).min(count));
                if from < to {
                    let part = Part { dot, sum, tokens, scale, out, first_column };
                    SCRATCH.with_borrow_mut(|scratch| part.write(from..to, scratch));
                }
                (first_tile, first_column) = (first_tile + count, first_column + sum.columns);
            }
        });
    };
    // SAFETY: the tasks cover the tiles, and those cover the columns.
    unsafe { written([tokens, width], write) }
}

/// One sum, and where it goes.
struct Part<'a, 's, D> {
    dot: D,
    sum: &'a Sum<'s>,
    tokens: usize,
    scale: f32,
    out: &'a Out,
    first_column: usize,
}

impl<D: Dot> Part<'_, '_, D> {
    const GROUP: usize = D::Vectors::TOKENS;

    /// Returns the number of lines that a term takes in a row.
    fn lines(term: &Term) -> usize {
        term.left.ncols().div_ceil(LANES * D::VECTORS)
    }

    /// Writes `length` values to every `step`-th line of `out`, and pads the last line with zeros. `read`
    /// writes them as floats.
    fn pack(
        &self,
        length: usize,
        read: impl FnOnce(&mut [f32]),
        floats: &mut Vec<Line>,
        out: &mut [Lanes],
        step: usize,
    ) {
        let values = resized(floats, length.div_ceil(LANES));
        *values.last_mut().expect("a row is not empty") = [0.0; LANES];
        read(&mut values.as_flattened_mut()[..length]);
        self.dot.enable(
            #[inline(always)]
            || {
                for line in 0..values.len().div_ceil(D::VECTORS) {
                    out[line * step] = self.dot.vectors().store(self.dot.load(values, line));
                }
            },
        );
    }

    /// Writes tiles of four outputs. They lie a quarter of the matrix apart, where bit planes keep codes
    /// that share a byte, and where each is its own stream for the processor's prefetcher.
    fn write(
        &self,
        all: Range<usize>,
        Scratch { inputs, rows, floats, tiles, totals }: &mut Scratch,
    ) {
        let Part { dot, sum: Sum { columns, terms }, tokens, .. } = *self;
        let (depth, quarter): (usize, usize) =
            (terms.iter().map(Self::lines).sum(), columns.div_ceil(4));
        // The terms follow one another in a row. This gives each with its first line.
        let placed = || {
            terms
                .iter()
                .scan(0, |end, term| Some((term, std::mem::replace(end, *end + Self::lines(term)))))
        };
        // The lines of the tokens of one group alternate.
        let inputs = resized(inputs, tokens * depth);
        for (first, group) in (0..).step_by(Self::GROUP).zip(inputs.chunks_mut(Self::GROUP * depth))
        {
            let count = group.len() / depth;
            for (within, (term, start)) in
                (0..count).flat_map(|within| placed().map(move |own| (within, own)))
            {
                let row = term.left.row(first + within);
                let read = |out: &mut [f32]| {
                    out.copy_from_slice(
                        row.as_standard_layout().as_slice().expect("it was made so"),
                    )
                };
                self.pack(row.len(), read, floats, &mut group[start * count + within..], count);
            }
        }
        // An odd stride puts the rows into different sets of the cache.
        let buffer = resized(rows, 4 * (depth | 1));
        let mut is_direct = tokens == 1;
        for first in all.clone().step_by(TILES_AT_ONCE) {
            let indices = first..all.end.min(first + TILES_AT_ONCE);
            let rows_of = |tile: usize| each!(|at| (tile + at * quarter).min(columns - 1));
            totals.clear();
            if is_direct {
                tiles.clear();
                tiles.extend(
                    indices
                        .clone()
                        .map(|tile| Tile { sums: [[0.0; LANES]; 4], rows: rows_of(tile) }),
                );
                is_direct = placed().all(|(term, start)| {
                    term.weight.add_products(
                        tiles,
                        &inputs[start..][..Self::lines(term)],
                        D::VECTORS == 2,
                    )
                });
            }
            if is_direct {
                let vectors = dot.vectors();
                dot.enable(
                    #[inline(always)]
                    || {
                        for Tile { sums, .. } in &*tiles {
                            totals.push(vectors.totals(each!(|at| vectors.load(&sums[at]))));
                        }
                    },
                );
            }
            for tile in indices.clone().filter(|_| !is_direct) {
                let (rows, stride) = (rows_of(tile), depth | 1);
                for (term, start) in placed() {
                    if !term.weight.pack(&rows, &mut buffer[start..], stride, D::VECTORS == 2) {
                        for (row, out) in rows.into_iter().zip(buffer[start..].chunks_mut(stride)) {
                            self.pack(
                                term.left.ncols(),
                                |out| term.weight.unpack(row, 0, out),
                                floats,
                                out,
                                1,
                            );
                        }
                    }
                }
                let weights = each!(|at| &buffer[at * stride..][..depth]);
                for group in inputs.chunks(Self::GROUP * depth) {
                    match group.len() / depth {
                        1 => multiply_tile::<D, 1>(dot, weights, group, totals),
                        2 => multiply_tile::<D, 2>(dot, weights, group, totals),
                        3 => multiply_tile::<D, 3>(dot, weights, group, totals),
                        _ => multiply_tile::<D, 4>(dot, weights, group, totals),
                    }
                }
            }
            self.store(indices, totals);
        }
    }

    fn store(&self, tiles: Range<usize>, totals: &[[f32; 4]]) {
        let Part { sum: &Sum { columns, .. }, tokens, scale, .. } = *self;
        for (token, at) in (0..tokens).flat_map(|token| (0..4).map(move |at| (token, at))) {
            let first = tiles.start + at * columns.div_ceil(4);
            let slots =
                self.out.slots.wrapping_add(token * self.out.width + self.first_column + first);
            // The next tiles' slots may be in another core's cache.
            prefetch_address(slots.wrapping_add(2 * TILES_AT_ONCE - 1));
            for (tile, totals) in
                totals.chunks_exact(tokens).take(columns.saturating_sub(first)).enumerate()
            {
                // SAFETY: the token and the column lie inside the result, and in these tiles alone.
                unsafe { (*slots.add(tile)).write(totals[token][at] * scale) };
            }
        }
    }
}

/// Appends the products of four rows with each of `N` tokens, whose lines alternate. It is a function of
/// its own, so that its caller's values take none of the loop's registers.
#[inline(never)]
fn multiply_tile<D: Dot, const N: usize>(
    dot: D,
    rows: [&[Lanes]; 4],
    inputs: &[Lanes],
    out: &mut Vec<[f32; 4]>,
) {
    let (vectors, inputs) = (dot.vectors(), inputs.as_chunks::<N>().0);
    dot.enable(
        #[inline(always)]
        move || {
            let rows = each!(|at| &rows[at][..inputs.len()]);
            let mut sums = [[vectors.splat(0.0); 4]; 4];
            for (index, inputs) in inputs.iter().enumerate() {
                let weights = each!(|at| vectors.load(&rows[at][index]));
                sums = each!(|token| match inputs.get(token) {
                    Some(input) => each!(|at| dot.add_products(
                        weights[at],
                        vectors.load(input),
                        sums[token][at]
                    )),
                    None => sums[token],
                });
            }
            out.extend_from_slice(&each!(|token| vectors.totals(sums[token]))[..N]);
        },
    )
}
