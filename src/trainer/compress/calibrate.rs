//! Calibrates a decoder block by block, with one block's float weights in memory at a time.
//!
//! The rows go through the float model and the quantized one side by side. Each matrix is fitted to
//! give the float model's output from the quantized model's input, so it also corrects what the
//! matrices before it lost. The result is a set of safetensors shards. A shard that is already
//! there is kept, which is how a stopped calibration resumes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::io::files::ignore_missing;
use nibble::model::TensorFile;
use nibble::model::low_bit::{Grid, GridMatrix, Layout};
use tch::{Kind, Tensor};

use super::files::write_shard;
use super::solver::{Moments, Solver};
use crate::layers::{FusedLinear, Norm, Rows, add_to_stream};
use crate::models::{HiddenStates, LayerwiseDecoder, TensorEntry, TensorStream};
use crate::quant::{self, grid_values};
use crate::runtime::weight_files::{OnProgress, WeightFiles};

/// The head is rounded this many rows at a time, to bound the memory in use.
const HEAD_SLICE_ROWS: i64 = 4096;

pub struct Calibration<'a> {
    /// `model` and `tensors` are two views of the same float model.
    pub model: &'a LayerwiseDecoder<'a>,
    pub tensors: &'a TensorStream<'a>,
    pub layout: &'a Layout,
    pub rows: &'a [&'a Tokenized],
    /// This is called with the number of blocks done, often enough to end the work promptly.
    pub on_progress: OnProgress<'a>,
}

/// Returns the shards' paths: one for everything that is not calibrated, one for each block, and
/// one for the head.
pub fn shard_paths(folder: &Path, blocks: usize) -> Vec<PathBuf> {
    (0..blocks + 2).map(|index| folder.join(format!("shard-{index}.safetensors"))).collect()
}

/// Returns evenly spaced rows that have about this many tokens, or all rows if they have fewer.
pub fn spread_rows(rows: &[Tokenized], tokens: u32) -> Vec<&Tokenized> {
    let total: usize = rows.iter().map(|row| row.ids.len()).sum();
    let count = (rows.len() * tokens as usize).div_ceil(total.max(1)).min(rows.len());
    evenly_spaced(rows, count).0
}

/// Returns `count` evenly spaced rows, and the others.
pub fn evenly_spaced<T>(rows: &[T], count: usize) -> (Vec<&T>, Vec<&T>) {
    let mut chosen = (0..count).map(|at| at * rows.len() / count).peekable();
    let mut positions = 0..;
    rows.iter().partition(|_| chosen.next_if_eq(&positions.next().unwrap_or_default()).is_some())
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

impl Projection {
    fn apply(&self, input: &Tensor, weight: &Tensor) -> Tensor {
        input.linear(weight, self.bias.as_ref())
    }
}

/// Half of a block, which computes `x + output_norm(output(mix(input(norm(x)))))`.
struct Sublayer<'a> {
    norm: &'a Norm,
    input: Projection,
    /// This is attention, or the MLP's activation.
    mix: &'a dyn Fn(&Tensor, &Rows) -> Tensor,
    output: Projection,
    output_norm: Option<&'a Norm>,
}

impl Sublayer<'_> {
    /// Returns the output projection's input, given the input projection's weight.
    fn mixed(&self, states: &HiddenStates, weight: &Tensor) -> Tensor {
        let projected = self.input.apply(&self.norm.forward(&states.hidden, Kind::Float), weight);
        (self.mix)(&projected, &states.rows).to_kind(Kind::Float)
    }
}

/// The work on one block.
struct BlockPass<'a> {
    /// The micro-batches in the float model, and in the quantized one.
    float: &'a mut [HiddenStates],
    quantized: &'a mut [HiddenStates],
    /// The block's shard, if an earlier attempt wrote it.
    earlier: Option<WeightFiles<'a>>,
    rounded: Vec<(String, GridMatrix)>,
    check_stop: &'a dyn Fn() -> Result<()>,
}

impl Calibration<'_> {
    /// Writes the shards into `folder`, and calls `on_shard` with each as soon as it is there.
    pub fn run(
        &self,
        folder: &Path,
        on_shard: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<Vec<PathBuf>> {
        let _no_grad = tch::no_grad_guard();
        let Calibration { model, tensors, on_progress, .. } = *self;
        let device = model.context().device;
        let stack = &model.spec.stack;
        let blocks = stack.num_layers();
        let shards = shard_paths(folder, blocks);
        on_progress(0, blocks as u64)?;
        // A shard that was cut short is calibrated again.
        for shard in shards.iter().filter(|shard| TensorFile::open(shard).is_err()) {
            ignore_missing(std::fs::remove_file(shard))?;
        }
        if !shards[0].exists() {
            self.write_uncalibrated(&shards[0])?;
        }
        on_shard(&shards[0])?;
        let is_missing = |shard: &PathBuf| !shard.exists();
        if !shards.iter().any(is_missing) {
            return shards[1..].iter().try_for_each(|shard| on_shard(shard)).map(|()| shards);
        }

        let open = |shard: &PathBuf| {
            WeightFiles::open(std::slice::from_ref(shard), device, &|_, _| Ok(()))
        };
        let sequences = Vec::from_iter(self.rows.iter().flat_map(|row| {
            let spans = row.sequences().into_iter();
            spans.map(|span| &row.ids[span.start as usize..span.end as usize])
        }));
        let mut float = model.embed(&model.embedding()?, &sequences)?;
        // An embedding that is also the head is rounded last. It keeps six bits or more, so its float
        // values stand in for it here.
        let mut quantized = match quant::read_grid(&open(&shards[0])?, &self.embedding_path())? {
            Some(matrix) => model.embed(&grid_values(&matrix, Kind::Half, device), &sequences)?,
            None => model.embed(&model.embedding()?, &sequences)?,
        };
        for (index, shard) in shards[1..=blocks].iter().enumerate() {
            let mut pass = BlockPass {
                float: &mut float,
                quantized: &mut quantized,
                earlier: shard.exists().then(|| open(shard)).transpose()?,
                rounded: Vec::new(),
                check_stop: &|| on_progress(index as u64, blocks as u64),
            };
            self.calibrate_block(index, &mut pass)?;
            if pass.earlier.is_none() {
                let names = Vec::from_iter(pass.rounded.iter().map(|(path, _)| path.as_str()));
                write_shard(shard, &names, |at| {
                    let (path, matrix) = &pass.rounded[at];
                    let parts = quant::stored_grid(matrix, tensors.float).into_iter();
                    Ok(parts.map(|(name, tensor)| (format!("{path}.{name}"), tensor)).collect())
                })?;
            }
            on_shard(shard)?;
        }
        drop(float);
        self.write_head(&shards[blocks + 1], quantized)?;
        on_shard(&shards[blocks + 1])?;
        Ok(shards)
    }

    fn embedding_path(&self) -> String {
        format!("{}{}", self.model.config.root, self.model.spec.embedding.name.path)
    }

    /// Returns the path of the module that holds the head's weight.
    fn head_path(&self) -> String {
        if self.model.config.tied_head { self.embedding_path() } else { "lm_head".to_owned() }
    }

    /// Writes the head, with error feedback on the quantized model's last states. It gets no
    /// correction for the blocks' errors, since it may be the embedding too.
    fn write_head(&self, shard: &Path, states: Vec<HiddenStates>) -> Result<()> {
        let Calibration { model, tensors, layout, on_progress, .. } = *self;
        let path = self.head_path();
        let entry = tensors.entries.iter().find(|entry| entry.module() == Some(&path));
        let entry = entry.ok_or_else(|| nibble::msg!("tensor-missing", name = &path))?;
        let Some(grid) = layout.grid(&path) else {
            let in_float = |_| tensors.stored_merged(entry, &Default::default());
            return write_shard(shard, &[&entry.name], in_float);
        };
        let norm = model.final_norm()?;
        let mut hessian =
            Tensor::zeros([model.config.hidden; 2], (Kind::Float, model.context().device));
        let tokens = states.iter().map(|states| states.hidden.size()[0]).sum();
        for HiddenStates { hidden, .. } in states {
            let input = norm.forward(&hidden, Kind::Float);
            let _ = hessian.addmm_(&input.tr(), &input);
        }
        let solver = Solver::new(Moments { hessian, tokens }, &[grid])?;
        let blocks = model.spec.stack.num_layers() as u64;
        let mut matrix = GridMatrix { grid, rows: Vec::new() };
        for slice in tensors.merged(entry)?.split(HEAD_SLICE_ROWS, 0) {
            on_progress(blocks, blocks)?;
            matrix.rows.extend(solver.round(&slice.to_kind(Kind::Float), grid).rows);
        }
        write_shard(shard, &[&entry.name], |_| {
            Ok(entry.as_quantized(quant::stored_grid(&matrix, tensors.float)))
        })
    }

    /// Writes the tensors that stay in float, and an embedding that is not the head. An embedding is
    /// looked up, so it has no input to calibrate on.
    fn write_uncalibrated(&self, shard: &Path) -> Result<()> {
        let Calibration { model, tensors, layout, .. } = *self;
        let (in_blocks, head) = (model.config.linear_paths(), self.head_path());
        let grid = |entry: &TensorEntry| layout.grid(entry.module()?);
        let entries = Vec::from_iter(tensors.entries.iter().filter(|entry| {
            let is_in_block = in_blocks.iter().any(|path| entry.module() == Some(path));
            entry.module() != Some(&head) && (grid(entry).is_none() || !is_in_block)
        }));
        let names = Vec::from_iter(entries.iter().map(|entry| entry.name.as_str()));
        write_shard(shard, &names, |at| match grid(entries[at]) {
            Some(grid) => {
                let matrix = tensors.on_grid(entries[at], grid)?;
                Ok(entries[at].as_quantized(quant::stored_grid(&matrix, tensors.float)))
            }
            None => tensors.stored_merged(entries[at], &Default::default()),
        })
    }

    fn calibrate_block(&self, index: usize, pass: &mut BlockPass) -> Result<()> {
        let LayerwiseDecoder { config, spec, .. } = *self.model;
        let block = self.model.block(index)?;
        // The description lists a layer's matrices in the order in which they run.
        let mut paths = spec.stack.layers[index].linears().into_iter().map(|linear| {
            format!("{}{}.{index}.{}", config.root, spec.stack.path, linear.name.path)
        });
        let mut projection = |fused: &FusedLinear| {
            let layers = fused.layers();
            let weights = Vec::from_iter(layers.iter().map(|layer| layer.merged()));
            let float = Tensor::cat(&weights, 0);
            let biases = Vec::from_iter(layers.iter().flat_map(|layer| &layer.bias));
            let with_grid = |path: String| (path.clone(), self.layout.grid(&path));
            Projection {
                layers: paths.by_ref().take(layers.len()).map(with_grid).collect(),
                outputs: weights.iter().map(|weight| weight.size()[0]).collect(),
                quantized: float.copy(),
                float,
                bias: (!biases.is_empty()).then(|| Tensor::cat(&biases, 0)),
            }
        };
        pass.calibrate(Sublayer {
            norm: &block.attention_norm,
            input: projection(&block.attention.projection),
            mix: &|projected, rows| block.attention.attend(projected, rows, &mut []),
            output: projection(&block.attention.output),
            output_norm: block.output_norms[0].as_ref(),
        })?;
        pass.calibrate(Sublayer {
            norm: &block.mlp_norm,
            input: projection(&block.mlp.up),
            mix: &|projected, _| block.mlp.activation()(projected),
            output: projection(&block.mlp.down),
            output_norm: block.output_norms[1].as_ref(),
        })
    }
}

impl BlockPass<'_> {
    /// Rounds a sublayer's matrices, and moves both models' states past it.
    fn calibrate(&mut self, sublayer: Sublayer) -> Result<()> {
        let Sublayer { norm, input, output, output_norm, .. } = &sublayer;
        let needs_moments = self.earlier.is_none();
        let zeros = |projection: &Projection| {
            let inputs = projection.float.size()[1];
            projection.float.new_zeros([inputs, inputs], (Kind::Float, projection.float.device()))
        };

        // The input projection's shortfall is `(X_float − X) Wᵀ`.
        let (mut hessian, mut drift) = (zeros(input), zeros(input));
        for (float, quantized) in self.float.iter().zip(&*self.quantized).filter(|_| needs_moments)
        {
            (self.check_stop)()?;
            let [wanted, actual] =
                [float, quantized].map(|states| norm.forward(&states.hidden, Kind::Float));
            let _ = hessian.addmm_(&actual.tr(), &actual);
            let _ = drift.addmm_(&(wanted - &actual).tr(), &actual);
        }
        let tokens = self.float.iter().map(|states| states.hidden.size()[0]).sum();
        self.round(input, Moments { hessian, tokens }, input.float.matmul(&drift))?;

        // The output projection's shortfall is that of the whole residual stream.
        let (mut hessian, mut shortfall) = (zeros(output), output.float.zeros_like());
        for (float, quantized) in self.float.iter_mut().zip(&*self.quantized) {
            (self.check_stop)()?;
            let wanted = output.apply(&sublayer.mixed(float, &input.float), &output.float);
            float.hidden = add_to_stream(&float.hidden, wanted.shallow_clone(), *output_norm);
            if needs_moments {
                let actual = sublayer.mixed(quantized, &input.quantized);
                // Behind a norm, a projection cannot correct the stream, and only matches its own output.
                let (normalized, target) = match output_norm {
                    Some(_) => (&wanted, wanted.shallow_clone()),
                    None => (&float.hidden, &float.hidden - &quantized.hidden),
                };
                let missing = target - output.apply(&actual, &output.float);
                // The next norm divides each token by its size, so its error counts relative to
                // that. Otherwise the few tokens with massive activations would decide everything.
                let weights = (normalized.square().mean_dim(1, true, None) + norm.eps).rsqrt();
                let actual = actual * &weights;
                let _ = hessian.addmm_(&actual.tr(), &actual);
                let _ = shortfall.addmm_(&(missing * weights).tr(), &actual);
            }
        }
        self.round(output, Moments { hessian, tokens }, shortfall)?;

        for quantized in &mut *self.quantized {
            (self.check_stop)()?;
            let mixed = sublayer.mixed(quantized, &input.quantized);
            quantized.hidden = add_to_stream(
                &quantized.hidden,
                output.apply(&mixed, &output.quantized),
                *output_norm,
            );
        }
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_either_chosen_or_left() {
        let rows = [0, 1, 2, 3, 4];
        assert_eq!(evenly_spaced(&rows, 2), (vec![&0, &2], vec![&1, &3, &4]));
        assert_eq!(evenly_spaced(&rows, 0), (vec![], rows.iter().collect()));
        assert_eq!(evenly_spaced(&rows, 5), (rows.iter().collect(), vec![]));
    }
}
