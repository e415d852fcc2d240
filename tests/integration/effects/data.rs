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
    max_new_tokens(lab) {
        let [short, long] = [2, 9].map(|tokens| samples(&lab.run_with(tokens, json!({"num_samples": 1})))[0].chars().count());
        assert!(short <= 2 && short < long && long <= 9, "{short} {long}");
    }
}
