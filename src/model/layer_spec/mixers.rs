//! Describes the token mixers: attention, latent attention, and the gated delta rule.

use super::{LinearSpec, NormSpec, TensorSpec};

/// The part of a layer that passes information between tokens.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every layer has the largest variant")]
pub enum TokenMixer {
    Attention(AttentionSpec),
    LatentAttention(Box<LatentAttentionSpec>),
    DeltaRule(Box<DeltaRuleSpec>),
}

#[derive(Clone, Debug)]
pub struct AttentionSpec {
    /// The projections whose outputs, side by side, are the queries, the keys and the values. A
    /// checkpoint stores either three or a single fused one.
    pub qkv: Vec<LinearSpec>,
    pub output: LinearSpec,
    /// The norms of each query head and of each key head, applied before the rotary embedding.
    pub qk_norms: Option<[NormSpec; 2]>,
    pub heads: i64,
    pub kv_heads: i64,
    pub head_dim: i64,
    /// The size of the sliding window in tokens, if the layer has one.
    pub window: Option<i64>,
    /// The index of the layer's rotary embedding among the decoder's, if it has one.
    pub rope: Option<usize>,
    pub query_scale: Option<QueryScale>,
    pub key_values: KeyValueSource,
    /// Whether each value head passes an RMSNorm without a gain, with the `eps` of `qk_norms`.
    pub normalizes_values: bool,
    /// Whether a later layer attends to this one's keys and values.
    pub shares_key_values: bool,
    /// Whether each query head is followed by as many features, whose sigmoid gates its output.
    pub has_output_gate: bool,
    /// These are the attention sinks: one more logit for each head, which has no value.
    pub sinks: Option<TensorSpec>,
}

/// Where a layer's keys and values come from. `qkv` holds only the projections that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyValueSource {
    Projected,
    /// One projection gives both, before the keys' norm and rotation.
    ValuesFromKeys,
    /// They are those of an earlier layer, so this one has no norm for keys either.
    SharedBy {
        layer: usize,
    },
}

/// A factor on the queries, besides the usual `1 / √head_dim`.
#[derive(Clone, Copy, Debug)]
pub enum QueryScale {
    Constant(f64),
    /// The factor is `1 + beta × ln(1 + ⌊position / period⌋)`.
    ByPosition {
        beta: f64,
        period: i64,
    },
}

/// Multi-head latent attention (MLA, <https://arxiv.org/abs/2405.04434>), whose keys and values are
/// expanded from one short vector for each token. It uses the decoder's first rotary embedding.
#[derive(Clone, Debug)]
pub struct LatentAttentionSpec {
    /// The first gives the queries or their latent vector. The second gives the latent vector of the
    /// keys and values, followed by the rotary features that all heads' keys share.
    pub inputs: [LinearSpec; 2],
    /// These expand the queries' latent vector, if they have one.
    pub queries: Option<(NormSpec, LinearSpec)>,
    /// These give each head's unrotated key features, followed by its values.
    pub key_values: (NormSpec, LinearSpec),
    pub output: LinearSpec,
    pub heads: i64,
    /// A query head has this many features that are not rotated, and then `rotary_dim` that are.
    pub unrotated_dim: i64,
    pub rotary_dim: i64,
    pub value_dim: i64,
    /// This is a factor on the queries, besides `1 / √(unrotated_dim + rotary_dim)`.
    pub query_scale: f64,
}

/// Linear attention by the gated delta rule (Gated DeltaNet, <https://arxiv.org/abs/2412.06464>).
#[derive(Clone, Debug)]
pub struct DeltaRuleSpec {
    /// These give the queries, keys and values, then the output's gate, then each head's writing
    /// strength, and last its time step.
    pub inputs: [LinearSpec; 4],
    /// This is a causal depthwise convolution of the queries, keys and values, `[channels, 1, taps]`.
    pub convolution: TensorSpec,
    /// This is the logarithm of the rate at which each value head forgets.
    pub log_decay_rates: TensorSpec,
    pub time_step_bias: TensorSpec,
    /// This normalizes each value head's output.
    pub norm: NormSpec,
    pub output: LinearSpec,
    /// Each key head serves `value_heads / key_heads` consecutive value heads.
    pub key_heads: i64,
    pub value_heads: i64,
    pub key_dim: i64,
    pub value_dim: i64,
}

impl AttentionSpec {
    pub(super) fn linears(&self) -> Vec<&LinearSpec> {
        self.qkv.iter().chain([&self.output]).collect()
    }

    /// Returns the norm of the queries, and then that of the keys, as far as the layer has them.
    pub fn norms(&self) -> impl Iterator<Item = &NormSpec> {
        let has_keys = !matches!(self.key_values, KeyValueSource::SharedBy { .. });
        self.qk_norms.iter().flatten().take(1 + usize::from(has_keys))
    }
}

impl LatentAttentionSpec {
    fn expansions(&self) -> impl Iterator<Item = &(NormSpec, LinearSpec)> {
        self.queries.iter().chain([&self.key_values])
    }
}

impl TokenMixer {
    /// Lists the linear layers in the order in which they run.
    pub fn linears(&self) -> Vec<&LinearSpec> {
        match self {
            TokenMixer::Attention(attention) => attention.linears(),
            TokenMixer::LatentAttention(latent) => {
                let expansions = latent.expansions().map(|(_, linear)| linear);
                latent.inputs.iter().chain(expansions).chain([&latent.output]).collect()
            }
            TokenMixer::DeltaRule(delta) => delta.inputs.iter().chain([&delta.output]).collect(),
        }
    }

    pub(super) fn norms(&self) -> Vec<&NormSpec> {
        match self {
            TokenMixer::Attention(attention) => attention.norms().collect(),
            TokenMixer::LatentAttention(latent) => {
                latent.expansions().map(|(norm, _)| norm).collect()
            }
            TokenMixer::DeltaRule(delta) => vec![&delta.norm],
        }
    }

    pub(super) fn tensors(&self) -> Vec<&TensorSpec> {
        match self {
            TokenMixer::Attention(attention) => attention.sinks.iter().collect(),
            TokenMixer::LatentAttention(_) => Vec::new(),
            TokenMixer::DeltaRule(delta) => {
                vec![&delta.convolution, &delta.log_decay_rates, &delta.time_step_bias]
            }
        }
    }
}
