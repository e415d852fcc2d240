//! `nibble data inspect` prints a dataset's preview as JSON.

use anyhow::Result;
use nibble::params::Request;
use nibble::plan::preview::Preview;
use nibble::util::i18n::Lang;

use super::checks;
use super::flags::ParameterFlags;
use crate::checker::Inspect;

pub fn run(paths: Vec<String>, flags: ParameterFlags, lang: Lang) -> Result<()> {
    let params =
        Preview::resolve(flags.apply_to(Request::new([("data_path".to_owned(), paths.into())]))?)?;
    let preview = checks::run(Inspect { params, is_quick: false, lang })??;
    super::print_json(&serde_json::from_str::<serde_json::Value>(preview.get())?)
}
