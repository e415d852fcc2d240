//! The quantization grids, which are the sets of values that a low-bit weight can take.
//!
//! A row is cut into blocks, and a block into groups. On every grid,
//!
//! ```text
//! weight = scale[block] · group_scale[group] · level(code) − offset[block] · group_offset[group]
//! ```
//!
//! The block's two numbers are 16-bit floats, and the rest are small integers.

use half::{bf16, f16};

use super::GgmlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grid {
    Ggml(GgmlType),
    /// The grid of compressed-tensors, on which a group has a scale and an integer zero point.
    Integer {
        bits: u8,
        group: usize,
    },
    /// The same, with the middle code as every group's zero point, which is then not stored.
    SymmetricInteger {
        bits: u8,
        group: usize,
    },
}

/// How a code becomes a level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Levels {
    /// The level is `code − zero`. No code below `lowest_code` is used.
    Uniform { zero: u8, lowest_code: u8 },
    /// The level is looked up in an ascending table.
    Table(&'static [f32]),
}

/// What a grid subtracts from a scaled level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets {
    /// The grid is symmetric, and the scales of ggml's may be negative.
    None,
    /// A block has an offset of its own, which each group multiplies by an integer.
    Minimum,
    /// The block's offset is its scale, so the group's integer is a zero point.
    ZeroPoint,
}

#[derive(Clone, Copy, Debug)]
pub struct GridSpec {
    pub bits: u8,
    /// The number of weights in a group.
    pub group: usize,
    /// The number of weights in a block.
    pub block: usize,
    pub levels: Levels,
    pub offsets: Offsets,
    /// The largest magnitude of a group's scale. It is 1 where a block is a single group.
    pub max_group_scale: u8,
}

impl Grid {
    pub fn spec(self) -> GridSpec {
        match self {
            Grid::Ggml(ggml_type) => ggml_type.spec(),
            Grid::Integer { bits, group } => GridSpec {
                bits,
                group,
                block: group,
                levels: Levels::Uniform { zero: 0, lowest_code: 0 },
                offsets: Offsets::ZeroPoint,
                max_group_scale: 1,
            },
            Grid::SymmetricInteger { bits, group } => GridSpec {
                levels: Levels::Uniform { zero: 1 << (bits - 1), lowest_code: 0 },
                offsets: Offsets::None,
                ..Grid::Integer { bits, group }.spec()
            },
        }
    }

    /// Returns the bytes that this many weights take in a file, with their scales.
    pub fn bytes(self, weights: usize) -> usize {
        match self {
            Grid::Ggml(ggml_type) => weights / self.spec().block * ggml_type.block_bytes(),
            Grid::Integer { bits, group } => {
                let bits = usize::from(bits);
                (weights * bits + weights / group * (16 + bits)).div_ceil(8)
            }
            Grid::SymmetricInteger { bits, group } => {
                (weights * usize::from(bits) + weights / group * 16).div_ceil(8)
            }
        }
    }

    /// Whether a scale must also be a bfloat16. vLLM and transformers cast compressed-tensors'
    /// scales to the dtype that they run in, which is either of the 16-bit floats.
    pub fn has_bfloat16_scales(self) -> bool {
        match self {
            Grid::Ggml(_) => false,
            Grid::Integer { .. } | Grid::SymmetricInteger { .. } => true,
        }
    }

    /// Returns the nearest value that a block's scale or offset can be stored as.
    pub fn round_scale(self, scale: f32) -> f32 {
        let scale = if self.has_bfloat16_scales() { bf16::from_f32(scale).to_f32() } else { scale };
        f16::from_f32(scale).to_f32()
    }
}

impl GridSpec {
    pub fn top_code(&self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    pub fn level(&self, code: u8) -> f32 {
        match self.levels {
            Levels::Uniform { zero, .. } => f32::from(code) - f32::from(zero),
            Levels::Table(table) => table[usize::from(code)],
        }
    }
}

/// One row of a matrix on a grid. The module's formula says what the fields mean.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GridRow {
    pub codes: Vec<u8>,
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
    pub group_scales: Vec<i8>,
    pub group_offsets: Vec<u8>,
}

impl GridRow {
    pub fn zeros(spec: &GridSpec, width: usize) -> GridRow {
        GridRow {
            codes: vec![0; width],
            scales: vec![0.0; width / spec.block],
            offsets: vec![0.0; width / spec.block],
            group_scales: vec![1; width / spec.group],
            group_offsets: vec![0; width / spec.group],
        }
    }
}

/// An `[out, in]` matrix on a grid, with one byte for each code.
#[derive(Clone, Debug, PartialEq)]
pub struct GridMatrix {
    pub grid: Grid,
    pub rows: Vec<GridRow>,
}

impl GridMatrix {
    /// The grid's block must divide `width`.
    pub fn zeros(grid: Grid, rows: usize, width: usize) -> GridMatrix {
        GridMatrix { grid, rows: vec![GridRow::zeros(&grid.spec(), width); rows] }
    }

    pub fn width(&self) -> usize {
        self.rows.first().map_or(0, |row| row.codes.len())
    }

    /// Returns the weights, row after row.
    pub fn dequantize(&self) -> Vec<f32> {
        let spec = self.grid.spec();
        let mut weights = Vec::with_capacity(self.rows.len() * self.width());
        for row in &self.rows {
            for (group, codes) in row.codes.chunks(spec.group).enumerate() {
                let block = group * spec.group / spec.block;
                let scale = row.scales[block] * f32::from(row.group_scales[group]);
                let offset = row.offsets[block] * f32::from(row.group_offsets[group]);
                weights.extend(codes.iter().map(|&code| scale * spec.level(code) - offset));
            }
        }
        weights
    }
}
