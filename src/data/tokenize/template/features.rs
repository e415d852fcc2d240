//! Amends a template for the features that only some chats have: reasoning and tools.
//!
//! A feature's amendment leaves a chat without that feature unchanged. A result therefore needs
//! only the amendments that its data used.

use serde_json::Value;

use super::amendment::{Amendment, snippet};
use super::engine::Engine;
use super::probe::{
    ANSWER, ARGUMENT, DESCRIPTION, FUNCTION, Probe, REASONING, RESULT, answer, call, question,
    reasoned, result, tool, turn,
};
use super::{Remark, reasoning_of, version_1};
use crate::data::{Role, Turn};

#[derive(Clone, Copy)]
pub enum Feature {
    /// The chat has a list of tools.
    Tools,
    ToolCalls,
    ToolResults,
    /// A reply has its reasoning in its content, between think tags.
    ThinkTags,
    /// A reply has its reasoning in `reasoning_content`.
    Reasoning,
}

impl Feature {
    /// Each feature's amendment goes around those of the features before it.
    pub const ALL: [Feature; 5] = [
        Feature::Tools,
        Feature::ToolCalls,
        Feature::ToolResults,
        Feature::ThinkTags,
        Feature::Reasoning,
    ];

    pub fn is_in(self, turns: &[Turn], tools: &[Value]) -> bool {
        let has = |test: fn(&Turn) -> bool| turns.iter().any(test);
        match self {
            Feature::Tools => !tools.is_empty(),
            // A result's id has to agree with its call's, so one amendment writes both.
            Feature::ToolCalls => {
                has(|turn| !turn.tool_calls.is_empty() || turn.role == Role::Tool)
            }
            Feature::ToolResults => has(|turn| turn.role == Role::Tool),
            // The amendment for `Reasoning` writes think tags.
            Feature::ThinkTags => {
                has(|turn| turn.content.contains("</think>") || reasoning_of(turn).is_some())
            }
            Feature::Reasoning => has(|turn| reasoning_of(turn).is_some()),
        }
    }

    /// Returns the amendment that `source` needs for this feature, if it needs one and one helps.
    pub fn amend(self, engine: &Engine, source: &str) -> Option<Amendment> {
        let trial = |amendment: &Amendment| Probe::new(engine, &amendment.around(source));
        let own = Probe::new(engine, source);
        match self {
            Feature::Tools => {
                let text = own.render(&[question(), answer()], &[tool()], false);
                (!text.contains(DESCRIPTION)).then(tools_into_system_turn)
            }
            Feature::ToolCalls => for_calls(&own, trial),
            Feature::ToolResults => {
                (!own.shows(&tool_chat(call(), None), &[RESULT])).then(results_as_user_turns)
            }
            Feature::ThinkTags => for_think_tags(&own, trial),
            Feature::Reasoning => for_reasoning(&own, trial),
        }
    }

    /// Returns the amendment that renders what [`version_1::spell_out`] writes.
    pub fn amend_as_version_1(self, source: &str) -> Option<Amendment> {
        match self {
            Feature::Tools => (!version_1::knows_tools(source)).then(tools_into_system_turn),
            Feature::ToolCalls => (!version_1::knows_calls(source)).then(calls_as_text),
            Feature::ToolResults | Feature::ThinkTags | Feature::Reasoning => None,
        }
    }
}

fn tools_into_system_turn() -> Amendment {
    Amendment::prelude(snippet!("tools_into_system_turn"), Some(Remark::ToolsAsText))
}

fn calls_as_text() -> Amendment {
    Amendment::prelude(snippet!("calls_as_text"), Some(Remark::CallsAsText))
}

fn results_as_user_turns() -> Amendment {
    Amendment::prelude(snippet!("results_as_user_turns"), Some(Remark::ResultsAsUserTurns))
}

/// Returns a question, a call, its result and an answer.
fn tool_chat(mut call: Value, id: Option<&str>) -> [Value; 4] {
    let mut result = result();
    if let Some(id) = id {
        call["tool_calls"][0]["id"] = id.into();
        result["tool_call_id"] = id.into();
    }
    [question(), call, result, answer()]
}

/// Keeps the template's own format for calls wherever some shape of the call lets it render them.
fn for_calls(own: &Probe, trial: impl Fn(&Amendment) -> Probe) -> Option<Amendment> {
    // Data gives a call an empty content, a null one or none, and an id of any length or none.
    let mut calls = [call(), call(), call()];
    calls[1]["content"] = Value::Null;
    calls[2].as_object_mut().map(|turn| turn.shift_remove("content"));
    let renders_calls = |template: &Probe| {
        [None, Some("call_0123456789ab")].into_iter().all(|id| {
            let texts = calls.clone().map(|call| template.text(&tool_chat(call, id)));
            [FUNCTION, ARGUMENT, RESULT, ANSWER].iter().all(|part| texts[0].contains(part))
                && texts.iter().all(|text| *text == texts[0])
        })
    };
    if renders_calls(own) {
        return None;
    }
    let mut shapes = Vec::new();
    for (needs_ids, short_ids) in [(false, false), (true, false), (true, true)] {
        for no_content in [Value::from(""), Value::Null] {
            for arguments_as_text in [false, true] {
                let jinja = snippet!(
                    "reshape_calls",
                    NO_CONTENT = no_content.clone(),
                    ARGUMENTS_AS_TEXT = arguments_as_text,
                    NEEDS_IDS = needs_ids,
                    SHORT_IDS = short_ids,
                );
                shapes.push(Amendment::prelude(jinja, short_ids.then_some(Remark::IdsRewritten)));
            }
        }
    }
    let without_tool_role =
        |shape: &Amendment| Amendment::prelude(results_as_user_turns().around(&shape.before), None);
    if let Some(shape) = shapes.iter().find(|shape| renders_calls(&trial(shape))) {
        return Some(shape.clone());
    }
    if renders_calls(&trial(&results_as_user_turns())) {
        return None;
    }
    let fitting = shapes.iter().find(|shape| renders_calls(&trial(&without_tool_role(shape))));
    Some(fitting.cloned().unwrap_or_else(calls_as_text))
}

/// Whether a reply's reasoning comes out once, after the generation prompt.
fn trains_reasoning(template: &Probe, reply: Value) -> bool {
    let text = template.text(&[question(), reply]);
    text.contains(REASONING)
        && text.matches("</think>").count() == 1
        && text.starts_with(&template.prompt(&[question()]))
}

/// Keeps the last reply's reasoning, where a template that is made for inference cuts it off.
fn for_think_tags(own: &Probe, trial: impl Fn(&Amendment) -> Probe) -> Option<Amendment> {
    let reply = turn("assistant", &format!("<think>\n{REASONING}\n</think>\n\n{ANSWER}"));
    let amendment = Amendment {
        before: snippet!("keep_last_reasoning"),
        after: "{% endset %}\n{{- nibble_disguised | replace('</nibble_think>', '</think>') }}\n"
            .to_owned(),
        remark: None,
    };
    let helps = !own.shows(&[question(), reply.clone()], &[REASONING])
        && trains_reasoning(&trial(&amendment), reply);
    helps.then_some(amendment)
}

/// Writes reasoning between think tags, unless the template has a format of its own for it.
fn for_reasoning(own: &Probe, trial: impl Fn(&Amendment) -> Probe) -> Option<Amendment> {
    if [answer(), call()]
        .into_iter()
        .any(|reply| own.shows(&[question(), reasoned(reply)], &[REASONING]))
    {
        return None;
    }
    let amendment = |in_history: bool, beside_calls: bool| {
        let jinja = snippet!(
            "reasoning_into_content",
            IN_HISTORY = in_history,
            BESIDE_CALLS = beside_calls
        );
        Amendment::prelude(jinja, Some(Remark::ReasoningAsText))
    };
    let everywhere = trial(&amendment(true, true));
    trains_reasoning(&everywhere, reasoned(answer())).then(|| {
        amendment(
            everywhere.shows(&[question(), reasoned(answer()), question(), answer()], &[REASONING]),
            everywhere.shows(&[question(), reasoned(call())], &[REASONING, ARGUMENT]),
        )
    })
}
