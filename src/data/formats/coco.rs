//! Parses COCO's JSON into one row for each image. Annotations may come in any order, so the file
//! is read whole.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Notes, Record, Row, Rows, Text};
use crate::msg;
use crate::params::plain;
use crate::util::i18n::Message;

/// The largest file that is read, which bounds the memory that a preview takes.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Deserialize)]
struct File {
    images: Vec<Image>,
    #[serde(default)]
    annotations: Vec<Annotation>,
    #[serde(default)]
    categories: Vec<Category>,
}

/// An id or a name, which the file may write as a number or as a string.
#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "Value")]
struct Name(Box<str>);

impl From<Value> for Name {
    fn from(value: Value) -> Name {
        Name(plain(&value).into())
    }
}

#[derive(Deserialize)]
struct Image {
    id: Name,
    file_name: String,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Name,
    category_id: Name,
    bbox: Option<[f64; 4]>,
    iscrowd: Option<Name>,
}

#[derive(Deserialize)]
struct Category {
    id: Name,
    name: Name,
}

pub fn opens(start: &str) -> bool {
    let first_key = start.trim_start().strip_prefix('{').and_then(|rest| rest.split('"').nth(1));
    first_key.is_some_and(|key| {
        ["info", "licenses", "images", "annotations", "categories", "type"].contains(&key)
    })
}

/// Streams the images without their crowd annotations. A row's line is its image's position in the
/// list.
pub fn records(text: Text, name: &str, notes: &Notes) -> Result<Rows<Record>, Message> {
    let mut bytes = text.bytes.take(MAX_BYTES);
    let File { images, annotations, categories } =
        serde_json::from_reader(&mut bytes).map_err(|error| match bytes.limit() {
            0 => msg!("data-large-coco", path = name, limit = crate::util::i18n::bytes(MAX_BYTES)),
            _ => msg!("data-bad-coco", path = name, detail = error.to_string()),
        })?;
    let names: HashMap<_, _> =
        categories.into_iter().map(|Category { id, name }| (id, name)).collect();
    let mut objects = HashMap::<Name, Vec<_>>::new();
    let listed: HashSet<&Name> = images.iter().map(|image| &image.id).collect();
    let (mut crowds, mut orphans) = (0_usize, 0_usize);
    for Annotation { image_id, category_id, bbox, iscrowd } in annotations {
        let is_crowd = iscrowd.is_some_and(|flag| ["1", "true"].contains(&&*flag.0));
        if is_crowd {
            crowds += 1;
        } else if !listed.contains(&image_id) {
            orphans += 1;
        } else {
            objects.entry(image_id).or_default().push((category_id, bbox));
        }
    }
    if crowds > 0 {
        notes.add(msg!("data-coco-crowds", count = crowds));
    }
    if orphans > 0 {
        notes.add(msg!("data-coco-orphans", count = orphans));
    }
    let row = move |(line, Image { id, file_name }): (u64, Image)| {
        let object = |(category, bbox)| {
            let name = names.get(&category).unwrap_or(&category);
            json!({"bbox": bbox, "category": name.0})
        };
        let own = objects.remove(&id).into_iter().flatten().map(object).collect();
        Ok(Row::new(
            line,
            Ok(Record::from_iter([
                ("file_name".into(), file_name.into()),
                ("objects".into(), own),
            ])),
        ))
    };
    Ok(Box::new((1..).zip(images).map(row)))
}
