//! Causal self-attention over packed rows (varlen), in which no token sees another row.

use nibble::model::layer_spec::{KeyValueSource, QueryScale};
use tch::{Kind, Tensor};

use super::{FusedLinear, MixerState, Norm, Rows};
use crate::kernels::{HeadLayout, Rotation};
use crate::runtime::context::Compute;

/// Computes `softmax(q kᵀ / √head_dim) v` for each head.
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

    /// `packed` holds each token's query heads, key heads and value heads. `rotation` is applied to it
    /// first, if there is one.
    pub fn attend(
        &self,
        packed: &Tensor,
        rotation: Option<&Rotation>,
        state: &mut MixerState,
    ) -> Tensor {
        let SoftmaxAttention { heads, compute, .. } = *self;
        let (rows, sinks) = (state.rows, self.sinks.as_ref());
        let arithmetic @ (kernels, in_bf16) = (compute.kernels, compute.native_bf16().is_some());
        let packed = self.scale_queries(packed, rows);
        // The CPU's bf16 kernel does its own rounding.
        let is_ready = in_bf16 || compute.takes(packed.kind());
        let packed = if is_ready { packed } else { compute.round(&packed) };
        if !state.cache.is_empty() {
            let mut caches = Vec::from_iter(state.cache.iter_mut().map(|own| &mut own.key_values));
            return heads.attend_to_caches(
                (&packed, rotation),
                (&rows.sequences, &mut caches),
                sinks,
                arithmetic,
            );
        }
        let packed =
            rotation.into_iter().fold(packed, |packed, own| own.apply(&packed, heads, kernels));
        rows.collapse(heads.attend(&packed, &rows.sequences, sinks, arithmetic))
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
        let mut rotation = self.rope.map(|index| &state.rows.rotations[index]);
        // Keys that pass between layers are rotated already.
        if let Some(rotation) = rotation.take_if(|_| shared.is_some() || self.shares_key_values) {
            let own = HeadLayout { keys: if shared.is_some() { 0 } else { heads.keys }, ..heads };
            packed = rotation.apply(&packed, own, compute.kernels);
        }
        if let Some(shared) = shared {
            packed = Tensor::cat(&[packed, shared], 1);
        }
        if self.shares_key_values {
            state.key_values = Some(packed.slice(1, heads.queries * heads.size, None, 1));
        }
        let attended = self.softmax.attend(&packed, rotation, state);
        gate.into_iter().fold(attended, |attended, gate| attended * gate.sigmoid())
    }
}
