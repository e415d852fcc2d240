//! Describes a whole text model, for the loader, the memory estimate and the exports to read.
//!
//! A path here starts below [`TextConfig::root`](super::TextConfig::root), unless it is a head's.

use super::embedder::Pooling;
use super::layer_spec::{LayerSpec, Name, NormKind, NormSpec, TensorSpec};
use super::rope::{RopeScaling, RopeSpec, Yarn};

#[derive(Clone, Debug)]
pub enum Architecture {
    Decoder(Box<DecoderSpec>),
    Encoder(Box<EncoderSpec>),
    EncoderDecoder(Box<T5Spec>),
}

/// An embedding table of shape `[rows, features]`.
#[derive(Clone, Debug)]
pub struct EmbeddingSpec {
    pub name: Name,
    pub rows: i64,
    pub features: i64,
}

/// A list of layers, of which number `i` is at `{path}.{i}`.
#[derive(Clone, Debug)]
pub struct Stack {
    pub path: String,
    pub layers: Vec<LayerSpec>,
}

impl Stack {
    pub fn num_layers(&self) -> usize {
        self.layers.len()
    }
}

#[derive(Clone, Debug)]
pub enum PositionEncoding {
    /// Each layer names one of these, or none. GGUF's usual keys describe the first.
    Rotary(Vec<RopeSpec>),
    Learned(EmbeddingSpec),
}

/// What llama.cpp needs to know of a decoder, beyond its sizes and its tensors' names.
#[derive(Clone, Debug)]
pub struct GgufSpec {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    /// Whether llama.cpp rotates adjacent features in this architecture, where transformers rotates
    /// a head's two halves. The export then permutes the rows of `attn_q` and `attn_k`.
    pub interleaves_rope: bool,
    /// The `general.name` under which llama.cpp drops the whitespace after special tokens. GGUF has
    /// no key for that, so the export writes this name if the tokenizer does so.
    pub rstrip_name: Option<&'static str>,
    /// Further metadata, whose keys follow `{architecture}.`. It overrides what the layers imply.
    pub metadata: Vec<(&'static str, GgufValue)>,
    /// Whether llama.cpp applies this architecture's sliding windows.
    pub applies_windows: bool,
    /// A setting of `config.json` whose value llama.cpp would not follow, if there is one.
    pub unsupported: Option<&'static str>,
    /// Whether YaRN's `truncate: false` is exported, although llama.cpp always truncates.
    pub accepts_untruncated_yarn: bool,
}

#[derive(Clone, Debug)]
pub enum GgufValue {
    Count(u32),
    Float(f32),
    Text(&'static str),
    Flag(bool),
    Counts(Vec<u32>),
    Flags(Vec<bool>),
}

impl GgufSpec {
    /// Describes an architecture that takes transformers' tensors as they are.
    pub(super) fn new(architecture: &'static str) -> GgufSpec {
        GgufSpec {
            architecture,
            interleaves_rope: false,
            rstrip_name: None,
            metadata: Vec::new(),
            applies_windows: false,
            unsupported: None,
            accepts_untruncated_yarn: false,
        }
    }
}

/// A decoder-only language model.
#[derive(Clone, Debug)]
pub struct DecoderSpec {
    pub embedding: EmbeddingSpec,
    /// This multiplies each token's embedding on its way in, and not a tied head.
    pub embedding_scale: Option<f64>,
    pub positions: PositionEncoding,
    pub stack: Stack,
    pub final_norm: NormSpec,
    pub layer_inputs: Option<LayerInputsSpec>,
    /// With soft-capping, the logits become `cap × tanh(logits / cap)`.
    pub logit_cap: Option<f64>,
    /// Whether transformers has a `ForSequenceClassification` class for the family.
    pub classifies: bool,
    pub gguf: GgufSpec,
}

/// Per-layer embeddings (PLE), which give every layer an input of its own for each token:
/// `(√width × embedding[id] + norm(projection · token_embedding / √hidden)) / √2`.
#[derive(Clone, Debug)]
pub struct LayerInputsSpec {
    /// This has `layers × width` features.
    pub embedding: EmbeddingSpec,
    pub projection: TensorSpec,
    /// This has `width` features.
    pub norm: NormSpec,
}

impl DecoderSpec {
    pub fn ropes(&self) -> &[RopeSpec] {
        match &self.positions {
            PositionEncoding::Rotary(ropes) => ropes,
            PositionEncoding::Learned(_) => &[],
        }
    }

    /// Names a setting under which llama.cpp would compute another model, if there is one.
    pub fn unsupported_in_gguf(&self) -> Option<&'static str> {
        let is_unusual = |rope: &RopeSpec| {
            let RopeScaling::Yarn(Yarn { turns, truncates, .. }) = rope.scaling else {
                return false;
            };
            turns != Yarn::USUAL_TURNS || !(truncates || self.gguf.accepts_untruncated_yarn)
        };
        self.gguf.unsupported.or(self.ropes().iter().any(is_unusual).then_some("rope_scaling"))
    }
}

/// A bidirectional encoder in the manner of BERT.
#[derive(Clone, Debug)]
pub struct EncoderSpec {
    pub embedding: EmbeddingSpec,
    pub positions: PositionEncoding,
    /// The position that a sequence's first token takes.
    pub first_position: i64,
    /// The number of positions, of which those before `first_position` go unused.
    pub max_positions: i64,
    pub token_types: Option<EmbeddingSpec>,
    pub embedding_norm: NormSpec,
    pub stack: Stack,
    pub norm_placement: NormPlacement,
    pub sequence_head: SequenceHead,
}

#[derive(Clone, Debug)]
pub enum NormPlacement {
    /// A layer applies each norm after its residual sum.
    Post,
    /// A layer applies each norm to its sublayer's input.
    Pre { final_norm: NormSpec },
}

impl EncoderSpec {
    /// Returns whether a layer has its `mixer_norm`. The first of a pre-norm encoder does not, as it
    /// follows the embeddings' norm.
    pub fn has_mixer_norm(&self, index: usize) -> bool {
        index > 0 || matches!(self.norm_placement, NormPlacement::Post)
    }
}

/// An encoder-decoder in the manner of T5.
#[derive(Clone, Debug)]
pub struct T5Spec {
    pub embedding: EmbeddingSpec,
    pub encoder: T5Stack,
    pub decoder: T5Stack,
    pub config: T5Config,
}

#[derive(Clone, Debug)]
pub struct T5Stack {
    /// The `[buckets, heads]` biases that every layer adds to its self-attention scores.
    pub relative_bias: EmbeddingSpec,
    pub stack: Stack,
    pub final_norm: NormSpec,
}

#[derive(Clone, Copy, Debug)]
pub struct T5Config {
    /// The number of buckets that relative positions fall into.
    pub buckets: i64,
    /// The distance from which all positions share the last bucket.
    pub max_distance: i64,
    /// Whether the decoder's output is multiplied by `hidden^-0.5` before the head.
    pub scales_output: bool,
    /// The token that the decoder starts from.
    pub start_id: i64,
}

/// A linear layer of a task's head.
#[derive(Clone, Copy, Debug)]
pub struct HeadLayer {
    /// The layer's whole path in transformers.
    pub path: &'static str,
    /// The entry of PEFT's `modules_to_save` that this layer adds, if it adds one.
    pub peft_module: Option<&'static str>,
    pub has_bias: bool,
}

impl HeadLayer {
    /// Describes a layer with a bias, which PEFT saves under the layer's own path.
    pub const fn named(path: &'static str) -> HeadLayer {
        HeadLayer { path, peft_module: Some(path), has_bias: true }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum PoolerActivation {
    Tanh,
    Relu,
    Gelu,
}

/// The head of transformers' `ForSequenceClassification` class for a family.
#[derive(Clone, Debug)]
pub struct SequenceHead {
    pub pooling: Pooling,
    /// A `[hidden, hidden]` layer that comes before `output`.
    pub pooler: Option<(HeadLayer, PoolerActivation)>,
    /// This follows the pooler's activation, and its path is a whole one.
    pub pooler_norm: Option<NormSpec>,
    pub output: HeadLayer,
    /// Whether the classes for token classification and question answering have this head too.
    pub serves_tokens: bool,
}

impl SequenceHead {
    /// Describes a head that is a single linear layer.
    pub const fn linear(pooling: Pooling, output: HeadLayer) -> SequenceHead {
        SequenceHead { pooling, pooler: None, pooler_norm: None, output, serves_tokens: false }
    }
}

/// A module of the model's body that has a `weight`.
pub struct Module {
    pub path: String,
    /// The tensor's name in GGUF, without `.weight`.
    pub gguf: Option<String>,
    /// The shape of the weight in the checkpoint.
    pub shape: Vec<i64>,
    /// This is the module's kind, if it is a norm.
    pub norm: Option<NormKind>,
    /// The length of its bias, which is 0 if it has none.
    pub bias: i64,
}

/// A [`TensorSpec`] under its names in the model's body.
pub struct OtherTensor {
    pub name: String,
    pub gguf: String,
    pub shape: Vec<i64>,
    pub is_buffer: bool,
}

impl Architecture {
    /// Returns the stack that reads the input, which in an encoder-decoder is the encoder's.
    pub fn input_stack(&self) -> &Stack {
        self.stacks()[0]
    }

    pub(super) fn stacks(&self) -> Vec<&Stack> {
        match self {
            Architecture::Decoder(decoder) => vec![&decoder.stack],
            Architecture::Encoder(encoder) => vec![&encoder.stack],
            Architecture::EncoderDecoder(t5) => vec![&t5.encoder.stack, &t5.decoder.stack],
        }
    }

    pub(super) fn token_embedding(&self) -> &EmbeddingSpec {
        match self {
            Architecture::Decoder(decoder) => &decoder.embedding,
            Architecture::Encoder(encoder) => &encoder.embedding,
            Architecture::EncoderDecoder(t5) => &t5.embedding,
        }
    }

    pub fn sequence_head(&self) -> SequenceHead {
        match self {
            Architecture::Encoder(encoder) => encoder.sequence_head.clone(),
            Architecture::Decoder(_) | Architecture::EncoderDecoder(_) => {
                let output = HeadLayer { has_bias: false, ..HeadLayer::named("score") };
                SequenceHead::linear(Pooling::Last, output)
            }
        }
    }

    /// Lists the body's tensors that belong to none of [`Self::modules`].
    pub fn tensors(&self) -> Vec<OtherTensor> {
        let Architecture::Decoder(decoder) = self else { return Vec::new() };
        let named = |tensor: &TensorSpec, [path, gguf]: [&str; 2]| OtherTensor {
            name: format!("{path}{}", tensor.name),
            gguf: format!("{gguf}{}", tensor.gguf),
            shape: tensor.shape.clone(),
            is_buffer: tensor.is_buffer,
        };
        let mut tensors = Vec::from_iter(
            decoder.layer_inputs.iter().map(|inputs| named(&inputs.projection, ["", ""])),
        );
        for (index, layer) in decoder.stack.layers.iter().enumerate() {
            let (path, gguf) =
                (format!("{}.{index}.", decoder.stack.path), format!("blk.{index}."));
            tensors.extend(layer.tensors().into_iter().map(|tensor| named(tensor, [&path, &gguf])));
        }
        tensors
    }

    /// Lists every embedding, norm and linear layer of the body.
    pub fn modules(&self) -> Vec<Module> {
        let mut embeddings = vec![self.token_embedding()];
        let mut norms = Vec::new();
        match self {
            Architecture::Decoder(decoder) => {
                match &decoder.positions {
                    PositionEncoding::Learned(table) => embeddings.push(table),
                    PositionEncoding::Rotary(_) => {}
                }
                norms.push(&decoder.final_norm);
                embeddings.extend(decoder.layer_inputs.iter().map(|inputs| &inputs.embedding));
                norms.extend(decoder.layer_inputs.iter().map(|inputs| &inputs.norm));
            }
            Architecture::Encoder(encoder) => {
                if let PositionEncoding::Learned(table) = &encoder.positions {
                    embeddings.push(table);
                }
                if let NormPlacement::Pre { final_norm } = &encoder.norm_placement {
                    norms.push(final_norm);
                }
                embeddings.extend(&encoder.token_types);
                norms.push(&encoder.embedding_norm);
            }
            Architecture::EncoderDecoder(t5) => {
                embeddings.extend([&t5.encoder.relative_bias, &t5.decoder.relative_bias]);
                norms.extend([&t5.encoder.final_norm, &t5.decoder.final_norm]);
            }
        }
        let outside_layers = |name: &Name, shape| Module {
            path: name.path.clone(),
            gguf: name.gguf.map(str::to_owned),
            shape,
            norm: None,
            bias: 0,
        };
        let mut modules = Vec::new();
        for table in embeddings {
            modules.push(outside_layers(&table.name, vec![table.rows, table.features]));
        }
        modules.extend(norms.iter().map(|norm| Module {
            norm: Some(norm.kind),
            bias: norm.bias(),
            ..outside_layers(&norm.name, vec![norm.features])
        }));
        for stack in self.stacks() {
            for (index, layer) in stack.layers.iter().enumerate() {
                let in_layer = |name: &Name, shape| Module {
                    path: format!("{}.{index}.{}", stack.path, name.path),
                    gguf: name.gguf.map(|gguf| format!("blk.{index}.{gguf}")),
                    shape,
                    norm: None,
                    bias: 0,
                };
                let lacks_first = matches!(self, Architecture::Encoder(encoder) if !encoder.has_mixer_norm(index));
                for norm in layer.norms().into_iter().skip(lacks_first.into()) {
                    modules.push(Module {
                        norm: Some(norm.kind),
                        bias: norm.bias(),
                        ..in_layer(&norm.name, vec![norm.features])
                    });
                }
                for linear in layer.linears() {
                    let shape = match linear.inputs_first {
                        true => vec![linear.inputs, linear.outputs],
                        false => vec![linear.outputs, linear.inputs],
                    };
                    let bias = if linear.has_bias { linear.outputs } else { 0 };
                    modules.push(Module { bias, ..in_layer(&linear.name, shape) });
                }
            }
        }
        modules
    }
}
