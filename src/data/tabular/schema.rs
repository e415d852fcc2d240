//! Infers a table's schema and encodes rows by it. A result stores the schema as `table.json`.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::data::examples::{ExpectedColumn, ExpectedColumns};
use crate::data::{Fields, Mapping, classes};
use crate::metrics::Standardization;
use crate::model::vision::{Layer, Network};
use crate::msg;
use crate::params::Task;
use crate::protocol::{FORMAT_VERSION, read_versioned};
use crate::util::i18n::{Message, excerpt};

/// A feature keeps this many categories. The rarer ones are all alike to the model.
const MAX_CATEGORIES: usize = 64;
const MAX_CLASSES: usize = 1000;
/// No more than this many of a column's distinct values are counted.
const MAX_DISTINCT_VALUES: usize = 100_000;
/// A text of more bytes than this is not taken as a category.
const MAX_CATEGORY_BYTES: usize = 256;
const MLP_WIDTH: i64 = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    format_version: u64,
    pub id_column: Option<String>,
    pub features: Vec<Column>,
    pub targets: Vec<Column>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The mean and standard deviation, if the column is numeric.
    pub standard: Option<Standardization>,
    /// The currency or the unit that a numeric column's values were written with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The sorted categories, if the column is categorical.
    pub categories: Vec<String>,
    /// A target's categories as the data first spelled each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spellings: Vec<String>,
}

/// The values of one column that have been seen so far.
#[derive(Default)]
struct ColumnStats {
    numbers: Vec<f64>,
    /// Each category's number of rows and its first spelling.
    counts: HashMap<String, (usize, String)>,
}

/// Infers a schema from the training rows.
#[derive(Default)]
pub(super) struct SchemaBuilder {
    /// The feature columns, and then the target columns.
    sides: [Vec<(String, ColumnStats)>; 2],
}

fn cells<'a>(
    fields: &'a Fields,
    side: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    fields.values[side].as_object().into_iter().flatten()
}

impl SchemaBuilder {
    /// Counts one row. Unless `is_thorough`, it keeps no numbers and fewer categories, since a
    /// quick check has no room for them all.
    pub fn add(&mut self, fields: &Fields, is_thorough: bool) {
        for (columns, (side, spellings)) in
            self.sides.iter_mut().zip([("features", &[][..]), ("targets", &fields.spellings)])
        {
            for (at, (name, value)) in cells(fields, side).enumerate() {
                columns
                    .extend((at == columns.len()).then(|| (name.clone(), ColumnStats::default())));
                let ColumnStats { numbers, counts } = &mut columns[at].1;
                numbers.extend(value.as_f64().filter(|_| is_thorough));
                let has_room =
                    counts.len() < if is_thorough { MAX_DISTINCT_VALUES } else { MAX_CLASSES + 1 };
                let is_short = |text: &&str| side == "targets" || text.len() <= MAX_CATEGORY_BYTES;
                if let Some(text) = value
                    .as_str()
                    .filter(is_short)
                    .filter(|text| has_room || counts.contains_key(*text))
                {
                    counts
                        .entry(text.to_owned())
                        .or_insert_with(|| (0, spellings.get(at).cloned().unwrap_or_default()))
                        .0 += 1;
                }
            }
        }
    }

    /// Returns the schema, and warns of each feature with too many categories to be of much use.
    pub fn finish(self, mapping: &Mapping, notes: &mut Vec<Message>) -> Result<Schema, Message> {
        let mut column = |(name, ColumnStats { numbers, counts }): (String, ColumnStats),
                          is_target: bool| {
            let count = counts.len();
            let mut kept = Vec::from_iter(counts);
            kept.sort();
            let standard =
                mapping.holds_numbers(&name).then(|| Standardization::of(numbers.iter().copied()));
            match count {
                0 | 1 if is_target && standard.is_none() => return Err(msg!("data-one-class")),
                _ if is_target && count > MAX_CLASSES => {
                    return Err(msg!(
                        "table-many-classes",
                        column = excerpt(&name),
                        limit = MAX_CLASSES
                    ));
                }
                _ if !is_target && count > MAX_CATEGORIES => {
                    kept.sort_by(|(a, (of_a, _)), (b, (of_b, _))| of_b.cmp(of_a).then(a.cmp(b)));
                    kept.truncate(MAX_CATEGORIES);
                    kept.retain(|(_, (rows, _))| *rows > 1);
                    notes.push(msg!(
                        "table-many-categories",
                        column = excerpt(&name),
                        limit = MAX_CATEGORIES
                    ));
                }
                _ if is_target => {
                    let counts = kept.iter().map(|(class, (rows, _))| (class.as_str(), *rows));
                    notes.extend(classes::warnings(Task::Tabular, counts));
                }
                _ => {}
            }
            kept.sort();
            let (categories, spellings): (_, Vec<_>) =
                kept.into_iter().map(|(text, (_, spelling))| (text, spelling)).unzip();
            Ok(Column {
                unit: mapping.numbers.get(&name).and_then(|notation| notation.unit.clone()),
                name,
                standard,
                categories,
                spellings: if is_target { spellings } else { Vec::new() },
            })
        };
        let [features, targets] = self.sides;
        let schema = Schema {
            format_version: FORMAT_VERSION,
            id_column: mapping.column("id_column").map(str::to_owned),
            features: features
                .into_iter()
                .map(|stats| column(stats, false))
                .collect::<Result<_, _>>()?,
            targets: targets
                .into_iter()
                .map(|stats| column(stats, true))
                .collect::<Result<_, _>>()?,
        };
        if schema.inputs() == 0 { Err(msg!("table-no-features")) } else { Ok(schema) }
    }
}

impl Column {
    /// Returns how many of the model's inputs or outputs belong to this column.
    pub fn width(&self) -> usize {
        if self.standard.is_some() { 1 } else { self.categories.len() }
    }

    fn category_index(&self, value: &Value) -> Option<usize> {
        self.categories
            .binary_search_by(|known| known.as_str().cmp(value.as_str().unwrap_or_default()))
            .ok()
    }
}

impl Schema {
    /// Returns each feature whose value in this row is none of its categories, with a warning.
    pub fn unknown_categories(&self, fields: &Fields) -> Vec<(&str, Message)> {
        let cells = self.features.iter().zip(cells(fields, "features"));
        let unknown = cells.filter_map(|(column, (_, value))| {
            let text = value.as_str().filter(|text| !text.is_empty())?;
            let is_unknown = column.standard.is_none() && column.category_index(value).is_none();
            let warning = || {
                msg!(
                    "table-category-unknown",
                    column = excerpt(&column.name),
                    value = excerpt(text)
                )
            };
            is_unknown.then(|| (column.name.as_str(), warning()))
        });
        unknown.collect()
    }

    pub fn expected_columns(&self) -> ExpectedColumns<'_> {
        let [features, targets] = [&self.features, &self.targets].map(|columns| {
            Vec::from_iter(columns.iter().map(|column| ExpectedColumn {
                name: &column.name,
                is_numeric: column.standard.is_some(),
                unit: column.unit.as_deref(),
            }))
        });
        ExpectedColumns { id_column: self.id_column.as_deref(), features, targets }
    }

    pub const FILE: &str = "table.json";

    pub fn read(result: &Path) -> Result<Schema, Message> {
        read_versioned(&result.join(Schema::FILE))?
            .ok_or_else(|| msg!("init-no-result", path = result))
    }

    pub fn inputs(&self) -> usize {
        self.features.iter().map(Column::width).sum()
    }

    pub fn outputs(&self) -> usize {
        self.targets.iter().map(Column::width).sum()
    }

    /// Returns the column that each of the model's inputs comes from.
    pub fn input_columns(&self) -> impl Iterator<Item = &Column> {
        self.features.iter().flat_map(|column| std::iter::repeat_n(column, column.width()))
    }

    /// Encodes a row. A missing number is NaN. A category is one-hot, and all zeros if it is
    /// missing or unknown.
    pub fn encode(&self, fields: &Fields) -> Result<super::Row, Message> {
        let mut inputs = Vec::with_capacity(self.inputs());
        for (column, (_, value)) in self.features.iter().zip(cells(fields, "features")) {
            let place = column.category_index(value);
            inputs.extend(column.standard.map(|_| value.as_f64().unwrap_or(f64::NAN)));
            inputs.extend((0..column.categories.len()).map(|at| f64::from(place == Some(at))));
        }
        let target = |(column, (_, value)): (&Column, (_, &Value))| {
            let unknown = || {
                msg!(
                    "table-class-unknown",
                    column = excerpt(&column.name),
                    class = excerpt(value.as_str().unwrap_or_default())
                )
            };
            value
                .as_f64()
                .or_else(|| Some(column.category_index(value)? as f64))
                .ok_or_else(unknown)
        };
        let targets = self
            .targets
            .iter()
            .zip(cells(fields, "targets"))
            .map(target)
            .collect::<Result<_, _>>()?;
        Ok(super::Row {
            id: fields.values.get("id").and_then(Value::as_str).map(Into::into),
            inputs: inputs.into(),
            targets,
        })
    }

    /// Describes the MLP for this table. After the inputs, it takes a flag for each numeric feature
    /// that says whether it is missing.
    pub fn mlp(&self) -> Network {
        let inputs =
            self.inputs() + self.features.iter().filter(|column| column.standard.is_some()).count();
        let hidden = [("input", inputs as i64), ("hidden1", MLP_WIDTH), ("hidden2", MLP_WIDTH)];
        let layers = hidden.map(|(path, inputs)| {
            [Layer::Linear(Layer::linear(path, inputs, MLP_WIDTH)), Layer::Relu]
        });
        Network::new(layers.concat(), Layer::linear("head", MLP_WIDTH, self.outputs() as i64))
    }
}
