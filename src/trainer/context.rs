//! The one place that knows which device a run is on, and what that device is good at.

use nibble::memory::Room;
use nibble::params::{ComputeDtype, MixedPrecision, Params};
use nibble::run::Hardware;
use tch::{Device, Kind, Tensor};

use crate::kernels::Kernels;

#[derive(Clone, Copy)]
pub struct Context {
    pub device: Device,
    pub kernels: Kernels,
    pub room: Room,
    native_f16: bool,
    native_bf16: bool,
}

impl Context {
    /// A GPU gets its own kernels from `twins::choose`.
    pub fn new(hardware: &Hardware, gpu: Option<usize>) -> Context {
        let card = gpu.map(|index| &hardware.gpus[index]);
        Context {
            device: gpu.map_or(Device::Cpu, Device::Cuda),
            kernels: if gpu.is_some() { Kernels::Portable } else { Kernels::for_cpu() },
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
        let dense = self.compute(mixed.or(Some(ComputeDtype::Float32)));
        let asked = settings.bnb_4bit_compute_dtype.filter(|_| settings.is_bnb(4));
        Precision { dense, quantized: if settings.quant_bits > 0 { self.compute(asked.or(mixed)) } else { dense } }
    }

    /// With no dtype asked for, the fastest that the device has.
    fn compute(&self, dtype: Option<ComputeDtype>) -> Compute {
        let (kind, native) = match dtype {
            Some(ComputeDtype::Bfloat16) => (Kind::BFloat16, self.native_bf16),
            Some(ComputeDtype::Float16) => (Kind::Half, self.native_f16),
            None if self.native_bf16 => (Kind::BFloat16, true),
            None if self.native_f16 => (Kind::Half, true),
            Some(ComputeDtype::Float32) | None => (Kind::Float, true),
        };
        Compute { kind, native, kernels: self.kernels }
    }

    /// The host does not wait for the device to take them.
    pub fn indices(&self, values: &[i64]) -> Tensor {
        Tensor::from_slice(values).to_device_(self.device, Kind::Int64, true, false)
    }

    /// The kinds that the device multiplies in.
    pub fn native_kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let halves = [(Kind::BFloat16, self.native_bf16), (Kind::Half, self.native_f16)];
        [Kind::Float].into_iter().chain(halves.into_iter().filter_map(|(kind, native)| native.then_some(kind)))
    }

    /// The CPU, taking the paths that a GPU takes.
    #[cfg(test)]
    pub fn posing_as_gpu(self, kernels: Kernels) -> Context {
        Context { kernels, native_f16: true, native_bf16: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Precision {
    /// Of products with quantized weights.
    pub quantized: Compute,
    /// Of all other products.
    pub dense: Compute,
}

/// How a matrix product is taken.
#[derive(Clone, Copy)]
pub struct Compute {
    pub kind: Kind,
    /// Otherwise values are rounded to `kind` and multiplied in f32, some thirty times faster than emulation.
    native: bool,
    pub kernels: Kernels,
}

impl Compute {
    pub fn native(kind: Kind, kernels: Kernels) -> Compute {
        Compute { kind, native: true, kernels }
    }

    /// The kind of its operands and results.
    pub fn held(self) -> Kind {
        if self.native { self.kind } else { Kind::Float }
    }

    pub fn round(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_kind(self.held())
    }

    pub fn product(self, left: &Tensor, right: &Tensor) -> Tensor {
        self.round(&self.round(left).matmul(&self.round(right)))
    }

    /// Rounded, and in f32.
    pub fn result(self, tensor: &Tensor) -> Tensor {
        self.round(tensor).to_kind(Kind::Float)
    }

    pub fn matmul(self, left: &Tensor, right: &Tensor) -> Tensor {
        self.result(&self.product(left, right))
    }

    /// Whether a tensor of this kind can be multiplied as it is.
    pub fn takes(self, kind: Kind) -> bool {
        self.native && self.kind == kind
    }
}
