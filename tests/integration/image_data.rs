//! Tests class folders and zips of images, laid out as people really make them.

use serde_json::json;

use crate::support::*;

/// Returns six image files for each of two classes.
fn colours(under: &str) -> Vec<(String, Vec<u8>)> {
    let class = |(channel, name)| {
        (0..6).map(move |variant| (format!("{under}{name}/{variant}.png"), png(channel, variant)))
    };
    [(0, "红"), (1, "green")].into_iter().flat_map(class).collect()
}

#[test]
fn litter_and_a_wrapping_folder_change_nothing_and_a_corrupt_image_is_named() {
    let sandbox = Sandbox::new();
    let parts = |under: &str| {
        [colours(&format!("{under}train/")), colours(&format!("{under}val/"))].concat()
    };
    parts("clean/").into_iter().for_each(|(name, bytes)| drop(sandbox.write(&name, bytes)));
    let litter = [
        "__MACOSX/pets/train/green/._0.png",
        "pets/.DS_Store",
        "pets/train/.DS_Store",
        "pets/train/green/Thumbs.db",
        "README.txt",
    ];
    let messy =
        [parts("pets/"), litter.map(|name| (name.to_owned(), b"litter".to_vec())).into()].concat();
    sandbox.write("messy.zip", zip_of(messy.clone()));
    let [clean, zipped] = ["clean", "messy.zip"]
        .map(|path| sandbox.train(&format!("run-{path}"), image_job(json!({"data_path": path}))));
    assert_eq!((clean.losses(), clean.events("eval")), (zipped.losses(), zipped.events("eval")));
    assert_eq!(
        (zipped.warnings().contains("image"), &zipped.json("model/config.json")["label_names"]),
        (false, &json!(["green", "红"]))
    );

    let faulty = [
        ("pets/train/green/cut.png", png(1, 0)[..60].to_vec()),
        ("pets/train/loose.png", png(1, 0)),
        ("pets/val/blue/0.png", png(2, 0)),
    ];
    sandbox.write(
        "faulty.zip",
        zip_of(messy.into_iter().chain(faulty.map(|(name, bytes)| (name.to_owned(), bytes)))),
    );
    let run = sandbox.train("faulty", image_job(json!({"data_path": "faulty.zip"})));
    assert_mentions(
        &run.warnings(),
        &["green/cut.png is damaged", "loose.png is not in a class", "the class “blue”"],
    );
    assert_eq!(
        (run.series("plan", "train_rows"), run.series("plan", "valid_rows")),
        (vec![12.0], vec![12.0])
    );

    let seen = succeeded(
        sandbox
            .nibble(&["data", "inspect", "faulty.zip", "--task", "image-classification"])
            .output()
            .unwrap(),
    );
    assert_eq!(
        (&seen["rows"], &seen["skipped_rows"], &seen["classes"]),
        (&json!(12), &json!(2), &json!({"green": 6, "红": 6}))
    );
}

#[test]
fn a_class_called_train_is_a_class_and_validation_is_held_out() {
    let sandbox = Sandbox::new();
    colours("data/")
        .into_iter()
        .for_each(|(name, bytes)| drop(sandbox.write(&name.replace("green", "train"), bytes)));
    let run = sandbox.train("run", image_job(json!({"data_path": "data", "valid_ratio": 0.25})));
    assert_eq!(run.json("predictions.json")["labels"], json!(["train", "红"]));
    assert_eq!(
        (run.series("plan", "train_rows"), run.series("plan", "valid_rows")),
        (vec![9.0], vec![3.0])
    );
}

#[test]
fn parts_are_found_under_their_common_names_and_unlabelled_ones_are_passed_over() {
    let sandbox = Sandbox::new();
    let unlabelled = |folder: &str| vec![(format!("{folder}/0.png"), png(0, 0))];
    let server = Server::start(&sandbox);
    for (files, rows, warning) in [
        ([colours("Training/"), colours("Validation/")], [12, 12], ""),
        ([colours("seg_train/seg_train/"), colours("seg_val/seg_val/")], [12, 12], ""),
        ([colours("train/train/"), unlabelled("test/unknown")], [11, 1], "not evaluated"),
        ([colours("train/"), unlabelled("val")], [11, 1], "not evaluated"),
        ([colours("data/"), unlabelled("docs")], [12, 1], "contains only subfolders"),
    ] {
        let job = image_job(
            json!({"data_path": sandbox.write("data.zip", zip_of(files.concat())), "valid_ratio": 0.05}),
        );
        let check = server.post("/api/v1/jobs/check", &sandbox.job(job)).json();
        assert_eq!(
            json!([check["estimate"]["train_rows"], check["estimate"]["valid_rows"]]),
            json!(rows),
            "{check}"
        );
        assert!(
            check["warnings"].to_string().contains(warning)
                && (check["warnings"] == json!([])) == warning.is_empty(),
            "{check}"
        );
    }
}

#[test]
fn what_cannot_be_trained_is_refused_with_the_remedy() {
    let sandbox = Sandbox::new();
    sandbox.write("single/cat/0.png", png(0, 0));
    sandbox.write("parts.zip", zip_of(colours("train/")));
    sandbox.write(
        "broken.zip",
        zip_of(["a/0.png", "b/0.jpg"].map(|name| (name.to_owned(), b"text".to_vec()))),
    );
    sandbox.write(
        "flat.zip",
        zip_of(["train/cat.0.png", "test/0.png"].map(|name| (name.to_owned(), png(0, 0)))),
    );
    for (changes, words) in [
        (json!({"data_path": "flat.zip"}), ["[data_path]", "two class folders"]),
        (json!({"data_path": "single"}), ["[data_path]", "two class folders"]),
        (json!({"data_path": "data.jsonl"}), ["[data_path]", "no PNG"]),
        (
            json!({"data_path": sandbox.write("cut.zip", &zip_of(colours(""))[..200])}),
            ["[data_path]", "not a complete zip"],
        ),
        (json!({"data_path": "broken.zip"}), ["[data_path]", "2 skipped"]),
        (
            json!({"data_path": "parts.zip", "valid_split": "test"}),
            ["[valid_split]", "folders are: train"],
        ),
        (json!({"data_path": "sample:intro"}), ["[data_path]", "sample:shapes"]),
        (json!({"model": "resnet21"}), ["[model]", "resnet20"]),
        (json!({"model": tiny_model()}), ["[model]", "google/vit-base"]),
        (json!({"quant_method": "bnb", "quant_bits": 4}), ["[quant_method]", "slb"]),
        (json!({"quant_method": null, "quant_bits": 0, "tuner": "lora"}), ["[tuner]", "full"]),
        (json!({"model": fixture("vit"), "slb_recipe": "classic"}), ["[slb_recipe]", "tuned"]),
        (json!({"quant_skip_modules": "conv9"}), ["[quant_skip_modules]", "conv2"]),
        (
            json!({"task": "llm-sft", "quant_method": "bnb", "quant_bits": 4}),
            ["[model]", "image-classification"],
        ),
    ] {
        assert_mentions(&sandbox.refusal("run", image_job(changes)), &words);
    }
}
