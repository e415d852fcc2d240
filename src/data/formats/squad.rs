//! Flattens SQuAD's nested layout, in which articles hold paragraphs and those hold questions, into
//! a row for each question.

use serde_json::Value;

use super::{Record, Row, Rows};

pub fn flatten(rows: Rows<Record>) -> Rows<Record> {
    let mut numbered = 0;
    Box::new(rows.flat_map(move |row| -> Rows<Record> {
        match row {
            // Such a file is often a single line, so a question's line is its number in the file.
            Ok(Row { content: Ok(mut article), .. }) if is_article(&article) => {
                let paragraphs = take_objects(&mut article, "paragraphs");
                let first = numbered + 1;
                numbered += paragraphs.iter().map(question_count).sum::<usize>();
                let questions = paragraphs
                    .into_iter()
                    .flat_map(move |paragraph| questions(joined(&article, paragraph)));
                let row = |(line, record)| Ok(Row::new(line as u64, Ok(record)));
                Box::new((first..).zip(questions).map(row))
            }
            Ok(Row { place, content: Ok(paragraph) }) if is_paragraph(&paragraph) => {
                let row = move |record| Ok(Row::new(place.line, Ok(record)));
                Box::new(questions(paragraph).map(row))
            }
            other => Box::new(std::iter::once(other)),
        }
    }))
}

fn holds_only(record: &Record, key: &str, is_wanted: fn(&Record) -> bool) -> bool {
    let items = record.get(key).and_then(Value::as_array);
    items.is_some_and(|items| items.iter().all(|item| item.as_object().is_some_and(is_wanted)))
}

fn is_article(record: &Record) -> bool {
    holds_only(record, "paragraphs", has_questions) && record["paragraphs"].get(0).is_some()
}

fn is_paragraph(record: &Record) -> bool {
    record.contains_key("context") && has_questions(record)
}

fn has_questions(record: &Record) -> bool {
    holds_only(record, "qas", |_| true)
}

/// Counts a paragraph without questions as one row, which is then reported for lacking one.
fn question_count(paragraph: &Record) -> usize {
    paragraph["qas"].as_array().map_or(0, Vec::len).max(1)
}

fn take_objects(record: &mut Record, key: &str) -> Vec<Record> {
    let Some(Value::Array(items)) = record.shift_remove(key) else { return Vec::new() };
    let object = |item| if let Value::Object(object) = item { Some(object) } else { None };
    items.into_iter().filter_map(object).collect()
}

fn joined(outer: &Record, inner: Record) -> Record {
    outer.clone().into_iter().chain(inner).collect()
}

fn questions(mut paragraph: Record) -> impl Iterator<Item = Record> {
    let count = question_count(&paragraph);
    let mut questions = take_objects(&mut paragraph, "qas");
    questions.resize_with(count, Record::new);
    questions.into_iter().map(move |mut question| {
        if question.shift_remove("is_impossible").is_some_and(|flag| flag == true) {
            question.insert("answers".to_owned(), Value::Array(Vec::new()));
        }
        joined(&paragraph, question)
    })
}
