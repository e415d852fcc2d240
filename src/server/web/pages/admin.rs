//! Serves the admin page: accounts, everyone's tokens, and the folder and webhook allow lists.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use clap::ValueEnum;
use nibble::msg;
use nibble::params::Values;
use nibble::util::i18n::Message;

use super::PageContext;
use crate::accounts::Principal;
use crate::allowances;
use crate::error::ServiceError;
use crate::store::{Allowed, Change, Token, User};
use crate::web::{ApiError, App, Shared, form_values, text_of};

#[derive(Template)]
#[template(path = "admin.html")]
struct AdminPage<'a> {
    page: &'a PageContext,
    users: Vec<User>,
    tokens: Vec<Token>,
    lists: Vec<AllowList>,
    /// The values of a form that was rejected, so that the page can show them again.
    submitted: Values,
    done: Option<Message>,
    errors: Vec<String>,
}

struct AllowList {
    kind: &'static str,
    title: String,
    help: String,
    example: &'static str,
    entries: Vec<String>,
}

impl AdminPage<'_> {
    /// Returns what was submitted for `field`, if the rejected form had `value` for `key`. That
    /// pair tells the page's forms apart.
    fn submitted_value(&self, key: &str, value: &str, field: &str) -> String {
        if text_of(&self.submitted, key) == value {
            text_of(&self.submitted, field)
        } else {
            String::new()
        }
    }
}

async fn load_page<'a>(app: &App, page: &'a PageContext) -> Result<AdminPage<'a>, ApiError> {
    let store = &app.queue.store;
    let list = |kind, [title, help]: [&str; 2], example, entries| AllowList {
        kind,
        title: page.t(title),
        help: page.t(help),
        example,
        entries,
    };
    let folders = store.allowed(Allowed::Folder).await?;
    let webhooks = store.allowed(Allowed::Webhook).await?;
    Ok(AdminPage {
        page,
        users: store.users().await?,
        tokens: store.tokens().await?,
        lists: vec![
            list("folder", ["admin-folders", "admin-folders-help"], "/data", folders),
            list(
                "webhook",
                ["admin-webhooks", "admin-webhooks-help"],
                "https://ci.example.com/hooks",
                webhooks,
            ),
        ],
        submitted: Values::new(),
        done: None,
        errors: Vec::new(),
    })
}

pub async fn show(State(app): State<Shared>, page: PageContext) -> Result<Response, ApiError> {
    Ok(page.render(&load_page(&app, &page).await?))
}

/// Applies a form's action. Returns a confirmation where the page would not show the change.
async fn apply_action(
    app: &App,
    principal: &Principal,
    form: &Values,
) -> Result<Option<Message>, ApiError> {
    let accounts = &app.accounts;
    let store = &app.queue.store;
    let field = |name| text_of(form, name);
    let name = field("name");
    let action = field("action");
    match (
        action.as_str(),
        Change::from_str(&action, false),
        Allowed::from_str(&field("kind"), false),
    ) {
        ("add", ..) => {
            // Adding the first account puts this page behind a login, so that account must be an
            // admin.
            let is_admin = form.contains_key("admin") || principal.name.is_none();
            accounts.add(name.trim(), &field("password"), is_admin).await?;
        }
        ("password", ..) => {
            accounts.set_password(&accounts.user(&name).await?, &field("password")).await?;
            return Ok(Some(msg!("admin-password-set", name = name)));
        }
        (_, Ok(change), _) => accounts.change(&accounts.user(&name).await?, change).await?,
        ("revoke", ..) => {
            accounts.revoke_token(field("token").parse().unwrap_or_default(), principal).await?
        }
        ("allow", _, Ok(kind)) => {
            let value = allowances::settle(kind, &field("value"))
                .map_err(|message| ServiceError::at("value", message))?;
            store.allow(kind, &value).await?;
        }
        ("withdraw", _, Ok(kind)) => drop(store.disallow(kind, &field("value")).await?),
        _ => return Err(ApiError::new(StatusCode::BAD_REQUEST, msg!("http-bad-request"))),
    }
    Ok(None)
}

pub async fn change(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Result<Response, ApiError> {
    let submitted = form_values(&body);
    Ok(match apply_action(&app, &principal, &submitted).await {
        Ok(None) => Redirect::to("/admin").into_response(),
        Ok(done) => page.render(&AdminPage { done, ..load_page(&app, &page).await? }),
        Err(error) => {
            let refused = AdminPage {
                submitted,
                errors: error.causes(page.lang),
                ..load_page(&app, &page).await?
            };
            (error.status, page.render(&refused)).into_response()
        }
    })
}
