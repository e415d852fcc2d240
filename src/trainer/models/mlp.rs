//! Runs the MLP of a tabular job.

use anyhow::Result;
use nibble::data::tabular::{Row, Schema};
use nibble::metrics::Standardization;
use tch::{Kind, Tensor};

use super::{InitialWeights, LayerModel, LoadPlan};
use crate::ffi::upload;
use crate::layers::Pass;
use crate::runtime::context::Context;

/// Inputs are clamped to this many standard deviations, since an outlier would swamp the others.
const MAX_Z_SCORE: f64 = 10.0;

pub struct Mlp {
    pub body: LayerModel,
    /// Each input's mean is kept on the host, as is its standard deviation.
    means: Tensor,
    std_devs: Tensor,
    /// The indices of the numeric inputs, which are those that may be missing.
    numbers: Tensor,
}

impl Mlp {
    pub fn load(
        schema: &Schema,
        start: InitialWeights,
        plan: LoadPlan,
        context: Context,
    ) -> Result<Mlp> {
        let standards = Vec::from_iter(schema.input_columns().map(|column| column.standard));
        let each = |statistic: fn(Standardization) -> f64| {
            Tensor::from_slice(&Vec::from_iter(
                standards.iter().map(|own| statistic(own.unwrap_or(Standardization::NONE))),
            ))
        };
        let numbers =
            Vec::from_iter((0_i64..).zip(&standards).filter_map(|(at, own)| own.map(|_| at)));
        Ok(Mlp {
            body: LayerModel::load(schema.mlp(), start, plan, context, &|_, _| Ok(()))?,
            means: each(|standard| standard.mean),
            std_devs: each(|standard| standard.spread),
            numbers: Tensor::from_slice(&numbers),
        })
    }

    /// Returns `[rows, outputs]`. Numbers are standardized, and a missing one is 0 with a flag.
    pub fn outputs(&self, rows: &[Row], pass: Pass) -> Tensor {
        let raw = Tensor::from_slice(&Vec::from_iter(
            rows.iter().flat_map(|row| row.inputs.iter().copied()),
        ));
        let scaled = ((raw.view([rows.len() as i64, -1]) - &self.means) / &self.std_devs)
            .to_kind(Kind::Float);
        let is_missing = scaled.index_select(1, &self.numbers).isnan().to_kind(Kind::Float);
        let inputs = Tensor::cat(
            &[scaled.nan_to_num(0.0, None, None).clamp(-MAX_Z_SCORE, MAX_Z_SCORE), is_missing],
            1,
        );
        self.body.forward(upload(&inputs, self.body.context.device), pass)
    }
}
