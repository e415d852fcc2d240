//! Draws a token from its logits, with a temperature and top-k and top-p filters.

use crate::kernels::Simd;
use crate::kernels::cpu::lanes;

#[derive(Clone, Copy)]
pub struct Sampling {
    /// A temperature of 0 decodes greedily.
    pub temperature: f64,
    pub top_k: usize,
    pub top_p: f64,
}

/// Lists the tokens with their weights, heaviest first. Most draws end among the first few, so it sorts
/// only one band of weights at a time.
fn descending(weights: &[f32]) -> impl Iterator<Item = (u32, f64)> {
    let bounds = [f32::INFINITY, 1e-2, 1e-4, 1e-6, f32::MIN_POSITIVE];
    (1..bounds.len()).flat_map(move |band| {
        let is_in_band =
            |(_, weight): &(u32, f32)| (bounds[band]..bounds[band - 1]).contains(weight);
        let mut tokens = Vec::from_iter((0..).zip(weights.iter().copied()).filter(is_in_band));
        tokens.sort_by(|(_, left), (_, right)| right.total_cmp(left));
        tokens.into_iter().map(|(id, weight)| (id, f64::from(weight)))
    })
}

impl Sampling {
    pub const GREEDY: Sampling = Sampling { temperature: 0.0, top_k: usize::MAX, top_p: 1.0 };

    /// Returns the token at which the cumulative probability, in descending order, passes `draw`, which
    /// is in [0, 1).
    pub fn pick(self, logits: &[f32], draw: f32) -> u32 {
        let most = lanes::max(logits);
        let likeliest = || logits.iter().position(|&logit| logit == most).unwrap_or(0) as u32;
        if self.temperature == 0.0 {
            return likeliest();
        }
        let sharpness = 1.0 / self.temperature.max(1e-6) as f32;
        let mut weights = logits.to_vec();
        match Simd::available().last() {
            Some(simd) => simd.exponentiate(&mut weights, most, sharpness),
            None => weights.iter_mut().for_each(|own| *own = ((*own - most) * sharpness).exp()),
        }
        let candidates = || descending(&weights).take(self.top_k);
        // This returns the first token at which the cumulative weight reaches `wanted`, and that weight.
        let reach = |wanted: f64| {
            let mut last = None;
            for (id, weight) in candidates() {
                if last.insert((id, last.map_or(0.0, |(_, sum)| sum) + weight)).1 >= wanted {
                    break;
                }
            }
            last
        };
        let mut total: f64 = match self.top_k < weights.len() {
            true => candidates().map(|(_, weight)| weight).sum(),
            false => lanes::sum(&weights).into(),
        };
        if self.top_p < 1.0 {
            total = reach(self.top_p * total).map_or(total, |(_, sum)| sum);
        }
        // Logits that are not numbers leave no candidate.
        reach(f64::from(draw) * total).map_or_else(likeliest, |(id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_p_and_top_k_keep_the_fewest_tokens_that_reach_them() {
        let logits = [0.2_f32, 0.5, 0.3].map(f32::ln);
        let picked = |(top_k, top_p)| {
            [0.0, 0.6, 0.99]
                .map(|draw| Sampling { temperature: 1.0, top_k, top_p }.pick(&logits, draw))
        };
        let picks = [(9, 1.0), (9, 0.7), (9, 0.1), (2, 1.0), (2, 0.6)].map(picked);
        assert_eq!(picks, [[1, 2, 0], [1, 1, 2], [1, 1, 1], [1, 1, 2], [1, 1, 1]]);
    }

    #[test]
    fn a_draw_reaches_the_unlikely_tokens_in_their_order() {
        let logits = [1e-5_f32, 1.0, 1e-3, 1e-7].map(f32::ln);
        let sampling = Sampling { temperature: 1.0, ..Sampling::GREEDY };
        assert_eq!([0.9, 0.9999, 0.999_995].map(|draw| sampling.pick(&logits, draw)), [1, 2, 0]);
        assert_eq!(Sampling::GREEDY.pick(&logits, 0.999_995), 1);
        assert_eq!(sampling.pick(&[f32::NAN; 3], 0.5), 0);
    }
}
