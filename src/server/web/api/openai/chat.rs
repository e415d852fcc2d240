//! Handles `POST /v1/chat/completions`.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::response::Response;
use nibble::data::tokenize::reply_format::{function_of, name_of};
use nibble::msg;
use nibble::params::{Task, Values};
use nibble::protocol::{
    ChatInput, Completion, CompletionInput, Delta, GenerationSettings, TokenLogprob,
};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use nibble::util::i18n::excerpt;
use serde_json::{Value, json};

use super::NamedModel;
use super::options::{self, given};
use super::responding::{Dialect, Responder};
use crate::accounts::Principal;
use crate::web::api::body::JsonOrForm;
use crate::web::api::listing::flag;
use crate::web::api::questions::{self, DEFAULT_MAX_TOKENS, MAX_TEXT_BYTES, SAMPLING_OPTIONS};
use crate::web::language::Language;
use crate::web::{ApiError, Shared, text_of};

const OPTIONS: &str = "messages text image stream stream_options n logprobs top_logprobs response_format tools \
    tool_choice parallel_tool_calls chat_template_kwargs reasoning_effort";
/// A request sets these variables of a template through its other options.
const RESERVED_VARIABLES: [&str; 3] = ["messages", "tools", "add_generation_prompt"];

/// Returns the tools that the model is shown, and the names of those of which it must call one.
fn tools(values: &Values) -> Result<(Vec<Value>, Vec<String>), FieldError> {
    if given(values, "functions").is_some_and(|functions| *functions != json!([])) {
        return Err(msg!("openai-functions")).at("functions");
    }
    let is_function = |tool: &Value| {
        !name_of(tool).is_empty() && tool.get("type").is_none_or(|kind| kind == "function")
    };
    let tools = match given(values, "tools") {
        None => Vec::new(),
        Some(Value::Array(tools)) if tools.iter().all(is_function) => tools.clone(),
        Some(_) => return Err(msg!("openai-bad-tools")).at("tools"),
    };
    let names = Vec::from_iter(tools.iter().map(|tool| name_of(tool).to_owned()));
    match given(values, "tool_choice").unwrap_or(&json!("auto")) {
        choice if choice == "auto" => Ok((tools, Vec::new())),
        choice if choice == "none" => Ok((Vec::new(), Vec::new())),
        choice if choice == "required" && !names.is_empty() => Ok((tools, names)),
        choice if names.iter().any(|name| name == name_of(choice)) => {
            Ok((tools, vec![name_of(choice).to_owned()]))
        }
        choice => Err(msg!("openai-bad-tool-choice", value = excerpt(&choice.to_string())))
            .at("tool_choice"),
    }
}

fn template_variables(values: &Values) -> Result<Values, FieldError> {
    let is_free = |own: &&Values| RESERVED_VARIABLES.iter().all(|name| !own.contains_key(*name));
    let mut variables = match given(values, "chat_template_kwargs") {
        None => Values::new(),
        Some(own) => own
            .as_object()
            .filter(is_free)
            .ok_or_else(|| msg!("openai-bad-variables"))
            .at("chat_template_kwargs")?
            .clone(),
    };
    variables.extend(
        given(values, "reasoning_effort").map(|own| ("reasoning_effort".to_owned(), own.clone())),
    );
    Ok(variables)
}

/// Returns the request, and those of its options that have no effect.
fn read(values: &Values, is_for_base: bool) -> Result<(Completion, Vec<String>), ApiError> {
    let mut diagnostics = Diagnostics::default();
    let usual =
        GenerationSettings { temperature: 1.0, ..GenerationSettings::greedy(DEFAULT_MAX_TOKENS) };
    let mut settings = questions::sampling(values, usual, 1, &mut diagnostics);
    let top_logprobs = diagnostics.keep(options::top_logprobs(values, "top_logprobs")).flatten();
    let wants_logprobs = diagnostics.keep(flag(values, "logprobs")).flatten() == Some(true);
    settings.top_logprobs = wants_logprobs.then_some(top_logprobs.unwrap_or(0));
    let (messages, images) = diagnostics.keep(questions::messages(values)).unwrap_or_default();
    let (tools, required_tools) = diagnostics.keep(tools(values)).unwrap_or_default();
    let schema = diagnostics.keep(options::response_schema(values)).flatten();
    let template_variables = diagnostics.keep(template_variables(values)).unwrap_or_default();
    if json!([tools, schema, template_variables]).to_string().len() > MAX_TEXT_BYTES {
        diagnostics.error("tools", msg!("value-too-long", limit = MAX_TEXT_BYTES));
    }
    let may_choose = !tools.is_empty() && required_tools.is_empty();
    if may_choose && schema.is_some() {
        diagnostics.error("response_format", msg!("openai-format-with-tools"));
    }
    let without_effect = [
        ("top_logprobs", top_logprobs > Some(0) && !wants_logprobs),
        ("strict", may_choose && tools.iter().any(|tool| function_of(tool)["strict"] == true)),
        ("response_format", schema.is_some() && !required_tools.is_empty()),
    ];
    let mut unused = options::unused(values, &[OPTIONS, SAMPLING_OPTIONS]);
    unused.extend(
        without_effect.into_iter().filter(|(_, is_idle)| *is_idle).map(|(name, _)| name.to_owned()),
    );
    let allows_several_calls =
        diagnostics.keep(flag(values, "parallel_tool_calls")).flatten() != Some(false);
    let input = ChatInput {
        messages,
        images,
        tools,
        required_tools,
        allows_several_calls,
        template_variables,
    };
    let choices =
        diagnostics.keep(options::choices(values)).filter(|_| diagnostics.errors.is_empty());
    let choices = choices.ok_or_else(|| ApiError::invalid(diagnostics.errors))?;
    Ok((
        Completion { input: CompletionInput::Chat(input), choices, schema, is_for_base, settings },
        unused,
    ))
}

struct ChatDialect {
    has_logprobs: bool,
    /// These replies have sent their first chunk, which has the role.
    begun: BTreeSet<usize>,
}

fn logprob_entry(own: &TokenLogprob) -> Value {
    let entry = |bytes: &[u8], logprob: Option<f32>| json!({"token": String::from_utf8_lossy(bytes), "logprob": logprob, "bytes": bytes});
    let mut token = entry(&own.bytes, own.logprob);
    token["top_logprobs"] =
        own.top.iter().map(|(bytes, logprob)| entry(bytes, Some(*logprob))).collect();
    token
}

impl Dialect for ChatDialect {
    const ID_PREFIX: &'static str = "chatcmpl";
    const OBJECTS: [&'static str; 2] = ["chat.completion", "chat.completion.chunk"];

    fn choice(
        &mut self,
        Delta { index, content, reasoning, calls, logprobs, finish_reason }: Delta,
        is_streamed: bool,
    ) -> Value {
        let mut message = json!({});
        if self.begun.insert(index) {
            message["role"] = "assistant".into();
        }
        if !content.is_empty() || !is_streamed {
            message["content"] =
                json!((!content.is_empty() || calls.is_empty()).then_some(content));
        }
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        let call = |(at, call): (usize, &Value)| {
            let function =
                json!({"name": call["name"], "arguments": call["arguments"].to_string()});
            let id = format!("call_{:016x}", getrandom::u64().unwrap_or(at as u64));
            let mut call = json!({"id": id, "type": "function", "function": function});
            if is_streamed {
                call["index"] = at.into();
            }
            call
        };
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().enumerate().map(call).collect();
        }
        let logprobs = self
            .has_logprobs
            .then(|| json!({"content": Value::from_iter(logprobs.iter().map(logprob_entry))}));
        let key = if is_streamed { "delta" } else { "message" };
        json!({"index": index, key: message, "logprobs": logprobs, "finish_reason": finish_reason})
    }
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    user: Principal,
    JsonOrForm(values): JsonOrForm,
) -> Result<Response, ApiError> {
    let model = NamedModel::find(&app, &text_of(&values, "model"), Task::writes_text).await?;
    let (mut request, mut unused) = read(&values, model.is_base)?;
    // A model that continues plain text has no template to list tools in.
    if let CompletionInput::Chat(chat) = &mut request.input
        && !model.job.params.job.task.is_chat()
        && chat.required_tools.is_empty()
        && !chat.tools.is_empty()
    {
        chat.tools.clear();
        unused.push("tools".to_owned());
    }
    let dialect = ChatDialect {
        has_logprobs: request.settings.top_logprobs.is_some(),
        begun: BTreeSet::new(),
    };
    Responder { app: &app, user: &user, lang, model, values: &values, unused }
        .respond(request, dialect)
        .await
}
