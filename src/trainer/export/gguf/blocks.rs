//! Encodes weights in ggml's types, as its `quantize_row_q8_0_ref` and `quantize_row_q4_0_ref` do.
//! A quantized block is a float16 scale and then the codes of 32 weights.

use tch::{Kind, Tensor};

use crate::runtime::tensor_io::to_bytes;

pub const BLOCK: i64 = 32;

/// A tensor's type, with its number in ggml's `ggml_type`.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q8_0 = 8,
}

impl Encoding {
    pub fn bytes(self, count: usize) -> usize {
        match self {
            Encoding::F32 => 4 * count,
            Encoding::F16 => 2 * count,
            Encoding::Q8_0 => count / BLOCK as usize * 34,
            Encoding::Q4_0 => count / BLOCK as usize * 18,
        }
    }

    pub fn encode(self, flat: &Tensor) -> Vec<u8> {
        let blocks = || flat.to_kind(Kind::Float).view([-1, BLOCK]);
        let in_units =
            |scales: &Tensor| blocks() * scales.reciprocal().masked_fill(&scales.eq(0.0), 0.0);
        let (scales, codes) = match self {
            Encoding::F32 => return to_bytes(&flat.to_kind(Kind::Float)),
            Encoding::F16 => return to_bytes(&flat.to_kind(Kind::Half)),
            Encoding::Q8_0 => {
                let scales = blocks().abs().amax([1], true) / 127.0;
                let codes = in_units(&scales).round().to_kind(Kind::Int8).view_dtype(Kind::Uint8);
                (scales, codes)
            }
            Encoding::Q4_0 => {
                // The weight of the largest magnitude takes the level -8, whatever its sign.
                let scales = blocks().gather(1, &blocks().abs().argmax(1, true), false) / -8.0;
                let halves =
                    (in_units(&scales) + 8.5).clamp(0.0, 15.0).to_kind(Kind::Uint8).chunk(2, 1);
                (scales, &halves[0] + &halves[1] * 16)
            }
        };
        to_bytes(&Tensor::cat(&[scales.to_kind(Kind::Half).view_dtype(Kind::Uint8), codes], 1))
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;
    use crate::testing::random;

    #[test]
    fn blocks_decode_to_within_a_step_of_their_weights() {
        let weights =
            Tensor::cat(&[random(&[96], 0), Tensor::zeros([32], tch::kind::FLOAT_CPU)], 0);
        for (encoding, step) in [(Encoding::Q8_0, 1.0 / 127.0), (Encoding::Q4_0, 1.0 / 8.0)] {
            let bytes = encoding.encode(&weights);
            assert_eq!(bytes.len(), encoding.bytes(128));
            for (at, weight) in Vec::<f32>::try_from(&weights).unwrap().into_iter().enumerate() {
                let block = &bytes[encoding.bytes(at)..];
                let level = match encoding {
                    Encoding::Q8_0 => f32::from(block[2 + at % 32] as i8),
                    _ => f32::from(block[2 + at % 16] >> (at % 32 / 16 * 4) & 15) - 8.0,
                };
                assert!(
                    (f16::from_le_bytes([block[0], block[1]]).to_f32() * level - weight).abs()
                        <= step,
                    "{at}"
                );
            }
        }
    }
}
