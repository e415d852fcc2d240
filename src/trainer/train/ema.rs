//! An exponential moving average of the trained weights, on ema-pytorch's schedule.

use nibble::params::Ema;
use tch::Tensor;

use crate::runtime::tensor_io::Named;

pub struct Average {
    /// Each weight with its average. Empty if the job keeps none.
    pairs: Vec<(String, Tensor, Tensor)>,
    settings: Ema,
}

/// While it lives, the model holds the averages.
pub struct Swapped<'a>(Option<&'a Average>);

impl Average {
    pub fn new<'a>(
        tensors: impl IntoIterator<Item = &'a (String, Tensor)>,
        settings: &Ema,
    ) -> Average {
        let averaged = tensors.into_iter().filter(|_| settings.ema);
        let pairs =
            averaged.map(|(name, weight)| (name.clone(), weight.detach(), weight.detach().copy()));
        Average { pairs: pairs.collect(), settings: settings.clone() }
    }

    /// After each update of the weights, counted from 0.
    pub fn follow(&mut self, update: u64) {
        // A start between two updates would otherwise begin from a stale copy, and score worse than the weights.
        let is_start = update == u64::from(self.settings.ema_update_after_step);
        if !is_start && !update.is_multiple_of(self.settings.ema_update_every.into()) {
            return;
        }
        // Until the average starts, the decay is 0 and it is a copy.
        let age = update.saturating_sub(self.settings.ema_update_after_step.into()) as f64;
        let decay = (1.0 - (1.0 + age).powf(-2.0 / 3.0)).min(self.settings.ema_decay);
        for (_, weight, average) in &mut self.pairs {
            let _ = average.lerp_(weight, 1.0 - decay);
        }
    }

    /// Until the average starts it is only a stale copy, and the weights stay.
    pub fn swap_in(&self, updates: u64) -> Swapped<'_> {
        Swapped(self.has_started(updates).then_some(self).inspect(|average| average.swap()))
    }

    /// Whether what is evaluated is the same after these two numbers of updates.
    pub fn stood_still(&self, earlier: u64, later: u64) -> bool {
        let moves = |updates: u64| updates.div_ceil(self.settings.ema_update_every.into());
        self.has_started(earlier) && moves(earlier) == moves(later)
    }

    fn has_started(&self, updates: u64) -> bool {
        self.settings.ema && updates > self.settings.ema_update_after_step.into()
    }

    fn swap(&self) {
        for (_, weight, average) in &self.pairs {
            let held = weight.copy();
            weight.shallow_clone().copy_(average);
            average.shallow_clone().copy_(&held);
        }
    }

    pub fn state(&self) -> Named {
        self.pairs
            .iter()
            .map(|(name, _, average)| (format!("ema.{name}"), average.shallow_clone()))
            .collect()
    }
}

impl Drop for Swapped<'_> {
    fn drop(&mut self) {
        // After a panic nothing is saved, and a second one would abort before the failure is reported.
        if let Some(average) = self.0.filter(|_| !std::thread::panicking()) {
            average.swap();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_ema_pytorch() {
        let mut weight = Tensor::from(-1.0_f32);
        let mut average = Average::new(
            &[("w".to_owned(), weight.shallow_clone())],
            &Ema { ema: true, ..Ema::default() },
        );
        let mut seen = Vec::new();
        for update in 0..=200 {
            let _ = weight.fill_(update as f64);
            average.follow(update);
            let swapped = average.swap_in(u64::MAX);
            seen.push(weight.double_value(&[]));
            drop(swapped);
            assert_eq!(weight.double_value(&[]), update as f64);
        }
        for (update, expected) in [
            (9, 0.0),
            (10, 10.0),
            (109, 100.0),
            (110, 102.021_797),
            (120, 104.383_728),
            (200, 128.952_103),
        ] {
            assert!((seen[update] - expected).abs() < 1e-4, "{update}: {}", seen[update]);
        }
    }
}
