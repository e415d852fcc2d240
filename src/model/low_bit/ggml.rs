//! The table of ggml's quantized types, with the byte layout of their blocks. The layouts are those
//! of the `block_*` structs in `ggml-common.h`.

use half::f16;
use rayon::prelude::*;

use super::{Grid, GridMatrix, GridRow, GridSpec, Levels, Offsets};

/// IQ4_NL's levels, which are ggml's `kvalues_iq4nl`.
const NON_LINEAR_LEVELS: [f32; 16] = [
    -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0,
    89.0, 113.0,
];
/// Q1_0's levels.
const SIGNS: [f32; 2] = [-1.0, 1.0];

/// Each variant has its number in ggml's `ggml_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GgmlType {
    Q4_0 = 2,
    Q5_0 = 6,
    Q8_0 = 8,
    Q2K = 10,
    Q3K = 11,
    Q4K = 12,
    Q5K = 13,
    Q6K = 14,
    Iq4Nl = 20,
    Q1_0 = 41,
}

/// Some bits of one integer, which are `width` bits of a block's `byte`, from bit `shift`.
#[derive(Clone, Copy)]
struct Piece {
    byte: usize,
    shift: usize,
    width: usize,
}

/// Where a block stores one array of integers.
#[derive(Default)]
struct Array {
    /// The pieces of each integer, lowest bits first.
    pieces: Vec<Vec<Piece>>,
    /// This is added to an integer, modulo 256, before it is stored.
    bias: u8,
}

/// Where a block stores each part. The two floats are given by their first byte.
#[derive(Default)]
struct BlockLayout {
    scale: usize,
    offset: Option<usize>,
    codes: Array,
    group_scales: Array,
    group_offsets: Array,
}

impl Array {
    /// Describes integers that are stored in bit planes, each given as `(start, width, run)`. From
    /// byte `start`, `run` integers fill the lowest `width` bits of `run` bytes, the next `run`
    /// integers fill the bits above them, and so on until those bytes are full.
    fn in_planes(count: usize, planes: &[(usize, usize, usize)]) -> Array {
        Array::new(count, |at| {
            let piece = |&(start, width, run): &(usize, usize, usize)| {
                let runs_per_byte = 8 / width;
                let byte = start + at / (run * runs_per_byte) * run + at % run;
                (byte, at / run % runs_per_byte * width, width)
            };
            planes.iter().map(piece).collect()
        })
    }

    /// `pieces` gives the `(byte, shift, width)` of each piece of the integer at an index.
    fn new(count: usize, pieces: impl Fn(usize) -> Vec<(usize, usize, usize)>) -> Array {
        let piece = |(byte, shift, width)| Piece { byte, shift, width };
        let pieces = (0..count).map(|at| pieces(at).into_iter().map(piece).collect());
        Array { pieces: pieces.collect(), bias: 0 }
    }

    fn write(&self, integers: impl Iterator<Item = u8>, block: &mut [u8]) {
        for (pieces, integer) in self.pieces.iter().zip(integers) {
            let mut bits = u32::from(integer.wrapping_add(self.bias));
            for &Piece { byte, shift, width } in pieces {
                block[byte] |= ((bits & ((1 << width) - 1)) << shift) as u8;
                bits >>= width;
            }
        }
    }

    fn read(&self, block: &[u8]) -> impl Iterator<Item = u8> {
        self.pieces.iter().map(|pieces| {
            let bits = pieces.iter().rev().fold(0, |bits, &Piece { byte, shift, width }| {
                (bits << width) | ((u32::from(block[byte]) >> shift) & ((1 << width) - 1))
            });
            (bits as u8).wrapping_sub(self.bias)
        })
    }
}

impl GgmlType {
    pub const ALL: [GgmlType; 10] = {
        use GgmlType::*;
        [Q4_0, Q5_0, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Nl, Q1_0]
    };

    pub fn from_number(number: i64) -> Option<GgmlType> {
        GgmlType::ALL.into_iter().find(|&ggml_type| ggml_type as i64 == number)
    }

    pub fn spec(self) -> GridSpec {
        let from = |zero| Levels::Uniform { zero, lowest_code: 0 };
        let (bits, group, block, levels, offsets, max_group_scale) = match self {
            GgmlType::Q4_0 => (4, 32, 32, from(8), Offsets::None, 1),
            GgmlType::Q5_0 => (5, 32, 32, from(16), Offsets::None, 1),
            // ggml's own quantizer never writes the level -128, whose negation overflows a byte.
            GgmlType::Q8_0 => {
                (8, 32, 32, Levels::Uniform { zero: 128, lowest_code: 1 }, Offsets::None, 1)
            }
            GgmlType::Iq4Nl => (4, 32, 32, Levels::Table(&NON_LINEAR_LEVELS), Offsets::None, 1),
            GgmlType::Q1_0 => (1, 128, 128, Levels::Table(&SIGNS), Offsets::None, 1),
            GgmlType::Q2K => (2, 16, 256, from(0), Offsets::Minimum, 15),
            GgmlType::Q3K => (3, 16, 256, from(4), Offsets::None, 31),
            GgmlType::Q4K => (4, 32, 256, from(0), Offsets::Minimum, 63),
            GgmlType::Q5K => (5, 32, 256, from(0), Offsets::Minimum, 63),
            GgmlType::Q6K => (6, 16, 256, from(32), Offsets::None, 127),
        };
        GridSpec { bits, group, block, levels, offsets, max_group_scale }
    }

    pub fn block_bytes(self) -> usize {
        match self {
            GgmlType::Q4_0 | GgmlType::Iq4Nl | GgmlType::Q1_0 => 18,
            GgmlType::Q5_0 => 22,
            GgmlType::Q8_0 => 34,
            GgmlType::Q2K => 84,
            GgmlType::Q3K => 110,
            GgmlType::Q4K => 144,
            GgmlType::Q5K => 176,
            GgmlType::Q6K => 210,
        }
    }

    /// Returns the type that stands in where this one's block does not divide a row. It has blocks
    /// of 32 weights.
    pub fn fallback(self) -> GgmlType {
        match self {
            GgmlType::Q1_0 | GgmlType::Q2K | GgmlType::Q3K | GgmlType::Q4K => GgmlType::Iq4Nl,
            GgmlType::Q5K => GgmlType::Q5_0,
            GgmlType::Q6K => GgmlType::Q8_0,
            GgmlType::Q4_0 | GgmlType::Q5_0 | GgmlType::Q8_0 | GgmlType::Iq4Nl => self,
        }
    }

    fn layout(self) -> BlockLayout {
        let codes = |planes: &[_]| Array::in_planes(self.spec().block, planes);
        let without_groups = |codes| BlockLayout { codes, ..BlockLayout::default() };
        // Q4_K and Q5_K keep sixteen 6-bit integers in bytes 4 to 15. The first four scales and
        // offsets have a byte each, whose two spare bits are the high bits of the other four.
        let with_six_bit_groups = |codes| {
            let six_bits = |first: usize, shift| {
                Array::new(8, |at| match at {
                    0..4 => vec![(first + at, 0, 6)],
                    _ => vec![(8 + at, shift, 4), (first + at - 4, 6, 2)],
                })
            };
            let (group_scales, group_offsets) = (six_bits(4, 0), six_bits(8, 4));
            BlockLayout { scale: 0, offset: Some(2), codes, group_scales, group_offsets }
        };
        match self {
            GgmlType::Q4_0 | GgmlType::Iq4Nl => without_groups(codes(&[(2, 4, 16)])),
            GgmlType::Q1_0 => without_groups(codes(&[(2, 1, 1)])),
            GgmlType::Q5_0 => without_groups(codes(&[(6, 4, 16), (2, 1, 1)])),
            GgmlType::Q8_0 => without_groups(Array { bias: 128, ..codes(&[(2, 8, 1)]) }),
            GgmlType::Q2K => BlockLayout {
                scale: 80,
                offset: Some(82),
                codes: codes(&[(16, 2, 32)]),
                group_scales: Array::new(16, |at| vec![(at, 0, 4)]),
                group_offsets: Array::new(16, |at| vec![(at, 4, 4)]),
            },
            GgmlType::Q3K => BlockLayout {
                scale: 108,
                group_scales: Array {
                    bias: 32,
                    ..Array::in_planes(16, &[(96, 4, 8), (104, 2, 4)])
                },
                ..without_groups(codes(&[(32, 2, 32), (0, 1, 32)]))
            },
            GgmlType::Q4K => with_six_bit_groups(codes(&[(16, 4, 32)])),
            GgmlType::Q5K => with_six_bit_groups(codes(&[(48, 4, 32), (16, 1, 32)])),
            GgmlType::Q6K => BlockLayout {
                scale: 208,
                group_scales: Array::in_planes(16, &[(192, 8, 1)]),
                ..without_groups(codes(&[(0, 4, 64), (128, 2, 32)]))
            },
        }
    }

    /// Returns the rows' blocks as a GGUF file stores them.
    pub fn pack(self, rows: &[GridRow]) -> Vec<u8> {
        let (spec, layout) = (self.spec(), self.layout());
        let row_bytes = rows[0].scales.len() * self.block_bytes();
        let mut bytes = vec![0; rows.len() * row_bytes];
        bytes.par_chunks_mut(row_bytes).zip(rows).for_each(|(bytes, row)| {
            for (at, block) in bytes.chunks_mut(self.block_bytes()).enumerate() {
                let floats =
                    [(Some(layout.scale), row.scales[at]), (layout.offset, row.offsets[at])];
                for (start, value) in floats {
                    if let Some(start) = start {
                        block[start..][..2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
                    }
                }
                let first_group = at * spec.block / spec.group;
                let group_scales = row.group_scales[first_group..].iter().map(|&scale| scale as u8);
                layout.codes.write(row.codes[at * spec.block..].iter().copied(), block);
                layout.group_scales.write(group_scales, block);
                layout.group_offsets.write(row.group_offsets[first_group..].iter().copied(), block);
            }
        });
        bytes
    }

    /// Reads what [`Self::pack`] wrote, as rows of `width` weights.
    pub fn unpack(self, bytes: &[u8], width: usize) -> GridMatrix {
        let (grid, spec, layout) = (Grid::Ggml(self), self.spec(), self.layout());
        let unpack_row = |bytes: &[u8]| {
            let mut row = GridRow::zeros(&spec, width);
            for (at, block) in bytes.chunks(self.block_bytes()).enumerate() {
                row.scales[at] = float_at(block, layout.scale);
                row.offsets[at] = layout.offset.map_or(0.0, |start| float_at(block, start));
                let first_group = at * spec.block / spec.group;
                let group_scales = layout.group_scales.read(block).map(|scale| scale as i8);
                fill(&mut row.codes[at * spec.block..], layout.codes.read(block));
                fill(&mut row.group_scales[first_group..], group_scales);
                fill(&mut row.group_offsets[first_group..], layout.group_offsets.read(block));
            }
            row
        };
        GridMatrix { grid, rows: bytes.par_chunks(grid.bytes(width)).map(unpack_row).collect() }
    }
}

fn float_at(block: &[u8], start: usize) -> f32 {
    f16::from_le_bytes([block[start], block[start + 1]]).to_f32()
}

fn fill<T>(slots: &mut [T], values: impl Iterator<Item = T>) {
    slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::util::random;

    /// Any bytes whose floats are finite are a valid block, so this shows that every bit of a block
    /// belongs to exactly one of its parts.
    #[test]
    fn random_blocks_survive_unpacking_and_packing() {
        for ggml_type in GgmlType::ALL {
            let mut stream = random::stream(0, "blocks", ggml_type as u64);
            let layout = ggml_type.layout();
            let mut bytes =
                Vec::from_iter((0..Grid::Ggml(ggml_type).bytes(4 * 512)).map(|_| stream.random()));
            for block in bytes.chunks_mut(ggml_type.block_bytes()) {
                for start in layout.offset.into_iter().chain([layout.scale]) {
                    block[start + 1] &= 0b1011_1111_u8;
                }
            }
            let matrix = ggml_type.unpack(&bytes, 512);
            assert_eq!(ggml_type.pack(&matrix.rows), bytes, "{ggml_type:?}");
        }
    }
}
