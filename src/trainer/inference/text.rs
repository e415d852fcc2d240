//! Runs inference with a trained model that reads tokens.

use std::cell::OnceCell;

use anyhow::Result;
use nibble::data::text::{Lengths, Reader, fit};
use nibble::data::tokenize::{Encoder, Tokenized};
use nibble::data::{Chat, Dataset, Example, Place, Row, Source};
use nibble::io::archive::Entry;
use nibble::model::{BaseModel, ModelLocation, result_folder};
use nibble::msg;
use nibble::params::{Objective as ObjectiveKind, Params, ReaderVersion, RowKind, Tuner, Values};
use nibble::plan::memory::TextPlan;
use nibble::protocol::{Answer, GenerationSettings, Metrics, Phase, QUESTIONS_TOGETHER, Question};
use nibble::util::i18n::Message;
use serde_json::{Value, json};

use super::batch::{Batch, Room};
use super::in_order::{InOrder, Prediction};
use super::reply::Reply;
use super::{Answers, InferenceModel, progress, say, warn};
use crate::artifact::trained_model::TrainedModel;
use crate::layers::Pass;
use crate::models::{ImageInput, LoadPlan, Network};
use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::hardware;
use crate::tasks::objectives::{self, Objective};
use crate::tasks::{MicroBatchLimits, Prompt, Sequence, evaluate_next_token};

/// A prompt and its reply together have at most this many tokens, which bounds the memory that one
/// question can take.
const MAX_TOKENS: usize = 8192;

pub struct TextInference<'a> {
    trained: &'a TrainedModel,
    base: BaseModel,
    encoder: Encoder,
    network: Network,
    /// Without an adapter, the model before training is a second network, loaded on first use.
    base_network: OnceCell<Network>,
    /// These are the replies that the trained model is writing, and those of the model before training.
    batches: [Batch; 2],
    /// Each batch's KV caches may take this much, which is an eighth of what the loaded model left free.
    cache_bytes: u64,
}

/// Whether the model's head predicts named classes.
fn has_classes(trained: &TrainedModel) -> bool {
    use ObjectiveKind::*;
    match trained.params.job.task.spec().objective {
        Classification | MultiLabel | TokenTags => true,
        Embedding => trained.folder.join(nibble::model::PAIR_CLASSES).exists(),
        NextToken | Dpo | Orpo | Reward | Regression | AnswerSpans | Seq2seq | Detection
        | TableTargets => false,
    }
}

/// Whether the loss compares the model with a reference model, which is the one before training.
fn needs_reference_model(objective: ObjectiveKind) -> bool {
    use ObjectiveKind::*;
    match objective {
        Dpo => true,
        NextToken | Orpo | Reward | Classification | MultiLabel | Regression | TokenTags
        | AnswerSpans | Seq2seq | Embedding | Detection | TableTargets => false,
    }
}

fn load_network(
    trained: &TrainedModel,
    location: &ModelLocation,
    plan: LoadPlan,
    context: Context,
) -> Result<(BaseModel, Network)> {
    let base = BaseModel::open_at(location, trained.params.job.task)?;
    let files = trained.weight_files(&base.source, &base.weight_files)?;
    let labels = if has_classes(trained) { base.trained_labels() } else { Vec::new() };
    let on_progress = &|done, total| Ok(progress(Phase::Load, done, total)?);
    let network = Network::load(&base, &files, plan, labels, context, on_progress)?;
    Ok((base, network))
}

impl<'a> TextInference<'a> {
    pub fn load(trained: &'a TrainedModel, context: Context) -> Result<TextInference<'a>> {
        let (base, network) = load_network(trained, &trained.location(), trained.plan(), context)?;
        Ok(TextInference {
            encoder: trained.encoder(&base)?,
            trained,
            base,
            network,
            base_network: OnceCell::new(),
            batches: Default::default(),
            cache_bytes: hardware::free_bytes(context.device) / 8,
        })
    }

    fn objective(&self, max_new_tokens: Option<u32>) -> Box<dyn Objective> {
        let mut params = self.trained.params.clone();
        params.tuning.init_from = None;
        params.evaluation.max_new_tokens =
            max_new_tokens.unwrap_or(params.evaluation.max_new_tokens);
        if !self.trained.has_adapter() {
            // A merged export has no adapter either, so it counts as fully tuned.
            params.tuning.tuner = Tuner::Full;
        }
        objectives::for_job(&params, &self.base, &self.encoder.tokenizer)
    }

    /// Predicts one example with any model but a causal language model, for which there is
    /// `start_reply()`.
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

    fn with_reader<T>(&self, params: &Params, read: impl FnOnce(Reader) -> T) -> T {
        let on_progress = &mut |rows| progress(Phase::Data, rows as u64, 0);
        read(Reader {
            params,
            encoder: &self.encoder,
            vocab: self.base.config.vocab,
            quick_check_rows: None,
            on_progress,
        })
    }

    /// Returns the objective, with the log-probabilities of the model that `run` started from if it
    /// needs them.
    fn objective_for_scoring(
        &self,
        run: &Params,
        rows: &[&Tokenized],
    ) -> Result<Box<dyn Objective>> {
        let on_progress = &|done, total| progress(Phase::Evaluate, done, total);
        let mut objective = self.objective(None);
        if !needs_reference_model(run.job.task.spec().objective) {
            return Ok(objective);
        }
        match run.tuning.init_from.as_ref().filter(|_| run.data.reader_version == ReaderVersion::V2)
        {
            Some(earlier) if result_folder(earlier).is_ok() => {
                let (start, plan) = (ModelLocation::of_job(run), LoadPlan::for_training(run));
                let (_, reference) =
                    load_network(self.trained, &start, plan, self.network.context)?;
                objective = objectives::for_job(run, &self.base, &self.encoder.tokenizer);
                objective.precompute_reference(&reference, rows, on_progress)?;
            }
            gone => {
                gone.into_iter()
                    .try_for_each(|path| warn(msg!("dpo-reference-gone", path = path)))?;
                objective.precompute_reference(self.base_network()?, rows, on_progress)?;
            }
        }
        Ok(objective)
    }

    /// Scores the rows. `run` holds the parameters of the run that this model is, or was exported from.
    fn score(&self, run: &Params, rows: &[&Tokenized]) -> Result<Metrics> {
        let context = self.network.context;
        let lengths = Lengths::new(1, 1.0, [1].into_iter());
        let plan =
            TextPlan::new(&self.base.config, None, &self.trained.params, context.budget, &lengths);
        let limits = MicroBatchLimits {
            rows: self.trained.params.valid_batch_size(),
            tokens: plan.token_budget,
            repeats_per_token: self.network.repeats_per_token(),
        };
        if self.network.labels.is_empty() && rows.iter().any(|row| !row.classes().is_empty()) {
            return Err(msg!("eval-no-classes").into());
        }
        if !self.trained.params.job.task.is_causal() {
            let objective = self.objective_for_scoring(run, rows)?;
            let on_progress = &|done, total| progress(Phase::Evaluate, done, total);
            return Ok(objectives::evaluate(
                &*objective,
                &self.network,
                rows,
                limits,
                &ProcessGroup::single_process(),
                on_progress,
            )?
            .0);
        }
        evaluate_next_token(
            self.network.decoder(),
            rows,
            limits,
            &ProcessGroup::single_process(),
            &|done, total| progress(Phase::Evaluate, done, total),
        )
    }

    /// Tokenizes a prompt. A model that was trained on plain text gets the turns' text joined
    /// together, with no chat template.
    fn prompt(&self, chat: &Chat) -> Result<Vec<u32>, Message> {
        let tokenizer = &self.encoder.tokenizer;
        if self.trained.params.job.task.is_chat() {
            return tokenizer.encode_prompt(chat);
        }
        let text = String::from_iter(chat.turns.iter().map(|turn| turn.content.as_str()));
        Ok([tokenizer.start_ids.clone(), tokenizer.ids(&text)?].concat())
    }

    /// Begins a reply, which waits for memory only if `always_admitted` others are ahead of it.
    fn reply<'s>(
        &'s self,
        chat: &Chat,
        images: &[Entry],
        mut writing: GenerationSettings,
        is_for_base: bool,
        always_admitted: usize,
    ) -> Result<Reply<'s>> {
        let (network, pass) = match is_for_base {
            true => (self.base_network()?, Pass::Base),
            false => (&self.network, Pass::Eval),
        };
        let decoder = network.decoder();
        let Tokenized { ids: prompt, seen, .. } = match images {
            [] if decoder.tower.is_some() => return Err(msg!("question-needs-image").into()),
            [] => Tokenized::new(self.prompt(chat)?, []),
            files => self.encoder.tokenizer.encode_image_prompt(chat.clone(), files)?,
        };
        let limit = MAX_TOKENS.min(self.base.config.max_positions as usize);
        if prompt.is_empty() {
            return Err(msg!("question-needs-text").into());
        }
        if prompt.len() >= limit {
            return Err(msg!("question-too-long", tokens = prompt.len(), limit = limit).into());
        }
        writing.max_tokens = writing.max_tokens.min((limit - prompt.len()) as u32);
        let prompt = Prompt { ids: prompt, images: ImageInput::all_of(&seen)? };
        let room = Room { sequences: always_admitted, bytes: self.cache_bytes };
        let join = |sequence: Sequence| {
            let bytes = TextPlan::cache_bytes(&self.base.config, sequence.max_length());
            self.batches[usize::from(is_for_base)].join((decoder, pass), room, (sequence, bytes))
        };
        Ok(Reply::new(&self.encoder.tokenizer, prompt, writing, join))
    }

    /// Returns the network that gives the model before training under `Pass::Base`. With an adapter
    /// that is the trained network itself, because that pass turns the adapter off.
    fn base_network(&self) -> Result<&Network> {
        if !self.trained.has_adapter() && self.base_network.get().is_none() {
            let (_, network) = load_network(
                self.trained,
                &self.trained.base_location(),
                self.trained.base_plan(),
                self.network.context,
            )?;
            self.base_network.get_or_init(|| network);
        }
        Ok(self.base_network.get().unwrap_or(&self.network))
    }

    /// Begins the greedy reply to one example, and returns it with the fields that say what was asked.
    fn start_reply(&self, example: &Example, max_new_tokens: u32) -> Result<(Reply<'_>, Values)> {
        let (chat, images) = match example {
            Example::Chat(chat) => (chat.clone(), &[][..]),
            Example::Fields(fields) => (Chat::about_images(fields), &fields.images[..]),
            _ => unreachable!("a language model's questions are chats"),
        };
        let names = Vec::from_iter(images.iter().map(|file| &file.name));
        let file = names.first().map(|name| ("file", json!(name)));
        let files = (names.len() > 1).then(|| ("files", json!(names)));
        let reply =
            self.reply(&chat, images, GenerationSettings::greedy(max_new_tokens), false, 1)?;
        let prompt = ("prompt", json!(chat.turns.last().map(|turn| &turn.content)));
        let asked = file.into_iter().chain(files).chain([prompt]);
        Ok((reply, asked.map(|(name, value)| (name.to_owned(), value)).collect()))
    }
}

/// Prints a row's prediction, or warns of the mistake in the row. A reply comes with what was `asked`.
fn print_prediction(
    (place, asked): (Place, Option<Values>),
    predicted: Result<Value>,
) -> Result<()> {
    match predicted {
        Ok(mut prediction) => {
            if let Some(mut fields) = asked {
                fields.extend(
                    ["output", "finish_reason"]
                        .map(|name| (name.to_owned(), prediction[name].take())),
                );
                prediction = fields.into_iter().collect();
            }
            Ok(say(super::keyed_result("line", place.line, prediction))?)
        }
        Err(error) => match place.say(error.downcast()?) {
            reason if reason.kind.is_user_mistake() => Ok(warn(reason)?),
            failure => Err(failure.into()),
        },
    }
}

impl InferenceModel for TextInference<'_> {
    fn evaluate(
        &self,
        data_path: &str,
        split_names: &[&str],
        split: Option<&str>,
    ) -> Result<Value> {
        let source = super::eval_source(data_path, split_names, split, &self.trained.params)?;
        let mut notes = Vec::new();
        let part = self.with_reader(&self.trained.params, |mut reader| {
            reader.read_split(source, None, &mut notes)
        })?;
        notes.into_iter().try_for_each(|note| warn(note.message))?;
        Ok(json!(self.score(&self.trained.params, &Vec::from_iter(&part.rows))?))
    }

    fn predict(&self, data_path: &str, max_new_tokens: u32) -> Result<()> {
        let params = &self.trained.params;
        let reads_images = params.job.task.spec().rows == RowKind::ImageChats;
        let bare_images =
            reads_images.then(|| Dataset::of_bare_images(data_path, params)).flatten();
        let Dataset { mapping, examples } = match bare_images {
            Some(images) => images,
            None => Dataset::questions(
                &Source::given(data_path, &super::default_eval_splits(), params)?,
                params,
            )?,
        };
        mapping.notes.into_iter().try_for_each(warn)?;
        let objective = (!self.trained.params.job.task.writes_text())
            .then(|| self.objective(Some(max_new_tokens)));
        let mut in_order = InOrder::new(print_prediction);
        for (done, row) in examples.enumerate() {
            progress(Phase::Sample, done as u64, 0)?;
            let Row { place, content } = match row {
                Ok(row) => row,
                Err(error) => return in_order.finish().and(Err(error.into())),
            };
            let begun = content.map_err(Into::into).and_then(|example| match &objective {
                Some(objective) => {
                    Ok((Prediction::Done(self.predict_one(&**objective, &example)), None))
                }
                None => {
                    let (reply, asked) = self.start_reply(&example, max_new_tokens)?;
                    Ok((Prediction::Writing(reply.into()), Some(asked)))
                }
            });
            let (prediction, asked) =
                begun.unwrap_or_else(|error| (Prediction::Done(Err(error)), None));
            in_order.push((place, asked), prediction)?;
        }
        in_order.finish()?;
        Ok(mapping.omissions.file_warnings().into_iter().try_for_each(warn)?)
    }

    fn answer(&self, question: Question) -> Result<Answers<'_>> {
        match question {
            Question::Chat { messages, images, is_for_base, writing } => {
                let images = images.iter().map(|image| super::decode_image(image));
                let images = images.collect::<Result<Vec<_>, _>>()?;
                let chat = Chat::of_messages_with_images(&messages)?;
                let mut reply =
                    self.reply(&chat, &images, writing, is_for_base, QUESTIONS_TOGETHER)?;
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

    fn eval_loss(&self, params: &Params, max_rows: usize) -> Result<(f64, usize)> {
        let corpus = self.with_reader(params, |reader| reader.read())?;
        let (_, mut rows) = corpus.scored(params);
        rows.truncate(max_rows);
        Ok((self.score(params, &rows)?.get("loss").copied().unwrap_or(f64::NAN), rows.len()))
    }
}
