//! The weight formats, one in each file, and the table through which they are reached.
//!
//! A frozen format's file holds its layout, `quantize`, `restore`, and an implementation of
//! [`QuantizedWeight`], which dequantizes it and names its stored tensors.

mod bnb_4bit;
mod bnb_int8;
mod compressed_tensors;
mod ggml_blocks;
mod hqq;
pub mod slb;

use std::rc::Rc;

use anyhow::Result;
use nibble::model::low_bit::{Grid, GridMatrix};
use nibble::msg;
use nibble::params::{Quantization, WeightFormat};
use tch::{Kind, Tensor};

use super::{Dense, GridWeight, QuantizedWeight, round_to_grid};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::NamedTensors;
use crate::runtime::weight_files::WeightFiles;

type SharedWeight = Rc<dyn QuantizedWeight>;

/// How the weights of one frozen format are made.
struct FrozenFormat {
    /// Quantizes a float `[out, in]` matrix.
    quantize: fn(&Tensor, &Quantization, Compute) -> SharedWeight,
    /// Reads a weight from a checkpoint. It returns `None` if the layer is not in this format.
    restore: fn(&StoredLayer, &Quantization, Compute) -> Result<Option<SharedWeight>>,
    /// The name of the tensor that holds a layer's codes.
    codes_name: &'static str,
    /// How the names of the tensors that a layer stores beside its codes begin.
    companions: &'static [&'static str],
}

/// Returns `None` for a trained format, which the loader builds as a `layers::Weight` of its own.
fn frozen_format(format: WeightFormat) -> Option<FrozenFormat> {
    match format {
        WeightFormat::Bnb4Bit => Some(bnb_4bit::FORMAT),
        WeightFormat::BnbInt8 => Some(bnb_int8::FORMAT),
        WeightFormat::Hqq => Some(hqq::FORMAT),
        WeightFormat::Qat => Some(ggml_blocks::FORMAT),
        WeightFormat::Gptq => Some(compressed_tensors::FORMAT),
        WeightFormat::Slb => None,
    }
}

fn frozen_formats() -> impl Iterator<Item = FrozenFormat> {
    WeightFormat::ALL.iter().copied().filter_map(frozen_format)
}

/// A linear layer in a checkpoint.
pub struct StoredLayer<'a> {
    pub files: &'a WeightFiles<'a>,
    pub path: &'a str,
    /// The weight's shape is `[out, in]`.
    pub shape: [i64; 2],
}

impl StoredLayer<'_> {
    fn optional(&self, name: &str) -> Result<Option<Tensor>> {
        self.files.optional(&format!("{}.{name}", self.path))
    }

    fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        self.files.read(&format!("{}.{name}", self.path), shape)
    }

    /// Loads the layer with `read`, if it is in that function's format.
    fn restore_grid(&self, read: ReadGrid, compute: Compute) -> Result<Option<SharedWeight>> {
        let Some(matrix) = read(self.files, self.path)? else { return Ok(None) };
        let weight = GridWeight::new(&matrix, compute, self.files.device());
        if weight.shape() != self.shape {
            let [found, expected] = [weight.shape(), self.shape].map(|shape| format!("{shape:?}"));
            return Err(
                msg!("tensor-shape", name = self.path, found = found, expected = expected).into()
            );
        }
        Ok(Some(Rc::new(weight)))
    }
}

type ReadGrid = fn(&WeightFiles, &str) -> Result<Option<GridMatrix>>;

/// Reads the weight of the module at `path`, if it is stored on a grid.
pub fn read_grid(files: &WeightFiles, path: &str) -> Result<Option<GridMatrix>> {
    let readers: [ReadGrid; 2] = [ggml_blocks::read, compressed_tensors::read];
    readers.into_iter().find_map(|read| read(files, path).transpose()).transpose()
}

/// Returns the tensors that [`read_grid`] reads, named relative to the module's path.
pub fn stored_grid(matrix: &GridMatrix, float: Kind) -> NamedTensors {
    match matrix.grid {
        Grid::Ggml(ggml_type) => ggml_blocks::stored(ggml_type, matrix),
        Grid::Integer { bits, .. } => compressed_tensors::stored(bits, matrix, float),
    }
}

/// Rounds a matrix to the first of the grids whose block divides its rows, or leaves it in float.
fn quantize_to_grid(weight: &Tensor, grids: &[Grid], compute: Compute) -> SharedWeight {
    match grids.iter().find(|grid| weight.size()[1] % grid.spec().block as i64 == 0) {
        Some(&grid) => {
            Rc::new(GridWeight::new(&round_to_grid(grid, weight), compute, weight.device()))
        }
        None => Rc::new(Dense { weight: weight.shallow_clone(), compute }),
    }
}

/// Quantizes a float `[out, in]` matrix. Returns `None` if `settings` name no frozen format.
pub fn quantize(
    weight: &Tensor,
    settings: &Quantization,
    compute: Compute,
) -> Option<SharedWeight> {
    let format = frozen_format(settings.format()?)?;
    Some((format.quantize)(weight, settings, compute))
}

/// Reads a layer's weight in whichever format it was stored. Returns `None` if it is in float.
pub fn restore(
    layer: &StoredLayer,
    settings: &Quantization,
    compute: Compute,
) -> Result<Option<SharedWeight>> {
    frozen_formats()
        .find_map(|format| (format.restore)(layer, settings, compute).transpose())
        .transpose()
}

/// Returns the names under which the frozen formats store a layer's codes.
pub fn codes_names() -> impl Iterator<Item = &'static str> {
    frozen_formats().map(|format| format.codes_name)
}

/// Returns how the names of the tensors that any frozen format stores beside its codes begin.
pub fn companion_names() -> impl Iterator<Item = &'static str> {
    frozen_formats().flat_map(|format| format.companions).copied()
}

/// Returns the largest number of tensors that one matrix is stored as.
pub fn max_tensors_per_matrix() -> usize {
    1 + frozen_formats().map(|format| format.companions.len()).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Kernels;
    use crate::kernels::cuda::emulator::emulate;
    use crate::quant::{Product, bytes_of, shape_of, sums_of};
    use crate::testing::{assert_close, portable, random};

    #[test]
    fn each_frozen_row_is_implemented_and_declares_the_tensors_that_it_stores() {
        for (format, quant_bits) in WeightFormat::all_widths() {
            let quant_method = Some(format.spec().method);
            let settings = Quantization { quant_method, quant_bits, ..Quantization::default() };
            let weight = quantize(&random(&[4, 64], 0), &settings, portable());
            assert_eq!(weight.is_none(), format.is_trained(), "{format:?}");
            let Some(weight) = weight else { continue };
            let FrozenFormat { codes_name, companions, .. } = frozen_format(format).unwrap();
            let stored = weight.stored(Kind::Float);
            assert!(stored.len() <= max_tensors_per_matrix(), "{format:?}");
            for (name, _) in stored.iter().filter(|(name, _)| name != codes_name) {
                assert!(companions.iter().any(|start| name.starts_with(start)), "{name}");
            }
        }
    }

    /// A format that keeps only each weight's sign, and has no packed layout.
    struct Signs {
        signs: Tensor,
        compute: Compute,
    }

    impl QuantizedWeight for Signs {
        fn shape(&self) -> [i64; 2] {
            shape_of(&self.signs)
        }

        fn compute(&self) -> Compute {
            self.compute
        }

        fn bytes(&self) -> usize {
            bytes_of(&self.signs)
        }

        fn stored(&self, _: Kind) -> NamedTensors {
            vec![("weight".into(), self.signs.shallow_clone())]
        }

        fn dequantize_portable(&self) -> Tensor {
            self.signs.to_kind(Kind::Float)
        }
    }

    #[test]
    fn a_format_without_a_packed_layout_works_under_every_set_of_kernels() {
        let weight = random(&[9, 21], 0).sign();
        let update = random(&[9, 21], 1);
        let input = random(&[5, 21], 2);
        let gradient = random(&[5, 9], 3);
        let cuda = Kernels::Cuda(emulate(str::to_owned));
        for kernels in [Kernels::Portable, Kernels::for_cpu(), cuda] {
            let compute = Compute::native(Kind::Float, kernels);
            let base = Signs { signs: weight.to_kind(Kind::Int8), compute };
            assert!(base.dequantize(Kind::Float).equal(&weight), "{}", kernels.name());

            // An adapter has a packed layout, and shares a sum with the base, which has none.
            let adapter = Dense { weight: update.copy(), compute };
            let terms = vec![Product::forward(&input, &base), Product::forward(&input, &adapter)];
            let expected = input.matmul(&(&weight + &update).tr());
            assert_close(&sums_of(&[terms], Kind::Float), &expected, 1e-5, kernels.name());

            let backward = Product::backward(&gradient, &base).take(Kind::Float);
            assert_close(&backward, &gradient.matmul(&weight), 1e-5, kernels.name());
        }
    }
}
