//! Calibrates a decoder block by block, with one block's float weights in memory at a time.
//!
//! The rows go through the float model and the quantized one side by side. Each matrix is fitted to
//! give the float model's output from the quantized model's input, so it also corrects what the
//! matrices before it lost. The result is a set of safetensors shards. A shard that is already
//! there is kept, which is how a stopped calibration resumes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::io::files::ignore_missing;
use nibble::model::TensorFile;
use nibble::model::low_bit::{GridMatrix, Layout};
use tch::{Kind, Tensor};

use super::block::BlockPass;
use super::files::write_shard;
use super::solver::{Moments, Solver};
use crate::layers::Stream;
use crate::models::{LayerwiseDecoder, TensorEntry, TensorStream};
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
        let mut embedder = model.embedder()?;
        let mut float = model.embed(&embedder, &sequences)?;
        // An embedding that is also the head is rounded last. It keeps six bits or more, so its float
        // values stand in for it here.
        if let Some(matrix) = quant::read_grid(&open(&shards[0])?, &self.embedding_path())? {
            embedder.table = grid_values(&matrix, Kind::Half, device);
        }
        let mut quantized = model.embed(&embedder, &sequences)?;
        drop(embedder);
        for (index, shard) in shards[1..=blocks].iter().enumerate() {
            let mut pass = BlockPass {
                float: &mut float,
                quantized: &mut quantized,
                earlier: shard.exists().then(|| open(shard)).transpose()?,
                rounded: Vec::new(),
                check_stop: &|| on_progress(index as u64, blocks as u64),
            };
            pass.calibrate_block(model, index, self.layout)?;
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
    fn write_head(&self, shard: &Path, states: Vec<Stream>) -> Result<()> {
        let Calibration { model, tensors, layout, on_progress, .. } = *self;
        let path = self.head_path();
        let entry = tensors.entries.iter().find(|entry| entry.module() == Some(&path));
        let entry = entry.ok_or_else(|| nibble::msg!("tensor-missing", name = &path))?;
        let Some(grid) = layout.grid(&path) else {
            let in_float = |_| tensors.stored_float(entry);
            return write_shard(shard, &[&entry.name], in_float);
        };
        let norm = model.final_norm()?;
        let mut hessian =
            Tensor::zeros([model.config.hidden; 2], (Kind::Float, model.context().device));
        let tokens = states.iter().map(|states| states.hidden.size()[0]).sum();
        for Stream { hidden, .. } in states {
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
        let head = self.head_path();
        let in_blocks: HashSet<String> = model.config.linear_paths().into_iter().collect();
        let grid = |entry: &TensorEntry| layout.grid(entry.module()?);
        let entries = Vec::from_iter(tensors.entries.iter().filter(|entry| {
            let is_in_block = entry.module().is_some_and(|path| in_blocks.contains(path));
            entry.module() != Some(&head) && (grid(entry).is_none() || !is_in_block)
        }));
        let names = Vec::from_iter(entries.iter().map(|entry| entry.name.as_str()));
        write_shard(shard, &names, |at| match grid(entries[at]) {
            Some(grid) => {
                let matrix = tensors.on_grid(entries[at], grid)?;
                Ok(entries[at].as_quantized(quant::stored_grid(&matrix, tensors.float)))
            }
            None => tensors.stored_float(entries[at]),
        })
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
