//! Writes a model's tensors into a GGUF file, and reads them back.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::model::layer_spec::NormKind;
use nibble::model::low_bit::{Grid, Layout};
use nibble::model::{ModelSource, TextConfig};
use nibble::protocol::Phase;
use tch::{Kind, Tensor};

use super::arrangement::{Arrangement, Values};
use super::container::{Encoding, Header, pad};
use super::metadata::{decoder_of, rope_divisors};
use crate::compress::write_tensors;
use crate::models::{TensorEntry, TensorStream};
use crate::quant;
use crate::runtime::stdout::progress;
use crate::runtime::tensor_io::to_bytes;

/// A float tensor is converted in chunks of this many elements, to bound the memory in use.
const ELEMENTS_AT_ONCE: i64 = 1 << 22;

/// One of the model's tensors in the file. The file stacks a layer's experts, so each of their
/// matrices is a part of one of its tensors.
struct GgufTensor {
    source: TensorEntry,
    encoding: Encoding,
    arrangement: Arrangement,
    /// These are the first bytes of its equal parts, counted from the end of the header.
    offsets: Vec<usize>,
}

/// Where a GGUF file has each of the model's tensors.
pub struct Contents {
    path: PathBuf,
    header_bytes: usize,
    tensors: Vec<GgufTensor>,
}

/// Decides each tensor's name, encoding and place, and adds it to the header's table.
fn place_tensors(
    header: &mut Header,
    config: &TextConfig,
    model: &TensorStream,
    layout: &Layout,
) -> Vec<GgufTensor> {
    let decoder = decoder_of(config);
    let modules = config.architecture.modules().into_iter();
    let modules = modules.filter_map(|module| Some((module.path, (module.gguf?, module.norm))));
    let modules: HashMap<_, _> =
        modules.chain([("lm_head".to_owned(), ("output".to_owned(), None))]).collect();
    let others: HashMap<_, _> =
        config.architecture.tensors().into_iter().map(|own| (own.name, own.gguf)).collect();
    let mut starts = HashMap::new();
    // A checkpoint may hold tensors that the model does not use, which have no name in GGUF.
    let place = |source: &TensorEntry| {
        let own = source.name.strip_prefix(config.root).unwrap_or(&source.name);
        let mut shape = source.shape.clone();
        let (name, norm, is_small) = match others.get(own) {
            Some(name) => {
                shape.retain(|&size| size > 1 || source.shape.len() == 1);
                (name.clone(), None, true)
            }
            None => {
                let (module, part) = own.rsplit_once('.')?;
                let (name, norm) = modules.get(module)?;
                (format!("{name}.{part}"), *norm, shape.len() == 1 || name == "position_embd")
            }
        };
        let encoding = match source.module().and_then(|module| layout.grid(module)) {
            Some(Grid::Ggml(ggml_type)) => Encoding::Blocks(ggml_type),
            _ if is_small => Encoding::F32,
            Some(Grid::Integer { .. } | Grid::SymmetricInteger { .. }) | None => Encoding::F16,
        };
        let mut arrangement = Arrangement::of(decoder, &name, *source.shape.first()? as usize);
        if norm == Some(NormKind::RmsNormPlusOne) {
            arrangement.values = Values::PlusOne;
        }
        let names = arrangement.names(&name);
        *shape.last_mut()? /= names.len() as i64;
        let expert = source.matrix.as_ref().and_then(|matrix| matrix.expert);
        let within = expert.map_or(0, |own| own.expert * encoding.bytes(&shape));
        shape.splice(..0, expert.map(|own| own.stacks.count as i64));
        let offset = |name: String| {
            within
                + *starts
                    .entry(name)
                    .or_insert_with_key(|name: &String| header.add_tensor(name, &shape, encoding))
        };
        let offsets = names.into_iter().map(offset).collect();
        Some(GgufTensor { source: source.clone(), encoding, arrangement, offsets })
    };
    model.entries.iter().filter_map(place).collect()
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
    let tensors = place_tensors(&mut header, config, model, layout);
    let divisors = rope_divisors(decoder_of(config));
    let offsets = Vec::from_iter(
        divisors
            .iter()
            .map(|(name, divisors)| header.add_tensor(name, &divisors.size(), Encoding::F32)),
    );

    let mut file = File::create(path)?;
    let header_bytes = header.write(&mut file)?;
    let write_floats = |tensor: &Tensor, kind: Kind, offsets: &[usize]| {
        let mut file = &file;
        for (part, offset) in
            tensor.reshape([-1]).chunk(offsets.len() as i64, 0).iter().zip(offsets)
        {
            file.seek(SeekFrom::Start((header_bytes + offset) as u64))?;
            for chunk in part.split(ELEMENTS_AT_ONCE, 0) {
                file.write_all(&to_bytes(&chunk.to_kind(kind)))?;
            }
        }
        std::io::Result::Ok(())
    };
    for (done, GgufTensor { source, encoding, arrangement, offsets }) in tensors.iter().enumerate()
    {
        progress(Phase::Save, done as u64, tensors.len() as u64)?;
        let floats = || anyhow::Ok(arrangement.apply(model.merged(source)?));
        match *encoding {
            Encoding::F32 => write_floats(&floats()?, Kind::Float, offsets)?,
            Encoding::F16 => write_floats(&floats()?, Kind::Half, offsets)?,
            Encoding::Blocks(ggml_type) => {
                let bytes = ggml_type.pack(&model.on_grid(source, Grid::Ggml(ggml_type))?.rows);
                let bytes = arrangement.reorder_blocks(bytes, source.shape[0], false);
                file.write_all_at(&bytes, (header_bytes + offsets[0]) as u64)?;
            }
        }
    }
    for ((_, divisors), offset) in divisors.iter().zip(offsets) {
        write_floats(divisors, Kind::Float, &[offset])?;
    }
    file.seek(SeekFrom::End(0))?;
    pad(&mut file)?;
    Ok(Contents { path: path.to_owned(), header_bytes, tensors })
}

impl Contents {
    /// Reads the tensors from the file, and writes them into `folder` as a checkpoint that Nibble
    /// loads. `base` supplies the configuration.
    pub fn to_checkpoint(&self, folder: &Path, base: &ModelSource) -> Result<()> {
        let file = File::open(&self.path)?;
        let names = Vec::from_iter(self.tensors.iter().map(|tensor| tensor.source.name.as_str()));
        write_tensors(&folder.join("model.safetensors"), &names, |at| {
            let GgufTensor { source, encoding, arrangement, offsets } = &self.tensors[at];
            let length = encoding.bytes(&source.shape);
            let mut bytes = vec![0; length];
            for (part, offset) in bytes.chunks_mut(length / offsets.len()).zip(offsets) {
                file.read_exact_at(part, (self.header_bytes + offset) as u64)?;
            }
            let floats = |kind| {
                source.as_float(arrangement.undo(Tensor::from_data_size(
                    &bytes,
                    &source.shape,
                    kind,
                )))
            };
            Ok(match *encoding {
                Encoding::F32 => floats(Kind::Float),
                Encoding::F16 => floats(Kind::Half),
                Encoding::Blocks(ggml_type) => {
                    let bytes = arrangement.reorder_blocks(bytes, source.shape[0], true);
                    let matrix = ggml_type.unpack(&bytes, source.shape[1] as usize);
                    source.as_quantized(quant::stored_grid(&matrix, Kind::Half))
                }
            })
        })?;
        Ok(write_json(&folder.join("config.json"), &base.json("config.json")?)?)
    }
}
