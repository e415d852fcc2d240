//! Tokenizes a chat, and builds its loss mask.

use super::replies::{CallFrame, ReplyFinder};
use super::{ChatTokenizer, Remark, Tokenized, audit, failed};
use crate::data::Chat;
use crate::util::i18n::Message;

/// Tokenizes a chat. The targets are each reply and its end-of-turn token.
pub fn chat(tokenizer: &ChatTokenizer, chat: &Chat) -> Result<Tokenized, Message> {
    let template = &tokenizer.template;
    let text = template.render(&chat.turns, &chat.tools, false)?;
    let mut remarks = audit::left_out(template, chat, &text)?;
    let call_frame =
        &|| tokenizer.call_frame.get_or_init(|| CallFrame::of(template, &tokenizer.stop_tokens()));
    let replies = ReplyFinder { template, chat, text: &text, call_frame }.find()?;
    remarks.extend(replies.remarks);
    remarks.extend(template.record_use(&chat.turns, &chat.tools));
    remarks.extend(has_own_end(tokenizer, chat).then_some(Remark::EndTwice));

    let encoding = tokenizer.inner.encode(text.as_str(), false).map_err(failed)?;
    let ids = encoding.get_ids();
    let offsets = encoding.get_offsets();
    let is_blank = |at: usize| {
        text.get(offsets[at].0..offsets[at].1).is_some_and(|token| token.trim().is_empty())
    };
    let spans = replies.ranges.into_iter().map(|reply| {
        let start = offsets.partition_point(|&(_, end)| end <= reply.start);
        let end = offsets.partition_point(|&(start, _)| start < reply.end);
        let closing = (end..ids.len())
            .find(|&at| !is_blank(at))
            .filter(|&at| tokenizer.special_ids.contains(&ids[at]));
        start as u32..closing.map_or(end, |at| at + 1) as u32
    });
    let row = Tokenized::new(ids.to_vec(), spans);
    let last_target = row.targets.last().map(|span| ids[span.end as usize - 1]);
    let ends_with_call = chat.turns.last().is_some_and(|turn| !turn.tool_calls.is_empty());
    let never_stops = last_target.is_some_and(|id| !tokenizer.stop_ids.contains(&id));
    remarks.extend((ends_with_call && never_stops).then_some(Remark::CallWithoutStop));
    remarks.sort_unstable();
    remarks.dedup();
    Ok(Tokenized { remarks, ..row })
}

fn has_own_end(tokenizer: &ChatTokenizer, chat: &Chat) -> bool {
    let stop_tokens = tokenizer.stop_tokens();
    let mut replies = chat.turns.iter().filter(|turn| turn.is_reply());
    replies.any(|reply| stop_tokens.iter().any(|stop| reply.content.trim_end().ends_with(stop)))
}
