//! Reads labelled images from a table: a metadata file beside them, or Parquet as the Hub has it.

use std::sync::Arc;

use super::split::Listed;
use crate::data::{Dataset, Example, Mapping, Source};
use crate::io::archive::{Archive, Entry, Spool};
use crate::io::extensions::{is_data_file, is_image_file};
use crate::params::{Objective, Params};
use crate::util::error::{AtField, FieldError};

pub struct Table {
    pub source: Source,
    pub mapping: Mapping,
    /// The factor that extends a count to the files that were left on the Hub.
    pub scale: f64,
    params: Params,
    is_quick_check: bool,
}

/// Returns whether the labels are in a table. Where class folders would do too, only a table that
/// is named `metadata` counts.
pub fn holds_labels(archive: &Archive) -> bool {
    let has = |is_wanted: fn(&Entry) -> bool| archive.files.iter().any(is_wanted);
    match has(|file| is_image_file(&file.name)) {
        true => has(|file| {
            is_data_file(&file.name) && file.file_name().to_lowercase().starts_with("metadata.")
        }),
        false => has(|file| is_data_file(&file.name)),
    }
}

impl Table {
    pub fn open(
        archive: &Arc<Archive>,
        names: &[&str],
        field: &'static str,
        params: &Params,
        is_quick_check: bool,
    ) -> Result<(Table, Vec<Listed>), FieldError> {
        let source = Source::of_archive(archive, names, field, params.data.reader_version)?;
        Table::read(source, params.clone(), is_quick_check)
    }

    pub fn objective(&self) -> Objective {
        self.params.job.task.spec().objective
    }

    pub fn sibling(&self, names: &[&str]) -> Result<Option<(Table, Vec<Listed>)>, FieldError> {
        let source = self.source.sibling(names)?.filter(|other| other.name() != self.source.name());
        source
            .map(|source| Table::read(source, self.params.clone(), self.is_quick_check))
            .transpose()
    }

    fn read(
        mut source: Source,
        params: Params,
        is_quick_check: bool,
    ) -> Result<(Table, Vec<Listed>), FieldError> {
        let (scale, partly_read) =
            if is_quick_check { source.skip_downloads() } else { (1.0, None) };
        let Dataset { mut mapping, examples } = Dataset::open(&source, &params)?;
        mapping.notes.extend(partly_read);
        let mut spool = Spool::default();
        let mut listed = Vec::new();
        for row in examples {
            let mut row = row.at(source.field)?.and_then(|example| match example {
                Example::Fields(mut fields) => {
                    Ok((fields.images.pop().expect("its first slot"), fields))
                }
                Example::Chat(_) | Example::Text { .. } | Example::Line { .. } => {
                    unreachable!("an image task's rows are fields")
                }
            });
            if let Ok((file, _)) = &mut row.content {
                *file = spool.keep(file.clone()).at(source.field)?;
            }
            listed.push(row);
        }
        mapping.notes.extend(mapping.omissions.warnings());
        Ok((Table { source, mapping, scale, params, is_quick_check }, listed))
    }
}
