//! Causal varlen attention: `softmax(Q · Kᵀ / √head_dim) · V` within each of the sequences that lie
//! end to end, without padding, in one tensor.

use std::rc::Rc;

use nibble::params::precision::FLASH_HEAD_DIMS;
use tch::{Kind, Tensor};

use super::{Kernel, Kernels, RowSelection, cpu};
use crate::ffi::{flash_attention, values, with_backward};

/// How a token's features divide: its query heads, then its key heads, then as many value heads.
/// With fewer key heads than query heads, this is grouped-query attention.
#[derive(Clone, Copy)]
pub struct HeadLayout {
    pub queries: i64,
    pub keys: i64,
    pub size: i64,
    /// Under a sliding window, each token sees this many tokens, itself included.
    pub window: Option<i64>,
}

/// The lengths of the sequences of a varlen batch.
pub struct SeqLens {
    pub lengths: Vec<i64>,
    /// The offsets at which each sequence begins and the last one ends, as i32 on the device.
    pub cu_seqlens: Tensor,
    /// Where sequences share a prefix, attention's input has those tokens once, and this selects the
    /// whole sequences from it.
    pub expansion: Option<Rc<RowSelection>>,
}

impl HeadLayout {
    /// Returns the queries, the keys and the values, `[tokens, heads, head_dim]` each.
    pub fn split(self, qkv: &Tensor) -> [Tensor; 3] {
        let heads = qkv.view([qkv.size()[0], -1, self.size]);
        heads
            .split_with_sizes([self.queries, self.keys, self.keys], 1)
            .try_into()
            .expect("three parts")
    }

    /// Returns `[tokens, query_heads · head_dim]` for the whole sequences. With `sinks`, each head's softmax has one more
    /// logit, whose value is zero. The CPU's kernel multiplies in bf16 if `in_bf16` and the processor
    /// can. A GPU runs libtorch's varlen flash attention, if there are no sinks
    /// and the dtype and the head size allow it.
    pub fn attend(
        self,
        qkv: &Tensor,
        rows: &SeqLens,
        sinks: Option<&Tensor>,
        (kernels, in_bf16): (Kernels, bool),
    ) -> Tensor {
        let expansion = rows.expansion.clone();
        let expanded = move |qkv: &Tensor| match &expansion {
            Some(expansion) => expansion.apply(qkv, kernels),
            None => qkv.contiguous(),
        };
        let (saved, qkv) = (qkv.detach(), &expanded(qkv));
        match kernels.of(Kernel::Attention) {
            // The fused kernel gives the sinks no gradient.
            Kernels::Cpu(simd) if !sinks.is_some_and(Tensor::requires_grad) => {
                let arithmetic = (simd, simd.in_bf16().filter(|_| in_bf16));
                let lengths = rows.lengths.clone();
                let sinks = sinks.map_or(Vec::new(), |sinks| values::<f32>(sinks).to_vec());
                let saved_sinks = sinks.clone();
                with_backward(
                    &[qkv],
                    || cpu::attention::forward(arithmetic, self, (qkv, &rows.lengths, &sinks)),
                    move |gradient| {
                        let inputs = (&expanded(&saved), &lengths[..], &saved_sinks[..]);
                        vec![cpu::attention::backward(
                            arithmetic,
                            self,
                            inputs,
                            &gradient.contiguous(),
                        )]
                    },
                )
            }
            Kernels::Cuda(_)
                if sinks.is_none()
                    && qkv.kind() != Kind::Float
                    && FLASH_HEAD_DIMS.contains(&self.size) =>
            {
                let max_seqlen = rows.lengths.iter().copied().max().unwrap_or(0);
                flash_attention(&self.split(qkv), &rows.cu_seqlens, max_seqlen, self.window)
                    .flatten(1, 2)
            }
            Kernels::Cpu(_) | Kernels::Cuda(_) | Kernels::Portable => {
                self.attend_row_by_row(qkv, &rows.lengths, sinks, |_, own| own)
            }
        }
    }

    /// Reference for [`Self::attend`], one sequence at a time. `extend` gets a sequence's index with
    /// its keys and values, as `[1, heads, tokens, head_dim]`, and may put a KV cache's before them.
    pub(super) fn attend_row_by_row(
        self,
        qkv: &Tensor,
        lengths: &[i64],
        sinks: Option<&Tensor>,
        extend: impl Fn(usize, (Tensor, Tensor)) -> (Tensor, Tensor),
    ) -> Tensor {
        let [queries, keys, values] = self.split(qkv).map(|heads| {
            heads
                .split_with_sizes(lengths, 0)
                .into_iter()
                .map(|row| row.transpose(0, 1).unsqueeze(0))
        });
        let attended = queries.zip(keys.zip(values)).enumerate().map(|(row, (queries, own))| {
            let (keys, values) = extend(row, own);
            self.attend_one([&queries, &keys, &values], sinks).squeeze_dim(0).transpose(0, 1)
        });
        Tensor::cat(&Vec::from_iter(attended), 0).flatten(1, 2)
    }

    /// Attends within one sequence. The queries stand at the last of the keys' positions.
    fn attend_one(self, [queries, keys, values]: [&Tensor; 3], sinks: Option<&Tensor>) -> Tensor {
        let new = queries.size()[2];
        let all = keys.size()[2];
        let window = self.window.filter(|&window| window < all);
        let mask = (window.is_some() || sinks.is_some() || (new > 1 && new < all)).then(|| {
            let visible = Tensor::ones([new, all], (Kind::Bool, queries.device())).tril(all - new);
            visible.triu(all - new + 1 - window.unwrap_or(all))
        });
        // CUDA's memory-efficient kernel takes no grouped heads, so they are repeated. They are
        // copied even where one KV head allows a view, because with a mask that kernel misreads
        // heads of stride 0.
        let [keys, values] = [keys, values].map(|heads| match self.queries / self.keys {
            1 => heads.shallow_clone(),
            group => {
                heads.unsqueeze(2).expand([-1, -1, group, -1, -1], false).contiguous().flatten(1, 2)
            }
        });
        if let Some((sinks, mask)) = sinks.zip(mask.as_ref()) {
            return self.attend_with_sinks([queries, &keys, &values], sinks, mask);
        }
        let causal = mask.is_none() && new == all;
        Tensor::scaled_dot_product_attention(
            queries, &keys, &values, mask, 0.0, causal, None, false,
        )
    }

    /// Makes the sink one more token that every query sees. Each head gets further features, in which
    /// the queries hold their sink and only that token's key is not zero. Unlike a bias on the scores,
    /// this takes no memory for each head and pair of tokens.
    fn attend_with_sinks(
        self,
        [queries, keys, values]: [&Tensor; 3],
        sinks: &Tensor,
        mask: &Tensor,
    ) -> Tensor {
        // CUDA's memory-efficient kernel needs a head size that this divides.
        const EXTRA: i64 = 8;
        let (scale, count) = ((self.size as f64).powf(-0.5), keys.size()[2]);
        let sinks = (sinks / scale).to_kind(queries.kind()).view([1, -1, 1, 1]);
        let sinks = sinks.expand([1, -1, queries.size()[2], 1], false);
        let queries = Tensor::cat(&[queries, &sinks], 3).constant_pad_nd([0, EXTRA - 1]);
        let [keys, values] = [keys, values].map(|heads| heads.constant_pad_nd([0, EXTRA, 0, 1]));
        let _ = keys.select(2, count).select(2, self.size).fill_(1.0);
        let mask = Tensor::cat(&[mask, &mask.narrow(1, 0, 1).ones_like()], 1);
        Tensor::scaled_dot_product_attention(
            &queries,
            &keys,
            &values,
            Some(mask),
            0.0,
            false,
            scale,
            false,
        )
        .narrow(3, 0, self.size)
    }
}
