//! Views of CPU tensors as Rust slices, and the settings of the CPU allocator.

use std::mem::MaybeUninit;

use ndarray::{ArrayView2, ShapeBuilder};
use tch::kind::Element;
use tch::{Device, Kind, Tensor};

unsafe extern "C" {
    safe fn nibble_use_plain_allocator();
    safe fn nibble_keep_freed_memory();
    safe fn nibble_return_freed_memory();
}

/// Keeps the heap from fragmenting. Call it before the first tensor is made.
pub fn use_plain_allocator() {
    nibble_use_plain_allocator();
}

/// Keeps freed blocks, for steps that all need the same ones. Handing those back and faulting them
/// in again takes a fifth of the time.
pub fn keep_freed_memory() {
    nibble_keep_freed_memory();
}

/// Returns freed blocks to the system, for work that passes over many tensors once and whose holes
/// in the heap would add up.
pub fn return_freed_memory() {
    nibble_return_freed_memory();
}

/// Returns the elements of a contiguous CPU tensor that nothing writes to, such as a frozen weight.
pub fn values<T: Element>(tensor: &Tensor) -> &[T] {
    // tch takes its `bf16` for an f16, so those are read as their bits.
    let kind = if tensor.kind() == Kind::BFloat16 { Kind::Int16 } else { tensor.kind() };
    assert!(
        tensor.device() == Device::Cpu
            && tensor.is_contiguous()
            && kind == T::KIND
            && tensor.numel() > 0
    );
    // SAFETY: device, layout and type were just checked, and the borrow keeps the storage alive.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), tensor.numel()) }
}

/// Returns a new tensor of zeros that `fill` has written to.
pub fn filled<T: Element, E>(
    length: usize,
    fill: impl FnOnce(&mut [T]) -> Result<(), E>,
) -> Result<Tensor, E> {
    let tensor = Tensor::zeros([length as i64], (T::KIND, Device::Cpu));
    if length > 0 {
        // SAFETY: the tensor is new, contiguous and initialised, and nothing else refers to it yet.
        fill(unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), length) })?;
    }
    Ok(tensor)
}

/// Returns a new f32 matrix, which `write` gets uninitialised.
///
/// # Safety
/// `write` must write all of it.
pub unsafe fn written(shape: [usize; 2], write: impl FnOnce(&mut [MaybeUninit<f32>])) -> Tensor {
    let tensor = Tensor::empty(shape.map(|size| size as i64), (Kind::Float, Device::Cpu));
    assert!(tensor.numel() > 0);
    // SAFETY: the tensor is new and contiguous, and nothing else refers to it yet.
    write(unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), tensor.numel()) });
    tensor
}

/// Views a CPU matrix of f32, in any layout. Nothing may write to it meanwhile.
pub fn matrix(tensor: &Tensor) -> ArrayView2<'_, f32> {
    assert!(
        tensor.device() == Device::Cpu
            && tensor.kind() == Kind::Float
            && tensor.dim() == 2
            && tensor.numel() > 0
    );
    let [size, steps] =
        [tensor.size(), tensor.stride()].map(|pair| (pair[0] as usize, pair[1] as usize));
    // SAFETY: device and type were just checked, the layout is the tensor's own, and the borrow
    // keeps the storage alive.
    unsafe { ArrayView2::from_shape_ptr(size.strides(steps), tensor.data_ptr().cast()) }
}
