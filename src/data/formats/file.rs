//! Defines a file that is about to be read, and collects the warnings of its reader.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::io::archive::Entry;
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::Message;

/// A split of many files gives no more than this many warnings.
const MAX_NOTES: usize = 20;

/// One file of a split, with the rules by which it is read.
#[derive(Clone)]
pub struct DataFile {
    pub entry: Entry,
    pub version: ReaderVersion,
    pub notes: Notes,
}

/// The warnings of a split's readers about what they leave out. Some arise only as the rows stream
/// by, so clones share one list.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// The name of the file that warnings added through this handle are about.
    file: String,
    found: Arc<Mutex<Vec<Message>>>,
}

impl Notes {
    /// Returns a handle on the same list, whose warnings name `file`.
    pub fn about(&self, file: &Entry) -> Notes {
        Notes { file: file.name.clone(), found: Arc::clone(&self.found) }
    }

    fn found(&self) -> MutexGuard<'_, Vec<Message>> {
        self.found.lock().expect("adding a warning does not panic")
    }

    pub(super) fn add(&self, note: Message) {
        let note = msg!("data-in-file", path = &self.file, reason = note);
        let mut found = self.found();
        if found.len() < MAX_NOTES && !found.contains(&note) {
            found.push(note);
        }
    }

    /// Returns a handle for a warning that many rows could give, and that only the first should.
    pub(super) fn once(&self) -> NoteOnce {
        NoteOnce(Some(self.clone()))
    }

    /// Returns the warnings about the rows that have been read so far.
    pub fn messages(&self) -> Vec<Message> {
        self.found().clone()
    }
}

pub(super) struct NoteOnce(Option<Notes>);

impl NoteOnce {
    /// Adds the warning that `check` returns. Once there is one, later checks are not run.
    pub fn check(&mut self, check: impl FnOnce() -> Option<Message>) {
        if let Some(notes) = &self.0
            && let Some(note) = check()
        {
            notes.add(note);
            self.0 = None;
        }
    }
}
