//! Serializes a preview for `nibble data inspect` and the API.

use serde_json::{Value, json};

use super::{Preview, Previews, Survey};
use crate::data::Place;
use crate::util::i18n::Lang;

fn place(place: &Place) -> Value {
    let mut json = json!({"line": place.line});
    if let Some(file) = &place.file {
        json["file"] = (**file).into();
    }
    json
}

impl Previews {
    /// A single source's preview stands at the top. Several stand under `sources`, below their totals.
    pub fn to_json(&self, lang: Lang) -> Value {
        let named = |preview: &Preview| {
            let mut json = preview.to_json(lang);
            json["name"] = preview.name.as_str().into();
            json
        };
        let mut json = match &self.sources[..] {
            [only] => only.to_json(lang),
            all => json!({
                "rows": all.iter().map(|own| own.taken_rows.unwrap_or(own.train.rows)).sum::<usize>(),
                "skipped_rows": all.iter().map(|own| own.train.skipped_rows).sum::<usize>(),
                "warnings": Value::from_iter(all.iter().flat_map(|own| &own.warnings).map(|own| own.render(lang))),
                "sources": Value::from_iter(all.iter().map(named)),
            }),
        };
        if !self.validation_sets.is_empty() {
            json["validation_sets"] = self.validation_sets.iter().map(named).collect();
        }
        json
    }
}

impl Preview {
    fn to_json(&self, lang: Lang) -> Value {
        let counts = |survey: &Survey, side: usize| {
            let skipped = survey.skipped.iter().map(|(at, reason)| {
                let mut json = place(at);
                json["reason"] = reason.render(lang).into();
                json
            });
            let mut json = json!({
                "rows": survey.rows,
                "skipped_rows": survey.skipped_rows,
                "skipped": skipped.collect::<Value>(),
            });
            if let Some(encoding) = survey.encoding {
                json["encoding"] = encoding.into();
            }
            if !self.classes.is_empty() {
                json["classes"] = self
                    .classes
                    .iter()
                    .map(|(class, counts)| (class.clone(), counts[side]))
                    .collect();
            }
            json
        };
        let mut json = counts(&self.train, 0);
        if let Some(rows) = self.taken_rows {
            json["taken_rows"] = rows.into();
        }
        json["columns"] = self.mapping.columns.iter().cloned().collect();
        if let Some(trainer) = self.mapping.trainer {
            json["trainer"] = json!(trainer);
        }
        json["warnings"] = self.warnings.iter().map(|warning| warning.render(lang)).collect();
        if let Some(valid) = &self.valid {
            json["validation"] = counts(valid, 1);
            json["shared_rows"] = self.shared.count.into();
            let pair = |pair: &[Place; 2]| {
                let [train, valid] = pair.each_ref().map(place);
                json!({"train": train, "validation": valid})
            };
            json["shared"] = self.shared.places.iter().map(pair).collect();
        }
        json["examples"] = self.train.examples.iter().map(|shown| json!(shown.example)).collect();
        if let Some(tokens) = &self.tokens {
            json["tokens"] = json!(tokens);
            json["tokens"]["examples"] =
                self.train.examples.iter().map(|shown| json!(shown.pieces)).collect();
        }
        json
    }
}
