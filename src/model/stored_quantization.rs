//! Reads the `quantization_config` of a checkpoint that is quantized already.

use serde_json::Value;

use crate::msg;
use crate::params::{QuantFormat, QuantMethod, QuantType, Quantization};
use crate::util::i18n::Message;

/// The `quant_method` in the configuration of a result whose weights are ggml's blocks. Only Nibble
/// loads such a folder.
pub const GGML_BLOCKS: &str = "nibble-ggml";

/// How a checkpoint is quantized.
pub type StoredQuantization = Quantization;

pub(super) fn stored_quantization(stored: &Value) -> Result<Option<StoredQuantization>, Message> {
    let quant_bits = match stored["quant_method"].as_str() {
        _ if stored.is_null() => return Ok(None),
        None | Some("bitsandbytes") if stored["load_in_4bit"] == true => 4,
        None | Some("bitsandbytes") if stored["load_in_8bit"] == true => 8,
        Some("compressed-tensors") if let Some(settings) = stored_integers(stored) => {
            return Ok(Some(settings));
        }
        Some(GGML_BLOCKS) if let Some(bits) = stored["bits"].as_u64() => {
            let quant_method = Some(QuantMethod::Qat);
            return Ok(Some(Quantization {
                quant_bits: bits as u8,
                quant_method,
                ..Quantization::default()
            }));
        }
        other => return Err(msg!("model-already-quantized", method = other.unwrap_or("?"))),
    };
    Ok(Some(Quantization {
        quant_bits,
        quant_method: Some(QuantMethod::Bnb),
        bnb_4bit_quant_type: if stored["bnb_4bit_quant_type"] == "nf4" {
            QuantType::Nf4
        } else {
            QuantType::Fp4
        },
        bnb_4bit_use_double_quant: stored["bnb_4bit_use_double_quant"] == true,
        ..Quantization::default()
    }))
}

/// Reads compressed-tensors' configuration, if it has the one scheme that Nibble writes: packed
/// integer weights in groups, with zero points.
fn stored_integers(stored: &Value) -> Option<Quantization> {
    let mut schemes = stored["config_groups"].as_object()?.values();
    let scheme = schemes.next().filter(|_| schemes.next().is_none())?;
    let weights = &scheme["weights"];
    let is_known = stored["format"] == "pack-quantized"
        && scheme["input_activations"].is_null()
        && weights["type"] == "int"
        && weights["symmetric"] == false
        && weights["actorder"].is_null();
    let quant_bits = weights["num_bits"].as_u64()?.try_into().ok()?;
    let has_width = |method: &QuantMethod| method.bit_widths().contains(&quant_bits);
    let settings = Quantization {
        quant_bits,
        quant_method: [QuantMethod::Gptq, QuantMethod::Slb].into_iter().find(has_width),
        quant_format: QuantFormat::CompressedTensors,
        quant_group_size: Some(weights["group_size"].as_u64()?.try_into().ok()?),
        ..Quantization::default()
    };
    (is_known && settings.format().is_some()).then_some(settings)
}
