//! The GPU drivers by themselves, under `tests/with-doubles nvidia,amd,musa`.

#[path = "../support/mod.rs"]
mod support;

/// Makes a test for each vendor of functions that take one.
macro_rules! for_each_vendor {
    ($($test:ident),+ $(,)?) => {
        for_each_vendor!(@ nvidia, Nvidia, $($test),+);
        for_each_vendor!(@ amd, Amd, $($test),+);
        for_each_vendor!(@ musa, Musa, $($test),+);
    };
    (@ $module:ident, $vendor:ident, $($test:ident),+) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(symheap_gpu::Vendor::$vendor);
            })+
        }
    };
}

mod allocations;
mod contexts;
mod errors;
mod external;
mod framework;
mod host_mappings;
mod kernels;
mod rdma;
mod rig;
mod sharing;
mod streams;
