//! Holds the sample datasets that are compiled into the programs.

pub mod shapes;

/// The `data_path` of the built-in images.
pub const SHAPES_SAMPLE: &str = "sample:shapes";
/// The `data_path` of the built-in chats.
pub const INTRO_SAMPLE: &str = "sample:intro";
/// The `data_path` of the built-in rows that teach a model its name and its author.
pub const IDENTITY_SAMPLE: &str = "sample:identity";

/// Returns the name and the content of each file of a built-in sample of text.
pub(crate) fn text_files(typed: &str) -> Option<&'static [(&'static str, &'static str)]> {
    match typed {
        INTRO_SAMPLE => Some(&[
            ("intro-train.jsonl", include_str!("../../../samples/intro-train.jsonl")),
            ("intro-valid.jsonl", include_str!("../../../samples/intro-valid.jsonl")),
        ]),
        IDENTITY_SAMPLE => Some(&[
            ("identity-train.jsonl", include_str!("../../../samples/identity-train.jsonl")),
            ("identity-valid.jsonl", include_str!("../../../samples/identity-valid.jsonl")),
        ]),
        _ => None,
    }
}
