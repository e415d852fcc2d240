//! Strings that the C++ side hands over. Most are errors.

use std::ffi::{CStr, c_char};

unsafe extern "C" {
    fn free(text: *mut c_char);
}

/// A C string from malloc, or null.
#[must_use]
#[repr(transparent)]
pub struct Text(*mut c_char);

impl Text {
    pub const NONE: Text = Text(std::ptr::null_mut());

    pub fn take(self) -> Option<String> {
        // SAFETY: the bridge made it with `strdup`, and keeps no pointer to it.
        (!self.0.is_null()).then(|| unsafe {
            (CStr::from_ptr(self.0).to_string_lossy().into_owned(), free(self.0)).0
        })
    }

    pub fn into_result(self) -> Result<(), String> {
        self.take().map_or(Ok(()), Err)
    }

    /// Panics if this holds an error, as tch does.
    pub fn report(self) {
        self.into_result().unwrap_or_else(|error| panic!("{error}"));
    }
}
