//! SIMD shuffles and conversions that the compiler does not generate on its own.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Simd;
use super::vectors::{Lanes, Vectors, with_vectors};

type Eight = [f32; 8];

impl Simd {
    #[inline(always)]
    pub(super) fn transpose(self, rows: [Eight; 8]) -> [Eight; 8] {
        // SAFETY: `self` proves AVX2, and a vector is eight floats.
        unsafe {
            let [a, b, c, d, e, f, g, h] = transmute::<[Eight; 8], [__m256; 8]>(rows);
            macro_rules! by_halves {
                ($a:ident, $b:ident, $c:ident, $d:ident) => {{
                    let low = _mm256_unpacklo_ps($a, $c);
                    let high = _mm256_unpackhi_ps($a, $c);
                    let next_low = _mm256_unpacklo_ps($b, $d);
                    let next_high = _mm256_unpackhi_ps($b, $d);
                    [
                        _mm256_unpacklo_ps(low, next_low),
                        _mm256_unpackhi_ps(low, next_low),
                        _mm256_unpacklo_ps(high, next_high),
                        _mm256_unpackhi_ps(high, next_high),
                    ]
                }};
            }
            let upper = by_halves!(a, b, c, d);
            let lower = by_halves!(e, f, g, h);
            let mut columns = [_mm256_setzero_ps(); 8];
            for at in 0..4 {
                columns[at] = _mm256_permute2f128_ps::<0x20>(upper[at], lower[at]);
                columns[at + 4] = _mm256_permute2f128_ps::<0x31>(upper[at], lower[at]);
            }
            transmute::<[__m256; 8], [Eight; 8]>(columns)
        }
    }

    /// Returns the entries of `table` that sixteen 4-bit codes select. The first code of each byte is
    /// its high half.
    #[inline(always)]
    pub(in crate::kernels) fn look_up(self, table: &Lanes, bytes: &[u8; 8]) -> Lanes {
        with_vectors!(self, |vectors| {
            vectors.store(vectors.look_up(vectors.load(table), vectors.nibbles(bytes)))
        })
    }

    /// Converts one value with a single instruction, where `f16::to_f32` would first ask for it.
    #[inline(always)]
    pub(in crate::kernels) fn widen(self, value: half::f16) -> f32 {
        // SAFETY: `self` proves F16C.
        unsafe { _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(value.to_bits().into()))) }
    }
}
