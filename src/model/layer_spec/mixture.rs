//! Describes a mixture of experts (MoE), in which a router sends each token to a few of many MLPs.
//!
//! Nibble quantizes and calibrates each expert's three matrices as ordinary linear layers.
//! transformers holds them in two stacks, which is how PEFT adapts them and how some checkpoints store
//! them.

use super::{Activation, LinearSpec, MlpSpec, Name, NormSpec, TensorSpec};
use crate::params::Tuning;

#[derive(Clone, Debug)]
pub struct MixtureSpec {
    pub router: RouterSpec,
    pub experts: ExpertsSpec,
    /// Every token also passes through this MLP.
    pub shared: Option<MlpSpec>,
    /// The sigmoid of the input's product with this `[1, hidden]` weight gates the shared MLP.
    pub shared_gate: Option<TensorSpec>,
    /// These normalize the experts' input, in place of the layer's own norm, the experts' output, and
    /// the shared MLP's output.
    pub branch_norms: Option<[NormSpec; 3]>,
}

#[derive(Clone, Debug)]
pub struct RouterSpec {
    /// This is `[experts, hidden]`.
    pub weight: TensorSpec,
    pub bias: Option<TensorSpec>,
    /// This is added to the scores to choose the experts, but not to weigh them.
    pub choice_bias: Option<TensorSpec>,
    /// With this gain, the router reads the residual stream through an RMSNorm of its own, divided
    /// by `√hidden`.
    pub input_gain: Option<TensorSpec>,
    /// These multiply each expert's weight.
    pub expert_gains: Option<TensorSpec>,
    pub routing: Routing,
}

/// How a router's logits become a choice of experts, and their weights.
#[derive(Clone, Copy, Debug)]
pub struct Routing {
    pub scoring: Scoring,
    pub top_k: i64,
    /// The experts form this many groups, of which a token may use only the best `top_groups`.
    pub groups: i64,
    pub top_groups: i64,
    /// Whether a token's weights are divided by their sum.
    pub normalizes: bool,
    pub scale: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    Softmax,
    Sigmoid,
}

#[derive(Clone, Debug)]
pub struct ExpertsSpec {
    pub stacks: ExpertStacks,
    pub mlps: Vec<MlpSpec>,
    /// These are the `[experts, outputs]` biases of the two stacks.
    pub biases: Option<[TensorSpec; 2]>,
}

/// The names and the sizes of one layer's experts.
#[derive(Clone, Copy, Debug)]
pub struct ExpertStacks {
    /// The experts' path in a checkpoint, from their layer.
    pub path: &'static str,
    /// The experts' path in transformers' model, from their layer.
    pub peft_path: &'static str,
    /// The names of one expert's gate, up and down projections.
    pub matrices: [&'static str; 3],
    pub count: usize,
    pub hidden: i64,
    pub intermediate: i64,
    /// Whether other tools read the family's float experts only from stacks.
    pub is_stacked: bool,
    /// Whether a float stack is `[experts, inputs, outputs]`, and not `[experts, outputs, inputs]`.
    pub inputs_first: bool,
    /// Whether the gate's and the up projection's outputs alternate in their stack.
    pub interleaves_gate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpertStack {
    GateUp,
    Down,
}

/// One matrix of one expert.
#[derive(Clone, Copy, Debug)]
pub struct ExpertMatrix {
    pub stacks: ExpertStacks,
    pub expert: usize,
    /// This is its index in [`ExpertStacks::matrices`].
    pub matrix: usize,
}

impl ExpertStack {
    pub const BOTH: [ExpertStack; 2] = [ExpertStack::GateUp, ExpertStack::Down];

    pub fn name(self) -> &'static str {
        match self {
            ExpertStack::GateUp => "gate_up_proj",
            ExpertStack::Down => "down_proj",
        }
    }

    /// Returns the indices of its matrices in [`ExpertStacks::matrices`].
    pub fn matrices(self) -> std::ops::Range<usize> {
        match self {
            ExpertStack::GateUp => 0..2,
            ExpertStack::Down => 2..3,
        }
    }
}

impl ExpertStacks {
    /// Returns the `[outputs, inputs]` of one expert's part of a stack.
    pub fn shape(self, stack: ExpertStack) -> [i64; 2] {
        match stack {
            ExpertStack::GateUp => [2 * self.intermediate, self.hidden],
            ExpertStack::Down => [self.hidden, self.intermediate],
        }
    }

    /// Returns how many experts may be dequantized together, to run as one group.
    pub fn largest_group(self) -> usize {
        const GROUP_WEIGHTS: i64 = 1 << 26;
        let [outputs, inputs] = self.shape(ExpertStack::GateUp);
        ((GROUP_WEIGHTS / (outputs * inputs)) as usize).clamp(1, self.count)
    }

    /// Returns the number of weights that such a group has in its larger stack.
    pub fn group_weights(self) -> i64 {
        self.largest_group() as i64 * self.shape(ExpertStack::GateUp).iter().product::<i64>()
    }

    /// Returns a stack's name in a checkpoint, from its layer.
    pub fn name(self, stack: ExpertStack) -> String {
        format!("{}.{}", self.path, stack.name())
    }

    /// Returns whether a stack of the layer at `layer` gets an adapter. `target_modules` may name the
    /// stack, or each of its matrices.
    pub fn is_adapted(self, stack: ExpertStack, layer: &str, tuning: &Tuning) -> bool {
        let names_matrix = |matrix| {
            let path = ExpertMatrix { stacks: self, expert: 0, matrix }.path();
            tuning.adapts(&format!("{layer}.{path}"))
        };
        tuning.adapts(&format!("{layer}.{}", self.name(stack)))
            || stack.matrices().all(names_matrix)
    }

    /// Returns the path, from the layer, under which PEFT saves a stack's adapter. It wraps the
    /// experts' module once for each adapted stack, the gate's first.
    pub fn adapter_path(self, stack: ExpertStack, adapts_both: bool) -> String {
        match stack {
            ExpertStack::GateUp if adapts_both => format!("{}.base_layer", self.peft_path),
            ExpertStack::GateUp | ExpertStack::Down => self.peft_path.to_owned(),
        }
    }

    pub(in crate::model) fn describe(self, activation: Activation) -> ExpertsSpec {
        let mlp = |expert| {
            let [gate, up, down] = [0, 1, 2].map(|matrix| {
                let own = ExpertMatrix { stacks: self, expert, matrix };
                let gguf = ["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"][matrix];
                let [outputs, inputs] = own.shape();
                let name = Name::with_gguf(&own.path(), gguf);
                LinearSpec { expert: Some(own), ..LinearSpec::new(name, inputs, outputs, false) }
            });
            MlpSpec { up: vec![gate, up], activation, down }
        };
        ExpertsSpec { stacks: self, mlps: (0..self.count).map(mlp).collect(), biases: None }
    }
}

impl ExpertMatrix {
    pub fn stack(self) -> ExpertStack {
        if self.matrix < 2 { ExpertStack::GateUp } else { ExpertStack::Down }
    }

    /// Returns its `[outputs, inputs]`.
    pub fn shape(self) -> [i64; 2] {
        let [outputs, inputs] = self.stacks.shape(self.stack());
        [outputs / self.stack().matrices().len() as i64, inputs]
    }

    /// Returns its path, from its layer.
    pub fn path(self) -> String {
        format!("{}.{}.{}", self.stacks.path, self.expert, self.stacks.matrices[self.matrix])
    }

    /// Returns the path of its layer, given its own whole path.
    pub fn layer(self, path: &str) -> &str {
        &path[..path.len() - self.path().len() - 1]
    }
}

impl MixtureSpec {
    pub(super) fn tensors(&self) -> Vec<&TensorSpec> {
        let RouterSpec { weight, bias, choice_bias, input_gain, expert_gains, .. } = &self.router;
        let optional = [bias, choice_bias, input_gain, expert_gains, &self.shared_gate];
        let biases = self.experts.biases.iter().flatten();
        [weight].into_iter().chain(optional.into_iter().flatten()).chain(biases).collect()
    }
}
