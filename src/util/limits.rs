//! Limits how much Nibble reads from a user's data. A trainer inherits the limits from its parent
//! as environment variables.

use std::sync::OnceLock;

use clap::{Parser, value_parser};

static LIMITS: OnceLock<Limits> = OnceLock::new();

#[derive(Parser, Debug)]
#[command(next_help_heading = "Limits on data")]
pub struct Limits {
    /// Limits the size of one upload
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_UPLOAD_SIZE",
        default_value = "8GiB",
        value_parser = size,
        value_name = "SIZE"
    )]
    pub max_upload_size: u64,
    /// Limits the unpacked size of a zip, gzip, xlsx or Parquet file
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_UNPACKED_SIZE",
        default_value = "32GiB",
        value_parser = size,
        value_name = "SIZE"
    )]
    pub max_unpacked_size: u64,
    /// Limits the number of files in a zip or a folder
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_ENTRIES",
        default_value = "2000000",
        value_name = "COUNT"
    )]
    pub max_entries: usize,
    /// Limits the size of one row
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_ROW_SIZE",
        default_value = "4MiB",
        value_parser = size,
        value_name = "SIZE"
    )]
    pub max_row_size: u64,
    /// Limits how deeply a row's lists and objects nest
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_NESTING",
        default_value = "32",
        value_parser = value_parser!(u32).range(1..=100),
        value_name = "DEPTH"
    )]
    pub max_nesting: u32,
    /// Limits the pixels of one image
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_IMAGE_PIXELS",
        default_value = "64000000",
        value_name = "COUNT"
    )]
    pub max_image_pixels: u64,
    /// Limits the memory of one check or preview [default: a quarter of the machine's, from 512MiB
    /// to 4GiB]
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_CHECK_MEMORY",
        value_parser = size,
        value_name = "SIZE"
    )]
    pub max_check_memory: Option<u64>,
    /// Limits the CPU time that a check or preview may spend without reading any further
    #[arg(
        long,
        global = true,
        env = "NIBBLE_MAX_CHECK_TIME",
        default_value = "60",
        value_parser = value_parser!(u32).range(1..),
        value_name = "SECONDS"
    )]
    pub max_check_time: u32,
}

fn size(typed: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(typed)
        .ok()
        .filter(|bytes| (1..1 << 60).contains(bytes))
        .ok_or("give a size such as 500MB or 2GiB")
}

pub fn limits() -> &'static Limits {
    LIMITS.get_or_init(|| Limits::parse_from(["nibble"]))
}

impl Limits {
    /// Makes these the limits of this process. It must be called before any data is read.
    pub fn adopt(self) {
        LIMITS.set(self).expect("no data has been read");
    }

    /// Returns how much memory one check may take where `total_bytes` are available.
    pub fn check_memory(&self, total_bytes: u64) -> u64 {
        self.max_check_memory.unwrap_or((total_bytes / 4).clamp(512 << 20, 4 << 30))
    }

    /// Returns the environment variables that give a trainer the same limits.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        [
            ("NIBBLE_MAX_UNPACKED_SIZE", self.max_unpacked_size.to_string()),
            ("NIBBLE_MAX_ENTRIES", self.max_entries.to_string()),
            ("NIBBLE_MAX_ROW_SIZE", self.max_row_size.to_string()),
            ("NIBBLE_MAX_NESTING", self.max_nesting.to_string()),
            ("NIBBLE_MAX_IMAGE_PIXELS", self.max_image_pixels.to_string()),
            ("NIBBLE_MAX_CHECK_TIME", self.max_check_time.to_string()),
        ]
        .into_iter()
        .chain(self.max_check_memory.map(|size| ("NIBBLE_MAX_CHECK_MEMORY", size.to_string())))
    }
}
