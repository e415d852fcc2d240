//! `config.json` of the text families, as transformers 4 and 5 write it.

use serde_json::Value;

use super::family::{FAMILIES, Family};
use super::setting::{size, size_or, unsupported};
use super::{ModelSource, renamed};
use crate::model::vision::VisionEncoderConfig;
use crate::msg;
use crate::params::{QuantMethod, QuantType, Quantization};
use crate::util::i18n::{Message, list};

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

#[derive(Clone, Debug)]
pub struct TextConfig {
    pub family: Family,
    /// What the names of its body's tensors start with.
    pub root: &'static str,
    pub vocab: i64,
    pub hidden: i64,
    pub intermediate: i64,
    pub heads: i64,
    pub kv_heads: i64,
    pub head_dim: i64,
    pub max_positions: i64,
    pub norm_eps: f64,
    pub rope_theta: f64,
    pub rope_scaling: RopeScaling,
    pub qkv_bias: bool,
    pub attention_output_bias: bool,
    pub mlp_bias: bool,
    pub tied_head: bool,
    /// Of each float in the checkpoint.
    pub stored_bytes: i64,
    /// One entry a layer: how far back it attends, if that is limited.
    pub windows: Vec<Option<i64>>,
    /// An encoder's kinds of segment; and the position of its first token.
    pub segments: i64,
    pub first_position: i64,
    pub t5: Option<T5Config>,
    pub vision_encoder: Option<VisionEncoderConfig>,
    /// The tokens that the model's makers end generation on.
    pub stop_ids: Vec<u32>,
    /// How the checkpoint is quantized already, if it is.
    pub stored_quantization: Option<Quantization>,
}

#[derive(Clone, Copy, Debug)]
pub struct T5Config {
    pub decoder_layers: i64,
    /// Of relative positions, and the distance that the last one starts at.
    pub buckets: i64,
    pub max_distance: i64,
    pub is_gated: bool,
    pub scales_output: bool,
    pub start_id: i64,
}

impl TextConfig {
    pub fn load(source: &ModelSource) -> Result<TextConfig, Message> {
        source.require("config.json", &mut |_, _| Ok(()))?;
        let (config, generation) =
            (source.json("config.json")?, source.json("generation_config.json")?);
        if config["model_type"] != "idefics3" && config["model_type"] != "smolvlm" {
            return TextConfig::parse(&config, &generation);
        }
        let mut text = config["text_config"].as_object().cloned().unwrap_or_default();
        let shared = ["tie_word_embeddings", "dtype", "torch_dtype", "quantization_config"];
        text.extend(shared.map(|name| (name.to_owned(), config[name].clone())));
        let vision_encoder = Some(VisionEncoderConfig::of(&config, &source.preprocessor()?)?);
        Ok(TextConfig {
            root: "model.text_model.",
            vision_encoder,
            ..TextConfig::parse(&text.into(), &generation)?
        })
    }

    /// The tensor that holds the output head's rows.
    pub fn head_tensor(&self) -> &'static str {
        match self.family {
            _ if !self.tied_head => "lm_head.weight",
            Family::Gpt2 => "transformer.wte.weight",
            _ => "model.embed_tokens.weight",
        }
    }

    /// Learned positions end; rotary ones only get worse.
    pub fn length_limit(&self) -> Option<usize> {
        (self.family == Family::Gpt2 || self.family.is_encoder())
            .then_some(self.max_positions as usize)
    }

    fn parse(config: &Value, generation: &Value) -> Result<TextConfig, Message> {
        let model_type = config["model_type"].as_str().unwrap_or("?");
        let Some(&(_, family)) = FAMILIES.iter().find(|(name, _)| *name == model_type) else {
            let supported = list(FAMILIES.iter().map(|(name, _)| name));
            return Err(msg!(
                "model-family-unsupported",
                found = model_type,
                supported = supported
            ));
        };
        let (t5, config) =
            (renamed::t5_parts(config, family)?, &renamed::as_llama(config, family)?);
        if config["hidden_act"].as_str().is_some_and(|name| name != "silu") {
            return Err(unsupported("hidden_act", &config["hidden_act"]));
        }
        let (hidden, heads) = (size(config, "hidden_size")?, size(config, "num_attention_heads")?);
        let kv_heads = size_or(config, "num_key_value_heads", heads)?;
        if heads % kv_heads != 0 {
            return Err(unsupported("num_key_value_heads", &config["num_key_value_heads"]));
        }
        let rope = if config["rope_scaling"].is_object() {
            &config["rope_scaling"]
        } else {
            &config["rope_parameters"]
        };
        let attention_bias =
            config["attention_bias"] == true && matches!(family, Family::Llama | Family::Qwen3);
        Ok(TextConfig {
            family,
            root: family.root(),
            segments: config["type_vocab_size"].as_i64().unwrap_or(0),
            first_position: config["first_position"].as_i64().unwrap_or(0),
            t5,
            vision_encoder: None,
            vocab: size(config, "vocab_size")?,
            hidden,
            intermediate: size(config, "intermediate_size")?,
            heads,
            kv_heads,
            head_dim: size_or(
                config,
                "head_dim",
                if family == Family::Qwen3 { 128 } else { hidden / heads },
            )?,
            max_positions: size_or(config, "max_position_embeddings", 2048)?,
            norm_eps: config["rms_norm_eps"].as_f64().unwrap_or(1e-6),
            rope_theta: rope["rope_theta"]
                .as_f64()
                .or(config["rope_theta"].as_f64())
                .unwrap_or(10_000.0),
            rope_scaling: rope_scaling(rope)?,
            qkv_bias: attention_bias || family == Family::Qwen2,
            attention_output_bias: attention_bias,
            mlp_bias: config["mlp_bias"] == true && family == Family::Llama,
            tied_head: config["tie_word_embeddings"] == true,
            stored_bytes: match config["dtype"].as_str().or(config["torch_dtype"].as_str()) {
                Some("bfloat16" | "float16") => 2,
                _ => 4,
            },
            windows: windows(config, family)?,
            stop_ids: [config, generation]
                .iter()
                .flat_map(|file| ids(&file["eos_token_id"]))
                .collect(),
            stored_quantization: stored_quantization(&config["quantization_config"])?,
        })
    }
}

fn stored_quantization(stored: &Value) -> Result<Option<Quantization>, Message> {
    let quant_bits = match stored["quant_method"].as_str() {
        _ if stored.is_null() => return Ok(None),
        None | Some("bitsandbytes") if stored["load_in_4bit"] == true => 4,
        None | Some("bitsandbytes") if stored["load_in_8bit"] == true => 8,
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

fn ids(one_or_many: &Value) -> Vec<u32> {
    let items = one_or_many.as_array().map_or(std::slice::from_ref(one_or_many), Vec::as_slice);
    items.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

fn rope_scaling(rope: &Value) -> Result<RopeScaling, Message> {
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

fn windows(config: &Value, family: Family) -> Result<Vec<Option<i64>>, Message> {
    let layers = size(config, "num_hidden_layers")?;
    if layers > 4096 {
        return Err(unsupported("num_hidden_layers", &layers.into()));
    }
    // Null means no window; only a missing key means the default.
    let window = config.get("sliding_window").map_or(Some(4096), Value::as_i64);
    let slides = |layer: i64| match family {
        Family::Mistral => true,
        Family::Qwen2 | Family::Qwen3 if config["use_sliding_window"] != true => false,
        Family::Qwen2 | Family::Qwen3 => match config["layer_types"][layer as usize].as_str() {
            Some(kind) => kind == "sliding_attention",
            None => layer >= config["max_window_layers"].as_i64().unwrap_or(28),
        },
        _ => false,
    };
    Ok((0..layers).map(|layer| window.filter(|_| slides(layer))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(extra: Value) -> Result<TextConfig, Message> {
        let mut config = json!({"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8,
            "num_attention_heads": 2, "num_hidden_layers": 2, "eos_token_id": 1});
        config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        TextConfig::parse(&config, &json!({"eos_token_id": [2, 3]}))
    }

    #[test]
    fn reads_the_layout_of_transformers_4() {
        let config =
            parse(json!({"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2.0}}))
                .unwrap();
        assert_eq!(
            (config.rope_theta, config.rope_scaling),
            (5e5, RopeScaling::Linear { factor: 2.0 })
        );
        assert_eq!(config.stop_ids, [1, 2, 3]);
        let unused_window =
            json!({"model_type": "qwen2", "sliding_window": 4, "max_window_layers": 0});
        assert_eq!(parse(unused_window).unwrap().windows, [None, None]);
    }

    #[test]
    fn refuses_by_name_what_it_would_compute_wrongly() {
        for (extra, named) in [
            (json!({"model_type": "gemma3"}), "gemma3"),
            (json!({"rope_scaling": {"rope_type": "yarn"}}), "yarn"),
            (json!({"hidden_act": "relu"}), "relu"),
            (json!({"num_attention_heads": 0}), "num_attention_heads"),
            (json!({"quantization_config": {"quant_method": "gptq"}}), "gptq"),
        ] {
            assert!(parse(extra).unwrap_err().to_string().contains(named), "{named}");
        }
    }
}
