//! Vectors of sixteen lanes, which are one register under AVX-512 and two under AVX2. Code that is
//! written on them gives the same bits with either.

use std::arch::x86_64::*;
use std::mem::transmute;

pub const LANES: usize = 16;
pub type Lanes = [f32; LANES];

/// A value of an implementing type proves that the processor has its instructions.
pub trait Vectors: Copy + Sync {
    type Floats: Copy;
    type Codes: Copy;
    /// The registers hold the sums of four rows with this many tokens.
    const TOKENS: usize;

    /// Compiles `body` for the instructions, as far as it is inlined.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &Lanes) -> Self::Floats;
    fn store(self, vector: Self::Floats) -> Lanes;
    fn widen_bf16(self, bits: &[i16; LANES]) -> Self::Floats;
    fn widen_f16(self, bits: &[half::f16; LANES]) -> Self::Floats;
    fn widen_i8(self, values: &[i8; LANES]) -> Self::Floats;
    fn subtract(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn multiply(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn multiply_add(
        self,
        left: Self::Floats,
        right: Self::Floats,
        sum: Self::Floats,
    ) -> Self::Floats;
    /// Adds each of the first eight lanes to the one that is eight further.
    fn fold(self, vector: Self::Floats) -> __m256;

    /// Puts one 4-bit code into the lowest bits of each lane. The first code of a byte is its high half.
    fn nibbles(self, bytes: &[u8; LANES / 2]) -> Self::Codes;
    /// Returns each byte shifted right by `shift` bits.
    fn shifted(self, bytes: &[u8; LANES], shift: u32) -> Self::Codes;
    /// Returns the lowest `bits` bits of `low`, with those of `high` above them.
    fn join(self, low: Self::Codes, bits: u32, high: Self::Codes) -> Self::Codes;
    /// Returns the lowest `bits` bits of each lane, as a float.
    fn convert(self, codes: Self::Codes, bits: u32) -> Self::Floats;
    /// Returns the entries of `table` that the lowest four bits of each lane select.
    fn look_up(self, table: Self::Floats, codes: Self::Codes) -> Self::Floats;

    /// Returns the sum of each vector's lanes.
    #[inline(always)]
    fn totals(self, [a, b, c, d]: [Self::Floats; 4]) -> [f32; 4] {
        // SAFETY: every implementation proves AVX2, and the result is four floats.
        unsafe {
            let halves = _mm256_hadd_ps(
                _mm256_hadd_ps(self.fold(a), self.fold(b)),
                _mm256_hadd_ps(self.fold(c), self.fold(d)),
            );
            transmute(_mm_add_ps(
                _mm256_castps256_ps128(halves),
                _mm256_extractf128_ps::<1>(halves),
            ))
        }
    }
}

/// Runs `$body` with `$vectors` as the widest vectors of `$simd`, compiled once for each width.
macro_rules! with_vectors {
    ($simd:expr, |$vectors:ident| $body:expr) => {
        match $simd.vectors() {
            Ok($vectors) => $vectors.enable(
                #[inline(always)]
                || $body,
            ),
            Err($vectors) => $vectors.enable(
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(super) use with_vectors;

/// Evaluates `$body` with `$at` as 0, 1, 2 and 3. The compiler may leave a loop or a closure with a long
/// body as it is, and its vectors in memory.
macro_rules! each {
    (|$at:ident| $body:expr) => {
        each!($at, $body, 0 1 2 3)
    };
    ($at:ident, $body:expr, $($index:literal)*) => {
        [$({
            let $at: usize = $index;
            $body
        }),*]
    };
}
pub(super) use each;

#[derive(Clone, Copy)]
pub struct Avx2(());

#[derive(Clone, Copy)]
pub struct Avx512(());

/// Returns the proof of AVX-512, or else that of AVX2.
///
/// # Safety
/// The processor must have AVX2, FMA and F16C, and with `is_wide` also AVX-512 with VL and VBMI.
#[inline(always)]
pub(super) unsafe fn widest(is_wide: bool) -> Result<Avx512, Avx2> {
    if is_wide { Ok(Avx512(())) } else { Err(Avx2(())) }
}

macro_rules! enable {
    ($features:literal) => {
        #[inline(always)]
        fn enable<R>(self, body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn run<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: `self` proves the features.
            unsafe { run(body) }
        }
    };
}

/// Defines methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves the features, and each load or cast covers exactly one array.
            unsafe { $body }
        }
    )*};
}

/// These shifts bring the eight codes of four bytes to the lowest bits, in order.
const NIBBLE_SHIFTS: [i32; 8] = [4, 0, 12, 8, 20, 16, 28, 24];

impl Vectors for Avx512 {
    type Floats = __m512;
    type Codes = __m512i;
    const TOKENS: usize = 4;

    // Without VL, a value that is ever taken as half a register is confined to half of the registers.
    enable!("avx2,fma,f16c,avx512vl,avx512vbmi");

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &Lanes) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn store(vector: __m512) -> Lanes { transmute::<__m512, Lanes>(vector) }
        fn widen_bf16(bits: &[i16; LANES]) -> __m512 {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(bits.as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
        fn widen_f16(bits: &[half::f16; LANES]) -> __m512 {
            _mm512_cvtph_ps(_mm256_loadu_si256(bits.as_ptr().cast()))
        }
        fn widen_i8(values: &[i8; LANES]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(values.as_ptr().cast())))
        }
        fn subtract(left: __m512, right: __m512) -> __m512 { _mm512_sub_ps(left, right) }
        fn multiply(left: __m512, right: __m512) -> __m512 { _mm512_mul_ps(left, right) }
        fn multiply_add(left: __m512, right: __m512, sum: __m512) -> __m512 {
            _mm512_fmadd_ps(left, right, sum)
        }
        fn fold(vector: __m512) -> __m256 {
            let [low, high] = transmute::<__m512, [__m256; 2]>(vector);
            _mm256_add_ps(low, high)
        }
        fn nibbles(bytes: &[u8; LANES / 2]) -> __m512i {
            let shifts = [NIBBLE_SHIFTS, [36, 32, 44, 40, 52, 48, 60, 56]];
            let all = _mm512_set1_epi64(i64::from_le_bytes(*bytes));
            _mm512_multishift_epi64_epi8(transmute::<[[i32; 8]; 2], __m512i>(shifts), all)
        }
        fn shifted(bytes: &[u8; LANES], shift: u32) -> __m512i {
            let words = _mm512_cvtepu8_epi32(_mm_loadu_si128(bytes.as_ptr().cast()));
            _mm512_srlv_epi32(words, _mm512_set1_epi32(shift as i32))
        }
        fn join(low: __m512i, bits: u32, high: __m512i) -> __m512i {
            let low = _mm512_and_si512(low, _mm512_set1_epi32((1 << bits) - 1));
            _mm512_or_si512(low, _mm512_sllv_epi32(high, _mm512_set1_epi32(bits as i32)))
        }
        fn convert(codes: __m512i, bits: u32) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_and_si512(codes, _mm512_set1_epi32((1 << bits) - 1)))
        }
        fn look_up(table: __m512, codes: __m512i) -> __m512 { _mm512_permutexvar_ps(codes, table) }
    }
}

/// Evaluates `$body` for each half of a vector, with `$half` as its index.
macro_rules! halves {
    (|$half:ident| $body:expr) => {
        [
            {
                let $half = 0;
                $body
            },
            {
                let $half = 1;
                $body
            },
        ]
    };
}

type Pair = [__m256; 2];
type CodePair = [__m256i; 2];

impl Vectors for Avx2 {
    type Floats = Pair;
    type Codes = CodePair;
    const TOKENS: usize = 1;

    enable!("avx2,fma,f16c");

    intrinsics! {
        fn splat(value: f32) -> Pair { [_mm256_set1_ps(value); 2] }
        fn load(values: &Lanes) -> Pair { transmute::<Lanes, Pair>(*values) }
        fn store(vector: Pair) -> Lanes { transmute::<Pair, Lanes>(vector) }
        fn widen_bf16(bits: &[i16; LANES]) -> Pair {
            let bits = transmute::<[i16; LANES], [__m128i; 2]>(*bits);
            halves!(|at| _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits[at]))))
        }
        fn widen_f16(bits: &[half::f16; LANES]) -> Pair {
            halves!(|at| _mm256_cvtph_ps(_mm_loadu_si128(bits[8 * at..].as_ptr().cast())))
        }
        fn widen_i8(values: &[i8; LANES]) -> Pair {
            let bytes = halves!(|at| _mm_loadl_epi64(values[8 * at..].as_ptr().cast()));
            halves!(|at| _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes[at])))
        }
        fn subtract(left: Pair, right: Pair) -> Pair { halves!(|at| _mm256_sub_ps(left[at], right[at])) }
        fn multiply(left: Pair, right: Pair) -> Pair { halves!(|at| _mm256_mul_ps(left[at], right[at])) }
        fn multiply_add(left: Pair, right: Pair, sum: Pair) -> Pair {
            halves!(|at| _mm256_fmadd_ps(left[at], right[at], sum[at]))
        }
        fn fold(vector: Pair) -> __m256 { _mm256_add_ps(vector[0], vector[1]) }
        fn nibbles(bytes: &[u8; LANES / 2]) -> CodePair {
            let words = transmute::<[u8; 8], [i32; 2]>(*bytes);
            let shifts = transmute::<[i32; 8], __m256i>(NIBBLE_SHIFTS);
            halves!(|at| _mm256_srlv_epi32(_mm256_set1_epi32(words[at]), shifts))
        }
        fn shifted(bytes: &[u8; LANES], shift: u32) -> CodePair {
            let bytes = halves!(|at| _mm_loadl_epi64(bytes[8 * at..].as_ptr().cast()));
            halves!(|at| _mm256_srlv_epi32(_mm256_cvtepu8_epi32(bytes[at]), _mm256_set1_epi32(shift as i32)))
        }
        fn join(low: CodePair, bits: u32, high: CodePair) -> CodePair {
            let low = halves!(|at| _mm256_and_si256(low[at], _mm256_set1_epi32((1 << bits) - 1)));
            halves!(|at| _mm256_or_si256(low[at], _mm256_sllv_epi32(high[at], _mm256_set1_epi32(bits as i32))))
        }
        fn convert(codes: CodePair, bits: u32) -> Pair {
            halves!(|at| _mm256_cvtepi32_ps(_mm256_and_si256(codes[at], _mm256_set1_epi32((1 << bits) - 1))))
        }
        fn look_up(table: Pair, codes: CodePair) -> Pair {
            halves!(|at| _mm256_blendv_ps(
                _mm256_permutevar8x32_ps(table[0], codes[at]),
                _mm256_permutevar8x32_ps(table[1], codes[at]),
                _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes[at])),
            ))
        }
    }
}
