//! Chunked linear cross-entropy: the output head and its loss, a chunk of positions at a time, so
//! that the logits never exist whole.

use nibble::plan::memory::TextPlan;
use tch::{Kind, Tensor};

use super::{Pass, Weight};
use crate::ffi::{grad_enabled, with_backward};
use crate::kernels;
use crate::runtime::context::Context;

/// The loss and the number of correct predictions, each summed over the targets. They stay on the
/// device.
pub struct Score {
    pub loss: Tensor,
    pub correct: Tensor,
}

/// `hidden` is `[targets, features]`, and holds the target positions only. Each chunk's gradient is
/// taken while its logits are at hand.
pub fn cross_entropy(hidden: &Tensor, head: &Weight, labels: &Tensor, context: Context) -> Score {
    let training = grad_enabled() && hidden.requires_grad();
    let mut loss = Tensor::zeros([], (Kind::Float, hidden.device()));
    let mut correct = loss.zeros_like();
    let mut gradients = Vec::new();
    let mut head_gradient: Option<Tensor> = None;
    let count =
        TextPlan::head_chunks(hidden.size()[0] as usize, head.outputs() as usize, context.budget)
            as i64;
    for (chunk, labels) in hidden.detach().chunk(count, 0).into_iter().zip(labels.chunk(count, 0)) {
        let chunk = chunk.detach().set_requires_grad(training);
        let (chunk_loss, chunk_correct) = kernels::cross_entropy(
            &head.multiply(&chunk, chunk.kind(), Pass::Eval),
            &labels,
            context.kernels,
        );
        correct += chunk_correct;
        if training {
            let inputs: Vec<&Tensor> = [&chunk].into_iter().chain(head.trainable()).collect();
            let mut found = Tensor::run_backward(&[&chunk_loss], &inputs, false, false).into_iter();
            gradients.extend(found.next());
            head_gradient = head_gradient.into_iter().chain(found).reduce(|sum, part| sum + part);
        }
        loss += chunk_loss.detach();
    }
    let inputs: Vec<&Tensor> = [hidden].into_iter().chain(head.trainable()).collect();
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

    #[test]
    fn chunks_give_the_loss_and_gradient_of_the_whole() {
        let positions = 1501;
        assert!(TextPlan::head_chunks(positions as usize, 11, cpu().budget) > 2);
        let weight = random(&[11, 8], 0);
        let labels = Tensor::arange(positions, tch::kind::INT64_CPU).remainder(11);
        let [ours, plain] = [(); 2].map(|()| random(&[positions, 8], 1).set_requires_grad(true));
        let expected = plain.matmul(&weight.tr()).cross_entropy_for_logits(&labels);
        let head = Weight::Frozen(Rc::new(Dense { weight, compute: portable() }));
        let loss = cross_entropy(&ours, &head, &labels, cpu()).loss / positions as f64;
        (&loss + &expected).backward();
        assert_close(&loss, &expected, 1e-6, "loss");
        assert_close(&ours.grad(), &plain.grad(), 1e-5, "gradient");
    }
}
