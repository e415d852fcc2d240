//! The two programs, driven as users drive them.

mod api;
mod browser;
mod command_line;
mod data;
mod effects;
mod failures;
mod hub;
mod image_data;
mod image_results;
mod masks;
mod memory;
mod pages;
mod project;
mod queue;
mod resume;
mod support;
mod tokenizer_group;
mod trackers;
mod tuning;
mod user_cases;
