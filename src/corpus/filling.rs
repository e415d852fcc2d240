//! Fits one file's tokenized rows to `max_length`, and counts those that were not taken whole.

use super::Part;
use crate::dataset::{Row, Source, at_line};
use crate::i18n::Message;
use crate::msg;
use crate::params::{Params, Task};
use crate::tokenizer::Tokenized;

/// How many skipped rows a warning names.
const SKIPS_NAMED: usize = 5;

pub struct Filling<'a> {
    pub part: Part,
    params: &'a Params,
    vocab: i64,
    start_ids: &'a [u32],
    /// Running text that does not yet fill a row.
    unfinished: Vec<u32>,
    taken: usize,
    truncated: usize,
    skipped: usize,
    first_skips: Vec<Message>,
}

impl<'a> Filling<'a> {
    pub fn new(source: Source, params: &'a Params, vocab: i64, start_ids: &'a [u32]) -> Self {
        let part = Part { rows: Vec::new(), unchecked: 0, source, origins: Vec::new() };
        Filling {
            part,
            params,
            vocab,
            start_ids,
            unfinished: Vec::new(),
            taken: 0,
            truncated: 0,
            skipped: 0,
            first_skips: Vec::new(),
        }
    }

    /// `origin` is the row's place in its file. A bad row is skipped; only one over `max_input_length` is an error.
    pub fn add(&mut self, origin: usize, Row { line, content }: Row<Tokenized>) -> Result<(), Message> {
        if let (Ok(row), Some(limit)) = (&content, self.params.tokenizer.max_input_length)
            && row.ids.len() > limit as usize
        {
            return Err(at_line(line, msg!("row-over-input-length", length = row.ids.len(), limit = limit)));
        }
        match content.and_then(|row| self.take(origin, row)) {
            Ok(()) => self.taken += 1,
            Err(reason) => self.skip(line, reason),
        }
        Ok(())
    }

    pub fn skip(&mut self, line: u64, reason: Message) {
        self.skipped += 1;
        if self.first_skips.len() < SKIPS_NAMED {
            self.first_skips.push(at_line(line, reason));
        }
    }

    fn take(&mut self, origin: usize, whole: Tokenized) -> Result<(), Message> {
        if let Some(&id) = whole.ids.iter().find(|&&id| i64::from(id) >= self.vocab) {
            return Err(msg!("row-token-unknown", id = id));
        }
        if self.params.job.task == Task::LlmPretrain {
            self.run_on(origin, &whole.ids);
            return Ok(());
        }
        let (length, limit) = (whole.ids.len(), self.params.data.max_length);
        let fitted = whole.fit(limit as usize, self.params.data.truncation);
        let fitted = fitted.ok_or_else(|| msg!("row-too-long", length = length, limit = limit))?;
        let was_cut = fitted.ids.len() < length;
        match fitted.target_count() {
            0 if was_cut => return Err(msg!("row-reply-cut", length = length, limit = limit)),
            0 => return Err(msg!("row-no-reply")),
            _ => self.push(origin, fitted),
        }
        self.truncated += usize::from(was_cut);
        Ok(())
    }

    /// Pretraining loses nothing to the length: the text runs on from one full row into the next.
    fn run_on(&mut self, origin: usize, ids: &[u32]) {
        for &id in ids {
            if self.unfinished.is_empty() && self.start_ids.first() != Some(&id) {
                self.unfinished.extend(self.start_ids);
            }
            self.unfinished.push(id);
            if self.unfinished.len() >= self.params.data.max_length as usize {
                self.end_row(origin);
            }
        }
    }

    fn end_row(&mut self, origin: usize) {
        let row = Tokenized::whole(std::mem::take(&mut self.unfinished));
        if row.target_count() > 0 {
            self.push(origin, row);
        }
    }

    fn push(&mut self, origin: usize, row: Tokenized) {
        self.part.rows.push(row);
        self.part.origins.push(origin);
    }

    /// The part, and what the user should know of it. `unread` rows of the file looked sound but were not tokenized.
    pub fn finish(mut self, unread: usize) -> Result<(Part, Vec<Message>), Message> {
        self.end_row(self.part.origins.last().copied().unwrap_or(0));
        let path = self.part.source.name();
        if self.part.rows.is_empty() {
            return Err(match self.first_skips.into_iter().next() {
                Some(first) => msg!("data-none-usable", path = path, count = self.skipped, first = first),
                None => msg!("data-empty", path = path),
            });
        }
        self.part.unchecked = unread * self.part.rows.len() / self.taken;
        let mut notes = Vec::new();
        if self.skipped > 0 {
            notes.push(msg!("data-rows-skipped", path = &path, count = self.skipped));
            notes.extend(self.first_skips);
        }
        if self.truncated > 0 {
            notes.push(msg!(
                "data-rows-truncated",
                path = path,
                count = self.truncated,
                limit = self.params.data.max_length
            ));
        }
        Ok((self.part, notes))
    }
}
