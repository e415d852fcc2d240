//! `nibble import` translates another tool's job, and prints its parameters and notes as JSON.

use std::path::PathBuf;

use anyhow::Result;
use nibble::params::import::{self, Origin};
use nibble::util::i18n::Lang;
use serde_json::json;

use crate::job_file;

#[derive(clap::Args)]
pub struct Arguments {
    /// Reads this YAML or JSON file, or the training command in this shell script
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Looks up LLaMA-Factory's datasets in this file [default: dataset_info.json in dataset_dir]
    #[arg(long, alias = "dataset_info", value_name = "FILE")]
    dataset_info: Option<PathBuf>,
    /// Reads this command, such as: swift sft --model ID --dataset FILE
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(arguments: &Arguments, lang: Lang) -> Result<()> {
    let dataset_info = arguments.dataset_info.as_deref();
    let request = match &arguments.file {
        Some(path) => job_file::read_with(path, dataset_info)?,
        None => import::from_words(&arguments.command, Origin::local(dataset_info))?,
    };
    let (params, diagnostics) = request.resolve();
    if !diagnostics.errors.is_empty() {
        return Err(diagnostics.into());
    }
    let notes = Vec::from_iter(diagnostics.warnings.iter().map(|note| note.message.render(lang)));
    super::print_json(&json!({"params": params.chosen(), "notes": notes}))
}
