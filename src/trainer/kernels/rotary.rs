//! Rotary position embedding (RoPE). It must match transformers' `apply_rotary_pos_emb`.
//!
//! With `half = head_dim / 2`, the features `x = head[i]` and `y = head[i + half]` become
//! `x · cos − y · sin` and `y · cos + x · sin`.

use tch::{Kind, Tensor};

use super::{Cuda, HeadLayout, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// The cosine and sine of each pair's angle at each token's position, `[tokens, half]`.
pub struct Rotation {
    cos: Tensor,
    sin: Tensor,
}

impl Rotation {
    pub fn by(angles: &Tensor) -> Rotation {
        Rotation { cos: angles.cos(), sin: angles.sin() }
    }

    /// Rotates the queries and the keys of `qkv`, `[tokens, features]`, and leaves the values as
    /// they are.
    pub fn apply(&self, qkv: &Tensor, heads: HeadLayout, kernels: Kernels) -> Tensor {
        let rotated = ((heads.queries + heads.keys) * heads.size) as usize;
        let saved = Rotation { cos: self.cos.shallow_clone(), sin: self.sin.shallow_clone() };
        match kernels.of(Kernel::Rotary) {
            Kernels::Cpu(simd) => with_backward(
                &[qkv],
                || self.rotate_cpu(simd, &qkv.contiguous(), rotated, 1.0),
                move |gradient| vec![saved.rotate_cpu(simd, &gradient.contiguous(), rotated, -1.0)],
            ),
            Kernels::Cuda(cuda) => with_backward(
                &[qkv],
                || self.rotate_cuda(cuda, &qkv.contiguous(), rotated, 1.0),
                move |gradient| {
                    vec![saved.rotate_cuda(cuda, &gradient.contiguous(), rotated, -1.0)]
                },
            ),
            Kernels::Portable => {
                let [queries, keys, values] = heads.split(qkv);
                let [queries, keys] = [queries, keys].map(|heads| self.rotate_portable(&heads));
                Tensor::cat(&[queries, keys, values], 1).flatten(1, 2)
            }
        }
    }

    /// Reference for the fused kernels, in plain tensor operations. `heads` is
    /// `[tokens, heads, head_dim]`.
    fn rotate_portable(&self, heads: &Tensor) -> Tensor {
        let halves = heads.to_kind(Kind::Float).chunk(2, 2);
        let cos = self.cos.unsqueeze(1);
        let sin = self.sin.unsqueeze(1);
        let rotated = [&halves[0] * &cos - &halves[1] * &sin, &halves[1] * cos + &halves[0] * sin];
        Tensor::cat(&rotated, 2).to_kind(heads.kind())
    }

    /// Rotates each row's first `rotated` features. A `direction` of −1 rotates back, which is the
    /// backward pass.
    fn rotate_cpu(&self, simd: Simd, qkv: &Tensor, rotated: usize, direction: f32) -> Tensor {
        let (rows, width) = rows_of(qkv);
        let half = rows_of(&self.cos).1;
        let [qkv, cos, sin] = [qkv, &self.cos, &self.sin].map(values::<f32>);
        simd.rows(
            (rows, width),
            #[inline(always)]
            |row, out| {
                out.copy_from_slice(&qkv[row * width..][..width]);
                for head in out[..rotated].chunks_exact_mut(2 * half) {
                    let (firsts, seconds) = head.split_at_mut(half);
                    let angles = cos[row * half..].iter().zip(&sin[row * half..]);
                    for ((first, second), (cos, sin)) in firsts.iter_mut().zip(seconds).zip(angles)
                    {
                        let sin = sin * direction;
                        (*first, *second) =
                            (*first * cos - *second * sin, *second * cos + *first * sin);
                    }
                }
            },
        )
    }

    fn rotate_cuda(&self, cuda: Cuda, qkv: &Tensor, rotated: usize, direction: f32) -> Tensor {
        let (rows, width) = rows_of(qkv);
        let half = rows_of(&self.cos).1;
        let out = qkv.empty_like();
        let Rotation { cos, sin } = self;
        cuda.launch(
            "rotate",
            qkv.kind(),
            rows,
            &[qkv, cos, sin, &width, &rotated, &half, &direction, &out],
        );
        out
    }
}
