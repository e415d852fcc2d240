//! Tells a decoder where each token stands: by rotary angles, or by a learned table.

use anyhow::Result;
use nibble::model::architecture::{DecoderSpec, PositionEncoding};
use nibble::model::rope::RopeSpec;
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::{from_spec, look_up};
use crate::kernels::SeqLens;
use crate::layers::{Rope, Rows};
use crate::runtime::context::Context;

pub enum Positions {
    Rotary(Vec<Rope>),
    Learned(Tensor),
}

impl Positions {
    pub(super) fn load(body: &Loader, spec: &DecoderSpec) -> Result<Positions> {
        Ok(match &spec.positions {
            PositionEncoding::Rotary(ropes) => Positions::Rotary(
                ropes.iter().map(|rope| Rope::new(rope, body.context().device)).collect(),
            ),
            PositionEncoding::Learned(table) => {
                Positions::Learned(from_spec::embedding(body, table)?)
            }
        })
    }

    /// Returns the first block's input and its rows. `tokens` holds the embedded rows of `lengths`
    /// tokens, each of which continues `past` earlier ones.
    pub(super) fn apply(
        &self,
        tokens: Tensor,
        lengths: &[i64],
        past: i64,
        context: Context,
    ) -> (Tensor, Rows) {
        let positions: Vec<i64> = lengths.iter().flat_map(|length| past..past + length).collect();
        let positions = context.indices(&positions);
        let (hidden, rotations) = match self {
            Positions::Rotary(ropes) => {
                (tokens, ropes.iter().map(|rope| rope.at(&positions, lengths, past)).collect())
            }
            Positions::Learned(table) => (tokens + look_up(table, &positions), Vec::new()),
        };
        let cu_seqlens =
            Vec::from_iter((0..=lengths.len()).map(|rows| lengths[..rows].iter().sum::<i64>()));
        let cu_seqlens = context.indices(&cu_seqlens).to_kind(Kind::Int);
        let sequences = SeqLens { lengths: lengths.to_vec(), cu_seqlens };
        let last_position = past + lengths.iter().max().unwrap_or(&0) - 1;
        (hidden, Rows { sequences, positions, last_position, rotations })
    }

    /// Returns the rotary embeddings whose frequencies depend on a row's length.
    pub(super) fn varying(&self) -> impl Iterator<Item = &RopeSpec> {
        let ropes = match self {
            Positions::Rotary(ropes) => &ropes[..],
            Positions::Learned(_) => &[],
        };
        ropes.iter().map(|rope| &rope.spec).filter(|spec| spec.constant_up_to().is_some())
    }
}
