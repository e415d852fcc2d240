//! A language model as llama.cpp and Ollama load it.

mod blocks;
mod container;
mod modelfile;
mod vocabulary;

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use nibble::model::{BaseModel, Family, RopeScaling, TextConfig};
use nibble::params::Params;
use nibble::protocol::{GgufType, Phase};
use tch::Tensor;

use crate::artifact::trained_model::TrainedModel;
use crate::layers::Rope;
use crate::models::TensorStream;
use crate::runtime::context::Context;
use crate::runtime::stdout::progress;
use blocks::{BLOCK, Encoding};
use container::{Header, write_tensor};

pub const MODELFILE: &str = "Modelfile";

/// The end of each layer's path, and ggml's name for it.
#[rustfmt::skip]
const NAMES: &[(&str, &str)] = &[
    ("embed_tokens", "token_embd"), ("model.norm", "output_norm"), ("lm_head", "output"),
    ("input_layernorm", "attn_norm"), ("post_attention_layernorm", "ffn_norm"),
    ("q_proj", "attn_q"), ("k_proj", "attn_k"), ("v_proj", "attn_v"), ("o_proj", "attn_output"),
    ("q_norm", "attn_q_norm"), ("k_norm", "attn_k_norm"),
    ("gate_proj", "ffn_gate"), ("up_proj", "ffn_up"), ("down_proj", "ffn_down"),
    ("wte", "token_embd"), ("wpe", "position_embd"), ("ln_f", "output_norm"), ("ln_1", "attn_norm"), ("ln_2", "ffn_norm"),
    ("c_attn", "attn_qkv"), ("attn.c_proj", "attn_output"), ("c_fc", "ffn_up"), ("mlp.c_proj", "ffn_down"),
];

/// `None` for a tensor that the model does not use.
fn ggml_name(name: &str) -> Option<String> {
    let (path, part) = name.rsplit_once('.')?;
    let (_, layer) = NAMES.iter().find(|(end, _)| path.ends_with(end))?;
    let block = path.split('.').find(|step| step.parse::<u32>().is_ok());
    Some(format!("{}{layer}.{part}", block.map_or(String::new(), |index| format!("blk.{index}."))))
}

fn architecture(family: Family) -> &'static str {
    match family {
        Family::Qwen2 => "qwen2",
        Family::Qwen3 => "qwen3",
        Family::Gpt2 => "gpt2",
        _ => "llama",
    }
}

fn encoding(name: &str, shape: &[i64], wanted: GgufType) -> Encoding {
    match wanted {
        _ if shape.len() == 1 || name.starts_with("position_embd") => Encoding::F32,
        _ if shape[1] % BLOCK != 0 => Encoding::F16,
        GgufType::F16 => Encoding::F16,
        // The embedding and the head lose too much at 4 bits.
        GgufType::Q4_0 if name.starts_with("blk.") => Encoding::Q4_0,
        GgufType::Q4_0 | GgufType::Q8_0 => Encoding::Q8_0,
    }
}

fn describe(header: &mut Header, config: &TextConfig, wanted: GgufType) {
    let name = architecture(config.family);
    header.set("general.architecture", name);
    header.set("general.quantization_version", 2_u32);
    header.set::<u32>(
        "general.file_type",
        match wanted {
            GgufType::F16 => 1,
            GgufType::Q4_0 => 2,
            GgufType::Q8_0 => 7,
        },
    );
    // llama.cpp gives these architectures no sliding window, which is right for as long as a text fits in one.
    let context = config
        .windows
        .iter()
        .flatten()
        .fold(config.max_positions, |least, &window| least.min(window));
    let sizes = [
        ("context_length", context),
        ("block_count", config.windows.len() as i64),
        ("embedding_length", config.hidden),
        ("feed_forward_length", config.intermediate),
        ("attention.head_count", config.heads),
        ("attention.head_count_kv", config.kv_heads),
        ("attention.key_length", config.head_dim),
        ("attention.value_length", config.head_dim),
    ];
    sizes.into_iter().for_each(|(key, size)| header.set(&format!("{name}.{key}"), size as u32));
    if config.family == Family::Gpt2 {
        return header.set("gpt2.attention.layer_norm_epsilon", config.norm_eps as f32);
    }
    header.set(&format!("{name}.attention.layer_norm_rms_epsilon"), config.norm_eps as f32);
    header.set(&format!("{name}.rope.dimension_count"), config.head_dim as u32);
    header.set(&format!("{name}.rope.freq_base"), config.rope_theta as f32);
    if let RopeScaling::Linear { factor } = config.rope_scaling {
        header.set(&format!("{name}.rope.scaling.type"), "linear");
        header.set(&format!("{name}.rope.scaling.factor"), factor as f32);
    }
}

/// transformers rotates a head's two halves against each other, and llama.cpp's `llama` each feature and the next.
fn pair_neighbours(rows: &Tensor, head_dim: i64) -> Tensor {
    rows.unflatten(0, [-1, 2, head_dim / 2]).transpose(1, 2).flatten(0, 2)
}

/// The Modelfile goes beside `path`.
pub fn write(
    path: &Path,
    run: &TrainedModel,
    loading: &Params,
    wanted: GgufType,
    context: Context,
) -> Result<()> {
    let (base, is_chat) = (BaseModel::open(loading)?, run.params.job.task.is_chat());
    let (config, tokenizer, mut header) =
        (&base.config, run.encoder(&base)?.tokenizer, Header::default());
    describe(&mut header, config, wanted);
    let start = vocabulary::describe(&mut header, &tokenizer, config.vocab as usize, is_chat)?;
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    fs::write(
        path.with_file_name(MODELFILE),
        modelfile::text(&file_name, &tokenizer, is_chat, &start)?,
    )?;

    let model = TensorStream::open(&run.tensor_sources()?.0, loading, context)?;
    let pieces = Vec::from_iter(model.pieces.iter().filter_map(|piece| {
        let name = ggml_name(&piece.name)?;
        Some((piece, encoding(&name, &piece.shape, wanted), name))
    }));
    pieces
        .iter()
        .for_each(|(piece, encoding, name)| header.announce(name, &piece.shape, *encoding));
    let is_stretched = matches!(config.rope_scaling, RopeScaling::Llama3 { .. });
    let divisors = is_stretched.then(|| Tensor::from_slice(&Rope::divisors(config)));
    divisors
        .iter()
        .for_each(|divisors| header.announce("rope_freqs.weight", &divisors.size(), Encoding::F32));

    let mut file = File::create(path)?;
    header.write(&mut file)?;
    for (done, (piece, encoding, name)) in pieces.iter().enumerate() {
        progress(Phase::Save, done as u64, pieces.len() as u64)?;
        let is_rotated = architecture(config.family) == "llama"
            && (name.contains("attn_q.") || name.contains("attn_k."));
        let tensor = model.merged(piece)?;
        write_tensor(
            &mut file,
            &if is_rotated { pair_neighbours(&tensor, config.head_dim) } else { tensor },
            *encoding,
        )?;
    }
    Ok(divisors.iter().try_for_each(|divisors| write_tensor(&mut file, divisors, Encoding::F32))?)
}
