//! `/api/v1`.

mod body;
pub mod check;
pub mod datasets;
pub mod exports;
pub mod jobs;
pub mod listing;
pub mod openapi;
pub mod presets;
pub mod run_files;
pub mod stream;
