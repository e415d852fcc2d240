//! The parameters that say what a job is: its task, its model and where it runs.

use super::Task;

choice!(Backend { Local = "local", Slurm = "slurm" });

/// The two models of `tabular`.
pub const TREES: &str = "gbdt";
pub const MLP: &str = "mlp";

group! {
    Job {
        #[schemars(length(max = 120), extend("x-may-change-on-resume" = true))]
        name: Option<String> = None,
        task: Task = Task::LlmSft,
        #[schemars(length(max = 4096), extend("x-required" = true, "x-aliases" = ["base_model"]))]
        model: String = String::new(),
        // A resumed run compares the commit that this resolves to.
        #[schemars(length(max = 200), extend("x-may-change-on-resume" = true))]
        model_revision: Option<String> = None,
        seed: u32 = 42,
        #[schemars(extend("x-scripts-only" = true, "x-may-change-on-resume" = true))]
        backend: Backend = Backend::Local,
        #[schemars(length(max = 64), extend("x-scripts-only" = true, "x-may-change-on-resume" = true, "x-when" = {"backend": ["slurm"]}))]
        slurm_profile: Option<String> = None,
    }
}

impl Job {
    /// Then a step is one round of boosting, over all rows.
    pub fn grows_trees(&self) -> bool {
        self.task == Task::Tabular && self.model == TREES
    }
}
