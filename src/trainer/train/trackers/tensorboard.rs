//! Writes TensorBoard's event file, which is protocol buffers in TFRecord framing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use nibble::io::files::ignore_missing;
use nibble::protocol::RunFolder;
use prost::Message;

use super::{Ending, Point, Tracker};

/// The fields of TensorBoard's `Event` that scalars need, under their numbers there.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// The field is optional because protobuf would otherwise leave out a 0.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

pub struct EventFile {
    folder: PathBuf,
    /// The open file and the length of its whole records, so that a failed write is overwritten.
    file: Option<(File, u64)>,
}

/// Frames an event as a TFRecord: the length and the data, each followed by its masked CRC-32C.
fn record(event: &Event) -> Vec<u8> {
    let checksum = |bytes: &[u8]| {
        crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
    };
    let data = event.encode_to_vec();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &data, &checksum(&data)].concat()
}

impl EventFile {
    pub fn new(run: &RunFolder) -> EventFile {
        EventFile { folder: run.path().join("tensorboard"), file: None }
    }

    /// An earlier trainer's file may hold steps that a resume has voided, so each trainer writes
    /// the run anew.
    fn create(&self) -> Result<(File, u64)> {
        ignore_missing(fs::remove_dir_all(&self.folder))?;
        fs::create_dir(&self.folder)?;
        let now = jiff::Timestamp::now().as_second();
        let file = File::create(
            self.folder.join(format!("events.out.tfevents.{now}.nibble.{}", std::process::id())),
        )?;
        let header = record(&Event {
            wall_time: now as f64,
            file_version: Some("brain.Event:2".to_owned()),
            ..Event::default()
        });
        file.write_all_at(&header, 0)?;
        Ok((file, header.len() as u64))
    }
}

impl Tracker for EventFile {
    fn send(&mut self, points: &[Point], _: Option<Ending>) -> Result<()> {
        let (file, length) = match &mut self.file {
            Some(open) => open,
            None => self.file.insert(self.create()?),
        };
        let records = points.iter().flat_map(|point| {
            let values = point
                .metrics
                .iter()
                .map(|(tag, &value)| Scalar { tag: tag.clone(), simple_value: Some(value as f32) });
            let summary = Some(Summary { values: values.collect() });
            record(&Event {
                wall_time: point.time,
                step: point.step as i64,
                file_version: None,
                summary,
            })
        });
        let bytes: Vec<u8> = records.collect();
        file.write_all_at(&bytes, *length)?;
        *length += bytes.len() as u64;
        Ok(())
    }
}
