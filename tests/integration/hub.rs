//! Downloads, against a stand-in for the Hub.

use serde_json::json;

use crate::support::*;

#[test]
fn a_model_lands_in_the_standard_cache_and_then_needs_no_network() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    sandbox.variables.push(("HF_TOKEN", "secret".to_owned()));
    let run = sandbox.train("online", json!({"model": "org/gated"}));
    assert!(
        run.events("phase")
            .iter()
            .any(|event| event["phase"] == "download" && event["total"].as_u64() > Some(0))
    );
    assert!(!run.json("job.json").to_string().contains("secret"));

    let storage = hub.seen("get /storage");
    assert!(
        storage.len() == 2 && storage[1].contains("range: bytes="),
        "the broken download is continued"
    );
    assert!(!storage.concat().contains("secret"), "the token does not follow a redirect");
    let repo = sandbox.path("hf/hub/models--org--gated");
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), hub::COMMIT);
    assert!(
        std::fs::read_link(repo.join("snapshots").join(hub::COMMIT).join("model.safetensors"))
            .unwrap()
            .starts_with("../../blobs")
    );

    let requests = hub.seen("").len();
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".to_owned()));
    assert_eq!(sandbox.train("offline", json!({"model": "org/gated"})).losses(), run.losses());
    assert_eq!(hub.seen("").len(), requests);
}

#[test]
fn each_way_of_not_getting_a_model_has_its_own_remedy() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/gated"})),
        &["gated", "licence", "HF_TOKEN"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/absent"})),
        &["no such model", "spelling"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/tiny", "model_revision": "v9"})),
        &["no revision “v9”"],
    );
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "../nowhere"})),
        &["neither a folder nor a Hub id"],
    );
    assert_eq!(hub.seen("get /storage"), [""; 0], "a check downloads no weights");
    assert_mentions(&sandbox.refusal("run", json!({"model": "org/corrupt"})), &["checksum"]);

    sandbox.variables[0].1 = StandIn::start(|_hung_up_on, _, _| Ok(())).url;
    assert_mentions(
        &sandbox.refusal("run", json!({"model": "org/tiny"})),
        &["Cannot reach", "HF_ENDPOINT"],
    );
}
