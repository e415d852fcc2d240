//! Renders what a preview has found in the data: its counts, classes, skipped rows and examples.

use askama::Template;
use nibble::msg;
use nibble::params::Task;
use nibble::plan::preview::{Preview, Previews, Survey};
use nibble::util::i18n::{Lang, Message};

use super::example::{ExampleView, place};
use super::histogram::Histogram;
use crate::wording::count;

const CLASSES_SHOWN: usize = 100;
const SKIPS_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "preview-results.html")]
pub struct PreviewResults {
    lang: Lang,
    task: Task,
    preview: Preview,
    /// This ends the elements' ids, so that those of several sources differ.
    suffix: String,
    /// A source that is one of several folds under its name and this remark.
    remark: Option<String>,
}

impl PreviewResults {
    /// Renders each source, and then each validation set.
    pub fn of_all(
        Previews { sources, validation_sets }: Previews,
        task: Task,
        lang: Lang,
    ) -> String {
        let is_one_of_several = sources.len() + validation_sets.len() > 1;
        let keys = std::iter::repeat_n("preview-source", sources.len())
            .chain(std::iter::repeat("preview-validation-set"));
        let render = |(at, (preview, key)): (usize, (Preview, &str))| {
            let rows = count(preview.taken_rows.unwrap_or(preview.train.rows) as u64);
            let remark = is_one_of_several.then(|| msg!(key, rows = rows).render(lang));
            let suffix = if at == 0 { String::new() } else { format!("-{}", at + 1) };
            PreviewResults { lang, task, preview, suffix, remark }.to_string()
        };
        sources.into_iter().chain(validation_sets).zip(keys).enumerate().map(render).collect()
    }

    fn figures(&self) -> Vec<(String, String)> {
        let skipped = self.preview.train.skipped_rows
            + self.preview.valid.as_ref().map_or(0, |valid| valid.skipped_rows);
        let figures = [
            ("preview-rows", Some(self.preview.train.rows)),
            ("preview-taken-rows", self.preview.taken_rows),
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
