//! Tests multimodal checkpoints that are trained on text alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::*;

const TOWERS: &[&str] = &["model.vision_tower", "model.multi_modal_projector"];
const GEMMA4_TOWERS: &[&str] =
    &["model.vision_tower", "model.embed_vision", "model.audio_tower", "model.embed_audio"];

fn job_for(sandbox: &Sandbox, wrapper: &str, changes: Value) -> Value {
    let model = sandbox.copied_model(wrapper, wrapper);
    sandbox.write(&format!("{wrapper}/preprocessor_config.json"), r#"{"size": 8}"#);
    merged(json!({"model": model, "split": "train", "epochs": 2}), &changes)
}

/// Returns the bytes of each tensor outside the language model, by its name below `model.`.
fn tower_tensors(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let bytes = fs::read(folder.join("model.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let is_text = |name: &str| ["language_model", "lm_head"].iter().any(|part| name.contains(part));
    file.iter()
        .filter(|(name, _)| !is_text(name))
        .map(|(name, view)| (name.trim_start_matches("model.").to_owned(), view.data().to_vec()))
        .collect()
}

#[track_caller]
fn assert_is_whole(folder: &Path, wrapper: &str) {
    let original = tower_tensors(&fixture(wrapper));
    assert!(!original.is_empty() && tower_tensors(folder) == original, "{folder:?}");
    assert_eq!(read_json(folder.join("preprocessor_config.json")), json!({"size": 8}));
    let card = fs::read_to_string(folder.join("README.md")).unwrap();
    assert_mentions(&card, &["AutoModelForImageTextToText"]);
}

#[test]
fn an_adapter_leaves_the_image_encoder_alone_and_the_exports_keep_it() {
    let sandbox = Sandbox::new();
    for (wrapper, towers) in
        [("gemma3-multimodal", TOWERS), ("mistral3", TOWERS), ("gemma4-multimodal", GEMMA4_TOWERS)]
    {
        let name = format!("{wrapper}-run");
        let run = sandbox.train(&name, job_for(&sandbox, wrapper, json!({})));
        let loss = run.figure("/eval/loss");
        assert!(loss < run.figure("/eval_before/loss"), "{wrapper}");
        let adapted = tensors(&run.adapter_path(), "");
        assert!(
            adapted.keys().all(|key| key.starts_with("base_model.model.model.language_model."))
        );
        assert_eq!(
            run.json("model/adapter_config.json")["exclude_modules"],
            format!("({}).*", towers.join("|"))
        );
        let export = |format: &str, flags: &[&str]| {
            let output = format!("{wrapper}-{format}");
            let flags = [flags, &["--merge-into", "dequantized"]].concat();
            let exported = sandbox.export(&name, format, &output, &flags);
            (sandbox.path(&output), exported["check"]["loss"].as_f64().unwrap())
        };
        let (folder, merged_loss) = export("merged", &[]);
        assert!((merged_loss - loss).abs() < 0.02, "{wrapper}: {merged_loss} against {loss}");
        assert_is_whole(&folder, wrapper);
        let (folder, _) = export("bnb", &[]);
        assert_is_whole(&folder, wrapper);
        let in_float = read_json(folder.join("config.json"))["quantization_config"].to_string();
        assert_mentions(&in_float, towers);
    }
}

#[test]
fn a_fully_tuned_result_and_its_low_bit_exports_stay_whole() {
    let sandbox = Sandbox::new();
    let job = json!({"tuner": "full", "quant_bits": 0, "learning_rate": 1e-3});
    let run = sandbox.train("run", job_for(&sandbox, "mistral3", job));
    let loss = run.figure("/eval/loss");
    assert_is_whole(&run.0.join("model"), "mistral3");
    assert!((sandbox.loss_of("run", "data.jsonl") - loss).abs() < 1e-5);

    sandbox.export("run", "compressed-tensors", "integers", &["--bits", "8"]);
    assert_is_whole(&sandbox.path("integers"), "mistral3");
    let ignored = &read_json(sandbox.path("integers/config.json"))["quantization_config"]["ignore"];
    assert_mentions(&ignored.to_string(), &["re:model.vision_tower.*"]);

    let check = &sandbox.export("run", "gguf", "model.gguf", &["--gguf-type", "f16"])["check"];
    assert!((check["loss"].as_f64().unwrap() - loss).abs() < 2e-3, "{check}");
    // The count follows GGUF's magic number and version. Each of the two layers has nine tensors.
    assert_eq!(fs::read(sandbox.path("model.gguf")).unwrap()[8..16], 21_u64.to_le_bytes());
}

#[test]
fn gguf_gives_every_rotary_pair_of_qwen3_5_a_section() {
    let sandbox = Sandbox::new();
    // The fixture has six pairs, in sections of 3, 2 and 1.
    sandbox.train("run", json!({"model": fixture("vlm/qwen3_5"), "quant_bits": 0, "max_steps": 1}));
    sandbox.export("run", "gguf", "model.gguf", &["--gguf-type", "f16"]);
    let file = fs::read(sandbox.path("model.gguf")).unwrap();
    let key = b"rope.dimension_sections";
    // The key is followed by its type, its elements' type and their number.
    let start = file.windows(key.len()).position(|own| own == key).unwrap() + key.len() + 16;
    assert_eq!(file[start..start + 16], [2, 2, 2, 0].map(u32::to_le_bytes).concat());
}

#[test]
fn the_snippet_leaves_in_float_the_linear_layers_that_training_did() {
    let sandbox = Sandbox::new();
    let run = sandbox.train("run", json!({"model": sandbox.copied_model("gemma4", "gemma4")}));
    let card = fs::read_to_string(run.0.join("model/README.md")).unwrap();
    assert_mentions(&card, &["\"model.per_layer_model_projection\""]);
}

#[test]
fn a_head_is_tied_as_the_top_level_says_unless_the_checkpoint_has_its_own() {
    let sandbox = Sandbox::new();
    let is_tied = |wrapper: &str, top: Value, text: bool| {
        let folder = sandbox.copied_model("model", wrapper);
        let mut config = read_json(folder.join("config.json"));
        config["tie_word_embeddings"] = top;
        config["text_config"]["tie_word_embeddings"] = text.into();
        sandbox.write("model/config.json", config.to_string());
        let source = nibble::model::ModelSource::of_folder(&folder);
        nibble::model::TextConfig::load(&source.unwrap(), false).unwrap().tied_head
    };
    assert!(is_tied("gemma3-multimodal", Value::Null, false));
    assert!(!is_tied("gemma3-multimodal", false.into(), true));
    assert!(!is_tied("mistral3", true.into(), false));
}

#[test]
fn a_task_is_refused_if_transformers_could_not_load_its_result() {
    let sandbox = Sandbox::new();
    let row = |n: usize| json!({"text": format!("row {n}"), "label": format!("class {}", n % 2)});
    let data = sandbox.write_rows("classes.jsonl", (0..4).map(row));
    let job = json!({"task": "text-classification", "data_path": data});
    let run = sandbox.train("run", job_for(&sandbox, "gemma3-multimodal", job.clone()));
    let config = run.json("model/config.json");
    assert_eq!(config["architectures"], json!(["Gemma3ForSequenceClassification"]));
    assert_eq!(config["text_config"]["pad_token_id"], config["pad_token_id"]);
    let refusal = sandbox.refusal("refused", job_for(&sandbox, "mistral3", job));
    assert_mentions(&refusal, &["text-classification"]);
}
