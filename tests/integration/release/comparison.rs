//! Compares a response with the one that a release gave. It may gain fields, but must lose none.

use serde_json::{Value, json};

/// Values that are only read back from disk must match exactly.
pub const STORED: f64 = 0.0;
/// Recomputed values may differ a little, since processors round differently.
pub const COMPUTED: f64 = 2e-3;

/// These fields hold sentences for people, which may be reworded.
const WORDING: [&str; 2] = ["message", "error"];

/// Lists where `current` departs from `released`. Each line starts with `place`.
pub fn differences(place: &str, released: &Value, current: &Value, tolerance: f64) -> Vec<String> {
    match (released, current) {
        (Value::Object(released), Value::Object(current)) => {
            let of_field = |(name, old): (&String, &Value)| match current.get(name) {
                None => vec![format!("{place}.{name} is gone")],
                Some(new)
                    if WORDING.contains(&name.as_str()) && old.is_string() && new.is_string() =>
                {
                    Vec::new()
                }
                Some(new) => differences(&format!("{place}.{name}"), old, new, tolerance),
            };
            released.iter().flat_map(of_field).collect()
        }
        (Value::Array(released), Value::Array(current)) if released.len() == current.len() => (0
            ..released.len())
            .flat_map(|at| {
                differences(&format!("{place}[{at}]"), &released[at], &current[at], tolerance)
            })
            .collect(),
        (Value::Array(released), Value::Array(current)) => {
            vec![format!("{place} had {} items and has {}", released.len(), current.len())]
        }
        _ if released == current || are_close(released, current, tolerance) => Vec::new(),
        _ => vec![format!("{place} was {released} and is {current}")],
    }
}

fn are_close(released: &Value, current: &Value, tolerance: f64) -> bool {
    // A regression also gives its predicted value as text.
    let figure = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let is_near = |(old, new): (f64, f64)| (old - new).abs() <= tolerance * old.abs().max(1.0);
    released.is_string() == current.is_string()
        && figure(released).zip(figure(current)).is_some_and(is_near)
}

#[test]
fn only_additions_rewording_and_rounding_pass() {
    let released = json!({"loss": 2.0, "tags": ["a"], "best": null, "message": "Old."});
    let grown = json!({"loss": 2.001, "tags": ["a"], "best": null, "message": "New.", "added": 1});
    assert!(differences("job", &released, &grown, COMPUTED).is_empty());
    assert_eq!(differences("job", &released, &grown, STORED), ["job.loss was 2.0 and is 2.001"]);
    let broken = json!({"loss": "2.0", "tags": [], "message": null});
    assert_eq!(differences("job", &released, &broken, COMPUTED).len(), 4);
}
