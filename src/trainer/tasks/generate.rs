//! Autoregressive generation with continuous batching. Each sequence has its own KV cache, so any of
//! them can take a step together, and join or leave between steps.

use std::rc::Rc;

use anyhow::Result;
use nibble::protocol::Phase;
use nibble::util::random;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tch::{Device, Tensor};

use super::{Sampling, Steering};
use crate::ffi::{in_parallel, values};
use crate::layers::Pass;
use crate::models::{Decoder, ImageInput, KvCache, PackedRows};
use crate::runtime::reporter::Reporter;

/// A training run draws its samples with these settings.
const RUN_SAMPLING: Sampling = Sampling { temperature: 0.7, top_k: 40, top_p: 1.0 };
/// A cache starts with room for at most this many new tokens, since most replies end far short of their
/// limit.
const RESERVED_TOKENS: usize = 256;

pub struct Prompt {
    pub ids: Vec<u32>,
    pub images: Vec<ImageInput>,
}

/// A prompt and the tokens that have been generated after it.
pub struct Sequence {
    prompt: Rc<Prompt>,
    pub generated: Vec<u32>,
    /// This holds every token but the newest. Without it, the next step reads them all again.
    cache: Option<KvCache>,
    sampling: Sampling,
    pub steering: Steering,
    draws: ChaCha8Rng,
    max_new_tokens: usize,
}

impl Sequence {
    /// Sequences that are given the same `prompt` and step together read it only once.
    pub fn new(
        prompt: Rc<Prompt>,
        max_new_tokens: usize,
        sampling: Sampling,
        draws: ChaCha8Rng,
    ) -> Sequence {
        Sequence {
            prompt,
            generated: Vec::new(),
            cache: None,
            sampling,
            steering: Steering::default(),
            draws,
            max_new_tokens,
        }
    }

    /// Returns the most tokens that the sequence is meant to reach.
    pub fn max_length(&self) -> usize {
        self.prompt.ids.len() + self.max_new_tokens
    }

    /// Whether the next step needs to read only the newest token.
    pub fn is_prefilled(&self) -> bool {
        self.cache.is_some()
    }

    /// Reads all tokens into a new cache, and returns that with the next token's logits. Each sequence
    /// does so in a pass of its own, so that its result does not depend on the others.
    fn prefill(&self, decoder: &Decoder, pass: Pass) -> (KvCache, Tensor) {
        let Prompt { ids, images } = &*self.prompt;
        let ids = Vec::from_iter(ids.iter().chain(&self.generated).map(|&id| i64::from(id)));
        let mut cache =
            decoder.cache([self.max_length().min(ids.len() + RESERVED_TOKENS), self.max_length()]);
        let length = ids.len() as i64;
        let rows = PackedRows { ids: &ids, lengths: &[length], images };
        let hidden = decoder.hidden(rows, &[length - 1], &mut [&mut cache], pass);
        (cache, decoder.head.next_logits(&hidden).to(Device::Cpu))
    }
}

/// Appends one token to each sequence. Reading the logits is the only host synchronization. If the step
/// fails, the sequences lose their caches and can still be continued.
pub fn step(decoder: &Decoder, pass: Pass, sequences: &mut [&mut Sequence]) {
    let _no_grad = tch::no_grad_guard();
    let mut caches = Vec::from_iter(
        sequences
            .iter_mut()
            .map(|own| own.cache.take().filter(|cache| decoder.can_continue(cache, 1))),
    );
    // Each sequence's logits are one row of a matrix.
    let mut logits: Vec<Option<(Tensor, usize)>> = sequences.iter().map(|_| None).collect();
    let (cached, mut continued): (Vec<_>, Vec<_>) =
        caches.iter_mut().enumerate().filter_map(|(at, cache)| Some((at, cache.as_mut()?))).unzip();
    if !cached.is_empty() {
        let newest = cached.iter().flat_map(|&at| sequences[at].generated.last());
        let (ids, lengths) =
            (Vec::from_iter(newest.map(|&id| i64::from(id))), vec![1; cached.len()]);
        let all = Vec::from_iter(0..ids.len() as i64);
        let hidden =
            decoder.hidden(PackedRows::text(&ids, &lengths), &all, &mut continued, pass.decoding());
        let all = decoder.head.next_logits(&hidden).to(Device::Cpu);
        cached.iter().zip(0..).for_each(|(&at, row)| logits[at] = Some((all.shallow_clone(), row)));
    }
    for (at, own) in sequences.iter().enumerate().filter(|(at, _)| !cached.contains(at)) {
        let is_twin = |other: &&mut Sequence| {
            Rc::ptr_eq(&other.prompt, &own.prompt) && other.generated == own.generated
        };
        (caches[at], logits[at]) = match sequences[..at].iter().position(is_twin) {
            Some(twin) => (
                caches[twin].clone(),
                logits[twin].as_ref().map(|(all, row)| (all.shallow_clone(), *row)),
            ),
            None => {
                let (cache, logits) = own.prefill(decoder, pass);
                (Some(cache), Some((logits, 0)))
            }
        };
    }

    let vocab = logits.iter().flatten().next().map_or(0, |(all, _)| all.size()[1] as usize);
    let rows =
        logits.iter().flatten().map(|(all, row)| &values::<f32>(all)[row * vocab..][..vocab]);
    let picks = sequences.iter_mut().zip(rows).map(|(own, row)| {
        let Sequence { prompt, generated, sampling, steering, draws, .. } = &mut **own;
        let (prompt, sampling, draw) = (&prompt.ids[..], *sampling, draws.random());
        move || generated.push(steering.pick(sampling, row, draw, [prompt, generated]))
    });
    in_parallel(Vec::from_iter(picks).into_iter(), |mut pick| pick());
    sequences.iter_mut().zip(caches).for_each(|(own, cache)| own.cache = cache);
}

pub struct Generation<'a> {
    pub prompt: Prompt,
    pub outputs: usize,
    pub max_new_tokens: usize,
    pub stop_ids: &'a [u32],
    pub seed: u64,
}

/// Generates outputs without their stop tokens. The first output is greedy, and the others are
/// sampled.
pub fn generate(
    decoder: &Decoder,
    Generation { prompt, outputs, max_new_tokens, stop_ids, seed }: Generation,
    reporter: &Reporter,
) -> Result<Vec<Vec<u32>>> {
    let prompt = Rc::new(prompt);
    let mut sequences = Vec::from_iter((0..outputs as u64).map(|row| {
        let sampling = if row == 0 { Sampling::GREEDY } else { RUN_SAMPLING };
        Sequence::new(
            Rc::clone(&prompt),
            max_new_tokens,
            sampling,
            random::stream(seed, "generate", row),
        )
    }));
    let has_ended = |own: &Sequence| own.generated.last().is_some_and(|id| stop_ids.contains(id));
    for made in 0..max_new_tokens {
        let mut unfinished = Vec::from_iter(sequences.iter_mut().filter(|own| !has_ended(own)));
        if unfinished.is_empty() {
            break;
        }
        reporter.progress(Phase::Sample, made as u64, max_new_tokens as u64)?;
        step(decoder, Pass::Eval, &mut unfinished);
    }
    let output = |own: Sequence| {
        own.generated[..own.generated.len() - usize::from(has_ended(&own))].to_vec()
    };
    Ok(sequences.into_iter().map(output).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::load_fixture_model;

    fn greedy(prompt: &Rc<Prompt>) -> Sequence {
        Sequence::new(Rc::clone(prompt), 2, Sampling::GREEDY, random::stream(0, "test", 0))
    }

    /// Continues a prompt without a cache.
    fn by_whole_passes(decoder: &Decoder, prompt: &[u32], count: usize) -> Vec<u32> {
        let mut ids = Vec::from_iter(prompt.iter().map(|&id| i64::from(id)));
        for length in (ids.len() as i64..).take(count) {
            let hidden = decoder.hidden(
                PackedRows::text(&ids, &[length]),
                &[length - 1],
                &mut [],
                Pass::Eval,
            );
            ids.push(
                decoder.head.logits(&hidden, tch::Kind::Float).argmax(1, false).int64_value(&[0]),
            );
        }
        ids[prompt.len()..].iter().map(|&id| id as u32).collect()
    }

    #[test]
    fn sequences_that_join_and_leave_get_the_tokens_of_whole_passes() {
        // The keys of `phi3-longrope` go stale in the middle of each sequence.
        for family in ["llama", "gpt2", "phi3-longrope", "qwen3-5-moe"] {
            let decoder = load_fixture_model(family, json!({"quant_bits": 4})).decoder;
            let prompts = [vec![5, 9, 7], vec![3], vec![8; 6]]
                .map(|ids| Rc::new(Prompt { ids, images: Vec::new() }));
            let mut sequences = [0, 1, 1, 2].map(|at| greedy(&prompts[at]));
            let turns = [0..9, 2..14, 2..12, 5..15];
            for turn in 0..15 {
                let active =
                    sequences.iter_mut().zip(&turns).filter(|(_, own)| own.contains(&turn));
                step(&decoder, Pass::Eval, &mut Vec::from_iter(active.map(|(own, _)| own)));
            }
            for (own, turns) in sequences.iter().zip(turns) {
                assert_eq!(
                    own.generated,
                    by_whole_passes(&decoder, &own.prompt.ids, turns.len()),
                    "{family}"
                );
            }
        }
    }
}
