//! Holds the sample datasets that are compiled into the programs.

pub mod shapes;

/// The `data_path` of the built-in images.
pub const SHAPES_SAMPLE: &str = "sample:shapes";
/// The `data_path` of the built-in chats.
pub const INTRO_SAMPLE: &str = "sample:intro";
pub(crate) const INTRO_FILES: [(&str, &str); 2] = [
    ("intro-train.jsonl", include_str!("../../../samples/intro-train.jsonl")),
    ("intro-valid.jsonl", include_str!("../../../samples/intro-valid.jsonl")),
];
