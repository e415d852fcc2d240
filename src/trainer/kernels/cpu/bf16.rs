//! Matrix products with AVX-512 BF16, which multiplies two pairs of bf16 in each lane and adds both
//! products to a float32 sum. Each operand is rounded as it is packed into such pairs, the left one a tile at a time.

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::mem::take;
use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, Axis, Ix2, RawArrayViewMut};

use super::readers::prefetch;
use super::vectors::LANES;
use super::{Simd, Unwritten};

/// A tile has this many rows of two vectors, which leaves eight registers for the operands.
pub const ROWS: usize = 12;
const PANEL: usize = 2 * LANES;
/// A vector of pairs holds this many values.
const PAIRED: usize = 2 * LANES;

/// Sixteen pairs of bf16.
type Pairs = __m512i;

thread_local! {
    /// These buffers are free for reuse.
    static SPARE: RefCell<Vec<Vec<Pairs>>> = RefCell::default();
}

/// Scratch memory with arbitrary content.
struct Buffer(Vec<Pairs>);

impl Buffer {
    fn new() -> Buffer {
        Buffer(SPARE.with_borrow_mut(Vec::pop).unwrap_or_default())
    }

    fn resized(&mut self, length: usize) -> &mut [Pairs] {
        // SAFETY: any bits are a vector.
        self.0.resize(self.0.len().max(length), unsafe { std::mem::zeroed() });
        &mut self.0[..length]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(take(&mut self.0)));
    }
}

/// A value of this type proves that the processor has AVX-512 BF16.
#[derive(Clone, Copy)]
pub struct Bf16(());

impl Simd {
    pub fn in_bf16(self) -> Option<Bf16> {
        self.bf16().map(|_| Bf16(()))
    }
}

/// Compiles each function for the features that [`Bf16`] proves.
macro_rules! with_features {
    ($($function:item)*) => {$(
        #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
        $function
    )*};
}

with_features! {
    /// Returns up to sixteen values from `first` on, and zeros after the end.
    #[inline]
    fn load(values: &[f32], first: usize) -> __m512 {
        let count = values.len().saturating_sub(first);
        let address = values.as_ptr().wrapping_add(first);
        // A masked load from an address that is not mapped takes hundreds of cycles.
        if count == 0 {
            return _mm512_setzero_ps();
        }
        // SAFETY: only lanes that lie inside `values` are read.
        unsafe {
            if count >= LANES { _mm512_loadu_ps(address) } else { _mm512_maskz_loadu_ps(mask(count), address) }
        }
    }

    #[inline]
    fn round(low: __m512, high: __m512) -> Pairs {
        // SAFETY: both types are 64 plain bytes.
        unsafe { std::mem::transmute(_mm512_cvtne2ps_pbh(high, low)) }
    }

    /// Pairs each value with its neighbour, for 32 values from `first` on.
    #[inline]
    fn pair_along(values: &[f32], first: usize) -> Pairs {
        round(load(values, first), load(values, first + LANES))
    }

    /// Pairs each value of `even` with that of `odd`, for 16 values from `first` on.
    #[inline]
    fn pair_across(even: &[f32], odd: &[f32], first: usize) -> Pairs {
        let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let partners = _mm512_slli_epi32::<16>(_mm512_add_epi32(lanes, _mm512_set1_epi32(16)));
        _mm512_permutexvar_epi16(_mm512_or_si512(lanes, partners), round(load(even, first), load(odd, first)))
    }

    #[inline]
    fn transpose(mut square: [Pairs; LANES]) -> [Pairs; LANES] {
        // Four perfect shuffles of the rows move each bit of a row's index into the column's.
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
        for _ in 0..4 {
            let before = square;
            for row in 0..LANES / 2 {
                square[2 * row] = _mm512_permutex2var_epi32(before[row], low, before[row + 8]);
                square[2 * row + 1] = _mm512_permutex2var_epi32(before[row], high, before[row + 8]);
            }
        }
        square
    }

    /// Packs up to [`ROWS`] rows of a matrix that has contiguous rows or columns.
    fn pack_tile(tile: ArrayView2<f32>, out: &mut [Pairs]) {
        let out = out.as_chunks_mut::<ROWS>().0;
        if tile.row(0).is_standard_layout() {
            for (row, values) in tile.rows().into_iter().enumerate() {
                let values = values.to_slice().expect("as the first");
                for (at, out) in out.iter_mut().enumerate() {
                    out[row] = pair_along(values, at * PAIRED);
                }
            }
            return;
        }
        assert!(tile.column(0).is_standard_layout());
        let column = |at: usize| match at < tile.ncols() {
            // SAFETY: the column is contiguous, and lies inside the view.
            true => unsafe {
                std::slice::from_raw_parts(tile.as_ptr().offset(at as isize * tile.strides()[1]), tile.nrows())
            },
            false => &[],
        };
        for (at, out) in out.iter_mut().enumerate() {
            let mut square = [_mm512_setzero_si512(); LANES];
            for (pair, slot) in square.iter_mut().enumerate() {
                let even = at * PAIRED + 2 * pair;
                for ahead in (even + 2 * PAIRED..tile.ncols()).take(2) {
                    prefetch(column(ahead), ROWS - 1);
                }
                *slot = pair_across(column(even), column(even + 1), 0);
            }
            out.copy_from_slice(&transpose(square)[..ROWS]);
        }
    }

    /// Rounds a run of values, whose length may be odd, to the bits of bf16.
    fn round_run(values: &[f32], out: &mut [i16]) {
        for (at, out) in out.chunks_mut(PAIRED).enumerate() {
            let written = u32::MAX >> (PAIRED - out.len());
            // SAFETY: only lanes that lie inside `out` are written.
            unsafe { _mm512_mask_storeu_epi16(out.as_mut_ptr(), written, pair_along(values, at * PAIRED)) };
        }
    }

    fn fill_by_rows(panels: &mut Panels, first_pair: usize, depth: usize, read: &dyn Fn(usize, &mut [f32])) {
        let Panels { buffer, runs, columns, pairs, .. } = panels;
        let (even, odd) = floats(runs, 2 * columns.next_multiple_of(LANES)).split_at_mut(columns.next_multiple_of(LANES));
        let (even, odd) = (&mut even[..*columns], &mut odd[..*columns]);
        for pair in 0..depth.div_ceil(2) {
            read(2 * pair, even);
            if 2 * pair + 1 < depth { read(2 * pair + 1, odd) } else { odd.fill(0.0) }
            for at in 0..columns.div_ceil(LANES) {
                buffer.0[(at / 2 * *pairs + first_pair + pair) * 2 + at % 2] = pair_across(even, odd, at * LANES);
            }
        }
    }

    fn fill_by_columns(panels: &mut Panels, first_pair: usize, depth: usize, read: &dyn Fn(usize, &mut [f32])) {
        let Panels { buffer, runs, columns, pairs, .. } = panels;
        let run = floats(runs, depth);
        let mut squares = Buffer::new();
        let squares = squares.resized(depth.div_ceil(PAIRED) * LANES).as_chunks_mut::<LANES>().0;
        for at in 0..columns.div_ceil(LANES) {
            for within in 0..LANES {
                let column = at * LANES + within;
                if column < *columns { read(column, run) } else { run.fill(0.0) }
                for (index, square) in squares.iter_mut().enumerate() {
                    square[within] = pair_along(run, index * PAIRED);
                }
            }
            let rows = &mut buffer.0.as_chunks_mut::<2>().0[at / 2 * *pairs + first_pair..][..depth.div_ceil(2)];
            for (rows, square) in rows.chunks_mut(LANES).zip(&*squares) {
                for (row, pairs) in rows.iter_mut().zip(transpose(*square)) {
                    row[at % 2] = pairs;
                }
            }
        }
    }

    /// The micro-kernel, which computes `HEIGHT` rows of `WIDTH` vectors in registers.
    ///
    /// # Safety
    /// `tile.out` must span that many rows of `tile.columns`, and be initialised if it is added to.
    unsafe fn multiply_tile<const HEIGHT: usize, const WIDTH: usize>(tile: &Tile) {
        let place = |row: usize, part: usize| tile.out.wrapping_offset(row as isize * tile.out_step).wrapping_add(part * LANES);
        for row in 0..HEIGHT {
            for part in 0..WIDTH {
                _mm_prefetch::<_MM_HINT_T0>(place(row, part).cast());
            }
        }
        let mut sums = [[_mm512_setzero_ps(); WIDTH]; HEIGHT];
        let (mut panel, mut packed) = (tile.panel, tile.packed);
        for left in tile.lefts {
            let (own, factors);
            (own, panel) = panel.split_at(left.ncols().div_ceil(2));
            (factors, packed) = packed.split_at(left.ncols().div_ceil(PAIRED));
            let (mut next, row_step) = (left.as_ptr(), left.strides()[0]);
            for (factors, rights) in factors.iter().zip(own.chunks(LANES)) {
                for row in tile.prefetched.clone() {
                    let address = next.wrapping_offset(row as isize * row_step);
                    _mm_prefetch::<_MM_HINT_T1>(address.cast());
                    _mm_prefetch::<_MM_HINT_T1>(address.wrapping_add(LANES).cast());
                }
                next = next.wrapping_add(PAIRED);
                let factors: *const i32 = factors.as_ptr().cast();
                for (pair, right) in rights.iter().enumerate() {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: each of the `ROWS` vectors has a pair for each of `rights`, and both
                        // vector types are 64 plain bytes.
                        unsafe {
                            let factor = _mm512_set1_epi32(*factors.add(row * LANES + pair));
                            let factor = std::mem::transmute::<Pairs, __m512bh>(factor);
                            for (sum, right) in sums.iter_mut().zip(right) {
                                *sum = _mm512_dpbf16_ps(*sum, factor, std::mem::transmute::<Pairs, __m512bh>(*right));
                            }
                        }
                    }
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            for (part, sum) in sums.into_iter().enumerate() {
                let (slot, inside) = (place(row, part), mask(tile.columns - part * LANES));
                // SAFETY: the mask keeps to the columns that the caller vouches for.
                unsafe {
                    let sum = if tile.adds { _mm512_add_ps(sum, _mm512_maskz_loadu_ps(inside, slot)) } else { sum };
                    _mm512_mask_storeu_ps(slot, inside, sum);
                }
            }
        }
    }

    fn spin(rounds: usize) {
        let mut sums = std::hint::black_box([_mm512_setzero_ps(); 2 * ROWS]);
        let factor = std::hint::black_box(_mm512_cvtne2ps_pbh(sums[0], sums[0]));
        for _ in 0..rounds {
            for sum in &mut sums {
                *sum = _mm512_dpbf16_ps(*sum, factor, factor);
            }
        }
        std::hint::black_box(sums);
    }
}

/// Selects the first `count` lanes.
#[inline(always)]
fn mask(count: usize) -> u16 {
    ((1_u32 << count.min(LANES)) - 1) as u16
}

fn floats(buffer: &mut Buffer, length: usize) -> &mut [f32] {
    let vectors = buffer.resized(length.div_ceil(LANES));
    // SAFETY: each vector is sixteen floats of arbitrary value.
    unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), length) }
}

/// The right side of a product: panel after panel, each with two vectors for each pair of rows.
pub struct Panels {
    buffer: Buffer,
    runs: Buffer,
    columns: usize,
    pairs: usize,
    filled_pairs: usize,
}

struct Tile<'a, 'l> {
    lefts: &'a [ArrayView2<'l, f32>],
    /// These are the tile's rows of each left side, with one vector of each row after another.
    packed: &'a [[Pairs; ROWS]],
    /// These later rows of the left sides are fetched meanwhile.
    prefetched: Range<usize>,
    panel: &'a [[Pairs; 2]],
    out: *mut f32,
    out_step: isize,
    columns: usize,
    adds: bool,
}

impl Bf16 {
    /// Rounds `values` to the bits of bf16.
    pub fn round(self, values: &[f32], out: &mut [i16]) {
        // SAFETY: `self` proves the features.
        unsafe { round_run(values, out) }
    }

    /// Returns empty panels of this width, with room for segments of these depths.
    pub fn panels(self, depths: impl Iterator<Item = usize>, columns: usize) -> Panels {
        let (mut buffer, pairs) = (Buffer::new(), depths.map(|depth| depth.div_ceil(2)).sum());
        buffer.resized(columns.div_ceil(PANEL) * pairs * 2);
        Panels { buffer, runs: Buffer::new(), columns, pairs, filled_pairs: 0 }
    }

    /// Runs multiply-adds that touch no memory, and gives their number of operations.
    pub fn spin(self, rounds: usize) -> f64 {
        // SAFETY: `self` proves the features.
        unsafe { spin(rounds) };
        (rounds * 2 * ROWS * 2 * PAIRED) as f64
    }
}

impl Panels {
    /// Appends the rows of the next segment, which has a left side of its own. `read` writes the row of the given index, or with
    /// `is_by_columns` the column.
    pub fn push(&mut self, depth: usize, is_by_columns: bool, read: &dyn Fn(usize, &mut [f32])) {
        let first_pair = self.filled_pairs;
        self.filled_pairs += depth.div_ceil(2);
        let fill = if is_by_columns { fill_by_columns } else { fill_by_rows };
        // SAFETY: only a `Bf16` makes panels, and it proves the features.
        unsafe { fill(self, first_pair, depth, read) }
    }

    /// Computes `out += left · self`, where `left` is `lefts` side by side, one for each segment. It
    /// takes as many of the first rows and columns of `self` as those and `out` call for.
    pub fn add_product(&self, lefts: &[ArrayView2<f32>], mut out: ArrayViewMut2<f32>) {
        // SAFETY: the view is exclusive and initialised.
        unsafe { self.multiply(lefts, out.raw_view_mut(), true) }
    }

    /// Computes `out = left · self`, with the same rows and columns as [`Self::add_product`].
    pub fn write_product<'a>(
        &self,
        lefts: &[ArrayView2<f32>],
        mut out: Unwritten<'a>,
    ) -> ArrayViewMut2<'a, f32> {
        // SAFETY: the view is exclusive, and the tiles write all of it.
        unsafe {
            self.multiply(lefts, out.raw_view_mut().cast(), false);
            out.assume_init()
        }
    }

    /// # Safety
    /// `out` must be the caller's alone, and initialised if it is added to.
    unsafe fn multiply(
        &self,
        lefts: &[ArrayView2<f32>],
        mut out: RawArrayViewMut<f32, Ix2>,
        adds: bool,
    ) {
        macro_rules! kernels {
            ($($height:literal)*) => { [$([multiply_tile::<$height, 1>, multiply_tile::<$height, 2>]),*] };
        }
        const KERNELS: [[unsafe fn(&Tile); 2]; ROWS] = kernels!(1 2 3 4 5 6 7 8 9 10 11 12);
        let (height, width) = out.dim();
        assert!(
            lefts.iter().all(|left| left.nrows() == height)
                && (out.strides()[1] == 1 || width == 1)
        );
        let out_step = out.strides()[0];
        let mut buffer = Buffer::new();
        let length = |left: &ArrayView2<f32>| left.ncols().div_ceil(PAIRED) * ROWS;
        let packed = buffer.resized(lefts.iter().map(length).sum());
        let per_panel = ROWS.div_ceil(width.div_ceil(PANEL));
        for down in (0..height).step_by(ROWS) {
            let (next, mut rest) = (height.min(down + ROWS), &mut *packed);
            for left in lefts {
                let own = rest.split_off_mut(..length(left)).expect("there is room");
                // SAFETY: only a `Bf16` makes panels, and it proves the features.
                unsafe { pack_tile(left.slice_axis(Axis(0), (down..next).into()), own) };
            }
            for across in (0..width).step_by(PANEL) {
                let (columns, first) =
                    (PANEL.min(width - across), next + across / PANEL * per_panel);
                let tile = Tile {
                    lefts,
                    packed: packed.as_chunks().0,
                    prefetched: first..height.min(next + ROWS).min(first + per_panel),
                    panel: &self.buffer.0.as_chunks().0[across / PANEL * self.pairs..]
                        [..self.pairs],
                    out: out
                        .as_mut_ptr()
                        .wrapping_offset(down as isize * out_step)
                        .wrapping_add(across),
                    out_step,
                    columns,
                    adds,
                };
                // SAFETY: only a `Bf16` makes panels, and these rows and columns lie inside `out`.
                unsafe { KERNELS[next - down - 1][usize::from(columns > LANES)](&tile) };
            }
        }
    }
}
