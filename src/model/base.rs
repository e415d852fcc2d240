//! Opens the text model that a job starts from, short of reading its weights.

use crate::model::embedder::{Embedder, MODULES, Prompts};
use crate::model::location::{ModelLocation, Resolved};
use crate::model::{Adapter, ModelSource, PAIR_CLASSES, TensorFile, TextConfig};
use crate::msg;
use crate::params::model_names::is_built_in;
use crate::params::{Objective, Params, ReaderVersion, Task};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;

pub struct BaseModel {
    /// The files of `model`, or of `init_from` if that is a fully tuned model.
    pub source: ModelSource,
    pub config: TextConfig,
    pub weight_files: Vec<String>,
    /// The adapter that `init_from` names, if it names one.
    pub adapter: Option<Adapter>,
}

/// Returns the files beside an adapter, which describe the model that it was trained into.
fn files_of(adapter: &Adapter) -> Option<ModelSource> {
    ModelSource::of_folder(&adapter.folder).ok()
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
        let own = self.adapter.as_ref().and_then(files_of);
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

    /// Opens the model that a job starts from.
    pub fn open(params: &Params) -> Result<BaseModel, FieldError> {
        let mut base = BaseModel::open_at(&ModelLocation::of_job(params), params.job.task)?;
        // A run that began without prompts can resume only on the same tokens.
        if let (Some(embedder), ReaderVersion::V1) =
            (&mut base.config.embedder, params.data.reader_version)
        {
            embedder.prompts = Prompts::default();
        }
        Ok(base)
    }

    pub fn open_at(location: &ModelLocation, task: Task) -> Result<BaseModel, FieldError> {
        let Resolved { adapter, name, field } = location.resolve()?;
        if is_built_in(&name) {
            return Err(msg!("model-for-images", model = name)).at(field);
        }
        let source = location.open(&name).at(field)?;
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
        if objective == Objective::Embedding {
            // sentence-transformers stores the body alone, so its tensors have no prefix.
            config.root = "";
            let own = adapter.as_ref().and_then(files_of);
            let own = own.filter(|own| own.on_disk(MODULES).is_some());
            let files = own.as_ref().unwrap_or(&source);
            config.embedder = Some(Embedder::load(files, config.is_decoder()).at(field)?);
        }
        let weight_files = weight_files(&source).at(field)?;
        Ok(BaseModel { weight_files, source, config, adapter })
    }
}
