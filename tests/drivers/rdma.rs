//! What a NIC gets from a GPU.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::io::{FdFlags, fcntl_getfd};
use symheap_core::{Driver, Span};
use symheap_gpu::{Gpu, Vendor};

use crate::framework::Framework;
use crate::rig::*;
use crate::sharing::receive;
use crate::support::Ranks;

for_each_vendor!(
    a_dma_buf_starts_with_its_span_or_is_not_given,
    only_nvidia_is_believed_about_the_order_of_writes,
);

const PAGE: usize = 4096;
const ALLOCATION: usize = 2 << 20;

/// Whether there is a dma-buf for `span`, which then must show it. Its form is in `peer_memory.h`.
fn is_exported(gpu: &Gpu, span: Span) -> bool {
    let Some(dma_buf) = gpu.dma_buf(span) else { return false };
    assert_eq!(fcntl_getfd(&dma_buf), Ok(FdFlags::CLOEXEC));
    let (file, offset) = match gpu.device().vendor {
        Vendor::Amd => (dma_buf, 0),
        _ => {
            let range = receive(dma_buf);
            (range.descriptor.unwrap(), bytemuck::pod_read_unaligned(&range.data[..8]))
        }
    };
    let (mark, mut found) = (span.address.to_le_bytes(), [0; 8]);
    write(gpu, span.address, &mark);
    File::from(file).read_exact_at(&mut found, offset).unwrap();
    assert_eq!(found, mark);
    true
}

fn a_dma_buf_starts_with_its_span_or_is_not_given(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let has_offsets = vendor != Vendor::Amd;
        let check = |whole: Span| {
            assert!(is_exported(&gpu, whole) && is_exported(&gpu, Span { bytes: PAGE, ..whole }));
            let inner = Span { address: whole.address + PAGE, bytes: PAGE };
            assert_eq!(is_exported(&gpu, inner), has_offsets);
            assert!(!is_exported(&gpu, Span { bytes: whole.bytes + PAGE, ..whole }));
        };
        check(gpu.allocate_exportable(ALLOCATION).unwrap().span());
        let framework = Framework::on(vendor, 1);
        framework.with_plain_memory(ALLOCATION, check);
        framework.with_plain_memory(PAGE, |packed| {
            assert_eq!(is_exported(&gpu, packed), has_offsets);
        });
    });
}

#[test]
fn a_gpu_that_cannot_serve_a_nic_still_opens_and_is_asked_for_nothing() {
    let lacks = [("DOUBLES_GPU_DIRECT", "none"), ("DOUBLES_DMA_BUF", "none")];
    for (vendor, (setting, value)) in [Vendor::Nvidia, Vendor::Musa].into_iter().zip(lacks) {
        Ranks::new(1).env(setting, value).run_unjoined(|| {
            let gpu = open(vendor, 1);
            assert!(!is_exported(&gpu, gpu.allocate_exportable(ALLOCATION).unwrap().span()));
        });
    }
}

#[test]
fn hip_6_gives_dma_bufs_of_our_own_memory_only() {
    Ranks::new(1).env("DOUBLES_VERSION", 60_342_134).run_unjoined(|| {
        let gpu = open(Vendor::Amd, 1);
        assert!(is_exported(&gpu, gpu.allocate_exportable(ALLOCATION).unwrap().span()));
        let framework = Framework::on(Vendor::Amd, 1);
        framework.with_plain_memory(ALLOCATION, |span| assert!(!is_exported(&gpu, span)));
    });
}

fn only_nvidia_is_believed_about_the_order_of_writes(vendor: Vendor) {
    Ranks::new(3).env("DOUBLES_WRITE_ORDER", "0/100/200").run_unjoined(|| {
        let is_promised = vendor == Vendor::Nvidia && crate::support::own_rank() > 0;
        assert_eq!(open(vendor, 1).orders_remote_writes(), is_promised);
    });
}
