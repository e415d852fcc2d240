//! Provides the text jobs that `make_text.py` defines.

use serde_json::{Value, json};

use super::{Sandbox, fixture, merged, read_json};

pub fn all() -> Vec<Value> {
    serde_json::from_value(read_json(fixture("text-tasks.json"))).unwrap()
}

pub fn of_task(task: &str) -> Value {
    all().into_iter().find(|case| case["job"]["task"] == task).unwrap()
}

impl Sandbox {
    /// Writes a case's rows to `NAME.jsonl`, and returns overrides that make the sandbox's job
    /// train and validate on them.
    pub fn text_job(&self, name: &str, case: &Value, changes: Value) -> Value {
        let rows =
            self.write_rows(&format!("{name}.jsonl"), case["rows"].as_array().unwrap().clone());
        let mut job = merged(json!({"data_path": rows, "valid_path": rows}), &case["job"]);
        for name in ["model", "tokenizer"] {
            job[name] = json!(job[name].as_str().map(fixture));
        }
        merged(job, &changes)
    }
}
