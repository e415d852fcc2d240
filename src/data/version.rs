//! Versions the rules by which data is read. A checkpoint records the version, so that a resumed
//! run gets the rows that it began with, even where a later version reads them better.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

static ADOPTED: OnceLock<DataVersion> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DataVersion {
    /// The first release, whose checkpoints record no version.
    #[default]
    V1,
    V2,
}

impl DataVersion {
    pub const LATEST: DataVersion = DataVersion::V2;

    /// Returns the version by which this process reads data.
    pub fn current() -> DataVersion {
        ADOPTED.get().copied().unwrap_or(DataVersion::LATEST)
    }

    /// Whether this process reads data by this version or a later one.
    pub fn applies(self) -> bool {
        DataVersion::current() >= self
    }

    /// Makes this the version of this process. It must be called before any data is read.
    pub fn adopt(self) {
        ADOPTED.set(self).expect("a process runs one job");
    }
}
