//! The pages. All of them work without JavaScript, which only adds live updates and convenience.

mod chart;
mod column_choices;
mod control;
mod datasets;
mod estimate;
mod example;
mod filled;
mod form;
mod histogram;
mod job;
mod list;
mod predictions;
mod prefill;
mod preview;
mod schedule;

use std::convert::Infallible;

use askama::Template;
use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use nibble::i18n::{Lang, Message};

use super::api::datasets::body_limit;
use super::{Shared, assets, language};

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(home))
        .route("/jobs", get(list::show).post(form::submit))
        .route("/jobs/new", get(form::show).post(form::show_again))
        .route("/jobs/check", get(home).post(form::check))
        .route("/jobs/preview", post(form::preview))
        .route("/jobs/estimate", post(form::estimate))
        .route("/jobs/{id}", get(job::show))
        .route("/jobs/{id}/chart", get(chart::series))
        .route("/jobs/{id}/clone", get(form::clone_of))
        .route("/jobs/{id}/stop", post(job::stop))
        .route("/jobs/{id}/resume", post(job::resume))
        .route("/jobs/{id}/first", post(job::move_to_front))
        .route("/jobs/{id}/export", post(job::export))
        .route("/jobs/{id}/delete", post(job::delete))
        .route(
            "/datasets",
            post(datasets::upload).layer(DefaultBodyLimit::max(body_limit() as usize)).get(datasets::show),
        )
        .route("/datasets/preview", get(preview::show).post(preview::show_for_form))
        .route("/datasets/{id}/delete", post(datasets::delete))
}

/// What every page needs to know of its request.
pub struct Page {
    pub lang: Lang,
    uri: Uri,
    /// htmx is refreshing a page that is already open.
    is_poll: bool,
}

impl<S: Sync> FromRequestParts<S> for Page {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Page, Infallible> {
        let lang = language::of(&parts.uri, &parts.headers);
        Ok(Page { lang, uri: parts.uri.clone(), is_poll: parts.headers.contains_key("hx-request") })
    }
}

impl Page {
    fn t(&self, key: &str) -> String {
        self.lang.text(key)
    }

    fn say(&self, message: &Message) -> String {
        message.render(self.lang)
    }

    /// For a script to refuse a file before sending it: the limit, and what to say.
    fn upload_limit(&self) -> (u64, String) {
        let limit = nibble::limits::limits().max_upload_size;
        (limit, self.say(&nibble::msg!("limit-upload", limit = nibble::i18n::bytes(limit))))
    }

    fn asset(&self, path: &str) -> String {
        assets::url(path)
    }

    fn other_lang(&self) -> Lang {
        if self.lang == Lang::En { Lang::Zh } else { Lang::En }
    }

    /// This page's query, asking for `lang`.
    fn in_lang(&self, lang: Lang) -> String {
        let kept =
            form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()).filter(|(name, _)| name != "lang");
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).append_pair("lang", lang.tag()).finish()
        )
    }

    /// Remembers a language that the visitor has just asked for.
    fn respond(&self, body: impl IntoResponse) -> Response {
        let chosen = language::asked_for(&self.uri).filter(|_| !self.is_poll);
        (AppendHeaders(chosen.map(|lang| (header::SET_COOKIE, language::cookie(lang)))), body).into_response()
    }

    fn render(&self, template: &impl Template) -> Response {
        self.respond(template.render().map(Html).map_err(super::Problem::from))
    }
}

async fn home(page: Page) -> Response {
    page.respond(Redirect::to("/jobs/new"))
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    page: &'a Page,
    status: u16,
    message: String,
}

pub fn error(page: Page, status: StatusCode, message: &Message) -> Response {
    page.render(&ErrorPage { page: &page, status: status.as_u16(), message: message.render(page.lang) })
}
