//! SwiGLU. It keeps only its input for the backward pass.

use tch::Tensor;

use super::cpu::lanes::sigmoid;
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// Each row of `both` holds its gates, then the values that they let through.
pub fn swiglu(both: &Tensor, kernels: Kernels) -> Tensor {
    let both = both.contiguous();
    let kept = both.detach();
    match kernels.of(Kernel::Swiglu) {
        Kernels::Cpu(simd) => with_backward(
            &[&both],
            || forward_cpu(simd, &both),
            move |gradient| vec![backward_cpu(simd, &kept, &gradient.contiguous())],
        ),
        Kernels::Cuda(cuda) => with_backward(
            &[&both],
            || forward_cuda(cuda, &both),
            move |gradient| vec![backward_cuda(cuda, &kept, &gradient.contiguous())],
        ),
        Kernels::Portable => {
            let halves = both.chunk(2, 1);
            halves[0].silu() * &halves[1]
        }
    }
}

fn forward_cpu(simd: Simd, both: &Tensor) -> Tensor {
    let ((rows, width), both) = (rows_of(both), values::<f32>(both));
    simd.rows(
        (rows, width / 2),
        #[inline(always)]
        |row, out| {
            let (gates, ups) = both[row * width..][..width].split_at(width / 2);
            for ((out, &gate), up) in out.iter_mut().zip(gates).zip(ups) {
                *out = gate * sigmoid(gate) * up;
            }
        },
    )
}

fn backward_cpu(simd: Simd, both: &Tensor, gradient: &Tensor) -> Tensor {
    let ((rows, width), [both, gradient]) = (rows_of(both), [both, gradient].map(values::<f32>));
    simd.rows(
        (rows, width),
        #[inline(always)]
        |row, out| {
            let (gates, ups) = both[row * width..][..width].split_at(width / 2);
            let (of_gates, of_ups) = out.split_at_mut(width / 2);
            let inputs = gates.iter().zip(ups).zip(&gradient[row * width / 2..]);
            for ((of_gate, of_up), ((&gate, up), gradient)) in
                of_gates.iter_mut().zip(of_ups).zip(inputs)
            {
                let open = sigmoid(gate);
                *of_gate = gradient * up * open * (1.0 + gate * (1.0 - open));
                *of_up = gradient * gate * open;
            }
        },
    )
}

fn forward_cuda(cuda: Cuda, both: &Tensor) -> Tensor {
    let (rows, width) = rows_of(both);
    let out = Tensor::empty([rows as i64, width as i64 / 2], (both.kind(), both.device()));
    cuda.launch("swiglu", both.kind(), rows, &[both, &(width / 2), &out]);
    out
}

fn backward_cuda(cuda: Cuda, both: &Tensor, gradient: &Tensor) -> Tensor {
    let ((rows, width), out) = (rows_of(both), both.empty_like());
    cuda.launch("swiglu_backward", both.kind(), rows, &[both, gradient, &(width / 2), &out]);
    out
}
