//! Tests a language model's exports, and `nibble eval` and `nibble predict` on them.

use std::collections::BTreeSet;
use std::path::Path;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::*;

/// Trains long enough to change the model, and validates on the training rows.
fn tuned(sandbox: &Sandbox, name: &str, changes: Value) -> Run {
    sandbox.train(
        name,
        merged(json!({"valid_path": sandbox.path("data.jsonl"), "epochs": 3}), &changes),
    )
}

#[track_caller]
fn loss(sandbox: &Sandbox, result: &str) -> f64 {
    sandbox.loss_of(result, "data.jsonl")
}

fn layout(path: &Path) -> BTreeSet<String> {
    let bytes = std::fs::read(path.join("model.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let shape = |name: &str, shape: &[usize]| {
        if name.contains("quant_state") { Vec::new() } else { shape.to_vec() }
    };
    file.iter()
        .map(|(name, view)| format!("{name} {} {:?}", view.dtype(), shape(name, view.shape())))
        .collect()
}

#[test]
fn case_04_a_merged_model_is_the_trained_one_and_carries_its_template() {
    let sandbox = Sandbox::new();
    let run = tuned(&sandbox, "run", json!({"system_prompt": "Be brief."}));
    let (before, after) = (run.figure("/eval_before/loss"), run.figure("/eval/loss"));
    assert!((loss(&sandbox, "run") - after).abs() < 1e-6 && before - after > 0.1);
    sandbox.export("run", "merged", "merged", &[]);
    assert!((loss(&sandbox, "merged") - after).abs() < 0.01);
    assert_eq!(layout(&sandbox.path("merged")), layout(&tiny_model()));
    let merged = Run(sandbox.path("merged"));
    assert_mentions(
        merged.json("tokenizer_config.json")["chat_template"].as_str().unwrap(),
        &["Be brief."],
    );
    assert_eq!(merged.json("generation_config.json")["eos_token_id"], json!([2]));
    assert!(!merged.json("nibble.json")["params"]["data_path"].as_str().unwrap().contains('/'));

    sandbox.export("run", "merged", "original", &["--merge-into", "original"]);
    assert!((loss(&sandbox, "original") - loss(&sandbox, "merged")).abs() > 1e-3);
    for (folder, base) in [("merged", "dequantized"), ("original", "original weights")] {
        let card = std::fs::read_to_string(sandbox.path(folder).join("README.md")).unwrap();
        assert_mentions(
            &card,
            &[base, "data.jsonl", &format!("{after:.4}"), "lora_rank", "from_pretrained(folder)"],
        );
    }
}

#[test]
fn every_rung_packs_to_its_reported_size_and_needs_no_base() {
    let sandbox = Sandbox::new();
    let base = sandbox.sized_model(2, 256);
    let rungs = [(None, 0), (Some("bnb"), 8), (Some("bnb"), 4), (Some("hqq"), 3), (Some("hqq"), 2)];
    for (method, bits) in rungs {
        let job = json!({"model": base, "quant_method": method, "quant_bits": bits, "epochs": 1, "quant_skip_modules": "k_proj"});
        let run = tuned(&sandbox, &format!("run{bits}"), job);
        let bytes = sandbox.export(&format!("run{bits}"), "packed", &format!("packed{bits}"), &[])
            ["bytes"]
            .as_f64();
        assert!(
            (1.0..1.06).contains(&(bytes.unwrap() / run.figure("/model_bytes"))),
            "{bits}: {bytes:?}"
        );
    }
    std::fs::remove_dir_all(base).unwrap();
    for (_, bits) in rungs {
        let trained = Run(sandbox.path(&format!("run{bits}"))).figure("/eval/loss");
        assert!((loss(&sandbox, &format!("packed{bits}")) - trained).abs() < 1e-6, "{bits}");
    }
    sandbox.export("packed3", "merged", "merged", &[]);
    assert!((loss(&sandbox, "merged") - loss(&sandbox, "packed3")).abs() < 0.01);
}

#[test]
fn a_bitsandbytes_export_has_that_librarys_tensors_and_a_measured_loss() {
    let sandbox = Sandbox::new();
    for (bits, written_by_them) in [(4, "stored-nf4"), (8, "stored-int8")] {
        let (name, output) = (format!("run{bits}"), format!("bnb{bits}"));
        let run = tuned(
            &sandbox,
            &name,
            json!({"quant_bits": bits, "model": fixture(written_by_them), "tokenizer": tiny_model()}),
        );
        let check = sandbox.export(&name, "bnb", &output, &[])["check"].clone();
        assert_eq!(layout(&sandbox.path(&output)), layout(&fixture(written_by_them)), "{bits}");
        assert_eq!(
            (&check["rows"], &check["run_loss"]),
            (&json!(8), &run.summary()["eval"]["loss"])
        );
        // The check sums the rows' losses in another order than `nibble eval` does.
        assert!(
            (check["loss"].as_f64().unwrap() - loss(&sandbox, &output)).abs() < 1e-5,
            "{check}"
        );
    }
    let run = tuned(&sandbox, "run", json!({}));
    let (before, after) = (run.figure("/eval_before/loss"), run.figure("/eval/loss"));
    let kept = (before
        - sandbox.export("run", "bnb", "bnb", &[])["check"]["loss"].as_f64().unwrap())
        / (before - after);
    assert!(kept > 0.8, "{kept}");
    sandbox.export("bnb", "merged", "floats", &[]);
    assert_eq!(layout(&sandbox.path("floats")), layout(&tiny_model()));
    std::fs::remove_file(sandbox.path("data.jsonl")).unwrap();
    assert_eq!(sandbox.export("run4", "bnb", "unmeasured", &[])["check"], Value::Null);
}

#[test]
fn each_family_and_way_of_tuning_merges_to_its_own_loss() {
    let sandbox = Sandbox::new();
    for (family, changes) in [
        ("gpt2", json!({"quant_bits": 0})),
        ("qwen2", json!({"use_dora": true, "quant_skip_modules": "k_proj"})),
        ("mistral", json!({"quant_bits": 0, "tuner": "full", "learning_rate": 1e-3})),
        ("stored-nf4", json!({"task": "llm-sft"})),
    ] {
        let job = merged(
            json!({"model": fixture(family), "tokenizer": tiny_model(), "epochs": 1}),
            &changes,
        );
        let (trained, output) =
            (tuned(&sandbox, family, job).figure("/eval/loss"), format!("{family}-merged"));
        sandbox.export(family, "merged", &output, &[]);
        assert!((loss(&sandbox, &output) - trained).abs() < 0.01, "{family}");
    }
}

#[test]
fn a_gguf_export_has_its_companions_and_replaces_nothing_of_the_users() {
    let sandbox = Sandbox::new();
    tuned(&sandbox, "run", json!({"system_prompt": "Say \"\"\"{{ hi }}", "epochs": 1}));
    sandbox.write("out/README.md", "mine");
    let bytes = ["f16", "q8_0", "q4_0"].map(|kind| {
        sandbox.export("run", "gguf", &format!("out/{kind}.gguf"), &["--gguf-type", kind])["bytes"]
            .as_u64()
            .unwrap()
    });
    let read = |name: &str| text(&std::fs::read(sandbox.path(name)).unwrap());
    assert!(bytes.is_sorted_by(|a, b| a > b) && read("out/README.md") == "mine");
    assert_mentions(
        &read("out/q4_0.gguf"),
        &["GGUF", "blk.1.ffn_down.weight", "tokenizer.chat_template", "gpt-2"],
    );
    assert_mentions(&read("out/q4_0.gguf.README.md"), &["-m q4_0.gguf", "-f q4_0.gguf.Modelfile"]);
    let modelfile = read("out/q4_0.gguf.Modelfile");
    assert_mentions(
        &modelfile,
        &["FROM ./q4_0.gguf", r#"Say \"\"\"{{ hi }}"#, "PARAMETER stop \"<|im_end|>\""],
    );
    assert_eq!(modelfile.matches("\"\"\"").count(), 2);
    sandbox.export("run", "gguf", "own", &[]);
    assert_mentions(&read("own/Modelfile"), &["FROM ./model-f16.gguf"]);

    let refusal = |flags: &[&str]| {
        refused(sandbox.nibble(&["export", "run", "--output", "out"]).args(flags).output().unwrap())
    };
    sandbox.export("run", "gguf", "out", &[]);
    for format in ["merged", "gguf"] {
        assert_mentions(&refusal(&["--format", format]), &["was not overwritten"]);
    }
    assert_mentions(&refusal(&["--format", "onnx"]), &["adapter, merged, bnb, packed, gguf"]);
    assert_mentions(&refusal(&["--format", "packed", "--gguf-type", "f16"]), &["gguf_type"]);
}

#[test]
fn an_export_holds_far_less_than_the_model() {
    let sandbox = Sandbox::new();
    let peak_mib = |name: &str, layers| {
        sandbox.train(name, json!({"model": sandbox.sized_model(layers, 512), "max_steps": 1, "train_batch_size": 1}));
        let query = json!({"result": name, "device": "cpu", "action": {"Export": {"request": {"format": "merged"}, "output": sandbox.path(&format!("{name}-out"))}}});
        // Polling from outside can miss so short a process's peak memory, so `time` measures it.
        let mut command = std::process::Command::new("/usr/bin/time");
        command.args(["-f", "%M", "-o", "peak_kib", env!("CARGO_BIN_EXE_nibble-trainer"), "query"]);
        let input = std::fs::File::open(sandbox.write("query.json", query.to_string())).unwrap();
        assert!(
            command.current_dir(sandbox.path("")).stdin(input).output().unwrap().status.success()
        );
        assert!(sandbox.path(&format!("{name}-out/model.safetensors")).exists());
        std::fs::read_to_string(sandbox.path("peak_kib")).unwrap().trim().parse::<u64>().unwrap()
            / 1024
    };
    // The larger model has 105 MiB more of weights.
    let (small, large) = (peak_mib("small", 2), peak_mib("large", 32));
    assert!(small > 0 && large < small + 40, "{small} {large}");
}

#[test]
fn predict_answers_rows_with_or_without_replies() {
    let sandbox = Sandbox::new();
    let run = tuned(&sandbox, "run", json!({"num_samples": 1, "max_new_tokens": 9}));
    let expected = run.events("sample").pop().unwrap()["outputs"][0].clone();
    let chat = json!([{"role": "user", "content": "0+0?"}]);
    sandbox.write("asked.csv", "question\n0+0?\n");
    sandbox.write("asked.txt", "0+0?\n");
    sandbox.write_rows(
        "chats.jsonl",
        [json!({"messages": chat}), json!({"messages": [{"role": "nobody"}]})],
    );
    for file in ["data.jsonl", "asked.csv", "asked.txt", "chats.jsonl"] {
        let output = sandbox
            .nibble(&["predict", "run", "--data-path", file, "--max-new-tokens", "9"])
            .output()
            .unwrap();
        let first: Value =
            serde_json::from_str(text(&output.stdout).lines().next().unwrap()).unwrap();
        assert_eq!((&first["prompt"], &first["output"]), (&json!("0+0?"), &expected), "{file}");
        assert_eq!(text(&output.stderr).contains("nobody"), file == "chats.jsonl");
    }
}

#[test]
fn the_server_makes_each_export_once_and_cleaning_removes_it() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({"valid_ratio": 0.25}))), "succeeded");
    assert_eq!(
        server
            .submit_form("/jobs/1/exports", &json!({"format": "bnb", "merge_into": "original"}))
            .status,
        303
    );
    let made =
        server.post("/api/v1/jobs/1/exports", &json!({"format": "bnb", "merge_into": "original"}));
    let loss = made.json()["check"]["loss"].as_f64().unwrap();
    assert_mentions(
        &server.get("/jobs/1/exports").text(),
        &["bnb-original", &format!("Loss {loss:.4} on 2")],
    );
    assert_mentions(
        &text(&server.get(made.header("location")).body),
        &["nibble-job-1-bnb-original/model.safetensors"],
    );
    assert_eq!(server.get("/api/v1/jobs/1/exports").json()["exports"], json!([made.json()]));
    let faults = server
        .post("/api/v1/jobs/1/exports", &json!({"format": "gguf", "gguf_type": "q5", "typ": 1}))
        .json();
    assert_eq!(faults["errors"].as_array().unwrap().len(), 2, "{faults}");
    let heir = server.submit(&sandbox.job(json!({"model": made.json()["path"]})));
    server.wait_until(heir, "succeeded");
    let delete = |id: u64| server.send("DELETE", &format!("/api/v1/jobs/{id}"), &[], "").status;
    assert_eq!([server.act(1, "clean").status, delete(1), delete(heir)], [409, 409, 204]);
    server.act(1, "clean");
    assert_eq!(server.get(made.header("location")).status, 404);
}

#[test]
fn an_export_that_is_made_again_is_listed_as_finished_only_once_it_is() {
    const EXPORTS: &str = "/api/v1/jobs/1/exports";
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(json!({}))), "succeeded");
    assert_eq!(server.post(EXPORTS, &json!({"format": "adapter"})).status, 201);
    std::fs::remove_dir_all(server.run(1).0.join("exports/adapter")).unwrap();

    assert_eq!(server.post(EXPORTS, &json!({"format": "adapter", "background": true})).status, 202);
    let listed = || server.get(EXPORTS).json()["exports"] != json!([]);
    wait_for("the export", || listed().then_some(()));
    // A job cannot be deleted while one of its exports is under way.
    assert_eq!(server.send("DELETE", "/api/v1/jobs/1", &[], "").status, 204);
}
