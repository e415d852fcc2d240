//! Describes matrices to the CUDA kernels that read weights in any layout, and launches those.

use tch::{Kind, Tensor};

use super::{Argument, Cuda, address};
use crate::ffi::layout;
use crate::kernels::Plane;

/// These three must equal the constants of the same names in `weights.cu`.
pub const MAX_MATRICES: usize = 8;
const WEIGHTS_PER_BLOCK: usize = 8192;
const ROWS_PER_BLOCK: usize = 8;

/// The variants are in the order of `Layout` in `weights.cu`, which says what each field means to them.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Float,
    BFloat16,
    Half,
    FourBit,
    Int8,
    Groups,
    Grid,
    Scaled,
}

/// This is `Matrix` of `weights.cu`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub layout: Layout,
    pub shape: [usize; 2],
    pub stride: usize,
    pub codes: &'a Tensor,
    pub high_codes: Option<&'a Tensor>,
    pub bits: [usize; 2],
    pub levels: Option<&'a Tensor>,
    pub scales: Option<&'a Tensor>,
    pub small_scales: Option<&'a Tensor>,
    pub offsets: Option<&'a Tensor>,
    pub small_offsets: Option<&'a Tensor>,
    pub column_blocks: Option<&'a Tensor>,
    pub group: usize,
    pub block: usize,
    pub across: usize,
    pub mean: f32,
    pub four_bit_levels: [f32; 16],
}

impl<'a> Matrix<'a> {
    pub(in crate::kernels) fn new(
        layout: Layout,
        codes: &'a Tensor,
        shape: [i64; 2],
    ) -> Matrix<'a> {
        Matrix {
            layout,
            shape: shape.map(|size| size as usize),
            stride: shape[1] as usize,
            codes,
            high_codes: None,
            bits: [0; 2],
            levels: None,
            scales: None,
            small_scales: None,
            offsets: None,
            small_offsets: None,
            column_blocks: None,
            group: 0,
            block: 0,
            across: 0,
            mean: 0.0,
            four_bit_levels: [0.0; 16],
        }
    }

    pub(in crate::kernels) fn of_planes(
        layout: Layout,
        planes: &[Plane<'a>],
        shape: [i64; 2],
    ) -> Matrix<'a> {
        Matrix {
            high_codes: planes.get(1).map(|plane| plane.bytes),
            bits: [0, 1].map(|at| planes.get(at).map_or(0, |plane| plane.width)),
            ..Matrix::new(layout, planes[0].bytes, shape)
        }
    }

    /// Appends the fields, with the matrix that a dequantized copy goes to, if any.
    fn push(&self, out: Option<&Tensor>, words: &mut Vec<u64>) {
        let codes = [Some(self.codes), self.high_codes];
        let has_planes = self.bits[0] > 0;
        let lengths =
            codes.map(|own| own.filter(|_| has_planes).map_or(0, |own| layout(own).elements));
        let out_stride = out.map_or(0, |out| layout(out).strides[0]);
        let sizes = [self.shape[1], self.stride, self.group, out_stride].into_iter().chain(lengths);
        let is_aligned = sizes.into_iter().all(|size| size.is_multiple_of(8))
            && codes.into_iter().chain([out]).all(|own| address(own).is_multiple_of(16))
            && self.column_blocks.is_none();
        let Matrix { levels, scales, small_scales, offsets, small_offsets, column_blocks, .. } =
            *self;
        words.extend(codes.into_iter().chain([out]).map(address));
        for own in [levels, scales, small_scales, offsets, small_offsets, column_blocks] {
            own.push(words);
        }
        let numbers = [
            [self.layout as usize, is_aligned.into()],
            self.shape,
            [self.stride, out_stride],
            self.bits,
            lengths,
            [self.group, self.block],
            [self.across, self.mean.to_bits() as usize],
        ];
        let levels = self
            .four_bit_levels
            .as_chunks()
            .0
            .iter()
            .map(|pair| pair.map(|own| own.to_bits() as usize));
        words
            .extend(numbers.into_iter().chain(levels).map(|[low, high]| (low | high << 32) as u64));
    }
}

/// This is `Matrices` of `weights.cu`.
struct Matrices<'a>(Vec<(Matrix<'a>, Option<&'a Tensor>)>);

impl Argument for Matrices<'_> {
    fn push(&self, words: &mut Vec<u64>) {
        assert!(self.0.len() <= MAX_MATRICES);
        let start = words.len();
        self.0.iter().for_each(|(matrix, out)| matrix.push(*out, words));
        words.resize(start + (words.len() - start) / self.0.len() * MAX_MATRICES, 0);
    }

    fn device(&self) -> Option<tch::Device> {
        Some(self.0[0].0.codes.device())
    }
}

impl Cuda {
    /// Writes each matrix as floats to the tensor beside it, in one launch. Those tensors have one dtype
    /// and contiguous rows.
    pub fn dequantize(self, matrices: &[(Matrix, &Tensor)]) {
        let kind = matrices[0].1.kind();
        for (Matrix { shape, .. }, out) in matrices {
            let out_layout = layout(out);
            assert!(
                out.kind() == kind
                    && out_layout.sizes == *shape
                    && (out_layout.strides[1] == 1 || shape[1] == 1)
            );
        }
        let blocks = matrices.iter().map(|(Matrix { shape: [rows, width], .. }, _)| {
            (rows * width).div_ceil(WEIGHTS_PER_BLOCK)
        });
        let all = Matrices(matrices.iter().map(|&(matrix, out)| (matrix, Some(out))).collect());
        self.launch("dequantize", kind, blocks.sum(), &[&all]);
    }

    /// Returns `scale × (input · Wᵀ + second · Uᵀ)` as `kind`, without a float copy of any matrix. `W` is
    /// the `stacked` matrices, one below the other, and `U` has as many rows.
    pub fn multiply_vectors(
        self,
        (input, stacked): (&Tensor, &[Matrix]),
        second: Option<(&Tensor, Matrix)>,
        scale: f32,
        kind: Kind,
    ) -> Tensor {
        let (second, other) = second.unzip();
        let [input, second] =
            [Some(input), second].map(|own| own.map(|own| own.to_kind(kind).contiguous()));
        let input = input.expect("it was given");
        let [tokens, width] = layout(&input).sizes;
        let outputs: usize = stacked.iter().map(|matrix| matrix.shape[0]).sum();
        assert!(stacked.iter().all(|matrix| matrix.shape[1] == width));
        assert!(other.zip(second.as_ref()).is_none_or(|(matrix, second)| {
            [matrix.shape[0], tokens] == [outputs, layout(second).sizes[0]]
                && matrix.shape[1] == layout(second).sizes[1]
        }));
        let out = Tensor::empty([tokens as i64, outputs as i64], (kind, input.device()));
        let blocks = stacked.iter().map(|matrix| matrix.shape[0].div_ceil(ROWS_PER_BLOCK)).sum();
        let all = Matrices(stacked.iter().chain(&other).map(|&matrix| (matrix, None)).collect());
        self.launch(
            "matvec",
            kind,
            blocks,
            &[&all, &stacked.len(), &input, &second.as_ref(), &tokens, &outputs, &scale, &out],
        );
        out
    }
}
