//! Tests the memory and time estimates against real runs.

mod suggestions;

use serde_json::{Value, json};

use crate::support::*;

fn estimate(server: &Server, job: &Value) -> Value {
    let reply = server.post("/api/v1/jobs/check", job);
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()["estimate"].clone()
}

fn peak(estimate: &Value) -> f64 {
    estimate["peak_memory_mib"].as_f64().unwrap()
}

#[test]
fn case_08_the_estimate_goes_by_the_longest_row_even_if_it_is_the_last() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let rows = |short: usize, last: usize| {
        std::iter::repeat_n(8, short)
            .chain([last])
            .map(|length| json!({"text": "x".repeat(length)}))
    };
    let job = sandbox
        .job(json!({"model": sandbox.sized_model(16, 128), "max_length": 2048, "max_steps": 1}));
    let [short, thousand, beyond] = [(999, 8), (999, 5000), (3000, 5000)].map(|(short, last)| {
        sandbox.write_rows("data.jsonl", rows(short, last));
        peak(&estimate(&server, &job))
    });
    // The longest row's step sets the peak memory, so the run needs no other row.
    sandbox.write_rows("data.jsonl", rows(0, 5000));
    let measured = sandbox.train("run", job).figure("/peak_memory_mib");
    assert!(
        [thousand, beyond].iter().all(|peak| (peak / measured - 1.0).abs() < 0.15),
        "{thousand} {beyond} against {measured}"
    );
    assert!(short < 0.8 * measured, "{short} against {measured}");
}

#[test]
fn a_job_that_does_not_fit_is_offered_the_change_that_makes_it() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let device_mib =
        estimate(&server, &sandbox.job(json!({})))["device_memory_mib"].as_u64().unwrap();
    // Only the model's config is large. A layer of 3 × 2^26 weights takes 384 MiB in bf16.
    let sized = |name, layers: u64| {
        let config = json!({"hidden_size": 4096, "intermediate_size": 16_384, "num_hidden_layers": layers, "dtype": "bfloat16"});
        sandbox.job(
            json!({"model": sandbox.edited_model(name, "config.json", config), "quant_bits": 0, "form_token": "t"}),
        )
    };
    let for_api =
        |mut job: Value| job.as_object_mut().unwrap().remove("form_token").map(|_| job).unwrap();
    let job = sized("large", 2 * device_mib / 384);
    let refused = estimate(&server, &for_api(job.clone()));
    assert_eq!(
        (&refused["fits"], &refused["remedy"]),
        (&json!(false), &json!({"quant_bits": 4, "quant_method": "bnb"}))
    );
    assert_eq!(estimate(&server, &merged(for_api(job.clone()), &refused["remedy"]))["fits"], true);
    assert_eq!(
        estimate(&server, &for_api(sized("huge", (10 * device_mib / 384).min(4096))))["remedy"],
        Value::Null
    );

    let page = server.submit_form("/jobs", &job);
    assert_mentions(&page.text(), &["nothing was queued", "Bits: 4 bits", "id=\"remedy\""]);
    assert_eq!((page.status, server.get("/api/v1/jobs/1").status), (409, 404));
    let mended = server
        .submit_form(
            "/jobs/check",
            &merged(job.clone(), &json!({"form_remedy": refused["remedy"].to_string()})),
        )
        .text();
    assert!(mended.contains("value=\"4\" selected") && !mended.contains("id=\"remedy\""));
    assert_eq!(
        server.submit_form("/jobs", &merged(job, &json!({"form_anyway": true}))).status,
        303
    );
}

#[test]
fn the_time_is_known_once_a_like_job_has_run() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    for first in [json!({}), image_job(json!({}))]
        .map(|changes| sandbox.job(merged(changes, &json!({"epochs": 4}))))
    {
        assert_eq!(estimate(&server, &first)["train_seconds"], Value::Null);
        let done = server.wait_until(server.submit(&first), "succeeded");
        let longer =
            estimate(&server, &merged(first.clone(), &json!({"epochs": 12, "learning_rate": 0.5})));
        let ratio = longer["train_seconds"].as_f64().unwrap()
            / done["summary"]["train_seconds"].as_f64().unwrap();
        assert!((ratio - 3.0).abs() < 1e-6 && longer["like_job"] == done["id"], "{ratio}");
        assert_eq!(
            estimate(&server, &merged(first, &json!({"quant_bits": 0, "quant_method": null})))["like_job"],
            Value::Null
        );
    }
}
