//! Tests an image job's metrics and files, and the commands that use them.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const SHAPES: &str = "sample:shapes";

fn packed_bytes(run: &Run) -> Vec<u8> {
    std::fs::read(run.0.join("model/model.packed.safetensors")).unwrap()
}

#[track_caller]
fn assert_reloads_exactly(sandbox: &Sandbox, result: &str, run: &Run) {
    let metrics =
        succeeded(sandbox.nibble(&["eval", result, "--data-path", SHAPES]).output().unwrap());
    assert_eq!(
        (metrics["accuracy"].as_f64(), &metrics["targets"]),
        (Some(run.figure("/eval/accuracy")), &json!(200))
    );
    assert!(
        (metrics["loss"].as_f64().unwrap() / run.figure("/eval/loss") - 1.0).abs() < 1e-5,
        "{result}: {metrics}"
    );
}

#[test]
fn a_one_bit_model_learns_and_its_packed_file_alone_predicts_as_the_final_evaluation_did() {
    let sandbox = Sandbox::new();
    let job = json!({"quant_bits": 1, "max_train_rows": 400, "total_samples": 200, "epochs": 8, "enable_act_quant": true, "learning_rate": 3e-3});
    let run = sandbox.train("run", image_job(job));
    assert!(
        run.figure("/eval/accuracy") > 0.6 && run.figure("/samples_per_second") > 0.0,
        "{}",
        run.summary()
    );
    let first_channel =
        &tensors(&run.0.join("model/model.safetensors"), "conv2.weight")["conv2.weight"][..150];
    assert_eq!(first_channel.iter().map(|value| value.to_bits()).collect::<BTreeSet<_>>().len(), 2);

    succeeded(
        sandbox
            .nibble(&["export", "run", "--format", "packed", "--output", "alone.safetensors"])
            .output()
            .unwrap(),
    );
    assert_reloads_exactly(&sandbox, "alone.safetensors", &run);
    let printed = text(
        &sandbox
            .nibble(&["predict", "alone.safetensors", "--data-path", SHAPES])
            .output()
            .unwrap()
            .stdout,
    );
    let expected = run.json("predictions.json");
    let number = |label: &str| {
        expected["labels"].as_array().unwrap().iter().position(|known| known == label).unwrap()
    };
    let mut confusion = BTreeMap::new();
    for line in printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        if let ["valid", class, _] =
            line["file"].as_str().unwrap().split('/').collect::<Vec<_>>()[..]
        {
            *confusion
                .entry((number(class), number(line["label"].as_str().unwrap())))
                .or_insert(0) += 1;
        }
    }
    assert_eq!(
        confusion
            .into_iter()
            .map(|((truth, guess), count)| json!([truth, guess, count]))
            .collect::<Value>(),
        expected["confusion"]
    );
}

#[test]
fn a_one_bit_resnet20_is_fifteen_times_smaller_in_both_formats() {
    let sandbox = Sandbox::new();
    let run =
        sandbox.train("run", image_job(json!({"model": "resnet20", "quant_bits": 1, "epochs": 1})));
    let float = run.0.join("model/model.safetensors").metadata().unwrap().len();
    assert!(
        float / packed_bytes(&run).len() as u64 >= 15
            && run.figure("/float_bytes") / run.figure("/model_bytes") > 15.0
    );
    let onnx = succeeded(
        sandbox
            .nibble(&["export", "run", "--format", "onnx", "--output", "out/m.onnx"])
            .output()
            .unwrap(),
    );
    assert!(float / onnx["bytes"].as_u64().unwrap() >= 15, "{onnx}");
    assert_mentions(
        &text(&std::fs::read(sandbox.path("out/m.onnx")).unwrap()),
        &["triangle", "BitShift", "Resize"],
    );
}

#[test]
fn pretrained_models_train_in_each_way_and_carry_on_from_their_results() {
    let sandbox = Sandbox::new();
    for (name, family, method, bits) in [
        ("float", "resnet-basic", None, 0),
        ("searched", "resnet-bottleneck", Some("slb"), 4),
        ("searched-vit", "vit", Some("slb"), 4),
        ("adapted", "vit", Some("bnb"), 4),
    ] {
        let job = image_job(
            json!({"model": fixture(family), "quant_method": method, "quant_bits": bits, "total_samples": 200, "epochs": 1}),
        );
        let run = sandbox.train(name, job.clone());
        assert_ne!(run.figure("/eval/loss"), run.figure("/eval_before/loss"));
        assert_eq!(run.json("model/config.json")["id2label"]["3"], "triangle");
        assert_reloads_exactly(&sandbox, name, &run);
        let next = sandbox.train(&format!("{name}-next"), merged(job, &json!({"init_from": name})));
        // SLB computes new scales when it quantizes a second time, so its loss moves a little.
        let tolerance = if method == Some("slb") { 0.02 } else { 1e-6 };
        assert!(
            (next.figure("/eval_before/loss") / run.figure("/eval/loss") - 1.0).abs() < tolerance,
            "{name}"
        );
    }
    assert_eq!(
        Run(sandbox.path("adapted")).json("model/adapter_config.json")["modules_to_save"],
        json!(["classifier"])
    );
    for (name, format) in [("float", "packed"), ("adapted", "packed"), ("searched", "merged")] {
        let output = format!("{name}-{format}");
        sandbox.export(name, format, &output, &[]);
        assert_reloads_exactly(&sandbox, &output, &Run(sandbox.path(name)));
    }
    let trained = Run(sandbox.path("adapted")).figure("/eval/loss");
    sandbox.export("adapted", "merged", "merged", &[]);
    let merged =
        succeeded(sandbox.nibble(&["eval", "merged", "--data-path", SHAPES]).output().unwrap());
    assert!((merged["loss"].as_f64().unwrap() - trained).abs() < 0.01, "{merged} {trained}");
    assert!(
        (sandbox.export("adapted", "bnb", "bnb", &[])["check"]["loss"].as_f64().unwrap() / trained
            - 1.0)
            .abs()
            < 0.2
    );
    let export = |run: &str| {
        refused(
            sandbox.nibble(&["export", run, "--format", "gguf", "--output", "x"]).output().unwrap(),
        )
    };
    assert_mentions(&export("float"), &["not a language model", "onnx"]);
    assert_mentions(&export("data.jsonl"), &["not a packed model"]);
}

#[test]
fn stops_and_kills_change_no_byte_of_a_search() {
    let sandbox = Sandbox::new();
    let job = image_job(json!({
        "epochs": 60, "train_batch_size": 4, "gradient_accumulate_step": 4, "enable_act_quant": true, "act_quant_delay": 30,
        "enable_bn_calibration": true, "ema": true, "ema_update_after_step": 3, "eval_step": 7, "save_step": 5, "t_end_time": 0.5,
    }));
    let straight = sandbox.train("straight", job.clone());
    for (attempt, ending) in [Signal::TERM, Signal::KILL].into_iter().cycle().take(6).enumerate() {
        let (_running, run) = sandbox.start_training("run", job.clone(), 0);
        wait_for("the trainer", || (run.events("started").len() > attempt).then_some(()));
        run.wait_for_step(run.events("step").len() + 8);
        signal(run.trainer_pid(), ending);
        wait_for("its end", || (!nibble::protocol::RunFolder::new(&run.0).is_live()).then_some(()));
    }
    let run = sandbox.train("run", merged(job, &json!({"num_workers": 2})));
    assert!(run.events("resumed").len() >= 3 && packed_bytes(&run) == packed_bytes(&straight));
    assert_eq!((run.losses(), run.events("eval")), (straight.losses(), straight.events("eval")));
}

#[test]
fn the_server_exports_a_finished_job_and_shows_its_classes_as_text() {
    let sandbox = Sandbox::new();
    let class = "<b onclick=x>\"";
    for (channel, variant) in
        (0..2).flat_map(|channel| (0..4).map(move |variant| (channel, variant)))
    {
        sandbox.write(&format!("data/{class}{channel}/{variant}.png"), png(channel, variant));
    }
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(image_job(
        json!({"data_path": sandbox.path("data"), "valid_ratio": 0.5, "num_samples": 2}),
    )));
    server.wait_until(id, "succeeded");
    let page = server.get("/jobs/1").text();
    assert!(
        page.contains("b onclick")
            && !page.contains("<b onclick")
            && page.matches("/files/samples/").count() == 2
    );

    let export = server.post("/api/v1/jobs/1/exports", &json!({"format": "onnx"}));
    assert_eq!(
        (export.status, json!(server.get(export.header("location")).body.len())),
        (201, export.json()["bytes"].clone())
    );
    assert_eq!(
        server.post("/api/v1/jobs/1/exports", &json!({"format": "zip"})).json()["errors"][0]["field"],
        "format"
    );
}

#[test]
fn a_strided_shortcut_with_four_channels_trains_without_corrupting_the_heap() {
    let mut sandbox = Sandbox::new();
    // glibc then aborts as soon as it frees a block whose end was overwritten.
    let checks = [("LD_PRELOAD", "libc_malloc_debug.so.0"), ("MALLOC_CHECK_", "3")];
    sandbox.variables.extend(checks.map(|(name, value)| (name, value.to_owned())));
    let changes =
        json!({"model": fixture("resnet-basic"), "image_size": 32, "train_batch_size": 2});
    let run = sandbox.train("run", image_job(merged(changes, &json!({"epochs": 1}))));
    assert_eq!((run.events("started").len(), run.losses().len()), (1, 16));
}
