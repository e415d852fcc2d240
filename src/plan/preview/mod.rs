//! Previews what a job's data holds and what the model will see of it, for the page, the API and
//! the command line.

mod guess;
mod json;
mod survey;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::data::image::{self, ImageSplit};
use crate::data::{
    Dataset, Example, Fields, Mapping, Member, Mixture, Omissions, Place, Row, Rows,
};
use crate::msg;
use crate::params::{Objective, Params, Request};
use crate::plan::preflight::CancelCheck;
use crate::util::error::{AtField, Diagnostics, FieldError};
use crate::util::i18n::Message;
use crate::util::random;
pub use guess::{columns, likeliest_task};
use survey::{Duplicates, Surveyor};
pub use survey::{PreviewRow, SharedRows, Survey};
pub use tokens::{Piece, Tokens, Use, shows_tokens};

pub const EXAMPLES_SHOWN: usize = 20;

/// The preview of each source of a job.
pub struct Previews {
    pub sources: Vec<Preview>,
    /// A job with several validation sets has a preview of each, as if it were trained on.
    pub validation_sets: Vec<Preview>,
}

pub struct Preview {
    /// The source's name, as its metrics have it.
    pub name: String,
    /// The job takes this many rows of the source, if it gives a number.
    pub taken_rows: Option<usize>,
    pub mapping: Mapping,
    pub train: Survey,
    pub valid: Option<Survey>,
    /// Each class's count in training and in validation.
    pub classes: BTreeMap<String, [usize; 2]>,
    /// The training rows that validation has too.
    pub shared: SharedRows,
    /// The token statistics, which need a language model.
    pub tokens: Option<Tokens>,
    pub warnings: Vec<Message>,
}

/// How much of very large data is looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Someone is waiting: only the first images are decoded, and most files stay on the Hub.
    Quick,
    Whole,
}

/// One split, ready to stream.
struct Stream {
    name: String,
    field: &'static str,
    encoding: Option<&'static str>,
    rows: Rows<Example>,
}

impl Previews {
    pub fn new(
        params: &Params,
        depth: Depth,
        check_cancelled: CancelCheck,
    ) -> Result<Previews, FieldError> {
        let mut warnings = Vec::new();
        let tokenizer = tokens::Tokenizer::open(params, &mut warnings)?;
        let task = params.job.task;
        let survey = |streams, warnings| {
            Preview::new(
                streams,
                Surveyor::new(task, tokenizer.as_ref(), depth, check_cancelled),
                warnings,
            )
        };
        if !task.reads_tokens() {
            crate::data::refuse_mixture(params)?;
        }
        // Only image classification takes its labels from the names of folders.
        if task.is_vision() && task.spec().objective == Objective::Classification {
            let only = survey(open_images(params, depth, &mut warnings)?, warnings)?;
            return Ok(Previews { sources: vec![only], validation_sets: Vec::new() });
        }
        let Mixture { sources, valid } = Mixture::of_job(params)?;
        let mut of_member = |train: &Member, valid: &[Arc<Member>]| {
            let mut warnings = std::mem::take(&mut warnings);
            survey(open_rows(train, valid, depth, &mut warnings)?, warnings)
        };
        let sources = sources
            .iter()
            .map(|own| of_member(&own.train, &[own.valid.as_slice(), &valid].concat()));
        let sources = sources.collect::<Result<_, _>>()?;
        let sets = valid.iter().filter(|_| valid.len() > 1).map(|set| of_member(set, &[]));
        Ok(Previews { sources, validation_sets: sets.collect::<Result<_, _>>()? })
    }
}

impl Preview {
    /// Resolves a request's parameters without requiring a model, since reading rows needs none.
    pub fn resolve(request: Request) -> Result<Params, Diagnostics> {
        let (params, mut diagnostics) = request.resolve();
        diagnostics
            .errors
            .retain(|error| error.field != "model" || error.message.key != "param-required");
        if diagnostics.errors.is_empty() { Ok(params) } else { Err(diagnostics) }
    }

    fn new(
        streams: Streams,
        mut surveyor: Surveyor,
        mut warnings: Vec<Message>,
    ) -> Result<Preview, FieldError> {
        let Streams { name, taken_rows, mapping, train, valid, omissions } = streams;
        // The validation split is the smaller, so its rows are the ones that are remembered.
        let mut duplicates = Duplicates::default();
        let valid = valid.map(|valid| {
            surveyor.survey(
                valid,
                1,
                Some(&mut |example, place| duplicates.remember(example, place)),
            )
        });
        let valid = valid.transpose()?.map(|(survey, _)| survey);
        let mut compare = |content_hash, place: &Place| duplicates.compare(content_hash, place);
        let (train, tokens) = surveyor.survey(train, 0, valid.is_some().then_some(&mut compare))?;

        warnings.extend(omissions.iter().flat_map(Omissions::warnings));
        warnings.extend(surveyor.notes());
        warnings.extend(tokens.iter().flat_map(|tokens| tokens.warnings.clone()));
        warnings.extend(
            (train.likely_skipped > 0)
                .then(|| msg!("data-likely-skipped", count = train.likely_skipped)),
        );
        warnings.extend(
            (duplicates.shared.count > 0)
                .then(|| msg!("data-rows-shared", count = duplicates.shared.count)),
        );
        if train.rows == 0 {
            let first = train.skipped.first().map(|(place, reason)| place.say(reason.clone()));
            let none_usable = |first| {
                msg!(
                    "data-none-usable",
                    path = &train.name,
                    count = train.skipped_rows,
                    first = first
                )
            };
            return Err(first.map_or_else(|| msg!("data-empty", path = &train.name), none_usable))
                .at("data_path");
        }
        Ok(Preview {
            name,
            taken_rows,
            mapping,
            train,
            valid,
            classes: surveyor.classes,
            shared: duplicates.shared,
            tokens,
            warnings,
        })
    }
}

struct Streams {
    name: String,
    taken_rows: Option<usize>,
    mapping: Mapping,
    train: Stream,
    valid: Option<Stream>,
    /// Each split's omissions, which are complete once it has been streamed.
    omissions: Vec<Omissions>,
}

/// Opens one source, with all the validation sets that its rows are compared with as one stream.
fn open_rows(
    train: &Member,
    valid: &[Arc<Member>],
    depth: Depth,
    warnings: &mut Vec<Message>,
) -> Result<Streams, FieldError> {
    let mut omissions = Vec::new();
    let mut open = |Member { source, params, .. }: &Member| -> Result<_, FieldError> {
        let mut source = source.clone();
        let name = source.name();
        let partly_read = (depth == Depth::Quick).then(|| source.skip_downloads().1).flatten();
        let Dataset { mapping, examples } = Dataset::open(&source, params)?;
        for note in mapping.notes.iter().cloned().chain(partly_read) {
            warnings.extend((!warnings.contains(&note)).then_some(note));
        }
        let limit = params.data.max_train_rows.map_or(usize::MAX, |rows| rows as usize);
        let stream = Stream {
            name,
            field: source.field,
            encoding: mapping.encoding,
            rows: Box::new(examples.take(limit)),
        };
        omissions.push(mapping.omissions.clone());
        Ok((mapping, stream))
    };
    let (mapping, own) = open(train)?;
    let mut sets =
        valid.iter().map(|set| Ok(open(set)?.1)).collect::<Result<Vec<_>, FieldError>>()?;
    if sets.len() > 1 {
        sets = sets.into_iter().map(Stream::with_file_names).collect();
    }
    let valid = sets.into_iter().reduce(|first, next| Stream {
        name: format!("{}, {}", first.name, next.name),
        rows: Box::new(first.rows.chain(next.rows)),
        ..first
    });
    Ok(Streams {
        name: train.name.clone(),
        taken_rows: train.rows,
        mapping,
        train: own,
        valid,
        omissions,
    })
}

impl Stream {
    /// Makes each row's place name its file, so that it can be told apart in a joined stream.
    fn with_file_names(self) -> Stream {
        let name: Arc<str> = self.name.as_str().into();
        let named = move |mut row: Row<Example>| {
            row.place.file.get_or_insert_with(|| Arc::clone(&name));
            row
        };
        Stream { rows: Box::new(self.rows.map(move |row| row.map(&named))), ..self }
    }
}

/// Streams images in the order that training draws them, so that the first few show several
/// classes.
fn open_images(
    params: &Params,
    depth: Depth,
    warnings: &mut Vec<Message>,
) -> Result<Streams, FieldError> {
    let splits = image::ImageSplits::find(params, depth == Depth::Quick)?;
    warnings.extend(splits.warnings.into_iter().map(|error| error.message));
    let example = |(file, truth): (crate::io::archive::Entry, image::Truth)| {
        let class = &splits.labels[truth.class()];
        let values = [("image", &file.name), ("label", class)]
            .map(|(key, text)| (key.to_owned(), text.as_str().into()));
        Ok(Example::Fields(Fields {
            values: values.into_iter().collect(),
            classes: vec![class.clone()],
            images: vec![file],
            ..Fields::default()
        }))
    };
    let stream = |split: &ImageSplit, limit: Option<u32>| {
        let mut rows =
            Vec::from_iter(split.labelled(&splits.labels).map(|row| Some(row.and_then(example))));
        let order = random::permutation(
            rows.len(),
            random::stream(params.split_seed().into(), "images", 0),
        );
        let drawn = order.into_iter().take(limit.map_or(usize::MAX, |rows| rows as usize));
        Stream {
            name: split.name(),
            field: split.field,
            encoding: split.mapping().and_then(|mapping| mapping.encoding),
            rows: Box::new(drawn.filter_map(move |at| rows[at].take().map(Ok))),
        }
    };
    let train = stream(&splits.train, params.data.max_train_rows);
    Ok(Streams {
        name: splits.train.name(),
        taken_rows: None,
        mapping: splits.train.mapping().cloned().unwrap_or_default(),
        train,
        valid: splits.valid.as_ref().map(|split| stream(split, None)),
        // An image table is read whole when it is opened, so its warnings are already among these.
        omissions: Vec::new(),
    })
}
