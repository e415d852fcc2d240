//! Training rows that the tuned model writes itself, as in LLM-QAT (arXiv 2305.17888).
//!
//! A calibrated model fits the rows that it was calibrated on several times better than any others,
//! so its scales learn nothing from them. Generated rows show the errors that new text will meet.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::util::random;

use super::{CausalLm, Prompt, Sampling, Sequence, step};
use crate::layers::Pass;

/// This keeps close to the model's own distribution, so that the rows are varied.
const SAMPLING: Sampling = Sampling { temperature: 1.0, top_k: 200, top_p: 1.0 };

/// Returns what all rows begin with, up to the first target, or else the first row's first token. In
/// chats this ends where the user's turn begins, so the model writes a question and then its answer.
fn shared_prompt(rows: &[Tokenized]) -> &[u32] {
    let first = &rows[0];
    let before_target = first.targets.first().map_or(0, |range| range.start as usize);
    let is_shared = |&at: &usize| rows.iter().all(|row| row.ids.get(at) == Some(&first.ids[at]));
    &first.ids[..(0..before_target).take_while(is_shared).count().max(1)]
}

/// Returns the tokens of the generated rows with these numbers. Each begins as the rows of `like` do,
/// and has their mean length. `on_progress` is called with the share of the tokens that is done.
pub fn generate_rows(
    model: &CausalLm,
    like: &[Tokenized],
    numbers: Range<usize>,
    on_progress: &dyn Fn(f64) -> Result<()>,
) -> Result<Vec<Vec<u32>>> {
    let decoder = &model.model.decoder;
    let prompt = shared_prompt(like);
    let mean_length = like.iter().map(|row| row.ids.len()).sum::<usize>() / like.len();
    let new_tokens = mean_length.saturating_sub(prompt.len()).max(1);
    let seed = model.params.job.seed.into();
    let shared = Rc::new(Prompt { ids: prompt.to_vec(), images: Vec::new() });
    let mut sequences = Vec::from_iter(numbers.map(|row| {
        Sequence::new(
            Rc::clone(&shared),
            new_tokens,
            SAMPLING,
            random::stream(seed, "generated rows", row as u64),
        )
    }));
    for done in 0..new_tokens {
        on_progress(done as f64 / new_tokens as f64)?;
        step(decoder, Pass::Eval, &mut Vec::from_iter(&mut sequences));
    }
    Ok(sequences.iter().map(|own| [prompt, &own.generated].concat()).collect())
}

/// Makes training rows of what [`generate_rows`] returned for `like`. Every generated token is a target.
pub fn as_training_rows(generated: Vec<Vec<u32>>, like: &[Tokenized]) -> Vec<Tokenized> {
    let start = shared_prompt(like).len() as u32;
    let row = |ids: Vec<u32>| {
        let targets = Vec::from_iter(std::iter::once(start..ids.len() as u32));
        Tokenized { ids, targets, labelled: None, seen: Vec::new(), remarks: Vec::new() }
    };
    generated.into_iter().map(row).collect()
}
