//! Arithmetic on slices, written so that the compiler vectorizes it.

const LANES: usize = 32;

/// Returns eˣ to within two units in the last place. It is 0 below e⁻⁶⁰, which keeps slow subnormal
/// numbers out of later products.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that number in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // ln 2 is split into two parts, the first of which multiplies exactly.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let bounded = if x > 88.0 { 88.0 } else { x };
    let rounded = bounded.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let halvings = ROUNDER - rounded;
    let rest = halvings.mul_add(LN_2[1], halvings.mul_add(LN_2[0], bounded));
    let mut series = 1.0_f32 / 5040.0;
    for term in TAYLOR {
        series = series.mul_add(rest, term);
    }
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -60.0 { 0.0 } else { series * power }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Folds pairs of values into separate lanes, which a single running total would not allow.
#[inline(always)]
fn fold(
    left: &[f32],
    right: &[f32],
    start: f32,
    step: impl Fn(f32, f32, f32) -> f32,
) -> [f32; LANES] {
    let (left, left_rest) = left.as_chunks::<LANES>();
    let (right, right_rest) = right.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for (left, right) in left.iter().zip(right) {
        for at in 0..LANES {
            lanes[at] = step(lanes[at], left[at], right[at]);
        }
    }
    // Unless the lanes are stored as a whole, the compiler may keep each in a register of its own.
    let mut lanes = std::hint::black_box(lanes);
    for ((lane, left), right) in lanes.iter_mut().zip(left_rest).zip(right_rest) {
        *lane = step(*lane, *left, *right);
    }
    lanes
}

#[inline(always)]
fn merge(lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    let eight: [f32; 8] = std::array::from_fn(|at| {
        join(join(lanes[at], lanes[at + 8]), join(lanes[at + 16], lanes[at + 24]))
    });
    let four: [f32; 4] = std::array::from_fn(|at| join(eight[at], eight[at + 4]));
    join(join(four[0], four[2]), join(four[1], four[3]))
}

#[inline(always)]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    merge(fold(left, right, 0.0, |sum, left, right| left.mul_add(right, sum)), |a, b| a + b)
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    merge(fold(values, values, 0.0, |sum, value, _| sum + value), |a, b| a + b)
}

#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    let greater = |a: f32, b: f32| if a > b { a } else { b };
    merge(fold(values, values, f32::NEG_INFINITY, |most, value, _| greater(most, value)), greater)
}

#[inline(always)]
pub fn log_sum_exp(values: &[f32], most: f32) -> f32 {
    let sums = fold(
        values,
        values,
        0.0,
        #[inline(always)]
        |sum, value, _| sum + exp(value - most),
    );
    most + merge(sums, |a, b| a + b).ln()
}

/// Computes the softmax of `values` times `scale`, in place.
#[inline(always)]
pub fn softmax(values: &mut [f32], scale: f32) {
    let most = max(values);
    for value in &mut *values {
        *value = exp((*value - most) * scale);
    }
    let share = 1.0 / sum(values);
    for value in values {
        *value *= share;
    }
}

/// Adds each row times its weight to `sums`.
#[inline(always)]
pub fn add_weighted<'a>(
    sums: &mut [f32],
    weights: &[f32],
    rows: impl Iterator<Item = &'a [f32]> + Clone,
) {
    // A strip of this many sums stays in registers over all rows.
    const STRIP: usize = 2 * LANES;
    let (strips, rest) = sums.as_chunks_mut::<STRIP>();
    for (index, strip) in strips.iter_mut().enumerate() {
        let mut own = *strip;
        for (row, weight) in rows.clone().zip(weights) {
            let row = &row.as_chunks::<STRIP>().0[index];
            for at in 0..STRIP {
                own[at] = row[at].mul_add(*weight, own[at]);
            }
        }
        *strip = own;
    }
    for (row, weight) in rows.zip(weights).take(if rest.is_empty() { 0 } else { usize::MAX }) {
        for (sum, value) in rest.iter_mut().zip(&row[strips.len() * STRIP..]) {
            *sum = value.mul_add(*weight, *sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_as_close_as_it_says() {
        for x in (-6000..8800).map(|hundredths| hundredths as f32 / 100.0) {
            assert!(
                (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs()
                    < 2.0 * f64::from(f32::EPSILON),
                "{x}"
            );
        }
        assert!(exp(f32::NAN).is_nan() && exp(f32::NEG_INFINITY) == 0.0 && exp(1e9) > 1e38);
    }
}
