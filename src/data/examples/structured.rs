//! Reads the cells that hold more than a text: words, answer spans, boxes and images.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cell;
use super::example::FindFile;
use super::number::Notation;
use super::omissions::RowOmissions;
use crate::data::formats::{BASE64_KEY, Record};
use crate::io::archive::Entry;
use crate::msg;
use crate::util::i18n::{Message, excerpt};

/// Reads words from a list, or from a text with spaces between them.
pub fn words(value: &Value, field: &str) -> Result<Vec<String>, Message> {
    let words: Vec<String> = match &*cell::structured(value) {
        Value::String(text)
            if !["['", "[\""].iter().any(|opening| text.trim_start().starts_with(opening)) =>
        {
            text.split_whitespace().map(str::to_owned).collect()
        }
        list => cell::list(list, field)?
            .iter()
            .map(|word| cell::text(word, field))
            .collect::<Result<_, _>>()?,
    };
    if words.is_empty() { Err(msg!("row-field-empty", field = field)) } else { Ok(words) }
}

/// Pairs the values under two keys, from an object of two lists or from a list of objects.
fn zipped(value: &Value, keys: [&str; 2]) -> Option<Vec<[Value; 2]>> {
    let items = |key: &str| match &value[key] {
        Value::Array(items) => Some(items.clone()),
        Value::Null => None,
        single => Some(vec![single.clone()]),
    };
    match value {
        Value::Array(objects) => objects
            .iter()
            .map(|object| object.get(keys[0]).map(|_| keys.map(|key| object[key].clone())))
            .collect(),
        _ => {
            let first = items(keys[0])?;
            let second = items(keys[1]).unwrap_or(vec![Value::Null; first.len()]);
            (first.len() == second.len())
                .then(|| first.into_iter().zip(second).map(Into::into).collect())
        }
    }
}

/// Reads answers into SQuAD's shape, with offsets in characters. A question with no answer has
/// empty lists.
pub fn answers(
    record: &Record,
    field: &str,
    context: &str,
    omitted: &mut RowOmissions,
) -> Result<Value, Message> {
    let value = cell::structured(cell::required(record, field)?);
    omitted.add_nested_keys(&value, &["text", "answer_start"], field);
    let given = match (zipped(&value, ["text", "answer_start"]), &*value) {
        (Some(spans), _) => spans,
        (None, Value::Array(texts)) => {
            texts.iter().map(|text| [text.clone(), Value::Null]).collect()
        }
        (None, text) => {
            omitted.mark_read("answer_start");
            vec![[text.clone(), cell::find(record, "answer_start").cloned().unwrap_or_default()]]
        }
    };
    let mut texts = Vec::new();
    let mut starts = Vec::new();
    for [text, start] in given {
        let text = cell::text(&text, field)?;
        if text.trim().is_empty() {
            continue;
        }
        let start = match start {
            Value::Null => context.find(&text).map(|at| context[..at].chars().count()),
            start => Some(Notation::default().read(&start, "answer_start")? as usize),
        };
        let stands_there = |&start: &usize| {
            context
                .char_indices()
                .nth(start)
                .is_some_and(|(at, _)| context[at..].starts_with(&text))
        };
        starts.push(
            start
                .filter(stands_there)
                .ok_or_else(|| msg!("row-answer-elsewhere", answer = excerpt(&text)))?,
        );
        texts.push(text);
    }
    Ok(json!({"text": texts, "answer_start": starts}))
}

/// Reads objects into the two lists `bbox` and `category`, and adds the categories to `classes`.
pub fn objects(
    value: &Value,
    field: &str,
    classes: &mut Vec<String>,
    omitted: &mut RowOmissions,
) -> Result<Value, Message> {
    let malformed = || msg!("row-bad-objects", field = field);
    let mut boxes = Vec::new();
    let value = cell::structured(value);
    omitted.add_nested_keys(&value, &["bbox", "category"], field);
    for [bounds, category] in zipped(&value, ["bbox", "category"]).ok_or_else(malformed)? {
        boxes.push(serde_json::from_value::<[f64; 4]>(bounds).map_err(|_| malformed())?);
        classes.push(cell::class(&category, "category")?);
    }
    Ok(json!({"bbox": boxes, "category": classes}))
}

/// Finds the images of a cell that holds a file name, a `data:` URL, or the file itself as the
/// `datasets` library stores it, or a list of those.
pub fn images(value: &Value, field: &str, find_file: FindFile) -> Result<Vec<Entry>, Message> {
    match cell::structured(value).as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        [] => Err(msg!("row-no-image")),
        listed => listed.iter().map(|one| image(one, field, find_file)).collect(),
    }
}

fn image(value: &Value, field: &str, find_file: FindFile) -> Result<Entry, Message> {
    let in_url = || Some(value.as_str()?.strip_prefix("data:")?.split_once(";base64,")?.1);
    let encoded = value.get("bytes").unwrap_or(value)[BASE64_KEY].as_str().or_else(in_url);
    if let Some(bytes) = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()) {
        return Ok(Entry::in_memory(value["path"].as_str().unwrap_or(field).to_owned(), bytes));
    }
    let name = cell::filled_text(value.get("path").unwrap_or(value), field)?;
    find_file(&name).ok_or_else(|| msg!("row-image-missing", name = excerpt(&name)))
}
