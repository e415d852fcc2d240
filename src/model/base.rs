//! Opens the text model that a job starts from, short of reading its weights.

use crate::model::location::{ModelLocation, Resolved};
use crate::model::{Adapter, ModelSource, PAIR_CLASSES, TensorFile, TextConfig};
use crate::msg;
use crate::params::model_names::is_built_in;
use crate::params::{Objective, Params, Task};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;

const POOLING: &str = "1_Pooling/config.json";

pub struct BaseModel {
    /// The files of `model`, or of `init_from` if that is a fully tuned model.
    pub source: ModelSource,
    pub config: TextConfig,
    pub weight_files: Vec<String>,
    /// The adapter that `init_from` names, if it names one.
    pub adapter: Option<Adapter>,
}

/// Returns the names of the weight files, after checking those on disk for damage.
pub(super) fn weight_files(source: &ModelSource) -> Result<Vec<String>, Message> {
    let names = source.weight_files()?;
    for path in names.iter().filter_map(|name| source.on_disk(name)) {
        TensorFile::open(&path)?;
    }
    Ok(names)
}

impl BaseModel {
    /// Returns the classes that the stored head was trained for, in the order of their ids.
    pub fn trained_labels(&self) -> Vec<String> {
        let own = self.adapter.as_ref().and_then(|adapter| {
            ModelSource::open(&adapter.folder.to_string_lossy(), None, "config.json").ok()
        });
        let source = own.as_ref().unwrap_or(&self.source);
        let config = source
            .json(source.on_disk(PAIR_CLASSES).map_or("config.json", |_| PAIR_CLASSES))
            .unwrap_or_default();
        (0..)
            .map_while(|number: u32| {
                Some(config["id2label"][number.to_string()].as_str()?.to_owned())
            })
            .collect()
    }

    /// Returns whether a sentence embedder pools by its first token (CLS) and not by the mean.
    pub fn pools_first_token(&self) -> bool {
        let pooling = self.source.json(POOLING).unwrap_or_default();
        pooling["pooling_mode_cls_token"] == true || pooling["pooling_mode"] == "cls"
    }

    /// Opens the model that a job starts from.
    pub fn open(params: &Params) -> Result<BaseModel, FieldError> {
        BaseModel::open_at(&ModelLocation::of_job(params), params.job.task)
    }

    pub fn open_at(location: &ModelLocation, task: Task) -> Result<BaseModel, FieldError> {
        let Resolved { adapter, name, field } = location.resolve()?;
        if is_built_in(&name) {
            return Err(msg!("model-for-images", model = name)).at(field);
        }
        let source =
            ModelSource::open(&name, location.revision.as_deref(), "config.json").at(field)?;
        let model_type = source.json("config.json").at(field)?["model_type"].take();
        if ["resnet", "vit", "detr"].iter().any(|kind| model_type == *kind) {
            return Err(task.unsuited_model(&source.name)).at(field);
        }
        let mut config = TextConfig::load(&source, task.reads_images()).at(field)?;
        if !config.suits(task) {
            return Err(task.unsuited_model(&source.name)).at(field);
        }
        // A task that generates no text never reads the language head, so it needs no weight for
        // it.
        let objective = task.spec().objective;
        config.tied_head |= !task.writes_text() && objective != Objective::Seq2seq;
        // sentence-transformers stores the body alone, so its tensors have no prefix.
        if objective == Objective::Embedding {
            config.root = "";
            // A download that fails must not pass for a model without this file.
            source.optional(POOLING).at(field)?;
        }
        Ok(BaseModel { weight_files: weight_files(&source).at(field)?, source, config, adapter })
    }
}
