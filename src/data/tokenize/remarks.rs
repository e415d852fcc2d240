//! Lists what a chat template can do to a row that the user should know of, and counts the rows.

use std::collections::BTreeMap;

use super::Tokenized;
use crate::data::{Place, Row};
use crate::msg;
use crate::util::i18n::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    SystemLeftOut,
    UserLeftOut,
    ReplyLeftOut,
    ReasoningLeftOut,
    /// The reasoning of a reply before the last one is left out.
    EarlierReasoningLeftOut,
    ToolsLeftOut,
    ResultLeftOut,
    /// The text beside a tool call comes after the result, and is not trained.
    TextAfterResult,
    /// The last reply does not follow the prompt that the model gets at inference.
    PromptDiffers,
    /// The template was amended so that the last reply does follow that prompt.
    PromptCompleted,
    ReasoningAsText,
    ToolsAsText,
    CallsAsText,
    ResultsAsUserTurns,
    IdsRewritten,
    /// A reply ends in a stop token of its own, before the one that the template adds.
    EndTwice,
    /// The chat ends with a tool call that no stop token closes.
    CallWithoutStop,
}

impl Remark {
    fn message(self) -> Message {
        match self {
            Remark::SystemLeftOut => msg!("template-leaves-system"),
            Remark::UserLeftOut => msg!("template-leaves-user"),
            Remark::ReplyLeftOut => msg!("template-leaves-reply"),
            Remark::ReasoningLeftOut => msg!("template-leaves-reasoning"),
            Remark::EarlierReasoningLeftOut => msg!("template-leaves-earlier-reasoning"),
            Remark::ToolsLeftOut => msg!("template-leaves-tools"),
            Remark::ResultLeftOut => msg!("template-leaves-result"),
            Remark::TextAfterResult => msg!("template-text-after-result"),
            Remark::PromptDiffers => msg!("template-prompt-differs"),
            Remark::PromptCompleted => msg!("template-prompt-completed"),
            Remark::ReasoningAsText => msg!("template-reasoning-as-text"),
            Remark::ToolsAsText => msg!("template-tools-as-text"),
            Remark::CallsAsText => msg!("template-calls-as-text"),
            Remark::ResultsAsUserTurns => msg!("template-results-as-user"),
            Remark::IdsRewritten => msg!("template-ids-rewritten"),
            Remark::EndTwice => msg!("template-end-twice"),
            Remark::CallWithoutStop => msg!("template-call-without-stop"),
        }
    }
}

/// Counts the rows that each remark concerns, and keeps the place of the first.
#[derive(Default)]
pub struct RemarkCounts {
    rows: usize,
    counts: BTreeMap<Remark, (usize, Place)>,
}

impl RemarkCounts {
    pub fn add(&mut self, Row { place, content }: &Row<Tokenized>) {
        self.rows += 1;
        for &remark in content.iter().flat_map(|row| &row.remarks) {
            let (count, first) = self.counts.entry(remark).or_insert_with(|| (0, place.clone()));
            *count += 1;
            if place < first {
                first.clone_from(place);
            }
        }
    }

    pub fn warnings(&self) -> Vec<Message> {
        let warning = |(remark, (count, first)): (&Remark, &(usize, Place))| {
            let remark = remark.message();
            first.say(msg!("template-remark", remark = remark, count = *count, rows = self.rows))
        };
        self.counts.iter().map(warning).collect()
    }
}
