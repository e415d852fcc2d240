//! The kernels of the `.cu` files in this folder, compiled at run time so that building Nibble needs no CUDA toolkit.
#![allow(unsafe_code)]

mod driver;
#[cfg(test)]
pub mod emulator;
mod matrix;
mod nvrtc;

use std::ffi::c_void;

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use super::Kernel;
pub(super) use matrix::Layout;
pub use matrix::{MAX_MATRICES, Matrix};

/// The files are compiled as one, in this order, which `scripts/simulated-gpu` repeats.
const SOURCE: &str = concat!(
    include_str!("common.cu"),
    include_str!("kernels.cu"),
    include_str!("weights.cu"),
    include_str!("attention.cu")
);
/// These are the source's names for the dtypes.
const ELEMENTS: [(Kind, &str); 3] =
    [(Kind::Float, "float"), (Kind::BFloat16, "BFloat16"), (Kind::Half, "Half")];

fn kernel_names() -> impl Iterator<Item = &'static str> {
    SOURCE.lines().filter_map(|line| Some(line.strip_prefix("KERNEL ")?.split_once('(')?.0))
}

/// Runs the compiled kernels: the driver on a GPU, or the emulator in tests.
trait Launcher {
    fn device(&self) -> Device;

    /// # Safety
    /// `arguments` must point to the values that the kernel takes, and each tensor must be as large
    /// as it assumes.
    unsafe fn launch(&self, name: &str, kind: Kind, blocks: usize, arguments: &[*const c_void]);
}

#[derive(Clone, Copy)]
pub struct Cuda {
    launcher: &'static dyn Launcher,
    /// A bit is set for each `Kernel` whose reference implementation runs in its place.
    disabled: u16,
}

/// A kernel's argument, which is one or more 64-bit words.
pub(super) trait Argument {
    fn push(&self, words: &mut Vec<u64>);

    fn device(&self) -> Option<Device> {
        None
    }
}

/// Returns the address of a tensor's first element, or null.
pub(super) fn address(tensor: Option<&Tensor>) -> u64 {
    tensor.map_or(0, |tensor| tensor.data_ptr() as u64)
}

impl Argument for Tensor {
    fn push(&self, words: &mut Vec<u64>) {
        Some(self).push(words);
    }

    fn device(&self) -> Option<Device> {
        Some(Tensor::device(self))
    }
}

impl Argument for Option<&Tensor> {
    fn push(&self, words: &mut Vec<u64>) {
        assert!(self.is_none_or(Tensor::is_contiguous));
        words.push(address(*self));
    }
}

impl Argument for usize {
    fn push(&self, words: &mut Vec<u64>) {
        words.push(*self as u64);
    }
}

impl Argument for f32 {
    fn push(&self, words: &mut Vec<u64>) {
        words.push(self.to_bits().into());
    }
}

impl Cuda {
    pub fn compile(gpu: usize) -> Result<Cuda> {
        Ok(Cuda::on(driver::Modules::load(gpu)?))
    }

    /// The kernels stay loaded for as long as the process lives.
    fn on(launcher: impl Launcher + 'static) -> Cuda {
        Cuda { launcher: Box::leak(Box::new(launcher)), disabled: 0 }
    }

    pub fn runs(self, kernel: Kernel) -> bool {
        self.disabled & 1 << kernel as u8 == 0
    }

    pub fn without(self, kernel: Kernel) -> Cuda {
        Cuda { disabled: self.disabled | 1 << kernel as u8, ..self }
    }

    /// Queues the kernel on libtorch's stream, and does not wait.
    pub(super) fn launch(self, name: &str, kind: Kind, blocks: usize, arguments: &[&dyn Argument]) {
        assert!(
            arguments
                .iter()
                .flat_map(|argument| argument.device())
                .all(|device| device == self.launcher.device())
        );
        let mut words = Vec::new();
        let starts = Vec::from_iter(arguments.iter().map(|argument| {
            let start = words.len();
            argument.push(&mut words);
            start
        }));
        let addresses =
            Vec::from_iter(starts.into_iter().map(|start| words[start..].as_ptr().cast()));
        // SAFETY: only the kernels' own modules call this, with sizes and `kind` taken from the
        // tensors that they pass. The emulator's tests run each of those calls.
        unsafe { self.launcher.launch(name, kind, blocks, &addresses) }
    }
}
