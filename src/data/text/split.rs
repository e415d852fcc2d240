//! Holds the tokenized rows of one split, such as the training split.

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::data::text::Lengths;
use crate::data::tokenize::{Tokenized, Truth};
use crate::data::{Dataset, Example, Source};
use crate::io::files;
use crate::msg;
use crate::params::Params;
use crate::util::error::{AtField, FieldError};
use crate::util::random;

pub struct TextSplit {
    pub rows: Vec<Tokenized>,
    /// The number of rows that look sound but that a quick check did not tokenize.
    pub unchecked: usize,
    /// The lengths in tokens of the longest unchecked rows.
    pub(super) longest_unchecked: Vec<usize>,
    pub(super) source: Source,
    /// Each row's index in its file.
    pub(super) origins: Vec<usize>,
}

impl TextSplit {
    pub fn count(&self) -> usize {
        self.rows.len() + self.unchecked
    }

    pub fn lengths(&self) -> Lengths {
        let known = self.rows.iter().map(|row| row.ids.len());
        let mean = known.clone().sum::<usize>() as f64 / self.rows.len().max(1) as f64;
        Lengths::new(self.count(), mean, known.chain(self.longest_unchecked.iter().copied()))
    }

    /// Reads the first row's text again.
    pub fn first_example(&self, params: &Params) -> Result<Example, FieldError> {
        let row = Dataset::open(&self.source, params)?.examples.nth(self.origins[0]);
        let row = row.unwrap_or_else(|| Err(msg!("data-empty", path = self.source.name())));
        row.and_then(|row| row.content).at(self.source.field)
    }

    /// Moves a seeded random sample of rows into a validation split.
    pub(super) fn hold_out(&mut self, count: usize, seed: u32) -> Option<TextSplit> {
        let drawn = count.min(self.rows.len() - 1);
        let mut held = vec![false; self.rows.len()];
        for &index in
            &random::permutation(held.len(), random::stream(seed.into(), "hold-out", 0))[..drawn]
        {
            held[index] = true;
        }
        self.unchecked -= count - drawn;
        let rows = take_marked(&mut self.rows, &held);
        let origins = take_marked(&mut self.origins, &held);
        (count > 0).then(|| TextSplit {
            rows,
            unchecked: count - drawn,
            longest_unchecked: Vec::new(),
            source: self.source.clone(),
            origins,
        })
    }

    /// Returns a hash that changes whenever a token or a target does.
    pub fn fingerprint(&self) -> String {
        let mut digest = Sha256::new();
        for row in &self.rows {
            let bounds = row.targets.iter().flat_map(|span| [span.start, span.end]);
            let numbers = row.ids.iter().copied().chain([u32::MAX]).chain(bounds).chain([u32::MAX]);
            digest.update(numbers.flat_map(u32::to_le_bytes).collect::<Vec<u8>>());
            row.seen.iter().for_each(|seen| digest.update(seen.hash.to_le_bytes()));
            digest.update(match row.truth() {
                Truth::Number(number) => number.to_string(),
                Truth::Labels(labels) => json!(labels).to_string(),
                Truth::Answers(answers) => json!(answers.spans).to_string(),
                Truth::None | Truth::Class(_) | Truth::Tags { .. } | Truth::Text(_) => {
                    row.classes().join("\n")
                }
            });
        }
        files::hex(digest)
    }
}

fn take_marked<T>(items: &mut Vec<T>, marks: &[bool]) -> Vec<T> {
    let mut marks = marks.iter();
    items.extract_if(.., |_| marks.next() == Some(&true)).collect()
}
