//! SIMD shuffles and prefetches that the compiler does not generate on its own.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Simd;

type Eight = [f32; 8];

/// Prefetches a run of `values`, which may lie past their end.
#[inline(always)]
pub fn prefetch<T>(values: &[T], start: usize, length: usize) {
    let first: *const i8 = values.as_ptr().wrapping_add(start).cast();
    for offset in (0..length * size_of::<T>() + 63).step_by(64) {
        // SAFETY: every x86-64 processor has it, and it faults on no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(first.wrapping_add(offset)) };
    }
}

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

    /// Returns the entries of `table` that eight 4-bit codes select. The first code of each byte is
    /// its high half.
    #[inline(always)]
    pub(in crate::kernels) fn look_up(self, table: [f32; 16], bytes: [u8; 4]) -> Eight {
        // SAFETY: `self` proves AVX2, and a vector is eight floats.
        unsafe {
            let [low, high] = transmute::<[f32; 16], [__m256; 2]>(table);
            let shifts = _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
            let codes = _mm256_srlv_epi32(_mm256_set1_epi32(i32::from_le_bytes(bytes)), shifts);
            let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes));
            let low = _mm256_permutevar8x32_ps(low, codes);
            let high = _mm256_permutevar8x32_ps(high, codes);
            transmute::<__m256, Eight>(_mm256_blendv_ps(low, high, is_high))
        }
    }
}
