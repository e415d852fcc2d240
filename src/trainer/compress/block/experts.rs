//! Calibrates a mixture of experts. Each expert is rounded on the tokens that the quantized model sends
//! to it, weighted as its router weighs them. An expert that gets none is rounded to the nearest levels.

use std::rc::Rc;

use anyhow::Result;
use tch::{Kind, Tensor};

use super::{BlockPass, Drift, Projection, Projections, Side};
use crate::layers::{
    ExpertWeights, FusedLinear, Linear, Mixture, Mlp, Norm, Pass, Routed, Stream, Weight,
    add_to_stream,
};
use crate::quant::Dense;

/// One micro-batch's inputs of an expert in both models, and each token's weight as `[tokens, 1]`.
struct ExpertInputs {
    float: Tensor,
    quantized: Tensor,
    weights: Tensor,
}

impl BlockPass<'_> {
    /// Rounds the experts, leaves `mixture` with their rounded weights, and moves both models' streams
    /// past it.
    pub(super) fn calibrate_mixture(
        &mut self,
        mixture: &mut Mixture,
        projections: &mut Projections,
        norm: &Norm,
        output_norm: Option<&Norm>,
    ) -> Result<()> {
        let route = |streams: &[Stream]| {
            Vec::from_iter(
                streams.iter().map(|stream| mixture.choose_experts(&stream.hidden, norm)),
            )
        };
        let [float, quantized] = [route(self.float), route(self.quantized)];
        let check_stop = self.check_stop;
        let advance = |streams: &mut [Stream], routed: &[Routed], mixture: &Mixture| {
            streams.iter_mut().zip(routed).try_for_each(|(stream, routed)| {
                let added = mixture.forward(routed, Pass::Eval);
                stream.hidden = add_to_stream(&stream.hidden, added, output_norm);
                check_stop()
            })
        };
        advance(self.float, &float, mixture)?;

        let compute = mixture.experts.compute;
        // Half precision holds the rounded weights closely enough to compute the next block's input.
        let frozen = |weight: &Tensor| {
            Weight::Frozen(Rc::new(Dense { weight: weight.to_kind(Kind::Half), compute }))
        };
        let biases = mixture.experts.gate_up_biases();
        let mut rounded = Vec::new();
        for expert in 0..mixture.experts.stacks.count {
            let inputs = float.iter().zip(&quantized).map(|(float, quantized)| {
                let weights = &quantized.weights * quantized.choices.eq(expert as i64);
                let weights = weights.sum_dim_intlist(1, false, None);
                let tokens = weights.nonzero().squeeze_dim(1);
                let [float, quantized, weights] =
                    [&float.input, &quantized.input, &weights.unsqueeze(1)]
                        .map(|all| all.index_select(0, &tokens).to_kind(Kind::Float));
                ExpertInputs { float, quantized, weights }
            });
            let bias = biases.as_ref().map(|all| all.get(expert as i64));
            let [up, down] = self.calibrate_mlp(
                &mixture.experts.expert(expert),
                bias,
                projections,
                inputs.collect(),
            )?;
            let halves = up.quantized.chunk(2, 0);
            rounded.push([&halves[0], &halves[1], &down.quantized].map(frozen));
        }
        mixture.experts.weights = ExpertWeights::Separate(rounded);
        mixture.experts.adapters = [None, None];
        if let Some(shared) = &mut mixture.shared {
            let inputs = float.iter().zip(&quantized).map(|(float, quantized)| {
                let [float, quantized] =
                    [float, quantized].map(|own| own.shared_input.to_kind(Kind::Float));
                ExpertInputs { weights: float.narrow(1, 0, 1).ones_like(), float, quantized }
            });
            [shared.up, shared.down] =
                self.calibrate_mlp(shared, None, projections, inputs.collect())?.map(|own| {
                    FusedLinear::new(
                        vec![Linear { weight: frozen(&own.quantized), bias: own.bias, lora: None }],
                        compute,
                    )
                });
        }
        advance(self.quantized, &quantized, mixture)
    }

    /// Rounds one expert, whose first projection has `bias`, to give the float expert's output.
    fn calibrate_mlp(
        &mut self,
        mlp: &Mlp,
        bias: Option<Tensor>,
        projections: &mut Projections,
        mut inputs: Vec<ExpertInputs>,
    ) -> Result<[Projection; 2]> {
        inputs.retain(|own| self.earlier.is_none() && own.weights.numel() > 0);
        let mut up = projections.next(&mlp.up);
        up.bias = bias.or(up.bias);
        let mut sums = Drift::new(&up);
        for ExpertInputs { float, quantized, weights } in &inputs {
            sums.add(&(float * weights), &(quantized * weights));
        }
        self.round_for_drift(&up, sums)?;
        let down = projections.next(&mlp.down);
        let mut sums = Drift::new(&down);
        for ExpertInputs { float, quantized, weights } in &inputs {
            let activated = |input, side| mlp.activation()(&up.apply(input, side)) * weights;
            sums.add(&activated(float, Side::Float), &activated(quantized, Side::Quantized));
        }
        self.round_for_drift(&down, sums)?;
        Ok([up, down])
    }
}
