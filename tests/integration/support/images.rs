//! Provides tiny image jobs and their data files.

use std::io::{Cursor, Write};

use image::{ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};

use super::merged;

/// Returns overrides that turn the sandbox's job into eight steps of SLB on the built-in sample.
pub fn image_job(changes: Value) -> Value {
    let job = json!({
        "task": "image-classification", "model": "lenet5", "data_path": "sample:shapes", "valid_path": null, "image_size": 16,
        "quant_method": "slb", "quant_bits": 2, "max_train_rows": 32, "total_samples": 16, "train_batch_size": 16, "epochs": 4,
    });
    merged(job, &changes)
}

/// Returns a PNG dominated by one colour channel, which is its class.
pub fn png(channel: usize, variant: u8) -> Vec<u8> {
    let pixel = |x: u32, y: u32| {
        Rgb(std::array::from_fn(
            |at| if at == channel { 200 } else { variant + (x * y % 40) as u8 },
        ))
    };
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::from_fn(20 + u32::from(variant), 16, pixel)
        .write_to(&mut bytes, ImageFormat::Png)
        .unwrap();
    bytes.into_inner()
}

pub fn zip_of(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Returns overrides that turn the sandbox's job into one of `make_seeing.py`'s, validated on its
/// training rows.
pub fn seeing_job(task: &str, changes: Value) -> Value {
    let [model, data] = if task == "vlm" { ["idefics3", "questions"] } else { ["detr", "boxes"] }
        .map(super::fixture);
    merged(json!({"task": task, "model": model, "data_path": data, "valid_path": data}), &changes)
}
