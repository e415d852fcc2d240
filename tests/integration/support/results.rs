//! Runs the commands that use a finished run.

use serde_json::Value;

use super::{Sandbox, succeeded, text};

impl Sandbox {
    #[track_caller]
    pub fn predictions(&self, result: &str, data: &str, flags: &[&str]) -> Vec<Value> {
        let output =
            self.nibble(&["predict", result, "--data-path", data]).args(flags).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn loss_of(&self, result: &str, data: &str) -> f64 {
        succeeded(self.nibble(&["eval", result, "--data-path", data]).output().unwrap())["loss"]
            .as_f64()
            .unwrap()
    }
}
