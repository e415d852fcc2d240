//! A short causal depthwise convolution with SiLU, within each sequence of a varlen batch:
//! `silu(Σ weight[channel, tap] × input[token + tap + 1 − taps, channel])`.

use ndarray::ArrayView2;
use tch::Tensor;

use super::cpu::lanes::sigmoid;
use super::{Kernels, Simd};
use crate::ffi::{matrix, values, with_backward};

/// `input` is `[tokens, channels]` and `weight` is `[channels, taps]`, both in f32. `earlier` is empty,
/// or holds the `[taps − 1, channels]` inputs before each sequence, which become those at its end.
pub fn causal_convolution(
    input: &Tensor,
    weight: &Tensor,
    lengths: &[i64],
    earlier: &mut [Tensor],
    kernels: Kernels,
) -> Tensor {
    match kernels {
        // The fused kernel gives the weight no gradient.
        Kernels::Cpu(simd) if earlier.is_empty() && !weight.requires_grad() => {
            let around = lengths.iter().flat_map(|&length| {
                (0..length as usize).map(move |at| [at, length as usize - 1 - at])
            });
            let fused = Fused {
                simd,
                input: input.detach(),
                taps: weight.tr().contiguous(),
                around: around.collect(),
            };
            let output = fused.forward();
            with_backward(
                &[input],
                || output,
                move |gradient| vec![fused.backward(&gradient.contiguous())],
            )
        }
        Kernels::Cpu(_) | Kernels::Cuda(_) | Kernels::Portable => {
            reference(input, weight, lengths, earlier)
        }
    }
}

/// Reference for the fused kernel. It convolves all sequences as one, with `taps − 1` inputs put
/// before each.
fn reference(input: &Tensor, weight: &Tensor, lengths: &[i64], earlier: &mut [Tensor]) -> Tensor {
    let (channels, gap) = (weight.size()[0], weight.size()[1] - 1);
    let zeros = input.new_zeros([gap, channels], (input.kind(), input.device()));
    let rows = input.split_with_sizes(lengths, 0);
    let pieces =
        rows.iter().enumerate().flat_map(|(at, row)| [earlier.get(at).unwrap_or(&zeros), row]);
    let joined = Tensor::cat(&Vec::from_iter(pieces), 0);
    let mut end = 0;
    for (earlier, length) in earlier.iter_mut().zip(lengths) {
        end += gap + length;
        *earlier = joined.narrow(0, end - gap, gap).copy();
    }
    let count = joined.size()[0] - gap;
    let terms = (0..=gap).map(|tap| joined.narrow(0, tap, count) * weight.select(1, tap));
    let convolved = terms.reduce(|sum, term| sum + term).expect("there is a tap");
    let sizes = Vec::from_iter(lengths.iter().flat_map(|&length| [gap, length]).skip(1));
    let rows = convolved.split_with_sizes(sizes, 0).into_iter().step_by(2);
    Tensor::cat(&Vec::from_iter(rows), 0).silu()
}

struct Fused {
    simd: Simd,
    input: Tensor,
    /// This is the weight, as `[taps, channels]`.
    taps: Tensor,
    /// Each token has this many tokens of its sequence before it, and this many after it.
    around: Vec<[usize; 2]>,
}

/// Adds each tap's product with the row that `row_at` gives for its distance, up to `reach`.
#[inline(always)]
fn add_taps(
    out: &mut [f32],
    (taps, rows): (&[f32], ArrayView2<f32>),
    reach: usize,
    row_at: impl Fn(usize) -> usize,
) {
    for (distance, tap) in taps.chunks_exact(out.len()).rev().take(reach + 1).enumerate() {
        let row = rows.row(row_at(distance)).to_slice().expect("a row is contiguous");
        for ((out, tap), value) in out.iter_mut().zip(tap).zip(row) {
            *out = tap.mul_add(*value, *out);
        }
    }
}

impl Fused {
    fn forward(&self) -> Tensor {
        let (operands, around) = ((values::<f32>(&self.taps), matrix(&self.input)), &self.around);
        self.simd.rows(
            operands.1.dim(),
            #[inline(always)]
            |token, out| {
                add_taps(out, operands, around[token][0], |distance| token - distance);
                for out in out {
                    *out *= sigmoid(*out);
                }
            },
        )
    }

    fn backward(&self, gradient: &Tensor) -> Tensor {
        let (taps, input, around) = (values::<f32>(&self.taps), matrix(&self.input), &self.around);
        let gradient = values::<f32>(gradient);
        let before_silu = self.simd.rows(
            input.dim(),
            #[inline(always)]
            |token, out| {
                add_taps(out, (taps, input), around[token][0], |distance| token - distance);
                for (out, gradient) in out.iter_mut().zip(&gradient[token * input.ncols()..]) {
                    let open = sigmoid(*out);
                    *out = gradient * open * (1.0 + *out * (1.0 - open));
                }
            },
        );
        let before_silu = matrix(&before_silu);
        self.simd.rows(
            input.dim(),
            #[inline(always)]
            |token, out| {
                add_taps(out, (taps, before_silu), around[token][1], |distance| token + distance)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, random};

    #[test]
    fn the_fused_kernel_equals_its_reference() {
        let [fused, reference] = [Kernels::for_cpu(), Kernels::Portable].map(|kernels| {
            let input = random(&[13, 45], 0).set_requires_grad(true);
            let output = causal_convolution(
                &input.narrow(1, 2, 37),
                &random(&[37, 4], 1),
                &[1, 9, 3],
                &mut [],
                kernels,
            );
            (&output * random(&[13, 37], 2)).sum(None).backward();
            [output, input.grad()]
        });
        assert_close(&fused[0], &reference[0], 1e-6, "output");
        assert_close(&fused[1], &reference[1], 1e-6, "gradient");
    }
}
