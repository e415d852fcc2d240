//! The kernels of `kernels.cu`, compiled at run time so that building Nibble needs no CUDA toolkit.
#![allow(unsafe_code)]

mod driver;
#[cfg(test)]
pub mod emulator;
mod nvrtc;

use std::ffi::c_void;

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use super::Kernel;

const SOURCE: &str = include_str!("kernels.cu");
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
    disabled: u8,
}

/// A kernel's argument. The widest is a table of sixteen floats.
pub(super) trait Argument {
    fn words(&self) -> [u64; 8];

    fn device(&self) -> Option<Device> {
        None
    }
}

fn one_word(word: u64) -> [u64; 8] {
    [word, 0, 0, 0, 0, 0, 0, 0]
}

impl Argument for Tensor {
    fn words(&self) -> [u64; 8] {
        assert!(self.is_contiguous());
        one_word(self.data_ptr() as u64)
    }

    fn device(&self) -> Option<Device> {
        Some(Tensor::device(self))
    }
}

impl Argument for Option<&Tensor> {
    fn words(&self) -> [u64; 8] {
        self.map_or(one_word(0), Tensor::words)
    }
}

impl Argument for usize {
    fn words(&self) -> [u64; 8] {
        one_word(*self as u64)
    }
}

impl Argument for f32 {
    fn words(&self) -> [u64; 8] {
        one_word(self.to_bits().into())
    }
}

impl Argument for [f32; 16] {
    fn words(&self) -> [u64; 8] {
        std::array::from_fn(|at| {
            u64::from(self[2 * at].to_bits()) | u64::from(self[2 * at + 1].to_bits()) << 32
        })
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
        let values = Vec::from_iter(arguments.iter().map(|argument| argument.words()));
        let addresses = Vec::from_iter(values.iter().map(|words| words.as_ptr().cast()));
        // SAFETY: only the kernels' own modules call this, with sizes and `kind` taken from the
        // tensors that they pass. The emulator's tests run each of those calls.
        unsafe { self.launcher.launch(name, kind, blocks, &addresses) }
    }
}
