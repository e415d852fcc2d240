//! Tests loss masks under chat templates that behave like those of real model families.

use nibble::data::tokenize::TokenizerGroup;
use nibble::data::{Chat, Example, Role, Turn};
use nibble::model::BaseModel;
use nibble::params::Params;
use serde_json::json;

use crate::support::*;

/// Returns the target tokens as text, with `$` for each end token.
fn targets(template: Option<&str>, turns: Vec<Turn>) -> Vec<String> {
    let mut params = Params::default();
    params.job.model = tiny_model().display().to_string();
    params.data.chat_template = template.map(str::to_owned);
    let tokenizer = TokenizerGroup::new(&BaseModel::open(&params).unwrap(), &params)
        .unwrap()
        .encoder(None)
        .unwrap()
        .tokenizer;
    let row = tokenizer.encode(&Example::Chat(Chat { turns, tools: Vec::new() })).unwrap();
    let spell = |ids: &[u32]| {
        ids.split(|&id| id == 2)
            .map(|ids| tokenizer.decode(ids).unwrap())
            .collect::<Vec<_>>()
            .join("$")
    };
    row.targets.iter().map(|span| spell(&row.ids[span.start as usize..span.end as usize])).collect()
}

fn two_rounds() -> Vec<Turn> {
    let turns = [
        (Role::System, "be kind"),
        (Role::User, "same"),
        (Role::Assistant, "same"),
        (Role::User, "?"),
        (Role::Assistant, " 你好 "),
    ];
    turns.map(|(role, content)| Turn::new(role, content)).into()
}

#[test]
fn each_reply_and_its_end_token_are_the_targets() {
    assert_eq!(targets(None, two_rounds()), ["same$", " 你好 $"]);
}

#[test]
fn a_template_may_trim_replies_and_move_the_system_turn() {
    let template = "{% for m in messages[1:] %}{% if m.role == 'user' %}[ask] \
        {{ messages[0].content + ' ' if loop.revindex <= 2 }}{{ m.content }} [/ask] \
        {% else %}{{ m.content | trim }} {{ eos_token }}{% endif %}{% endfor %}";
    assert_eq!(targets(Some(template), two_rounds()), ["same $", "你好 $"]);
}

#[test]
fn a_thinking_block_that_only_the_last_reply_gets_is_a_target() {
    let template = "{% for m in messages %}<|im_start|>{{ m.role }}:\
        {{ '<think></think>' if loop.last and m.role == 'assistant' }}{{ m.content }}<|im_end|>{% endfor %}\
        {{ '<|im_start|>assistant:' if add_generation_prompt }}";
    assert_eq!(targets(Some(template), two_rounds()), ["same$", "<think></think> 你好 $"]);
}

#[test]
fn a_tool_call_is_trained_on_whether_or_not_the_template_knows_of_them() {
    let call = json!({"type": "function", "function": {"name": "add", "arguments": {"a": 1}}});
    let turns = || {
        vec![
            Turn::new(Role::User, "?"),
            Turn { tool_calls: vec![call.clone()], ..Turn::new(Role::Assistant, "") },
        ]
    };
    assert_eq!(targets(None, turns()), [r#"{"name":"add","arguments":{"a":1}}$"#]);
    let template = "{% for m in messages %}{{ m.role }}:{{ m.content }}\
        {% for call in m.tool_calls or [] %}<call>{{ call.function.name }}{{ call.function.arguments.values() | join }}</call>{% endfor %}<|im_end|>{% endfor %}";
    assert_eq!(targets(Some(template), turns()), ["<call>add1</call>$"]);
}

#[test]
fn a_template_that_never_ends_a_reply_is_refused() {
    let template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}";
    assert_mentions(
        &Sandbox::new().refusal("run", json!({"chat_template": template})),
        &["[chat_template]", "<|im_end|>"],
    );
}

#[test]
fn a_template_gets_a_messages_other_fields_and_may_not_drop_a_reply() {
    let template = "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}{{ m.content.split('|')[-1] }}<|im_end|>{% endfor %}";
    let sandbox = Sandbox::new();
    let row = |reply| json!({"messages": [{"role": "user", "content": "?"}, merged(json!({"role": "assistant"}), &reply)]});
    sandbox.write_rows(
        "data.jsonl",
        [json!({"reasoning_content": "hm", "content": "a"}), json!({"content": "so|a"})].map(row),
    );
    let run = sandbox.train("run", json!({"chat_template": template}));
    assert_eq!(run.summary()["target_tokens"], "hma$".len());
    assert_mentions(&run.warnings(), &["Line 2", "leaves out part of the reply"]);
}
