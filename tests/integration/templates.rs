//! Tests that the trained tokens are what the saved chat template renders.
//!
//! Each template here was written for these tests, and behaves like those of a real model family.

use std::fs;
use std::sync::Arc;

use nibble::data::tokenize::{ChatTokenizer, Remark, TokenizerGroup};
use nibble::data::{Chat, Example};
use nibble::model::BaseModel;
use nibble::params::{Params, ReaderVersion, plain};
use serde_json::{Value, json};

use crate::support::*;

const PROMPT: &str = "{{ '[assistant]' if add_generation_prompt }}";

/// Like TinyLlama's, this knows three roles and nothing else.
const THREE_ROLES: &str = "{% for m in messages if m.role != 'tool' %}[{{ m.role }}]{{ m.content + eos_token }}\
    {% endfor %}{{ '[assistant]' if add_generation_prompt }}";

/// Like DeepSeek-R1's, this prompts with `<think>`, cuts reasoning, and wants a call's content null
/// and its arguments as text.
const ALWAYS_THINKS: &str = "{% for m in messages %}[{{ m.role }}]{% if m.content is none %}\
    {% for c in m.tool_calls %}<run>{{ c.function.name + ' ' + c.function.arguments }}</run>{% endfor %}\
    {% else %}{{ m.content.split('</think>')[-1] }}{% endif %}{{ eos_token }}{% endfor %}\
    {{ '[assistant]<think>\n' if add_generation_prompt }}";

/// Like Mistral v0.3's, this checks that the other turns alternate, and that ids have nine characters.
const STRICT: &str = "{% for m in messages if m.role != 'tool' and m.tool_calls is undefined %}\
    {{ raise_exception('out of turn') if (m.role == 'user') != (loop.index is odd) }}{% endfor %}\
    {{ tools | tojson if tools }}{% for m in messages %}{% if m.tool_calls is defined %}{% for c in m.tool_calls %}\
    {{ raise_exception('bad id') if c.id | length != 9 }}[call]{{ c.function | tojson }}#{{ c.id }}{% endfor %}{{ eos_token }}\
    {% elif m.role == 'tool' %}{{ raise_exception('bad id') if m.tool_call_id | length != 9 }}[result]{{ m.content }}#{{ m.tool_call_id }}\
    {% elif m.role == 'user' %}[ask]{{ m.content }}[/ask]{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}";

/// Like Qwen3's, this has a place for reasoning, and keeps only the last reply's.
const THINKS_LAST: &str = "{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' and loop.last %}\
    <think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content + eos_token }}{% endfor %}\
    {{ '[assistant]' if add_generation_prompt }}";

fn tokenizer(template: &str, version: ReaderVersion) -> Arc<ChatTokenizer> {
    let mut params = Params::default();
    params.job.model = tiny_model().display().to_string();
    params.data.chat_template = Some(template.to_owned());
    params.data.reader_version = version;
    let base = BaseModel::open(&params).unwrap();
    TokenizerGroup::new(&base, &params).unwrap().encoder(None).unwrap().tokenizer
}

/// Returns the row's text, with its targets between `«»` and `$` for the end token, and its remarks.
fn shown(tokenizer: &ChatTokenizer, chat: &Chat) -> (String, Vec<Remark>) {
    let row = tokenizer.encode(&Example::Chat(chat.clone())).unwrap();
    let decode =
        |from: u32, to: u32| tokenizer.decode_span(&row.ids, from as usize..to as usize).unwrap();
    let (mut text, mut end) = (String::new(), 0);
    for span in &row.targets {
        text += &format!("{}«{}»", decode(end, span.start), decode(span.start, span.end));
        end = span.end;
    }
    ((text + &decode(end, row.ids.len() as u32)).replace("<|im_end|>", "$"), row.remarks)
}

/// Renders a chat, and asserts that the saved template renders it alike with no further amendment.
#[track_caller]
fn trained(template: &str, chat: &Chat) -> (String, Vec<Remark>) {
    let own = tokenizer(template, ReaderVersion::V2);
    let (text, remarks) = shown(&own, chat);
    let saved = tokenizer(&own.template_source(), ReaderVersion::V2);
    assert_eq!(shown(&saved, chat).0, text);
    assert_eq!(saved.template_source(), own.template_source());
    (text, remarks)
}

fn chat(messages: Value) -> Chat {
    Chat::of_messages(messages.as_array().unwrap()).unwrap()
}

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn reasoned(reasoning: &str, content: &str) -> Value {
    json!({"role": "assistant", "content": content, "reasoning_content": reasoning})
}

fn call(content: Value) -> Value {
    let call =
        json!({"id": "call_0000000042", "function": {"name": "tide", "arguments": {"at": "Dún"}}});
    json!({"role": "assistant", "content": content, "tool_calls": [call]})
}

fn tool_turns() -> Value {
    json!([
        turn("user", "When?"),
        call(Value::Null),
        turn("tool", "7:31"),
        turn("assistant", "Early.")
    ])
}

fn tool() -> Value {
    json!({"name": "tide"})
}

fn tool_chat() -> Chat {
    Chat { tools: vec![tool()], ..chat(tool_turns()) }
}

#[test]
fn tools_calls_and_results_are_written_where_a_template_has_no_place_for_them() {
    let expected = "[system]You can call these tools:\n{\"name\":\"tide\"}$[user]When?$\
        [assistant]«{\"name\":\"tide\",\"arguments\":{\"at\":\"Dún\"}}$»\
        [user]<tool_response>\n7:31\n</tool_response>$[assistant]«Early.$»";
    let remarks = vec![Remark::ToolsAsText, Remark::CallsAsText, Remark::ResultsAsUserTurns];
    assert_eq!(trained(THREE_ROLES, &tool_chat()), (expected.to_owned(), remarks));
}

#[test]
fn a_template_is_saved_unchanged_if_the_data_needs_no_amendment() {
    let own = tokenizer(THREE_ROLES, ReaderVersion::V2);
    assert_eq!(shown(&own, &chat(json!([turn("user", "Hi"), turn("assistant", "Yo")]))).1, []);
    assert_eq!(own.template_source(), THREE_ROLES);
}

#[test]
fn a_reply_follows_a_generation_prompt_that_opens_a_thinking_block() {
    let with = |reply| trained(ALWAYS_THINKS, &chat(json!([turn("user", "2+2?"), reply]))).0;
    let prompt = "[user]2+2?$[assistant]<think>\n";
    assert_eq!(with(turn("assistant", "4")), format!("{prompt}«\n</think>\n\n4$»"));
    assert_eq!(with(reasoned("Add.", "4")), format!("{prompt}«Add.\n</think>\n\n4$»"));
    for inline in ["<think>Add.</think>4", "Add.</think>4"] {
        assert_eq!(with(turn("assistant", inline)), format!("{prompt}«Add.</think>4$»"));
    }
}

#[test]
fn a_call_takes_the_shape_that_its_template_needs() {
    let (text, _) = trained(ALWAYS_THINKS, &chat(tool_turns()));
    assert_mentions(&text, &["[assistant]«<run>tide {\"at\": \"Dún\"}</run>$»[tool]7:31$"]);

    let expected = "[{\"name\": \"tide\"}][ask]When?[/ask]\
        «[call]{\"name\": \"tide\", \"arguments\": {\"at\": \"Dún\"}}#000000042$»\
        [result]7:31#000000042«Early.$»";
    assert_eq!(trained(STRICT, &tool_chat()), (expected.to_owned(), vec![Remark::IdsRewritten]));
}

/// Like OLMo 3's, the template ends the last reply with another token than the earlier ones.
#[test]
fn a_calls_targets_end_before_its_result() {
    let template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}\
        {{ eos_token if loop.last else '<|endoftext|>' }}{% endfor %}";
    let (text, _) = trained(template, &chat(tool_turns()));
    assert_mentions(&text, &["}}<|endoftext|>»[tool]7:31<|endoftext|>[assistant]«Early.$»"]);
}

#[test]
fn a_call_that_no_stop_token_closes_is_named_in_a_warning() {
    let template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}\
        {{ m.tool_calls | tojson if m.tool_calls else eos_token }}{% endfor %}";
    let chat = chat(json!([turn("user", "When?"), call(Value::Null)]));
    assert_eq!(trained(template, &chat).1, [Remark::CallWithoutStop]);
    assert_eq!(trained(THREE_ROLES, &chat).1, [Remark::CallsAsText]);
}

#[test]
fn a_row_whose_call_would_vanish_is_refused() {
    let chat = chat(json!([turn("user", "When?"), call("One moment.".into())]));
    let error = tokenizer(ALWAYS_THINKS, ReaderVersion::V2).encode(&Example::Chat(chat));
    assert_mentions(&error.unwrap_err().to_string(), &["leaves out the call", "tide"]);
}

#[test]
fn reasoning_is_trained_or_named_in_a_warning() {
    let chat = chat(json!([
        turn("user", "a"),
        reasoned("R1", "b"),
        turn("user", "c"),
        reasoned("R2", "d")
    ]));
    let expected = "[user]a$[assistant]«<think>\nR1\n</think>\n\nb$»\
        [user]c$[assistant]«<think>\nR2\n</think>\n\nd$»";
    assert_eq!(trained(THREE_ROLES, &chat), (expected.to_owned(), vec![Remark::ReasoningAsText]));
    let expected = "[user]a$[assistant]«b$»[user]c$[assistant]«<think>R2</think>d$»";
    let remarks = vec![Remark::EarlierReasoningLeftOut];
    assert_eq!(trained(THINKS_LAST, &chat), (expected.to_owned(), remarks));
}

#[test]
fn a_turn_that_a_template_drops_is_named_even_if_its_text_stands_elsewhere() {
    let template = "{% for m in messages if m.role != 'system' or m == messages[0] %}\
        [{{ m.role }}]{{ m.content + eos_token }}{% endfor %}";
    let turns = json!([
        turn("system", "Be brief."),
        turn("user", "Hi"),
        turn("system", "brief"),
        turn("assistant", "Yo")
    ]);
    assert_eq!(trained(template, &chat(turns)).1, [Remark::SystemLeftOut]);
}

#[test]
fn a_template_that_only_opens_turns_gets_an_end_for_the_last_reply() {
    let template = format!(
        "{{% for m in messages %}}{{{{ eos_token if m.role == 'user' else '[assistant]' }}}}{{{{ m.content }}}}{{% endfor %}}{PROMPT}"
    );
    let turns = json!([
        turn("user", "a"),
        turn("assistant", "b"),
        turn("user", "c"),
        turn("assistant", "d")
    ]);
    assert_eq!(trained(&template, &chat(turns)).0, "$a[assistant]«b$»c[assistant]«d$»");
}

#[test]
fn a_reply_that_has_its_own_end_token_is_named_in_a_warning() {
    let turns = json!([turn("user", "a"), turn("assistant", "b<|im_end|>")]);
    let expected = "[user]a$[assistant]«b$$»".to_owned();
    assert_eq!(trained(THREE_ROLES, &chat(turns)), (expected, vec![Remark::EndTwice]));
}

#[test]
fn a_template_of_content_parts_renders_plain_texts() {
    let template = "{% for m in messages %}[{{ m.role }}]{% for part in m.content %}{{ part.text }}{% endfor %}\
        {{ eos_token }}{% endfor %}";
    let turns = json!([turn("user", "a"), turn("assistant", "b")]);
    assert_eq!(trained(template, &chat(turns)).0, "[user]a$[assistant]«b$»");
}

/// The row has more replies than would ever be swapped one at a time.
#[test]
fn a_chat_of_thousands_of_turns_is_masked_exactly() {
    let mut turns = Vec::new();
    let mut expected = String::new();
    for round in 0..1500 {
        // The user quotes the template's markers and the reply.
        let (asked, replied) = (format!("[assistant]{round} <b>x</b>\n"), format!("{round}"));
        turns.extend([turn("user", &asked), turn("assistant", &replied)]);
        let thinking = if round == 1499 { "<think></think>" } else { "" };
        expected += &format!("[user]{asked}$[assistant]«{thinking}{replied}$»");
    }
    let own = tokenizer(THINKS_LAST, ReaderVersion::V2);
    assert!(shown(&own, &chat(turns.into())) == (expected, Vec::new()));
}

#[test]
fn a_long_tool_chat_is_masked_as_its_rounds_are() {
    let round = tool_turns();
    let long = Value::from_iter((0..150).flat_map(|_| round.as_array().unwrap().clone()));
    for template in [THREE_ROLES, STRICT] {
        let own = tokenizer(template, ReaderVersion::V2);
        assert!(
            shown(&own, &chat(long.clone())).0 == shown(&own, &chat(round.clone())).0.repeat(150)
        );
    }
}

/// Each user's turn has an ending of its own, and each group of results is joined into one turn.
#[test]
fn a_long_chat_of_unlike_rounds_is_masked_as_its_rounds_are() {
    let template = THINKS_LAST
        .replace(" and loop.last", "")
        .replace("messages %}", "messages if m.role != 'tool' %}");
    let own = tokenizer(&template, ReaderVersion::V2);
    let round = |number: usize| {
        let ask = turn("user", &format!("When?</{}>", "b".repeat(number + 1)));
        let results = vec![turn("tool", "7:31"); 1 + number % 3];
        [vec![ask, call(Value::Null)], results, vec![turn("assistant", "Early.")]].concat()
    };
    let apart = String::from_iter((0..70).map(|at| shown(&own, &chat(round(at).into())).0));
    assert_mentions(&apart, &["[assistant]«<think></think>Early.$»"]);
    assert!(shown(&own, &chat((0..70).flat_map(round).collect())).0 == apart);
}

#[test]
fn a_run_of_the_first_release_keeps_its_tokens_and_saves_a_template_that_renders_them() {
    let template = THREE_ROLES.replace(" if m.role != 'tool'", "");
    let old = tokenizer(&template, ReaderVersion::V1);
    let expected = "[system]You can call these tools:\n{\"name\":\"tide\"}$[user]When?$\
        [assistant]«{\"name\":\"tide\",\"arguments\":{\"at\":\"Dún\"}}$»[tool]7:31$[assistant]«Early.$»";
    assert_eq!(shown(&old, &tool_chat()).0, expected);
    let saved = tokenizer(&old.template_source(), ReaderVersion::V2);
    assert_eq!(shown(&saved, &tool_chat()), (expected.to_owned(), Vec::new()));
    // The run's result is evaluated by its own rules, on the saved template.
    let evaluated = tokenizer(&old.template_source(), ReaderVersion::V1);
    assert_eq!(shown(&evaluated, &tool_chat()).0, expected);

    let thinking = chat(json!([turn("user", "a"), reasoned("R", "b")]));
    let remarks = vec![Remark::ReasoningLeftOut];
    assert_eq!(shown(&old, &thinking), ("[user]a$[assistant]«b$»".to_owned(), remarks));
}

#[test]
fn the_preview_the_log_and_the_export_carry_an_amendment() {
    let sandbox = Sandbox::new();
    let row = json!({"messages": tool_turns(), "tools": [tool()]});
    let plain = json!({"messages": [turn("user", "Hi"), turn("assistant", "Yo")]});
    sandbox.write_rows("data.jsonl", [plain, row]);
    let warning = ["Line 2", "does not support a list of tools", "1 of the 2 rows"];
    let model = tiny_model().display().to_string();
    let preview = succeeded(sandbox.inspect("data.jsonl", "llm-sft", &["--model", &model]));
    assert_mentions(&preview["warnings"].to_string(), &warning);

    let run = sandbox.train("run", json!({"system_prompt": "Be brief."}));
    assert_mentions(&run.warnings(), &warning);
    sandbox.export("run", "merged", "merged", &[]);
    let again = succeeded(sandbox.inspect("data.jsonl", "llm-sft", &["--model", "./merged"]));
    assert_eq!(again["warnings"], json!([]));
    assert_mentions(
        again["tokens"]["examples"][1][0]["text"].as_str().unwrap(),
        &["Be brief.\n{\"type\":\"function\",\"function\":{\"name\":\"tide\"}}"],
    );
}

#[test]
fn a_run_whose_template_prints_the_date_resumes_on_another_day() {
    let mut sandbox = Sandbox::new();
    let job = json!({"chat_template": format!("{{{{ strftime_now('%d %b %Y') }}}}{THREE_ROLES}"), "epochs": 40});
    // These two time zones are 26 hours apart, so they never have the same date.
    sandbox.variables.push(("TZ", "<+14>-14".into()));
    let (mut running, run) = sandbox.start_training("run", job.clone(), 2);
    signal(running.0.id(), rustix::process::Signal::TERM);
    running.0.wait().unwrap();
    assert!(!run.0.join("summary.json").exists());

    sandbox.variables.push(("TZ", "<-12>12".into()));
    sandbox.train("run", job);
    assert_eq!(run.events("resumed").len(), 1);
}

#[test]
fn a_text_that_has_its_start_or_end_token_does_not_get_another() {
    let sandbox = Sandbox::new();
    let start = json!({"SpecialToken": {"id": "<|im_start|>", "type_id": 0}});
    let [a, b] = ["A", "B"].map(|id| json!({"Sequence": {"id": id, "type_id": 0}}));
    let tokens =
        json!({"<|im_start|>": {"id": "<|im_start|>", "ids": [1], "tokens": ["<|im_start|>"]}});
    let processor = json!({"type": "TemplateProcessing", "single": [start, a], "pair": [start, a, b], "special_tokens": tokens});
    sandbox.edited_model("model", "tokenizer.json", json!({"post_processor": processor}));
    let texts = ["rye", "<|im_start|>rye", "rye<|im_end|>", "<|im_start|>rye<|im_end|>\n"];
    sandbox.write_rows("data.jsonl", texts.map(|text| json!({"text": text})));
    for task in ["llm-sft", "llm-pretrain"] {
        let preview = succeeded(sandbox.inspect("data.jsonl", task, &["--model", "./model"]));
        let rows = preview["tokens"]["examples"].as_array().unwrap();
        assert_eq!(rows.len(), texts.len());
        for pieces in rows {
            let text = String::from_iter(
                pieces.as_array().unwrap().iter().flat_map(|piece| piece["text"].as_str()),
            );
            assert_eq!(text.trim_end(), "<|im_start|>rye<|im_end|>");
        }
    }
}

/// Gives a copy of the tiny model a SentencePiece tokenizer whose normalizer puts a space before each
/// stretch of text, as Llama 2's file does.
fn sentencepiece_model(sandbox: &Sandbox, name: &str, original: &str, settings: Value) -> String {
    let folder = sandbox.copied_model(name, original);
    let pieces = ["<unk>", "<s>", "</s>", "▁", "a", "b"];
    let added = |id: usize| {
        json!({"id": id, "content": pieces[id], "special": true, "normalized": settings["normalized"] == true,
            "single_word": false, "lstrip": false, "rstrip": false})
    };
    let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let vocabulary = Value::from_iter(pieces.into_iter().zip(0_u32..));
    let definition = json!({
        "added_tokens": [added(0), added(1), added(2)],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, spaces]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unk>", "byte_fallback": true},
    });
    fs::write(folder.join("tokenizer.json"), definition.to_string()).unwrap();
    let settings =
        merged(json!({"eos_token": "</s>", "tokenizer_class": "LlamaTokenizer"}), &settings);
    fs::write(folder.join("tokenizer_config.json"), settings.to_string()).unwrap();
    folder.display().to_string()
}

fn ids_under(model: &str, text: &str) -> Vec<u32> {
    let mut params = Params::default();
    params.job.model = model.to_owned();
    params.job.task = nibble::params::Task::LlmPretrain;
    let base = BaseModel::open(&params).unwrap();
    TokenizerGroup::new(&base, &params).unwrap().encoder(None).unwrap().tokenizer.ids(text).unwrap()
}

/// The expected ids are those of transformers 5.27.
#[test]
fn the_llama_tokenizer_class_is_followed_and_saved_as_plain_rules() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("data.jsonl", [json!({"text": "a b"})]);
    let cases = [
        ("llama", json!({"legacy": false}), vec![3, 4, 2, 5]),
        ("llama", json!({"legacy": true}), vec![3, 4, 2, 3, 5]),
        ("llama", json!({"add_prefix_space": false}), vec![4, 2, 5]),
        ("phi3", json!({"legacy": false}), vec![3, 4, 2, 3, 5]),
    ];
    for (at, (family, settings, expected)) in cases.into_iter().enumerate() {
        let model = sentencepiece_model(&sandbox, &format!("model-{at}"), family, settings);
        assert_eq!(ids_under(&model, "a</s>b"), expected);
        let job = json!({"model": model, "task": "llm-pretrain", "tuner": "full", "quant_bits": 0});
        let run = sandbox.train(&format!("run-{at}"), job);
        assert_eq!(
            run.json("model/tokenizer_config.json")["tokenizer_class"],
            "PreTrainedTokenizerFast"
        );
        assert_eq!(ids_under(&run.0.join("model").display().to_string(), "a</s>b"), expected);
    }
}

#[test]
fn a_normalized_end_token_is_saved_under_its_own_name() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("data.jsonl", [json!({"text": "a b"})]);
    let settings = json!({"normalized": true, "tokenizer_class": "PreTrainedTokenizerFast"});
    let model = sentencepiece_model(&sandbox, "model", "llama", settings);
    let run = sandbox.train("run", json!({"model": model, "task": "llm-pretrain"}));
    assert_eq!(run.json("model/tokenizer_config.json")["eos_token"], "</s>");
}

#[test]
fn a_byte_level_tokenizer_that_names_the_llama_class_keeps_its_spaces() {
    let sandbox = Sandbox::new();
    let class = json!({"tokenizer_class": "LlamaTokenizerFast"});
    let model = sandbox.edited_model("model", "tokenizer_config.json", class).display().to_string();
    assert_eq!(ids_under(&model, "a b"), ids_under(&tiny_model().display().to_string(), "a b"));
    let run = sandbox.train("run", json!({"model": model}));
    assert_eq!(
        run.json("model/tokenizer_config.json")["tokenizer_class"],
        "PreTrainedTokenizerFast"
    );
    assert_eq!(run.json("model/tokenizer.json")["pre_tokenizer"]["type"], "ByteLevel");
}

#[test]
fn the_preview_shows_the_tokens_of_every_text_task() {
    let sandbox = Sandbox::new();
    let shown = |task: &str, model: &str, row: Value, flags: &[&str]| {
        let model = fixture(model).display().to_string();
        let flags = [&["--model", &model], flags].concat();
        let preview = sandbox.report("rows.jsonl", format!("{row}\n"), task, &flags);
        let piece = |piece: &Value| {
            format!(
                "{} {}: {}",
                piece["sequence"].as_u64().unwrap_or(0),
                plain(&piece["use"]),
                plain(&piece["text"]).trim()
            )
        };
        let pieces =
            preview["tokens"]["examples"][0].as_array().unwrap_or_else(|| panic!("{preview}"));
        (Vec::from_iter(pieces.iter().map(piece)), preview["tokens"].clone())
    };
    let plain_row = json!({"text": "a b c d", "label": "x"});
    let (pieces, tokens) = shown("text-classification", "bert", plain_row, &["--max-length", "4"]);
    assert_eq!(pieces, ["0 trained: [CLS] a b", "0 cut: c d", "0 trained: [SEP]"]);
    assert_eq!((&tokens["longest"], &tokens["cut_rows"]), (&json!(6), &json!(1)));
    assert_eq!(tokens["trained_share"], 4.0 / 6.0);

    let row = json!({"context": "a b c", "question": "q", "answers": {"text": ["b"], "answer_start": [2]}});
    let expected = ["0 context: [CLS] q [SEP] a", "0 trained: b", "0 context: c [SEP]"];
    assert_eq!(shown("extractive-qa", "bert", row, &[]).0, expected);

    let expected = ["0 context: a</s>", "1 trained: b</s>"];
    assert_eq!(shown("seq2seq", "t5", json!({"source": "a", "target": "b"}), &[]).0, expected);

    let row = json!({"prompt": "Hi", "chosen": "Yo", "rejected": "No"});
    let pieces = shown("llm-dpo", "llama", row, &[]).0;
    assert_mentions(&pieces.join("|"), &["0 trained: Yo<|im_end|>", "1 trained: No<|im_end|>"]);
}
