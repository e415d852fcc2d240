//! Causal self-attention, kept inside each row.

use tch::{Kind, Tensor};

use super::rope::Rotation;
use super::{Linear, Norm, Pass};
use crate::context::Compute;

/// How a batch's tokens divide into rows.
pub struct Rows {
    pub lengths: Vec<i64>,
    /// `None` for a model with learned positions.
    pub rotation: Option<Rotation>,
}

/// One row's keys and values so far in one layer, `[1, heads, tokens, head_dim]` each.
#[derive(Default)]
pub struct KeyValues(Option<(Tensor, Tensor)>);

impl Clone for KeyValues {
    fn clone(&self) -> KeyValues {
        KeyValues(self.0.as_ref().map(|(keys, values)| (keys.shallow_clone(), values.shallow_clone())))
    }
}

impl KeyValues {
    fn extend(&mut self, keys: Tensor, values: Tensor) -> (Tensor, Tensor) {
        let (keys, values) = match self.0.take() {
            Some((old_keys, old_values)) => (Tensor::cat(&[old_keys, keys], 2), Tensor::cat(&[old_values, values], 2)),
            None => (keys, values),
        };
        self.0 = Some((keys.shallow_clone(), values.shallow_clone()));
        (keys, values)
    }
}

/// To queries, keys and values, in that order.
pub enum Projection {
    Separate(Box<[Linear; 3]>),
    Fused(Box<Linear>),
}

impl Projection {
    fn forward(&self, input: &Tensor, pass: Pass) -> [Tensor; 3] {
        match self {
            Projection::Separate(layers) => layers.each_ref().map(|layer| layer.forward(input, pass)),
            Projection::Fused(layer) => layer.forward(input, pass).chunk(3, 1).try_into().expect("three parts"),
        }
    }
}

pub struct Attention {
    pub projection: Projection,
    pub output: Linear,
    /// Of each query head and each key head.
    pub head_norms: Option<(Norm, Norm)>,
    pub head_dim: i64,
    pub window: Option<i64>,
    pub compute: Compute,
}

impl Attention {
    /// `cache` has one entry for each row, or none at all.
    pub fn forward(&self, input: &Tensor, rows: &Rows, cache: &mut [KeyValues], pass: Pass) -> Tensor {
        let tokens = input.size()[0];
        let [mut queries, mut keys, values] =
            self.projection.forward(input, pass).map(|part| part.view([tokens, -1, self.head_dim]));
        if let Some((query_norm, key_norm)) = &self.head_norms {
            (queries, keys) = (query_norm.forward(&queries), key_norm.forward(&keys));
        }
        if let Some(rotation) = &rows.rotation {
            (queries, keys) = (rotation.apply(&queries), rotation.apply(&keys));
        }
        let by_row = |heads: Tensor| {
            self.compute
                .operand(&heads)
                .split_with_sizes(&rows.lengths, 0)
                .into_iter()
                .map(|row| row.transpose(0, 1).unsqueeze(0))
        };
        let mut cache = cache.iter_mut();
        let attended: Vec<Tensor> = by_row(queries)
            .zip(by_row(keys).zip(by_row(values)))
            .map(|(queries, (keys, values))| {
                let (keys, values) = match cache.next() {
                    Some(earlier) => earlier.extend(keys, values),
                    None => (keys, values),
                };
                self.attend(&queries, &keys, &values).squeeze_dim(0).transpose(0, 1)
            })
            .collect();
        self.output.forward(&self.compute.result(&Tensor::cat(&attended, 0)).reshape([tokens, -1]), pass)
    }

    /// The queries are the last of the keys' positions.
    fn attend(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Tensor {
        let (new, all) = (queries.size()[2], keys.size()[2]);
        let window = self.window.filter(|&window| window < all);
        let mask = (window.is_some() || (new > 1 && new < all)).then(|| {
            let visible = Tensor::ones([new, all], (Kind::Bool, queries.device())).tril(all - new);
            visible.triu(all - new + 1 - window.unwrap_or(all))
        });
        // CUDA's memory-saving f32 kernel takes no shared heads, so they are repeated.
        let sharing = queries.size()[1] / keys.size()[1];
        let repeated = |heads: &Tensor| heads.unsqueeze(2).expand([-1, -1, sharing, -1, -1], false).flatten(1, 2);
        let causal = mask.is_none() && new == all;
        Tensor::scaled_dot_product_attention(
            queries,
            &repeated(keys),
            &repeated(values),
            mask,
            0.0,
            causal,
            None,
            false,
        )
    }
}
