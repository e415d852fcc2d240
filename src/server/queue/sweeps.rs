//! Sweeps, which queue one job in several variants: a grid over any parameters, or the ladder of
//! bit widths.

use nibble::model::VisionBaseModel;
use nibble::msg;
use nibble::params::{
    self, Ladder, Modality, Params, QuantMethod, Request, Values, WeightFormat, plain, setting,
};
use nibble::plan::preflight::{CancelCheck, Checked, Estimate};
use nibble::util::error::{Diagnostics, FieldError};
use nibble::util::i18n::{Message, bytes, excerpt};
use nibble::util::stage::{self, Input};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::checkpoints::keep_starting_checkpoint;
use super::{Purpose, Queue, idempotency};
use crate::accounts::Principal;
use crate::checker::{self, Operation};
use crate::error::ServiceError;
use crate::store::{Sweep, SweepId};

pub const MAX_JOBS: usize = 64;
const MAX_VARIANTS_LISTED: usize = 6;

#[derive(Serialize)]
pub enum Variation {
    Ladder,
    /// A grid has a list of values for each parameter's name.
    Grid(Values),
}

/// What to do with a sweep's jobs that are not expected to fit in memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Oversized {
    #[default]
    Refuse,
    Skip,
    /// They are queued with a warning, since the estimate may be wrong.
    Queue,
}

/// Applies `changes` to `base`. A change wins whichever of the parameter's names `base` uses.
fn overlaid(base: &Values, changes: &Values) -> Values {
    let stays =
        |name: &str| params::named(name).is_none_or(|field| !changes.contains_key(&field.name));
    base.clone().into_iter().filter(|(name, _)| stays(name)).chain(changes.clone()).collect()
}

fn resolve(values: &Values) -> Params {
    Request::new(values.clone()).resolve().0
}

fn combinations(grid: &Values) -> Result<Vec<Values>, ServiceError> {
    let mut diagnostics = Diagnostics::default();
    let mut axes = Vec::<(&String, Vec<&Value>)>::new();
    for (typed, values) in grid {
        let mut values = Vec::from_iter(values.as_array().into_iter().flatten().take(MAX_JOBS + 1));
        let mut seen = std::collections::HashSet::new();
        values.retain(|value| seen.insert(plain(value)));
        match params::named(typed) {
            None => diagnostics.error(&excerpt(typed), params::unknown_parameter(typed)),
            Some(_) if values.is_empty() => {
                diagnostics.error("grid", msg!("sweep-needs-list", name = typed))
            }
            Some(field) if axes.iter().any(|(name, _)| **name == field.name) => {
                diagnostics.error("grid", msg!("param-given-twice", name = &field.name))
            }
            Some(field) => axes.push((&field.name, values)),
        }
    }
    if grid.is_empty() {
        diagnostics.error("grid", msg!("sweep-needs-grid"));
    } else if axes.iter().fold(1, |count: usize, (_, values)| count.saturating_mul(values.len()))
        > MAX_JOBS
    {
        diagnostics.error("grid", msg!("sweep-too-large", limit = MAX_JOBS));
    }
    if !diagnostics.errors.is_empty() {
        return Err(ServiceError::Invalid(diagnostics));
    }
    Ok(axes.into_iter().fold(vec![Values::new()], |so_far, (name, values)| {
        let with = |earlier: &Values, value: &Value| {
            earlier.clone().into_iter().chain([(name.clone(), value.clone())]).collect()
        };
        so_far
            .iter()
            .flat_map(|earlier| values.iter().map(move |value| with(earlier, value)))
            .collect()
    }))
}

fn rung(method: Option<QuantMethod>, bits: u8) -> Values {
    Values::from_iter([("quant_bits".into(), json!(bits)), ("quant_method".into(), json!(method))])
}

/// Chooses the method for a variant that changes only the width: none at 0 bits, and HQQ at a width
/// that bitsandbytes lacks.
fn choose_method(job: &Params, changes: &mut Values) {
    let Some(bits) =
        changes.get("quant_bits").and_then(|bits| params::parse_number::<u8>(&plain(bits)))
    else {
        return;
    };
    let method = job.quantization.quant_method.unwrap_or(QuantMethod::Bnb);
    let has_width = WeightFormat::of(method, bits).is_some();
    let other = if bits == 0 { Value::Null } else { json!(QuantMethod::Hqq) };
    if !has_width && (bits == 0 || method == QuantMethod::Bnb) {
        changes.entry("quant_method").or_insert(other);
    }
}

/// Returns the values that all rungs share, and each rung's own. It may read a model's
/// configuration.
fn ladder(mut base: Values, job: &Params) -> (Values, Vec<Values>) {
    let is_convolutional =
        || VisionBaseModel::open(job).is_ok_and(|base| !base.classifier.takes_adapters());
    let is_given = |base: &Values, name: &str| {
        base.keys().any(|typed| params::named(typed).is_some_and(|field| field.name == name))
    };
    // A job that names a method that needs no calibration, or sets its options, is asking about frozen
    // formats.
    let settings = &job.quantization;
    let names_frozen_method = is_given(&base, "quant_method")
        && settings.quant_method.is_some()
        && job.calibrated_format().is_none();
    let suits_qat = job.job.task.is_text_causal()
        && !names_frozen_method
        && !settings.has_frozen_format_options();
    let kind = match job.job.task.spec().modality {
        Modality::Text if suits_qat => Ladder::Shipped,
        Modality::Image if job.quantization.is_slb() || is_convolutional() => Ladder::Searched,
        Modality::Text | Modality::Image => Ladder::Frozen,
        Modality::Table => Ladder::Searched,
    };
    let quantized = WeightFormat::ladder(kind).into_iter().map(|(method, bits)| {
        let mut own = rung(Some(method), bits);
        // A GGUF type has one width, so the other rungs take their default types.
        if settings.quant_gguf_type.is_some_and(|chosen| chosen.quant_bits() != Some(bits)) {
            own.insert("quant_gguf_type".into(), Value::Null);
        }
        own
    });
    let mut rungs = Vec::from_iter(quantized);
    base.retain(|name, _| params::named(name).is_none_or(|field| field.name != "quant_dtype"));
    // A float job would tune the model, which the other rungs would then only compress.
    if job.only_compresses() {
        return (base, rungs);
    }
    // Left to their defaults, these would differ for the float rung.
    let quantized = resolve(&overlaid(&base, &rungs[0])).values();
    rungs.insert(0, rung(None, 0));
    for name in ["tuner", "learning_rate"] {
        if !is_given(&base, name) {
            base.insert(name.into(), quantized[name].clone());
        }
    }
    (base, rungs)
}

/// Chooses a ladder's rungs.
#[derive(Serialize, Deserialize)]
pub struct PlanLadder {
    base: Values,
    job: Params,
}

impl Operation for PlanLadder {
    type Output = (Values, Vec<Values>);

    fn run(self, _: CancelCheck) -> Self::Output {
        let _stage = stage::enter(Input::Model, "model");
        ladder(self.base, &self.job)
    }
}

/// Returns each variant's values. A parameter that has no effect in a variant, but has in another,
/// is left out there.
fn variants(base: &Values, changes: &[Values]) -> Vec<Values> {
    let mut variants = Vec::from_iter(changes.iter().map(|changes| overlaid(base, changes)));
    let resolved = Vec::from_iter(variants.iter().map(|values| resolve(values).values()));
    for (values, own) in variants.iter_mut().zip(&resolved) {
        let is_for_others = |field: &params::Field| {
            !field.applies(own) && resolved.iter().any(|job| field.applies(job))
        };
        values.retain(|name, _| !params::named(name).is_some_and(is_for_others));
    }
    variants
}

fn settings_of(changes: &Values) -> Vec<Message> {
    let given = changes.iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| setting(name, &excerpt(&plain(value)).into())).collect()
}

/// Refuses a sweep, and names each variant that is too large with the memory that it needs.
fn too_large(oversized: &[(&Values, Estimate)], some_fit: bool) -> ServiceError {
    let describe = |(changes, estimate): &(&Values, Estimate)| {
        msg!(
            "sweep-oversized-job",
            settings = settings_of(changes),
            peak = bytes(estimate.peak_bytes)
        )
    };
    let listed = Vec::from_iter(oversized.iter().take(MAX_VARIANTS_LISTED).map(describe));
    let device = bytes(oversized[0].1.device_bytes);
    let jobs = msg!("sweep-oversized", count = oversized.len(), device = device, jobs = listed);
    ServiceError::SweepTooLarge { jobs, some_fit }
}

/// Merges the variants' errors. An error that not every variant has says which one has it.
fn merge_errors(invalid: Vec<(&Values, Vec<FieldError>)>, variants: usize) -> Diagnostics {
    let mut diagnostics = Diagnostics::default();
    for (changes, error) in invalid
        .iter()
        .flat_map(|(changes, errors)| errors.iter().map(move |error| (changes, error)))
    {
        let is_general =
            invalid.iter().filter(|(_, errors)| errors.contains(error)).count() == variants;
        let choices = settings_of(changes);
        let message = error.message.clone();
        diagnostics.error(
            &error.field,
            if is_general {
                message
            } else {
                msg!("sweep-fault-in", choices = choices, reason = message)
            },
        );
    }
    diagnostics
}

impl Queue {
    pub async fn sweep(&self, id: SweepId) -> Result<Sweep, ServiceError> {
        let mut sweep =
            self.store.sweep(id).await?.ok_or(ServiceError::NotFound(msg!("sweep-not-found")))?;
        self.fill_queue_positions(&mut sweep.jobs).await?;
        Ok(sweep)
    }

    /// Queues nothing unless every variant passes its check.
    pub async fn submit_sweep(
        &self,
        base: Values,
        variation: Variation,
        owner: &Principal,
        idempotency_key: Option<String>,
        on_oversized: Oversized,
    ) -> Result<Sweep, ServiceError> {
        let whole = Values::from_iter([
            ("params".into(), json!(base)),
            ("variation".into(), json!(variation)),
        ]);
        let idempotency = idempotency(idempotency_key, owner, &whole);
        let job_for_idempotency_key = async || {
            Ok::<_, ServiceError>(
                self.job_for_idempotency_key(idempotency.as_ref())
                    .await?
                    .and_then(|job| job.sweep_id),
            )
        };
        if let Some(id) = job_for_idempotency_key().await? {
            return self.sweep(id).await;
        }
        let before_check = self.deletions.count();
        let (base, changes) = match &variation {
            Variation::Grid(grid) => {
                let job = resolve(&base);
                let mut changes = combinations(grid)?;
                changes.iter_mut().for_each(|changes| choose_method(&job, changes));
                // The jobs are scored on the same rows, whatever their seeds.
                let varies_seed = changes.iter().any(|changes| changes.contains_key("seed"));
                let shared = (varies_seed && job.data.split_seed.is_none())
                    .then(|| ("split_seed".to_owned(), job.job.seed.into()));
                (overlaid(&base, &Values::from_iter(shared)), changes)
            }
            Variation::Ladder => {
                let job = self.request(base.clone()).resolve().0;
                self.read(owner, Purpose::Submit, PlanLadder { base, job }).await?
            }
        };
        let mut jobs = Vec::new();
        let mut invalid = Vec::new();
        let mut oversized = Vec::new();
        for (values, changes) in variants(&base, &changes).into_iter().zip(&changes) {
            match self.check(values, owner, Purpose::Submit).await {
                Ok(job)
                    if jobs
                        .iter()
                        .any(|(known, _): &(Checked, _)| known.params == job.0.params) => {}
                Ok((checked, _)) if checked.is_too_large() && on_oversized != Oversized::Queue => {
                    oversized.extend(checked.estimate.map(|estimate| (changes, estimate)));
                }
                Ok(job) => jobs.push(job),
                Err(ServiceError::Invalid(diagnostics)) => {
                    let has_hit_limit = diagnostics.errors.iter().any(checker::is_failure);
                    invalid.push((changes, diagnostics.errors));
                    // Each further variant would probably run into the same limit, as slowly.
                    if has_hit_limit {
                        break;
                    }
                }
                Err(other) => return Err(other),
            }
        }
        if !invalid.is_empty() {
            return Err(ServiceError::Invalid(merge_errors(invalid, changes.len())));
        }
        if !oversized.is_empty() && (on_oversized == Oversized::Refuse || jobs.is_empty()) {
            return Err(too_large(&oversized, !jobs.is_empty()));
        }
        let params = Vec::from_iter(jobs.iter().map(|(checked, _)| &checked.params));
        let _no_deletion = self.deletions.hold_inputs(before_check, params).await?;
        let is_ladder = matches!(variation, Variation::Ladder);
        let id = match self
            .store
            .insert_sweep(is_ladder, &jobs, owner.id, idempotency.as_ref())
            .await?
        {
            Some(id) => Some(id),
            None => job_for_idempotency_key().await?,
        };
        jobs.iter().for_each(|(checked, _)| keep_starting_checkpoint(&checked.params));
        self.wake_worker.notify_one();
        self.sweep(id.unwrap_or_default()).await
    }

    pub async fn stop_sweep(
        &self,
        id: SweepId,
        principal: &Principal,
    ) -> Result<Sweep, ServiceError> {
        let sweep = self.sweep(id).await?;
        principal.must_own(sweep.jobs[0].owner_id)?;
        // The waiting jobs stop first, so that none takes the slot of one that stops.
        for job in sweep.jobs.iter().rev().filter(|job| job.status.is_active()) {
            match self.stop(job.id).await {
                Ok(_) | Err(ServiceError::Conflict(_)) => {}
                Err(other) => return Err(other),
            }
        }
        self.sweep(id).await
    }
}
