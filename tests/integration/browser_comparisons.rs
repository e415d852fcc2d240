//! Tests in headless Chromium that a comparison claims only what was measured.

use nibble::msg;
use nibble::util::i18n::Lang;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_advice_names_the_jobs_that_it_does_not_cover() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--slots", "2"]);
    let table = |changes| {
        let job = sandbox
            .job(sandbox.table_job(json!({"valid_path": null, "valid_ratio": 0.25, "epochs": 2})));
        merged(job, &changes)
    };
    let sweep = |body| server.post("/api/v1/sweeps", &body).json();
    let [price, other_seed, fewer_rows, noise] = [
        json!({}),
        json!({"seed": 1}),
        json!({"max_train_rows": 60}),
        json!({"target_column": "noise"}),
    ]
    .map(|changes| server.submit(&table(merged(json!({"target_column": "price"}), &changes))));
    let seeds = sweep(json!({"params": table(json!({})), "grid": {"seed": [1, 2]}}));
    (1..=6).for_each(|id| drop(server.wait_until(id, "succeeded")));
    let hashes =
        [5, 6, price, other_seed].map(|id| server.job(id)["summary"]["eval_rows_hash"].take());
    assert!(
        hashes[0].is_string() && hashes[0] == hashes[1] && hashes[2] != hashes[3],
        "{hashes:?}"
    );
    assert_eq!(
        server.get(&format!("/api/v1/sweeps/{}", seeds["id"])).json()["incomparable"],
        json!([])
    );

    let csv = server.get("/api/v1/comparison.csv?jobs=1").text();
    let [names, cells] =
        [0, 1].map(|line| Vec::from_iter(csv.lines().nth(line).unwrap().split(',')));
    let rmse = cells[names.iter().position(|name| *name == "rmse").unwrap()];
    assert_eq!(rmse.parse::<f64>().unwrap(), server.job(1)["summary"]["eval"]["rmse"]);

    // Both slots are taken until the ladder's rungs have been stopped.
    let blockers = [(); 2].map(|()| server.submit(&sandbox.job(json!({"epochs": 100_000}))));
    let ladder = sweep(json!({"params": table(json!({"model": "mlp"})), "ladder": true}));
    let rungs = Vec::from_iter(
        ladder["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()),
    );
    rungs[1..].iter().chain(&blockers).for_each(|&id| drop(server.act(id, "stop")));
    server.wait_until(rungs[0], "succeeded");
    let page = format!("/sweeps/{}", ladder["id"]);

    let browser = Browser::open(&sandbox, "en").await;
    let languages = Lang::ALL.map(Lang::with_labels);
    for lang in languages {
        browser.go(&server, &format!("/compare?jobs=1,2,3,4&lang={}", lang.tag())).await;
        let jobs = format!("#{other_seed}, #{fewer_rows}, #{noise}");
        assert_eq!(
            browser.text("#left-out").await,
            msg!("tradeoff-left-out", jobs = jobs, first = price).render(lang)
        );
        browser.go(&server, &page).await;
        assert_mentions(&browser.text("#left-out").await, &[&format!("#{}", rungs[1])]);
        assert!(browser.has("#verdict.neutral").await && !browser.has(".notice.success").await);
    }
    server.act(rungs[1], "resume");
    server.wait_until(rungs[1], "succeeded");
    assert_eq!(server.send("DELETE", &format!("/api/v1/jobs/{}", rungs[0]), &[], "").status, 204);
    for lang in languages {
        browser.go(&server, &format!("{page}?lang={}", lang.tag())).await;
        let caveats =
            [msg!("tradeoff-deleted", count = 1_u32), msg!("tradeoff-no-float", job = rungs[1])];
        assert_mentions(
            &browser.text("#left-out").await,
            &caveats.map(|own| own.render(lang)).each_ref().map(String::as_str),
        );
    }
}
