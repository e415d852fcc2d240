//! The OpenAPI 3.1 document. Its schemas come from the types that the routes use.

use nibble::i18n::Lang;
use nibble::params::{self, Values};
use nibble::run::Step;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::datasets::UploadList;
use super::exports::Export;
use super::jobs::{Check, DEFAULT_LIMIT, JobBody, JobList, MAX_LIMIT};
use crate::store::Status;
use crate::uploads::Upload;
use crate::web::API;
use crate::web::problem::ProblemBody;

const JSON: &str = "application/json";

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn parameters_schema() -> Value {
    let mut properties = Values::new();
    for field in params::fields() {
        let mut schema = field.schema.clone();
        schema["title"] = field.label(Lang::En).into();
        schema["description"] = field.wording(Lang::En, "help").into();
        if let (true, Some(schema)) = (field.required, schema.as_object_mut()) {
            schema.remove("default");
        }
        properties.insert(field.name.clone(), schema);
    }
    let required: Vec<_> = params::fields().iter().filter(|field| field.required).map(|field| &field.name).collect();
    let description = "An unknown name is a fault. Each name under `x-aliases` is accepted too.";
    json!({"type": "object", "description": description, "properties": properties, "required": required})
}

fn schemas() -> Values {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.for_serialize().into_generator();
    generator.subschema_for::<(JobBody, JobList, Check, Export, Step, Status, Upload, UploadList, ProblemBody)>();
    let mut schemas = generator.take_definitions(true);
    schemas.insert("Parameters".to_owned(), parameters_schema());
    schemas
}

/// An operation with its one good answer: status, media type and schema.
fn operation(id: &str, summary: &str, (status, media_type, schema): (u16, &str, Value)) -> Value {
    let content = if schema.is_null() { json!({}) } else { json!({media_type: {"schema": schema}}) };
    json!({
        "operationId": id,
        "summary": summary,
        "parameters": [
            {"name": "lang", "in": "query", "description": "The language of messages", "schema": {"enum": ["en", "zh"]}},
        ],
        "responses": {
            status.to_string(): {"description": summary, "content": content},
            "default": {"description": "An error", "content": {"application/problem+json": {"schema": reference("Problem")}}},
        },
    })
}

fn with_parameters(mut operation: Value, parameters: &[(&str, &str, Value)]) -> Value {
    let described = parameters.iter().map(
        |(name, place, schema)| json!({"name": name, "in": place, "required": *place == "path", "schema": schema}),
    );
    operation["parameters"].as_array_mut().expect("every operation has them").extend(described);
    operation
}

fn with_body(mut operation: Value, schema: Value) -> Value {
    let content = json!({JSON: {"schema": schema}, "application/x-www-form-urlencoded": {"schema": schema}});
    operation["requestBody"] = json!({"required": true, "content": content});
    operation
}

fn paths() -> Value {
    let text = || json!({"type": "string"});
    let binary = || json!({"type": "string", "format": "binary"});
    let job = || (200, JSON, reference("Job"));
    let on_job = |id, summary, answer| {
        with_parameters(operation(id, summary, answer), &[("id", "path", json!({"type": "integer"}))])
    };

    let create = with_body(
        operation("createJob", "Checks a job and queues it", (201, JSON, reference("Job"))),
        reference("Parameters"),
    );
    let limit = json!({"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT});
    let listing = [("status", "query", reference("Status")), ("limit", "query", limit), ("cursor", "query", text())];
    let position = json!({"type": "object", "required": ["position"], "properties": {"position": {"type": "integer", "minimum": 1}}});
    let export = on_job("exportJob", "Writes an image job's result as one file", (201, JSON, reference("Export")));
    let format = json!({"type": "object", "required": ["format"], "properties": {"format": reference("ExportFormat")}});
    let steps = json!({"type": "array", "items": reference("Step")});
    let events = on_job("followJob", "The run's events, replayed and then live", (200, "text/event-stream", text()));
    let file = on_job("getJobFile", "A file of the run's folder", (200, "*/*", binary()));
    let mut upload = operation("uploadDataset", "Stores a data file", (201, JSON, reference("Upload")));
    let form = json!({"type": "object", "required": ["file"], "properties": {"file": binary()}});
    upload["requestBody"] = json!({"required": true, "content": {"multipart/form-data": {"schema": form}}});
    let preview =
        operation("previewDataset", "What `nibble data inspect` prints", (200, JSON, json!({"type": "object"})));
    let preview_parameters = json!({
        "type": "object", "required": ["data_path"], "properties": {"data_path": text()},
        "description": "Any of a job's parameters. With `model`, the answer has `tokens`.",
    });
    let delete_upload = operation("deleteDataset", "Deletes an upload that no job needs", (204, JSON, Value::Null));

    json!({
        "/jobs": {
            "post": with_parameters(create, &[("Idempotency-Key", "header", text())]),
            "get": with_parameters(operation("listJobs", "Jobs, newest first", (200, JSON, reference("JobList"))), &listing),
        },
        "/jobs/check": {
            "post": with_body(operation("checkJob", "Checks a job and queues nothing", (200, JSON, reference("Check"))), reference("Parameters")),
        },
        "/jobs/{id}": {
            "get": on_job("getJob", "One job", job()),
            "delete": on_job("deleteJob", "Deletes a job that is not running, with its files", (204, JSON, Value::Null)),
        },
        "/jobs/{id}/stop": {"post": on_job("stopJob", "Saves a checkpoint and stops", job())},
        "/jobs/{id}/resume": {"post": on_job("resumeJob", "Queues a stopped or failed job again", job())},
        "/jobs/{id}/move": {"post": with_body(on_job("moveJob", "Gives a waiting job another place", job()), position)},
        "/jobs/{id}/exports": {"post": with_body(export, format)},
        "/jobs/{id}/metrics": {"get": on_job("getJobMetrics", "The step events", (200, JSON, steps))},
        "/jobs/{id}/log": {"get": on_job("getJobLog", "The trainer's log", (200, "text/plain", text()))},
        "/jobs/{id}/events": {"get": with_parameters(events, &[("Last-Event-ID", "header", text())])},
        "/jobs/{id}/files/{path}": {"get": with_parameters(file, &[("path", "path", text())])},
        "/jobs/{id}/model.zip": {"get": on_job("downloadModel", "The result, as one archive", (200, "application/zip", binary()))},
        "/datasets": {
            "post": upload,
            "get": operation("listDatasets", "The uploaded files", (200, JSON, reference("UploadList"))),
        },
        "/datasets/preview": {"post": with_body(preview, preview_parameters)},
        "/datasets/{id}": {"delete": with_parameters(delete_upload, &[("id", "path", text())])},
        "/openapi.json": {"get": operation("getOpenApi", "This document", (200, JSON, json!({"type": "object"})))},
    })
}

pub fn document() -> Value {
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Nibble", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0"}},
        "servers": [{"url": API}],
        "paths": paths(),
        "components": {"schemas": schemas()},
    })
}
