//! Reads a text model's `config.json`, as transformers 4 and 5 write it, through the family table.

use std::collections::HashSet;

use serde_json::Value;

use super::architecture::{Architecture, PositionEncoding};
use super::embedder::Embedder;
use super::families::{self, Description};
use super::source::ModelSource;
use super::stored_quantization::{StoredQuantization, stored_quantization};
use super::wrappers::Wrapper;
use crate::model::vision::VisionEncoderConfig;
use crate::params::{Backbone, Objective, Task};
use crate::util::i18n::Message;

#[derive(Clone, Debug)]
pub struct TextConfig {
    pub architecture: Architecture,
    /// The prefix of the names of the body's tensors.
    pub root: &'static str,
    /// Whether transformers trusts the `tokenizer_class` that this model names.
    pub obeys_tokenizer_class: bool,
    pub vocab: i64,
    pub hidden: i64,
    pub max_positions: i64,
    /// Whether the output head shares the token embedding's weight.
    pub tied_head: bool,
    /// The size of each float in the checkpoint.
    pub stored_bytes: i64,
    /// The multimodal checkpoint that the language model is a part of, if it is one.
    pub wrapper: Option<&'static Wrapper>,
    /// The wrapper's image encoder, which only a task that reads images has.
    pub vision_encoder: Option<VisionEncoderConfig>,
    /// The prompts and the pooling, which only a task that embeds sentences has.
    pub embedder: Option<Embedder>,
    /// The tokens that the model's makers end generation on.
    pub stop_ids: Vec<u32>,
    /// How the checkpoint is quantized already, if it is.
    pub stored_quantization: Option<StoredQuantization>,
}

impl TextConfig {
    /// Reads a model's configuration. Its image encoder is left out unless `reads_images` is true.
    pub fn load(source: &ModelSource, reads_images: bool) -> Result<TextConfig, Message> {
        source.require("config.json", &mut |_, _| Ok(()))?;
        let config = source.json("config.json")?;
        let generation = source.json("generation_config.json")?;
        let Some(wrapper) = Wrapper::of(&config) else {
            return TextConfig::parse(&config, &generation);
        };
        let text = TextConfig::parse(&wrapper.text_config(&config), &generation)?;
        // transformers leaves a head untied if the checkpoint holds one of its own. Mistral Small
        // relies on that, and says that it has one only in its `text_config`.
        let has_own_head = || {
            let is_head = |name: &String| wrapper.module_name(name).starts_with("lm_head.");
            source.tensor_names().map(|names| names.is_none_or(|names| names.iter().any(is_head)))
        };
        let vision_encoder = match wrapper.vision_encoder.filter(|_| reads_images) {
            Some(describe) => Some(describe(&config, &source.preprocessor()?)?),
            None => None,
        };
        Ok(TextConfig {
            root: wrapper.root,
            tied_head: wrapper.ties_head(&config) && (text.tied_head || !has_own_head()?),
            wrapper: Some(wrapper),
            vision_encoder,
            ..text
        })
    }

    /// Reads the contents of `config.json` and `generation_config.json`.
    pub(crate) fn parse(config: &Value, generation: &Value) -> Result<TextConfig, Message> {
        let family = families::find(config["model_type"].as_str().unwrap_or("?"))?;
        let Description { architecture, max_positions, tied_head } = (family.describe)(config)?;
        let embedding = architecture.token_embedding();
        Ok(TextConfig {
            root: family.root,
            obeys_tokenizer_class: family.obeys_tokenizer_class,
            vocab: embedding.rows,
            hidden: embedding.features,
            architecture,
            max_positions,
            tied_head,
            wrapper: None,
            vision_encoder: None,
            embedder: None,
            stored_bytes: match config["dtype"].as_str().or(config["torch_dtype"].as_str()) {
                Some("bfloat16" | "float16") => 2,
                _ => 4,
            },
            stop_ids: [config, generation]
                .iter()
                .flat_map(|file| ids(&file["eos_token_id"]))
                .collect(),
            stored_quantization: stored_quantization(&config["quantization_config"])?,
        })
    }

    /// Returns whether the model is one of the backbones that the task's `TaskSpec` lists.
    pub fn suits(&self, task: Task) -> bool {
        let backbone = match (&self.architecture, self.vision_encoder.is_some()) {
            (Architecture::Decoder(_), false) => Backbone::Decoder,
            (Architecture::Decoder(_), true) => Backbone::VisionLanguage,
            (Architecture::Encoder(_), false) => Backbone::Encoder,
            (Architecture::EncoderDecoder(_), false) => Backbone::EncoderDecoder,
            (Architecture::Encoder(_) | Architecture::EncoderDecoder(_), true) => return false,
        };
        // A result must load in transformers, which has few heads for a multimodal checkpoint.
        let has_head = |wrapper: &Wrapper| {
            task.writes_text()
                || wrapper.classifies && task.spec().objective != Objective::Embedding
        };
        task.spec().backbones.contains(&backbone) && self.wrapper.is_none_or(has_head)
    }

    pub fn is_decoder(&self) -> bool {
        matches!(self.architecture, Architecture::Decoder(_))
    }

    pub fn is_encoder(&self) -> bool {
        matches!(self.architecture, Architecture::Encoder(_))
    }

    /// Returns the name of the tensor that holds the output head's rows.
    pub fn head_tensor(&self) -> String {
        match self.tied_head {
            true => {
                format!("{}{}.weight", self.root, self.architecture.token_embedding().name.path)
            }
            false => "lm_head.weight".to_owned(),
        }
    }

    /// Returns the longest sequence that a model with learned positions can read. Rotary and
    /// relative positions have no such limit, and only work less well beyond `max_positions`.
    pub fn length_limit(&self) -> Option<usize> {
        let positions = match &self.architecture {
            Architecture::Decoder(decoder) => &decoder.positions,
            Architecture::Encoder(encoder) => &encoder.positions,
            Architecture::EncoderDecoder(_) => return None,
        };
        matches!(positions, PositionEncoding::Learned(_)).then_some(self.max_positions as usize)
    }

    /// Lists the embeddings, the norms and the output head, each with its path and its number of elements.
    pub fn savable_modules(&self) -> Vec<(String, i64)> {
        let linears = HashSet::<String>::from_iter(self.linear_paths());
        let all = self.architecture.modules().into_iter();
        let all = all.map(|own| (format!("{}{}", self.root, own.path), own.shape.iter().product()));
        let head = ("lm_head".to_owned(), self.vocab * self.hidden);
        all.filter(|(path, _)| !linears.contains(path)).chain([head]).collect()
    }

    pub fn token_embedding_path(&self) -> String {
        format!("{}{}", self.root, self.architecture.token_embedding().name.path)
    }
}

fn ids(one_or_many: &Value) -> Vec<u32> {
    let items = one_or_many.as_array().map_or(std::slice::from_ref(one_or_many), Vec::as_slice);
    items.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::rope::RopeScaling;

    fn parse(extra: Value) -> Result<TextConfig, Message> {
        let mut config = json!({
            "model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8,
            "num_attention_heads": 2, "num_hidden_layers": 2, "eos_token_id": 1,
        });
        config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        TextConfig::parse(&config, &json!({"eos_token_id": [2, 3]}))
    }

    #[test]
    fn reads_the_layout_of_transformers_4() {
        let config =
            parse(json!({"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2.0}}))
                .unwrap();
        let Architecture::Decoder(decoder) = &config.architecture else { panic!("{config:?}") };
        let rope = decoder.ropes()[0].clone();
        assert_eq!((rope.theta, rope.scaling), (5e5, RopeScaling::Linear { factor: 2.0 }));
        assert_eq!(config.stop_ids, [1, 2, 3]);
        let unused_window =
            json!({"model_type": "qwen2", "sliding_window": 4, "max_window_layers": 0});
        let architecture = parse(unused_window).unwrap().architecture;
        let windows =
            architecture.input_stack().layers.iter().map(|layer| layer.attention().unwrap().window);
        assert_eq!(Vec::from_iter(windows), [None, None]);
    }

    #[test]
    fn gemmas_rotary_embeddings_read_alike_in_both_layouts() {
        let ropes = |mut extra: Value| {
            extra["model_type"] = "gemma3_text".into();
            extra["num_key_value_heads"] = 1.into();
            let Architecture::Decoder(decoder) = parse(extra).unwrap().architecture else {
                panic!()
            };
            decoder.ropes().to_vec()
        };
        let linear = json!({"rope_type": "linear", "factor": 8.0});
        let old = ropes(
            json!({"rope_theta": 500.0, "rope_local_base_freq": 50.0, "rope_scaling": linear}),
        );
        let new = ropes(json!({"rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
            "sliding_attention": {"rope_theta": 50.0},
        }}));
        assert_eq!(old, new);
        assert_eq!(Vec::from_iter(ropes(json!({})).iter().map(|rope| rope.theta)), [1e6, 1e4]);
    }

    #[test]
    fn refuses_by_name_what_it_would_compute_wrongly() {
        for (extra, named) in [
            (json!({"model_type": "mamba"}), "mamba"),
            (json!({"rope_scaling": {"rope_type": "axial"}}), "axial"),
            (json!({"hidden_act": "relu"}), "relu"),
            (json!({"num_attention_heads": 0}), "num_attention_heads"),
            (json!({"quantization_config": {"quant_method": "gptq"}}), "gptq"),
        ] {
            assert!(parse(extra).unwrap_err().to_string().contains(named), "{named}");
        }
    }
}
