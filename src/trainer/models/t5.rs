//! T5's encoder-decoder, which must match transformers' `T5ForConditionalGeneration`. The model's
//! own dropout is not applied.

use anyhow::Result;
use nibble::model::TextConfig;
use nibble::model::architecture::{T5Config, T5Spec, T5Stack};
use nibble::model::layer_spec::{AttentionSpec, LayerSpec, NormSpec};
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::{Sequences, from_spec, look_up};
use crate::layers::{FusedLinear, Head, Input, Mlp, Norm, Padding, Pass};
use crate::runtime::context::{Compute, Context};

pub struct T5 {
    pub head: Head,
    pub config: T5Config,
    embedding: Tensor,
    encoder: Stack,
    decoder: Stack,
    head_dim: i64,
    compute: Compute,
    context: Context,
}

struct Stack {
    /// The `[buckets, heads]` biases that are added to the self-attention scores.
    relative_bias: Tensor,
    blocks: Vec<Block>,
    norm: Norm,
}

struct Attention {
    norm: Norm,
    query: FusedLinear,
    key_value: FusedLinear,
    output: FusedLinear,
}

struct Block {
    self_attention: Attention,
    /// Only the decoder's blocks have cross-attention.
    cross_attention: Option<Attention>,
    mlp_norm: Norm,
    mlp: Mlp,
}

/// The decoder's KV cache. Each block has keys and values of `[rows, heads, tokens, head_dim]`.
pub struct T5Cache {
    /// The cross-attention's keys and values, which come from the encoder's output.
    source: Vec<[Tensor; 2]>,
    /// The padding mask of the source.
    mask: Tensor,
    /// The self-attention's keys and values for the tokens that are decoded so far.
    past: Vec<Option<[Tensor; 2]>>,
}

fn load_attention(layer: &Loader, norm: &NormSpec, spec: &AttentionSpec) -> Result<Attention> {
    // Cross-attention projects its queries from another input than its keys and values.
    let (query, key_value) = spec.qkv.split_at(1);
    Ok(Attention {
        norm: from_spec::norm(layer, norm)?,
        query: from_spec::linears(layer, query)?,
        key_value: from_spec::linears(layer, key_value)?,
        output: from_spec::linears(layer, [&spec.output])?,
    })
}

fn load_block(layer: &Loader, spec: &LayerSpec) -> Result<Block> {
    let attention = spec.attention().expect("T5 has ordinary attention");
    let cross = spec.cross_attention.as_ref();
    Ok(Block {
        self_attention: load_attention(layer, &spec.mixer_norm, attention)?,
        cross_attention: cross
            .map(|cross| load_attention(layer, &cross.norm, &cross.attention))
            .transpose()?,
        mlp_norm: from_spec::norm(layer, &spec.feed_forward_norm)?,
        mlp: from_spec::mlp(layer, spec.dense_mlp().expect("T5 has no experts"))?,
    })
}

fn load_stack(body: &Loader, spec: &T5Stack) -> Result<Stack> {
    Ok(Stack {
        relative_bias: from_spec::embedding(body, &spec.relative_bias)?,
        blocks: from_spec::layers(body, &spec.stack, load_block)?,
        norm: from_spec::norm(body, &spec.final_norm)?,
    })
}

pub fn load(root: &Loader, config: &TextConfig, spec: &T5Spec) -> Result<T5> {
    let body = from_spec::body(root, config);
    let embedding = from_spec::embedding(&body, &spec.embedding)?;
    let attention = spec.encoder.stack.layers[0].attention().expect("T5 has ordinary attention");
    Ok(T5 {
        encoder: load_stack(&body, &spec.encoder)?,
        decoder: load_stack(&body, &spec.decoder)?,
        head: root.at("lm_head").head(&embedding, config.tied_head, None)?,
        config: spec.config,
        embedding,
        head_dim: attention.head_dim,
        compute: root.precision().dense,
        context: root.context(),
    })
}

/// Returns a distance's bucket, as transformers' `T5Attention._relative_position_bucket` does. Near
/// distances have a bucket each, and far ones share buckets by their logarithm.
fn bucket(distance: i64, buckets: i64, max_distance: i64) -> i64 {
    let exact = (buckets / 2).max(1);
    let far = (distance as f32 / exact as f32).ln()
        / (max_distance as f64 / exact as f64).ln() as f32
        * (buckets - exact) as f32;
    if distance < exact { distance } else { (exact + far as i64).min(buckets - 1) }
}

impl T5 {
    /// Returns the `[1, heads, queries, keys]` position bias, which in the decoder is also the
    /// causal mask. The queries are at the last of the keys' positions.
    fn bias(&self, is_decoder: bool, queries: i64, keys: i64) -> Tensor {
        let T5Config { buckets, max_distance, .. } = self.config;
        let half = buckets / 2;
        let of_offset = |ahead: i64| match is_decoder {
            true => bucket((-ahead).max(0), buckets, max_distance),
            false => bucket(ahead.abs(), half, max_distance) + if ahead > 0 { half } else { 0 },
        };
        let table =
            if is_decoder { &self.decoder.relative_bias } else { &self.encoder.relative_bias };
        let by_offset =
            look_up(table, &self.context.indices(&Vec::from_iter((-keys..keys).map(of_offset))));
        let positions = Tensor::arange(keys, (Kind::Int64, self.context.device));
        let ahead =
            positions.unsqueeze(0) - positions.narrow(0, keys - queries, queries).unsqueeze(1);
        let bias =
            look_up(&by_offset, &(&ahead + keys)).permute([2, 0, 1]).unsqueeze(0).contiguous();
        if is_decoder { bias.masked_fill(&ahead.gt(0), f64::NEG_INFINITY) } else { bias }
    }

    fn heads<const N: usize>(
        &self,
        layer: &FusedLinear,
        input: &Tensor,
        padding: &Padding,
        pass: Pass,
    ) -> [Tensor; N] {
        padding.heads(
            &self.compute.round(&layer.forward(Input::kept(input.shallow_clone()), pass)),
            self.head_dim,
        )
    }

    /// Runs the decoder if there is a cache, and otherwise the encoder. Returns the
    /// `[tokens, hidden]` states after the final norm.
    fn run_stack(
        &self,
        ids: &[i64],
        padding: &Padding,
        mut cache: Option<&mut T5Cache>,
        pass: Pass,
    ) -> Tensor {
        let stack = if cache.is_some() { &self.decoder } else { &self.encoder };
        let kind = self.compute.storage_kind();
        let past_tokens = cache
            .as_ref()
            .and_then(|cache| cache.past[0].as_ref())
            .map_or(0, |[keys, _]| keys.size()[2]);
        let bias = self.bias(cache.is_some(), padding.longest, past_tokens + padding.longest);
        let bias = if cache.is_some() { bias } else { bias + &padding.mask };
        // T5 does not divide its scores by the square root of the head size.
        let attend = |attention: &Attention,
                      normed: &Tensor,
                      [keys, values]: &[Tensor; 2],
                      bias: &Tensor| {
            let [queries] = self.heads(&attention.query, normed, padding, pass);
            attention.output.forward(
                Input::kept(padding.attend([&queries, keys, values], bias, Some(1.0))),
                pass,
            )
        };
        let mut hidden = look_up(&self.embedding, &self.context.indices(ids));
        for (index, block) in stack.blocks.iter().enumerate() {
            let attention = &block.self_attention;
            let normed = attention.norm.forward(&hidden, kind);
            let mut key_values = self.heads::<2>(&attention.key_value, &normed, padding, pass);
            if let Some(past) = cache.as_ref().and_then(|cache| cache.past[index].as_ref()) {
                key_values = [0, 1].map(|at| Tensor::cat(&[&past[at], &key_values[at]], 2));
            }
            hidden = &hidden + attend(attention, &normed, &key_values, &bias);
            if let Some((cache, cross)) = cache.as_mut().zip(block.cross_attention.as_ref()) {
                cache.past[index] = Some(key_values);
                let normed = cross.norm.forward(&hidden, kind);
                hidden = &hidden + attend(cross, &normed, &cache.source[index], &cache.mask);
            }
            hidden = &hidden + block.mlp.forward(block.mlp_norm.feed(&hidden, kind), pass);
        }
        stack.norm.forward(&hidden, kind)
    }

    pub fn encode(&self, source: &Sequences, pass: Pass) -> T5Cache {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let padding = Padding::new(&source.lengths, self.context);
        let hidden = self.run_stack(&source.ids, &padding, None, pass);
        let cross = self.decoder.blocks.iter().flat_map(|block| &block.cross_attention);
        let source = Vec::from_iter(
            cross.map(|attention| self.heads(&attention.key_value, &hidden, &padding, pass)),
        );
        T5Cache { past: source.iter().map(|_| None).collect(), source, mask: padding.mask }
    }

    /// Returns the `[tokens, hidden]` states of all tokens, ready for the head. To continue from an
    /// earlier call, all rows must be equally long.
    pub fn decode(&self, ids: &[i64], lengths: &[i64], cache: &mut T5Cache, pass: Pass) -> Tensor {
        let hidden = self.run_stack(ids, &Padding::new(lengths, self.context), Some(cache), pass);
        if self.config.scales_output {
            &hidden * (hidden.size()[1] as f64).powf(-0.5)
        } else {
            hidden
        }
    }
}
