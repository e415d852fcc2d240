//! Renders the HTML pages.
//!
//! All but the playground work without JavaScript, which only adds charts, live updates and
//! convenience.

pub mod account;
pub mod admin;
mod boxes;
pub mod chart;
pub mod checkpoints;
mod column_choices;
pub mod compare;
pub mod datasets;
pub mod evaluations;
mod example;
pub mod exports;
pub mod form;
mod gauges;
mod histogram;
pub mod job;
mod job_view;
pub mod list;
pub mod login;
pub mod notes;
pub mod playground;
mod predictions;
pub mod preview;
mod preview_results;
pub mod pushes;
pub mod reference;
mod rewards;
mod scatter;
mod scores;
mod snippets;
pub mod storage;
mod tradeoff_plot;

use std::convert::Infallible;

use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Uri, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use nibble::util::i18n::{Lang, Message};

use super::notice::{self, Notice};
use super::{ApiError, access, assets, language, proxy};
use crate::accounts::Principal;
use crate::store::UserId;

/// The request context that every page's template receives.
pub struct PageContext {
    pub lang: Lang,
    /// The path prefix of every link, which is set when the server is behind a reverse proxy.
    root: &'static str,
    /// This is `None` for an unauthenticated visitor.
    principal: Option<Principal>,
    base_url: String,
    uri: Uri,
    /// Whether htmx is refreshing a page that is already open.
    is_poll: bool,
    /// This is the outcome of the action that has led to this page.
    notice: Option<Notice>,
}

impl<S: Sync> FromRequestParts<S> for PageContext {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<PageContext, Infallible> {
        let is_poll = parts.headers.contains_key("hx-request");
        Ok(PageContext {
            lang: language::of(&parts.uri, &parts.headers).with_labels(),
            root: proxy::prefix(),
            principal: access::principal(&parts.extensions).cloned(),
            base_url: proxy::base_url(&parts.headers),
            uri: parts.uri.clone(),
            is_poll,
            notice: Notice::of(&parts.headers).filter(|_| !is_poll && parts.method.is_safe()),
        })
    }
}

impl PageContext {
    fn t(&self, key: &str) -> String {
        self.lang.text(key)
    }

    fn say(&self, message: &Message) -> String {
        message.render(self.lang)
    }

    /// Returns the name of the user who is logged in. A server with no accounts has none.
    fn user_name(&self) -> Option<&str> {
        self.principal.as_ref()?.name.as_deref()
    }

    fn is_admin(&self) -> bool {
        self.principal.as_ref().is_some_and(|principal| principal.is_admin)
    }

    fn may_change(&self, owner: &UserId) -> bool {
        self.principal.as_ref().is_some_and(|principal| principal.may_change(*owner))
    }

    fn ago(&self, time: &i64) -> String {
        crate::wording::ago(*time, self.lang)
    }

    /// Returns the upload limit in bytes and its error message, so that a script can reject a file
    /// before sending it.
    fn upload_limit(&self) -> (u64, String) {
        let limit = nibble::util::limits::limits().max_upload_size;
        (limit, self.say(&nibble::msg!("limit-upload", limit = nibble::util::i18n::bytes(limit))))
    }

    fn asset(&self, path: &str) -> String {
        assets::url(path)
    }

    fn other_lang(&self) -> Lang {
        if self.lang.with_names() == Lang::EN { Lang::ZH } else { Lang::EN }
    }

    /// Returns this page's query string without the `dropped` keys, and with `name` set to `value`.
    /// Empty values are left out.
    fn query_with(&self, dropped: &[&str], name: &str, value: &str) -> String {
        let kept = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()).filter(
            |(other, value)| other != name && !dropped.contains(&&**other) && !value.is_empty(),
        );
        let added = Some((name, value)).filter(|_| !value.is_empty());
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(kept)
                .extend_pairs(added)
                .finish()
        )
    }

    fn in_lang(&self, lang: Lang) -> String {
        self.query_with(&[], "lang", lang.tag())
    }

    /// Returns the query string that keeps the chosen checkpoint on a link to another of the job's pages.
    fn checkpoint_query(&self) -> String {
        let query = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        let step = query
            .filter(|(name, _)| name == "checkpoint")
            .find_map(|(_, value)| value.parse::<u64>().ok());
        step.map(|step| format!("?checkpoint={step}")).unwrap_or_default()
    }

    /// Builds the response, with a cookie that remembers a language the visitor has just asked for.
    fn respond(&self, body: impl IntoResponse) -> Response {
        let chosen = language::asked_for(&self.uri).filter(|_| !self.is_poll);
        (AppendHeaders(chosen.map(|lang| (header::SET_COOKIE, language::cookie(lang)))), body)
            .into_response()
    }

    fn render(&self, template: &impl Template) -> Response {
        let shown = self.notice.as_ref().map(|_| (header::SET_COOKIE, notice::removal_cookie()));
        self.respond((AppendHeaders(shown), template.render().map(Html).map_err(ApiError::from)))
    }
}

pub async fn home(page: PageContext) -> Response {
    page.respond(Redirect::to("/jobs/new"))
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    page: &'a PageContext,
    status: u16,
    causes: Vec<String>,
}

pub fn error(page: &PageContext, error: &ApiError) -> Response {
    page.render(&ErrorPage { page, status: error.status.as_u16(), causes: error.causes(page.lang) })
}
