//! The lines that load a result in other tools.

use nibble::params::{Params, QuantMethod, Tuner, entries};
use nibble::vision::{Classifier, PACKED_WEIGHTS, is_built_in};
use serde_json::Value;

const FOLDER: &str = "folder = \".\"  # where this file is";

pub struct Usage {
    pub library: &'static str,
    pub pipeline: &'static str,
    /// In Markdown.
    pub code: String,
}

/// A JSON string is also a valid string in YAML and in Python.
pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

impl Usage {
    pub fn of_language_model(params: &Params) -> Usage {
        let tokenizer = ["AutoTokenizer", "tokenizer"];
        Usage::through_transformers(params, "text-generation", "AutoModelForCausalLM", tokenizer, false)
    }

    pub fn of_classifier(params: &Params, classifier: &Classifier) -> Usage {
        let (pipeline, processor) = ("image-classification", ["AutoImageProcessor", "processor"]);
        let mut usage = if classifier.is_transformers() {
            Usage::through_transformers(params, pipeline, "AutoModelForImageClassification", processor, true)
        } else if is_built_in(classifier.architecture()) {
            Usage { library: "nibble", pipeline, code: String::new() }
        } else {
            let model = "model = timm.create_model(f\"local-dir:{folder}\", pretrained=True)";
            Usage { library: "timm", pipeline, code: format!("```python\nimport timm\n\n{FOLDER}\n{model}\n```\n\n") }
        };
        let result = if params.quantization.is_slb() { PACKED_WEIGHTS } else { "RUN" };
        usage.code = format!(
            "{}\n\n```sh\nnibble predict {result} --data-path photo.jpg\nnibble export {result} --format onnx --output model.onnx\n```",
            usage.code.trim_end()
        ).trim_start().to_owned();
        usage
    }

    /// With `has_own_head`, an adapter's base gets the result's classes.
    fn through_transformers(
        params: &Params,
        pipeline: &'static str,
        class: &str,
        [helper_class, helper]: [&str; 2],
        has_own_head: bool,
    ) -> Usage {
        let mut imports = format!("from transformers import {class}, {helper_class}");
        let mut lines = vec![FOLDER.to_owned()];
        let is_adapter = params.tuning.tuner == Tuner::Lora;
        if is_adapter {
            imports.insert_str(0, "from peft import PeftModel\n");
            let mut arguments = quoted(&params.job.model);
            if let Some(revision) = &params.job.model_revision {
                arguments += &format!(", revision={}", quoted(revision));
            }
            if has_own_head {
                imports += ", AutoConfig";
                arguments += ", config=AutoConfig.from_pretrained(folder), ignore_mismatched_sizes=True";
            }
            if let Some((class, settings)) = quantization_config(params) {
                imports += &format!(", {class}");
                arguments += ", quantization_config=quantization";
                lines.push(format!("quantization = {class}({settings})"));
            }
            lines.push(format!("base = {class}.from_pretrained({arguments})"));
            lines.push("model = PeftModel.from_pretrained(base, folder)".to_owned());
        } else {
            lines.push(format!("model = {class}.from_pretrained(folder)"));
        }
        let code = format!(
            "```python\n{imports}\n\n{}\n{helper} = {helper_class}.from_pretrained(folder)\n```",
            lines.join("\n")
        );
        Usage { library: if is_adapter { "peft" } else { "transformers" }, pipeline, code }
    }
}

/// transformers' configuration class for the job's quantizer, and its arguments.
fn quantization_config(params: &Params) -> Option<(&'static str, String)> {
    let settings = &params.quantization;
    let skipped = Value::from_iter(entries(&settings.quant_skip_modules));
    let double = if settings.bnb_4bit_use_double_quant { "True" } else { "False" };
    Some(match (settings.quant_method?, settings.quant_bits) {
        (QuantMethod::Slb, _) => return None,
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
