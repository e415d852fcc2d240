//! A fused layer as the CPU's matrix-vector kernel reads it, prepared once for many generated tokens.
//! Asking libtorch for each tensor's layout would take a small model a third of its time.

use std::rc::Rc;

use ndarray::s;
use tch::Tensor;

use super::FusedLinear;
use crate::ffi::matrix;
use crate::kernels::cpu::{OwnedWeights, Sum, Term};
use crate::kernels::{Kernels, Simd};
use crate::layers::{Linear, Pass};
use crate::quant::{Dense, QuantizedWeight};

pub struct Decoding {
    simd: Simd,
    in_bf16: bool,
    inputs: usize,
    layers: Vec<Layer>,
    /// These are the adapters' rank and scale, if there are adapters.
    adapters: Option<(usize, f32)>,
}

struct Layer {
    outputs: usize,
    base: OwnedWeights,
    /// These are the adapter's `down` and `up`.
    factors: Option<[OwnedWeights; 2]>,
}

impl Decoding {
    /// Returns `None` unless the layer is on a CPU, and its weights are packed and take the input as it is.
    pub fn new(linear: &FusedLinear, pass: Pass) -> Option<Decoding> {
        let compute = linear.0.compute;
        let Kernels::Cpu(simd) = compute.kernels else { return None };
        let owned = |weight: Rc<dyn QuantizedWeight>| {
            OwnedWeights::new(weight, |weight| {
                Some(weight.packed()?.on_cpu(simd, weight.shape()[1]))
            })
        };
        let (mut in_bf16, mut inputs) = (compute.native_bf16().is_some(), 0);
        let layer = |Linear { weight, lora, .. }: &Linear| {
            let base = Some(weight.operand(pass)?.matrix).filter(|base| !base.rounds_input())?;
            let [outputs, width] = base.shape().map(|size| size as usize);
            (in_bf16, inputs) = (in_bf16 && base.compute().native_bf16().is_some(), width);
            let factors = lora.as_ref().filter(|_| pass.uses_adapters()).map(|lora| {
                [&lora.down, &lora.up].map(|own| {
                    owned(Rc::new(Dense { weight: own.contiguous(), compute }))
                        .expect("floats are packed")
                })
            });
            Some(Layer { outputs, base: owned(base)?, factors })
        };
        let layers = linear.layers().iter().map(layer).collect::<Option<_>>()?;
        let lora = linear.adapters().next().filter(|_| pass.uses_adapters());
        let adapters = lora.map(|lora| (lora.down.size()[0] as usize, lora.scale as f32));
        Some(Decoding { simd, in_bf16, inputs, layers, adapters })
    }

    /// Returns the products with the bases and the adapters, concatenated along the columns.
    pub fn multiply(&self, input: &Tensor) -> Tensor {
        let Decoding { simd, in_bf16, ref layers, .. } = *self;
        let term =
            |left, weight| Term { left, weight: OwnedWeights::get(weight), is_transposed: true };
        let input = matrix(input);
        assert_eq!(input.ncols(), self.inputs);
        let reduced = self.adapters.map(|(rank, scale)| {
            let downs = layers.iter().flat_map(|layer| &layer.factors);
            let sums =
                downs.map(|[down, _]| Sum { columns: rank, terms: vec![term(input.view(), down)] });
            (simd.multiply_vectors(&Vec::from_iter(sums), scale, in_bf16), rank)
        });
        let reduced = reduced.as_ref().map(|(all, rank)| (matrix(all), *rank));
        let mut first = 0;
        let sums = layers.iter().map(|Layer { outputs, base, factors }| {
            let update = factors.as_ref().zip(reduced.as_ref()).map(|([_, up], (all, rank))| {
                first += rank;
                term(all.slice(s![.., first - rank..first]), up)
            });
            Sum {
                columns: *outputs,
                terms: [term(input.view(), base)].into_iter().chain(update).collect(),
            }
        });
        simd.multiply_vectors(&Vec::from_iter(sums), 1.0, in_bf16)
    }
}
