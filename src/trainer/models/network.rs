//! A text model of any family, with the head that its task puts on it.

use std::path::PathBuf;

use anyhow::Result;
use nibble::data::tokenize::{Tokenized, Truth};
use nibble::metrics::Standardization;
use nibble::model::{BaseModel, Family};
use nibble::params::{Params, Task};
use tch::{Kind, Tensor};

use super::encoder::{self, Encoder};
use super::loader::Loader;
use super::t5::{self, T5};
use super::{Decoder, load_decoder, open};
use crate::layers::{Linear, Pass};
use crate::runtime::context::Context;
use crate::runtime::tensor_io::Named;
use crate::runtime::weight_files::OnProgress;

/// End to end.
#[derive(Default)]
pub struct Sequences {
    pub ids: Vec<i64>,
    pub lengths: Vec<i64>,
    /// 1 in the context that follows a question, and otherwise 0.
    pub segments: Vec<i64>,
}

impl Sequences {
    /// Those of each row whose numbers are wanted.
    pub fn of(rows: &[Tokenized], is_wanted: impl Fn(usize) -> bool) -> Sequences {
        let mut all = Sequences::default();
        for row in rows {
            for (at, span) in
                row.sequences().into_iter().enumerate().filter(|(at, _)| is_wanted(*at))
            {
                let second_from = if let Truth::Answers(_) = row.truth() {
                    row.targets[at].start
                } else {
                    span.end
                };
                all.ids.extend(span.clone().map(|token| i64::from(row.ids[token as usize])));
                all.segments.extend(span.clone().map(|token| i64::from(token >= second_from)));
                all.lengths.push(span.len() as i64);
            }
        }
        all
    }

    pub fn starts(&self) -> Vec<i64> {
        self.lengths
            .iter()
            .scan(0, |end, length| Some(std::mem::replace(end, *end + length)))
            .collect()
    }
}

pub enum Body {
    Decoder(Decoder),
    Encoder(Encoder),
    T5(Box<T5>),
}

type Activation = fn(&Tensor) -> Tensor;

pub struct Network {
    pub body: Body,
    /// The head's first layer, where it has two.
    pooler: Option<(Linear, Activation)>,
    pub last: Option<Linear>,
    /// The modules that PEFT keeps whole.
    pub head_names: Vec<&'static str>,
    /// By class number.
    pub labels: Vec<String>,
    /// What a regression head's outputs are in the terms of.
    pub standard: Standardization,
    pub parameters: Named,
    pub bytes: u64,
    pub context: Context,
}

impl Network {
    pub fn load(
        base: &BaseModel,
        weight_files: &[PathBuf],
        params: &Params,
        labels: Vec<String>,
        context: Context,
        on_progress: OnProgress,
    ) -> Result<Network> {
        let (loading, config) =
            (open(base, weight_files, params, context, on_progress)?, &base.config);
        let root = Loader::root(&loading);
        let body = match config.t5 {
            Some(t5) => Body::T5(t5::load(&root, config, t5)?.into()),
            None if config.family.is_encoder() => Body::Encoder(encoder::load(&root, config)?),
            None => Body::Decoder(load_decoder(&root, config)?),
        };
        let (hidden, classes, task) = (config.hidden, labels.len().max(1) as i64, params.job.task);
        // Each layer's path, with PEFT's name for it.
        let (first, last, shape): (Option<(_, _, Activation)>, _, _) = match (task, config.family) {
            (Task::ExtractiveQa, _) => (None, Some(("qa_outputs", "qa_outputs")), [hidden, 2]),
            (Task::TokenClassification, _) => {
                (None, Some(("classifier", "classifier")), [hidden, classes])
            }
            // It serves training alone, and no other tool reads it.
            (Task::SentenceEmbedding, _) => {
                (None, (!labels.is_empty()).then_some(("classifier", "")), [3 * hidden, classes])
            }
            _ if task.writes_text() || task == Task::Seq2seq => (None, None, [0, 0]),
            (_, Family::Bert) => (
                Some(("bert.pooler.dense", "pooler", Tensor::tanh)),
                Some(("classifier", "classifier")),
                [hidden, classes],
            ),
            (_, Family::DistilBert) => (
                Some(("pre_classifier", "pre_classifier", Tensor::relu)),
                Some(("classifier", "classifier")),
                [hidden, classes],
            ),
            (_, Family::Roberta) => (
                Some(("classifier.dense", "", Tensor::tanh)),
                Some(("classifier.out_proj", "classifier")),
                [hidden, classes],
            ),
            _ => (None, Some(("score", "score")), [hidden, classes]),
        };
        let head_names = first
            .map(|first| first.1)
            .into_iter()
            .chain(last.map(|last| last.1))
            .filter(|name| !name.is_empty());
        let is_kept = labels.is_empty() || labels == base.trained_labels();
        let pooler = first.map(|(path, _, activation)| {
            anyhow::Ok((root.at(path).task_head([hidden, hidden], true, true)?, activation))
        });
        let last = last.map(|(path, _)| root.at(path).task_head(shape, path != "score", is_kept));
        Ok(Network {
            body,
            pooler: pooler.transpose()?,
            last: last.transpose()?,
            head_names: head_names.collect(),
            labels,
            standard: Standardization::NONE,
            parameters: loading.parameters.take(),
            bytes: loading.bytes_kept.get(),
            context,
        })
    }

    pub fn decoder(&self) -> &Decoder {
        let Body::Decoder(decoder) = &self.body else { unreachable!("the family suits the task") };
        decoder
    }

    /// The states at `wanted`, in f32.
    pub fn states(&self, input: &Sequences, wanted: &[i64], pass: Pass) -> Tensor {
        match &self.body {
            Body::Encoder(encoder) => {
                encoder.hidden(input, pass).index_select(0, &self.context.indices(wanted))
            }
            _ => self
                .decoder()
                .hidden(&input.ids, &input.lengths, wanted, None, pass)
                .to_kind(Kind::Float),
        }
    }

    pub fn head(&self, states: &Tensor, pass: Pass) -> Tensor {
        let pooled = self
            .pooler
            .as_ref()
            .map(|(layer, activation)| activation(&layer.forward(states, pass)));
        self.last
            .as_ref()
            .expect("the task has a head")
            .forward(pooled.as_ref().unwrap_or(states), pass)
    }

    /// The head's outputs for each sequence as a whole: at an encoder's first token, or a decoder's last.
    pub fn judge(&self, input: &Sequences, pass: Pass) -> Tensor {
        let is_decoder = matches!(self.body, Body::Decoder(_));
        let places = input
            .starts()
            .into_iter()
            .zip(&input.lengths)
            .map(|(start, length)| start + if is_decoder { length - 1 } else { 0 });
        self.head(&self.states(input, &Vec::from_iter(places), pass), pass)
    }
}
