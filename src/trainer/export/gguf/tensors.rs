//! Writes a model's tensors into a GGUF file, and reads them back.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::model::layer_spec::NormKind;
use nibble::model::low_bit::{Grid, Layout};
use nibble::model::{ModelSource, TextConfig};
use nibble::protocol::Phase;
use tch::{Kind, Tensor};

use super::container::{Encoding, Header, pad};
use super::metadata::{attention, decoder_of, rope_divisors};
use crate::compress::write_tensors;
use crate::models::{TensorEntry, TensorStream};
use crate::quant;
use crate::runtime::stdout::progress;
use crate::runtime::tensor_io::to_bytes;

/// A float tensor is converted in chunks of this many elements, to bound the memory in use.
const ELEMENTS_AT_ONCE: i64 = 1 << 22;

/// One of the model's tensors in the file.
struct GgufTensor {
    source: TensorEntry,
    encoding: Encoding,
    /// The tensor's first byte, counted from the end of the header.
    offset: usize,
    /// Where llama.cpp wants the rows in another order, this gives the model's row at each place.
    row_order: Option<Vec<usize>>,
    /// The file has a norm's whole gain, where the checkpoint stores that less one.
    adds_one: bool,
}

/// Where a GGUF file has each of the model's tensors.
pub struct Contents {
    path: PathBuf,
    header_bytes: usize,
    tensors: Vec<GgufTensor>,
}

/// Maps each module's path, without the model's root, to its name in GGUF and its kind of norm.
fn gguf_names(config: &TextConfig) -> HashMap<String, (String, Option<NormKind>)> {
    let modules = config.architecture.modules().into_iter();
    let head = ("lm_head".to_owned(), ("output".to_owned(), None));
    modules
        .filter_map(|module| Some((module.path, (module.gguf?, module.norm))))
        .chain([head])
        .collect()
}

/// Orders the rows of each head so that features `i` and `i + head_dim / 2`, which transformers
/// rotates together, become neighbours.
fn interleaved_halves(rows: usize, head_dim: usize) -> Vec<usize> {
    let source = |at: usize| at - at % head_dim + at % head_dim / 2 + at % 2 * head_dim / 2;
    (0..rows).map(source).collect()
}

fn take_rows(tensor: &Tensor, order: &[usize]) -> Tensor {
    let indices = Tensor::from_slice(&Vec::from_iter(order.iter().map(|&row| row as i64)));
    tensor.index_select(0, &indices.to(tensor.device()))
}

fn write_floats(file: &mut File, tensor: &Tensor, kind: Kind) -> std::io::Result<()> {
    let chunks = tensor.reshape([-1]).split(ELEMENTS_AT_ONCE, 0);
    chunks.iter().try_for_each(|chunk| file.write_all(&to_bytes(&chunk.to_kind(kind))))
}

/// Writes the file, whose metadata `header` already holds. A tensor that is stored on the grid that
/// `layout` gives it keeps its codes and scales.
pub fn write(
    path: &Path,
    mut header: Header,
    config: &TextConfig,
    model: &TensorStream,
    layout: &Layout,
) -> Result<Contents> {
    let decoder = decoder_of(config);
    let names = gguf_names(config);
    let head_dim = attention(&decoder.stack.layers[0]).head_dim as usize;
    // A checkpoint may hold tensors that the model does not use, which have no name in GGUF.
    let tensors = Vec::from_iter(model.entries.iter().filter_map(|source| {
        let (module, part) = source.name.rsplit_once('.')?;
        let (name, norm) = names.get(module.strip_prefix(config.root).unwrap_or(module))?;
        let (name, adds_one) = (format!("{name}.{part}"), *norm == Some(NormKind::RmsNormPlusOne));
        let encoding = match source.module().and_then(|module| layout.grid(module)) {
            Some(Grid::Ggml(ggml_type)) => Encoding::Blocks(ggml_type),
            _ if source.shape.len() == 1 || name.starts_with("position_embd") => Encoding::F32,
            Some(Grid::Integer { .. }) | None => Encoding::F16,
        };
        let is_rotated = name.contains("attn_q.") || name.contains("attn_k.");
        let row_order = (decoder.gguf.interleaves_rope && is_rotated)
            .then(|| interleaved_halves(source.shape[0] as usize, head_dim));
        let offset = header.add_tensor(&name, &source.shape, encoding);
        Some(GgufTensor { source: source.clone(), encoding, offset, row_order, adds_one })
    }));
    let divisors = rope_divisors(decoder);
    for (name, divisors) in &divisors {
        header.add_tensor(name, &divisors.size(), Encoding::F32);
    }

    let mut file = File::create(path)?;
    let header_bytes = header.write(&mut file)?;
    for (done, GgufTensor { source, encoding, row_order, adds_one, .. }) in
        tensors.iter().enumerate()
    {
        progress(Phase::Save, done as u64, tensors.len() as u64)?;
        let in_order = |tensor: Tensor| match row_order {
            Some(order) => take_rows(&tensor, order),
            None => tensor,
        };
        match *encoding {
            Encoding::F32 if *adds_one => write_floats(
                &mut file,
                &(model.merged(source)?.to_kind(Kind::Float) + 1.0),
                Kind::Float,
            )?,
            Encoding::F32 => {
                write_floats(&mut file, &in_order(model.merged(source)?), Kind::Float)?
            }
            Encoding::F16 => write_floats(&mut file, &in_order(model.merged(source)?), Kind::Half)?,
            Encoding::Blocks(ggml_type) => {
                let mut rows = model.on_grid(source, Grid::Ggml(ggml_type))?.rows;
                if let Some(order) = row_order {
                    rows = order.iter().map(|&row| std::mem::take(&mut rows[row])).collect();
                }
                file.write_all(&ggml_type.pack(&rows))?;
            }
        }
        pad(&mut file)?;
    }
    for (_, divisors) in &divisors {
        write_floats(&mut file, divisors, Kind::Float)?;
        pad(&mut file)?;
    }
    Ok(Contents { path: path.to_owned(), header_bytes, tensors })
}

impl Contents {
    /// Reads the tensors from the file, and writes them into `folder` as a checkpoint that Nibble
    /// loads. `base` supplies the configuration.
    pub fn to_checkpoint(&self, folder: &Path, base: &ModelSource) -> Result<()> {
        let file = File::open(&self.path)?;
        let names = Vec::from_iter(self.tensors.iter().map(|tensor| tensor.source.name.as_str()));
        write_tensors(&folder.join("model.safetensors"), &names, |at| {
            let GgufTensor { source, encoding, offset, row_order, adds_one } = &self.tensors[at];
            let mut bytes = vec![0; encoding.bytes(&source.shape)];
            file.read_exact_at(&mut bytes, (self.header_bytes + offset) as u64)?;
            let mut places = Vec::from_iter(0..source.shape[0] as usize);
            if let Some(order) = row_order {
                places.sort_by_key(|&place| order[place]);
            }
            let floats = |kind| {
                let tensor = Tensor::from_data_size(&bytes, &source.shape, kind);
                let tensor = if *adds_one { tensor - 1.0 } else { tensor };
                source.as_float(if row_order.is_some() {
                    take_rows(&tensor, &places)
                } else {
                    tensor
                })
            };
            Ok(match *encoding {
                Encoding::F32 => floats(Kind::Float),
                Encoding::F16 => floats(Kind::Half),
                Encoding::Blocks(ggml_type) => {
                    let mut matrix = ggml_type.unpack(&bytes, source.shape[1] as usize);
                    let take = |&place: &usize| std::mem::take(&mut matrix.rows[place]);
                    matrix.rows = places.iter().map(take).collect();
                    source.as_quantized(quant::stored_grid(&matrix, Kind::Half))
                }
            })
        })?;
        Ok(write_json(&folder.join("config.json"), &base.json("config.json")?)?)
    }
}
