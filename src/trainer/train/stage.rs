//! The place of one pass of the training loop in a run that has several, as a `qat` run does.
//!
//! A stage counts its own steps from 0. Events and checkpoints carry the run's step, which goes on
//! counting from one stage to the next.

use super::Trainer;
use crate::tasks::Task;

#[derive(Clone, Copy)]
pub struct Stage {
    /// The steps that the stages before this one are planned to take.
    pub earlier_steps: u64,
    /// The same in epochs, whose length can differ from this stage's.
    pub earlier_epochs: f64,
    pub steps: u64,
    /// The steps that the stages after this one are planned to take.
    pub later_steps: u64,
    /// Whether the model is evaluated and sampled before the stage's first step.
    pub is_first: bool,
    /// Whether this process begins the run, or resumes it, in this stage.
    pub is_entry: bool,
}

impl Stage {
    /// Returns the stage of a run that has no other.
    pub fn only(steps: u64) -> Stage {
        Stage {
            earlier_steps: 0,
            earlier_epochs: 0.0,
            steps,
            later_steps: 0,
            is_first: true,
            is_entry: true,
        }
    }

    pub(super) fn run_steps(self) -> u64 {
        self.earlier_steps + self.steps + self.later_steps
    }
}

impl<T: Task> Trainer<'_, T> {
    /// Converts a step of this stage to a step of the run.
    pub(super) fn run_step(&self, step: u64) -> u64 {
        self.stage.earlier_steps + step
    }

    /// Returns the run's steps at which this stage has a checkpoint, newest first.
    pub(super) fn checkpoint_steps(&self) -> Vec<u64> {
        let Stage { earlier_steps, steps, later_steps, .. } = self.stage;
        let mut found = self.setup.reporter.folder.checkpoint_steps();
        found.retain(|&step| {
            step > earlier_steps && (later_steps == 0 || step <= earlier_steps + steps)
        });
        found
    }
}
