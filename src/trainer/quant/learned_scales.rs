//! A weight whose codes are frozen and whose scales train, as in the end-to-end phase of
//! EfficientQAT (arXiv 2407.11062).
//!
//! ```text
//! scale = round(calibrated scale · exp(gain))      for each block, and likewise for its offset
//! ```
//!
//! `round` goes to the nearest value that the file can store, with a straight-through gradient, so
//! every pass computes with weights that can be shipped as they are. The gain makes a learning rate
//! a relative change, whatever the size of a layer's weights.

use nibble::model::low_bit::Offsets;
use tch::{Kind, Tensor};

use super::{GridWeight, Product, QuantizedWeight};
use crate::ffi::{unrecorded, with_backward};

pub struct LearnedScales {
    calibrated: GridWeight,
    scale_gains: Tensor,
    /// Only a grid whose blocks have offsets of their own has these.
    offset_gains: Option<Tensor>,
}

impl LearnedScales {
    /// `parameter` makes a trainable tensor of this name from its initial values.
    pub fn new(weight: &GridWeight, parameter: impl Fn(&str, &Tensor) -> Tensor) -> LearnedScales {
        let zeros = weight.scales.zeros_like();
        let has_offsets = weight.grid.spec().offsets == Offsets::Minimum;
        let offsets = weight.offsets.as_ref().map(Tensor::shallow_clone);
        LearnedScales {
            calibrated: weight.with_scales(weight.scales.shallow_clone(), offsets),
            scale_gains: parameter("scale_gains", &zeros),
            offset_gains: has_offsets.then(|| parameter("offset_gains", &zeros.copy())),
        }
    }

    /// Returns the current scales and offsets, which carry the gains' gradient.
    fn scales_and_offsets(&self) -> (Tensor, Option<Tensor>) {
        let GridWeight { grid, scales, offsets, .. } = &self.calibrated;
        let with_gains = |calibrated: &Tensor, gains: &Tensor| {
            let exact = calibrated * gains.exp();
            let first = if grid.has_bfloat16_scales() { Kind::BFloat16 } else { Kind::Float };
            let stored = exact.to_kind(first).to_kind(Kind::Half).to_kind(Kind::Float);
            stored.detach() + (&exact - exact.detach())
        };
        let scales = with_gains(scales, &self.scale_gains);
        let offsets = offsets.as_ref().map(|offsets| match &self.offset_gains {
            Some(gains) => with_gains(offsets, gains),
            None => scales.shallow_clone(),
        });
        (scales, offsets)
    }

    /// Returns the weight as it stands.
    pub fn current(&self) -> GridWeight {
        let (scales, offsets) = unrecorded(|| self.scales_and_offsets());
        self.calibrated.with_scales(scales, offsets)
    }

    /// Returns `input · Wᵀ` in the dtype `kind`. No float weight is kept for the backward pass.
    pub fn multiply(&self, input: &Tensor, kind: Kind) -> Tensor {
        let (scales, offsets) = self.scales_and_offsets();
        let weight =
            self.calibrated.with_scales(scales.detach(), offsets.as_ref().map(Tensor::detach));
        let output = Product::forward(input, &weight).take(kind);
        let kept = input.detach();
        let backward = move |gradient: Tensor| {
            let of_input = Product::backward(&gradient, &weight).take(kept.kind());
            let of_weight = weight.compute().matmul(&gradient.tr(), &kept);
            [of_input].into_iter().chain(weight.scale_gradients(&of_weight)).collect()
        };
        let inputs = Vec::from_iter([input, &scales].into_iter().chain(&offsets));
        with_backward(&inputs, || output, backward)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use nibble::model::low_bit::{GgmlType, Grid};
    use tch::Device;

    use super::*;
    use crate::quant::round_to_grid;
    use crate::testing::{assert_close, portable, random};

    #[test]
    fn the_gradients_are_those_of_the_dequantized_weight() {
        let integers = Grid::Integer { bits: 3, group: 64 };
        for grid in GgmlType::ALL.into_iter().map(Grid::Ggml).chain([integers]) {
            let matrix = round_to_grid(grid, &random(&[3, 512], 0));
            let weight = GridWeight::new(&matrix, portable(), Device::Cpu);
            assert_eq!(weight.to_matrix(), matrix, "{grid:?}");
            let gains = RefCell::new(Vec::new());
            let learned = LearnedScales::new(&weight, |_, zeros| {
                let gain = (zeros + 0.01).set_requires_grad(true);
                gains.borrow_mut().push(gain.shallow_clone());
                gain
            });
            let input = random(&[5, 512], 1).set_requires_grad(true);
            let wanted = Vec::from_iter(gains.take().into_iter().chain([input.shallow_clone()]));
            let (scales, offsets) = learned.scales_and_offsets();
            let plain =
                input.matmul(&weight.with_scales(scales, offsets).dequantize_portable().tr());
            let [ours, plain] = [learned.multiply(&input, Kind::Float), plain].map(|output| {
                Tensor::run_backward(&[output.square().sum(None)], &wanted, false, false)
            });
            for (ours, plain) in ours.iter().zip(&plain) {
                assert_close(ours, plain, 1e-4, &format!("{grid:?}"));
            }
        }
    }
}
