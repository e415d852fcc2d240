//! Tests chats about several images, on the models that `tests/fixtures/make_vlm.py` wrote.

use base64::prelude::{BASE64_STANDARD, Engine};
use image::RgbImage;
use nibble::model::vision::{Filter, ImageLayout, ImageModelConfig, Preprocessing};
use nibble::params::ReaderVersion;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{number, path_of};
use crate::support::*;

/// Returns overrides that train a family's float model on the one chat, without changing it.
fn job(family: &str, changes: Value) -> Value {
    let (model, data) = (fixture("vlm").join(family), fixture("vlm/chats"));
    let untouched = json!({
        "task": "vlm", "model": model, "data_path": data, "valid_path": data, "quant_bits": 0,
        "epochs": 1, "learning_rate": 1e-12, "max_length": 512, "num_samples": 1, "max_new_tokens": 2,
    });
    merged(untouched, &changes)
}

fn expected(family: &str) -> Value {
    read_json(fixture("vlm").join(family).join("expected.json"))
}

/// Copies a family's model, and changes one value in one of its files.
fn edited(sandbox: &Sandbox, family: &str, file: &str, path: &[&str], value: Value) -> Value {
    let folder = sandbox.copied_model("edited", &format!("vlm/{family}"));
    let mut settings = read_json(folder.join(file));
    *path.iter().fold(&mut settings, |inner, key| &mut inner[key]) = value;
    sandbox.write(&format!("edited/{file}"), settings.to_string());
    job(family, json!({"model": folder}))
}

#[test]
fn resizing_gives_pillows_bytes_except_in_a_run_of_the_first_release() {
    let usual = ImageModelConfig::built_in("lenet5").preprocessing().unwrap();
    for case in read_json(fixture("vlm/resizes.json")).as_array().unwrap() {
        let [from, to]: [[u32; 2]; 2] =
            serde_json::from_value(json!([case["from"], case["to"]])).unwrap();
        let bytes = (0..u64::from(3 * from[0] * from[1])).map(|at| (at.pow(3) % 251) as u8);
        let picture = RgbImage::from_raw(from[0], from[1], bytes.collect()).unwrap();
        let resized = |filter, version| {
            let layout = ImageLayout { resizes: vec![to], tiles: None, tokens: 1 };
            let preprocessing = Preprocessing { filter, version, ..usual };
            nibble::data::image::views(picture.clone(), &layout, &preprocessing).remove(0)
        };
        let digests = [Filter::Bilinear, Filter::Bicubic, Filter::Lanczos].map(|filter| {
            let digest = Sha256::new_with_prefix(resized(filter, ReaderVersion::V2).as_raw());
            nibble::io::files::hex(digest)[..16].to_owned()
        });
        assert_eq!(json!(digests), case["digests"], "{case}");
        let released = image::imageops::resize(&picture, to[0], to[1], image::imageops::Lanczos3);
        assert_eq!(resized(Filter::Lanczos, ReaderVersion::V1), released);

        // A centre crop is computed alone, and must be the middle of the whole resized image.
        let cropping =
            Preprocessing { size: 8, shorter_side: Some(11), filter: Filter::Bicubic, ..usual };
        let sides = from.map(|side| side * 11 / from[0].min(from[1]));
        let layout = ImageLayout { resizes: vec![sides], tiles: None, tokens: 1 };
        let whole = nibble::data::image::views(picture.clone(), &layout, &cropping).remove(0);
        let middle =
            image::imageops::crop_imm(&whole, (sides[0] - 8) / 2, (sides[1] - 8) / 2, 8, 8);
        assert_eq!(nibble::data::image::fit(picture, &cropping), middle.to_image().into_raw());
    }
}

#[test]
fn each_layout_of_the_chat_has_transformers_loss_and_reply() {
    let sandbox = Sandbox::new();
    let names = ["wide.png", "tall.png", "small.png"];
    for name in names {
        sandbox
            .write(&format!("set/{name}"), std::fs::read(fixture("vlm/chats").join(name)).unwrap());
    }
    let turns =
        [("human", "<image>or<image>"), ("gpt", "a cat"), ("human", "And <image>?"), ("gpt", "猫")];
    let turns = turns.map(|(from, value)| json!({"from": from, "value": value}));
    sandbox.write_rows(
        "set/rows.jsonl",
        [json!({"system": "Look.", "conversations": turns, "images": names})],
    );
    for family in ["smolvlm", "qwen2_5_vl", "qwen3_vl_moe", "qwen3_5"] {
        let (run, expected) = (
            sandbox.train(family, job(family, json!({"data_path": "set/rows.jsonl"}))),
            expected(family),
        );
        for own in [run.losses()[0], run.figure("/eval/loss")] {
            assert!((own - number(&expected["loss"])).abs() < 1e-4, "{family}: {own}");
        }
        let [written] =
            &sandbox.predictions(family, "set/rows.jsonl", &["--max-new-tokens", "8"])[..]
        else {
            panic!()
        };
        assert_eq!([&written["output"], &written["files"]], [&expected["output"], &json!(names)]);
    }
    let report =
        succeeded(sandbox.inspect("set/rows.jsonl", "vlm", &["--model", &path_of("vlm/qwen3_vl")]));
    assert_eq!(
        report["tokens"]["longest"],
        expected("qwen3_vl")["ids"].as_array().unwrap().len(),
        "{report}"
    );
}

#[test]
fn marks_and_parts_keep_their_order_and_what_cannot_be_obeyed_is_reported() {
    let sandbox = Sandbox::new();
    for name in ["wide.png", "tall.png"] {
        sandbox
            .write(&format!("set/{name}"), std::fs::read(fixture("vlm/chats").join(name)).unwrap());
    }
    let row = |questions: &[Value]| {
        let exchange = |question| {
            [
                json!({"role": "user", "content": question}),
                json!({"role": "assistant", "content": "a"}),
            ]
        };
        json!({"images": ["wide.png"], "messages": Vec::from_iter(questions.iter().flat_map(exchange))})
    };
    let tall = json!({"type": "image", "image": "tall.png", "resized_height": 64});
    let rows = [
        row(&[json!("<image>?"), json!([tall])]),
        row(&[json!([{"type": "image", "index": 1}])]),
        row(&[json!("<image> <|image_pad|>")]),
        json!({"messages": row(&[json!("No image")])["messages"]}),
    ];
    sandbox.write_rows("set/rows.jsonl", rows);
    let report =
        succeeded(sandbox.inspect("set/rows.jsonl", "vlm", &["--model", &path_of("vlm/qwen3_vl")]));
    let told = ["resized_height", "the index 1", "contains <|image_pad|>", "has no image"];
    assert_mentions(&report.to_string(), &[r#"["wide.png","tall.png"]"#]);
    assert_mentions(&report.to_string(), &told);
}

#[test]
fn qwen_trained_on_text_alone_still_sees_images() {
    let sandbox = Sandbox::new();
    for family in ["qwen2_5_vl", "qwen3_vl_moe"] {
        let on_text = json!({"task": "llm-sft", "data_path": "data.jsonl", "valid_path": null});
        sandbox.train(family, job(family, on_text));
        let merged = format!("{family}-merged");
        sandbox.export(family, "merged", &merged, &[]);
        let run = sandbox.train(&format!("{family}-images"), job(family, json!({"model": merged})));
        assert!((run.losses()[0] - number(&expected(family)["loss"])).abs() < 1e-4, "{family}");
    }
}

#[test]
fn qwen_learns_with_its_tower_and_its_exports_are_the_same_model() {
    let sandbox = Sandbox::new();
    let learning = json!({"train_vision": true, "epochs": 8, "eval_step": 8, "save_step": 8, "learning_rate": 3e-3, "image_size": 32});
    for (family, way, exports) in [
        ("qwen2_5_vl", json!({"quant_bits": 4}), &[("packed", 1e-4), ("merged", 0.05)][..]),
        ("qwen3_vl", json!({"tuner": "full"}), &[("merged", 1e-4)]),
    ] {
        let run = sandbox.train(family, job(family, merged(learning.clone(), &way)));
        let after = run.figure("/eval/loss");
        assert!(after < 0.9 * run.figure("/eval_before/loss"), "{family} {}", run.summary());
        assert_eq!(run.json("model/preprocessor_config.json")["size"]["longest_edge"], 32 * 32);
        for (format, tolerance) in exports {
            let output = format!("{family}-{format}");
            sandbox.export(family, format, &output, &[]);
            assert!(
                (sandbox.loss_of(&output, &path_of("vlm/chats")) - after).abs() < *tolerance,
                "{output}"
            );
        }
    }
    // In PEFT, `proj` alone would also name the patch embedding, and `0` a whole block.
    let targets = read_json(sandbox.path("qwen2_5_vl/model/adapter_config.json"))["target_modules"]
        .to_string();
    assert_mentions(&targets, &["\"attn.proj\"", "\"mlp.0\"", "\"qkv\""]);
}

#[test]
fn images_are_sized_for_max_length_and_never_cut_in_two() {
    let sandbox = Sandbox::new();
    let tokens = |name: &str, family: &str, changes: Value| {
        sandbox.train(name, job(family, changes)).figure("/tokens") as u64
    };
    let ids = expected("qwen3_vl")["ids"].as_array().unwrap().len() as u64;
    // The last image has six tokens, and 17 follow it.
    assert_eq!(tokens("cut", "qwen3_vl", json!({"max_length": ids - 20})), ids - 23);
    let refusal = sandbox
        .refusal("left", job("qwen3_vl", json!({"max_length": ids - 20, "truncation": "left"})));
    assert_mentions(&refusal, &["for its images", "image_size"]);

    // Half of 78 tokens is too few for three tiles by three and the whole image, at four each.
    let data = json!({"data_path": fixture("questions"), "valid_path": fixture("questions"), "max_length": 78});
    let run = sandbox.train("fitted", job("smolvlm", data));
    assert_eq!(run.json("model/preprocessor_config.json")["size"], json!({"longest_edge": 32}));
}

#[test]
fn a_setting_that_is_not_computed_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let (config, processor) = ("config.json", "processor_config.json");
    for (family, file, path, value) in [
        ("qwen2_5_vl", config, &["vision_config", "hidden_act"][..], json!("gelu")),
        ("qwen2_5_vl", config, &["rope_scaling", "mrope_section"], json!([1, 1, 1])),
        ("qwen2_5_vl", config, &["rope_scaling"], json!({"type": "dynamic", "factor": 2.0})),
        (
            "qwen3_vl",
            config,
            &["text_config", "rope_parameters", "mrope_interleaved"],
            json!(false),
        ),
        ("qwen3_vl", processor, &["image_processor", "do_resize"], json!(false)),
        ("qwen3_vl", processor, &["image_processor", "merge_size"], json!(1)),
        ("smolvlm", processor, &["image_processor", "resample"], json!(0)),
        ("smolvlm", processor, &["image_processor", "max_image_size"], json!({"longest_edge": 8})),
    ] {
        let refusal = sandbox.refusal("run", edited(&sandbox, family, file, path, value));
        assert_mentions(&refusal, &["[model]", path.last().unwrap()]);
    }
}

#[test]
fn the_api_takes_images_in_any_turn() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.wait_until(server.submit(&sandbox.job(job("qwen3_vl", json!({})))), "succeeded");
    let mut messages = read_json(fixture("vlm/chats/metadata.jsonl"))["messages"].take();
    let turns = messages.as_array_mut().unwrap();
    turns.pop();
    let parts = turns.iter_mut().filter_map(|turn| turn["content"].as_array_mut()).flatten();
    for part in parts.filter(|part| part["type"] == "image") {
        let bytes =
            std::fs::read(fixture("vlm/chats").join(part["path"].as_str().unwrap())).unwrap();
        let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes));
        *part = json!({"type": "image_url", "image_url": {"url": url}});
    }
    let question =
        json!({"model": "job-1", "temperature": 0, "max_tokens": 8, "messages": messages});
    let reply = server.post("/v1/chat/completions", &question).json();
    assert_eq!(
        reply["choices"][0]["message"]["content"],
        expected("qwen3_vl")["output"],
        "{reply}"
    );
}

#[test]
fn each_kind_of_qwen_trains_on_the_simulated_gpu() {
    let sandbox = simulated_gpu("h100", 1);
    for family in ["qwen2_5_vl", "qwen3_vl_moe", "qwen3_5"] {
        let run =
            sandbox.train(family, job(family, json!({"device": "auto", "train_vision": true})));
        assert!(run.summary()["device"].as_str().unwrap().starts_with("cuda:"));
        assert!(
            (run.losses()[0] / number(&expected(family)["loss"]) - 1.0).abs() < 0.02,
            "{family}"
        );
    }
}
