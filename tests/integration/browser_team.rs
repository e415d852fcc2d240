//! Tests in headless Chromium what members and admins see when they share a server.

use nibble::msg;
use nibble::util::i18n::Lang;
use serde_json::json;

use crate::support::*;

impl Browser {
    /// Presses a button twice, with the first request under way, as on a slow link.
    async fn double_click(&self, selector: &str) {
        self.find(selector).await;
        let script = format!(
            "(document.documentElement.dataset.left = '', ((button) => {{
                button.click();
                addEventListener('submit', (event) => (sessionStorage.wasHeldBack = event.defaultPrevented));
                button.click();
            }})(document.querySelector({})))",
            json!(selector)
        );
        self.evaluate(&script).await;
        self.find("html:not([data-left])").await;
        assert_eq!(self.evaluate("sessionStorage.wasHeldBack").await, "true");
        self.evaluate("sessionStorage.clear()").await;
        assert!(!self.has(".notice.error, .empty").await);
    }
}

#[tokio::test]
async fn disabling_an_account_is_for_good_and_a_reset_lifts_a_lockout() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let [admin] = sandbox.team(&server, ["admin"]);
    admin.wait_until(admin.submit(&sandbox.job(json!({}))), "running");
    let browser = Browser::open(&sandbox, "en").await;
    browser.go(&server, "/admin").await;
    browser.log_in("admin").await;
    for (lang, name) in Lang::ALL.into_iter().zip(["Émile", "Жанна"]) {
        browser.go(&server, &format!("/admin?lang={}", lang.tag())).await;
        let add = async |name: &str| {
            browser.find("#add [name=name]").await.send_keys(name).await.unwrap();
            browser.find("#add [name=password]").await.send_keys(PASSWORD).await.unwrap();
        };
        add(name).await;
        browser.double_click("#add button").await;
        let lower = name.to_lowercase();
        add(&lower).await;
        browser.follow("#add button").await;
        assert_eq!(
            browser.text(".notice.error").await,
            msg!("user-exists", name = &lower).render(lang)
        );

        let session = server.log_in(&lower, PASSWORD);
        let token =
            server.bearing(text(&sandbox.manage(&["token", "create", name], "").stdout).trim());
        let id = token.submit(&sandbox.job(json!({"name": name, "tags": format!("{name}*")})));
        for filter in
            [json!({"q": lower}), json!({"tag": format!("{lower}*")}), json!({"owner": lower})]
        {
            assert_eq!(admin.listed(&encoded(&filter)), [id], "{filter}");
        }
        assert!(admin.listed(&encoded(&json!({"tag": "*"}))).is_empty());
        let row = format!("form:has([name=name][value={name}])");
        browser.confirm(&format!("{row} [value=disabled]")).await;
        browser.follow(&format!("{row} [value=enabled]")).await;
        assert_eq!([session, token].map(|client| client.get("/api/v1/jobs").status), [401, 401]);
        browser.go(&server, &format!("/jobs/{id}")).await;
        assert_eq!(
            browser.text("#live:has(#status.stopped) .notice").await,
            lang.text("job-owner-disabled")
        );
        browser.double_click("#resume").await;
        assert_eq!(admin.submit_form(&format!("/jobs/{id}/resume"), &json!({})).status, 303);

        let log_in = |password: &str| {
            server.submit_form("/login", &json!({"name": name, "password": password})).status
        };
        assert_eq!([(); 6].map(|()| log_in("a wrong guess"))[5], 429);
        let look_alike = json!({"name": format!("{name}\0x"), "password": PASSWORD});
        assert_eq!(server.submit_form("/login", &look_alike).status, 401);
        browser.go(&server, "/admin").await;
        browser
            .find(&format!("{row} [name=password]"))
            .await
            .send_keys("another password")
            .await
            .unwrap();
        browser.follow(&format!("{row} [value=password]")).await;
        assert_eq!(log_in("another password"), 303);

        browser.go(&server, "/account").await;
        for name in ["current", "password", "again"] {
            browser.fill(name, PASSWORD).await;
        }
        browser.double_click("[value=password]").await;
        assert_eq!(browser.text(".notice.success").await, lang.text("password-changed"));
    }
}

#[tokio::test]
async fn a_button_is_offered_only_where_it_works_and_a_refusal_returns_to_its_page() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [admin, member] = sandbox.team(&server, ["admin", "member"]);
    let done = admin.submit(&sandbox.job(json!({})));
    admin.wait_until(done, "succeeded");
    let running = admin.submit(&sandbox.job(json!({"epochs": 100_000})));
    admin.wait_until(running, "running");

    let only = member.submit(&sandbox.job(json!({})));
    let browser = Browser::open(&sandbox, "en").await;
    browser.go(&server, "/jobs").await;
    browser.log_in("member").await;
    let format = "adapter";
    for lang in Lang::ALL {
        browser.go(&server, &format!("/jobs/{only}?lang={}", lang.tag())).await;
        assert!(browser.has("#stop").await && !browser.has("#first, #later").await);

        browser.go(&server, &format!("/jobs/{done}/exports")).await;
        browser.follow(&format!("#offer-{format} button")).await;
        browser.find(&format!("#export-{format} .primary")).await;
        std::fs::remove_dir_all(server.run(done).0.join("exports").join(format)).unwrap();
        browser.follow(&format!("#export-{format} .primary")).await;
        assert_eq!(
            browser.text("#notice.error").await,
            msg!("job-no-such-file", name = format).render(lang)
        );
        assert!(browser.has("#offer-merged").await);
    }
    let last = member.submit(&sandbox.job(json!({})));
    for (id, button) in [(only, "#later"), (last, "#first")] {
        browser.go(&server, &format!("/jobs/{id}")).await;
        assert_eq!(
            browser
                .evaluate(
                    "[...document.querySelectorAll('#first, #later')].map(({ id }) => `#${id}`)"
                )
                .await,
            json!([button])
        );
    }

    // A job that waits to start from an export keeps that from being cleaned up or deleted.
    let export = admin.post(&format!("/api/v1/jobs/{done}/exports"), &json!({"format": format}));
    assert_eq!(export.status, 201, "{}", export.text());
    let export = export.json();
    let waiting = format!("#{}", admin.submit(&sandbox.job(json!({"init_from": export["path"]}))));
    browser.go(&server, "/account").await;
    browser.follow("#logout").await;
    browser.log_in("admin").await;
    for lang in Lang::ALL {
        browser.go(&server, &format!("/jobs/{done}?lang={}", lang.tag())).await;
        browser.confirm("#delete").await;
        assert_eq!(
            browser.text("#notice.error").await,
            msg!("job-in-use", jobs = &waiting).render(lang)
        );
        browser.go(&server, "/storage").await;
        browser.confirm("#clean").await;
        assert_mentions(
            &browser.text("#notice").await,
            &[&lang.text("storage-freed-nothing"), "#1", &waiting],
        );
    }
}
