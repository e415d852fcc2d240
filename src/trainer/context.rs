//! The one place that knows which device a run is on, and what that device is good at.

use nibble::memory::Room;
use nibble::params::{ComputeDtype, MixedPrecision, Params};
use nibble::run::Hardware;
use tch::{Device, Kind, Tensor};

use crate::kernels::Kernels;

#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub device: Device,
    pub kernels: Kernels,
    pub room: Room,
    native_f16: bool,
    native_bf16: bool,
}

impl Context {
    pub fn new(hardware: &Hardware, gpu: Option<usize>) -> Context {
        let card = gpu.map(|index| &hardware.gpus[index]);
        Context {
            device: gpu.map_or(Device::Cpu, Device::Cuda),
            kernels: if gpu.is_some() { Kernels::Portable } else { Kernels::FusedCpu },
            room: Room::new(hardware, gpu),
            native_f16: card.is_some(),
            native_bf16: card.is_some_and(|card| card.compute_major >= 8),
        }
    }

    pub fn precision(&self, params: &Params) -> Precision {
        let mixed = match params.device.mixed_precision {
            MixedPrecision::No => None,
            MixedPrecision::Fp16 => Some(ComputeDtype::Float16),
            MixedPrecision::Bf16 => Some(ComputeDtype::Bfloat16),
        };
        let settings = &params.quantization;
        let dense = mixed.map_or(Compute::F32, |dtype| self.compute(Some(dtype)));
        let asked = settings.bnb_4bit_compute_dtype.filter(|_| settings.is_bnb(4));
        Precision { dense, quantized: if settings.quant_bits > 0 { self.compute(asked.or(mixed)) } else { dense } }
    }

    /// With no dtype asked for, the fastest that the device has.
    fn compute(&self, dtype: Option<ComputeDtype>) -> Compute {
        match dtype {
            Some(ComputeDtype::Float32) => Compute::F32,
            Some(ComputeDtype::Bfloat16) => Compute { kind: Kind::BFloat16, native: self.native_bf16 },
            Some(ComputeDtype::Float16) => Compute { kind: Kind::Half, native: self.native_f16 },
            None if self.native_bf16 => self.compute(Some(ComputeDtype::Bfloat16)),
            None if self.native_f16 => self.compute(Some(ComputeDtype::Float16)),
            None => Compute::F32,
        }
    }

    pub fn indices(&self, values: &[i64]) -> Tensor {
        Tensor::from_slice(values).to(self.device)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Precision {
    /// Of products with quantized weights.
    pub quantized: Compute,
    /// Of all other products.
    pub dense: Compute,
}

/// The precision of a matrix product. Its result is always handed on as f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compute {
    pub kind: Kind,
    /// Otherwise values are rounded to `kind` and multiplied in f32, some thirty times faster than emulation.
    native: bool,
}

impl Compute {
    pub const F32: Compute = Compute { kind: Kind::Float, native: true };

    pub fn operand(self, tensor: &Tensor) -> Tensor {
        let rounded = tensor.to_kind(self.kind);
        if self.native { rounded } else { rounded.to_kind(Kind::Float) }
    }

    pub fn result(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_kind(Kind::Float)
    }

    pub fn matmul(self, left: &Tensor, right: &Tensor) -> Tensor {
        self.result(&self.operand(left).matmul(&self.operand(right)))
    }

    /// Whether a tensor of this kind can be multiplied as it is.
    pub fn takes(self, kind: Kind) -> bool {
        self.native && self.kind == kind
    }
}
