//! A parallel loop on libtorch's own OpenMP threads.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

unsafe extern "C" {
    fn nibble_on_each_thread(task: unsafe extern "C" fn(*const c_void), closure: *const c_void);
}

/// Runs `work` on every item. Each thread takes the next item as soon as it is free.
pub fn in_parallel<T>(items: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    if items.len() < 2 {
        return items.for_each(work);
    }
    let items = Mutex::new(items);
    let panic = Mutex::new(None);
    let next = || items.lock().ok()?.next();
    on_each_thread(&|| {
        // A panic must not unwind through C++.
        if let Err(payload) =
            catch_unwind(AssertUnwindSafe(|| std::iter::from_fn(next).for_each(&work)))
        {
            *panic.lock().expect("nothing panics under this lock") = Some(payload);
        }
    });
    if let Ok(Some(payload)) = panic.into_inner() {
        resume_unwind(payload);
    }
}

fn on_each_thread<F: Fn() + Sync>(task: &F) {
    unsafe extern "C" fn call<F: Fn()>(task: *const c_void) {
        // SAFETY: `task` is the reference below, which outlives the parallel region.
        unsafe { (*task.cast::<F>())() }
    }
    // SAFETY: the bridge returns only when every thread has finished with `task`, which is `Sync`.
    unsafe { nibble_on_each_thread(call::<F>, std::ptr::from_ref(task).cast()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "item 7")]
    fn a_panic_on_any_thread_reaches_the_caller() {
        in_parallel(0..100, |item| assert!(item != 7, "item {item}"));
    }
}
