//! Describes one transformer layer: its token mixer, its feed-forward network and its norms.
//!
//! A new kind of layer, such as linear attention or a mixture of experts, is a new variant of
//! [`TokenMixer`] or [`FeedForward`], and an extra norm is a new field of [`LayerSpec`]. The
//! compiler then points at each reader that has to learn it.

/// The names of a module that has weights.
#[derive(Clone, Debug)]
pub struct Name {
    /// The module's path in transformers, from the layer or the model's body that holds it.
    pub path: String,
    /// The tensor's name in GGUF, without `blk.N.` and `.weight`, if the family is exported.
    pub gguf: Option<&'static str>,
}

impl Name {
    pub(super) fn new(path: impl Into<String>) -> Name {
        Name { path: path.into(), gguf: None }
    }

    pub(super) fn with_gguf(path: &str, gguf: &'static str) -> Name {
        Name { path: path.to_owned(), gguf: Some(gguf) }
    }
}

#[derive(Clone, Debug)]
pub struct LinearSpec {
    pub name: Name,
    pub inputs: i64,
    pub outputs: i64,
    pub has_bias: bool,
    /// Whether it is transformers' `Conv1D`, which has a bias and stores `[inputs, outputs]`.
    pub inputs_first: bool,
}

impl LinearSpec {
    /// Describes a `torch.nn.Linear`, which stores its weight as `[outputs, inputs]`.
    pub(super) fn new(name: Name, inputs: i64, outputs: i64, has_bias: bool) -> LinearSpec {
        LinearSpec { name, inputs, outputs, has_bias, inputs_first: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    RmsNorm,
    /// An RMSNorm whose gain is `1 + weight`.
    RmsNormPlusOne,
    LayerNorm,
}

#[derive(Clone, Debug)]
pub struct NormSpec {
    pub name: Name,
    pub kind: NormKind,
    pub features: i64,
    pub eps: f64,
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

impl AttentionSpec {
    fn linears(&self) -> Vec<&LinearSpec> {
        self.qkv.iter().chain([&self.output]).collect()
    }
}

/// The part of a layer that passes information between tokens.
#[derive(Clone, Debug)]
pub enum TokenMixer {
    Attention(AttentionSpec),
}

/// An MLP's activation. A gated one splits its input into the halves `gate` and `up`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Relu,
    /// The exact GELU, `x × Φ(x)`.
    Gelu,
    /// GELU's tanh approximation, which transformers calls `gelu_new` and `gelu_pytorch_tanh`.
    GeluTanh,
    /// The gated `silu(gate) × up`.
    Swiglu,
    /// The gated `gelu(gate) × up`, with GELU's tanh approximation.
    GegluTanh,
}

/// Describes `down(activation(up(x)))`.
#[derive(Clone, Debug)]
pub struct MlpSpec {
    /// The projections whose outputs, side by side, are the activation's input, the gate first.
    pub up: Vec<LinearSpec>,
    pub activation: Activation,
    pub down: LinearSpec,
}

/// The part of a layer that transforms each token by itself.
#[derive(Clone, Debug)]
pub enum FeedForward {
    Dense(MlpSpec),
}

/// The attention of an encoder-decoder's decoder to the encoder's output.
#[derive(Clone, Debug)]
pub struct CrossAttentionSpec {
    pub norm: NormSpec,
    pub attention: AttentionSpec,
}

/// One layer. An encoder applies each norm after its residual sum (post-norm), and the other
/// architectures apply it to the sublayer's input (pre-norm).
#[derive(Clone, Debug)]
pub struct LayerSpec {
    pub mixer_norm: NormSpec,
    pub mixer: TokenMixer,
    pub cross_attention: Option<CrossAttentionSpec>,
    pub feed_forward_norm: NormSpec,
    pub feed_forward: FeedForward,
    /// A decoder may also normalize the outputs of the mixer and of the feed-forward network, before
    /// they join the residual stream.
    pub output_norms: Option<[NormSpec; 2]>,
}

impl LayerSpec {
    /// Lists the layer's linear layers in the order in which they run.
    pub fn linears(&self) -> Vec<&LinearSpec> {
        let mut linears = match &self.mixer {
            TokenMixer::Attention(attention) => attention.linears(),
        };
        linears.extend(self.cross_attention.iter().flat_map(|cross| cross.attention.linears()));
        match &self.feed_forward {
            FeedForward::Dense(mlp) => linears.extend(mlp.up.iter().chain([&mlp.down])),
        }
        linears
    }

    pub(super) fn norms(&self) -> Vec<&NormSpec> {
        let mut norms = vec![&self.mixer_norm, &self.feed_forward_norm];
        match &self.mixer {
            TokenMixer::Attention(attention) => norms.extend(attention.qk_norms.iter().flatten()),
        }
        norms.extend(self.output_norms.iter().flatten());
        norms.extend(self.cross_attention.iter().map(|cross| &cross.norm));
        norms
    }
}
