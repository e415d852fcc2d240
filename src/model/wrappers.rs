//! The table of multimodal checkpoints, each of which wraps a language model of a text family
//! together with encoders of images or audio.

use serde_json::{Value, json};

use super::setting::with_defaults;
use super::vision::{VisionEncoderConfig, idefics3, qwen};
use crate::params::model_names::{IDEFICS3_TOWER, QWEN_TOWER};
use crate::util::i18n::Message;

/// Describes an image encoder, from the whole `config.json` and the image preprocessor's settings.
type DescribeEncoder = fn(&Value, &Value) -> Result<VisionEncoderConfig, Message>;

#[derive(Debug)]
pub struct Wrapper {
    /// The values of `model_type` in `config.json` that select this wrapper.
    pub(super) model_types: &'static [&'static str],
    /// The `model_type` of a `text_config` that names none.
    text_model_type: &'static str,
    /// The settings that the language model takes from the top level, where that gives them.
    shares: &'static [&'static str],
    /// The default of `tie_word_embeddings`, which transformers reads from the top level.
    ties_head: bool,
    /// Whether a `text_config` that ties the head does so whatever the top level says.
    text_may_tie_head: bool,
    /// The prefix of the language model's modules in transformers, which PEFT's adapters go by.
    pub root: &'static str,
    /// The modules beside the language model, which a text task neither loads nor changes.
    pub towers: &'static [&'static str],
    /// Each pair has a prefix of the modules' names, and the one that older checkpoints have for it.
    renames: &'static [(&'static str, &'static str)],
    /// Whether transformers has a `ForSequenceClassification` class for the whole checkpoint.
    pub(super) classifies: bool,
    /// Without this, the checkpoint trains on text alone.
    pub(super) vision_encoder: Option<DescribeEncoder>,
}

const GEMMA3: Wrapper = Wrapper {
    model_types: &["gemma3"],
    text_model_type: "gemma3_text",
    shares: &["eos_token_id"],
    ties_head: true,
    text_may_tie_head: false,
    root: "model.language_model.",
    towers: &["model.vision_tower", "model.multi_modal_projector"],
    renames: &[
        ("model.language_model.", "language_model.model."),
        ("lm_head.", "language_model.lm_head."),
        ("model.vision_tower.", "vision_tower."),
        ("model.multi_modal_projector.", "multi_modal_projector."),
    ],
    classifies: true,
    vision_encoder: None,
};

const GEMMA4: Wrapper = Wrapper {
    model_types: &["gemma4"],
    text_model_type: "gemma4_text",
    towers: &["model.vision_tower", "model.embed_vision", "model.audio_tower", "model.embed_audio"],
    renames: &[],
    classifies: false,
    ..GEMMA3
};

const MISTRAL3: Wrapper =
    Wrapper { model_types: &["mistral3"], text_model_type: "mistral", classifies: false, ..GEMMA3 };

const IDEFICS3: Wrapper = Wrapper {
    model_types: &["idefics3", "smolvlm"],
    text_model_type: "llama",
    shares: &[],
    ties_head: false,
    text_may_tie_head: false,
    root: "model.text_model.",
    towers: &IDEFICS3_TOWER,
    renames: &[],
    classifies: false,
    vision_encoder: Some(idefics3::encoder),
};

const QWEN3_VL: Wrapper = Wrapper {
    model_types: &["qwen3_vl"],
    text_model_type: "qwen3_vl_text",
    root: "model.language_model.",
    towers: &QWEN_TOWER,
    vision_encoder: Some(qwen::qwen3_vl),
    ..IDEFICS3
};

const QWEN2_5_VL: Wrapper = Wrapper {
    model_types: &["qwen2_5_vl"],
    text_model_type: "qwen2_5_vl_text",
    text_may_tie_head: true,
    renames: &[("model.language_model.", "model."), ("model.visual.", "visual.")],
    vision_encoder: Some(qwen::qwen2_5_vl),
    ..QWEN3_VL
};

const QWEN3_VL_MOE: Wrapper =
    Wrapper { model_types: &["qwen3_vl_moe"], text_model_type: "qwen3_vl_moe_text", ..QWEN3_VL };

const QWEN3_5: Wrapper = Wrapper {
    model_types: &["qwen3_5"],
    text_model_type: "qwen3_5_text",
    classifies: true,
    vision_encoder: Some(qwen::qwen3_5),
    ..QWEN3_VL
};

const QWEN3_5_MOE: Wrapper = Wrapper {
    model_types: &["qwen3_5_moe"],
    text_model_type: "qwen3_5_moe_text",
    classifies: false,
    ..QWEN3_5
};

pub(super) const WRAPPERS: &[Wrapper] =
    &[GEMMA3, GEMMA4, MISTRAL3, IDEFICS3, QWEN2_5_VL, QWEN3_VL, QWEN3_VL_MOE, QWEN3_5, QWEN3_5_MOE];

/// These settings describe the checkpoint's files, so every wrapper shares them.
const OF_THE_FILES: [&str; 3] = ["dtype", "torch_dtype", "quantization_config"];

impl Wrapper {
    /// Returns the wrapper that a `config.json` describes, if it describes one.
    pub fn of(config: &Value) -> Option<&'static Wrapper> {
        let model_type = config["model_type"].as_str()?;
        WRAPPERS.iter().find(|wrapper| wrapper.model_types.contains(&model_type))
    }

    /// Returns the language model's settings, as its family reads them. A configuration without a
    /// `text_config` has them at its top level.
    pub(super) fn text_config(&self, config: &Value) -> Value {
        let named = json!({"model_type": self.text_model_type});
        let mut text = match &config["text_config"] {
            own @ Value::Object(_) => with_defaults(own, named),
            _ => with_defaults(&named, config.clone()),
        };
        for &name in self.shares.iter().chain(&OF_THE_FILES) {
            if !config[name].is_null() {
                text[name] = config[name].clone();
            }
        }
        text
    }

    /// Returns whether `config.json` ties the output head to the embedding.
    pub(super) fn ties_head(&self, config: &Value) -> bool {
        config["tie_word_embeddings"].as_bool().unwrap_or(self.ties_head)
            || self.text_may_tie_head && config["text_config"]["tie_word_embeddings"] == true
    }

    /// Returns the name that an older checkpoint has for a module's tensor, if it has another.
    pub(super) fn older_name(&self, name: &str) -> Option<String> {
        let mut renames = self.renames.iter();
        renames.find_map(|(module, older)| Some(format!("{older}{}", name.strip_prefix(module)?)))
    }

    /// Returns a stored tensor's name among transformers' modules.
    pub fn module_name(&self, stored: &str) -> String {
        let is_current = self.renames.iter().any(|(module, _)| stored.starts_with(module));
        let renamed =
            self.renames.iter().filter(|_| !is_current).find_map(|(module, older)| {
                Some(format!("{module}{}", stored.strip_prefix(older)?))
            });
        renamed.unwrap_or_else(|| stored.to_owned())
    }
}
