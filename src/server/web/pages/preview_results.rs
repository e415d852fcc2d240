//! Renders what a preview has found in the data: its counts, classes, skipped rows and examples.

use askama::Template;
use nibble::params::Task;
use nibble::plan::preview::{Preview, Survey};
use nibble::util::i18n::{Lang, Message};

use super::example::{ExampleView, place};
use super::histogram::Histogram;
use crate::wording::count;

const CLASSES_SHOWN: usize = 100;
const SKIPS_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "preview-results.html")]
pub struct PreviewResults {
    pub lang: Lang,
    pub task: Task,
    pub preview: Preview,
}

impl PreviewResults {
    fn figures(&self) -> Vec<(String, String)> {
        let skipped = self.preview.train.skipped_rows
            + self.preview.valid.as_ref().map_or(0, |valid| valid.skipped_rows);
        let figures = [
            ("preview-rows", Some(self.preview.train.rows)),
            ("preview-valid-rows", self.preview.valid.as_ref().map(|valid| valid.rows)),
            ("preview-skipped", Some(skipped)),
            ("preview-shared", self.preview.valid.as_ref().map(|_| self.preview.shared.count)),
            ("preview-classes", Some(self.preview.classes.len()).filter(|&classes| classes > 0)),
        ];
        let counts =
            figures.into_iter().filter_map(|(key, value)| Some((key, count(value? as u64))));
        let splits = [&self.preview.train].into_iter().chain(&self.preview.valid);
        let mut encodings = Vec::from_iter(splits.filter_map(|split| split.encoding));
        encodings.dedup();
        let encoding = (!encodings.is_empty()).then(|| ("data-encoding", encodings.join(" / ")));
        counts.chain(encoding).map(|(key, value)| (self.lang.text(key), value)).collect()
    }

    fn histogram(&self) -> Option<Histogram> {
        self.preview
            .tokens
            .as_ref()
            .map(|tokens| Histogram::new(tokens, self.preview.train.rows, self.lang))
    }

    /// Returns the classes to show, the commonest first.
    fn classes(&self) -> Vec<(&String, [usize; 2])> {
        let mut classes =
            Vec::from_iter(self.preview.classes.iter().map(|(class, counts)| (class, *counts)));
        classes.sort_by_key(|(_, [train, _])| std::cmp::Reverse(*train));
        classes.truncate(CLASSES_SHOWN);
        classes
    }

    fn skips(&self) -> Vec<(String, String)> {
        let of_split = |split: &Survey| {
            let worded = |(at, reason): &(_, Message)| {
                (format!("{} · {}", split.name, place(at, self.lang)), reason.render(self.lang))
            };
            Vec::from_iter(split.skipped.iter().take(SKIPS_SHOWN).map(worded))
        };
        [&self.preview.train].into_iter().chain(&self.preview.valid).flat_map(of_split).collect()
    }

    fn shared(&self) -> Vec<[String; 2]> {
        self.preview
            .shared
            .places
            .iter()
            .map(|pair| pair.each_ref().map(|at| place(at, self.lang)))
            .collect()
    }

    fn examples(&self) -> Vec<ExampleView> {
        let labels = Vec::from_iter(self.preview.classes.keys().cloned());
        self.preview
            .train
            .examples
            .iter()
            .map(|shown| ExampleView::new(shown, &labels, self.lang))
            .collect()
    }
}
