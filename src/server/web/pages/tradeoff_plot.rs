//! Quality against model size, as SVG.

use askama::Template;

use super::job_view::JobView;
use crate::tradeoff::{Tradeoff, is_comparable, point};
use crate::wording;

const LEFT: f64 = 62.0;
const RIGHT: f64 = 550.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 240.0;
const TICKS: [f64; 4] = [0.1, 0.1 + 0.8 / 3.0, 0.9 - 0.8 / 3.0, 0.9];
/// The room that a point's label takes.
const LABEL: [f64; 2] = [44.0, 13.0];

#[derive(Template)]
#[template(path = "tradeoff.html")]
pub struct TradeoffPlot {
    description: String,
    /// From the top to the bottom of what is within the tolerance.
    band: [f64; 2],
    sizes: Vec<(f64, String)>,
    qualities: Vec<(f64, String)>,
    dots: Vec<Dot>,
}

struct Dot {
    at: [f64; 2],
    label: String,
    label_at: f64,
    colour: usize,
    is_chosen: bool,
}

/// Puts its least value at 0.1 and its greatest at 0.9.
struct Axis {
    least: f64,
    span: f64,
    is_logarithmic: bool,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>, is_logarithmic: bool) -> Axis {
        let values = values.map(|value| if is_logarithmic { value.max(1e-9).ln() } else { value });
        let (least, most) = values
            .fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
        let span = (most - least).max(0.02);
        Axis { least: (least + most - span) / 2.0, span, is_logarithmic }
    }

    fn share(&self, value: f64) -> f64 {
        0.1 + 0.8 * (if self.is_logarithmic { value.max(1e-9).ln() } else { value } - self.least)
            / self.span
    }

    fn value(&self, share: f64) -> f64 {
        let plain = self.least + (share - 0.1) / 0.8 * self.span;
        if self.is_logarithmic { plain.exp() } else { plain }
    }
}

impl TradeoffPlot {
    /// `None` until a job has a result.
    pub fn of(
        jobs: &[(&JobView, String)],
        tradeoff: &Tradeoff,
        description: String,
    ) -> Option<TradeoffPlot> {
        let (limit, metric, is_error) =
            (tradeoff.limit?, tradeoff.metric, nibble::metrics::is_error(tradeoff.metric));
        let alike = jobs
            .iter()
            .enumerate()
            .filter(|(_, (view, _))| is_comparable(&view.job, &jobs[0].0.job));
        let points = Vec::from_iter(alike.filter_map(|(at, (view, label))| {
            Some((at, view.job.id, label, point(&view.job, metric)?))
        }));
        let sizes = Axis::over(points.iter().map(|(.., (bytes, _))| *bytes as f64), true);
        let qualities =
            Axis::over(points.iter().map(|(.., (_, quality))| *quality).chain([limit]), is_error);
        let (x, y) = (
            |share: f64| (LEFT + share * (RIGHT - LEFT)).round(),
            |share: f64| (BOTTOM - share * (BOTTOM - TOP)).round(),
        );
        let mut dots = Vec::<Dot>::new();
        for (index, id, label, (bytes, quality)) in points {
            let at = [x(sizes.share(bytes as f64)), y(qualities.share(quality))];
            let is_free = |height: &f64| {
                dots.iter().all(|dot| {
                    (dot.at[0] - at[0]).abs() > LABEL[0] || (dot.label_at - height).abs() > LABEL[1]
                })
            };
            let label_at = [at[1] - 12.0, at[1] + 20.0].into_iter().find(is_free);
            let (label, label_at) = (
                if label_at.is_some() { label.clone() } else { String::new() },
                label_at.unwrap_or_default(),
            );
            dots.push(Dot {
                at,
                label,
                label_at,
                colour: index % super::compare::COLOURS,
                is_chosen: tradeoff.choice == Some(id),
            });
        }
        let edge = y(qualities.share(limit));
        Some(TradeoffPlot {
            description,
            band: if is_error { [edge, BOTTOM] } else { [TOP, edge] },
            sizes: TICKS.map(|share| (x(share), wording::bytes(sizes.value(share) as u64))).into(),
            qualities: TICKS
                .map(|share| (y(share), wording::score(metric, qualities.value(share))))
                .into(),
            dots,
        })
    }
}
