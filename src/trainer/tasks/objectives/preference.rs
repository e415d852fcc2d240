//! Preferring one reply to another: DPO, ORPO and reward models, by TRL's losses.

use std::collections::HashMap;

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::metrics::{Figures, mean};
use nibble::params::{Params, Task, Tuner};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::{Objective, OnRows, Rows, number};
use crate::layers::Pass;
use crate::models::{Network, Sequences};

pub struct Preference {
    task: Task,
    beta: f64,
    /// DPO's reference is the model with its adapter off. Full tuning has none, and must ask before it changes the model.
    remembered: Option<HashMap<Vec<u32>, Tensor>>,
}

/// The summed log-probability of each reply, `[rows, 2]`; and with `of_prompts` that of the rest of each first sequence.
fn log_probabilities(
    network: &Network,
    rows: &[Tokenized],
    of_prompts: bool,
    pass: Pass,
) -> Tensor {
    let (input, decoder, mut groups, mut start) =
        (Sequences::of(rows, |_| true), network.decoder(), Vec::new(), 0);
    for row in rows {
        let is_target = |at: &u32| row.targets.iter().any(|span| span.contains(at));
        let (spans, place) = (row.sequences(), |at: u32| start + i64::from(at));
        groups.extend(
            spans.iter().map(|span| Vec::from_iter(span.clone().filter(is_target).map(place))),
        );
        groups.extend(
            of_prompts.then(|| (1..spans[0].end).filter(|at| !is_target(at)).map(place).collect()),
        );
        start += row.ids.len() as i64;
    }
    let before = Vec::from_iter(groups.iter().flatten().map(|at| at - 1));
    let states = decoder.hidden(&input.ids, &input.lengths, &before, None, pass);
    let parts =
        states.split_with_sizes(Vec::from_iter(groups.iter().map(|group| group.len() as i64)), 0);
    let sum = |(group, states): (&Vec<i64>, Tensor)| match group.is_empty() {
        true => Tensor::zeros([], (Kind::Float, network.context.device)),
        false => {
            -decoder
                .score(&states, &Vec::from_iter(group.iter().map(|&at| input.ids[at as usize])))
                .loss
        }
    };
    Tensor::stack(&Vec::from_iter(groups.iter().zip(parts).map(sum)), 0)
        .view([rows.len() as i64, -1])
}

/// `[rows, 2]`
fn reply_lengths(network: &Network, rows: &[Tokenized]) -> Tensor {
    let of_row = |row: &Tokenized| {
        let first_end = row.sequences()[0].end;
        let first: usize = row
            .targets
            .iter()
            .filter(|span| span.end <= first_end)
            .map(ExactSizeIterator::len)
            .sum();
        [first as i64, (row.target_count() - first) as i64]
    };
    network.context.indices(&Vec::from_iter(rows.iter().flat_map(of_row))).view([-1, 2])
}

impl Preference {
    pub fn new(params: &Params) -> Preference {
        let must_remember = params.job.task == Task::LlmDpo && params.tuning.tuner == Tuner::Full;
        Preference {
            task: params.job.task,
            beta: params.training.dpo_beta,
            remembered: must_remember.then(HashMap::new),
        }
    }

    fn reference(&self, network: &Network, rows: &[Tokenized]) -> Tensor {
        match &self.remembered {
            Some(known) => Tensor::cat(&Vec::from_iter(rows.iter().map(|row| &known[&row.ids])), 0),
            None => tch::no_grad(|| log_probabilities(network, rows, false, Pass::Base)),
        }
    }
}

impl Objective for Preference {
    /// Each row starts with its replies' rewards. ORPO's goes on with the log-probability of all of its first sequence.
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        match self.task {
            Task::LlmDpo => {
                // First, so that its activations are gone before the others are kept.
                let reference = self.reference(network, rows);
                (log_probabilities(network, rows, false, pass) - reference) * self.beta
            }
            Task::LlmOrpo => {
                let sums = log_probabilities(network, rows, true, pass);
                let rewards = sums.narrow(1, 0, 2) / reply_lengths(network, rows) * self.beta;
                Tensor::cat(&[rewards, sums.narrow(1, 0, 1) + sums.narrow(1, 2, 1)], 1)
            }
            _ => network.judge(&Sequences::of(rows, |_| true), pass).view([rows.len() as i64, -1]),
        }
    }

    fn loss(&self, _: &Network, output: &Tensor, batch: &Rows) -> Tensor {
        let ranking =
            |pairs: &Tensor| -(pairs.select(1, 0) - pairs.select(1, 1)).log_sigmoid().sum(None);
        if self.task != Task::LlmOrpo {
            return ranking(output);
        }
        let per_token = (output.narrow(1, 0, 2) / self.beta).clamp_max(-1e-7);
        let log_odds = &per_token - (-per_token.expm1()).log();
        ranking(&log_odds) * self.beta - output.select(1, 2).sum(None) / batch.mean_predictions
    }

    fn predictions(&self, _: &Network, output: &Tensor, _: &[Tokenized]) -> Result<Vec<Value>> {
        let prediction = |rewards: Vec<f64>| {
            let order = if rewards.first() > rewards.last() { " > " } else { " ≤ " };
            json!({"output": Vec::from_iter(rewards.iter().map(|reward| format!("{reward:.4}"))).join(order), "rewards": rewards})
        };
        Ok(Vec::<Vec<f64>>::try_from(output.slice(1, 0, 2, 1))?
            .into_iter()
            .map(prediction)
            .collect())
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> Figures {
        let margins = || {
            scored.iter().map(|(_, prediction)| {
                number(&prediction["rewards"][0]) - number(&prediction["rewards"][1])
            })
        };
        // Before any training, DPO's two rewards differ by rounding alone.
        vec![
            ("accuracy", mean(margins().map(|margin| f64::from(margin > 1e-4)))),
            ("margin", mean(margins())),
        ]
    }

    fn look_ahead(
        &mut self,
        untrained: &Network,
        rows: &[&Tokenized],
        on_progress: OnRows,
    ) -> Result<()> {
        let Some(known) = &mut self.remembered else { return Ok(()) };
        for (done, &row) in rows.iter().enumerate() {
            on_progress(done as u64, rows.len() as u64)?;
            let ask = || {
                tch::no_grad(|| {
                    log_probabilities(untrained, std::slice::from_ref(row), false, Pass::Base)
                })
            };
            known.entry(row.ids.clone()).or_insert_with(ask);
        }
        Ok(())
    }
}
