//! Trains a tiny generated model with each task and quantizer on each device, and compares with the CPU.

mod tiny_data;
mod tiny_model;

use std::path::Path;

use anyhow::Result;
use nibble::catalog::QUANTIZERS;
use nibble::dataset::SAMPLE;
use nibble::params::{ComputeDtype, MLP, Params, QuantMethod, QuantType, Request, TREES, Task, Values};
use nibble::run::{self, DoctorCheck, Event, RunFolder};
use nibble::{images, msg};
use serde_json::{Value, json};

use crate::context::Context;
use crate::group::Group;
use crate::kernels::Kernels;
use crate::reporter::Reporter;
use crate::{failure, hardware, job, twins};

struct Case {
    name: String,
    settings: Value,
    /// How far, relatively, another device's losses may be from the CPU's.
    tolerance: f64,
}

const FULL_PRECISION: f64 = 2e-3;
const HALF_PRECISION: f64 = 2e-2;

fn cases() -> Vec<Case> {
    let exact = |name: &str, settings: Value| Case { name: name.to_owned(), settings, tolerance: FULL_PRECISION };
    let rounded = |name: &str, settings: Value| Case { tolerance: HALF_PRECISION, ..exact(name, settings) };
    let mut cases = Vec::new();
    for task in [Task::LlmSft, Task::LlmPretrain] {
        let text_column = (task == Task::LlmPretrain).then_some("response");
        cases.push(exact(&format!("{task}, unquantized"), json!({"task": task, "text_column": text_column})));
    }
    for kind in QuantType::ALL {
        cases.push(exact(&format!("bnb 4-bit {kind}"), json!({"quant_bits": 4, "bnb_4bit_quant_type": kind})));
    }
    for dtype in [ComputeDtype::Bfloat16, ComputeDtype::Float16] {
        cases
            .push(rounded(&format!("bnb 4-bit in {dtype}"), json!({"quant_bits": 4, "bnb_4bit_compute_dtype": dtype})));
    }
    // On a GPU these compute in half precision.
    for &(method, widths) in QUANTIZERS.iter().filter(|(method, _)| *method != QuantMethod::Slb) {
        for &bits in widths.iter().filter(|&&bits| (method, bits) != (QuantMethod::Bnb, 4)) {
            cases.push(rounded(&format!("{method} {bits}-bit"), json!({"quant_method": method, "quant_bits": bits})));
        }
    }
    cases.extend([
        exact("DoRA, recomputed", json!({"quant_bits": 4, "use_dora": true, "gradient_checkpointing": "on"})),
        exact("full, 8-bit AdamW", json!({"tuner": "full", "optimizer": "adamw-8bit"})),
        exact("SGD with EMA", json!({"optimizer": "sgd", "learning_rate": 0.1, "ema": true, "ema_update_every": 1})),
        rounded("mixed precision bf16", json!({"mixed_precision": "bf16"})),
        rounded(
            "bnb 4-bit, mixed bf16",
            json!({"quant_bits": 4, "mixed_precision": "bf16", "bnb_4bit_compute_dtype": null}),
        ),
        rounded("mixed precision fp16", json!({"mixed_precision": "fp16", "init_scale": 1024})),
    ]);
    cases.extend(image_cases());
    cases.extend(other_tasks());
    cases
}

/// A weight near the middle of two levels may round the other way on another device, so these get the wider tolerance.
fn image_cases() -> Vec<Case> {
    let case = |name: String, changes: Value| {
        let mut settings = json!({
            "task": Task::ImageClassification, "model": "lenet5", "data_path": images::SAMPLE, "image_size": 16, "max_steps": 8,
            "max_train_rows": 16, "train_batch_size": 16, "total_samples": 16, "split": "train", "augment": "none",
            "learning_rate": 3e-3,
        });
        changes.as_object().into_iter().flatten().for_each(|(name, value)| settings[name] = value.clone());
        Case { name, settings, tolerance: HALF_PRECISION }
    };
    let slb = |bits: u8| json!({"quant_method": "slb", "quant_bits": bits, "enable_bn_calibration": true});
    let widths = QUANTIZERS.iter().filter(|(method, _)| *method == QuantMethod::Slb).flat_map(|(_, widths)| *widths);
    let mut cases = vec![case(Task::ImageClassification.to_string(), json!({"model": "resnet20"}))];
    cases.extend(widths.map(|&bits| case(format!("slb {bits}-bit"), slb(bits))));
    let mut classic = slb(2);
    (classic["slb_recipe"], classic["enable_act_quant"], classic["act_quant_delay"]) =
        ("classic".into(), true.into(), 1.into());
    cases.push(case("slb classic, 8-bit inputs".into(), classic));
    cases
}

/// On the generated rows, with a quantized base wherever there is a base.
fn other_tasks() -> Vec<Case> {
    let case = |task: Task, model: &str, quant_bits: u8| {
        let quant_method = (quant_bits > 0).then_some(if model == MLP { "slb" } else { "bnb" });
        let mut settings = json!({
            "task": task, "model": model, "data_path": tiny_data::FILE, "quant_bits": quant_bits, "quant_method": quant_method,
            "split": "train", "valid_ratio": 0, "train_batch_size": 4, "max_steps": 6, "augment": "none", "min_leaf_weight": 0,
        });
        match task {
            Task::Tabular => settings["data_path"] = tiny_data::TABLE.into(),
            Task::ImageRegression => settings["image_size"] = 16.into(),
            _ => {}
        }
        Case { name: format!("{task}, {model}"), settings, tolerance: HALF_PRECISION }
    };
    let of_task = |&task: &Task| match task {
        Task::LlmSft | Task::LlmPretrain | Task::ImageClassification => Vec::new(),
        Task::Tabular => vec![case(task, TREES, 0), case(task, MLP, 4)],
        Task::ImageRegression => vec![case(task, "resnet20", 0)],
        Task::ObjectDetection => vec![case(task, "detr", 4)],
        Task::Vlm => vec![case(task, "idefics3", 4)],
        Task::Seq2seq => vec![case(task, "t5", 4)],
        _ => vec![case(task, if task.is_preference() { "llama" } else { "bert" }, 4)],
    };
    Task::ALL.iter().flat_map(of_task).collect()
}

pub fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    tiny_model::write_all(scratch.path())?;
    tiny_data::write(scratch.path())?;
    std::env::set_current_dir(scratch.path())?;

    let hardware = hardware::probe();
    let cpu = Context::new(&hardware, None);
    let mut portable = cpu;
    portable.kernels = Kernels::Portable;
    let mut devices = vec![("cpu".to_owned(), cpu), ("cpu, portable kernels".to_owned(), portable)];
    for gpu in 0..hardware.gpus.len() {
        let ((context, warnings), device) = (twins::choose(Context::new(&hardware, Some(gpu))), format!("cuda:{gpu}"));
        for failure in warnings.into_iter().map(Some) {
            let (name, device) = ("kernels".to_owned(), device.clone());
            crate::print_json(&DoctorCheck {
                name,
                device,
                loss_before: 0.0,
                loss_after: 0.0,
                difference: None,
                failure,
            })?;
        }
        devices.push((device, context));
    }

    for case in cases() {
        let params = params(&case)?;
        let mut on_cpu: Option<Vec<f64>> = None;
        for (device, context) in &devices {
            let trained = failure::catching_panics(|| train(&params, *context, scratch.path()));
            let losses = trained.as_deref().unwrap_or_default();
            let difference = on_cpu.as_deref().map(|expected| largest_difference(losses, expected));
            let (loss_before, loss_after) = (*losses.first().unwrap_or(&0.0), *losses.last().unwrap_or(&0.0));
            let failure = match &trained {
                Err(error) => Some(failure::explain(error, scratch.path())),
                Ok(_) if loss_after >= loss_before => Some(msg!("doctor-no-learning")),
                Ok(_) => difference.filter(|&difference| difference > case.tolerance).map(|_| msg!("doctor-differs")),
            };
            on_cpu.get_or_insert_with(|| losses.to_vec());
            let (name, device) = (case.name.clone(), device.clone());
            crate::print_json(&DoctorCheck { name, device, loss_before, loss_after, difference, failure })?;
        }
    }
    Ok(())
}

fn params(case: &Case) -> Result<Params> {
    let common = json!({
        "model": "llama", "data_path": SAMPLE, "max_steps": 4, "train_batch_size": 2, "learning_rate": 1e-3,
        "bnb_4bit_compute_dtype": "float32", "num_samples": 2, "max_new_tokens": 3,
    });
    let [common, settings] = [common, case.settings.clone()].map(serde_json::from_value::<Values>);
    let (params, findings) = Request::new(common?).with(settings?).resolve();
    if findings.errors.is_empty() { Ok(params) } else { Err(findings.into()) }
}

/// The final evaluation's loss before, each step's loss, and that evaluation's loss after.
fn train(params: &Params, context: Context, scratch: &Path) -> Result<Vec<f64>> {
    let folder = tempfile::tempdir_in(scratch)?;
    let reporter = Reporter::open(RunFolder::new(folder.path()))?;
    job::run(params, context, String::new(), &Group::alone(), &reporter)?;
    let summary = reporter.folder.read_summary()?.unwrap_or_default();
    let [before, after] = [summary.eval_before, summary.eval].map(|metrics| metrics?.get("loss").copied());
    let steps = run::history(reporter.folder.events()).into_iter().filter_map(|event| match event {
        Event::Step(step) => step.loss,
        _ => None,
    });
    Ok(before.into_iter().chain(steps).chain(after).collect())
}

fn largest_difference(losses: &[f64], expected: &[f64]) -> f64 {
    let differences = losses.iter().zip(expected).map(|(loss, expected)| (loss / expected - 1.0).abs());
    if losses.len() == expected.len() { differences.fold(0.0, f64::max) } else { 1.0 }
}
