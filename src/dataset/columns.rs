//! Which column holds what: as the job says, or detected from the names.

use serde::Serialize;

use super::{Record, fold};
use crate::fault::Fault;
use crate::i18n::{Message, excerpt, list};
use crate::msg;
use crate::params::{Params, Task};

const CHATS: &[&str] = &["messages", "conversations", "conversation", "chat"];
const PROMPTS: &[&str] = &["instruction", "prompt", "question", "query", "user", "input", "指令", "问题", "输入"];
const REPLIES: &[&str] = &["output", "response", "answer", "completion", "reply", "assistant", "输出", "回答", "答案"];
const TEXTS: &[&str] = &["text", "content", "文本"];
/// What follows an instruction in the user's turn.
const INPUTS: &[&str] = &["input", "context", "输入"];
pub const SYSTEMS: &[&str] = &["system", "system_prompt"];
/// Nobody means to train on these.
const LABELS: &[&str] = &["id", "idx", "index", "source", "category", "url", "title", "lang", "language"];
const MAX_COLUMNS_LISTED: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Mapping {
    /// The reply; or, with no prompt column, a whole chat or text.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text_column: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_text_column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_column: Option<String>,
    /// The task takes no chats.
    #[serde(skip)]
    pub text_only: bool,
    /// What detection guessed or left out.
    #[serde(skip)]
    pub notes: Vec<Message>,
}

pub fn is_known(name: &str) -> bool {
    [CHATS, PROMPTS, REPLIES, TEXTS].iter().any(|names| names.contains(&&*fold(name)))
}

/// The columns that have no role yet, in the file's order.
struct Unassigned(Vec<String>);

impl Unassigned {
    fn take(&mut self, names: &[&str]) -> Option<String> {
        let at = names.iter().find_map(|name| self.0.iter().position(|column| fold(column) == fold(name)))?;
        Some(self.0.remove(at))
    }

    fn without_labels(&self) -> Vec<String> {
        self.0.iter().filter(|column| !LABELS.contains(&&*fold(column))).cloned().collect()
    }

    fn listed(&self) -> String {
        list(self.0.iter().take(MAX_COLUMNS_LISTED).map(|name| excerpt(name)))
    }
}

impl Mapping {
    pub(super) fn detect(records: &[&Record], params: &Params, file_field: &str) -> Result<Mapping, Fault> {
        let mut seen = std::collections::HashSet::new();
        let names = records.iter().flat_map(|record| record.keys()).filter(|name| seen.insert(fold(name)));
        let mut columns = Unassigned(names.map(|name| name.trim().to_owned()).collect());
        let all = columns.listed();
        let mut mapped = |field: &str, wanted: &Option<String>| {
            let missing = |wanted| Fault::new(field, msg!("data-no-such-column", column = wanted, columns = &all));
            wanted
                .as_deref()
                .map(|wanted| columns.take(&[wanted]).ok_or_else(|| missing(wanted.to_owned())))
                .transpose()
        };
        let text = mapped("text_column", &params.data.text_column)?;
        if params.job.task == Task::LlmPretrain {
            let text =
                text.or_else(|| columns.take(TEXTS)).or_else(|| (columns.0.len() == 1).then(|| columns.0.remove(0)));
            let text_column = text.ok_or_else(|| Fault::new(file_field, msg!("data-no-text-column", columns = all)))?;
            return Ok(Mapping { text_column, text_only: true, ..Mapping::default() });
        }
        let prompt = mapped("prompt_text_column", &params.data.prompt_text_column)?;
        let unclear = || Fault::new(file_field, msg!("data-columns-unclear", columns = &all));
        Mapping::for_chat(columns, prompt, text).ok_or_else(unclear)
    }

    fn for_chat(mut columns: Unassigned, prompt: Option<String>, text: Option<String>) -> Option<Mapping> {
        let was_given = text.is_some();
        [SYSTEMS, &["tools"], &["history"]].into_iter().for_each(|names| drop(columns.take(names)));
        let whole = text.or_else(|| prompt.is_none().then(|| columns.take(CHATS))?);
        let mut notes = Vec::new();
        let (prompt, text_column) = match whole {
            Some(text) => (prompt, text),
            None => {
                let prompt = prompt.or_else(|| columns.take(PROMPTS));
                match (prompt, columns.take(REPLIES), &columns.without_labels()[..]) {
                    (Some(prompt), Some(reply), _) => (Some(prompt), reply),
                    (None, None, [only]) if TEXTS.contains(&&*fold(only)) => (None, columns.take(&[only])?),
                    // One side is known, or neither: the other takes what is left, if that is plain.
                    (prompt, reply, rest) => {
                        let rest = if rest.is_empty() { columns.0.clone() } else { rest.to_vec() };
                        let (prompt, reply) = match (prompt, reply, &rest[..]) {
                            (Some(prompt), None, [reply]) => (prompt, columns.take(&[reply])?),
                            (None, Some(reply), [prompt]) => (columns.take(&[prompt])?, reply),
                            (None, None, [prompt, reply]) => (columns.take(&[prompt])?, columns.take(&[reply])?),
                            _ => return None,
                        };
                        notes.push(msg!("data-columns-guessed", prompt = &prompt, reply = &reply));
                        (Some(prompt), reply)
                    }
                }
            }
        };
        let is_instruction = prompt.as_deref().is_some_and(|prompt| ["instruction", "指令"].contains(&&*fold(prompt)));
        let input_column = is_instruction.then(|| columns.take(INPUTS)).flatten();
        let unused = Unassigned(columns.without_labels());
        if !was_given && !unused.0.is_empty() {
            notes.push(msg!("data-columns-unused", columns = unused.listed()));
        }
        Some(Mapping { text_column, prompt_text_column: prompt, input_column, text_only: false, notes })
    }
}
