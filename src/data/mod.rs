//! Turns files into rows, rows into examples, and examples into a model's inputs. Checks, previews
//! and training all read through this module, so they agree.
//!
//! `formats` parses one file, `source` finds the files of each split, and `examples` maps a row's
//! columns to what a task needs. Each uses only those before it, and `dataset` joins the three.

pub mod classes;
mod dataset;
mod examples;
mod formats;
mod identity;
pub mod image;
mod mixture;
pub mod replies;
mod source;
pub mod tabular;
pub mod text;
pub mod tokenize;

pub use dataset::{Dataset, Opened};
pub use examples::omissions::Omissions;
pub use examples::{Chat, Example, Fields, Mapping, Role, Turn, column_names, read_given};
pub use formats::{Place, Row, Rows};
pub use mixture::{Member, Mixture, job_for_each_source, refuse_mixture};
pub use source::{Source, Sources, VALID_NAMES, names_split};
