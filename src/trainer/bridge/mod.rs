//! Safe doors to the C++ beside them, and to tensors' memory.
#![allow(unsafe_code)]

mod autograd;
mod c10d;
mod memory;
mod operators;
mod system;
mod text;
mod threads;

pub use autograd::{drop_gradient, grad_enabled, unrecorded, with_backward};
pub use c10d::{Collectives, Meeting, StoreAt, nibble_has_gloo as has_gloo, nibble_has_nccl as has_nccl};
pub use memory::{filled, keep_freed_memory, matrix, return_freed_memory, use_plain_allocator, values, written};
pub use operators::{AdamW, current_stream, flash_attention, joint_norm};
pub use system::{
    avoid_cudnn_attention, describe_gpu, driver_cuda_version, gpu_peak_bytes, libtorch_folder, libtorch_version,
};
pub use threads::in_parallel;

#[link(name = "nibble_bridge", kind = "static")]
#[link(name = "libgomp.so.1", modifiers = "+verbatim")]
unsafe extern "C" {}

/// The text that a caught panic carried.
pub fn panic_text(payload: &(dyn std::any::Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.unwrap_or("panic").to_owned()
}
