//! Sharing memory that a framework allocated.

use std::sync::Arc;

use symheap_core::{Driver, Span};
use symheap_gpu::sys::HANDLE_DESCRIPTOR;
use symheap_gpu::{Gpu, Memory, Vendor};

use crate::framework::Framework;
use crate::rig::*;
use crate::support::{Ranks, assert_mentions};

for_each_vendor!(
    a_span_over_several_allocations_is_shared_as_it_lies,
    exportable_memory_is_accepted_by_any_gpu_of_its_device,
    other_memory_is_refused_with_how_to_allocate_it,
    each_kind_of_memory_is_recognised,
);

const PIECE: usize = 2 << 20;

/// Maps what `external` finds a second time, and checks that both ends are the same memory.
fn assert_shared(gpu: &Arc<Gpu>, span: Span, inner_offset: usize, pieces: usize) {
    let external = gpu.external(span).unwrap();
    assert_eq!((external.inner_offset(), external.pieces().len()), (inner_offset, pieces));
    let alias = Reserved::new(gpu, external.pieces().iter().map(|piece| piece.0).sum()).unwrap();
    let mut offset = 0;
    for (bytes, chunk) in external.pieces() {
        // SAFETY: each part is mapped once, with its piece's size.
        unsafe { gpu.import(chunk.export().unwrap(), alias.part(offset, *bytes)) }.unwrap();
        offset += bytes;
    }
    let (start, last) = (alias.span.address + inner_offset, span.bytes - 1);
    write(gpu, span.address, &[1]);
    write(gpu, start + last, &[2]);
    assert_eq!([read(gpu, start, 1), read(gpu, span.address + last, 1)], [[1], [2]]);
    assert_refused(gpu, alias.span, "a peer's memory");
}

#[track_caller]
fn assert_refused(gpu: &Arc<Gpu>, span: Span, why: &str) {
    assert_mentions(&gpu.external(span).err().unwrap(), &[why, "exportable allocator"]);
}

fn a_span_over_several_allocations_is_shared_as_it_lies(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        Framework::on(vendor, 1).with_segments(5, PIECE, HANDLE_DESCRIPTOR, |all| {
            let part = |offset, bytes| Span { address: all.address + offset, bytes };
            assert_shared(&gpu, part(PIECE + 100, 2 * PIECE), 100, 3);
            assert_shared(&gpu, part(PIECE, 2 * PIECE), 0, 2);
            assert!(gpu.external(part(4 * PIECE, PIECE + 1)).is_err());
            write(&gpu, all.address + PIECE, &[3]);
        });
    });
}

fn exportable_memory_is_accepted_by_any_gpu_of_its_device(vendor: Vendor) {
    // This release of HIP can share nothing else.
    let version = if vendor == Vendor::Amd { "60342134" } else { "" };
    Ranks::new(1).env("DOUBLES_VERSION", version).run_unjoined(|| {
        let memory = open(vendor, 1).allocate_exportable(PIECE + 5).unwrap();
        let Span { address, bytes } = memory.span();
        assert_eq!(bytes, PIECE + 5);
        assert_shared(&open(vendor, 1), Span { address: address + 7, bytes: bytes - 7 }, 7, 1);
    });
}

fn other_memory_is_refused_with_how_to_allocate_it(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let host = [0_u8; 8];
        assert_refused(
            &gpu,
            Span { address: host.as_ptr() as usize, bytes: 8 },
            "no device memory",
        );
        Framework::on(vendor, 2).with_plain_memory(PIECE, |span| {
            assert_refused(&gpu, span, "on GPU 2");
        });
        let framework = Framework::on(vendor, 1);
        framework.with_plain_memory(PIECE, |span| match vendor {
            Vendor::Amd => assert_shared(&gpu, span, 0, 1),
            _ => assert_refused(&gpu, span, "not from the virtual-memory calls"),
        });
        match vendor {
            Vendor::Amd => framework.with_plain_memory(8192, |s| assert_refused(&gpu, s, "packs")),
            _ => {
                framework.with_segments(1, PIECE, 0, |s| assert_refused(&gpu, s, "shareable type"))
            }
        }
        for (address, bytes) in [(PIECE, 0), (usize::MAX, 2)] {
            assert_mentions(&gpu.external(Span { address, bytes }).err().unwrap(), &["no range"]);
        }
    });
}

fn each_kind_of_memory_is_recognised(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (pageable, pinned) = ([0_u8], gpu.pinned(100).unwrap());
        assert_eq!(gpu.locate(pageable.as_ptr() as usize), Ok(Memory::Pageable));
        let device_address = pinned.device() + 9;
        assert_eq!(gpu.locate(pinned.host() + 9), Ok(Memory::Pinned { device_address }));
        for (owner, expected) in [(1, Memory::Device), (2, Memory::OtherDevice { ordinal: 2 })] {
            Framework::on(vendor, owner).with_plain_memory(100, |span| {
                assert_eq!(gpu.locate(span.address + 9), Ok(expected));
            });
        }
    });
}
