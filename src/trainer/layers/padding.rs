//! Pads packed rows to one length for bidirectional attention. Nothing else is padded.

use tch::{Kind, Tensor};

use crate::runtime::context::Context;

pub struct Padding {
    pub rows: i64,
    pub longest: i64,
    /// The `[rows, 1, 1, longest]` mask is 0 at a token, and minus infinity after its row's end.
    pub mask: Tensor,
    /// The index of the packed token at each padded position.
    tokens: Tensor,
    /// The padded position of each packed token.
    places: Tensor,
}

impl Padding {
    pub fn new(lengths: &[i64], context: Context) -> Padding {
        let rows = lengths.len() as i64;
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let mut tokens = Vec::new();
        let mut places = Vec::new();
        let mut is_padding = Vec::new();
        for (row, &length) in (0..).zip(lengths) {
            let start = places.len() as i64;
            tokens.extend((0..longest).map(|at| start + at.min(length - 1)));
            is_padding.extend((0..longest).map(|at| i64::from(at >= length)));
            places.extend((0..length).map(|at| row * longest + at));
        }
        let is_padding = context.indices(&is_padding).view([rows, 1, 1, longest]);
        let mask =
            is_padding.to_kind(Kind::Float).masked_fill(&is_padding.eq(1), f64::NEG_INFINITY);
        Padding {
            rows,
            longest,
            mask,
            tokens: context.indices(&tokens),
            places: context.indices(&places),
        }
    }

    /// Pads `[tokens, features]` to `[rows, longest, features]`.
    pub fn pad(&self, packed: &Tensor) -> Tensor {
        packed.index_select(0, &self.tokens).view([self.rows, self.longest, -1])
    }

    /// Splits `[tokens, N × heads × size]` into N tensors of `[rows, heads, longest, size]`.
    pub fn heads<const N: usize>(&self, packed: &Tensor, size: i64) -> [Tensor; N] {
        let all = self.pad(packed).view([self.rows, self.longest, -1, size]).transpose(1, 2);
        all.chunk(N as i64, 1).try_into().expect("they divide evenly")
    }

    /// Computes `softmax(q kᵀ × scale + bias) v` for these rows' queries and any keys, and returns
    /// it packed as `[tokens, features]`. `scale` defaults to `1 / √size`.
    pub fn attend(
        &self,
        [queries, keys, values]: [&Tensor; 3],
        bias: &Tensor,
        scale: Option<f64>,
    ) -> Tensor {
        let bias = Some(bias.to_kind(queries.kind()));
        let attended = Tensor::scaled_dot_product_attention(
            queries, keys, values, bias, 0.0, false, scale, false,
        );
        attended
            .transpose(1, 2)
            .reshape([self.rows * self.longest, -1])
            .index_select(0, &self.places)
    }
}
