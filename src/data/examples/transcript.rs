//! Finds the structure of a conversation that is written as one text.

use super::{Role, Turn};

const SPEAKERS: [(&str, Role); 10] = [
    ("system", Role::System),
    ("系统", Role::System),
    ("human", Role::User),
    ("user", Role::User),
    ("用户", Role::User),
    ("assistant", Role::Assistant),
    ("bot", Role::Assistant),
    ("gpt", Role::Assistant),
    ("ai", Role::Assistant),
    ("助手", Role::Assistant),
];

/// Splits a line such as `Human: Hello` or `### User: Hello` into its label, role and text.
fn speaker(line: &str) -> Option<(&str, Role, &str)> {
    let (label, text) = line.split_once([':', '：'])?;
    let name = label.trim_start_matches(['#', ' ']);
    let (_, role) = SPEAKERS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known))?;
    Some((label, *role, text))
}

/// Reads a transcript whose turns each begin a line with the speaker's label, as in Anthropic's
/// HH-RLHF data. Returns `None` unless it opens with a prompt and ends with the assistant.
pub fn turns(transcript: &str) -> Option<Vec<Turn>> {
    let mut turns = Vec::<Turn>::new();
    // A role keeps the label that it first has, so a line of a reply may begin with another.
    let mut labels = [None; 4];
    for line in transcript.trim_start().split_inclusive('\n') {
        match speaker(line) {
            Some((label, role, text))
                if (role != Role::System || turns.is_empty())
                    && *labels[role as usize].get_or_insert(label) == label =>
            {
                turns.push(Turn::new(role, text))
            }
            _ => turns.last_mut()?.content.push_str(line),
        }
    }
    turns.iter_mut().for_each(|turn| turn.content = turn.content.trim().to_owned());
    let is_chat = turns.first()?.role != Role::Assistant && turns.last()?.role == Role::Assistant;
    is_chat.then_some(turns)
}

/// Returns the length of the prompt that two texts begin with. It ends at the last line break that
/// they share, or else at the last end of a sentence, or else at the last end of a word.
pub fn common_prompt(first: &str, second: &str) -> Option<usize> {
    let (first, second) = (first.trim_end(), second.trim_end());
    let pairs = first.char_indices().zip(second.char_indices());
    // Each text must keep something for its reply.
    let shared =
        pairs.take_while(|(a, b)| a == b).map(|((at, sign), _)| (at + sign.len_utf8(), sign));
    let shared = Vec::from_iter(shared.filter(|(end, _)| *end < first.len().min(second.len())));
    let precedes_space =
        |end: usize| [first, second].iter().all(|text| text[end..].starts_with(' '));
    let boundaries: [&dyn Fn(usize, char) -> bool; 3] = [
        &|_, sign| sign == '\n',
        &|end, sign| "。？！：".contains(sign) || (".?!:".contains(sign) && precedes_space(end)),
        &|_, sign| sign.is_whitespace() || ('一'..='鿿').contains(&sign),
    ];
    boundaries.into_iter().find_map(|is_boundary| {
        let (end, _) = shared.iter().rfind(|(end, sign)| is_boundary(*end, *sign))?;
        (!first[..*end].trim().is_empty()).then_some(*end)
    })
}
