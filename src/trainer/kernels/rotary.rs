//! Rotary position embedding, in transformers' layout: feature `i` turns with feature `i + half`.

use tch::{Kind, Tensor};

use super::{Cuda, HeadLayout, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// The turn of each pair at each token's position, `[tokens, half]`.
pub struct Rotation {
    cos: Tensor,
    sin: Tensor,
}

impl Rotation {
    pub fn by(angles: &Tensor) -> Rotation {
        Rotation { cos: angles.cos(), sin: angles.sin() }
    }

    /// Turns the queries and the keys, and leaves the values as they are.
    pub fn apply(&self, packed: &Tensor, heads: HeadLayout, kernels: Kernels) -> Tensor {
        let turned = ((heads.queries + heads.keys) * heads.size) as usize;
        let kept = Rotation { cos: self.cos.shallow_clone(), sin: self.sin.shallow_clone() };
        match kernels.of(Kernel::Rotary) {
            Kernels::Cpu(simd) => with_backward(
                &[packed],
                || self.turn_cpu(simd, &packed.contiguous(), turned, 1.0),
                move |gradient| vec![kept.turn_cpu(simd, &gradient.contiguous(), turned, -1.0)],
            ),
            Kernels::Cuda(cuda) => with_backward(
                &[packed],
                || self.turn_cuda(cuda, &packed.contiguous(), turned, 1.0),
                move |gradient| vec![kept.turn_cuda(cuda, &gradient.contiguous(), turned, -1.0)],
            ),
            Kernels::Portable => {
                let [queries, keys, values] = heads.split(packed);
                let [queries, keys] = [queries, keys].map(|heads| self.turn_portable(&heads));
                Tensor::cat(&[queries, keys, values], 1).flatten(1, 2)
            }
        }
    }

    fn turn_portable(&self, heads: &Tensor) -> Tensor {
        let (halves, cos, sin) =
            (heads.to_kind(Kind::Float).chunk(2, 2), self.cos.unsqueeze(1), self.sin.unsqueeze(1));
        let turned = [&halves[0] * &cos - &halves[1] * &sin, &halves[1] * cos + &halves[0] * sin];
        Tensor::cat(&turned, 2).to_kind(heads.kind())
    }

    /// Of each row's first `turned` features. A `direction` of −1 turns back.
    fn turn_cpu(&self, simd: Simd, packed: &Tensor, turned: usize, direction: f32) -> Tensor {
        let ((rows, width), half) = (rows_of(packed), rows_of(&self.cos).1);
        let [packed, cos, sin] = [packed, &self.cos, &self.sin].map(values::<f32>);
        simd.rows(
            (rows, width),
            #[inline(always)]
            |row, out| {
                out.copy_from_slice(&packed[row * width..][..width]);
                for head in out[..turned].chunks_exact_mut(2 * half) {
                    let (firsts, seconds) = head.split_at_mut(half);
                    let turns = cos[row * half..].iter().zip(&sin[row * half..]);
                    for ((first, second), (cos, sin)) in firsts.iter_mut().zip(seconds).zip(turns) {
                        let sin = sin * direction;
                        (*first, *second) =
                            (*first * cos - *second * sin, *second * cos + *first * sin);
                    }
                }
            },
        )
    }

    fn turn_cuda(&self, cuda: Cuda, packed: &Tensor, turned: usize, direction: f32) -> Tensor {
        let ((rows, width), half, out) =
            (rows_of(packed), rows_of(&self.cos).1, packed.empty_like());
        let Rotation { cos, sin } = self;
        cuda.launch(
            "rotate",
            packed.kind(),
            rows,
            &[packed, cos, sin, &width, &turned, &half, &direction, &out],
        );
        out
    }
}
