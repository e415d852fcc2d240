//! The model card: what was trained, how well, and the lines that load it.

use std::path::Path;

use nibble::params::{self, Params, QuantMethod, Split, Tuner, entries, plain};
use nibble::run::{Metrics, Summary};
use serde_json::Value;

/// The groups that shaped the weights. The others hold paths and habits of one machine.
const GROUPS: &[&str] = &["quantization", "tuning", "training", "ema"];

/// A JSON string is also a valid string in YAML and in Python.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn model_card(folder: &Path, params: &Params, summary: &Summary) -> std::io::Result<()> {
    let base = &params.job.model;
    let mut lines = vec!["---".to_owned()];
    if nibble::hub::is_repo_id(base) {
        lines.push(format!("base_model: {}", quoted(base)));
    }
    let data = Path::new(&params.data.data_path).file_name().unwrap_or_default().to_string_lossy();
    let (library, title) = match params.tuning.tuner {
        Tuner::Lora => ("peft", "LoRA adapter"),
        Tuner::Full => ("transformers", "Fine-tuned model"),
    };
    lines.push(format!(
        "library_name: {library}\npipeline_tag: text-generation\ntags: [nibble]\n---\n\n# {title}\n\n\
         Trained with Nibble {} from `{}` on `{}`, for {} steps.\n\n## Use\n\n```python\n{}\n```",
        env!("CARGO_PKG_VERSION"),
        base.replace('`', "'"),
        data.replace('`', "'"),
        summary.best_step.unwrap_or(summary.steps),
        loading_code(params),
    ));
    if let (Some(before), Some(after)) = (&summary.eval_before, &summary.eval) {
        let split = summary.eval_split.unwrap_or(Split::Val);
        lines.push(format!("\n## Evaluation on `{split}`\n\n| Metric | Before | After |\n|---|---|---|"));
        let figure =
            |metrics: &Metrics, name: &str| metrics.get(name).map_or("–".to_owned(), |value| format!("{value:.4}"));
        lines.extend(
            ["loss", "accuracy"].map(|name| format!("| {name} | {} | {} |", figure(before, name), figure(after, name))),
        );
    }
    lines.push("\n## Settings\n\n| Parameter | Value |\n|---|---|".to_owned());
    let values = params.values();
    let shown = params::fields().iter().filter(|field| GROUPS.contains(&field.group) && field.applies(&values));
    let set = shown.filter(|field| !values[&field.name].is_null() && field.name != "init_from");
    lines.extend(set.map(|field| format!("| `{}` | `{}` |", field.name, plain(&values[&field.name]))));
    std::fs::write(folder.join("README.md"), lines.join("\n") + "\n")
}

/// transformers' configuration class for the job's quantizer, and its arguments.
fn quantization_config(params: &Params) -> Option<(&'static str, String)> {
    let settings = &params.quantization;
    let skipped = Value::from_iter(entries(&settings.quant_skip_modules));
    let double = if settings.bnb_4bit_use_double_quant { "True" } else { "False" };
    Some(match (settings.quant_method?, settings.quant_bits) {
        (QuantMethod::Hqq, bits) => {
            ("HqqConfig", format!("nbits={bits}, group_size={}, skip_modules={skipped}", settings.hqq_group_size))
        }
        (QuantMethod::Bnb, bits) => {
            let own = match bits {
                8 => format!("llm_int8_threshold={:?}", settings.llm_int8_threshold),
                _ => format!(
                    "bnb_4bit_quant_type=\"{}\", bnb_4bit_use_double_quant={double}",
                    settings.bnb_4bit_quant_type
                ),
            };
            ("BitsAndBytesConfig", format!("load_in_{bits}bit=True, {own}, llm_int8_skip_modules={skipped}"))
        }
    })
}

fn loading_code(params: &Params) -> String {
    let mut imports = "from transformers import AutoModelForCausalLM, AutoTokenizer".to_owned();
    let mut lines = vec!["folder = \".\"  # where this file is".to_owned()];
    if params.tuning.tuner == Tuner::Full {
        lines.push("model = AutoModelForCausalLM.from_pretrained(folder)".to_owned());
    } else {
        imports.insert_str(0, "from peft import PeftModel\n");
        let mut arguments = quoted(&params.job.model);
        if let Some(revision) = &params.job.model_revision {
            arguments += &format!(", revision={}", quoted(revision));
        }
        if let Some((class, settings)) = quantization_config(params) {
            imports += &format!(", {class}");
            arguments += ", quantization_config=quantization";
            lines.push(format!("quantization = {class}({settings})"));
        }
        lines.push(format!("base = AutoModelForCausalLM.from_pretrained({arguments})"));
        lines.push("model = PeftModel.from_pretrained(base, folder)".to_owned());
    }
    format!("{imports}\n\n{}\ntokenizer = AutoTokenizer.from_pretrained(folder)", lines.join("\n"))
}
