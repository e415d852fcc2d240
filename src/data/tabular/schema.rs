//! A table's columns as its model knows them. `table.json` in a result holds this.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::data::{Fields, Mapping};
use crate::metrics::Standardization;
use crate::model::vision::{Layer, Network};
use crate::msg;
use crate::protocol::{FORMAT_VERSION, read_versioned};
use crate::util::i18n::{Message, excerpt};

/// A feature's rarer categories are all alike to the model.
const MOST_CATEGORIES: usize = 64;
const MOST_CLASSES: usize = 1000;
/// Of a column's different values, no more are counted.
const MOST_COUNTED: usize = 100_000;
/// In bytes. A longer text is no category.
const LONGEST_CATEGORY: usize = 256;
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
    /// Where it holds numbers.
    pub standard: Option<Standardization>,
    /// Otherwise, sorted.
    pub categories: Vec<String>,
    /// Of a target's categories, as the data first wrote each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spellings: Vec<String>,
}

/// One column's values so far.
#[derive(Default)]
struct Tally {
    numbers: Vec<f64>,
    counts: HashMap<String, (usize, String)>,
}

/// Learns a schema from the training rows.
#[derive(Default)]
pub(super) struct Learner {
    /// Of the features, and of the targets.
    sides: [Vec<(String, Tally)>; 2],
}

fn cells<'a>(
    fields: &'a Fields,
    side: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    fields.values[side].as_object().into_iter().flatten()
}

impl Learner {
    /// A quick check has no room for every number and category.
    pub fn add(&mut self, fields: &Fields, is_thorough: bool) {
        for (tallies, (side, spellings)) in
            self.sides.iter_mut().zip([("features", &[][..]), ("targets", &fields.spellings)])
        {
            for (at, (name, value)) in cells(fields, side).enumerate() {
                tallies.extend((at == tallies.len()).then(|| (name.clone(), Tally::default())));
                let Tally { numbers, counts } = &mut tallies[at].1;
                numbers.extend(value.as_f64().filter(|_| is_thorough));
                let has_room =
                    counts.len() < if is_thorough { MOST_COUNTED } else { MOST_CLASSES + 1 };
                let is_short = |text: &&str| side == "targets" || text.len() <= LONGEST_CATEGORY;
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

    /// With a warning for each feature that has too many categories to be of much use.
    pub fn finish(self, mapping: &Mapping, notes: &mut Vec<Message>) -> Result<Schema, Message> {
        let mut column = |(name, Tally { numbers, counts }): (String, Tally), is_target: bool| {
            let (count, mut kept) = (counts.len(), Vec::from_iter(counts));
            let standard =
                mapping.holds_numbers(&name).then(|| Standardization::of(numbers.iter().copied()));
            match count {
                0 | 1 if is_target && standard.is_none() => return Err(msg!("data-one-class")),
                _ if is_target && count > MOST_CLASSES => {
                    return Err(msg!(
                        "table-many-classes",
                        column = excerpt(&name),
                        limit = MOST_CLASSES
                    ));
                }
                _ if !is_target && count > MOST_CATEGORIES => {
                    kept.sort_by(|(a, (of_a, _)), (b, (of_b, _))| of_b.cmp(of_a).then(a.cmp(b)));
                    kept.truncate(MOST_CATEGORIES);
                    kept.retain(|(_, (rows, _))| *rows > 1);
                    notes.push(msg!(
                        "table-many-categories",
                        column = excerpt(&name),
                        limit = MOST_CATEGORIES
                    ));
                }
                _ => {}
            }
            kept.sort();
            let (categories, spellings): (_, Vec<_>) =
                kept.into_iter().map(|(text, (_, spelling))| (text, spelling)).unzip();
            Ok(Column {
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
                .map(|tally| column(tally, false))
                .collect::<Result<_, _>>()?,
            targets: targets
                .into_iter()
                .map(|tally| column(tally, true))
                .collect::<Result<_, _>>()?,
        };
        if schema.inputs() == 0 { Err(msg!("table-no-features")) } else { Ok(schema) }
    }
}

impl Column {
    /// How many of a model's inputs or outputs are its own.
    pub fn width(&self) -> usize {
        if self.standard.is_some() { 1 } else { self.categories.len() }
    }

    fn place_of(&self, value: &Value) -> Option<usize> {
        self.categories
            .binary_search_by(|known| known.as_str().cmp(value.as_str().unwrap_or_default()))
            .ok()
    }
}

impl Schema {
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

    /// Each input's column.
    pub fn input_columns(&self) -> impl Iterator<Item = &Column> {
        self.features.iter().flat_map(|column| std::iter::repeat_n(column, column.width()))
    }

    /// A missing number is NaN. A category is a 1 among 0s; one that is missing or unknown, 0s alone.
    pub fn encode(&self, fields: &Fields) -> Result<super::Row, Message> {
        let mut inputs = Vec::with_capacity(self.inputs());
        for (column, (_, value)) in self.features.iter().zip(cells(fields, "features")) {
            let place = column.place_of(value);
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
            value.as_f64().or_else(|| Some(column.place_of(value)? as f64)).ok_or_else(unknown)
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

    /// After the inputs, it takes a flag for each number: whether it is missing.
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
