//! SLB's temperature schedule, which says how sharply each weight prefers its nearest level at each
//! step. The form plots what the trainer runs.
//!
//! Until `end`, `temperature = t_start_val · factor^max(epoch − start, 0)`. After that the weights
//! are hard.

use crate::msg;
use crate::params::{Params, Recipe};
use crate::util::error::Diagnostics;

/// The `tuned` recipe ends at this temperature when no `t_factor` is given.
const FINAL_TEMPERATURE: f64 = 100.0;
/// A last soft temperature below this leaves the weights far from their levels.
const ANNEALED: f64 = 10.0;
/// This cap is long past any effect, and short of overflowing f32.
const MAX_TEMPERATURE: f64 = 1e20;
const MAX_ACTIVATION_DELAY: u64 = 900;

#[derive(Clone, Copy, Debug)]
pub struct Annealing {
    recipe: Recipe,
    first_temperature: f64,
    /// The temperature is multiplied by this in each epoch.
    factor: f64,
    /// The temperature starts to move at the epoch `start`, and the weights turn hard at `end`.
    start: f64,
    end: f64,
    steps_per_epoch: u64,
    earlier_steps: u64,
    /// This run has this many steps, not counting those of `has_trained_epoch`.
    pub steps: u64,
    /// Activations are quantized from this step on.
    pub activation_delay: u64,
}

impl Annealing {
    /// A language model anneals while its scales train, so its `train_rows` are that stage's.
    pub fn new(params: &Params, train_rows: usize) -> Annealing {
        let last_stage =
            params.trains_shipped_weights().then(|| params.for_scale_training(train_rows));
        let params = last_stage.as_ref().unwrap_or(params);
        let slb = &params.slb;
        let steps = params.total_steps(train_rows);
        let earlier_steps = params.earlier_steps(train_rows);
        let steps_per_epoch = params.steps_per_epoch(train_rows).max(1);
        let epochs = (steps + earlier_steps) as f64 / steps_per_epoch as f64;
        let [start, end] = [slb.t_start_time, slb.t_end_time].map(|share| match slb.slb_recipe {
            // Without the margin, 0.29 of 100 epochs would be 28.
            Recipe::Classic => (epochs.ceil() * share + 1e-9).floor(),
            Recipe::Tuned => epochs * share,
        });
        let to_final =
            (FINAL_TEMPERATURE / slb.t_start_val).max(1.0).powf(1.0 / (end - start).max(0.01));
        let delay = slb
            .act_quant_delay
            .map_or(MAX_ACTIVATION_DELAY.min((steps + earlier_steps) / 2), u64::from);
        Annealing {
            recipe: slb.slb_recipe,
            first_temperature: slb.t_start_val,
            factor: slb.t_factor.unwrap_or(to_final),
            start,
            end,
            steps_per_epoch,
            earlier_steps,
            steps,
            activation_delay: delay.saturating_sub(earlier_steps),
        }
    }

    /// Returns the epochs done before `step`, `has_trained_epoch` included. Steps count from 0.
    pub fn epoch(&self, step: u64) -> f64 {
        (step + self.earlier_steps) as f64 / self.steps_per_epoch as f64
    }

    /// Returns `None` once the weights are hard.
    pub fn temperature(&self, step: u64) -> Option<f64> {
        let time = match self.recipe {
            // The reference moves once an epoch, and counts them from 1.
            Recipe::Classic => self.epoch(step).floor() + 1.0,
            Recipe::Tuned => self.epoch(step),
        };
        (time < self.end).then(|| {
            (self.first_temperature * self.factor.powf((time - self.start).max(0.0)))
                .min(MAX_TEMPERATURE)
        })
    }

    /// Returns the first step with hard weights, or `steps` if there is none.
    pub fn first_hard_step(&self) -> u64 {
        let mut soft = 0;
        let mut hard = self.steps;
        while soft < hard {
            let middle = soft.midpoint(hard);
            if self.temperature(middle).is_some() { soft = middle + 1 } else { hard = middle }
        }
        hard
    }

    /// Reports a schedule that cannot do its work.
    pub fn check(&self, params: &Params, diagnostics: &mut Diagnostics) {
        let from_scratch = crate::params::model_names::is_built_in(&params.job.model)
            && params.tuning.init_from.is_none();
        match self
            .first_hard_step()
            .checked_sub(1)
            .and_then(|last_soft| self.temperature(last_soft))
        {
            None if from_scratch => diagnostics.error("t_end_time", msg!("slb-never-soft")),
            None => diagnostics.warn("t_end_time", msg!("slb-only-rounds")),
            Some(_) if self.factor < 1.0 => diagnostics.warn("t_factor", msg!("slb-cooling")),
            Some(last) if last < ANNEALED => {
                let rises =
                    self.end - self.start - f64::from(u8::from(self.recipe == Recipe::Classic));
                let last = format!("{last:.2}");
                if rises > 0.0 && params.slb.t_factor.is_some() {
                    let factor = format!(
                        "{:.2}",
                        (3.0 * ANNEALED / self.first_temperature).powf(1.0 / rises)
                    );
                    diagnostics
                        .warn("t_factor", msg!("slb-too-cool", last = last, factor = factor));
                } else {
                    diagnostics.warn("t_end_time", msg!("slb-no-time", last = last));
                }
            }
            Some(_) => {}
        }
        if from_scratch && self.earlier_steps > 0 {
            diagnostics.warn("has_trained_epoch", msg!("slb-nothing-trained"));
        }
        if params.trains_whole_model_with_slb()
            && params.slb.enable_act_quant
            && self.activation_delay >= self.steps
        {
            diagnostics.warn("act_quant_delay", msg!("slb-delay-outlasts", steps = self.steps));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::params::{Request, Values};

    /// These rows make ten steps an epoch.
    const ROWS: usize = 1000;

    fn resolve(settings: Value) -> (Params, Diagnostics) {
        let job = json!({
            "task": "image-classification", "model": "resnet20", "data_path": "d",
            "quant_bits": 1, "quant_method": "slb",
            "slb_recipe": "classic",
        });
        let [job, settings] =
            [job, settings].map(|values| serde_json::from_value::<Values>(values).unwrap());
        Request::new(job).with(settings).resolve()
    }

    fn annealing(settings: Value) -> Annealing {
        Annealing::new(&resolve(settings).0, ROWS)
    }

    #[track_caller]
    fn assert_table(settings: Value, table: &[(u64, f64)], first_hard_epoch: u64) {
        let annealing = annealing(settings);
        for (&(epoch, expected), step_of_epoch) in table.iter().flat_map(|row| [(row, 0), (row, 9)])
        {
            let found = annealing.temperature((epoch - 1) * 10 + step_of_epoch).unwrap();
            assert!((found / expected - 1.0).abs() < 1e-5, "epoch {epoch}: {found}");
        }
        assert_eq!(annealing.first_hard_step(), (first_hard_epoch - 1) * 10);
        assert_eq!(annealing.temperature(annealing.steps - 1), None);
    }

    #[test]
    fn classic_follows_the_references_tables() {
        let hundred = [
            (1, 1.0),
            (20, 1.0),
            (21, 1.2),
            (22, 1.44),
            (25, 2.48832),
            (30, 6.19174),
            (40, 38.3376),
            (50, 237.376),
            (59, 1224.81),
        ];
        assert_table(json!({"epochs": 100}), &hundred, 60);
        assert_table(
            json!({"epochs": 10}),
            &[(1, 1.0), (2, 1.0), (3, 1.2), (4, 1.44), (5, 1.728)],
            6,
        );
        assert_table(
            json!({"epochs": 10, "t_factor": 3.2}),
            &[(2, 1.0), (3, 3.2), (4, 10.24), (5, 32.768)],
            6,
        );
        assert_table(json!({"epochs": 100, "t_start_time": 0.29}), &[(29, 1.0), (30, 1.2)], 60);
        assert_table(json!({"epochs": 10, "has_trained_epoch": 3}), &[(1, 1.44), (2, 1.728)], 3);
    }

    #[test]
    fn tuned_rises_at_every_step_to_the_same_end_in_a_run_of_any_length() {
        for epochs in [3, 10, 500] {
            let annealing = annealing(json!({"slb_recipe": "tuned", "epochs": epochs}));
            let rising = (epochs..annealing.first_hard_step())
                .map(|step| annealing.temperature(step).unwrap());
            let temperatures: Vec<f64> = rising.collect();
            assert!(
                temperatures.is_sorted_by(|a, b| a < b) && (temperatures[0] - 1.0).abs() < 1e-9
            );
            assert!(
                (0.8..=1.001).contains(&(temperatures.last().unwrap() / FINAL_TEMPERATURE)),
                "{epochs}"
            );
        }
    }

    #[test]
    fn each_rule_names_its_field() {
        let outcome = |settings: Value| {
            let (params, mut diagnostics) = resolve(settings);
            if diagnostics.errors.is_empty() {
                Annealing::new(&params, ROWS).check(&params, &mut diagnostics);
            }
            let named = |kind: &str, fault: &crate::util::error::FieldError| {
                format!("{kind} {} {}", fault.field, fault.message.key)
            };
            let errors = diagnostics.errors.iter().map(|fault| named("error", fault));
            errors
                .chain(diagnostics.warnings.iter().map(|fault| named("warning", fault)))
                .next()
                .unwrap_or_default()
        };
        for (settings, expected) in [
            (json!({"t_factor": 3.2}), ""),
            (json!({"slb_recipe": "tuned", "epochs": 3, "enable_act_quant": true}), ""),
            (json!({"t_factor": 3.2, "quant_dtype": ["int8", "int1"]}), ""),
            (json!({"t_start_val": 0}), "error t_start_val value-out-of-range"),
            (json!({"t_factor": 0}), "error t_factor value-out-of-range"),
            (json!({"t_start_time": -0.1}), "error t_start_time value-out-of-range"),
            (json!({"t_end_time": 1.1}), "error t_end_time value-out-of-range"),
            (json!({"t_start_time": 0.7}), "error t_end_time slb-ends-before-start"),
            (json!({"has_trained_epoch": -1}), "error has_trained_epoch value-out-of-range"),
            (json!({"has_trained_epoch": 10}), "error has_trained_epoch slb-no-epoch-left"),
            (json!({"quant_bits": 3}), "error quant_bits quant-pair"),
            (json!({"act_quant_bits": 4}), "error act_quant_bits value-not-a-choice"),
            (json!({"quant_dtype": ["int1", "int8"]}), "error quant_dtype slb-bad-dtype"),
            (json!({"quant_dtype": ["int8", "int2"]}), "error quant_dtype slb-dtype-contradicts"),
            (json!({"task": "llm-dpo"}), "error quant_method slb-needs-other-task"),
            (json!({"tuner": "lora"}), "error tuner slb-needs-full"),
            (json!({"epochs": 3}), "error t_end_time slb-never-soft"),
            (json!({"epochs": 3, "init_from": "run"}), "warning t_end_time slb-only-rounds"),
            (json!({}), "warning t_factor slb-too-cool"),
            (json!({"t_factor": 0.9}), "warning t_factor slb-cooling"),
            (json!({"t_end_time": 0.3}), "warning t_end_time slb-no-time"),
            (
                json!({"t_factor": 3.2, "has_trained_epoch": 1}),
                "warning has_trained_epoch slb-nothing-trained",
            ),
            (
                json!({"t_factor": 3.2, "enable_act_quant": true}),
                "warning act_quant_delay slb-delay-outlasts",
            ),
        ] {
            assert_eq!(outcome(settings.clone()), expected, "{settings}");
        }
    }
}
