//! The learning rate schedule: a linear warm-up, and then a constant, linear or cosine decay.

use std::f64::consts::PI;

use nibble::params::{Scheduler, Training};

/// Returns the learning rate of an update, which counts from 0. The schedules are those of
/// transformers' `get_scheduler`, except that warm-up starts above 0 and so wastes no step.
pub fn learning_rate(settings: &Training, update: u64, total_steps: u64) -> f64 {
    let update = update as f64;
    let total = total_steps as f64;
    let warmup = settings.warmup_steps.map_or((total * settings.warmup_ratio).ceil(), f64::from);
    let progress = (update - warmup) / (total - warmup).max(1.0);
    let factor = match settings.lr_scheduler {
        _ if update < warmup => (update + 1.0) / (warmup + 1.0),
        Scheduler::Constant => 1.0,
        Scheduler::Linear => 1.0 - progress,
        Scheduler::Cosine => 0.5 * (1.0 + (PI * progress).cos()),
    };
    settings.learning_rate * factor
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warms_up_and_then_decays() {
        for (lr_scheduler, expected) in [
            (Scheduler::Constant, [0.5, 1.0, 1.0, 1.0]),
            (Scheduler::Linear, [0.5, 1.0, 2.0 / 3.0, 1.0 / 3.0]),
            (Scheduler::Cosine, [0.5, 1.0, 0.75, 0.25]),
        ] {
            let settings = Training {
                lr_scheduler,
                learning_rate: 1.0,
                warmup_ratio: 0.25,
                ..Training::default()
            };
            for (update, expected) in (0..).zip(expected) {
                assert!(
                    (learning_rate(&settings, update, 4) - expected).abs() < 1e-12,
                    "{lr_scheduler} {update}"
                );
            }
        }
    }
}
