//! Draws a scatter plot of a regression's predictions against the true values.

use askama::Template;
use nibble::util::i18n::Lang;

const LEFT: f64 = 70.0;
const TOP: f64 = 10.0;
const SIDE: f64 = 250.0;

#[derive(Template)]
#[template(path = "scatter.html")]
pub struct Scatter {
    title: String,
    true_label: String,
    predicted_label: String,
    dots: Vec<[f64; 2]>,
    /// Each tick has its offset, which is the same along both axes, and its label.
    ticks: Vec<(f64, String)>,
}

impl Scatter {
    pub fn new(points: &[[f64; 2]], lang: Lang) -> Scatter {
        let (low, high) = points
            .as_flattened()
            .iter()
            .fold((f64::MAX, f64::MIN), |(low, high), &at| (low.min(at), high.max(at)));
        let range = if high > low { high - low } else { 1.0 };
        let along =
            |value: f64| (SIDE * (0.03 + 0.94 * (value - low) / range) * 10.0).round() / 10.0;
        let power = 10_f64.powf((range / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|times| times * power)
            .into_iter()
            .find(|step| range / step <= 5.0)
            .unwrap_or(10.0 * power);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let values = (0..=5)
            .map(|at| ((low / step).ceil() + f64::from(at)) * step + 0.0)
            .filter(|&value| value <= high);
        let ticks = values.map(|value| (along(value), format!("{value:.decimals$}"))).collect();
        Scatter {
            title: lang.text("scatter-title"),
            true_label: lang.text("scatter-true"),
            predicted_label: lang.text("scatter-predicted"),
            dots: points.iter().map(|point| point.map(along)).collect(),
            ticks,
        }
    }
}
