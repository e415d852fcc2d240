//! A run's `model/` folder, in the layout that PEFT and transformers load; and the other forms that it can take.

mod card;
mod checkpoint;
mod convert;
mod destination;
mod gguf;
pub mod onnx;
pub mod packed;
mod tensor_stream;
mod usage;

use std::fs;
use std::io;
use std::path::Path;

use anyhow::Result;
use nibble::files::write_json;
use nibble::model::{ADAPTER_WEIGHTS, PEFT_PREFIX};
use nibble::params::{Params, Task};
use nibble::preflight::Base;
use nibble::tokenizer::ChatTokenizer;
use nibble::vision::{Classifier, PACKED_WEIGHTS, PREPROCESSOR, stored_name};
use serde_json::{Value, json};
use tch::Tensor;

use crate::layers::Pass;
use crate::models::ImageModel;
use crate::tensor_io::{self, Named};
pub use card::model_card;
pub use convert::convert;
pub use usage::Usage;

/// What transformers expects in a safetensors file's metadata.
const PYTORCH_FORMAT: (&str, &str) = ("format", "pt");

/// `own_settings` are the task's additions to PEFT's configuration.
pub fn adapter(folder: &Path, parameters: &[(String, Tensor)], params: &Params, own_settings: Value) -> io::Result<()> {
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
    let mut config = json!({
        "peft_type": "LORA",
        "base_model_name_or_path": params.job.model,
        "revision": params.job.model_revision,
        "r": tuning.lora_rank,
        "lora_alpha": alpha,
        "lora_dropout": tuning.lora_dropout,
        "target_modules": targets,
        "use_rslora": tuning.use_rslora,
        "use_dora": tuning.use_dora,
        "bias": "none",
        "inference_mode": true,
    });
    own_settings.as_object().into_iter().flatten().for_each(|(name, value)| config[name] = value.clone());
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

/// In float32 for other tools, with searched weights at their levels; and after SLB also packed.
pub fn image_weights(folder: &Path, model: &ImageModel, params: &Params) -> io::Result<()> {
    let stored = |(name, tensor): &(String, Tensor)| {
        let weight = name.strip_suffix(".weight").and_then(|path| model.parts.weight(path));
        (stored_name(name), weight.map_or_else(|| tensor.shallow_clone(), |weight| weight.values(Pass::Eval)))
    };
    let statistics = model.statistics.iter().filter(|(name, _)| !name.ends_with("_range"));
    // Nothing reads them, but transformers reports them as missing.
    let counters =
        model.parts.batch_norms.keys().map(|path| (format!("{path}.num_batches_tracked"), Tensor::from(0_i64)));
    let tensors: Named = model.parameters.iter().chain(statistics).map(stored).chain(counters).collect();
    tensor_io::write(&folder.join("model.safetensors"), &tensors, PYTORCH_FORMAT)?;
    if params.quantization.is_slb() {
        packed::write(&folder.join(PACKED_WEIGHTS), model, params.quantization.quant_bits)?;
    }
    Ok(())
}

pub fn classifier(folder: &Path, classifier: &Classifier) -> io::Result<()> {
    if classifier.is_transformers() {
        write_json(&folder.join(PREPROCESSOR), &classifier.preprocessor)?;
    }
    write_json(&folder.join("config.json"), &classifier.config)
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
