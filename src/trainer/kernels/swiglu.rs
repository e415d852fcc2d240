//! SwiGLU, `silu(gate) · up` (Shazeer, 2020). The fused kernels keep only their input for the
//! backward pass.

use tch::Tensor;

use super::cpu::lanes::sigmoid;
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// `gate_up` is `[tokens, 2 · width]`, with each row's gates first. The result is
/// `[tokens, width]`.
pub fn swiglu(gate_up: &Tensor, kernels: Kernels) -> Tensor {
    let gate_up = gate_up.contiguous();
    let saved = gate_up.detach();
    match kernels.of(Kernel::Swiglu) {
        Kernels::Cpu(simd) => with_backward(
            &[&gate_up],
            || forward_cpu(simd, &gate_up),
            move |gradient| vec![backward_cpu(simd, &saved, &gradient.contiguous())],
        ),
        Kernels::Cuda(cuda) => with_backward(
            &[&gate_up],
            || forward_cuda(cuda, &gate_up),
            move |gradient| vec![backward_cuda(cuda, &saved, &gradient.contiguous())],
        ),
        Kernels::Portable => {
            let halves = gate_up.chunk(2, 1);
            halves[0].silu() * &halves[1]
        }
    }
}

fn forward_cpu(simd: Simd, gate_up: &Tensor) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let gate_up = values::<f32>(gate_up);
    simd.rows(
        (rows, width / 2),
        #[inline(always)]
        |row, out| {
            let (gates, ups) = gate_up[row * width..][..width].split_at(width / 2);
            for ((out, &gate), up) in out.iter_mut().zip(gates).zip(ups) {
                *out = gate * sigmoid(gate) * up;
            }
        },
    )
}

fn backward_cpu(simd: Simd, gate_up: &Tensor, gradient: &Tensor) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let [gate_up, gradient] = [gate_up, gradient].map(values::<f32>);
    simd.rows(
        (rows, width),
        #[inline(always)]
        |row, out| {
            let (gates, ups) = gate_up[row * width..][..width].split_at(width / 2);
            let (gate_gradients, up_gradients) = out.split_at_mut(width / 2);
            let inputs = gates.iter().zip(ups).zip(&gradient[row * width / 2..]);
            for ((gate_gradient, up_gradient), ((&gate, up), gradient)) in
                gate_gradients.iter_mut().zip(up_gradients).zip(inputs)
            {
                let sigmoid_gate = sigmoid(gate);
                *gate_gradient = gradient * up * sigmoid_gate * (1.0 + gate * (1.0 - sigmoid_gate));
                *up_gradient = gradient * gate * sigmoid_gate;
            }
        },
    )
}

fn forward_cuda(cuda: Cuda, gate_up: &Tensor) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let out = Tensor::empty([rows as i64, width as i64 / 2], (gate_up.kind(), gate_up.device()));
    cuda.launch("swiglu", gate_up.kind(), rows, &[gate_up, &(width / 2), &out]);
    out
}

fn backward_cuda(cuda: Cuda, gate_up: &Tensor, gradient: &Tensor) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let out = gate_up.empty_like();
    cuda.launch("swiglu_backward", gate_up.kind(), rows, &[gate_up, gradient, &(width / 2), &out]);
    out
}
