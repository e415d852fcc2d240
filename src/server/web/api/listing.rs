//! Parses query parameters, for both the API and the pages.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use nibble::msg;
use nibble::params::{Values, parse_number};
use nibble::protocol::CheckpointChoice;
use nibble::util::error::{AtField, Diagnostics, FieldError};
use nibble::util::i18n::{excerpt, list, out_of_range};

use crate::queue::MAX_SWEEP_JOBS;
use crate::store::{JobId, Listing, Status};
use crate::web::{ApiError, form_values, text_of};

pub const DEFAULT_LIMIT: u32 = 50;
pub const MAX_LIMIT: u32 = 1000;
pub const MAX_SEARCH_CHARS: usize = 200;
/// All of a job's tags together are no longer than this.
const MAX_TAG_CHARS: usize = 400;

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Listing, ApiError> {
        let query = form_values(parts.uri.query().unwrap_or_default().as_bytes());
        let given = |name| Some(text_of(&query, name)).filter(|text| !text.is_empty());
        let mut diagnostics = Diagnostics::default();
        let status = given("status").and_then(|name| {
            let unknown = msg!(
                "value-not-a-choice",
                value = excerpt(&name),
                choices = list(Status::ALL.map(Status::name))
            );
            diagnostics.keep(
                Status::ALL
                    .into_iter()
                    .find(|status| status.name() == name)
                    .ok_or(unknown)
                    .at("status"),
            )
        });
        let search = text_of(&query, "q");
        if search.chars().count() > MAX_SEARCH_CHARS {
            diagnostics.error("q", msg!("value-too-long", limit = MAX_SEARCH_CHARS));
        }
        if text_of(&query, "tag").chars().count() > MAX_TAG_CHARS {
            diagnostics.error("tag", msg!("value-too-long", limit = MAX_TAG_CHARS));
        }
        let listing = Listing {
            status,
            owner: given("owner"),
            tag: given("tag"),
            words: search.split_whitespace().map(Into::into).collect(),
            cursor: diagnostics
                .keep(positive_integer(&query, "cursor", u32::MAX))
                .flatten()
                .map(JobId::from),
            limit: diagnostics
                .keep(positive_integer(&query, "limit", MAX_LIMIT))
                .flatten()
                .unwrap_or(DEFAULT_LIMIT),
        };
        if diagnostics.errors.is_empty() {
            Ok(listing)
        } else {
            Err(ApiError::invalid(diagnostics.errors))
        }
    }
}

/// Reads an optional integer from 1 to `max`.
pub fn positive_integer(values: &Values, name: &str, max: u32) -> Result<Option<u32>, FieldError> {
    let Some(text) = Some(text_of(values, name)).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let number = parse_number(&text).filter(|number| (1..=max).contains(number));
    number.map(Some).ok_or_else(|| out_of_range(&text, 1.0..=f64::from(max))).at(name)
}

pub fn number_in(
    values: &Values,
    name: &str,
    range: std::ops::RangeInclusive<f64>,
) -> Result<Option<f64>, FieldError> {
    let Some(text) = Some(text_of(values, name)).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let outside = || out_of_range(&text, range.clone());
    parse_number(&text)
        .filter(|number| range.contains(number))
        .map(Some)
        .ok_or_else(outside)
        .at(name)
}

/// Returns the distinct ids in a query's `jobs` parameter, which may be repeated.
pub fn chosen_jobs(query: Option<&str>) -> Result<Vec<JobId>, FieldError> {
    let mut ids = std::collections::BTreeSet::new();
    for (_, typed) in form_urlencoded::parse(query.unwrap_or_default().as_bytes())
        .filter(|(name, _)| name == "jobs")
    {
        for entry in nibble::params::entries(&typed) {
            ids.insert(
                entry
                    .trim_start_matches('#')
                    .parse()
                    .map_err(|_| msg!("compare-bad-number", value = excerpt(entry)))
                    .at("jobs")?,
            );
        }
    }
    if ids.len() > MAX_SWEEP_JOBS {
        return Err(msg!("compare-too-many", limit = MAX_SWEEP_JOBS)).at("jobs");
    }
    Ok(ids.into_iter().collect())
}

/// Reads an optional `true` or `false`.
pub fn flag(values: &Values, name: &str) -> Result<Option<bool>, FieldError> {
    let text = text_of(values, name);
    let not_a_flag = |_| msg!("value-not-bool", value = excerpt(&text));
    (!text.is_empty()).then(|| text.parse().map_err(not_a_flag)).transpose().at(name)
}

pub fn checkpoint(values: &Values) -> Result<Option<CheckpointChoice>, ApiError> {
    let text = text_of(values, "checkpoint");
    (!text.is_empty()).then(|| text.parse()).transpose().at("checkpoint").map_err(ApiError::at)
}
