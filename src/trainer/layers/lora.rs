//! PEFT's low-rank adapter, and DoRA, which also learns the length of each row of the weight.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{Pass, Weight};
use crate::ffi::unrecorded;
use crate::quant::QuantizedWeight;
use crate::runtime::context::Compute;

pub struct Lora {
    /// `[rank, in]`
    pub down: Tensor,
    /// `[out, rank]`
    pub up: Tensor,
    /// DoRA's row lengths, `[out]`.
    pub magnitude: Option<Tensor>,
    pub base: Rc<dyn QuantizedWeight>,
    pub scale: f64,
    pub dropout: f64,
    pub compute: Compute,
}

impl Lora {
    pub fn drops(&self, pass: Pass) -> bool {
        self.dropout > 0.0 && matches!(pass, Pass::Train { .. })
    }

    /// `product` is the frozen weight's product with `input`.
    pub fn adapt(&self, product: Tensor, input: &Tensor, pass: Pass) -> Tensor {
        let drops = self.drops(pass);
        let input = input.dropout(self.dropout, drops);
        let update = self
            .compute
            .matmul(&(self.compute.matmul(&input, &self.down.tr()) * self.scale), &self.up.tr());
        let Some(magnitude) = &self.magnitude else { return product + update };

        let gain = magnitude / self.row_lengths();
        if drops {
            let of_dropped =
                Weight::Frozen(Rc::clone(&self.base)).multiply(&input, Kind::Float, pass);
            product + (&gain - 1.0) * of_dropped + gain * update
        } else {
            gain * (product + update)
        }
    }

    fn updated(&self) -> Tensor {
        unrecorded(|| self.base.dequantize(Kind::Float).addmm(&(&self.up * self.scale), &self.down))
    }

    /// Of the weight with the update added. As in PEFT, no gradient passes through them.
    pub fn row_lengths(&self) -> Tensor {
        self.updated().norm_scalaropt_dim(2, [1], false).clamp_min(1e-30)
    }

    /// The one weight that does what the base and the adapter do together.
    pub fn merged(&self) -> Tensor {
        self.magnitude.iter().fold(self.updated(), |weight, magnitude| {
            weight * (magnitude / self.row_lengths()).unsqueeze(1)
        })
    }
}
