//! Runs inference with a trained model that reads tokens.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::Result;
use llguidance::Matcher;
use nibble::data::text::fit;
use nibble::data::tokenize::{Encoder, Tokenized};
use nibble::data::{Chat, Dataset, Example, Place, Row, Source};
use nibble::io::archive::Entry;
use nibble::model::{Adapter, BaseModel, ModelLocation, result_folder};
use nibble::msg;
use nibble::params::{Objective as ObjectiveKind, Params, RowKind, Tuner, Values};
use nibble::plan::memory::TextPlan;
use nibble::protocol::{
    Answer, EvalRequest, Evaluated, GenerationSettings, Phase, QUESTIONS_TOGETHER, Question,
};
use nibble::util::i18n::Message;
use serde_json::{Value, json};

use super::batch::{Batch, Room};
use super::in_order::{InOrder, Prediction};
use super::reply::Reply;
use super::vocabulary::Vocabulary;
use super::{Answers, InferenceModel, progress, say, warn};
use crate::artifact::trained_model::TrainedModel;
use crate::layers::Pass;
use crate::models::{Decoder, ImageInput, LoadPlan, Network};
use crate::runtime::context::Context;
use crate::runtime::hardware;
use crate::tasks::objectives::{self, Objective};
use crate::tasks::{Prompt, Sequence};

/// A prompt and its reply together have at most this many tokens, which bounds the memory that one
/// question can take.
const MAX_TOKENS: usize = 8192;

pub struct TextInference<'a> {
    pub(super) trained: &'a TrainedModel,
    pub(super) base: BaseModel,
    pub(super) encoder: Encoder,
    pub(super) network: Network,
    vocabulary: OnceCell<Vocabulary>,
    /// Without an adapter, the model before training is a second network, loaded on first use.
    base_network: OnceCell<Network>,
    /// This is the base with the adapter that `init_from` names. It is loaded when it is first needed.
    starting_network: OnceCell<Network>,
    /// These are the replies that the trained model is writing, and those of the model before training.
    batches: [Batch; 2],
    /// Each batch's KV caches may take this much, which is an eighth of what the loaded model left free.
    pub(super) cache_bytes: u64,
}

/// Whether the model's head predicts named classes.
fn has_classes(trained: &TrainedModel) -> bool {
    use ObjectiveKind::*;
    match trained.params.job.task.spec().objective {
        Classification | MultiLabel | TokenTags => true,
        Embedding => trained.folder.join(nibble::model::PAIR_CLASSES).exists(),
        NextToken | Dpo | Orpo | Kto | Grpo | Ranking | Reward | Regression | AnswerSpans
        | Seq2seq | Detection | TableTargets => false,
    }
}

pub(super) fn load_network(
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
            starting_network: OnceCell::new(),
            vocabulary: OnceCell::new(),
            batches: Default::default(),
            cache_bytes: hardware::free_bytes(context.device) / 8,
        })
    }

    pub(super) fn objective(&self, max_new_tokens: Option<u32>) -> Box<dyn Objective> {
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

    pub(super) fn vocabulary(&self) -> Result<&Vocabulary> {
        if self.vocabulary.get().is_none() {
            let vocabulary =
                Vocabulary::new(&self.encoder.tokenizer, self.base.config.vocab as usize)?;
            self.vocabulary.get_or_init(|| vocabulary);
        }
        Ok(self.vocabulary.get().expect("it was just made"))
    }

    /// Returns the trained decoder or the one before training, with the pass that it runs under.
    pub(super) fn decoder(&self, is_for_base: bool) -> Result<(&Decoder, Pass)> {
        Ok(match is_for_base {
            true => match self.starting_network()? {
                Some(network) => (network.decoder(), Pass::Eval),
                None => (self.base_network()?.decoder(), Pass::Base),
            },
            false => (self.network.decoder(), Pass::Eval),
        })
    }

    /// Returns a chat's prompt, and that prompt's text. A model that was trained on plain text gets the turns'
    /// text joined together, with no chat template.
    pub(super) fn chat_prompt(
        &self,
        chat: &Chat,
        images: &[Entry],
        variables: &Values,
    ) -> Result<(Prompt, String)> {
        let tokenizer = &self.encoder.tokenizer;
        if !self.trained.params.job.task.is_chat() && images.is_empty() {
            let text = String::from_iter(chat.turns.iter().map(|turn| turn.content.as_str()));
            let ids = [tokenizer.start_ids.clone(), tokenizer.ids(&text)?].concat();
            return Ok((Prompt { ids, images: Vec::new() }, text));
        }
        let text = || tokenizer.render_prompt(chat, variables);
        let Tokenized { ids, seen, .. } = match images {
            [] if self.network.decoder().tower.is_some() => {
                return Err(msg!("question-needs-image").into());
            }
            [] => Tokenized::new(tokenizer.ids(&text()?)?, []),
            files => tokenizer.encode_image_prompt(chat.clone(), files, variables)?,
        };
        Ok((Prompt { ids, images: ImageInput::all_of(&seen)? }, text()?))
    }

    /// Returns the most tokens that can follow a prompt, and refuses a prompt that leaves none.
    pub(super) fn room_for_reply(&self, prompt: &[u32]) -> Result<u32, Message> {
        let limit = MAX_TOKENS.min(self.base.config.max_positions as usize);
        match prompt.len() {
            0 => Err(msg!("question-needs-text")),
            tokens if tokens >= limit => {
                Err(msg!("question-too-long", tokens = tokens, limit = limit))
            }
            tokens => Ok((limit - tokens) as u32),
        }
    }

    /// Begins a reply, which waits for memory only if `always_admitted` others are ahead of it.
    pub(super) fn reply(
        &self,
        prompt: Rc<Prompt>,
        (mut settings, choice): (GenerationSettings, u32),
        grammar: Option<Matcher>,
        is_for_base: bool,
        always_admitted: usize,
    ) -> Result<Reply<'_>> {
        let model = self.decoder(is_for_base)?;
        settings.max_tokens = settings.max_tokens.min(self.room_for_reply(&prompt.ids)?);
        let room = Room { sequences: always_admitted, bytes: self.cache_bytes };
        let join = |sequence: Sequence| {
            let bytes = TextPlan::cache_bytes(&self.base.config, sequence.max_length());
            self.batches[usize::from(is_for_base)].join(model, room, (sequence, bytes))
        };
        Ok(Reply::new(&self.encoder.tokenizer, prompt, (settings, choice), grammar, join))
    }

    fn plain_reply(
        &self,
        chat: &Chat,
        images: &[Entry],
        settings: GenerationSettings,
        is_for_base: bool,
        always_admitted: usize,
    ) -> Result<Reply<'_>> {
        let (prompt, _) = self.chat_prompt(chat, images, &Values::new())?;
        self.reply(prompt.into(), (settings, 0), None, is_for_base, always_admitted)
    }

    /// Returns the model that the job started from, if `init_from` gave it an adapter. A whole model
    /// that `init_from` names is the job's base.
    fn starting_network(&self) -> Result<Option<&Network>> {
        let Some(earlier) = &self.trained.params.tuning.init_from else { return Ok(None) };
        if self.starting_network.get().is_none() {
            let folder =
                result_folder(earlier).map_err(|_| msg!("start-model-gone", path = earlier))?;
            if Adapter::open(&folder)?.is_none() {
                return Ok(None);
            }
            let start =
                ModelLocation { trained: Some(earlier.clone()), ..self.trained.base_location() };
            let quantizes =
                self.trained.base_plan().quantizes && self.trained.packed_base.is_none();
            let plan = LoadPlan { adds_adapter: true, quantizes, ..self.trained.base_plan() };
            let (_, network) = load_network(self.trained, &start, plan, self.network.context)?;
            self.starting_network.get_or_init(|| network);
        }
        Ok(self.starting_network.get())
    }

    /// Returns the network that gives the bare base model under `Pass::Base`. With an adapter
    /// that is the trained network itself, because that pass turns the adapter off.
    pub(super) fn base_network(&self) -> Result<&Network> {
        let has_own_base =
            self.trained.has_adapter() && self.trained.params.tuning.modules_to_save.is_none();
        if !has_own_base && self.base_network.get().is_none() {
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
            self.plain_reply(&chat, images, GenerationSettings::greedy(max_new_tokens), false, 1)?;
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
    fn evaluate(&self, request: &EvalRequest) -> Result<Evaluated> {
        self.evaluate_sets(request)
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
                    self.plain_reply(&chat, &images, writing, is_for_base, QUESTIONS_TOGETHER)?;
                Ok(Box::new(std::iter::repeat_with(move || reply.advance())))
            }
            Question::Inputs(given) => {
                let example = Example::of_inputs(self.trained.params.job.task, &given)?;
                Ok(Box::new(
                    [self.predict_one(&*self.objective(None), &example).map(Answer::Result)]
                        .into_iter(),
                ))
            }
            Question::Complete(request) => self.complete(&request),
            Question::Embed(texts) => Ok(Box::new([self.embed(texts)].into_iter())),
            Question::Image { .. } => Err(msg!("question-needs-text").into()),
        }
    }

    fn eval_loss(&self, params: &Params, max_rows: usize) -> Result<(f64, usize)> {
        let corpus = self.with_reader(params, |reader| reader.read())?;
        let (_, mut rows) = corpus.scored(params);
        rows.truncate(max_rows);
        Ok((self.score(params, &rows, false)?.get("loss").copied().unwrap_or(f64::NAN), rows.len()))
    }
}
