//! Tests searching for jobs, repeating them, and freeing their disk space.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn jobs_are_found_by_words_tags_and_owner_a_page_at_a_time() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let [first, second] = sandbox.team(&server, ["first", "second"]);
    first.submit(&sandbox.job(json!({"name": "客服 Bot", "tags": ["a", "ab", "a"]})));
    first.submit(
        &sandbox.job(json!({"name": "100%", "tags": "ab，夜间", "data_path": "sample:intro"})),
    );
    second.submit(&sandbox.job(json!({"name": "1000", "notes": "the bot's baseline"})));
    let annotate = |body: Value| second.send("PATCH", "/api/v1/jobs/3", &[], &body.to_string());
    assert_eq!(annotate(json!({"tags": "夜间"})).json()["notes"], "the bot's baseline");
    assert_eq!(
        [
            annotate(json!({"epochs": 1})).status,
            annotate(json!({"notes": "a".repeat(4001)})).status
        ],
        [422, 422]
    );
    assert_eq!(first.job(1)["tags"], json!(["a", "ab"]));

    for (query, ids) in [
        (json!({"q": "BOT"}), vec![3, 1]),
        (json!({"q": "bot 客服"}), vec![1]),
        (json!({"q": "100%"}), vec![2]),
        (json!({"q": "intro"}), vec![2]),
        (json!({"q": "#3"}), vec![3]),
        (json!({"q": "' OR 1=1 --"}), vec![]),
        (json!({"tag": "a"}), vec![1]),
        (json!({"tag": "夜间", "owner": "first"}), vec![2]),
        (json!({"owner": "third"}), vec![]),
        (json!({"q": "bot", "limit": 1, "cursor": 2}), vec![1]),
    ] {
        assert_eq!(first.listed(&encoded(&query)), ids, "{query}");
    }
    assert_mentions(
        &first.get("/jobs?q=bot&limit=1").text(),
        &["id=\"job-3\"", "href=\"/jobs?q=bot&#38;limit=1&#38;cursor=1\""],
    );
}

/// Returns the text of the element with this id.
fn snippet(page: &str, id: &str) -> String {
    let escaped =
        page.split_once(&format!("id=\"as-{id}\"")).unwrap().1.split(['>', '<']).nth(1).unwrap();
    ['"', '\'', '<', '>', '&'].into_iter().fold(escaped.to_owned(), |text, c| {
        text.replace(&format!("&#{};", c as u32), &c.to_string())
    })
}

#[test]
fn the_copied_curl_command_flags_and_yaml_and_a_preset_each_make_the_same_job() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let token = sandbox.add_user("script");
    let [member] = sandbox.team(&server, ["member"]);
    let awkward = "-it's $(touch run) `a` \"b\" \\ !\n  1.10: no # 好\n";
    let job = sandbox.job(
        json!({"name": "1.10", "system_prompt": awkward, "shuffle": false, "learning_rate": 1e-7}),
    );
    let params = member.wait_until(member.submit(&job), "succeeded")["params"].clone();
    let page = member.get("/jobs/1").text();
    let on_form =
        member.submit_form("/jobs/preview", &job).json()["snippets"].as_str().unwrap().to_owned();
    assert_eq!(
        ["curl", "cli", "yaml"].map(|id| snippet(&on_form, id)),
        ["curl", "cli", "yaml"].map(|id| snippet(&page, id))
    );

    let shell = |script: String| {
        let path = format!(
            "{}:/usr/bin:/bin",
            std::path::Path::new(env!("CARGO_BIN_EXE_nibble")).parent().unwrap().display()
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(sandbox.path("")).env_clear();
        succeeded(
            command
                .envs([("PATH", &*path), ("NIBBLE_TOKEN", &token), ("OMP_NUM_THREADS", "1")])
                .output()
                .unwrap(),
        )
    };
    assert_eq!(shell(snippet(&page, "curl"))["params"], params);
    sandbox.write("job.yaml", snippet(&page, "yaml"));
    shell(snippet(&page, "cli"));
    shell("nibble train job.yaml --output-dir from-yaml".to_owned());
    for run in ["run", "from-yaml"] {
        assert_eq!(
            read_json(sandbox.path(run).join("job.json")),
            server.run(1).json("job.json"),
            "{run}"
        );
    }

    for epochs in [9, 1] {
        member.submit_form(
            "/presets",
            &merged(job.clone(), &json!({"form_preset": "mine", "epochs": epochs, "notes": "a"})),
        );
    }
    let presets = server.bearing(&token).get("/api/v1/presets").json()["presets"].clone();
    assert_eq!((presets.as_array().unwrap().len(), &presets[0]["owner"]), (1, &json!("member")));
    assert_eq!(member.post("/api/v1/jobs/check", &presets[0]["params"]).json()["params"], params);
    assert_eq!(snippet(&member.get("/jobs/new?preset=1").text(), "yaml"), snippet(&page, "yaml"));
    assert_eq!(
        member.post("/api/v1/presets", &json!({"name": " ", "params": {"epochs": 0}})).json()["errors"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_clean_up_frees_only_what_is_spare_and_a_result_in_use_is_not_deleted() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [member, other] = sandbox.team(&server, ["member", "other"]);
    let [own, others] = [&member, &other].map(|client| client.submit(&sandbox.job(json!({}))));
    member.wait_until(own, "succeeded");
    let stopped = member.submit(&sandbox.job(json!({"init_from": own, "epochs": 100_000})));
    server.run(stopped).wait_for_step(1);
    member.act(stopped, "stop");
    member.wait_until(stopped, "stopped");
    let on_disk = |id: u64| {
        let files = walkdir::WalkDir::new(server.run(id).0)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        let bytes: u64 = files.map(|file| file.metadata().unwrap().len()).sum();
        assert_eq!(member.job(id)["disk_bytes"], bytes);
        bytes
    };
    let before = [own, others, stopped].map(on_disk);
    assert_eq!(member.act(stopped, "clean").status, 409);
    member.submit_form("/storage", &json!({}));
    let after = [own, others, stopped].map(on_disk);
    assert!(
        after[0] < before[0]
            && after[1..] == before[1..]
            && server.run(own).adapter_path().exists()
    );

    let delete = |id: u64| member.send("DELETE", &format!("/api/v1/jobs/{id}"), &[], "").status;
    assert_eq!([own, stopped, own].map(delete), [409, 204, 204]);
}
