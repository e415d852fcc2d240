//! Reads a preference pair as one prompt with a chosen and a rejected reply, however the row
//! divides them among its columns.

use serde_json::json;

use super::cell::{filled_text, required};
use super::chat_row::ChatRow;
use super::omissions::Omission;
use super::{Chat, Fields, Role, Turn, transcript};
use crate::data::formats::Record;
use crate::msg;
use crate::util::i18n::Message;

/// The chosen turns, and then the rejected ones.
type Sides = [Vec<Turn>; 2];

pub fn read(mut row: ChatRow) -> Result<Fields, Message> {
    let mapping = row.mapping;
    let columns = ["text_column", "rejected_text_column"]
        .map(|param| mapping.column(param).expect("detection found it"));
    let mut sides = [side(&mut row, columns[0])?, side(&mut row, columns[1])?];
    if !row.is_v1()
        && let Some([Some(chosen), Some(rejected)]) =
            lone_replies(&sides).map(|texts| texts.map(transcript::turns))
    {
        sides = [chosen, rejected];
    }
    if sides[0] == sides[1] {
        return Err(msg!("row-same-replies"));
    }
    let prompt = take_prompt(&mut row, &mut sides, columns[0])?;
    let [mut chosen, mut rejected] = sides;
    row.check_replies(&chosen, columns[0])?;
    row.check_replies(&rejected, columns[1])?;
    let Chat { turns, tools } = row.chat(prompt, &mut [&mut chosen, &mut rejected])?;
    let parts = [("prompt", turns), ("chosen", chosen), ("rejected", rejected)];
    let mut values = Record::from_iter(parts.map(|(key, turns)| (key.to_owned(), json!(turns))));
    values.extend((!tools.is_empty()).then(|| ("tools".to_owned(), tools.into())));
    Ok(Fields { values, ..Fields::default() })
}

fn side(row: &mut ChatRow, column: &str) -> Result<Vec<Turn>, Message> {
    let value = required(row.record, column)?;
    match row.messages(value, column) {
        Ok(Some(messages)) => Ok(row.adopt(messages)),
        Err(reason) if !value.is_string() => Err(reason),
        _ => Ok(vec![Turn::new(Role::Assistant, filled_text(value, column)?)]),
    }
}

/// Returns the two texts, if each side is one reply and nothing more.
fn lone_replies(sides: &Sides) -> Option<[&str; 2]> {
    let is_plain = |turn: &Turn| *turn == Turn::new(Role::Assistant, &turn.content);
    match [&sides[0][..], &sides[1][..]] {
        [[chosen], [rejected]] if is_plain(chosen) && is_plain(rejected) => {
            Some([&chosen.content, &rejected.content])
        }
        _ => None,
    }
}

fn opens_with_reply(turns: &[Turn]) -> bool {
    turns.first().is_some_and(|turn| turn.role == Role::Assistant)
}

/// Returns the prompt. Whatever part of it the sides hold is removed from them.
fn take_prompt(row: &mut ChatRow, sides: &mut Sides, column: &str) -> Result<Vec<Turn>, Message> {
    let mut prompt = if row.is_v1() { Vec::new() } else { take_one_sided_prompt(sides) };
    let shared = sides[0].iter().zip(&sides[1]).take_while(|(a, b)| a == b).count();
    sides[1].drain(..shared);
    prompt.extend(sides[0].drain(..shared));
    // Both sides may begin with the same tool call, which still answers the prompt column.
    if prompt.is_empty() || (opens_with_reply(&prompt) && !row.is_v1()) {
        prompt.splice(..0, row.prompt()?);
    } else {
        row.omit_unless_in(&prompt, "prompt_text_column");
        row.omit_unless_in(&prompt, "input_column");
    }
    if !prompt.is_empty() || !sides.iter().all(|side| opens_with_reply(side)) {
        return Ok(prompt);
    }
    let texts = lone_replies(sides).filter(|_| !row.is_v1());
    let Some(end) =
        texts.and_then(|[chosen, rejected]| transcript::common_prompt(chosen, rejected))
    else {
        row.omitted.add(Omission::MissingPrompt, column);
        return Ok(prompt);
    };
    row.omitted.add(Omission::InferredPrompt, column);
    prompt.push(Turn::new(Role::User, sides[0][0].content[..end].trim()));
    for side in sides {
        side[0].content = side[0].content[end..].trim_start().to_owned();
    }
    Ok(prompt)
}

/// Takes the prompt from a side that is a whole chat, where the other side is only its alternative
/// ending. One turn replaces the last reply, and several replace all that follows the user's turn.
fn take_one_sided_prompt(sides: &mut Sides) -> Vec<Turn> {
    let [whole, ending] = match sides.each_ref().map(|side| opens_with_reply(side)) {
        [false, true] => [0, 1],
        [true, false] => [1, 0],
        _ => return Vec::new(),
    };
    let is_single = sides[ending].len() == 1;
    let ends_prompt =
        |turn: &Turn| turn.role == Role::User || (is_single && turn.role == Role::Tool);
    let last_reply = sides[whole].iter().rposition(Turn::is_reply).unwrap_or(0);
    let length = sides[whole][..last_reply].iter().rposition(ends_prompt).map_or(0, |at| at + 1);
    sides[whole].drain(..length).collect()
}
