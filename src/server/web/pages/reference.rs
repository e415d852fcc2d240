//! Renders the API reference page from the OpenAPI document.

use askama::Template;
use axum::response::Response;
use nibble::params::plain;
use serde_json::Value;

use super::PageContext;
use crate::web::API;
use crate::web::api::openapi;

#[derive(Template)]
#[template(path = "reference.html")]
struct ReferencePage<'a> {
    page: &'a PageContext,
    operations: Vec<Operation>,
    schemas: Vec<(String, Vec<Row>)>,
}

struct Operation {
    method: String,
    path: String,
    summary: String,
    inputs: Vec<Row>,
    /// The successful (2xx) responses.
    responses: Vec<Row>,
    errors: String,
}

struct Row {
    name: String,
    is_required: bool,
    type_name: String,
    /// The name of the schema that the type refers to, if any.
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

/// Formats a schema's type, such as `integer | null` or `Job[]`.
fn type_name(schema: &Value) -> String {
    let either = |parts: Vec<String>| parts.join(" | ");
    match ["$ref", "const", "enum", "anyOf", "oneOf", "items"]
        .into_iter()
        .find_map(|key| Some((key, schema.get(key)?)))
    {
        Some(("$ref", _)) => link(schema).unwrap_or_default(),
        Some(("const", value)) => value.to_string(),
        Some(("enum", values)) => either(items(values).map(Value::to_string).collect()),
        Some(("items", item)) => format!("{}[]", type_name(item)),
        Some((_, schemas)) => either(items(schemas).map(type_name).collect()),
        None if schema["type"].is_array() => either(items(&schema["type"]).map(plain).collect()),
        None => plain(&schema["type"]),
    }
}

fn row(name: &str, is_required: bool, schema: &Value, note: String) -> Row {
    let default = Some(plain(&schema["default"])).filter(|default| !default.is_empty());
    let type_name =
        type_name(schema) + &default.map(|default| format!(" = {default}")).unwrap_or_default();
    Row { name: name.to_owned(), is_required, type_name, link: link(schema), note }
}

/// Returns a row for each of a schema's properties, or one for the whole schema if it has none.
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
        .flat_map(|(media_type, body)| rows(media_type, &body["schema"]));
    let (successes, failures): (Vec<_>, Vec<_>) =
        entries(&operation["responses"]).partition(|(status, _)| status.starts_with('2'));
    let response = |(status, response): (&String, &Value)| {
        let Some((media_type, content)) = entries(&response["content"]).next() else {
            return row(status, false, &Value::Null, plain(&response["description"]));
        };
        row(status, false, &content["schema"], media_type.clone())
    };
    Operation {
        method: method.to_uppercase(),
        path: path.to_owned(),
        summary: plain(&operation["summary"]),
        inputs: parameters.chain(body).collect(),
        responses: successes.into_iter().map(response).collect(),
        errors: nibble::util::i18n::list(failures.into_iter().map(|(status, _)| status)),
    }
}

pub async fn show(page: PageContext) -> Response {
    let document = openapi::document(page.lang.with_names());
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
