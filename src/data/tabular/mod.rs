//! Reads a job's table into numeric splits that share one schema.

mod schema;

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::data::{Dataset, Example, Fields, Source, Sources};
use crate::io::files;
use crate::msg;
use crate::params::Params;
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;
use crate::util::random;
pub use schema::{Column, Schema};

const MAX_SKIPS_NAMED: usize = 5;

/// One encoded row, which is cheap to clone.
#[derive(Clone)]
pub struct Row {
    pub id: Option<Arc<str>>,
    pub inputs: Arc<[f64]>,
    /// Each target is a number or a class index. A row that is only to be predicted has none.
    pub targets: Arc<[f64]>,
}

pub struct Table {
    pub schema: Schema,
    pub train: Vec<Row>,
    /// The number of further training rows that a quick check only counted.
    pub unkept: usize,
    pub valid: Option<Vec<Row>>,
    /// The test split is read only if the final evaluation scores it.
    pub test: Option<Vec<Row>>,
    pub warnings: Vec<FieldError>,
}

pub struct Reader<'a> {
    pub params: &'a Params,
    /// No more than this many training rows are kept, and the others are only counted.
    pub max_rows: usize,
    /// This is called with the number of rows read so far. An error ends the reading.
    pub on_progress: &'a mut dyn FnMut(usize) -> Result<(), Message>,
}

impl Reader<'_> {
    pub fn read(mut self) -> Result<Table, FieldError> {
        let params @ Params { data, evaluation, .. } = self.params;
        super::refuse_mixture(params)?;
        let sources = Sources::labelled(params)?;
        let mut builder = schema::SchemaBuilder::default();
        let mut warnings = Vec::new();
        let dataset = Dataset::open(&sources.train, params)?;
        let mapping = dataset.mapping.clone();
        let max_rows = self.max_rows;
        let count = self.visit(
            &sources.train,
            dataset,
            data.max_train_rows,
            &mut warnings,
            |fields, done| {
                builder.add(fields, done < max_rows);
                Ok(())
            },
        )?;
        let mut notes = Vec::new();
        let schema = builder.finish(&mapping, &mut notes).at("data_path")?;
        warnings.extend(notes.into_iter().map(|note| FieldError::new("data_path", note)));

        let kept = Some(
            data.max_train_rows.unwrap_or(u32::MAX).min(max_rows.try_into().unwrap_or(u32::MAX)),
        );
        let mut train = self.read_split(&sources.train, &schema, kept, &mut Vec::new())?;
        let unkept = count.saturating_sub(train.len());
        let mut scored = |source: Source| {
            self.read_split(&source, &schema, Some(evaluation.total_samples), &mut warnings)
        };
        let valid = sources.valid.map(&mut scored).transpose()?;
        let test = sources.test.map(&mut scored).transpose()?;
        let valid = valid.or_else(|| {
            let order = random::permutation(
                train.len(),
                random::stream(params.split_seed().into(), "hold-out", 0),
            );
            let count = params.held_out(train.len() + unkept).min(train.len() - 1);
            let mut ranks = order.into_iter();
            (count > 0).then(|| train.extract_if(.., |_| ranks.next() < Some(count)).collect())
        });
        params.check_rows(train.len() + unkept, valid.is_some())?;
        Ok(Table { schema, train, unkept, valid, test, warnings })
    }

    /// Reads and encodes the rows of one split that can be scored.
    pub fn read_split(
        &mut self,
        source: &Source,
        schema: &Schema,
        limit: Option<u32>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<Vec<Row>, FieldError> {
        let dataset = Dataset::of_schema(source, &schema.expected_columns(), true)?;
        let mut rows = Vec::new();
        self.visit(source, dataset, limit, warnings, |fields, _| {
            schema.encode(fields).map(|row| rows.push(row))
        })?;
        Ok(rows)
    }

    /// Calls `take` with each usable row and the count so far. Returns how many rows it accepted.
    fn visit(
        &mut self,
        source: &Source,
        Dataset { mapping, examples }: Dataset,
        limit: Option<u32>,
        warnings: &mut Vec<FieldError>,
        mut take: impl FnMut(&Fields, usize) -> Result<(), Message>,
    ) -> Result<usize, FieldError> {
        let field = source.field;
        let path = source.name();
        let mut count = 0;
        let mut skipped = 0_usize;
        let mut skips = Vec::new();
        for row in examples.take(limit.map_or(usize::MAX, |rows| rows as usize)) {
            (self.on_progress)(count).at(field)?;
            let row = row.at(field)?.and_then(|example| match example {
                Example::Fields(fields) => take(&fields, count),
                Example::Chat(_) | Example::Text { .. } | Example::Line { .. } => {
                    unreachable!("a table's rows are fields")
                }
            });
            match row.content {
                Ok(()) => count += 1,
                Err(reason) => {
                    skipped += 1;
                    skips.extend((skipped <= MAX_SKIPS_NAMED).then(|| row.place.say(reason)));
                }
            }
        }
        if count == 0 {
            let none_usable =
                |first| msg!("data-none-usable", path = &path, count = skipped, first = first);
            return Err(skips
                .into_iter()
                .next()
                .map_or_else(|| msg!("data-empty", path = &path), none_usable))
            .at(field);
        }
        let lead = (skipped > 0).then(|| msg!("data-rows-skipped", path = &path, count = skipped));
        warnings.extend(
            mapping
                .notes
                .into_iter()
                .chain(mapping.omissions.warnings())
                .chain(lead)
                .chain(skips)
                .map(|note| FieldError::new(field, note)),
        );
        Ok(count)
    }
}

/// Returns a hash that changes whenever a number or the order of the rows does.
pub fn fingerprint(rows: &[Row]) -> String {
    let mut digest = Sha256::new();
    rows.iter()
        .flat_map(|row| row.inputs.iter().chain(row.targets.iter()))
        .for_each(|number| digest.update(number.to_le_bytes()));
    files::hex(digest)
}
