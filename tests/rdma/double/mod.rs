//! What only a stand-in can pose. Run these under `tests/with-doubles nvidia,mlx5`.

mod choice;
mod device_memory;
mod limits;

use std::ffi::{CStr, c_char, c_long};

use symheap_gpu::Library;

use crate::succeed;
use crate::support::{assert_mentions, is_long_run};

/// How often this process has called `function` of the NIC's libraries.
fn calls(function: &CStr) -> c_long {
    let library = Library::open(&["libibverbs.so.1"], &[]).unwrap();
    let address = library.address("doubles_calls").expect("run this under tests/with-doubles");
    // SAFETY: that is the double's function of this type, and the name ends with a zero.
    unsafe {
        let count: unsafe extern "C" fn(*const c_char) -> c_long = std::mem::transmute(address);
        count(function.as_ptr())
    }
}

#[test]
fn check_passes_with_mlx5dv() {
    let ranks = if is_long_run() { 4 } else { 2 };
    succeed(&format!("check -n {ranks} --driver host --link verbs --qp-type mlx5dv"));
}

#[test]
fn bench_names_the_link_that_it_used() {
    let row = succeed("bench put -n 2 --driver host --link verbs --sizes 4K --iters 1 --json");
    assert_mentions(&row, &[r#""link":"verbs""#]);
}
