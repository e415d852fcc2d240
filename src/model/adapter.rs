//! Opens the PEFT adapter that a job starts from, and checks it against the job.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{LinearWeight, TensorFile};
use crate::io::files::unreadable;
use crate::msg;
use crate::params::{Tuner, Tuning, names_module};
use crate::util::i18n::Message;

pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
const ADAPTER_CONFIG: &str = "adapter_config.json";
/// The prefix that PEFT puts before the model's own tensor names.
pub const PEFT_PREFIX: &str = "base_model.model.";

/// PEFT's settings that change the mathematics in ways that Nibble does not follow.
const UNSUPPORTED: &[&str] =
    &["lora_bias", "layer_replication", "trainable_token_indices", "rank_pattern", "alpha_pattern"];

/// A task's head is kept whole beside an adapter, without being among a job's `modules_to_save`.
const HEADS: &[&str] = &[
    "classifier",
    "pre_classifier",
    "pooler",
    "head",
    "score",
    "qa_outputs",
    "class_labels_classifier",
    "bbox_predictor",
];

#[derive(Clone)]
pub struct Adapter {
    pub folder: PathBuf,
    config: Value,
}

impl Adapter {
    /// Returns `None` if the folder holds no adapter.
    pub fn open(folder: &Path) -> Result<Option<Adapter>, Message> {
        [ADAPTER_CONFIG, ADAPTER_WEIGHTS]
            .into_iter()
            .try_for_each(|name| crate::io::allowed_paths::admit(&folder.join(name)))?;
        Adapter::open_own(folder)
    }

    /// Opens an adapter that this process has written, whose folder need not be one that jobs may read.
    pub fn open_own(folder: &Path) -> Result<Option<Adapter>, Message> {
        let path = folder.join(ADAPTER_CONFIG);
        if !path.exists() {
            return Ok(None);
        }
        let config: Value = serde_json::from_str(&crate::io::text::read_text(&path)?)
            .map_err(|error| unreadable(&path, error))?;
        let is_unset = |value: &Value| ["null", "false", "{}", "[]"].contains(&&*value.to_string());
        let is_set = |name: &&&str| !is_unset(&config[**name]);
        match UNSUPPORTED.iter().find(is_set) {
            Some(name) => Err(msg!("adapter-unsupported", name = *name)),
            None if config["peft_type"] != "LORA" => {
                Err(msg!("adapter-unsupported", name = "peft_type"))
            }
            None if config["bias"].as_str().is_some_and(|bias| bias != "none") => {
                Err(msg!("adapter-unsupported", name = "bias"))
            }
            None => Ok(Some(Adapter { folder: folder.to_owned(), config })),
        }
    }

    pub fn base_model(&self) -> Option<&str> {
        self.config["base_model_name_or_path"].as_str()
    }

    /// Refuses settings under which the job would not start out as this adapter, and names the ones
    /// that would. `paths` are the model's linear layers, and `experts` those of its routed experts.
    pub fn check_fits(
        &self,
        tuning: &Tuning,
        paths: &[String],
        experts: &[LinearWeight],
    ) -> Result<(), Message> {
        let names = TensorFile::open(&self.folder.join(ADAPTER_WEIGHTS))?.names();
        let saved: BTreeSet<&str> = names
            .iter()
            .filter_map(|name| name.strip_prefix(PEFT_PREFIX)?.strip_suffix(".lora_A.weight"))
            .collect();
        // The names in the file do not say which of the experts' stacks they adapt.
        let parameters = self.config["target_parameters"].as_array().into_iter().flatten();
        let parameters = Vec::from_iter(parameters.filter_map(Value::as_str));
        let stacks = BTreeSet::from_iter(experts.iter().map(LinearWeight::peft_target));
        let is_listed = |stack: &str| parameters.iter().any(|entry| names_module(entry, stack));
        if parameters.iter().any(|entry| !stacks.iter().any(|stack| names_module(entry, stack))) {
            return Err(msg!("adapter-unsupported", name = "target_parameters"));
        }
        let listed =
            BTreeSet::from_iter(stacks.iter().map(String::as_str).filter(|stack| is_listed(stack)));
        let is_of_stack = |name: &&str| {
            let module = name.trim_end_matches(".base_layer");
            listed.iter().any(|stack| stack.rsplit_once('.').is_some_and(|(own, _)| own == module))
        };
        let adapted = BTreeSet::from_iter(saved.into_iter().filter(|name| !is_of_stack(name)));
        let in_experts = BTreeSet::from_iter(experts.iter().map(|own| own.path.as_str()));
        let paths = BTreeSet::from_iter(
            paths.iter().map(String::as_str).filter(|path| !in_experts.contains(path)),
        );
        if let Some(foreign) = adapted.iter().find(|name| !paths.contains(*name)) {
            return Err(msg!("adapter-other-model", name = *foreign));
        }
        // Beside experts, a name such as `down_proj` needs its parent's to mean one kind of layer.
        let ending = |path: &&str| {
            let start = path.rmatch_indices('.').nth(usize::from(!experts.is_empty()));
            start.map_or(*path, |(at, _)| &path[at + 1..]).to_owned()
        };
        let modules = BTreeSet::from_iter(adapted.iter().chain(&listed).map(ending));
        let has_same_targets =
            paths.iter().all(|path| tuning.adapts(path) == adapted.contains(path))
                && experts
                    .iter()
                    .all(|own| own.is_adapted(tuning) == listed.contains(&*own.peft_target()));
        let kept_whole = self.config["modules_to_save"].as_array().into_iter().flatten();
        let kept_whole = Vec::from_iter(
            kept_whole.filter_map(Value::as_str).filter(|name| !HEADS.contains(name)),
        );
        let in_file = names
            .iter()
            .filter_map(|name| Some(name.strip_prefix(PEFT_PREFIX)?.rsplit_once('.')?.0));
        let in_file = Vec::from_iter(
            in_file.filter(|path| kept_whole.iter().any(|entry| path.ends_with(entry))),
        );
        let has_same_saved = in_file.iter().all(|path| tuning.saves(path))
            && tuning.saved_modules().all(|entry| in_file.iter().any(|path| path.ends_with(entry)));
        let saved_names =
            BTreeSet::from_iter(in_file.iter().filter_map(|path| path.rsplit('.').next()));
        let number = |name: &str| self.config[name].as_f64().unwrap_or(8.0);
        let flag = |name: &str| self.config[name] == true;
        let settings = [
            ("tuner", tuning.tuner == Tuner::Lora, "lora".to_owned()),
            ("lora_rank", f64::from(tuning.lora_rank) == number("r"), number("r").to_string()),
            (
                "lora_alpha",
                tuning.lora_alpha == number("lora_alpha"),
                number("lora_alpha").to_string(),
            ),
            ("use_rslora", tuning.use_rslora == flag("use_rslora"), flag("use_rslora").to_string()),
            ("use_dora", tuning.use_dora == flag("use_dora"), flag("use_dora").to_string()),
            ("target_modules", has_same_targets, Vec::from_iter(modules).join(",")),
            ("modules_to_save", has_same_saved, Vec::from_iter(saved_names).join(",")),
        ];
        let needed: Vec<_> = settings
            .iter()
            .filter(|(_, agrees, _)| !agrees)
            .map(|(name, _, value)| msg!("setting", name = *name, value = value.to_string()))
            .collect();
        if needed.is_empty() {
            Ok(())
        } else {
            Err(msg!("adapter-settings-differ", needed = needed))
        }
    }
}
