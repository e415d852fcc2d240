//! Runs the CUDA source on the CPU, so that its arithmetic and its launches are tested where there
//! is no GPU.

use std::ffi::{c_uint, c_void};
use std::process::Command;

use libloading::Library;
use tch::{Device, Kind};

use super::{Cuda, ELEMENTS, Launcher, SOURCE, kernel_names};
use crate::kernels::Kernel;

struct Emulator(Vec<(Kind, Library)>);

/// Builds the CUDA source for the CPU, after `edit` has had the chance to change it.
pub fn emulate(edit: impl FnOnce(&str) -> String) -> Cuda {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("kernels.cpp");
    let exports = kernel_names().map(|name| format!("EXPORT({name})\n"));
    std::fs::write(
        &source,
        include_str!("emulator.cpp").to_owned() + &edit(SOURCE) + &String::from_iter(exports),
    )
    .unwrap();
    let build = |(kind, element): (Kind, &str)| {
        let library = folder.path().join(format!("{element}.so"));
        let flags = [
            "-std=c++17",
            "-fno-strict-aliasing",
            "-shared",
            "-fPIC",
            "-pthread",
            "-mf16c",
            "-fno-gnu-unique",
            "-o",
        ];
        let status = Command::new("c++")
            .arg(format!("-DELEMENT={element}"))
            .args(flags)
            .args([&library, &source])
            .status();
        assert!(status.unwrap().success());
        // SAFETY: it was just built, and runs nothing as it loads.
        (kind, unsafe { Library::new(library) }.unwrap())
    };
    // Flash attention is libtorch's, and has no form for the CPU.
    Cuda::on(Emulator(ELEMENTS.map(build).into())).without(Kernel::Attention)
}

impl Launcher for Emulator {
    fn device(&self) -> Device {
        Device::Cpu
    }

    unsafe fn launch(&self, name: &str, kind: Kind, blocks: usize, arguments: &[*const c_void]) {
        let (_, library) = self.0.iter().find(|(own, _)| *own == kind).unwrap();
        type Emulate = unsafe extern "C" fn(c_uint, *const *const c_void, usize) -> bool;
        // SAFETY: the signature is that of `EXPORT`, and the caller vouches for the arguments.
        let ran = unsafe {
            library.get::<Emulate>(format!("emulate_{name}")).unwrap()(
                blocks as c_uint,
                arguments.as_ptr(),
                arguments.len(),
            )
        };
        assert!(ran, "{name} takes another number of arguments");
    }
}
