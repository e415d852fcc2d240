//! Loads a decoder's blocks. The order in which it loads their modules becomes the order of the
//! trainable parameters.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::architecture::Stack;
use nibble::model::layer_spec::{
    self, AttentionSpec, DeltaRuleSpec, KeyValueSource, LatentAttentionSpec, LayerInputSpec,
    LinearSpec, MixtureSpec, NormSpec, QueryScale, TensorSpec, TokenMixer,
};
use tch::Tensor;

use crate::kernels::{DeltaHeads, HeadLayout};
use crate::layers::{
    Attention, Block, DeltaRule, DeltaRuleCore, FeedForward, LatentAttention, LayerInput, Mixer,
    Mixture, Norm, Router, SoftmaxAttention,
};
use crate::models::from_spec::{linears, mlp, norm};
use crate::models::loader::Loader;

/// Loads the block of this index from the model's body.
pub fn load(body: &Loader, stack: &Stack, index: usize) -> Result<Rc<Block>> {
    let (layer, spec) = (&body.at(&stack.path).at(index), &stack.layers[index]);
    Ok(Rc::new(Block {
        index,
        mixer_norm: norm(layer, &spec.mixer_norm)?,
        mixer: match &spec.mixer {
            TokenMixer::Attention(own) => Mixer::Attention(attention(layer, own)?),
            TokenMixer::LatentAttention(own) => Mixer::Latent(latent_attention(layer, own)?),
            TokenMixer::DeltaRule(own) => Mixer::DeltaRule(delta_rule(layer, own)?),
        },
        key_values_from: spec.attention().and_then(|own| match own.key_values {
            KeyValueSource::SharedBy { layer } => Some(layer),
            KeyValueSource::Projected | KeyValueSource::ValuesFromKeys => None,
        }),
        feed_forward_norm: norm(layer, &spec.feed_forward_norm)?,
        feed_forward: match &spec.feed_forward {
            layer_spec::FeedForward::Dense(own) => FeedForward::Dense(mlp(layer, own)?),
            layer_spec::FeedForward::Mixture(own) => {
                FeedForward::Mixture(mixture(layer, own, spec.feed_forward_norm.eps)?.into())
            }
        },
        output_norms: norms(layer, spec.output_norms.iter().flatten())?,
        layer_input: spec.layer_input.as_ref().map(|own| layer_input(layer, own)).transpose()?,
        output_scale: optional(layer, &spec.output_scale)?,
        kind: layer.precision().dense.storage_kind(),
    }))
}

/// Loads up to `N` norms.
fn norms<'a, const N: usize>(
    layer: &Loader,
    specs: impl Iterator<Item = &'a NormSpec>,
) -> Result<[Option<Norm>; N]> {
    let mut loaded = specs.map(|spec| norm(layer, spec)).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(std::array::from_fn(|_| loaded.next()))
}

fn optional(layer: &Loader, spec: &Option<TensorSpec>) -> Result<Option<Tensor>> {
    spec.as_ref().map(|spec| layer.tensor(spec)).transpose()
}

/// Makes an RMSNorm whose gain is not stored as a norm's.
fn rms_norm(layer: &Loader, weight: Tensor, eps: f64) -> Norm {
    Norm { weight, bias: None, adds_one: false, eps, kernels: layer.context().kernels }
}

fn attention(layer: &Loader, spec: &AttentionSpec) -> Result<Attention> {
    let projection = linears(layer, &spec.qkv)?;
    let output = linears(layer, [&spec.output])?;
    let [query_norm, key_norm] = norms(layer, spec.norms())?;
    let value_norm = (key_norm.as_ref().filter(|_| spec.normalizes_values))
        .map(|of_keys| rms_norm(layer, of_keys.weight.detach().ones_like(), of_keys.eps));
    let AttentionSpec { heads, kv_heads, head_dim, window, .. } = *spec;
    Ok(Attention {
        projection,
        output,
        norms: [query_norm, key_norm, value_norm],
        rope: spec.rope,
        key_values: spec.key_values,
        shares_key_values: spec.shares_key_values,
        has_output_gate: spec.has_output_gate,
        softmax: SoftmaxAttention {
            heads: HeadLayout { queries: heads, keys: kv_heads, size: head_dim, window },
            query_scale: spec.query_scale,
            sinks: optional(layer, &spec.sinks)?,
            compute: layer.precision().dense,
        },
    })
}

fn latent_attention(layer: &Loader, spec: &LatentAttentionSpec) -> Result<LatentAttention> {
    let expansion = |(own_norm, linear): &(NormSpec, LinearSpec)| {
        anyhow::Ok((norm(layer, own_norm)?, linears(layer, [linear])?))
    };
    let LatentAttentionSpec { heads, unrotated_dim, rotary_dim, value_dim, query_scale, .. } =
        *spec;
    let size = unrotated_dim + rotary_dim;
    Ok(LatentAttention {
        projection: linears(layer, &spec.inputs)?,
        queries: spec.queries.as_ref().map(expansion).transpose()?,
        key_values: expansion(&spec.key_values)?,
        output: linears(layer, [&spec.output])?,
        rotary_dim,
        value_dim,
        softmax: SoftmaxAttention {
            heads: HeadLayout { queries: heads, keys: heads, size, window: None },
            query_scale: (query_scale != 1.0).then_some(QueryScale::Constant(query_scale)),
            sinks: None,
            compute: layer.precision().dense,
        },
    })
}

fn delta_rule(layer: &Loader, spec: &DeltaRuleSpec) -> Result<DeltaRule> {
    let DeltaRuleSpec { key_heads, value_heads, key_dim, value_dim, .. } = *spec;
    Ok(DeltaRule {
        projection: linears(layer, &spec.inputs)?,
        output: linears(layer, [&spec.output])?,
        core: Rc::new(DeltaRuleCore {
            convolution: layer.tensor(&spec.convolution)?,
            log_decay_rates: layer.tensor(&spec.log_decay_rates)?,
            time_step_bias: layer.tensor(&spec.time_step_bias)?,
            norm: norm(layer, &spec.norm)?,
            heads: DeltaHeads { keys: key_heads, values: value_heads, key_dim, value_dim },
            kernels: layer.context().kernels,
        }),
    })
}

fn mixture(layer: &Loader, spec: &MixtureSpec, eps: f64) -> Result<Mixture> {
    let router = &spec.router;
    Ok(Mixture {
        router: Router {
            weight: layer.tensor(&router.weight)?,
            bias: optional(layer, &router.bias)?,
            choice_bias: optional(layer, &router.choice_bias)?,
            input_norm: optional(layer, &router.input_gain)?.map(|gain| rms_norm(layer, gain, eps)),
            expert_gains: optional(layer, &router.expert_gains)?,
            routing: router.routing,
        },
        experts: layer.experts(&spec.experts)?,
        shared: spec.shared.as_ref().map(|shared| mlp(layer, shared)).transpose()?,
        shared_gate: optional(layer, &spec.shared_gate)?,
        branch_norms: norms(layer, spec.branch_norms.iter().flatten())?,
    })
}

fn layer_input(layer: &Loader, spec: &LayerInputSpec) -> Result<LayerInput> {
    Ok(LayerInput {
        gate: linears(layer, [&spec.gate])?,
        projection: linears(layer, [&spec.projection])?,
        norm: norm(layer, &spec.norm)?,
    })
}
