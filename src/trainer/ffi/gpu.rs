//! The NVIDIA cards as libtorch and the driver see them, and copies to and from a card that do not
//! block the host.

use std::ffi::{CStr, c_int, c_void};

use nibble::protocol::Gpu;
use tch::{Device, Tensor};
use torch_sys::C_tensor;

use super::text::Text;

#[repr(C)]
struct GpuDescription {
    name: [u8; 256],
    uuid: [u8; 16],
    bytes: usize,
    compute_major: c_int,
    compute_minor: c_int,
}

unsafe extern "C" {
    safe fn nibble_configure_cudnn();
    safe fn nibble_cuda_build_settings(out: &mut Text) -> Text;
    safe fn nibble_driver_cuda_version() -> c_int;
    safe fn nibble_describe_gpu(index: c_int, out: &mut GpuDescription) -> bool;
    safe fn nibble_select_gpu(index: c_int) -> Text;
    safe fn nibble_gpu_free_bytes(index: c_int, out: &mut usize) -> Text;
    safe fn nibble_gpu_peak_bytes(index: c_int) -> i64;
    safe fn nibble_current_stream(index: c_int, out: &mut *mut c_void) -> Text;
    fn nibble_upload(tensor: *const C_tensor, index: c_int, out: *mut C_tensor) -> Text;
    fn nibble_start_download(tensor: *const C_tensor, out: *mut C_tensor) -> Text;
}

/// Turns off two of libtorch's defaults. cuDNN's attention plans anew for each length, and unpadded
/// rows all differ. cuDNN's float32 convolutions round their operands to TF32, although a float32
/// job has asked for float32.
pub fn configure_cudnn() {
    nibble_configure_cudnn();
}

/// Returns libtorch's account of how its CUDA part was built, which includes nvcc's architecture
/// flags.
pub fn cuda_build_settings() -> Option<String> {
    let mut settings = Text::NONE;
    nibble_cuda_build_settings(&mut settings).into_result().ok()?;
    settings.take()
}

pub fn driver_cuda_version() -> Option<String> {
    let version = nibble_driver_cuda_version();
    (version > 0).then(|| format!("{}.{}", version / 1000, version % 1000 / 10))
}

/// Asks the driver alone, so it creates no CUDA context and takes none of the card's memory.
pub fn describe_gpu(index: usize) -> Option<Gpu> {
    let mut card = GpuDescription {
        name: [0; 256],
        uuid: [0; 16],
        bytes: 0,
        compute_major: 0,
        compute_minor: 0,
    };
    if !nibble_describe_gpu(index as c_int, &mut card) {
        return None;
    }
    Some(Gpu {
        name: CStr::from_bytes_until_nul(&card.name).ok()?.to_string_lossy().into_owned(),
        uuid: format!("{:032x}", u128::from_be_bytes(card.uuid)),
        memory_mib: card.bytes as u64 >> 20,
        compute_major: card.compute_major as u32,
        compute_minor: card.compute_minor as u32,
        ..Gpu::default()
    })
}

/// Makes this the thread's current card. Otherwise libtorch may create a context on card 0, which
/// another job has.
pub fn select_gpu(index: usize) {
    nibble_select_gpu(index as c_int).report();
}

/// Returns what is left on the card after other programs and this process's own context.
pub fn gpu_free_bytes(index: usize) -> Option<u64> {
    let mut bytes = 0;
    nibble_gpu_free_bytes(index as c_int, &mut bytes).into_result().ok().map(|()| bytes as u64)
}

pub fn gpu_peak_bytes(index: usize) -> u64 {
    nibble_gpu_peak_bytes(index as c_int) as u64
}

/// Returns the stream that libtorch is queueing this card's work on.
pub fn current_stream(index: usize) -> *mut c_void {
    let mut stream = std::ptr::null_mut();
    nibble_current_stream(index as c_int, &mut stream).report();
    stream
}

/// Copies a host tensor to the device. `Tensor::to` would first wait for all the work that is
/// queued on a GPU, so code that runs inside a training step uses this function.
pub fn upload(tensor: &Tensor, device: Device) -> Tensor {
    let Device::Cuda(index) = device else { return tensor.shallow_clone() };
    let mut uploaded = Tensor::new();
    // SAFETY: both tensors outlive the call.
    unsafe { nibble_upload(tensor.as_ptr(), index as c_int, uploaded.as_mut_ptr()) }.report();
    uploaded
}

/// Queues a copy to the host. The result holds the values only once the card's current stream has
/// finished.
pub fn start_download(tensor: &Tensor) -> Tensor {
    let mut downloaded = Tensor::new();
    // SAFETY: both tensors outlive the call.
    unsafe { nibble_start_download(tensor.as_ptr(), downloaded.as_mut_ptr()) }.report();
    downloaded
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The integration tests count on the simulator to refuse what a real card refuses.
    #[test]
    fn the_simulated_gpu_refuses_a_tensor_that_was_left_on_the_cpu() {
        if std::env::var_os("SIMULATED_GPU_NAME").is_none() {
            let mut again =
                Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/simulated-gpu"));
            let output = again
                .arg(std::env::current_exe().unwrap())
                .arg("left_on_the_cpu")
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            return assert!(
                report.contains("1 passed"),
                "{report}{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        let on_host = Tensor::from_slice(&[1.0_f32, 2.0]);
        let on_card = upload(&on_host, Device::Cuda(0));
        assert!((&on_card + &on_card).to(Device::Cpu).equal(&(&on_host * 2.0)));
        assert!(on_card.f_add(&on_host).unwrap_err().to_string().contains("same device"));
    }
}
