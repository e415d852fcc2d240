//! Tests `nibble push` against stand-ins for both hubs.

mod server;
pub mod stand_in;

use std::process::Output;

use serde_json::json;

use crate::support::*;
use stand_in::*;

fn trained() -> (Sandbox, Services) {
    let mut sandbox = Sandbox::new();
    let hubs = Services::hubs(&mut sandbox);
    sandbox.train("run", json!({"lora_rank": 32}));
    (sandbox, hubs)
}

fn push(sandbox: &Sandbox, path: &str, repo: &str, flags: &[&str]) -> Output {
    sandbox.nibble(&["push", path, "--repo", repo]).args(flags).output().unwrap()
}

#[test]
fn a_result_and_its_exports_reach_either_hub_whole_and_private() {
    let (sandbox, hubs) = trained();
    sandbox.export("run", "merged", "merged", &[]);
    for (hub, kind, page) in
        [("modelscope", "modelscope", "models/"), ("huggingface", "models", "")]
    {
        let output = push(&sandbox, "run", "sums", &["--hub", hub]);
        assert_mentions(&text(&output.stderr), &["a folder on this machine"]);
        let pushed = succeeded(output);
        assert_eq!(pushed["url"], format!("{}/{page}team/sums", hubs.client.url));
        let repo = hubs.repo(&format!("{kind}/team/sums"));
        assert_eq!(repo["files"], checksums(&sandbox.path("run/model")));
        assert!(
            repo["private"] == true
                && repo["commits"] == 1
                && repo["files"]["README.md"].is_string()
        );

        let output = push(&sandbox, "merged", "team/sums", &["--hub", hub, "--public"]);
        assert_mentions(&text(&output.stderr), &["stays private", "adapter_config.json"]);
        assert_eq!(succeeded(output)["private"], true);
        let weights = &hubs.repo(&format!("{kind}/team/sums"))["files"]["model.safetensors"];
        assert_eq!(*weights, checksums(&sandbox.path("merged"))["model.safetensors"]);

        succeeded(push(&sandbox, "run", "shared/open", &["--hub", hub, "--public"]));
        let said = refused(push(&sandbox, "run", "shared/open", &["--hub", hub]));
        assert_mentions(&said, &["shared/open is public", "--public"]);
        let repo = hubs.repo(&format!("{kind}/shared/open"));
        assert!(repo["private"] == false && repo["commits"] == 1);
    }
}

#[test]
fn an_export_that_is_one_file_takes_its_card_and_none_of_its_neighbours() {
    let (sandbox, hubs) = trained();
    sandbox.export("run", "gguf", "sums.gguf", &[]);
    succeeded(push(&sandbox, "sums.gguf", "sums", &[]));
    let all = checksums(&sandbox.path(""));
    let expected = json!({
        "README.md": all["sums.gguf.README.md"],
        "sums.gguf": all["sums.gguf"],
        "sums.gguf.Modelfile": all["sums.gguf.Modelfile"],
    });
    assert_eq!(hubs.repo("models/team/sums")["files"], expected);
}

#[test]
fn a_push_waits_out_a_rate_limit_and_goes_on_from_the_part_at_which_it_broke_off() {
    let (sandbox, hubs) = trained();
    let stored = || {
        Vec::from_iter(
            hubs.requests("PUT /storage/parts").into_iter().filter(|put| put["status"] == 200),
        )
    };
    let parts = sandbox
        .path("run/model/adapter_model.safetensors")
        .metadata()
        .unwrap()
        .len()
        .div_ceil(16 << 10);
    assert!(parts > 3);
    hubs.control("fault", json!({"match": "repos/create", "status": 429}));
    hubs.control(
        "fault",
        json!({"match": "PUT /storage/parts", "status": 503, "skip": 2, "times": 99}),
    );
    let broken = push(&sandbox, "run", "sums", &[]);
    assert_eq!(broken.status.code(), Some(1), "{}", text(&broken.stderr));
    assert_mentions(&text(&broken.stderr), &["HTTP 429", "HTTP 503"]);
    assert!(hubs.repo("models/team/sums")["commits"] == 0 && stored().len() == 2);

    // A second outage must not cost the parts that have arrived.
    assert!(!push(&sandbox, "run", "sums", &[]).status.success());
    hubs.control("heal", json!({}));
    succeeded(push(&sandbox, "run", "sums", &[]));
    assert_eq!(hubs.repo("models/team/sums")["files"], checksums(&sandbox.path("run/model")));
    succeeded(push(&sandbox, "run", "other", &[]));
    assert_eq!(stored().len() as u64, parts, "no part was sent twice");
    assert_no_token_under(&sandbox.path(""));
}

#[test]
fn a_push_whose_links_have_expired_starts_that_file_again() {
    let (sandbox, hubs) = trained();
    hubs.control("fault", json!({"match": "PUT /storage/parts", "status": 400, "skip": 1}));
    assert!(!push(&sandbox, "run", "sums", &[]).status.success());
    hubs.control("expire", json!({}));
    succeeded(push(&sandbox, "run", "sums", &[]));
    assert_eq!(hubs.repo("models/team/sums")["files"], checksums(&sandbox.path("run/model")));
}

#[test]
fn modelscope_is_not_sent_a_file_twice_and_its_failure_with_status_200_counts() {
    let (sandbox, hubs) = trained();
    hubs.control("fault", json!({"match": "commit/master", "status": 200, "body": {"Success": false, "Message": "Under review"}}));
    assert_mentions(
        &refused(push(&sandbox, "run", "sums", &["--hub", "modelscope"])),
        &["Under review"],
    );
    let sent = hubs.requests("PUT").len();
    succeeded(push(&sandbox, "run", "sums", &["--hub", "modelscope"]));
    assert!(sent > 0 && hubs.requests("PUT").len() == sent);
    assert_eq!(hubs.repo("modelscope/team/sums")["files"], checksums(&sandbox.path("run/model")));
}

#[test]
fn what_cannot_be_pushed_is_refused_with_a_remedy() {
    let (mut sandbox, hubs) = trained();
    sandbox.write("notes/README.md", "# About nibble\n");
    sandbox.write("unfinished/job.json", std::fs::read(sandbox.path("run/job.json")).unwrap());
    for (path, repo, expected) in [
        ("notes", "a", "nibble export"),
        ("data.jsonl", "a", "nibble export"),
        ("absent", "a", "nibble export"),
        ("unfinished", "a", "--checkpoint"),
        ("run", "a/b/c", "OWNER/NAME"),
        ("run", "../a", "OWNER/NAME"),
        ("run", "stranger/a", "You cannot write to stranger"),
    ] {
        assert_mentions(&refused(push(&sandbox, path, repo, &[])), &[expected]);
    }
    assert_eq!(hubs.state()["repos"], json!({}));

    let modes = json!({"files": [{"path": "README.md", "uploadMode": "xet"}]});
    hubs.control("fault", json!({"match": "preupload", "status": 200, "body": modes}));
    assert_mentions(&refused(push(&sandbox, "run", "a", &[])), &["only through Xet", "hf upload"]);

    hubs.control(
        "fault",
        json!({"match": "create", "status": 400, "body": {"error": format!("bad {HF_TOKEN}")}}),
    );
    let said = refused(push(&sandbox, "run", "a", &[]));
    assert!(said.contains("HTTP 400 bad") && !said.contains(HF_TOKEN), "{said}");
    sandbox.variables.retain(|(name, _)| !name.ends_with("TOKEN"));
    sandbox.variables.push(("LANG", "zh_CN.UTF-8".into()));
    for (hub, variable) in [("huggingface", "HF_TOKEN"), ("modelscope", "MODELSCOPE_API_TOKEN")] {
        let said = refused(push(&sandbox, "run", "a", &["--hub", hub]));
        assert!(said.contains(variable) && has_chinese(&said), "{said}");
    }
}

#[test]
fn a_run_whose_push_has_failed_keeps_its_result_and_pushes_when_it_is_run_again() {
    let mut sandbox = Sandbox::new();
    let hubs = Services::hubs(&mut sandbox);
    hubs.control("fault", json!({"match": "commit/main", "status": 500, "times": 6}));
    let train = || {
        let job = json!({"push_to_hub": true, "hub_model_id": "sums"});
        sandbox.train_command("run", job).output().unwrap()
    };
    let failed = train();
    assert_eq!(failed.status.code(), Some(1));
    assert_mentions(&text(&failed.stderr), &["Training has finished, but", "HTTP 500"]);
    assert_mentions(&text(&train().stderr), &["Pushed to", "team/sums"]);
    assert_eq!(hubs.repo("models/team/sums")["files"], checksums(&sandbox.path("run/model")));
}

#[test]
fn the_push_of_another_tools_job_is_imported() {
    let sandbox = Sandbox::new();
    let command = "import -- swift sft --model a/b --dataset data.jsonl --push_to_hub true \
                   --hub_model_id me/sums --hub_private_repo false";
    let words = Vec::from_iter(command.split_whitespace());
    let job = succeeded(sandbox.nibble(&words).output().unwrap())["params"].take();
    let push = json!({"push_to_hub": true, "hub_model_id": "me/sums", "hub_private_repo": false});
    assert_eq!(merged(job.clone(), &push), job);
}
