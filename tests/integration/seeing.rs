//! Tests image regression, object detection and vision-language models.

mod vlm;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

fn path_of(name: &str) -> String {
    fixture(name).display().to_string()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn detr_and_idefics3_give_transformers_losses_and_outputs() {
    let (sandbox, expected) = (Sandbox::new(), read_json(fixture("seeing.json")));
    for task in ["object-detection", "vlm"] {
        // The step has two micro-batches, so that each mean must be taken over both.
        let untouched = json!({"quant_bits": 0, "learning_rate": 1e-12, "augment": "none", "train_batch_size": 2, "valid_batch_size": 3});
        let run = sandbox.train(
            task,
            seeing_job(task, merged(untouched, &json!({"gradient_accumulate_step": 2}))),
        );
        for own in [run.figure("/eval_before/loss"), run.losses()[0]] {
            assert!(
                (own / number(&expected[task]["loss"]) - 1.0).abs() < 2e-5,
                "{task}: {own} {expected}"
            );
        }
    }
    let written = sandbox.predictions("vlm", &path_of("questions"), &["--max-new-tokens", "6"]);
    assert_eq!(
        Value::from_iter(written.iter().map(|line| line["output"].clone())),
        expected["vlm"]["outputs"]
    );
    let (best, expected) = (
        &sandbox.predictions("object-detection", &path_of("boxes"), &[])[0]["objects"][0],
        &expected["object-detection"],
    );
    let [x, y, width, height] = [0, 1, 2, 3].map(|at| number(&best["bbox"][at]));
    assert!((number(&best["score"]) - number(&expected["score"])).abs() < 1e-5, "{best}");
    assert!(
        [x, y, x + width, y + height]
            .iter()
            .enumerate()
            .all(|(at, own)| (own - number(&expected["corners"][at])).abs() < 0.02),
        "{best}"
    );
}

#[test]
fn each_learns_and_its_exports_are_the_same_model() {
    let sandbox = Sandbox::new();
    for (task, data) in [("object-detection", "boxes"), ("vlm", "questions")] {
        for (format, way) in [
            ("packed", json!({"train_vision": true})),
            ("merged", json!({"quant_bits": 0, "tuner": "full", "learning_rate": 3e-3})),
        ] {
            let name = format!("{task}-{format}");
            let run = sandbox.train(
                &name,
                seeing_job(
                    task,
                    merged(json!({"epochs": 12, "eval_step": 12, "save_step": 12}), &way),
                ),
            );
            let after = run.figure("/eval/loss");
            assert!(after < 0.9 * run.figure("/eval_before/loss"), "{name} {}", run.summary());
            for (format, tolerance) in [(format, 1e-4), ("merged", 0.05)] {
                let output = format!("{name}-{format}-{tolerance}");
                sandbox.export(&name, format, &output, &[]);
                assert!(
                    (sandbox.loss_of(&output, &path_of(data)) - after).abs() < tolerance,
                    "{output}"
                );
            }
        }
    }
    let captions =
        sandbox.predictions("vlm-packed", &path_of("questions/2.png"), &["--max-new-tokens", "2"]);
    assert_eq!(
        (captions.len(), &captions[0]["file"], &captions[0]["prompt"]),
        (1, &json!("2.png"), &json!(""))
    );
    let cut =
        sandbox.refusal("cut", seeing_job("vlm", json!({"max_length": 14, "truncation": "left"})));
    assert_mentions(&cut, &["Line 1", "max_length"]);
}

#[test]
fn coco_is_read_and_its_faulty_boxes_are_named() {
    let sandbox = Sandbox::new();
    let boxed = |image: u32, bbox: [i32; 4]| json!({"image_id": image, "category_id": 7, "bbox": bbox, "segmentation": [[1, 2]]});
    let crowd = merged(boxed(1, [0, 0, 0, 0]), &json!({"iscrowd": 1}));
    let coco = json!({
        "annotations": [boxed(2, [1, 1, 8, 8]), boxed(1, [2, 2, 0, 5]), boxed(1, [50, 2, 5, 5]), boxed(1, [10, 4, 30, 8]), crowd],
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}, {"id": 3, "file_name": "gone.png"}],
        "categories": [{"id": 7, "name": "猫"}],
    });
    sandbox.write("set/annotations/instances_train2017.json", coco.to_string());
    ["a", "b"]
        .into_iter()
        .for_each(|name| drop(sandbox.write(&format!("set/train2017/{name}.png"), png(0, 0))));
    let job = seeing_job(
        "object-detection",
        json!({"data_path": "set", "valid_path": null, "valid_ratio": 0}),
    );
    let run = sandbox.train("run", job.clone());
    assert_eq!(run.json("model/config.json")["id2label"], json!({"0": "猫"}));
    let log = std::fs::read_to_string(sandbox.path("run/train.log")).unwrap();
    for said in [log, succeeded(sandbox.inspect("set", "object-detection", &[])).to_string()] {
        assert_mentions(
            &said,
            &[
                "out of the frame: 3",
                "[2, 2, 0, 5] is empty",
                "is outside the image of 20 × 16",
                "is clipped to it",
                "gone.png",
            ],
        );
    }
    assert_mentions(
        &sandbox.refusal("a", merged(job.clone(), &json!({"model": fixture("vit")}))),
        &["[model]", "detr-resnet-50"],
    );
    assert_mentions(
        &sandbox.refusal("b", merged(job, &json!({"data_path": "sample:shapes"}))),
        &["[data_path]", "metadata.jsonl"],
    );
}

#[test]
fn a_regression_learns_numbers_of_any_size_with_slb_too() {
    let sandbox = Sandbox::new();
    let row = |at: u8| {
        sandbox.write(&format!("set/{at}.png"), png(usize::from(at % 3), at));
        json!({"file_name": format!("{at}.png"), "target": 5e6 + 1e5 * f64::from(at % 3)})
    };
    sandbox.write_rows("set/metadata.jsonl", (0..16).map(row));
    let job = json!({"task": "image-regression", "data_path": "set", "valid_path": "set", "epochs": 40, "eval_step": 40, "num_samples": 2});
    let run = sandbox.train("run", image_job(job));
    assert!(
        run.figure("/eval/r2") > 0.9 && run.figure("/eval_before/r2") < 0.3,
        "{}",
        run.summary()
    );
    let predictions = run.json("predictions.json");
    assert_eq!(
        [&predictions["points"], &predictions["pictures"]]
            .map(|list| list.as_array().unwrap().len()),
        [16, 2]
    );
    assert!(
        (sandbox.loss_of("run/model/model.packed.safetensors", "set") / run.figure("/eval/loss")
            - 1.0)
            .abs()
            < 1e-2
    );
    assert!(
        (number(&sandbox.predictions("run", "set/2.png", &[])[0]["value"]) - 5.2e6).abs() < 5e4
    );
}

#[tokio::test]
async fn boxes_are_drawn_and_an_image_is_asked_about() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let overfitted = json!({"quant_bits": 0, "tuner": "full", "learning_rate": 5e-3, "epochs": 120, "eval_step": 120, "save_step": 120, "augment": "none", "num_samples": 3});
    for task in ["object-detection", "vlm"] {
        server.wait_until(
            server.submit(&sandbox.job(seeing_job(task, overfitted.clone()))),
            "succeeded",
        );
    }
    let browser = Browser::open(&sandbox, "en").await;
    let visit =
        async |path: &str| browser.client.goto(&format!("{}{path}", server.url)).await.unwrap();
    visit(&format!("/datasets/preview?data_path={}", path_of("boxes"))).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.example rect').length").await, 4);
    browser.client.set_window_size(380, 800).await.unwrap();
    let (chats, qwen) = (path_of("vlm/chats"), path_of("vlm/qwen3_vl"));
    visit(&format!("/datasets/preview?task=vlm&data_path={chats}&model={qwen}")).await;
    let tokens = browser.find(".example .tokens").await;
    assert_mentions(&tokens.prop("textContent").await.unwrap().unwrap(), &["<|image_pad|>×6 "]);
    assert!(tokens.rectangle().await.unwrap().2 > 150.0, "three images leave room for the text");
    visit("/jobs/1").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('#pictures .dashed').length").await, 4);
    visit("/jobs/1/playground").await;
    browser.find("[name=image]").await.send_keys(&path_of("boxes/0.png")).await.unwrap();
    browser.find("#rounds rect").await;
    visit("/jobs/2/playground").await;
    browser.find("#subject").await.send_keys(&path_of("questions/1.png")).await.unwrap();
    browser.fill("text", "What?\n").await;
    assert_eq!(browser.find("[data-side=tuned]:not(.pending) p").await.text().await.unwrap(), "猫");
    // A new choice is shown at once and sent whole, although the chat already has one of its images.
    let record = "(() => { const send = fetch; fetch = (url, request) => send(url, window.last = request) })()";
    browser.evaluate(record).await;
    browser.evaluate("document.getElementById('subject').value = ''").await;
    let both = ["questions/1.png", "questions/0.png"].map(path_of).join("\n");
    browser.find("#subject").await.send_keys(&both).await.unwrap();
    browser.find("#chosen img + img").await;
    browser.find("#ask:not(.busy)").await;
    browser.fill("text", "Which?\n").await;
    browser.find("section + section [data-side=tuned]:not(.pending)").await;
    let parts = "JSON.parse(last.body).messages.at(-1).content.length";
    assert_eq!(browser.evaluate(parts).await, 3);

    let ask = |url: String| {
        let content = json!([{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]);
        let question = json!({"model": "job-2", "temperature": 0, "messages": [{"role": "user", "content": content}]});
        server.post("/v1/chat/completions", &question)
    };
    let image = BASE64_STANDARD.encode(std::fs::read(fixture("questions/0.png")).unwrap());
    assert_eq!(
        ask(format!("data:image/png;base64,{image}")).json()["choices"][0]["message"]["content"],
        "a cat"
    );
    assert_mentions(&ask(format!("{}/healthz", server.url)).text(), &["does not download images"]);
    assert_mentions(
        &server.post("/api/v1/jobs/2/predict", &json!({"text": "What?"})).text(),
        &["image"],
    );
}
