//! The operations that the server and the command line share.

use nibble::params::{Params, Request};
use nibble::plan::preflight::{self, CancelCheck, Checked, ServerResources};
use nibble::plan::preview::{Depth, Previews};
use nibble::util::error::{Diagnostics, FieldError};
use nibble::util::i18n::Lang;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::Operation;

/// Runs a job's preflight check, and estimates the job if there is a `site`.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub request: Request,
    pub site: Option<ServerResources>,
}

impl Operation for Check {
    type Output = Result<Checked, Diagnostics>;

    fn run(self, check_cancelled: CancelCheck) -> Self::Output {
        preflight::check(self.request, self.site.as_ref(), check_cancelled)
    }
}

/// Previews a job's data as JSON.
#[derive(Serialize, Deserialize)]
pub struct Inspect {
    pub params: Params,
    pub is_quick: bool,
    pub lang: Lang,
}

impl Operation for Inspect {
    type Output = Result<Box<RawValue>, FieldError>;

    fn run(self, check_cancelled: CancelCheck) -> Self::Output {
        let depth = if self.is_quick { Depth::Quick } else { Depth::Whole };
        let preview = Previews::new(&self.params, depth, check_cancelled)?;
        Ok(to_raw_value(&preview.to_json(self.lang)).expect("every JSON value can be written"))
    }
}
