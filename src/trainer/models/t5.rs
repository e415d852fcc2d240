//! T5 and Flan-T5: an encoder, and a decoder that also attends to it. Their own dropout is not applied.

use anyhow::Result;
use nibble::model::{T5Config, TextConfig};
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::{Sequences, look_up};
use crate::layers::{FusedLinear, Input, Norm, Padding, Pass, Weight};
use crate::runtime::context::{Compute, Context};

pub struct T5 {
    pub head: Weight,
    pub config: T5Config,
    embedding: Tensor,
    encoder: Stack,
    decoder: Stack,
    head_dim: i64,
    compute: Compute,
    context: Context,
}

struct Stack {
    /// For each bucket of distances, each head's addition to a score.
    relative: Tensor,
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
    own: Attention,
    /// In the decoder.
    across: Option<Attention>,
    mlp_norm: Norm,
    up: FusedLinear,
    down: FusedLinear,
}

/// What the decoder knows of the source, and of what it has read so far: keys and values, by block.
pub struct Memory {
    source: Vec<[Tensor; 2]>,
    mask: Tensor,
    earlier: Vec<Option<[Tensor; 2]>>,
}

fn stack(place: &Loader, config: &TextConfig, t5: T5Config, is_decoder: bool) -> Result<Stack> {
    let (&TextConfig { hidden, intermediate, .. }, inner) =
        (config, config.heads * config.head_dim);
    let norm = |place: Loader| place.rms_norm(hidden, config.norm_eps);
    let joined = |at: &Loader, names: &[&str], inputs, outputs| {
        let layers = names.iter().map(|name| at.at(name).linear(inputs, outputs, false));
        anyhow::Ok(FusedLinear::new(layers.collect::<Result<Vec<_>>>()?, at.precision().dense))
    };
    let attention = |layer: Loader, name: &str| {
        let at = layer.at(name);
        anyhow::Ok(Attention {
            norm: norm(layer.at("layer_norm"))?,
            query: joined(&at, &["q"], hidden, inner)?,
            key_value: joined(&at, &["k", "v"], hidden, inner)?,
            output: joined(&at, &["o"], inner, hidden)?,
        })
    };
    let block = |index| {
        let layer = |number: u8| place.at("block").at(index).at("layer").at(number);
        let last = layer(1 + u8::from(is_decoder));
        let (mlp, ups) =
            (last.at("DenseReluDense"), if t5.is_gated { &["wi_0", "wi_1"][..] } else { &["wi"] });
        Ok(Block {
            own: attention(layer(0), "SelfAttention")?,
            across: is_decoder.then(|| attention(layer(1), "EncDecAttention")).transpose()?,
            mlp_norm: norm(last.at("layer_norm"))?,
            up: joined(&mlp, ups, hidden, intermediate)?,
            down: joined(&mlp, &["wo"], intermediate, hidden)?,
        })
    };
    let count = if is_decoder { t5.decoder_layers } else { config.windows.len() as i64 };
    Ok(Stack {
        relative: place
            .at("block.0.layer.0.SelfAttention.relative_attention_bias")
            .table(t5.buckets, config.heads)?,
        blocks: (0..count).map(block).collect::<Result<_>>()?,
        norm: norm(place.at("final_layer_norm"))?,
    })
}

pub fn load(root: &Loader, config: &TextConfig, t5: T5Config) -> Result<T5> {
    let embedding = root.at("shared").table(config.vocab, config.hidden)?;
    Ok(T5 {
        encoder: stack(&root.at("encoder"), config, t5, false)?,
        decoder: stack(&root.at("decoder"), config, t5, true)?,
        head: root.at("lm_head").head(&embedding, config.tied_head)?,
        config: t5,
        embedding,
        head_dim: config.head_dim,
        compute: root.precision().dense,
        context: root.context(),
    })
}

/// Near distances have a bucket each, and far ones share by their logarithm.
fn bucket(distance: i64, buckets: i64, max_distance: i64) -> i64 {
    let exact = (buckets / 2).max(1);
    let far = (distance as f32 / exact as f32).ln()
        / (max_distance as f64 / exact as f64).ln() as f32
        * (buckets - exact) as f32;
    if distance < exact { distance } else { (exact + far as i64).min(buckets - 1) }
}

impl T5 {
    /// `[1, heads, queries, keys]`, where the queries are the last of the keys' positions.
    fn bias(&self, is_decoder: bool, queries: i64, keys: i64) -> Tensor {
        let (T5Config { buckets, max_distance, .. }, half) = (self.config, self.config.buckets / 2);
        let of_offset = |ahead: i64| match is_decoder {
            true => bucket((-ahead).max(0), buckets, max_distance),
            false => bucket(ahead.abs(), half, max_distance) + if ahead > 0 { half } else { 0 },
        };
        let table = if is_decoder { &self.decoder.relative } else { &self.encoder.relative };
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

    /// The states after a stack's last norm. The decoder's has a memory.
    fn through(
        &self,
        ids: &[i64],
        padding: &Padding,
        mut memory: Option<&mut Memory>,
        pass: Pass,
    ) -> Tensor {
        let (stack, kind) =
            (if memory.is_some() { &self.decoder } else { &self.encoder }, self.compute.held());
        let earlier = memory
            .as_ref()
            .and_then(|memory| memory.earlier[0].as_ref())
            .map_or(0, |[keys, _]| keys.size()[2]);
        let bias = self.bias(memory.is_some(), padding.longest, earlier + padding.longest);
        let bias = if memory.is_some() { bias } else { bias + &padding.mask };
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
        let (mut hidden, is_gated) =
            (look_up(&self.embedding, &self.context.indices(ids)), self.config.is_gated);
        for (index, block) in stack.blocks.iter().enumerate() {
            let normed = block.own.norm.forward(&hidden, kind);
            let mut own = self.heads::<2>(&block.own.key_value, &normed, padding, pass);
            if let Some(earlier) = memory.as_ref().and_then(|memory| memory.earlier[index].as_ref())
            {
                own = [0, 1].map(|at| Tensor::cat(&[&earlier[at], &own[at]], 2));
            }
            hidden = &hidden + attend(&block.own, &normed, &own, &bias);
            if let Some((memory, across)) = memory.as_mut().zip(block.across.as_ref()) {
                memory.earlier[index] = Some(own);
                hidden = &hidden
                    + attend(
                        across,
                        &across.norm.forward(&hidden, kind),
                        &memory.source[index],
                        &memory.mask,
                    );
            }
            let activate = move |inner: &Tensor| match &inner.chunk(1 + i64::from(is_gated), 1)[..]
            {
                [gate, other] => gate.gelu("tanh") * other,
                _ => inner.relu(),
            };
            let inner = block.up.forward(block.mlp_norm.feed(&hidden, kind), pass);
            hidden = &hidden + block.down.forward(Input::derived(&inner, activate), pass);
        }
        stack.norm.forward(&hidden, kind)
    }

    pub fn encode(&self, source: &Sequences, pass: Pass) -> Memory {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let padding = Padding::new(&source.lengths, self.context);
        let hidden = self.through(&source.ids, &padding, None, pass);
        let across = self.decoder.blocks.iter().flat_map(|block| &block.across);
        let source = Vec::from_iter(
            across.map(|attention| self.heads(&attention.key_value, &hidden, &padding, pass)),
        );
        Memory { earlier: source.iter().map(|_| None).collect(), source, mask: padding.mask }
    }

    /// Of every token, ready for the head. To go on from an earlier call, all rows must be equally long.
    pub fn decode(&self, ids: &[i64], lengths: &[i64], memory: &mut Memory, pass: Pass) -> Tensor {
        let hidden = self.through(ids, &Padding::new(lengths, self.context), Some(memory), pass);
        if self.config.scales_output {
            &hidden * (hidden.size()[1] as f64).powf(-0.5)
        } else {
            hidden
        }
    }
}
