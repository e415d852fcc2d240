//! Reads a row of the `vlm` task, which is a chat about one or more images.

use serde_json::Value;

use super::chat_row::ChatRow;
use super::example::{self, FindFile};
use super::messages::Messages;
use super::omissions::RowOmissions;
use super::{Chat, Fields, Mapping, Role, Turn, cell, structured};
use crate::data::formats::Record;
use crate::model::vision::IMAGE_MARK;
use crate::msg;
use crate::params::ReaderVersion;
use crate::params::columns::{CHATS, fold};
use crate::util::i18n::{Message, excerpt};

impl Turn {
    /// Counts the marks that say where images go in the turn.
    pub fn image_marks(&self) -> usize {
        self.content.matches(IMAGE_MARK).count()
    }
}

impl Chat {
    /// Builds a chat from a row of the `vlm` task. A caption has no prompt, and a question has no
    /// reply.
    pub fn about_images(Fields { values, chat, .. }: &Fields) -> Chat {
        chat.as_deref().cloned().unwrap_or_else(|| {
            let text = |key: &str| values.get(key).and_then(Value::as_str);
            let asked = Turn::new(Role::User, text("prompt").unwrap_or_default());
            let reply = text("reply").map(|reply| Turn::new(Role::Assistant, reply));
            Chat::of_turns([asked].into_iter().chain(reply).collect())
        })
    }

    /// Returns the text of the last turn without its image marks, to show beside a reply.
    pub fn last_question(&self) -> String {
        self.turns.last().map(|turn| turn.content.replace(IMAGE_MARK, "")).unwrap_or_default()
    }

    /// Returns the chat with one mark for each of its `images`. If it has no marks, the images open
    /// the first user's turn.
    pub fn with_image_marks(mut self, images: usize) -> Result<Chat, Message> {
        let takes_images = |turn: &Turn| matches!(turn.role, Role::User | Role::Tool);
        if self.turns.iter().any(|turn| !takes_images(turn) && turn.image_marks() > 0) {
            return Err(msg!("row-image-misplaced"));
        }
        match self.turns.iter().map(Turn::image_marks).sum::<usize>() {
            marks if marks == images => {}
            0 => {
                let asked = self.turns.iter_mut().find(|turn| turn.role == Role::User);
                let asked = asked.ok_or_else(|| msg!("row-no-question"))?;
                asked.content.insert_str(0, &IMAGE_MARK.repeat(images));
            }
            marks => return Err(msg!("row-image-marks", marks = marks, images = images)),
        }
        Ok(self)
    }
}

/// Reads a row whose text is in a column of messages, or else in a prompt and a reply column.
/// Without `needs_reply`, the row is a question for a trained model, and loses its last reply.
pub(in crate::data) fn read(
    record: &Record,
    mapping: &Mapping,
    find_file: FindFile,
    needs_reply: bool,
    omitted: &mut RowOmissions,
) -> Result<Fields, Message> {
    if mapping.reader_version == ReaderVersion::V1 {
        return example::by_slots(record, mapping, find_file, false, omitted);
    }
    let Some((column, mut messages)) = messages(record, mapping)? else {
        let fields = example::by_slots(record, mapping, find_file, true, omitted)?;
        return Chat::about_images(&fields).with_image_marks(fields.images.len()).map(|_| fields);
    };
    let image_column = mapping.column("image_column");
    let listed = image_column.and_then(|column| cell::find(record, column));
    let sources = sources(listed, &messages.images.take().unwrap_or_default())?;
    let mut fields = Fields::default();
    let field = image_column.unwrap_or(column);
    let names = fields.set_images(structured::images(&sources.into(), field, find_file)?);
    fields.values.insert("image".to_owned(), names);

    let mut row = ChatRow::new(record, mapping, omitted);
    let mut turns = row.adopt(messages);
    row.omit_unless_in(&turns, "prompt_text_column");
    if needs_reply {
        row.check_replies(&turns, column)?;
    } else {
        turns.pop_if(|turn| turn.role == Role::Assistant);
    }
    let chat = row.chat(turns, &mut [])?.with_image_marks(fields.images.len())?;
    Ok(Fields { chat: Some(chat.into()), ..fields })
}

/// Returns the text column with its messages, if it holds some.
fn messages<'a>(
    record: &Record,
    mapping: &'a Mapping,
) -> Result<Option<(&'a str, Messages<'a>)>, Message> {
    let Some(column) = mapping.column("text_column") else { return Ok(None) };
    let value = cell::required(record, column)?;
    match Messages::new(column, mapping.reader_version).taking_images().parse(value) {
        Ok(Some(messages)) => Ok(Some((column, messages))),
        Ok(None) if mapping.column("image_column").is_none() => Err(msg!("row-no-image")),
        Err(reason) if mapping.column("image_column").is_none() => Err(reason),
        Err(reason) if CHATS.split(' ').any(|name| name == fold(column)) => Err(reason),
        // An answer may well be JSON, such as a list of boxes.
        Ok(None) | Err(_) => Ok(None),
    }
}

/// Returns the row's images in the order of their marks. A mark's content part names its image, or
/// the mark stands for one that the image column lists: the one at the part's `index`, or else the
/// next. Any other listed images come last.
fn sources(listed: Option<&Value>, parts: &[Value]) -> Result<Vec<Value>, Message> {
    let listed = match listed.filter(|value| !cell::is_blank(value)).map(cell::structured) {
        Some(value) => value.as_array().cloned().unwrap_or_else(|| vec![value.into_owned()]),
        None => Vec::new(),
    };
    let mut is_used = vec![false; listed.len()];
    let mut images = Vec::new();
    for (number, part) in parts.iter().enumerate() {
        let url = &part["image_url"];
        let named = [&url["url"], url, &part["image"], &part["url"], &part["path"]];
        let named = named.into_iter().find(|source| !cell::is_blank(source));
        let is_listed_too = named.is_some() && named == listed.get(number);
        let at = match &part["index"] {
            _ if named.is_some() => is_listed_too.then_some(number),
            Value::Null => is_used.iter().position(|is_used| !is_used),
            index => Some((0..listed.len()).find(|at| index == at).ok_or_else(|| {
                msg!("row-image-index", index = excerpt(&index.to_string()), images = listed.len())
            })?),
        };
        at.into_iter().for_each(|at| is_used[at] = true);
        images.extend(named.or(at.map(|at| &listed[at])).cloned());
    }
    let unused = listed.into_iter().zip(is_used).filter(|(_, is_used)| !is_used);
    Ok(images.into_iter().chain(unused.map(|(image, _)| image)).collect())
}
