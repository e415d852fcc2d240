//! The points of a job's charts.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use nibble::run::{self, Event, Step};

use crate::store::Job;
use crate::web::{Problem, Shared};

/// About one for each pixel.
const BUCKETS: usize = 600;

/// A step and its figure. One that was not finite is a gap, never a 0.
type Point = (u64, Option<f64>);

#[derive(serde::Serialize)]
pub struct Series {
    train: Vec<Point>,
    valid: Vec<Point>,
    accuracy: Vec<Point>,
    temperature: Vec<Point>,
}

pub async fn series(State(app): State<Shared>, job: Job) -> Result<Json<Series>, Problem> {
    let path = app.queue.folder(job.id).events();
    let (mut steps, mut evaluations) = (Vec::new(), BTreeMap::new());
    for event in tokio::task::spawn_blocking(|| run::history(path)).await? {
        match event {
            Event::Step(step) => steps.push(step),
            Event::Eval { step, metrics } => drop(evaluations.insert(step, metrics)),
            _ => {}
        }
    }
    let of_steps =
        |figure: fn(&Step) -> Option<f64>| thin(&Vec::from_iter(steps.iter().map(|step| (step.step, figure(step)))));
    let metric = |name: &str| {
        thin(&Vec::from_iter(evaluations.iter().map(|(step, metrics)| (*step, metrics.get(name).copied()))))
    };
    Ok(Json(Series {
        train: of_steps(|step| step.loss),
        valid: metric("loss"),
        accuracy: metric("accuracy"),
        temperature: of_steps(|step| step.temperature),
    }))
}

/// Keeps each bucket's lowest and highest point, so that spikes stay.
fn thin(points: &[Point]) -> Vec<Point> {
    let by_loss = |a: &&Point, b: &&Point| a.1.unwrap_or(f64::INFINITY).total_cmp(&b.1.unwrap_or(f64::INFINITY));
    let buckets = points.chunks(points.len().div_ceil(BUCKETS).max(1));
    let extremes = buckets.flat_map(|bucket| [bucket.iter().min_by(by_loss), bucket.iter().max_by(by_loss)]);
    extremes.flatten().copied().collect::<BTreeMap<_, _>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_spikes_and_gaps() {
        let mut points: Vec<Point> = (0..100_000).map(|step| (step, Some(1.0))).collect();
        (points[777].1, points[55_555].1) = (Some(9.0), None);
        let thinned = thin(&points);
        assert!(thinned.len() <= 2 * BUCKETS && thinned.contains(&points[777]) && thinned.contains(&points[55_555]));
    }
}
