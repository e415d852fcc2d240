//! Generation with a key-value cache.

use anyhow::Result;
use nibble::protocol::Phase;
use nibble::util::random;
use rand::RngExt;
use tch::{Kind, Tensor};

use crate::layers::Pass;
use crate::models::{Cache, Decoder, ImageInput};
use crate::runtime::reporter::Reporter;

/// For the samples of a run.
const VARIED: Sampling = Sampling { temperature: 0.7, top_k: 40, top_p: 1.0 };

#[derive(Clone, Copy)]
pub struct Sampling {
    pub temperature: f64,
    pub top_k: i64,
    pub top_p: f64,
}

/// One prompt, continued in one way or in several at once.
pub struct Continuation {
    cache: Cache,
    pass: Pass,
    rows: usize,
    /// What the model has yet to read: the prompt, and then each row's newest token.
    unread: Vec<i64>,
    /// The one that the prompt is about.
    image: Option<ImageInput>,
    has_begun: bool,
}

impl Continuation {
    pub fn new(
        decoder: &Decoder,
        prompt: &[u32],
        image: Option<ImageInput>,
        rows: usize,
        pass: Pass,
    ) -> Continuation {
        let unread = prompt.iter().copied().map(i64::from).collect();
        Continuation {
            cache: Cache::for_one_row(decoder),
            pass,
            rows,
            unread,
            image,
            has_begun: false,
        }
    }

    /// Each row's next token. A draw is in [0, 1), and 0 takes the likeliest.
    pub fn next(
        &mut self,
        decoder: &Decoder,
        sampling: Sampling,
        draws: &[f32],
    ) -> Result<Vec<u32>> {
        let (_no_grad, count) = (tch::no_grad_guard(), self.unread.len() as i64);
        let (lengths, wanted) = match self.has_begun {
            true => (vec![1; self.rows], Vec::from_iter(0..count)),
            false => (vec![count], vec![count - 1; self.rows]),
        };
        let tokens = decoder.embed(&self.unread, self.image.take().as_slice(), self.pass);
        let hidden =
            decoder.hidden_after(tokens, &lengths, &wanted, Some(&mut self.cache), self.pass);
        if !std::mem::replace(&mut self.has_begun, true) {
            self.cache.fork(self.rows);
        }
        self.unread = pick(&decoder.logits(&hidden), sampling, draws).try_into()?;
        Ok(self.unread.iter().map(|&id| id as u32).collect())
    }
}

pub struct Generation<'a> {
    pub prompt: &'a [u32],
    pub image: Option<ImageInput>,
    pub outputs: usize,
    pub max_new_tokens: usize,
    pub stop_ids: &'a [u32],
    pub seed: u64,
}

/// The first output takes the likeliest token each time; the others draw theirs. A stop token is left out.
pub fn generate(
    decoder: &Decoder,
    request: Generation,
    reporter: &Reporter,
) -> Result<Vec<Vec<u32>>> {
    let mut stream = random::stream(request.seed, "generate", 0);
    let mut continuation =
        Continuation::new(decoder, request.prompt, request.image, request.outputs, Pass::Eval);
    let mut outputs = vec![Vec::new(); request.outputs];
    let mut ended = vec![false; request.outputs];
    for made in 0..request.max_new_tokens {
        reporter.progress(Phase::Sample, made as u64, request.max_new_tokens as u64)?;
        let draws = Vec::from_iter(
            (0..request.outputs).map(|row| if row == 0 { 0.0 } else { stream.random() }),
        );
        let next = continuation.next(decoder, VARIED, &draws)?;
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

/// For each row, the token at which the running probability passes that row's draw.
fn pick(
    logits: &Tensor,
    Sampling { temperature, top_k, top_p }: Sampling,
    draws: &[f32],
) -> Tensor {
    let candidates = top_k.min(logits.size()[1]);
    let (top, ids) = logits.topk(candidates, 1, true, true);
    let running = (top / temperature.max(1e-6)).softmax(1, Kind::Float).cumsum(1, Kind::Float);
    let rank_of = |share: &Tensor| {
        running.lt_tensor(share).sum_dim_intlist(1, true, Kind::Int64).clamp_max(candidates - 1)
    };
    let mut draws = Tensor::from_slice(draws).to(logits.device()).unsqueeze(1);
    if top_p < 1.0 {
        draws *= running.gather(1, &rank_of(&draws.full_like(top_p)), false);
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
            pick(&logits, Sampling { temperature: 1.0, top_k: 9, top_p }, &[0.0, 0.6, 0.99])
        };
        let picks = [1.0, 0.7, 0.1].map(|top_p| Vec::<i64>::try_from(picked(top_p)).unwrap());
        assert_eq!(picks, [[1, 2, 0], [1, 1, 2], [1, 1, 1]]);
    }
}
