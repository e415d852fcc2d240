//! CPU tensors as Rust slices.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tch::kind::Element;
use tch::{Device, Tensor};

unsafe extern "C" {
    safe fn nibble_use_plain_allocator();
    safe fn nibble_keep_freed_memory();
    fn nibble_parallel_for(count: i64, closure: *const c_void, task: unsafe extern "C" fn(*const c_void, i64, i64));
}

/// Below this many elements, waking the other threads costs more than it saves.
const PARALLEL_THRESHOLD: usize = 1 << 15;

/// Keeps the heap from fragmenting. Call it before the first tensor is made.
pub fn use_plain_allocator() {
    nibble_use_plain_allocator();
}

/// For steps that all need the same blocks. Handing those back and faulting them in again takes a fifth of the time.
pub fn keep_freed_memory() {
    nibble_keep_freed_memory();
}

/// The elements of a contiguous CPU tensor that nothing writes to, such as a frozen weight.
pub fn values<T: Element>(tensor: &Tensor) -> &[T] {
    assert!(tensor.device() == Device::Cpu && tensor.is_contiguous() && tensor.kind() == T::KIND && tensor.numel() > 0);
    // SAFETY: device, layout and type were just checked, and the borrow keeps the storage alive.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), tensor.numel()) }
}

/// A new tensor of zeros that `fill` has written to.
pub fn filled<T: Element, E>(length: usize, fill: impl FnOnce(&mut [T]) -> Result<(), E>) -> Result<Tensor, E> {
    let tensor = Tensor::zeros([length as i64], (T::KIND, Device::Cpu));
    if length > 0 {
        // SAFETY: the tensor is new, contiguous and initialised, and nothing else refers to it yet.
        fill(unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), length) })?;
    }
    Ok(tensor)
}

/// A new tensor, cut into pieces of `piece` elements that `fill` writes on libtorch's threads. It is given each
/// piece's index, and must write all of the piece.
pub fn filled_in_parallel<T: Element>(
    length: usize,
    piece: usize,
    fill: impl Fn(usize, &mut [MaybeUninit<T>]) + Sync,
) -> Tensor {
    let tensor = Tensor::empty([length as i64], (T::KIND, Device::Cpu));
    let address = tensor.data_ptr() as usize;
    let fill_pieces = |first: usize, end: usize| {
        for index in first..end {
            let start = index * piece;
            // SAFETY: the piece lies inside a tensor that nothing else refers to yet, and each index goes to one thread.
            let slots = unsafe {
                std::slice::from_raw_parts_mut((address as *mut MaybeUninit<T>).add(start), piece.min(length - start))
            };
            fill(index, slots);
        }
    };
    let pieces = length.div_ceil(piece);
    if length < PARALLEL_THRESHOLD {
        fill_pieces(0, pieces)
    } else {
        parallel_for(pieces, &fill_pieces)
    }
    tensor
}

fn parallel_for<F: Fn(usize, usize) + Sync>(count: usize, task: &F) {
    unsafe extern "C" fn call<F: Fn(usize, usize)>(task: *const c_void, begin: i64, end: i64) {
        // SAFETY: `task` is the reference below, which outlives the parallel region.
        let task = unsafe { &*task.cast::<F>() };
        task(begin as usize, end as usize);
    }
    // SAFETY: the bridge returns only when every thread has finished with `task`, which is `Sync`.
    unsafe { nibble_parallel_for(count as i64, std::ptr::from_ref(task).cast(), call::<F>) }
}
