//! Handles the routes that create, show and stop sweeps.

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use nibble::msg;
use nibble::params::Values;
use nibble::util::i18n::{Lang, excerpt};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::body::JsonOrForm;
use super::jobs::{JobBody, idempotency_key};
use super::listing::number_in;
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::queue::{Oversized, Variation};
use crate::store::{Sweep, SweepId};
use crate::tradeoff::{MAX_TOLERANCE, Tradeoff};
use crate::web::language::Language;
use crate::web::{API, ApiError, Shared, form_values};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Sweep")]
pub struct SweepBody {
    id: SweepId,
    ladder: bool,
    /// This is true once none of the sweep's jobs is waiting or running.
    finished: bool,
    #[serde(flatten)]
    tradeoff: Tradeoff,
    jobs: Vec<JobBody>,
}

impl SweepBody {
    fn of(
        Sweep { id, is_ladder, jobs, .. }: Sweep,
        tolerance: Option<f64>,
        lang: Lang,
    ) -> Json<SweepBody> {
        Json(SweepBody {
            id,
            ladder: is_ladder,
            finished: !jobs.iter().any(|job| job.status.is_active()),
            tradeoff: Tradeoff::among(&Vec::from_iter(&jobs), tolerance),
            jobs: jobs.into_iter().map(|job| JobBody::of(job, lang)).collect(),
        })
    }
}

pub fn tolerance(query: Option<&str>) -> Result<Option<f64>, ApiError> {
    number_in(&form_values(query.unwrap_or_default().as_bytes()), "tolerance", 0.0..=MAX_TOLERANCE)
        .map_err(ApiError::at)
}

fn read(mut body: Values) -> Result<(Values, Variation), ServiceError> {
    let [params, grid, ladder] =
        ["params", "grid", "ladder"].map(|name| body.remove(name).unwrap_or_default());
    if let Some(name) = body.keys().next().map(|name| excerpt(name)) {
        return Err(ServiceError::at(
            &name,
            msg!("field-unknown", name = &name, known = "params, grid, ladder"),
        ));
    }
    let Value::Object(params) = params else {
        return Err(ServiceError::at("params", msg!("preset-no-params")));
    };
    match (grid, ladder) {
        (Value::Object(grid), Value::Null | Value::Bool(false)) => {
            Ok((params, Variation::Grid(grid)))
        }
        (Value::Null, Value::Bool(true)) => Ok((params, Variation::Ladder)),
        _ => Err(ServiceError::at("grid", msg!("sweep-needs-grid"))),
    }
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    principal: Principal,
    headers: HeaderMap,
    JsonOrForm(body): JsonOrForm,
) -> Result<impl IntoResponse, ApiError> {
    let (params, variation) = read(body)?;
    let sweep = app
        .queue
        .submit_sweep(params, variation, &principal, idempotency_key(&headers), Oversized::Queue)
        .await?;
    Ok((
        StatusCode::CREATED,
        [(header::LOCATION, format!("{API}/sweeps/{}", sweep.id))],
        SweepBody::of(sweep, None, lang),
    ))
}

pub async fn show(
    State(app): State<Shared>,
    Language(lang): Language,
    Path(id): Path<SweepId>,
    RawQuery(query): RawQuery,
) -> Result<Json<SweepBody>, ApiError> {
    Ok(SweepBody::of(app.queue.sweep(id).await?, tolerance(query.as_deref())?, lang))
}

pub async fn stop(
    State(app): State<Shared>,
    Language(lang): Language,
    Path(id): Path<SweepId>,
    principal: Principal,
) -> Result<Json<SweepBody>, ApiError> {
    Ok(SweepBody::of(app.queue.stop_sweep(id, &principal).await?, None, lang))
}
