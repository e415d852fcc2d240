//! What `nibble` and `nibble-trainer` agree on. It only joins the two programs and offers no API.
#![doc(hidden)]

pub mod archive;
pub mod catalog;
pub mod cluster;
pub mod corpus;
pub mod dataset;
pub mod fault;
pub mod fence;
pub mod files;
pub mod http;
pub mod hub;
pub mod i18n;
pub mod images;
pub mod limits;
pub mod memory;
pub mod metrics;
pub mod model;
pub mod params;
pub mod precision;
pub mod preflight;
pub mod preview;
pub mod random;
pub mod run;
pub mod slb;
pub mod table;
pub mod tokenizer;
pub mod vision;
