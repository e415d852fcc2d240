//! A finished text model at work.

use std::cell::OnceCell;

use anyhow::Result;
use nibble::data::text::{Lengths, Reader, fit};
use nibble::data::tokenize::{Encoder, Tokenized};
use nibble::data::{Chat, Dataset, Example, Row, Source};
use nibble::io::archive::Entry;
use nibble::model::BaseModel;
use nibble::msg;
use nibble::params::{Params, Task, Tuner};
use nibble::plan::memory::TextPlan;
use nibble::protocol::{Answer, GenerationSettings, Metrics, Phase, Question};
use nibble::util::i18n::Message;
use serde_json::{Value, json};

use super::reply::Reply;
use super::{Answers, InferenceModel, progress, say, warn};
use crate::artifact::trained_model::TrainedModel;
use crate::layers::Pass;
use crate::models::{Decoder, ImageInput, Network};
use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::tasks::objectives::{self, Objective};
use crate::tasks::{MicroBatchLimits, mean_scores};

/// Of a prompt and its reply together. It bounds the memory that one question can take.
const MAX_TOKENS: usize = 8192;

pub struct TextModel<'a> {
    trained: &'a TrainedModel,
    base: BaseModel,
    encoder: Encoder,
    network: Network,
    /// After full tuning, the model as it was is another one, loaded when it is first asked.
    untuned: OnceCell<Network>,
}

fn load_network(
    trained: &TrainedModel,
    params: &Params,
    context: Context,
) -> Result<(BaseModel, Network)> {
    let base = BaseModel::open(params)?;
    let files = trained.weight_files(&base.source, &base.weight_files)?;
    let has_classes = match params.job.task {
        Task::TextClassification | Task::TokenClassification => true,
        Task::SentenceEmbedding => trained.folder.join(nibble::model::PAIR_CLASSES).exists(),
        _ => false,
    };
    let (labels, on_progress) =
        (if has_classes { base.trained_labels() } else { Vec::new() }, &|done, total| {
            Ok(progress(Phase::Load, done, total)?)
        });
    let network = Network::load(&base, &files, params, labels, context, on_progress)?;
    Ok((base, network))
}

impl<'a> TextModel<'a> {
    pub fn load(trained: &'a TrainedModel, context: Context) -> Result<TextModel<'a>> {
        let (base, network) = load_network(trained, &trained.result_params(), context)?;
        Ok(TextModel {
            encoder: trained.encoder(&base)?,
            trained,
            base,
            network,
            untuned: OnceCell::new(),
        })
    }

    fn objective(&self, max_new_tokens: Option<u32>) -> Box<dyn Objective> {
        let mut params = self.trained.params.clone();
        params.evaluation.max_new_tokens =
            max_new_tokens.unwrap_or(params.evaluation.max_new_tokens);
        if !self.trained.has_adapter() {
            // So it is for a merged export too.
            params.tuning.tuner = Tuner::Full;
        }
        objectives::for_job(&params, &self.base, &self.encoder.tokenizer)
    }

    /// For any model but one that writes.
    fn predict_one(&self, objective: &dyn Objective, example: &Example) -> Result<Value> {
        let mut row = self.encoder.tokenizer.encode(example)?;
        if row.labelled.is_none() {
            row = fit(row, &self.trained.params, self.base.config.vocab)?;
        }
        let rows = [row];
        let output = objective.forward(&self.network, &rows, Pass::Eval);
        let mut prediction = objective.predictions(&self.network, &output, &rows)?.remove(0);
        if rows[0].labelled.as_ref().is_some_and(|row| row.was_cut) {
            prediction["truncated"] = true.into();
        }
        Ok(prediction)
    }

    fn read<T>(&self, params: &Params, read: impl FnOnce(Reader) -> T) -> T {
        let on_progress = &mut |rows| progress(Phase::Data, rows as u64, 0);
        read(Reader {
            params,
            encoder: &self.encoder,
            vocab: self.base.config.vocab,
            quick_check_rows: None,
            on_progress,
        })
    }

    fn score(&self, rows: &[&Tokenized]) -> Result<Metrics> {
        let (context, lengths) = (self.network.context, Lengths::new(1, 1.0, [1].into_iter()));
        let plan = TextPlan::new(&self.base.config, &self.trained.params, context.budget, &lengths);
        let limits = MicroBatchLimits {
            rows: self.trained.params.valid_batch_size(),
            tokens: plan.token_budget,
        };
        if self.network.labels.is_empty() && rows.iter().any(|row| !row.classes().is_empty()) {
            return Err(msg!("eval-no-classes").into());
        }
        if !self.trained.params.job.task.is_causal() {
            let (mut objective, on_progress) =
                (self.objective(None), &|done, total| progress(Phase::Evaluate, done, total));
            if self.trained.params.job.task == Task::LlmDpo {
                objective.look_ahead(self.untuned()?, rows, on_progress)?;
            }
            return Ok(objectives::evaluate(
                &*objective,
                &self.network,
                rows,
                limits,
                &ProcessGroup::alone(),
                on_progress,
            )?
            .0);
        }
        mean_scores(self.network.decoder(), rows, limits, &ProcessGroup::alone(), &|done, total| {
            progress(Phase::Evaluate, done, total)
        })
    }

    /// A model that was trained on plain text continues the turns' text.
    fn prompt(&self, chat: &Chat) -> Result<Vec<u32>, Message> {
        let tokenizer = &self.encoder.tokenizer;
        if self.trained.params.job.task.is_chat() {
            return tokenizer.encode_prompt(chat);
        }
        let text = String::from_iter(chat.turns.iter().map(|turn| turn.content.as_str()));
        Ok([tokenizer.start_ids.clone(), tokenizer.ids(&text)?].concat())
    }

    fn reply<'s>(
        &'s self,
        chat: &Chat,
        image: Option<Entry>,
        mut writing: GenerationSettings,
        decoder: &'s Decoder,
        pass: Pass,
    ) -> Result<Reply<'s>, Message> {
        let (prompt, limit) =
            (self.prompt(chat)?, MAX_TOKENS.min(self.base.config.max_positions as usize));
        if prompt.is_empty() {
            return Err(msg!("question-needs-text"));
        }
        if prompt.len() >= limit {
            return Err(msg!("question-too-long", tokens = prompt.len(), limit = limit));
        }
        writing.max_tokens = writing.max_tokens.min((limit - prompt.len()) as u32);
        if image.is_none() && decoder.tower.is_some() {
            return Err(msg!("question-needs-image"));
        }
        let image = image
            .map(|file| ImageInput::of(&self.encoder.tokenizer.see(file, &prompt)?))
            .transpose()?;
        Ok(Reply::new(decoder, pass, &self.encoder.tokenizer, &prompt, image, writing))
    }

    /// With its adapter off, it is the model before its training.
    fn untuned(&self) -> Result<&Network> {
        if !self.trained.has_adapter() && self.untuned.get().is_none() {
            let (_, network) =
                load_network(self.trained, &self.trained.base_params(), self.network.context)?;
            self.untuned.get_or_init(|| network);
        }
        Ok(self.untuned.get().unwrap_or(&self.network))
    }

    fn write_one(&self, example: &Example, max_new_tokens: u32) -> Result<Value> {
        let (chat, image) = match example {
            Example::Chat(chat) => (chat.clone(), None),
            Example::Fields(fields) => (Chat::about_image(fields), fields.image.clone()),
            _ => unreachable!("a language model's questions are chats"),
        };
        let file = image.as_ref().map(|file| ("file", json!(file.name)));
        let whole = self
            .reply(
                &chat,
                image,
                GenerationSettings::greedy(max_new_tokens),
                self.network.decoder(),
                Pass::Eval,
            )?
            .finish()?;
        let prompt = ("prompt", json!(chat.turns.last().map(|turn| &turn.content)));
        Ok(file
            .into_iter()
            .chain([prompt])
            .chain(["output", "finish_reason"].map(|name| (name, whole[name].clone())))
            .collect())
    }
}

impl InferenceModel for TextModel<'_> {
    fn evaluate(&self, data_path: &str, names: &[&str], split: Option<&str>) -> Result<Value> {
        let (source, mut notes) = (super::scored_source(data_path, names, split)?, Vec::new());
        let part = self
            .read(&self.trained.params, |mut reader| reader.read_part(source, None, &mut notes))?;
        notes.into_iter().try_for_each(|note| warn(note.message))?;
        Ok(json!(self.score(&Vec::from_iter(&part.rows))?))
    }

    fn predict(&self, data_path: &str, max_new_tokens: u32) -> Result<()> {
        let params = &self.trained.params;
        let Dataset { mapping, examples } = match (params.job.task == Task::Vlm)
            .then(|| Dataset::of_bare_images(data_path))
            .flatten()
        {
            Some(images) => images,
            None => {
                Dataset::questions(&Source::given(data_path, &super::predicted_parts())?, params)?
            }
        };
        mapping.notes.into_iter().try_for_each(warn)?;
        let objective = (!self.trained.params.job.task.writes_text())
            .then(|| self.objective(Some(max_new_tokens)));
        for (done, row) in examples.enumerate() {
            progress(Phase::Sample, done as u64, 0)?;
            let Row { place, content } = row?;
            let predicted = content.map_err(Into::into).and_then(|example| match &objective {
                Some(objective) => self.predict_one(&**objective, &example),
                None => self.write_one(&example, max_new_tokens),
            });
            match predicted {
                Ok(prediction) => say(super::result_at("line", place.line, prediction))?,
                Err(error) => warn(place.say(error.downcast()?))?,
            }
        }
        Ok(())
    }

    fn answer(&self, question: Question) -> Result<Answers<'_>> {
        match question {
            Question::Chat { messages, image, is_for_base, writing } => {
                let (network, pass) = if is_for_base {
                    (self.untuned()?, Pass::Base)
                } else {
                    (&self.network, Pass::Eval)
                };
                let image = image.as_deref().map(super::given_image).transpose()?;
                let mut reply = self.reply(
                    &Chat::of_messages(&messages)?,
                    image,
                    writing,
                    network.decoder(),
                    pass,
                )?;
                Ok(Box::new(std::iter::repeat_with(move || reply.advance())))
            }
            Question::Inputs(given) => {
                let example = Example::of_inputs(self.trained.params.job.task, &given)?;
                Ok(Box::new(
                    [self.predict_one(&*self.objective(None), &example).map(Answer::Result)]
                        .into_iter(),
                ))
            }
            Question::Image { .. } => Err(msg!("question-needs-text").into()),
        }
    }

    fn loss_on_scored(&self, params: &Params, most_rows: usize) -> Result<(f64, usize)> {
        let corpus = self.read(params, |reader| reader.read())?;
        let (_, mut rows) = corpus.scored(params);
        rows.truncate(most_rows);
        Ok((self.score(&rows)?.get("loss").copied().unwrap_or(f64::NAN), rows.len()))
    }
}
