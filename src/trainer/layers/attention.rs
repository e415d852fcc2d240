//! Causal self-attention over packed rows (varlen), in which no token sees another row.

use nibble::model::layer_spec::{KeyValueSource, QueryScale};
use tch::{Kind, Tensor};

use super::{FusedLinear, LayerCache, MixerState, Norm, Rows};
use crate::kernels::HeadLayout;
use crate::runtime::context::Compute;

/// Computes `softmax(q kᵀ / √head_dim) v` for each head, of queries and keys that are rotated already.
pub struct SoftmaxAttention {
    pub heads: HeadLayout,
    pub query_scale: Option<QueryScale>,
    /// These are the attention sinks, `[heads]`.
    pub sinks: Option<Tensor>,
    pub compute: Compute,
}

pub struct Attention {
    /// The projection to queries, keys and values, in that order, as far as the layer has them.
    pub projection: FusedLinear,
    pub output: FusedLinear,
    /// The norms of each query head, of each key head and of each value head.
    pub norms: [Option<Norm>; 3],
    /// The index of the layer's rotation in `Rows::rotations`.
    pub rope: Option<usize>,
    pub key_values: KeyValueSource,
    pub shares_key_values: bool,
    pub has_output_gate: bool,
    pub softmax: SoftmaxAttention,
}

impl LayerCache {
    /// Appends one row's `[1, heads, tokens, head_dim]` keys and values, and returns all of them.
    fn extend(&mut self, keys: Tensor, values: Tensor) -> (Tensor, Tensor) {
        let (keys, values) = match self.0.take() {
            Some([old_keys, old_values]) => {
                (Tensor::cat(&[old_keys, keys], 2), Tensor::cat(&[old_values, values], 2))
            }
            None => (keys, values),
        };
        self.0 = Some([keys.shallow_clone(), values.shallow_clone()]);
        (keys, values)
    }
}

impl SoftmaxAttention {
    fn scale_queries(&self, packed: &Tensor, rows: &Rows) -> Tensor {
        let scale = |by: &dyn Fn(Tensor) -> Tensor| {
            let [queries, keys, values] = self.heads.split(packed);
            Tensor::cat(&[by(queries).to_kind(packed.kind()), keys, values], 1).flatten(1, 2)
        };
        match self.query_scale {
            Some(QueryScale::Constant(factor)) => scale(&|queries| queries * factor),
            Some(QueryScale::ByPosition { beta, period }) if rows.last_position >= period => {
                let periods = rows.positions.floor_divide_scalar(period).to_kind(Kind::Float);
                scale(&|queries| queries * (periods.log1p() * beta + 1.0).view([-1, 1, 1]))
            }
            Some(QueryScale::ByPosition { .. }) | None => packed.shallow_clone(),
        }
    }

    /// `packed` holds each token's query heads, key heads and value heads.
    pub fn attend(&self, packed: &Tensor, state: &mut MixerState) -> Tensor {
        let SoftmaxAttention { heads, compute, .. } = *self;
        let (sequences, sinks) = (&state.rows.sequences, self.sinks.as_ref());
        let packed = compute.round(&self.scale_queries(packed, state.rows));
        let mut cache = state.cache.iter_mut();
        match cache.len() {
            0 => heads.attend(&packed, sequences, sinks, compute.kernels),
            _ => heads.attend_row_by_row(&packed, &sequences.lengths, sinks, |keys, values| {
                cache.next().expect("one for each row").extend(keys, values)
            }),
        }
    }
}

impl Attention {
    /// Returns the layer's own heads side by side, each through its norm, and the output's gate.
    fn heads(&self, projected: &Tensor) -> (Tensor, Option<Tensor>) {
        let HeadLayout { queries, keys, size, .. } = self.softmax.heads;
        let is_plain = self.key_values == KeyValueSource::Projected && !self.has_output_gate;
        if is_plain && self.norms.iter().all(Option::is_none) {
            return (projected.shallow_clone(), None);
        }
        let all = projected.view([projected.size()[0], -1, size]);
        let first = queries * if self.has_output_gate { 2 } else { 1 };
        let mut parts = match self.key_values {
            KeyValueSource::Projected => all.split_with_sizes([first, keys, keys], 1),
            KeyValueSource::ValuesFromKeys => {
                let mut parts = all.split_with_sizes([first, keys], 1);
                parts.push(parts[1].shallow_clone());
                parts
            }
            KeyValueSource::SharedBy { .. } => vec![all],
        };
        let gate = self.has_output_gate.then(|| {
            let mut both = parts[0].unflatten(1, [queries, 2]).unbind(2);
            parts[0] = both.remove(0);
            both[0].flatten(1, 2)
        });
        let normed = parts.into_iter().zip(&self.norms).map(|(part, norm)| match norm {
            Some(norm) => norm.forward(&part, projected.kind()),
            None => part,
        });
        (Tensor::cat(&Vec::from_iter(normed), 1).flatten(1, 2), gate)
    }

    /// Does the part between the two projections.
    pub(super) fn attend(&self, projected: &Tensor, state: &mut MixerState) -> Tensor {
        let SoftmaxAttention { heads, compute, .. } = self.softmax;
        let (mut packed, gate) = self.heads(projected);
        let shared = state.key_values.take();
        if let Some(index) = self.rope {
            let own = HeadLayout { keys: if shared.is_some() { 0 } else { heads.keys }, ..heads };
            packed = state.rows.rotations[index].apply(&packed, own, compute.kernels);
        }
        if let Some(shared) = shared {
            packed = Tensor::cat(&[packed, shared], 1);
        }
        if self.shares_key_values {
            state.key_values = Some(packed.slice(1, heads.queries * heads.size, None, 1));
        }
        let attended = self.softmax.attend(&packed, state);
        gate.into_iter().fold(attended, |attended, gate| attended * gate.sigmoid())
    }
}
