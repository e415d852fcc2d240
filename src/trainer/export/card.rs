//! The model card: what was trained, how well, and the lines that load it.

use std::path::Path;

use nibble::params::{self, Params, plain};
use nibble::run::{Metrics, Summary};
use serde_json::Value;

/// The groups that shaped the weights. The others hold paths and habits of one machine.
const GROUPS: &[&str] = &["quantization", "tuning", "training"];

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
    lines.push(format!(
        "library_name: peft\npipeline_tag: text-generation\ntags: [lora, nibble]\n---\n\n# LoRA adapter\n\n\
         Trained with Nibble {} from `{}` on `{}`, for {} steps.\n\n## Use\n\n```python\n{}\n```",
        env!("CARGO_PKG_VERSION"),
        base.replace('`', "'"),
        data.replace('`', "'"),
        summary.steps,
        loading_code(params),
    ));
    if let (Some(before), Some(after)) = (&summary.eval_before, &summary.eval) {
        lines.push("\n## Validation\n\n| Metric | Before | After |\n|---|---|---|".to_owned());
        let figure =
            |metrics: &Metrics, name: &str| metrics.get(name).map_or("–".to_owned(), |value| format!("{value:.4}"));
        lines.extend(
            ["loss", "accuracy"].map(|name| format!("| {name} | {} | {} |", figure(before, name), figure(after, name))),
        );
    }
    lines.push("\n## Settings\n\n| Parameter | Value |\n|---|---|".to_owned());
    let values = params.values();
    let shown = params::fields().iter().filter(|field| GROUPS.contains(&field.group) && field.applies(&values));
    let set = shown.filter(|field| !values[&field.name].is_null());
    lines.extend(set.map(|field| format!("| `{}` | `{}` |", field.name, plain(&values[&field.name]))));
    std::fs::write(folder.join("README.md"), lines.join("\n") + "\n")
}

fn loading_code(params: &Params) -> String {
    let quantization = &params.quantization;
    let mut imports = "AutoModelForCausalLM, AutoTokenizer".to_owned();
    let mut arguments = quoted(&params.job.model);
    if let Some(revision) = &params.job.model_revision {
        arguments += &format!(", revision={}", quoted(revision));
    }
    let mut setup = String::new();
    if quantization.quant_bits == 4 {
        let double = if quantization.bnb_4bit_use_double_quant { "True" } else { "False" };
        imports += ", BitsAndBytesConfig";
        arguments += ", quantization_config=quantization";
        setup = format!(
            "quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=\"{}\", bnb_4bit_use_double_quant={double})\n",
            quantization.bnb_4bit_quant_type
        );
    }
    format!(
        "from peft import PeftModel\nfrom transformers import {imports}\n\nfolder = \".\"  # where this file is\n{setup}\
         base = AutoModelForCausalLM.from_pretrained({arguments})\n\
         model = PeftModel.from_pretrained(base, folder)\ntokenizer = AutoTokenizer.from_pretrained(folder)"
    )
}
