//! Tells a decoder where each token stands: by rotary angles, or by a learned table.

use anyhow::Result;
use nibble::model::architecture::{DecoderSpec, PositionEncoding};
use nibble::model::rope::RopeSpec;
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::tower::{PlacedImages, TokenGrid};
use super::{from_spec, look_up};
use crate::kernels::SeqLens;
use crate::layers::{Rope, Rows, SharedPrefixes};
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

    /// Returns the first block's input and its rows, of `lengths` tokens whose first positions are
    /// `start_positions`. `tokens` holds their embeddings, with those of any shared `prefixes` only once.
    pub(super) fn apply(
        &self,
        tokens: Tensor,
        [lengths, start_positions]: [&[i64]; 2],
        prefixes: Option<SharedPrefixes>,
        context: Context,
    ) -> (Tensor, Rows) {
        let spans =
            start_positions.iter().zip(lengths).map(|(&first, length)| first..first + length);
        let mut positions = Vec::from_iter(spans.flatten());
        let last_position = positions.iter().copied().max().unwrap_or(0);
        if let Some(prefixes) = &prefixes {
            positions =
                prefixes.first_occurrences.iter().map(|&at| positions[at as usize]).collect();
        }
        let positions = context.indices(&positions);
        let (hidden, rotations) = match self {
            Positions::Rotary(ropes) => (
                tokens,
                ropes.iter().map(|rope| rope.at(&positions, lengths, start_positions)).collect(),
            ),
            Positions::Learned(table) => (tokens + look_up(table, &positions), Vec::new()),
        };
        let cu_seqlens =
            Vec::from_iter((0..=lengths.len()).map(|rows| lengths[..rows].iter().sum::<i64>()));
        let cu_seqlens = context.indices(&cu_seqlens).to_kind(Kind::Int);
        let sequences = SeqLens {
            lengths: lengths.to_vec(),
            cu_seqlens,
            expansion: prefixes.as_ref().map(SharedPrefixes::expansion),
        };
        (hidden, Rows { sequences, prefixes, positions, last_position, rotations })
    }

    /// Gives rows with images their multimodal rotary positions (M-RoPE, from Qwen2-VL,
    /// <https://arxiv.org/abs/2409.12191>). Images come only in rows that continue no others.
    pub(super) fn place_images(&self, rows: &mut Rows, images: &PlacedImages, context: Context) {
        let (Positions::Rotary(ropes), [_, ..]) = (self, &images.grids[..]) else { return };
        let coordinates = coordinates(&rows.sequences.lengths, &images.grids);
        let coordinates = context.indices(coordinates.as_flattened()).view([-1, 3]);
        let by_pair = coordinates.index_select(1, &context.indices(&images.rope_axes));
        rows.rotations = ropes.iter().map(|rope| rope.at_each_pair(&by_pair)).collect();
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

/// Returns each token's time, row and column. They are equal in text. An image's tokens share one
/// time, and the text after it continues from the greatest of its coordinates.
fn coordinates(lengths: &[i64], grids: &[TokenGrid]) -> Vec<[i64; 3]> {
    let mut all = Vec::new();
    let mut grids = grids.iter().peekable();
    for &length in lengths {
        let (end, mut next) = (all.len() + length as usize, 0);
        while all.len() < end {
            let grid = grids.next_if(|grid| grid.start == all.len());
            let (rows, columns) = grid.map_or((1, 1), |grid| (grid.rows, grid.columns));
            all.extend(
                (0..rows * columns).map(|at| [next, next + at / columns, next + at % columns]),
            );
            next += rows.max(columns);
        }
    }
    all
}
