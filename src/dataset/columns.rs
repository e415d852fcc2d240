//! Which column holds what: as the job says, or detected from the names.

use serde::Serialize;

use super::{Record, fold};
use crate::fault::Fault;
use crate::i18n::{excerpt, list};
use crate::msg;
use crate::params::Params;

const CHATS: &[&str] = &["messages", "conversations", "conversation", "chat"];
const PROMPTS: &[&str] = &["instruction", "prompt", "question", "query", "user", "input", "指令", "问题", "输入"];
const REPLIES: &[&str] = &["output", "response", "answer", "completion", "reply", "assistant", "输出", "回答", "答案"];
const TEXTS: &[&str] = &["text", "content", "文本"];
const MAX_COLUMNS_LISTED: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Mapping {
    /// The reply; or, with no prompt column, a whole chat or text.
    pub text_column: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_text_column: Option<String>,
    /// Alpaca's `input`, which follows the instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_column: Option<String>,
    /// The names said nothing, so the first of two columns was taken for the prompt.
    #[serde(skip)]
    pub guessed: bool,
}

impl Mapping {
    pub(super) fn detect(records: &[&Record], params: &Params, file_field: &str) -> Result<Mapping, Fault> {
        let mut columns: Vec<&str> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        columns.extend(records.iter().flat_map(|record| record.keys()).map(|name| name.trim()));
        columns.retain(|name| seen.insert(fold(name)));

        let listed = || list(columns.iter().take(MAX_COLUMNS_LISTED).map(|name| excerpt(name)));
        let find = |wanted: &str| columns.iter().find(|name| fold(name) == fold(wanted)).map(|name| (*name).to_owned());
        let first_of = |known: &[&str]| known.iter().find_map(|name| find(name));
        let mapped = |field: &str, wanted: &Option<String>| match wanted {
            None => Ok(None),
            Some(wanted) => find(wanted)
                .map(Some)
                .ok_or_else(|| Fault::new(field, msg!("data-no-such-column", column = wanted, columns = listed()))),
        };

        let prompt = mapped("prompt_text_column", &params.data.prompt_text_column)?;
        let text = mapped("text_column", &params.data.text_column)?;
        let mut guessed = false;
        let (prompt, text) = match (prompt, text) {
            (prompt, Some(text)) => (prompt, Some(text)),
            (Some(prompt), None) => (Some(prompt), first_of(REPLIES).or_else(|| first_of(TEXTS))),
            (None, None) => match (first_of(CHATS), first_of(PROMPTS), first_of(REPLIES), first_of(TEXTS)) {
                (Some(chat), ..) => (None, Some(chat)),
                (_, Some(prompt), Some(reply), _) => (Some(prompt), Some(reply)),
                (.., Some(text)) => (None, Some(text)),
                _ if columns.len() == 2 => {
                    guessed = true;
                    (Some(columns[0].to_owned()), Some(columns[1].to_owned()))
                }
                _ => (None, None),
            },
        };
        let text_column =
            text.ok_or_else(|| Fault::new(file_field, msg!("data-columns-unclear", columns = listed())))?;
        let input_column = match prompt.as_deref().map(fold).as_deref() {
            Some("instruction") => find("input"),
            Some("指令") => find("输入"),
            _ => None,
        };
        let input_column = input_column.filter(|input| *input != text_column);
        Ok(Mapping { text_column, prompt_text_column: prompt, input_column, guessed })
    }
}
