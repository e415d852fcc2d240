//! Tests `qat`, `slb`, `gptq` and the calibrated exports, which ship low-bit language models.

use rustix::process::Signal;
use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::*;

/// Returns a job that validates on its training rows.
fn job(sandbox: &Sandbox, changes: Value) -> Value {
    merged(json!({"valid_path": sandbox.path("data.jsonl"), "epochs": 3}), &changes)
}

fn qat(sandbox: &Sandbox, changes: Value) -> Value {
    job(sandbox, merged(json!({"quant_method": "qat"}), &changes))
}

/// Returns a job whose rate is high enough to change codes within a few steps.
fn slb(sandbox: &Sandbox, changes: Value) -> Value {
    let search = json!({"quant_method": "slb", "qat_epochs": 8, "qat_learning_rate": 0.03});
    job(sandbox, merged(search, &changes))
}

fn weights_of(folder: &std::path::Path) -> Vec<u8> {
    std::fs::read(folder.join("model.safetensors")).unwrap()
}

fn checked(export: &Value, figure: &str) -> f64 {
    export["check"][figure].as_f64().unwrap_or_else(|| panic!("{export}"))
}

#[test]
fn a_qat_run_ships_the_blocks_that_it_trained_in_every_gguf_type() {
    let sandbox = Sandbox::new();
    let model = sandbox.sized_model(1, 256);
    let types = [
        (8, "q8_0"),
        (8, "q6_k"),
        (8, "q5_k_m"),
        (4, "q4_k_m"),
        (4, "iq4_nl"),
        (4, "q4_0"),
        (3, "q3_k_m"),
        (2, "q2_k"),
    ];
    for (bits, name) in types {
        let changes =
            json!({"model": model, "quant_bits": bits, "quant_gguf_type": name, "epochs": 1});
        let run = sandbox.train(name, qat(&sandbox, changes));
        assert_eq!(run.warnings(), "[]", "{name}");
        let export = sandbox.export(name, "gguf", &format!("{name}-out"), &[]);
        assert_eq!(export["gguf_type"], "trained");
        assert!((checked(&export, "loss") - run.figure("/eval/loss")).abs() < 1e-5, "{export}");
        let file = std::fs::read(sandbox.path(&format!("{name}-out/model-{name}.gguf"))).unwrap();
        assert!((file.len() as f64 / run.figure("/model_bytes") - 1.0).abs() < 0.04, "{name}");

        let stored = weights_of(&run.0.join("model"));
        let stored = SafeTensors::deserialize(&stored).unwrap();
        for module in ["model.embed_tokens", "model.layers.0.mlp.down_proj"] {
            let blocks = stored.tensor(&format!("{module}.weight")).unwrap().data();
            assert!(file.windows(blocks.len()).any(|window| window == blocks), "{name} {module}");
        }
    }
}

#[test]
fn a_qat_run_for_vllm_is_a_compressed_tensors_checkpoint_that_can_be_tuned_again() {
    let sandbox = Sandbox::new();
    let changes = json!({"quant_bits": 3, "quant_format": "compressed-tensors", "quant_skip_modules": "k_proj"});
    let run = sandbox.train("run", qat(&sandbox, changes));
    assert!(run.figure("/eval/loss") < run.figure("/eval_before/loss") - 0.1);
    assert_eq!(run.series("step", "step"), Vec::from_iter((1..=8).map(f64::from)));
    assert!(!run.0.join("checkpoints/calibration").exists());
    let export = sandbox.export("run", "compressed-tensors", "out", &[]);
    assert!(weights_of(&sandbox.path("out")) == weights_of(&run.0.join("model")));
    assert!((checked(&export, "loss") - run.figure("/eval/loss")).abs() < 1e-5);

    let config = &Run(sandbox.path("out")).json("config.json")["quantization_config"];
    let scheme = &config["config_groups"]["group_0"]["weights"];
    assert_eq!((&scheme["num_bits"], &scheme["group_size"]), (&json!(3), &json!(64)));
    let in_float =
        ["model.layers.0.self_attn.k_proj", "model.layers.1.self_attn.k_proj", "lm_head"];
    assert_eq!(config["ignore"], json!(in_float));

    let again = sandbox
        .train("again", job(&sandbox, json!({"model": sandbox.path("out"), "quant_bits": 0})));
    assert!((again.figure("/eval_before/loss") - run.figure("/eval/loss")).abs() < 1e-5);
    let params = again.json("job.json");
    assert_eq!((&params["quant_method"], &params["quant_bits"]), (&json!("gptq"), &json!(3)));
}

#[test]
fn slb_ships_a_language_model_at_each_width_in_both_formats() {
    let sandbox = Sandbox::new();
    let model = sandbox.sized_model(1, 256);
    for format in ["gguf", "compressed-tensors"] {
        let sizes = [1, 2, 4].map(|bits| {
            let name = format!("{format}-{bits}");
            let changes = json!({
                "model": model, "quant_bits": bits, "quant_format": format, "epochs": 1, "qat_epochs": 3,
            });
            let run = sandbox.train(&name, slb(&sandbox, changes));
            assert_eq!(run.warnings(), "[]", "{name}");
            let export = sandbox.export(&name, format, &format!("{name}-out"), &[]);
            assert!((checked(&export, "loss") - run.figure("/eval/loss")).abs() < 1e-5, "{export}");
            assert_eq!(export["calibration_rows"], Value::Null, "{export}");
            run.figure("/model_bytes")
        });
        assert!(sizes[0] < sizes[1] && sizes[1] < sizes[2], "{sizes:?}");
    }
    let on_one_bit = json!({"model": sandbox.path("compressed-tensors-1-out"), "quant_bits": 0});
    assert_mentions(&sandbox.refusal("lora", on_one_bit), &["1-bit", "merged"]);
}

#[test]
fn slb_finds_better_codes_than_those_that_calibration_left() {
    let sandbox = Sandbox::new();
    let train = |name: &str, changes: Value| {
        let shared = json!({
            "quant_bits": 1, "quant_format": "compressed-tensors", "epochs": 1, "generate_rows": false,
        });
        sandbox.train(name, slb(&sandbox, merged(shared, &changes)))
    };
    let searched = train("searched", json!({}));
    let fixed = train("fixed", json!({"t_start_time": 0, "t_end_time": 0}));
    let codes = |run: &Run| {
        let stored = weights_of(&run.0.join("model"));
        let name = "model.layers.0.mlp.down_proj.weight_packed";
        SafeTensors::deserialize(&stored).unwrap().tensor(name).unwrap().data().to_vec()
    };
    assert!(codes(&searched) != codes(&fixed));
    assert!(searched.figure("/eval/loss") < fixed.figure("/eval/loss"));
    let temperatures = |run: &Run| {
        Vec::from_iter(run.events("step").iter().filter_map(|step| step["temperature"].as_f64()))
    };
    assert!(temperatures(&fixed).is_empty());
    assert!(temperatures(&searched).is_sorted() && temperatures(&searched).len() == 15);

    let server = Server::start(&sandbox);
    let for_images = json!({"quant_bits": 2, "slb_recipe": "classic", "has_trained_epoch": 9});
    let check = server.post("/api/v1/jobs/check", &sandbox.job(slb(&sandbox, for_images))).json();
    let words = ["slb_recipe has no effect", "has_trained_epoch has no effect"];
    assert_mentions(&check["warnings"].to_string(), &words);
    assert_eq!(check["estimate"]["steps"], 6 + 16);
}

#[test]
fn a_head_is_rounded_for_the_states_that_it_reads() {
    let sandbox = Sandbox::new();
    let [few, all] = [1, 10_000].map(|tokens| {
        let name = format!("run-{tokens}");
        let changes = json!({"calibration_tokens": tokens, "tune_first": false, "quant_bits": 8});
        let stored = weights_of(&sandbox.train(&name, qat(&sandbox, changes)).0.join("model"));
        let stored = SafeTensors::deserialize(&stored).unwrap();
        stored.tensor("model.embed_tokens.weight").unwrap().data().to_vec()
    });
    assert!(few != all);
}

#[test]
fn an_earlier_run_is_compressed_without_tuning_it_again() {
    let sandbox = Sandbox::new();
    let earlier = sandbox.train("earlier", job(&sandbox, json!({"quant_bits": 0})));
    let run =
        sandbox.train("run", qat(&sandbox, json!({"init_from": "earlier", "tune_first": false})));
    assert_eq!(run.figure("/steps"), 2.0);
    for figure in ["/eval_before/loss", "/eval/loss"] {
        assert!((run.figure(figure) / earlier.figure("/eval/loss") - 1.0).abs() < 0.02, "{figure}");
    }
    assert!((0.0..0.05).contains(&run.figure("/eval/kl")));
    assert_eq!(sandbox.loss_of("run", "data.jsonl"), run.figure("/eval/loss"));

    let again = qat(&sandbox, json!({"init_from": "run", "tune_first": false, "quant_bits": 8}));
    assert_eq!(sandbox.train("again", again).figure("/eval_before/loss"), run.figure("/eval/loss"));
    assert_mentions(&sandbox.refusal("lora", json!({"init_from": "run"})), &["qat", "merged"]);
}

#[test]
fn a_float32_result_is_compressed_to_the_size_that_was_announced() {
    let sandbox = Sandbox::new();
    let model = sandbox.sized_model(1, 256);
    sandbox.train("full", json!({"model": model, "quant_bits": 0, "tuner": "full"}));
    let changes = json!({"init_from": "full", "quant_format": "compressed-tensors", "epochs": 1});
    let run = sandbox.train("run", qat(&sandbox, changes));
    let export = sandbox.export("run", "compressed-tensors", "out", &[]);
    let ratio = export["bytes"].as_f64().unwrap() / run.figure("/model_bytes");
    assert!((ratio - 1.0).abs() < 0.04, "{ratio}");
}

#[test]
fn epochs_go_on_counting_when_the_scales_train_on_fewer_rows() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", qat(&sandbox, json!({"epochs": 1, "qat_tokens": 1})));
    assert_eq!(run.series("step", "epoch"), [0.5, 1.0, 2.0]);
}

#[test]
fn a_qat_run_that_is_killed_in_each_stage_ends_with_the_same_bytes() {
    assert_resumes_exactly(qat);
}

#[test]
fn an_slb_run_that_is_killed_in_each_stage_ends_with_the_same_bytes() {
    assert_resumes_exactly(slb);
}

fn assert_resumes_exactly(job_of_method: fn(&Sandbox, Value) -> Value) {
    let sandbox = Sandbox::new();
    let changes = json!({
        "model": sandbox.sized_model(6, 128), "quant_bits": 2, "quant_format": "compressed-tensors",
        "epochs": 10, "qat_epochs": 10, "save_step": 3, "eval_step": 7, "shuffle": true,
    });
    let job = job_of_method(&sandbox, changes);
    let straight = sandbox.train("straight", job.clone());
    let shards = || {
        let files = walkdir::WalkDir::new(sandbox.path("run/checkpoints")).into_iter().flatten();
        files.filter(|file| file.file_name().to_string_lossy().starts_with("shard-")).count()
    };
    for (steps, shards_written) in [(5, 0), (20, 3), (25, 0)] {
        let (_running, run) = sandbox.start_training("run", job.clone(), steps);
        wait_for("the shards", || (shards() >= shards_written).then_some(()));
        signal(run.trainer_pid(), Signal::KILL);
    }
    let run = sandbox.train("run", job);
    assert_eq!(run.events("started").len(), 4);
    assert!(weights_of(&run.0.join("model")) == weights_of(&straight.0.join("model")));
    assert_eq!(run.series("step", "step"), straight.series("step", "step"));
    assert_eq!((run.losses(), run.events("eval")), (straight.losses(), straight.events("eval")));
    for figure in ["/tokens", "/eval_before/loss", "/eval/loss"] {
        assert_eq!(run.figure(figure), straight.figure(figure), "{figure}");
    }
}

#[test]
fn two_ranks_calibrate_and_train_as_one_process_does() {
    let mut sandbox = Sandbox::new();
    // A server with accounts keeps its trainers out of the system's temporary folder.
    let allowed = json!({"open": [sandbox.path(""), tiny_model()], "closed": []});
    sandbox.variables.push(("NIBBLE_FENCE", allowed.to_string()));
    for method in ["qat", "slb", "gptq"] {
        let [one, two] = [(1, 2), (2, 1)].map(|(processes, accumulation)| {
            let changes = json!({
                "quant_method": method, "epochs": 1, "train_batch_size": 2,
                "num_processes": processes, "gradient_accumulate_step": accumulation,
            });
            sandbox.train(&format!("{method}{processes}"), job(&sandbox, changes))
        });
        assert_eq!(one.losses().len(), two.losses().len());
        assert!((one.figure("/eval/loss") - two.figure("/eval/loss")).abs() < 1e-3, "{method}");
    }
}

#[test]
fn gptq_keeps_its_calibrated_base_with_the_adapter() {
    let sandbox = Sandbox::new();
    let base = sandbox.copied_model("base", "llama");
    let changes = json!({"model": base, "quant_method": "gptq", "quant_bits": 3});
    let run = sandbox.train("run", job(&sandbox, changes));
    let loss = run.figure("/eval/loss");
    assert!(loss < run.figure("/eval_before/loss") - 0.1);
    let best = sandbox.export("run", "compressed-tensors", "best", &[]);
    assert_eq!((&best["bits"], &best["merge_into"]), (&json!(3), &json!("best")));
    sandbox.export("run", "merged", "original", &["--merge-into", "original"]);
    assert!((sandbox.loss_of("original", "data.jsonl") - loss).abs() > 1e-3);

    std::fs::remove_dir_all(base).unwrap();
    for format in ["adapter", "packed", "merged"] {
        let export = sandbox.export("run", format, format, &[]);
        assert!((checked(&export, "loss") - loss).abs() < 0.01, "{export}");
        assert!((sandbox.loss_of(format, "data.jsonl") - loss).abs() < 0.01, "{format}");
    }
}

#[test]
fn calibration_makes_an_export_better_and_its_loss_is_shown_beside_the_runs_and_the_bases() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", job(&sandbox, json!({"quant_bits": 0})));
    let export = sandbox.export("run", "compressed-tensors", "out", &["--bits", "2"]);
    assert_eq!(checked(&export, "run_loss"), run.figure("/eval/loss"));
    assert!((checked(&export, "base_loss") - run.figure("/eval_before/loss")).abs() < 1e-5);
    assert!((checked(&export, "loss") - sandbox.loss_of("out", "data.jsonl")).abs() < 1e-5);
    let card = std::fs::read_to_string(sandbox.path("out/README.md")).unwrap();
    let shown = format!("{:.4}", checked(&export, "loss"));
    assert_mentions(&card, &["calibrated on 8", &shown, "float base model"]);

    std::fs::rename(sandbox.path("data.jsonl"), sandbox.path("moved.jsonl")).unwrap();
    let arguments =
        ["export", "run", "--format", "compressed-tensors", "--bits", "2", "--output", "plain"];
    let output = sandbox.nibble(&arguments).output().unwrap();
    assert_mentions(&text(&output.stderr), &["without calibration", "not measured"]);
    assert_eq!(succeeded(output)["check"], Value::Null);
    assert!(checked(&export, "loss") < sandbox.loss_of("plain", "moved.jsonl"));
}

#[test]
fn an_export_that_is_worse_than_the_base_says_so() {
    let sandbox = Sandbox::new();
    sandbox.train("better", job(&sandbox, json!({"quant_bits": 0, "tuner": "full", "epochs": 10})));
    let idle = json!({"init_from": "better", "quant_method": "hqq", "quant_bits": 1, "learning_rate": 1e-9});
    sandbox.train("run", job(&sandbox, idle));
    for (base, is_worse) in [("dequantized", true), ("best", false)] {
        let arguments =
            ["export", "run", "--format", "merged", "--output", base, "--merge-into", base];
        let output = sandbox.nibble(&arguments).output().unwrap();
        let (warnings, export) = (text(&output.stderr), succeeded(output));
        assert_eq!(export["merged_into"], if is_worse { "dequantized" } else { "original" });
        let card = std::fs::read_to_string(sandbox.path(base).join("README.md")).unwrap();
        if is_worse {
            assert_mentions(&warnings, &["worse than the unquantized base model"]);
            assert_mentions(&card, &["worse than its base"]);
        } else {
            assert!(checked(&export, "loss") < checked(&export, "run_loss"));
        }
    }
}

#[test]
fn each_family_is_read_back_from_gguf_with_the_loss_of_its_run() {
    let sandbox = Sandbox::new();
    for family in ["gpt2", "llama3", "qwen2", "qwen3", "phi3"] {
        let model = sandbox.copied_model(&format!("{family}-base"), family);
        let run = sandbox
            .train(family, job(&sandbox, json!({"model": model, "quant_bits": 0, "epochs": 1})));
        for (gguf_type, tolerance) in [("f16", 0.002), ("q6_k", 0.02)] {
            let output = format!("{family}-{gguf_type}");
            let export = sandbox.export(family, "gguf", &output, &["--gguf-type", gguf_type]);
            let ratio = checked(&export, "loss") / run.figure("/eval/loss");
            assert!((ratio - 1.0).abs() < tolerance, "{output}: {ratio}");
        }
    }
}

#[test]
fn what_cannot_be_shipped_is_refused_or_warned_of_before_the_job_starts() {
    let sandbox = Sandbox::new();
    let model = |family: &str| sandbox.copied_model(family, family);
    let for_vllm = |changes| merged(json!({"quant_format": "compressed-tensors"}), &changes);
    for (changes, words) in [
        (json!({"quant_gguf_type": "q2_k"}), "quant_bits to 2"),
        (json!({"task": "llm-dpo"}), "llm-sft, llm-pretrain"),
        (json!({"quant_skip_modules": "model.layers"}), "No layer"),
        (for_vllm(json!({"model": model("gpt2")})), "Conv1D"),
        (for_vllm(json!({"quant_group_size": 128})), "quant_group_size to 64"),
        (for_vllm(json!({"model": model("qwen2")})), "layers with 72 inputs"),
    ] {
        assert_mentions(&sandbox.refusal("refused", qat(&sandbox, changes)), &[words]);
    }
    let server = Server::start(&sandbox);
    let check = server.post("/api/v1/jobs/check", &sandbox.job(qat(&sandbox, json!({})))).json();
    assert_mentions(&check["warnings"].to_string(), &["14 matrices", "nearest type"]);
    let run = sandbox.train("run", qat(&sandbox, json!({})));
    assert_eq!(check["estimate"]["file_bytes"], run.summary()["model_bytes"]);
    assert_eq!(check["estimate"]["steps"], run.summary()["steps"]);

    sandbox.train("lora", json!({}));
    let splits_words = json!({"pre_tokenizer": {"type": "Whitespace"}});
    let odd = sandbox.edited_model("odd", "tokenizer.json", splits_words);
    for (changes, words) in [
        (json!({"model": odd}), "cannot be exported as GGUF"),
        (json!({"init_from": sandbox.path("lora")}), "with bnb to 4 bits"),
        (json!({"tune_first": false}), "learning_rate has no effect"),
    ] {
        let check = server.post("/api/v1/jobs/check", &sandbox.job(qat(&sandbox, changes))).json();
        assert_mentions(&check["warnings"].to_string(), &[words]);
    }
    for (flags, words) in [
        (["gguf", "--gguf-type", "trained"], "Choose a specific type"),
        (["gguf", "--gguf-type", "q1_0"], "q3_k_m, q2_k"),
        (["compressed-tensors", "--bits", "5"], "2, 3, 4, 8"),
        (["gguf", "--bits", "4"], "compressed-tensors"),
    ] {
        let mut command = sandbox.nibble(&["export", "lora", "--output", "out", "--format"]);
        assert_mentions(&refused(command.args(flags).output().unwrap()), &[words]);
    }
}
