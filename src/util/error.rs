//! Errors and warnings that name the parameter that caused them.

use std::fmt;

use crate::util::i18n::{ErrorKind, Message};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct FieldError {
    pub field: String,
    pub message: Message,
}

impl FieldError {
    pub fn new(field: &str, message: Message) -> FieldError {
        FieldError { field: field.to_owned(), message }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.field, self.message)
    }
}

impl std::error::Error for FieldError {}

/// Returns the error whose kind stands for all of them. A user's mistake comes first, since no
/// retry can succeed before that is mended.
pub fn deciding_error(errors: &[FieldError]) -> Option<&FieldError> {
    errors.iter().min_by_key(|error| error.message.kind)
}

/// Names the parameter that a failed step was about.
pub trait AtField<T> {
    fn at(self, field: &str) -> Result<T, FieldError>;
}

impl<T> AtField<T> for Result<T, Message> {
    fn at(self, field: &str) -> Result<T, FieldError> {
        self.map_err(|message| FieldError::new(field, message))
    }
}

/// Gathers everything that is wrong with a job, so that it can be reported at once.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Diagnostics {
    pub errors: Vec<FieldError>,
    pub warnings: Vec<FieldError>,
}

impl Diagnostics {
    /// Records an error, unless the field already has one: later errors follow from the first.
    pub fn error(&mut self, field: &str, message: Message) {
        if !self.has_error(field) {
            self.errors.push(FieldError::new(field, message));
        }
    }

    pub fn warn(&mut self, field: &str, message: Message) {
        self.warnings.push(FieldError::new(field, message));
    }

    /// Returns the kind of the [`deciding_error`].
    pub fn kind(&self) -> ErrorKind {
        deciding_error(&self.errors).map(|error| error.message.kind).unwrap_or_default()
    }

    pub fn has_error(&self, field: &str) -> bool {
        self.errors.iter().any(|error| error.field == field)
    }

    /// Returns the value, or records the error and returns `None`.
    pub fn keep<T>(&mut self, result: Result<T, FieldError>) -> Option<T> {
        result.map_err(|error| self.error(&error.field, error.message)).ok()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.errors.iter().try_for_each(|error| writeln!(formatter, "{error}"))
    }
}

impl std::error::Error for Diagnostics {}
