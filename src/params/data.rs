//! The parameters that say where a job's data is and how it is read.

use super::{DataPaths, Objective, Task};
use crate::params::task_columns::when_read;

choice!(Truncation { Right = "right", Left = "left", Drop = "drop" });
choice!(Split { Train = "train", Val = "val", Test = "test", All = "all" });
choice!(Augment { CropFlip = "crop-flip", Crop = "crop", Flip = "flip", None = "none" });

/// The rules by which files become tokens. A run keeps the version that it began with, because it
/// can resume only on the same tokens.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum ReaderVersion {
    /// The rules of release `2ffad90`, whose checkpoints record no version.
    V1,
    #[default]
    V2,
}

group! {
    Data {
        // The files may move: a resumed run compares their tokens.
        #[schemars(
            with = "String",
            length(max = 4096),
            extend("x-required" = true, "x-repeatable" = true, "x-may-change-on-resume" = true)
        )]
        data_path: DataPaths = DataPaths::default(),
        #[schemars(
            with = "Option<String>",
            length(max = 4096),
            extend("x-repeatable" = true, "x-may-change-on-resume" = true)
        )]
        valid_path: Option<DataPaths> = None,
        #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
        valid_ratio: f64 = 0.05,
        split_seed: Option<u32> = None,
        #[schemars(length(max = 200))]
        train_split: String = "train".to_owned(),
        #[schemars(length(max = 200))]
        valid_split: Option<String> = None,
        split: Split = Split::Test,
        #[schemars(range(min = 1))]
        max_train_rows: Option<u32> = None,
        #[schemars(range(min = 8, max = 2048), extend("x-when" = Task::when(Task::reads_images)))]
        image_size: Option<u32> = None,
        #[schemars(extend("x-list" = true, "x-when" = Task::when(Task::is_vision), "x-synonyms" = {
            "true": "crop-flip",
            "crop,flip": "crop-flip",
            "flip,crop": "crop-flip",
            "false": "none",
        }))]
        augment: Augment = Augment::CropFlip,
        #[schemars(
            range(min = 2, max = 1_048_576),
            extend(
                "x-aliases" = ["cutoff_len", "max_seq_length"],
                "x-when" = Task::when(Task::reads_tokens)
            )
        )]
        max_length: u32 = 1024,
        #[schemars(extend("x-when" = Task::when(Task::truncates)))]
        truncation: Truncation = Truncation::Right,
        #[schemars(length(max = 200), extend("x-when" = when_read("prompt_text_column")))]
        prompt_text_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("text_column")))]
        text_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("rejected_text_column")))]
        rejected_text_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("target_column")))]
        target_column: Option<String> = None,
        #[schemars(
            length(max = 4096),
            extend("x-list" = true, "x-when" = when_read("target_columns"))
        )]
        target_columns: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("id_column")))]
        id_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("tokens_column")))]
        tokens_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("tags_column")))]
        tags_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("question_column")))]
        question_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("answer_column")))]
        answer_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("sentence1_column")))]
        sentence1_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("sentence2_column")))]
        sentence2_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("sentence3_column")))]
        sentence3_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("image_column")))]
        image_column: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = when_read("objects_column")))]
        objects_column: Option<String> = None,
        #[schemars(
            range(min = 1, max = 16),
            extend("x-when" = Task::when(|task| task.spec().objective == Objective::Ranking))
        )]
        num_negatives: u32 = 4,
        #[schemars(
            range(max = 64),
            extend("x-aliases" = ["dataloader_num_workers"], "x-may-change-on-resume" = true)
        )]
        num_workers: u32 = 0,
        shuffle: bool = true,
        #[schemars(extend("x-aliases" = ["dataloader_drop_last"]))]
        drop_last: bool = false,
        #[schemars(
            length(max = 100_000),
            extend(
                "x-multiline" = true,
                "x-when" = Task::when(|task| task.is_chat() && !task.reads_images())
            )
        )]
        system_prompt: Option<String> = None,
        #[schemars(
            length(max = 100_000),
            extend("x-multiline" = true, "x-when" = Task::when(Task::is_chat))
        )]
        chat_template: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = Task::when(Task::writes_text)))]
        model_name: Option<String> = None,
        #[schemars(length(max = 200), extend("x-when" = Task::when(Task::writes_text)))]
        model_author: Option<String> = None,
        // This is no parameter. The trainer takes it from the checkpoint that it resumes from.
        #[serde(skip)]
        reader_version: ReaderVersion = ReaderVersion::default(),
    }
}

impl Split {
    pub fn wants_test(self) -> bool {
        matches!(self, Split::Test | Split::All)
    }
}
