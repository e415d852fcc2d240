//! Standardizes numbers to z-scores, which is the form in which a model learns them best.

use super::mean;

/// The mean and the population standard deviation of some numbers: `z = (x - mean) / spread`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Standardization {
    pub mean: f64,
    pub spread: f64,
}

impl Standardization {
    pub const NONE: Standardization = Standardization { mean: 0.0, spread: 1.0 };

    /// Measures the finite numbers. Numbers that are all the same have a spread of 1.
    pub fn of(numbers: impl Iterator<Item = f64> + Clone) -> Standardization {
        let numbers = numbers.filter(|number| number.is_finite());
        let centre = Some(mean(numbers.clone())).filter(|centre| centre.is_finite()).unwrap_or(0.0);
        let spread = mean(numbers.map(|number| (number - centre).powi(2))).sqrt();
        Standardization {
            mean: centre,
            spread: if spread > 1e-9 * centre.abs() { spread } else { 1.0 },
        }
    }
}
