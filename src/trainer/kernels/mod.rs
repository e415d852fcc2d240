//! Hot loops. Each has a fused form for the CPU and a portable twin in plain tensor operations, which any device runs.

pub mod four_bit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    FusedCpu,
    Portable,
}
