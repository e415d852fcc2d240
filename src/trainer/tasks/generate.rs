//! Generation with a key-value cache.

use anyhow::Result;
use nibble::random;
use nibble::run::Phase;
use rand::RngExt;
use tch::{Kind, Tensor};

use crate::layers::Pass;
use crate::models::{Cache, Decoder};
use crate::reporter::Reporter;

const TEMPERATURE: f64 = 0.7;
const TOP_K: i64 = 40;

pub struct Generation<'a> {
    pub prompt: &'a [u32],
    pub outputs: usize,
    pub max_new_tokens: usize,
    pub stop_ids: &'a [u32],
    pub seed: u64,
}

/// The first output takes the likeliest token each time; the others draw theirs. A stop token is left out.
pub fn generate(decoder: &Decoder, request: &Generation, reporter: &Reporter) -> Result<Vec<Vec<u32>>> {
    let _no_grad = tch::no_grad_guard();
    let mut stream = random::stream(request.seed, "generate", 0);
    let mut cache = Cache::for_one_row(decoder);
    let prompt: Vec<i64> = request.prompt.iter().copied().map(i64::from).collect();
    let length = prompt.len() as i64;
    let mut hidden =
        decoder.hidden(&prompt, &[length], &vec![length - 1; request.outputs], Some(&mut cache), Pass::Eval);
    cache.fork(request.outputs);

    let rows: Vec<i64> = (0..request.outputs as i64).collect();
    let mut outputs = vec![Vec::new(); request.outputs];
    let mut ended = vec![false; request.outputs];
    for made in 1..=request.max_new_tokens {
        reporter.progress(Phase::Sample, made as u64 - 1, request.max_new_tokens as u64)?;
        let draws: Vec<f32> = rows.iter().map(|&row| if row == 0 { 0.0 } else { stream.random() }).collect();
        let next: Vec<i64> = pick(&decoder.logits(&hidden), &draws).try_into()?;
        for ((output, ended), &id) in outputs.iter_mut().zip(&mut ended).zip(&next) {
            *ended |= request.stop_ids.contains(&(id as u32));
            output.extend((!*ended).then_some(id as u32));
        }
        if made == request.max_new_tokens || ended.iter().all(|&ended| ended) {
            break;
        }
        hidden = decoder.hidden(&next, &vec![1; next.len()], &rows, Some(&mut cache), Pass::Eval);
    }
    Ok(outputs)
}

/// For each row, the token at which the running probability passes that row's draw. A draw of 0 is the likeliest.
fn pick(logits: &Tensor, draws: &[f32]) -> Tensor {
    let candidates = TOP_K.min(logits.size()[1]);
    let (top, ids) = logits.topk(candidates, 1, true, true);
    let running = (top / TEMPERATURE).softmax(1, Kind::Float).cumsum(1, Kind::Float);
    let draws = Tensor::from_slice(draws).to(logits.device()).unsqueeze(1);
    let ranks = running.lt_tensor(&draws).sum_dim_intlist(1, true, Kind::Int64).clamp_max(candidates - 1);
    ids.gather(1, &ranks, false).squeeze_dim(1)
}
