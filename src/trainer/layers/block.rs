//! A pre-norm decoder block, and the MLP that every text architecture uses.

use std::rc::Rc;

use nibble::model::layer_spec::Activation;
use tch::{Kind, Tensor};

use super::{Attention, FusedLinear, Input, KeyValues, Norm, Pass, Rows};
use crate::ffi::with_backward;
use crate::kernels::{Gating, Kernels, swiglu};

pub struct Mlp {
    pub up: FusedLinear,
    pub activation: Activation,
    pub down: FusedLinear,
    pub kernels: Kernels,
}

impl Mlp {
    /// Computes `down(activation(up(input)))`, from and to `[tokens, hidden]`.
    pub fn forward(&self, input: Input, pass: Pass) -> Tensor {
        self.down.forward(Input::derived(&self.up.forward(input, pass), self.activation()), pass)
    }

    pub fn activation(&self) -> impl Fn(&Tensor) -> Tensor + use<> {
        let Mlp { activation, kernels, .. } = *self;
        move |inner: &Tensor| match activation {
            Activation::Relu => inner.relu(),
            Activation::Gelu => inner.gelu("none"),
            Activation::GeluTanh => inner.gelu("tanh"),
            Activation::Swiglu => swiglu(inner, Gating::SILU, kernels),
            Activation::GegluTanh => swiglu(inner, Gating::GELU_TANH, kernels),
        }
    }
}

pub struct Block {
    pub attention_norm: Norm,
    pub attention: Attention,
    pub mlp_norm: Norm,
    pub mlp: Mlp,
    /// Some families normalize the outputs of the attention and of the MLP too.
    pub output_norms: [Option<Norm>; 2],
}

/// Adds a sublayer's output to the residual stream, through its output norm if it has one.
pub fn add_to_stream(stream: &Tensor, output: Tensor, norm: Option<&Norm>) -> Tensor {
    match norm {
        Some(norm) => stream + norm.forward(&output, Kind::Float),
        None => stream + output,
    }
}

impl Block {
    /// Computes `x += attention(norm(x))` and then `x += mlp(norm(x))`, on `[tokens, hidden]`.
    pub fn forward(
        &self,
        input: &Tensor,
        rows: &Rows,
        cache: &mut [KeyValues],
        pass: Pass,
    ) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let kind = self.attention.compute.storage_kind();
        let [after_attention, after_mlp] = self.output_norms.each_ref().map(Option::as_ref);
        let attended =
            self.attention.forward(self.attention_norm.feed(input, kind), rows, cache, pass);
        let hidden = add_to_stream(input, attended, after_attention);
        add_to_stream(&hidden, self.mlp.forward(self.mlp_norm.feed(&hidden, kind), pass), after_mlp)
    }

    /// Runs the block with gradient checkpointing: it keeps only the input, and runs again in the
    /// backward pass.
    pub fn forward_checkpointed(
        self: &Rc<Self>,
        input: &Tensor,
        rows: &Rc<Rows>,
        pass: Pass,
    ) -> Tensor {
        let tracked = || input.detach().set_requires_grad(true);
        // Frozen embeddings want no gradient, but the block's own parameters must still be reached.
        let input = if input.requires_grad() { input.shallow_clone() } else { tracked() };
        let block = Rc::clone(self);
        let kept_rows = Rc::clone(rows);
        let kept = tracked();
        let backward = move |gradient: Tensor| {
            tch::with_grad(|| {
                (block.forward(&kept, &kept_rows, &mut [], pass) * gradient).sum(None).backward()
            });
            vec![kept.grad()]
        };
        with_backward(&[&input], || self.forward(&input, rows, &mut [], pass), backward)
    }
}
