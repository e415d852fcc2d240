//! Writes the doctor's data: four rows that have the columns of every task, and a table.

use std::fs;
use std::path::Path;

use anyhow::Result;
use image::{Rgb, RgbImage};
use serde_json::json;

pub const FILE: &str = "rows.jsonl";
pub const TABLE: &str = "table.csv";

pub fn write(folder: &Path) -> Result<()> {
    let mut rows = String::new();
    for (at, word) in (0..).zip(["red", "green", "blue", "grey"]) {
        let pixel = |x: u32, _| {
            Rgb(std::array::from_fn(
                |channel| if channel as u32 == at && x > 4 * at { 220 } else { 60 },
            ))
        };
        let file_name = format!("{word}.png");
        let text = format!("it is {word}");
        RgbImage::from_fn(40, 32, pixel).save(folder.join(&file_name))?;
        let row = json!({
            "file_name": file_name,
            "objects": [{"bbox": [4 * at, 2, 20, 24], "category": at % 2}],
            "target": at,
            "label": at % 2,
            "text": text,
            "question": "which?",
            "answer": word,
            "chosen": word,
            "rejected": "none",
            "sentence1": text,
            "sentence2": word,
            "tokens": ["it", word],
            "tags": ["O", "B-colour"],
        });
        rows += &format!("{row}\n");
    }
    fs::write(folder.join(FILE), rows)?;
    Ok(fs::write(folder.join(TABLE), "size,kind,label\n1,a,no\n2,b,no\n,a,yes\n4,b,yes\n")?)
}
