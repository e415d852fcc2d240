//! Tests the effects of the parameters of `qat` and `gptq`.

use super::*;

fn qat(changes: Value) -> Value {
    merged(json!({"quant_method": "qat"}), &changes)
}

/// Asserts that two values of a parameter tune the adapter alike, and give different results.
#[track_caller]
fn only_changes_the_later_stages(lab: &Lab, values: [Value; 2]) -> [Run; 2] {
    let runs = values.map(|value| lab.run_with(value, qat(json!({}))));
    assert_eq!(runs[0].losses()[..2], runs[1].losses()[..2]);
    assert_ne!(runs[0].figure("/eval/loss"), runs[1].figure("/eval/loss"));
    runs
}

effects! {
    quant_format(lab) {
        let runs = only_changes_the_later_stages(&lab, [json!("gguf"), json!("compressed-tensors")]);
        let method = |run: Run| run.json("model/config.json")["quantization_config"]["quant_method"].take();
        assert_eq!(runs.map(method), ["nibble-ggml", "compressed-tensors"]);
    }
    quant_gguf_type(lab) {
        only_changes_the_later_stages(&lab, [json!("iq4_nl"), json!("q4_0")]);
    }
    quant_group_size(lab) {
        let [small, large] = [32, 64].map(|size| lab.run_with(size, json!({"quant_method": "gptq"})).figure("/model_bytes"));
        assert_eq!(small - large, 6.0 * (49_152.0 / 32.0 - 49_152.0 / 64.0));
    }
    tune_first(lab) {
        assert_eq!([true, false].map(|tunes| lab.run_with(tunes, qat(json!({}))).losses().len()), [4, 2]);
    }
    calibration_tokens(lab) {
        only_changes_the_later_stages(&lab, [json!(1), json!(10_000)]);
    }
    qat_tokens(lab) {
        let runs = only_changes_the_later_stages(&lab, [json!(1), json!(10_000)]);
        assert_eq!(runs.map(|run| run.figure("/steps")), [3.0, 4.0]);
    }
    generate_rows(lab) {
        let [generated, given] = only_changes_the_later_stages(&lab, [json!(true), json!(false)]);
        assert!(generated.figure("/target_tokens") > given.figure("/target_tokens"));
        let beyond_calibration = [true, false].map(|generates| {
            lab.run_with(generates, qat(json!({"calibration_tokens": 1}))).figure("/eval/loss")
        });
        assert_eq!(beyond_calibration[0], beyond_calibration[1]);
    }
    qat_epochs(lab) {
        let runs = only_changes_the_later_stages(&lab, [json!(1), json!(3)]);
        assert_eq!(runs.map(|run| run.figure("/steps")), [4.0, 8.0]);
    }
    qat_learning_rate(lab) {
        let runs = only_changes_the_later_stages(&lab, [json!(0.001), json!(0.02)]);
        assert_eq!(runs.map(|run| run.series("step", "lr")[3]), [0.001, 0.02]);
    }
    teacher_model(lab) {
        // The untuned model, as a teacher of itself, is what the default teacher is without tuning.
        let untuned = qat(json!({"tune_first": false}));
        let [named, default] = [json!(tiny_model()), Value::Null].map(|model| lab.run_with(model, untuned.clone()));
        assert_eq!(named.losses(), default.losses());

        let changes = json!({"quant_bits": 0, "lora_rank": 2, "learning_rate": 0.05, "epochs": 4});
        lab.sandbox.train("teacher", changes);
        let taught = lab.run_with("teacher", untuned);
        assert!(taught.figure("/eval/kl") > 10.0 * default.figure("/eval/kl"));
        lab.sandbox.sized_model(1, 64);
        assert_ne!(lab.run_with("sized", qat(json!({}))).figure("/eval/kl"), default.figure("/eval/kl"));

        let mut tokenizer = read_json(tiny_model().join("tokenizer.json"));
        let vocabulary = &mut tokenizer["model"]["vocab"];
        (vocabulary["a"], vocabulary["b"]) = (vocabulary["b"].clone(), vocabulary["a"].clone());
        lab.sandbox.edited_model("swapped", "tokenizer.json", tokenizer);
        assert!(lab.refusal("swapped", qat(json!({}))).contains("has a different vocabulary"));
    }
    distill_weight(lab) {
        let [of_labels, of_teacher] = only_changes_the_later_stages(&lab, [json!(0), json!(1)]);
        assert!(of_teacher.losses()[2] < of_labels.losses()[2] / 10.0);
    }
}
