//! Tests `nibble fetch`, on each hub.

use serde_json::{Value, json};

use super::broken_hub;
use crate::support::*;

fn fetch(sandbox: &Sandbox, arguments: &[&str]) -> std::process::Output {
    sandbox.nibble(&["fetch"]).args(arguments).output().unwrap()
}

/// Fetches `org/tiny` and `org/sums`, and then trains on them and exports with no hub to ask.
fn fetch_and_work_offline(mut sandbox: Sandbox, hub: &str) -> [Value; 2] {
    let fetched = ["org/tiny", "org/sums"].map(|id| {
        let output = fetch(&sandbox, &[id, "--hub", hub]);
        assert_mentions(&text(&output.stderr), &["Fetching"]);
        succeeded(output)
    });
    assert_eq!([&fetched[0]["type"], &fetched[1]["type"]], ["model", "dataset"]);
    for fetched in &fetched {
        let folder = std::path::Path::new(fetched["path"].as_str().unwrap());
        let size = |name: &Value| folder.join(name.as_str().unwrap()).metadata().unwrap().len();
        assert_eq!(
            fetched["bytes"],
            fetched["files"].as_array().unwrap().iter().map(size).sum::<u64>()
        );
        assert_eq!(fetched["hub"], hub);
    }

    let broken = broken_hub();
    sandbox.variables[0].1.clone_from(&broken.url);
    let run =
        sandbox.train("run", json!({"hub": hub, "model": "org/tiny", "data_path": "org/sums"}));
    assert_eq!(run.warnings(), "[]", "every file is cached or known to be absent");
    sandbox.export("run", "merged", "merged", &[]);
    let again = fetch(&sandbox, &["org/tiny", "--hub", hub]);
    assert_mentions(&text(&again.stderr), &["could not check whether"]);
    assert_eq!(succeeded(again), fetched[0]);
    assert_eq!(fetch(&sandbox, &["org/other", "--hub", hub]).status.code(), Some(1));
    fetched
}

/// Serves `org/sums` as a dataset, and not as a model too.
fn hugging_face() -> StandIn {
    StandIn::start(|stream, request, url| match request.split(' ').nth(1).unwrap() {
        path if path.contains("/datasets/") => hub_datasets::answer(stream, request, url),
        _ => hub::answer(stream, &request.replace("/sums/", "/absent/"), url),
    })
}

#[test]
fn after_a_fetch_from_hugging_face_a_job_needs_no_network() {
    let hub = hugging_face();
    let [model, dataset] = fetch_and_work_offline(hub::sandbox(&hub), "huggingface");
    assert_eq!(model["commit"], hub::COMMIT);
    assert_eq!(dataset["files"].as_array().unwrap().len(), 4);
}

#[test]
fn after_a_fetch_from_modelscope_a_job_needs_no_network() {
    let mut sandbox = Sandbox::new();
    let mock = modelscope::start(&mut sandbox);
    let served = sandbox.path("served/models/org/tiny/master");
    std::fs::rename(served.join("model.safetensors"), served.join("part.safetensors")).unwrap();
    let weights = std::fs::read(served.join("part.safetensors")).unwrap();
    let weights = safetensors::SafeTensors::deserialize(&weights).unwrap();
    let names = weights.names().into_iter();
    let index =
        json!({"weight_map": Value::from_iter(names.map(|name| (name, "part.safetensors")))});
    std::fs::write(served.join("model.safetensors.index.json"), index.to_string()).unwrap();
    std::fs::write(served.join("pytorch_model.bin"), "unused").unwrap();

    let [model, _] = fetch_and_work_offline(sandbox, "modelscope");
    assert_mentions(&model["files"].to_string(), &["index.json", "part.safetensors"]);
    assert!(mock.seen("pytorch_model").is_empty());
}

#[test]
fn a_part_of_a_dataset_is_fetched_alone_and_a_mistake_is_explained() {
    let hub = hugging_face();
    let sandbox = hub::sandbox(&hub);
    let part = succeeded(fetch(&sandbox, &["org/configs/en"]));
    assert_eq!(part["files"], json!(["en/train.parquet"]));
    // This mock also has a model of that name.
    let typed = succeeded(fetch(&sandbox, &["org/pictures", "--type", "dataset"]));
    assert_eq!(typed["files"].as_array().unwrap().len(), 4);
    for (arguments, part) in [
        (&["org/absent"][..], "neither a model nor a dataset"),
        (&["org/sums", "--type", "model"], "no such model"),
        (&["org/configs/fr"], "no file or folder “fr”"),
        (&["org/tiny", "--revision", "v9"], "no revision “v9”"),
        (&["hf://datasets/org/sums", "--revision", "v2"], "Leave out --revision"),
        (&["./data.jsonl"], "not an ID"),
    ] {
        assert_mentions(&refused(fetch(&sandbox, arguments)), &[part]);
    }
}
