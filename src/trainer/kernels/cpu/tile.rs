//! The GEMM micro-kernel: a tile of six rows by two vectors of sums, held in registers.

use std::arch::x86_64::*;
use std::hint::black_box;

use ndarray::{ArrayView2, Ix2, RawArrayViewMut};

use super::Simd;

/// Twelve sums keep both FMA units busy, and leave AVX2 the registers for their operands.
const ROWS: usize = 6;
const CACHE_LINE: usize = 16;

/// The addresses of a tile's operands. Steps count floats.
#[derive(Clone, Copy)]
struct Tile<'a> {
    left: *const f32,
    left_steps: [isize; 2],
    panel: &'a [f32],
    out: *mut f32,
    out_step: isize,
    /// If this is false, `out` is only written, and may hold anything before.
    adds: bool,
}

macro_rules! tiles {
    (
        $module:ident, $features:literal, $lanes:literal,
        $splat:ident, $load:ident, $store:ident, $fma:ident, $add:ident
    ) => {
        mod $module {
            use super::*;

            /// # Safety
            /// `left` must span `HEIGHT` rows as deep as the panel, and `out` as many rows of two
            /// vectors.
            #[target_feature(enable = $features)]
            unsafe fn add<const HEIGHT: usize>(
                Tile { mut left, left_steps, panel, out, out_step, adds }: Tile,
            ) {
                let place = |row: usize, half: usize| {
                    out.wrapping_offset(row as isize * out_step).wrapping_add(half * $lanes)
                };
                for row in 0..HEIGHT {
                    _mm_prefetch::<_MM_HINT_T0>(place(row, 0).cast());
                    _mm_prefetch::<_MM_HINT_T0>(place(row, 1).cast());
                }
                let mut sums = [[$splat(0.0); 2]; HEIGHT];
                // SAFETY: the caller vouches for `left` and `out`, and each chunk of the panel
                // holds two vectors.
                unsafe {
                    for pair in panel.as_chunks::<{ 2 * $lanes }>().0 {
                        let right = [$load(pair.as_ptr()), $load(pair.as_ptr().add($lanes))];
                        for (row, sums) in sums.iter_mut().enumerate() {
                            let factor = $splat(*left.offset(row as isize * left_steps[0]));
                            *sums =
                                [$fma(factor, right[0], sums[0]), $fma(factor, right[1], sums[1])];
                        }
                        left = left.wrapping_offset(left_steps[1]);
                    }
                    for (row, sums) in sums.into_iter().enumerate() {
                        for (half, sum) in sums.into_iter().enumerate() {
                            $store(
                                place(row, half),
                                if adds { $add($load(place(row, half)), sum) } else { sum },
                            );
                        }
                    }
                }
            }

            /// The micro-kernel for a tile of `n` rows is at index `n − 1`.
            pub(super) const ADD: [unsafe fn(Tile); ROWS] =
                [add::<1>, add::<2>, add::<3>, add::<4>, add::<5>, add::<6>];

            #[target_feature(enable = $features)]
            pub(super) fn spin(rounds: usize) {
                let mut sums = black_box([$splat(1.0); 2 * ROWS]);
                let factor = black_box($splat(0.5));
                for _ in 0..rounds {
                    for sum in &mut sums {
                        *sum = $fma(*sum, factor, factor);
                    }
                }
                black_box(sums);
            }
        }
    };
}

tiles!(
    narrow,
    "avx2,fma",
    8,
    _mm256_set1_ps,
    _mm256_loadu_ps,
    _mm256_storeu_ps,
    _mm256_fmadd_ps,
    _mm256_add_ps
);
tiles!(
    wide,
    "avx512f",
    16,
    _mm512_set1_ps,
    _mm512_loadu_ps,
    _mm512_storeu_ps,
    _mm512_fmadd_ps,
    _mm512_add_ps
);

impl Simd {
    /// Returns the number of columns in one panel.
    pub(super) fn panel_width(self) -> usize {
        if self.is_wide { 32 } else { 16 }
    }

    /// Adds or writes `left · right` to `out`. `right` is a row of panels, `panel_size` floats
    /// apart.
    ///
    /// # Safety
    /// `out` must be the caller's alone, and initialised if it is added to.
    pub(super) unsafe fn multiply_tiles(
        self,
        left: ArrayView2<f32>,
        (right, panel_size): (&[f32], usize),
        mut out: RawArrayViewMut<f32, Ix2>,
        adds: bool,
    ) {
        let (height, depth) = left.dim();
        let columns = out.ncols();
        let width = self.panel_width();
        assert!(out.nrows() == height && (out.strides()[1] == 1 || columns == 1));
        let adders = if self.is_wide { wide::ADD } else { narrow::ADD };
        let left_steps = [left.strides()[0], left.strides()[1]];
        let out_step = out.strides()[0];
        let panels = columns.div_ceil(width);
        let lines_per_panel = depth.div_ceil(CACHE_LINE * panels);
        for top in (0..height).step_by(ROWS) {
            let rows = ROWS.min(height - top);
            let left = left.as_ptr().wrapping_offset(top as isize * left_steps[0]);
            for index in 0..panels {
                // The next rows are too short for the processor to see them coming.
                if left_steps[1] == 1 {
                    prefetch(
                        left.wrapping_add(index * lines_per_panel * CACHE_LINE),
                        left_steps[0],
                        lines_per_panel,
                    );
                }
                let panel = &right[index * panel_size..][..depth * width];
                let first = index * width;
                let out =
                    out.as_mut_ptr().wrapping_offset(top as isize * out_step).wrapping_add(first);
                let tile = Tile { left, left_steps, panel, out, out_step, adds };
                if first + width <= columns {
                    // SAFETY: `self` proves the features, and these rows and columns lie inside the
                    // two views.
                    unsafe { adders[rows - 1](tile) };
                    continue;
                }
                let mut edge = [[0.0; 32]; ROWS];
                // SAFETY: `edge` has room for the widest tile, and only the columns that `out` has
                // are copied from it.
                unsafe {
                    adders[rows - 1](Tile { out: edge.as_mut_ptr().cast(), out_step: 32, ..tile });
                    for (row, sums) in edge[..rows].iter().enumerate() {
                        for (column, &sum) in sums[..columns - first].iter().enumerate() {
                            let slot = out.offset(row as isize * out_step).add(column);
                            slot.write(if adds { *slot + sum } else { sum });
                        }
                    }
                }
            }
        }
    }

    /// Runs multiply-adds that touch no memory, and gives their number of operations.
    pub fn spin(self, rounds: usize) -> f64 {
        // SAFETY: `self` proves the features.
        unsafe { if self.is_wide { wide::spin(rounds) } else { narrow::spin(rounds) } };
        (rounds * 2 * ROWS * self.panel_width()) as f64
    }
}

/// Prefetches the six rows that follow the six that begin at `rows`.
#[inline(always)]
fn prefetch(rows: *const f32, step: isize, lines: usize) {
    for row in ROWS..2 * ROWS {
        for line in 0..lines {
            let address = rows.wrapping_offset(row as isize * step).wrapping_add(line * CACHE_LINE);
            // SAFETY: every x86-64 processor has it, and it faults on no address.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
        }
    }
}
