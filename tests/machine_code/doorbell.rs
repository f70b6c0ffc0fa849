//! The fences between a request, the doorbell record and the doorbell register.

use crate::features::Feature::{self, *};
use crate::listing::{self, Kernel};

const KERNEL: &str = r#"
    #include "symheap.h"
    using namespace symheap;
    using namespace symheap::detail;
    extern "C" __global__ void post(Queue *queue, u64 address, u64 value) {
        auto fill = [&](u64 first) { queue->pen(first).write_word({address, 7}, value, mlx5::PLAIN); };
        submit(Thread{}, *queue, 1, Awaits::NOTHING, fill, [](u64) {}, [] { return true; });
    }"#;

/// What comes before the text that each fence must precede, and what is said if it is missing.
const FENCES: [(&str, &str, &str); 3] = [
    ("fence_device();", "// Its end comes first", "between the request and its mark"),
    ("fence_system();", "store_relaxed(site.record,", "between the request and the record"),
    ("fence_system();", "store_relaxed(site.bell,", "between the record and the register"),
];

/// The request is the kernel's only wide stores, and the record its only one of 32 bits.
fn missing_fences(source: &str, architecture: &str) -> Vec<&'static str> {
    let Kernel { instructions, .. } =
        &listing::compile("doorbell", source, architecture).unwrap()[0];
    let is = |at: usize, feature: Feature| feature.is(&instructions[at], architecture);
    let all = |feature| (0..instructions.len()).filter(move |&at| is(at, feature));
    let [record] = Vec::from_iter(all(NarrowStore))[..] else { panic!("the record is not alone") };
    let request = all(WideStore).next_back().unwrap();
    let after = |at| all(Write).find(|&next| next > at).unwrap();
    let (before_record, register) = (all(Write).rfind(|&at| at < record).unwrap(), after(record));
    assert!(is(record, SystemStore) && is(register, SystemStore), "on {architecture}");

    let spans = [
        (request..after(request), DeviceRelease),
        (before_record..record, SystemRelease),
        (record..register, SystemRelease),
    ];
    let lacks = |(mut span, fence): (std::ops::Range<usize>, _)| !span.any(|at| is(at, fence));
    let lacking = spans.map(lacks).into_iter().zip(FENCES).filter(|(lacks, _)| *lacks);
    lacking.map(|(_, (.., place))| place).collect()
}

#[test]
fn fences_part_the_request_the_record_and_the_register() {
    let source = symheap_device::expand(KERNEL, &[]);
    for architecture in crate::ARCHITECTURES {
        assert_eq!(missing_fences(&source, architecture), [""; 0], "on {architecture}");
    }
}

#[test]
fn a_fence_that_is_taken_out_is_missed() {
    let source = symheap_device::expand(KERNEL, &[]);
    for (fence, successor, place) in FENCES {
        let at = source[..source.find(successor).unwrap()].rfind(fence).unwrap();
        let mutant = [&source[..at], &source[at + fence.len()..]].concat();
        for architecture in ["sm_90", "gfx942"] {
            assert_eq!(missing_fences(&mutant, architecture), [place], "on {architecture}");
        }
    }
}
