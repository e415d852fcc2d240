//! The linear assignment problem, which DETR's loss solves for each image. It must match SciPy's
//! `linear_sum_assignment`. Solving it on the card spares a training step a second host
//! synchronization.

use pathfinding::prelude::{Matrix, kuhn_munkres_min};
use tch::{Device, Kind, Tensor};

use super::{Cuda, Kernel, Kernels};
use crate::ffi::upload;

/// The reference implementation takes whole numbers, so it multiplies the costs by this.
const COST_STEPS: f64 = 1e9;

/// Gives each row of a cost matrix a column of its own, at the least total cost.
///
/// `costs` is `[problems, rows, columns]` in f32, with no more rows than columns. Each problem uses
/// only its first `row_counts[problem]` rows. The result is `[problems, rows]`, and holds 0 for the
/// unused rows.
pub fn assign(costs: &Tensor, row_counts: &[i64], kernels: Kernels) -> Tensor {
    let costs = costs.detach().nan_to_num(0.0, 0.0, 0.0).contiguous();
    match kernels.of(Kernel::Assignment) {
        Kernels::Cuda(cuda) => assign_on_gpu(cuda, &costs, row_counts),
        Kernels::Cpu(_) | Kernels::Portable => {
            upload(&assign_on_host(&costs.to(Device::Cpu), row_counts), costs.device())
        }
    }
}

fn assign_on_host(costs: &Tensor, row_counts: &[i64]) -> Tensor {
    let whole_costs = (costs.to_kind(Kind::Double) * COST_STEPS).to_kind(Kind::Int64);
    let assigned = Tensor::zeros(&costs.size()[..2], tch::kind::INT64_CPU);
    for (problem, &count) in (0..).zip(row_counts).filter(|(_, count)| **count > 0) {
        let rows = Vec::<Vec<i64>>::try_from(whole_costs.get(problem).narrow(0, 0, count))
            .expect("it is a matrix");
        let (_, columns) = kuhn_munkres_min(&Matrix::from_rows(rows).expect("it is a matrix"));
        let columns = Vec::from_iter(columns.into_iter().map(|column| column as i64));
        assigned.get(problem).narrow(0, 0, count).copy_(&Tensor::from_slice(&columns));
    }
    assigned
}

fn assign_on_gpu(cuda: Cuda, costs: &Tensor, row_counts: &[i64]) -> Tensor {
    let (problems, rows, columns) = costs.size3().expect("it has three axes");
    assert!(
        costs.kind() == Kind::Float && rows <= columns && row_counts.len() == problems as usize
    );
    assert!(row_counts.iter().all(|count| (0..=rows).contains(count)));
    let device = costs.device();
    let counts = upload(&Tensor::from_slice(row_counts), device);
    let [floats, integers] =
        [Kind::Float, Kind::Int].map(|kind| Tensor::empty([problems, 3, columns], (kind, device)));
    let assigned = Tensor::zeros([problems, rows], (Kind::Int64, device));
    let [problems, rows, columns] = [problems, rows, columns].map(|size| size as usize);
    cuda.launch(
        "assign",
        Kind::Float,
        problems,
        &[costs, &counts, &rows, &columns, &floats, &integers, &assigned],
    );
    assigned
}
