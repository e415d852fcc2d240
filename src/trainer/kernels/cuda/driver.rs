//! Loads the compiled kernels onto a card and queues them, through NVIDIA's driver.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use nibble::util::env::xdg_folder;
use tch::{Device, Kind};

use super::nvrtc::Nvrtc;
use super::{ELEMENTS, Launcher, kernel_names};
use crate::ffi::{current_stream, describe_gpu};

/// This must equal the source's `MAX_THREADS`.
const THREADS: c_uint = 256;

type Handle = *mut c_void;
/// `cuLaunchKernel` takes the grid's three sizes, the block's three sizes, the shared memory, the
/// stream, the arguments and extra options.
type Launch = unsafe extern "C" fn(
    Handle,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    Handle,
    *const *const c_void,
    *mut Handle,
) -> c_int;

pub struct Modules {
    gpu: usize,
    /// This is the card's primary context, which libtorch uses too.
    context: Handle,
    functions: HashMap<(&'static str, Kind), Handle>,
    push_context: unsafe extern "C" fn(Handle) -> c_int,
    pop_context: unsafe extern "C" fn(&mut Handle) -> c_int,
    launch: Launch,
    driver: Library,
}

fn check(status: c_int, action: &str) -> Result<()> {
    const OUT_OF_MEMORY: c_int = 2;
    ensure!(status != OUT_OF_MEMORY, "CUDA is out of memory");
    ensure!(status == 0, "CUDA error {status} in {action}");
    Ok(())
}

impl Modules {
    pub fn load(gpu: usize) -> Result<Modules> {
        let card = describe_gpu(gpu).context("the driver does not know this card")?;
        let nvrtc = Nvrtc::open()?;
        // SAFETY: the signatures are those of cuda.h, and the functions are kept with their
        // library.
        let mut modules = unsafe {
            let driver = Library::new("libcuda.so.1")?;
            let mut device = 0;
            let mut context = null_mut();
            let get =
                driver.get::<unsafe extern "C" fn(&mut c_int, c_int) -> c_int>("cuDeviceGet")?;
            let retain = driver.get::<unsafe extern "C" fn(&mut Handle, c_int) -> c_int>(
                "cuDevicePrimaryCtxRetain",
            )?;
            check(get(&mut device, gpu as c_int), "cuDeviceGet")?;
            check(retain(&mut context, device), "cuDevicePrimaryCtxRetain")?;
            Modules {
                gpu,
                context,
                functions: HashMap::new(),
                push_context: *driver.get("cuCtxPushCurrent_v2")?,
                pop_context: *driver.get("cuCtxPopCurrent_v2")?,
                launch: *driver.get("cuLaunchKernel")?,
                driver,
            }
        };
        let cache = xdg_folder("XDG_CACHE_HOME", ".cache").join("nibble/kernels");
        for (kind, element) in ELEMENTS {
            let code = nvrtc.compile_once(
                element,
                card.compute_major * 10 + card.compute_minor,
                &cache,
            )?;
            let functions = modules.in_context(|| modules.load_functions(&code))?;
            modules.functions.extend(kernel_names().map(|name| (name, kind)).zip(functions));
        }
        Ok(modules)
    }

    fn load_functions(&self, code: &[u8]) -> Result<Vec<Handle>> {
        type GetFunction = unsafe extern "C" fn(&mut Handle, Handle, *const c_char) -> c_int;
        // SAFETY: the signatures are those of cuda.h, and the driver copies the code.
        unsafe {
            let load = self
                .driver
                .get::<unsafe extern "C" fn(&mut Handle, *const u8) -> c_int>("cuModuleLoadData")?;
            let get = self.driver.get::<GetFunction>("cuModuleGetFunction")?;
            let mut module = null_mut();
            check(load(&mut module, code.as_ptr()), "cuModuleLoadData")?;
            let function = |name: &str| {
                let mut function = null_mut();
                check(get(&mut function, module, CString::new(name)?.as_ptr()), name)
                    .map(|()| function)
            };
            kernel_names().map(function).collect()
        }
    }

    /// Runs `work` with the card's context current. The backward pass runs on another thread, which
    /// may have no context yet, or another card's.
    fn in_context<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for good.
        check(unsafe { (self.push_context)(self.context) }, "cuCtxPushCurrent")?;
        let outcome = work();
        // SAFETY: it was just pushed.
        check(unsafe { (self.pop_context)(&mut null_mut()) }, "cuCtxPopCurrent").and(outcome)
    }
}

impl Launcher for Modules {
    fn device(&self) -> Device {
        Device::Cuda(self.gpu)
    }

    unsafe fn launch(&self, name: &str, kind: Kind, blocks: usize, arguments: &[*const c_void]) {
        let function = self.functions[&(name, kind)];
        let stream = current_stream(self.gpu);
        // SAFETY: the caller vouches for the arguments. libtorch frees a tensor for reuse only in
        // this stream's order.
        let launch = || unsafe {
            (self.launch)(
                function,
                blocks as c_uint,
                1,
                1,
                THREADS,
                1,
                1,
                0,
                stream,
                arguments.as_ptr(),
                null_mut(),
            )
        };
        // A failed launch panics, as tch does for libtorch's errors.
        self.in_context(|| check(launch(), name)).unwrap_or_else(|error| panic!("{error}"));
    }
}
