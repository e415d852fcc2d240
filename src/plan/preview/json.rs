//! Serializes a preview for `nibble data inspect` and the API.

use serde_json::{Value, json};

use super::{Preview, Survey};
use crate::data::Place;
use crate::util::i18n::Lang;

fn place(place: &Place) -> Value {
    let mut json = json!({"line": place.line});
    if let Some(file) = &place.file {
        json["file"] = (**file).into();
    }
    json
}

impl Preview {
    pub fn to_json(&self, lang: Lang) -> Value {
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
