//! Fits one file's tokenized rows to `max_length`, and counts those that were not taken whole.

use super::Part;
use crate::data::tokenize::Tokenized;
use crate::data::{Place, Row, Source};
use crate::msg;
use crate::params::{Params, Task};
use crate::util::i18n::Message;

/// How many skipped rows a warning names.
const SKIPS_NAMED: usize = 5;

pub struct Filling<'a> {
    pub part: Part,
    params: &'a Params,
    vocab: i64,
    start_ids: &'a [u32],
    /// Running text that does not yet fill a row.
    unfinished: Vec<u32>,
    truncated: usize,
    skipped: usize,
    first_skips: Vec<Message>,
}

/// The row as it is trained on, or why it is skipped.
pub fn fit(whole: Tokenized, params: &Params, vocab: i64) -> Result<Tokenized, Message> {
    if let Some(&id) = whole.ids.iter().find(|&&id| i64::from(id) >= vocab) {
        return Err(msg!("row-token-unknown", id = id));
    }
    // A labelled row was cut as it was encoded.
    if params.job.task == Task::LlmPretrain || whole.labelled.is_some() {
        return Ok(whole);
    }
    let (length, limit) = (whole.ids.len(), params.data.max_length);
    let fitted = whole.fit(limit as usize, params.data.truncation);
    let fitted = fitted.ok_or_else(|| msg!("row-too-long", length = length, limit = limit))?;
    match fitted.target_count() {
        0 if fitted.ids.len() < length => {
            Err(msg!("row-reply-cut", length = length, limit = limit))
        }
        0 => Err(msg!("row-no-reply")),
        _ => Ok(fitted),
    }
}

impl<'a> Filling<'a> {
    pub fn new(source: Source, params: &'a Params, vocab: i64, start_ids: &'a [u32]) -> Self {
        let part = Part {
            rows: Vec::new(),
            unchecked: 0,
            longest_unchecked: Vec::new(),
            source,
            origins: Vec::new(),
        };
        Filling {
            part,
            params,
            vocab,
            start_ids,
            unfinished: Vec::new(),
            truncated: 0,
            skipped: 0,
            first_skips: Vec::new(),
        }
    }

    /// `origin` is the row's place in its file. A bad row is skipped; only one over `max_input_length` is an error.
    pub fn add(
        &mut self,
        origin: usize,
        Row { place, content }: Row<Tokenized>,
    ) -> Result<(), Message> {
        self.check_input_length(&place, &content)?;
        if let Err(reason) = content.and_then(|row| self.take(origin, row)) {
            self.skip(&place, reason);
        }
        Ok(())
    }

    /// One of the longest rows that a quick check leaves out. Only its length is kept.
    pub fn measure(&mut self, Row { place, content }: Row<Tokenized>) -> Result<(), Message> {
        self.check_input_length(&place, &content)?;
        let fitted = content.and_then(|whole| fit(whole, self.params, self.vocab));
        self.part.longest_unchecked.extend(
            fitted
                .map(|row| row.ids.len())
                .ok()
                .filter(|_| self.params.job.task != Task::LlmPretrain),
        );
        Ok(())
    }

    fn check_input_length(
        &self,
        place: &Place,
        content: &Result<Tokenized, Message>,
    ) -> Result<(), Message> {
        match (content, self.params.tokenizer.max_input_length) {
            (Ok(row), Some(limit)) if row.ids.len() > limit as usize => {
                Err(place.say(msg!("row-over-input-length", length = row.ids.len(), limit = limit)))
            }
            _ => Ok(()),
        }
    }

    pub fn skip(&mut self, place: &Place, reason: Message) {
        self.skipped += 1;
        if self.first_skips.len() < SKIPS_NAMED {
            self.first_skips.push(place.say(reason));
        }
    }

    fn take(&mut self, origin: usize, whole: Tokenized) -> Result<(), Message> {
        let length = whole.ids.len();
        let fitted = fit(whole, self.params, self.vocab)?;
        self.truncated += usize::from(
            fitted.ids.len() < length || fitted.labelled.as_ref().is_some_and(|row| row.was_cut),
        );
        match self.params.job.task {
            Task::LlmPretrain => self.run_on(origin, &fitted.ids),
            _ => self.push(origin, fitted),
        }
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

    /// The part, and what the user should know of it. Rows that looked sound but were not tokenized would make
    /// `unread` times as many again.
    pub fn finish(mut self, unread: f64) -> Result<(Part, Vec<Message>), Message> {
        self.end_row(self.part.origins.last().copied().unwrap_or(0));
        let path = self.part.source.name();
        if self.part.rows.is_empty() {
            return Err(match self.first_skips.into_iter().next() {
                Some(first) => {
                    msg!("data-none-usable", path = path, count = self.skipped, first = first)
                }
                None => msg!("data-empty", path = path),
            });
        }
        self.part.unchecked = (unread * self.part.rows.len() as f64).round() as usize;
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
