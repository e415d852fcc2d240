//! The ways in which the CPU's products read a weight matrix.

use std::any::Any;
use std::rc::Rc;

use ndarray::ArrayView2;
use tch::{Device, Kind, Tensor};

use super::Simd;
use super::dot::{self, Dot, with_dot};
use super::readers::prefetch;
use super::vectors::{LANES, Lanes, Vectors, each, with_vectors};
use crate::ffi::{in_parallel, values_mut};

/// A [`Reader`] decodes this many weights at a time.
pub const CHUNK: usize = 4 * LANES;

/// Four rows of a matrix, each with one running sum for each lane.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Tile {
    pub sums: [Lanes; 4],
    pub rows: [usize; 4],
}

/// A matrix in any layout.
pub trait Weights: Sync {
    /// Writes a run of one row as floats. A run never crosses the row's end.
    fn unpack(&self, row: usize, column: usize, out: &mut [f32]);

    /// Writes four rows in the lines of a [`Dot`], `stride` lines apart, if the layout can be decoded
    /// in registers. It returns whether it could.
    fn pack(&self, _rows: &[usize; 4], _out: &mut [Lanes], _stride: usize, _in_bf16: bool) -> bool {
        false
    }

    /// Adds the product of `input` with each row of each tile to its sums, if the layout can be decoded in
    /// registers. It returns whether it could. `input` is in the lines of a [`Dot`].
    fn add_products(&self, _tiles: &mut [Tile], _input: &[Lanes], _in_bf16: bool) -> bool {
        false
    }
}

/// A matrix that keeps alive the weight that it reads, so that it can be used again and again.
pub struct OwnedWeights {
    // This field borrows from the next one, and is dropped before it.
    weights: Box<dyn Weights>,
    _owner: Box<dyn Any>,
}

impl OwnedWeights {
    pub fn new<T: ?Sized + 'static>(
        owner: Rc<T>,
        view: impl FnOnce(&T) -> Option<Box<dyn Weights + '_>>,
    ) -> Option<OwnedWeights> {
        // SAFETY: an `Rc` does not move its value, and this one outlives the view.
        let weights = view(unsafe { &*Rc::as_ptr(&owner) })?;
        Some(OwnedWeights { weights, _owner: Box::new(owner) })
    }

    pub fn get(&self) -> &dyn Weights {
        &*self.weights
    }
}

/// A matrix of f32 whose rows start `stride` elements apart.
struct Floats<'a> {
    simd: Simd,
    values: &'a [f32],
    stride: usize,
    width: usize,
}

impl Weights for Floats<'_> {
    fn unpack(&self, row: usize, column: usize, out: &mut [f32]) {
        let first = row * self.stride + column;
        for at in (0..out.len()).step_by(LANES) {
            prefetch(self.values, first + ROWS_AHEAD * self.stride + at);
        }
        out.copy_from_slice(&self.values[first..][..out.len()]);
    }

    fn add_products(&self, tiles: &mut [Tile], input: &[Lanes], in_bf16: bool) -> bool {
        let is_whole = self.width.is_multiple_of(LANES);
        if is_whole {
            with_dot!(self.simd, in_bf16, |dot| self.add_products_by(dot, tiles, input));
        }
        is_whole
    }

    fn pack(&self, rows: &[usize; 4], out: &mut [Lanes], stride: usize, in_bf16: bool) -> bool {
        let is_whole = self.width.is_multiple_of(LANES);
        if is_whole {
            with_dot!(self.simd, in_bf16, |dot| self.pack_by(dot, rows, out, stride));
        }
        is_whole
    }
}

impl Floats<'_> {
    fn pack_by<D: Dot>(&self, dot: D, rows: &[usize; 4], out: &mut [Lanes], stride: usize) {
        dot.enable(
            #[inline(always)]
            || {
                for (row, out) in rows.iter().zip(out.chunks_mut(stride)) {
                    let values =
                        self.values[row * self.stride..][..self.width].as_chunks::<LANES>().0;
                    for (line, out) in
                        out[..values.len().div_ceil(D::VECTORS)].iter_mut().enumerate()
                    {
                        prefetch(values, line * D::VECTORS + VECTORS_AHEAD);
                        *out = dot.vectors().store(dot.load(values, line));
                    }
                }
            },
        )
    }

    fn add_products_by<D: Dot>(&self, dot: D, tiles: &mut [Tile], input: &[Lanes]) {
        let vectors = dot.vectors();
        dot.enable(
            #[inline(always)]
            || {
                for Tile { sums, rows } in tiles {
                    let rows = each!(|at| self.values[rows[at] * self.stride..][..self.width]
                        .as_chunks::<LANES>()
                        .0);
                    let mut own = each!(|at| vectors.load(&sums[at]));
                    for (index, input) in input.iter().enumerate() {
                        own = each!(|at| {
                            (0..D::VECTORS).for_each(|line| {
                                prefetch(rows[at], index * D::VECTORS + line + VECTORS_AHEAD)
                            });
                            dot.add_products(
                                dot.load(rows[at], index),
                                vectors.load(input),
                                own[at],
                            )
                        });
                    }
                    *sums = each!(|at| vectors.store(own[at]));
                }
            },
        )
    }
}

/// A matrix of any width, whose function writes the run that starts at a flat index.
struct Runs<F> {
    simd: Simd,
    width: usize,
    unpack: F,
}

impl<F: Fn(usize, &mut [f32]) + Sync> Weights for Runs<F> {
    fn unpack(&self, row: usize, column: usize, out: &mut [f32]) {
        self.simd.vectorize(
            #[inline(always)]
            || (self.unpack)(row * self.width + column, out),
        )
    }
}

/// Decodes a matrix whose rows are whole chunks straight into registers.
pub trait Reader: Sync + Copy {
    /// This is what the reader works out once for a row.
    type Row: Copy;

    fn row(&self, row: usize) -> Self::Row;

    /// Returns the weights of a row's chunk, and prefetches the codes that lie `ahead` chunks later.
    fn read<V: Vectors>(
        &self,
        vectors: V,
        row: Self::Row,
        chunk: usize,
        ahead: usize,
    ) -> [V::Floats; 4];

    /// Does what [`Self::read`] does, and returns the weights as the lines of `dot`.
    #[inline(always)]
    fn lines<D: Dot>(
        &self,
        dot: D,
        row: Self::Row,
        chunk: usize,
        ahead: usize,
    ) -> [dot::Floats<D>; 4] {
        dot.lines(self.read(dot.vectors(), row, chunk, ahead))
    }
}

struct Chunks<R> {
    simd: Simd,
    per_row: usize,
    reader: R,
}

/// A product with many tokens reads short runs, row after row, and those are fetched from memory this
/// many rows early.
const ROWS_AHEAD: usize = 8;
/// A product with one token reads row after row whole, and fetches them this many chunks or vectors early.
const CHUNKS_AHEAD: usize = 64;
const VECTORS_AHEAD: usize = 32;

impl<R: Reader> Weights for Chunks<R> {
    fn unpack(&self, row: usize, column: usize, out: &mut [f32]) {
        let ahead = ROWS_AHEAD * self.per_row;
        with_vectors!(self.simd, |vectors| {
            let (reader, row) = (self.reader, self.reader.row(row));
            macro_rules! read {
                ($chunk:expr) => {{
                    let weights = reader.read(vectors, row, $chunk, ahead);
                    each!(|at| vectors.store(weights[at]))
                }};
            }
            let (head, rest) =
                out.split_at_mut(out.len().min(column.next_multiple_of(CHUNK) - column));
            let (whole, tail) = rest.split_at_mut(rest.len() / CHUNK * CHUNK);
            let (whole, first) =
                (whole.as_chunks_mut().0.as_chunks_mut().0, column.div_ceil(CHUNK));
            for (chunk, out) in (first..).zip(&mut *whole) {
                *out = read!(chunk);
            }
            for (out, chunk, skipped) in
                [(head, column / CHUNK, column % CHUNK), (tail, first + whole.len(), 0)]
            {
                if !out.is_empty() {
                    out.copy_from_slice(&read!(chunk).as_flattened()[skipped..][..out.len()]);
                }
            }
        })
    }

    fn add_products(&self, tiles: &mut [Tile], input: &[Lanes], in_bf16: bool) -> bool {
        with_dot!(self.simd, in_bf16, |dot| add_products(dot, self.reader, tiles, input));
        true
    }

    fn pack(&self, rows: &[usize; 4], out: &mut [Lanes], stride: usize, in_bf16: bool) -> bool {
        with_dot!(self.simd, in_bf16, |dot| self.pack_by(dot, rows, out, stride));
        true
    }
}

impl<R: Reader> Chunks<R> {
    fn pack_by<D: Dot>(&self, dot: D, rows: &[usize; 4], out: &mut [Lanes], stride: usize) {
        let (&Chunks { reader, per_row, .. }, vectors) = (self, dot.vectors());
        dot.enable(
            #[inline(always)]
            move || {
                for (&row, out) in rows.iter().zip(out.chunks_mut(stride)) {
                    let row = reader.row(row);
                    for (chunk, out) in
                        out.chunks_exact_mut(4 / D::VECTORS).take(per_row).enumerate()
                    {
                        // The next tile's row is fetched, and arrives while this one is multiplied.
                        let lines = reader.lines(dot, row, chunk, per_row);
                        for (out, line) in out.iter_mut().zip(lines) {
                            *out = vectors.store(line);
                        }
                    }
                }
            },
        )
    }
}

fn add_products<D: Dot>(dot: D, reader: impl Reader, tiles: &mut [Tile], input: &[Lanes]) {
    let vectors = dot.vectors();
    dot.enable(
        #[inline(always)]
        move || {
            for Tile { sums, rows } in tiles {
                let rows = each!(|at| reader.row(rows[at]));
                let mut own = each!(|at| vectors.load(&sums[at]));
                for (chunk, input) in input.chunks_exact(4 / D::VECTORS).enumerate() {
                    own = each!(|at| {
                        let (lines, mut sum) =
                            (reader.lines(dot, rows[at], chunk, CHUNKS_AHEAD), own[at]);
                        for line in 0..4 / D::VECTORS {
                            sum = dot.add_products(lines[line], vectors.load(&input[line]), sum);
                        }
                        sum
                    });
                }
                *sums = each!(|at| vectors.store(own[at]));
            }
        },
    )
}

impl Simd {
    /// Returns the whole matrix of this size, as floats of `kind`.
    pub fn dequantize(
        self,
        weights: &dyn Weights,
        shape @ (rows, width): (usize, usize),
        kind: Kind,
    ) -> Tensor {
        let Some(bf16) = self.in_bf16().filter(|_| kind == Kind::BFloat16) else {
            return self.rows(shape, |row, out| weights.unpack(row, 0, out)).to_kind(kind);
        };
        let mut all = Tensor::empty([rows as i64, width as i64], (kind, Device::Cpu));
        let per_task = super::FLOATS_PER_TASK.div_ceil(width);
        // SAFETY: the tensor is new.
        let tasks = unsafe { values_mut::<i16>(&mut all) }.chunks_mut(per_task * width);
        in_parallel(tasks.enumerate(), |(task, rows)| {
            let mut floats = vec![0.0; width];
            for (row, out) in (task * per_task..).zip(rows.chunks_mut(width)) {
                weights.unpack(row, 0, &mut floats);
                bf16.round(&floats, out);
            }
        });
        all
    }

    /// Returns a matrix of f32 whose rows are contiguous.
    pub(in crate::kernels) fn in_place<'a>(
        self,
        matrix: ArrayView2<'a, f32>,
    ) -> Box<dyn Weights + 'a> {
        let ((rows, width), stride) = (matrix.dim(), matrix.strides()[0] as usize);
        assert!(matrix.row(0).is_standard_layout());
        // SAFETY: the view is of one tensor that nothing writes to, and this spans from its first element
        // to its last.
        let values =
            unsafe { std::slice::from_raw_parts(matrix.as_ptr(), (rows - 1) * stride + width) };
        Box::new(Floats { simd: self, values, stride, width })
    }

    /// Returns the matrix whose runs `unpack` writes, given their flat index. It should be
    /// `#[inline(always)]`.
    pub(in crate::kernels) fn by_runs<'a>(
        self,
        width: usize,
        unpack: impl Fn(usize, &mut [f32]) + Sync + 'a,
    ) -> Box<dyn Weights + 'a> {
        Box::new(Runs { simd: self, width, unpack })
    }

    /// Returns the matrix that `reader` decodes, whose `width` must be a multiple of [`CHUNK`].
    pub(in crate::kernels) fn by_chunks<'a>(
        self,
        width: usize,
        reader: impl Reader + 'a,
    ) -> Box<dyn Weights + 'a> {
        assert!(width.is_multiple_of(CHUNK));
        Box::new(Chunks { simd: self, per_row: width / CHUNK, reader })
    }
}
