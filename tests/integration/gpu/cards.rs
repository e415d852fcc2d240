//! Tests what depends on the GPU: the precision, the estimate, and device selection.

use serde_json::{Value, json};

use super::{assert_near, assert_ran_cleanly, gpu_job};
use crate::support::*;

fn estimate(server: &Server, job: &Value) -> Value {
    server.post("/api/v1/jobs/check", job).json()["estimate"].clone()
}

/// Returns job overrides for one step whose activations take more memory than the model.
fn job_of_long_rows(sandbox: &Sandbox, changes: Value) -> Value {
    // Rows that began alike would be computed once.
    let rows = (0..8).map(|row| json!({"text": row.to_string().repeat(255)}));
    let rows = sandbox.write_rows("long.jsonl", rows);
    let job = json!({
        "model": sandbox.grouped_query_model(16, 128, 2), "device": "auto", "data_path": rows, "train_batch_size": 8,
        "target_modules": "q_proj",
    });
    merged(job, &changes)
}

#[test]
fn each_generation_gets_its_precision_and_stays_within_its_estimate() {
    for (card, setting, precision) in [
        ("t4", "auto", "fp16"),
        ("t4", "bf16", "bf16"),
        ("a100", "auto", "bf16"),
        ("rtx5090", "auto", "bf16"),
    ] {
        let sandbox = simulated_gpu(card, 1);
        let server = Server::start(&sandbox);
        let job = sandbox.job(job_of_long_rows(&sandbox, json!({"mixed_precision": setting})));
        let estimated = estimate(&server, &job)["peak_memory_mib"].as_f64().unwrap();
        let id = server.submit(&job);
        server.wait_until(id, "succeeded");
        let run = server.run(id);
        assert_ran_cleanly(&run, precision);
        assert_eq!(run.events("step")[0]["loss_scale"].is_number(), precision == "fp16");
        let measured = run.figure("/peak_memory_mib");
        println!("{card}, {setting}: {measured} MiB measured, {estimated} estimated");
        assert!(
            measured <= estimated && estimated < 1.15 * measured,
            "{card}, {setting}: {measured} of {estimated}"
        );
    }
}

#[test]
fn a_convolutional_network_stays_within_its_estimate_in_half_precision() {
    let sandbox = simulated_gpu("a100", 1);
    let server = Server::start(&sandbox);
    let job = image_job(json!({
        "model": "resnet20", "quant_method": null, "quant_bits": 0, "device": "auto",
        "image_size": 32, "train_batch_size": 32, "max_steps": 2, "total_samples": 2,
    }));
    let estimated =
        estimate(&server, &sandbox.job(job.clone()))["peak_memory_mib"].as_f64().unwrap();
    let run = sandbox.train("run", job);
    assert_ran_cleanly(&run, "bf16");
    let measured = run.figure("/peak_memory_mib");
    println!("resnet20: {measured} MiB measured, {estimated} estimated");
    assert!(measured <= estimated && estimated < 1.15 * measured, "{measured} of {estimated}");
}

#[test]
fn an_explicit_float32_compute_dtype_keeps_the_whole_job_in_float32() {
    let sandbox = simulated_gpu("h100", 1);
    let run = sandbox.train(
        "run",
        gpu_job(&sandbox, json!({"bnb_4bit_compute_dtype": "float32", "eval_step": 100})),
    );
    assert_ran_cleanly(&run, "f32");
    let step = Trace::of(&run).between_steps(1, 2);
    let products =
        Vec::from_iter(step.events(0, "operator").into_iter().filter(|name| name.contains("mm")));
    assert!(
        !products.is_empty() && products.iter().all(|name| name.ends_with(" Float")),
        "{products:?}"
    );
}

/// The simulator refuses keys of stride 0 under a mask, as the real kernel misreads them.
#[test]
fn one_kv_head_with_a_sliding_window_attends_correctly_without_flash_attention() {
    let sandbox = simulated_gpu("t4", 1);
    let job = gpu_job(&sandbox, json!({}));
    let config = merged(
        read_json(sandbox.path("sized/config.json")),
        &json!({"model_type": "mistral", "sliding_window": 8}),
    );
    sandbox.write("sized/config.json", config.to_string());
    let gpu = sandbox.train("gpu", job.clone());
    let cpu = sandbox.train("cpu", merged(job, &json!({"device": "cpu"})));
    assert!(
        Trace::of(&gpu)
            .events(0, "operator")
            .contains(&"_scaled_dot_product_efficient_attention Half")
    );
    assert_near(gpu.figure("/eval/loss"), cpu.figure("/eval/loss"), "the loss");
}

#[test]
fn auto_takes_the_first_free_card_and_leaves_the_others_untouched() {
    let mut sandbox = simulated_gpu("h100", 3);
    sandbox.set("SIMULATED_GPU_USED_MIB", "30000,0,0");
    let job = gpu_job(&sandbox, json!({}));
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(job.clone()));
    server.wait_until(id, "succeeded");
    for run in [server.run(id), sandbox.train("run", job)] {
        assert_eq!(run.summary()["device"], "cuda:1 (Simulated H100)");
        assert_eq!([0, 1, 2].map(|card| Trace::of(&run).events(card, "context").len()), [0, 1, 0]);
    }
}

#[test]
fn a_job_is_planned_for_the_memory_that_other_programs_leave() {
    const FREE_MIB: u64 = 85;
    let mut sandbox = simulated_gpu("a100", 1);
    let job = sandbox.job(job_of_long_rows(&sandbox, json!({})));
    let on_empty_card = estimate(&Server::start(&sandbox), &job);
    assert!(on_empty_card["peak_memory_mib"].as_u64().unwrap() > FREE_MIB);

    sandbox.set(
        "SIMULATED_GPU_USED_MIB",
        on_empty_card["device_memory_mib"].as_u64().unwrap() - FREE_MIB,
    );
    let on_shared_card = estimate(&Server::start(&sandbox), &job);
    assert_eq!(on_shared_card["device_memory_mib"], FREE_MIB);
    assert_eq!(on_shared_card["fits"], true);
    assert!(
        sandbox.train("run", job).figure("/peak_memory_mib")
            <= on_shared_card["peak_memory_mib"].as_f64().unwrap()
    );
}

#[test]
fn a_card_that_libtorch_has_no_kernels_for_is_refused_with_the_remedy() {
    let mut sandbox = simulated_gpu("v100", 1);
    let job = gpu_job(&sandbox, json!({}));
    assert_mentions(
        &sandbox.refusal("run", job.clone()),
        &["Simulated V100", "capability is 7.0", "scripts/build"],
    );
    sandbox.set("LANG", "zh_CN.UTF-8");
    assert_mentions(&sandbox.refusal("run", job), &["计算能力 7.0"]);
}
