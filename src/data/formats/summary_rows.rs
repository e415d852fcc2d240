//! Finds the rows of a table that sum up other rows, such as a last row `Total`.

use std::collections::{HashSet, VecDeque};

use serde_json::Value;

use super::file::NoteOnce;
use super::{Notes, Record, Row, Rows, at_line};
use crate::msg;
use crate::params::columns::fold;
use crate::util::i18n::{Message, excerpt};

const TOTALS: &[&str] = &[
    "total",
    "totals",
    "subtotal",
    "sub-total",
    "sum",
    "gesamt",
    "summe",
    "totale",
    "totaal",
    "итого",
    "合计",
    "总计",
    "小计",
    "总和",
    "汇总",
    "共计",
    "合計",
    "總計",
    "小計",
    "합계",
];
/// These name a summary only at the end of a table, since they are common categories too.
const AVERAGES: &[&str] = &["average", "avg", "mean", "median", "平均", "平均值", "均值"];
const MAX_LABEL_BYTES: usize = 48;
/// A table ends in at most this many rows of totals and footnotes.
const MAX_FOOTER_ROWS: usize = 8;

/// Skips the summary rows at the end of a table, and warns of those inside it.
pub fn skip(rows: Rows<Record>, notes: &Notes) -> Rows<Record> {
    Box::new(Summaries {
        rows,
        held: VecDeque::new(),
        ready: VecDeque::new(),
        inner_labels: HashSet::new(),
        inner_note: notes.once(),
    })
}

struct Summaries {
    rows: Rows<Record>,
    /// The rows from a summary row on, while they may still prove to be the table's last.
    held: VecDeque<(Row<Record>, Option<Label>)>,
    ready: VecDeque<Result<Row<Record>, Message>>,
    /// A word that also labels an earlier row is a category.
    inner_labels: HashSet<String>,
    inner_note: NoteOnce,
}

struct Label {
    written: String,
    is_total: bool,
}

fn filled(record: &Record) -> impl Iterator<Item = &Value> {
    let is_blank = |cell: &Value| cell.as_str().is_some_and(|text| text.trim().is_empty());
    record.values().filter(move |cell| !cell.is_null() && !is_blank(cell))
}

/// Whether a cell holds a number, perhaps with a unit, or a dash in place of one.
fn is_figure(cell: &Value) -> bool {
    match cell {
        Value::String(text) => {
            let letters = text.chars().filter(|c| c.is_alphabetic()).count();
            text.len() <= MAX_LABEL_BYTES
                && (letters == 0 || letters <= 4 && text.contains(char::is_numeric))
        }
        other => other.is_number() || other.get(super::SHOWN_KEY).is_some(),
    }
}

/// Returns the label of a row that holds only a word such as `Total` and figures. A row number may
/// come before the word.
fn label(record: &Record) -> Option<Label> {
    let (at, written) = filled(record).take(2).enumerate().find(|(_, cell)| !is_figure(cell))?;
    let written = written.as_str().filter(|text| text.len() <= MAX_LABEL_BYTES)?.trim();
    let folded = fold(written);
    let words = folded.split('(').next()?.trim_end_matches([':', ' ']);
    // Excel's subtotals read `Leeds Total`, and Chinese tables space their labels out as `合 计`.
    let spellings = [words.rsplit(' ').next()?, &words.replace(char::is_whitespace, "")];
    let is_total = spellings.iter().any(|word| TOTALS.contains(word));
    let mut after = filled(record).skip(at + 1).peekable();
    ((is_total || AVERAGES.contains(&words)) && after.peek().is_some() && after.all(is_figure))
        .then(|| Label { written: written.to_owned(), is_total })
}

impl Summaries {
    /// Lets the held rows through as they are, since the table goes on after them.
    fn release(&mut self) {
        for (row, label) in self.held.drain(..) {
            if let Some(Label { written, is_total }) = label {
                self.inner_note.check(|| {
                    let note = || msg!("data-inner-total", label = excerpt(&written));
                    is_total.then(|| at_line(row.place.line, note()))
                });
                self.inner_labels.extend((self.inner_labels.len() < 1000).then_some(written));
            }
            self.ready.push_back(Ok(row));
        }
    }

    fn skip_held(&mut self) {
        for (row, label) in self.held.drain(..) {
            let label = label.filter(|label| !self.inner_labels.contains(&label.written));
            self.ready.push_back(Ok(match label {
                Some(label) => row.and_then(|_| Err(msg!("row-total", label = label.written))),
                None => row,
            }));
        }
    }
}

impl Iterator for Summaries {
    type Item = Result<Row<Record>, Message>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let Some(item) = self.rows.next() else {
                self.skip_held();
                break;
            };
            let record = item.as_ref().ok().and_then(|row| row.content.as_ref().ok());
            let label = record.and_then(label);
            let is_footnote =
                !self.held.is_empty() && record.is_some_and(|record| filled(record).count() == 1);
            match item {
                Ok(row)
                    if (label.is_some() || is_footnote) && self.held.len() < MAX_FOOTER_ROWS =>
                {
                    self.held.push_back((row, label));
                }
                other => {
                    self.release();
                    self.ready.push_back(other);
                }
            }
        }
        self.ready.pop_front()
    }
}
