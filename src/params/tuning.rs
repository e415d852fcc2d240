//! The parameters that say which weights train: a LoRA adapter, or the whole model.

use super::{Modality, Params, RowKind, Task, entries, names_module};
use crate::msg;
use crate::util::error::Diagnostics;

choice!(Tuner { Lora = "lora", Full = "full" });

group! {
    Tuning {
        tuner: Tuner = Tuner::Lora,
        #[schemars(
            range(min = 1, max = 1024),
            extend("x-aliases" = ["lora_r"], "x-when" = {"tuner": ["lora"]})
        )]
        lora_rank: u32 = 16,
        #[schemars(extend("exclusiveMinimum" = 0, "x-when" = {"tuner": ["lora"]}))]
        lora_alpha: f64 = 32.0,
        #[schemars(range(min = 0), extend("exclusiveMaximum" = 1, "x-when" = {"tuner": ["lora"]}))]
        lora_dropout: f64 = 0.0,
        #[schemars(length(max = 4096), extend("x-list" = true, "x-when" = {"tuner": ["lora"]}))]
        target_modules: String = "all-linear".to_owned(),
        #[schemars(length(max = 4096), extend("x-list" = true, "x-when" = {
            "tuner": ["lora"],
            "task": Task::when(|task| task.writes_text() && !task.reads_images())["task"],
        }))]
        modules_to_save: Option<String> = None,
        #[schemars(
            length(max = 4096),
            extend("x-when" = Task::when(|task| task.spec().modality != Modality::Table))
        )]
        init_from: Option<String> = None,
        #[schemars(extend("x-when" = {"tuner": ["lora"]}))]
        use_rslora: bool = false,
        #[schemars(extend("x-when" = {"tuner": ["lora"]}))]
        use_dora: bool = false,
        #[schemars(extend("x-when" = Task::when(|task| task.spec().rows == RowKind::ImageChats)))]
        train_vision: bool = false,
    }
}

impl Tuning {
    /// Returns whether the block's linear layer at `path` gets an adapter.
    pub fn adapts(&self, path: &str) -> bool {
        let is_frozen = !self.train_vision && crate::params::model_names::is_in_vision_tower(path);
        self.tuner == Tuner::Lora
            && !is_frozen
            && entries(&self.target_modules).any(|entry| names_module(entry, path))
    }

    pub fn saved_modules(&self) -> impl Iterator<Item = &str> {
        entries(self.modules_to_save.as_deref().unwrap_or_default())
    }

    /// Returns whether the module at `path` is trained whole beside the adapter. As in PEFT, an entry of
    /// `modules_to_save` matches any path that ends with it.
    pub fn saves(&self, path: &str) -> bool {
        self.saved_modules().any(|entry| path.ends_with(entry))
    }

    /// Whether switching the adapter off does not bring back the base.
    pub fn changes_base(&self) -> bool {
        self.tuner == Tuner::Full || self.modules_to_save.is_some()
    }

    /// Whether a language model's output head keeps its pretrained weights.
    pub fn freezes_head(&self) -> bool {
        self.tuner == Tuner::Lora && !self.saves("lm_head")
    }

    pub(super) fn check(&self, job: &Params, diagnostics: &mut Diagnostics) {
        if self.modules_to_save.is_some()
            && self.tuner == Tuner::Lora
            && job.calibrated_format().is_some()
        {
            diagnostics.error("modules_to_save", msg!("saved-modules-calibrated"));
        }
        match (self.tuner, job.trains_whole_model_with_slb()) {
            (Tuner::Lora, true) => diagnostics.error("tuner", msg!("slb-needs-full")),
            (Tuner::Full, false) if job.quantization.quant_bits > 0 => {
                diagnostics.error("tuner", msg!("tuner-full-quantized"))
            }
            _ => {}
        }
    }
}
