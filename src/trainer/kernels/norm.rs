//! RMSNorm over the last axis, `x · gain / √(mean(x²) + eps)`. It must match PyTorch's `rms_norm`.
//! The fused kernels keep only their input for the backward pass.

use tch::{Kind, Tensor};

use super::cpu::lanes::dot;
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// `input` and `gain` are f32, and the result is of `kind`. A gain that trains takes the reference
/// implementation, since the fused kernels give it no gradient.
pub fn rms_norm(input: &Tensor, gain: &Tensor, eps: f64, kind: Kind, kernels: Kernels) -> Tensor {
    assert!(
        input.kind() == Kind::Float
            && gain.kind() == Kind::Float
            && gain.numel() == rows_of(input).1
    );
    let input = input.contiguous();
    let norm = Norm { input: input.detach(), gain: gain.detach(), eps: eps as f32 };
    match kernels.of(Kernel::Norm) {
        Kernels::Cpu(simd) if !gain.requires_grad() => {
            let output = norm.forward_cpu(simd);
            with_backward(
                &[&input],
                || output,
                move |gradient| vec![norm.backward_cpu(simd, &gradient.contiguous())],
            )
        }
        Kernels::Cuda(cuda) if !gain.requires_grad() => {
            let output = norm.forward_cuda(cuda, kind);
            with_backward(
                &[&input],
                || output,
                move |gradient| vec![norm.backward_cuda(cuda, &gradient.contiguous())],
            )
        }
        Kernels::Cpu(_) | Kernels::Cuda(_) | Kernels::Portable => {
            input.rms_norm(gain.size(), Some(gain), eps).to_kind(kind)
        }
    }
}

struct Norm {
    input: Tensor,
    gain: Tensor,
    eps: f32,
}

#[inline(always)]
fn inverse_rms(row: &[f32], eps: f32) -> f32 {
    1.0 / (dot(row, row) / row.len() as f32 + eps).sqrt()
}

impl Norm {
    fn forward_cpu(&self, simd: Simd) -> Tensor {
        let input = values::<f32>(&self.input);
        let gain = values::<f32>(&self.gain);
        let eps = self.eps;
        let output = simd.rows(
            rows_of(&self.input),
            #[inline(always)]
            |row, out| {
                let input = &input[row * out.len()..][..out.len()];
                let scale = inverse_rms(input, eps);
                for ((out, value), gain) in out.iter_mut().zip(input).zip(gain) {
                    *out = value * scale * gain;
                }
            },
        );
        output.view_as(&self.input)
    }

    fn backward_cpu(&self, simd: Simd, gradient: &Tensor) -> Tensor {
        let [input, gain, gradient] = [&self.input, &self.gain, gradient].map(values::<f32>);
        let eps = self.eps;
        let output = simd.rows(
            rows_of(&self.input),
            #[inline(always)]
            |row, out| {
                let input = &input[row * out.len()..][..out.len()];
                for ((out, gradient), gain) in
                    out.iter_mut().zip(&gradient[row * input.len()..]).zip(gain)
                {
                    *out = gradient * gain;
                }
                let scale = inverse_rms(input, eps);
                let along = dot(out, input) * scale * scale / input.len() as f32;
                for (out, value) in out.iter_mut().zip(input) {
                    *out = (*out - value * along) * scale;
                }
            },
        );
        output.view_as(&self.input)
    }

    fn forward_cuda(&self, cuda: Cuda, kind: Kind) -> Tensor {
        let (rows, width) = rows_of(&self.input);
        let out = Tensor::empty(self.input.size(), (kind, self.input.device()));
        cuda.launch("rms_norm", kind, rows, &[&self.input, &self.gain, &width, &self.eps, &out]);
        out
    }

    fn backward_cuda(&self, cuda: Cuda, gradient: &Tensor) -> Tensor {
        let (rows, width) = rows_of(&self.input);
        let out = self.input.empty_like();
        let Norm { input, gain, eps } = self;
        cuda.launch(
            "rms_norm_backward",
            gradient.kind(),
            rows,
            &[input, gain, gradient, &width, eps, &out],
        );
        out
    }
}
