//! GPU memory under the NIC's keys.

use symheap_core::{Driver, Link, MemoryKind, QpType, Remote, Request, Space, Span};
use symheap_gpu::{Gpu, Vendor};

use super::calls;
use crate::ends::{End, MIB, noise, pair, span};
use crate::framework::Framework;
use crate::rig::{open, read, write};
use crate::support::Ranks;

const REGION: Remote = Remote { kind: MemoryKind::Device, space: Space::Region(1), offset: 0 };
const SEGMENT: usize = 2 * MIB;

/// Lends a tensor of three allocations, which starts and ends in the middle of a page.
fn with_tensor(user: impl FnOnce(&Gpu, Span, &[Span])) {
    let gpu = open(Vendor::Nvidia, 0);
    let whole = gpu.reserve(3 * SEGMENT).unwrap();
    let mut segments =
        [0, 1, 2].map(|it| Span { address: whole.address + it * SEGMENT, bytes: SEGMENT });
    // SAFETY: each is an unmapped part of the reservation.
    let chunks = segments.map(|segment| unsafe { gpu.create(segment) }.unwrap());
    segments[0] = Span { address: whole.address + 104, bytes: SEGMENT - 104 };
    segments[2].bytes = 5000;
    let tensor = Span { bytes: segments.iter().map(|it| it.bytes).sum(), ..segments[0] };
    user(&gpu, tensor, &segments);
    // SAFETY: the links have gone.
    unsafe { gpu.release(whole) }.unwrap();
    drop(chunks);
}

fn register(end: &End, segments: &[Span], gpu: &Gpu) -> bool {
    // SAFETY: the segments outlive the link.
    unsafe { end.link.register(REGION, segments, gpu) }.unwrap()
}

/// Moves the tensor both ways, from both sides. Gives the requests that one put of it takes.
fn exercise(qp_type: QpType) -> i64 {
    let mut requests = 0;
    with_tensor(|gpu, tensor, segments| {
        let ([near, owner], bytes) = (pair(qp_type), tensor.bytes);
        near.expose(0, 8 * MIB);
        assert!(register(&owner, segments, gpu));
        near.make(Request::Signal { to: REGION.plus(bytes - 8), value: 6 }).unwrap();
        assert_eq!(read(gpu, tensor.address, tensor.bytes)[bytes - 8..], 6_u64.to_ne_bytes());

        let (data, before) = (noise(1, bytes), calls(c"ibv_post_send"));
        near.write(0, &data);
        near.make(Request::Put { from: near.part(0, bytes), to: REGION }).unwrap();
        requests = calls(c"ibv_post_send") - before;
        assert!(read(gpu, tensor.address, tensor.bytes) == data);
        let mut across = [0_u8; 300];
        near.make(Request::Get { from: REGION.plus(SEGMENT - 200), to: span(&mut across) })
            .unwrap();
        assert_eq!(across, data[SEGMENT - 200..][..300]);

        // A short put from a GPU must not go inline, nor a short get through the CPU.
        let (data, short) = (noise(2, bytes), Span { bytes: 3, ..tensor });
        write(gpu, tensor.address, &data);
        owner.post(Request::Put { from: tensor, to: Remote::host(0) });
        owner.post(Request::Put { from: short, to: Remote::host(bytes) });
        owner.make(Request::Get { from: Remote::host(3), to: short }).unwrap();
        assert!(near.read(0, bytes + 3) == [&data[..], &data[..3]].concat());
        assert_eq!(read(gpu, short.address, short.bytes), data[3..6]);
    });
    requests
}

#[test]
fn a_tensor_of_three_allocations_is_under_one_indirect_key_with_mlx5dv() {
    Ranks::new(1).run_unjoined(|| {
        assert_eq!(exercise(QpType::Mlx5dv), 1);
        assert_eq!([c"ibv_reg_dmabuf_mr", c"mlx5dv_create_mkey"].map(calls), [3, 1]);
    });
}

#[test]
fn it_is_under_a_key_for_each_with_standard() {
    Ranks::new(1).run_unjoined(|| {
        assert_eq!(exercise(QpType::Standard), 3);
        assert_eq!([c"ibv_reg_dmabuf_mr", c"mlx5dv_create_mkey"].map(calls), [3, 0]);
    });
}

#[test]
fn without_dma_bufs_peer_memory_serves() {
    for lack in ["gpu", "nic"] {
        Ranks::new(1).env("DOUBLES_DMA_BUF", lack).run_unjoined(|| {
            assert_eq!(exercise(QpType::Auto), 1);
        });
    }
}

#[test]
fn without_either_nothing_is_registered() {
    Ranks::new(1).env("DOUBLES_DMA_BUF", "none").env("DOUBLES_PEER_MEMORY", "none").run_unjoined(
        || {
            with_tensor(|gpu, _, segments| {
                assert!(!register(&pair(QpType::Auto)[0], segments, gpu))
            })
        },
    );
}

#[test]
fn a_regions_number_can_be_used_again_and_a_withdrawn_one_is_out_of_reach() {
    Ranks::new(1).run_unjoined(|| {
        let gpu = open(Vendor::Nvidia, 0);
        Framework::on(Vendor::Nvidia, 0).with_plain_memory(SEGMENT, |plain| {
            let ends = pair(QpType::Auto);
            let signal = |value| ends[0].make(Request::Signal { to: REGION, value });
            for value in [1, 2] {
                let word = Span { address: plain.address + 4096 * value as usize, bytes: 8 };
                assert!(register(&ends[1], &[word], &gpu));
                signal(value).unwrap();
                assert_eq!(read(&gpu, word.address, word.bytes), value.to_ne_bytes());
                ends.iter().for_each(|end| end.link.withdraw(REGION));
            }
            assert!(signal(3).unwrap_err().cause.contains("outside the memory"));
        });
    });
}
