//! Chunked linear cross-entropy: the output head and its loss, a chunk of positions at a time, so
//! that the logits never exist whole.

use nibble::plan::memory::TextPlan;
use tch::{Kind, Tensor};

use super::{Pass, Weight};
use crate::ffi::{grad_enabled, with_backward};
use crate::kernels;
use crate::runtime::context::Context;

/// A language model's output head.
pub struct Head {
    pub weight: Weight,
    /// With soft-capping, the logits become `cap × tanh(logits / cap)`.
    pub logit_cap: Option<f64>,
}

impl Head {
    /// Returns the `[tokens, vocab]` logits in the dtype `kind`.
    pub fn logits(&self, hidden: &Tensor, kind: Kind) -> Tensor {
        let logits = self.weight.multiply(hidden, kind, Pass::Eval);
        self.logit_cap.into_iter().fold(logits, |logits, cap| (logits / cap).tanh() * cap)
    }
}

/// The loss and the number of correct predictions, each summed over the targets. They stay on the
/// device.
pub struct Score {
    pub loss: Tensor,
    pub correct: Tensor,
}

/// A teacher's predictions at the target positions, and their share of the loss.
pub struct Distillation<'a> {
    /// These are the teacher's final states, `[targets, features]`.
    pub states: &'a Tensor,
    pub head: &'a Head,
    pub weight: f64,
}

/// `hidden` is `[targets, features]`, and holds the target positions only.
pub fn cross_entropy(hidden: &Tensor, head: &Head, labels: &Tensor, context: Context) -> Score {
    in_chunks(hidden, head, context, |logits, start| {
        kernels::cross_entropy(logits, &labels.narrow(0, start, logits.size()[0]), context.kernels)
    })
}

/// Returns `(1 − weight) · cross-entropy + weight · KL(teacher ‖ student)`, summed over the targets.
pub fn distillation_loss(
    hidden: &Tensor,
    head: &Head,
    labels: &Tensor,
    teacher: Distillation,
    context: Context,
) -> Tensor {
    let score = in_chunks(hidden, head, context, |logits, start| {
        let count = logits.size()[0];
        let states = teacher.states.narrow(0, start, count);
        let wanted = teacher.head.logits(&states, Kind::Float).log_softmax(1, None);
        let actual = logits.log_softmax(1, Kind::Float);
        let of_labels = actual.gather(1, &labels.narrow(0, start, count).unsqueeze(1), false);
        let divergence = (wanted.exp() * (wanted - actual)).sum(None);
        let loss = divergence * teacher.weight - of_labels.sum(None) * (1.0 - teacher.weight);
        let correct = loss.detach().zeros_like();
        (loss, correct)
    });
    score.loss
}

/// Sums what `score` makes of each chunk's logits, given the chunk's first position. Each chunk's
/// gradient is taken while its logits are at hand.
fn in_chunks(
    hidden: &Tensor,
    head: &Head,
    context: Context,
    score: impl Fn(&Tensor, i64) -> (Tensor, Tensor),
) -> Score {
    let training = grad_enabled() && hidden.requires_grad();
    let mut loss = Tensor::zeros([], (Kind::Float, hidden.device()));
    let mut correct = loss.zeros_like();
    let mut gradients = Vec::new();
    let mut head_gradient: Option<Tensor> = None;
    let count = TextPlan::head_chunks(
        hidden.size()[0] as usize,
        head.weight.outputs() as usize,
        context.budget,
    ) as i64;
    let mut start = 0;
    for chunk in hidden.detach().chunk(count, 0) {
        let chunk = chunk.detach().set_requires_grad(training);
        let (chunk_loss, chunk_correct) = score(&head.logits(&chunk, chunk.kind()), start);
        start += chunk.size()[0];
        correct += chunk_correct;
        if training {
            let inputs: Vec<&Tensor> =
                [&chunk].into_iter().chain(head.weight.trainable()).collect();
            let mut found = Tensor::run_backward(&[&chunk_loss], &inputs, false, false).into_iter();
            gradients.extend(found.next());
            head_gradient = head_gradient.into_iter().chain(found).reduce(|sum, part| sum + part);
        }
        loss += chunk_loss.detach();
    }
    let inputs: Vec<&Tensor> = [hidden].into_iter().chain(head.weight.trainable()).collect();
    let backward = move |upstream: Tensor| {
        [Tensor::cat(&gradients, 0)]
            .into_iter()
            .chain(head_gradient)
            .map(|gradient| gradient.to_kind(Kind::Float) * &upstream)
            .collect()
    };
    let loss = with_backward(&inputs, || loss, backward);
    Score { loss, correct }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::quant::Dense;
    use crate::testing::{assert_close, cpu, portable, random};

    fn frozen(weight: Tensor) -> Head {
        let weight = Weight::Frozen(Rc::new(Dense { weight, compute: portable() }));
        Head { weight, logit_cap: None }
    }

    #[test]
    fn chunks_give_the_loss_and_gradient_of_the_whole() {
        let positions = 1501;
        assert!(TextPlan::head_chunks(positions as usize, 11, cpu().budget) > 2);
        let weight = random(&[11, 8], 0);
        let labels = Tensor::arange(positions, tch::kind::INT64_CPU).remainder(11);
        let [ours, plain] = [(); 2].map(|()| random(&[positions, 8], 1).set_requires_grad(true));
        let expected = plain.matmul(&weight.tr()).cross_entropy_for_logits(&labels);
        let head = frozen(weight);
        let loss = cross_entropy(&ours, &head, &labels, cpu()).loss / positions as f64;
        (&loss + &expected).backward();
        assert_close(&loss, &expected, 1e-6, "loss");
        assert_close(&ours.grad(), &plain.grad(), 1e-5, "gradient");
    }

    #[test]
    fn distillation_mixes_the_cross_entropy_and_the_kl_divergence() {
        let positions = 1501;
        let [weight, teacher_weight] = [0, 1].map(|seed| random(&[11, 8], seed));
        let states = random(&[positions, 8], 2);
        let labels = Tensor::arange(positions, tch::kind::INT64_CPU).remainder(11);
        let [ours, plain] = [(); 2].map(|()| random(&[positions, 8], 3).set_requires_grad(true));
        let logits = plain.matmul(&weight.tr());
        let wanted = states.matmul(&teacher_weight.tr()).softmax(1, None);
        let divergence = logits.log_softmax(1, None).kl_div(&wanted, tch::Reduction::Sum, false);
        let expected: Tensor =
            0.75 * divergence / positions as f64 + 0.25 * logits.cross_entropy_for_logits(&labels);
        let [head, teacher_head] = [weight, teacher_weight].map(frozen);
        let teacher = Distillation { states: &states, head: &teacher_head, weight: 0.75 };
        let loss = distillation_loss(&ours, &head, &labels, teacher, cpu()) / positions as f64;
        (&loss + &expected).backward();
        assert_close(&loss, &expected, 1e-5, "loss");
        assert_close(&ours.grad(), &plain.grad(), 1e-5, "gradient");
    }
}
