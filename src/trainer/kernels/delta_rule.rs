//! The gated delta rule (<https://arxiv.org/abs/2412.06464>), within each sequence of a varlen batch.
//! It must match transformers' `torch_chunk_gated_delta_rule`.
//!
//! Each value head has a `[key_dim, value_dim]` state `S`. For each token, with `q` and `k` of unit
//! length, a strength `β` and a decay `α`:
//!
//! ```text
//! u = β (v − α Sᵀ k)        S ← α S + k uᵀ        output = Sᵀ q / √key_dim
//! ```

use tch::{Kind, Tensor};

use super::{Kernels, cpu, rms_norm};
use crate::ffi::{upload, with_backward};

/// The chunked form advances the state once for this many tokens.
const CHUNK: i64 = 64;

#[derive(Clone, Copy)]
pub struct DeltaHeads {
    /// Each key head serves `values / keys` consecutive value heads.
    pub keys: i64,
    pub values: i64,
    pub key_dim: i64,
    pub value_dim: i64,
}

impl DeltaHeads {
    /// Returns the number of a token's features in its queries, keys and values together.
    pub fn channels(self) -> i64 {
        2 * self.keys * self.key_dim + self.values * self.value_dim
    }
}

/// Returns `[tokens, value_heads, value_dim]`. `qkv` is `[tokens, channels]`, and `strength` and
/// `log_decay` are `[tokens, value_heads]`, all in f32. `states` is empty, or holds each sequence's
/// `[value_heads, key_dim, value_dim]` state, which is advanced to its end.
pub fn delta_rule(
    [qkv, strength, log_decay]: [&Tensor; 3],
    heads: DeltaHeads,
    lengths: &[i64],
    states: &mut [Tensor],
    kernels: Kernels,
) -> Tensor {
    let of_keys = heads.keys * heads.key_dim;
    let parts = qkv.split_with_sizes([of_keys, of_keys, heads.values * heads.value_dim], 1);
    // An RMSNorm with a gain of `1 / √key_dim` gives unit length.
    let key_dim = heads.key_dim as f64;
    let [queries, keys] =
        [(&parts[0], 1.0 / key_dim), (&parts[1], key_dim.powf(-0.5))].map(|(part, gain)| {
            let gain = Tensor::full([heads.key_dim], gain, (Kind::Float, qkv.device()));
            rms_norm(
                &part.unflatten(1, [heads.keys, -1]),
                &gain,
                1e-6 / key_dim,
                Kind::Float,
                kernels,
            )
        });
    let values = parts[2].unflatten(1, [heads.values, -1]);
    let inputs = [&queries, &keys, &values, strength, log_decay];
    match kernels {
        Kernels::Cpu(simd) if states.is_empty() => {
            let saved = inputs.map(|own| own.detach().flatten(1, -1));
            let output = cpu::delta_rule::forward(simd, heads, &saved, lengths);
            let lengths = lengths.to_vec();
            with_backward(
                &inputs,
                || output,
                move |gradient| {
                    let gradient = gradient.contiguous().flatten(1, 2);
                    cpu::delta_rule::backward(simd, heads, &saved, &lengths, &gradient)
                },
            )
        }
        Kernels::Cpu(simd) if lengths.iter().all(|&length| length == 1) => {
            cpu::delta_rule::step(simd, heads, &inputs.map(|own| own.flatten(1, -1)), states)
        }
        Kernels::Cpu(_) | Kernels::Cuda(_) | Kernels::Portable => {
            chunked(inputs, heads, lengths, states)
        }
    }
}

/// The tokens of all sequences, cut into chunks of one size. All first chunks come first, then all
/// second ones, and among those the longest sequence's first.
struct Chunks {
    size: i64,
    /// These are the sequences, longest first.
    order: Vec<usize>,
    /// This many sequences have a first chunk, this many a second, and so on.
    counts: Vec<i64>,
    /// This is the token at each place. A place after a sequence's end has the index of a further,
    /// zero token.
    tokens: Vec<i64>,
    places: Vec<i64>,
}

impl Chunks {
    fn new(lengths: &[i64]) -> Chunks {
        let mut order = Vec::from_iter(0..lengths.len());
        order.sort_by_key(|&row| -lengths[row]);
        let longest = lengths[order[0]];
        let size = longest.min(CHUNK);
        let starts = Vec::from_iter(
            lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))),
        );
        let padding: i64 = lengths.iter().sum();
        let (mut counts, mut tokens, mut places) =
            (Vec::new(), Vec::new(), vec![0; padding as usize]);
        for first in (0..longest).step_by(size as usize) {
            let rows = order.iter().take_while(|&&row| lengths[row] > first);
            counts.push(rows.clone().count() as i64);
            for (&row, at) in rows.flat_map(|row| (first..first + size).map(move |at| (row, at))) {
                let token = if at < lengths[row] { starts[row] + at } else { padding };
                if let Some(place) = places.get_mut(token as usize) {
                    *place = tokens.len() as i64;
                }
                tokens.push(token);
            }
        }
        Chunks { size, order, counts, tokens, places }
    }
}

/// The chunked form, which is also the reference for the CPU's kernel. With `γ` the product of the
/// decays since a chunk's start, the chunk's `u` solve one unit triangular system:
///
/// ```text
/// (I + tril(β (K Kᵀ) γᵢ/γⱼ, −1)) U = β (V − γ K S)
/// ```
fn chunked(
    inputs: [&Tensor; 5],
    heads: DeltaHeads,
    lengths: &[i64],
    states: &mut [Tensor],
) -> Tensor {
    let Chunks { size, order, counts, tokens, places } = Chunks::new(lengths);
    let options = (Kind::Float, inputs[0].device());
    let [tokens, places] =
        [tokens, places].map(|indices| upload(&Tensor::from_slice(&indices), options.1));
    // Each of these is `[chunks, value_heads, size, features]`.
    let [queries, keys, values, strength, log_decay] = inputs.map(|own| {
        let own = own.reshape([own.size()[0], own.size()[1], 1, -1]);
        let own = own.constant_pad_nd([0, 0, 0, 0, 0, 0, 0, 1]).index_select(0, &tokens);
        let own = own.expand([-1, -1, heads.values / own.size()[1], -1], false);
        own.unflatten(0, [-1, size]).permute([0, 2, 3, 1, 4]).contiguous().flatten(1, 2)
    });
    let since_start = log_decay.cumsum(2, None);
    let to_end = since_start.narrow(2, size - 1, 1);
    let identity = Tensor::eye(size, options);
    let is_later = identity.ones_like().triu(1).to_kind(Kind::Bool);
    let between = (&since_start - since_start.mt()).masked_fill(&is_later, f64::NEG_INFINITY).exp();
    let system = (keys.matmul(&keys.mt()) * &between * &strength).tril(-1);
    let solver = system.linalg_solve_triangular(&identity, false, true, true) * strength.mt();
    let within = queries.matmul(&keys.mt()) * between;
    let decayed = since_start.exp();
    let reading = Tensor::cat(&[&keys * &decayed, queries * decayed], 2);
    let writing = (keys * (&to_end - since_start).exp()).mt();

    let mut state = match states {
        [] => Tensor::zeros([counts[0], heads.values, heads.key_dim, heads.value_dim], options),
        _ => Tensor::stack(&Vec::from_iter(order.iter().map(|&row| &states[row])), 0),
    };
    let steps = [solver, within, reading, writing, values, to_end.exp()]
        .map(|all| all.split_with_sizes(&counts, 0));
    let mut outputs = Vec::new();
    for (step, &count) in counts.iter().enumerate() {
        let [solver, within, reading, writing, values, decay] =
            steps.each_ref().map(|all| &all[step]);
        state = state.narrow(0, 0, count);
        let read = reading.matmul(&state).chunk(2, 2);
        let updates = solver.matmul(&(values - &read[0]));
        outputs.push(&read[1] + within.matmul(&updates));
        state = state * decay + writing.matmul(&updates);
        if !states.is_empty() {
            let ended = counts.get(step + 1).copied().unwrap_or(0)..count;
            ended.for_each(|at| states[order[at as usize]] = state.get(at));
        }
    }
    Tensor::cat(&outputs, 0).transpose(1, 2).flatten(0, 1).index_select(0, &places)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, random};

    #[test]
    fn the_recurrent_kernel_equals_the_chunked_form_across_chunks_and_sequences() {
        let heads = DeltaHeads { keys: 2, values: 4, key_dim: 20, value_dim: 35 };
        let lengths = [1, 2 * CHUNK + 9, CHUNK, 7];
        let tokens = lengths.iter().sum();
        let [fused, reference] = [Kernels::for_cpu(), Kernels::Portable].map(|kernels| {
            let inputs = [
                random(&[tokens, heads.channels()], 0),
                random(&[tokens, 4], 1).sigmoid(),
                -random(&[tokens, 4], 2).abs() * Tensor::from_slice(&[0.01_f32, 0.1, 1.0, 5.0]),
            ];
            let inputs = inputs.map(|own| own.set_requires_grad(true));
            let output = delta_rule(inputs.each_ref(), heads, &lengths, &mut [], kernels);
            (&output * random(&output.size(), 3)).sum(None).backward();
            [output, inputs[0].grad(), inputs[1].grad(), inputs[2].grad()]
        });
        for ((fused, reference), name) in
            fused.iter().zip(&reference).zip(["output", "qkv", "β", "α"])
        {
            assert_close(fused, reference, 2e-5, name);
        }
    }
}
