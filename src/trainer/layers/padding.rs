//! Rows that lie end to end, lined up side by side for an attention that sees whole rows. Nothing else is padded.

use tch::{Kind, Tensor};

use crate::runtime::context::Context;

pub struct Padding {
    pub rows: i64,
    pub longest: i64,
    /// `[rows, 1, 1, longest]`: 0 at a token, and minus infinity after its row's end.
    pub mask: Tensor,
    /// The token at each place, and the place of each token.
    tokens: Tensor,
    places: Tensor,
}

impl Padding {
    pub fn new(lengths: &[i64], context: Context) -> Padding {
        let (rows, longest) = (lengths.len() as i64, lengths.iter().copied().max().unwrap_or(0));
        let (mut tokens, mut places, mut is_after) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &length) in (0..).zip(lengths) {
            let start = places.len() as i64;
            tokens.extend((0..longest).map(|at| start + at.min(length - 1)));
            is_after.extend((0..longest).map(|at| i64::from(at >= length)));
            places.extend((0..length).map(|at| row * longest + at));
        }
        let is_after = context.indices(&is_after).view([rows, 1, 1, longest]);
        let mask = is_after.to_kind(Kind::Float).masked_fill(&is_after.eq(1), f64::NEG_INFINITY);
        Padding {
            rows,
            longest,
            mask,
            tokens: context.indices(&tokens),
            places: context.indices(&places),
        }
    }

    /// `[tokens, features]` to `[rows, longest, features]`.
    pub fn line_up(&self, packed: &Tensor) -> Tensor {
        packed.index_select(0, &self.tokens).view([self.rows, self.longest, -1])
    }

    /// `[tokens, N × heads × size]` to N of `[rows, heads, longest, size]`.
    pub fn heads<const N: usize>(&self, packed: &Tensor, size: i64) -> [Tensor; N] {
        let all = self.line_up(packed).view([self.rows, self.longest, -1, size]).transpose(1, 2);
        all.chunk(N as i64, 1).try_into().expect("they divide evenly")
    }

    /// These rows' queries against any keys, with `bias` added to the scores. The result is `[tokens, features]`.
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
