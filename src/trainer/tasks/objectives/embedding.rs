//! Sentence embeddings of length 1, by sentence-transformers' losses. The shape of the rows decides which.

use std::collections::BTreeMap;

use anyhow::Result;
use nibble::data::tokenize::{Tokenized, Truth};
use nibble::metrics::{self, Figures};
use serde_json::{Value, json};
use tch::{Kind, Reduction, Tensor};

use super::whole_text::{accuracy, likeliest};
use super::{Objective, Rows, class_loss, number, true_number, true_numbers};
use crate::layers::{Padding, Pass};
use crate::models::{Network, Sequences};

/// What a cosine is multiplied by to be a logit.
const SCALE: f64 = 20.0;
const QUERIES_AT_ONCE: i64 = 256;
const RECALLS: [(&str, i64); 3] = [("recall_at_1", 1), ("recall_at_5", 5), ("recall_at_10", 10)];

pub struct Embedding {
    /// Otherwise the mean of all.
    pub pools_first_token: bool,
}

fn cosines(vectors: &Tensor, other: i64) -> Tensor {
    (vectors.select(1, 0) * vectors.select(1, other)).sum_dim_intlist(1, false, None)
}

fn pair_logits(network: &Network, vectors: &Tensor) -> Tensor {
    let (first, second) = (vectors.select(1, 0), vectors.select(1, 1));
    // Unscaled, the features are so small that the head would need many more steps.
    network
        .head(&(Tensor::cat(&[&first, &second, &(&first - &second).abs()], 1) * SCALE), Pass::Eval)
}

/// Each first sentence looks for its second among all the different second ones.
fn recalls(scored: &[(&Tokenized, Value)]) -> Figures {
    let vector = |prediction: &Value, at: usize| {
        Tensor::from_slice(&Vec::from_iter(
            prediction["embeddings"][at].as_array().into_iter().flatten().map(number),
        ))
    };
    let second = |row: &Tokenized| row.ids[row.sequences()[1].start as usize..].to_vec();
    let documents =
        BTreeMap::from_iter(scored.iter().map(|(row, prediction)| (second(row), prediction)));
    let numbers = BTreeMap::from_iter(documents.keys().zip(0_i64..));
    let queries = Tensor::stack(
        &Vec::from_iter(scored.iter().map(|(_, prediction)| vector(prediction, 0))),
        0,
    );
    let documents_by_column = Tensor::stack(
        &Vec::from_iter(documents.values().map(|prediction| vector(prediction, 1))),
        1,
    );
    let right =
        Tensor::from_slice(&Vec::from_iter(scored.iter().map(|(row, _)| numbers[&second(row)])));
    let count_ahead = |(queries, right): (Tensor, Tensor)| {
        let scores = queries.matmul(&documents_by_column);
        scores.gt_tensor(&scores.gather(1, &right.unsqueeze(1), false)).sum_dim_intlist(
            1,
            false,
            Kind::Int64,
        )
    };
    let chunks = queries.split(QUERIES_AT_ONCE, 0).into_iter().zip(right.split(QUERIES_AT_ONCE, 0));
    let ahead = Tensor::cat(&Vec::from_iter(chunks.map(count_ahead)), 0);
    RECALLS
        .map(|(name, places)| (name, ahead.lt(places).mean(Kind::Double).double_value(&[])))
        .into()
}

impl Objective for Embedding {
    /// `[rows, sentences, features]`
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        let input = Sequences::of(rows, |_| true);
        let pooled = if self.pools_first_token {
            network.states(&input, &input.starts(), pass)
        } else {
            let (all, padding) = (
                Vec::from_iter(0..input.ids.len() as i64),
                Padding::new(&input.lengths, network.context),
            );
            // Its length does not matter, so the sum serves as the mean.
            padding
                .mask
                .squeeze_dim(1)
                .exp()
                .bmm(&padding.line_up(&network.states(&input, &all, pass)))
                .squeeze_dim(1)
        };
        (&pooled / pooled.norm_scalaropt_dim(2, [1], true).clamp_min(1e-12))
            .unflatten(0, [rows.len() as i64, -1])
    }

    fn loss(&self, network: &Network, vectors: &Tensor, Rows { rows, .. }: &Rows) -> Tensor {
        match rows[0].truth() {
            Truth::Class(_) => class_loss(
                network,
                &pair_logits(network, vectors),
                rows.iter().flat_map(Tokenized::classes),
            ),
            // CoSENT: every two pairs should have their cosines in the order of their scores.
            Truth::Number(_) => {
                let (logits, scores) = (cosines(vectors, 1) * SCALE, true_numbers(network, rows));
                let is_no_lower = scores.unsqueeze(1).ge_tensor(&scores.unsqueeze(0));
                let wrong_by = (logits.unsqueeze(1) - logits.unsqueeze(0))
                    .masked_fill(&is_no_lower, f64::NEG_INFINITY);
                wrong_by.flatten(0, 1).constant_pad_nd([1, 0]).logsumexp(0, false)
                    * rows.len() as f64
            }
            // Each first sentence should pick its own second, among all the second and third ones of the batch.
            _ => {
                let candidates =
                    vectors.narrow(1, 1, vectors.size()[1] - 1).transpose(0, 1).flatten(0, 1);
                let own = Tensor::arange(rows.len() as i64, (Kind::Int64, network.context.device));
                (vectors.select(1, 0).matmul(&candidates.tr()) * SCALE)
                    .cross_entropy_loss::<Tensor>(&own, None, Reduction::Sum, -100, 0.0)
            }
        }
    }

    fn predictions(
        &self,
        network: &Network,
        vectors: &Tensor,
        _: &[Tokenized],
    ) -> Result<Vec<Value>> {
        let [rows, sentences, features] = vectors.size()[..].try_into()?;
        let is_classified = sentences == 2 && !network.labels.is_empty();
        let mut predictions = match is_classified {
            true => likeliest(&network.labels, &pair_logits(network, vectors))?,
            false => vec![json!({}); rows as usize],
        };
        let similar = (1..sentences)
            .map(|other| Vec::<f64>::try_from(cosines(vectors, other)))
            .collect::<Result<Vec<_>, _>>()?;
        for (row, (prediction, own)) in
            predictions.iter_mut().zip(Vec::<Vec<Vec<f32>>>::try_from(vectors)?).enumerate()
        {
            let shown =
                Vec::from_iter(similar.iter().map(|cosines| format!("cos {:.4}", cosines[row])));
            if !is_classified {
                prediction["output"] = if shown.is_empty() {
                    format!("[{:.4}, {:.4}, …] × {features}", own[0][0], own[0][1])
                } else {
                    shown.join(" | ")
                }
                .into();
            }
            prediction["similarities"] = similar.iter().map(|cosines| cosines[row]).collect();
            prediction["embeddings"] = json!(own);
        }
        Ok(predictions)
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> Figures {
        let cosine = |prediction: &Value, at: usize| number(&prediction["similarities"][at]);
        match (scored[0].0.truth(), scored[0].0.sequences().len()) {
            (Truth::Class(_), _) => vec![("accuracy", accuracy(scored))],
            (Truth::Number(_), _) => {
                vec![(
                    "spearman",
                    metrics::spearman(&Vec::from_iter(
                        scored
                            .iter()
                            .map(|(row, prediction)| (true_number(row), cosine(prediction, 0))),
                    )),
                )]
            }
            (_, 3) => vec![(
                "accuracy",
                metrics::mean(scored.iter().map(|(_, prediction)| {
                    f64::from(cosine(prediction, 0) > cosine(prediction, 1))
                })),
            )],
            _ => recalls(scored),
        }
    }
}
