//! The sizes that every family has, and the modules that follow from them.

use serde_json::Value;

use crate::model::architecture::{EmbeddingSpec, Stack};
use crate::model::layer_spec::{
    AttentionSpec, KeyValueSource, LayerSpec, LinearSpec, Name, NormKind, NormSpec,
};
use crate::model::setting::{size, unsupported};
use crate::msg;
use crate::util::i18n::Message;

pub const MAX_LAYERS: i64 = 4096;
const MAX_WEIGHTS: f64 = 1e14;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub vocab: i64,
    pub hidden: i64,
    pub intermediate: i64,
    pub heads: i64,
    pub kv_heads: i64,
    pub head_dim: i64,
    pub num_layers: usize,
    pub max_positions: i64,
    pub norm_eps: f64,
    /// This is the family's kind of RMSNorm.
    pub rms_norm: NormKind,
}

/// Reads the number of layers, which is limited because each one is described in memory.
pub fn num_layers(config: &Value, name: &str) -> Result<usize, Message> {
    let num_layers = size(config, name)?;
    if num_layers > MAX_LAYERS {
        return Err(unsupported(name, &config[name]));
    }
    Ok(num_layers as usize)
}

/// Refuses tensors of these shapes if they are so large that counting their bytes could overflow.
pub fn check_weight_count(shapes: impl IntoIterator<Item = Vec<i64>>) -> Result<(), Message> {
    let count = |shape: Vec<i64>| shape.iter().map(|&size| size as f64).product::<f64>();
    match shapes.into_iter().map(count).sum::<f64>() {
        ..=MAX_WEIGHTS => Ok(()),
        count => Err(msg!("model-sizes-implausible", count = format!("{count:.0e}"))),
    }
}

impl Sizes {
    pub fn embedding(&self, name: Name, rows: i64) -> EmbeddingSpec {
        EmbeddingSpec { name, rows, features: self.hidden }
    }

    pub fn rms_norm(&self, name: Name) -> NormSpec {
        NormSpec { name, kind: self.rms_norm, features: self.hidden, eps: self.norm_eps }
    }

    pub fn layer_norm(&self, name: Name) -> NormSpec {
        NormSpec { kind: NormKind::LayerNorm, ..self.rms_norm(name) }
    }

    /// Describes an MLP's projection from `hidden` to `intermediate` features.
    pub fn up(&self, name: Name, has_bias: bool) -> LinearSpec {
        LinearSpec::new(name, self.hidden, self.intermediate, has_bias)
    }

    /// Describes an MLP's projection from `intermediate` to `hidden` features.
    pub fn down(&self, name: Name, has_bias: bool) -> LinearSpec {
        LinearSpec::new(name, self.intermediate, self.hidden, has_bias)
    }

    /// Describes attention with separate projections, no window, no rotation and no norms of its own.
    pub fn attention(
        &self,
        [query, key, value, output]: [Name; 4],
        has_bias: bool,
    ) -> AttentionSpec {
        let Sizes { hidden, heads, kv_heads, head_dim, .. } = *self;
        let project = |name, heads| LinearSpec::new(name, hidden, heads * head_dim, has_bias);
        AttentionSpec {
            qkv: vec![project(query, heads), project(key, kv_heads), project(value, kv_heads)],
            output: LinearSpec::new(output, heads * head_dim, hidden, has_bias),
            qk_norms: None,
            heads,
            kv_heads,
            head_dim,
            window: None,
            rope: None,
            query_scale: None,
            key_values: KeyValueSource::Projected,
            normalizes_values: false,
            shares_key_values: false,
            has_output_gate: false,
            sinks: None,
        }
    }

    /// Describes `num_layers` layers, each as `layer` gives it for its index.
    pub fn stack(&self, path: &str, layer: impl Fn(usize) -> LayerSpec) -> Stack {
        Stack { path: path.to_owned(), layers: (0..self.num_layers).map(layer).collect() }
    }
}
