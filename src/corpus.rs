//! A job's data as tokens: read, cut to length and divided into parts. The raw text is not kept.

use sha2::{Digest, Sha256};

use crate::dataset::{Dataset, Example, Source, Sources, at_line};
use crate::fault::{AtField, Fault};
use crate::i18n::Message;
use crate::params::Params;
use crate::tokenizer::{ChatTokenizer, Tokenized};
use crate::{files, msg, random};

/// How many skipped rows a warning names.
const SKIPS_NAMED: usize = 5;

/// The rows of one use, such as training.
pub struct Part {
    pub rows: Vec<Tokenized>,
    /// Rows that look sound but were not tokenized, in a quick check.
    pub unchecked: usize,
    source: Source,
    /// Each row's place in its file.
    origins: Vec<usize>,
}

pub struct Corpus {
    pub train: Part,
    pub valid: Option<Part>,
    pub warnings: Vec<Fault>,
}

pub struct Reader<'a> {
    pub params: &'a Params,
    pub tokenizer: &'a ChatTokenizer,
    pub vocab: i64,
    /// Tokenizes only this many usable rows of each file.
    pub quick_check_rows: Option<usize>,
    /// Told the rows read so far; an error ends the reading.
    pub on_progress: &'a mut dyn FnMut(usize) -> Result<(), Message>,
}

impl Reader<'_> {
    pub fn read(mut self) -> Result<Corpus, Fault> {
        let Params { data, evaluation, job, .. } = self.params;
        let sources = Sources::find(data)?;
        let mut warnings = Vec::new();
        let mut train = self.read_part(sources.train, data.max_train_rows, &mut warnings)?;
        let valid = match sources.valid {
            Some(source) => Some(self.read_part(source, Some(evaluation.total_samples), &mut warnings)?),
            None => train.hold_out(data.valid_ratio, evaluation.total_samples as usize, job.seed),
        };
        let corpus = Corpus { train, valid, warnings };
        if self.params.steps_per_epoch(corpus.train.count()) == 0 {
            let (rows, batch) = (corpus.train.count(), self.params.training.rows_per_step());
            return Err(msg!("data-drop-last-leaves-none", rows = rows, batch = batch)).at("drop_last");
        }
        Ok(corpus)
    }

    fn read_part(&mut self, source: Source, limit: Option<u32>, warnings: &mut Vec<Fault>) -> Result<Part, Fault> {
        let field = source.field;
        let Dataset { mapping, examples } = Dataset::open(&source, self.params)?;
        let mut part = Part { rows: Vec::new(), unchecked: 0, source, origins: Vec::new() };
        let mut tally = Tally::default();
        for (index, row) in examples.take(limit.map_or(usize::MAX, |rows| rows as usize)).enumerate() {
            (self.on_progress)(index).at(field)?;
            let row = row.at(field)?;
            if row.content.is_ok() && self.quick_check_rows.is_some_and(|enough| part.rows.len() >= enough) {
                part.unchecked += 1;
                continue;
            }
            match row.content.and_then(|example| self.tokenize(&example, &mut tally)) {
                Ok(tokens) => {
                    part.rows.push(tokens);
                    part.origins.push(index);
                }
                Err(reason) => tally.skip(at_line(row.line, reason)),
            }
        }
        let name = part.source.name();
        if let (true, Some(first)) = (part.rows.is_empty(), tally.first_skips.first()) {
            return Err(msg!("data-none-usable", path = name, count = tally.skipped, first = first.clone())).at(field);
        }
        let mut notes = tally.notes(&name, self.params.data.max_length);
        if let (true, Some(prompt)) = (mapping.guessed, mapping.prompt_text_column) {
            notes.push(msg!("data-columns-guessed", prompt = prompt, reply = mapping.text_column));
        }
        warnings.extend(notes.into_iter().map(|note| Fault::new(field, note)));
        Ok(part)
    }

    fn tokenize(&self, example: &Example, tally: &mut Tally) -> Result<Tokenized, Message> {
        let data = &self.params.data;
        let whole = self.tokenizer.encode(example)?;
        if let Some(&id) = whole.ids.iter().find(|&&id| i64::from(id) >= self.vocab) {
            return Err(msg!("row-token-unknown", id = id));
        }
        let (length, limit) = (whole.ids.len(), data.max_length);
        let fitted = whole.fit(limit as usize, data.truncation);
        let fitted = fitted.ok_or_else(|| msg!("row-too-long", length = length, limit = limit))?;
        let was_cut = fitted.ids.len() < length;
        match fitted.target_count() {
            0 if was_cut => Err(msg!("row-reply-cut", length = length, limit = limit)),
            0 => Err(msg!("row-no-reply")),
            _ => {
                tally.truncated += usize::from(was_cut);
                Ok(fitted)
            }
        }
    }
}

/// What became of the rows that were not taken whole.
#[derive(Default)]
struct Tally {
    skipped: usize,
    first_skips: Vec<Message>,
    truncated: usize,
}

impl Tally {
    fn skip(&mut self, reason: Message) {
        self.skipped += 1;
        if self.first_skips.len() < SKIPS_NAMED {
            self.first_skips.push(reason);
        }
    }

    fn notes(self, file: &str, max_length: u32) -> Vec<Message> {
        let mut notes = Vec::new();
        if self.skipped > 0 {
            notes.push(msg!("data-rows-skipped", path = file, count = self.skipped));
            notes.extend(self.first_skips);
        }
        if self.truncated > 0 {
            notes.push(msg!("data-rows-truncated", path = file, count = self.truncated, limit = max_length));
        }
        notes
    }
}

impl Part {
    pub fn count(&self) -> usize {
        self.rows.len() + self.unchecked
    }

    /// Reads the first row's text again.
    pub fn first_example(&self, params: &Params) -> Result<Example, Fault> {
        let row = Dataset::open(&self.source, params)?.examples.nth(self.origins[0]);
        let row = row.unwrap_or_else(|| Err(msg!("data-empty", path = self.source.name())));
        row.and_then(|row| row.content).at(self.source.field)
    }

    /// Moves a seeded draw of rows into a part of their own, always leaving one to train on.
    fn hold_out(&mut self, ratio: f64, at_most: usize, seed: u32) -> Option<Part> {
        // Without the margin, 0.07 of 100 rows would round up to 8.
        let count = ((self.count() as f64 * ratio - 1e-9).ceil() as usize).min(at_most).min(self.count() - 1);
        let drawn = count.min(self.rows.len() - 1);
        let mut held = vec![false; self.rows.len()];
        for &index in &random::permutation(held.len(), random::stream(seed.into(), "hold-out", 0))[..drawn] {
            held[index] = true;
        }
        self.unchecked -= count - drawn;
        let (rows, origins) = (take_marked(&mut self.rows, &held), take_marked(&mut self.origins, &held));
        (count > 0).then(|| Part { rows, unchecked: count - drawn, source: self.source.clone(), origins })
    }

    /// Changes whenever a token or a target does.
    pub fn fingerprint(&self) -> String {
        let mut digest = Sha256::new();
        for row in &self.rows {
            let bounds = row.targets.iter().flat_map(|span| [span.start, span.end]);
            let numbers = row.ids.iter().copied().chain([u32::MAX]).chain(bounds).chain([u32::MAX]);
            digest.update(numbers.flat_map(u32::to_le_bytes).collect::<Vec<u8>>());
        }
        files::hex(digest)
    }
}

fn take_marked<T>(items: &mut Vec<T>, marks: &[bool]) -> Vec<T> {
    let mut marks = marks.iter();
    items.extract_if(.., |_| marks.next() == Some(&true)).collect()
}
