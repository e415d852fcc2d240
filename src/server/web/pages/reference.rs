//! The API, as a page drawn from its OpenAPI document.

use askama::Template;
use axum::response::Response;
use nibble::params::plain;
use serde_json::Value;

use super::Page;
use crate::web::API;
use crate::web::api::openapi;

#[derive(Template)]
#[template(path = "reference.html")]
struct ReferencePage<'a> {
    page: &'a Page,
    operations: Vec<Operation>,
    schemas: Vec<(String, Vec<Row>)>,
}

struct Operation {
    method: String,
    path: String,
    summary: String,
    inputs: Vec<Row>,
    /// The good ones.
    answers: Vec<Row>,
    errors: String,
}

struct Row {
    name: String,
    is_required: bool,
    kind: String,
    /// The named schema in it.
    link: Option<String>,
    note: String,
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn link(schema: &Value) -> Option<String> {
    let own = schema["$ref"].as_str().and_then(|target| target.rsplit('/').next()).map(Into::into);
    own.or_else(|| schema.get("items").into_iter().chain(items(&schema["anyOf"])).find_map(link))
}

/// Such as `integer | null` or `Job[]`.
fn kind(schema: &Value) -> String {
    let either = |parts: Vec<String>| parts.join(" | ");
    match ["$ref", "const", "enum", "anyOf", "oneOf", "items"]
        .into_iter()
        .find_map(|key| Some((key, schema.get(key)?)))
    {
        Some(("$ref", _)) => link(schema).unwrap_or_default(),
        Some(("const", value)) => value.to_string(),
        Some(("enum", values)) => either(items(values).map(Value::to_string).collect()),
        Some(("items", item)) => format!("{}[]", kind(item)),
        Some((_, schemas)) => either(items(schemas).map(kind).collect()),
        None if schema["type"].is_array() => either(items(&schema["type"]).map(plain).collect()),
        None => plain(&schema["type"]),
    }
}

fn row(name: &str, is_required: bool, schema: &Value, note: String) -> Row {
    let default = Some(plain(&schema["default"])).filter(|default| !default.is_empty());
    let kind = kind(schema) + &default.map(|default| format!(" = {default}")).unwrap_or_default();
    Row { name: name.to_owned(), is_required, kind, link: link(schema), note }
}

/// One for each property, or one for the whole if it has none.
fn rows(name: &str, schema: &Value) -> Vec<Row> {
    let described = |name: &str, part: &Value| {
        row(
            name,
            items(&schema["required"]).any(|required| required == name),
            part,
            plain(&part["description"]),
        )
    };
    match schema.get("properties") {
        Some(properties) => {
            entries(properties).map(|(name, property)| described(name, property)).collect()
        }
        None => vec![described(name, schema)],
    }
}

fn operation(method: &str, path: &str, operation: &Value) -> Operation {
    let parameters =
        items(&operation["parameters"]).filter(|parameter| parameter["name"] != "lang");
    let parameters = parameters.map(|one| {
        row(&plain(&one["name"]), one["required"] == true, &one["schema"], plain(&one["in"]))
    });
    let body = entries(&operation["requestBody"]["content"])
        .take(1)
        .flat_map(|(kind, body)| rows(kind, &body["schema"]));
    let (good, bad): (Vec<_>, Vec<_>) =
        entries(&operation["responses"]).partition(|(status, _)| status.starts_with('2'));
    let answer = |(status, answer): (&String, &Value)| match entries(&answer["content"]).next() {
        Some((kind, content)) => row(status, false, &content["schema"], kind.clone()),
        None => row(status, false, &Value::Null, plain(&answer["description"])),
    };
    Operation {
        method: method.to_uppercase(),
        path: path.to_owned(),
        summary: plain(&operation["summary"]),
        inputs: parameters.chain(body).collect(),
        answers: good.into_iter().map(answer).collect(),
        errors: nibble::util::i18n::list(bad.into_iter().map(|(status, _)| status)),
    }
}

pub async fn show(page: Page) -> Response {
    let document = openapi::document(page.lang);
    let paths = entries(&document["paths"]);
    let operations = paths.flat_map(|(path, methods)| {
        entries(methods).map(|(method, json)| operation(method, path, json))
    });
    let mut schemas = Vec::from_iter(
        entries(&document["components"]["schemas"])
            .map(|(name, schema)| (name.clone(), rows(name, schema))),
    );
    schemas.sort_by(|a, b| a.0.cmp(&b.0));
    page.render(&ReferencePage { page: &page, operations: operations.collect(), schemas })
}
