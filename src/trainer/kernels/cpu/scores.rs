//! The attention scores of one new token.

use super::Simd;
use super::readers::prefetch;
use super::vectors::{LANES, Vectors, each, with_vectors};

impl Simd {
    /// Fills the empty `out` with the product of `query` with each of the rows that lie end to end in `rows`.
    /// Meanwhile it prefetches as much of `later`.
    pub(in crate::kernels) fn dots(
        self,
        query: &[f32],
        [rows, later]: [&[f32]; 2],
        out: &mut Vec<f32>,
    ) {
        let (query, []) = query.as_chunks::<LANES>() else {
            let dot =
                |row: &[f32]| row.iter().zip(query).map(|(own, other)| own * other).sum::<f32>();
            return out.extend(rows.chunks_exact(query.len()).map(dot));
        };
        with_vectors!(self, |vectors| {
            let (all, later) = (rows.as_chunks::<LANES>().0, later.as_chunks::<LANES>().0);
            for (first, four) in (0..).step_by(4 * query.len()).zip(all.chunks(4 * query.len())) {
                for line in first..first + four.len() {
                    prefetch(all, line + 8 * query.len());
                    prefetch(later, line);
                }
                let rows =
                    each!(|at| &four[(at * query.len()).min(four.len() - query.len())..]
                        [..query.len()]);
                let mut sums = [vectors.splat(0.0); 4];
                for (index, query) in query.iter().enumerate() {
                    sums = each!(|at| vectors.multiply_add(
                        vectors.load(&rows[at][index]),
                        vectors.load(query),
                        sums[at]
                    ));
                }
                out.extend(vectors.totals(sums));
            }
        });
        out.truncate(rows.len() / (query.len() * LANES));
    }
}
