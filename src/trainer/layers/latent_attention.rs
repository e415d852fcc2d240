//! Multi-head latent attention (MLA). It must match transformers' `DeepseekV3Attention`.
//!
//! The keys and values are expanded for every head, and then attended to as usual. The rotary features
//! move to the front of each head, which changes no dot product, and the values are padded with zeros
//! to the keys' size.

use tch::Tensor;

use super::{FusedLinear, MixerState, Norm, SoftmaxAttention};
use crate::kernels::HeadLayout;

pub struct LatentAttention {
    /// This gives the queries or their latent vector, the latent vector of the keys and values, and
    /// the keys' rotary features.
    pub projection: FusedLinear,
    pub queries: Option<(Norm, FusedLinear)>,
    pub key_values: (Norm, FusedLinear),
    pub output: FusedLinear,
    pub rotary_dim: i64,
    pub value_dim: i64,
    pub softmax: SoftmaxAttention,
}

impl LatentAttention {
    pub(super) fn projections(&self) -> Vec<&FusedLinear> {
        let expansions = self.queries.iter().chain([&self.key_values]).map(|(_, linear)| linear);
        [&self.projection].into_iter().chain(expansions).chain([&self.output]).collect()
    }

    pub(super) fn next_input(&self, results: &[Tensor], state: &mut MixerState) -> Tensor {
        let LatentAttention { rotary_dim, value_dim, .. } = *self;
        let rank = self.key_values.0.weight.size()[0];
        let widths = [results[0].size()[1] - rank - rotary_dim, rank, rotary_dim];
        let [first, latent, rotary_keys]: [Tensor; 3] =
            results[0].split_with_sizes(widths, 1).try_into().expect("three parts");
        let (queries, expanded) = match (&self.queries, results) {
            (Some((norm, _)), [_]) => return norm.forward(&first, first.kind()),
            (Some(_), [_, queries, expanded]) => (queries, expanded),
            (None, [_, expanded]) => (&first, expanded),
            _ => return self.key_values.0.forward(&latent, latent.kind()),
        };

        let HeadLayout { queries: count, size, .. } = self.softmax.heads;
        let queries = queries.unflatten(1, [count, size]).roll([rotary_dim], [2]);
        let expanded = expanded.unflatten(1, [count, -1]);
        let expanded = expanded.split_with_sizes([size - rotary_dim, value_dim], 2);
        let rotary_keys = rotary_keys.unsqueeze(1).expand([-1, count, -1], false);
        let keys = Tensor::cat(&[&rotary_keys, &expanded[0]], 2);
        let values = expanded[1].constant_pad_nd([0, size - value_dim]);
        let packed = Tensor::cat(&[queries, keys, values], 1).flatten(1, 2);
        let attended = self
            .softmax
            .attend(&packed, Some(&state.rows.rotations[0]), state)
            .unflatten(1, [count, size]);
        attended.narrow(2, 0, value_dim).flatten(1, 2).contiguous()
    }
}
