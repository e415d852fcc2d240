//! Tests the effect of each training, device and EMA parameter.

use std::collections::BTreeMap;

use super::*;

fn fp16(changes: Value) -> Value {
    merged(json!({"mixed_precision": "fp16", "init_scale": 4, "epochs": 2}), &changes)
}

fn scales(run: &Run) -> Vec<f64> {
    run.series("step", "loss_scale")
}

/// Asserts that the EMA after four steps is the sum of each step's weights times its share.
fn assert_result_is_mix(lab: &Lab, value: Value, changes: Value, shares: [f32; 4]) -> Run {
    let common = json!({"ema": true, "ema_update_after_step": 0, "ema_update_every": 1, "epochs": 2, "save_step": 1, "save_total_limit": 4});
    let run = lab.run_with(value, merged(common, &changes));
    let flat = |path: &std::path::Path, part| {
        tensors(path, part).into_values().flatten().collect::<Vec<f32>>()
    };
    let steps = [1, 2, 3, 4].map(|step| flat(&run.checkpoint(step), "weights."));
    let mix = (0..steps[0].len())
        .map(|at| steps.iter().zip(shares).map(|(weights, share)| weights[at] * share).sum());
    let named = |values: Vec<f32>| BTreeMap::from([(String::new(), values)]);
    assert!(
        relative_difference(&named(flat(&run.adapter_path(), "")), &named(mix.collect())) < 1e-4
    );
    run
}

effects! {
    max_leaves(lab) {
        let trees = lab.run_with(2, lab.sandbox.table_job(json!({}))).json("model/trees.json");
        assert_eq!(trees[0]["trees"][0]["nodes"].as_array().unwrap().len(), 3);
    }
    min_leaf_weight(lab) {
        let run = lab.run_with(1000, lab.sandbox.table_job(json!({})));
        assert_eq!(run.figure("/eval/accuracy"), run.figure("/eval_before/accuracy"));
    }
    train_vision(lab) {
        let adapts_it = |value: bool| text(&lab.run_with(value, seeing_job("vlm", json!({}))).adapter_bytes()).contains("vision_model");
        assert_eq!([true, false].map(adapts_it), [true, false]);
    }
    dpo_beta(lab) {
        let job = lab.sandbox.text_job("pairs", &text_cases::of_task("llm-dpo"), json!({}));
        // While the model equals its reference, the gradient is proportional to beta.
        let gradient = |beta: f64| lab.run_with(beta, job.clone()).series("step", "grad_norm")[0];
        assert!((gradient(0.2) / gradient(0.1) - 2.0).abs() < 1e-4);
    }
    router_aux_loss_coef(lab) {
        let job = json!({"model": lab.sandbox.copied_model("mixture", "qwen3-moe")});
        let [without, with] = [0.0, 0.5].map(|weight| lab.run_with(weight, job.clone()));
        // The loss is the number of chosen experts, 2, if their loads are even, and at most their number, 4.
        let added = (with.losses()[0] - without.losses()[0]) / 0.5;
        assert!((1.95..4.0).contains(&added), "{added}");
        assert_eq!(with.figure("/eval_before/loss"), without.figure("/eval_before/loss"));
    }
    epochs(lab) {
        assert_eq!(lab.run(3).figure("/tokens"), 3.0 * usual("/tokens"));
        assert_eq!(lab.run(1.5).figure("/steps"), 3.0);
    }
    max_steps(lab) {
        assert_eq!(lab.run(5).losses().len(), 5);
    }
    train_batch_size(lab) {
        assert_eq!(lab.run(2).figure("/steps"), 4.0);
    }
    gradient_accumulate_step(lab) {
        let losses = lab.run_with(2, json!({"train_batch_size": 2})).losses();
        assert!(losses.len() == 2 && (losses[1] - USUAL.losses[1]).abs() < 1e-4);
    }
    num_processes(lab) {
        assert_eq!((lab.run(2).figure("/steps"), usual("/steps")), (1.0, 2.0));
    }
    sharding(lab) {
        let job = json!({"num_processes": 2, "model": lab.sandbox.sized_model(1, 256)});
        let [full, none] = ["full", "none"].map(|choice| lab.run_with(choice, job.clone()).figure("/state_bytes"));
        assert!(full < 0.55 * none, "{full} against {none}");
    }
    split_batches(lab) {
        assert_eq!(lab.run_with(true, json!({"num_processes": 2})).figure("/steps"), usual("/steps"));
        assert_mentions(&lab.refusal(true, json!({"num_processes": 3})), &["[train_batch_size]", "such as 6"]);
    }
    learning_rate(lab) {
        // Adam's first step moves each weight by the learning rate.
        let run = lab.run_with(0.003, json!({"max_steps": 1, "warmup_ratio": 0}));
        let largest = tensors(&run.adapter_path(), "lora_B").into_values().flatten().fold(0.0, f32::max);
        assert!((largest - 0.003).abs() < 1e-6);
    }
    lr_scheduler(lab) {
        assert_eq!(lab.run_with("linear", json!({"epochs": 2, "warmup_ratio": 0})).series("step", "lr"), [0.01, 0.0075, 0.005, 0.0025]);
    }
    warmup_ratio(lab) {
        assert_eq!(lab.run_with(0.75, json!({"epochs": 2})).series("step", "lr"), [0.0025, 0.005, 0.0075, 0.01]);
    }
    warmup_steps(lab) {
        assert_eq!(lab.run_with(3, json!({"epochs": 2})).series("step", "lr"), [0.0025, 0.005, 0.0075, 0.01]);
    }
    optimizer(lab) {
        assert_eq!(tensors(&lab.changes_the_course("sgd").checkpoint(2), "variance").len(), 0);
        let [exact, quantized] = ["adamw", "adamw-8bit"].map(|kind| lab.run_with(kind, json!({"lora_rank": 128})));
        assert_near_but_not_equal(quantized.figure("/eval/loss"), exact.figure("/eval/loss"));
        let size = |run: &Run| run.checkpoint(2).metadata().unwrap().len() as f64;
        assert!(size(&quantized) < 0.55 * size(&exact));
    }
    momentum(lab) {
        let [without, with] = [0.0, 0.9].map(|momentum| lab.run_with(momentum, json!({"optimizer": "sgd"})).figure("/eval/loss"));
        assert!(with < without);
    }
    weight_decay(lab) {
        let size = |decay| tensors(&lab.run(decay).adapter_path(), "lora_A").into_values().flatten().map(f32::abs).sum::<f32>();
        assert!(size(10.0) < 0.9 * size(0.0));
    }
    max_grad_norm(lab) {
        let one_plain_step = json!({"optimizer": "sgd", "learning_rate": 1, "warmup_ratio": 0, "max_steps": 1});
        let distance = |run: &Run| tensors(&run.adapter_path(), "lora_B").into_values().flatten().map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        let [clipped, free] = [0.25, -1.0].map(|limit| lab.run_with(limit, one_plain_step.clone()));
        assert!((distance(&clipped) - 0.25).abs() < 1e-4 && (distance(&free) - free.series("step", "grad_norm")[0]).abs() < 1e-3);
    }
    gradient_checkpointing(lab) {
        lab.sandbox.write_rows("long.jsonl", [json!({"text": "x".repeat(1000)})]);
        let deep = json!({"model": lab.sandbox.sized_model(32, 64), "data_path": "long.jsonl", "valid_path": null, "epochs": 2, "lora_dropout": 0.1});
        let [on, off] = ["on", "off"].map(|choice| lab.run_with(choice, deep.clone()));
        assert!(on.figure("/peak_memory_mib") + 50.0 < off.figure("/peak_memory_mib"));
        assert!(relative_difference(&tensors(&on.adapter_path(), ""), &tensors(&off.adapter_path(), "")) < 1e-4);
    }
    early_stopping_patience(lab) {
        lab.sandbox.write_rows("other.jsonl", [json!({"prompt": "0+0?", "response": "It is quite wrong"})]);
        let run = lab.run_with(2, json!({"valid_path": "other.jsonl", "epochs": 200, "eval_step": 3, "save_step": 1, "save_total_limit": 1}));
        let best = run.figure("/best_step");
        assert_eq!(run.figure("/steps"), best + 6.0);
        let lowest = run.events("eval").iter().map(|event| event["metrics"]["loss"].as_f64().unwrap()).fold(f64::MAX, f64::min);
        assert_eq!(run.figure("/eval/loss"), lowest);
        assert!(tensors(&run.adapter_path(), "").into_values().eq(tensors(&run.checkpoint(best as u64), "weights.").into_values()));
        assert_mentions(&lab.refusal(2, json!({"valid_path": null})), &["needs validation data"]);
    }

    device(lab) {
        assert_eq!(lab.run("CPU").summary()["device"], "cpu");
        assert_mentions(&lab.refusal("cuda:99", json!({})), &["cuda:99"]);
    }
    use_cpu(lab) {
        assert_eq!(lab.run_with(true, json!({"device": "auto"})).json("job.json")["device"], "cpu");
        assert_mentions(&lab.refusal(true, json!({"device": "cuda"})), &["use_cpu"]);
    }
    mixed_precision(lab) {
        let [full, bf16, fp16] = ["no", "bf16", "fp16"].map(|kind| lab.run_with(kind, json!({"quant_bits": 0, "init_scale": 256})));
        assert_near_but_not_equal(bf16.figure("/eval/loss"), full.figure("/eval/loss"));
        assert_near_but_not_equal(fp16.series("step", "grad_norm")[0], full.series("step", "grad_norm")[0]);
        assert!(bf16.events("step")[0]["loss_scale"].is_null());
        let auto = lab.run_with("auto", json!({"quant_bits": 0}));
        assert_eq!(auto.losses(), full.losses());
        assert_eq!([auto, full, bf16, fp16].map(|run| run.summary()["precision"].clone()), ["f32", "f32", "bf16", "fp16"]);
    }
    init_scale(lab) {
        assert_eq!(scales(&lab.run_with(8, fp16(json!({})))), [8.0; 4]);
    }
    growth_factor(lab) {
        assert_eq!(scales(&lab.run_with(3, fp16(json!({"growth_interval": 1})))), [12.0, 36.0, 108.0, 324.0]);
    }
    backoff_factor(lab) {
        let run = lab.run_with(1.0 / 1024.0, fp16(json!({"init_scale": 1_u64 << 42})));
        assert_eq!(scales(&run), [32, 22, 12, 12].map(|power| 2_f64.powi(power)));
        assert_eq!(run.figure("/skipped_steps"), 3.0);
    }
    growth_interval(lab) {
        assert_eq!(scales(&lab.run_with(2, fp16(json!({})))), [4.0, 8.0, 8.0, 16.0]);
    }

    ema(lab) {
        // The EMA decay is 1 − (1 + updates)^(−2/3).
        let [second, third, fourth] = [2_f32, 3.0, 4.0].map(|age| age.powf(-2.0 / 3.0));
        let kept = (1.0 - third) * (1.0 - fourth);
        let run = assert_result_is_mix(&lab, json!(true), json!({}), [(1.0 - second) * kept, second * kept, third * (1.0 - fourth), fourth]);
        let reloaded = lab.run_with(false, json!({"init_from": run.0}));
        assert_eq!(reloaded.figure("/eval_before/loss"), run.figure("/eval/loss"), "the average is what was evaluated");
    }
    ema_decay(lab) {
        assert_result_is_mix(&lab, json!(0.1), json!({}), [0.001, 0.009, 0.09, 0.9]);
    }
    ema_update_after_step(lab) {
        assert_result_is_mix(&lab, json!(2), json!({"ema_decay": 0.1}), [0.0, 0.0, 0.1, 0.9]);
    }
    ema_update_every(lab) {
        assert_result_is_mix(&lab, json!(2), json!({"ema_decay": 0.1}), [0.1, 0.0, 0.9, 0.0]);
    }
}
