//! Tests bit ladders, grid sweeps and job comparison.

use serde_json::{Value, json};

use crate::support::*;

fn each(sweep: &Value, pointer: &str) -> Value {
    sweep["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job.pointer(pointer).cloned().unwrap())
        .collect()
}

#[test]
fn a_ladder_has_the_widths_that_suit_its_model_and_is_otherwise_one_job() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let image = |model: Value| {
        image_job(
            json!({"model": model, "quant_method": null, "quant_bits": null, "learning_rate": null}),
        )
    };
    let frozen = json!([[0, 8, 4, 3, 2], [null, "bnb", "bnb", "hqq", "hqq"]]);
    for (changes, expected) in [
        (json!({"quant_bits": null, "quantization_bit": 8, "bnb_4bit_quant_type": "fp4"}), &frozen),
        (json!({}), &json!([[0, 8, 4, 3, 2], [null, "qat", "qat", "qat", "qat"]])),
        (json!({"quant_method": "bnb"}), &frozen),
        (image(json!(fixture("vit"))), &frozen),
        (image(json!("resnet20")), &json!([[0, 4, 2, 1], [null, "slb", "slb", "slb"]])),
    ] {
        let mut params = sandbox.job(changes);
        params.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let sweep =
            server.post("/api/v1/sweeps", &json!({"params": params, "ladder": true})).json();
        assert_eq!(
            &json!([each(&sweep, "/params/quant_bits"), each(&sweep, "/params/quant_method")]),
            expected,
            "{sweep}"
        );
        let header = server.get(&format!(
            "/api/v1/comparison.csv?jobs={}",
            each(&sweep, "/id").to_string().trim_matches(['[', ']'])
        ));
        assert!(
            !header.text().contains("tuner") && !header.text().contains(",learning_rate"),
            "{}",
            header.text()
        );
        assert!(!each(&sweep, "/warnings").to_string().contains("no effect"), "{sweep}");
    }
}

#[test]
fn a_ladder_tunes_once_and_its_rungs_tune_themselves_only_without_the_float_result() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let submit = |changes: Value| {
        let changes = merged(json!({"valid_path": sandbox.path("data.jsonl")}), &changes);
        server
            .post("/api/v1/sweeps", &json!({"params": sandbox.job(changes), "ladder": true}))
            .json()
    };
    submit(json!({"epochs": 3}));
    let float = server.wait_until(1, "succeeded");
    for id in 2..=5 {
        let rung = server.wait_until(id, "succeeded");
        assert_eq!(rung["params"]["init_from"], json!(server.run(1).0), "{rung}");
        assert_eq!(rung["summary"]["steps"], 2, "{rung}");
    }
    let loss = |job: &Value| job["summary"]["eval"]["loss"].as_f64().unwrap();
    assert!((loss(&server.job(2)) / loss(&float) - 1.0).abs() < 0.01);

    submit(json!({"epochs": 100_000}));
    server.wait_until(6, "running");
    let waiting = server.job(7);
    assert_eq!(waiting["status"], "queued");
    assert_mentions(&waiting.to_string(), &["waiting for #6"]);
    server.post("/api/v1/jobs/6/stop", &json!({}));
    server.run(7).wait_for_step(3);
    assert_eq!(server.job(7)["params"]["tune_first"], true);
    server.post("/api/v1/sweeps/2/stop", &json!({}));
}

#[test]
fn a_ladder_that_only_compresses_has_no_float_job_and_keeps_a_gguf_type_at_its_width() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let changes = json!({"quant_method": "qat", "quant_gguf_type": "q4_0", "tune_first": false});
    let body = json!({"params": sandbox.job(changes), "ladder": true});
    let sweep = server.post("/api/v1/sweeps", &body).json();
    assert_eq!(each(&sweep, "/params/quant_bits"), json!([8, 4, 3, 2]), "{sweep}");
    assert_eq!(each(&sweep, "/params/quant_gguf_type"), json!([null, "q4_0", null, null]));
}

#[test]
fn a_grid_is_queued_whole_or_not_at_all_and_once() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let post = |grid: Value| {
        server.post("/api/v1/sweeps", &json!({"params": sandbox.job(json!({})), "grid": grid}))
    };
    for (grid, field, words) in [
        (
            json!({"lr": [0.1, 0.2], "lora_rank": [4, 0]}),
            "lora_rank",
            "With learning_rate = 0.1, lora_rank = 0:",
        ),
        (json!({"lora_rnak": [1]}), "lora_rnak", "lora_rank"),
        (json!({"seed": 1}), "grid", "no list"),
        (json!({"seed": Vec::from_iter(0..13), "epochs": [1, 2, 3, 4, 5]}), "grid", "more than 64"),
        (json!({}), "grid", "ladder"),
    ] {
        let fault = post(grid).json()["errors"][0].clone();
        assert!(
            fault["field"] == field && fault["message"].as_str().unwrap().contains(words),
            "{fault}"
        );
    }
    assert_eq!(server.listed(""), [0; 0]);

    let body = json!({"params": sandbox.job(json!({"tags": "a"})), "grid": {"lr": [0.1, 0.2], "lora_rank": [2, 4]}});
    let [first, again] =
        [(); 2].map(|()| server.with("idempotency-key", "k").post("/api/v1/sweeps", &body));
    assert_eq!(
        (first.status, first.header("location"), again.header("location")),
        (201, "/api/v1/sweeps/1", "/api/v1/sweeps/1")
    );
    assert_eq!(each(&first.json(), "/params/learning_rate"), json!([0.1, 0.1, 0.2, 0.2]));
    assert_eq!(
        (each(&first.json(), "/params/lora_rank"), server.listed("tag=a").len()),
        (json!([2, 4, 2, 4]), 4)
    );
    server.post("/api/v1/sweeps/1/stop", &json!({}));
    for id in 1..=4 {
        server.wait_until(id, "stopped");
        assert_eq!(server.get("/api/v1/sweeps/1").status, 200);
        server.send("DELETE", &format!("/api/v1/jobs/{id}"), &[], "");
    }
    assert_eq!(server.get("/api/v1/sweeps/1").status, 404);

    let form = json!({"quant_method": "bnb", "form_grid": "quant_bits = 0, 2\nquant_bits=8", "form_sweeps": "grid"});
    server.submit_form("/sweeps", &sandbox.job(form));
    assert_eq!(
        each(&server.get("/api/v1/sweeps/2").json(), "/params/quant_method"),
        json!([null, "hqq", "bnb"])
    );
}

#[test]
fn the_choice_follows_the_tolerance_and_the_csv_holds_no_formula() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let params =
        sandbox.job(json!({"name": "=1+1,\"a\"", "valid_ratio": 0.25, "quant_method": "hqq"}));
    server.post(
        "/api/v1/sweeps",
        &json!({"params": params, "grid": {"quant_bits": [8, 1], "system_prompt": ["@a"]}}),
    );
    let [wide, narrow] = [1, 2]
        .map(|id| server.wait_until(id, "succeeded")["summary"]["eval"]["loss"].as_f64().unwrap());
    let cost = 100.0 * (narrow / wide - 1.0);
    assert!(cost > 0.1, "{wide} {narrow}");
    let choice = |tolerance: f64| {
        server.get(&format!("/api/v1/sweeps/1?tolerance={tolerance}")).json()["choice"].clone()
    };
    assert_eq!([choice(cost - 0.01), choice(cost + 0.01)], [1, 2]);
    assert_eq!(server.get("/api/v1/sweeps/1?tolerance=-1").status, 422);

    server.wait_until(
        server.submit(&merged(params, &json!({"quant_bits": 1, "valid_ratio": 0.5}))),
        "succeeded",
    );
    assert_mentions(
        &server.get("/compare?jobs=1,3&tolerance=1000").text(),
        &["Only #1 has a result to compare", "as #1: #3"],
    );

    let curves = server.get("/api/v1/metrics.csv?jobs=1&jobs=2").text();
    let lines = Vec::from_iter(curves.lines());
    assert!(
        lines.len() == 7
            && lines[0]
                .starts_with("\u{feff}job,name,step,loss,lr,grad_norm,throughput,peak_memory_mib")
    );
    assert!(
        lines[6].starts_with("2,\"'=1+1,\"\"a\"\"\",2,") && lines[6].ends_with(&narrow.to_string()),
        "{curves}"
    );
    assert!(
        server
            .get("/api/v1/comparison.csv?jobs=1,2")
            .text()
            .starts_with("\u{feff}job,name,quant_bits,status,loss,")
    );
}
