//! Estimates whether a job fits its device, and finds the least harmful change that makes it fit.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::data::tabular::Schema;
use crate::data::text::Lengths;
use crate::model::TextConfig;
use crate::model::low_bit::Layout;
use crate::model::vision::{Network, Preprocessing};
use crate::params::{
    Backend, DeviceChoice, Objective, Params, QuantMethod, Recompute, Tuner, Tuning, Values,
};
use crate::plan::frozen::FrozenModel;
use crate::plan::memory::{DeviceBudget, ImagePlan, TextPlan, table_peak};

/// No shorter `max_length` is suggested, since little could be learnt from such rows.
const MIN_SUGGESTED_LENGTH: u32 = 128;
const MIN_SUGGESTED_RANK: u32 = 8;

/// Holds what a job's memory and time depend on, besides its parameters.
pub enum Workload {
    Text { config: Box<TextConfig>, frozen: Vec<FrozenModel>, lengths: Lengths },
    Images { network: Network, preprocessing: Preprocessing, count: usize },
    Table { schema: Schema, rows: usize },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Estimate {
    pub peak_bytes: u64,
    /// On a GPU, this leaves out the memory that other programs hold.
    pub device_bytes: u64,
    fits: bool,
    /// This counts the tokens, images or rows of all steps.
    pub work: f64,
    /// A job that trains the weights that it ships exports a model of this size.
    pub file_bytes: Option<u64>,
    /// This counts a text model's parameters, without those of its vision encoder or a task's head.
    pub parameters: Option<u64>,
    /// This counts the steps of all stages.
    pub steps: u64,
    /// If the job does not fit, this holds the changes that make it fit, and the peak with them.
    pub remedy: Option<(Values, u64)>,
}

impl Estimate {
    pub fn new(
        workload: &Workload,
        params: &Params,
        budget: DeviceBudget,
        train_rows: usize,
    ) -> Estimate {
        let peak_bytes = workload.peak(params, budget);
        let rows_per_epoch = train_rows
            .min(params.steps_per_epoch(train_rows) as usize * params.rows_per_step(train_rows));
        let per_row = match workload {
            // The replies' length is not known in advance, so this is the most that GRPO can take.
            Workload::Text { lengths, .. } if params.job.task.samples_replies() => {
                let length = lengths.mean + f64::from(params.evaluation.max_new_tokens);
                length * (u64::from(params.grpo.num_generations) * params.steps_per_batch()) as f64
            }
            Workload::Text { lengths, .. } => lengths.mean,
            Workload::Images { .. } | Workload::Table { .. } => 1.0,
        };
        let mut steps = params.tuning_steps(train_rows);
        let mut file_bytes = None;
        if let (Workload::Text { config, .. }, true) = (workload, params.trains_shipped_weights()) {
            let rows = params.scale_training_rows(train_rows, per_row);
            steps += params.for_scale_training(rows).total_steps(rows);
            let layout = Layout::of_job(params, config).and_then(Result::ok);
            file_bytes = layout.map(|layout| layout.file_bytes());
        }
        let epochs = steps as f64 / params.steps_per_epoch(train_rows) as f64;
        let fits = budget.holds(peak_bytes);
        let remedy = (!fits).then(|| workload.remedy(params, budget)).flatten();
        Estimate {
            peak_bytes,
            device_bytes: budget.bytes,
            fits,
            work: epochs * rows_per_epoch as f64 * per_row,
            file_bytes,
            parameters: match workload {
                Workload::Text { config, .. } => Some(config.parameter_count()),
                Workload::Images { .. } | Workload::Table { .. } => None,
            },
            steps,
            remedy,
        }
    }

    pub fn fits(&self) -> bool {
        self.fits
    }
}

fn changed(params: &Params, changes: &[Value]) -> Params {
    let mut values = params.values();
    values.extend(
        changes
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    serde_json::from_value(values.into()).expect("each change is valid")
}

fn can_be_sharded(params: &Params) -> bool {
    params.job.task.is_language_model() && !params.quantization.is_slb()
}

fn halvings(start: u32, least: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(start / 2), |size| Some(size / 2))
        .take_while(move |&size| size >= least)
}

impl Workload {
    pub(super) fn peak(&self, params: &Params, budget: DeviceBudget) -> u64 {
        match self {
            Workload::Text { config, frozen, lengths } => {
                TextPlan::new(config, frozen, params, budget, lengths).peak_bytes
            }
            Workload::Images { network, preprocessing, count } => {
                ImagePlan::new(network, *preprocessing, params, budget, *count).peak_bytes
            }
            Workload::Table { schema, rows } => table_peak(schema, params, budget, *rows),
        }
    }

    /// Lists the changes that save memory and leave the result as it is, apart from rounding.
    fn exact_savings(&self, params: &Params) -> Vec<Value> {
        let step_rows = params.training.train_batch_size as usize
            * params.training.gradient_accumulate_step as usize;
        let processes = if params.device.split_batches { params.device.num_processes } else { 1 };
        // An embedding model takes its negatives from the other rows of its batch.
        let least = if params.job.task.spec().objective == Objective::Embedding { 8 } else { 1 };
        let with_batch_size = |per_process: u32| {
            let batch = per_process * processes;
            let accumulation = step_rows.div_ceil(batch as usize).min(65_536);
            json!({"train_batch_size": batch, "gradient_accumulate_step": accumulation})
        };
        let smaller_batches = halvings(params.batch_size() as u32, least).map(with_batch_size);
        let (choice, is_text) =
            (params.training.gradient_checkpointing, matches!(self, Workload::Text { .. }));
        let mut savings = Vec::from_iter(
            (is_text && choice == Recompute::Off).then(|| json!({"gradient_checkpointing": "on"})),
        );
        savings.extend(smaller_batches);
        let may_offload = is_text && [Recompute::Off, Recompute::On].contains(&choice);
        savings.extend(may_offload.then(|| json!({"gradient_checkpointing": "offload"})));
        savings.extend(can_be_sharded(params).then(|| json!({"sharding": "full"})));
        savings
    }

    /// Lists the changes that save memory and alter the result, from the least harmful to the most.
    fn lossy_savings(&self, params: &Params) -> Vec<Value> {
        // An adapter that the job continues has a rank of its own.
        let tuning = &params.tuning;
        let may_change_rank = tuning.tuner == Tuner::Lora && tuning.init_from.is_none();
        // The adapter keeps its scale, which is alpha over the rank.
        let with_rank = |rank: u32| {
            let alpha = tuning.lora_alpha * f64::from(rank) / f64::from(tuning.lora_rank);
            json!({"lora_rank": rank, "lora_alpha": alpha})
        };
        let lower_ranks =
            halvings(tuning.lora_rank, MIN_SUGGESTED_RANK).filter(|_| may_change_rank);
        let (unusual, usual): (Vec<_>, Vec<_>) =
            lower_ranks.partition(|&rank| rank >= Tuning::default().lora_rank);
        let [unusual, usual] = [unusual, usual].map(|ranks| ranks.into_iter().map(with_rank));
        let Workload::Text { config, .. } = self else { return unusual.chain(usual).collect() };
        let mut savings = vec![json!({"optimizer": "adamw-8bit"})];
        savings.extend(unusual);
        savings.extend((params.tuning.tuner == Tuner::Full).then(|| json!({"tuner": "lora"})));
        let bits = params.quantization.quant_bits;
        // Another method would not give the file that this one was chosen for.
        let may_change_format =
            config.stored_quantization.is_none() && !params.trains_shipped_weights();
        let is_open = |fewer: &u8| may_change_format && (bits == 0 || *fewer < bits);
        let method = QuantMethod::Bnb;
        let quantized =
            |bits: u8| json!({"tuner": "lora", "quant_bits": bits, "quant_method": method});
        savings.extend([8, 4].into_iter().filter(is_open).map(quantized));
        savings.extend(
            halvings(params.data.max_length, MIN_SUGGESTED_LENGTH)
                .map(|length| json!({"max_length": length})),
        );
        savings.extend(usual);
        savings
    }

    /// Lists the job as it would be when sharded over each larger number of this machine's GPUs. Its steps
    /// keep their rows.
    fn on_more_gpus(&self, params: &Params, budget: DeviceBudget) -> Vec<Params> {
        if params.job.backend != Backend::Local || !can_be_sharded(params) {
            return Vec::new();
        }
        let first = match params.device.choice() {
            Some(DeviceChoice::Cuda(index)) => index,
            _ => 0,
        };
        let rows = params.rows_per_step(usize::MAX);
        let spread = |count: usize| {
            let own = rows / count;
            let batch = (1..=params.batch_size())
                .rev()
                .find(|&batch| own.is_multiple_of(batch))
                .unwrap_or(1);
            let change = json!({
                "num_processes": count, "sharding": "full", "split_batches": false,
                "train_batch_size": batch, "gradient_accumulate_step": own / batch,
            });
            changed(params, &[change])
        };
        let counts =
            params.device.num_processes as usize + 1..=budget.gpu_count.saturating_sub(first);
        counts.filter(|&count| rows.is_multiple_of(count)).map(spread).collect()
    }

    /// Takes savings until the job fits, then gives back those that it fits without.
    fn fitted(
        &self,
        params: &Params,
        mut savings: Vec<Value>,
        budget: DeviceBudget,
    ) -> Option<Params> {
        let fits = |changes: &[Value]| budget.holds(self.peak(&changed(params, changes), budget));
        if !fits(&savings) {
            return None;
        }
        savings.truncate((0..=savings.len()).find(|&count| fits(&savings[..count]))?);
        for at in (0..savings.len()).rev() {
            let without = [&savings[..at], &savings[at + 1..]].concat();
            if fits(&without) {
                savings = without;
            }
        }
        Some(changed(params, &savings))
    }

    /// Prefers more GPUs to a change that alters the result, and otherwise the fewest GPUs.
    fn remedy(&self, params: &Params, budget: DeviceBudget) -> Option<(Values, u64)> {
        let more = self.on_more_gpus(params, budget);
        let placements = || std::iter::once(params).chain(&more);
        let lossy = self.lossy_savings(params);
        let after = (0..=lossy.len()).find_map(|count| {
            placements().find_map(|own| {
                self.fitted(own, [&self.exact_savings(own), &lossy[..count]].concat(), budget)
            })
        })?;
        let before = params.values();
        let changes =
            after.values().into_iter().filter(|(name, value)| before[name] != *value).collect();
        Some((changes, self.peak(&after, budget)))
    }
}
