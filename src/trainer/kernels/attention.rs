//! Causal attention over rows that lie end to end, kept inside each row.

use nibble::params::precision::FLASH_HEAD_DIMS;
use tch::{Kind, Tensor};

use super::{Kernel, Kernels, cpu};
use crate::ffi::{flash_attention, with_backward};

/// How a token's features divide: its query heads, then its key heads, then as many value heads.
#[derive(Clone, Copy)]
pub struct HeadLayout {
    pub queries: i64,
    pub keys: i64,
    pub size: i64,
    /// How many tokens each one sees, itself included.
    pub window: Option<i64>,
}

pub struct RowLengths {
    pub each: Vec<i64>,
    /// Where each row begins and the last ends, as i32 on the device.
    pub bounds: Tensor,
}

impl HeadLayout {
    /// The queries, the keys and the values, `[tokens, heads, size]` each.
    pub fn split(self, packed: &Tensor) -> [Tensor; 3] {
        let heads = packed.view([packed.size()[0], -1, self.size]);
        heads
            .split_with_sizes([self.queries, self.keys, self.keys], 1)
            .try_into()
            .expect("three parts")
    }

    pub fn attend(self, packed: &Tensor, rows: &RowLengths, kernels: Kernels) -> Tensor {
        match kernels.of(Kernel::Attention) {
            Kernels::Cpu(simd) => {
                let packed = packed.contiguous();
                let (kept, lengths) = (packed.detach(), rows.each.clone());
                with_backward(
                    &[&packed],
                    || cpu::attention::forward(simd, self, &packed, &rows.each),
                    move |gradient| {
                        vec![cpu::attention::backward(
                            simd,
                            self,
                            &kept,
                            &lengths,
                            &gradient.contiguous(),
                        )]
                    },
                )
            }
            Kernels::Cuda(_)
                if packed.kind() != Kind::Float && FLASH_HEAD_DIMS.contains(&self.size) =>
            {
                let longest = rows.each.iter().copied().max().unwrap_or(0);
                flash_attention(&self.split(packed), &rows.bounds, longest, self.window)
                    .flatten(1, 2)
            }
            _ => self.attend_row_by_row(packed, &rows.each, |keys, values| (keys, values)),
        }
    }

    /// The portable twin. `extend` may put earlier keys and values before each row's, as `[1, heads, tokens, size]`.
    pub fn attend_row_by_row(
        self,
        packed: &Tensor,
        lengths: &[i64],
        mut extend: impl FnMut(Tensor, Tensor) -> (Tensor, Tensor),
    ) -> Tensor {
        let [queries, keys, values] = self.split(packed).map(|heads| {
            heads
                .split_with_sizes(lengths, 0)
                .into_iter()
                .map(|row| row.transpose(0, 1).unsqueeze(0))
        });
        let attended = queries.zip(keys.zip(values)).map(|(queries, (keys, values))| {
            let (keys, values) = extend(keys, values);
            self.attend_one(&queries, &keys, &values).squeeze_dim(0).transpose(0, 1)
        });
        Tensor::cat(&Vec::from_iter(attended), 0).flatten(1, 2)
    }

    /// The queries are the last of the keys' positions.
    fn attend_one(self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Tensor {
        let (new, all) = (queries.size()[2], keys.size()[2]);
        let window = self.window.filter(|&window| window < all);
        let mask = (window.is_some() || (new > 1 && new < all)).then(|| {
            let visible = Tensor::ones([new, all], (Kind::Bool, queries.device())).tril(all - new);
            visible.triu(all - new + 1 - window.unwrap_or(all))
        });
        // CUDA's memory-efficient kernel takes no grouped heads, so they are repeated. They are copied even where one
        // KV head allows a view, because with a mask that kernel misreads heads of stride 0 (pytorch#191937).
        let [keys, values] = [keys, values].map(|heads| match self.queries / self.keys {
            1 => heads.shallow_clone(),
            group => {
                heads.unsqueeze(2).expand([-1, -1, group, -1, -1], false).contiguous().flatten(1, 2)
            }
        });
        let causal = mask.is_none() && new == all;
        Tensor::scaled_dot_product_attention(
            queries, &keys, &values, mask, 0.0, causal, None, false,
        )
    }
}
