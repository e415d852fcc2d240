//! Looks up the columns that the tasks read, in the table of tasks.

use serde_json::Value;

use super::columns::{CHATS, Layout, Slot, fold};
use super::{Objective, Params, Task, Trainer};

pub fn layouts(task: Task) -> impl Iterator<Item = &'static Layout> {
    task.spec().layouts.iter()
}

/// Returns every task's layouts in the order in which they are tried on a file whose task is not
/// given.
pub fn layouts_to_guess() -> Vec<(Task, &'static Layout)> {
    let mut all = Vec::from_iter(
        Task::ALL.iter().flat_map(|&task| layouts(task).map(move |layout| (task, layout))),
    );
    all.sort_by_key(|(_, layout)| layout.guess_order);
    all
}

/// Returns the values of `trainer` that select among a task's layouts.
pub fn trainers(task: Task) -> Vec<Trainer> {
    let mut trainers = Vec::from_iter(layouts(task).filter_map(|layout| layout.trainer));
    trainers.dedup();
    trainers
}

/// Whether a task's objective depends on the layout of its data.
pub fn has_several_objectives(task: Task) -> bool {
    layouts(task).any(|layout| layout.objective.is_some())
}

impl Params {
    /// Returns the job's objective. Where that depends on the data, `trainer` must be settled first.
    pub fn objective(&self) -> Objective {
        let selected =
            layouts(self.job.task).find(|layout| layout.trainer == self.training.trainer);
        selected.and_then(|layout| layout.objective).unwrap_or(self.job.task.spec().objective)
    }
}

/// Returns the parameters that name a task's columns.
pub fn column_params(task: Task) -> Vec<&'static str> {
    let mut seen = std::collections::HashSet::new();
    layouts(task)
        .flat_map(|layout| layout.slots)
        .map(|slot| slot.param)
        .filter(|param| seen.insert(*param))
        .collect()
}

/// Builds a column parameter's `x-when`, which lists the tasks that read the column.
pub fn when_read(param: &str) -> Value {
    Task::when(|task| column_params(task).contains(&param))
}

pub fn is_known_column(name: &str) -> bool {
    let name = fold(name);
    let slots = Task::ALL.iter().flat_map(|&task| layouts(task)).flat_map(|layout| layout.slots);
    slots.flat_map(Slot::names).chain(CHATS.split(' ')).any(|known| known == name)
}
