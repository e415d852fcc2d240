//! Draws the compared jobs' quality against their model size, as SVG.

use askama::Template;

use super::job_view::JobView;
use crate::store::JobId;
use crate::tradeoff::{Tradeoff, point};
use crate::wording;

const LEFT: f64 = 62.0;
const RIGHT: f64 = 550.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 240.0;
const TICKS: [f64; 4] = [0.1, 0.1 + 0.8 / 3.0, 0.9 - 0.8 / 3.0, 0.9];
/// A point's label takes this width and height.
const LABEL_SIZE: [f64; 2] = [44.0, 13.0];

#[derive(Template)]
#[template(path = "tradeoff.html")]
pub struct TradeoffPlot {
    description: String,
    /// The top and bottom y coordinates of the band that is within the tolerance.
    band: [f64; 2],
    sizes: Vec<(f64, String)>,
    qualities: Vec<(f64, String)>,
    dots: Vec<Dot>,
}

struct JobPoint<'a> {
    /// The job's position among those compared, which picks its colour.
    index: usize,
    id: JobId,
    label: &'a String,
    bytes: u64,
    quality: f64,
}

struct Dot {
    at: [f64; 2],
    label: String,
    label_y: f64,
    colour: usize,
    is_chosen: bool,
}

/// An axis that puts the smallest value at 0.1 of its length and the largest at 0.9.
struct Axis {
    min: f64,
    span: f64,
    is_logarithmic: bool,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>, is_logarithmic: bool) -> Axis {
        let values = values.map(|value| if is_logarithmic { value.max(1e-9).ln() } else { value });
        let (min, max) =
            values.fold((f64::MAX, f64::MIN), |(min, max), value| (min.min(value), max.max(value)));
        let span = (max - min).max(0.02);
        Axis { min: (min + max - span) / 2.0, span, is_logarithmic }
    }

    fn share(&self, value: f64) -> f64 {
        0.1 + 0.8 * (if self.is_logarithmic { value.max(1e-9).ln() } else { value } - self.min)
            / self.span
    }

    fn value(&self, share: f64) -> f64 {
        let plain = self.min + (share - 0.1) / 0.8 * self.span;
        if self.is_logarithmic { plain.exp() } else { plain }
    }
}

impl TradeoffPlot {
    /// Returns `None` until a job has a result.
    pub fn of(
        jobs: &[(&JobView, String)],
        tradeoff: &Tradeoff,
        description: String,
    ) -> Option<TradeoffPlot> {
        let limit = tradeoff.limit?;
        let metric = tradeoff.metric;
        let lower_is_better = nibble::metrics::lower_is_better(tradeoff.metric);
        let comparable = jobs
            .iter()
            .enumerate()
            .filter(|(_, (view, _))| !tradeoff.incomparable.contains(&view.job.id));
        let points = Vec::from_iter(comparable.filter_map(|(index, (view, label))| {
            let (bytes, quality) = point(&view.job, metric)?;
            Some(JobPoint { index, id: view.job.id, label, bytes, quality })
        }));
        let sizes = Axis::over(points.iter().map(|point| point.bytes as f64), true);
        let qualities =
            Axis::over(points.iter().map(|point| point.quality).chain([limit]), lower_is_better);
        let x = |share: f64| (LEFT + share * (RIGHT - LEFT)).round();
        let y = |share: f64| (BOTTOM - share * (BOTTOM - TOP)).round();
        let mut dots = Vec::<Dot>::new();
        for JobPoint { index, id, label, bytes, quality } in points {
            let at = [x(sizes.share(bytes as f64)), y(qualities.share(quality))];
            let is_free = |height: &f64| {
                dots.iter().all(|dot| {
                    (dot.at[0] - at[0]).abs() > LABEL_SIZE[0]
                        || (dot.label_y - height).abs() > LABEL_SIZE[1]
                })
            };
            let label_y = [at[1] - 12.0, at[1] + 20.0].into_iter().find(is_free);
            let label = if label_y.is_some() { label.clone() } else { String::new() };
            let label_y = label_y.unwrap_or_default();
            dots.push(Dot {
                at,
                label,
                label_y,
                colour: index % super::compare::COLOURS,
                is_chosen: tradeoff.choice == Some(id),
            });
        }
        let edge = y(qualities.share(limit));
        Some(TradeoffPlot {
            description,
            band: if lower_is_better { [edge, BOTTOM] } else { [TOP, edge] },
            sizes: TICKS.map(|share| (x(share), wording::bytes(sizes.value(share) as u64))).into(),
            qualities: TICKS
                .map(|share| (y(share), wording::score(metric, qualities.value(share))))
                .into(),
            dots,
        })
    }
}
