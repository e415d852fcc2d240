//! Tests inference with a finished job, through `/predict` and OpenAI's API.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";

/// Returns the ids of the processes that hold a model for this server.
fn loaded(server: &Server) -> Vec<u32> {
    server.children("query")
}

fn asking(model: &str, changes: Value) -> Value {
    merged(
        json!({"model": model, "messages": [{"role": "user", "content": "0+0?"}], "temperature": 0, "max_tokens": 12}),
        &changes,
    )
}

#[test]
fn base_and_tuned_answer_as_the_runs_own_samples_did_streamed_or_not() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let job = sandbox.job(
        json!({"num_samples": 1, "max_new_tokens": 12, "epochs": 40, "system_prompt": "Add."}),
    );
    let ids = [
        job.clone(),
        merged(job, &json!({"tuner": "full", "quant_bits": 0, "learning_rate": 3e-3})),
    ]
    .map(|job| server.submit(&job));
    let content = |request: Value| {
        server.post(CHAT, &request).json()["choices"][0]["message"]["content"].clone()
    };
    for id in ids {
        server.wait_until(id, "succeeded");
        let samples = server.run(id).events("sample");
        let answers =
            ["-base", ""].map(|side| content(asking(&format!("job-{id}{side}"), json!({}))));
        assert!(
            answers == [0, 1].map(|at| samples[at]["outputs"][0].clone())
                && answers[0] != answers[1],
            "{answers:?}"
        );
        assert_eq!(loaded(&server).len(), 1);
    }
    assert_eq!(server.get("/v1/models").json()["data"][1]["id"], "job-1");

    let whole = server.post(CHAT, &asking("2", json!({}))).json();
    assert_eq!(
        (&whole["choices"][0]["message"]["content"], &whole["choices"][0]["finish_reason"]),
        (&json!("It is 0"), &json!("stop"))
    );
    let stream = server
        .post(
            CHAT,
            &asking("2", json!({"stream": true, "stream_options": {"include_usage": true}})),
        )
        .text();
    let data = Vec::from_iter(stream.lines().filter_map(|line| line.strip_prefix("data: ")));
    let chunks =
        Vec::from_iter(data.iter().map_while(|line| serde_json::from_str::<Value>(line).ok()));
    let pieces = Vec::from_iter(
        chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()),
    );
    assert!(
        pieces.len() == 7 && pieces.concat() == "It is 0" && data[chunks.len()..] == ["[DONE]"],
        "{stream}"
    );
    assert_eq!(
        (&chunks[0]["choices"][0]["delta"]["role"], &chunks.last().unwrap()["usage"]),
        (&json!("assistant"), &whole["usage"])
    );
    assert_eq!(content(asking("2", json!({"stop": "is"}))), "It ");
    assert_eq!(
        server.post(CHAT, &asking("2", json!({"max_tokens": 2}))).json()["choices"][0]["finish_reason"],
        "length"
    );
    let drawn =
        [1, 1, 2].map(|seed| content(asking("2-base", json!({"temperature": 2, "seed": seed}))));
    assert!(drawn[0] == drawn[1] && drawn[0] != drawn[2]);

    for (request, status, code) in [
        (asking("job-9", json!({})), 404, "openai-no-model"),
        (asking("2", json!({"n": 17})), 400, "value-out-of-range"),
        (asking("2", json!({"messages": [{"role": "usr", "content": "a"}]})), 400, "row-bad-role"),
        (
            asking(
                "2",
                json!({"stream": true, "messages": [{"role": "user", "content": "a".repeat(9000)}]}),
            ),
            400,
            "question-too-long",
        ),
    ] {
        let reply = server.post(CHAT, &request);
        assert_eq!((reply.status, &reply.json()["error"]["code"]), (status, &json!(code)));
    }
}

#[test]
fn a_reply_is_the_same_alone_beside_other_requests_and_in_predict() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({"epochs": 40}))), "succeeded");
    // The replies have different lengths, and are more than step together.
    let prompts = Vec::from_iter((0..40).map(|n| format!("{0}+{0}?", n * 3 % 10)));
    let ask = |prompt: &String| {
        let request = json!({"messages": [{"role": "user", "content": prompt}], "max_tokens": 20});
        server.post(CHAT, &asking("1", request)).json()["choices"][0]["message"]["content"].clone()
    };
    let alone = Vec::from_iter(prompts.iter().map(ask));
    assert!(
        alone.iter().any(|reply| reply.as_str().unwrap().len() != alone[0].as_str().unwrap().len())
    );
    let together = std::thread::scope(|scope| {
        let threads = Vec::from_iter(prompts.iter().map(|prompt| scope.spawn(|| ask(prompt))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    assert_eq!(together, alone);

    sandbox.write_rows("prompts.jsonl", prompts.iter().map(|prompt| json!({"prompt": prompt})));
    let predict =
        ["predict", "server/runs/1", "--data-path", "prompts.jsonl", "--max-new-tokens", "20"];
    let printed = text(&sandbox.nibble(&predict).output().unwrap().stdout);
    let rows = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let expected = (1..).zip(alone).map(|(line, reply)| (json!(line), reply));
    assert!(rows.map(|row| (row["line"].clone(), row["output"].clone())).eq(expected), "{printed}");
}

#[test]
fn a_model_is_unloaded_when_idle_and_loaded_again_when_killed() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--playground-idle", "2"]);
    server.wait_until(server.submit(&sandbox.job(image_job(json!({})))), "succeeded");
    let ask = |bytes: &[u8]| {
        server.post("/api/v1/jobs/1/predict", &json!({"image": BASE64_STANDARD.encode(bytes)}))
    };
    sandbox.write("a.png", png(0, 0));
    let expected = succeeded(
        sandbox.nibble(&["predict", "server/runs/1", "--data-path", "a.png"]).output().unwrap(),
    );
    for is_killed in [false, true] {
        assert_eq!(ask(b"no picture").json()["code"], "question-bad-image");
        assert_eq!(ask(&png(0, 0)).json()["probabilities"], expected["probabilities"]);
        loaded(&server)
            .into_iter()
            .filter(|_| is_killed)
            .for_each(|pid| signal(pid, rustix::process::Signal::KILL));
        wait_for("the model to go", || loaded(&server).is_empty().then_some(()));
    }
    let pid =
        wait_for("an answer", || (ask(&png(0, 0)).status == 200).then(|| loaded(&server).pop())?);
    server.kill();
    wait_for("the model to follow its server", || peak_memory_mib(pid).is_none().then_some(()));
}

#[test]
fn a_job_takes_the_gpu_from_the_playground_which_then_says_that_it_uses_the_cpu() {
    let mut sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let job = sandbox.job(json!({"device": "auto"}));
    server.wait_until(server.submit(&job), "succeeded");
    drop(server);
    sandbox.use_idle_trainer(1);
    let server = Server::start(&sandbox);
    // The mock trainer answers with the name of its device.
    let ask = || server.post("/jobs/1/ask", &json!({"text": "a"})).text();
    assert_mentions(&ask(), &["Running on cuda:0", r#""output":"cuda:0""#]);
    let id = server.submit(&job);
    wait_for("the job's trainer", || server.run(id).events("started").pop());
    assert_eq!(loaded(&server), [0; 0]);
    assert_mentions(&ask(), &["Running on the CPU, which is slower", r#""output":"cpu""#]);
    assert_eq!(server.job(id)["status"], "running");
}
