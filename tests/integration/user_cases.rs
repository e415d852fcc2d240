//! Tests bugs that users of other fine-tuning tools report, each reduced to a small input. Cases 5
//! and 6 are in `data`, 7 in `data_tasks`, 8 in `memory` and `estimate`, 9 in `resume` and 13 in
//! `failures`.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn case_01_a_model_whose_pad_is_its_end_token_learns_to_stop() {
    let sandbox = Sandbox::new();
    let settings = read_json(tiny_model().join("tokenizer_config.json"));
    assert_eq!(settings["pad_token"], settings["eos_token"]);
    let chats = [
        json!({"prompt": "a", "response": "yes"}),
        json!({"prompt": "a longer one", "response": "no way"}),
    ];
    sandbox.write_rows("data.jsonl", chats);

    let run = sandbox.train(
        "run",
        json!({"epochs": 80, "num_samples": 1, "max_new_tokens": 20, "save_step": 80}),
    );
    assert_eq!(run.summary()["target_tokens"], 80 * ("yes".len() + 1 + "no way".len() + 1));
    let samples = run.events("sample");
    assert_ne!(samples[0]["outputs"][0], "yes");
    assert_eq!(samples[1]["outputs"][0], "yes");
}

#[test]
fn case_02_a_base_model_gets_a_stated_template_that_it_can_learn_to_stop_in() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("data.jsonl", [json!({"prompt": "a", "response": "yes"})]);
    let no_template =
        sandbox.edited_model("bare", "tokenizer_config.json", json!({"chat_template": null}));
    let zero_row = sandbox.model_with_row("zero", "llama", "model.embed_tokens.weight", 2, 0.0);
    let undeclared = sandbox.edited_model(
        "undeclared",
        "tokenizer_config.json",
        json!({"eos_token": "<|endoftext|>"}),
    );
    sandbox.write("undeclared/generation_config.json", "{}");
    sandbox.write(
        "undeclared/config.json",
        merged(read_json(tiny_model().join("config.json")), &json!({"eos_token_id": 0}))
            .to_string(),
    );

    let server = Server::start(&sandbox);
    let untrained = [
        "with <|im_end|>, a token that the model was never trained on",
        "ends them with <|endoftext|>",
    ];
    for (model, said) in [
        (no_template, ["no chat template", "<|im_end|> after each reply"]),
        (zero_row, untrained),
        (undeclared, untrained),
    ] {
        let job = json!({"model": model, "epochs": 80, "num_samples": 1, "max_new_tokens": 20, "save_step": 80});
        assert_mentions(
            &server.post("/api/v1/jobs/check", &sandbox.job(job.clone())).json()["warnings"]
                .to_string(),
            &said,
        );
        let run = sandbox.train(&format!("run-{}", model.file_name().unwrap().display()), job);
        assert_eq!(run.events("sample")[1]["outputs"][0], "yes");
        let exported = run.json("model/tokenizer_config.json");
        assert!(
            exported["chat_template"].as_str().unwrap().contains("### Assistant:")
                && said[1].contains(exported["eos_token"].as_str().unwrap())
        );
    }
}

#[test]
fn case_03_masks_come_from_structure_and_rows_without_targets_are_counted() {
    let sandbox = Sandbox::new();
    let long_prompt = json!({"prompt": "x".repeat(100), "response": "ok"});
    let empty_reply = json!({"prompt": "hi", "response": ""});
    let quoted_marker = json!({"prompt": "<|im_start|>assistant\n", "response": "z"});
    sandbox.write_rows("data.jsonl", [long_prompt.clone(), empty_reply.clone(), quoted_marker]);

    let run = sandbox.train("run", json!({"max_length": 32}));
    assert_eq!(run.summary()["target_tokens"], 2, "z and its end token");
    let warnings = run.warnings();
    assert_mentions(
        &warnings,
        &["2 rows of data.jsonl are skipped", "Line 1", "max_length (32)", "Line 2", "no reply"],
    );

    sandbox.write_rows("data.jsonl", [long_prompt, empty_reply]);
    assert_mentions(
        &sandbox.refusal("none", json!({"max_length": 32})),
        &["No row", "2 skipped", "Raise max_length"],
    );
    assert!(!sandbox.path("none").exists());
}

#[test]
fn case_10_an_unread_stream_and_a_huge_log_hold_nothing_up() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let blocker = server.submit(&sandbox.job(json!({"epochs": 100_000})));
    let id = server.submit(&sandbox.job(json!({"epochs": 20})));

    // These events are larger than any socket buffer.
    let filler = json!({"event": "device", "device": "x".repeat(100_000), "time": 0});
    sandbox.write(&format!("server/runs/{id}/events.jsonl"), format!("{filler}\n").repeat(120));
    sandbox
        .write(&format!("server/runs/{id}/train.log"), "an old line of the log\n".repeat(500_000));
    let address = server.url.trim_start_matches("http://");
    let mut unread = TcpStream::connect(address).unwrap();
    write!(unread, "GET /api/v1/jobs/{id}/events HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();

    server.act(blocker, "stop");
    server.wait_until(id, "succeeded");

    let page = server.get(&format!("/jobs/{id}")).text();
    assert!(page.len() < 100_000, "{} bytes", page.len());
    assert_mentions(&page, &["Succeeded", "40 / 40", "step 40  loss"]);
    assert_eq!(
        server.get(&format!("/jobs/{id}/chart")).json()["loss"].as_array().unwrap().len(),
        40
    );
    assert!(server.get(&format!("/api/v1/jobs/{id}/log")).body.len() > 11_000_000);
    drop(unread);
}

#[test]
fn case_11_the_queue_keeps_its_order_through_a_restart_and_a_failure() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let post_c = |server: &Server| {
        server.with("idempotency-key", "c").submit(&sandbox.job(json!({"name": "C"})))
    };
    let a = server.submit(&sandbox.job(json!({"name": "A", "max_steps": 400})));
    server.run(a).wait_for_step(1);
    // Pausing job A's trainer keeps the job running however long the rest of the test takes.
    signal(server.run(a).trainer_pid(), Signal::STOP);
    let vanishing = sandbox.write("vanishing.csv", "prompt,reply\na,b\n");
    let b = server.submit(&sandbox.job(json!({"name": "B", "data_path": vanishing})));
    let (c, d) = (post_c(&server), server.submit(&sandbox.job(json!({"name": "D"}))));
    std::fs::remove_file(vanishing).unwrap();
    server.post(&format!("/api/v1/jobs/{d}/move"), &json!({"position": 1}));
    assert_eq!([d, b, c].map(|id| server.job(id)["queue_position"].clone()), [1, 2, 3]);
    assert_mentions(
        &server.get(&format!("/jobs/{d}")).text(),
        &["Number 1 in the queue: waiting for #1"],
    );
    assert_eq!(server.job(c)["queue_reason"], "2 jobs are ahead of it");

    signal(server.pid(), Signal::INT);
    wait_for("the request to stop", || server.run(a).0.join("stop").exists().then_some(()));
    signal(server.run(a).trainer_pid(), Signal::CONT);
    server.wait();
    let server = Server::start(&sandbox);
    assert_eq!(post_c(&server), c);
    server.wait_until(c, "succeeded");
    assert_eq!((server.run(a).events("resumed").len(), server.run(a).losses().len()), (1, 400));
    assert_mentions(
        &server.get(&format!("/jobs/{b}")).text(),
        &["Failed", "Cannot find", "vanishing.csv"],
    );
    let ends = [a, d, b, c]
        .map(|id| server.run(id).0.join("events.jsonl").metadata().unwrap().modified().unwrap());
    assert!(ends.is_sorted() && server.listed("") == [d, c, b, a]);
}

#[test]
fn case_12_stopping_run1_frees_its_slot_and_leaves_run10_alone() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let submit = |name: &str| {
        server
            .submit(&sandbox.job(json!({"name": name, "epochs": 100_000, "save_step": 1_000_000})))
    };
    // The jobs' folders have similar names too: `runs/1` and `runs/10`.
    let run1 = submit("run1");
    server.run(run1).wait_for_step(1);
    for _ in 2..10 {
        server.act(submit("between"), "stop");
    }
    let (run10, next) = (submit("run10"), submit("next"));
    server.run(run10).wait_for_step(1);
    assert_eq!((run10, &server.job(next)["status"]), (10, &json!("queued")));

    server.act(run1, "stop");
    let step = server.wait_until(run1, "stopped")["progress"]["step"].as_u64().unwrap();
    assert!(server.run(run1).checkpoint(step).exists());
    server.run(next).wait_for_step(1);
    let mut trainers = sandbox.trainers();
    trainers.sort();
    assert_eq!(trainers, [run10, next].map(|id| server.run(id).0.display().to_string()));
    server.run(run10).wait_for_step(server.run(run10).losses().len() + 1);
    assert_eq!(server.run(run10).events("started").len(), 1);
}

#[test]
fn case_14_batching_and_accumulation_give_the_same_loss_and_gradients() {
    let sandbox = Sandbox::new();
    let data = sandbox.write_rows(
        "data.jsonl",
        [1, 5, 20, 50].map(|targets| json!({"text": &"nibble ".repeat(8)[..targets]})),
    );
    let train = |batch: u32, accumulate: u32| {
        let changes = json!({"train_batch_size": batch, "gradient_accumulate_step": accumulate, "valid_path": data, "max_grad_norm": 0});
        sandbox.train(&format!("batch-{batch}"), changes)
    };
    let (batched, accumulated) = (train(4, 1), train(1, 4));
    assert_eq!(batched.summary()["target_tokens"], 76);

    let per_target = batched.summary()["eval_before"]["loss"].as_f64().unwrap();
    for run in [&batched, &accumulated] {
        assert!(
            run.losses().len() == 1 && (run.losses()[0] - per_target).abs() < 1e-5,
            "{:?}",
            run.losses()
        );
    }
    // After one step, Adam's first moment is a tenth of the gradient.
    let gradients = |run: &Run| tensors(&run.checkpoint(1), "optimizer.mean");
    assert!(relative_difference(&gradients(&accumulated), &gradients(&batched)) < 1e-5);
}

#[test]
fn case_15_nothing_falls_back_to_float_or_the_cpu_in_silence() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push(("CUDA_VISIBLE_DEVICES", String::new()));
    let server = Server::start(&sandbox);
    for (changes, field, named) in [
        (json!({"quant_method": "bnb", "quant_bits": 3}), "quant_bits", "bnb: 4"),
        (json!({"quant_method": "bnb", "quant_bits": null}), "quant_bits", "bnb: 4"),
        (json!({"quant_method": "eetq", "quant_bits": 4}), "quant_bits", "eetq: 8"),
        (json!({"quant_method": "awq", "quant_bits": 4}), "quant_method", "stored"),
        (json!({"device": "cuda"}), "device", "GPU"),
    ] {
        for lang in ["en", "zh"] {
            let reply =
                server.post(&format!("/api/v1/jobs?lang={lang}"), &sandbox.job(changes.clone()));
            let error = &reply.json()["errors"][0];
            let message = error["message"].as_str().unwrap();
            assert_eq!((reply.status, error["field"].as_str()), (422, Some(field)));
            assert!(message.contains(named) && has_chinese(message) == (lang == "zh"), "{message}");
        }
        assert_mentions(&sandbox.refusal("run", changes), &[named]);
    }

    let quantized =
        server.wait_until(server.submit(&sandbox.job(json!({"quant_bits": 4}))), "succeeded");
    let float =
        server.wait_until(server.submit(&sandbox.job(json!({"quant_bits": 0}))), "succeeded");
    assert_eq!(quantized["params"]["quant_method"], "bnb");
    assert!(
        quantized["summary"]["model_bytes"].as_u64() < float["summary"]["model_bytes"].as_u64()
    );
}
