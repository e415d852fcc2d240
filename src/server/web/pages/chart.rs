//! The points of a job's charts.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use lru::LruCache;
use nibble::run::{Event, EventReader, Metrics, survives_resume};

use crate::store::{Job, JobId};
use crate::web::{Problem, Shared};

const JOBS_KEPT: NonZeroUsize = NonZeroUsize::new(8).expect("not zero");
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

/// The curves of the jobs that were looked at last, so that a refresh reads only the new events.
pub struct Cache(Mutex<LruCache<JobId, Arc<tokio::sync::Mutex<Curves>>>>);

impl Default for Cache {
    fn default() -> Cache {
        Cache(Mutex::new(LruCache::new(JOBS_KEPT)))
    }
}

struct Curves {
    reader: EventReader,
    train: Vec<Point>,
    temperature: Vec<Point>,
    evaluations: BTreeMap<u64, Metrics>,
}

impl Curves {
    fn catch_up(&mut self) -> Series {
        for record in self.reader.drain() {
            match record.event {
                Event::Step(step) => {
                    self.train.push((step.step, step.loss));
                    self.temperature.extend(step.temperature.map(|temperature| (step.step, Some(temperature))));
                }
                Event::Eval { step, metrics } => drop(self.evaluations.insert(step, metrics)),
                Event::Resumed { step: kept } => {
                    self.train.retain(|(step, _)| survives_resume(*step, kept));
                    self.temperature.retain(|(step, _)| survives_resume(*step, kept));
                    self.evaluations.retain(|step, _| survives_resume(*step, kept));
                }
                _ => {}
            }
        }
        let metric = |name: &str| {
            thin(&Vec::from_iter(self.evaluations.iter().map(|(step, metrics)| (*step, metrics.get(name).copied()))))
        };
        // Its axis goes on through the hard steps, which have none.
        let last = self
            .train
            .last()
            .map(|&(step, _)| (step, None))
            .filter(|last| self.temperature.last().is_none_or(|soft| soft.0 < last.0));
        let temperature = thin(&self.temperature).into_iter().chain(last).collect();
        Series { train: thin(&self.train), valid: metric("loss"), accuracy: metric("accuracy"), temperature }
    }
}

pub async fn series(State(app): State<Shared>, job: Job) -> Result<Json<Series>, Problem> {
    let start = || {
        let reader = EventReader::new(app.queue.folder(job.id).events(), 0);
        Arc::new(Curves { reader, train: Vec::new(), temperature: Vec::new(), evaluations: BTreeMap::new() }.into())
    };
    let curves = Arc::clone(app.curves.0.lock().expect("no holder panics").get_or_insert(job.id, start));
    let mut curves = curves.lock_owned().await;
    Ok(Json(tokio::task::spawn_blocking(move || curves.catch_up()).await?))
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
