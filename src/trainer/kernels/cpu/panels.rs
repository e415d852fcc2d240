//! Packs the right-hand side of a matrix product in the order that the micro-kernel reads it: panel
//! after panel, each a few columns wide.

use std::cell::RefCell;
use std::mem::take;

use ndarray::{ArrayView2, ArrayViewMut2};

use super::{Simd, Unwritten};

/// Panels are aligned to a cache line, which is this many floats.
const ALIGNMENT: usize = 16;

thread_local! {
    /// These buffers are free for reuse, and are likely to be in this core's cache still.
    static SPARE: RefCell<Vec<(Vec<f32>, Vec<f32>)>> = RefCell::default();
}

pub struct Panels {
    simd: Simd,
    buffer: Vec<f32>,
    /// This holds rows as they are read, before they are spread over the panels.
    runs: Vec<f32>,
    /// One panel starts this many floats after the one before.
    panel_size: usize,
}

impl Drop for Panels {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push((take(&mut self.buffer), take(&mut self.runs))));
    }
}

impl Panels {
    pub fn new(simd: Simd) -> Panels {
        let (buffer, runs) = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        Panels { simd, buffer, runs, panel_size: 0 }
    }

    /// Returns the panels and `run_floats` of scratch space, both with arbitrary content.
    fn reshape(
        &mut self,
        depth: usize,
        columns: usize,
        run_floats: usize,
    ) -> (&mut [f32], &mut [f32]) {
        let width = self.simd.panel_width();
        self.panel_size = depth.next_multiple_of(8) * width;
        let size = self.panel_size * columns.div_ceil(width);
        self.buffer.resize(self.buffer.len().max(size + ALIGNMENT), 0.0);
        self.runs.resize(self.runs.len().max(run_floats), 0.0);
        let start = self.start();
        (&mut self.buffer[start..][..size], &mut self.runs[..run_floats])
    }

    fn start(&self) -> usize {
        self.buffer.as_ptr().align_offset(ALIGNMENT * size_of::<f32>())
    }

    /// Fills the panels row by row. `read` writes the row with the given index.
    pub fn fill(&mut self, depth: usize, columns: usize, read: impl Fn(usize, &mut [f32])) {
        let simd = self.simd;
        let width = self.simd.panel_width();
        let (panels, run) = self.reshape(depth, columns, columns.next_multiple_of(width));
        run[columns..].fill(0.0);
        let panel_size = panels.len() / columns.div_ceil(width);
        simd.vectorize(
            #[inline(always)]
            || {
                for row in 0..depth {
                    read(row, &mut run[..columns]);
                    for (at, part) in run.as_chunks::<16>().0.iter().enumerate() {
                        let (panel, within) = if simd.is_wide { (at / 2, at % 2) } else { (at, 0) };
                        panels[panel * panel_size + row * width + within * 16..][..16]
                            .copy_from_slice(part);
                    }
                }
            },
        );
    }

    /// Fills the panels column by column. `read` writes the column with the given index.
    pub fn fill_by_columns(
        &mut self,
        depth: usize,
        columns: usize,
        read: impl Fn(usize, &mut [f32]),
    ) {
        let simd = self.simd;
        let width = self.simd.panel_width();
        let padded = depth.next_multiple_of(8);
        let (panels, runs) = self.reshape(depth, columns, 8 * padded);
        simd.vectorize(
            #[inline(always)]
            || {
                for first in (0..columns.next_multiple_of(width)).step_by(8) {
                    for (run, column) in runs.chunks_exact_mut(padded).zip(first..) {
                        if column < columns {
                            read(column, &mut run[..depth])
                        } else {
                            run.fill(0.0)
                        }
                    }
                    let eights = runs.as_chunks::<8>().0;
                    let panel = &mut panels[first / width * padded * width..];
                    for (at, rows) in panel.chunks_exact_mut(8 * width).take(padded / 8).enumerate()
                    {
                        let square = simd
                            .transpose(std::array::from_fn(|run| eights[run * (padded / 8) + at]));
                        for (row, values) in square.iter().enumerate() {
                            rows[row * width + first % width..][..8].copy_from_slice(values);
                        }
                    }
                }
            },
        );
    }

    /// Computes `out += left · self`, with as many of the first rows and columns of `self` as
    /// `left` and `out` call for.
    pub fn add_product(&self, left: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
        // SAFETY: the view is exclusive and initialised.
        unsafe { self.simd.multiply_tiles(left, self.contents(), out.raw_view_mut(), true) }
    }

    /// Computes `out = left · self`, with the same rows and columns as [`Self::add_product`].
    pub fn write_product<'a>(
        &self,
        left: ArrayView2<f32>,
        mut out: Unwritten<'a>,
    ) -> ArrayViewMut2<'a, f32> {
        // SAFETY: the view is exclusive, and the tiles write all of it.
        unsafe {
            self.simd.multiply_tiles(left, self.contents(), out.raw_view_mut().cast(), false);
            out.assume_init()
        }
    }

    fn contents(&self) -> (&[f32], usize) {
        (&self.buffer[self.start()..], self.panel_size)
    }
}
