//! Defines a row, which carries its position so that errors can name it.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::io::text::at_line;
use crate::msg;
use crate::util::i18n::Message;

/// A row's cells, by column name.
pub type Record = Map<String, Value>;

/// A stream of rows. An `Err` item ends the reading, while an unusable row does not.
pub type Rows<T> = Box<dyn Iterator<Item = Result<Row<T>, Message>>>;

/// The position of a row in its split.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The file's name, given only where the split has several files.
    pub file: Option<Arc<str>>,
    pub line: u64,
}

/// A row's content, or the reason why it cannot be used.
pub struct Row<T> {
    pub place: Place,
    pub content: Result<T, Message>,
}

impl Place {
    /// Prefixes a message with this file and line.
    pub fn say(&self, reason: Message) -> Message {
        let at_line = at_line(self.line, reason);
        self.file
            .iter()
            .fold(at_line, |reason, file| msg!("data-in-file", path = &**file, reason = reason))
    }
}

impl<T> Row<T> {
    pub fn new(line: u64, content: Result<T, Message>) -> Row<T> {
        Row { place: Place { file: None, line }, content }
    }

    pub fn and_then<U>(self, convert: impl FnOnce(T) -> Result<U, Message>) -> Row<U> {
        Row { place: self.place, content: self.content.and_then(convert) }
    }
}
