//! Finds the special tokens whose rows in the output head were never trained.

use half::{bf16, f16};
use safetensors::Dtype;

use super::{TensorFile, find_tensor};
use crate::model::BaseModel;

const ORDINARY_ROWS_SAMPLED: usize = 64;
const SPECIAL_ROWS_READ: usize = 512;
/// A norm below this share of an ordinary row's norm counts as zero.
const NEGLIGIBLE: f32 = 0.02;

/// The output head's rows for the special tokens.
pub struct HeadRows {
    special: Vec<(u32, Vec<f32>)>,
    median_norm: f32,
}

fn l2_norm(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

impl HeadRows {
    /// Returns `None` until the weights are on disk, or if the head is not stored in float.
    pub fn read(base: &BaseModel, special_ids: &[u32]) -> Option<HeadRows> {
        let paths = base.weight_files.iter().filter_map(|name| base.source.on_disk(name));
        let files: Vec<TensorFile> =
            paths.filter_map(|path| TensorFile::open(&path).ok()).collect();
        let (file, name) = find_tensor(&files, &base.config.head_tensor())?;
        let info = file.info(&name)?;
        let &[rows, width] = &info.shape[..] else { return None };
        let row = |index: usize| -> Option<Vec<f32>> {
            let mut bytes = vec![0; width * info.dtype.bitsize() / 8];
            (index < rows)
                .then(|| file.read_into(info, index * bytes.len(), &mut bytes).ok())??;
            match info.dtype {
                Dtype::F32 => Some(
                    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect(),
                ),
                Dtype::BF16 => Some(
                    bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&value| bf16::from_le_bytes(value).into())
                        .collect(),
                ),
                Dtype::F16 => Some(
                    bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&value| f16::from_le_bytes(value).into())
                        .collect(),
                ),
                _ => None,
            }
        };
        let sampled =
            (0..ORDINARY_ROWS_SAMPLED).map(|index| row(index * rows / ORDINARY_ROWS_SAMPLED));
        let mut norms: Vec<f32> =
            sampled.map(|row| Some(l2_norm(row?.into_iter()))).collect::<Option<_>>()?;
        norms.sort_by(f32::total_cmp);
        let special = special_ids
            .iter()
            .take(SPECIAL_ROWS_READ)
            .filter_map(|&id| Some((id, row(id as usize)?)))
            .collect();
        Some(HeadRows { special, median_norm: norms[norms.len() / 2] })
    }

    /// Returns whether the token's row is nearly zero, or nearly equal to another special token's.
    /// Pretraining pushes all unused rows the same way.
    pub fn is_untrained(&self, id: u32) -> bool {
        let Some((_, row)) = self.special.iter().find(|(known, _)| *known == id) else {
            return false;
        };
        let negligible = NEGLIGIBLE * self.median_norm;
        let is_duplicate =
            |other: &[f32]| l2_norm(row.iter().zip(other).map(|(a, b)| a - b)) < negligible;
        l2_norm(row.iter().copied()) < negligible
            || self.special.iter().any(|(known, other)| *known != id && is_duplicate(other))
    }
}
