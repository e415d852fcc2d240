//! Tests the import of LLaMA-Factory's and ms-swift's jobs.

use std::process::Output;

use serde_json::{Value, json};

use crate::support::*;

const LLAMA_FACTORY: &str = "model_name_or_path: org/base\nstage: sft\ndo_train: true\n";

fn dataset_info() -> String {
    json!({
        "sums": {"file_name": "sums.jsonl", "columns": {"prompt": "ask me", "response": "said"}},
        "chats": {"file_name": "chats.json", "formatting": "sharegpt", "num_samples": 90},
        "quiz": {"hf_hub_url": "org/quiz", "ms_hub_url": "other/quiz", "subset": "zh", "split": "dev"},
        "pairs": {
            "ms_hub_url": "org/pairs", "ranking": true,
            "columns": {"prompt": "q", "chosen": "good", "rejected": "bad"},
        },
        "clips": {"file_name": "c.json", "columns": {"prompt": "q", "query": "more", "videos": "v"}},
    })
    .to_string()
}

fn import(sandbox: &Sandbox, arguments: &[&str]) -> Output {
    sandbox.nibble(&["import"]).args(arguments).output().unwrap()
}

fn import_text(sandbox: &Sandbox, name: &str, content: &str) -> Output {
    sandbox.write(name, content);
    import(sandbox, &[name])
}

/// Imports a command whose words are separated by spaces.
fn import_words(sandbox: &Sandbox, command: &str) -> Output {
    sandbox.nibble(&["import", "--"]).args(command.split_whitespace()).output().unwrap()
}

/// Asserts the values of some parameters. Null stands for one that is left at Nibble's default.
#[track_caller]
fn assert_params(imported: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        let found = &imported["params"][name];
        let is_same = found == value || (found.is_number() && found.as_f64() == value.as_f64());
        assert!(is_same, "{name} is not {value} in {imported:#}");
    }
}

fn notes(imported: &Value) -> String {
    let notes = imported["notes"].as_array().unwrap();
    Vec::from_iter(notes.iter().map(|note| note.as_str().unwrap())).join("\n")
}

#[test]
fn a_llama_factory_file_takes_that_tools_defaults_and_datasets() {
    let sandbox = Sandbox::new();
    sandbox.write("data/dataset_info.json", dataset_info());
    let file = format!(
        "{LLAMA_FACTORY}dataset: sums, chats\neval_dataset: quiz\nmax_samples: 50\nlora_rank: 4\n\
         lora_target: q_proj,v_proj\nquantization_bit: 4\ndouble_quantization: false\nbf16: true\n\
         num_train_epochs: 1.5\neval_strategy: steps\nlogging_steps: 7\nrun_name: 1.10\n\
         plot_loss: true\ndeepspeed: z3.json\nhf_hub_token: hf_secret\nresume_from_checkpoint: null\n"
    );
    let imported = succeeded(import_text(&sandbox, "job.yaml", &file));
    let expected = json!({
        "task": "llm-sft", "model": "org/base", "name": "1.10", "hub": null,
        "data_path": [
            "data/sums.jsonl#max_rows=50&prompt_text_column=ask+me&text_column=said",
            "data/chats.json#50",
        ],
        "valid_path": "org/quiz#valid_split=zh:dev&max_rows=50",
        "lora_rank": 4, "lora_alpha": 8, "target_modules": "q_proj,v_proj",
        "quant_bits": 4, "bnb_4bit_use_double_quant": false, "mixed_precision": "bf16",
        "epochs": 1.5, "learning_rate": 5e-5, "lr_scheduler": "linear", "warmup_ratio": 0,
        "max_length": 2048, "valid_ratio": 0, "log_step": 7, "eval_step": 7,
    });
    assert_params(&imported, expected);
    assert_mentions(
        &notes(&imported),
        &["plot_loss", "deepspeed", "hf_hub_token", "num_processes"],
    );
    assert!(!imported.to_string().contains("hf_secret"));

    // What was printed is a job file of Nibble's own, for the same job.
    let again = succeeded(import_text(&sandbox, "printed.json", &imported.to_string()));
    assert_eq!(again, json!({"params": imported["params"], "notes": []}));
}

#[test]
fn deepspeed_and_fsdp_become_sharding_where_there_are_several_processes() {
    let sandbox = Sandbox::new();
    for (processes, flag, sharding) in [
        (2, "--deepspeed zero3", json!("full")),
        (4, "--fsdp fsdp2", json!("full")),
        (2, "--deepspeed zero0", Value::Null),
        (1, "--deepspeed zero3", Value::Null),
    ] {
        let command = format!(
            "NPROC_PER_NODE={processes} swift sft --model org/base --dataset org/rows {flag}"
        );
        let imported = succeeded(import_text(&sandbox, "job.sh", &command));
        assert_eq!(imported["params"]["sharding"], sharding, "{command}");
        assert_mentions(&notes(&imported), &["sharding"]);
    }
}

#[test]
fn a_llama_factory_command_overrides_its_file() {
    let sandbox = Sandbox::new();
    sandbox.write("lists/all.json", dataset_info());
    let file = "model_name_or_path: org/base\nstage: dpo\ndataset: pairs\nlora_dropout: 0.1\n\
        lr_scheduler_type: constant\nwarmup_ratio: 0.1\nval_size: 30\npref_beta: 0.3\n";
    sandbox.write("dpo.yaml", file);
    assert_mentions(&refused(import(&sandbox, &["dpo.yaml"])), &["--dataset-info"]);

    let command = "CUDA_VISIBLE_DEVICES=0,1 llamafactory-cli train dpo.yaml pref_loss=orpo";
    let arguments = ["--dataset-info", "lists/all.json", "--", command];
    let expected = json!({
        "task": "llm-orpo", "dpo_beta": 0.3, "num_processes": 2, "lora_dropout": null,
        "lr_scheduler": "constant", "warmup_ratio": 0, "total_samples": 30, "epochs": 3,
        "data_path":
            "org/pairs#hub=modelscope&prompt_text_column=q&text_column=good&rejected_text_column=bad",
    });
    assert_params(&succeeded(import(&sandbox, &arguments)), expected);
}

#[test]
fn all_that_would_change_the_result_is_refused_at_once() {
    let mut sandbox = Sandbox::new();
    sandbox.write("jobs/dataset_info.json", dataset_info());
    let file = format!(
        "{LLAMA_FACTORY}dataset: clips,absent\nuse_galore: true\nuse_badam: false\npacking: true\n\
         adam_beta1: 0.9\nadam_beta2: 0.95\nlora_rnak: 4\nlora_rank: 5000\n"
    );
    let said = refused(import_text(&sandbox, "jobs/job.yaml", &file));
    let causes = ["GaLore", "packing=true", "adam_beta2", "lora_rnak", "5000", "“absent”"];
    assert_mentions(&said, &causes);
    assert_mentions(&said, &["clips.videos", "clips.query"]);
    assert!(!said.contains("BAdam") && !said.contains("adam_beta1"), "{said}");

    let command = "swift rlhf --rlhf_type grpo --model a/b --dataset d.json --num_generations 4";
    let said = refused(import_words(&sandbox, command));
    assert!(said.contains("llm-grpo") && said.lines().count() == 1, "{said}");

    let simpo = "swift rlhf --rlhf_type simpo --model a/b --dataset d.json";
    assert_mentions(&refused(import_words(&sandbox, simpo)), &["cpo_alpha=1"]);
    let imported = succeeded(import_words(&sandbox, &format!("{simpo} --cpo_alpha 0")));
    assert_params(
        &imported,
        json!({"task": "llm-dpo", "preference_loss": "simpo", "simpo_gamma": 1.0}),
    );
    let kto = "swift rlhf --rlhf_type kto --model a/b --dataset d.json --desirable_weight 2";
    assert_params(
        &succeeded(import_words(&sandbox, kto)),
        json!({"task": "llm-kto", "desirable_weight": 2.0}),
    );

    let dpo = "swift rlhf --model a/b --dataset d.json --adapters sft";
    assert_mentions(&refused(import_words(&sandbox, dpo)), &["ref_adapters"]);
    let imported = succeeded(import_words(&sandbox, &format!("{dpo} --ref_adapters sft")));
    assert_params(&imported, json!({"task": "llm-dpo", "init_from": "sft"}));

    sandbox.variables.push(("LANG", "zh_CN.UTF-8".to_owned()));
    assert!(has_chinese(&refused(import_words(&sandbox, command))));
    let imported = succeeded(import_words(&sandbox, "swift sft --model a/b --dataset d.json"));
    assert!(notes(&imported).lines().all(has_chinese));
}

#[test]
fn a_swift_script_takes_that_tools_defaults() {
    let sandbox = Sandbox::new();
    let script = "#!/bin/bash\n# It's for two GPUs.\ngpus=2\nhuggingface-cli login --token hf_secret\n\
        NPROC_PER_NODE=$gpus \\\nswift sft \\\n  --model=org/base \\\n\
        --dataset 'org/talk:zh#500' HF::org/more \\\n 'swift/self-cognition#20' \\\n\
        --val_dataset held.jsonl --system 'Note: be brief.\\nBe kind.' \\\n\
        --model_name 小白 'Xiao Bai' --model_author lab --warmup_steps $(expr 20 / $gpus) \\\n\
        --per_device_train_batch_size 3 --save_steps 40 --output_dir $HOME/out > log 2>&1 &\n\
        swift infer --adapters out\n";
    let imported = succeeded(import_text(&sandbox, "train.sh", script));
    let expected = json!({
        "model": "org/base", "hub": "modelscope", "valid_path": "held.jsonl",
        "data_path":
            ["org/talk#500&train_split=zh:train", "org/more#hub=huggingface", "sample:identity#20"],
        "system_prompt": "Note: be brief.\nBe kind.", "model_name": "小白|Xiao Bai",
        "model_author": "lab", "warmup_steps": 10, "num_processes": 2, "train_batch_size": 3,
        "gradient_accumulate_step": 3, "save_step": 40, "eval_step": 40, "learning_rate": 1e-4,
        "weight_decay": 0.1, "lora_rank": 8, "lora_dropout": 0.05, "truncation": "drop",
        "tensorboard": true,
    });
    assert_params(&imported, expected);
    assert_mentions(&notes(&imported), &["swift infer", "huggingface-cli", "output_dir", "0.95"]);
    assert!(!imported.to_string().contains("hf_secret"));
}

#[test]
fn a_swift_config_is_read_alone_or_by_its_command() {
    let sandbox = Sandbox::new();
    let config = "ENV: {USE_HF: 1}\nmodel: org/base\ntrain_type: full\nlora_rank: 4\n\
        dataset: [a.jsonl]\nmodel_name: [甲, A]\ncolumns: {body: response}\nsave_strategy: no\n\
        split_dataset_ratio: 0.2\n";
    let imported = succeeded(import_text(&sandbox, "job.yaml", config));
    let expected = json!({
        "task": "llm-sft", "hub": null, "tuner": "full", "learning_rate": 1e-5, "lora_rank": null,
        "data_path": "a.jsonl#text_column=body", "model_name": "甲|A", "valid_ratio": 0,
        "gradient_accumulate_step": 16,
    });
    assert_params(&imported, expected);
    assert_mentions(&notes(&imported), &["lora_rank", "split_dataset_ratio"]);
    let imported = succeeded(import_words(&sandbox, "swift pt job.yaml --max_length 512"));
    assert_params(&imported, json!({"task": "llm-pretrain", "max_length": 512}));
}

#[test]
fn a_script_that_cannot_be_followed_says_why() {
    let sandbox = Sandbox::new();
    for (script, cause) in [
        ("swift sft --model $MODEL --dataset d.json", "$MODEL"),
        ("swift sft --model a/b --dataset 'd.json", "quotation mark"),
        ("swift sft --model a/b \\\n# --seed 1 \\\n--dataset d.json", "--dataset"),
        ("swift sft --model a/b --dataset d.json --system Be brief", "one value"),
        ("swift infer --model a/b", "no training command"),
    ] {
        assert_mentions(&refused(import_text(&sandbox, "train.sh", script)), &[cause]);
    }
}

#[test]
fn a_file_of_nibbles_own_keeps_nibbles_defaults() {
    let sandbox = Sandbox::new();
    let file = "model_name_or_path: org/base\ndata_path: [a.json, 'b.json#5']\nname: 1.10\n\
        system_prompt: |\n  To train, run\n  swift sft --model x\n";
    let imported = succeeded(import_text(&sandbox, "job.yaml", file));
    let expected = json!({"data_path": ["a.json", "b.json#5"], "name": "1.10", "lora_rank": null});
    assert_params(&imported, expected);
    assert_eq!(notes(&imported), "");
    let mistaken =
        import_text(&sandbox, "job.yaml", "task: llm-sft\nmodel: a/b\ndataset: d.json\n");
    assert_mentions(&refused(mistaken), &["no parameter “dataset”"]);
}

#[test]
fn a_llama_factory_file_trains() {
    let sandbox = Sandbox::new();
    sandbox.write("data/dataset_info.json", dataset_info());
    let row = |n: u32| json!({"said": format!("{}", 2 * n), "ask me": format!("{n}+{n}?")});
    sandbox.write_rows("data/sums.jsonl", (0..8).map(row));
    let file = format!(
        "model_name_or_path: {}\nstage: sft\ndo_train: true\ndataset: sums\nmax_samples: 4\n\
         cutoff_len: 64\nper_device_train_batch_size: 2\nnum_train_epochs: 1.0\nplot_loss: true\n",
        tiny_model().display()
    );
    sandbox.write("job.yaml", file);
    let arguments = ["train", "job.yaml", "--output-dir", "run", "--device", "cpu"];
    let output = sandbox.nibble(&arguments).output().unwrap();
    assert_mentions(&text(&output.stderr), &["plot_loss"]);
    assert_eq!(succeeded(output)["steps"], 2);
}

#[test]
fn the_form_imports_pasted_text_and_opens_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("data/dataset_info.json", dataset_info());
    sandbox.write("system.txt", "a private text");
    sandbox.write("job.yaml", "model: a/private-model\ndataset: d.json\n");
    let server = Server::start(&sandbox);
    let paste = |job: &str, info: &str| {
        server.submit_form("/jobs/import", &json!({"form_import": job, "form_dataset_info": info}))
    };

    let file = format!("{LLAMA_FACTORY}dataset: chats\nplot_loss: true\n");
    let without = paste(&file, "");
    assert_eq!(without.status, 422);
    assert_mentions(&without.text(), &["Paste or choose that file too", "dataset: chats"]);
    let page = paste(&file, &dataset_info()).text();
    assert_mentions(&page, &["value=\"org/base\"", "data/chats.json#90", "plot_loss"]);

    let page = paste("swift sft \\\r\n  --model org/pasted \\\r\n  --dataset d.json", "").text();
    assert_mentions(&page, &["value=\"org/pasted\"", "value=\"modelscope\" selected"]);
    for command in
        ["swift sft job.yaml", "swift sft --model a/b --dataset d.json --system system.txt"]
    {
        let reply = paste(command, "");
        assert_eq!(reply.status, 422);
        assert_mentions(&reply.text(), &["does not open files"]);
        assert!(!reply.text().contains("private text") && !reply.text().contains("private-model"));
    }
}
