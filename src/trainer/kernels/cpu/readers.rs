//! Decodes each layout of weights into registers, for matrices whose rows are whole chunks.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

use super::dot::{Dot, Floats, InF32};
use super::vectors::{LANES, Lanes, Vectors, each};
use super::weights::{CHUNK, Reader};

/// Prefetches the element at `index`, which may lie past the end.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    prefetch_address(values.as_ptr().wrapping_add(index));
}

#[inline(always)]
pub(super) fn prefetch_address<T>(address: *const T) {
    let address: *const i8 = address.cast();
    for line in 0..size_of::<T>().div_ceil(64) {
        // SAFETY: every x86-64 processor has it, and it faults on no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.wrapping_add(64 * line)) };
    }
}

/// The elements of a matrix, `N` to a vector.
#[derive(Clone, Copy)]
pub struct Stored<'a, T, const N: usize> {
    chunks: &'a [[[T; N]; 4]],
    per_row: usize,
}

impl<'a, T, const N: usize> Stored<'a, T, N> {
    pub fn new(values: &'a [T], width: usize) -> Self {
        Stored { chunks: values.as_chunks().0.as_chunks().0, per_row: width / CHUNK }
    }

    #[inline(always)]
    fn chunk(&self, index: usize, ahead: usize) -> &'a [[T; N]; 4] {
        prefetch(self.chunks, index + ahead);
        &self.chunks[index]
    }
}

macro_rules! half_precision {
    ($element:ty, $widen:ident) => {
        impl Reader for Stored<'_, $element, LANES> {
            type Row = usize;

            #[inline(always)]
            fn row(&self, row: usize) -> usize {
                row * self.per_row
            }

            #[inline(always)]
            fn read<V: Vectors>(
                &self,
                vectors: V,
                first: usize,
                chunk: usize,
                ahead: usize,
            ) -> [V::Floats; 4] {
                let stored = self.chunk(first + chunk, ahead);
                each!(|part| vectors.$widen(&stored[part]))
            }
        }
    };
}
// The bits of bf16 are held as i16.
half_precision!(i16, widen_bf16);
half_precision!(half::f16, widen_f16);

/// Reads NF4 or FP4, whose blocks are as long as a chunk. `scale` is given a block's index.
#[derive(Clone, Copy)]
pub struct FourBit<'a, F> {
    pub codes: Stored<'a, u8, { LANES / 2 }>,
    pub levels: Lanes,
    pub scale: F,
}

impl<F: Fn(usize) -> f32 + Sync + Copy> Reader for FourBit<'_, F> {
    type Row = usize;

    #[inline(always)]
    fn row(&self, row: usize) -> usize {
        row * self.codes.per_row
    }

    #[inline(always)]
    fn read<V: Vectors>(
        &self,
        vectors: V,
        first: usize,
        chunk: usize,
        ahead: usize,
    ) -> [V::Floats; 4] {
        self.lines(InF32(vectors), first, chunk, ahead)
    }

    #[inline(always)]
    fn lines<D: Dot>(&self, dot: D, first: usize, chunk: usize, ahead: usize) -> [Floats<D>; 4] {
        let (vectors, codes) = (dot.vectors(), self.codes.chunk(first + chunk, ahead));
        let scale = vectors.splat((self.scale)(first + chunk));
        dot.look_up(vectors.multiply(vectors.load(&self.levels), scale), codes)
    }
}

/// Reads LLM.int8's codes, under each row's largest magnitude.
#[derive(Clone, Copy)]
pub struct Int8<'a> {
    pub codes: Stored<'a, i8, LANES>,
    pub scales: &'a [f32],
}

impl Reader for Int8<'_> {
    type Row = (usize, f32);

    #[inline(always)]
    fn row(&self, row: usize) -> (usize, f32) {
        (row * self.codes.per_row, self.scales[row] / 127.0)
    }

    #[inline(always)]
    fn read<V: Vectors>(
        &self,
        vectors: V,
        (first, step): (usize, f32),
        chunk: usize,
        ahead: usize,
    ) -> [V::Floats; 4] {
        let codes = self.codes.chunk(first + chunk, ahead);
        each!(|part| vectors.multiply(vectors.widen_i8(&codes[part]), vectors.splat(step)))
    }
}

/// Reads codes from one or two bit planes. A weight is `(level − zero) · scale − offset`, with the
/// three numbers that `numbers` gives for its group.
#[derive(Clone, Copy)]
pub struct Planes<'a, F> {
    /// Each plane comes with its width in bits. The second has the higher bits, if it has any.
    planes: [(Stored<'a, u8, LANES>, u32); 2],
    /// This is the level of each value of a lane's lowest four bits. A wider code is its own level.
    levels: Option<Lanes>,
    /// This many rows share their groups, and this many groups lie across them.
    rows_and_groups: [usize; 2],
    /// A vector's index in its row, shifted by this, is the index of its group.
    to_group: u32,
    numbers: F,
}

impl<'a, F: Fn(usize) -> [f32; 3]> Planes<'a, F> {
    /// Returns `None` unless the matrix has a shape that can be read this way. `level` gives the level
    /// of a code of up to four bits, and a group has this height and width.
    pub fn new(
        planes: &[(&'a [u8], usize, usize)],
        width: usize,
        level: impl Fn(usize) -> f32,
        [height, group]: [usize; 2],
        numbers: F,
    ) -> Option<Self> {
        let fits = width.is_multiple_of(CHUNK)
            && planes.iter().all(|(bytes, ..)| bytes.len().is_multiple_of(width))
            && (group >= width || group >= LANES && group.is_power_of_two());
        let bits: usize = planes.iter().map(|(_, bits, _)| bits).sum();
        fits.then(|| Planes {
            planes: [0, 1].map(|at| {
                let (bytes, bits, _) = planes.get(at).copied().unwrap_or_default();
                (Stored::new(bytes, width), bits as u32)
            }),
            levels: (bits <= 4).then(|| std::array::from_fn(|code| level(code % (1 << bits)))),
            rows_and_groups: [height, width.div_ceil(group)],
            to_group: (group.next_power_of_two() / LANES).ilog2(),
            numbers,
        })
    }
}

/// The first chunk and the shift of a row in each plane, and its first group.
type PlanesRow = ([(usize, u32); 2], usize);

impl<F: Fn(usize) -> [f32; 3] + Sync + Copy> Reader for Planes<'_, F> {
    type Row = PlanesRow;

    #[inline(always)]
    fn row(&self, row: usize) -> PlanesRow {
        let places = self.planes.each_ref().map(|(codes, bits)| {
            let (first, per_run) = (row * codes.per_row, codes.chunks.len().max(1));
            (first % per_run, (first / per_run) as u32 * bits)
        });
        let [height, across] = self.rows_and_groups;
        (places, row / height * across)
    }

    #[inline(always)]
    fn read<V: Vectors>(
        &self,
        vectors: V,
        row: PlanesRow,
        chunk: usize,
        ahead: usize,
    ) -> [V::Floats; 4] {
        let ([(low_at, low_shift), (high_at, high_shift)], first_group) = row;
        let [(low, low_bits), (high, high_bits)] = &self.planes;
        let bytes = low.chunk(low_at + chunk, ahead);
        let mut codes = each!(|part| vectors.shifted(&bytes[part], low_shift));
        if *high_bits > 0 {
            let bytes = high.chunk(high_at + chunk, ahead);
            let above = each!(|part| vectors.shifted(&bytes[part], high_shift));
            codes = each!(|part| vectors.join(codes[part], *low_bits, above[part]));
        }
        macro_rules! weights {
            ($levels:expr, $part:expr) => {{
                let [zero, scale, offset] =
                    (self.numbers)(first_group + ((4 * chunk + $part) >> self.to_group));
                let centred = vectors.subtract($levels, vectors.splat(zero));
                vectors.subtract(
                    vectors.multiply(centred, vectors.splat(scale)),
                    vectors.splat(offset),
                )
            }};
        }
        let Some(levels) = &self.levels else {
            return each!(|part| weights!(
                vectors.convert(codes[part], low_bits + high_bits),
                part
            ));
        };
        let mut table = vectors.load(levels);
        each!(|part| {
            if part == 0 || part.trailing_zeros() >= self.to_group {
                table = weights!(vectors.load(levels), part);
            }
            vectors.look_up(table, codes[part])
        })
    }
}
