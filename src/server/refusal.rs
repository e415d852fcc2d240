//! Why something was not done.

use nibble::msg;
use nibble::plan::preflight::Checked;
use nibble::util::error::{Fault, Findings};
use nibble::util::i18n::Message;

pub enum Refusal {
    NotFound(Message),
    /// It is someone else's.
    Forbidden(Message),
    Invalid(Findings),
    /// It is not expected to fit in memory.
    TooLarge(Box<Checked>),
    /// It does not suit the present state.
    Conflict(Message),
    Unavailable(Message),
    Internal(anyhow::Error),
}

impl Refusal {
    pub fn no_such_job() -> Refusal {
        Refusal::NotFound(msg!("job-not-found"))
    }

    pub fn at(field: &str, message: Message) -> Refusal {
        Refusal::Invalid(Findings { errors: vec![Fault::new(field, message)], warnings: Vec::new() })
    }

    /// What a trainer has answered.
    pub fn of_trainer(message: Message) -> Refusal {
        if message.kind.is_user_mistake() { Refusal::Conflict(message) } else { Refusal::Unavailable(message) }
    }

    /// For the command line.
    pub fn into_error(self) -> anyhow::Error {
        match self {
            Refusal::NotFound(message)
            | Refusal::Forbidden(message)
            | Refusal::Conflict(message)
            | Refusal::Unavailable(message) => message.into(),
            Refusal::Invalid(findings) => findings.into(),
            Refusal::TooLarge(_) => msg!("job-too-large").into(),
            Refusal::Internal(error) => error,
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        Refusal::Internal(error.into())
    }
}
