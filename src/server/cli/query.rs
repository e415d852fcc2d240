//! `nibble eval`, `predict` and `export`.

use std::io::Write;

use anyhow::Result;
use nibble::files::absolute;
use nibble::i18n::Lang;
use nibble::msg;
use nibble::params::{Request, Values};
use nibble::run::{Action, Query};

use crate::trainer;

pub fn run(result: &str, device: &str, action: Action, lang: Lang) -> Result<u8> {
    let (params, findings) = Request::new(Values::from_iter([("device".to_owned(), device.into())])).resolve();
    if let Some(fault) = findings.errors.into_iter().find(|fault| fault.field == "device") {
        return Err(fault.into());
    }
    let query = Query { result: absolute(result), device: params.device.device, action };
    // A reader that has seen enough, as `head` does, ends the work.
    let print = |value| writeln!(std::io::stdout(), "{value}").is_ok();
    trainer::ask(&query, print, |warning| eprintln!("{}", msg!("cli-warning", message = warning).render(lang)))?;
    Ok(0)
}
