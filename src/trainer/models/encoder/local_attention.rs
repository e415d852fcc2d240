//! Bidirectional attention within a sliding window, at a cost that grows linearly with the tokens.
//!
//! The packed tokens are cut into blocks, each as long as the window reaches to one side. A block's
//! queries then need only the keys of that block and of its two neighbours.

use tch::{Kind, Tensor};

use crate::runtime::context::Context;

pub struct LocalAttention {
    tokens: i64,
    block: i64,
    /// The `[blocks, 1, block, 3 × block]` mask is 0 where a query sees a key, and otherwise minus
    /// infinity.
    mask: Tensor,
}

impl LocalAttention {
    /// A token sees those of its own row that are less than `window` places away.
    pub fn new(lengths: &[i64], window: i64, kind: Kind, context: Context) -> LocalAttention {
        let tokens: i64 = lengths.iter().sum();
        let block = (window - 1).max(1);
        let blocks = (tokens + block - 1) / block;
        // A gap of one window after each row keeps the rows apart. The filler at both ends counts
        // as rows too, so that every query sees a key.
        let after = (blocks + 1) * block - tokens;
        let mut places = Vec::new();
        for (row, length) in (0..).zip([&[block], lengths, &[after]].concat()) {
            let start = places.len() as i64 + row * window;
            places.extend(start..start + length);
        }
        let keys = context.indices(&places).unfold(0, 3 * block, block);
        let distances = keys.narrow(1, block, block).unsqueeze(2) - keys.unsqueeze(1);
        let is_hidden = distances.abs().ge(window).unsqueeze(1);
        let mask = is_hidden.to_kind(kind).masked_fill(&is_hidden, f64::NEG_INFINITY);
        LocalAttention { tokens, block, mask }
    }

    /// Computes `softmax(q kᵀ / √head_dim) v` from `[tokens, 3 × features]` to `[tokens, features]`.
    pub fn attend(&self, qkv: &Tensor, head_dim: i64) -> Tensor {
        let LocalAttention { tokens, block, .. } = *self;
        let blocks = self.mask.size()[0];
        let filled = qkv.constant_pad_nd([0, 0, block, (blocks + 1) * block - tokens]);
        let parts = filled.unflatten(1, [3, -1, head_dim]).unbind(1);
        // These are overlapping views of `[blocks, heads, length, head_dim]`, and copy nothing.
        let by_block = |part: &Tensor, length| part.unfold(0, length, block).transpose(2, 3);
        let attended = Tensor::scaled_dot_product_attention(
            &by_block(&parts[0].narrow(0, block, blocks * block), block),
            &by_block(&parts[1], 3 * block),
            &by_block(&parts[2], 3 * block),
            Some(&self.mask),
            0.0,
            false,
            None,
            false,
        );
        attended.transpose(1, 2).reshape([blocks * block, -1]).narrow(0, 0, tokens)
    }
}
