//! Runs inference with a trained tabular model.

use std::collections::BTreeMap;

use anyhow::Result;
use nibble::data::tabular::{Reader, Row, Schema};
use nibble::data::{self, Dataset, Example, Source};
use nibble::msg;
use nibble::params::Params;
use nibble::protocol::{Answer, EvalRequest, Evaluated, Phase, Question};
use serde_json::json;

use super::{Answers, InferenceModel, progress, say, warn};
use crate::artifact::trained_model::TrainedModel;
use crate::models::{InitialWeights, Mlp, Trees};
use crate::runtime::context::Context;
use crate::tasks::tabular::{Learner, Predictor};

const BATCH_ROWS: usize = 1024;

pub struct TableInference<'a> {
    params: &'a Params,
    predictor: Predictor,
}

impl<'a> TableInference<'a> {
    pub fn load(trained: &'a TrainedModel, context: Context) -> Result<TableInference<'a>> {
        let TrainedModel { params, folder, packed_file, .. } = trained;
        let schema = Schema::read(&trained.folder)?;
        let learner = if params.job.grows_trees() {
            Learner::Trees(Trees::read(folder, &schema)?.into())
        } else {
            let weight_files =
                &[packed_file.clone().unwrap_or_else(|| folder.join("model.safetensors"))];
            let start =
                InitialWeights { weight_files, adapter: None, keeps_head: true, annealing: None };
            Learner::Mlp(Mlp::load(&schema, start, trained.plan(), context)?.into())
        };
        Ok(TableInference { params, predictor: Predictor { schema, learner } })
    }

    fn with_reader<T>(params: &Params, read: impl FnOnce(Reader) -> T) -> T {
        read(Reader {
            params,
            max_rows: usize::MAX,
            on_progress: &mut |rows| progress(Phase::Data, rows as u64, 0),
        })
    }
}

impl InferenceModel for TableInference<'_> {
    fn evaluate(&self, request: &EvalRequest) -> Result<Evaluated> {
        let source =
            Source::given(super::only_path(request)?, &super::split_names(request), self.params)?;
        super::warn_of_missing_split(request, &source)?;
        let mut notes = Vec::new();
        let rows = Self::with_reader(self.params, |mut reader| {
            reader.read_split(&source, &self.predictor.schema, request.max_rows, &mut notes)
        })?;
        notes.into_iter().try_for_each(|note| warn(note.message))?;
        Ok(Evaluated { metrics: json!(self.predictor.evaluate(&rows)?.0), ..Evaluated::default() })
    }

    fn predict(&self, data_path: &str, _: u32) -> Result<()> {
        let source = Source::given(data_path, &super::default_eval_splits(), self.params)?;
        let schema = &self.predictor.schema;
        let Dataset { mapping, examples } =
            Dataset::of_schema(&source, &schema.expected_columns(), false)?;
        let mut examples = examples.peekable();
        let mut done = 0;
        // Each column is warned of once, for its first unknown value.
        let mut unknown = BTreeMap::new();
        while examples.peek().is_some() {
            progress(Phase::Sample, done, 0)?;
            let mut lines = Vec::new();
            let mut rows = Vec::<Row>::new();
            for row in examples.by_ref().take(BATCH_ROWS) {
                let data::Row { place, content } = row?.and_then(|example| match example {
                    Example::Fields(fields) => {
                        for (column, warning) in schema.unknown_categories(&fields) {
                            unknown.entry(column).or_insert(warning);
                        }
                        schema.encode(&fields)
                    }
                    _ => unreachable!("a table's rows are fields"),
                });
                let Ok(row) = content.map_err(|reason| warn(place.say(reason))) else { continue };
                lines.push(place.line);
                rows.push(row);
            }
            done += rows.len() as u64;
            let mut predictions = lines.into_iter().zip(self.predictor.predict(&rows)?);
            predictions.try_for_each(|(line, prediction)| {
                say(super::keyed_result("line", line, prediction))
            })?;
        }
        Ok(unknown.into_values().chain(mapping.omissions.file_warnings()).try_for_each(warn)?)
    }

    fn answer(&self, question: Question) -> Result<Answers<'_>> {
        let Question::Inputs(cells) = question else {
            return Err(msg!("question-needs-text").into());
        };
        let schema = &self.predictor.schema;
        let fields = data::read_given(&cells, &schema.expected_columns())?;
        let predictions = self.predictor.predict(&[schema.encode(&fields)?])?;
        let warnings = schema.unknown_categories(&fields).into_iter().map(|(_, warning)| warning);
        let answers =
            warnings.map(Answer::Warning).chain(predictions.into_iter().map(Answer::Result));
        Ok(Box::new(answers.map(Ok)))
    }

    fn eval_loss(&self, _: &Params, _: usize) -> Result<(f64, usize)> {
        unreachable!("only an export that is quantized again is checked")
    }
}
