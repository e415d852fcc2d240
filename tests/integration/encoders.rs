//! Tests ModernBERT and a decoder as an embedder, on the cases that `make_encoders.py` wrote.

use serde_json::{Value, json};

use crate::support::*;

pub fn cases() -> Vec<Value> {
    serde_json::from_value(read_json(fixture("encoder-tasks.json"))).unwrap()
}

/// Returns a case's job in float, which starts from the case's adapter if it has one.
fn job_of(sandbox: &Sandbox, name: &str, case: &Value, changes: Value) -> Value {
    let start = json!({
        "init_from": case["adapter"].as_str().map(fixture), "lora_rank": 2, "lora_alpha": 6, "quant_bits": 0,
    });
    sandbox.text_job(name, case, merged(start, &changes))
}

fn flattened(nested: &Value) -> Vec<f64> {
    match nested {
        Value::Array(items) => items.iter().flat_map(flattened).collect(),
        number => vec![number.as_f64().unwrap()],
    }
}

#[test]
fn each_loss_and_each_lora_gradient_matches_the_python_stack() {
    let sandbox = Sandbox::new();
    // This one step subtracts the gradient from each parameter.
    let step = json!({
        "optimizer": "sgd", "learning_rate": 1, "lr_scheduler": "constant", "warmup_ratio": 0, "max_grad_norm": 1e9,
    });
    for (at, case) in cases().iter().enumerate() {
        let name = at.to_string();
        let run = sandbox.train(&name, job_of(&sandbox, &name, case, step.clone()));
        let (own, expected) = (run.losses()[0], case["loss"].as_f64().unwrap());
        assert!((own / expected - 1.0).abs() < 2e-5, "{own} {case}");
        let Some(adapter) = case["adapter"].as_str().map(fixture) else { continue };
        let mut gradients = tensors(&adapter.join("adapter_model.safetensors"), "");
        for (name, after) in tensors(&run.adapter_path(), "") {
            let before = gradients.get_mut(&name).expect(&name);
            before.iter_mut().zip(after).for_each(|(before, after)| *before -= after);
        }
        let expected = tensors(&adapter.join("gradients.safetensors"), "");
        let error = relative_difference(&gradients, &expected);
        assert!(error < 1e-4, "{error} {}", case["job"]);
    }
}

#[test]
fn an_embedders_result_and_its_exports_give_sentence_transformers_vectors() {
    let sandbox = Sandbox::new();
    for case in cases().iter().filter(|case| !case["vectors"].is_null()) {
        let name = case["job"]["model"].as_str().unwrap();
        sandbox.train(name, job_of(&sandbox, name, case, json!({"learning_rate": 1e-12})));
        let [packed, merged] = ["packed", "merged"].map(|format| {
            sandbox.export(name, format, &format!("{name}-{format}"), &[]);
            format!("{name}-{format}")
        });
        // A merged model is rounded to the base's bfloat16.
        for (result, tolerance) in [(name, 1e-5), (&packed, 1e-5), (&merged, 0.05)] {
            let lines = sandbox.predictions(result, &format!("{name}.jsonl"), &[]);
            let found = flattened(&lines.iter().map(|line| line["embeddings"].clone()).collect());
            let expected = flattened(&case["vectors"]);
            assert_eq!(found.len(), expected.len());
            let errors = found.iter().zip(expected).map(|(own, expected)| (own - expected).abs());
            let error = errors.fold(0.0, f64::max);
            assert!(error < tolerance, "{result}: {error}");
        }
    }
    let file = |name: &str| read_json(sandbox.path("qwen3-embedding-merged").join(name));
    assert_eq!(file("1_Pooling/config.json")["pooling_mode_lasttoken"], true);
    let prompts = read_json(fixture("qwen3-embedding/config_sentence_transformers.json"));
    assert_eq!(file("config_sentence_transformers.json"), prompts);
}

#[test]
fn a_text_that_already_has_its_prompt_does_not_get_it_twice() {
    let sandbox = Sandbox::new();
    let settings = read_json(fixture("qwen3-embedding/config_sentence_transformers.json"));
    let prompt = settings["prompts"]["query"].as_str().unwrap();
    let [plain, prompted] = [("plain", ""), ("prompted", prompt)].map(|(name, start)| {
        let row = |n| json!({"anchor": format!("{start}ask {n}"), "positive": format!("say {n}")});
        let job = json!({
            "task": "sentence-embedding", "model": fixture("qwen3-embedding"), "max_steps": 1,
            "data_path": sandbox.write_rows(&format!("{name}.jsonl"), (0..4).map(row)), "valid_ratio": 0,
            "split": "train", "max_length": 512,
        });
        let output = sandbox.train_command(name, job).output().unwrap();
        assert_mentions(&text(&output.stderr), &["This model uses prompts", "Find it"]);
        succeeded(output);
        Run(sandbox.path(name))
    });
    assert_eq!(plain.losses(), prompted.losses());
    let card = std::fs::read_to_string(plain.0.join("model/README.md")).unwrap();
    assert_mentions(&card, &["encode_query"]);
}

#[test]
fn each_task_learns_under_a_quantizer_or_full_tuning_and_reloads() {
    let sandbox = Sandbox::new();
    let ways = [
        (json!({"quant_bits": 0, "tuner": "full", "learning_rate": 2e-3}), "merged"),
        (json!({"quant_bits": 4}), "packed"),
        (json!({"quant_bits": 4, "quant_method": "hqq"}), "packed"),
        (json!({"quant_bits": 8}), "packed"),
        (json!({"quant_bits": 4}), "packed"),
        (json!({"quant_bits": 0, "tuner": "full", "learning_rate": 2e-3}), "merged"),
    ];
    for (at, (case, (way, format))) in cases().iter().zip(ways).enumerate() {
        let (name, result) = (at.to_string(), format!("{at}-out"));
        let job = merged(json!({"epochs": 8, "eval_step": 8}), &way);
        let run = sandbox.train(&name, sandbox.text_job(&name, case, job));
        let loss = run.figure("/eval/loss");
        assert!(loss < 0.9 * run.figure("/eval_before/loss"), "{} {way}", run.summary());
        sandbox.export(&name, format, &result, &[]);
        let again = sandbox.loss_of(&result, &format!("{name}.jsonl"));
        assert!((again - loss).abs() < 1e-5, "{again} {loss} {way}");
    }
}

#[test]
fn a_language_model_embeds_by_its_last_token_and_leaves_its_head_out() {
    let sandbox = Sandbox::new();
    let case = cases().pop().unwrap();
    let job = json!({"model": sandbox.copied_model("untied", "llama3"), "tuner": "full", "quant_bits": 0});
    let run = sandbox.train("run", sandbox.text_job("rows", &case, job));
    assert_eq!(run.json("model/1_Pooling/config.json")["pooling_mode_lasttoken"], true);
    let stored = text(&std::fs::read(run.0.join("model/model.safetensors")).unwrap());
    assert!(stored.contains("\"norm.weight") && !stored.contains("lm_head"));
}

#[test]
fn a_setting_of_modernbert_that_is_not_computed_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let settings = json!({
        "hidden_activation": "silu", "classifier_activation": "silu", "classifier_pooling": "max",
        "layer_types": ["full_attention"],
    });
    for (name, value) in settings.as_object().unwrap() {
        let model = sandbox.copied_model(name, "modernbert");
        let config = merged(read_json(model.join("config.json")), &json!({name: value}));
        std::fs::write(model.join("config.json"), config.to_string()).unwrap();
        let job = sandbox.text_job("rows", &cases()[0], json!({"model": model}));
        assert_mentions(&sandbox.refusal("run", job), &[&format!("{name} =")]);
    }
}

#[test]
fn a_module_or_a_pooling_that_is_left_out_is_named() {
    let sandbox = Sandbox::new();
    let model = sandbox.copied_model("model", "qwen3");
    sandbox.write("model/modules.json", r#"[{"type": "sentence_transformers.models.Dense"}]"#);
    sandbox.write("model/1_Pooling/config.json", r#"{"pooling_mode_max_tokens": true}"#);
    let job = sandbox.text_job("rows", &cases().pop().unwrap(), json!({"model": model}));
    let output = sandbox.train_command("run", job).output().unwrap();
    assert_mentions(&text(&output.stderr), &["Dense", "pooling_mode_max_tokens"]);
    succeeded(output);
}
