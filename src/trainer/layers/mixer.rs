//! What all token mixers have in common. Each is a chain of projections with its own work in between,
//! which training runs as a whole and calibration one projection at a time.

use tch::Tensor;

use super::{Attention, DeltaRule, FusedLinear, Input, LatentAttention, Pass, SharedPrefixes};
use crate::kernels::{KeyValues, Rotation, SeqLens};

/// The division of a batch's tokens into rows, with their rotary angles.
pub struct Rows {
    pub sequences: SeqLens,
    /// Where rows begin alike, the batch holds each of those tokens once, and only the mixers see the
    /// rows whole.
    pub prefixes: Option<SharedPrefixes>,
    /// Each token's position in its row, and the greatest of them.
    pub positions: Tensor,
    pub last_position: i64,
    /// There is one for each of the model's rotary embeddings.
    pub rotations: Vec<Rotation>,
}

impl Rows {
    /// Keeps each shared token once, of a mixer's result for the whole rows.
    pub(super) fn collapse(&self, whole: Tensor) -> Tensor {
        self.prefixes.iter().fold(whole, |whole, prefixes| prefixes.collapse(&whole))
    }
}

/// What one layer remembers of one sequence during generation. It uses one of the two fields.
pub struct LayerCache {
    pub(super) key_values: KeyValues,
    /// These are the delta rule's last inputs to its convolution, and its recurrent state.
    pub(super) recurrent: Option<[Tensor; 2]>,
}

impl LayerCache {
    pub fn with_capacity(tokens: [usize; 2]) -> LayerCache {
        LayerCache { key_values: KeyValues::with_capacity(tokens), recurrent: None }
    }
}

impl Clone for LayerCache {
    fn clone(&self) -> LayerCache {
        let recurrent =
            self.recurrent.as_ref().map(|both| both.each_ref().map(Tensor::shallow_clone));
        LayerCache { key_values: self.key_values.clone(), recurrent }
    }
}

/// What a mixer reads and leaves besides the residual stream.
pub struct MixerState<'a, 'c> {
    pub rows: &'a Rows,
    /// This has one entry for each row, or none at all.
    pub cache: &'a mut [&'c mut LayerCache],
    /// A layer without keys and values of its own finds them here, and one that shares its own leaves
    /// them here, as `[tokens, 2 · kv_heads · head_dim]`.
    pub key_values: Option<Tensor>,
}

pub enum Mixer {
    Attention(Attention),
    Latent(LatentAttention),
    DeltaRule(DeltaRule),
}

impl Mixer {
    /// Returns the projections in the order in which they run. The first reads the mixer's input, and
    /// the last gives its output.
    pub fn projections(&self) -> Vec<&FusedLinear> {
        match self {
            Mixer::Attention(own) => vec![&own.projection, &own.output],
            Mixer::Latent(own) => own.projections(),
            Mixer::DeltaRule(own) => vec![&own.projection, &own.output],
        }
    }

    /// Returns the next projection's input, given the results of those before it.
    pub fn next_input(&self, results: &[Tensor], state: &mut MixerState) -> Tensor {
        match self {
            Mixer::Attention(own) => own.attend(&results[0], state),
            Mixer::Latent(own) => own.next_input(results, state),
            Mixer::DeltaRule(own) => own.mix(&results[0], state),
        }
    }

    /// Mixes the tokens, from and to `[tokens, hidden]`.
    pub fn forward(&self, input: Input, state: &mut MixerState, pass: Pass) -> Tensor {
        let projections = self.projections();
        let mut results = vec![projections[0].forward(input, pass)];
        for projection in &projections[1..] {
            results.push(projection.forward(Input::kept(self.next_input(&results, state)), pass));
        }
        results.swap_remove(projections.len() - 1)
    }
}
