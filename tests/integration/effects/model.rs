//! Tests the effect of each job, quantization, tuning and tokenizer parameter.

use super::*;

const BEFORE: &str = "/eval_before/loss";
const BYTES: &str = "/model_bytes";

effects! {
    name(lab) {
        let server = Server::start(&lab.sandbox);
        server.submit(&lab.sandbox.job(lab.next("my 任务", &json!({})).1));
        assert_mentions(&server.get("/jobs").text(), &["my 任务"]);
    }
    task(lab) {
        lab.sandbox.write("text.txt", "0123456789\n\n".repeat(10));
        let run = lab.run_with("llm-pretrain", json!({"data_path": "text.txt", "valid_path": "text.txt", "max_length": 50}));
        // The 120 tokens are packed into rows of 50, 50 and 20. A row's first token is not a
        // target.
        assert_eq!((run.figure("/tokens"), run.figure("/target_tokens")), (120.0, 117.0));
        assert!(run.figure("/eval/loss") < run.figure(BEFORE));
    }
    model(lab) {
        let run = lab.run(lab.sandbox.copied_model("gpt2", "gpt2"));
        assert_eq!(run.json("model/adapter_config.json")["target_modules"], json!(["c_attn", "c_fc", "c_proj"]));
        assert_eq!(run.json("job.json")["max_length"], 96);
    }
    model_revision(lab) {
        let hub = hub::start();
        lab.sandbox = hub::sandbox(&hub);
        assert_eq!(lab.run_with("v2", json!({"model": "org/tiny"})).json("model/adapter_config.json")["revision"], "v2");
        assert!(!hub.seen("/v2/config.json").is_empty() && hub.seen("/main/").is_empty());
    }
    hub(lab) {
        let mock = modelscope::start(&mut lab.sandbox);
        assert_eq!(lab.run_with("modelscope", json!({"model": "org/tiny"})).losses(), USUAL.losses);
        assert!(!mock.seen("filepath=model.safetensors").is_empty());
    }
    seed(lab) {
        assert_eq!(lab.run(42).losses(), USUAL.losses);
        lab.changes_the_course(7);
    }
    slurm_profile(lab) {
        let cluster = MockSlurm::new(&mut lab.sandbox);
        let (_, changes) = lab.next("pair", &json!({"backend": "slurm"}));
        let server = Server::start(&lab.sandbox);
        server.submit(&lab.sandbox.job(changes));
        assert_mentions(&cluster.wait_for_submission(1), &["--nodes=2"]);
    }
    ray_profile(lab) {
        let cluster = crate::ray::MockRay::new(&lab.sandbox);
        let (_, changes) = lab.next("pair", &json!({"backend": "ray"}));
        let server = Server::start(&lab.sandbox);
        server.submit(&lab.sandbox.job(changes));
        assert_eq!(cluster.wait_for_launch(1)["nodes"].as_array().unwrap().len(), 2);
    }
    hf_jobs_flavor(lab) {
        let (_, changes) = lab.next("l4x1", &json!({"backend": "hf-jobs"}));
        assert_eq!(crate::rented::request_for(changes)["flavor"], "l4x1");
    }
    backend(lab) {
        assert_mentions(&lab.refusal("cloud", json!({})), &["[backend]", "local"]);
    }

    quant_bits(lab) {
        let float = lab.run(0).figure(BEFORE);
        let runs = [1, 2, 3, 4, 8].map(|bits| lab.run_with(bits, json!({"quant_method": "hqq"})));
        // The transformer blocks hold 49,152 weights.
        let growth: Vec<f64> = runs.windows(2).map(|pair| (pair[1].figure(BYTES) - pair[0].figure(BYTES)) * 8.0 / 49_152.0).collect();
        assert_eq!(growth, [1.0, 1.0, 1.0, 4.0]);
        assert!(runs.iter().all(|run| run.figure("/eval/loss") < run.figure(BEFORE)));
        assert_near_but_not_equal(runs[4].figure(BEFORE), float);
        assert_near_but_not_equal(lab.run(8).figure(BEFORE), float);
    }
    quant_method(lab) {
        assert_ne!(lab.run("hqq").figure(BEFORE), usual(BEFORE));
    }
    bnb_4bit_compute_dtype(lab) {
        assert_eq!(lab.run("float32").losses(), USUAL.losses);
        assert_near_but_not_equal(lab.run("bfloat16").figure(BEFORE), usual(BEFORE));
        assert!(lab.run_with("float16", json!({"epochs": 3})).events("step")[0]["loss_scale"].is_f64());
    }
    bnb_4bit_quant_type(lab) {
        assert_ne!(lab.run("fp4").figure(BEFORE), usual(BEFORE));
    }
    bnb_4bit_use_double_quant(lab) {
        assert!(lab.run(false).figure(BYTES) > usual(BYTES));
    }
    llm_int8_threshold(lab) {
        // With every feature an outlier, no activation is rounded.
        let [none, all] = [0.0, 1e-9].map(|threshold| lab.run_with(threshold, json!({"quant_bits": 8})).figure(BEFORE));
        assert_near_but_not_equal(none, all);
    }
    hqq_group_size(lab) {
        let [small, large] = [16, 64].map(|size| lab.run_with(size, json!({"quant_method": "hqq"})).figure(BYTES));
        assert_eq!(small - large, 4.0 * (49_152.0 / 16.0 - 49_152.0 / 64.0));
    }
    quant_skip_modules(lab) {
        let float = lab.sandbox.train("float", json!({"quant_bits": 0}));
        assert_eq!(lab.run("model.layers.0, model.layers.1").losses(), float.losses());
        let untied = json!({"model": lab.sandbox.copied_model("untied", "qwen2")});
        let [with_head, without] = ["lm_head,o_proj", "o_proj"].map(|list| lab.run_with(list, untied.clone()).figure(BYTES));
        assert!(without < with_head);
    }

    tuner(lab) {
        let run = lab.run_with("full", json!({"quant_bits": 0}));
        assert!(tensors(&run.0.join("model/model.safetensors"), "embed_tokens").len() == 1 && !run.adapter_path().exists());
        assert_mentions(&lab.refusal("full", json!({})), &["[tuner]", "quant_bits to 0"]);
    }
    lora_rank(lab) {
        assert!(tensors(&lab.run(3).adapter_path(), "lora_A").values().all(|matrix| matrix.len() == 3 * 64));
    }
    lora_alpha(lab) {
        let [single, double] = [8, 16].map(|alpha| lab.run(alpha).series("step", "grad_norm")[0]);
        assert!((double / single - 2.0).abs() < 1e-4);
    }
    lora_dropout(lab) {
        lab.changes_the_course(0.5);
    }
    target_modules(lab) {
        assert_eq!(tensors(&lab.run(["q_proj", "layers.0.mlp.up_proj"]).adapter_path(), "lora_B").len(), 3);
    }
    modules_to_save(lab) {
        let run = lab.changes_the_course("embed_tokens,lm_head");
        assert!(!tensors(&run.adapter_path(), "embed_tokens").is_empty());
        lab.sandbox.export("run-1", "merged", "merged", &[]);
        for result in ["run-1", "merged"] {
            assert!((lab.sandbox.loss_of(result, "data.jsonl") - run.figure("/eval/loss")).abs() < 1e-2);
        }
        assert_mentions(&lab.refusal("q_prj", json!({})), &["[modules_to_save]", "embed_tokens"]);
    }
    init_from(lab) {
        let earlier = lab.sandbox.train("earlier", json!({"valid_path": "data.jsonl", "use_dora": true, "system_prompt": "Be brief."}));
        assert_eq!(lab.run_with("earlier", json!({"use_dora": true})).figure(BEFORE), earlier.figure("/eval/loss"));
        assert_mentions(&lab.refusal("earlier", json!({"lora_rank": 4, "use_dora": false})), &["lora_rank = 16, use_dora = true"]);
    }
    use_rslora(lab) {
        // rsLoRA's scale of 8 / √16 equals the baseline's 32 / 16.
        let run = lab.run_with(true, json!({"lora_alpha": 8}));
        assert!(run.losses() == USUAL.losses && run.json("model/adapter_config.json")["use_rslora"] == true);
    }
    use_dora(lab) {
        let run = lab.changes_the_course(true);
        assert_eq!(tensors(&run.adapter_path(), "lora_magnitude_vector").len(), 14);
    }

    tokenizer(lab) {
        let template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
        let other = lab.sandbox.edited_model("other", "tokenizer_config.json", json!({"chat_template": template}));
        let run = lab.run(other);
        assert!(run.figure("/tokens") < usual("/tokens") && run.json("model/tokenizer_config.json")["chat_template"] == template);
    }
    tokenizer_revision(lab) {
        let hub = hub::start();
        lab.sandbox = hub::sandbox(&hub);
        lab.run_with("v2", json!({"model": "org/tiny"}));
        assert!(!hub.seen("/v2/tokenizer.json").is_empty() && hub.seen("/v2/config.json").is_empty());
    }
    tokenizer_pool_size(lab) {
        lab.only_adds_threads(3, "tokenizer-");
    }
    max_input_length(lab) {
        assert_mentions(&lab.refusal(39, json!({})), &["Line 8", "40 tokens", "max_input_length is 39"]);
        assert_eq!(lab.run(40).losses(), USUAL.losses);
    }
    tokenizer_mode(lab) {
        assert_mentions(&lab.refusal("slow", json!({})), &["[tokenizer_mode]", "Python"]);
    }
    trust_remote_code(lab) {
        assert_mentions(&lab.refusal(true, json!({})), &["[trust_remote_code]", "Python"]);
    }
}
