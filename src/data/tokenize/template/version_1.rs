//! Renders chats by the rules of `ReaderVersion::V1`, so that a run begun under them can resume.

use std::borrow::Cow;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

use super::amendment::snippet;
use crate::data::{Role, Turn};
use crate::model::vision::IMAGE_MARK;

/// Whether a template counts as one that renders tool calls.
pub fn knows_calls(source: &str) -> bool {
    source.contains("tool_calls")
}

/// Whether a template counts as one that renders the list of tools.
pub fn knows_tools(source: &str) -> bool {
    source.contains("tools")
}

/// Writes into the turns the tools and calls that a template does not know. The amendments that are
/// saved with the result do the same in Jinja, but [`to_json`] ignores their separators. So a saved
/// template is not left to do it.
pub fn spell_out<'a>(
    source: &str,
    turns: &'a [Turn],
    tools: &'a [Value],
) -> (Cow<'a, [Turn]>, &'a [Value]) {
    let unamended = [snippet!("calls_as_text"), snippet!("tools_into_system_turn")]
        .iter()
        .fold(source, |source, amendment| source.strip_prefix(amendment).unwrap_or(source));
    let mut turns = Cow::Borrowed(turns);
    if turns.iter().any(|turn| !turn.tool_calls.is_empty()) && !knows_calls(unamended) {
        for turn in turns.to_mut() {
            let calls = std::mem::take(&mut turn.tool_calls);
            append_lines(turn, calls.iter().map(|call| &call["function"]));
        }
    }
    if tools.is_empty() || knows_tools(unamended) {
        return (turns, tools);
    }
    if turns.first().is_none_or(|turn| turn.role != Role::System) {
        turns.to_mut().insert(0, Turn::new(Role::System, "You can call these tools:"));
    }
    append_lines(&mut turns.to_mut()[0], tools.iter());
    (turns, &[])
}

fn append_lines<'a>(turn: &mut Turn, values: impl Iterator<Item = &'a Value>) {
    for value in values {
        if !turn.content.is_empty() {
            turn.content.push('\n');
        }
        turn.content.push_str(&value.to_string());
    }
}

/// This is a `tojson` that has no option but `indent`.
pub fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let pretty = serde_json::to_string_pretty(value)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
    // Strings hold no raw line break, so each line of the pretty form is one piece of structure.
    let lines = pretty.split('\n').map(|line| {
        (line.len() - line.trim_start_matches(' ').len(), line.trim_start_matches(' '))
    });
    Ok(match indent {
        Some(width) => lines
            .map(|(spaces, rest)| " ".repeat(spaces / 2 * width.min(16)) + rest)
            .collect::<Vec<_>>()
            .join("\n"),
        None => lines
            .map(|(_, rest)| if rest.ends_with(',') { format!("{rest} ") } else { rest.to_owned() })
            .collect(),
    })
}

/// Converts turns to the lists of content parts that a vision-language template takes. The one
/// image opens the first user's turn, wherever the text marks its place.
pub fn with_one_image(turns: &[Turn]) -> Vec<Value> {
    let first = turns.iter().position(|turn| turn.role == Role::User);
    let message = |(at, turn): (usize, &Turn)| {
        let mut text = turn.content.clone();
        while text.contains(IMAGE_MARK) {
            text = text.replace(IMAGE_MARK, "").trim().to_owned();
        }
        let image = (Some(at) == first).then(|| serde_json::json!({"type": "image"}));
        let content = Value::from_iter(
            image.into_iter().chain([serde_json::json!({"type": "text", "text": text})]),
        );
        serde_json::json!({"role": turn.role, "content": content})
    };
    turns.iter().enumerate().map(message).collect()
}
