//! Reads and tokenizes each source of a job, and joins them into its splits.

use std::sync::Arc;

use rand::RngExt;

use super::builder::{SplitBuilder, packs_rows};
use super::{Corpus, TextSplit, TopK, contrasts};
use crate::data::tokenize::Encoder;
use crate::data::{Dataset, Example, Member, Mixture, Row};
use crate::msg;
use crate::params::Params;
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;
use crate::util::random;

/// A chunk goes to the tokenizer once it has this many rows, or `BYTES_PER_CHUNK` of text.
const ROWS_PER_CHUNK: usize = 250;
const BYTES_PER_CHUNK: usize = 1 << 20;
/// A quick check tokenizes no more text than this from the start of a file, and as much again of
/// its longest rows.
const QUICK_CHECK_BYTES: usize = 2 << 20;
const LONGEST_MEASURED: usize = 64;

/// A sample of a source has this many more rows than twice those wanted, since some prove unusable.
const SPARE_ROWS: usize = 100;

/// A stream of rows, each with its index in its source.
type Indexed<'a> = Box<dyn Iterator<Item = (usize, Result<Row<Example>, Message>)> + 'a>;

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
        let params @ Params { data, .. } = self.params;
        let Mixture { sources, valid: given } = Mixture::of_job(params)?;
        let mut warnings = Vec::new();
        let [mut train, mut valid, mut test] = [const { Vec::new() }; 3];
        for source in &sources {
            let holds_out = given.is_empty() && source.valid.is_none();
            let (own, held_out) = self.read_training(&source.train, holds_out, &mut warnings)?;
            train.push(own);
            valid.extend(held_out);
            for (member, splits) in [(&source.valid, &mut valid), (&source.test, &mut test)] {
                let scored = member.as_ref().map(|member| self.read_scored(member, &mut warnings));
                splits.extend(scored.transpose()?);
            }
        }
        for member in &given {
            valid.push(self.read_scored(member, &mut warnings)?);
        }
        // One source's test split would otherwise stand for the whole mixture.
        if test.len() < sources.len() {
            let unscored = |own: TextSplit| msg!("data-test-partial", path = &own.members[0].name);
            warnings.extend(test.drain(..).map(|own| FieldError::new("data_path", unscored(own))));
        }
        let share = (params.evaluation.total_samples as usize).div_ceil(sources.len());
        test.iter_mut().for_each(|own| own.truncate(share));
        let [train, valid, test] =
            [train, valid, test].map(|all| all.into_iter().reduce(TextSplit::joined));
        let mut train = train.expect("a job has a source");
        if let Some(limit) = data.max_train_rows.filter(|_| data.data_path.is_mixture()) {
            train.resample(train.count().min(limit as usize), 0, params.split_seed());
        }
        params.check_rows(train.count(), valid.is_some())?;
        let mut corpus = Corpus { train, valid, test, warnings };
        corpus.check_classes(params.job.task)?;
        corpus.check_feedback(params).map(|()| corpus)
    }

    /// Returns a source's training rows, and the rows that are held out of it. They are held out
    /// before any row is repeated, so that no validation row is trained on.
    fn read_training(
        &mut self,
        member: &Arc<Member>,
        holds_out: bool,
        warnings: &mut Vec<FieldError>,
    ) -> Result<(TextSplit, Option<TextSplit>), FieldError> {
        let Member { params, rows, .. } = &**member;
        let held_out = |rows: usize| if holds_out { params.held_out(rows) } else { 0 };
        let wanted = rows.map(|rows| rows + held_out(rows));
        let (mut train, examples) =
            self.read_rows(member, params.data.max_train_rows, wanted, warnings)?;
        train.check_feedback(params, warnings)?;
        // Packing makes another number of rows out of each document.
        let per_example =
            if packs_rows(params) { train.count() as f64 / examples as f64 } else { 1.0 };
        let rows = rows.map(|rows| (rows as f64 * per_example).ceil() as usize);
        let mut valid = train
            .hold_out(held_out(train.count().min(rows.unwrap_or(usize::MAX))), params.split_seed());
        for split in [&mut train].into_iter().chain(&mut valid) {
            contrasts::add(&mut split.rows, params);
        }
        if let Some(rows) = rows {
            train.resample(rows, self.quick_check_rows.unwrap_or(usize::MAX), params.split_seed());
        }
        Ok((train, valid))
    }

    fn read_scored(
        &mut self,
        member: &Arc<Member>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<TextSplit, FieldError> {
        self.read_set(member, Some(self.params.evaluation.total_samples), warnings)
    }

    /// Reads a set to be scored, of at most `limit` rows. No row is repeated, since that would change
    /// no metric.
    pub fn read_set(
        &mut self,
        member: &Arc<Member>,
        limit: Option<u32>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<TextSplit, FieldError> {
        // A sample is drawn from the whole source.
        let first = limit.filter(|_| member.rows.is_none());
        let first = first.into_iter().chain(member.params.data.max_train_rows).min();
        let (mut split, _) = self.read_rows(member, first, member.rows, warnings)?;
        if let Some(rows) = member.rows.filter(|_| !packs_rows(&member.params)) {
            split.resample(rows.min(split.count()), 0, member.params.split_seed());
        }
        split.truncate(limit.map_or(usize::MAX, |rows| rows as usize));
        split.check_feedback(&member.params, warnings)?;
        contrasts::add(&mut split.rows, &member.params);
        Ok(split)
    }

    /// Reads and tokenizes a source's first `limit` rows, or a seeded sample of `wanted` of them. It also
    /// returns the number of examples that the split stands for.
    fn read_rows(
        &mut self,
        member: &Arc<Member>,
        limit: Option<u32>,
        wanted: Option<usize>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<(TextSplit, usize), FieldError> {
        let mut drawn = wanted
            .map(|rows| if packs_rows(&member.params) { rows } else { 2 * rows + SPARE_ROWS });
        loop {
            if let Some(read) = self.read_drawn(member, limit, wanted.zip(drawn), warnings)? {
                return Ok(read);
            }
            drawn = drawn.map(|rows| 4 * rows);
        }
    }

    /// `sample` holds the number of rows wanted, and the number to draw for them. This returns `None` if too few
    /// of those are usable, and the source has more.
    fn read_drawn(
        &mut self,
        member: &Arc<Member>,
        limit: Option<u32>,
        sample: Option<(usize, usize)>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<Option<(TextSplit, usize)>, FieldError> {
        let params = &member.params;
        let mut source = member.source.clone();
        let field = source.field;
        let is_sampled = self.quick_check_rows.is_some() && limit.is_none();
        let (scale, partly_read) = if is_sampled { source.skip_downloads() } else { (1.0, None) };
        let in_mixture = |error: FieldError| match self.params.data.data_path.0.len() {
            0 | 1 => error,
            _ => FieldError::new(
                &error.field,
                msg!("data-in-file", path = &member.name, reason = error.message),
            ),
        };
        let Dataset { mapping, examples } = Dataset::open(&source, params).map_err(in_mixture)?;
        let mut examples: Indexed =
            Box::new(examples.take(limit.map_or(usize::MAX, |rows| rows as usize)).enumerate());
        let (wanted, drawn) = sample.filter(|_| self.quick_check_rows.is_none()).unzip();
        if let Some(drawn) = drawn {
            examples = self.draw(examples, drawn, params).at(field)?;
        }
        let wanted = wanted.filter(|_| !packs_rows(params)).unwrap_or(usize::MAX);
        let mut builder = SplitBuilder::new(member, self.vocab, &self.encoder.tokenizer.start_ids);
        let mut read = 0;
        let mut tokenized = DataSize::default();
        let has_enough = |rows: usize, bytes: usize| {
            self.quick_check_rows
                .is_some_and(|enough| rows >= enough || (rows > 0 && bytes >= QUICK_CHECK_BYTES))
        };
        while !has_enough(builder.split.rows.len(), tokenized.bytes) {
            (self.on_progress)(read).at(field)?;
            let (mut indices, mut chunk) = (Vec::new(), Vec::new());
            let full_at = tokenized.bytes + BYTES_PER_CHUNK;
            while chunk.len() < ROWS_PER_CHUNK.min(wanted - builder.split.rows.len())
                && tokenized.bytes < full_at
                && let Some((index, row)) = examples.next()
            {
                let row = row.at(field)?;
                row.content.iter().for_each(|example| tokenized.add(example));
                indices.push(index);
                chunk.push(row);
            }
            if chunk.is_empty() {
                break;
            }
            read += chunk.len();
            for (index, row) in indices.into_iter().zip(self.encoder.encode_all(chunk)) {
                builder.add(index, row).at(field)?;
            }
        }
        if !packs_rows(params) && Some(read) == drawn && builder.split.rows.len() < wanted {
            return Ok(None);
        }
        let rest = examples.map(|(_, row)| row).take_while(|_| wanted == usize::MAX);
        let unread = self.skim(rest, &mut builder).at(field)?;
        let more = if packs_rows(params) {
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
        Ok(Some((split, ((tokenized.rows + unread.rows) as f64 * scale) as usize)))
    }

    /// Draws a seeded sample in one pass, so that a large source is not tokenized for a few of its rows.
    /// Documents stay in their order. Other rows come in random order.
    fn draw(
        &mut self,
        rows: Indexed,
        count: usize,
        params: &Params,
    ) -> Result<Indexed<'static>, Message> {
        let mut sample = TopK::new(count, usize::MAX);
        let mut ranks = random::stream(params.split_seed().into(), "source-sample", 0);
        for (index, row) in rows {
            if index.is_multiple_of(ROWS_PER_CHUNK) {
                (self.on_progress)(index)?;
            }
            let (rank, row) = (ranks.random(), row?);
            sample.offer(rank, 0, || (rank, index, row));
        }
        let mut sample = sample.into_items();
        if !packs_rows(params) {
            sample.sort_by_key(|(rank, ..)| std::cmp::Reverse(*rank));
        }
        Ok(Box::new(sample.into_iter().map(|(_, index, row)| (index, Ok(row)))))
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
