//! What the form holds where the user has chosen nothing. It follows the choices made: pick an image task, and the
//! untouched fields become an image job's.

use nibble::catalog::{QUANTIZERS, suggested_models};
use nibble::params::{self, Params, QuantMethod, Request, Task, Values, defaults_for, plain};
use nibble::{dataset, images};
use serde_json::{Value, json};

/// Unlike a script, the form starts quantized.
const BITS: u8 = 4;

fn object(json: Value) -> Values {
    serde_json::from_value(json).expect("an object")
}

pub fn resolve(values: &Values) -> Params {
    Request::new(values.clone()).resolve().0
}

pub fn sample_of(task: Task) -> &'static str {
    if task.reads_images() { images::SAMPLE } else { dataset::SAMPLE }
}

/// What lets a few rows change a model in a minute or two. It would not suit real data.
fn sample_settings(task: Task) -> Value {
    if task.reads_images() {
        json!({"train_batch_size": 32})
    } else {
        json!({"epochs": 2, "train_batch_size": 2, "learning_rate": 1e-3})
    }
}

/// SLB for a convolutional network, and otherwise the first quantizer that has the width.
fn method_for(job: &Params) -> QuantMethod {
    let is_convolutional = job.job.task.reads_images() && !job.job.model.to_lowercase().contains("vit");
    let bits = Some(job.quantization.quant_bits).filter(|&bits| bits > 0).unwrap_or(BITS);
    let mut methods = QUANTIZERS.iter().filter(|(_, widths)| widths.contains(&bits)).map(|(method, _)| *method);
    methods
        .clone()
        .find(|method| is_convolutional && *method == QuantMethod::Slb)
        .or(methods.next())
        .unwrap_or(QuantMethod::Bnb)
}

/// Every parameter's value, given the choices made for the others.
pub fn usual(chosen: &Values) -> Values {
    let task = resolve(chosen).job.task;
    let mut start =
        object(json!({"model": suggested_models(task)[0], "data_path": sample_of(task), "quant_bits": BITS}));
    let job = |start: &Values| resolve(&start.clone().into_iter().chain(chosen.clone()).collect());
    start.insert("quant_method".into(), json!(method_for(&job(&start))));
    let job = job(&start);
    let mut usual = Params::default().values();
    usual.extend(defaults_for(&job).into_iter().chain(start));
    if job.data.data_path == sample_of(task) {
        usual.extend(object(sample_settings(task)));
    }
    usual
}

/// `usual` in short, for the form to send back.
pub fn memo(usual: &Values) -> String {
    let unusual = params::fields().iter().filter(|field| usual[&field.name] != field.default);
    unusual.map(|field| (field.name.clone(), usual[&field.name].clone())).collect::<Value>().to_string()
}

/// Moves the values that are still as `memo` had them to what the other values now call for.
pub fn follow_choices(typed: &mut Values, memo: &str) {
    let Ok(shown) = serde_json::from_str::<Values>(memo) else { return };
    let before = |field: &params::Field| plain(shown.get(&field.name).unwrap_or(&field.default));
    let is_untouched = |field: &&params::Field| {
        typed.get(&field.name).is_some_and(|value| field.read(value).is_ok_and(|value| plain(&value) == before(field)))
    };
    let untouched: Vec<_> = params::fields().iter().filter(is_untouched).collect();
    let mut chosen = typed.clone();
    untouched.iter().for_each(|field| drop(chosen.remove(&field.name)));
    let usual = usual(&chosen);
    for field in untouched.into_iter().filter(|field| plain(&usual[&field.name]) != before(field)) {
        typed.insert(field.name.clone(), usual[&field.name].clone());
    }
}
