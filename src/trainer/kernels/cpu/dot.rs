//! The dot products of the matrix-vector kernel, in f32 and in bf16. Both multiply one line of each operand
//! at a time, and add the products to sixteen sums in f32. A line is 64 bytes: 16 f32 or 32 bf16.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Simd;
use super::vectors::{Avx512, Lanes, Vectors, each};

pub type Floats<D> = <<D as Dot>::Vectors as Vectors>::Floats;

pub trait Dot: Copy + Sync {
    type Vectors: Vectors;
    /// A line holds the values of this many vectors.
    const VECTORS: usize;

    fn vectors(self) -> Self::Vectors;

    /// Compiles `body` for the instructions, as far as it is inlined.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    /// Makes a line of the first [`Self::VECTORS`] of the two vectors.
    fn line(self, first: Floats<Self>, second: Floats<Self>) -> Floats<Self>;

    fn add_products(
        self,
        left: Floats<Self>,
        right: Floats<Self>,
        sums: Floats<Self>,
    ) -> Floats<Self>;

    /// Makes lines of a chunk's four vectors. Only the first `4 / VECTORS` count.
    #[inline(always)]
    fn lines(self, chunk: [Floats<Self>; 4]) -> [Floats<Self>; 4] {
        each!(|at| self.line(chunk[at * Self::VECTORS % 4], chunk[(at * Self::VECTORS + 1) % 4]))
    }

    /// Returns the [`Self::lines`] of the entries of `table` that a chunk's 4-bit codes select.
    #[inline(always)]
    fn look_up(self, table: Floats<Self>, codes: &[[u8; 8]; 4]) -> [Floats<Self>; 4] {
        let vectors = self.vectors();
        self.lines(each!(|at| vectors.look_up(table, vectors.nibbles(&codes[at]))))
    }

    /// Returns the line of this index, with zeros for what lies after the end of `values`.
    #[inline(always)]
    fn load(self, values: &[Lanes], index: usize) -> Floats<Self> {
        let (vectors, first) = (self.vectors(), index * Self::VECTORS);
        let second = values.get(first + 1).unwrap_or(&[0.0; _]);
        self.line(vectors.load(&values[first]), vectors.load(second))
    }
}

#[derive(Clone, Copy)]
pub struct InF32<V>(pub V);

impl<V: Vectors> Dot for InF32<V> {
    type Vectors = V;
    const VECTORS: usize = 1;

    #[inline(always)]
    fn vectors(self) -> V {
        self.0
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.enable(body)
    }

    #[inline(always)]
    fn line(self, first: V::Floats, _: V::Floats) -> V::Floats {
        first
    }

    #[inline(always)]
    fn add_products(self, left: V::Floats, right: V::Floats, sums: V::Floats) -> V::Floats {
        self.0.multiply_add(left, right, sums)
    }
}

/// A value of this type proves that the processor also has AVX-512 BF16.
#[derive(Clone, Copy)]
pub struct InBf16(Avx512);

impl Simd {
    pub(super) fn dot_in_bf16(self) -> Option<InBf16> {
        self.bf16().and(self.vectors().ok()).map(InBf16)
    }
}

impl Dot for InBf16 {
    type Vectors = Avx512;
    const VECTORS: usize = 2;

    #[inline(always)]
    fn vectors(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512vl,avx512vbmi,avx512bf16")]
        fn run<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves the features.
        unsafe { run(body) }
    }

    #[inline(always)]
    fn line(self, first: __m512, second: __m512) -> __m512 {
        // SAFETY: `self` proves the features, and both types are 64 plain bytes.
        unsafe { transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second, first)) }
    }

    /// Rounds the table, and then selects 32 entries at a time.
    #[inline(always)]
    fn look_up(self, table: __m512, codes: &[[u8; 8]; 4]) -> [__m512; 4] {
        // SAFETY: `self` proves the features, and each load covers two of the four arrays.
        unsafe {
            let table = _mm512_castps_si512(self.line(table, table));
            // These shifts bring the four codes of two bytes into one 16-bit word each.
            let shifts = _mm512_set1_epi64(0x0008_000c_0000_0004);
            each!(|at| {
                let bytes =
                    _mm512_cvtepu16_epi64(_mm_loadu_si128(codes[at % 2 * 2..].as_ptr().cast()));
                _mm512_castsi512_ps(_mm512_permutexvar_epi16(
                    _mm512_multishift_epi64_epi8(shifts, bytes),
                    table,
                ))
            })
        }
    }

    #[inline(always)]
    fn add_products(self, left: __m512, right: __m512, sums: __m512) -> __m512 {
        // SAFETY: `self` proves the features, and both types are 64 plain bytes.
        unsafe {
            _mm512_dpbf16_ps(
                sums,
                transmute::<__m512, __m512bh>(left),
                transmute::<__m512, __m512bh>(right),
            )
        }
    }
}

/// Evaluates `$body` with `$dot` as the dot product of `$simd`, which is bf16 if `$in_bf16` and it can be.
macro_rules! with_dot {
    ($simd:expr, $in_bf16:expr, |$dot:ident| $body:expr) => {
        match ($simd.dot_in_bf16().filter(|_| $in_bf16), $simd.vectors()) {
            (Some($dot), _) => $body,
            (None, Ok(wide)) => {
                let $dot = super::dot::InF32(wide);
                $body
            }
            (None, Err(narrow)) => {
                let $dot = super::dot::InF32(narrow);
                $body
            }
        }
    };
}
pub(super) use with_dot;
