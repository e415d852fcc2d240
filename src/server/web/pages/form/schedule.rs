//! Draws the job form's plot of SLB's temperature schedule.

use askama::Template;
use nibble::params::Params;
use nibble::params::annealing::Annealing;
use nibble::util::error::Diagnostics;
use nibble::util::i18n::Lang;

/// The plot assumes this many steps per epoch, since the form does not know the data's size yet.
/// Drawn over epochs, the curve hardly depends on it.
const STEPS_PER_EPOCH: usize = 100;
const POINTS: u64 = 300;

// These four constants give the plot area in SVG units.
const LEFT: f64 = 48.0;
const WIDTH: f64 = 420.0;
const BOTTOM: f64 = 130.0;
const HEIGHT: f64 = 112.0;

#[derive(Template)]
#[template(path = "schedule.html")]
pub struct SchedulePlot {
    lang: Lang,
    title: String,
    points: String,
    /// The x coordinate from which training uses hard weights.
    hard_from: f64,
    /// Each tick, here and in `temperatures`, has its coordinate and its label.
    epochs: Vec<(f64, String)>,
    temperatures: Vec<(f64, String)>,
    notes: Vec<String>,
}

fn format_number(value: f64) -> String {
    if (0.01..1e5).contains(&value) || value == 0.0 {
        ((value * 100.0).round() / 100.0).to_string()
    } else {
        format!("{value:.1e}")
    }
}

impl SchedulePlot {
    /// Draws the schedule. `resolved` holds the diagnostics from resolving `params`.
    pub fn new(params: &Params, resolved: &Diagnostics, lang: Lang) -> SchedulePlot {
        let annealing = Annealing::new(params, STEPS_PER_EPOCH * params.rows_per_step(1));
        let steps = annealing.steps.max(1);
        let soft_steps = annealing.first_hard_step();
        let sampled = (0..=POINTS).map(|point| soft_steps.saturating_sub(1) * point / POINTS);
        let curve: Vec<(u64, f64)> = sampled
            .filter_map(|step| Some((step, annealing.temperature(step)?.max(1e-30))))
            .collect();
        let extreme = |pick: fn(f64, f64) -> f64| {
            curve.iter().map(|point| point.1).reduce(pick).unwrap_or(1.0)
        };
        let low = extreme(f64::min);
        let high = extreme(f64::max);
        let x = |step: u64| (LEFT + WIDTH * step as f64 / steps as f64).round();
        // The log axis spans at least two decades, so that a nearly flat schedule looks flat.
        let y = |temperature: f64| {
            (BOTTOM - HEIGHT * (temperature / low).ln() / (high / low).max(100.0).ln()).round()
        };

        let is_of_slb =
            |field: &str| nibble::params::field(field).is_some_and(|field| field.group == "slb");
        let mut diagnostics = Diagnostics::default();
        diagnostics
            .errors
            .extend(resolved.errors.iter().filter(|error| is_of_slb(&error.field)).cloned());
        // With `max_steps`, the number of epochs depends on the data, so the schedule is checked
        // when the job starts.
        if diagnostics.errors.is_empty() && params.training.max_steps.is_none() {
            annealing.check(params, &mut diagnostics);
        }
        let notes = diagnostics
            .errors
            .iter()
            .chain(&diagnostics.warnings)
            .filter(|error| error.field != "act_quant_delay");
        let mut points: Vec<String> = curve
            .iter()
            .map(|&(step, temperature)| format!("{},{}", x(step), y(temperature)))
            .collect();
        points.dedup();
        let tick_label = |step: u64| {
            if params.training.max_steps.is_some() {
                step.to_string()
            } else {
                format_number(annealing.epoch(step))
            }
        };
        let mut epochs = vec![(x(0), tick_label(0)), (x(steps), tick_label(steps))];
        epochs.extend(
            (x(soft_steps) > x(0) + 30.0 && x(soft_steps) < x(steps) - 30.0)
                .then(|| (x(soft_steps), tick_label(soft_steps))),
        );
        let mut temperatures = vec![(y(high), format_number(high))];
        temperatures.extend((y(low) - y(high) > 11.0).then(|| (y(low), format_number(low))));
        SchedulePlot {
            lang,
            title: lang.text(if params.training.max_steps.is_some() {
                "schedule-by-step"
            } else {
                "schedule-by-epoch"
            }),
            points: points.join(" "),
            hard_from: x(soft_steps),
            epochs,
            temperatures,
            notes: notes.map(|error| error.message.render(lang)).collect(),
        }
    }
}
