//! Tests that everything in a release's OpenAPI document is still in the current one.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{assert_kept, items, releases};
use crate::support::{Sandbox, Server, read_json};

fn current_document() -> Value {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    server.get("/api/v1/openapi.json").json()
}

/// Iterates over an object's entries, or over nothing if the value is not an object.
fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Iterates over an array's elements, or over nothing if the value is not an array.
fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Response,
}

/// Flattens an OpenAPI document into statements with each `$ref` resolved, so that its schemas may
/// be renamed or split.
struct Contract<'a> {
    document: &'a Value,
    /// A client may rely on each of these statements, so none may be removed.
    offers: BTreeSet<String>,
    /// A client must send each of these inputs, so a released operation may gain none.
    demands: BTreeSet<String>,
}

impl<'a> Contract<'a> {
    fn of(document: &'a Value) -> Contract<'a> {
        let mut contract = Contract { document, offers: BTreeSet::new(), demands: BTreeSet::new() };
        for (path, methods) in entries(&document["paths"]) {
            for (method, operation) in entries(methods) {
                contract.add_operation(&format!("{} {path}", method.to_uppercase()), operation);
            }
        }
        contract
    }

    fn add_operation(&mut self, route: &str, operation: &Value) {
        self.offers.insert(route.to_owned());
        // A generated client names its method after the `operationId`.
        self.offers.insert(format!("{route}: operationId {}", operation["operationId"]));
        for parameter in elements(&operation["parameters"]) {
            let place =
                format!("{route}: {} {}", parameter["in"].as_str().unwrap(), parameter["name"]);
            self.add_schema(&place, &parameter["schema"], Direction::Request);
            if parameter["required"] == true {
                self.demands.insert(place);
            }
        }
        for (media_type, body) in entries(&operation["requestBody"]["content"]) {
            self.add_schema(
                &format!("{route}: request {media_type} "),
                &body["schema"],
                Direction::Request,
            );
        }
        for (status, response) in entries(&operation["responses"]) {
            self.offers.insert(format!("{route}: {status}"));
            for (media_type, body) in entries(&response["content"]) {
                self.add_schema(
                    &format!("{route}: {status} {media_type} "),
                    &body["schema"],
                    Direction::Response,
                );
            }
        }
    }

    fn add_schema(&mut self, place: &str, schema: &Value, direction: Direction) {
        self.offers.insert(place.to_owned());
        if let Some(reference) = schema["$ref"].as_str() {
            let document = self.document;
            self.add_schema(place, document.pointer(&reference[1..]).unwrap(), direction);
        }
        for part in
            ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| elements(&schema[keyword]))
        {
            self.add_schema(place, part, direction);
        }
        // No client breaks if a response value stops being nullable.
        let kinds = elements(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        for kind in kinds.filter(|kind| direction == Direction::Request || *kind != "null") {
            self.offers.insert(format!("{place} as {kind}"));
        }
        for value in elements(&schema["enum"]).chain(schema.get("const")) {
            self.offers.insert(format!("{place} = {value}"));
        }
        for keyword in ["items", "additionalProperties"]
            .into_iter()
            .filter(|keyword| schema[keyword].is_object())
        {
            self.add_schema(&format!("{place}[]"), &schema[keyword], direction);
        }
        for (name, field) in entries(&schema["properties"]) {
            for name in names(name, field) {
                self.add_schema(&format!("{place}.{name}"), field, direction);
            }
        }
        for name in elements(&schema["required"]).filter_map(Value::as_str) {
            match direction {
                Direction::Request => self.demands.insert(format!("{place}.{name}")),
                Direction::Response => {
                    self.offers.insert(format!("{place}.{name} in every answer"))
                }
            };
        }
    }
}

/// A field may be renamed, as long as its old name stays as an alias.
fn names<'a>(name: &'a str, field: &'a Value) -> impl Iterator<Item = &'a str> {
    elements(&field["x-aliases"]).filter_map(Value::as_str).chain([name])
}

#[test]
fn every_operation_keeps_its_parameters_fields_and_values() {
    let document = current_document();
    let current = Contract::of(&document);
    for release in releases() {
        let document = read_json(release.join("openapi.json"));
        let released = Contract::of(&document);
        assert!(
            released.offers.contains("GET /jobs/{id}: 200 application/json .status = \"stopped\"")
        );
        let gone =
            released.offers.difference(&current.offers).map(|offer| format!("{offer} is gone"));
        let is_released =
            |demand: &&String| released.offers.contains(demand.split_once(": ").unwrap().0);
        let added = current.demands.difference(&released.demands).filter(is_released);
        assert_kept(
            &release,
            &Vec::from_iter(gone.chain(added.map(|demand| format!("{demand} is now required")))),
        );
    }
}

#[test]
fn every_parameter_keeps_its_names_and_choices() {
    let document = current_document();
    let request =
        &document["paths"]["/jobs"]["post"]["requestBody"]["content"]["application/json"]["schema"];
    let schema = request["$ref"]
        .as_str()
        .map_or(request, |reference| document.pointer(&reference[1..]).unwrap());
    let fields: &Map<String, Value> = schema["properties"].as_object().unwrap();
    let find = |wanted: &str| {
        fields.iter().find(|(name, field)| names(name, field).any(|name| name == wanted))
    };
    for release in releases() {
        let mut faults = Vec::new();
        for (name, released) in entries(&read_json(release.join("parameters.json"))) {
            let Some((current_name, field)) = find(name) else {
                faults.push(format!("{name} is gone"));
                continue;
            };
            for alias in items(&released["aliases"]) {
                if find(alias.as_str().unwrap()).is_none_or(|(owner, _)| owner != current_name) {
                    faults.push(format!("{alias} no longer means {name}"));
                }
            }
            let synonyms =
                entries(&field["x-synonyms"]).map(|(synonym, _)| Value::from(synonym.as_str()));
            let choices = Vec::from_iter(elements(&field["enum"]).cloned().chain(synonyms));
            let gone =
                items(&released["choices"]).iter().filter(|choice| !choices.contains(choice));
            faults.extend(gone.map(|choice| format!("{name} no longer takes {choice}")));
        }
        assert_kept(&release, &faults);
    }
}
