//! The two programs, driven as users drive them.

mod api;
mod browser;
mod command_line;
mod data;
mod hub;
mod masks;
mod pages;
mod project;
mod queue;
mod support;
mod user_cases;
