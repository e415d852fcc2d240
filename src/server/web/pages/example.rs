//! Renders one row of a dataset for the data preview.

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::data::{Example, Fields, Place};
use nibble::msg;
use nibble::params::plain;
use nibble::plan::preview::{Piece, PreviewRow, Use};
use nibble::util::i18n::{Lang, excerpt};
use serde_json::Value;

use super::boxes::Boxes;

/// A text longer than this loses its middle, since both of its ends matter.
const CHARACTERS_SHOWN: usize = 1200;
/// A special token that repeats at least this often is shown once, with its count.
const REPEATS_COUNTED: usize = 4;

#[derive(Template)]
#[template(path = "example.html")]
pub struct ExampleView {
    place: String,
    /// Each thumbnail is a `data:` URL.
    thumbnails: Vec<String>,
    boxes: Option<Boxes>,
    /// With a tokenizer, this holds each sequence's spans of text, each after its CSS class.
    sequences: Vec<Vec<(&'static str, String)>>,
    /// This holds the label and the text of each field, unless the tokens show the whole row.
    fields: Vec<(String, String)>,
}

/// Names a row's line, and its file if that is known.
pub fn place(place: &Place, lang: Lang) -> String {
    let line = msg!("preview-line", line = place.line).render(lang);
    place.file.iter().fold(line, |line, file| format!("{file} · {line}"))
}

fn elide_middle(text: &str) -> String {
    let head = text.char_indices().nth(CHARACTERS_SHOWN * 2 / 3);
    match (head, text.char_indices().nth_back(CHARACTERS_SHOWN / 3)) {
        (Some((head, _)), Some((tail, _))) if head < tail => {
            format!("{} […] {}", &text[..head], &text[tail..])
        }
        _ => text.to_owned(),
    }
}

/// Shortens each run of one special token, such as an image's placeholders, which would hide the text.
fn count_repeats(text: &str) -> String {
    let chunks = Vec::from_iter(text.split_inclusive('>'));
    let show = |run: &[&str]| match run[0].starts_with('<') && run.len() >= REPEATS_COUNTED {
        true => format!("{}×{} ", run[0], run.len()),
        false => run.concat(),
    };
    chunks.chunk_by(PartialEq::eq).map(show).collect()
}

/// Formats a value as text. A list or an object takes one line, and a chat one for each message.
fn readable(value: &Value) -> String {
    match value {
        Value::Array(items) if items.first().is_some_and(|item| item["role"].is_string()) => {
            Vec::from_iter(
                items.iter().map(|turn| format!("{}: {}", plain(&turn["role"]), turn_text(turn))),
            )
            .join("\n")
        }
        Value::Array(items) if items.iter().all(Value::is_string) => {
            Vec::from_iter(items.iter().map(plain)).join(" · ")
        }
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| {
                format!("{name} = {}", if value.is_null() { "–".into() } else { readable(value) })
            };
            Vec::from_iter(fields.iter().map(field)).join(" · ")
        }
        other => plain(other),
    }
}

fn turn_text(turn: &Value) -> String {
    plain(&turn["content"]) + &plain(&turn["tool_calls"])
}

fn fields(example: &Example, lang: Lang) -> Vec<(String, String)> {
    let Ok(Value::Object(mut values)) = serde_json::to_value(example) else { return Vec::new() };
    let turns = values
        .shift_remove("messages")
        .and_then(|turns| serde_json::from_value::<Vec<Value>>(turns).ok());
    let label = |turn: &Value| match turn["train"] == false {
        true => format!("{} ({})", plain(&turn["role"]), lang.text("preview-context")),
        false => plain(&turn["role"]),
    };
    let turns = turns.into_iter().flatten().map(|turn| (label(&turn), turn_text(&turn)));
    if let Some((width, height)) = values.shift_remove("width").zip(values.shift_remove("height")) {
        values["image"] = format!("{} · {width} × {height}", plain(&values["image"])).into();
    }
    if let (Some(Value::Array(words)), Some(Value::Array(tags))) =
        (values.get("tokens"), values.get("tags"))
    {
        let tagged = |(word, tag): (&Value, &Value)| {
            if tag == "O" { plain(word) } else { format!("{}⟨{}⟩", plain(word), plain(tag)) }
        };
        return vec![(
            "tokens".to_owned(),
            elide_middle(&Vec::from_iter(words.iter().zip(tags).map(tagged)).join(" ")),
        )];
    }
    if let Some(objects) = values.get_mut("objects") {
        *objects = objects["category"].take();
    }
    let others = values.iter().map(|(key, value)| (key.clone(), readable(value)));
    others.chain(turns).map(|(label, text)| (label, elide_middle(text.trim_end()))).collect()
}

fn boxes(example: &Example, labels: &[String]) -> Option<Boxes> {
    let Example::Fields(Fields { values, classes, .. }) = example else { return None };
    let side = |name: &str| Some(values.get(name)?.as_u64()? as u32);
    let class_indices = classes.iter().map(|class| {
        labels.iter().position(|label| *label == excerpt(class)).unwrap_or(labels.len())
    });
    let solid = Vec::from_iter(class_indices.zip(nibble::data::image::boxes(values)?));
    Some(Boxes::new([side("width")?, side("height")?], labels, &solid, &[]))
}

impl ExampleView {
    /// Builds the view of a row. `labels` are all the classes in the data.
    pub fn new(shown: &PreviewRow, labels: &[String], lang: Lang) -> ExampleView {
        let class = |r#use| match r#use {
            Use::Context => "context",
            Use::Trained => "trained",
            Use::Cut => "cut",
        };
        let spans = |pieces: &[Piece]| {
            let span = |piece: &Piece| match shown.thumbnails.is_empty() {
                true => (class(piece.r#use), elide_middle(&piece.text)),
                false => (class(piece.r#use), elide_middle(&count_repeats(&piece.text))),
            };
            pieces.iter().map(span).collect()
        };
        let needs_fields = shown.pieces.is_empty() || matches!(shown.example, Example::Fields(_));
        ExampleView {
            place: place(&shown.place, lang),
            thumbnails: shown
                .thumbnails
                .iter()
                .map(|jpeg| format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg)))
                .collect(),
            boxes: boxes(&shown.example, labels),
            sequences: shown.pieces.chunk_by(|a, b| a.sequence == b.sequence).map(spans).collect(),
            fields: if needs_fields { fields(&shown.example, lang) } else { Vec::new() },
        }
    }
}
