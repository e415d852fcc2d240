//! Provides a small table, and jobs that train on it.

use serde_json::{Value, json};

use super::{Sandbox, merged};

impl Sandbox {
    /// Returns overrides that turn the sandbox's job into boosted trees on `table.csv`. The columns
    /// `sold` and `price` are functions of `size` and `kind`.
    pub fn table_job(&self, changes: Value) -> Value {
        let row = |at: u32| {
            let (size, kind) = (at * 7 % 20, ["a", "b", "丙"][at as usize % 3]);
            let written = if size == 0 { "?".to_owned() } else { size.to_string() };
            let sold = if size == 0 || size > 9 && kind != "b" { "TRUE" } else { "FALSE" };
            format!(
                "{at:04},{written},{kind},{},,{},{sold}\n",
                at * 13 % 7,
                1000 * size + 5000 * (at % 3)
            )
        };
        let table = self.write(
            "table.csv",
            format!(
                "id,size,kind,noise,blank,price,sold\n{}",
                String::from_iter((0..120).map(row))
            ),
        );
        let job = json!({
            "task": "tabular", "model": "gbdt", "quant_bits": 0, "data_path": table, "valid_path": table, "target_column": "sold",
            "epochs": 30, "learning_rate": 0.3, "train_batch_size": null, "num_samples": 2,
        });
        merged(job, &changes)
    }
}
