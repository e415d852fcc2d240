//! A run's `model/` folder, in the layout that PEFT and transformers load.

mod card;

use std::fs;
use std::io;
use std::path::Path;

use anyhow::Result;
use nibble::files::write_json;
use nibble::model::{ADAPTER_WEIGHTS, Family, PEFT_PREFIX};
use nibble::params::{Params, Task};
use nibble::preflight::Base;
use nibble::tokenizer::ChatTokenizer;
use serde_json::json;
use tch::Tensor;

use crate::tensor_io;
pub use card::model_card;

/// What transformers expects in a safetensors file's metadata.
const PYTORCH_FORMAT: (&str, &str) = ("format", "pt");

pub fn adapter(folder: &Path, parameters: &[(String, Tensor)], base: &Base, params: &Params) -> io::Result<()> {
    let tensors: Vec<_> =
        parameters.iter().map(|(name, tensor)| (format!("{PEFT_PREFIX}{name}"), tensor.detach())).collect();
    tensor_io::write(&folder.join(ADAPTER_WEIGHTS), &tensors, PYTORCH_FORMAT)?;

    let tuning = &params.tuning;
    let mut targets: Vec<&str> = nibble::params::entries(&tuning.target_modules).collect();
    if targets.contains(&"all-linear") {
        // Spelt out, since inference servers do not know PEFT's shorthand.
        targets =
            parameters.iter().filter_map(|(name, _)| name.strip_suffix(".lora_A.weight")?.rsplit('.').next()).collect();
    }
    targets.sort_unstable();
    targets.dedup();
    let alpha =
        if tuning.lora_alpha.fract() == 0.0 { json!(tuning.lora_alpha as i64) } else { json!(tuning.lora_alpha) };
    let config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": params.job.model,
        "revision": params.job.model_revision,
        "r": tuning.lora_rank,
        "lora_alpha": alpha,
        "lora_dropout": tuning.lora_dropout,
        "target_modules": targets,
        "use_rslora": tuning.use_rslora,
        "use_dora": tuning.use_dora,
        "fan_in_fan_out": base.config.family == Family::Gpt2 && params.quantization.quant_bits == 0,
        "bias": "none",
        "inference_mode": true,
    });
    write_json(&folder.join("adapter_config.json"), &config)
}

/// In float32, as it was trained: rounding to the base's dtype would undo much of a short run.
pub fn whole_model(folder: &Path, parameters: &[(String, Tensor)], base: &Base) -> Result<()> {
    tensor_io::write(&folder.join("model.safetensors"), parameters, PYTORCH_FORMAT)?;
    let mut config = base.source.json("config.json")?;
    for name in ["dtype", "torch_dtype"] {
        config[name] = "float32".into();
    }
    Ok(write_json(&folder.join("config.json"), &config)?)
}

/// The tokenizer, with the template and the stop tokens that training used.
pub fn tokenizer(folder: &Path, tokenizer: &ChatTokenizer, base: &Base, params: &Params) -> Result<()> {
    let source = &tokenizer.source;
    let is_chat = params.job.task == Task::LlmSft;
    for name in ["tokenizer.json"].into_iter().chain((!is_chat).then_some("chat_template.jinja")) {
        if let Some(path) = source.optional(name)? {
            fs::write(folder.join(name), fs::read(path)?)?;
        }
    }
    let mut settings = tokenizer.settings.clone();
    if is_chat {
        settings["chat_template"] = tokenizer.template_source().into();
    }
    // Without it, transformers would look for a config.json, which an adapter has none of.
    if settings["tokenizer_class"].is_null() {
        settings["tokenizer_class"] = "PreTrainedTokenizerFast".into();
    }
    write_json(&folder.join("tokenizer_config.json"), &settings)?;

    let mut generation =
        Some(base.source.json("generation_config.json")?).filter(|json| json.is_object()).unwrap_or_default();
    generation["eos_token_id"] = tokenizer.stop_ids().into();
    Ok(write_json(&folder.join("generation_config.json"), &generation)?)
}
