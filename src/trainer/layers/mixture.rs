//! A mixture of experts: the router, and the sum of the routed experts and the shared one. It must
//! match each family's sparse block in transformers.

use nibble::model::layer_spec::{Routing, Scoring};
use tch::{Kind, Tensor};

use super::{Experts, Input, Mlp, Norm, Pass};

/// The fields are those of `RouterSpec`, in f32.
pub struct Router {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub choice_bias: Option<Tensor>,
    pub input_norm: Option<Norm>,
    pub expert_gains: Option<Tensor>,
    pub routing: Routing,
}

pub struct Mixture {
    pub router: Router,
    pub experts: Experts,
    pub shared: Option<Mlp>,
    pub shared_gate: Option<Tensor>,
    /// These normalize the experts' input, the experts' output and the shared MLP's output.
    pub branch_norms: [Option<Norm>; 3],
}

/// What the experts read, and where each token goes.
pub struct Routed {
    /// These are the `[tokens, hidden]` inputs of the routed experts and of the shared one.
    pub input: Tensor,
    pub shared_input: Tensor,
    /// These are each token's experts and their weights, `[tokens, top_k]`.
    pub choices: Tensor,
    pub weights: Tensor,
    /// These are the router's scores for all experts, `[tokens, experts]`.
    pub scores: Tensor,
}

impl Router {
    /// Returns each token's experts, given its scores.
    fn choose(&self, scores: &Tensor) -> Tensor {
        let Routing { top_k, groups, top_groups, .. } = self.routing;
        let mut ranked =
            self.choice_bias.iter().fold(scores.detach(), |scores, bias| scores + bias);
        if top_groups < groups {
            let by_group = ranked.unflatten(1, [groups, -1]);
            let merits = by_group.topk(2, 2, true, false).0.sum_dim_intlist(2, false, None);
            let best = merits.topk(top_groups, 1, true, false).1;
            let penalties = merits.full_like(f64::NEG_INFINITY).scatter_value(1, &best, 0.0);
            ranked = (by_group + penalties.unsqueeze(2)).flatten(1, 2);
        }
        ranked.topk(top_k, 1, true, true).1
    }

    fn weigh(&self, scores: &Tensor, choices: &Tensor) -> Tensor {
        let mut weights = scores.gather(1, choices, false);
        if self.routing.normalizes {
            weights = &weights / (weights.sum_dim_intlist(1, true, None) + 1e-20);
        }
        let weights = weights * self.routing.scale;
        self.expert_gains.iter().fold(weights, |weights, gains| weights * gains.take(choices))
    }
}

impl Mixture {
    /// Routes the tokens of the residual stream. `norm` is the layer's norm before its feed-forward
    /// network.
    pub fn choose_experts(&self, stream: &Tensor, norm: &Norm) -> Routed {
        let Mixture { router, experts, branch_norms: [input_norm, ..], .. } = self;
        let kind = experts.compute.storage_kind();
        let shared_input = norm.forward(stream, kind);
        let seen = match &router.input_norm {
            Some(norm) => norm.forward(stream, Kind::Float) / (stream.size()[1] as f64).sqrt(),
            None => shared_input.to_kind(Kind::Float),
        };
        let logits = seen.linear(&router.weight, router.bias.as_ref());
        let scores = match router.routing.scoring {
            Scoring::Softmax => logits.softmax(1, None),
            Scoring::Sigmoid => logits.sigmoid(),
        };
        let choices = router.choose(&scores);
        Routed {
            input: input_norm
                .as_ref()
                .map_or_else(|| shared_input.shallow_clone(), |norm| norm.forward(stream, kind)),
            shared_input,
            weights: router.weigh(&scores, &choices),
            choices,
            scores,
        }
    }

    /// Returns the sum of the experts' outputs, `[tokens, hidden]`.
    pub fn forward(&self, routed: &Routed, pass: Pass) -> Tensor {
        let [_, after_experts, after_shared] = &self.branch_norms;
        let through = |output: Tensor, norm: &Option<Norm>| {
            norm.iter().fold(output, |output, norm| norm.forward(&output, Kind::Float))
        };
        let Routed { input, shared_input, choices, weights, .. } = routed;
        let output = through(self.experts.forward(input, choices, weights, pass), after_experts);
        let Some(shared) = &self.shared else { return output };
        let of_shared = shared.forward(Input::kept(shared_input.shallow_clone()), pass);
        let of_shared = self.shared_gate.iter().fold(of_shared, |own, gate| {
            own * shared_input.to_kind(Kind::Float).matmul(&gate.tr()).sigmoid()
        });
        output + through(of_shared, after_shared)
    }
}

/// Returns the load-balancing loss of Switch Transformers (<https://arxiv.org/abs/2101.03961>), as
/// transformers' `load_balancing_loss_func` does: `experts × Σ share × probability`, where each
/// expert's share of the tokens and its mean probability are taken over all layers together.
pub fn load_balancing_loss(scores_by_layer: &[Tensor], top_k: i64) -> Tensor {
    let scores = Tensor::cat(scores_by_layer, 0);
    let choices = scores.detach().topk(top_k, 1, true, false).1;
    let shares =
        scores.detach().zeros_like().scatter_value(1, &choices, 1.0).mean_dim(0, false, None);
    (shares * scores.mean_dim(0, false, None)).sum(None) * scores.size()[1]
}
