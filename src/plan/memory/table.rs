//! Estimates the peak memory of a tabular job: its table and its model.

use super::{DeviceBudget, FLOAT, MIB, bytes_per_trained};
use crate::data::tabular::Schema;
use crate::params::Params;

const WORKING_BYTES: f64 = 30.0 * MIB;
/// A row costs this much for its id and for the allocations of its two vectors.
const BYTES_PER_ROW: f64 = 130.0;
const BYTES_PER_NODE: f64 = 80.0;

pub fn table_peak(schema: &Schema, params: &Params, budget: DeviceBudget, rows: usize) -> u64 {
    let rows = rows as f64;
    let inputs = schema.inputs() as f64;
    let outputs = schema.outputs() as f64;
    let host = WORKING_BYTES + rows * (BYTES_PER_ROW + 8.0 * inputs);
    let (on_device, on_host) = if params.job.grows_trees() {
        // Boosting holds a column-major copy, its bins, and each output's targets and scores.
        let nodes =
            params.total_steps(1) as f64 * outputs * 2.0 * f64::from(params.training.max_leaves);
        (0.0, host + rows * (10.0 * inputs + 16.0 * outputs + 40.0) + nodes * BYTES_PER_NODE)
    } else {
        let network = schema.mlp();
        let batch = rows.min(params.batch_size() as f64);
        let weights = network.float_count() as f64 * (bytes_per_trained(params) + 3.0 * FLOAT);
        (weights + batch * FLOAT * (3.0 * inputs + 6.0 * network.head.inputs as f64), host)
    };
    budget.peak(on_device, on_host)
}
