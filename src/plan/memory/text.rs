//! Estimates a text model's peak memory, and chooses its micro-batch size and checkpointing.

use super::low_bit::LowBitStages;
use super::{DeviceBudget, FLOAT, MIB, adapter_size, bytes_per_frozen, bytes_per_trained};
use crate::data::text::Lengths;
use crate::model::layer_spec::{Activation, FeedForward, LayerSpec, TokenMixer};
use crate::model::{LinearWeight, TextConfig};
use crate::params::precision::{Dtype, FLASH_HEAD_DIMS};
use crate::params::{Objective, Params, Recompute, Tuner};

/// Larger matrices multiply no faster on a CPU. Half as many are nearly as fast, so a large model
/// takes as few as keep its activations within `CPU_KEPT_BYTES`.
const CPU_TOKENS: usize = 512;
const CPU_KEPT_BYTES: f64 = 768.0 * MIB;
/// Encoders and T5 are narrower, so their products need more rows to be efficient.
const CPU_ENCODER_TOKENS: usize = 1024;
/// While training rows are generated, the KV cache may hold this many tokens even if that raises the
/// peak, since generating one row at a time is several times slower.
const LEAST_CACHED_TOKENS: f64 = 2048.0;
const MAX_GPU_TOKENS: usize = 16_384;
/// A CPU run touches this much of libtorch's code and BLAS buffers beyond an idle trainer.
const WORKING_BYTES: f64 = 25.0 * MIB;
const TOKENIZER_BYTES_PER_TOKEN: f64 = 700.0;
/// This covers a row's two vectors, its targets and its origin.
const BYTES_PER_ROW: f64 = 110.0;

pub struct TextPlan {
    /// The number of tokens in a micro-batch. It sets the order of floating-point sums, so on a
    /// CPU, where a resume is exact, it depends on nothing that varies between two runs. On a GPU
    /// it follows the free memory.
    pub token_budget: usize,
    /// Whether gradient checkpointing is on, so that each block runs again in the backward pass.
    pub recompute: bool,
    pub peak_bytes: u64,
    /// The number of training rows that the model generates together, if it generates any.
    pub generated_batch: usize,
}

/// The bytes that the model holds between steps, and the elements of its largest matrix.
struct Weights {
    bytes: f64,
    gradient_bytes: f64,
    largest: f64,
}

impl TextPlan {
    /// Returns the number of equal chunks in which the output head scores these positions.
    pub fn head_chunks(positions: usize, vocab: usize, budget: DeviceBudget) -> usize {
        positions.div_ceil(positions_per_chunk(vocab, budget))
    }

    /// Returns the bytes allowed for caching a frozen vision tower's outputs, so that it encodes
    /// each image once.
    pub fn image_budget(budget: DeviceBudget) -> u64 {
        budget.bytes / 16
    }

    pub fn new(
        config: &TextConfig,
        teacher: Option<&TextConfig>,
        params: &Params,
        budget: DeviceBudget,
        lengths: &Lengths,
    ) -> TextPlan {
        let weights = weights(config, params);
        let dense = budget.dtypes.dense(params);
        let element = budget.dtypes.storage(dense).bytes() as f64;
        let stack = config.architecture.input_stack();
        let kept_by_layer = Vec::from_iter(stack.layers.iter().map(|layer| {
            activation_bytes(config, layer, params, element)
                + element * row_by_row_attention(config, layer, dense, budget)
        }));
        let kept_by_all: f64 = kept_by_layer.iter().sum();
        let kept_by_largest = kept_by_layer.iter().copied().fold(0.0, f64::max);
        let task = params.job.task;
        let objective = task.spec().objective;
        let is_decoder = config.is_decoder();
        let token_budget = match budget.is_gpu {
            // Each row's loss depends on the others of its batch, so the batch cannot be split.
            _ if objective == Objective::Embedding => usize::MAX,
            false if !is_decoder => CPU_ENCODER_TOKENS,
            false => ((CPU_KEPT_BYTES / kept_by_all) as usize).clamp(CPU_TOKENS / 2, CPU_TOKENS),
            true => (((budget.bytes as f64 - weights.bytes) / 2.0 / kept_by_all) as usize)
                .clamp(CPU_TOKENS, MAX_GPU_TOKENS),
        };
        let batch = params.batch_size();
        let max_length = params.data.max_length as usize;
        // A row of the other tasks may hold several sequences of that length.
        let tokens = lengths.largest_micro_batch(
            batch,
            if task.is_causal() { max_length } else { usize::MAX },
            token_budget,
        ) as f64;

        let vocab = config.vocab as f64;
        let hidden = config.hidden as f64;
        let logits =
            if task.writes_text() || objective == Objective::Seq2seq { vocab } else { 0.0 };
        let head_gradient =
            if params.tuning.tuner == Tuner::Full { 2.0 * FLOAT * vocab * hidden } else { 0.0 };
        // A device that lacks the dtype rounds each gradient through a 16-bit copy into another
        // float32 one.
        let gradient_element =
            if budget.dtypes.storage(dense) == dense { element } else { 2.5 * FLOAT };
        // The head holds the logits and their gradient.
        let head = (element + gradient_element)
            * logits
            * tokens.min(positions_per_chunk(config.vocab as usize, budget) as f64);
        // Only the CPU's fused product does without the float matrix.
        let is_fused = !budget.is_gpu && !params.tuning.use_dora && dense == Dtype::F32;
        let matrices = if is_fused { 0.0 } else { 2.0 * FLOAT * weights.largest };
        let intermediate = stack.layers.iter().map(intermediate_size).max().unwrap_or(0);
        // The backward pass holds the widest layer's gradient, and its activation's with it.
        let gradients = 2.0 * (element + gradient_element) * (intermediate + config.hidden) as f64;
        let in_flight = (head + head_gradient).max(matrices + tokens * gradients);
        let loading = weights.bytes - weights.gradient_bytes
            + FLOAT * weights.largest * params.quantization.copies_to_quantize();
        let rows = lengths.rows as f64 * (BYTES_PER_ROW + 4.0 * lengths.mean);
        let low_bit = LowBitStages::new(config, teacher.unwrap_or(config), params, budget, lengths);
        let host =
            WORKING_BYTES + TOKENIZER_BYTES_PER_TOKEN * vocab + rows + low_bit.teacher_states;
        let images = config.vision_encoder.as_ref().map_or(0.0, |vision_encoder| {
            super::images::vision_encoder_bytes(vision_encoder, params, budget, lengths, tokens)
        });
        let cached_per_token: f64 =
            stack.layers.iter().map(|layer| element * cached_elements(layer)).sum();
        let generated_batch = |kept_per_token: f64| {
            let cached_tokens = LEAST_CACHED_TOKENS.max(tokens * kept_per_token / cached_per_token);
            ((cached_tokens / lengths.mean) as usize)
                .clamp(1, positions_per_chunk(config.vocab as usize, budget))
        };
        let peak = |kept_per_token: f64| {
            let generating = low_bit.generated_rows.min(generated_batch(kept_per_token)) as f64
                * (lengths.mean * cached_per_token + 2.0 * FLOAT * vocab);
            let training =
                weights.bytes + generating.max(images + tokens * kept_per_token + in_flight);
            // While scales train, each linear layer keeps its input, which adds about half to the
            // activations. A step also holds a matrix's gradient, or the teacher's logits.
            let scale_training = low_bit.scale_training.map_or(0.0, |held| {
                held + 1.5 * tokens * kept_per_token
                    + (3.0 * FLOAT * weights.largest).max(3.0 * head)
            });
            budget.peak(training.max(loading).max(low_bit.calibration).max(scale_training), host)
        };
        let keeping = peak(kept_by_all);
        let kept_when_recomputing = stack.num_layers() as f64 * FLOAT * hidden + kept_by_largest;
        let recomputing = peak(kept_when_recomputing);
        let recompute = match params.training.gradient_checkpointing {
            _ if !is_decoder => false,
            Recompute::Auto => keeping > budget.bytes / 10 * 7,
            choice => choice == Recompute::On,
        };
        let kept = if recompute { kept_when_recomputing } else { kept_by_all };
        TextPlan {
            generated_batch: generated_batch(kept),
            token_budget,
            recompute,
            peak_bytes: if recompute { recomputing } else { keeping },
        }
    }
}

/// Returns enough positions to be worth a pass over the head's weight, while the logits stay small.
fn positions_per_chunk(vocab: usize, budget: DeviceBudget) -> usize {
    if budget.is_gpu {
        ((64 << 20) / vocab).clamp(256, 4096)
    } else {
        ((8 << 20) / vocab).clamp(96, CPU_TOKENS)
    }
}

fn weights(config: &TextConfig, params: &Params) -> Weights {
    let table = (config.vocab * config.hidden) as f64;
    let stored = config.stored_bytes as f64;
    let positions = (config.length_limit().unwrap_or(0) as i64 * config.hidden) as f64;
    let mut all = table + positions;
    let mut frozen = stored * (table + positions);
    let mut adapters = 0.0;
    let mut largest = 0.0_f64;
    if !config.tied_head {
        all += table;
        frozen += table * bytes_per_frozen(params, "lm_head", stored);
    }
    for LinearWeight { path, inputs, outputs, .. } in &config.linears() {
        let size = (inputs * outputs) as f64;
        all += size;
        largest = largest.max(size);
        frozen += size * bytes_per_frozen(params, path, stored);
        adapters += adapter_size(params, path, *inputs as f64, *outputs as f64);
    }
    let (frozen, trained) =
        if params.tuning.tuner == Tuner::Full { (0.0, all) } else { (frozen, adapters) };
    Weights {
        bytes: frozen + trained * bytes_per_trained(params),
        gradient_bytes: FLOAT * trained,
        largest,
    }
}

/// Returns the elements that one layer adds to the KV cache for each token.
fn cached_elements(layer: &LayerSpec) -> f64 {
    match &layer.mixer {
        TokenMixer::Attention(attention) => (2 * attention.kv_heads * attention.head_dim) as f64,
    }
}

/// Returns the number of features that the feed-forward network's activation gives each token.
fn intermediate_size(layer: &LayerSpec) -> i64 {
    match &layer.feed_forward {
        FeedForward::Dense(mlp) => mlp.down.inputs,
    }
}

/// Returns the bytes that one layer keeps for each token until its backward pass. `element` is the
/// size of one element of a matrix product's result.
fn activation_bytes(config: &TextConfig, layer: &LayerSpec, params: &Params, element: f64) -> f64 {
    let hidden = config.hidden;
    let inner = intermediate_size(layer);
    let tuning = &params.tuning;
    // These count the elements that are kept of products' results, and of norms' inputs.
    let mut results = 0;
    let mut normed = hidden * if layer.output_norms.is_some() { 4 } else { 2 };
    match &layer.mixer {
        TokenMixer::Attention(attention) => {
            let queries = attention.heads * attention.head_dim;
            let keys = attention.kv_heads * attention.head_dim;
            results += 2 * (queries + keys);
            // The other architectures keep padded copies, and the inputs that a decoder recomputes.
            if !config.is_decoder() {
                results += 4 * queries + 2 * hidden;
            }
            if attention.qk_norms.is_some() {
                normed += queries + keys;
            }
        }
    }
    results += match &layer.feed_forward {
        FeedForward::Dense(mlp) => {
            // GeGLU has no fused kernel, so the GELU of its gate is kept too.
            let is_unfused = config.is_decoder() && mlp.activation == Activation::GegluTanh;
            mlp.up.iter().map(|linear| linear.outputs).sum::<i64>() + i64::from(is_unfused) * inner
        }
    };

    // Linear layers that cannot be fused keep their inputs, which fused ones recompute.
    let dropout = i64::from(tuning.lora_dropout > 0.0);
    let dora = i64::from(tuning.use_dora);
    let inputs = match tuning.tuner {
        Tuner::Full => 2 * normed + inner,
        Tuner::Lora => dora * (1 - dropout) * (2 * hidden + inner),
    };
    // Every layer is taken to have adapters where the first one does.
    let first_layer = format!("{}{}.0", config.root, config.architecture.input_stack().path);
    let in_adapters: i64 = layer
        .linears()
        .into_iter()
        .filter(|linear| tuning.adapts(&format!("{first_layer}.{}", linear.name.path)))
        .map(|linear| {
            i64::from(tuning.lora_rank)
                + 2 * dropout * linear.inputs
                + dora * (1 + dropout) * linear.outputs
        })
        .sum();
    element * results as f64 + FLOAT * (normed + inputs + in_adapters) as f64
}

/// Returns the extra elements that a layer keeps for each token on a GPU that attends row by row,
/// for want of flash attention. They are each row's own output, and the keys and values repeated
/// for every query head.
fn row_by_row_attention(
    config: &TextConfig,
    layer: &LayerSpec,
    dtype: Dtype,
    budget: DeviceBudget,
) -> f64 {
    let TokenMixer::Attention(attention) = &layer.mixer;
    let has_flash = budget.dtypes.has_flash_attention()
        && dtype != Dtype::F32
        && FLASH_HEAD_DIMS.contains(&attention.head_dim);
    if !budget.is_gpu || has_flash || !config.is_decoder() {
        return 0.0;
    }
    let copies = if attention.kv_heads < attention.heads { 3 } else { 1 };
    (copies * attention.heads * attention.head_dim) as f64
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
            activation_bytes(&config, &config.architecture.input_stack().layers[0], &params, FLOAT)
        });
        assert_eq!(gated - plain, 100.0 * FLOAT);
    }
}
