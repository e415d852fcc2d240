//! Runs one layer's routed experts, each on the tokens that chose it.
//!
//! The choices are read on the host once for the whole layer, and the tokens are sorted by expert.
//! Where products are fused with dequantization, the experts then run one after another. Elsewhere,
//! experts with similar loads are padded to one length and run as a group, by batched products.

use std::cell::OnceCell;
use std::rc::Rc;

use nibble::model::layer_spec::{Activation, ExpertStack, ExpertStacks};
use tch::{Kind, Tensor};

use super::mlp::activate;
use super::{FusedLinear, Input, Linear, Lora, Mlp, Pass, Weight};
use crate::ffi::{upload, with_backward};
use crate::kernels::Kernels;
use crate::quant::{QuantizedWeight, dequantize_stacked};
use crate::runtime::context::Compute;

/// An expert joins a group if that pads it by at most this many tokens, or by a quarter.
const FREE_PADDING: usize = 64;

pub enum ExpertWeights {
    /// These are each expert's gate, up and down projections.
    Separate(Vec<[Weight; 3]>),
    /// These are the two stacks of a checkpoint that is tuned in full, in that checkpoint's layout.
    Stacked { stacks: [Tensor; 2], inputs_first: bool },
}

/// The LoRA adapters of all experts in one stack, in the layout of PEFT's `ParamWrapper`.
pub struct ExpertAdapter {
    /// This is `lora_A`, `[experts · rank, in]`.
    pub down: Tensor,
    /// This is `lora_B`, `[out, rank · experts]`.
    pub up: Tensor,
    pub scale: f64,
}

pub struct Experts {
    pub stacks: ExpertStacks,
    pub weights: ExpertWeights,
    /// Each of these belongs to one stack, the gate's first.
    pub adapters: [Option<ExpertAdapter>; 2],
    pub biases: Option<[Tensor; 2]>,
    pub activation: Activation,
    pub compute: Compute,
}

/// Splits a tensor's axis of one stack's outputs into the stack's matrices.
pub fn split_stack(
    tensor: &Tensor,
    axis: i64,
    stacks: ExpertStacks,
    stack: ExpertStack,
) -> Vec<Tensor> {
    match stack {
        ExpertStack::GateUp if stacks.interleaves_gate => {
            tensor.unflatten(axis, [-1, 2]).unbind(axis + 1)
        }
        ExpertStack::GateUp => tensor.chunk(2, axis),
        ExpertStack::Down => vec![tensor.shallow_clone()],
    }
}

/// The adapters of some experts: `down` is `[experts, rank, in]`, and `up` is `[experts, out, rank]`
/// with the gate's rows first.
struct Factors {
    down: Tensor,
    up: Tensor,
    scale: f64,
}

impl ExpertAdapter {
    fn factors(&self, experts: &Tensor, stacks: ExpertStacks, stack: ExpertStack) -> Factors {
        let count = stacks.count as i64;
        let up = self.up.unflatten(1, [-1, count]).permute([2, 0, 1]).index_select(0, experts);
        Factors {
            down: self.down.unflatten(0, [count, -1]).index_select(0, experts),
            up: Tensor::cat(&split_stack(&up, 1, stacks, stack), 1),
            scale: self.scale,
        }
    }

    /// Returns one expert's matrices of a stack as linear layers that have this adapter, if any.
    pub fn linears(
        adapter: Option<&ExpertAdapter>,
        (stacks, stack, expert): (ExpertStacks, ExpertStack, usize),
        weights: Vec<Weight>,
        compute: Compute,
    ) -> Vec<Linear> {
        let factors = adapter.map(|adapter| {
            let only = upload(&Tensor::from_slice(&[expert as i64]), adapter.up.device());
            adapter.factors(&only, stacks, stack)
        });
        linears(weights, factors.as_ref(), compute)
    }
}

/// Makes linear layers of one expert's weights of one stack, and of its factors.
fn linears(weights: Vec<Weight>, factors: Option<&Factors>, compute: Compute) -> Vec<Linear> {
    let ups = factors.map(|factors| factors.up.squeeze_dim(0).chunk(weights.len() as i64, 0));
    let mut ups = ups.into_iter().flatten();
    let linear = |weight: Weight| {
        let lora = match (&weight, factors.zip(ups.next())) {
            (Weight::Frozen(base), Some((factors, up))) => Some(Lora {
                down: factors.down.squeeze_dim(0),
                up,
                magnitude: None,
                base: Rc::clone(base),
                base_squares: OnceCell::new(),
                scale: factors.scale,
                dropout: 0.0,
                compute,
            }),
            _ => None,
        };
        Linear { weight, bias: None, lora }
    };
    weights.into_iter().map(linear).collect()
}

/// The order in which the choices of all tokens are computed. A slot is one row of one expert's input.
struct Dispatch {
    /// These are the experts that have tokens, in the order in which they run.
    experts: Vec<usize>,
    /// Each group has this many experts, with this many slots each.
    groups: Vec<[i64; 2]>,
    /// This is the choice that each slot computes. A padding slot repeats one, and is never read.
    choice_of_slot: Vec<i64>,
    slot_of_choice: Vec<i64>,
}

impl Dispatch {
    fn new(choices: &[i64], count: usize, largest_group: usize) -> Dispatch {
        let mut by_expert = vec![Vec::new(); count];
        (0..).zip(choices).for_each(|(choice, &expert)| by_expert[expert as usize].push(choice));
        let mut experts =
            Vec::from_iter((0..count).filter(|&expert| !by_expert[expert].is_empty()));
        experts.sort_by_key(|&expert| std::cmp::Reverse(by_expert[expert].len()));
        let mut groups = Vec::new();
        let mut choice_of_slot = Vec::new();
        let mut slot_of_choice = vec![0; choices.len()];
        let mut rest = &experts[..];
        while let Some(&busiest) = rest.first() {
            let slots = by_expert[busiest].len();
            let fits =
                |expert: &&usize| slots - by_expert[**expert].len() <= FREE_PADDING.max(slots / 4);
            let group;
            (group, rest) = rest.split_at(rest.iter().take(largest_group).take_while(fits).count());
            groups.push([group.len() as i64, slots as i64]);
            for own in group.iter().map(|&expert| &by_expert[expert]) {
                let first = choice_of_slot.len();
                (first..)
                    .zip(own)
                    .for_each(|(slot, &choice)| slot_of_choice[choice as usize] = slot as i64);
                choice_of_slot.extend(own);
                choice_of_slot.resize(first + slots, own[0]);
            }
        }
        Dispatch { experts, groups, choice_of_slot, slot_of_choice }
    }
}

impl Experts {
    /// Returns the weights of one stack, for each of these experts.
    fn weights_of(&self, stack: ExpertStack, experts: &[usize]) -> Vec<Vec<Weight>> {
        match &self.weights {
            ExpertWeights::Separate(all) => {
                let own = |&expert: &usize| {
                    all[expert][stack.matrices()].iter().map(Weight::share).collect()
                };
                experts.iter().map(own).collect()
            }
            ExpertWeights::Stacked { stacks, inputs_first } => {
                let all = stacks[stack as usize].unbind(0);
                let trainable = |tensor| Weight::Trainable {
                    tensor,
                    inputs_first: false,
                    compute: self.compute,
                };
                let own = |&expert: &usize| {
                    let matrix =
                        if *inputs_first { all[expert].tr() } else { all[expert].shallow_clone() };
                    split_stack(&matrix, 0, self.stacks, stack).into_iter().map(trainable).collect()
                };
                experts.iter().map(own).collect()
            }
        }
    }

    /// Returns one expert as an MLP of its own, without its biases.
    pub fn expert(&self, expert: usize) -> Mlp {
        let Experts { stacks, activation, compute, .. } = *self;
        let [up, down] = ExpertStack::BOTH.map(|stack| {
            let adapter = self.adapters[stack as usize].as_ref();
            let weights = self.weights_of(stack, &[expert]).remove(0);
            let linears =
                ExpertAdapter::linears(adapter, (stacks, stack, expert), weights, compute);
            FusedLinear::new(linears, compute)
        });
        Mlp { up, activation, down, kernels: compute.kernels }
    }

    /// Returns the `[experts, 2 · intermediate]` biases of the gate and the up projection.
    pub fn gate_up_biases(&self) -> Option<Tensor> {
        let [bias, _] = self.biases.as_ref()?;
        Some(Tensor::cat(&split_stack(bias, 1, self.stacks, ExpertStack::GateUp), 1))
    }

    /// Returns how many experts may run as one group.
    fn largest_group(&self) -> usize {
        let is_batchable = |weight: &Weight| match weight {
            Weight::Frozen(_) | Weight::Trainable { .. } => true,
            Weight::LearnedScales(_) | Weight::Slb(_) | Weight::SlbPacked(_) => false,
        };
        match (self.compute.kernels, &self.weights) {
            (Kernels::Cpu(_), _) => 1,
            (_, ExpertWeights::Separate(all)) if !all.iter().flatten().all(is_batchable) => 1,
            (Kernels::Cuda(_) | Kernels::Portable, _) => self.stacks.largest_group(),
        }
    }

    /// Returns `Σ weight × expert(input)` over each token's `choices`, as `[tokens, hidden]` in f32.
    pub fn forward(
        &self,
        input: &Tensor,
        choices: &Tensor,
        weights: &Tensor,
        pass: Pass,
    ) -> Tensor {
        let Experts { stacks, activation, compute, .. } = *self;
        let on_device = |indices: &[i64]| upload(&Tensor::from_slice(indices), input.device());
        let top_k = choices.size()[1];
        let on_host = Vec::<i64>::try_from(choices.flatten(0, 1)).expect("they are indices");
        let dispatch = Dispatch::new(&on_host, stacks.count, self.largest_group());
        let members = Vec::from_iter(dispatch.groups.iter().map(|[experts, _]| *experts));
        let slots = Vec::from_iter(dispatch.groups.iter().map(|[experts, slots]| experts * slots));
        let experts = on_device(&Vec::from_iter(dispatch.experts.iter().map(|&own| own as i64)));
        let choice_of_slot = on_device(&dispatch.choice_of_slot);
        let token_of_slot = choice_of_slot.floor_divide_scalar(top_k);

        // Each of these gives its part for one group after another.
        let by_slots = |all: &Tensor| all.split_with_sizes(&slots, 0).into_iter();
        let inputs = by_slots(&input.index_select(0, &token_of_slot)).zip(by_slots(&token_of_slot));
        let gains = weights.view([-1, 1]).index_select(0, &choice_of_slot);
        let gains = by_slots(&gains.to_kind(compute.storage_kind()));
        let mut biases = self.gate_up_biases().into_iter().flat_map(|all| {
            all.index_select(0, &experts)
                .to_kind(compute.storage_kind())
                .split_with_sizes(&members, 0)
        });
        let [mut ups, mut downs] = ExpertStack::BOTH.map(|stack| {
            let adapter = self.adapters[stack as usize].as_ref().filter(|_| pass.uses_adapters());
            let factors = adapter.map(|adapter| adapter.factors(&experts, stacks, stack));
            let factors = factors.into_iter().flat_map(|Factors { down, up, scale }| {
                let [downs, ups] = [down, up].map(|all| all.split_with_sizes(&members, 0));
                downs.into_iter().zip(ups).map(move |(down, up)| Factors { down, up, scale })
            });
            (self.weights_of(stack, &dispatch.experts).into_iter(), factors)
        });

        let mut outputs = Vec::new();
        for ((&members, (gathered, tokens)), gains) in members.iter().zip(inputs).zip(gains) {
            let project = |input, (weights, factors): &mut (std::vec::IntoIter<_>, _)| {
                let weights = Vec::from_iter(weights.take(members as usize));
                project(input, weights, Iterator::next(factors), compute, pass)
            };
            let source = input.detach();
            let gathered = Input::recomputed(gathered, move || source.index_select(0, &tokens));
            let mut gate_up = project(gathered, &mut ups);
            if let Some(biases) = biases.next() {
                gate_up = (gate_up.unflatten(0, [members, -1]) + biases.unsqueeze(1)).flatten(0, 1);
            }
            // The weight is applied here, where the features are fewer, so that the backward pass
            // need not keep each expert's output.
            let weighted =
                move |inner: &Tensor| activate(inner, activation, compute.kernels) * &gains;
            outputs.push(project(Input::derived(&gate_up, weighted), &mut downs));
        }
        let by_choice =
            Tensor::cat(&outputs, 0).index_select(0, &on_device(&dispatch.slot_of_choice));
        let sum = by_choice.unflatten(0, [-1, top_k]).sum_dim_intlist(1, false, Kind::Float);
        self.biases.iter().fold(sum, |sum, [_, bias]| {
            let dense = weights.new_zeros(
                [weights.size()[0], stacks.count as i64],
                (Kind::Float, weights.device()),
            );
            sum.addmm(&dense.scatter(1, choices, weights), bias)
        })
    }
}

/// Multiplies each expert's equal share of the `[slots, in]` input by its weights of one stack, with
/// its adapter.
fn project(
    input: Input,
    mut weights: Vec<Vec<Weight>>,
    factors: Option<Factors>,
    compute: Compute,
    pass: Pass,
) -> Tensor {
    if let [_] = weights[..] {
        let linears = linears(weights.remove(0), factors.as_ref(), compute);
        return FusedLinear::new(linears, compute).forward(input, pass);
    }
    let input = input.into_value().unflatten(0, [weights.len() as i64, -1]);
    let frozen = weights.iter().flatten().map(|weight| match weight {
        Weight::Frozen(frozen) => Some(Rc::clone(frozen)),
        _ => None,
    });
    let mut output = match frozen.collect::<Option<Vec<_>>>() {
        Some(frozen) => {
            multiply_frozen(&input, frozen, pass.is_decoding()).to_kind(compute.storage_kind())
        }
        None => {
            let all = Vec::from_iter(weights.iter().flatten().map(|weight| weight.values(pass)));
            let stack = Tensor::cat(&all, 0).unflatten(0, [weights.len() as i64, -1]);
            compute.product(&input, &stack.mt())
        }
    };
    if let Some(Factors { down, up, scale }) = factors {
        let reduced = compute.product(&input, &down.mt()) * scale;
        output = compute.round(&output.baddbmm(&reduced, &compute.round(&up).mt(), 1, 1));
    }
    output.flatten(0, 1)
}

/// Returns the `[experts, slots, out]` product with frozen matrices, which are dequantized again in
/// the backward pass. They are in the order of the experts, and share one format.
fn multiply_frozen(
    input: &Tensor,
    matrices: Vec<Rc<dyn QuantizedWeight>>,
    keeps_rows_apart: bool,
) -> Tensor {
    let (compute, experts, kind) = (matrices[0].compute(), input.size()[0], input.kind());
    let stack = move |matrices: &[Rc<dyn QuantizedWeight>]| {
        let all = Vec::from_iter(matrices.iter().map(|own| &**own));
        dequantize_stacked(&all, compute.storage_kind()).unflatten(0, [experts, -1])
    };
    let saved = matrices.clone();
    with_backward(
        &[input],
        || {
            compute.product(
                &matrices[0].prepare(&input.flatten(0, 1), keeps_rows_apart).view_as(input),
                &stack(&matrices).mt(),
            )
        },
        move |gradient| vec![compute.product(&gradient, &stack(&saved)).to_kind(kind)],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_choice_has_a_slot_of_its_expert_and_a_busy_expert_pads_no_idle_one() {
        let choices = [vec![3; 400], vec![0; 320], vec![5; 9], vec![1; 2], vec![4; 1]].concat();
        let dispatch = Dispatch::new(&choices, 6, 2);
        assert_eq!(dispatch.experts, [3, 0, 5, 1, 4]);
        assert_eq!(dispatch.groups, [[2, 400], [2, 9], [1, 1]]);
        for (choice, &slot) in (0..).zip(&dispatch.slot_of_choice) {
            assert_eq!(dispatch.choice_of_slot[slot as usize], choice);
        }
        assert_eq!(Dispatch::new(&choices, 6, 8).groups, [[2, 400], [3, 9]]);
    }
}
