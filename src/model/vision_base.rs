//! Opens the model that an image job starts from, without loading its weights.

use super::location::{ModelLocation, Resolved};
use super::{Adapter, ModelSource, TextConfig, base};
use crate::model::vision::{ImageModelConfig, Preprocessing};
use crate::msg;
use crate::params::model_names::{BUILT_IN, is_built_in};
use crate::params::{Backbone, Params, Task};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::list;

pub struct VisionBaseModel {
    /// The source is `None` for a built-in model that starts from random weights.
    pub source: Option<ModelSource>,
    pub classifier: ImageModelConfig,
    pub weight_files: Vec<String>,
    pub adapter: Option<Adapter>,
}

impl VisionBaseModel {
    /// Opens the model that a job starts from.
    pub fn open(params: &Params) -> Result<VisionBaseModel, FieldError> {
        VisionBaseModel::open_at(&ModelLocation::of_job(params), params.job.task)
    }

    pub fn open_at(location: &ModelLocation, task: Task) -> Result<VisionBaseModel, FieldError> {
        let Resolved { adapter, name, field } = location.resolve()?;
        let detects = task.spec().backbones.contains(&Backbone::Detector);
        if detects && is_built_in(&name) {
            return Err(task.unsuited_model(&name)).at(field);
        }
        if is_built_in(&name) {
            return Ok(VisionBaseModel {
                source: None,
                classifier: ImageModelConfig::built_in(&name),
                weight_files: Vec::new(),
                adapter,
            });
        }
        if !name.contains('/') && !crate::io::files::absolute(&name).is_dir() {
            return Err(msg!("model-not-built-in", model = name, known = list(BUILT_IN))).at(field);
        }
        let source = location.open(&name).at(field)?;
        let model_type = source.json("config.json").at(field)?["model_type"].take();
        let is_text = TextConfig::load(&source, false).is_ok();
        if is_text || (model_type == "detr") != detects {
            return Err(task.unsuited_model(&source.name)).at(field);
        }
        let classifier = ImageModelConfig::load(&source).at(field)?;
        Ok(VisionBaseModel {
            weight_files: base::weight_files(&source).at(field)?,
            source: Some(source),
            classifier,
            adapter,
        })
    }

    /// Returns the classes that the stored head was trained for.
    pub fn trained_labels(&self) -> Vec<String> {
        let Some(adapter) = &self.adapter else { return self.classifier.labels() };
        let source = ModelSource::of_folder(&adapter.folder);
        source
            .and_then(|source| ImageModelConfig::load(&source))
            .map(|classifier| classifier.labels())
            .unwrap_or_default()
    }

    /// Returns the model for these classes, at the job's size of image.
    pub fn for_job(
        &self,
        params: &Params,
        labels: &[String],
    ) -> Result<(ImageModelConfig, Preprocessing), FieldError> {
        let own_size = self.classifier.preprocessing().at("model")?.size;
        let size = params.data.image_size.unwrap_or(own_size);
        if size != own_size && self.source.is_some() && !self.classifier.takes_any_size() {
            return Err(msg!("image-size-fixed", size = own_size)).at("image_size");
        }
        let classifier = self.classifier.adapted(labels, size);
        let preprocessing = classifier.preprocessing().at("model")?.for_job(params);
        Ok((classifier, preprocessing))
    }
}
