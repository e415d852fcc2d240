//! Declares every parameter once. The form, flags, validation, OpenAPI and the reference derive
//! from the groups here.
//!
//! Beside JSON Schema's own keywords, a declaration may carry the `x-` keys that [`Field`] reads.

/// Declares one group of the form: `name: Type = default`.
macro_rules! group {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty = $default:expr,)* }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

/// Declares the values that a parameter can take.
macro_rules! choice {
    ($name:ident { $($variant:ident = $text:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

pub mod annealing;

mod changes;
pub mod columns;
mod data;
mod data_paths;
mod defaults;
mod device;
mod distillation;
mod ema;
mod evaluation;
mod export_format;
mod field;
mod gguf_type;
mod grpo;
pub mod import;
mod job;
mod logging;
mod metadata;
pub mod model_names;
mod objective;
pub mod precision;
mod qat;
mod quantization;
mod rental;
mod request;
mod reward;
mod slb;
mod switches;
pub mod task_columns;
mod tasks;
mod tokenizer;
mod training;
mod tuning;
mod weight_formats;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::msg;
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;

pub use data::{Augment, Data, ReaderVersion, Split, Truncation};
pub use data_paths::{DataPaths, DataSource, last_component};
pub use defaults::defaults_for;
pub use device::{Device, DeviceChoice, MixedPrecision, Sharding};
pub use distillation::Distillation;
pub use ema::Ema;
pub use evaluation::{Evaluation, ReplyMetric};
pub use export_format::ExportFormat;
pub use field::{Field, FieldKind, parse_number, plain};
pub use gguf_type::GgufType;
pub use grpo::{Grpo, GrpoLoss};
pub use job::{Backend, Job, MLP, TREES};
pub use logging::Logging;
pub use metadata::JobMetadata;
pub use objective::Objective;
pub use qat::Qat;
pub use quantization::{ComputeDtype, QuantFormat, QuantMethod, QuantType, Quantization};
pub use rental::{Machine, Provider, Rental};
pub use request::{Request, named, unknown_parameter};
pub use reward::{Reward, RewardList};
pub use slb::{Recipe, Slb};
pub use switches::SWITCHES;
pub use tasks::{Backbone, Modality, RowKind, Task, TaskSpec};
pub use tokenizer::Tokenizer;
pub use training::{OptimizerKind, PreferenceLoss, Recompute, Scheduler, Trainer, Training};
pub use tuning::{Tuner, Tuning};
pub use weight_formats::{Ladder, WeightFormat};

/// Holds parameters by their flat names.
pub type Values = Map<String, Value>;

macro_rules! params {
    ($($group:ident: $kind:ty,)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Params {
            $(#[serde(flatten)] pub $group: $kind,)*
        }

        /// The names of the groups, in the form's order.
        pub const GROUPS: &[&str] = &[$(stringify!($group)),*];

        /// Returns every parameter, in the form's order.
        pub fn fields() -> &'static [Field] {
            static FIELDS: std::sync::LazyLock<Vec<Field>> =
                std::sync::LazyLock::new(|| [$(Field::of_group::<$kind>(stringify!($group))),*].concat());
            &FIELDS
        }
    };
}

params! {
    job: Job,
    quantization: Quantization,
    qat: Qat,
    slb: Slb,
    data: Data,
    tuning: Tuning,
    training: Training,
    grpo: Grpo,
    distillation: Distillation,
    device: Device,
    ema: Ema,
    evaluation: Evaluation,
    logging: Logging,
    tokenizer: Tokenizer,
}

/// Returns the parameter with this name or alias.
pub fn field(name: &str) -> Option<&'static Field> {
    fields().iter().find(|field| field.names().any(|known| known == name))
}

/// Returns the parameter or the metadata field with this name.
pub fn form_field(name: &str) -> Option<&'static Field> {
    field(name).or_else(|| JobMetadata::fields().iter().find(|field| field.name == name))
}

/// Words a parameter with its value, as in `quant_bits = 8`.
pub fn setting(name: &str, value: &Value) -> Message {
    msg!("setting", name = name, value = plain(value))
}

/// Returns the entries of a comma-separated parameter.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '，', '、', ' ', '\u{3000}']).filter(|entry| !entry.is_empty())
}

/// Returns whether an entry of a module list, such as `q_proj`, names the linear layer at `path`,
/// by PEFT's rule.
pub fn names_module(entry: &str, path: &str) -> bool {
    entry == "all-linear"
        || path.strip_suffix(entry).is_some_and(|before| before.is_empty() || before.ends_with('.'))
}

/// Returns whether an entry names the layer at `path` or a module that contains it, such as
/// `model.layers.0`. That is transformers' rule for modules to skip.
pub fn covers_module(entry: &str, path: &str) -> bool {
    names_module(entry, path) || path.strip_prefix(entry).is_some_and(|rest| rest.starts_with('.'))
}

impl Params {
    pub fn values(&self) -> Values {
        match serde_json::to_value(self) {
            Ok(Value::Object(values)) => values,
            _ => unreachable!("parameters are a flat object"),
        }
    }

    /// Returns the fewest values that make this job again.
    pub fn chosen(&self) -> Values {
        let (values, defaults) = (self.values(), defaults_for(self));
        let is_chosen = |field: &&Field| {
            let usual = defaults.get(&field.name).unwrap_or(&field.default);
            // Without a width of its own, a job takes that of the run that it starts from.
            field.name == "task"
                || (field.name == "quant_bits" && self.tuning.init_from.is_some())
                || (field.applies(&values) && plain(&values[&field.name]) != plain(usual))
        };
        fields()
            .iter()
            .filter(is_chosen)
            .map(|field| (field.name.clone(), values[&field.name].clone()))
            .collect()
    }

    /// Returns the batch size of one process.
    pub fn batch_size(&self) -> usize {
        self.for_each_process(self.training.train_batch_size)
    }

    pub fn valid_batch_size(&self) -> usize {
        self.for_each_process(
            self.evaluation.valid_batch_size.unwrap_or(self.training.train_batch_size),
        )
    }

    fn for_each_process(&self, batch_size: u32) -> usize {
        batch_size.div_ceil(if self.device.split_batches { self.device.num_processes } else { 1 })
            as usize
    }

    /// Returns the rows of one optimizer step, summed over all processes.
    pub fn rows_per_step(&self, train_rows: usize) -> usize {
        let batches =
            self.device.num_processes as usize * self.training.gradient_accumulate_step as usize;
        if self.job.grows_trees() { train_rows.max(1) } else { self.batch_size() * batches }
    }

    /// Refuses a job that cannot be divided among its processes.
    pub fn check_processes(&self) -> Result<(), FieldError> {
        let (count, batch) = (self.device.num_processes, self.training.train_batch_size);
        if count > 1 && self.job.grows_trees() {
            return Err(msg!("processes-not-for-trees")).at("model");
        }
        if self.device.split_batches && !batch.is_multiple_of(count) {
            let nearest = batch.next_multiple_of(count);
            return Err(msg!(
                "processes-cannot-split",
                batch = batch,
                count = count,
                nearest = nearest
            ))
            .at("train_batch_size");
        }
        Ok(())
    }

    pub fn steps_per_epoch(&self, train_rows: usize) -> u64 {
        let per_step = self.rows_per_step(train_rows);
        let batches =
            if self.data.drop_last { train_rows / per_step } else { train_rows.div_ceil(per_step) };
        batches as u64 * self.steps_per_batch()
    }

    /// Whether the job's result is a LoRA adapter. `qat` and `slb` merge theirs into the result.
    pub fn leaves_adapter(&self) -> bool {
        self.tuning.tuner == Tuner::Lora && !self.trains_shipped_weights()
    }

    /// `max_steps` replaces `epochs`, as it does in transformers.
    pub fn total_steps(&self, train_rows: usize) -> u64 {
        // Without the margin, 1.1 epochs of 10 steps would round up to 12.
        let by_epochs = (self.steps_per_epoch(train_rows) as f64 * self.training.epochs - 1e-9)
            .ceil()
            .max(1.0) as u64;
        self.training
            .max_steps
            .map_or(by_epochs.saturating_sub(self.earlier_steps(train_rows)), u64::from)
    }

    /// Returns the steps that `has_trained_epoch` stands for. The schedules count them; this run
    /// does not take them.
    pub fn earlier_steps(&self, train_rows: usize) -> u64 {
        let epochs =
            if self.trains_whole_model_with_slb() { self.slb.has_trained_epoch } else { 0 };
        self.steps_per_epoch(train_rows) * u64::from(epochs)
    }

    /// Returns whether the parameters ask for validation rows. The data may have a validation split
    /// anyway.
    pub fn asks_for_validation(&self) -> bool {
        self.data.valid_path.is_some()
            || self.data.valid_split.is_some()
            || self.data.valid_ratio > 0.0
    }

    /// Refuses a number of rows that these settings cannot train on.
    pub fn check_rows(&self, train_rows: usize, has_validation: bool) -> Result<(), FieldError> {
        if self.steps_per_epoch(train_rows) == 0 {
            let batch = self.rows_per_step(train_rows);
            return Err(msg!("data-drop-last-leaves-none", rows = train_rows, batch = batch))
                .at("drop_last");
        }
        if self.training.early_stopping_patience.is_some() && !has_validation {
            return Err(msg!("early-stopping-needs-validation")).at("early_stopping_patience");
        }
        Ok(())
    }

    /// Returns the seed that chooses which rows are held out or sampled.
    pub fn split_seed(&self) -> u32 {
        self.data.split_seed.unwrap_or(self.job.seed)
    }

    /// Returns how many of these rows are held out for validation. One is always left to train on.
    pub fn held_out(&self, rows: usize) -> usize {
        // Without the margin, 0.07 of 100 rows would round up to 8.
        let share = (rows as f64 * self.data.valid_ratio - 1e-9).ceil() as usize;
        share.min(self.evaluation.total_samples as usize).min(rows - 1)
    }

    /// Returns the split that the final evaluation scores, and its rows.
    pub fn scored<'a, Row>(
        &self,
        train: &'a [Row],
        valid: Option<&'a [Row]>,
        test: Option<&'a [Row]>,
    ) -> (Split, Vec<&'a Row>) {
        let (split, parts) = match self.data.split {
            Split::Train => (Split::Train, vec![Some(train)]),
            Split::Test if test.is_some() => (Split::Test, vec![test]),
            Split::Test | Split::Val => (Split::Val, vec![valid]),
            Split::All => (Split::All, vec![test, valid, Some(train)]),
        };
        (
            split,
            parts
                .into_iter()
                .flatten()
                .flatten()
                .take(self.evaluation.total_samples as usize)
                .collect(),
        )
    }
}
