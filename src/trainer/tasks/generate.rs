//! Autoregressive generation with a KV cache, and top-k and top-p sampling.

use anyhow::Result;
use nibble::protocol::Phase;
use nibble::util::random;
use rand::RngExt;
use tch::{Kind, Tensor};

use crate::layers::Pass;
use crate::models::{Decoder, ImageInput, KvCache};
use crate::runtime::reporter::Reporter;

/// A training run draws its samples with these settings.
const RUN_SAMPLING: Sampling = Sampling { temperature: 0.7, top_k: 40, top_p: 1.0 };

#[derive(Clone, Copy)]
pub struct Sampling {
    pub temperature: f64,
    pub top_k: i64,
    pub top_p: f64,
}

/// One prompt, continued in one way or in several at once.
pub struct Continuation {
    kv_cache: KvCache,
    pass: Pass,
    rows: usize,
    /// The tokens that are not yet in the KV cache: the prompt, and then each row's newest token.
    pending_ids: Vec<i64>,
    /// The prompt's images, until the prefill has read them.
    images: Vec<ImageInput>,
    is_prefilled: bool,
}

impl Continuation {
    pub fn new(
        decoder: &Decoder,
        prompt: &[u32],
        images: Vec<ImageInput>,
        rows: usize,
        pass: Pass,
    ) -> Continuation {
        let pending_ids = prompt.iter().copied().map(i64::from).collect();
        Continuation {
            kv_cache: KvCache::for_one_row(decoder),
            pass,
            rows,
            pending_ids,
            images,
            is_prefilled: false,
        }
    }

    /// Returns each row's next token. The first call prefills the KV cache with the prompt, and
    /// each later one decodes a token. A row's draw is in [0, 1), and 0 is greedy.
    pub fn next(
        &mut self,
        decoder: &Decoder,
        sampling: Sampling,
        draws: &[f32],
    ) -> Result<Vec<u32>> {
        let _no_grad = tch::no_grad_guard();
        let count = self.pending_ids.len() as i64;
        let (lengths, wanted) = match self.is_prefilled {
            true => (vec![1; self.rows], Vec::from_iter(0..count)),
            false => (vec![count], vec![count - 1; self.rows]),
        };
        let tokens = decoder.embed(&self.pending_ids, &std::mem::take(&mut self.images), self.pass);
        let hidden =
            decoder.hidden_after(tokens, &lengths, &wanted, Some(&mut self.kv_cache), self.pass);
        if !std::mem::replace(&mut self.is_prefilled, true) {
            self.kv_cache.fork(self.rows);
        }
        self.pending_ids = sample_tokens(&decoder.logits(&hidden), sampling, draws).try_into()?;
        Ok(self.pending_ids.iter().map(|&id| id as u32).collect())
    }
}

pub struct Generation<'a> {
    pub prompt: &'a [u32],
    pub images: Vec<ImageInput>,
    pub outputs: usize,
    pub max_new_tokens: usize,
    pub stop_ids: &'a [u32],
    pub seed: u64,
}

/// Generates outputs without their stop tokens. The first output is greedy, and the others are
/// sampled.
pub fn generate(
    decoder: &Decoder,
    request: Generation,
    reporter: &Reporter,
) -> Result<Vec<Vec<u32>>> {
    let mut stream = random::stream(request.seed, "generate", 0);
    let mut continuation =
        Continuation::new(decoder, request.prompt, request.images, request.outputs, Pass::Eval);
    let mut outputs = vec![Vec::new(); request.outputs];
    let mut ended = vec![false; request.outputs];
    for made in 0..request.max_new_tokens {
        reporter.progress(Phase::Sample, made as u64, request.max_new_tokens as u64)?;
        let draws = Vec::from_iter(
            (0..request.outputs).map(|row| if row == 0 { 0.0 } else { stream.random() }),
        );
        let next = continuation.next(decoder, RUN_SAMPLING, &draws)?;
        for ((output, ended), id) in outputs.iter_mut().zip(&mut ended).zip(next) {
            *ended |= request.stop_ids.contains(&id);
            output.extend((!*ended).then_some(id));
        }
        if ended.iter().all(|&ended| ended) {
            break;
        }
    }
    Ok(outputs)
}

/// Samples `[rows]` token ids from `logits` of `[rows, vocab]`. Each row gets the token at which
/// the cumulative probability, in descending order, passes its draw.
fn sample_tokens(
    logits: &Tensor,
    Sampling { temperature, top_k, top_p }: Sampling,
    draws: &[f32],
) -> Tensor {
    let candidates = top_k.min(logits.size()[1]);
    let (top, ids) = logits.topk(candidates, 1, true, true);
    let cumulative = (top / temperature.max(1e-6)).softmax(1, Kind::Float).cumsum(1, Kind::Float);
    let rank_of = |probability: &Tensor| {
        cumulative
            .lt_tensor(probability)
            .sum_dim_intlist(1, true, Kind::Int64)
            .clamp_max(candidates - 1)
    };
    let mut draws = Tensor::from_slice(draws).to(logits.device()).unsqueeze(1);
    if top_p < 1.0 {
        draws *= cumulative.gather(1, &rank_of(&draws.full_like(top_p)), false);
    }
    ids.gather(1, &rank_of(&draws), false).squeeze_dim(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_p_keeps_the_fewest_tokens_that_reach_it() {
        let logits = Tensor::from_slice(&[0.2_f32, 0.5, 0.3]).log().repeat([3, 1]);
        let picked = |top_p| {
            sample_tokens(
                &logits,
                Sampling { temperature: 1.0, top_k: 9, top_p },
                &[0.0, 0.6, 0.99],
            )
        };
        let picks = [1.0, 0.7, 0.1].map(|top_p| Vec::<i64>::try_from(picked(top_p)).unwrap());
        assert_eq!(picks, [[1, 2, 0], [1, 1, 2], [1, 1, 1]]);
    }
}
