//! Training rows that the tuned model writes itself, as in LLM-QAT (arXiv 2305.17888).
//!
//! A calibrated model fits the rows that it was calibrated on several times better than any others,
//! so its scales learn nothing from them. Generated rows show the errors that new text will meet.

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::protocol::Phase;
use nibble::util::random;
use rand::RngExt;

use super::{CausalLm, Continuation, Sampling};
use crate::layers::Pass;
use crate::runtime::reporter::Reporter;

/// This keeps close to the model's own distribution, so that the rows are varied.
const SAMPLING: Sampling = Sampling { temperature: 1.0, top_k: 200, top_p: 1.0 };

/// Returns what all rows begin with, up to the first target, and at least one token. In chats this
/// ends where the user's turn begins, so the model writes a question and then its answer.
fn shared_prompt(rows: &[Tokenized]) -> &[u32] {
    let first = &rows[0];
    let before_target = first.targets.first().map_or(0, |range| range.start as usize);
    let is_shared = |&at: &usize| rows.iter().all(|row| row.ids.get(at) == Some(&first.ids[at]));
    &first.ids[..(0..before_target).take_while(is_shared).count().max(1)]
}

/// Returns the tokens of as many rows as `like` has, each of their mean length. The KV cache holds
/// at most `cached_tokens`, or one row.
pub fn generate_rows(
    model: &CausalLm,
    like: &[Tokenized],
    cached_tokens: usize,
    reporter: &Reporter,
) -> Result<Vec<Vec<u32>>> {
    let decoder = &model.model.decoder;
    let prompt = shared_prompt(like);
    let mean_length = like.iter().map(|row| row.ids.len()).sum::<usize>() / like.len();
    let length = mean_length.max(prompt.len() + 1);
    let batch_size = (cached_tokens / length).max(1);
    let mut stream = random::stream(model.params.job.seed.into(), "generated rows", 0);
    let mut rows = vec![prompt.to_vec(); like.len()];
    let total = (rows.len() * (length - prompt.len())) as u64;
    let mut done = 0;
    for batch in rows.chunks_mut(batch_size) {
        let mut continuation = Continuation::new(decoder, prompt, None, batch.len(), Pass::Eval);
        for _ in prompt.len()..length {
            reporter.progress(Phase::Generate, done, total)?;
            let draws = Vec::from_iter(batch.iter().map(|_| stream.random()));
            let next = continuation.next(decoder, SAMPLING, &draws)?;
            batch.iter_mut().zip(next).for_each(|(row, id)| row.push(id));
            done += batch.len() as u64;
        }
    }
    Ok(rows)
}

/// Makes training rows of what [`generate_rows`] returned for `like`. Every generated token is a target.
pub fn as_training_rows(generated: Vec<Vec<u32>>, like: &[Tokenized]) -> Vec<Tokenized> {
    let start = shared_prompt(like).len() as u32;
    let row = |ids: Vec<u32>| {
        let targets = Vec::from_iter(std::iter::once(start..ids.len() as u32));
        Tokenized { ids, targets, labelled: None, seen: None }
    };
    generated.into_iter().map(row).collect()
}
