//! Rounds weights to a grid, with GPTQ's error feedback (arXiv 2210.17323).
//!
//! Columns are rounded in order, and each one's residual is taken out of those that follow:
//!
//! ```text
//! residual[j] = w[j] − round(w[j])
//! w[k]       −= residual[j] · transfer[j, k]        for every k > j
//! loss        = Σ importance[j] · residual[j]²      the squared error of the layer's output
//! ```
//!
//! GPTQ fits a group's scale first and rounds afterwards. Here several candidate scales are each
//! taken through the whole recurrence, and the one with the lowest loss is kept.

use rayon::prelude::*;

use super::{Grid, GridMatrix, GridRow, GridSpec, Levels, Offsets};

/// The number of candidates for a group's scale and offset. They are tried side by side, so that the
/// compiler vectorizes the search.
const CANDIDATES: usize = 32;
/// Adding and subtracting 1.5 · 2²³ rounds an f32 to an integer, with instructions that every
/// processor can vectorize.
const ROUNDER: f32 = 12_582_912.0;
/// Multiples of these, modulo 1, cover the unit square evenly (the R2 low-discrepancy sequence).
const R2_STEPS: [f32; 2] = [0.754_877_7, 0.569_840_3];

/// How the columns of one panel affect each other. The module's formulas name the fields.
pub struct ErrorFeedback<'a> {
    /// This is `[columns, columns]`. Only the part above the diagonal is read.
    pub transfer: &'a [f32],
    pub importance: &'a [f32],
}

/// A group's stored numbers, with the step and the shift that they give its levels.
#[derive(Clone, Copy)]
struct Candidate {
    /// The block's scale, which is the group's own where a block is a single group.
    scale: f32,
    group_scale: i8,
    group_offset: u8,
    step: f32,
    shift: f32,
}

struct Rounder<'a> {
    grid: Grid,
    spec: GridSpec,
    /// The place in the matrix of each of the panel's columns.
    columns: &'a [usize],
    feedback: Option<&'a ErrorFeedback<'a>>,
}

impl GridMatrix {
    /// Rounds rows of `width` weights without calibration.
    pub fn round(grid: Grid, mut weights: Vec<f32>, width: usize) -> GridMatrix {
        let mut matrix = GridMatrix::zeros(grid, weights.len() / width, width);
        matrix.round_panel(&Vec::from_iter(0..width), &mut weights, None);
        matrix
    }

    /// Rounds some columns of every row, in the order of `columns`, which must list each of its
    /// blocks and groups whole and unbroken. `panel` is `[rows, columns]`. It holds the weights
    /// before the call and their residuals after it.
    pub fn round_panel(
        &mut self,
        columns: &[usize],
        panel: &mut [f32],
        feedback: Option<&ErrorFeedback>,
    ) {
        let rounder = Rounder { grid: self.grid, spec: self.grid.spec(), columns, feedback };
        self.rows.par_iter_mut().zip(panel.par_chunks_mut(columns.len())).for_each(
            // At 8 bits, the scale that spans the group leaves too little error to search for.
            |(row, weights)| match rounder.spec.bits {
                8 => rounder.round_row::<1>(row, weights),
                _ => rounder.round_row::<CANDIDATES>(row, weights),
            },
        );
    }
}

/// Returns the lowest and the highest of the weights and zero.
fn range(weights: &[f32]) -> [f32; 2] {
    weights.iter().fold([0.0, 0.0], |[low, high], &weight| [low.min(weight), high.max(weight)])
}

/// Returns 0 for a scale of 0, which then gives every weight the level nearest to 0.
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}

impl Rounder<'_> {
    fn round_row<const N: usize>(&self, row: &mut GridRow, weights: &mut [f32]) {
        let GridSpec { group, block, offsets, .. } = self.spec;
        let mut residuals = vec![[0.0; N]; group];
        let mut block_scales = [0.0; 2];
        for start in (0..weights.len()).step_by(group) {
            if block > group && start % block == 0 {
                block_scales = self.block_scales(&weights[start..][..block]);
            }
            let range = range(&weights[start..][..group]);
            let candidates: [Candidate; N] =
                std::array::from_fn(|at| self.candidate(self.fit(range, at), block_scales));
            let best = match N {
                1 => candidates[0],
                _ => self.best(&candidates, weights, start, &mut residuals),
            };
            let column = self.columns[start];
            row.scales[column / block] = best.scale;
            row.offsets[column / block] = match offsets {
                Offsets::None => 0.0,
                Offsets::Minimum => block_scales[1],
                Offsets::ZeroPoint => best.scale,
            };
            row.group_scales[column / group] = best.group_scale;
            row.group_offsets[column / group] = best.group_offset;
            self.apply(best, row, weights, start);
        }
    }

    /// Returns the least share of a group's range that a candidate covers. With fewer levels, it
    /// pays to clip more.
    fn least_coverage(&self) -> f32 {
        match self.spec.bits {
            ..=1 => 0.12,
            2 => 0.45,
            3 => 0.65,
            4 => 0.8,
            5 => 0.88,
            _ => 0.92,
        }
    }

    /// Returns the real-valued step and shift of one candidate. Candidate 0 spans the range exactly.
    fn fit(&self, [low, high]: [f32; 2], candidate: usize) -> [f32; 2] {
        let spec = &self.spec;
        let least = self.least_coverage();
        let [low_coverage, high_coverage] = R2_STEPS.map(|step| match candidate {
            0 => 1.0,
            _ => least + (1.05 - least) * (step * candidate as f32).fract(),
        });
        match spec.offsets {
            Offsets::Minimum | Offsets::ZeroPoint => {
                let (low, high) = (low * low_coverage, high * high_coverage);
                [(high - low) / f32::from(spec.top_code()), -low]
            }
            // compressed-tensors' own scales are positive, so its readers may count on that.
            Offsets::None if matches!(self.grid, Grid::SymmetricInteger { .. }) => {
                let step = (low / spec.level(0)).max(high / spec.level(spec.top_code()));
                [step * low_coverage, 0.0]
            }
            // The weight of the largest magnitude takes the lowest or the highest level.
            Offsets::None => {
                let extreme = if -low > high { low } else { high };
                let end_code = match spec.levels {
                    _ if candidate % 4 == 3 => spec.top_code(),
                    Levels::Uniform { lowest_code, .. } => lowest_code,
                    Levels::Table(_) => 0,
                };
                [extreme * low_coverage / spec.level(end_code), 0.0]
            }
        }
    }

    /// Returns a block's scale and offset, such that its widest group takes the largest integers.
    fn block_scales(&self, weights: &[f32]) -> [f32; 2] {
        let fits = weights.chunks(self.spec.group).map(|group| self.fit(range(group), 0));
        let largest = fits
            .fold([0.0_f32; 2], |[step, shift], fit| [step.max(fit[0].abs()), shift.max(fit[1])]);
        largest.map(|value| self.grid.round_scale(value / f32::from(self.spec.max_group_scale)))
    }

    /// Returns the nearest step and shift that the grid can store.
    fn candidate(&self, [step, shift]: [f32; 2], [scale, offset]: [f32; 2]) -> Candidate {
        let spec = &self.spec;
        let multiple = |value: f32, unit: f32, limit: f32| {
            ((value * inverse(unit)).clamp(-limit, limit) + ROUNDER) - ROUNDER
        };
        let limit = f32::from(spec.max_group_scale);
        let (scale, group_scale) = match spec.block > spec.group {
            true => (scale, multiple(step, scale, limit)),
            false => (self.grid.round_scale(step), 1.0),
        };
        let (offset, group_offset) = match spec.offsets {
            Offsets::None => (0.0, 0.0),
            Offsets::Minimum => (offset, multiple(shift, offset, limit)),
            Offsets::ZeroPoint => (scale, multiple(shift, scale, spec.top_code().into())),
        };
        Candidate {
            scale,
            group_scale: group_scale as i8,
            group_offset: group_offset as u8,
            step: scale * group_scale,
            shift: offset * group_offset,
        }
    }

    /// Returns the nearest level to each value.
    fn nearest_levels<const N: usize>(&self, values: [f32; N]) -> [f32; N] {
        match self.spec.levels {
            Levels::Uniform { lowest_code, .. } => {
                let lowest = self.spec.level(lowest_code);
                let highest = self.spec.level(self.spec.top_code());
                values.map(|value| (value.max(lowest).min(highest) + ROUNDER) - ROUNDER)
            }
            Levels::Table(table) => {
                let mut levels = [table[0]; N];
                for pair in table.windows(2) {
                    let (midpoint, gap) = ((pair[0] + pair[1]) / 2.0, pair[1] - pair[0]);
                    for (level, value) in levels.iter_mut().zip(values) {
                        *level += if value > midpoint { gap } else { 0.0 };
                    }
                }
                levels
            }
        }
    }

    /// Returns the candidate with the lowest loss on the group that begins at `start`. `residuals`
    /// is scratch memory, `[group, candidates]`.
    fn best<const N: usize>(
        &self,
        candidates: &[Candidate; N],
        weights: &[f32],
        start: usize,
        residuals: &mut [[f32; N]],
    ) -> Candidate {
        let steps = candidates.map(|candidate| candidate.step);
        let shifts = candidates.map(|candidate| candidate.shift);
        let inverses = steps.map(inverse);
        let mut losses = [0.0; N];
        for at in 0..self.spec.group {
            let column = start + at;
            let mut values = [weights[column]; N];
            if let Some(feedback) = self.feedback {
                for (earlier, residuals) in (start..).zip(&residuals[..at]) {
                    let transfer = feedback.transfer[earlier * weights.len() + column];
                    for (value, residual) in values.iter_mut().zip(residuals) {
                        *value -= residual * transfer;
                    }
                }
            }
            let importance = self.feedback.map_or(1.0, |feedback| feedback.importance[column]);
            let levels: [f32; N] = self.nearest_levels(std::array::from_fn(|lane| {
                (values[lane] + shifts[lane]) * inverses[lane]
            }));
            for lane in 0..N {
                let residual = values[lane] - (levels[lane] * steps[lane] - shifts[lane]);
                residuals[at][lane] = residual;
                losses[lane] += importance * residual * residual;
            }
        }
        let lowest = (0..N).min_by(|&left, &right| losses[left].total_cmp(&losses[right]));
        candidates[lowest.unwrap_or(0)]
    }

    /// Rounds the group that begins at `start`, and feeds its residuals to the rest of the panel.
    fn apply(&self, chosen: Candidate, row: &mut GridRow, weights: &mut [f32], start: usize) {
        let width = weights.len();
        let inverse_step = inverse(chosen.step);
        for column in start..start + self.spec.group {
            let [level] = self.nearest_levels([(weights[column] + chosen.shift) * inverse_step]);
            row.codes[self.columns[column]] = match self.spec.levels {
                Levels::Uniform { zero, .. } => (level + f32::from(zero)) as u8,
                Levels::Table(table) => table.partition_point(|&own| own < level) as u8,
            };
            weights[column] -= level * chosen.step - chosen.shift;
            if let Some(feedback) = self.feedback {
                let residual = weights[column];
                let transfers = &feedback.transfer[column * width..][column + 1..width];
                for (weight, transfer) in weights[column + 1..].iter_mut().zip(transfers) {
                    *weight -= residual * transfer;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::model::low_bit::GgmlType;
    use crate::util::random;

    fn grids() -> impl Iterator<Item = Grid> {
        let integers = [2, 3, 4, 8].map(|bits| Grid::Integer { bits, group: 64 });
        GgmlType::ALL.into_iter().map(Grid::Ggml).chain(integers)
    }

    /// Returns weights with a standard deviation of 0.05, which are nearly normal.
    fn weights(count: usize) -> Vec<f32> {
        let mut stream = random::stream(0, "weights", 0);
        let mut draw = || (0..12).map(|_| stream.random::<f32>() - 0.5).sum::<f32>() * 0.05;
        (0..count).map(|_| draw()).collect()
    }

    #[test]
    fn the_symmetric_integer_grid_has_positive_scales_and_nearly_the_error_of_one_with_zero_points()
    {
        let weights = weights(16 * 512);
        for (bits, group) in [(4, 64), (8, 32)] {
            let [symmetric, shifted] =
                [Grid::SymmetricInteger { bits, group }, Grid::Integer { bits, group }]
                    .map(|grid| GridMatrix::round(grid, weights.clone(), 512));
            assert!(symmetric.rows.iter().flat_map(|row| &row.scales).all(|&scale| scale > 0.0));
            let error = |matrix: &GridMatrix| {
                weights
                    .iter()
                    .zip(matrix.dequantize())
                    .map(|(weight, own)| (weight - own).powi(2))
                    .sum::<f32>()
            };
            assert!(error(&symmetric) < 1.5 * error(&shifted), "{bits} bits");
        }
    }

    #[test]
    fn each_grid_comes_near_the_best_uniform_quantizer_of_its_width() {
        let weights = weights(16 * 512);
        for grid in grids() {
            let rounded = GridMatrix::round(grid, weights.clone(), 512).dequantize();
            let squares = weights.iter().zip(rounded).map(|(weight, own)| (weight - own).powi(2));
            let error = squares.sum::<f32>() / weights.len() as f32 / 0.05_f32.powi(2);
            // These are the least mean squared errors on a standard normal (Max, 1960).
            let least = [0.0, 0.3634, 0.1188, 0.03744, 0.01154, 0.00349, 0.00104, 0.0, 0.000088];
            assert!(error < least[usize::from(grid.spec().bits)] * 1.05, "{grid:?}: {error}");
        }
    }

    #[test]
    fn what_is_rounded_can_be_stored_exactly_and_zeros_stay_zeros() {
        let weights = [weights(512), vec![0.0; 512]].concat();
        for ggml_type in GgmlType::ALL {
            let matrix = GridMatrix::round(Grid::Ggml(ggml_type), weights.clone(), 512);
            assert_eq!(ggml_type.unpack(&ggml_type.pack(&matrix.rows), 512), matrix);
            assert_eq!(matrix.dequantize()[512..], [0.0; 512], "{ggml_type:?}");
        }
    }
}
