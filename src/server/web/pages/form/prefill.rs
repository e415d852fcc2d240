//! Supplies the values that the form has in place of the API's defaults, and reads a job back into
//! the form.
//!
//! The form has one rule. A control that is empty follows the task and the model, and shows the value
//! that it stands for. A control that holds a value is the user's, and stays until it is cleared. The
//! controls are the whole state, so the browser's Back button and a page without scripts keep it.

use nibble::params::model_names::is_named_vit;
use nibble::params::{
    Job, Modality, Objective, Params, QuantMethod, Request, RowKind, Task, Tuner, Values,
    WeightFormat, plain,
};
use nibble::plan::preflight::{is_suggested_quantized, suggested_id};
use serde_json::{Value, json};

/// Unlike a script, the form starts quantized.
const BITS: u8 = 4;

fn object(json: Value) -> Values {
    serde_json::from_value(json).expect("an object")
}

pub fn resolve(values: &Values) -> Params {
    Request::new(values.clone()).resolve().0
}

/// Returns settings that let a few rows change a model in a minute or two. They would not suit real
/// data.
fn sample_settings(task: Task) -> Value {
    match task.spec().rows {
        RowKind::Images | RowKind::ImageChats | RowKind::TableRows => {
            json!({"train_batch_size": 32})
        }
        RowKind::Chats | RowKind::Documents => {
            json!({"epochs": 2, "train_batch_size": 2, "learning_rate": 1e-3})
        }
        RowKind::PreferencePairs | RowKind::RatedReplies => {
            json!({"epochs": 3, "train_batch_size": 4})
        }
        RowKind::Prompts => json!({"max_new_tokens": 16, "eval_step": 10}),
        RowKind::LabelledTexts => json!({"epochs": 4}),
    }
}

/// Returns the first method that takes the job's width, in the order that suits the model.
pub fn method_for(job: &Params) -> QuantMethod {
    use QuantMethod::{Bnb, Hqq, Slb, Stored};
    let task = job.job.task.spec();
    let order: &[QuantMethod] = match task.modality {
        Modality::Text if is_suggested_quantized(&job.job.model) => &[Stored, Bnb, Hqq],
        Modality::Text => &[Bnb, Hqq],
        Modality::Image if task.objective == Objective::Detection => &[Bnb, Hqq],
        Modality::Image | Modality::Table if is_named_vit(&job.job.model) => &[Bnb, Slb, Hqq],
        Modality::Image | Modality::Table => &[Slb, Bnb, Hqq],
    };
    let bits = job.quantization.quant_bits;
    let has_width = |method: &&QuantMethod| WeightFormat::of(**method, bits).is_some();
    *order.iter().find(has_width).unwrap_or(&order[0])
}

/// Returns the model that the form starts with, for the job's task and hub.
pub fn usual_model(job: &Job) -> &'static str {
    suggested_id(job.task.spec().suggested_models[0], job.hub)
}

/// Returns the width that the form starts with, which suits the user's method and tuner.
fn usual_bits(job: &Params, method: Option<QuantMethod>) -> u8 {
    let widths = method.map(QuantMethod::bit_widths).unwrap_or_default();
    let tunes_text_in_full = job.job.task.reads_tokens() && job.tuning.tuner == Tuner::Full;
    match widths.last() {
        Some(&widest) if !widths.contains(&BITS) => widest,
        None if job.job.grows_trees() || tunes_text_in_full => 0,
        Some(_) | None => BITS,
    }
}

/// Adds the form's own defaults to the values that the user has set. The check supplies all others.
pub fn completed(own: &Values) -> Values {
    let mut values = own.clone();
    let job = resolve(own).job;
    if let Some(sample) = job.task.spec().sample {
        let is_sample = *values.entry("data_path").or_insert(sample.into()) == sample;
        for (name, value) in object(sample_settings(job.task)).into_iter().filter(|_| is_sample) {
            values.entry(name).or_insert(value);
        }
    }
    // A job takes its model and its weight format from the one that it starts from.
    let inherits = own.contains_key("init_from");
    if !inherits {
        values.entry("model").or_insert(usual_model(&job).into());
    }
    let method = own.get("quant_method").and_then(|own| serde_json::from_value(own.clone()).ok());
    if !inherits || method.is_some() {
        let bits = usual_bits(&resolve(&values), method);
        values.entry("quant_bits").or_insert(bits.into());
    }
    let job = resolve(&values);
    if job.quantization.quant_bits > 0 {
        values.entry("quant_method").or_insert(json!(method_for(&job)));
    }
    values
}

/// Returns what a user would have set to get this job from the form. A model or data that the job
/// lacks is left to the form. Unless it `names_width`, a job with `init_from` goes on inheriting one.
pub fn own_values(job: &Params, names_width: bool) -> Values {
    let values = job.values();
    let mut own = job.chosen();
    own.insert("quant_bits".into(), values["quant_bits"].clone());
    if !names_width && job.tuning.init_from.is_some() && job.quantization.quant_bits == 0 {
        own.shift_remove("quant_bits");
    }
    own.retain(|name, value| name != "quant_method" && !plain(value).is_empty());
    // The form's defaults depend on the method, which is therefore settled first.
    if completed(&own).get("quant_method").unwrap_or(&Value::Null) != &values["quant_method"] {
        own.insert("quant_method".into(), values["quant_method"].clone());
    }
    for (name, filled) in completed(&own) {
        let wanted = plain(&values[&name]);
        if !wanted.is_empty() && wanted != plain(&filled) {
            own.insert(name.clone(), values[&name].clone());
        }
    }
    own
}

/// Returns the changes that follow when the task, the hub or the width is no longer that of `before`.
/// A model, a sample or a method that suited only the earlier choice gets null, which clears its field.
pub fn follow_ups(own: &Values, before: &Values) -> Values {
    let [now, then] = [own, before].map(|values| resolve(&completed(values)));
    let holds = |name: &str, value: &str| own.get(name).is_some_and(|own| own == value);
    let (task, hub) = (now.job.task.spec(), now.job.hub);
    let mut changes = Values::new();
    let mut suggested = then.job.task.spec().suggested_models.iter();
    match suggested.find(|model| holds("model", suggested_id(model, then.job.hub))) {
        Some(model) if !task.suggested_models.contains(model) => {
            changes.insert("model".into(), Value::Null);
        }
        Some(model) if !holds("model", suggested_id(model, hub)) => {
            changes.insert("model".into(), suggested_id(model, hub).into());
        }
        Some(_) | None => {}
    }
    let sample = then.job.task.spec().sample;
    if sample != task.sample && sample.is_some_and(|sample| holds("data_path", sample)) {
        changes.insert("data_path".into(), Value::Null);
    }
    let has_new_bits = own.get("quant_bits").map(plain) != before.get("quant_bits").map(plain);
    let settings = &now.quantization;
    if has_new_bits && own.contains_key("quant_method") && settings.format().is_none() {
        changes.insert("quant_method".into(), Value::Null);
    }
    changes
}

/// Returns a `qat` job that compresses the result of `job`, whose folder is `run`.
pub fn compressing(job: &Params, run: &std::path::Path) -> Params {
    let unquantized =
        Params { quantization: Default::default(), qat: Default::default(), ..job.clone() };
    let mut values = unquantized.values();
    values.extend(object(json!({
        "init_from": run, "tuner": "lora", "quant_method": "qat", "quant_bits": BITS, "tune_first": false,
    })));
    for name in resolve(&values).unused_tuning_choices() {
        values.remove(name);
    }
    resolve(&values)
}
