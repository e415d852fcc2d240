//! Builds the OpenAPI 3.1 document. Its schemas come from the types that the routes use, and its
//! summaries from `api.ftl`.

use axum::Json;
use nibble::params::{self, Field, JobMetadata, Values};
use nibble::protocol::Step;
use nibble::util::i18n::Lang;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::check::Check;
use super::datasets::UploadList;
use super::exports::ExportList;
use super::jobs::{JobBody, JobList};
use super::listing::{DEFAULT_LIMIT, MAX_LIMIT, MAX_SEARCH_CHARS};
use super::presets::PresetList;
use super::sweeps::SweepBody;
use crate::tradeoff::MAX_TOLERANCE;
use crate::web::language::Language;
use crate::web::problem::ProblemBody;
use crate::web::{API, prefix};

const JSON: &str = "application/json";

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn text() -> Value {
    json!({"type": "string"})
}

fn binary() -> Value {
    json!({"type": "string", "format": "binary"})
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "required": required, "properties": properties})
}

fn properties<'a>(fields: impl IntoIterator<Item = &'a Field>, lang: Lang) -> Value {
    let described = |field: &Field| {
        let mut schema = field.schema.clone();
        schema["title"] = field.label(lang).into();
        schema["description"] = field.wording(lang, "help").into();
        if let (true, Some(schema)) = (field.required, schema.as_object_mut()) {
            schema.remove("default");
        }
        if field.is_list {
            let as_text = schema
                .as_object_mut()
                .map(|schema| ["type", "enum"].map(|key| (key, schema.remove(key))));
            let as_text =
                as_text.into_iter().flatten().filter_map(|(key, value)| Some((key, value?)));
            schema["anyOf"] =
                json!([Value::from_iter(as_text), {"type": "array", "items": text()}]);
        }
        (field.name.clone(), schema)
    };
    fields.into_iter().map(described).collect()
}

fn schemas(lang: Lang) -> Values {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.for_serialize().into_generator();
    generator.subschema_for::<(
        JobBody,
        JobList,
        Check,
        ExportList,
        SweepBody,
        Step,
        UploadList,
        PresetList,
        ProblemBody,
    )>();
    let mut schemas = generator.take_definitions(true);
    let required = Vec::from_iter(
        params::fields().iter().filter(|field| field.required).map(|field| &*field.name),
    );
    let mut parameters =
        object(&required, properties(params::fields().iter().chain(JobMetadata::fields()), lang));
    parameters["description"] = lang.text("api-parameters").into();
    schemas.insert("Parameters".to_owned(), parameters);
    schemas
}

struct Operation {
    route: &'static str,
    json: Value,
}

impl Operation {
    /// `route` is a method and a path; each `{name}` in it is a parameter.
    fn new(route: &'static str, id: &str, lang: Lang) -> Operation {
        let json = json!({"operationId": id, "summary": lang.text(&format!("api-{id}")), "parameters": [], "responses": {}});
        let mut operation = Operation { route, json }.fails(&["401", "403", "5XX"]);
        for name in route.split('{').filter_map(|rest| Some(rest.split_once('}')?.0)) {
            let is_number = name == "id" && !route.contains("/datasets/");
            let schema = if is_number { json!({"type": "integer", "minimum": 1}) } else { text() };
            operation = operation.takes(name, "path", schema).fails(&["400", "404"]);
        }
        operation.takes("lang", "query", json!({"type": "string", "examples": ["en", "zh"]}))
    }

    fn takes(mut self, name: &str, place: &str, schema: Value) -> Operation {
        let parameter =
            json!({"name": name, "in": place, "required": place == "path", "schema": schema});
        self.json["parameters"].as_array_mut().expect("every operation has them").push(parameter);
        self
    }

    fn reads_as(mut self, media_types: &[&str], schema: Value) -> Operation {
        let content =
            Value::from_iter(media_types.iter().map(|&kind| (kind, json!({"schema": schema}))));
        self.json["requestBody"] = json!({"required": true, "content": content});
        self.fails(&["400", "413", "422"])
    }

    fn reads(self, schema: Value) -> Operation {
        self.reads_as(&[JSON, "application/x-www-form-urlencoded"], schema)
    }

    fn answers(mut self, status: &str, content: Value) -> Operation {
        let reason = status
            .parse()
            .ok()
            .and_then(|status: axum::http::StatusCode| status.canonical_reason());
        self.json["responses"][status] =
            json!({"description": reason.unwrap_or("Server Error"), "content": content});
        self
    }

    fn sends(self, media_type: &str, schema: Value) -> Operation {
        self.answers("200", json!({media_type: {"schema": schema}}))
    }

    fn gives(self, status: &str, name: &str) -> Operation {
        self.answers(status, json!({JSON: {"schema": reference(name)}}))
    }

    fn deletes(self) -> Operation {
        self.answers("204", json!({}))
    }

    fn fails(self, statuses: &[&str]) -> Operation {
        let problem = json!({"application/problem+json": {"schema": reference("Problem")}});
        statuses.iter().fold(self, |operation, status| operation.answers(status, problem.clone()))
    }
}

fn operations(lang: Lang) -> Vec<Operation> {
    let new = |route, id| Operation::new(route, id, lang);
    let steer = |route, id| new(route, id).gives("200", "Job").fails(&["409"]);
    let count = |max: u32| json!({"type": "integer", "minimum": 1, "maximum": max});
    let mut limit = count(MAX_LIMIT);
    limit["default"] = DEFAULT_LIMIT.into();
    let mut annotation = object(
        &[],
        properties(JobMetadata::fields().iter().filter(|field| field.name != "webhook_url"), lang),
    );
    annotation["additionalProperties"] = false.into();
    let up_to = |max: f64| json!({"type": "number", "minimum": 0, "maximum": max});
    let (grid, flag) = (
        json!({"type": "object", "additionalProperties": {"type": "array"}}),
        json!({"type": "boolean"}),
    );
    let options =
        [("format", "ExportFormat"), ("gguf_type", "GgufType"), ("merge_into", "MergeInto")];
    let export = object(
        &["format"],
        options.into_iter().map(|(name, kind)| (name, reference(kind))).collect(),
    );
    let question = json!({
        "text": text(), "messages": {"type": "array", "items": {"type": "object"}}, "image": text(), "base": flag,
        "max_tokens": count(u32::MAX), "temperature": up_to(2.0), "top_p": up_to(1.0), "seed": {"type": "integer"},
        "stop": {"type": "array", "items": text()},
    });
    let mut question = object(&[], question);
    for name in params::Task::ALL.iter().flat_map(|&task| task.spec().inputs) {
        question["properties"][name] = text();
    }
    let table = |route, id| {
        let numbers = json!({"type": "string", "examples": ["1,2"]});
        new(route, id)
            .takes("jobs", "query", numbers)
            .sends("text/csv", text())
            .fails(&["404", "422"])
    };
    vec![
        new("post /jobs", "createJob")
            .takes("Idempotency-Key", "header", text())
            .reads(reference("Parameters"))
            .gives("201", "Job")
            .fails(&["409", "503"]),
        new("get /jobs", "listJobs")
            .takes("status", "query", reference("Status"))
            .takes("q", "query", json!({"type": "string", "maxLength": MAX_SEARCH_CHARS}))
            .takes("owner", "query", text())
            .takes("tag", "query", text())
            .takes("limit", "query", limit)
            .takes("cursor", "query", json!({"type": "string", "pattern": "^[1-9][0-9]{0,8}$"}))
            .gives("200", "JobList")
            .fails(&["422"]),
        new("post /jobs/check", "checkJob")
            .reads(reference("Parameters"))
            .gives("200", "Check")
            .fails(&["503"]),
        new("get /jobs/{id}", "getJob").gives("200", "Job"),
        new("patch /jobs/{id}", "annotateJob").reads(annotation).gives("200", "Job"),
        new("delete /jobs/{id}", "deleteJob").deletes().fails(&["409"]),
        steer("post /jobs/{id}/stop", "stopJob"),
        steer("post /jobs/{id}/resume", "resumeJob"),
        steer("post /jobs/{id}/move", "moveJob")
            .reads(object(&["position"], json!({"position": count(u32::MAX)}))),
        steer("post /jobs/{id}/clean", "cleanJob"),
        new("post /jobs/{id}/exports", "exportJob")
            .reads(export)
            .gives("201", "Export")
            .fails(&["409", "503"]),
        new("get /jobs/{id}/exports", "listExports").gives("200", "ExportList"),
        new("get /jobs/{id}/exports/{name}", "downloadExport").sends("application/zip", binary()),
        new("post /jobs/{id}/predict", "askJob")
            .reads_as(&[JSON], question)
            .sends(JSON, json!({"type": "object"}))
            .fails(&["409", "503"]),
        new("get /jobs/{id}/metrics", "getJobMetrics")
            .sends(JSON, json!({"type": "array", "items": reference("Step")})),
        new("get /jobs/{id}/events", "followJob")
            .takes("Last-Event-ID", "header", text())
            .answers("200", json!({"text/event-stream": {}})),
        new("get /jobs/{id}/log", "getJobLog").sends("text/plain", text()),
        new("get /jobs/{id}/files/{path}", "getJobFile").answers("200", json!({"*/*": {}})),
        new("get /jobs/{id}/model.zip", "downloadModel")
            .sends("application/zip", binary())
            .fails(&["409"]),
        table("get /metrics.csv", "downloadMetrics"),
        table("get /comparison.csv", "downloadComparison"),
        new("post /sweeps", "createSweep")
            .takes("Idempotency-Key", "header", text())
            .reads_as(
                &[JSON],
                object(
                    &["params"],
                    json!({"params": reference("Parameters"), "grid": grid, "ladder": flag}),
                ),
            )
            .gives("201", "Sweep")
            .fails(&["409", "503"]),
        new("get /sweeps/{id}", "getSweep")
            .takes("tolerance", "query", up_to(MAX_TOLERANCE))
            .gives("200", "Sweep")
            .fails(&["422"]),
        new("post /sweeps/{id}/stop", "stopSweep").gives("200", "Sweep"),
        new("get /presets", "listPresets").gives("200", "PresetList"),
        new("post /presets", "savePreset")
            .reads_as(
                &[JSON],
                object(&["name", "params"], json!({"name": text(), "params": {"type": "object"}})),
            )
            .gives("201", "Preset"),
        new("delete /presets/{id}", "deletePreset").deletes(),
        new("post /datasets", "uploadDataset")
            .reads_as(&["multipart/form-data"], object(&["file"], json!({"file": binary()})))
            .gives("201", "Upload"),
        new("get /datasets", "listDatasets").gives("200", "UploadList"),
        new("post /datasets/preview", "previewDataset")
            .reads(object(&["data_path"], json!({"data_path": text()})))
            .sends(JSON, json!({"type": "object"}))
            .fails(&["503"]),
        new("delete /datasets/{id}", "deleteDataset").deletes().fails(&["409"]),
        new("get /openapi.json", "getOpenApi").sends(JSON, json!({"type": "object"})),
    ]
}

pub fn document(lang: Lang) -> Value {
    let mut paths = json!({});
    for Operation { route, mut json } in operations(lang) {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        json["responses"].as_object_mut().expect("every operation has them").sort_keys();
        paths[path][method] = json;
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Nibble", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0"}},
        "servers": [{"url": format!("{}{API}", prefix())}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas(lang),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": lang.text("api-token")}},
        },
    })
}

pub async fn serve(Language(lang): Language) -> Json<Value> {
    Json(document(lang))
}
