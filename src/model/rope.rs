//! Reads a rotary position embedding (RoPE) from `config.json`, and computes its frequencies as
//! transformers' `modeling_rope_utils.py` does.

use std::f64::consts::TAU;

use serde_json::Value;

use super::setting::{optional_positive, unsupported};
use crate::util::i18n::Message;

/// The frequencies are computed before any weight has confirmed a head's size, so that size is limited.
const MAX_DIM: i64 = 1 << 16;

/// The values of transformers' `rope_type` that the trainer computes. `original_positions` is the
/// length that the model was pretrained on.
#[derive(Clone, Debug, PartialEq)]
pub enum RopeScaling {
    None,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        low_frequency_factor: f64,
        high_frequency_factor: f64,
        original_positions: f64,
    },
    /// Dynamic NTK scaling raises `theta` for a sequence that is longer than the original.
    Dynamic {
        factor: f64,
        original_positions: f64,
    },
    Yarn(Yarn),
    /// Only the first pairs turn, at the frequencies that they have in a whole head, over `factor`.
    Proportional {
        turning_pairs: usize,
        factor: f64,
    },
    /// LongRoPE has a divisor for each frequency, and another for a sequence that is longer than the
    /// original.
    LongRope {
        short: Vec<f64>,
        long: Vec<f64>,
        original_positions: f64,
    },
}

/// YaRN (<https://arxiv.org/abs/2309.00071>) divides the slow frequencies by `factor`, keeps the fast
/// ones, and blends those in between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    pub factor: f64,
    pub original_positions: f64,
    /// The blend lies between the pairs that turn this often in the original length.
    pub turns: [f64; 2],
    /// Whether the blend begins and ends at whole pairs.
    pub truncates: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RopeSpec {
    /// The number of features that are rotated, at the start of each head.
    pub dim: i64,
    /// Whether neighbouring features form a pair. Otherwise `i` pairs with `i + dim / 2`.
    pub is_interleaved: bool,
    pub theta: f64,
    pub scaling: RopeScaling,
    /// This multiplies the rotated features. transformers calls it `attention_factor`.
    pub gain: f64,
}

impl Yarn {
    pub const USUAL_TURNS: [f64; 2] = [32.0, 1.0];

    /// Returns the paper's gain for a factor, whose logarithm is weighted by `mscale`.
    pub fn gain(factor: f64, mscale: f64) -> f64 {
        1.0 + 0.1 * mscale * factor.max(1.0).ln()
    }
}

impl RopeSpec {
    /// Returns the object that transformers 4 calls `rope_scaling` and 5 calls `rope_parameters`.
    pub(super) fn settings(config: &Value) -> &Value {
        if config["rope_scaling"].is_object() {
            &config["rope_scaling"]
        } else {
            &config["rope_parameters"]
        }
    }

    /// Reads `settings` for heads of which `dim` features are rotated. A value that they lack is
    /// taken from `config`.
    pub(super) fn parse(
        settings: &Value,
        config: &Value,
        dim: i64,
        max_positions: i64,
    ) -> Result<RopeSpec, Message> {
        if !(2..=MAX_DIM).contains(&dim) || dim % 2 != 0 {
            return Err(unsupported("head_dim", &dim.into()));
        }
        let invalid = || unsupported("rope_scaling", settings);
        let optional = |name: &str| settings[name].as_f64().filter(|number| *number > 0.0);
        let number = |name: &str| optional(name).ok_or_else(invalid);
        let divisors = |name: &str| {
            let all = serde_json::from_value::<Vec<f64>>(settings[name].clone()).ok();
            let fits =
                |all: &Vec<f64>| all.len() as i64 == dim / 2 && all.iter().all(|one| *one > 0.0);
            all.filter(fits).ok_or_else(invalid)
        };
        // Phi-3 keeps this beside the settings, and that value wins.
        let original_positions = config["original_max_position_embeddings"]
            .as_f64()
            .or(optional("original_max_position_embeddings"))
            .unwrap_or(max_positions as f64);
        let factor = optional("factor").unwrap_or(max_positions as f64 / original_positions);
        let gain_or = |usual: f64| settings["attention_factor"].as_f64().unwrap_or(usual);
        let (scaling, gain) = match settings["rope_type"].as_str().or(settings["type"].as_str()) {
            // Text alone is rotated alike on each axis of Qwen2.5-VL's `mrope`.
            None | Some("default" | "mrope") => (RopeScaling::None, 1.0),
            Some("linear") => (RopeScaling::Linear { factor: number("factor")? }, 1.0),
            Some("llama3") => {
                let scaling = RopeScaling::Llama3 {
                    factor: number("factor")?,
                    low_frequency_factor: number("low_freq_factor")?,
                    high_frequency_factor: number("high_freq_factor")?,
                    original_positions,
                };
                (scaling, 1.0)
            }
            Some("dynamic") => {
                let original_positions = max_positions as f64;
                (RopeScaling::Dynamic { factor: number("factor")?, original_positions }, 1.0)
            }
            Some("yarn") => {
                let [fast, slow] = Yarn::USUAL_TURNS;
                let turns =
                    [optional("beta_fast").unwrap_or(fast), optional("beta_slow").unwrap_or(slow)];
                let truncates = settings["truncate"] != false;
                let usual = match optional("mscale").zip(optional("mscale_all_dim")) {
                    Some((own, of_all)) => Yarn::gain(factor, own) / Yarn::gain(factor, of_all),
                    None => Yarn::gain(factor, 1.0),
                };
                (
                    RopeScaling::Yarn(Yarn { factor, original_positions, turns, truncates }),
                    gain_or(usual),
                )
            }
            Some("longrope") => {
                let (short, long) = (divisors("short_factor")?, divisors("long_factor")?);
                let usual = (1.0 + factor.max(1.0).ln() / original_positions.ln()).sqrt();
                (RopeScaling::LongRope { short, long, original_positions }, gain_or(usual))
            }
            Some("proportional") => {
                let share = optional("partial_rotary_factor").unwrap_or(1.0);
                let turning_pairs = (share * dim as f64 / 2.0) as usize;
                let factor = optional("factor").unwrap_or(1.0);
                (RopeScaling::Proportional { turning_pairs, factor }, 1.0)
            }
            Some(other) => return Err(unsupported("rope_scaling", &other.into())),
        };
        let theta =
            optional_positive(settings, "rope_theta")?.or(optional_positive(config, "rope_theta")?);
        Ok(RopeSpec { dim, is_interleaved: false, theta: theta.unwrap_or(10_000.0), scaling, gain })
    }

    /// Returns the length up to which every sequence has the same frequencies, if there is a limit.
    pub fn constant_up_to(&self) -> Option<i64> {
        match self.scaling {
            RopeScaling::Dynamic { original_positions, .. }
            | RopeScaling::LongRope { original_positions, .. } => Some(original_positions as i64),
            RopeScaling::None
            | RopeScaling::Linear { .. }
            | RopeScaling::Llama3 { .. }
            | RopeScaling::Proportional { .. }
            | RopeScaling::Yarn(_) => None,
        }
    }

    /// Returns the unscaled frequency `theta^(-2i / dim)` of each pair `i` of features.
    pub fn plain_frequencies(&self) -> impl Iterator<Item = f64> {
        (0..self.dim / 2).map(|pair| self.theta.powf(-2.0 * pair as f64 / self.dim as f64))
    }

    /// Returns each pair's radians per position, in a sequence of `length` tokens.
    pub fn frequencies(&self, length: i64) -> Vec<f64> {
        let (dim, length) = (self.dim as f64, length as f64);
        let blend = |plain: f64, factor: f64, kept: f64| {
            let kept = kept.clamp(0.0, 1.0);
            plain * (kept + (1.0 - kept) / factor)
        };
        let scaled = |(pair, plain): (usize, f64)| match self.scaling {
            RopeScaling::None => plain,
            RopeScaling::Linear { factor } => plain / factor,
            RopeScaling::Proportional { turning_pairs, .. } if pair >= turning_pairs => 0.0,
            RopeScaling::Proportional { factor, .. } => plain / factor,
            RopeScaling::Llama3 {
                factor,
                low_frequency_factor: low,
                high_frequency_factor: high,
                original_positions,
            } => blend(plain, factor, (original_positions * plain / TAU - low) / (high - low)),
            RopeScaling::Dynamic { factor, original_positions } => {
                let stretch = factor * (length / original_positions).max(1.0) - (factor - 1.0);
                plain * stretch.powf(-2.0 * pair as f64 / (dim - 2.0).max(1.0))
            }
            RopeScaling::Yarn(Yarn { factor, original_positions, turns, truncates }) => {
                let [low, high] = turns.map(|turns| {
                    dim * (original_positions / (turns * TAU)).ln() / (2.0 * self.theta.ln())
                });
                let (low, high) = if truncates { (low.floor(), high.ceil()) } else { (low, high) };
                let (low, high) = (low.max(0.0), high.min(dim - 1.0));
                let width = if low == high { 0.001 } else { high - low };
                blend(plain, factor, 1.0 - (pair as f64 - low) / width)
            }
            RopeScaling::LongRope { ref short, ref long, original_positions } => {
                plain / if length > original_positions { long[pair] } else { short[pair] }
            }
        };
        self.plain_frequencies().enumerate().map(scaled).collect()
    }
}
