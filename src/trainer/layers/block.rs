//! A pre-norm decoder block, and the state that passes from one block to the next.

use std::collections::HashMap;
use std::rc::Rc;

use tch::{Kind, Tensor};

use super::checkpoint::checkpointed;
use super::{FusedLinear, Input, LayerCache, Mixer, MixerState, Mixture, Mlp, Norm, Pass, Rows};

pub enum FeedForward {
    Dense(Mlp),
    Mixture(Box<Mixture>),
}

/// Adds the block's own embedding of each token, as `LayerInputSpec` describes.
pub struct LayerInput {
    pub gate: FusedLinear,
    pub projection: FusedLinear,
    pub norm: Norm,
}

pub struct Block {
    /// This is the block's place in the decoder.
    pub index: usize,
    pub mixer_norm: Norm,
    pub mixer: Mixer,
    /// This is the block whose keys and values the mixer attends to, if it has none of its own.
    pub key_values_from: Option<usize>,
    pub feed_forward_norm: Norm,
    pub feed_forward: FeedForward,
    /// Some families normalize the outputs of the mixer and of the feed-forward network too.
    pub output_norms: [Option<Norm>; 2],
    pub layer_input: Option<LayerInput>,
    pub output_scale: Option<Tensor>,
    /// This is the dtype of the linear layers' inputs.
    pub kind: Kind,
}

/// One micro-batch on its way through the blocks.
pub struct Stream {
    /// This is the residual stream, `[tokens, hidden]`.
    pub hidden: Tensor,
    pub rows: Rc<Rows>,
    /// These are the per-layer embeddings, `[tokens, width]` for each block, if the family has them.
    pub layer_inputs: Vec<Tensor>,
    /// These are the keys and values that later blocks reuse, by the block that made them.
    pub key_values: HashMap<usize, Tensor>,
    /// If this is a list, each router adds its `[tokens, experts]` scores to it.
    pub router_scores: Option<Vec<Tensor>>,
}

/// Adds a sublayer's output to the residual stream, through its output norm if it has one.
pub fn add_to_stream(stream: &Tensor, output: Tensor, norm: Option<&Norm>) -> Tensor {
    match norm {
        Some(norm) => stream + norm.forward(&output, Kind::Float),
        None => stream + output,
    }
}

impl LayerInput {
    /// Returns the projection's input, given the gate's result and the block's embeddings.
    pub fn gated(gate: &Tensor, embeddings: &Tensor) -> Tensor {
        (gate.gelu("tanh") * embeddings).to_kind(gate.kind())
    }
}

impl Block {
    /// Computes `x += mixer(norm(x))` and then `x += feed_forward(norm(x))`. `cache` has one entry
    /// for each row, or none at all.
    pub fn forward(&self, stream: &mut Stream, cache: &mut [LayerCache], pass: Pass) {
        let wants_scores = stream.router_scores.is_some();
        let outputs = self.run(self.inputs(stream), &stream.rows, cache, wants_scores, pass);
        self.store(outputs, stream);
    }

    /// Runs the block with gradient checkpointing: it keeps only its inputs, and runs again in the
    /// backward pass.
    pub fn forward_checkpointed(self: &Rc<Self>, stream: &mut Stream, pass: Pass) {
        let (block, rows) = (Rc::clone(self), Rc::clone(&stream.rows));
        let wants_scores = stream.router_scores.is_some();
        let outputs = checkpointed(self.inputs(stream), move |inputs| {
            block.run(inputs, &rows, &mut [], wants_scores, pass)
        });
        self.store(outputs, stream);
    }

    /// Returns the residual stream, the block's embeddings, and the keys and values that it reuses.
    pub fn inputs<'a>(&self, stream: &'a Stream) -> [Option<&'a Tensor>; 3] {
        let shared = self.key_values_from.map(|block| &stream.key_values[&block]);
        [Some(&stream.hidden), stream.layer_inputs.get(self.index), shared]
    }

    fn store(&self, [hidden, key_values, scores]: [Option<Tensor>; 3], stream: &mut Stream) {
        stream.hidden = hidden.expect("every block has an output");
        stream.key_values.extend(key_values.map(|own| (self.index, own)));
        stream.router_scores.iter_mut().zip(scores).for_each(|(all, own)| all.push(own));
    }

    /// Returns the residual stream, the keys and values that later blocks reuse, and the router's
    /// scores.
    fn run(
        &self,
        [hidden, embeddings, shared]: [Option<&Tensor>; 3],
        rows: &Rows,
        cache: &mut [LayerCache],
        wants_scores: bool,
        pass: Pass,
    ) -> [Option<Tensor>; 3] {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let input = hidden.expect("every block has an input");
        let [after_mixer, after_feed_forward] = self.output_norms.each_ref().map(Option::as_ref);
        let mut state = MixerState { rows, cache, key_values: shared.map(Tensor::shallow_clone) };
        let mixed = self.mixer.forward(self.mixer_norm.feed(input, self.kind), &mut state, pass);
        let hidden = add_to_stream(input, mixed, after_mixer);

        let norm = &self.feed_forward_norm;
        let (output, scores) = match &self.feed_forward {
            FeedForward::Dense(mlp) => (mlp.forward(norm.feed(&hidden, self.kind), pass), None),
            FeedForward::Mixture(mixture) => {
                let routed = mixture.choose_experts(&hidden, norm);
                (mixture.forward(&routed, pass), wants_scores.then_some(routed.scores))
            }
        };
        let mut hidden = add_to_stream(&hidden, output, after_feed_forward);

        if let Some((own, embeddings)) = self.layer_input.as_ref().zip(embeddings) {
            let gate = own.gate.forward(Input::kept(hidden.to_kind(self.kind)), pass);
            let gated = Input::kept(LayerInput::gated(&gate, embeddings));
            hidden = add_to_stream(&hidden, own.projection.forward(gated, pass), Some(&own.norm));
        }
        let hidden = self.output_scale.iter().fold(hidden, |hidden, scale| hidden * scale);
        [Some(hidden), state.key_values, scores]
    }
}
