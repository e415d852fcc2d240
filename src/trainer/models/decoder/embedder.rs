//! Turns tokens into what a decoder's blocks read.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use nibble::model::architecture::{DecoderSpec, LayerInputsSpec};
use tch::{Kind, Tensor};

use crate::layers::{Norm, Rows, Stream};
use crate::models::loader::Loader;
use crate::models::{from_spec, look_up};
use crate::runtime::context::Compute;

/// The per-layer embeddings that `LayerInputsSpec` describes.
struct LayerInputs {
    table: Tensor,
    projection: Tensor,
    norm: Norm,
    compute: Compute,
}

pub struct Embedder {
    /// This is the token embedding, `[vocab, hidden]`.
    pub table: Tensor,
    scale: Option<f64>,
    layer_inputs: Option<Box<LayerInputs>>,
}

impl Embedder {
    pub fn load(body: &Loader, spec: &DecoderSpec) -> Result<Embedder> {
        let layer_inputs = |own: &LayerInputsSpec| {
            anyhow::Ok(Box::new(LayerInputs {
                table: from_spec::embedding(body, &own.embedding)?,
                projection: body.tensor(&own.projection)?,
                norm: from_spec::norm(body, &own.norm)?,
                compute: body.precision().dense,
            }))
        };
        Ok(Embedder {
            table: from_spec::embedding(body, &spec.embedding)?,
            scale: spec.embedding_scale,
            layer_inputs: spec.layer_inputs.as_ref().map(layer_inputs).transpose()?,
        })
    }

    /// Returns the tokens' `[tokens, hidden]` embeddings, multiplied by the family's scale. Where the
    /// family has per-layer embeddings, those follow in further columns.
    pub fn embed(&self, ids: &Tensor) -> Tensor {
        let tokens =
            self.scale.into_iter().fold(look_up(&self.table, ids), |own, scale| own * scale);
        let Some(LayerInputs { table, projection, norm, compute }) = self.layer_inputs.as_deref()
        else {
            return tokens;
        };
        let [hidden, width] = [tokens.size()[1], norm.weight.size()[0]];
        let projected = compute.matmul(&tokens, &projection.tr()) / (hidden as f64).sqrt();
        let projected =
            norm.forward(&projected.unflatten(1, [-1, width]), Kind::Float).flatten(1, 2);
        let own = (look_up(table, ids) * (width as f64).sqrt() + projected) * 0.5_f64.sqrt();
        Tensor::cat(&[tokens, own], 1)
    }

    /// Makes the first block's input from what [`Self::embed`] returned.
    pub fn stream(&self, embedded: Tensor, rows: Rows) -> Stream {
        let hidden = self.table.size()[1];
        let (hidden, layer_inputs) = match &self.layer_inputs {
            Some(own) => (
                embedded.narrow(1, 0, hidden).contiguous(),
                embedded.slice(1, hidden, None, 1).split(own.norm.weight.size()[0], 1),
            ),
            None => (embedded, Vec::new()),
        };
        Stream {
            hidden,
            addend: None,
            rows: Rc::new(rows),
            layer_inputs,
            key_values: HashMap::new(),
            router_scores: None,
        }
    }
}
