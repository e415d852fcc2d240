//! LoRA (Hu et al., 2021) and DoRA (Liu et al., 2024). Both must match PEFT.
//!
//! LoRA's weight is `W + scale · up · down`. DoRA also rescales each row of that to a trained
//! magnitude.

use std::cell::OnceCell;
use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{Pass, Weight};
use crate::ffi::unrecorded;
use crate::quant::{Product, QuantizedWeight};
use crate::runtime::context::Compute;

pub struct Lora {
    /// This is PEFT's `lora_A`, `[rank, in]`.
    pub down: Tensor,
    /// This is PEFT's `lora_B`, `[out, rank]`.
    pub up: Tensor,
    /// This is DoRA's magnitude of each row, `[out]`.
    pub magnitude: Option<Tensor>,
    pub base: Rc<dyn QuantizedWeight>,
    /// This is the squared norm of each of the base's rows, once DoRA has needed it.
    pub base_squares: OnceCell<Tensor>,
    pub scale: f64,
    pub dropout: f64,
    pub compute: Compute,
}

impl Lora {
    pub fn drops(&self, pass: Pass) -> bool {
        self.dropout > 0.0 && matches!(pass, Pass::Train { .. })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Tensor> + Clone {
        [&self.down, &self.up].into_iter().chain(&self.magnitude)
    }

    /// Adds the adapter to `product`, which is the frozen weight's product with `input`.
    pub fn adapt(&self, product: Tensor, input: &Tensor, pass: Pass) -> Tensor {
        let drops = self.drops(pass);
        let input = input.dropout(self.dropout, drops);
        let update = self
            .compute
            .matmul(&(self.compute.matmul(&input, &self.down.tr()) * self.scale), &self.up.tr());
        let Some(magnitude) = &self.magnitude else { return product + update };

        let gain = magnitude / self.row_norms();
        if drops {
            let dropped_product =
                Weight::Frozen(Rc::clone(&self.base)).multiply(&input, Kind::Float, pass);
            product + (&gain - 1.0) * dropped_product + gain * update
        } else {
            gain * (product + update)
        }
    }

    /// Returns the L2 norm of each row of the updated weight, without making that weight. As in PEFT, no
    /// gradient passes through it. For a row `w` of the base and `u` of `scale · up`:
    ///
    /// ```text
    /// ‖w + u · down‖² = ‖w‖² + u · (2 down · w + down · downᵀ · u)
    /// ```
    pub fn row_norms(&self) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let squares = self.base_squares.get_or_init(|| {
            self.base.dequantize(Kind::Float).norm_scalaropt_dim(2, [1], false).square()
        });
        let (down, up) = (self.down.detach(), &self.up * self.scale);
        let with_base = Product::new(&down, vec![&*self.base], true).take(Kind::Float).tr();
        let change = (with_base * 2.0).addmm(&up, &down.matmul(&down.tr())) * &up;
        (squares + change.sum_dim_intlist(1, false, None)).clamp_min(1e-30).sqrt()
    }

    /// Returns the one `[out, in]` weight that does what the base and the adapter do together.
    pub fn merged(&self) -> Tensor {
        let updated = unrecorded(|| {
            self.base.dequantize(Kind::Float).addmm(&(&self.up * self.scale), &self.down)
        });
        self.magnitude.iter().fold(updated, |weight, magnitude| {
            let norms = weight.norm_scalaropt_dim(2, [1], false).clamp_min(1e-30);
            weight * (magnitude / norms).unsqueeze(1)
        })
    }
}
