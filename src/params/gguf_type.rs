//! The table of GGUF file types. Each names a mix of ggml's tensor types, as in `llama-quantize`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "snake_case")]
pub enum GgufType {
    #[default]
    F16,
    Q8_0,
    #[serde(rename = "q6_k")]
    #[value(name = "q6_k")]
    Q6K,
    #[serde(rename = "q5_k_m")]
    #[value(name = "q5_k_m")]
    Q5KM,
    #[serde(rename = "q4_k_m")]
    #[value(name = "q4_k_m")]
    Q4KM,
    #[serde(rename = "q4_k_s")]
    #[value(name = "q4_k_s")]
    Q4KS,
    #[serde(rename = "iq4_nl")]
    #[value(name = "iq4_nl")]
    Iq4Nl,
    Q4_0,
    #[serde(rename = "q3_k_m")]
    #[value(name = "q3_k_m")]
    Q3KM,
    #[serde(rename = "q2_k")]
    #[value(name = "q2_k")]
    Q2K,
    Q1_0,
    Trained,
}

impl GgufType {
    /// Returns the bits of most of the file's codes, and the type's number in llama.cpp's
    /// `llama_ftype`. `trained` has neither, since it stands for the type that a run was trained in.
    pub fn bits_and_number(self) -> Option<(u8, u32)> {
        Some(match self {
            GgufType::F16 => (16, 1),
            GgufType::Q8_0 => (8, 7),
            GgufType::Q6K => (6, 18),
            GgufType::Q5KM => (5, 17),
            GgufType::Q4KM => (4, 15),
            GgufType::Q4KS => (4, 14),
            GgufType::Iq4Nl => (4, 25),
            GgufType::Q4_0 => (4, 2),
            GgufType::Q3KM => (3, 12),
            GgufType::Q2K => (2, 10),
            GgufType::Q1_0 => (1, 40),
            GgufType::Trained => return None,
        })
    }

    /// Returns the `quant_bits` of a job that trains this type, which is the narrowest that holds
    /// its codes.
    pub fn quant_bits(self) -> Option<u8> {
        let (bits, _) = self.bits_and_number()?;
        let widths = super::qat::SHIPPING.iter().flat_map(|method| method.bit_widths());
        widths.filter(|&width| width >= bits).min()
    }

    /// Returns the type that a job trains at a width, unless it names another.
    pub fn usual_at(quant_bits: u8) -> Option<GgufType> {
        let usual = [GgufType::Q8_0, GgufType::Q4KS, GgufType::Q3KM, GgufType::Q2K, GgufType::Q1_0];
        usual.into_iter().find(|own| own.quant_bits() == Some(quant_bits))
    }
}
