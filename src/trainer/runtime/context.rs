//! The one place that knows which device a run is on, and what that device is good at.

use nibble::params::Params;
use nibble::params::precision::Dtype;
use nibble::plan::memory::DeviceBudget;
use nibble::protocol::Hardware;
use tch::{Device, Kind, Tensor};

use crate::ffi;
use crate::kernels::{Kernels, NativeBf16};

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
            return Context { device: Device::Cpu, kernels: Kernels::chosen_for_cpu(), budget };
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

impl Precision {
    /// Whether some products are in a dtype that the device cannot multiply in.
    pub fn is_emulated(self) -> bool {
        [self.quantized, self.dense].iter().any(|own| own.operand_kind() != own.kind)
    }
}

/// The dtype and the kernels of a matrix product.
#[derive(Clone, Copy)]
pub struct Compute {
    pub kind: Kind,
    /// Whether the device holds operands and results in `kind`. If not, and unless it is a CPU with
    /// bf16, values are rounded to `kind` and multiplied in f32, which is some thirty times faster than
    /// emulation.
    native: bool,
    pub kernels: Kernels,
}

impl Compute {
    pub fn native(kind: Kind, kernels: Kernels) -> Compute {
        Compute { kind, native: true, kernels }
    }

    /// Computes in `kind` as a CPU does, whose operands and results stay in f32.
    pub fn on_cpu(kind: Kind, kernels: Kernels) -> Compute {
        Compute { kind, native: kind == Kind::Float, kernels }
    }

    /// Returns the dtype in which operands and results are stored.
    pub fn storage_kind(self) -> Kind {
        if self.native { self.kind } else { Kind::Float }
    }

    /// Rounds a tensor to `kind`, and returns it in the storage dtype.
    pub fn round(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_kind(self.storage_kind())
    }

    /// Returns what multiplies in bf16, if this is that dtype on a CPU that has it.
    pub fn native_bf16(self) -> Option<NativeBf16> {
        self.kernels.native_bf16().filter(|_| self.kind == Kind::BFloat16)
    }

    /// Returns the dtype in which libtorch multiplies.
    pub fn operand_kind(self) -> Kind {
        if self.native_bf16().is_some() { self.kind } else { self.storage_kind() }
    }

    /// Rounds a tensor to `kind`, and returns it in the dtype in which libtorch multiplies.
    pub fn operand(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_kind(self.operand_kind())
    }

    /// Returns `left @ right` in the storage dtype, with the operands and the result rounded.
    pub fn product(self, left: &Tensor, right: &Tensor) -> Tensor {
        self.round(&self.operand(left).matmul(&self.operand(right)))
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
        self.kind == kind && self.operand_kind() == kind
    }
}
