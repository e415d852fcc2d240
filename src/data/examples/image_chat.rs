//! Reads a row of the `vlm` task, which is one image with one question and its answer.

use serde_json::Value;

use super::example::{self, FindFile};
use super::messages::Messages;
use super::omissions::{Omission, RowOmissions};
use super::{Chat, Fields, Mapping, Role, Turn, cell, structured};
use crate::data::formats::Record;
use crate::msg;
use crate::params::ReaderVersion;
use crate::params::columns::{CHATS, fold};
use crate::util::i18n::Message;

impl Chat {
    /// Builds a chat from a row of the `vlm` task. A caption has no prompt, and a question has no
    /// reply.
    pub fn about_image(Fields { values, .. }: &Fields) -> Chat {
        let text = |key: &str| values.get(key).and_then(Value::as_str);
        let asked = Turn::new(Role::User, text("prompt").unwrap_or_default());
        let reply = text("reply").map(|reply| Turn::new(Role::Assistant, reply));
        Chat::of_turns([asked].into_iter().chain(reply).collect())
    }
}

/// Reads a row whose text is in a column of messages, or else in a prompt and a reply column.
/// Without `needs_reply`, the row is a question for a trained model.
pub(in crate::data) fn read(
    record: &Record,
    mapping: &Mapping,
    find_file: FindFile,
    needs_reply: bool,
    omitted: &mut RowOmissions,
) -> Result<Fields, Message> {
    let Some((column, messages)) = messages(record, mapping)? else {
        return example::by_slots(record, mapping, find_file, omitted);
    };
    let Messages { turns, tools, images, omitted: in_messages, .. } = messages;
    omitted.extend(in_messages);
    let image_column = mapping.column("image_column");
    let listed = image_column.and_then(|column| cell::find(record, column));
    let image = only_image(listed, &images.unwrap_or_default())?;
    let image = structured::image(&image, image_column.unwrap_or(column), find_file)?;

    let asked_at = turns.iter().position(|turn| turn.role == Role::User);
    let asked_at = asked_at.ok_or_else(|| msg!("row-no-question"))?;
    let reply = turns
        .get(asked_at + 1)
        .filter(|turn| needs_reply && turn.is_reply() && !turn.content.trim().is_empty());
    if needs_reply && reply.is_none() {
        return Err(msg!("row-no-reply"));
    }
    if turns.len() > 2 {
        omitted.add(Omission::ImageTurns, column);
    }
    let mut values = Record::from_iter([("image".to_owned(), image.name.as_str().into())]);
    let mut keys = Vec::from_iter((!tools.is_empty()).then_some("tools"));
    for (name, turn) in
        [("prompt", &turns[asked_at])].into_iter().chain(reply.map(|turn| ("reply", turn)))
    {
        values.insert(name.to_owned(), turn.content.as_str().into());
        keys.extend(turn.extras.keys().map(String::as_str));
        keys.extend((!turn.tool_calls.is_empty()).then_some("tool_calls"));
    }
    keys.into_iter().for_each(|key| omitted.add(Omission::Key, &format!("{column}.{key}")));
    if let Some(column) = mapping.column("prompt_text_column")
        && let Ok(prompt) = cell::optional_text(record, column)
        && !turns[asked_at].content.contains(prompt.trim())
    {
        omitted.add(Omission::Column, column);
    }
    Ok(Fields { values, image: Some(image), ..Fields::default() })
}

/// Returns the text column with its messages, if it holds some.
fn messages<'a>(
    record: &Record,
    mapping: &'a Mapping,
) -> Result<Option<(&'a str, Messages<'a>)>, Message> {
    let version = mapping.reader_version;
    let Some(column) = mapping.column("text_column").filter(|_| version != ReaderVersion::V1)
    else {
        return Ok(None);
    };
    let value = cell::required(record, column)?;
    match Messages::new(column, version).taking_images().parse(value) {
        Ok(Some(messages)) => Ok(Some((column, messages))),
        Ok(None) if mapping.column("image_column").is_none() => Err(msg!("row-no-image")),
        Err(reason) if mapping.column("image_column").is_none() => Err(reason),
        Err(reason) if CHATS.split(' ').any(|name| name == fold(column)) => Err(reason),
        // An answer may well be JSON, such as a list of boxes.
        Ok(None) | Err(_) => Ok(None),
    }
}

/// Returns the row's image, which its image column lists or a content part names. A part with no
/// source only marks the place of a listed image.
fn only_image(listed: Option<&Value>, parts: &[Value]) -> Result<Value, Message> {
    let mut images = match listed.filter(|value| !cell::is_blank(value)).map(cell::structured) {
        Some(value) => value.as_array().cloned().unwrap_or_else(|| vec![value.into_owned()]),
        None => Vec::new(),
    };
    for part in parts {
        let sources = [
            &part["image_url"]["url"],
            &part["image_url"],
            &part["image"],
            &part["url"],
            &part["path"],
        ];
        let source = sources.into_iter().find(|source| !cell::is_blank(source));
        images.extend(source.filter(|source| images.first() != Some(source)).cloned());
    }
    match images.len() {
        0 => Err(msg!("row-no-image")),
        1 => Ok(images.remove(0)),
        count => Err(msg!("row-several-images", count = count)),
    }
}
