//! Causal self-attention over packed rows (varlen), in which no token sees another row.

use nibble::model::layer_spec::QueryScale;
use tch::{Kind, Tensor};

use super::{FusedLinear, Input, Norm, Pass};
use crate::kernels::{HeadLayout, Rotation, SeqLens};
use crate::runtime::context::Compute;

/// The division of a batch's tokens into rows, with their rotary angles.
pub struct Rows {
    pub sequences: SeqLens,
    /// Each token's position in its row, and the greatest of them.
    pub positions: Tensor,
    pub last_position: i64,
    /// There is one for each of the model's rotary embeddings.
    pub rotations: Vec<Rotation>,
}

/// One row's keys and values so far in one layer, `[1, heads, tokens, head_dim]` each.
#[derive(Default)]
pub struct KeyValues(Option<(Tensor, Tensor)>);

impl Clone for KeyValues {
    fn clone(&self) -> KeyValues {
        KeyValues(
            self.0.as_ref().map(|(keys, values)| (keys.shallow_clone(), values.shallow_clone())),
        )
    }
}

impl KeyValues {
    fn extend(&mut self, keys: Tensor, values: Tensor) -> (Tensor, Tensor) {
        let (keys, values) = match self.0.take() {
            Some((old_keys, old_values)) => {
                (Tensor::cat(&[old_keys, keys], 2), Tensor::cat(&[old_values, values], 2))
            }
            None => (keys, values),
        };
        self.0 = Some((keys.shallow_clone(), values.shallow_clone()));
        (keys, values)
    }
}

pub struct Attention {
    /// The projection to queries, keys and values, in that order.
    pub projection: FusedLinear,
    pub output: FusedLinear,
    pub heads: HeadLayout,
    /// The norms of each query head and of each key head.
    pub qk_norms: Option<(Norm, Norm)>,
    /// The index of the layer's rotation in `Rows::rotations`.
    pub rope: Option<usize>,
    pub query_scale: Option<QueryScale>,
    pub compute: Compute,
}

impl Attention {
    /// Computes `softmax(q kᵀ / √head_dim) v` for each head and projects the result, from and to
    /// `[tokens, hidden]`. `cache` has one entry for each row, or none at all.
    pub fn forward(
        &self,
        input: Input,
        rows: &Rows,
        cache: &mut [KeyValues],
        pass: Pass,
    ) -> Tensor {
        let attended = self.attend(&self.projection.forward(input, pass), rows, cache);
        self.output.forward(Input::kept(attended), pass)
    }

    fn scale_queries(&self, packed: Tensor, rows: &Rows) -> Tensor {
        let scale = |by: &dyn Fn(Tensor) -> Tensor| {
            let [queries, keys, values] = self.heads.split(&packed);
            Tensor::cat(&[by(queries).to_kind(packed.kind()), keys, values], 1).flatten(1, 2)
        };
        match self.query_scale {
            Some(QueryScale::Constant(factor)) => scale(&|queries| queries * factor),
            Some(QueryScale::ByPosition { beta, period }) if rows.last_position >= period => {
                let periods = rows.positions.floor_divide_scalar(period).to_kind(Kind::Float);
                scale(&|queries| queries * (periods.log1p() * beta + 1.0).view([-1, 1, 1]))
            }
            Some(QueryScale::ByPosition { .. }) | None => packed,
        }
    }

    /// Does the part between the two projections.
    pub fn attend(&self, projected: &Tensor, rows: &Rows, cache: &mut [KeyValues]) -> Tensor {
        let Attention { heads, compute, .. } = *self;
        let mut packed = projected.shallow_clone();
        if let Some((query_norm, key_norm)) = &self.qk_norms {
            let [queries, keys, values] = heads.split(&packed);
            let kind = packed.kind();
            let normed =
                [query_norm.forward(&queries, kind), key_norm.forward(&keys, kind), values];
            packed = Tensor::cat(&normed, 1).flatten(1, 2);
        }
        if let Some(index) = self.rope {
            packed = rows.rotations[index].apply(&packed, heads, compute.kernels);
        }
        let packed = self.scale_queries(packed, rows);
        let packed = compute.round(&packed);
        let mut cache = cache.iter_mut();
        match cache.len() {
            0 => heads.attend(&packed, &rows.sequences, compute.kernels),
            _ => heads.attend_row_by_row(&packed, &rows.sequences.lengths, |keys, values| {
                cache.next().expect("one for each row").extend(keys, values)
            }),
        }
    }
}
