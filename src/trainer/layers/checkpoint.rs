//! Gradient checkpointing (<https://arxiv.org/abs/1604.06174>), which trades a second forward pass for
//! the memory of a step's activations.

use std::rc::Rc;

use tch::{Kind, Tensor};

use crate::ffi::{grad_enabled, unrecorded, with_backward};

/// Runs `step` and keeps only its inputs. The backward pass runs it again, which is also when the
/// parameters that it uses get their gradients. Every tensor is `[tokens, features]`.
pub fn checkpointed<const N: usize, const M: usize>(
    inputs: [Option<&Tensor>; N],
    step: impl Fn([Option<&Tensor>; N]) -> [Option<Tensor>; M] + 'static,
) -> [Option<Tensor>; M] {
    if !grad_enabled() {
        return step(inputs);
    }
    let outputs = unrecorded(|| step(inputs));
    let layout = outputs.each_ref().map(|own| own.as_ref().map(|own| (own.size()[1], own.kind())));
    let kept = Rc::new(inputs.map(|own| own.map(|own| own.detach().set_requires_grad(true))));
    // An input may want no gradient, as frozen embeddings do, but the parameters must still be reached.
    let tracked = inputs.iter().zip(kept.iter()).filter_map(|(&given, kept)| {
        Some(if given?.requires_grad() { given? } else { kept.as_ref()? })
    });
    let again = Rc::clone(&kept);
    let backward = move |gradient: Tensor| {
        tch::with_grad(|| {
            let outputs = side_by_side(step(again.each_ref().map(Option::as_ref)));
            (outputs * gradient).sum(None).backward()
        });
        again.iter().flatten().map(Tensor::grad).collect()
    };
    let joined = with_backward(&Vec::from_iter(tracked), || side_by_side(outputs), backward);
    let mut parts = match &Vec::from_iter(layout.iter().flatten().map(|(width, _)| *width))[..] {
        [_] => vec![joined],
        widths => joined.split_with_sizes(widths, 1),
    }
    .into_iter();
    layout.map(|own| own.and_then(|(_, kind)| Some(parts.next()?.to_kind(kind).contiguous())))
}

/// Joins the outputs into the single tensor that a custom backward pass can have.
fn side_by_side<const M: usize>(outputs: [Option<Tensor>; M]) -> Tensor {
    match &Vec::from_iter(outputs.into_iter().flatten())[..] {
        [only] => only.shallow_clone(),
        all => Tensor::cat(&Vec::from_iter(all.iter().map(|own| own.to_kind(Kind::Float))), 1),
    }
}
