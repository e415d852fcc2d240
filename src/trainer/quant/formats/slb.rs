//! SLB, the trained format of "Searching for Low-Bit Weights in Quantized Neural Networks" (Yang et
//! al., 2020).
//!
//! Each weight is a distribution over the levels, `softmax(temperature · logits)`. The temperature
//! rises until one level is left, so a higher temperature is a sharper one.

use anyhow::Result;
use nibble::params::annealing::Annealing;
use tch::{Kind, Tensor};

use crate::ffi::with_backward;
use crate::quant::bit_packing::PackedCodes;
use crate::runtime::context::Compute;
use crate::runtime::weight_files::WeightFiles;

/// A level's logit is this times its squared distance, in levels, from the weight. At temperature 1
/// the soft weight then stays close to the float one.
const PULL: f64 = -2.0;
/// Above this temperature the true gradient is nearly zero except between two levels, so the
/// backward pass uses this temperature instead.
const MAX_GRADIENT_TEMPERATURE: f64 = 1.5;

/// The tensors that SLB trains.
pub enum SlbParameters {
    /// The classic recipe has a free logit for each level, `[levels, outputs, …]`.
    Free { logits: Tensor },
    /// In the tuned recipe, the logits follow from one float weight. `clip_range` is the top level
    /// divided by each channel's RMS.
    Tied { weight: Tensor, clip_range: Tensor },
}

/// A weight that SLB is training.
pub struct SlbWeight {
    pub parameters: SlbParameters,
    pub bits: u8,
    pub annealing: Annealing,
    pub compute: Compute,
}

/// A hard weight. Each value is one of `2^bits` levels, evenly spaced from −1 to 1, times its
/// output channel's scale.
pub struct Levels {
    /// Each code is the index of a level. The tensor is u8, in the weight's shape.
    pub codes: Tensor,
    /// The scales are `[outputs, 1, …]`. The classic recipe has none.
    pub scales: Option<Tensor>,
    pub bits: u8,
}

/// Returns the index of the last level.
fn top_code(bits: u8) -> f64 {
    f64::from((1_u8 << bits) - 1)
}

/// Returns the value at a level's index, which may be fractional: `2 · position / top_code − 1`.
fn level_at(position: &Tensor, bits: u8) -> Tensor {
    position * (2.0 / top_code(bits)) - 1.0
}

impl Levels {
    /// Dequantizes to float32.
    pub fn values(&self) -> Tensor {
        self.scales
            .iter()
            .fold(level_at(&self.codes.to_kind(Kind::Float), self.bits), |values, scales| {
                values * scales
            })
    }

    /// Returns the codes as flat bytes, at `bits` bits each.
    pub fn packed(&self) -> Tensor {
        PackedCodes::pack(&self.codes.reshape([-1]), self.bits).to_bytes()
    }

    /// Reads the layer at `path` from a packed file. Returns `None` if it is stored in float.
    pub fn restore(
        files: &WeightFiles,
        path: &str,
        shape: &[i64],
        bits: u8,
    ) -> Result<Option<Levels>> {
        let codes = format!("{path}.codes");
        if files.optional(&codes)?.is_none() {
            return Ok(None);
        }
        let bytes = files.read(&codes, &[Levels::packed_length(shape, bits)])?;
        let scales = files.optional(&format!("{path}.scales"))?;
        Ok(Some(Levels::unpacked(bytes, scales, bits, shape)))
    }

    /// Returns the length of [`Self::packed`] for a weight of this shape.
    fn packed_length(shape: &[i64], bits: u8) -> i64 {
        (shape.iter().product::<i64>() + 7) / 8 * i64::from(bits)
    }

    fn unpacked(bytes: Tensor, scales: Option<Tensor>, bits: u8, shape: &[i64]) -> Levels {
        Levels {
            codes: PackedCodes::from_bytes(bytes, bits, shape.iter().product())
                .unpack()
                .view(shape),
            scales,
            bits,
        }
    }

    /// Returns the distance between neighbouring levels, before scaling.
    pub fn spacing(&self) -> f64 {
        2.0 / top_code(self.bits)
    }

    pub fn shallow_clone(&self) -> Levels {
        Levels {
            codes: self.codes.shallow_clone(),
            scales: self.scales.as_ref().map(Tensor::shallow_clone),
            bits: self.bits,
        }
    }
}

/// Returns the mean over each output channel, as `[outputs, 1, …]`.
fn channel_mean(values: &Tensor) -> Tensor {
    values.mean_dim(Vec::from_iter(1..values.dim() as i64), true, None)
}

fn root_mean_square(weight: &Tensor) -> Tensor {
    channel_mean(&weight.detach().square()).sqrt().clamp_min(1e-12)
}

/// Returns each value's fractional index among the levels.
fn positions(weight: &Tensor, scales: &Tensor, bits: u8) -> Tensor {
    (weight.detach() / scales + 1.0) * (top_code(bits) / 2.0)
}

fn nearest(weight: &Tensor, scales: Tensor, bits: u8) -> Levels {
    let codes =
        positions(weight, &scales, bits).round().clamp(0.0, top_code(bits)).to_kind(Kind::Uint8);
    Levels { codes, scales: Some(scales), bits }
}

/// Returns the levels' indices, along a new first axis for a weight of `dims` axes.
fn level_indices(bits: u8, dims: usize, like: &Tensor) -> Tensor {
    Tensor::arange(1_i64 << bits, (like.kind(), like.device()))
        .view(&[vec![-1], vec![1; dims]].concat()[..])
}

impl SlbParameters {
    /// Returns the clip range that rounds normally distributed weights with the least squared error.
    pub fn normal_clip_range(bits: u8) -> f64 {
        match bits {
            1 => 0.798,
            2 => 1.494,
            _ => 2.514,
        }
    }

    /// Returns, for each channel of a trained weight, the clip range that rounds it with the least
    /// squared error.
    pub fn best_clip_range(weight: &Tensor, bits: u8) -> Tensor {
        let spread = root_mean_square(weight);
        let multiples = (-6..=10).map(|step| {
            spread.full_like(SlbParameters::normal_clip_range(bits) * 1.1_f64.powi(step))
        });
        // The largest value as the top level gives an earlier search's levels back exactly.
        let largest =
            weight.abs().amax(Vec::from_iter(1..weight.dim() as i64), true).clamp_min(1e-12)
                / &spread;
        let candidates: Vec<Tensor> = multiples.chain([largest]).collect();
        let error = |clip_range: &Tensor| {
            channel_mean(&(nearest(weight, &spread * clip_range, bits).values() - weight).square())
        };
        let errors = Tensor::stack(&candidates.iter().map(error).collect::<Vec<_>>(), 0);
        Tensor::stack(&candidates, 0).gather(0, &errors.argmin(0, true), false).squeeze_dim(0)
    }

    /// Returns free logits that favour the levels nearest to a trained weight. BatchNorm makes up
    /// for the lost scale.
    pub fn logits_near(weight: &Tensor, bits: u8) -> Tensor {
        let scales = SlbParameters::best_clip_range(weight, bits) * root_mean_square(weight);
        (positions(weight, &scales, bits).clamp(0.0, top_code(bits))
            - level_indices(bits, weight.dim(), weight))
        .square()
            * PULL
    }
}

impl SlbWeight {
    /// Returns each weight's most likely level.
    pub fn levels(&self) -> Levels {
        match &self.parameters {
            // `max` along the first axis is many times faster than `argmax`.
            SlbParameters::Free { logits } => Levels {
                codes: logits.detach().max_dim(0, false).1.to_kind(Kind::Uint8),
                scales: None,
                bits: self.bits,
            },
            SlbParameters::Tied { weight, clip_range } => {
                nearest(weight, clip_range * root_mean_square(weight), self.bits)
            }
        }
    }

    /// Returns the weight that a training step multiplies by. Once the weights are hard, no
    /// gradient reaches them.
    pub fn at_step(&self, step: u64) -> Tensor {
        self.annealing
            .temperature(step)
            .map_or_else(|| self.levels().values(), |temperature| self.soft(temperature))
    }

    /// Returns each weight's expected level, `Σ softmax(temperature · logits) · levels`.
    fn soft(&self, temperature: f64) -> Tensor {
        match &self.parameters {
            SlbParameters::Free { logits } => {
                let levels =
                    level_at(&level_indices(self.bits, logits.dim() - 1, logits), self.bits);
                ((logits * temperature).softmax(0, None) * levels).sum_dim_intlist(0, false, None)
            }
            // Only the two levels around a weight take part, so the softmax is a sigmoid and every
            // width costs the same.
            SlbParameters::Tied { weight, clip_range } => {
                let scales = clip_range * root_mean_square(weight);
                let mut past_middle = positions(weight, &scales, self.bits);
                let lower = past_middle.floor().clamp_(0.0, top_code(self.bits) - 1.0);
                past_middle -= &lower;
                past_middle -= 0.5;
                let [sharpness, gradient_sharpness] =
                    [temperature, temperature.min(MAX_GRADIENT_TEMPERATURE)]
                        .map(|temperature| -2.0 * PULL * temperature);
                let expected =
                    level_at(&((&past_middle * sharpness).sigmoid_() + lower), self.bits) * scales;
                let backward = move |gradient: Tensor| {
                    let upper_share = (past_middle * gradient_sharpness).sigmoid_();
                    vec![Tensor::sigmoid_backward(&gradient, &upper_share) * gradient_sharpness]
                };
                with_backward(&[weight], || expected, backward)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nibble::params::Params;

    use super::*;
    use crate::testing::{assert_close, random};

    const SHAPE: [i64; 4] = [3, 2, 2, 2];

    fn slb_weight(parameters: SlbParameters, bits: u8) -> SlbWeight {
        SlbWeight {
            parameters,
            bits,
            annealing: Annealing::new(&Params::default(), 80),
            compute: crate::testing::portable(),
        }
    }

    fn double(shape: &[i64], seed: u64) -> Tensor {
        random(shape, seed).to_kind(Kind::Double)
    }

    /// `soft` maps what trains to the soft weight.
    fn assert_gradient_is_the_slope(start: &Tensor, soft: impl Fn(&Tensor) -> Tensor, what: &str) {
        let loss = |trained: &Tensor| (soft(trained) * double(&SHAPE, 9)).sum(None);
        let trained = start.copy().set_requires_grad(true);
        loss(&trained).backward();
        let nudges = Tensor::eye(start.numel() as i64, (Kind::Double, start.device())) * 1e-6;
        let slope = |nudge: Tensor| {
            (loss(&(start + nudge.view_as(start))) - loss(&(start - nudge.view_as(start)))) / 2e-6
        };
        let slopes = Tensor::stack(&nudges.unbind(0).into_iter().map(slope).collect::<Vec<_>>(), 0);
        assert_close(&trained.grad(), &slopes.view_as(start), 1e-6, what);
    }

    #[test]
    fn gradients_match_finite_differences() {
        for bits in [1, 2, 4] {
            for temperature in [1.0, 8.0] {
                let soft = |logits: &Tensor| {
                    slb_weight(SlbParameters::Free { logits: logits.shallow_clone() }, bits)
                        .soft(temperature)
                };
                assert_gradient_is_the_slope(
                    &double(&[&[1 << bits], &SHAPE[..]].concat(), 0),
                    soft,
                    "classic",
                );
            }
            // The scales count as constants, so the clip range here cancels the weight's own spread.
            let tied = |weight: &Tensor| {
                slb_weight(
                    SlbParameters::Tied {
                        weight: weight.shallow_clone(),
                        clip_range: 0.8 / root_mean_square(weight),
                    },
                    bits,
                )
            };
            for temperature in [0.3, MAX_GRADIENT_TEMPERATURE] {
                assert_gradient_is_the_slope(
                    &double(&SHAPE, 0),
                    |weight| tied(weight).soft(temperature),
                    "tuned",
                );
            }
        }
    }

    #[test]
    fn soft_weights_end_at_the_hard_ones() {
        for (bits, levels) in [(1, vec![-1.0, 1.0]), (2, vec![-1.0, -1.0 / 3.0, 1.0 / 3.0, 1.0])] {
            let free = slb_weight(
                SlbParameters::Free { logits: Tensor::eye(1 << bits, tch::kind::FLOAT_CPU) },
                bits,
            );
            assert_close(
                &free.levels().values(),
                &Tensor::from_slice::<f32>(&levels),
                1e-6,
                "levels",
            );
            let weight = random(&SHAPE, 1);
            let tied = slb_weight(
                SlbParameters::Tied {
                    clip_range: SlbParameters::best_clip_range(&weight, bits),
                    weight,
                },
                bits,
            );
            for slb in [free, tied] {
                assert_close(&slb.soft(1e20), &slb.levels().values(), 1e-6, "hot");
                assert!(!slb.soft(1.0).allclose(&slb.levels().values(), 1e-2, 1e-2, false));
            }
        }
    }

    #[test]
    fn a_warm_start_keeps_the_trained_weight_and_packs_without_loss() {
        let weight = random(&[4, 75], 2).pow_tensor_scalar(3);
        let levels = slb_weight(
            SlbParameters::Tied {
                clip_range: SlbParameters::best_clip_range(&weight, 4),
                weight: weight.copy(),
            },
            4,
        )
        .levels();
        assert_close(&levels.values(), &weight, 0.12, "tuned");
        assert!(
            slb_weight(SlbParameters::Free { logits: SlbParameters::logits_near(&weight, 4) }, 4)
                .levels()
                .codes
                .equal(&levels.codes)
        );
        assert_eq!(levels.packed().size(), [Levels::packed_length(&[4, 75], 4)]);
        assert!(Levels::unpacked(levels.packed(), None, 4, &[4, 75]).codes.equal(&levels.codes));
    }
}
