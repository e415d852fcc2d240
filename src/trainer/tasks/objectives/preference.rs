//! Learning from preference pairs: DPO, ORPO and reward models.
//!
//! A row holds two sequences, the prompt with the chosen reply and then with the rejected one. In
//! the formulas, `π` is the model, `σ` is the sigmoid, and `Σ` runs over the rows.

use std::collections::HashMap;

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::metrics::{MetricList, mean};
use nibble::params::{Params, ReaderVersion};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::{Objective, OnRowProgress, TextMicroBatch, number};
use crate::layers::{Pass, token_losses};
use crate::models::{Network, PackedRows, Sequences};

/// Returns the summed log-probability of each reply, as `[rows, 2]`. `with_prompt` adds a third
/// column, for the tokens of the chosen sequence that are not targets.
fn log_probabilities(
    network: &Network,
    rows: &[Tokenized],
    with_prompt: bool,
    pass: Pass,
) -> Tensor {
    let input = Sequences::of(rows, |_| true);
    let decoder = network.decoder();
    let mut groups = Vec::new();
    let mut start = 0;
    for row in rows {
        let is_target = |at: &u32| row.targets.iter().any(|span| span.contains(at));
        let spans = row.sequences();
        let place = |at: u32| start + i64::from(at);
        groups.extend(
            spans.iter().map(|span| Vec::from_iter(span.clone().filter(is_target).map(place))),
        );
        groups.extend(
            with_prompt.then(|| (1..spans[0].end).filter(|at| !is_target(at)).map(place).collect()),
        );
        start += row.ids.len() as i64;
    }
    let before = Vec::from_iter(groups.iter().flatten().map(|at| at - 1));
    let states =
        decoder.hidden(PackedRows::text(&input.ids, &input.lengths), &before, &mut [], pass);
    let context = network.context;
    let labels = Vec::from_iter(groups.iter().flatten().map(|&at| input.ids[at as usize]));
    let losses = token_losses(&states, &decoder.head, &context.indices(&labels), context);
    let group_of =
        Vec::from_iter((0..).zip(&groups).flat_map(|(index, group)| vec![index; group.len()]));
    let all_groups = Tensor::arange(groups.len() as i64, (Kind::Int64, context.device));
    let is_in_group = context.indices(&group_of).eq_tensor(&all_groups.unsqueeze(1));
    -(is_in_group * losses).sum_dim_intlist(1, false, None).view([rows.len() as i64, -1])
}

/// Returns the number of target tokens in each reply, as `[rows, 2]`.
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

/// Returns the Bradley-Terry loss `Σ -log σ(chosen - rejected)`, for `scores` of `[rows, 2]`.
fn pairwise_loss(scores: &Tensor) -> Tensor {
    -(scores.select(1, 0) - scores.select(1, 1)).log_sigmoid().sum(None)
}

/// Returns each row's `rewards`, which are the first two columns of `output`, or its only one.
fn reward_predictions(output: &Tensor) -> Result<Vec<Value>> {
    let prediction = |rewards: Vec<f64>| {
        let order = if rewards.first() > rewards.last() { " > " } else { " ≤ " };
        let shown = Vec::from_iter(rewards.iter().map(|reward| format!("{reward:.4}")));
        json!({"output": shown.join(order), "rewards": rewards})
    };
    Ok(Vec::<Vec<f64>>::try_from(output.slice(1, 0, 2, 1))?.into_iter().map(prediction).collect())
}

fn reward_metrics(scored: &[(&Tokenized, Value)]) -> MetricList {
    let margins = || {
        scored.iter().map(|(_, prediction)| {
            number(&prediction["rewards"][0]) - number(&prediction["rewards"][1])
        })
    };
    // The threshold is above 0 because an untrained model's two DPO rewards differ by rounding.
    vec![
        ("accuracy", mean(margins().map(|margin| f64::from(margin > 1e-4)))),
        ("margin", mean(margins())),
    ]
}

/// Direct preference optimization (Rafailov et al., 2023), as in TRL's `DPOTrainer`.
///
/// ```text
/// reward = β (log π(reply) - log π_ref(reply))            [rows, 2]
/// loss   = Σ -log σ(reward_chosen - reward_rejected)
/// ```
pub struct Dpo {
    beta: f64,
    /// The reference is the model as the job found it. With a new adapter, that is the model with
    /// the adapter off. Otherwise training changes it, so each row's reference log-probabilities are
    /// computed before training, and kept here.
    precomputed: Option<HashMap<Vec<u32>, Tensor>>,
    /// This is the pass under which the untrained network is the reference.
    reference_pass: Pass,
}

impl Dpo {
    pub fn new(params: &Params) -> Dpo {
        // Version 1 took the bare base as the reference, and its stopped runs go on doing so.
        let continues =
            params.tuning.init_from.is_some() && params.data.reader_version == ReaderVersion::V2;
        Dpo {
            beta: params.training.dpo_beta,
            precomputed: (continues || params.tuning.changes_base()).then(HashMap::new),
            reference_pass: if continues { Pass::Eval } else { Pass::Base },
        }
    }

    fn reference_log_probabilities(&self, network: &Network, rows: &[Tokenized]) -> Tensor {
        match &self.precomputed {
            Some(known) => Tensor::cat(&Vec::from_iter(rows.iter().map(|row| &known[&row.ids])), 0),
            None => tch::no_grad(|| log_probabilities(network, rows, false, Pass::Base)),
        }
    }
}

impl Objective for Dpo {
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        // The reference goes first, so that its activations are freed before the policy's are kept.
        let reference = self.reference_log_probabilities(network, rows);
        (log_probabilities(network, rows, false, pass) - reference) * self.beta
    }

    fn loss(&self, _: &Network, rewards: &Tensor, _: &TextMicroBatch) -> Tensor {
        pairwise_loss(rewards)
    }

    fn predictions(&self, _: &Network, rewards: &Tensor, _: &[Tokenized]) -> Result<Vec<Value>> {
        reward_predictions(rewards)
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        reward_metrics(scored)
    }

    fn precompute_reference(
        &mut self,
        untrained: &Network,
        rows: &[&Tokenized],
        on_progress: OnRowProgress,
    ) -> Result<()> {
        let Some(known) = &mut self.precomputed else { return Ok(()) };
        for (done, &row) in rows.iter().enumerate() {
            on_progress(done as u64, rows.len() as u64)?;
            known.entry(row.ids.clone()).or_insert_with(|| {
                tch::no_grad(|| {
                    log_probabilities(
                        untrained,
                        std::slice::from_ref(row),
                        false,
                        self.reference_pass,
                    )
                })
            });
        }
        Ok(())
    }
}

/// Odds ratio preference optimization (Hong et al., 2024), as in TRL's `ORPOTrainer`.
///
/// ```text
/// p        = log π(reply) / the reply's length            [rows, 2]
/// log_odds = p - log(1 - exp(p))                          [rows, 2]
/// nll      = -log π(prompt and chosen reply)              [rows]
/// loss     = β Σ -log σ(log_odds_chosen - log_odds_rejected) + Σ nll / mean_chosen_targets
/// ```
pub struct Orpo {
    pub beta: f64,
}

impl Objective for Orpo {
    /// Returns `[rows, 3]`: the two rewards `β p`, and then `-nll`.
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        let sums = log_probabilities(network, rows, true, pass);
        let rewards = sums.narrow(1, 0, 2) / reply_lengths(network, rows) * self.beta;
        Tensor::cat(&[rewards, sums.narrow(1, 0, 1) + sums.narrow(1, 2, 1)], 1)
    }

    fn loss(&self, _: &Network, output: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        let per_token = (output.narrow(1, 0, 2) / self.beta).clamp_max(-1e-7);
        let log_odds = &per_token - (-per_token.expm1()).log();
        pairwise_loss(&log_odds) * self.beta
            - output.select(1, 2).sum(None) / micro_batch.mean_chosen_targets
    }

    fn predictions(&self, _: &Network, output: &Tensor, _: &[Tokenized]) -> Result<Vec<Value>> {
        reward_predictions(output)
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        reward_metrics(scored)
    }
}

/// A reward model, as in TRL's `RewardTrainer`.
///
/// ```text
/// reward = the head's output for a whole sequence         [rows, 2]
/// loss   = Σ -log σ(reward_chosen - reward_rejected)
/// ```
pub struct Reward;

impl Objective for Reward {
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        network.sequence_logits(&Sequences::of(rows, |_| true), pass).view([rows.len() as i64, -1])
    }

    fn loss(&self, _: &Network, rewards: &Tensor, _: &TextMicroBatch) -> Tensor {
        pairwise_loss(rewards)
    }

    fn predictions(&self, _: &Network, rewards: &Tensor, _: &[Tokenized]) -> Result<Vec<Value>> {
        reward_predictions(rewards)
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        reward_metrics(scored)
    }
}
