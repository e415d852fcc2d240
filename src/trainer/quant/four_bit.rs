//! bitsandbytes' NF4 and FP4, with the scales optionally quantized too.

use nibble::params::{QuantType, Quantization};
use tch::{Kind, Tensor};

use super::dynamic_map::DynamicMap;
use super::{QuantizedWeight, bytes_of, shape_of};
use crate::kernels::four_bit::Codebook;
use crate::kernels::{NestedScales, Packed};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::Named;

const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// In twelfths. Bit 3 is the sign.
const FP4: [f32; 16] =
    [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0, 0.0, -0.0625, -8.0, -12.0, -4.0, -6.0, -2.0, -3.0];

pub enum Scales {
    Exact(Tensor),
    /// Quantized around their mean.
    Nested {
        indices: Tensor,
        scales: Tensor,
        mean: f64,
        map: DynamicMap,
    },
}

pub struct FourBit {
    pub codes: Tensor,
    pub scales: Scales,
    pub codebook: Codebook,
    pub shape: [i64; 2],
    pub compute: Compute,
}

fn codebook(kind: QuantType) -> Codebook {
    Codebook::new(match kind {
        QuantType::Nf4 => NF4,
        QuantType::Fp4 => FP4.map(|twelfths| twelfths / 12.0),
    })
}

impl FourBit {
    pub fn quantize(weight: &Tensor, settings: &Quantization, compute: Compute) -> FourBit {
        let codebook = codebook(settings.bnb_4bit_quant_type);
        let (codes, exact) = codebook
            .quantize(&weight.to_kind(Kind::Float).contiguous().view([-1]), compute.kernels);
        let scales = if settings.bnb_4bit_use_double_quant {
            let (mean, map) = (exact.mean(None), DynamicMap::signed(weight.device()));
            let (indices, scales) = map.quantize(&(exact - &mean));
            Scales::Nested { indices, scales, mean: mean.double_value(&[]), map }
        } else {
            Scales::Exact(exact)
        };
        FourBit { codes, scales, codebook, shape: shape_of(weight), compute }
    }

    fn scales(&self) -> Tensor {
        match &self.scales {
            Scales::Exact(scales) => scales.shallow_clone(),
            Scales::Nested { indices, scales, mean, map } => {
                map.dequantize(indices, scales) + *mean
            }
        }
    }
}

impl QuantizedWeight for FourBit {
    fn shape(&self) -> [i64; 2] {
        self.shape
    }

    fn stored(&self, float: Kind) -> Named {
        let kind = if self.codebook.levels == NF4 { QuantType::Nf4 } else { QuantType::Fp4 };
        super::stored::four_bit(self, kind, float)
    }

    fn packed(&self) -> Packed<'_> {
        let (scales, nested) = match &self.scales {
            Scales::Exact(scales) => (scales, None),
            Scales::Nested { indices, scales, mean, map } => {
                (scales, Some(NestedScales { indices, table: &map.levels, mean: *mean as f32 }))
            }
        };
        Packed::FourBit { codes: &self.codes, levels: &self.codebook.levels, scales, nested }
    }

    fn dequantize_portable(&self) -> Tensor {
        let count = self.shape.iter().product::<i64>() as usize;
        self.codebook.dequantize_portable(&self.codes, &self.scales(), count).view(self.shape)
    }

    fn compute(&self) -> Compute {
        self.compute
    }

    fn bytes(&self) -> usize {
        bytes_of(&self.codes)
            + match &self.scales {
                Scales::Exact(scales) => bytes_of(scales),
                Scales::Nested { indices, scales, .. } => bytes_of(indices) + bytes_of(scales),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Kernels;
    use crate::testing::{fixture, random};

    const SHAPES: [&str; 5] = ["1x1", "7x19", "6x50", "4x64", "129x131"];

    fn quantize(weight: &Tensor, kind: QuantType, double: bool, kernels: Kernels) -> FourBit {
        let settings = Quantization {
            bnb_4bit_quant_type: kind,
            bnb_4bit_use_double_quant: double,
            ..Quantization::default()
        };
        FourBit::quantize(weight, &settings, Compute::native(Kind::Float, kernels))
    }

    #[test]
    fn codes_and_scales_equal_bitsandbytes() {
        let expected = fixture("four-bit");
        for shape in SHAPES {
            for (&kind, kernels) in QuantType::ALL
                .iter()
                .flat_map(|kind| [(kind, Kernels::for_cpu()), (kind, Kernels::Portable)])
            {
                let ours = quantize(&expected[&format!("{shape}.weight")], kind, false, kernels);
                assert!(
                    ours.codes.equal(&expected[&format!("{shape}.{kind}.codes")]),
                    "{shape} {kind} {}",
                    kernels.name()
                );
                assert!(
                    ours.scales().equal(&expected[&format!("{shape}.{kind}.absmax")]),
                    "{shape} {kind} {}",
                    kernels.name()
                );
            }
        }
    }

    /// bitsandbytes' CPU code finds the nearest entry through a coarser table, so a few may be one entry apart.
    #[test]
    fn doubly_quantized_scales_are_bitsandbytes_or_nearer() {
        let expected = fixture("four-bit");
        for shape in SHAPES {
            let ours = quantize(
                &expected[&format!("{shape}.weight")],
                QuantType::Nf4,
                true,
                Kernels::for_cpu(),
            )
            .scales();
            let (theirs, exact) = (
                &expected[&format!("{shape}.double.absmax")],
                &expected[&format!("{shape}.nf4.absmax")],
            );
            let differing = (&ours - theirs).abs().gt(1e-6).sum(None).int64_value(&[]) as usize;
            assert!(differing * 50 <= ours.numel(), "{shape}: {differing} differ");
            assert!(
                ((&ours - exact).abs() - (theirs - exact).abs()).max().double_value(&[]) < 1e-6,
                "{shape}"
            );
        }
    }

    #[test]
    fn the_fused_kernels_equal_their_portable_twins() {
        for (seed, shape) in [[1, 3], [5, 13], [2, 64], [301, 257]].iter().enumerate() {
            let weight = random(shape, seed as u64);
            let _ = weight.get(0).zero_();
            for &kind in QuantType::ALL {
                let [fused, portable] = [Kernels::for_cpu(), Kernels::Portable]
                    .map(|kernels| quantize(&weight, kind, true, kernels));
                assert!(
                    fused.codes.equal(&portable.codes)
                        && fused.dequantize(Kind::Float).equal(&portable.dequantize(Kind::Float)),
                    "{shape:?}"
                );
                assert!(
                    (fused.dequantize(Kind::Float) - &weight).abs().max().double_value(&[]) < 0.2,
                    "{shape:?}"
                );
            }
        }
    }
}
