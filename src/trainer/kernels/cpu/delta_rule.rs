//! The gated delta rule on the CPU, token by token, for one value head of one sequence at a time.
//!
//! A state's columns are independent, so it is advanced in strips that stay in the first-level cache.
//! The backward pass keeps no state of any token. With `D` the gradient of the state, `do` that of the
//! output, and `e = −α β du`:
//!
//! ```text
//! Dₜ = αₜ₊₁ Dₜ₊₁ + kₜ₊₁ eₜ₊₁ᵀ + qₜ doₜᵀ       du = Dᵀ k        dv = β du
//! dq = Sₜ do        dk = Sₜ₋₁ e + D u        d(ln α)ₜ = d(ln α)ₜ₊₁ + do · o − dv · v
//! ```

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2, ArrayViewMut2, s};
use tch::Tensor;

use super::lanes::{add_weighted, dot, exp};
use super::{Simd, blocks, starts, zeroed};
use crate::ffi::{matrix, values};
use crate::kernels::DeltaHeads;

const LANES: usize = 16;
type Lanes = [f32; LANES];

/// One vector for each token, and a zero one after the last. Each is padded to whole strips.
struct Vectors {
    values: Vec<f32>,
    width: usize,
}

impl Vectors {
    fn zeros(tokens: usize, width: usize) -> Vectors {
        let width = width.next_multiple_of(LANES);
        Vectors { values: vec![0.0; (tokens + 1) * width], width }
    }

    fn of(rows: ArrayView2<f32>) -> Vectors {
        let mut vectors = Vectors::zeros(rows.nrows(), rows.ncols());
        for (own, row) in vectors.values.chunks_exact_mut(vectors.width).zip(rows.rows()) {
            own[..row.len()].copy_from_slice(row.as_slice().expect("a row is contiguous"));
        }
        vectors
    }

    #[inline(always)]
    fn row(&self, token: usize) -> &[f32] {
        &self.values[token * self.width..][..self.width]
    }

    #[inline(always)]
    fn strip(&self, token: usize, strip: usize) -> Lanes {
        self.row(token).as_chunks().0[strip]
    }

    #[inline(always)]
    fn add(&mut self, token: usize, strip: usize, lanes: Lanes) {
        let own = &mut self.values[token * self.width + strip * LANES..][..LANES];
        own.iter_mut().zip(lanes).for_each(|(own, value)| *own += value);
    }

    fn write(&self, mut out: ArrayViewMut2<f32>) {
        for (token, mut row) in out.rows_mut().into_iter().enumerate() {
            row.assign(&ArrayView1::from(&self.row(token)[..row.len()]));
        }
    }
}

#[inline(always)]
fn scaled(lanes: Lanes, factor: f32) -> Lanes {
    lanes.map(|value| value * factor)
}

/// Computes `state = decay × state + Σ column × rowᵀ` over `updates`, on one strip of a state. It
/// returns the product of each of `probes` with the new state.
#[inline(always)]
fn advance<const U: usize, const P: usize>(
    state: &mut [Lanes],
    decay: f32,
    updates: [(&[f32], Lanes); U],
    probes: [&[f32]; P],
) -> [Lanes; P] {
    let updates = updates.map(|(column, row)| (&column[..state.len()], row));
    let probes = probes.map(|probe| &probe[..state.len()]);
    let mut sums = [[0.0; LANES]; P];
    for (at, own) in state.iter_mut().enumerate() {
        let mut new = scaled(*own, decay);
        for (column, row) in &updates {
            for lane in 0..LANES {
                new[lane] = column[at].mul_add(row[lane], new[lane]);
            }
        }
        *own = new;
        for (sum, probe) in sums.iter_mut().zip(&probes) {
            for lane in 0..LANES {
                sum[lane] = probe[at].mul_add(new[lane], sum[lane]);
            }
        }
    }
    sums
}

/// One value head of one sequence.
struct Head {
    tokens: usize,
    queries: Vectors,
    keys: Vectors,
    values: Vectors,
    strengths: Vec<f32>,
    /// There is a zero after the last token's decay.
    decays: Vec<f32>,
}

impl Head {
    fn new(
        inputs: [ArrayView2<f32>; 5],
        heads: DeltaHeads,
        tokens: Range<usize>,
        head: usize,
    ) -> Head {
        let [queries, keys, values, strengths, log_decays] =
            inputs.map(|own| own.slice_move(s![tokens.clone(), ..]));
        let key_head = head / (heads.values / heads.keys) as usize;
        let part = |all: ArrayView2<f32>, head: usize, size: i64| {
            Vectors::of(all.slice(s![.., head * size as usize..(head + 1) * size as usize]))
        };
        Head {
            tokens: tokens.len(),
            queries: part(queries, key_head, heads.key_dim),
            keys: part(keys, key_head, heads.key_dim),
            values: part(values, head, heads.value_dim),
            strengths: strengths.column(head).to_vec(),
            decays: log_decays.column(head).iter().map(|&own| exp(own)).chain([0.0]).collect(),
        }
    }

    /// Returns the outputs, and each token's `v − α Sᵀ k`.
    #[inline(always)]
    fn forward(&self) -> [Vectors; 2] {
        let Head { tokens, queries, keys, values, strengths, decays } = self;
        let [mut outputs, mut errors] = [(); 2].map(|()| Vectors::zeros(*tokens, values.width));
        for strip in 0..values.width / LANES {
            let mut state = vec![[0.0; LANES]; keys.width];
            let mut recalled = [0.0; LANES];
            for token in 0..*tokens {
                let value = values.strip(token, strip);
                let error =
                    std::array::from_fn(|lane| value[lane] - decays[token] * recalled[lane]);
                let update = (keys.row(token), scaled(error, strengths[token]));
                let output;
                [output, recalled] = advance(
                    &mut state,
                    decays[token],
                    [update],
                    [queries.row(token), keys.row(token + 1)],
                );
                outputs.add(token, strip, output);
                errors.add(token, strip, error);
            }
        }
        [outputs, errors]
    }

    /// Returns the gradients of the queries, the keys and the values, and those of each token's
    /// strength and of its decay's logarithm.
    #[inline(always)]
    fn backward(&self, gradient: &Vectors) -> [Vectors; 4] {
        let Head { tokens, queries, keys, values, strengths, decays } = self;
        let [outputs, errors] = self.forward();
        // These are the module's `u`, `du`, `dv` and `e`.
        let [mut updates, mut of_updates, mut of_values, mut of_recalled] =
            [(); 4].map(|()| Vectors::zeros(*tokens, values.width));
        for strip in 0..values.width / LANES {
            let mut state = vec![[0.0; LANES]; keys.width];
            for token in (0..*tokens).rev() {
                let terms = [
                    (keys.row(token + 1), of_recalled.strip(token + 1, strip)),
                    (queries.row(token), gradient.strip(token, strip)),
                ];
                let [of_update] = advance(&mut state, decays[token + 1], terms, [keys.row(token)]);
                let strength = strengths[token];
                updates.add(token, strip, scaled(errors.strip(token, strip), strength));
                of_updates.add(token, strip, of_update);
                of_values.add(token, strip, scaled(of_update, strength));
                of_recalled.add(token, strip, scaled(of_update, -decays[token] * strength));
            }
        }

        // Both states are computed again, transposed, so that these sums too run down a strip.
        let [mut of_queries, mut of_keys] = [(); 2].map(|()| Vectors::zeros(*tokens, keys.width));
        for strip in 0..keys.width / LANES {
            let mut state = vec![[0.0; LANES]; values.width];
            for (token, &decay) in decays[..*tokens].iter().enumerate() {
                let update = (updates.row(token), keys.strip(token, strip));
                let probes = [gradient.row(token), of_recalled.row(token + 1)];
                let [of_query, of_next_key] = advance(&mut state, decay, [update], probes);
                of_queries.add(token, strip, of_query);
                of_keys.add(token + 1, strip, of_next_key);
            }
            state.fill([0.0; LANES]);
            for token in (0..*tokens).rev() {
                let terms = [
                    (of_recalled.row(token + 1), keys.strip(token + 1, strip)),
                    (gradient.row(token), queries.strip(token, strip)),
                ];
                let [of_key] = advance(&mut state, decays[token + 1], terms, [updates.row(token)]);
                of_keys.add(token, strip, of_key);
            }
        }

        let mut of_gates = Vectors::zeros(*tokens, 2);
        let mut of_log_decay = 0.0;
        for token in (0..*tokens).rev() {
            of_log_decay += f64::from(dot(gradient.row(token), outputs.row(token)))
                - f64::from(dot(of_values.row(token), values.row(token)));
            let mut both = [0.0; LANES];
            both[0] = dot(of_updates.row(token), errors.row(token));
            both[1] = of_log_decay as f32;
            of_gates.add(token, 0, both);
        }
        [of_queries, of_keys, of_values, of_gates]
    }
}

/// Returns a new `[tokens, value_heads, width]` tensor. `fill` also gets the head's tokens and index.
fn for_each_head(
    heads: DeltaHeads,
    (inputs, lengths): (&[Tensor; 5], &[i64]),
    width: i64,
    fill: impl Fn(Head, Range<usize>, usize, ArrayViewMut2<f32>) + Sync,
) -> Tensor {
    let inputs = inputs.each_ref().map(matrix);
    let lengths = Vec::from_iter(lengths.iter().map(|&length| length as usize));
    let firsts = starts(&lengths);
    let all = blocks(&lengths, &vec![width as usize; heads.values as usize], |[row, head], out| {
        let tokens = firsts[row]..firsts[row] + lengths[row];
        let mut out = zeroed(out);
        fill(Head::new(inputs, heads, tokens.clone(), head), tokens, head, out.view_mut());
        out
    });
    all.view([-1, heads.values, width])
}

/// `inputs` are the queries, the keys, the values, the strengths and the decays' logarithms, as
/// `[tokens, features]` each.
pub fn forward(simd: Simd, heads: DeltaHeads, inputs: &[Tensor; 5], lengths: &[i64]) -> Tensor {
    for_each_head(heads, (inputs, lengths), heads.value_dim, |head, _, _, out| {
        let [outputs, _] = simd.vectorize(
            #[inline(always)]
            || head.forward(),
        );
        outputs.write(out);
    })
}

/// Does what [`forward`] does for one token of each sequence, and replaces each sequence's state.
pub fn step(simd: Simd, heads: DeltaHeads, inputs: &[Tensor; 5], states: &mut [Tensor]) -> Tensor {
    let [key_dim, value_dim] = [heads.key_dim, heads.value_dim].map(|size| size as usize);
    let before = Vec::from_iter(states.iter().map(Tensor::contiguous));
    let before = Vec::from_iter(before.iter().map(values::<f32>));
    // Each head's new state is followed by its output, as one more row.
    let width = (heads.key_dim + 1) * heads.value_dim;
    let all = for_each_head(
        heads,
        (inputs, &vec![1; states.len()]),
        width,
        |head, tokens, at, mut out| {
            let old = before[tokens.start][at * key_dim * value_dim..]
                .chunks_exact(value_dim)
                .take(key_dim);
            let (new, output) =
                out.as_slice_mut().expect("it is one row").split_at_mut(key_dim * value_dim);
            let (keys, decay) = (head.keys.row(0), head.decays[0]);
            simd.vectorize(
                #[inline(always)]
                || {
                    let mut update = vec![0.0; value_dim];
                    add_weighted(&mut update, keys, old.clone());
                    for (update, value) in update.iter_mut().zip(head.values.row(0)) {
                        *update = head.strengths[0] * (value - decay * *update);
                    }
                    for ((new, old), key) in new.chunks_exact_mut(value_dim).zip(old).zip(keys) {
                        for ((new, old), update) in new.iter_mut().zip(old).zip(&update) {
                            *new = key.mul_add(*update, decay * old);
                        }
                    }
                    add_weighted(output, head.queries.row(0), new.chunks_exact(value_dim));
                },
            );
        },
    );
    let all = all.unflatten(2, [-1, heads.value_dim]);
    states
        .iter_mut()
        .zip(all.narrow(2, 0, heads.key_dim).unbind(0))
        .for_each(|(state, new)| *state = new);
    all.select(2, heads.key_dim)
}

/// Returns the gradients of the five inputs.
pub fn backward(
    simd: Simd,
    heads: DeltaHeads,
    inputs: &[Tensor; 5],
    lengths: &[i64],
    gradient: &Tensor,
) -> Vec<Tensor> {
    let DeltaHeads { key_dim, value_dim, .. } = heads;
    let widths = [key_dim, key_dim, value_dim, 2];
    let gradient = matrix(gradient);
    let all = for_each_head(
        heads,
        (inputs, lengths),
        widths.iter().sum(),
        |head, tokens, at, mut out| {
            let size = value_dim as usize;
            let gradient = Vectors::of(gradient.slice(s![tokens, at * size..(at + 1) * size]));
            let parts = simd.vectorize(
                #[inline(always)]
                || head.backward(&gradient),
            );
            let widths = widths.map(|width| width as usize);
            for ((part, first), width) in parts.iter().zip(starts(&widths)).zip(widths) {
                part.write(out.slice_mut(s![.., first..first + width]));
            }
        },
    );
    let parts = all.split_with_sizes(widths, 2);
    // A key head's gradient is the sum over the value heads that it serves.
    let of_key_head =
        |part: &Tensor| part.unflatten(1, [heads.keys, -1]).sum_dim_intlist(2, false, None);
    let mut gradients =
        vec![of_key_head(&parts[0]), of_key_head(&parts[1]), parts[2].shallow_clone()];
    gradients.extend(parts[3].unbind(2));
    gradients
}
