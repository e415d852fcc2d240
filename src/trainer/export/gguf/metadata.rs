//! Describes a decoder and its tokenizer in a GGUF file's metadata.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::model::architecture::{Architecture, DecoderSpec, GgufValue};
use nibble::model::layer_spec::{LayerSpec, MixtureSpec, NormKind, Scoring, TokenMixer};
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

/// Returns a layer's numbers of query heads and key heads, and the sizes of its keys and values.
/// Linear attention has metadata of its own.
pub(super) fn heads(layer: &LayerSpec) -> Option<[i64; 4]> {
    match &layer.mixer {
        TokenMixer::Attention(own) => Some([own.heads, own.kv_heads, own.head_dim, own.head_dim]),
        TokenMixer::LatentAttention(own) => {
            Some([own.heads, own.heads, own.unrotated_dim + own.rotary_dim, own.value_dim])
        }
        TokenMixer::DeltaRule(_) => None,
    }
}

/// Returns one number if all layers have the same, and otherwise one for each layer.
fn for_each_layer(values: impl Iterator<Item = i64>) -> GgufValue {
    let values = Vec::from_iter(values.map(|value| value as u32));
    match values.first() {
        Some(&first) if values.iter().any(|&value| value != first) => GgufValue::Counts(values),
        first => GgufValue::Count(first.copied().unwrap_or(0)),
    }
}

fn mixture_metadata(mixture: &MixtureSpec) -> Vec<(&'static str, GgufValue)> {
    let (routing, stacks) = (mixture.router.routing, mixture.experts.stacks);
    let gating_function = match routing.scoring {
        Scoring::Softmax => 1,
        Scoring::Sigmoid => 2,
    };
    let counts = [
        ("expert_count", stacks.count as i64),
        ("expert_used_count", routing.top_k),
        ("expert_feed_forward_length", stacks.intermediate),
        (
            "expert_shared_feed_forward_length",
            mixture.shared.as_ref().map_or(0, |own| own.down.inputs),
        ),
        ("expert_gating_func", gating_function),
    ];
    let groups =
        [("expert_group_count", routing.groups), ("expert_group_used_count", routing.top_groups)];
    let groups = groups.into_iter().filter(|_| routing.top_groups < routing.groups);
    let counts =
        counts.into_iter().chain(groups).map(|(key, count)| (key, GgufValue::Count(count as u32)));
    let weights = [
        ("expert_weights_norm", GgufValue::Flag(routing.normalizes)),
        ("expert_weights_scale", GgufValue::Float(routing.scale as f32)),
    ];
    counts.chain(weights).collect()
}

/// Writes the model's hyperparameters.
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
    let windows = decoder.stack.layers.iter().filter_map(|layer| layer.attention()?.window);
    let windows = windows.filter(|_| !decoder.gguf.applies_windows);
    let context_length = windows.fold(config.max_positions, i64::min);
    let layers = &decoder.stack.layers;
    let [queries, _, key_dim, value_dim] = layers.iter().find_map(heads).unwrap_or_default();
    let sizes = [
        ("context_length", context_length),
        ("block_count", decoder.stack.num_layers() as i64),
        ("embedding_length", config.hidden),
        ("attention.head_count", queries),
        ("attention.key_length", key_dim),
        ("attention.value_length", value_dim),
    ];
    let mut metadata = Vec::from(sizes.map(|(key, size)| (key, GgufValue::Count(size as u32))));
    let first_mixture = layers.iter().find_map(LayerSpec::mixture);
    // Where experts follow dense layers, llama.cpp takes the dense width for all of them.
    let is_mixed = layers[0].mixture().is_none() && first_mixture.is_some();
    let widths =
        layers.iter().filter(|layer| !is_mixed || layer.mixture().is_none()).filter_map(|layer| {
            let of_experts = layer.mixture().map(|mixture| mixture.experts.stacks.intermediate);
            layer.dense_mlp().map(|mlp| mlp.down.inputs).or(of_experts)
        });
    let key_heads = layers.iter().filter_map(heads).map(|[_, key_heads, ..]| key_heads);
    metadata.push(("feed_forward_length", for_each_layer(widths)));
    metadata.push(("attention.head_count_kv", for_each_layer(key_heads)));
    metadata.extend(first_mixture.into_iter().flat_map(mixture_metadata));
    let epsilon = match decoder.final_norm.kind {
        NormKind::LayerNorm | NormKind::LayerNormNoBias => "attention.layer_norm_epsilon",
        NormKind::RmsNorm | NormKind::RmsNormPlusOne => "attention.layer_norm_rms_epsilon",
    };
    header.set(&key(epsilon), decoder.final_norm.eps as f32);
    metadata.extend(decoder.ropes().first().into_iter().flat_map(rope_metadata));
    metadata.retain(|(setting, _)| decoder.gguf.metadata.iter().all(|(own, _)| own != setting));
    for (setting, value) in metadata.into_iter().chain(decoder.gguf.metadata.iter().cloned()) {
        match value {
            GgufValue::Count(count) => header.set(&key(setting), count),
            GgufValue::Float(number) => header.set(&key(setting), number),
            GgufValue::Text(text) => header.set(&key(setting), text),
            GgufValue::Flag(flag) => header.set(&key(setting), flag),
            GgufValue::Counts(counts) => header.set(&key(setting), counts),
            GgufValue::Flags(flags) => header.set(&key(setting), flags),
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
