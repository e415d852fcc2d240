//! Sums of matrix products with frozen weights. A layer's base and its adapter are one sum, and so
//! are the gradients that several layers send back to one input.

use ndarray::s;
use tch::{Kind, Tensor};

use super::{Dense, QuantizedWeight};
use crate::ffi::{layout, matrix, scaled_matmul};
use crate::kernels::cpu::{Sum, Term, Weights};
use crate::kernels::cuda::{MAX_MATRICES, Matrix};
use crate::kernels::{Cuda, Kernel, Kernels, NativeBf16, Simd};
use crate::runtime::context::Compute;

/// With more tokens than this, a GPU does better to dequantize a weight for its tensor cores.
const MAX_CUDA_MATVEC_TOKENS: usize = 32;
/// The CPU's f32 kernel reads a transposed left side in place, which is slow if it has more rows.
const MAX_TRANSPOSED_ROWS: usize = 256;

/// A matrix product with a frozen weight `W`, `[out, in]`, that has not been computed yet.
pub struct Product<'a> {
    left: Tensor,
    /// The product reads as many columns of `left` as the weight calls for, from this one on.
    first_column: i64,
    /// `W` is these, one below the other.
    weights: Vec<&'a dyn QuantizedWeight>,
    is_transposed: bool,
}

impl<'a> Product<'a> {
    /// Describes `left · Wᵀ` or `left · W`. Only weights that [`can_stack`] may be several.
    pub fn new(
        left: &Tensor,
        weights: Vec<&'a dyn QuantizedWeight>,
        is_transposed: bool,
    ) -> Product<'a> {
        let left = if layout(left).strides.contains(&1) {
            left.shallow_clone()
        } else {
            left.contiguous()
        };
        Product { left, first_column: 0, weights, is_transposed }
    }

    /// Describes `input · Wᵀ`, where `input` is `[tokens, in]`.
    pub fn forward(input: &Tensor, weight: &'a dyn QuantizedWeight) -> Product<'a> {
        Product::new(&weight.prepare(input, false), vec![weight], true)
    }

    /// Describes `gradient · W`, where `gradient` is `[tokens, out]`.
    pub fn backward(gradient: &Tensor, weight: &'a dyn QuantizedWeight) -> Product<'a> {
        Product::new(gradient, vec![weight], false)
    }

    /// Makes the product skip the columns of its left side that lie before this one.
    pub fn starting_at(self, first_column: i64) -> Product<'a> {
        Product { first_column, ..self }
    }

    /// Computes the product, in the dtype `kind`.
    pub fn take(self, kind: Kind) -> Tensor {
        Sums::new(kind).of(&[vec![self]])
    }

    fn compute(&self) -> Compute {
        self.weights[0].compute()
    }

    /// Returns the number of the left side's columns that are read, and that of the result's.
    fn depth_and_columns(&self) -> [i64; 2] {
        let [outputs, inputs] = self
            .weights
            .iter()
            .map(|weight| weight.shape())
            .fold([0, 0], |all, own| [all[0] + own[0], own[1]]);
        if self.is_transposed { [inputs, outputs] } else { [outputs, inputs] }
    }

    fn left(&self) -> Tensor {
        self.left.narrow(1, self.first_column, self.depth_and_columns()[0])
    }

    fn add_to(&self, sum: &Tensor, scale: f64, is_first: bool) {
        let compute = self.compute();
        let mut at = 0;
        let left = compute.operand(&self.left());
        let slices = match self.weights[..] {
            [only] => only.slices(),
            _ => vec![dequantize_stacked(&self.weights, compute.operand_kind())],
        };
        for slice in slices {
            let (rows, slice) = (slice.size()[0], compute.operand(&slice));
            let (mut sum, left, right, is_first) = match self.is_transposed {
                true => (sum.narrow(1, at, rows), left.shallow_clone(), slice.tr(), is_first),
                false => {
                    (sum.shallow_clone(), left.narrow(1, at, rows), slice, is_first && at == 0)
                }
            };
            let product = || {
                let product = compute.round(&left.matmul(&right));
                if scale == 1.0 { product } else { product * scale }
            };
            match (compute.takes(sum.kind()), is_first) {
                (true, true) if scale == 1.0 => drop(left.mm_out(&sum, &right)),
                (true, _) => scaled_matmul(&mut sum, [&left, &right], scale, !is_first),
                (false, true) => sum.copy_(&product()),
                (false, false) => sum += product(),
            }
            at += rows;
        }
    }

    fn weight_on_cpu(&self, simd: Simd) -> Option<Box<dyn Weights + '_>> {
        let [weight] = self.weights[..] else { return None };
        Some(weight.packed()?.on_cpu(simd, weight.shape()[1]))
    }

    fn term<'t>(&'t self, weight: &'t dyn Weights) -> Term<'t> {
        let [first, depth] =
            [self.first_column, self.depth_and_columns()[0]].map(|size| size as usize);
        let left = matrix(&self.left).slice_move(s![.., first..first + depth]);
        Term { left, weight, is_transposed: self.is_transposed }
    }
}

fn on_cuda<'a>(weights: &[&'a dyn QuantizedWeight]) -> Option<Vec<Matrix<'a>>> {
    weights.iter().map(|weight| Some(weight.packed()?.on_cuda(weight.shape()))).collect()
}

/// Returns the kernels that can read these weights as one matrix, if there are such.
pub fn can_stack(weights: &[&dyn QuantizedWeight]) -> Option<Cuda> {
    let Kernels::Cuda(cuda) = weights[0].compute().kernels.of(Kernel::Dequantize) else {
        return None;
    };
    let manner = |weight: &dyn QuantizedWeight| (weight.compute().kind, weight.rounds_input());
    let are_alike =
        weights.iter().all(|own| own.packed().is_some() && manner(*own) == manner(weights[0]));
    are_alike.then_some(cuda)
}

/// Returns the weights as floats, one below the other.
pub fn dequantize_stacked(weights: &[&dyn QuantizedWeight], kind: Kind) -> Tensor {
    let Some((cuda, matrices)) = can_stack(weights).zip(on_cuda(weights)) else {
        return Tensor::cat(&Vec::from_iter(weights.iter().map(|own| own.dequantize(kind))), 0);
    };
    let heights = Vec::from_iter(weights.iter().map(|weight| weight.shape()[0]));
    let all = Tensor::empty(
        [heights.iter().sum(), weights[0].shape()[1]],
        (kind, matrices[0].codes.device()),
    );
    let parts = all.split_with_sizes(heights, 0);
    Vec::from_iter(matrices.into_iter().zip(&parts))
        .chunks(MAX_MATRICES)
        .for_each(|some| cuda.dequantize(some));
    all
}

/// Returns `gradientᵀ · input` as `kind`, which is the gradient of the weight that made `[tokens, out]`
/// results from the `[tokens, in]` input.
pub fn weight_gradient(gradient: &Tensor, input: &Tensor, compute: Compute, kind: Kind) -> Tensor {
    let product = |left: &Tensor, right: &Tensor| {
        let weight =
            if layout(right).strides[1] == 1 { right.shallow_clone() } else { right.contiguous() };
        Product::backward(&left.tr(), &Dense { weight, compute }).take(kind)
    };
    // The CPU's kernels are slow to read a wide side transposed, so an adapter's narrow one is taken.
    let [outputs, inputs] = [gradient, input].map(|own| layout(own).sizes[1]);
    match compute.kernels {
        Kernels::Cpu(_) if inputs < outputs.min(MAX_TRANSPOSED_ROWS) => {
            product(input, gradient).tr()
        }
        Kernels::Cpu(_) | Kernels::Cuda(_) | Kernels::Portable => product(gradient, input),
    }
}

/// How sums of products are computed.
#[derive(Clone, Copy)]
pub struct Sums {
    /// This is the dtype of the result.
    pub kind: Kind,
    /// Each sum is multiplied by this.
    pub scale: f64,
    /// Whether each row is the newest token of another sequence. The matrix-vector kernels then run.
    pub is_decoding: bool,
}

impl Sums {
    pub fn new(kind: Kind) -> Sums {
        Sums { kind, scale: 1.0, is_decoding: false }
    }

    /// Computes each sum, and concatenates the results along the columns. No gradient is recorded.
    pub fn of(self, sums: &[Vec<Product>]) -> Tensor {
        let fused = match sums[0][0].compute().kernels.of(Kernel::Dequantize).of(Kernel::Matvec) {
            Kernels::Cpu(simd) => self.on_cpu(simd, sums),
            Kernels::Cuda(cuda) if self.is_decoding => self.on_cuda(cuda, sums),
            Kernels::Cuda(_) | Kernels::Portable => None,
        };
        fused.unwrap_or_else(|| self.in_libtorch(sums))
    }

    fn in_libtorch(self, sums: &[Vec<Product>]) -> Tensor {
        let _no_grad = tch::no_grad_guard();
        let first = &sums[0][0].left;
        let widths = Vec::from_iter(sums.iter().map(|products| products[0].depth_and_columns()[1]));
        let all =
            Tensor::empty([first.size()[0], widths.iter().sum()], (self.kind, first.device()));
        for (sum, products) in all.split_with_sizes(widths, 1).iter().zip(sums) {
            let mut in_order = Vec::from_iter(products);
            // An adapter's small term is listed last. Added to a sum that is already rounded to 16
            // bits, it would mostly round away. Taken first, it joins the base's product in cuBLAS's
            // float32 accumulator.
            if self.kind != Kind::Float {
                in_order.reverse();
            }
            for (at, product) in in_order.into_iter().enumerate() {
                product.add_to(sum, self.scale, at == 0);
            }
        }
        all
    }

    fn on_cpu(self, simd: Simd, sums: &[Vec<Product>]) -> Option<Tensor> {
        let weights =
            sums.iter().flatten().map(|own| own.weight_on_cpu(simd)).collect::<Option<Vec<_>>>()?;
        let mut weights = weights.iter();
        let fused =
            Vec::from_iter(sums.iter().map(|products| {
                Sum {
                    columns: products[0].depth_and_columns()[1] as usize,
                    terms: products
                        .iter()
                        .zip(&mut weights)
                        .map(|(own, weight)| own.term(&**weight))
                        .collect(),
                }
            }));
        let computes = || sums.iter().flatten().map(Product::compute);
        let left = fused[0].terms[0].left;
        let scale = self.scale as f32;
        if self.is_decoding {
            Some(simd.multiply_vectors(
                &fused,
                scale,
                computes().all(|own| own.native_bf16().is_some()),
            ))
        } else if computes().all(|compute| compute.native_bf16() == Some(NativeBf16::Fused)) {
            Some(simd.in_bf16()?.multiply(&fused, scale))
        } else {
            let is_fast = left.strides()[1] == 1 || left.nrows() <= MAX_TRANSPOSED_ROWS;
            (is_fast && computes().all(|compute| compute.kind == Kind::Float))
                .then(|| simd.multiply(&fused, scale))
        }
    }

    fn on_cuda(self, cuda: Cuda, sums: &[Vec<Product>]) -> Option<Tensor> {
        let _no_grad = tch::no_grad_guard();
        let sum = |products: &Vec<Product>| {
            let lefts = Vec::from_iter(products.iter().map(Product::left));
            let matrices =
                products.iter().map(|own| on_cuda(&own.weights)).collect::<Option<Vec<_>>>()?;
            let second = lefts.get(1).map(|left| (left, matrices[1][0]));
            (layout(&lefts[0]).sizes[0] <= MAX_CUDA_MATVEC_TOKENS).then(|| {
                cuda.multiply_vectors(
                    (&lefts[0], &matrices[0]),
                    second,
                    self.scale as f32,
                    self.kind,
                )
            })
        };
        let mut results = sums.iter().map(sum).collect::<Option<Vec<_>>>()?;
        Some(if results.len() == 1 { results.remove(0) } else { Tensor::cat(&results, 1) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random;

    #[test]
    fn an_update_below_bf16s_resolution_still_moves_the_sum_on_average() {
        let compute = Compute::native(Kind::BFloat16, Kernels::Portable);
        let input = random(&[64, 64], 0);
        let base = Dense { weight: random(&[256, 64], 1), compute };
        let adapter = Dense { weight: random(&[256, 64], 2) * 2e-4, compute };
        let sum = |weights: &[&Dense]| {
            let products = weights.iter().map(|weight| Product::forward(&input, *weight));
            Sums::new(Kind::BFloat16).of(&[products.collect()]).to_kind(Kind::Float)
        };
        let update = sum(&[&adapter]);
        let moved = sum(&[&base, &adapter]) - sum(&[&base]);
        let kept = ((moved * &update).sum(None) / update.square().sum(None)).double_value(&[]);
        assert!((kept - 1.0).abs() < 0.15, "{kept} of the update was kept");
    }
}
