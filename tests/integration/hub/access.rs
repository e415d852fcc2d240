//! Tests the Hub's token, its refusals, its environment variables and the shared cache.

use serde_json::json;

use super::failure;
use crate::support::*;

/// Reads a model's configuration and tokenizer, but not its weights.
pub fn open_model(sandbox: &Sandbox, id: &str) -> std::process::Output {
    sandbox.inspect("data.jsonl", "llm-sft", &["--model", id])
}

#[test]
fn a_file_is_marked_absent_only_on_the_hubs_own_word() {
    let entry_not_found = "404\nX-Error-Code: EntryNotFound";
    for (head, is_marked) in [
        ("404".to_owned(), false),
        (format!("404\nX-Repo-Commit: {}", hub::COMMIT), false),
        (entry_not_found.to_owned(), false),
        (format!("{entry_not_found}\nX-Repo-Commit: {}", hub::COMMIT), true),
    ] {
        let answer = head.clone();
        let hub = hub::intercepted(hub::answer, move |request, _| {
            request.contains("special_tokens_map.json").then(|| (answer.clone(), ""))
        });
        let sandbox = hub::sandbox(&hub);
        succeeded(open_model(&sandbox, "org/tiny"));
        assert!(!hub.seen("special_tokens_map.json").is_empty());
        let marker =
            format!("hf/hub/models--org--tiny/.no_exist/{}/special_tokens_map.json", hub::COMMIT);
        assert_eq!(sandbox.path(&marker).exists(), is_marked, "{head}");
    }
}

#[test]
fn a_refusal_names_its_cause_and_not_the_spelling() {
    let narrow_token = "403\nX-Error-Message: Please enable access to public gated repositories";
    let revoked = "401\nX-Error-Message: Invalid credentials in Authorization header";
    for (method, head, words) in [
        ("HEAD", "403\nX-Error-Code: GatedRepo", ["is gated", "licence"]),
        ("HEAD", "403", ["refuses access to org/tiny", "licence"]),
        ("HEAD", narrow_token, ["Please enable access", "HF_TOKEN"]),
        ("GET", "403", ["refuses access to org/tiny", "licence"]),
        ("HEAD", revoked, ["does not accept the token", "HF_TOKEN"]),
    ] {
        let hub = hub::intercepted(hub::answer, move |request, _| {
            request.starts_with(method).then(|| (head.to_owned(), ""))
        });
        let error = hub::sandbox(&hub).refusal("run", json!({"model": "org/tiny"}));
        assert_mentions(&error, &words);
        assert!(!error.contains("spelling"), "{error}");
    }
}

#[test]
fn the_token_follows_a_redirect_only_to_the_endpoints_own_host_and_port() {
    let other_port = hub_datasets::start();
    for target in ["relative", "absolute", "other host", "other port"] {
        let other_url = other_port.url.clone();
        let hub = hub::intercepted(hub_datasets::answer, move |request, url| {
            let origin = match target {
                "relative" => String::new(),
                "absolute" => url.to_owned(),
                "other host" => url.replace("127.0.0.1", "localhost"),
                _ => other_url.clone(),
            };
            let path = request.split(' ').nth(1).unwrap();
            let moved = path.replace("/org/renamed/", "/org/sums/");
            (moved != path).then(|| (format!("307\nLocation: {origin}{moved}"), ""))
        });
        let mut sandbox = hub::sandbox(&hub);
        sandbox.variables.push(("HF_TOKEN", "secret".into()));
        succeeded(sandbox.inspect("org/renamed", "llm-sft", &[]));

        assert!(hub.seen("/org/renamed/").iter().all(|request| request.contains("Bearer secret")));
        let moved = if target == "other port" { &other_port } else { &hub }.seen("/org/sums/");
        let with_token = moved.iter().filter(|request| request.contains("secret")).count();
        assert!(moved.len() > 3, "{target}");
        assert_eq!(
            with_token,
            if target.starts_with("other") { 0 } else { moved.len() },
            "{target}"
        );
    }
}

#[test]
fn the_token_is_found_where_huggingface_hub_finds_it() {
    let hub = hub::start();
    let cases: [(&[(&str, &str)], bool); 6] = [
        (&[], false),
        (&[("HUGGING_FACE_HUB_TOKEN", "secret")], true),
        (&[("HUGGING_FACE_HUB_TOKEN", "secret"), ("HF_TOKEN", "other")], false),
        (&[("HF_TOKEN_PATH", "~/keys/token")], true),
        (&[("HF_HOME", "${HOME}/keys")], true),
        (&[("HF_TOKEN", "secret"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True")], false),
    ];
    for (variables, is_found) in cases {
        let mut sandbox = hub::sandbox(&hub);
        sandbox.write("keys/token", "secret\r\n");
        sandbox.variables.extend(variables.iter().map(|&(name, value)| (name, value.to_owned())));
        assert_eq!(open_model(&sandbox, "org/gated").status.success(), is_found, "{variables:?}");
    }
}

#[test]
fn the_cache_and_offline_variables_are_those_of_huggingface_hub() {
    let hub = hub::start();
    let mut sandbox = hub::sandbox(&hub);
    let config =
        |cache: &str| format!("{cache}/models--org--tiny/snapshots/{}/config.json", hub::COMMIT);
    sandbox.variables.push(("HUGGINGFACE_HUB_CACHE", "$HOME/old".into()));
    succeeded(open_model(&sandbox, "org/tiny"));
    assert!(sandbox.path(&config("old")).is_symlink());

    sandbox.variables.push(("HF_HUB_CACHE", "new".into()));
    sandbox.variables.push(("HF_HUB_DISABLE_SYMLINKS", "1".into()));
    succeeded(open_model(&sandbox, "org/tiny"));
    assert!(sandbox.path(&config("new")).symlink_metadata().unwrap().is_file());

    sandbox.variables.push(("TRANSFORMERS_OFFLINE", "1".into()));
    assert_mentions(&refused(open_model(&sandbox, "org/other")), &["TRANSFORMERS_OFFLINE"]);
    assert_eq!(hub.seen("org/other"), [""; 0]);
}

#[test]
fn the_timeout_variables_end_the_wait_for_a_silent_hub() {
    for (variable, path) in
        [("HF_HUB_ETAG_TIMEOUT", "model"), ("HF_HUB_DOWNLOAD_TIMEOUT", "data_path")]
    {
        // The mock hangs up after less than the default timeout, which would give another error.
        let silent = StandIn::start(|stream, _, _| {
            stream.set_read_timeout(Some(std::time::Duration::from_secs(40)))?;
            stream.peek(&mut [0]).map(drop)
        });
        let mut sandbox = hub::sandbox(&silent);
        sandbox.variables.push((variable, "1".into()));
        assert_mentions(
            &failure(&sandbox, json!({path: "org/sums"})),
            &["Cannot reach", "timeout"],
        );
    }
}
