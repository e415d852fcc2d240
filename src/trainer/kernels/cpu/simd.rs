//! Finds the instruction sets that the processor has.

use std::arch::x86_64::__cpuid_count;

use super::vectors::{Avx2, Avx512, Vectors, widest};

/// What multiplies matrices in bf16 on a processor that has instructions for it.
#[derive(Clone, Copy, PartialEq)]
pub enum NativeBf16 {
    /// The fused product does, with AVX-512 BF16.
    Fused,
    /// libtorch's oneDNN does, which is the way to reach AMX.
    OneDnn,
}

/// A value of this type proves that the processor has AVX2, FMA and F16C, and perhaps AVX-512 and
/// its VBMI and BF16 extensions.
#[derive(Clone, Copy)]
pub struct Simd {
    pub(super) is_wide: bool,
    /// Without VBMI, which came after the first processors with AVX-512, only the matmul's micro-kernels are wide.
    has_vbmi: bool,
    bf16: Option<NativeBf16>,
}

impl Simd {
    /// Returns the instruction sets that this processor has. The last is the fastest.
    pub fn available() -> impl Iterator<Item = Simd> {
        let narrow = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        let wide = narrow && is_x86_feature_detected!("avx512f");
        let has_bf16 =
            wide && is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
        let mut ways = [NativeBf16::OneDnn, NativeBf16::Fused];
        // Stable Rust has no name for AMX-BF16, which is this bit.
        if has_bf16 && __cpuid_count(7, 0).edx >> 22 & 1 == 1 {
            ways.reverse();
        }
        let in_f32 = [(narrow, false, None), (wide, true, None)];
        let all = in_f32.into_iter().chain(ways.map(|way| (has_bf16, true, Some(way))));
        let vbmi = is_x86_feature_detected!("avx512vbmi") && is_x86_feature_detected!("avx512vl");
        all.filter_map(move |(is_there, is_wide, bf16)| {
            is_there.then_some(Simd { is_wide, has_vbmi: is_wide && vbmi, bf16 })
        })
    }

    pub fn name(self) -> &'static str {
        match self.bf16 {
            Some(NativeBf16::Fused) => "avx512-bf16",
            Some(NativeBf16::OneDnn) => "onednn-bf16",
            None if self.is_wide => "avx512",
            None => "avx2",
        }
    }

    pub fn bf16(self) -> Option<NativeBf16> {
        self.bf16
    }

    /// Returns the same instruction set without AVX-512.
    pub(super) fn narrowed(self) -> Simd {
        Simd { is_wide: false, has_vbmi: false, bf16: None }
    }

    /// Returns the widest vectors that there are.
    #[inline(always)]
    pub(super) fn vectors(self) -> Result<Avx512, Avx2> {
        // SAFETY: `self` proves the features.
        unsafe { widest(self.has_vbmi) }
    }

    /// Compiles `body` for this instruction set, as far as it is inlined.
    #[inline(always)]
    pub(in crate::kernels) fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        match self.vectors() {
            Ok(wide) => wide.enable(body),
            Err(narrow) => narrow.enable(body),
        }
    }
}
