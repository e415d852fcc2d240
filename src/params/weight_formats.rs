//! The table of weight formats, which validation, the form, the memory estimate, sweeps, the doctor
//! and the parity checks all read.
//!
//! A new format takes a row here and a file in `src/trainer/quant/formats/`. The trainer does not
//! compile until it has both.

use std::cmp::Reverse;

use super::{QuantMethod, Quantization};

/// Declares [`WeightFormat`] from one list, so that no variant can lack its row or be left out of
/// `ALL`.
macro_rules! weight_formats {
    ($($variant:ident => $spec:ident,)*) => {
        /// A way to hold a weight in fewer bits. A job's `quant_method` and `quant_bits` select it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum WeightFormat {
            $($variant,)*
        }

        impl WeightFormat {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn spec(self) -> &'static FormatSpec {
                match self {
                    $(Self::$variant => &$spec,)*
                }
            }
        }
    };
}

weight_formats! {
    Bnb4Bit => BNB_4BIT,
    BnbInt8 => BNB_INT8,
    Hqq => HQQ,
    Slb => SLB,
    Qat => QAT,
    Gptq => GPTQ,
    Eetq => EETQ,
    Quanto => QUANTO,
    Fp8 => FP8,
    Stored => STORED,
}

/// What is known of a weight format without libtorch.
pub struct FormatSpec {
    pub method: QuantMethod,
    /// The values of `quant_bits` that select this format, in ascending order.
    pub bit_widths: &'static [u8],
    /// The bit ladder that the format belongs to, and the widths at which it is a rung there.
    pub ladder: Ladder,
    pub ladder_rungs: &'static [u8],
    pub kind: FormatKind,
}

/// A set of formats that are compared with each other, one at each width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ladder {
    /// Each rung tunes an adapter on a frozen base.
    Frozen,
    /// Each rung trains its low-bit weights with SLB.
    Searched,
    /// Each rung trains a language model in the format of the file that is shipped.
    Shipped,
}

/// Where the low-bit weights come from.
pub enum FormatKind {
    /// The weight is quantized once as it loads, and an adapter trains on top of it.
    Frozen(FrozenMemory),
    /// The low-bit weights themselves are trained (quantization-aware training).
    Trained,
    /// The checkpoint holds the low-bit weights already, and an adapter trains on top of them.
    Stored,
}

/// The memory that a frozen format takes.
pub struct FrozenMemory {
    /// Returns the bytes that one weight takes, with its share of the scales.
    pub bytes_per_weight: fn(&Quantization) -> f64,
    /// How many float32 copies of one matrix exist while it is quantized.
    pub copies_to_quantize: f64,
}

/// bitsandbytes' NF4 and FP4. A block of 64 weights shares one scale, which is a float32, or a byte
/// under double quantization.
const BNB_4BIT: FormatSpec = FormatSpec {
    method: QuantMethod::Bnb,
    bit_widths: &[4],
    ladder: Ladder::Frozen,
    ladder_rungs: &[4],
    kind: FormatKind::Frozen(FrozenMemory {
        bytes_per_weight: |settings| {
            0.5 + if settings.bnb_4bit_use_double_quant { 1.0 } else { 4.0 } / 64.0
        },
        copies_to_quantize: 3.0,
    }),
};

/// bitsandbytes' LLM.int8. Its one scale for each row is too small to count.
const BNB_INT8: FormatSpec = FormatSpec {
    method: QuantMethod::Bnb,
    bit_widths: &[8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[8],
    kind: FormatKind::Frozen(FrozenMemory { bytes_per_weight: |_| 1.0, copies_to_quantize: 3.0 }),
};

/// Half-quadratic quantization. A group shares two float16 values. At 1 bit it leaves nothing of a
/// model, so the ladder stops at 2.
const HQQ: FormatSpec = FormatSpec {
    method: QuantMethod::Hqq,
    bit_widths: &[1, 2, 3, 4, 8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[3, 2],
    kind: FormatKind::Frozen(FrozenMemory {
        bytes_per_weight: |settings| {
            f64::from(settings.quant_bits) / 8.0 + 4.0 / f64::from(settings.hqq_group_size)
        },
        copies_to_quantize: 8.0,
    }),
};

/// Searching for low-bit weights (SLB), which trains a distribution over each weight's levels.
const SLB: FormatSpec = FormatSpec {
    method: QuantMethod::Slb,
    bit_widths: &[1, 2, 4],
    ladder: Ladder::Searched,
    ladder_rungs: &[4, 2, 1],
    kind: FormatKind::Trained,
};

/// Quantization-aware training on the grid of the file that is shipped. Its first stage tunes an
/// adapter on a frozen Q8_0 base, whatever the job's width, and this is that base's memory. A block
/// of 32 weights holds a float32 scale and a byte.
const QAT: FormatSpec = FormatSpec {
    method: QuantMethod::Qat,
    bit_widths: &[2, 3, 4, 8],
    ladder: Ladder::Shipped,
    ladder_rungs: &[8, 4, 3, 2],
    kind: FormatKind::Frozen(FrozenMemory {
        bytes_per_weight: |_| 1.0 + 5.0 / 32.0,
        copies_to_quantize: 2.0,
    }),
};

/// A base that is calibrated on the job's rows, on compressed-tensors' grid. A group holds a float32
/// scale and two bytes.
const GPTQ: FormatSpec = FormatSpec {
    method: QuantMethod::Gptq,
    bit_widths: &[2, 3, 4, 8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[],
    kind: FormatKind::Frozen(FrozenMemory {
        bytes_per_weight: |settings| {
            let group = settings.quant_group_size.unwrap_or(64);
            f64::from(settings.quant_bits) / 8.0 + 6.0 / f64::from(group)
        },
        copies_to_quantize: 1.0,
    }),
};

/// EETQ's int8. Its one scale for each row is too small to count.
const EETQ: FormatSpec = FormatSpec {
    method: QuantMethod::Eetq,
    bit_widths: &[8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[],
    kind: FormatKind::Frozen(FrozenMemory { bytes_per_weight: |_| 1.0, copies_to_quantize: 6.0 }),
};

/// optimum-quanto's integers. Below 8 bits a group, which usually has 128 weights, holds two float32
/// values.
const QUANTO: FormatSpec = FormatSpec {
    method: QuantMethod::Quanto,
    bit_widths: &[2, 4, 8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[],
    kind: FormatKind::Frozen(FrozenMemory {
        bytes_per_weight: |settings| match settings.quant_bits {
            8 => 1.0,
            bits => f64::from(bits) / 8.0 + 8.0 / 128.0,
        },
        copies_to_quantize: 5.0,
    }),
};

/// 8-bit floats. The one scale for each block of 128 × 128 weights is too small to count.
const FP8: FormatSpec = FormatSpec {
    method: QuantMethod::Fp8,
    bit_widths: &[8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[],
    kind: FormatKind::Frozen(FrozenMemory { bytes_per_weight: |_| 1.0, copies_to_quantize: 3.0 }),
};

/// A checkpoint's own GPTQ, AWQ, FP8, MXFP4 or compressed-tensors weights. Its configuration gives
/// their memory.
const STORED: FormatSpec = FormatSpec {
    method: QuantMethod::Stored,
    bit_widths: &[1, 2, 3, 4, 8],
    ladder: Ladder::Frozen,
    ladder_rungs: &[],
    kind: FormatKind::Stored,
};

impl WeightFormat {
    /// Returns `None` if the method does not take this width.
    pub fn of(method: QuantMethod, bits: u8) -> Option<WeightFormat> {
        Self::ALL.iter().copied().find(|format| {
            format.spec().method == method && format.spec().bit_widths.contains(&bits)
        })
    }

    /// Returns every format that a job can make from a float model, at each of its widths, in the
    /// table's order.
    pub fn all_widths() -> impl Iterator<Item = (WeightFormat, u8)> {
        Self::ALL
            .iter()
            .filter(|format| !matches!(format.spec().kind, FormatKind::Stored))
            .flat_map(|&format| format.spec().bit_widths.iter().map(move |&bits| (format, bits)))
    }

    /// Returns the bit ladder's rungs below float, widest first.
    pub fn ladder(ladder: Ladder) -> Vec<(QuantMethod, u8)> {
        let mut rungs: Vec<_> = Self::all_widths()
            .filter(|(format, _)| format.spec().ladder == ladder)
            .filter(|(format, bits)| format.spec().ladder_rungs.contains(bits))
            .map(|(format, bits)| (format.spec().method, bits))
            .collect();
        rungs.sort_by_key(|&(_, bits)| Reverse(bits));
        rungs
    }

    /// Returns `None` for a format that is not quantized as it loads.
    pub fn frozen_memory(self) -> Option<&'static FrozenMemory> {
        match &self.spec().kind {
            FormatKind::Frozen(memory) => Some(memory),
            FormatKind::Trained | FormatKind::Stored => None,
        }
    }

    pub fn is_trained(self) -> bool {
        matches!(self.spec().kind, FormatKind::Trained)
    }
}

impl QuantMethod {
    /// Returns the widths of all the method's formats.
    pub fn bit_widths(self) -> Vec<u8> {
        let specs = WeightFormat::ALL.iter().map(|format| format.spec());
        specs.filter(|spec| spec.method == self).flat_map(|spec| spec.bit_widths).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_and_a_width_select_one_format() {
        for (format, bits) in WeightFormat::all_widths() {
            assert_eq!(WeightFormat::of(format.spec().method, bits), Some(format));
        }
        assert_eq!(WeightFormat::of(QuantMethod::Bnb, 3), None);
    }

    #[test]
    fn the_ladders_descend() {
        use QuantMethod::{Bnb, Hqq, Slb};
        assert_eq!(WeightFormat::ladder(Ladder::Frozen), [(Bnb, 8), (Bnb, 4), (Hqq, 3), (Hqq, 2)]);
        assert_eq!(WeightFormat::ladder(Ladder::Searched), [(Slb, 4), (Slb, 2), (Slb, 1)]);
    }
}
