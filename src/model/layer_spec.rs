//! Describes one transformer layer: its token mixer, its feed-forward network and its norms.
//!
//! A new kind of layer is a new variant of [`TokenMixer`] or [`FeedForward`], and an extra norm is a
//! new field of [`LayerSpec`]. The compiler then points at each reader that has to learn it.

mod mixers;
mod mixture;

pub use mixers::{
    AttentionSpec, DeltaRuleSpec, KeyValueSource, LatentAttentionSpec, QueryScale, TokenMixer,
};
pub use mixture::{
    ExpertMatrix, ExpertStack, ExpertStacks, ExpertsSpec, MixtureSpec, RouterSpec, Routing, Scoring,
};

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
    /// This says which matrix it is, if it belongs to a routed expert.
    pub expert: Option<ExpertMatrix>,
}

impl LinearSpec {
    /// Describes a `torch.nn.Linear`, which stores its weight as `[outputs, inputs]`.
    pub(super) fn new(name: Name, inputs: i64, outputs: i64, has_bias: bool) -> LinearSpec {
        LinearSpec { name, inputs, outputs, has_bias, inputs_first: false, expert: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    RmsNorm,
    /// An RMSNorm whose gain is `1 + weight`.
    RmsNormPlusOne,
    LayerNorm,
    LayerNormNoBias,
}

#[derive(Clone, Debug)]
pub struct NormSpec {
    pub name: Name,
    pub kind: NormKind,
    pub features: i64,
    pub eps: f64,
}

impl NormSpec {
    /// Returns the length of the norm's bias.
    pub(super) fn bias(&self) -> i64 {
        if self.kind == NormKind::LayerNorm { self.features } else { 0 }
    }
}

/// A tensor that is neither a norm nor a linear layer that could be quantized or adapted. It always
/// stays in float.
#[derive(Clone, Debug)]
pub struct TensorSpec {
    /// The tensor's whole name in transformers, from the layer or the model's body that holds it.
    pub name: String,
    /// The tensor's whole name in GGUF, without `blk.N.`.
    pub gguf: &'static str,
    pub shape: Vec<i64>,
    /// Whether it is a buffer, which even full tuning leaves as it is.
    pub is_buffer: bool,
}

impl TensorSpec {
    pub(super) fn new(name: impl Into<String>, gguf: &'static str, shape: &[i64]) -> TensorSpec {
        TensorSpec { name: name.into(), gguf, shape: shape.to_vec(), is_buffer: false }
    }
}

/// An MLP's activation. A gated one splits its input into the halves `gate` and `up`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Relu,
    /// The exact GELU, `x × Φ(x)`.
    Gelu,
    /// GELU's tanh approximation, which transformers calls `gelu_new` and `gelu_pytorch_tanh`.
    GeluTanh,
    /// The gated `gelu(gate) × up`, with the exact GELU.
    Geglu,
    /// The gated `silu(gate) × up`.
    Swiglu,
    /// The gated `gelu(gate) × up`, with GELU's tanh approximation.
    GegluTanh,
    /// The gated `gate × sigmoid(alpha × gate) × (up + 1)`, with `gate` at most `limit` and `up`
    /// within `±limit`.
    ClampedSwiglu {
        alpha: f64,
        limit: f64,
    },
}

/// Describes `down(activation(up(x)))`.
#[derive(Clone, Debug)]
pub struct MlpSpec {
    /// The projections whose outputs, side by side, are the activation's input, the gate first.
    pub up: Vec<LinearSpec>,
    pub activation: Activation,
    pub down: LinearSpec,
}

impl MlpSpec {
    fn linears(&self) -> impl Iterator<Item = &LinearSpec> {
        self.up.iter().chain([&self.down])
    }
}

/// The part of a layer that transforms each token by itself.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "most layers have the larger variant")]
pub enum FeedForward {
    Dense(MlpSpec),
    Mixture(Box<MixtureSpec>),
}

/// Adds `norm(projection(gelu(gate(x)) × input))` to the residual stream, where `input` is the
/// layer's own embedding of the token.
#[derive(Clone, Debug)]
pub struct LayerInputSpec {
    pub gate: LinearSpec,
    pub projection: LinearSpec,
    pub norm: NormSpec,
}

/// The attention of an encoder-decoder's decoder to the encoder's output.
#[derive(Clone, Debug)]
pub struct CrossAttentionSpec {
    pub norm: NormSpec,
    pub attention: AttentionSpec,
}

/// One layer. It applies each norm to the sublayer's input (pre-norm), unless it is an encoder's
/// whose `NormPlacement` says otherwise.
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
    pub layer_input: Option<Box<LayerInputSpec>>,
    /// This single number multiplies the residual stream at the layer's end.
    pub output_scale: Option<TensorSpec>,
}

impl LayerSpec {
    /// Describes a layer that has only its two sublayers, each with one norm.
    pub(super) fn new(
        (mixer_norm, mixer): (NormSpec, TokenMixer),
        (feed_forward_norm, feed_forward): (NormSpec, FeedForward),
    ) -> LayerSpec {
        LayerSpec {
            mixer_norm,
            mixer,
            cross_attention: None,
            feed_forward_norm,
            feed_forward,
            output_norms: None,
            layer_input: None,
            output_scale: None,
        }
    }

    /// Returns the layer's token mixer, if that is ordinary attention.
    pub fn attention(&self) -> Option<&AttentionSpec> {
        match &self.mixer {
            TokenMixer::Attention(attention) => Some(attention),
            TokenMixer::LatentAttention(_) | TokenMixer::DeltaRule(_) => None,
        }
    }

    pub fn mixture(&self) -> Option<&MixtureSpec> {
        match &self.feed_forward {
            FeedForward::Dense(_) => None,
            FeedForward::Mixture(mixture) => Some(mixture),
        }
    }

    /// Returns the MLP that every token passes through, which beside experts is the shared one.
    pub fn dense_mlp(&self) -> Option<&MlpSpec> {
        match &self.feed_forward {
            FeedForward::Dense(mlp) => Some(mlp),
            FeedForward::Mixture(mixture) => mixture.shared.as_ref(),
        }
    }

    /// Lists the layer's linear layers in the order in which they run.
    pub fn linears(&self) -> Vec<&LinearSpec> {
        let mut linears = self.mixer.linears();
        linears.extend(self.cross_attention.iter().flat_map(|cross| cross.attention.linears()));
        let experts = self.mixture().into_iter().flat_map(|mixture| &mixture.experts.mlps);
        linears.extend(experts.chain(self.dense_mlp()).flat_map(MlpSpec::linears));
        linears.extend(self.layer_input.iter().flat_map(|input| [&input.gate, &input.projection]));
        linears
    }

    pub(super) fn norms(&self) -> Vec<&NormSpec> {
        let mut norms = vec![&self.mixer_norm, &self.feed_forward_norm];
        norms.extend(self.mixer.norms());
        norms.extend(self.output_norms.iter().flatten());
        norms.extend(self.cross_attention.iter().map(|cross| &cross.norm));
        norms.extend(self.mixture().iter().flat_map(|mixture| &mixture.branch_norms).flatten());
        norms.extend(self.layer_input.iter().map(|input| &input.norm));
        norms
    }

    /// Lists the tensors that belong to no norm and no linear layer.
    pub(super) fn tensors(&self) -> Vec<&TensorSpec> {
        let mut tensors = self.mixer.tensors();
        tensors.extend(self.mixture().into_iter().flat_map(MixtureSpec::tensors));
        tensors.extend(&self.output_scale);
        tensors
    }
}
