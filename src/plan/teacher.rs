//! Opens the model that `teacher_model` names, short of reading its weights.

use crate::data::tokenize::{ChatTokenizer, TokenizerGroup};
use crate::io::files::absolute;
use crate::model::{BaseModel, ModelLocation};
use crate::msg;
use crate::params::Params;
use crate::protocol::RunFolder;
use crate::util::error::{AtField, FieldError};

const FIELD: &str = "teacher_model";

pub struct TeacherModel {
    pub base: BaseModel,
    /// These are the student's parameters, with the model and the adapter's shape of the teacher.
    pub params: Params,
}

impl TeacherModel {
    /// Returns `None` if the job names no teacher. Every error is reported at `teacher_model`.
    pub fn open(student: &Params) -> Result<Option<TeacherModel>, FieldError> {
        let Some(typed) = &student.qat.teacher_model else { return Ok(None) };
        let mut params = Params { tokenizer: Default::default(), ..student.clone() };
        let mut location = ModelLocation {
            model: typed.clone(),
            revision: None,
            trained: None,
            ..ModelLocation::of_job(student)
        };
        let folder = absolute(typed);
        if folder.is_dir() {
            crate::io::allowed_paths::admit(&folder).at(FIELD)?;
            if let Some(run) = RunFolder::new(folder).read_job().at(FIELD)? {
                if !run.job.task.is_text_causal() {
                    return Err(student.job.task.unsuited_model(typed)).at(FIELD);
                }
                location =
                    ModelLocation { trained: Some(typed.clone()), ..ModelLocation::of_job(&run) };
                params.tuning = run.tuning;
            }
        }
        let base = BaseModel::open_at(&location, student.job.task).map_err(at_teacher)?;
        Ok(Some(TeacherModel { base, params }))
    }

    /// Refuses a teacher that cannot read the rows of `student`, which `tokenizer` encodes.
    pub fn check_fits(
        &self,
        student: &BaseModel,
        tokenizer: &ChatTokenizer,
    ) -> Result<(), FieldError> {
        let own =
            TokenizerGroup::new(&self.base, &self.params).and_then(|group| group.encoder(None));
        if self.base.config.vocab != student.config.vocab
            || !own.map_err(at_teacher)?.tokenizer.has_vocabulary_of(tokenizer)
        {
            return Err(msg!("teacher-other-vocabulary", model = &self.base.source.name)).at(FIELD);
        }
        match self.base.config.length_limit() {
            Some(limit) if limit < self.params.data.max_length as usize => {
                Err(msg!("teacher-too-short", limit = limit)).at(FIELD)
            }
            _ => Ok(()),
        }
    }
}

fn at_teacher(error: FieldError) -> FieldError {
    FieldError::new(FIELD, error.message)
}
