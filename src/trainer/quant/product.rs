//! Sums of matrix products with frozen weights. A layer's base and its adapter are one sum, and so
//! are the gradients that several layers send back to one input.

use tch::{Kind, Tensor};

use super::QuantizedWeight;
use crate::ffi::matrix;
use crate::kernels::cpu::{Sum, Term};
use crate::kernels::{Kernels, Simd};

/// A matrix product with a frozen weight `W`, `[out, in]`, that has not been computed yet.
pub struct Product<'a> {
    left: Tensor,
    weight: &'a dyn QuantizedWeight,
    is_transposed: bool,
}

impl<'a> Product<'a> {
    /// Describes `input · Wᵀ`, where `input` is `[tokens, in]`.
    pub fn forward(input: &Tensor, weight: &'a dyn QuantizedWeight) -> Product<'a> {
        Product { left: weight.prepare(input), weight, is_transposed: true }
    }

    /// Describes `gradient · W`, where `gradient` is `[tokens, out]`.
    pub fn backward(gradient: &Tensor, weight: &'a dyn QuantizedWeight) -> Product<'a> {
        Product { left: gradient.shallow_clone(), weight, is_transposed: false }
    }

    /// Computes the product, in the dtype `kind`.
    pub fn take(self, kind: Kind) -> Tensor {
        sums_of(&[vec![self]], kind)
    }

    fn columns(&self) -> i64 {
        self.weight.shape()[usize::from(!self.is_transposed)]
    }

    fn add_to(&self, sum: &Tensor, is_first: bool) {
        let compute = self.weight.compute();
        let mut at = 0;
        let left = compute.round(&self.left);
        for slice in self.weight.slices() {
            let rows = slice.size()[0];
            let (mut sum, left, right, is_first) = match self.is_transposed {
                true => (sum.narrow(1, at, rows), left.shallow_clone(), slice.tr(), is_first),
                false => {
                    (sum.shallow_clone(), left.narrow(1, at, rows), slice, is_first && at == 0)
                }
            };
            match (compute.takes(sum.kind()), is_first) {
                (true, true) => drop(left.mm_out(&sum, &compute.round(&right))),
                (true, false) => drop(sum.addmm_(&left, &compute.round(&right))),
                (false, true) => sum.copy_(&compute.product(&left, &right)),
                (false, false) => sum += compute.product(&left, &right),
            }
            at += rows;
        }
    }
}

/// Computes each sum, and concatenates the results along the columns. No gradient is recorded.
pub fn sums_of(sums: &[Vec<Product>], kind: Kind) -> Tensor {
    let _no_grad = tch::no_grad_guard();
    let first = &sums[0][0];
    let can_fuse = |Product { weight, .. }: &Product| {
        weight.compute().kind == Kind::Float && weight.packed().is_some()
    };
    if let Kernels::Cpu(simd) = first.weight.compute().kernels
        && sums.iter().flatten().all(can_fuse)
    {
        return fused(simd, sums);
    }
    let widths = Vec::from_iter(sums.iter().map(|products| products[0].columns()));
    let all =
        Tensor::empty([first.left.size()[0], widths.iter().sum()], (kind, first.left.device()));
    for (sum, products) in all.split_with_sizes(widths, 1).iter().zip(sums) {
        let mut in_order = Vec::from_iter(products);
        // An adapter's small term is listed last. Added to a sum that is already rounded to 16
        // bits, it would mostly round away. Taken first, it joins the base's product in cuBLAS's
        // float32 accumulator.
        if kind != Kind::Float {
            in_order.reverse();
        }
        in_order.into_iter().enumerate().for_each(|(at, product)| product.add_to(sum, at == 0));
    }
    all
}

fn fused<'a>(simd: Simd, sums: &'a [Vec<Product<'a>>]) -> Tensor {
    let term = |product: &'a Product| {
        assert_eq!(
            product.left.size()[1],
            product.weight.shape()[usize::from(product.is_transposed)]
        );
        let left = matrix(&product.left);
        let packed = product.weight.packed().expect("only packed weights are fused");
        let weight = packed.unpacker(simd, product.weight.shape()[1]);
        Term { left, weight, is_transposed: product.is_transposed }
    };
    let sum = |products: &'a Vec<Product>| Sum {
        columns: products[0].columns() as usize,
        terms: products.iter().map(term).collect(),
    };
    simd.multiply(&Vec::from_iter(sums.iter().map(sum)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quant::Dense;
    use crate::runtime::context::Compute;
    use crate::testing::random;

    #[test]
    fn an_update_below_bf16s_resolution_still_moves_the_sum_on_average() {
        let compute = Compute::native(Kind::BFloat16, Kernels::Portable);
        let input = random(&[64, 64], 0);
        let base = Dense { weight: random(&[256, 64], 1), compute };
        let adapter = Dense { weight: random(&[256, 64], 2) * 2e-4, compute };
        let sum = |weights: &[&Dense]| {
            let products = weights.iter().map(|weight| Product::forward(&input, *weight));
            sums_of(&[products.collect()], Kind::BFloat16).to_kind(Kind::Float)
        };
        let update = sum(&[&adapter]);
        let moved = sum(&[&base, &adapter]) - sum(&[&base]);
        let kept = ((moved * &update).sum(None) / update.square().sum(None)).double_value(&[]);
        assert!((kept - 1.0).abs() < 0.15, "{kept} of the update was kept");
    }
}
