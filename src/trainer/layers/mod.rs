//! The layers that models are built from. Text activations are `[tokens, features]`, with the rows
//! packed end to end and no padding (varlen).

mod attention;
mod batch_norm;
mod block;
mod conv;
mod cross_entropy;
mod fused_linear;
mod linear;
mod lora;
mod norm;
mod padding;
mod rope;

pub use attention::{Attention, KeyValues, Rows};
pub use batch_norm::BatchNorm;
pub use block::{Block, Mlp, add_to_stream};
pub use conv::Conv;
pub use cross_entropy::{Distillation, Score, cross_entropy, distillation_loss};
pub use fused_linear::{FusedLinear, Input};
pub use linear::{Linear, Weight};
pub use lora::Lora;
pub use norm::Norm;
pub use padding::Padding;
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
    /// The pass is like `Eval`, but BatchNorm moves its statistics this share of the way to the
    /// batch's.
    Calibrate {
        share: f64,
    },
}
