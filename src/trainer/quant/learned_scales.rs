//! A calibrated weight whose scales train, as in the end-to-end phase of EfficientQAT (arXiv
//! 2407.11062). Its codes are frozen, unless SLB searches for them.
//!
//! ```text
//! scale = round(calibrated scale · exp(gain / top code))      for each block, and for its offset
//! ```
//!
//! `round` goes to the nearest value that the file can store, with a straight-through gradient, so
//! every pass computes with scales that can be shipped as they are. A gain of 1 widens the grid by
//! about one level, so one learning rate suits every width and every size of weight.

use std::cell::RefCell;
use std::rc::Rc;

use nibble::model::low_bit::Offsets;
use nibble::params::annealing::Annealing;
use tch::{Kind, Tensor};

use super::searched_codes::SearchedCodes;
use super::{GridWeight, Operand, QuantizedWeight};
use crate::ffi::{unrecorded, with_backward};

/// A 1-bit grid's scales move as slowly as a 2-bit grid's, since larger steps make its loss diverge.
const LEAST_TOP_CODE: u8 = 3;

pub struct LearnedScales {
    /// This has the calibrated scales, and the codes as [`Self::round_codes`] last left them.
    calibrated: RefCell<GridWeight>,
    scale_gains: Tensor,
    /// Only a grid whose blocks have offsets of their own has these.
    offset_gains: Option<Tensor>,
    search: Option<SearchedCodes>,
}

impl LearnedScales {
    /// With `annealing`, SLB searches for the codes. `parameter` makes a trainable tensor of this
    /// name from its initial values.
    pub fn new(
        weight: &GridWeight,
        annealing: Option<Annealing>,
        parameter: impl Fn(&str, &Tensor) -> Tensor,
    ) -> LearnedScales {
        let zeros = weight.scales.zeros_like();
        let has_offsets = weight.grid.spec().offsets == Offsets::Minimum;
        LearnedScales {
            calibrated: weight.shared().into(),
            scale_gains: parameter("scale_gains", &zeros),
            offset_gains: has_offsets.then(|| parameter("offset_gains", &zeros.copy())),
            search: annealing.map(|annealing| {
                SearchedCodes::new(weight, annealing, |initial| parameter("code_logits", initial))
            }),
        }
    }

    /// Gives each searched weight its most probable code. The optimizer, a checkpoint and DDP all
    /// change the search's parameters in place, so this must come before every evaluation and export.
    pub fn round_codes(&self) {
        if let Some(search) = &self.search {
            self.calibrated.replace_with(|weight| weight.with_codes(&search.codes(weight)));
        }
    }

    /// Returns the current scales and offsets, which carry the gains' gradient.
    fn scales_and_offsets(&self) -> (Tensor, Option<Tensor>) {
        let GridWeight { grid, scales, offsets, .. } = &*self.calibrated.borrow();
        let top_code = f64::from(grid.spec().top_code().max(LEAST_TOP_CODE));
        let with_gains = |calibrated: &Tensor, gains: &Tensor| {
            let exact = calibrated * (gains / top_code).exp();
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
        self.calibrated.borrow().with_scales(scales, offsets)
    }

    /// Returns the weight as it stands, with its scales and any offsets, which carry the gains' gradient.
    fn tracked(&self) -> (GridWeight, Vec<Tensor>) {
        let (scales, offsets) = self.scales_and_offsets();
        let weight = self
            .calibrated
            .borrow()
            .with_scales(scales.detach(), offsets.as_ref().map(Tensor::detach));
        (weight, [scales].into_iter().chain(offsets).collect())
    }

    /// Returns the weight for a pass, unless that pass sees searched codes soft. `step` is that of a
    /// training pass, the only kind that may.
    pub fn operand(&self, step: Option<u64>) -> Option<Operand> {
        if let Some((search, step)) = self.search.as_ref().zip(step) {
            if search.soft_at(step).is_some() {
                return None;
            }
            self.round_codes();
        }
        let (weight, sources) = self.tracked();
        let matrix = Rc::new(weight.shared());
        let chain_rule = Box::new(move |of_weight: Tensor| {
            weight.scale_gradients(&of_weight, weight.unscaled().dequantize(Kind::Float))
        });
        Some(Operand { matrix, sources, chain_rule })
    }

    /// Returns `input · Wᵀ` in the dtype `kind`, with `step` as for [`Self::operand`]. No float weight is
    /// kept for the backward pass.
    pub fn multiply(&self, input: &Tensor, kind: Kind, step: Option<u64>) -> Tensor {
        let soft = self.search.as_ref().zip(step).and_then(|(search, step)| search.soft_at(step));
        let Some(soft) = soft else {
            return self.operand(step).expect("the codes are hard").multiply(input, kind, false);
        };
        let (weight, sources) = self.tracked();
        let mut inputs = Vec::from_iter([input].into_iter().chain(&sources));
        let kept = input.detach();
        inputs.extend(self.search.iter().map(|search| &search.logits));
        let compute = weight.compute();
        let output = unrecorded(|| {
            let values = weight.at_levels(&soft.expectation(&weight).levels());
            compute.matmul(input, &values.tr()).to_kind(kind)
        });
        with_backward(
            &inputs,
            || output,
            move |gradient| {
                let expectation = soft.expectation(&weight);
                let levels = expectation.levels();
                let of_input =
                    compute.matmul(&gradient, &weight.at_levels(&levels)).to_kind(kept.kind());
                let of_weight = compute.matmul(&gradient.tr(), &kept);
                let of_scales =
                    weight.scale_gradients(&of_weight, weight.unscaled().at_levels(&levels));
                let without_offsets = weight.with_scales(weight.scales.shallow_clone(), None);
                let of_logits =
                    (without_offsets.at_levels(&expectation.slopes()) * of_weight).view([-1]);
                [of_input].into_iter().chain(of_scales).chain([of_logits]).collect()
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use nibble::model::low_bit::{GgmlType, Grid};
    use nibble::params::Params;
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
            let learned = LearnedScales::new(&weight, None, |_, zeros| {
                let gain = (zeros + 0.01).set_requires_grad(true);
                gains.borrow_mut().push(gain.shallow_clone());
                gain
            });
            let input = random(&[5, 512], 1).set_requires_grad(true);
            let wanted = Vec::from_iter(gains.take().into_iter().chain([input.shallow_clone()]));
            let (scales, offsets) = learned.scales_and_offsets();
            let plain =
                input.matmul(&weight.with_scales(scales, offsets).dequantize_portable().tr());
            let [ours, plain] =
                [learned.multiply(&input, Kind::Float, Some(0)), plain].map(|output| {
                    Tensor::run_backward(&[output.square().sum(None)], &wanted, false, false)
                });
            for (ours, plain) in ours.iter().zip(&plain) {
                assert_close(ours, plain, 1e-4, &format!("{grid:?}"));
            }
        }
    }

    /// Returns a weight whose codes are soft at step 5 and hard at step 9, with its parameters.
    fn searched(weight: &GridWeight) -> (LearnedScales, Vec<Tensor>) {
        let mut params = Params::default();
        params.training.max_steps = Some(10);
        let parameters = RefCell::new(Vec::new());
        let learned =
            LearnedScales::new(weight, Some(Annealing::new(&params, 80)), |_, initial| {
                let parameter = initial.to_kind(Kind::Float).set_requires_grad(true);
                parameters.borrow_mut().push(parameter.shallow_clone());
                parameter
            });
        (learned, parameters.take())
    }

    fn on_each_grid() -> impl Iterator<Item = GridWeight> {
        let integers = [1, 2].map(|bits| Grid::Integer { bits, group: 64 });
        let grids = GgmlType::ALL.into_iter().map(Grid::Ggml).chain(integers);
        grids.map(|grid| {
            GridWeight::new(&round_to_grid(grid, &random(&[3, 512], 0)), portable(), Device::Cpu)
        })
    }

    #[test]
    fn a_search_starts_from_the_calibrated_weight_and_ends_on_the_nearest_codes() {
        let identity = Tensor::eye(512, (Kind::Float, Device::Cpu));
        for weight in on_each_grid() {
            let name = format!("{:?}", weight.grid);
            let (learned, mut parameters) = searched(&weight);
            let values = |step| learned.multiply(&identity, Kind::Float, step).tr();
            for step in [0, 5] {
                assert_close(&values(Some(step)), &weight.dequantize_portable(), 1e-5, &name);
            }
            let mut logits = parameters.pop().unwrap().detach();
            let rate = learned.search.as_ref().unwrap().rate;
            logits += 0.4 / rate;
            assert!(!values(Some(0)).allclose(&values(Some(9)), 1e-4, 0.0, false), "{name}");
            assert_eq!(learned.current().to_matrix(), weight.to_matrix(), "{name}");

            logits += 0.2 / rate;
            learned.round_codes();
            let top = i64::from(weight.grid.spec().top_code());
            let raised = (weight.codes().to_kind(Kind::Int) + 1).clamp_max(top);
            assert!(learned.current().codes().to_kind(Kind::Int).equal(&raised), "{name}");
            assert_close(&values(None), &learned.current().dequantize_portable(), 1e-6, &name);
        }
    }

    #[test]
    fn the_gradients_of_soft_codes_are_those_of_the_expected_level() {
        for weight in on_each_grid() {
            let (learned, mut wanted) = searched(&weight);
            let SearchedCodes { logits, rate, annealing } = learned.search.as_ref().unwrap();
            let top = f64::from(weight.grid.spec().top_code());
            let moved = (logits.detach() * *rate + random(&[3 * 512], 2)).clamp(0.1, top - 0.1);
            let lowest = if top == 255.0 { 1.1 } else { 0.1 };
            logits.detach().copy_(&(moved.clamp_min(lowest) / *rate));
            let positions = logits * *rate;
            let input = random(&[5, 512], 1).set_requires_grad(true);
            wanted.push(input.shallow_clone());

            let temperature = annealing.temperature(3).unwrap();
            let below = positions.detach().floor();
            let of_upper: Tensor = 0.5
                + 0.5 * ((&positions - &below - 0.5) * temperature).tanh()
                    / (temperature / 2.0).tanh();
            let [lower, upper] = [0, 1]
                .map(|up| weight.level_table().index_select(0, &(&below + up).to_kind(Kind::Int)));
            let (scales, offsets) = learned.scales_and_offsets();
            let values = weight
                .with_scales(scales, offsets)
                .at_levels(&(&lower + (upper - &lower) * of_upper));
            let outputs =
                [learned.multiply(&input, Kind::Float, Some(3)), input.matmul(&values.tr())];
            let [ours, plain] = outputs.map(|output| {
                Tensor::run_backward(&[output.square().sum(None)], &wanted, false, false)
            });
            for (ours, plain) in ours.iter().zip(&plain) {
                assert_close(ours, plain, 1e-4, &format!("{:?}", weight.grid));
            }
        }
    }
}
