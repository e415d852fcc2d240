//! Maps a row's columns to the example that a task trains on.

pub mod cell;
pub mod chat;
mod chat_columns;
pub mod example;
pub mod mapping;
mod number;
mod structured;
pub mod table_columns;

pub use chat::{Chat, Role, Turn};
pub use example::{Example, Fields};
pub use mapping::{Mapping, column_names};
pub use table_columns::{ExpectedColumn, ExpectedColumns, read_given};
