//! The table of routes, each with its access rule. A released route under `/api/v1` must keep
//! working.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, on};

use super::access::{Access, authorize};
use super::{Shared, api, assets, monitor, pages};

struct Route {
    method: &'static str,
    path: &'static str,
    access: Access,
    handler: MethodRouter<Shared>,
}

macro_rules! routes {
    ($($access:ident $method:ident $path:literal => $handler:expr,)*) => {
        vec![$(Route {
            method: stringify!($method),
            path: $path,
            access: Access::$access,
            handler: on(MethodFilter::$method, $handler),
        }),*]
    };
}

fn table() -> Vec<Route> {
    let upload_limit = DefaultBodyLimit::max(api::datasets::body_limit() as usize);
    let question_limit = DefaultBodyLimit::max(api::questions::BODY_LIMIT);
    routes! {
        // Every request reads the database first, so this answer shows that it can be read.
        Anyone GET "/healthz" => async || "ok\n",
        Anyone GET "/static/{*path}" => assets::serve,
        Anyone GET "/login" => pages::login::show,
        Anyone POST "/login" => pages::login::submit,
        Member POST "/logout" => pages::login::log_out,
        Member GET "/metrics" => monitor::metrics,

        Member GET "/" => pages::home,
        Member GET "/jobs" => pages::list::show,
        Member POST "/jobs" => pages::form::submission::submit,
        Member GET "/jobs/new" => pages::form::actions::show,
        Member POST "/jobs/new" => pages::form::actions::show_again,
        Member GET "/jobs/check" => pages::home,
        Member POST "/jobs/check" => pages::form::actions::check,
        Member GET "/jobs/import" => pages::home,
        Member POST "/jobs/import" => pages::form::actions::import,
        Member GET "/jobs/try-reward" => pages::home,
        Member POST "/jobs/try-reward" => pages::form::reward_trial::show,
        Member POST "/jobs/preview" => pages::form::updates::preview,
        Member POST "/jobs/estimate" => pages::form::updates::estimate,
        Member POST "/jobs/suggestions" => pages::form::suggestions::marks,
        Member GET "/jobs/{id}" => pages::job::show,
        Member GET "/jobs/{id}/chart" => pages::chart::series,
        Member GET "/jobs/{id}/clone" => pages::form::actions::clone_of,
        Owner POST "/jobs/{id}/stop" => pages::job::stop,
        Owner POST "/jobs/{id}/resume" => pages::job::resume,
        Owner POST "/jobs/{id}/finish" => pages::checkpoints::finish,
        Owner POST "/jobs/{id}/extend" => pages::checkpoints::extend,
        Owner POST "/jobs/{id}/checkpoints/{name}" => pages::checkpoints::keep,
        Member GET "/jobs/{id}/evaluations" => pages::evaluations::show,
        Owner POST "/jobs/{id}/evaluations" => pages::evaluations::begin,
        Owner POST "/jobs/{id}/evaluations/{name}/delete" => pages::evaluations::delete,
        Owner POST "/jobs/{id}/move" => pages::job::move_in_queue,
        Member GET "/jobs/{id}/notes" => pages::job::show,
        Owner POST "/jobs/{id}/notes" => pages::notes::save,
        Owner POST "/jobs/{id}/clean" => pages::job::clean,
        Owner POST "/jobs/{id}/delete" => pages::job::delete,
        Member GET "/jobs/{id}/exports" => pages::exports::show,
        Member POST "/jobs/{id}/exports" => pages::exports::begin,
        Member GET "/jobs/{id}/exports/{name}/model" => pages::exports::model_file,
        Member GET "/jobs/{id}/exports/{name}/modelfile" => pages::exports::modelfile,
        Member GET "/jobs/{id}/pushes" => pages::pushes::show,
        Owner POST "/jobs/{id}/pushes" => pages::pushes::begin,
        Owner POST "/jobs/{id}/pushes/{name}/delete" => pages::pushes::delete,
        Member GET "/jobs/{id}/playground" => pages::playground::show,
        Member POST "/jobs/{id}/ask" => pages::playground::ask.layer(question_limit),
        Member GET "/compare" => pages::compare::show,
        Member GET "/sweeps" => pages::home,
        Member POST "/sweeps" => pages::form::submission::submit_sweep,
        Member GET "/sweeps/{id}" => pages::compare::show_sweep,
        Member POST "/sweeps/{id}/stop" => pages::compare::stop_sweep,
        Member GET "/presets" => pages::home,
        Member POST "/presets" => pages::form::presets::save,
        Member POST "/presets/{id}/delete" => pages::form::presets::delete,
        Member GET "/datasets" => pages::datasets::show,
        Member POST "/datasets" => pages::datasets::upload.layer(upload_limit),
        Member GET "/datasets/preview" => pages::preview::show,
        Member POST "/datasets/preview" => pages::preview::show_for_form,
        Member POST "/datasets/{id}/delete" => pages::datasets::delete,
        Member GET "/storage" => pages::storage::show,
        Member POST "/storage" => pages::storage::clean_all,
        Member GET "/docs" => pages::reference::show,
        Member GET "/account" => pages::account::show,
        Member POST "/account" => pages::account::change,
        Admin GET "/admin" => pages::admin::show,
        Admin POST "/admin" => pages::admin::change,

        Member GET "/api/v1/openapi.json" => api::openapi::serve,
        Member GET "/api/v1/jobs" => api::jobs::list,
        Member POST "/api/v1/jobs" => api::jobs::create,
        Member POST "/api/v1/jobs/check" => api::check::check,
        Member GET "/api/v1/jobs/{id}" => api::jobs::show,
        Owner PATCH "/api/v1/jobs/{id}" => api::jobs::annotate,
        Owner DELETE "/api/v1/jobs/{id}" => api::jobs::delete,
        Owner POST "/api/v1/jobs/{id}/stop" => api::jobs::stop,
        Owner POST "/api/v1/jobs/{id}/resume" => api::jobs::resume,
        Owner POST "/api/v1/jobs/{id}/move" => api::jobs::move_in_queue,
        Owner POST "/api/v1/jobs/{id}/clean" => api::jobs::clean,
        Owner POST "/api/v1/jobs/{id}/finish" => api::checkpoints::finish,
        Owner POST "/api/v1/jobs/{id}/extend" => api::checkpoints::extend,
        Member GET "/api/v1/jobs/{id}/checkpoints" => api::checkpoints::list,
        Owner PATCH "/api/v1/jobs/{id}/checkpoints/{name}" => api::checkpoints::keep,
        Owner POST "/api/v1/jobs/{id}/evaluations" => api::evaluations::create,
        Member GET "/api/v1/jobs/{id}/evaluations" => api::evaluations::list,
        Member GET "/api/v1/jobs/{id}/evaluations/{name}" => api::evaluations::show,
        Owner DELETE "/api/v1/jobs/{id}/evaluations/{name}" => api::evaluations::delete,
        Member POST "/api/v1/jobs/{id}/exports" => api::exports::create,
        Member GET "/api/v1/jobs/{id}/exports" => api::exports::list_all,
        Member GET "/api/v1/jobs/{id}/exports/{name}" => api::exports::download,
        Owner POST "/api/v1/jobs/{id}/pushes" => api::pushes::create,
        Member GET "/api/v1/jobs/{id}/pushes" => api::pushes::list,
        Member GET "/api/v1/jobs/{id}/pushes/{name}" => api::pushes::show,
        Owner DELETE "/api/v1/jobs/{id}/pushes/{name}" => api::pushes::delete,
        Member POST "/api/v1/jobs/{id}/predict" => api::questions::predict.layer(question_limit),
        Member GET "/api/v1/jobs/{id}/metrics" => api::stream::metrics,
        Member GET "/api/v1/jobs/{id}/events" => api::stream::events,
        Member GET "/api/v1/jobs/{id}/log" => api::run_files::log,
        Member GET "/api/v1/jobs/{id}/files/{*path}" => api::run_files::file,
        Member GET "/api/v1/jobs/{id}/model.zip" => api::run_files::model_zip,
        Member GET "/api/v1/metrics.csv" => api::spreadsheet::metrics,
        Member GET "/api/v1/comparison.csv" => api::spreadsheet::comparison,
        Member POST "/api/v1/sweeps" => api::sweeps::create,
        Member GET "/api/v1/sweeps/{id}" => api::sweeps::show,
        Member POST "/api/v1/sweeps/{id}/stop" => api::sweeps::stop,
        Member GET "/api/v1/presets" => api::presets::list,
        Member POST "/api/v1/presets" => api::presets::save,
        Member DELETE "/api/v1/presets/{id}" => api::presets::delete,
        Member GET "/api/v1/datasets" => api::datasets::list,
        Member POST "/api/v1/datasets" => api::datasets::upload.layer(upload_limit),
        Member POST "/api/v1/datasets/preview" => api::datasets::preview,
        Member DELETE "/api/v1/datasets/{id}" => api::datasets::delete,

        Member GET "/v1/models" => api::openai::models,
        Member GET "/v1/models/{name}" => api::openai::model,
        Member POST "/v1/chat/completions" => api::openai::chat::create.layer(question_limit),
        Member POST "/v1/completions" => api::openai::completions::create,
        Member POST "/v1/embeddings" => api::openai::embeddings::create,
    }
}

pub fn router(app: &Shared) -> Router<Shared> {
    table().into_iter().fold(Router::new(), |router, Route { path, access, handler, .. }| {
        router.route(
            path,
            handler.route_layer(from_fn_with_state((Arc::clone(app), access), authorize)),
        )
    })
}

/// Returns each route's method and path, such as `GET /jobs`.
pub fn route_names() -> Vec<String> {
    table().iter().map(|route| format!("{} {}", route.method, route.path)).collect()
}
