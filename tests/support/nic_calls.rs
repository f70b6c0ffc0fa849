//! What the stand-in NIC counts.

use std::ffi::{CStr, c_char, c_long};

use symheap_gpu::Library;

/// How often this process has called `function` of the NIC's libraries.
pub fn calls(function: &CStr) -> c_long {
    let library = Library::open(&["libibverbs.so.1"], &[]).unwrap();
    let address = library.address("doubles_calls").expect("run this under tests/with-doubles");
    // SAFETY: that is the double's function of this type, and the name ends with a zero.
    unsafe {
        let count: unsafe extern "C" fn(*const c_char) -> c_long = std::mem::transmute(address);
        count(function.as_ptr())
    }
}
