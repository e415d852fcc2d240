//! Tests the options of OpenAI's API that go beyond a plain chat.

use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";
const TEMPLATE: &str = "{% if tools %}{{ 'Tools: ' + tools[0].function.name + '\n' }}{% endif %}\
{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}\
{% if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{% endif %}{{ m.content or '' }}\
{% for call in m.tool_calls or [] %}{{ '<call>' }}{{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}\
{{ '</call>' }}{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}\
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% if opening %}{{ opening }}{% endif %}{% endif %}";

fn tools() -> Value {
    let parameters = json!({"type": "object", "properties": {"n": {"enum": [2, 3]}}, "required": ["n"], "additionalProperties": false});
    json!([{"type": "function", "function": {"name": "add", "parameters": parameters}}])
}

fn user(content: &str) -> Value {
    json!({"role": "user", "content": content})
}

/// Serves a model that has learnt two chats by heart: one with a tool, and one with reasoning.
fn serve_agent(sandbox: &Sandbox) -> Server {
    let call = json!({"type": "function", "function": {"name": "add", "arguments": {"n": 2}}});
    let with_tool = json!([
        user("Sum?"), {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "4"},
        {"role": "assistant", "content": "Four."},
    ]);
    let with_reasoning =
        json!([user("Why?"), {"role": "assistant", "reasoning_content": "Hm.", "content": "So."}]);
    let data = sandbox.write_rows(
        "agent.jsonl",
        [json!({"messages": with_tool, "tools": tools()}), json!({"messages": with_reasoning})],
    );
    let server = Server::start(sandbox);
    let job = json!({
        "data_path": data, "valid_path": data, "chat_template": TEMPLATE, "tuner": "full", "quant_bits": 0,
        "learning_rate": 3e-3, "epochs": 150, "eval_step": 150, "save_step": 150, "eval_metrics": "tool_call_accuracy",
    });
    let summary =
        server.wait_until(server.submit(&sandbox.job(job)), "succeeded")["summary"].take();
    assert_eq!(
        json!([
            summary["eval_before"]["tool_call_accuracy"],
            summary["eval"]["tool_call_accuracy"]
        ]),
        json!([0.0, 1.0])
    );
    server
}

#[track_caller]
fn post(server: &Server, path: &str, request: Value) -> Reply {
    let reply = server.post(path, &merged(json!({"model": "job-1", "temperature": 0}), &request));
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply
}

/// Returns the `delta` of each chunk of a streamed reply.
fn deltas(server: &Server, request: &Value) -> Vec<Value> {
    let stream = post(server, CHAT, merged(request.clone(), &json!({"stream": true}))).text();
    let chunks = stream
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    chunks.map(|mut chunk| chunk["choices"][0]["delta"].take()).collect()
}

fn joined(deltas: &[Value], pointer: &str) -> String {
    deltas.iter().filter_map(|delta| delta.pointer(pointer)?.as_str()).collect()
}

#[test]
fn a_chat_calls_tools_separates_reasoning_and_obeys_its_options() {
    let sandbox = Sandbox::new();
    let server = serve_agent(&sandbox);
    let choice = |request: &Value| post(&server, CHAT, request.clone()).json()["choices"][0].take();

    let asking = json!({"messages": [user("Sum?")], "tools": tools()});
    let calling = choice(&asking);
    let call = &calling["message"]["tool_calls"][0];
    assert_eq!(
        json!([calling["finish_reason"], calling["message"]["content"], call["function"]]),
        json!(["tool_calls", null, {"name": "add", "arguments": "{\"n\":2}"}])
    );
    let streamed = deltas(&server, &asking);
    assert_eq!(
        [joined(&streamed, "/content"), joined(&streamed, "/tool_calls/0/function/arguments")],
        ["", "{\"n\":2}"]
    );
    let result = json!({"role": "tool", "tool_call_id": call["id"], "content": "4"});
    let answering =
        json!({"messages": [user("Sum?"), calling["message"], result], "tools": tools()});
    assert_eq!(choice(&answering)["message"]["content"], "Four.");

    let why =
        |options: Value| merged(json!({"messages": [user("Why?")], "max_tokens": 80}), &options);
    assert_eq!(
        choice(&why(json!({})))["message"],
        json!({"role": "assistant", "content": "So.", "reasoning_content": "Hm."})
    );
    let streamed = deltas(&server, &why(json!({})));
    assert_eq!(
        [joined(&streamed, "/reasoning_content"), joined(&streamed, "/content")],
        ["Hm.", "So."]
    );
    let opened = why(json!({"chat_template_kwargs": {"opening": "<think>Hm.</think>S"}}));
    assert_eq!(choice(&opened)["message"]["content"], "o.");

    // The untrained model can only be brought to write these by the grammar.
    let schema = &tools()[0]["function"]["parameters"];
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": schema}});
    let shaped = choice(&why(json!({"model": "job-1-base", "response_format": format})));
    let forced = choice(&why(
        json!({"model": "job-1-base", "tools": tools(), "tool_choice": "required", "parallel_tool_calls": false}),
    ));
    for text in [
        &shaped["message"]["content"],
        &forced["message"]["tool_calls"][0]["function"]["arguments"],
    ] {
        let object: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
        assert!([json!({"n": 2}), json!({"n": 3})].contains(&object), "{object}");
    }

    let drawn = why(
        json!({"model": "job-1-base", "n": 3, "temperature": 1, "seed": 1, "max_tokens": 8, "mirostat": 2}),
    );
    let drawn = post(&server, CHAT, drawn).json();
    let texts = drawn["choices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["message"]["content"].to_string());
    assert_eq!(texts.collect::<std::collections::BTreeSet<_>>().len(), 3);
    assert_mentions(&drawn["warnings"].to_string(), &["mirostat"]);
}

#[test]
fn completions_give_the_log_probabilities_that_the_loss_is_made_of() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let text = "a bb cccccccccccccccc";
    let data = sandbox.write_rows("text.jsonl", [json!({"text": text})]);
    let job = json!({"data_path": data, "valid_path": data, "epochs": 12});
    let loss = server.wait_until(server.submit(&sandbox.job(job)), "succeeded")["summary"]["eval"]
        ["loss"]
        .as_f64()
        .unwrap();
    let complete =
        |request: Value| post(&server, "/v1/completions", request).json()["choices"][0].take();

    let echoed = complete(
        json!({"prompt": format!("{text}<|im_end|>"), "echo": true, "max_tokens": 0, "logprobs": 1}),
    );
    let logprobs = echoed["logprobs"]["token_logprobs"].as_array().unwrap();
    let total: f64 = logprobs[1..].iter().map(|own| own.as_f64().unwrap()).sum();
    assert!(
        logprobs[0].is_null() && (-total / text.len() as f64 - loss).abs() < 1e-4,
        "{echoed} {loss}"
    );

    let go_on = |options: Value| {
        complete(merged(json!({"prompt": "a bb cc", "max_tokens": 6}), &options))["text"].take()
    };
    assert_eq!(go_on(json!({})), "cccccc");
    for penalty in [json!({"frequency_penalty": 2}), json!({"repetition_penalty": 10})] {
        assert_ne!(go_on(penalty), "cccccc");
    }
    let z = read_json(tiny_model().join("tokenizer.json"))["model"]["vocab"]["z"].to_string();
    assert_eq!(go_on(json!({"logit_bias": {z: 100}})), "zzzzzz");
}

#[test]
fn an_embedder_serves_the_vectors_that_predict_gives() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let job = sandbox.text_job("pairs", &text_cases::of_task("sentence-embedding"), json!({}));
    server.wait_until(server.submit(&sandbox.job(job)), "succeeded");
    let data =
        post(&server, "/v1/embeddings", json!({"input": ["a b c", "d"], "temperature": null}))
            .json()["data"]
            .take();
    let alone = server.post("/api/v1/jobs/1/predict", &json!({"sentence1": "d"})).json();
    let [batched, alone]: [Vec<f64>; 2] = [&data[1]["embedding"], &alone["embeddings"][0]]
        .map(|own| serde_json::from_value(own.clone()).unwrap());
    assert!(
        batched.len() == alone.len()
            && batched.iter().zip(&alone).all(|(a, b)| (a - b).abs() < 1e-5)
    );
    assert_ne!(data[0]["embedding"], data[1]["embedding"]);
    let as_chat = server.post(CHAT, &json!({"model": "job-1", "messages": [user("a")]}));
    assert_eq!(
        (as_chat.status, as_chat.json()["error"]["code"].take()),
        (400, json!("openai-other-kind"))
    );
}
