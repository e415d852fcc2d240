//! Amends a template in the ways that bear on every chat: the system turn, the form of the content,
//! and how the last reply begins and ends.

use serde_json::Value;

use super::Remark;
use super::amendment::{Amendment, literal, snippet};
use super::probe::{
    ANSWER, ARGUMENT, Probe, QUESTION, RESULT, SYSTEM, answer, call, question, result,
    shared_start, turn,
};

/// Gives this system prompt to a chat that has none.
pub fn default_system_turn(prompt: &str) -> Amendment {
    let jinja = format!(
        "{{%- if messages[0]['role'] != 'system' %}}\
         {{%- set messages = ([{{'role': 'system', 'content': {}}}] + messages) | list %}}\
         {{%- endif %}}\n",
        literal(prompt)
    );
    Amendment::prelude(jinja, None)
}

/// Moves the system turn into the first turn, if the template refuses it or, like Mistral's, writes
/// it only when the chat ends with the user.
pub fn system_into_first_turn(template: &Probe) -> Option<Amendment> {
    let keeps_system = template.shows(&[turn("system", SYSTEM), question(), answer()], &[SYSTEM]);
    (!keeps_system).then(|| Amendment::prelude(snippet!("system_into_first_turn"), None))
}

/// Wraps each text in a list, if the template renders only lists of content parts.
pub fn content_as_parts(template: &Probe) -> Option<Amendment> {
    let as_parts = |mut turn: Value| {
        turn["content"] = serde_json::json!([{"type": "text", "text": turn["content"]}]);
        turn
    };
    let chat = [question(), answer()];
    let needs_parts = !template.shows(&chat, &[QUESTION, ANSWER])
        && template.shows(&chat.map(as_parts), &[QUESTION, ANSWER]);
    needs_parts.then(|| Amendment::prelude(snippet!("content_as_parts"), None))
}

/// Completes the generation prompt before the last reply, if the template leaves out its ending
/// there. DeepSeek-R1's prompt ends in `<think>`, which its rendered chats lack.
pub fn reply_after_prompt(template: &Probe) -> Option<Amendment> {
    let prompt = template.prompt(&[question()]);
    let text = template.text(&[question(), answer()]);
    let (head, ending) = prompt.split_at(shared_start(&prompt, &text));
    let (before_reply, _) = text[head.len()..].split_once(ANSWER)?;
    if ending.is_empty()
        || !head.contains(QUESTION)
        || !["", "</think>"].contains(&before_reply.trim())
    {
        return None;
    }
    let is_left_open = prompt.trim_end().ends_with("<think>") && !before_reply.contains("</think>");
    let closing = if prompt.ends_with('\n') { "\n</think>\n\n" } else { "</think>" };
    let filler = if is_left_open { closing } else { "" };
    Some(Amendment {
        before: "{%- macro nibble_render(messages, add_generation_prompt) %}\n".to_owned(),
        after: "{% endmacro %}\n".to_owned()
            + &snippet!("reply_after_prompt", ENDING = ending, FILLER = filler),
        remark: Some(Remark::PromptCompleted),
    })
}

/// Closes the last reply, if the template ends a reply only by opening the next turn with one of
/// the model's `stop_tokens`, as GLM's does.
pub fn end_of_last_reply(template: &Probe, stop_tokens: &[String]) -> Option<Amendment> {
    if !template.text(&[question(), answer()]).ends_with(ANSWER) {
        return None;
    }
    let first_stop = |chat: &[Value], from: &str, to: &str| {
        let text = template.text(chat);
        let (between, _) = text.split_once(from)?.1.split_once(to)?;
        let found = stop_tokens.iter().filter_map(|stop| Some((between.find(stop)?, stop.clone())));
        found.min().map(|(_, stop)| stop)
    };
    let after_text = first_stop(&[question(), answer(), question()], ANSWER, QUESTION)?;
    let after_call = first_stop(&[question(), call(), result()], ARGUMENT, RESULT);
    let after_call = after_call.unwrap_or_else(|| after_text.clone());
    let after = snippet!("end_of_last_reply", AFTER_TEXT = after_text, AFTER_CALL = after_call);
    Some(Amendment { after, ..Amendment::default() })
}
