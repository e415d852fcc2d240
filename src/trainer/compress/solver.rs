//! Rounds the matrices that read one input, given that input's second moments.
//!
//! `X` is the `[tokens, in]` input that the quantized model gives the layer, and `E` is what the
//! float weight's output `X Wᵀ` falls short of the float model's. With `H = Xᵀ X`:
//!
//! ```text
//! W′ = W + Eᵀ X (H + ridge)⁻¹                       a ridge regression of the shortfall
//! Q  = the grid's weight with a small ‖X (W′ − Q)ᵀ‖²    by GPTQ's error feedback
//! ```
//!
//! Qronos (arXiv 2505.11695) also corrects the errors of earlier layers in this way. Both steps
//! overfit where there are few tokens for each input, so both are regularized by that ratio.

use std::ops::Range;

use anyhow::Result;
use nibble::model::low_bit::{ErrorFeedback, Grid, GridMatrix};
use nibble::msg;
use nibble::util::i18n::ErrorKind;
use tch::{Device, Kind, Tensor};

use crate::quant::floats_of;

/// The regression's penalty on each input is this multiple of its second moment, times
/// `inputs / tokens`. Without it, a model calibrated on ten thousand tokens loses half as much again.
const RIDGE: f64 = 10.0;
/// Error feedback adds the same kind of penalty, with this multiple.
const SHRINKAGE: f64 = 1.0;
/// This share of the diagonal's mean is added too, as in GPTQ. The later values serve where rounding
/// errors leave the Hessian short of positive definite.
const DAMPINGS: [f64; 3] = [0.01, 0.1, 1.0];
/// The columns are rounded on the host in panels of this many, which every grid's block divides.
const PANEL: usize = 256;

/// What a layer's input adds up to over the calibration rows.
pub struct Moments {
    /// This is `Xᵀ X`.
    pub hessian: Tensor,
    pub tokens: i64,
}

impl Moments {
    /// Returns the lower Cholesky factor of the regularized Hessian, with its rows and columns in
    /// the order of `indices`. It is computed on the host, so that a GPU needs no memory for it.
    fn factor(&self, indices: &Tensor, penalty: f64) -> Result<Tensor> {
        let hessian =
            self.hessian.to(Device::Cpu).index_select(0, indices).index_select(1, indices);
        let mut diagonal = hessian.diagonal(0, 0, 1);
        let mean = diagonal.mean(Kind::Double).double_value(&[]).max(1e-12);
        let _ = diagonal.g_mul_scalar_(1.0 + penalty * indices.numel() as f64 / self.tokens as f64);
        let lower = DAMPINGS.into_iter().find_map(|damping| {
            let _ = diagonal.g_add_scalar_(damping * mean);
            hessian.f_linalg_cholesky(false).ok()
        });
        Ok(lower.ok_or_else(|| msg!("calibration-not-finite").with_kind(ErrorKind::Failed))?)
    }

    /// Returns the module's `W′` for the `[out, in]` matrix `weight`. `shortfall` is `Eᵀ X`.
    pub fn corrected(&self, weight: &Tensor, shortfall: &Tensor) -> Result<Tensor> {
        let inputs = Tensor::arange(weight.size()[1], (Kind::Int64, Device::Cpu));
        let lower = self.factor(&inputs, RIDGE)?;
        let correction = shortfall.to(Device::Cpu).tr().cholesky_solve(&lower, false);
        Ok(weight + correction.tr().contiguous().to(weight.device()))
    }
}

pub struct Solver {
    /// The columns, in the order in which they are rounded.
    order: Vec<usize>,
    order_on_device: Tensor,
    /// This is the upper triangular `U` with `Uᵀ U = H⁻¹`, in that order.
    factor: Tensor,
}

impl Solver {
    /// `grids` are those of the matrices that read the input.
    pub fn new(moments: Moments, grids: &[Grid]) -> Result<Solver> {
        let device = moments.hessian.device();
        let diagonal = floats_of(&moments.hessian.diagonal(0, 0, 1));
        let specs = grids.iter().map(|grid| grid.spec());
        let mut sizes = Vec::from_iter(specs.flat_map(|spec| [spec.block, spec.group, 1]));
        sizes.sort_unstable_by(|left, right| right.cmp(left));
        sizes.dedup();
        let order = activation_order(&diagonal, 0..diagonal.len(), &sizes);
        let indices = Tensor::from_slice(&Vec::from_iter(order.iter().map(|&at| at as i64)));

        // The Cholesky factor of the reversed Hessian, reversed again, is an upper triangular `R`
        // with `R Rᵀ = H`. Its inverse is `U`.
        let lower = moments.factor(&indices.flip(0), SHRINKAGE)?;
        drop(moments);
        let identity = Tensor::eye(order.len() as i64, (Kind::Float, Device::Cpu));
        let inverse = lower.linalg_solve_triangular(&identity, false, true, false);
        drop((lower, identity));
        let factor = inverse.flip([0, 1]).contiguous().to(device);
        Ok(Solver { order, order_on_device: indices.to(device), factor })
    }

    /// Rounds the `[out, in]` matrix `weight`.
    pub fn round(&self, weight: &Tensor, grid: Grid) -> GridMatrix {
        let Solver { order, order_on_device, factor } = self;
        let target = weight.index_select(1, order_on_device);
        let (outputs, inputs) = (weight.size()[0], order.len() as i64);
        let mut matrix = GridMatrix::zeros(grid, outputs as usize, order.len());
        for (start, columns) in (0..).step_by(PANEL).zip(order.chunks(PANEL)) {
            let width = columns.len() as i64;
            let later = inputs - start - width;
            let rows = factor.narrow(0, start, width).narrow(1, start, width + later);
            let pivots = rows.diagonal(0, 0, 1);
            let transfer = &rows / pivots.unsqueeze(1);
            let feedback = ErrorFeedback {
                transfer: &floats_of(&transfer.narrow(1, 0, width)),
                importance: &floats_of(&pivots.square().reciprocal()),
            };
            let mut panel = floats_of(&target.narrow(1, start, width));
            matrix.round_panel(columns, &mut panel, Some(&feedback));
            if later > 0 {
                let residuals =
                    Tensor::from_slice(&panel).view([outputs, width]).to(weight.device());
                let mut rest = target.narrow(1, start + width, later);
                let _ = rest.addmm_(&-residuals, &transfer.narrow(1, width, later));
            }
        }
        matrix
    }
}

/// Orders columns so that those with the largest inputs are rounded first, while the most others can
/// still absorb their error. `sizes` descend to 1, and each run of such a size stays together, so
/// that a group is rounded at once.
fn activation_order(energies: &[f32], columns: Range<usize>, sizes: &[usize]) -> Vec<usize> {
    let Some((&size, smaller)) = sizes.split_first() else { return columns.collect() };
    let peak = |start: usize| energies[start..][..size].iter().copied().fold(0.0, f32::max);
    let mut starts = Vec::from_iter(columns.step_by(size));
    starts.sort_by(|&left, &right| peak(right).total_cmp(&peak(left)));
    let within = |start| activation_order(energies, start..start + size, smaller);
    starts.into_iter().flat_map(within).collect()
}

#[cfg(test)]
mod tests {
    use nibble::model::low_bit::GgmlType;

    use super::*;
    use crate::quant::{grid_values, round_to_grid};
    use crate::testing::random;

    #[test]
    fn groups_stay_together_in_the_order() {
        let energies = [1.0, 2.0, 9.0, 3.0, 4.0, 5.0];
        assert_eq!(activation_order(&energies, 0..6, &[2, 1]), [2, 3, 5, 4, 1, 0]);
    }

    /// Returns `[tokens, 512]` inputs that lie near a subspace, as a model's activations do.
    fn correlated_inputs() -> Tensor {
        random(&[16384, 64], 0).matmul(&random(&[64, 512], 1)) + random(&[16384, 512], 2)
    }

    fn moments(inputs: &Tensor) -> Moments {
        Moments { hessian: inputs.tr().matmul(inputs), tokens: inputs.size()[0] }
    }

    fn norm(tensor: Tensor) -> f64 {
        tensor.norm().double_value(&[])
    }

    #[test]
    fn calibration_halves_the_output_error_of_plain_rounding_on_every_grid() {
        let (inputs, weight) = (correlated_inputs(), random(&[8, 512], 3) / 20.0);
        let integers = Grid::Integer { bits: 2, group: 128 };
        for grid in GgmlType::ALL.into_iter().map(Grid::Ggml).chain([integers]) {
            let error = |matrix: GridMatrix| {
                let difference = grid_values(&matrix, Kind::Float, Device::Cpu) - &weight;
                inputs.matmul(&difference.tr()).square().mean(None).double_value(&[])
            };
            let solver = Solver::new(moments(&inputs), &[grid]).unwrap();
            let calibrated = error(solver.round(&weight, grid));
            let plain = error(round_to_grid(grid, &weight));
            assert!(calibrated < plain / 2.0, "{grid:?}: {calibrated} against {plain}");
        }
    }

    #[test]
    fn a_layer_makes_up_for_the_shortfall_of_the_layers_before_it() {
        let (inputs, weight) = (correlated_inputs(), random(&[8, 512], 3) / 20.0);
        let wanted = inputs.matmul(&weight.tr());
        let shrunk = inputs * 0.9;
        let shortfall = &wanted - shrunk.matmul(&weight.tr());
        let corrected =
            moments(&shrunk).corrected(&weight, &shortfall.tr().matmul(&shrunk)).unwrap();
        assert!(norm(wanted - shrunk.matmul(&corrected.tr())) < norm(shortfall) / 4.0);
    }

    #[test]
    fn a_shortfall_that_the_input_cannot_predict_is_hardly_fitted() {
        // Least squares would add `512 / (1024 − 512)` of the noise's variance to unseen rows.
        let (inputs, noise) = (random(&[1024, 512], 0), random(&[1024, 8], 1));
        let zero = Tensor::zeros([8, 512], (Kind::Float, Device::Cpu));
        let correction = moments(&inputs).corrected(&zero, &noise.tr().matmul(&inputs)).unwrap();
        let added = random(&[1024, 512], 2).matmul(&correction.tr());
        assert!(norm(added) < norm(noise) / 5.0);
    }
}
