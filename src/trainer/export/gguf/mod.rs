//! Exports a decoder as a GGUF file, which llama.cpp and Ollama load.

mod blocks;
mod container;
mod modelfile;
mod vocabulary;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use nibble::model::TextConfig;
use nibble::model::architecture::{Architecture, DecoderSpec, PositionEncoding};
use nibble::model::layer_spec::{AttentionSpec, FeedForward, LayerSpec, NormKind, TokenMixer};
use nibble::model::rope::RopeScaling;
use nibble::protocol::{GgufType, Phase};
use tch::Tensor;

use crate::artifact::trained_model::TrainedModel;
use crate::layers::Rope;
use crate::models::{LoadPlan, TensorEntry, TensorStream};
use crate::runtime::context::Context;
use crate::runtime::stdout::progress;
use blocks::{BLOCK, Encoding};
use container::{Header, write_tensor};

pub const MODELFILE: &str = "Modelfile";

/// Maps each module's path, without the model's root, to its name in GGUF.
fn gguf_names(config: &TextConfig) -> HashMap<String, String> {
    let modules = config.architecture.modules().into_iter();
    let head = ("lm_head".to_owned(), "output".to_owned());
    modules.filter_map(|module| Some((module.path, module.gguf?))).chain([head]).collect()
}

fn attention(layer: &LayerSpec) -> &AttentionSpec {
    match &layer.mixer {
        TokenMixer::Attention(attention) => attention,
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

/// Writes the model's hyperparameters, taking the sizes of all layers from the first.
fn describe(header: &mut Header, config: &TextConfig, decoder: &DecoderSpec, wanted: GgufType) {
    let name = decoder.gguf.architecture;
    let key = |key: &str| format!("{name}.{key}");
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
    // llama.cpp applies no sliding window in these architectures, so the context is cut to one
    // window, within which the results are the same.
    let windows = decoder.stack.layers.iter().filter_map(|layer| attention(layer).window);
    let context_length = windows.fold(config.max_positions, i64::min);
    let first = &decoder.stack.layers[0];
    let FeedForward::Dense(mlp) = &first.feed_forward;
    let AttentionSpec { heads, kv_heads, head_dim, .. } = *attention(first);
    let sizes = [
        ("context_length", context_length),
        ("block_count", decoder.stack.num_layers() as i64),
        ("embedding_length", config.hidden),
        ("feed_forward_length", mlp.down.inputs),
        ("attention.head_count", heads),
        ("attention.head_count_kv", kv_heads),
        ("attention.key_length", head_dim),
        ("attention.value_length", head_dim),
    ];
    sizes.into_iter().for_each(|(size, value)| header.set(&key(size), value as u32));
    let epsilon = match decoder.final_norm.kind {
        NormKind::LayerNorm => "attention.layer_norm_epsilon",
        NormKind::RmsNorm => "attention.layer_norm_rms_epsilon",
    };
    header.set(&key(epsilon), decoder.final_norm.eps as f32);
    match decoder.positions {
        PositionEncoding::Rotary(rope) => {
            header.set(&key("rope.dimension_count"), rope.dim as u32);
            header.set(&key("rope.freq_base"), rope.theta as f32);
            if let RopeScaling::Linear { factor } = rope.scaling {
                header.set(&key("rope.scaling.type"), "linear");
                header.set(&key("rope.scaling.factor"), factor as f32);
            }
        }
        PositionEncoding::Learned(_) => {}
    }
    decoder.gguf.metadata.iter().for_each(|&(setting, value)| header.set(&key(setting), value));
}

/// Returns the `rope_freqs` tensor, for a scaling that GGUF's metadata cannot express.
fn rope_divisors(decoder: &DecoderSpec) -> Option<Tensor> {
    match decoder.positions {
        PositionEncoding::Rotary(rope) => match rope.scaling {
            RopeScaling::Llama3 { .. } => Some(Tensor::from_slice(&Rope::divisors(rope))),
            RopeScaling::None | RopeScaling::Linear { .. } => None,
        },
        PositionEncoding::Learned(_) => None,
    }
}

/// Permutes the rows of each head so that features `i` and `i + head_dim / 2`, which transformers
/// rotates together, become neighbours.
fn interleave_halves(rows: &Tensor, head_dim: i64) -> Tensor {
    rows.unflatten(0, [-1, 2, head_dim / 2]).transpose(1, 2).flatten(0, 2)
}

/// One tensor of the file.
struct GgufTensor<'a> {
    source: &'a TensorEntry,
    name: String,
    encoding: Encoding,
}

/// Writes the GGUF file to `path`, and its Modelfile beside it.
pub fn write(
    path: &Path,
    run: &TrainedModel,
    plan: LoadPlan,
    wanted: GgufType,
    context: Context,
) -> Result<()> {
    let base = run.open_text()?;
    let config = &base.config;
    let Architecture::Decoder(decoder) = &config.architecture else {
        unreachable!("only a decoder's task exports to GGUF")
    };
    let is_chat = run.params.job.task.is_chat();
    let tokenizer = run.encoder(&base)?.tokenizer;
    let mut header = Header::default();
    describe(&mut header, config, decoder, wanted);
    let start = vocabulary::describe(&mut header, &tokenizer, config.vocab as usize, is_chat)?;
    if let Some(name) = decoder.gguf.rstrip_name
        && vocabulary::suits_rstrip_rule(&tokenizer.definition()?)
    {
        header.set("general.name", name);
    }
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    fs::write(
        path.with_file_name(MODELFILE),
        modelfile::text(&file_name, &tokenizer, is_chat, &start)?,
    )?;

    let model = TensorStream::open(&run.tensor_sources()?.0, plan, context)?;
    let names = gguf_names(config);
    // A checkpoint may hold tensors that the model does not use, which have no name in GGUF.
    let tensors = Vec::from_iter(model.entries.iter().filter_map(|source| {
        let (module, part) = source.name.rsplit_once('.')?;
        let module = module.strip_prefix(config.root).unwrap_or(module);
        let name = format!("{}.{part}", names.get(module)?);
        Some(GgufTensor { source, encoding: encoding(&name, &source.shape, wanted), name })
    }));
    for tensor in &tensors {
        header.add_tensor(&tensor.name, &tensor.source.shape, tensor.encoding);
    }
    let divisors = rope_divisors(decoder);
    if let Some(divisors) = &divisors {
        header.add_tensor("rope_freqs.weight", &divisors.size(), Encoding::F32);
    }

    let mut file = File::create(path)?;
    header.write(&mut file)?;
    let head_dim = attention(&decoder.stack.layers[0]).head_dim;
    for (done, GgufTensor { source, name, encoding }) in tensors.iter().enumerate() {
        progress(Phase::Save, done as u64, tensors.len() as u64)?;
        let mut tensor = model.merged(source)?;
        if decoder.gguf.interleaves_rope && (name.contains("attn_q.") || name.contains("attn_k.")) {
            tensor = interleave_halves(&tensor, head_dim);
        }
        write_tensor(&mut file, &tensor, *encoding)?;
    }
    Ok(divisors.iter().try_for_each(|divisors| write_tensor(&mut file, divisors, Encoding::F32))?)
}
