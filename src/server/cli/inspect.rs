//! `nibble data inspect` prints a dataset's preview as JSON.

use anyhow::Result;
use nibble::params::Request;
use nibble::plan::preview::{Depth, Preview};
use nibble::util::i18n::Lang;

use super::flags::ParameterFlags;

pub fn run(path: &str, flags: ParameterFlags, lang: Lang) -> Result<()> {
    let params =
        Preview::resolve(flags.apply_to(Request::new([("data_path".to_owned(), path.into())]))?)?;
    super::print_json(&Preview::new(&params, Depth::Whole, &|| Ok(()))?.to_json(lang))
}
