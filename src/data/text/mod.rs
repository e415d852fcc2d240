//! Reads a job's data into tokenized, truncated splits. The raw text is not kept.

mod builder;
mod lengths;
mod split;
mod top_k;

use std::collections::{BTreeMap, BTreeSet};

use crate::data::tokenize::{Encoder, Tokenized, Truth};
use crate::data::{Dataset, Example, Row, Source, Sources, classes};
use crate::msg;
use crate::params::{Objective, Params, Split, Task};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt, list};
pub use builder::fit;
use builder::{SplitBuilder, packs_rows};
pub use lengths::Lengths;
pub use split::TextSplit;
pub use top_k::TopK;

/// A chunk goes to the tokenizer once it has this many rows, or `BYTES_PER_CHUNK` of text.
const ROWS_PER_CHUNK: usize = 250;
const BYTES_PER_CHUNK: usize = 1 << 20;
/// A quick check tokenizes no more text than this from the start of a file, and as much again of
/// its longest rows.
const QUICK_CHECK_BYTES: usize = 2 << 20;
const LONGEST_MEASURED: usize = 64;

pub struct Corpus {
    pub train: TextSplit,
    pub valid: Option<TextSplit>,
    /// The test split is read only if the final evaluation scores it.
    pub test: Option<TextSplit>,
    pub warnings: Vec<FieldError>,
}

impl Corpus {
    /// Returns the classes of the training and validation splits, sorted by name.
    pub fn labels(&self) -> Vec<String> {
        let rows = [&self.train].into_iter().chain(&self.valid).flat_map(|split| &split.rows);
        BTreeSet::from_iter(rows.flat_map(Tokenized::classes)).into_iter().cloned().collect()
    }

    /// Refuses a single class, and warns of doubtful ones. It passes a quick check that has not
    /// seen every row, since a file may be sorted by class.
    fn check_classes(&mut self, task: Task) -> Result<(), FieldError> {
        let labels = self.labels();
        let trained = BTreeSet::from_iter(self.train.rows.iter().flat_map(Tokenized::classes));
        let mut counts = BTreeMap::from_iter(labels.iter().map(|label| (label.as_str(), 0)));
        for class in self.train.rows.iter().flat_map(Tokenized::classes) {
            *counts.entry(class).or_default() += 1;
        }
        let doubts = classes::warnings(task, counts.into_iter());
        self.warnings.extend(doubts.into_iter().map(|note| FieldError::new("data_path", note)));
        let is_multi_label = matches!(self.train.rows[0].truth(), Truth::Labels(_));
        if is_multi_label && trained.is_empty() && self.train.unchecked == 0 {
            return Err(msg!("labels-none")).at("data_path");
        }
        if labels.is_empty() || self.train.unchecked > 0 {
            return Ok(());
        }
        // A single label can still be told from its absence.
        if labels.len() == 1 && self.train.rows.iter().all(|row| !row.classes().is_empty()) {
            return Err(msg!("data-one-class")).at("data_path");
        }
        // GLUE's test splits have the class -1 throughout.
        let is_unlabelled = |test: &mut TextSplit| {
            !test.rows.iter().flat_map(Tokenized::classes).any(|class| labels.contains(class))
        };
        let unlabelled = self
            .test
            .take_if(is_unlabelled)
            .map(|test| msg!("data-test-unlabelled", path = test.source.name()));
        let is_numbered = task.spec().objective == Objective::TokenTags
            && labels.iter().all(|tag| tag.parse::<i64>().is_ok());
        let notes = unlabelled.into_iter().chain(is_numbered.then(|| msg!("data-numbered-tags")));
        self.warnings.extend(notes.map(|note| FieldError::new("data_path", note)));
        let unseen = Vec::from_iter(labels.iter().filter(|label| !trained.contains(label)));
        let note =
            msg!("data-classes-untrained", count = unseen.len(), classes = excerpt(&list(&unseen)));
        self.warnings.extend((!unseen.is_empty()).then(|| FieldError::new("data_path", note)));
        Ok(())
    }

    /// Returns the split that the final evaluation scores, and its rows.
    pub fn scored(&self, params: &Params) -> (Split, Vec<&Tokenized>) {
        let [valid, test] =
            [&self.valid, &self.test].map(|split| split.as_ref().map(|split| &split.rows[..]));
        params.scored(&self.train.rows, valid, test)
    }
}

#[derive(Default)]
struct DataSize {
    rows: usize,
    bytes: usize,
}

impl DataSize {
    fn add(&mut self, example: &Example) {
        self.rows += 1;
        self.bytes += example.bytes();
    }
}

pub struct Reader<'a> {
    pub params: &'a Params,
    pub encoder: &'a Encoder,
    pub vocab: i64,
    /// A quick check tokenizes only about this many usable rows of each file.
    pub quick_check_rows: Option<usize>,
    /// This is called with the number of rows read so far. An error ends the reading.
    pub on_progress: &'a mut dyn FnMut(usize) -> Result<(), Message>,
}

impl Reader<'_> {
    pub fn read(mut self) -> Result<Corpus, FieldError> {
        let params @ Params { data, evaluation, job, .. } = self.params;
        let sources = Sources::labelled(params)?;
        let mut warnings = Vec::new();
        let mut train = self.read_split(sources.train, data.max_train_rows, &mut warnings)?;
        let at_most = evaluation.total_samples as usize;
        let mut read_scored = |source| {
            let mut split =
                self.read_split(source, Some(evaluation.total_samples), &mut warnings)?;
            split.rows.truncate(at_most);
            Ok::<_, FieldError>(split)
        };
        let valid = match sources.valid {
            Some(source) => Some(read_scored(source)?),
            None => train.hold_out(params.held_out(train.count()), job.seed),
        };
        let test = sources.test.map(read_scored).transpose()?;

        params.check_rows(train.count(), valid.is_some())?;
        let mut corpus = Corpus { train, valid, test, warnings };
        corpus.check_classes(params.job.task).map(|()| corpus)
    }

    /// Reads and tokenizes one split, or only its first `limit` rows.
    pub fn read_split(
        &mut self,
        mut source: Source,
        limit: Option<u32>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<TextSplit, FieldError> {
        let field = source.field;
        let is_sampled = self.quick_check_rows.is_some() && limit.is_none();
        let (scale, partly_read) = if is_sampled { source.skip_downloads() } else { (1.0, None) };
        let Dataset { mapping, examples } = Dataset::open(&source, self.params)?;
        let mut examples = examples.take(limit.map_or(usize::MAX, |rows| rows as usize));
        let mut builder =
            SplitBuilder::new(source, self.params, self.vocab, &self.encoder.tokenizer.start_ids);
        let mut read = 0;
        let mut tokenized = DataSize::default();
        let has_enough = |rows: usize, bytes: usize| {
            self.quick_check_rows
                .is_some_and(|enough| rows >= enough || (rows > 0 && bytes >= QUICK_CHECK_BYTES))
        };
        while !has_enough(builder.split.rows.len(), tokenized.bytes) {
            (self.on_progress)(read).at(field)?;
            let mut chunk = Vec::new();
            let full_at = tokenized.bytes + BYTES_PER_CHUNK;
            while chunk.len() < ROWS_PER_CHUNK
                && tokenized.bytes < full_at
                && let Some(row) = examples.next().transpose().at(field)?
            {
                row.content.iter().for_each(|example| tokenized.add(example));
                chunk.push(row);
            }
            if chunk.is_empty() {
                break;
            }
            for row in self.encoder.encode_all(chunk) {
                builder.add(read, row).at(field)?;
                read += 1;
            }
        }
        let unread = self.skim(examples, &mut builder).at(field)?;
        let more = if packs_rows(self.params) {
            unread.bytes as f64 / tokenized.bytes.max(1) as f64
        } else {
            unread.rows as f64 / tokenized.rows.max(1) as f64
        };
        let (split, mut notes) = builder.finish((1.0 + more) * scale - 1.0).at(field)?;
        notes.extend(partly_read);
        notes.extend(mapping.omissions.warnings());
        // Training and validation files usually have the same columns.
        let new_notes: Vec<_> = mapping
            .notes
            .into_iter()
            .filter(|note| warnings.iter().all(|known| known.message != *note))
            .collect();
        warnings
            .extend(new_notes.into_iter().chain(notes).map(|note| FieldError::new(field, note)));
        Ok(split)
    }

    /// Counts the rows that a quick check has no time to tokenize. The longest set the peak of
    /// memory, so those are tokenized after all.
    fn skim(
        &mut self,
        examples: impl Iterator<Item = Result<Row<Example>, Message>>,
        builder: &mut SplitBuilder,
    ) -> Result<DataSize, Message> {
        let mut unread = DataSize::default();
        let mut longest = TopK::new(LONGEST_MEASURED, QUICK_CHECK_BYTES);
        for (index, row) in examples.enumerate() {
            if index.is_multiple_of(ROWS_PER_CHUNK) {
                (self.on_progress)(index)?;
            }
            match row? {
                Row { place, content: Ok(example) } => {
                    unread.add(&example);
                    longest.offer(example.bytes() as u64, example.bytes(), || Row {
                        place,
                        content: Ok(example),
                    });
                }
                Row { place, content: Err(reason) } => builder.skip(&place, reason),
            }
        }
        self.encoder
            .encode_all(longest.into_items())
            .into_iter()
            .try_for_each(|row| builder.measure(row))?;
        Ok(unread)
    }
}
