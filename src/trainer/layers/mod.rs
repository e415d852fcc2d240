//! The layers that models are built from. Text activations are `[tokens, features]`, with the rows
//! packed end to end and no padding (varlen).

mod attention;
mod batch_norm;
mod block;
mod checkpoint;
mod conv;
mod cross_entropy;
mod delta_rule;
mod experts;
mod fused_linear;
mod latent_attention;
mod linear;
mod lora;
mod mixer;
mod mixture;
mod mlp;
mod norm;
mod padding;
mod prefixes;
mod rope;

pub use attention::{Attention, SoftmaxAttention};
pub use batch_norm::BatchNorm;
pub use block::{Block, FeedForward, LayerInput, Stream, add_to_stream};
pub use conv::Conv;
pub use cross_entropy::{
    Distillation, Head, Score, cross_entropy, distillation_loss, token_losses,
};
pub use delta_rule::{DeltaRule, DeltaRuleCore};
pub use experts::{ExpertAdapter, ExpertWeights, Experts, split_stack};
pub use fused_linear::{FusedLinear, Input};
pub use latent_attention::LatentAttention;
pub use linear::{Linear, Weight};
pub use lora::Lora;
pub use mixer::{LayerCache, Mixer, MixerState, Rows};
pub use mixture::{Mixture, Routed, Router, load_balancing_loss};
pub use mlp::Mlp;
pub use norm::Norm;
pub use padding::Padding;
pub use prefixes::{SharedPrefixes, shared_length};
pub use rope::Rope;

/// The purpose of a forward pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    /// Dropout draws from `seed`, so that the same pass can be run again.
    Train {
        seed: i64,
        step: u64,
    },
    Eval,
    /// The pass is like `Eval`, with the adapters off.
    Base,
    /// The pass is like `Eval` or `Base`, and each row is the newest token of another sequence.
    Decode {
        uses_adapters: bool,
    },
    /// The pass is like `Eval`, but BatchNorm moves its statistics this share of the way to the
    /// batch's.
    Calibrate {
        share: f64,
    },
}

impl Pass {
    pub fn uses_adapters(self) -> bool {
        !matches!(self, Pass::Base | Pass::Decode { uses_adapters: false })
    }

    pub fn is_decoding(self) -> bool {
        matches!(self, Pass::Decode { .. })
    }

    /// Returns the pass that generates a token with the same weights.
    pub fn decoding(self) -> Pass {
        Pass::Decode { uses_adapters: self.uses_adapters() }
    }

    /// Returns the number of the step, if this is a training pass.
    fn step(self) -> Option<u64> {
        if let Pass::Train { step, .. } = self { Some(step) } else { None }
    }
}
