//! Tests that, once accounts exist, a job reads only the allowed paths.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn no_path_link_or_table_cell_leads_out_of_the_allowed_folders() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let member = server.bearing(&sandbox.add_user("member"));
    let rows = "prompt,reply\nconfidential,words\n";
    let (inside, private) =
        (sandbox.write("open/a.csv", rows), sandbox.write("private/a.csv", rows));
    sandbox.write("private/a.png", png(0, 0));
    sandbox.write("open/listed.csv", "image,label\nout/a.png,a\nout/a.png,b\n");
    let model = sandbox.edited_model("open/model", "config.json", json!({}));
    let outer_model = sandbox.edited_model("private/model", "config.json", json!({}));
    let mixed_model = sandbox.edited_model("open/mixed", "config.json", json!({}));
    std::fs::remove_file(mixed_model.join("tokenizer_config.json")).unwrap();
    std::fs::create_dir(sandbox.path("open/parts")).unwrap();
    for (target, link) in [
        ("private/a.csv", "open/link.csv"),
        ("private/a.csv", "open/parts/train.csv"),
        ("private/a.csv", "open/mixed/tokenizer_config.json"),
        ("private", "open/out"),
    ] {
        symlink(sandbox.path(target), sandbox.path(link)).unwrap();
    }
    let check = |changes: Value| {
        member.post(
            "/api/v1/jobs/check",
            &sandbox.job(merged(json!({"model": model, "data_path": inside}), &changes)),
        )
    };
    assert_eq!(check(json!({})).status, 422);
    sandbox.allow("folder", "open");
    let upload = member.upload("/api/v1/datasets", "a.csv", rows).json()["data_path"].clone();
    for data in [json!(inside), json!("private/../open/a.csv"), json!("sample:intro"), upload] {
        assert_eq!(check(json!({"data_path": data})).status, 200, "{data}");
    }

    let is_refused = |reply: Reply| {
        reply.text().contains("may not read") && !reply.text().contains("confidential")
    };
    let outside = [
        "private/a.csv",
        "private/absent.csv",
        "open/../private/a.csv",
        "open/link.csv",
        "open/out/a.csv",
        "open/parts",
        "open",
    ];
    for path in outside.map(|name| sandbox.path(name)) {
        let job = json!({"data_path": path, "model": model});
        assert!(
            is_refused(check(job.clone())) && is_refused(check(json!({"valid_path": path}))),
            "{job}"
        );
        assert!(is_refused(member.post("/api/v1/datasets/preview", &job)), "{job}");
        assert!(is_refused(member.get(&format!("/datasets/preview?{}", encoded(&job)))), "{job}");
    }
    for name in ["model", "tokenizer", "init_from"] {
        assert!(
            [&outer_model, &mixed_model]
                .iter()
                .all(|folder| is_refused(check(json!({name: folder})))),
            "{name}"
        );
    }
    let listed = json!({"task": "image-classification", "model": "lenet5", "quant_bits": 0, "data_path": "open/listed.csv"});
    assert!(is_refused(check(listed)));

    sandbox.allow("folder", "/");
    let hub_token = sandbox.write(".cache/huggingface/token", rows);
    assert_eq!(check(json!({"data_path": private})).status, 200);
    for secret in [sandbox.path("server/nibble.db"), hub_token, "/proc/self/environ".into()] {
        assert!(is_refused(check(json!({"data_path": secret}))), "{secret:?}");
    }
}

#[test]
fn a_link_that_is_changed_while_the_job_waits_is_refused_by_its_trainer() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let member = server.bearing(&sandbox.add_user("member"));
    let data = sandbox.write("open/a.csv", "prompt,reply\na,b\n");
    sandbox.allow("folder", "open");
    sandbox.allow("folder", tiny_model());
    let [first, second] = [100_000, 1]
        .map(|epochs| member.submit(&sandbox.job(json!({"data_path": data, "epochs": epochs}))));
    server.run(first).wait_for_step(1);
    std::fs::remove_file(&data).unwrap();
    symlink(sandbox.write("private.csv", "prompt,reply\nc,d\n"), &data).unwrap();
    member.act(first, "stop");
    assert_mentions(
        member.wait_until(second, "failed")["error"].as_str().unwrap(),
        &["may not read"],
    );
}
