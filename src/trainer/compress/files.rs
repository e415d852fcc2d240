//! Writes the files of a model whose weights lie on low-bit grids.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::model::low_bit::{Grid, GridMatrix, GridSpec, Offsets};
use nibble::model::{BaseModel, GGML_BLOCKS};
use serde_json::{Value, json};

use crate::models::{TensorEntry, TensorStream};
use crate::quant::{self, max_tensors_per_matrix};
use crate::runtime::safetensors_writer::SafetensorsWriter;
use crate::runtime::tensor_io::NamedTensors;

/// Writes a safetensors file with the tensors that `stored` gives for each index of `names`.
pub fn write_tensors(
    path: &Path,
    names: &[&str],
    mut stored: impl FnMut(usize) -> Result<NamedTensors>,
) -> Result<()> {
    let room = names.iter().flat_map(|&name| std::iter::repeat_n(name, max_tensors_per_matrix()));
    let mut file = SafetensorsWriter::create(path, room)?;
    for at in 0..names.len() {
        stored(at)?.into_iter().try_for_each(|(name, tensor)| file.add(name, tensor))?;
    }
    Ok(file.finish()?)
}

/// Does what [`write_tensors`] does, such that the file is either whole or not there.
pub(super) fn write_shard(
    path: &Path,
    names: &[&str],
    stored: impl Fn(usize) -> Result<NamedTensors>,
) -> Result<()> {
    let draft = path.with_extension("draft");
    write_tensors(&draft, names, stored)?;
    std::fs::File::open(&draft)?.sync_all()?;
    Ok(std::fs::rename(draft, path)?)
}

/// Writes `model.safetensors` and `config.json` in `folder`. `on_grid` gives the matrix of each
/// entry that does not stay in float, and `bits` is the width of most of them.
pub fn write_model(
    folder: &Path,
    base: &BaseModel,
    tensors: &TensorStream,
    bits: u8,
    on_grid: impl Fn(&TensorEntry) -> Result<Option<GridMatrix>>,
) -> Result<()> {
    let names = Vec::from_iter(tensors.entries.iter().map(|entry| entry.name.as_str()));
    let mut in_float =
        [base.config.linear_paths(), base.config.float_linears(), vec!["lm_head".to_owned()]]
            .concat();
    let towers = base.config.wrapper.iter().flat_map(|wrapper| wrapper.towers);
    in_float.extend(towers.map(|tower| format!("re:{tower}.*")));
    let mut quantized = HashSet::new();
    let mut grid = None;
    write_tensors(&folder.join("model.safetensors"), &names, |at| {
        let entry = &tensors.entries[at];
        let Some(matrix) = on_grid(entry)? else {
            return tensors.stored_float(entry);
        };
        quantized.extend(entry.module().map(str::to_owned));
        grid = Some(matrix.grid);
        Ok(entry.as_quantized(quant::stored_grid(&matrix, tensors.float)))
    })?;
    in_float.retain(|path| !quantized.contains(path));
    let mut config = base.source.json("config.json")?;
    config["quantization_config"] = match grid {
        Some(grid @ (Grid::Integer { .. } | Grid::SymmetricInteger { .. })) => {
            compressed_tensors_config(grid.spec(), &in_float)
        }
        Some(Grid::Ggml(_)) | None => json!({"quant_method": GGML_BLOCKS, "bits": bits}),
    };
    Ok(write_json(&folder.join("config.json"), &config)?)
}

fn compressed_tensors_config(spec: GridSpec, in_float: &[String]) -> Value {
    json!({
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "ignore": in_float,
        "config_groups": {"group_0": {
            "targets": ["Linear"],
            "format": "pack-quantized",
            "input_activations": null,
            "output_activations": null,
            "weights": {
                "num_bits": spec.bits,
                "type": "int",
                "symmetric": spec.offsets == Offsets::None,
                "strategy": "group",
                "group_size": spec.group,
                "dynamic": false,
                "actorder": null,
            },
        }},
    })
}
