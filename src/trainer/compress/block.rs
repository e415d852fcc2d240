//! Calibrates one block's matrices in the order in which they run, and moves the float model's and the
//! quantized model's micro-batches past the block.

mod experts;

use std::rc::Rc;

use anyhow::Result;
use nibble::model::layer_spec::LinearSpec;
use nibble::model::low_bit::{Grid, GridMatrix, Layout};
use tch::{Kind, Tensor};

use super::solver::{Moments, Solver};
use crate::layers::{
    Block, FeedForward, FusedLinear, LayerInput, Linear, MixerState, Norm, Stream, add_to_stream,
};
use crate::models::LayerwiseDecoder;
use crate::quant::{self, grid_values};
use crate::runtime::weight_files::WeightFiles;

/// The work on one block.
pub(super) struct BlockPass<'a> {
    /// The micro-batches in the float model, and in the quantized one.
    pub float: &'a mut [Stream],
    pub quantized: &'a mut [Stream],
    /// The block's shard, if an earlier attempt wrote it.
    pub earlier: Option<WeightFiles<'a>>,
    pub rounded: Vec<(String, GridMatrix)>,
    pub check_stop: &'a dyn Fn() -> Result<()>,
}

/// Which of the two models is meant.
#[derive(Clone, Copy)]
enum Side {
    Float,
    Quantized,
}

/// Linear layers that read one input, with their float and their current weights.
struct Projection {
    /// Each layer's path, with its grid if it is quantized.
    layers: Vec<(String, Option<Grid>)>,
    /// The number of outputs of each layer.
    outputs: Vec<i64>,
    /// The layers' float weights, stacked as `[outputs, in]`.
    float: Tensor,
    /// The same, with each layer replaced by its quantized weight once it has one.
    quantized: Tensor,
    bias: Option<Tensor>,
}

/// Makes a block's projections, which must be asked for in the order in which they run.
struct Projections<'a> {
    /// This is the block's path.
    path: String,
    linears: std::vec::IntoIter<&'a LinearSpec>,
    layout: &'a Layout,
}

impl Projections<'_> {
    fn next(&mut self, fused: &FusedLinear) -> Projection {
        let layers = fused.layers();
        let weights = Vec::from_iter(layers.iter().map(Linear::merged));
        let float = Tensor::cat(&weights, 0);
        let biases = Vec::from_iter(layers.iter().flat_map(|layer| &layer.bias));
        let with_grid = |linear: &LinearSpec| {
            let path = format!("{}.{}", self.path, linear.name.path);
            (path.clone(), self.layout.grid(&path))
        };
        Projection {
            layers: self.linears.by_ref().take(layers.len()).map(with_grid).collect(),
            outputs: weights.iter().map(|weight| weight.size()[0]).collect(),
            quantized: float.copy(),
            float,
            bias: (!biases.is_empty()).then(|| Tensor::cat(&biases, 0)),
        }
    }
}

impl Projection {
    fn apply(&self, input: &Tensor, side: Side) -> Tensor {
        let weight = match side {
            Side::Float => &self.float,
            Side::Quantized => &self.quantized,
        };
        input.linear(weight, self.bias.as_ref())
    }

    fn zero_moments(&self) -> Tensor {
        let inputs = self.float.size()[1];
        self.float.new_zeros([inputs, inputs], (Kind::Float, self.float.device()))
    }
}

/// A part of a block, which adds the result of its last projection to the residual stream.
struct Sublayer<'a> {
    projections: Vec<Projection>,
    /// This gives the next projection's input from the results of those before it, if there are any.
    next_input: &'a dyn Fn(&[Tensor], &mut Stream) -> Tensor,
    output_norm: Option<&'a Norm>,
    /// This is the `eps` of the norms that read the stream.
    eps: f64,
}

impl Sublayer<'_> {
    /// Returns the input of the projection of this index.
    fn input(&self, index: usize, stream: &mut Stream, side: Side) -> Tensor {
        let mut results = Vec::new();
        for projection in &self.projections[..index] {
            let input = (self.next_input)(&results, stream).to_kind(Kind::Float);
            results.push(projection.apply(&input, side));
        }
        (self.next_input)(&results, stream).to_kind(Kind::Float)
    }
}

/// The sums from which a projection is fitted to give the float model's output. Its shortfall is
/// `(X_float − X) Wᵀ`.
struct Drift {
    hessian: Tensor,
    drift: Tensor,
    tokens: i64,
}

impl Drift {
    fn new(projection: &Projection) -> Drift {
        Drift { hessian: projection.zero_moments(), drift: projection.zero_moments(), tokens: 0 }
    }

    fn add(&mut self, wanted: &Tensor, actual: &Tensor) {
        let _ = self.hessian.addmm_(&actual.tr(), actual);
        let _ = self.drift.addmm_(&(wanted - actual).tr(), actual);
        self.tokens += actual.size()[0];
    }
}

impl BlockPass<'_> {
    pub fn calibrate_block(
        &mut self,
        model: &LayerwiseDecoder,
        index: usize,
        layout: &Layout,
    ) -> Result<()> {
        let stack = &model.spec.stack;
        let mut block = Rc::into_inner(model.block(index)?).expect("it was just loaded");
        let mut projections = Projections {
            path: format!("{}{}.{index}", model.config.root, stack.path),
            linears: stack.layers[index].linears().into_iter(),
            layout,
        };
        let eps = block.mixer_norm.eps;
        self.calibrate(Sublayer {
            projections: block
                .mixer
                .projections()
                .into_iter()
                .map(|own| projections.next(own))
                .collect(),
            next_input: &|results, stream| mixer_input(&block, results, stream),
            output_norm: block.output_norms[0].as_ref(),
            eps,
        })?;
        let (norm, output_norm) = (&block.feed_forward_norm, block.output_norms[1].as_ref());
        match &mut block.feed_forward {
            FeedForward::Dense(mlp) => self.calibrate(Sublayer {
                projections: vec![projections.next(&mlp.up), projections.next(&mlp.down)],
                next_input: &|results, stream| match results.first() {
                    Some(inner) => mlp.activation()(inner),
                    None => norm.forward(&stream.hidden, Kind::Float),
                },
                output_norm,
                eps,
            })?,
            FeedForward::Mixture(mixture) => {
                self.calibrate_mixture(mixture, &mut projections, norm, output_norm)?
            }
        }
        if let Some(own) = &block.layer_input {
            self.calibrate(Sublayer {
                projections: vec![projections.next(&own.gate), projections.next(&own.projection)],
                next_input: &|results, stream| match results.first() {
                    Some(gate) => LayerInput::gated(gate, &stream.layer_inputs[index]),
                    None => stream.hidden.shallow_clone(),
                },
                output_norm: Some(&own.norm),
                eps,
            })?;
        }
        if let Some(scale) = &block.output_scale {
            self.float
                .iter_mut()
                .chain(&mut *self.quantized)
                .for_each(|own| own.hidden = &own.hidden * scale);
        }
        Ok(())
    }

    /// Rounds a sublayer's matrices, and moves both models' streams past it.
    fn calibrate(&mut self, sublayer: Sublayer) -> Result<()> {
        let Sublayer { projections, output_norm, eps, .. } = &sublayer;
        let (output, inner) = projections.split_last().expect("a sublayer has a projection");
        let needs_moments = self.earlier.is_none();
        for (index, projection) in inner.iter().enumerate() {
            let mut sums = Drift::new(projection);
            for (float, quantized) in
                self.float.iter_mut().zip(&mut *self.quantized).filter(|_| needs_moments)
            {
                (self.check_stop)()?;
                let wanted = sublayer.input(index, float, Side::Float);
                sums.add(&wanted, &sublayer.input(index, quantized, Side::Quantized));
            }
            self.round_for_drift(projection, sums)?;
        }

        // The output projection's shortfall is that of the whole residual stream.
        let last = inner.len();
        let (mut hessian, mut shortfall) = (output.zero_moments(), output.float.zeros_like());
        for (float, quantized) in self.float.iter_mut().zip(&mut *self.quantized) {
            (self.check_stop)()?;
            let wanted = output.apply(&sublayer.input(last, float, Side::Float), Side::Float);
            float.hidden = add_to_stream(&float.hidden, wanted.shallow_clone(), *output_norm);
            if needs_moments {
                let actual = sublayer.input(last, quantized, Side::Quantized);
                // Behind a norm, a projection cannot correct the stream, and only matches its own output.
                let (normalized, target) = match output_norm {
                    Some(_) => (&wanted, wanted.shallow_clone()),
                    None => (&float.hidden, &float.hidden - &quantized.hidden),
                };
                let missing = target - output.apply(&actual, Side::Float);
                // The next norm divides each token by its size, so its error counts relative to
                // that. Otherwise the few tokens with massive activations would decide everything.
                let weights = (normalized.square().mean_dim(1, true, None) + *eps).rsqrt();
                let actual = actual * &weights;
                let _ = hessian.addmm_(&actual.tr(), &actual);
                let _ = shortfall.addmm_(&(missing * weights).tr(), &actual);
            }
        }
        let tokens = self.float.iter().map(|stream| stream.hidden.size()[0]).sum();
        self.round(output, Moments { hessian, tokens }, shortfall)?;

        for quantized in &mut *self.quantized {
            (self.check_stop)()?;
            let input = sublayer.input(last, quantized, Side::Quantized);
            let added = output.apply(&input, Side::Quantized);
            quantized.hidden = add_to_stream(&quantized.hidden, added, *output_norm);
        }
        Ok(())
    }

    fn round_for_drift(&mut self, projection: &Projection, sums: Drift) -> Result<()> {
        let Drift { hessian, drift, tokens } = sums;
        let shortfall = projection.float.matmul(&drift);
        drop(drift);
        self.round(projection, Moments { hessian, tokens: tokens.max(1) }, shortfall)
    }

    /// Rounds each layer that has a grid, and writes its weights into `projection.quantized`.
    fn round(
        &mut self,
        projection: &Projection,
        moments: Moments,
        shortfall: Tensor,
    ) -> Result<()> {
        let grids = Vec::from_iter(projection.layers.iter().filter_map(|(_, grid)| *grid));
        let by_layer = |stacked: &Tensor| stacked.split_with_sizes(&projection.outputs, 0);
        let problem = match self.earlier.is_none() && !grids.is_empty() {
            true => {
                let corrected = by_layer(&moments.corrected(&projection.float, &shortfall)?);
                drop(shortfall);
                Some((Solver::new(moments, &grids)?, corrected))
            }
            false => None,
        };
        let mut targets = by_layer(&projection.quantized);
        for (at, (path, grid)) in projection.layers.iter().enumerate() {
            let Some(grid) = *grid else { continue };
            (self.check_stop)()?;
            let matrix = match (&self.earlier, &problem) {
                (Some(shard), _) => quant::read_grid(shard, path)?,
                (None, problem) => {
                    problem.as_ref().map(|(solver, weights)| solver.round(&weights[at], grid))
                }
            };
            let matrix = matrix.ok_or_else(|| nibble::msg!("tensor-missing", name = path))?;
            targets[at].copy_(&grid_values(&matrix, Kind::Float, projection.float.device()));
            self.rounded.push((path.clone(), matrix));
        }
        Ok(())
    }
}

/// Returns the input of the mixer's next projection, and stores the keys and values that it shares.
fn mixer_input(block: &Block, results: &[Tensor], stream: &mut Stream) -> Tensor {
    if results.is_empty() {
        return block.mixer_norm.forward(&stream.hidden, Kind::Float);
    }
    let [.., shared] = block.inputs(stream);
    let key_values = shared.map(Tensor::shallow_clone);
    let mut state = MixerState { rows: &stream.rows, cache: &mut [], key_values };
    let input = block.mixer.next_input(results, &mut state);
    stream.key_values.extend(state.key_values.map(|own| (block.index, own)));
    input
}
