//! Previews what a job's data holds and what the model will see of it, for the page, the API and
//! the command line.

mod guess;
mod json;
mod survey;
mod tokens;

use std::collections::BTreeMap;

use crate::data::image::{self, ImageSplit};
use crate::data::{Dataset, Example, Fields, Mapping, Omissions, Place, Rows, Source, Sources};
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

pub struct Preview {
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

impl Preview {
    /// Resolves a request's parameters without requiring a model, since reading rows needs none.
    pub fn resolve(request: Request) -> Result<Params, Diagnostics> {
        let (params, mut diagnostics) = request.resolve();
        diagnostics
            .errors
            .retain(|error| error.field != "model" || error.message.key != "param-required");
        if diagnostics.errors.is_empty() { Ok(params) } else { Err(diagnostics) }
    }

    pub fn new(
        params: &Params,
        depth: Depth,
        check_cancelled: CancelCheck,
    ) -> Result<Preview, FieldError> {
        let mut warnings = Vec::new();
        let tokenizer = tokens::Tokenizer::open(params, &mut warnings)?;
        // Only image classification takes its labels from the names of folders.
        let has_class_folders = params.job.task.is_vision()
            && params.job.task.spec().objective == Objective::Classification;
        let open = if has_class_folders { open_images } else { open_rows };
        let Streams { mapping, train, valid, omissions } = open(params, depth, &mut warnings)?;

        let mut surveyor =
            Surveyor::new(params.job.task, tokenizer.as_ref(), depth, check_cancelled);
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
    mapping: Mapping,
    train: Stream,
    valid: Option<Stream>,
    /// Each split's omissions, which are complete once it has been streamed.
    omissions: Vec<Omissions>,
}

fn open_rows(
    params: &Params,
    depth: Depth,
    warnings: &mut Vec<Message>,
) -> Result<Streams, FieldError> {
    let Sources { train, valid, .. } = Sources::of_job(params)?;
    let mut omissions = Vec::new();
    let mut open = |mut source: Source, limit: Option<u32>| -> Result<_, FieldError> {
        let name = source.name();
        let partly_read = (depth == Depth::Quick).then(|| source.skip_downloads().1).flatten();
        let Dataset { mapping, examples } = Dataset::open(&source, params)?;
        for note in mapping.notes.iter().cloned().chain(partly_read) {
            warnings.extend((!warnings.contains(&note)).then_some(note));
        }
        let rows = Box::new(examples.take(limit.map_or(usize::MAX, |rows| rows as usize)));
        let stream = Stream { name, field: source.field, encoding: mapping.encoding, rows };
        omissions.push(mapping.omissions.clone());
        Ok((mapping, stream))
    };
    let (mapping, train) = open(train, params.data.max_train_rows)?;
    let valid = valid.map(|valid| open(valid, None)).transpose()?.map(|(_, stream)| stream);
    Ok(Streams { mapping, train, valid, omissions })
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
        let order =
            random::permutation(rows.len(), random::stream(params.job.seed.into(), "images", 0));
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
        mapping: splits.train.mapping().cloned().unwrap_or_default(),
        train,
        valid: splits.valid.as_ref().map(|split| stream(split, None)),
        // An image table is read whole when it is opened, so its warnings are already among these.
        omissions: Vec::new(),
    })
}
