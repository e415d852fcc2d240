//! SwiGLU (Shazeer, 2020) and its relatives. The fused kernels keep only their input for the
//! backward pass.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};

use tch::{Kind, Tensor};

use super::cpu::lanes::sigmoid;
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{detached, values, with_backward};

/// The constants of `gate · sigmoid(linear · gate + cubic · gate³) · (up + shift)`, in which `gate`
/// is first clamped to at most `limit`, and `up` to within `±limit`.
#[derive(Clone, Copy)]
pub struct Gating {
    pub linear: f32,
    pub cubic: f32,
    pub limit: f32,
    pub shift: f32,
}

impl Gating {
    /// This is SwiGLU itself, `silu(gate) · up`.
    pub const SILU: Gating = Gating { linear: 1.0, cubic: 0.0, limit: f32::INFINITY, shift: 0.0 };
    /// This is GeGLU with GELU's tanh approximation, since `(1 + tanh(x)) / 2 = sigmoid(2x)`.
    pub const GELU_TANH: Gating = {
        let linear = SQRT_2 * FRAC_2_SQRT_PI;
        Gating { linear, cubic: 0.044715 * linear, ..Gating::SILU }
    };

    /// Returns the clamped gate, its sigmoid, and the clamped and shifted `up`. A NaN stays one.
    #[inline(always)]
    fn factors(self, gate: f32, up: f32) -> [f32; 3] {
        let Gating { linear, cubic, limit, shift } = self;
        let at_most = |value: f32| if value > limit { limit } else { value };
        let gate = at_most(gate);
        [gate, sigmoid(gate * (linear + cubic * gate * gate)), shift - at_most(-at_most(up))]
    }
}

/// `gate_up` is `[tokens, 2 · width]`, with each row's gates first. The result is
/// `[tokens, width]`.
pub fn swiglu(gate_up: &Tensor, gating: Gating, kernels: Kernels) -> Tensor {
    let gate_up = gate_up.contiguous();
    let saved = detached(&gate_up);
    match kernels.of(Kernel::Swiglu) {
        Kernels::Cpu(simd) => with_backward(
            &[&gate_up],
            || forward_cpu(simd, &gate_up, gating),
            move |gradient| vec![backward_cpu(simd, &saved, gating, &gradient.contiguous())],
        ),
        Kernels::Cuda(cuda) => with_backward(
            &[&gate_up],
            || forward_cuda(cuda, &gate_up, gating),
            move |gradient| vec![backward_cuda(cuda, &saved, gating, &gradient.contiguous())],
        ),
        Kernels::Portable => {
            let [linear, cubic, limit, shift] =
                [gating.linear, gating.cubic, gating.limit, gating.shift].map(f64::from);
            let halves = gate_up.chunk(2, 1);
            if [linear, cubic, limit, shift] == [1.0, 0.0, f64::INFINITY, 0.0] {
                return halves[0].silu() * &halves[1];
            }
            let gate = halves[0].to_kind(Kind::Float).clamp_max(limit);
            let up = halves[1].to_kind(Kind::Float).clamp(-limit, limit);
            let open = (&gate * (gate.square() * cubic + linear)).sigmoid();
            (gate * open * (up + shift)).to_kind(gate_up.kind())
        }
    }
}

fn forward_cpu(simd: Simd, gate_up: &Tensor, gating: Gating) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let gate_up = values::<f32>(gate_up);
    simd.rows(
        (rows, width / 2),
        #[inline(always)]
        |row, out| {
            let (gates, ups) = gate_up[row * width..][..width].split_at(width / 2);
            for ((out, &gate), &up) in out.iter_mut().zip(gates).zip(ups) {
                let [gate, open, up] = gating.factors(gate, up);
                *out = gate * open * up;
            }
        },
    )
}

fn backward_cpu(simd: Simd, gate_up: &Tensor, gating: Gating, gradient: &Tensor) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let [gate_up, gradient] = [gate_up, gradient].map(values::<f32>);
    let Gating { linear, cubic, limit, .. } = gating;
    simd.rows(
        (rows, width),
        #[inline(always)]
        |row, out| {
            let (gates, ups) = gate_up[row * width..][..width].split_at(width / 2);
            let (gate_gradients, up_gradients) = out.split_at_mut(width / 2);
            let inputs = gates.iter().zip(ups).zip(&gradient[row * width / 2..]);
            for ((gate_gradient, up_gradient), ((&given_gate, &given_up), gradient)) in
                gate_gradients.iter_mut().zip(up_gradients).zip(inputs)
            {
                let [gate, open, up] = gating.factors(given_gate, given_up);
                let steepness = linear + 3.0 * cubic * gate * gate;
                let of_gate = gradient * up * open * (1.0 + gate * (1.0 - open) * steepness);
                *gate_gradient = if given_gate > limit { 0.0 } else { of_gate };
                *up_gradient = if given_up.abs() > limit { 0.0 } else { gradient * gate * open };
            }
        },
    )
}

fn forward_cuda(cuda: Cuda, gate_up: &Tensor, gating: Gating) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let out = Tensor::empty([rows as i64, width as i64 / 2], (gate_up.kind(), gate_up.device()));
    let Gating { linear, cubic, limit, shift } = &gating;
    cuda.launch(
        "swiglu",
        gate_up.kind(),
        rows,
        &[gate_up, &(width / 2), linear, cubic, limit, shift, &out],
    );
    out
}

fn backward_cuda(cuda: Cuda, gate_up: &Tensor, gating: Gating, gradient: &Tensor) -> Tensor {
    let (rows, width) = rows_of(gate_up);
    let out = gate_up.empty_like();
    let Gating { linear, cubic, limit, shift } = &gating;
    cuda.launch(
        "swiglu_backward",
        gate_up.kind(),
        rows,
        &[gate_up, gradient, &(width / 2), linear, cubic, limit, shift, &out],
    );
    out
}
