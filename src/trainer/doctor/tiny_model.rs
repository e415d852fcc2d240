//! A Llama with random weights and a byte tokenizer, small enough to train in a moment.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::files::write_json;
use nibble::random;
use serde_json::{Map, Value, json};
use tch::Kind;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::tensor_io;

const END: &str = "<|end|>";
const VOCAB: i64 = 257;
const HIDDEN: i64 = 64;
const INTERMEDIATE: i64 = 128;
const LAYERS: usize = 2;

pub fn write(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let config = json!({
        "model_type": "llama", "vocab_size": VOCAB, "hidden_size": HIDDEN, "intermediate_size": INTERMEDIATE,
        "num_hidden_layers": LAYERS, "num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": true,
        "eos_token_id": 0,
    });
    write_json(&folder.join("config.json"), &config)?;
    write_json(&folder.join("tokenizer.json"), &tokenizer())?;

    let weights = shapes().into_iter().map(|(name, shape)| {
        let values = tensor_io::uniform(&shape, 0.15, random::stream(0, &name, 0));
        let values = if shape.len() == 1 { values + 1.0 } else { values };
        (format!("model.{name}.weight"), values.to_kind(Kind::BFloat16))
    });
    Ok(tensor_io::write(&folder.join("model.safetensors"), &weights.collect::<Vec<_>>(), ("format", "pt"))?)
}

fn shapes() -> Vec<(String, Vec<i64>)> {
    let block: [(&str, &[i64]); 9] = [
        ("input_layernorm", &[HIDDEN]),
        ("self_attn.q_proj", &[HIDDEN, HIDDEN]),
        ("self_attn.k_proj", &[HIDDEN / 2, HIDDEN]),
        ("self_attn.v_proj", &[HIDDEN / 2, HIDDEN]),
        ("self_attn.o_proj", &[HIDDEN, HIDDEN]),
        ("post_attention_layernorm", &[HIDDEN]),
        ("mlp.gate_proj", &[INTERMEDIATE, HIDDEN]),
        ("mlp.up_proj", &[INTERMEDIATE, HIDDEN]),
        ("mlp.down_proj", &[HIDDEN, INTERMEDIATE]),
    ];
    let blocks =
        (0..LAYERS).flat_map(|layer| block.map(|(name, shape)| (format!("layers.{layer}.{name}"), shape.to_vec())));
    blocks.chain([("embed_tokens".to_owned(), vec![VOCAB, HIDDEN]), ("norm".to_owned(), vec![HIDDEN])]).collect()
}

fn tokenizer() -> Value {
    let mut bytes: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    bytes.sort();
    let vocab: Map<String, Value> = std::iter::once(END.to_owned()).chain(bytes).zip((0..).map(Value::from)).collect();
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
    json!({
        "version": "1.0",
        "added_tokens": [{
            "id": 0, "content": END, "special": true, "single_word": false, "lstrip": false, "rstrip": false,
            "normalized": false,
        }],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}
