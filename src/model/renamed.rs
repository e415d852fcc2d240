//! The other families' configurations under Llama's names.

use serde_json::{Value, json};

use super::setting::{require, size, size_or, unsupported};
use super::{Family, T5Config};
use crate::util::i18n::Message;

pub fn as_llama(config: &Value, family: Family) -> Result<Value, Message> {
    let changes = match family {
        Family::Gpt2 => gpt2(config)?,
        Family::Bert | Family::Roberta => bert(config, family)?,
        Family::DistilBert => distilbert(config)?,
        Family::T5 => t5(config)?,
        _ => return Ok(config.clone()),
    };
    let mut renamed = config.clone();
    changes
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| renamed[name] = value.clone());
    // Each has been held to its own activation.
    renamed["hidden_act"] = Value::Null;
    Ok(renamed)
}

fn gpt2(config: &Value) -> Result<Value, Message> {
    require(config, "scale_attn_weights", true)?;
    require(config, "scale_attn_by_inverse_layer_idx", false)?;
    require(config, "add_cross_attention", false)?;
    require(config, "activation_function", "gelu_pytorch_tanh")
        .or_else(|_| require(config, "activation_function", "gelu_new"))?;
    let hidden = size(config, "n_embd")?;
    Ok(json!({
        "hidden_size": hidden, "intermediate_size": size_or(config, "n_inner", 4 * hidden)?,
        "num_attention_heads": size(config, "n_head")?, "num_hidden_layers": size(config, "n_layer")?,
        "max_position_embeddings": size_or(config, "n_positions", 1024)?,
        "rms_norm_eps": config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5),
        "tie_word_embeddings": config["tie_word_embeddings"] != false,
    }))
}

fn bert(config: &Value, family: Family) -> Result<Value, Message> {
    require(config, "hidden_act", "gelu")?;
    require(config, "position_embedding_type", "absolute")?;
    require(config, "is_decoder", false)?;
    // RoBERTa counts positions from after its padding token.
    let first = if family == Family::Roberta {
        config["pad_token_id"].as_i64().unwrap_or(1) + 1
    } else {
        0
    };
    Ok(json!({
        "first_position": first, "max_position_embeddings": size_or(config, "max_position_embeddings", 512)? - first,
        "type_vocab_size": size_or(config, "type_vocab_size", 2)?,
        "rms_norm_eps": config["layer_norm_eps"].as_f64().unwrap_or(1e-12),
    }))
}

fn distilbert(config: &Value) -> Result<Value, Message> {
    require(config, "activation", "gelu")?;
    Ok(json!({
        "hidden_size": size(config, "dim")?, "intermediate_size": size(config, "hidden_dim")?, "type_vocab_size": 0,
        "num_attention_heads": size(config, "n_heads")?, "num_hidden_layers": size(config, "n_layers")?,
        "max_position_embeddings": size_or(config, "max_position_embeddings", 512)?, "rms_norm_eps": 1e-12,
    }))
}

fn t5(config: &Value) -> Result<Value, Message> {
    Ok(json!({
        "hidden_size": size(config, "d_model")?, "intermediate_size": size(config, "d_ff")?, "head_dim": size(config, "d_kv")?,
        "num_attention_heads": size(config, "num_heads")?, "num_hidden_layers": size(config, "num_layers")?,
        "max_position_embeddings": size_or(config, "n_positions", 512)?,
        "rms_norm_eps": config["layer_norm_epsilon"].as_f64().unwrap_or(1e-6),
        // transformers 5 calls every T5 tied, and gives those that are not a head of their own all the same.
        "tie_word_embeddings": scales_output(config),
    }))
}

fn scales_output(config: &Value) -> bool {
    config["scale_decoder_outputs"].as_bool().unwrap_or(config["tie_word_embeddings"] != false)
}

pub fn t5_parts(config: &Value, family: Family) -> Result<Option<T5Config>, Message> {
    if family != Family::T5 {
        return Ok(None);
    }
    let is_gated = match config["feed_forward_proj"].as_str() {
        None | Some("relu") => false,
        Some("gated-gelu") => true,
        Some(_) => return Err(unsupported("feed_forward_proj", &config["feed_forward_proj"])),
    };
    Ok(Some(T5Config {
        decoder_layers: size_or(config, "num_decoder_layers", size(config, "num_layers")?)?
            .min(4096),
        buckets: size_or(config, "relative_attention_num_buckets", 32)?,
        max_distance: size_or(config, "relative_attention_max_distance", 128)?,
        is_gated,
        scales_output: scales_output(config),
        start_id: config["decoder_start_token_id"].as_i64().unwrap_or(0),
    }))
}
