//! The accounts, everyone's tokens, and what jobs may reach.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use clap::ValueEnum;
use nibble::msg;
use nibble::params::Values;
use nibble::util::i18n::Message;

use super::Page;
use crate::accounts::Principal;
use crate::allowances;
use crate::error::ServiceError;
use crate::store::{Allowed, Change, Token, User};
use crate::web::{ApiError, App, Shared, form_values, text_of};

#[derive(Template)]
#[template(path = "admin.html")]
struct AdminPage<'a> {
    page: &'a Page,
    users: Vec<User>,
    tokens: Vec<Token>,
    lists: Vec<AllowList>,
    /// The form that was refused.
    typed: Values,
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
    /// What a field held, if its form is the one that `key` = `value` picks out.
    fn kept(&self, key: &str, value: &str, field: &str) -> String {
        if text_of(&self.typed, key) == value { text_of(&self.typed, field) } else { String::new() }
    }
}

async fn draft<'a>(app: &App, page: &'a Page) -> Result<AdminPage<'a>, ApiError> {
    let store = &app.queue.store;
    let list = |kind, [title, help]: [&str; 2], example, entries| AllowList {
        kind,
        title: page.t(title),
        help: page.t(help),
        example,
        entries,
    };
    let (folders, webhooks) =
        (store.allowed(Allowed::Folder).await?, store.allowed(Allowed::Webhook).await?);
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
        typed: Values::new(),
        done: None,
        errors: Vec::new(),
    })
}

pub async fn show(State(app): State<Shared>, page: Page) -> Result<Response, ApiError> {
    Ok(page.render(&draft(&app, &page).await?))
}

/// With a word of confirmation where the page would not show the change.
async fn act(app: &App, principal: &Principal, form: &Values) -> Result<Option<Message>, ApiError> {
    let (accounts, store, field) = (&app.accounts, &app.queue.store, |name| text_of(form, name));
    let (name, action) = (field("name"), field("action"));
    match (
        action.as_str(),
        Change::from_str(&action, false),
        Allowed::from_str(&field("kind"), false),
    ) {
        ("add", ..) => {
            // The first account locks this page, so it had better open it too.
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
    page: Page,
    principal: Principal,
    body: Bytes,
) -> Result<Response, ApiError> {
    let typed = form_values(&body);
    Ok(match act(&app, &principal, &typed).await {
        Ok(None) => Redirect::to("/admin").into_response(),
        Ok(done) => page.render(&AdminPage { done, ..draft(&app, &page).await? }),
        Err(problem) => {
            let refused =
                AdminPage { typed, errors: problem.causes(page.lang), ..draft(&app, &page).await? };
            (problem.status, page.render(&refused)).into_response()
        }
    })
}
