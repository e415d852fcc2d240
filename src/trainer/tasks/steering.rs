//! What a request adds to plain sampling: penalties, a grammar, and a record of log-probabilities.

use std::collections::{HashMap, HashSet};

use llguidance::Matcher;
use nibble::protocol::Penalties;

use super::Sampling;

/// A token that the grammar forbids gets this logit, which unlike infinity stays a number in arithmetic.
const FORBIDDEN: f32 = -1e30;

#[derive(Default)]
pub struct Steering {
    pub penalties: Penalties,
    pub grammar: Option<Matcher>,
    pub top_logprobs: Option<usize>,
    /// With `top_logprobs`, this has an entry for each generated token.
    pub scores: Vec<TokenScore>,
    /// This says why the grammar could not go on. The sequence's last token is then void.
    pub failure: Option<String>,
}

/// A token's log-probability under the model itself, before any penalty, temperature or grammar.
#[derive(Clone)]
pub struct TokenScore {
    pub logprob: f32,
    /// These are the likeliest tokens in descending order, each with its log-probability.
    pub top: Vec<(u32, f32)>,
}

impl TokenScore {
    pub fn new(logits: &[f32], id: u32, top: usize) -> TokenScore {
        let most = logits.iter().copied().fold(f32::MIN, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - most).exp())).sum();
        let logprob = |id: u32| logits[id as usize] - most - total.ln() as f32;
        let mut likeliest: Vec<u32> = Vec::new();
        for (other, &logit) in (0..).zip(logits).filter(|_| top > 0) {
            if likeliest.len() < top || logit > logits[likeliest[top - 1] as usize] {
                likeliest
                    .insert(likeliest.partition_point(|&own| logits[own as usize] >= logit), other);
                likeliest.truncate(top);
            }
        }
        TokenScore {
            logprob: logprob(id),
            top: likeliest.into_iter().map(|id| (id, logprob(id))).collect(),
        }
    }
}

fn penalize(logits: &mut [f32], penalties: &Penalties, [prompt, reply]: [&[u32]; 2]) {
    if let Some(factor) = penalties.repetition {
        for &id in HashSet::<&u32>::from_iter(prompt.iter().chain(reply)) {
            let logit = &mut logits[id as usize];
            *logit = if *logit > 0.0 { *logit / factor } else { *logit * factor };
        }
    }
    let mut counts = HashMap::<u32, f32>::new();
    reply.iter().for_each(|&id| *counts.entry(id).or_default() += 1.0);
    for (id, count) in counts {
        logits[id as usize] -= penalties.presence + penalties.frequency * count;
    }
    penalties.bias.iter().for_each(|&(id, bias)| logits[id as usize] += bias);
}

impl Steering {
    /// Picks the token that follows `so_far`, which is the prompt and the reply up to here.
    pub fn pick(
        &mut self,
        sampling: Sampling,
        logits: &[f32],
        draw: f32,
        so_far: [&[u32]; 2],
    ) -> u32 {
        let id = if self.grammar.is_none() && self.penalties == Penalties::default() {
            sampling.pick(logits, draw)
        } else {
            let mut logits = logits.to_vec();
            penalize(&mut logits, &self.penalties, so_far);
            self.pick_allowed(sampling, logits, draw).unwrap_or_else(|error| {
                self.failure = Some(error.to_string());
                0
            })
        };
        self.scores.extend(self.top_logprobs.map(|top| TokenScore::new(logits, id, top)));
        id
    }

    fn pick_allowed(
        &mut self,
        sampling: Sampling,
        mut logits: Vec<f32>,
        draw: f32,
    ) -> anyhow::Result<u32> {
        let Some(grammar) = &mut self.grammar else { return Ok(sampling.pick(&logits, draw)) };
        let allowed = grammar.compute_mask_or_eos()?;
        allowed.iter_unset_entries(|id| {
            logits.get_mut(id).into_iter().for_each(|own| *own = FORBIDDEN)
        });
        // Rounding can carry a draw past the last token that has any weight.
        let drawn = Some(sampling.pick(&logits, draw)).filter(|&id| allowed.is_allowed(id));
        let id = drawn.unwrap_or_else(|| Sampling::GREEDY.pick(&logits, draw));
        if !grammar.is_stopped() {
            grammar.consume_token(id)?;
        }
        Ok(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn penalties_follow_openais_and_transformers_formulas() {
        let penalties = Penalties {
            frequency: 0.5,
            presence: 0.25,
            repetition: Some(2.0),
            bias: vec![(3, 1.5)],
        };
        let mut logits = [4.0, -1.0, 2.0, 1.0];
        penalize(&mut logits, &penalties, [&[1], &[0, 0, 2]]);
        assert_eq!(logits, [2.0 - 1.25, -2.0, 1.0 - 0.75, 2.5]);
    }

    #[test]
    fn a_score_has_the_log_softmax_of_its_token_and_of_the_likeliest() {
        let logits = [0.1_f32, 0.4, 0.2, 0.3].map(|share| share.ln() + 7.0);
        let TokenScore { logprob, top } = TokenScore::new(&logits, 0, 2);
        assert_eq!([top[0].0, top[1].0], [1, 3]);
        assert!((logprob.exp() - 0.1).abs() < 1e-6 && (top[1].1.exp() - 0.3).abs() < 1e-6);
    }
}
