//! A table's neural network.

use anyhow::Result;
use nibble::data::tabular::{Row, Schema};
use nibble::metrics::Standardization;
use nibble::params::Params;
use tch::{Kind, Tensor};

use super::{LayerModel, Start};
use crate::ffi::upload;
use crate::layers::Pass;
use crate::runtime::context::Context;

/// In spreads. A wild number would swamp the others.
const FARTHEST: f64 = 10.0;

pub struct Mlp {
    pub body: LayerModel,
    /// Of each input, on the host.
    means: Tensor,
    spreads: Tensor,
    /// The inputs that may be missing.
    numbers: Tensor,
}

impl Mlp {
    pub fn load(schema: &Schema, start: Start, params: &Params, context: Context) -> Result<Mlp> {
        let standards = Vec::from_iter(schema.input_columns().map(|column| column.standard));
        let each = |figure: fn(Standardization) -> f64| {
            Tensor::from_slice(&Vec::from_iter(
                standards.iter().map(|own| figure(own.unwrap_or(Standardization::NONE))),
            ))
        };
        let numbers =
            Vec::from_iter((0_i64..).zip(&standards).filter_map(|(at, own)| own.map(|_| at)));
        Ok(Mlp {
            body: LayerModel::load(schema.mlp(), start, params, context, &|_, _| Ok(()))?,
            means: each(|standard| standard.mean),
            spreads: each(|standard| standard.spread),
            numbers: Tensor::from_slice(&numbers),
        })
    }

    pub fn outputs(&self, rows: &[Row], pass: Pass) -> Tensor {
        let raw = Tensor::from_slice(&Vec::from_iter(
            rows.iter().flat_map(|row| row.inputs.iter().copied()),
        ));
        let scaled = ((raw.view([rows.len() as i64, -1]) - &self.means) / &self.spreads)
            .to_kind(Kind::Float);
        let is_missing = scaled.index_select(1, &self.numbers).isnan().to_kind(Kind::Float);
        let inputs = Tensor::cat(
            &[scaled.nan_to_num(0.0, None, None).clamp(-FARTHEST, FARTHEST), is_missing],
            1,
        );
        self.body.forward(upload(&inputs, self.body.context.device), pass)
    }
}
