//! SLB (arXiv 2009.08695) for a calibrated weight: each code is a distribution over the grid's
//! levels, which a rising temperature sharpens.
//!
//! The paper trains a logit for every level. Here the distribution is kept to the two levels on
//! either side of a real-valued position, so a weight costs one parameter at any width:
//!
//! ```text
//! P(upper level) = ½ + ½ · tanh(T · (fraction − ½)) / tanh(T / 2)
//! ```
//!
//! That is a softmax over two logits, stretched so that a position on a level gives that level at
//! every temperature `T`. The positions start on the calibrated codes, so training starts from the
//! calibrated model, and a code changes only when its gradient keeps one sign over many steps.

use nibble::model::low_bit::Levels;
use nibble::params::annealing::Annealing;
use tch::{Kind, Tensor};

use super::GridWeight;

/// A position moves by this multiple of the learning rate, divided by the root of the number of steps.
/// Under AdamW, a gradient that is only noise then moves it by about a seventh of a level in a run of
/// any length, at the default rate. That is too little to change its code.
const TRAVEL: f64 = 25.0;

pub(super) struct SearchedCodes {
    /// This is flat, and holds each weight's position divided by `rate`.
    pub logits: Tensor,
    pub rate: f64,
    pub annealing: Annealing,
}

/// The distributions of one training step.
pub(super) struct SoftCodes {
    logits: Tensor,
    rate: f64,
    temperature: f64,
}

/// What each weight's expected level and its derivative share.
pub(super) struct Expectation {
    /// This lies halfway between the two levels.
    middle: Tensor,
    /// This is half of their distance, divided by `tanh(T / 2)`.
    amplitude: Tensor,
    tanh: Tensor,
    /// This is the derivative of the argument of `tanh` by the logit.
    steepness: f64,
}

/// Returns the lowest and the highest code of the weight's grid.
fn code_range(weight: &GridWeight) -> (f64, f64) {
    let spec = weight.grid.spec();
    let lowest = match spec.levels {
        Levels::Uniform { lowest_code, .. } => lowest_code,
        Levels::Table(_) => 0,
    };
    (lowest.into(), spec.top_code().into())
}

impl SearchedCodes {
    /// `parameter` makes a trainable tensor from its initial values.
    pub fn new(
        weight: &GridWeight,
        annealing: Annealing,
        parameter: impl Fn(&Tensor) -> Tensor,
    ) -> SearchedCodes {
        let rate = TRAVEL / (annealing.steps as f64).sqrt();
        SearchedCodes {
            logits: parameter(&(weight.codes().to_kind(Kind::Float) / rate)),
            rate,
            annealing,
        }
    }

    /// Returns the most probable codes on the grid of `weight`.
    pub fn codes(&self, weight: &GridWeight) -> Tensor {
        let (lowest, highest) = code_range(weight);
        (self.logits.detach() * self.rate).clamp_(lowest, highest).round_().to_kind(Kind::Uint8)
    }

    /// Returns `None` once the codes are hard.
    pub fn soft_at(&self, step: u64) -> Option<SoftCodes> {
        let temperature = self.annealing.temperature(step)?;
        Some(SoftCodes { logits: self.logits.detach(), rate: self.rate, temperature })
    }
}

impl SoftCodes {
    /// A position beyond the grid counts as the last level and keeps that level's gradient, so that
    /// it can come back.
    pub fn expectation(&self, weight: &GridWeight) -> Expectation {
        let temperature = self.temperature;
        let (lowest, highest) = code_range(weight);
        let mut fraction = (&self.logits * self.rate).clamp_(lowest, highest);
        let lower_codes = fraction.floor().clamp_max_(highest - 1.0);
        fraction -= &lower_codes;
        let table = weight.level_table();
        let [lower, upper] = [0, 1].map(|start| table.narrow(0, start, highest as i64));
        let lower_codes = lower_codes.to_kind(Kind::Int);
        let amplitudes = (&upper - &lower) / (2.0 * (temperature / 2.0).tanh());
        Expectation {
            middle: ((lower + upper) / 2.0).index_select(0, &lower_codes),
            amplitude: amplitudes.index_select(0, &lower_codes),
            tanh: fraction.g_sub_scalar_(0.5).g_mul_scalar_(temperature).tanh_(),
            steepness: temperature * self.rate,
        }
    }
}

impl Expectation {
    pub fn levels(&self) -> Tensor {
        self.middle.addcmul(&self.amplitude, &self.tanh)
    }

    /// Returns the derivative of each level by its logit.
    pub fn slopes(&self) -> Tensor {
        Tensor::tanh_backward(&self.amplitude, &self.tanh).g_mul_scalar_(self.steepness)
    }
}
