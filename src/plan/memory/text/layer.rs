//! Estimates what one layer of a text model holds for each token.

use crate::model::TextConfig;
use crate::model::architecture::{Architecture, NormPlacement};
use crate::model::layer_spec::{
    Activation, ExpertStack, LayerSpec, LinearSpec, MlpSpec, TokenMixer,
};
use crate::params::precision::{Dtype, FLASH_HEAD_DIMS};
use crate::params::{Params, Tuner};
use crate::plan::memory::{DeviceBudget, FLOAT};

/// Numbers of elements for each token.
#[derive(Default)]
struct Kept {
    /// These have the dtype of a matrix product's result.
    results: i64,
    /// These are the inputs of norms, in float32.
    normed: i64,
}

/// Returns the elements that one layer adds to the KV cache for each token.
pub fn cached_elements(layer: &LayerSpec) -> f64 {
    match &layer.mixer {
        TokenMixer::Attention(own) => (2 * own.kv_heads * own.head_dim) as f64,
        TokenMixer::LatentAttention(own) => {
            (2 * own.heads * (own.unrotated_dim + own.rotary_dim)) as f64
        }
        TokenMixer::DeltaRule(_) => 0.0,
    }
}

/// Returns the elements that one layer caches for each row, however long that is.
pub fn state_elements(layer: &LayerSpec) -> f64 {
    match &layer.mixer {
        TokenMixer::DeltaRule(own) => (own.value_heads * own.key_dim * own.value_dim) as f64,
        TokenMixer::Attention(_) | TokenMixer::LatentAttention(_) => 0.0,
    }
}

/// Lists the MLPs that one token passes through, with one expert standing for each that it chooses.
fn active_mlps(layer: &LayerSpec) -> Vec<&MlpSpec> {
    let routed = layer.mixture().into_iter().flat_map(|mixture| {
        std::iter::repeat_n(&mixture.experts.mlps[0], mixture.router.routing.top_k as usize)
    });
    routed.chain(layer.dense_mlp()).collect()
}

/// Returns the number of features that the feed-forward network's activations give each token.
fn intermediate_size(layer: &LayerSpec) -> i64 {
    active_mlps(layer).iter().map(|mlp| mlp.down.inputs).sum()
}

/// Returns the bytes for each token that exist only during the layer's own backward pass. `both` is
/// the size of one element of a product's result and of its gradient.
pub fn passing_bytes(config: &TextConfig, layer: &LayerSpec, both: f64) -> f64 {
    let of_feed_forward = match layer.mixture() {
        // Each choice has a copy of its token and of its output, and then a gradient of each.
        Some(mixture) => 2.0 * both * (mixture.router.routing.top_k * config.hidden) as f64,
        None => 2.0 * both * (intermediate_size(layer) + config.hidden) as f64,
    };
    let of_mixer = match &layer.mixer {
        // The delta rule is computed again, with about six copies of its queries, keys, values and gate.
        TokenMixer::DeltaRule(own) => {
            6.0 * FLOAT * (2 * own.value_heads * (own.key_dim + own.value_dim)) as f64
        }
        TokenMixer::Attention(_) | TokenMixer::LatentAttention(_) => 0.0,
    };
    of_feed_forward.max(of_mixer)
}

fn kept_by_mixer(config: &TextConfig, mixer: &TokenMixer) -> Kept {
    match mixer {
        TokenMixer::Attention(own) => {
            let [queries, keys] = [own.heads, own.kv_heads].map(|heads| heads * own.head_dim);
            // The other architectures keep padded copies. Unless they are pre-norm encoders, they
            // also keep the inputs that a decoder recomputes.
            let padded = match &config.architecture {
                Architecture::Decoder(_) => 0,
                Architecture::Encoder(encoder)
                    if matches!(encoder.norm_placement, NormPlacement::Pre { .. }) =>
                {
                    2 * queries
                }
                Architecture::Encoder(_) | Architecture::EncoderDecoder(_) => {
                    4 * queries + 2 * config.hidden
                }
            };
            let gated = if own.has_output_gate { 2 * queries } else { 0 };
            let normed = [queries, keys * (1 + i64::from(own.normalizes_values))];
            Kept {
                results: 2 * (queries + keys) + padded + gated,
                normed: normed.into_iter().take(own.norms().count()).sum(),
            }
        }
        TokenMixer::LatentAttention(own) => {
            let latent = own.key_values.0.features
                + own.queries.as_ref().map_or(0, |(norm, _)| norm.features);
            let heads = 3 * (own.unrotated_dim + own.rotary_dim) + own.value_dim;
            Kept { results: latent + own.heads * heads, normed: latent }
        }
        TokenMixer::DeltaRule(own) => {
            let projected: i64 = own.inputs.iter().map(|linear| linear.outputs).sum();
            Kept { results: projected + own.output.inputs, normed: 0 }
        }
    }
}

/// Returns the bytes that one layer keeps for each token until its backward pass. `element` is the
/// size of one element of a matrix product's result.
pub fn activation_bytes(
    config: &TextConfig,
    layer: &LayerSpec,
    params: &Params,
    element: f64,
    is_gpu: bool,
) -> f64 {
    let hidden = config.hidden;
    let inner = intermediate_size(layer);
    let tuning = &params.tuning;
    let Kept { mut results, mut normed } = kept_by_mixer(config, &layer.mixer);
    normed += hidden * if layer.output_norms.is_some() { 4 } else { 2 };
    results +=
        active_mlps(layer).iter().flat_map(|mlp| &mlp.up).map(|linear| linear.outputs).sum::<i64>();
    // The exact GeGLU has no fused kernel, so the GELU of its gate is kept too.
    if layer.dense_mlp().is_some_and(|mlp| mlp.activation == Activation::Geglu) {
        results += inner;
    }
    // Every layer is taken to have adapters where the first one does.
    let first_layer = format!("{}{}.0", config.root, config.architecture.input_stack().path);
    let rank = i64::from(tuning.lora_rank);
    let mut in_adapters = 0;
    if let Some(mixture) = layer.mixture() {
        let (top_k, stacks) = (mixture.router.routing.top_k, mixture.experts.stacks);
        // The experts' input is kept once, and each activation for the gradient of its weight.
        results += hidden + top_k * stacks.intermediate;
        results += if mixture.shared_gate.is_some() { hidden } else { 0 };
        normed +=
            2 * stacks.count as i64 + if mixture.branch_norms.is_some() { 2 * hidden } else { 0 };
        for stack in ExpertStack::BOTH {
            let is_adapted = stacks.is_adapted(stack, &first_layer, tuning);
            in_adapters += i64::from(is_adapted) * top_k * rank * stack.matrices().len() as i64;
            // Only the fused product does without a copy of its input for each choice.
            if is_gpu && (tuning.tuner == Tuner::Full || is_adapted) {
                results += top_k * stacks.shape(stack)[1];
            }
        }
    }
    if let Some(own) = &layer.layer_input {
        results += hidden + 4 * own.gate.outputs;
        normed += hidden;
    }

    // Dropout keeps a mask of one byte for each input, and DoRA each output. With both, a layer is not
    // fused, and keeps two copies of each in float32.
    let linears = layer.linears().into_iter().filter(|linear| linear.expert.is_none());
    let of_adapter = |linear: &LinearSpec| {
        let [inputs, outputs] = [linear.inputs, linear.outputs].map(|count| count as f64);
        FLOAT * rank as f64
            + match (tuning.lora_dropout > 0.0, tuning.use_dora) {
                (false, false) => 0.0,
                (true, false) => inputs,
                (false, true) => element * outputs,
                (true, true) => 2.0 * FLOAT * (inputs + outputs),
            }
    };
    let adapted =
        linears.filter(|linear| tuning.adapts(&format!("{first_layer}.{}", linear.name.path)));
    element * results as f64
        + FLOAT * (normed + in_adapters) as f64
        + adapted.map(of_adapter).sum::<f64>()
}

/// Returns the extra elements that a layer keeps for each token on a GPU that attends row by row,
/// for want of flash attention. They are each row's own output, and the keys and values repeated
/// for every query head.
pub fn row_by_row_attention(
    config: &TextConfig,
    layer: &LayerSpec,
    dtype: Dtype,
    budget: DeviceBudget,
) -> f64 {
    let (heads, head_dim, is_grouped, has_sinks) = match &layer.mixer {
        TokenMixer::Attention(own) => {
            (own.heads, own.head_dim, own.kv_heads < own.heads, own.sinks.is_some())
        }
        TokenMixer::LatentAttention(own) => {
            (own.heads, own.unrotated_dim + own.rotary_dim, false, false)
        }
        TokenMixer::DeltaRule(_) => return 0.0,
    };
    let has_flash = budget.dtypes.has_flash_attention()
        && dtype != Dtype::F32
        && FLASH_HEAD_DIMS.contains(&head_dim)
        && !has_sinks;
    if !budget.is_gpu || has_flash || !config.is_decoder() {
        return 0.0;
    }
    let copies = if is_grouped { 3 } else { 1 };
    (copies * heads * head_dim) as f64
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_t5_with_a_gated_mlp_is_charged_for_a_gate() {
        let mut params = Params::default();
        params.tuning.tuner = Tuner::Full;
        let [plain, gated] = ["relu", "gated-gelu"].map(|activation| {
            let config = json!({
                "model_type": "t5", "vocab_size": 8, "d_model": 8, "d_ff": 100, "d_kv": 4,
                "num_heads": 2, "num_layers": 1, "feed_forward_proj": activation,
            });
            let config = TextConfig::parse(&config, &Value::Null).unwrap();
            activation_bytes(
                &config,
                &config.architecture.input_stack().layers[0],
                &params,
                FLOAT,
                false,
            )
        });
        assert_eq!(gated - plain, 100.0 * FLOAT);
    }
}
