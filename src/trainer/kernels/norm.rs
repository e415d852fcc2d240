//! RMSNorm over the last axis, `x · gain / √(mean(x²) + eps)`, which must match PyTorch's `rms_norm`. It
//! can first add a sublayer's output to the residual stream. The fused kernels keep only the norm's
//! input for the backward pass.

use tch::{Kind, Tensor};

use super::cpu::lanes::dot;
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{attach_backward, grad_enabled, values};

/// `input` and `gain` are f32, and the result is of `kind`.
pub fn rms_norm(input: &Tensor, gain: &Tensor, eps: f64, kind: Kind, kernels: Kernels) -> Tensor {
    let [_, normed] = add_and_rms_norm(input, None, gain, eps, kind, kernels);
    normed
}

/// Returns the sum of `stream` and any `addend` in f32, and its norm as `kind`. The residual stream
/// should go on from that sum, so that one kernel can add its two gradients.
pub fn add_and_rms_norm(
    stream: &Tensor,
    addend: Option<&Tensor>,
    gain: &Tensor,
    eps: f64,
    kind: Kind,
    kernels: Kernels,
) -> [Tensor; 2] {
    assert!(
        stream.kind() == Kind::Float
            && gain.kind() == Kind::Float
            && rows_of(gain) == (1, rows_of(stream).1)
    );
    assert!(addend.is_none_or(|addend| rows_of(addend) == rows_of(stream)));
    let kernels = kernels.of(Kernel::Norm);
    if let Some(addend) =
        addend.filter(|own| own.kind() != kind || matches!(kernels, Kernels::Portable))
    {
        return add_and_rms_norm(&(stream + addend), None, gain, eps, kind, kernels);
    }
    let (stream, addend) = (stream.contiguous(), addend.map(Tensor::contiguous));
    let norm = Norm { gain: gain.shallow_clone(), eps: eps as f32 };
    let outputs = match kernels {
        Kernels::Cpu(simd) => norm.forward_cpu(simd, &stream, addend.as_ref()),
        Kernels::Cuda(cuda) => norm.forward_cuda(cuda, &stream, addend.as_ref(), kind),
        Kernels::Portable => {
            let normed = stream.rms_norm(gain.size(), Some(gain), eps).to_kind(kind);
            return [stream, normed];
        }
    };
    if !grad_enabled() {
        return outputs;
    }
    let (input, has_addend) = (outputs[0].detach(), addend.is_some());
    let inputs = Vec::from_iter([&stream, gain].into_iter().chain(&addend));
    attach_backward(&inputs, outputs, move |[of_residual, gradient]| {
        let gradient = gradient.unwrap_or_else(|| input.zeros_like().to_kind(kind));
        let (gradient, of_residual) =
            (gradient.contiguous(), of_residual.map(|own| own.contiguous()));
        let given = (&input, &gradient, of_residual.as_ref());
        let (of_stream, of_addend) = match kernels {
            Kernels::Cpu(simd) => (norm.backward_cpu(simd, given), None),
            Kernels::Cuda(cuda) => {
                norm.backward_cuda(cuda, given, has_addend && kind != Kind::Float)
            }
            Kernels::Portable => unreachable!("autograd differentiates the reference"),
        };
        let of_gain = norm.gain.requires_grad().then(|| {
            let unit = rms_norm(&input, &norm.gain.ones_like(), eps, Kind::Float, kernels);
            (unit * gradient).sum_to_size(norm.gain.size())
        });
        let of_addend = has_addend.then(|| of_addend.unwrap_or_else(|| of_stream.shallow_clone()));
        [of_stream, of_gain.unwrap_or_default()].into_iter().chain(of_addend).collect()
    })
}

struct Norm {
    gain: Tensor,
    eps: f32,
}

/// The norm's input, the gradient of its result, and any gradient that the input gets besides.
type Backward<'a> = (&'a Tensor, &'a Tensor, Option<&'a Tensor>);

#[inline(always)]
fn inverse_rms(row: &[f32], eps: f32) -> f32 {
    1.0 / (dot(row, row) / row.len() as f32 + eps).sqrt()
}

/// Gives a matrix the shape of the tensor whose rows it holds.
fn shaped_as(matrix: Tensor, like: &Tensor) -> Tensor {
    if like.dim() == 2 { matrix } else { matrix.view_as(like) }
}

impl Norm {
    fn forward_cpu(&self, simd: Simd, stream: &Tensor, addend: Option<&Tensor>) -> [Tensor; 2] {
        let shape @ (_, width) = rows_of(stream);
        let sum = addend.map_or_else(
            || stream.shallow_clone(),
            |addend| {
                let [left, right] = [stream, addend].map(values::<f32>);
                let sum = simd.rows(
                    shape,
                    #[inline(always)]
                    |row, out| {
                        for ((out, left), right) in
                            out.iter_mut().zip(&left[row * width..]).zip(&right[row * width..])
                        {
                            *out = left + right;
                        }
                    },
                );
                shaped_as(sum, stream)
            },
        );
        let ([input, gain], eps) = ([&sum, &self.gain].map(values::<f32>), self.eps);
        let normed = simd.rows(
            shape,
            #[inline(always)]
            |row, out| {
                let input = &input[row * width..][..width];
                let scale = inverse_rms(input, eps);
                for ((out, value), gain) in out.iter_mut().zip(input).zip(gain) {
                    *out = value * scale * gain;
                }
            },
        );
        [sum, shaped_as(normed, stream)]
    }

    fn backward_cpu(&self, simd: Simd, (like, gradient, of_residual): Backward) -> Tensor {
        let [input, gain, gradient] = [like, &self.gain, gradient].map(values::<f32>);
        let (of_residual, eps) = (of_residual.map(values::<f32>), self.eps);
        let output = simd.rows(
            rows_of(like),
            #[inline(always)]
            |row, out| {
                let first = row * out.len();
                let input = &input[first..][..out.len()];
                for ((out, gradient), gain) in out.iter_mut().zip(&gradient[first..]).zip(gain) {
                    *out = gradient * gain;
                }
                let scale = inverse_rms(input, eps);
                let along = dot(out, input) * scale * scale / input.len() as f32;
                for (out, value) in out.iter_mut().zip(input) {
                    *out = (*out - value * along) * scale;
                }
                for (out, passed) in
                    out.iter_mut().zip(of_residual.map_or(&[][..], |all| &all[first..]))
                {
                    *out += passed;
                }
            },
        );
        shaped_as(output, like)
    }

    fn forward_cuda(
        &self,
        cuda: Cuda,
        stream: &Tensor,
        addend: Option<&Tensor>,
        kind: Kind,
    ) -> [Tensor; 2] {
        let (rows, width) = rows_of(stream);
        let empty = |kind| Tensor::empty(stream.size(), (kind, stream.device()));
        let (sum, out) = (addend.map(|_| empty(Kind::Float)), empty(kind));
        cuda.launch(
            "rms_norm",
            kind,
            rows,
            &[stream, &addend, &self.gain, &width, &self.eps, &sum.as_ref(), &out],
        );
        [sum.unwrap_or_else(|| stream.shallow_clone()), out]
    }

    /// Returns the input's gradient, and if asked a copy in the dtype of the result.
    fn backward_cuda(
        &self,
        cuda: Cuda,
        (input, gradient, of_residual): Backward,
        wants_copy: bool,
    ) -> (Tensor, Option<Tensor>) {
        let (rows, width) = rows_of(input);
        let (out, copy) = (input.empty_like(), wants_copy.then(|| gradient.empty_like()));
        cuda.launch(
            "rms_norm_backward",
            gradient.kind(),
            rows,
            &[input, &self.gain, gradient, &of_residual, &width, &self.eps, &out, &copy.as_ref()],
        );
        (out, copy)
    }
}
