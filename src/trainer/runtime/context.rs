//! The one place that knows which device a run is on, and what that device is good at.

use nibble::params::Params;
use nibble::params::precision::Dtype;
use nibble::plan::memory::DeviceBudget;
use nibble::protocol::Hardware;
use tch::{Device, Kind, Tensor};

use crate::ffi;
use crate::kernels::Kernels;

#[derive(Clone, Copy)]
pub struct Context {
    pub device: Device,
    pub kernels: Kernels,
    pub budget: DeviceBudget,
}

fn kind_of(dtype: Dtype) -> Kind {
    match dtype {
        Dtype::F32 => Kind::Float,
        Dtype::Bf16 => Kind::BFloat16,
        Dtype::Fp16 => Kind::Half,
    }
}

impl Context {
    /// Selects the device. A GPU starts with the portable kernels, and `parity::choose` gives it
    /// the CUDA kernels that pass their parity checks.
    pub fn new(hardware: &Hardware, gpu: Option<usize>) -> Context {
        let mut budget = DeviceBudget::new(hardware, gpu);
        let Some(index) = gpu else {
            return Context { device: Device::Cpu, kernels: Kernels::for_cpu(), budget };
        };
        ffi::select_gpu(index);
        budget.bytes = ffi::gpu_free_bytes(index).unwrap_or(budget.bytes);
        Context { device: Device::Cuda(index), kernels: Kernels::Portable, budget }
    }

    pub fn precision(&self, params: &Params) -> Precision {
        let dtypes = self.budget.dtypes;
        let compute = |dtype| Compute {
            kind: kind_of(dtype),
            native: dtypes.storage(dtype) == dtype,
            kernels: self.kernels,
        };
        Precision {
            dense: compute(dtypes.dense(params)),
            quantized: compute(dtypes.quantized(params)),
        }
    }

    /// Copies the values to the device without a host synchronization.
    pub fn indices(&self, values: &[i64]) -> Tensor {
        ffi::upload(&Tensor::from_slice(values), self.device)
    }

    /// Returns the kinds that the device multiplies in.
    pub fn native_kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        self.budget.dtypes.native().iter().copied().map(kind_of)
    }

    /// Makes the CPU take the paths that an Ampere GPU takes.
    #[cfg(test)]
    pub fn posing_as_gpu(mut self, kernels: Kernels) -> Context {
        self.budget.dtypes = nibble::params::precision::DeviceDtypes::of_gpu(8);
        Context { kernels, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Precision {
    /// How products with quantized weights are computed.
    pub quantized: Compute,
    /// How all other products are computed.
    pub dense: Compute,
}

/// The dtype and the kernels of a matrix product.
#[derive(Clone, Copy)]
pub struct Compute {
    pub kind: Kind,
    /// Whether the device multiplies in `kind`. If not, values are rounded to `kind` and multiplied
    /// in f32, which is some thirty times faster than emulation.
    native: bool,
    pub kernels: Kernels,
}

impl Compute {
    pub fn native(kind: Kind, kernels: Kernels) -> Compute {
        Compute { kind, native: true, kernels }
    }

    /// Returns the dtype in which operands and results are stored.
    pub fn storage_kind(self) -> Kind {
        if self.native { self.kind } else { Kind::Float }
    }

    /// Rounds a tensor to `kind`, and returns it in the storage dtype.
    pub fn round(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_kind(self.storage_kind())
    }

    /// Returns `left @ right` in the storage dtype, with the operands and the result rounded.
    pub fn product(self, left: &Tensor, right: &Tensor) -> Tensor {
        self.round(&self.round(left).matmul(&self.round(right)))
    }

    /// Rounds a tensor to `kind`, and returns it in f32.
    pub fn result(self, tensor: &Tensor) -> Tensor {
        self.round(tensor).to_kind(Kind::Float)
    }

    /// Returns [`Self::product`] in f32.
    pub fn matmul(self, left: &Tensor, right: &Tensor) -> Tensor {
        self.result(&self.product(left, right))
    }

    /// Whether a tensor of this kind can be multiplied as it is.
    pub fn takes(self, kind: Kind) -> bool {
        self.native && self.kind == kind
    }
}
