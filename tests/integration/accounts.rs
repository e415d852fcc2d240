//! Tests passwords, sessions and API tokens.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn the_first_account_locks_a_running_server_and_its_old_jobs_are_the_admins() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let old = server.submit(&sandbox.job(json!({})));
    assert_eq!(
        server
            .submit_form("/admin", &json!({"action": "add", "name": "first", "password": PASSWORD}))
            .status,
        303
    );
    let refusal = server.get("/api/v1/jobs?lang=zh");
    assert!(
        refusal.status == 401
            && refusal.header("www-authenticate") == "Bearer"
            && has_chinese(&refusal.text())
    );
    assert_eq!(server.with("hx-request", "true").get("/jobs").header("hx-refresh"), "true");

    let [member] = sandbox.team(&server, ["member"]);
    assert_eq!(member.with("host", "box.example").get("/api/v1/jobs").status, 200);
    assert_eq!(
        [member.act(old, "stop").status, server.log_in("FIRST", PASSWORD).act(old, "stop").status],
        [403, 200]
    );
    for (arguments, input, cause) in [
        (["user", "add", "Member"], PASSWORD, "already exists"),
        (["user", "add", "a b"], PASSWORD, "letters"),
        (["user", "add", "new"], "short", "8 to 256"),
        (["token", "create", "new"], "", "no account “new”"),
    ] {
        assert_mentions(&refused(sandbox.manage(&arguments, input)), &[cause]);
    }
    for change in ["member", "disabled"] {
        assert_mentions(
            &refused(sandbox.manage(&["user", "set", "first", change], "")),
            &["only admin"],
        );
    }
}

#[test]
fn a_session_needs_its_own_page_and_ends_with_a_logout_a_new_password_or_its_account() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [admin, script] = sandbox.team(&server, ["admin", "member"]);
    let login = json!({"name": "member", "password": PASSWORD});
    for (next, target) in [
        ("/jobs%3Fq=a", "/jobs?q=a"),
        ("//site.example", "/"),
        ("/%5Csite.example", "/"),
        ("http://a", "/"),
    ] {
        assert_eq!(
            server.submit_form(&format!("/login?next={next}"), &login).header("location"),
            target
        );
    }
    assert_eq!(
        server.with("origin", "http://site.example").submit_form("/login", &login).status,
        403
    );
    let reply = server.with("x-forwarded-proto", "https").submit_form("/login", &login);
    assert_mentions(reply.header("set-cookie"), &["HttpOnly", "SameSite=Lax", "Secure"]);
    let cookie = reply.header("set-cookie").split(';').next().unwrap();
    let clean_up = |header: &[(&str, &str)]| {
        server.with("cookie", cookie).send("POST", "/storage", header, "").status
    };
    let senders: [&[_]; 4] = [
        &[],
        &[("origin", "http://site.example")],
        &[("sec-fetch-site", "same-site")],
        &[("origin", &server.url)],
    ];
    assert_eq!(senders.map(clean_up), [403, 403, 403, 303]);
    assert_eq!(
        server.bearing(cookie.split_once('=').unwrap().1).get("/metrics").status,
        401,
        "a session is no token"
    );

    let is_in = |client: &Client| client.get("/api/v1/jobs").status == 200;
    let [left, other, own] = [(); 3].map(|()| server.log_in("member", PASSWORD));
    left.submit_form("/logout", &json!({}));
    assert_eq!([&left, &other].map(is_in), [false, true]);
    let change = |current| {
        own.submit_form(
            "/account",
            &json!({"action": "password", "current": current, "password": "another one", "again": "another one"}),
        )
    };
    assert_eq!([change("a guess").status, change(PASSWORD).status], [422, 200]);
    let fresh = server.log_in("member", "another one");
    assert_eq!([&other, &fresh, &script].map(is_in), [false, true, true]);
    admin.submit_form("/admin", &json!({"action": "disabled", "name": "member"}));
    assert_eq!([&fresh, &script].map(is_in), [false, false]);
    assert_eq!(
        server.submit_form("/login", &json!({"name": "member", "password": "another one"})).status,
        401
    );
}

#[test]
fn guessing_is_throttled_without_locking_the_user_out_elsewhere() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    sandbox.add_user("member");
    let guesser = server.with("x-forwarded-for", "192.0.2.1");
    let guess = |password: &str| {
        guesser.submit_form("/login", &json!({"name": "member", "password": password}))
    };
    assert_eq!([(); 6].map(|()| guess("a guess").status), [401, 401, 401, 401, 401, 429]);
    let reply = guess(PASSWORD);
    assert!(reply.status == 429 && reply.header("retry-after").parse::<u32>().unwrap() > 60);
    server.log_in("member", PASSWORD);
}

#[test]
fn a_token_is_revoked_by_its_owner_or_an_admin_only() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [first, second, third] = sandbox.team(&server, ["first", "second", "third"]);
    let revoke = |client: &Client, id: u32| {
        client.submit_form("/account", &json!({"action": "revoke", "token": id})).status
    };
    assert_eq!([revoke(&second, 1), revoke(&second, 2)], [403, 303]);
    assert!(sandbox.manage(&["token", "revoke", "3"], "").status.success());
    assert_eq!(
        [first, second, third].map(|client| client.get("/api/v1/jobs").status),
        [200, 401, 401]
    );
    wait_for("its use on record", || {
        succeeded(sandbox.manage(&["token", "list"], ""))[0]["last_used_at"].as_str().map(drop)
    });
}

#[test]
fn secrets_reach_no_job_no_log_and_no_page() {
    let mut sandbox = Sandbox::new();
    let hub = StandIn::start(|_, _, _| Ok(()));
    let endpoint = hub.url.replace("://", "://mirror:secret-of-mirror@");
    sandbox.variables = vec![("HF_ENDPOINT", endpoint), ("HF_TOKEN", "secret-of-hub".into())];
    let server = Server::start(&sandbox);
    let token = sandbox.add_user("other");
    let [member] = sandbox.team(&server, ["member"]);
    sandbox.allow("webhook", &hub.url);
    let browser = server.log_in("member", PASSWORD);
    let id =
        member
            .submit(&sandbox.job(
                json!({"webhook_url": format!("{}/secret-of-hook?secret-of-query", hub.url)}),
            ));
    wait_for("the webhook to fail", || member.job(id)["webhook"]["error"].as_str().map(drop));

    let pages = [
        "/jobs",
        "/jobs/1",
        "/jobs/1/clone",
        "/account",
        "/api/v1/jobs/1?key=secret-of-url",
        "/metrics",
    ]
    .map(|path| browser.get(path));
    let refusals = [
        server.bearing(&token).post(
            "/api/v1/jobs",
            &sandbox.job(json!({"model": "a/b", "hf_token": "secret-of-user"})),
        ),
        server.submit_form("/login", &json!({"name": "member", "password": "secret-of-login"})),
    ];
    assert_mentions(&refusals[0].text(), &[&hub.url]);
    wait_for("the request log", || {
        sandbox.server_log().contains("127.0.0.1 - POST /login 401").then_some(())
    });
    let files = walkdir::WalkDir::new(sandbox.path("server/runs"))
        .into_iter()
        .flatten()
        .filter_map(|file| std::fs::read(file.path()).ok());
    let seen = pages
        .iter()
        .chain(&refusals)
        .map(Reply::text)
        .chain(files.map(|file| text(&file)))
        .chain([sandbox.server_log()]);
    let proofs = [&token, PASSWORD, browser.headers[0].1.split_once('=').unwrap().1];
    for text in seen {
        assert!(
            !text.contains("secret-of") && !proofs.iter().any(|proof| text.contains(proof)),
            "{text}"
        );
    }
    let database = ["server/nibble.db", "server/nibble.db-wal"].map(|name| sandbox.path(name));
    let stored = database.each_ref().map(|file| text(&std::fs::read(file).unwrap())).concat();
    assert!(stored.contains("$argon2id$") && !proofs.iter().any(|proof| stored.contains(proof)));
    assert_eq!(
        database.map(|file| file.metadata().unwrap().permissions().mode() & 0o777),
        [0o600; 2]
    );
}
