//! The lines that load a result in other tools.

use std::collections::BTreeSet;

use nibble::model::vision::Classifier;
use nibble::params::model_names::is_built_in;
use nibble::params::{Params, QuantMethod, Quantization, Task, Tuner, entries};
use nibble::protocol::PACKED_WEIGHTS;
use nibble::util::i18n::list;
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

/// How transformers loads one kind of model.
struct Loading<'a> {
    pipeline: &'static str,
    class: &'a str,
    /// The class that prepares its inputs, and a variable for it.
    helper: [&'a str; 2],
    /// Those that stayed in float whatever `quant_skip_modules` says.
    float_heads: &'a [&'a str],
    /// The class of the settings that PEFT does not take from an adapter's folder, and the argument for them.
    own_settings: Option<[&'a str; 2]>,
}

/// What the Python stack calls a task.
pub(super) struct Ecosystem {
    pub class: &'static str,
    pub peft_task: &'static str,
    pipeline: &'static str,
}

impl Ecosystem {
    pub fn of(task: Task) -> Ecosystem {
        let (class, peft_task, pipeline) = match task {
            Task::Vlm => ("AutoModelForImageTextToText", "CAUSAL_LM", "image-text-to-text"),
            Task::ObjectDetection => ("AutoModelForObjectDetection", "", "object-detection"),
            Task::Tabular => ("", "", "tabular-classification"),
            _ if task.writes_text() => ("AutoModelForCausalLM", "CAUSAL_LM", "text-generation"),
            _ if task.reads_images() => {
                ("AutoModelForImageClassification", "", "image-classification")
            }
            Task::TokenClassification => {
                ("AutoModelForTokenClassification", "TOKEN_CLS", "token-classification")
            }
            Task::ExtractiveQa => {
                ("AutoModelForQuestionAnswering", "QUESTION_ANS", "question-answering")
            }
            Task::Seq2seq => ("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", "text-generation"),
            Task::SentenceEmbedding => ("AutoModel", "FEATURE_EXTRACTION", "sentence-similarity"),
            _ => ("AutoModelForSequenceClassification", "SEQ_CLS", "text-classification"),
        };
        Ecosystem { class, peft_task, pipeline }
    }
}

const OWN_CONFIG: [&str; 2] =
    ["AutoConfig", "config=AutoConfig.from_pretrained(folder), ignore_mismatched_sizes=True"];

impl Usage {
    pub fn of_text(params: &Params, float_heads: &[&str]) -> Usage {
        let (task, Ecosystem { class, pipeline, .. }) =
            (params.job.task, Ecosystem::of(params.job.task));
        let generation =
            ["GenerationConfig", "generation_config=GenerationConfig.from_pretrained(folder)"];
        let own_settings = match task {
            Task::SentenceEmbedding => None,
            _ if task.writes_text() || task == Task::Seq2seq => Some(generation),
            _ => Some(OWN_CONFIG),
        };
        let helper = if task == Task::Vlm {
            ["AutoProcessor", "processor"]
        } else {
            ["AutoTokenizer", "tokenizer"]
        };
        let usage = Loading { pipeline, class, helper, float_heads, own_settings }.usage(params);
        if task != Task::SentenceEmbedding {
            return usage;
        }
        let lines = format!(
            "from sentence_transformers import SentenceTransformer\n\n{FOLDER}\nmodel = SentenceTransformer(folder)"
        );
        let whole = Usage::of_code("sentence-transformers", params, "python", &lines);
        let over_quantized = "That loads the base in float. Over the base as it was trained, and short of the pooling:";
        let is_quantized = params.tuning.tuner == Tuner::Lora && params.quantization.quant_bits > 0;
        if is_quantized {
            Usage { code: format!("{}\n\n{over_quantized}\n\n{}", whole.code, usage.code), ..whole }
        } else {
            whole
        }
    }

    /// Of an export that is one model for transformers, with no adapter.
    pub fn of_whole(params: &Params, classifier: Option<&Classifier>) -> Usage {
        let mut whole = params.clone();
        whole.tuning.tuner = Tuner::Full;
        classifier.map_or_else(
            || Usage::of_text(&whole, &[]),
            |model| Usage::of_classifier(&whole, model),
        )
    }

    pub fn of_code(library: &'static str, params: &Params, language: &str, lines: &str) -> Usage {
        let pipeline = Ecosystem::of(params.job.task).pipeline;
        Usage { library, pipeline, code: format!("```{language}\n{lines}\n```") }
    }

    /// Of a result that Nibble alone loads.
    pub fn of_nibble(params: &Params, path: &str) -> Usage {
        let lines = format!(
            "nibble predict {0} --data-path DATA\nnibble eval {0} --data-path DATA",
            nibble::io::files::shell_word(path)
        );
        Usage::of_code("nibble", params, "sh", &lines)
    }

    pub fn of_onnx(params: &Params, file: &str) -> Usage {
        let output = if params.job.task == Task::ImageRegression { "value" } else { "label" };
        let lines = format!(
            "import numpy, onnxruntime\nfrom PIL import Image, ImageOps\n\nsession = onnxruntime.InferenceSession({})\n\
             image = ImageOps.exif_transpose(Image.open(\"photo.jpg\")).convert(\"RGB\")\n\
             ({output},) = session.run([\"{output}\"], {{\"image\": numpy.asarray(image)[None]}})",
            quoted(file)
        );
        Usage::of_code("onnx", params, "python", &lines)
    }

    pub fn of_classifier(params: &Params, classifier: &Classifier) -> Usage {
        let Ecosystem { class, pipeline, .. } = Ecosystem::of(params.job.task);
        let loading = Loading {
            pipeline,
            class,
            helper: ["AutoImageProcessor", "processor"],
            float_heads: classifier.head_names(),
            own_settings: Some(OWN_CONFIG),
        };
        let result = if params.quantization.is_slb() { PACKED_WEIGHTS } else { "RUN" };
        let to_onnx = (!classifier.is_detector())
            .then(|| format!("nibble export {result} --format onnx --output model.onnx\n"));
        let commands = format!(
            "```sh\nnibble predict {result} --data-path photo.jpg\n{}```",
            to_onnx.unwrap_or_default()
        );
        let timm = format!(
            "```python\nimport timm\n\n{FOLDER}\nmodel = timm.create_model(f\"local-dir:{{folder}}\", pretrained=True)\n```"
        );
        let usage = match classifier.is_transformers() {
            true => loading.usage(params),
            false if is_built_in(classifier.architecture()) => {
                return Usage { library: "nibble", pipeline: loading.pipeline, code: commands };
            }
            false => Usage { library: "timm", pipeline: loading.pipeline, code: timm },
        };
        Usage { code: format!("{}\n\n{commands}", usage.code), ..usage }
    }
}

impl Loading<'_> {
    fn usage(&self, params: &Params) -> Usage {
        let Loading { pipeline, class, helper: [helper_class, helper], .. } = *self;
        let mut imports = vec![format!("from transformers import {class}, {helper_class}")];
        let (library, lines) = match params.tuning.tuner {
            Tuner::Lora => ("peft", self.adapter_lines(params, &mut imports)),
            Tuner::Full => ("transformers", format!("model = {class}.from_pretrained(folder)")),
        };
        imports.reverse();
        let code = format!(
            "```python\n{}\n\n{FOLDER}\n{lines}\n{helper} = {helper_class}.from_pretrained(folder)\n```",
            imports.join("\n")
        );
        Usage { library, pipeline, code }
    }

    /// `imports` starts with transformers' line.
    fn adapter_lines(&self, params: &Params, imports: &mut Vec<String>) -> String {
        let (settings, own_settings) =
            (&params.quantization, self.own_settings.map(|[_, argument]| argument.to_owned()));
        imports[0].extend(self.own_settings.map(|[class, _]| format!(", {class}")));
        imports.push("from peft import PeftModel".to_owned());
        let revision = params
            .job
            .model_revision
            .iter()
            .map(|revision| format!("revision={}", quoted(revision)));
        let arguments =
            list([quoted(&params.job.model)].into_iter().chain(revision).chain(own_settings));
        let load = |more: &str| format!("base = {}.from_pretrained({arguments}{more})", self.class);
        let skipped = Value::from_iter(BTreeSet::from_iter(
            entries(&settings.quant_skip_modules).chain(self.float_heads.iter().copied()),
        ));
        let base = match settings.quant_method {
            Some(QuantMethod::Bnb) => {
                imports[0] += ", BitsAndBytesConfig";
                let config = format!(
                    "BitsAndBytesConfig({}, llm_int8_skip_modules={skipped})",
                    bnb_arguments(settings)
                );
                format!("quantization = {config}\n{}", load(", quantization_config=quantization"))
            }
            // transformers 5 no longer quantizes with HQQ as it loads.
            Some(QuantMethod::Hqq) => {
                imports.extend([
                    "from hqq.core.quantize import BaseQuantizeConfig, HQQLinear".to_owned(),
                    "import torch".to_owned(),
                ]);
                format!(
                    "{}\nfor name, layer in list(base.named_modules()):\n    \
                     if isinstance(layer, torch.nn.Linear) and not any(f\".{{part}}.\" in f\".{{name}}.\" for part in {skipped}):\n        \
                     config = BaseQuantizeConfig(nbits={}, group_size={})\n        \
                     base.set_submodule(name, HQQLinear(layer, config, compute_dtype=torch.float32, device=base.device.type))",
                    load(", dtype=torch.float32"),
                    settings.quant_bits,
                    settings.hqq_group_size,
                )
            }
            Some(QuantMethod::Slb) | None => load(""),
        };
        format!("{base}\nmodel = PeftModel.from_pretrained(base, folder)")
    }
}

fn bnb_arguments(settings: &Quantization) -> String {
    if settings.quant_bits == 8 {
        return format!("load_in_8bit=True, llm_int8_threshold={:?}", settings.llm_int8_threshold);
    }
    let double = if settings.bnb_4bit_use_double_quant { "True" } else { "False" };
    format!(
        "load_in_4bit=True, bnb_4bit_quant_type=\"{}\", bnb_4bit_use_double_quant={double}",
        settings.bnb_4bit_quant_type
    )
}
