//! Rotary position embedding (RoPE). It must match transformers' `apply_rotary_pos_emb`.
//!
//! Each pair of features `x` and `y` becomes `x · cos − y · sin` and `y · cos + x · sin`. With `half`
//! pairs, the pair `i` is `head[i]` and `head[i + half]`, or, interleaved, `head[2i]` and
//! `head[2i + 1]`. Any further features of a head stay as they are.

use tch::{Kind, Tensor};

use super::{Cuda, HeadLayout, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// The cosine and sine of each pair's angle at each token's position, `[tokens, half]`.
pub struct Rotation {
    cos: Tensor,
    sin: Tensor,
    is_interleaved: bool,
}

impl Rotation {
    /// Makes a rotation that also multiplies what it rotates by `gain`.
    pub fn by(angles: &Tensor, gain: f64, is_interleaved: bool) -> Rotation {
        let [cos, sin] =
            [angles.cos(), angles.sin()].map(|part| if gain == 1.0 { part } else { part * gain });
        Rotation { cos, sin, is_interleaved }
    }

    /// Rotates the queries and the keys of `qkv`, `[tokens, features]`, and leaves the values as
    /// they are.
    pub fn apply(&self, qkv: &Tensor, heads: HeadLayout, kernels: Kernels) -> Tensor {
        let saved =
            Rotation { cos: self.cos.shallow_clone(), sin: self.sin.shallow_clone(), ..*self };
        match kernels.of(Kernel::Rotary) {
            Kernels::Cpu(simd) => with_backward(
                &[qkv],
                || self.rotate_cpu(simd, &qkv.contiguous(), heads, 1.0),
                move |gradient| vec![saved.rotate_cpu(simd, &gradient.contiguous(), heads, -1.0)],
            ),
            Kernels::Cuda(cuda) => with_backward(
                &[qkv],
                || self.rotate_cuda(cuda, &qkv.contiguous(), heads, 1.0),
                move |gradient| vec![saved.rotate_cuda(cuda, &gradient.contiguous(), heads, -1.0)],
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
        let (half, size) = (self.cos.size()[1], heads.size()[2]);
        let parts = heads.to_kind(Kind::Float).split_with_sizes([2 * half, size - 2 * half], 2);
        let (shape, axis) = if self.is_interleaved { ([half, 2], 3) } else { ([2, half], 2) };
        let pair = parts[0].unflatten(2, shape).unbind(axis);
        let cos = self.cos.unsqueeze(1);
        let sin = self.sin.unsqueeze(1);
        let rotated = [&pair[0] * &cos - &pair[1] * &sin, &pair[1] * cos + &pair[0] * sin];
        Tensor::cat(&[&Tensor::stack(&rotated, axis).flatten(2, 3), &parts[1]], 2)
            .to_kind(heads.kind())
    }

    /// Rotates each row's queries and keys. A `direction` of −1 rotates back, which is the
    /// backward pass.
    fn rotate_cpu(&self, simd: Simd, qkv: &Tensor, heads: HeadLayout, direction: f32) -> Tensor {
        let (rows, width) = rows_of(qkv);
        let (half, size) = (rows_of(&self.cos).1, heads.size as usize);
        let rotated = (heads.queries + heads.keys) as usize * size;
        let [qkv, cos, sin] = [qkv, &self.cos, &self.sin].map(values::<f32>);
        let is_interleaved = self.is_interleaved;
        simd.rows(
            (rows, width),
            #[inline(always)]
            |row, out| {
                out.copy_from_slice(&qkv[row * width..][..width]);
                let rotate = |first: &mut f32, second: &mut f32, (cos, sin): (&f32, &f32)| {
                    let sin = sin * direction;
                    (*first, *second) =
                        (*first * cos - *second * sin, *second * cos + *first * sin);
                };
                for head in out[..rotated].chunks_exact_mut(size) {
                    let angles = cos[row * half..][..half].iter().zip(&sin[row * half..]);
                    if is_interleaved {
                        for ([first, second], angle) in
                            head.as_chunks_mut().0.iter_mut().zip(angles)
                        {
                            rotate(first, second, angle);
                        }
                    } else {
                        let (firsts, seconds) = head.split_at_mut(half);
                        for ((first, second), angle) in firsts.iter_mut().zip(seconds).zip(angles) {
                            rotate(first, second, angle);
                        }
                    }
                }
            },
        )
    }

    /// Returns the cosines and sines, the number of pairs, and how far apart a pair's features are.
    pub(super) fn on_cuda(&self) -> ([&Tensor; 2], [usize; 2]) {
        let half = rows_of(&self.cos).1;
        ([&self.cos, &self.sin], [half, if self.is_interleaved { 1 } else { half }])
    }

    fn rotate_cuda(&self, cuda: Cuda, qkv: &Tensor, heads: HeadLayout, direction: f32) -> Tensor {
        let (rows, width) = rows_of(qkv);
        let (([cos, sin], [half, gap]), size) = (self.on_cuda(), heads.size as usize);
        let rotated = (heads.queries + heads.keys) as usize * size;
        let out = qkv.empty_like();
        cuda.launch(
            "rotate",
            qkv.kind(),
            rows,
            &[qkv, cos, sin, &width, &rotated, &size, &half, &gap, &direction, &out],
        );
        out
    }
}
