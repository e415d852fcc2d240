//! Tests the effect of each data and evaluation parameter.

use super::*;

const TARGETS: &str = "/target_tokens";
const SCORED: &str = "/eval/targets";

/// Writes a dataset whose four splits have 2, 3, 4 and 5 target tokens, and returns the job
/// overrides that select it.
fn with_parts(lab: &Lab) -> Value {
    for (name, reply) in [("train", "a"), ("dev", "ab"), ("sums_test", "abc"), ("extra", "abcd")] {
        lab.sandbox.write_rows(
            &format!("parts/{name}.jsonl"),
            [json!({"prompt": "?", "response": reply})],
        );
    }
    json!({"data_path": "parts", "valid_path": null})
}

/// Returns the overrides of a job whose one reply has both placeholders.
fn identity(lab: &Lab) -> Value {
    lab.sandbox
        .write_rows("who.jsonl", [json!({"prompt": "Who?", "response": "{{name}} by {{author}}"})]);
    json!({"data_path": "who.jsonl", "model_name": "A", "model_author": "B"})
}

fn samples(run: &Run) -> Vec<String> {
    serde_json::from_value(run.events("sample")[1]["outputs"].clone()).unwrap()
}

effects! {
    data_path(lab) {
        assert_eq!(lab.run_with("sample:intro", json!({"valid_path": null})).events("plan")[0]["train_rows"], 16);
    }
    valid_path(lab) {
        with_parts(&lab);
        assert_eq!(lab.run("parts/dev.jsonl").figure(SCORED), 3.0);
    }
    valid_ratio(lab) {
        let run = lab.run_with(0.25, json!({"valid_path": null}));
        assert_eq!((run.series("plan", "valid_rows")[0], run.figure(TARGETS) + run.figure(SCORED)), (2.0, usual(TARGETS)));
    }
    train_split(lab) {
        assert_eq!(lab.run_with("extra", with_parts(&lab)).figure(TARGETS), 5.0);
        assert_mentions(&lab.refusal("absent", with_parts(&lab)), &["“absent”", "extra.jsonl"]);
    }
    valid_split(lab) {
        assert_eq!(lab.run_with("extra", with_parts(&lab)).events("eval")[1]["metrics"]["targets"], 5.0);
    }
    split(lab) {
        for (split, targets) in [("train", 2.0), ("val", 3.0), ("test", 4.0), ("all", 9.0)] {
            let run = lab.run_with(split, with_parts(&lab));
            assert_eq!((run.figure("/eval_before/targets"), run.figure(SCORED)), (targets, targets));
        }
        assert_eq!(USUAL.summary["eval_split"], "val");
    }
    max_train_rows(lab) {
        assert_eq!(lab.run(1).figure(TARGETS), "It is 0$".len() as f64);
    }
    max_length(lab) {
        assert_eq!(lab.run(28).figure("/tokens"), 8.0 * 28.0);
    }
    truncation(lab) {
        let [right, left, dropped] = ["right", "left", "drop"].map(|way| lab.run_with(way, json!({"max_length": 33})));
        assert!(right.figure(TARGETS) < usual(TARGETS) && left.figure(TARGETS) == usual(TARGETS));
        assert_eq!(dropped.events("plan")[0]["train_rows"], 2);
    }
    prompt_text_column(lab) {
        assert_eq!(lab.run_with("Response", json!({"text_column": "prompt"})).figure(TARGETS), 8.0 * "0+0?$".len() as f64);
    }
    text_column(lab) {
        assert_eq!(lab.run("prompt").figure("/tokens"), 8.0 * "0+0?$".len() as f64);
    }
    num_workers(lab) {
        lab.only_adds_threads(3, "prefetch-");
        let [direct, prefetched] = [0, 3].map(|workers| lab.run_with(workers, json!({"epochs": 4, "train_batch_size": 3})).losses());
        assert_eq!(direct, prefetched);
    }
    shuffle(lab) {
        let frozen = json!({"epochs": 2, "train_batch_size": 1, "learning_rate": 1e-30});
        let [fixed, mut shuffled] = [false, true].map(|shuffle| lab.run_with(shuffle, frozen.clone()).losses());
        assert!(fixed[..8] == fixed[8..] && shuffled[..8] != shuffled[8..]);
        shuffled.retain(|loss| !fixed.contains(loss));
        assert_eq!(shuffled, [0.0; 0]);
    }
    split_seed(lab) {
        let rows = |split_seed: u32, seed: u32| {
            let run = lab.run_with(split_seed, json!({"seed": seed, "valid_ratio": 0.4, "valid_path": null}));
            run.json("summary.json")["eval_rows_hash"].take()
        };
        let first = rows(1, 5);
        assert!(first.is_string() && first == rows(1, 6) && first != rows(2, 5));
    }
    drop_last(lab) {
        assert_eq!([false, true].map(|drop| lab.run_with(drop, json!({"train_batch_size": 3})).figure("/steps")), [3.0, 2.0]);
    }
    system_prompt(lab) {
        let run = lab.run("Be brief.");
        assert_eq!(run.figure("/tokens") - usual("/tokens"), 8.0 * "^system\nBe brief.$\n".len() as f64);
        assert_mentions(&run.json("model/tokenizer_config.json").to_string(), &["Be brief."]);
    }
    chat_template(lab) {
        let run = lab.run("{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}");
        assert_eq!(run.figure("/tokens"), usual(TARGETS) + 8.0 * "0+0?$".len() as f64);
    }

    valid_batch_size(lab) {
        // Batch size changes the loss only with LLM.int8, which finds outliers over the whole
        // batch.
        let int8 = json!({"quant_bits": 8, "llm_int8_threshold": 3});
        let [alone, together] = [1, 8].map(|rows| lab.run_with(rows, int8.clone()).figure("/eval_before/loss"));
        assert!((alone - together).abs() > 1e-5 && (alone - together).abs() < 1e-2, "{alone} {together}");
    }
    total_samples(lab) {
        assert_eq!(lab.run(1).figure(SCORED), "It is 0$".len() as f64);
    }
    num_samples(lab) {
        let outputs = samples(&lab.run_with(3, json!({"max_new_tokens": 8})));
        assert_eq!(BTreeSet::from_iter(&outputs).len(), 3);
        assert_eq!(lab.run(0).events("sample").len(), 0);
    }
    model_name(lab) {
        let targets = |name| lab.run_with(name, identity(&lab)).figure(TARGETS);
        assert_eq!(targets("Bluebird") - targets("Blue"), 4.0);
        assert_mentions(&lab.refusal(Value::Null, json!({"data_path": "sample:identity", "model_author": "Us"})), &["[model_name]"]);
    }
    model_author(lab) {
        let targets = |author| lab.run_with(author, identity(&lab)).figure(TARGETS);
        assert_eq!(targets("某|Our lab") - targets("某|Us"), 5.0);
    }
    eval_metrics(lab) {
        let run = lab.run_with("rouge_l", json!({"epochs": 20, "max_new_tokens": 16, "eval_step": 40}));
        assert!(run.figure("/eval_before/rouge_l") < 0.2 && run.figure("/eval/rouge_l") > 0.5);
        assert!(USUAL.summary["eval"]["rouge_l"].is_null());
    }
    answer_pattern(lab) {
        // After a few steps, the model knows how a reply begins, and not the sums.
        let job = json!({"eval_metrics": "exact_match", "epochs": 20, "max_new_tokens": 5, "eval_step": 40});
        let [whole, start] = [Value::Null, json!("^It")].map(|pattern| lab.run_with(pattern, job.clone()).figure("/eval/exact_match"));
        assert_eq!((whole, start), (0.0, 1.0));
        assert_mentions(&lab.refusal("(", job), &["[answer_pattern]", "regular expression"]);
    }
    eval_metrics_rows(lab) {
        let run = lab.run_with(3, json!({"eval_metrics": "bleu", "max_new_tokens": 2}));
        assert_eq!(run.json("replies/val-2.json").as_array().unwrap().len(), 3);
    }
    max_new_tokens(lab) {
        let [short, long] = [2, 9].map(|tokens| samples(&lab.run_with(tokens, json!({"num_samples": 1})))[0].chars().count());
        assert!(short <= 2 && short < long && long <= 9, "{short} {long}");
    }
}
