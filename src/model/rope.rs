//! Reads the settings of a rotary position embedding (RoPE) from `config.json`.

use serde_json::Value;

use super::setting::unsupported;
use crate::util::i18n::Message;

/// The values of transformers' `rope_type` that the trainer computes.
#[derive(Clone, Copy, Debug, PartialEq)]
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RopeSpec {
    /// The number of features that are rotated in each head, which is all of them.
    pub dim: i64,
    pub theta: f64,
    pub scaling: RopeScaling,
}

impl RopeSpec {
    pub(super) fn parse(config: &Value, dim: i64) -> Result<RopeSpec, Message> {
        let rope = RopeSpec::settings(config);
        let theta = rope["rope_theta"].as_f64().or(config["rope_theta"].as_f64());
        Ok(RopeSpec { dim, theta: theta.unwrap_or(10_000.0), scaling: scaling(rope)? })
    }

    /// Returns the object that transformers 4 calls `rope_scaling` and 5 calls `rope_parameters`.
    pub(super) fn settings(config: &Value) -> &Value {
        if config["rope_scaling"].is_object() {
            &config["rope_scaling"]
        } else {
            &config["rope_parameters"]
        }
    }
}

fn scaling(rope: &Value) -> Result<RopeScaling, Message> {
    let number = |name: &str| rope[name].as_f64().ok_or_else(|| unsupported("rope_scaling", rope));
    match rope["rope_type"].as_str().or(rope["type"].as_str()) {
        None | Some("default") => Ok(RopeScaling::None),
        Some("linear") => Ok(RopeScaling::Linear { factor: number("factor")? }),
        Some("llama3") => Ok(RopeScaling::Llama3 {
            factor: number("factor")?,
            low_frequency_factor: number("low_freq_factor")?,
            high_frequency_factor: number("high_freq_factor")?,
            original_positions: number("original_max_position_embeddings")?,
        }),
        Some(other) => Err(unsupported("rope_scaling", &other.into())),
    }
}
