//! The error type that the queue and the accounts return to both HTTP handlers and the command
//! line.

use nibble::msg;
use nibble::plan::preflight::Checked;
use nibble::util::error::{Diagnostics, FieldError};
use nibble::util::i18n::{ErrorKind, Message};

pub enum ServiceError {
    NotFound(Message),
    /// The resource belongs to another user.
    Forbidden(Message),
    Invalid(Diagnostics),
    /// The job is not expected to fit in memory.
    TooLarge(Box<Checked>),
    /// Some of a sweep's jobs are not expected to fit in memory. The message names them.
    SweepTooLarge {
        jobs: Message,
        some_fit: bool,
    },
    /// The request conflicts with the present state of its resource.
    Conflict(Message),
    Unavailable(Message),
    Internal(anyhow::Error),
}

impl ServiceError {
    pub fn no_such_job() -> ServiceError {
        ServiceError::NotFound(msg!("job-not-found"))
    }

    pub fn at(field: &str, message: Message) -> ServiceError {
        ServiceError::Invalid(Diagnostics {
            errors: vec![FieldError::new(field, message)],
            warnings: Vec::new(),
        })
    }

    /// Classifies an error that a trainer has answered with. The message keeps its kind, which
    /// decides the HTTP status.
    pub fn of_trainer(message: Message) -> ServiceError {
        if message.kind.is_user_mistake() {
            ServiceError::Conflict(message)
        } else {
            ServiceError::Unavailable(message)
        }
    }

    /// Converts this to an error that keeps its message and kind, as the command line needs.
    pub fn into_error(self) -> anyhow::Error {
        match self {
            ServiceError::NotFound(message)
            | ServiceError::Forbidden(message)
            | ServiceError::SweepTooLarge { jobs: message, .. }
            | ServiceError::Conflict(message) => message.into(),
            ServiceError::Unavailable(message) => {
                let kind = message.kind.max(ErrorKind::Unavailable);
                message.with_kind(kind).into()
            }
            ServiceError::Invalid(diagnostics) => diagnostics.into(),
            ServiceError::TooLarge(_) => msg!("job-too-large").into(),
            ServiceError::Internal(error) => error,
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for ServiceError {
    fn from(error: E) -> ServiceError {
        ServiceError::Internal(error.into())
    }
}
