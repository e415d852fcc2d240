//! Describes a decoder and its tokenizer in a GGUF file's metadata.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::model::architecture::{Architecture, DecoderSpec, PositionEncoding};
use nibble::model::layer_spec::{AttentionSpec, FeedForward, LayerSpec, NormKind, TokenMixer};
use nibble::model::rope::RopeScaling;
use nibble::model::{BaseModel, TextConfig};
use nibble::params::GgufType;
use tch::Tensor;

use super::container::Header;
use super::{MODELFILE, modelfile, vocabulary};
use crate::artifact::trained_model::TrainedModel;
use crate::layers::Rope;

pub(super) fn decoder_of(config: &TextConfig) -> &DecoderSpec {
    let Architecture::Decoder(decoder) = &config.architecture else {
        unreachable!("only a decoder's task exports to GGUF")
    };
    decoder
}

pub(super) fn attention(layer: &LayerSpec) -> &AttentionSpec {
    match &layer.mixer {
        TokenMixer::Attention(attention) => attention,
    }
}

/// Writes the model's hyperparameters, taking the sizes of all layers from the first.
fn describe_model(
    header: &mut Header,
    config: &TextConfig,
    decoder: &DecoderSpec,
    wanted: GgufType,
) {
    let name = decoder.gguf.architecture;
    let key = |key: &str| format!("{name}.{key}");
    header.set("general.architecture", name);
    header.set("general.quantization_version", 2_u32);
    let (_, number) = wanted.bits_and_number().expect("`trained` has been replaced by its type");
    header.set("general.file_type", number);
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
pub(super) fn rope_divisors(decoder: &DecoderSpec) -> Option<Tensor> {
    match decoder.positions {
        PositionEncoding::Rotary(rope) => match rope.scaling {
            RopeScaling::Llama3 { .. } => Some(Tensor::from_slice(&Rope::divisors(rope))),
            RopeScaling::None | RopeScaling::Linear { .. } => None,
        },
        PositionEncoding::Learned(_) => None,
    }
}

/// Returns the metadata of the GGUF file at `path`, and writes its Modelfile beside that path.
pub fn describe(
    path: &Path,
    run: &TrainedModel,
    base: &BaseModel,
    wanted: GgufType,
) -> Result<Header> {
    let config = &base.config;
    let decoder = decoder_of(config);
    let is_chat = run.params.job.task.is_chat();
    let tokenizer = run.encoder(base)?.tokenizer;
    let mut header = Header::default();
    describe_model(&mut header, config, decoder, wanted);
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
    Ok(header)
}
