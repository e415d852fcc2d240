//! Describes a decoder and its tokenizer in a GGUF file's metadata.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::model::architecture::{Architecture, DecoderSpec, GgufValue};
use nibble::model::layer_spec::{AttentionSpec, FeedForward, LayerSpec, NormKind, TokenMixer};
use nibble::model::rope::{RopeScaling, RopeSpec, Yarn};
use nibble::model::{BaseModel, TextConfig};
use nibble::params::GgufType;
use tch::Tensor;

use super::container::Header;
use super::{MODELFILE, modelfile, vocabulary};
use crate::artifact::trained_model::TrainedModel;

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
    // Where llama.cpp applies no sliding window, the context is cut to one window, within which the
    // results are the same.
    let windows = decoder.stack.layers.iter().filter_map(|layer| attention(layer).window);
    let windows = windows.filter(|_| !decoder.gguf.applies_windows);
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
        NormKind::RmsNorm | NormKind::RmsNormPlusOne => "attention.layer_norm_rms_epsilon",
    };
    header.set(&key(epsilon), decoder.final_norm.eps as f32);
    let mut metadata = decoder.ropes().first().map(rope_metadata).unwrap_or_default();
    metadata.retain(|(setting, _)| decoder.gguf.metadata.iter().all(|(own, _)| own != setting));
    for &(setting, value) in metadata.iter().chain(&decoder.gguf.metadata) {
        match value {
            GgufValue::Count(count) => header.set(&key(setting), count),
            GgufValue::Float(number) => header.set(&key(setting), number),
            GgufValue::Text(text) => header.set(&key(setting), text),
        }
    }
}

fn rope_metadata(rope: &RopeSpec) -> Vec<(&'static str, GgufValue)> {
    use GgufValue::{Count, Float, Text};
    let scaled = |kind, factor: f64| {
        vec![("rope.scaling.type", Text(kind)), ("rope.scaling.factor", Float(factor as f32))]
    };
    let extended = |original: f64, gain: f64| {
        vec![
            ("rope.scaling.original_context_length", Count(original as u32)),
            ("rope.scaling.attn_factor", Float(gain as f32)),
        ]
    };
    let scaling = match rope.scaling {
        // Dynamic scaling begins only beyond the context length.
        RopeScaling::None
        | RopeScaling::Llama3 { .. }
        | RopeScaling::Proportional { .. }
        | RopeScaling::Dynamic { .. } => Vec::new(),
        RopeScaling::Linear { factor } => scaled("linear", factor),
        // llama.cpp applies the paper's gain by itself.
        RopeScaling::Yarn(Yarn { factor, original_positions, .. }) => [
            scaled("yarn", factor),
            extended(original_positions, rope.gain / Yarn::gain(factor, 1.0)),
        ]
        .concat(),
        RopeScaling::LongRope { original_positions, .. } => extended(original_positions, rope.gain),
    };
    let plain = [
        ("rope.dimension_count", Count(rope.dim as u32)),
        ("rope.freq_base", Float(rope.theta as f32)),
    ];
    plain.into_iter().chain(scaling).collect()
}

/// Returns the tensors that divide the frequencies, for a scaling that the metadata cannot express.
pub(super) fn rope_divisors(decoder: &DecoderSpec) -> Vec<(&'static str, Tensor)> {
    let Some(rope) = decoder.ropes().first() else { return Vec::new() };
    let at_length = |length: i64| {
        let pairs = rope.plain_frequencies().zip(rope.frequencies(length));
        // A pair that does not turn gets a divisor that is huge but finite.
        let divisors = pairs.map(|(plain, scaled)| (plain / scaled).min(1e30) as f32);
        Tensor::from_slice(&Vec::from_iter(divisors))
    };
    match rope.scaling {
        RopeScaling::Llama3 { .. } | RopeScaling::Proportional { .. } => {
            vec![("rope_freqs.weight", at_length(0))]
        }
        RopeScaling::LongRope { .. } => {
            vec![
                ("rope_factors_short.weight", at_length(0)),
                ("rope_factors_long.weight", at_length(i64::MAX)),
            ]
        }
        RopeScaling::None
        | RopeScaling::Linear { .. }
        | RopeScaling::Dynamic { .. }
        | RopeScaling::Yarn(_) => Vec::new(),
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
