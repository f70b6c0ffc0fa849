//! One process's memory, mapped by another.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use symheap_core::{Driver, Handle};
use symheap_gpu::{Memory, Vendor, devices};

use crate::rig::*;
use crate::support::{Ranks, assert_mentions, board, own_rank, process};

for_each_vendor!(
    a_peer_reads_and_writes_chunks_of_any_size,
    hosts_of_one_fabric_share_memory,
    fabric_handles_that_are_not_permitted_are_not_claimed,
    a_failed_import_leaves_the_span_usable,
    nothing_stays_open_and_nothing_is_inherited,
);

/// The first HIP release with fabric handles.
const HIP_7_14: u32 = 71_460_850;

fn on_a_fabric(vendor: Vendor, size: usize) -> Ranks {
    let ranks = Ranks::new(size).env("DOUBLES_FABRIC", 1);
    if vendor == Vendor::Amd { ranks.env("DOUBLES_VERSION", HIP_7_14) } else { ranks }
}

/// A socket between ranks 0 and 1.
pub fn connect() -> UnixDatagram {
    let job = board::directory().file_name().unwrap().display().to_string();
    let address = |rank| SocketAddr::from_abstract_name(format!("{job}-{rank}")).unwrap();
    let socket = UnixDatagram::bind_addr(&address(own_rank())).unwrap();
    board::meet("bound", 0..2);
    socket.connect_addr(&address(1 - own_rank())).unwrap();
    socket
}

pub fn swap(socket: &UnixDatagram, own: Handle) -> Handle {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let rights: Vec<_> = own.descriptor.iter().map(AsFd::as_fd).collect();
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&rights));
    sendmsg(socket, &[IoSlice::new(&own.data)], &mut control, SendFlags::empty()).unwrap();
    receive(socket)
}

pub fn receive(socket: impl AsFd) -> Handle {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut data, mut control) = (vec![0; 96], RecvAncillaryBuffer::new(&mut space));
    let parts = &mut [IoSliceMut::new(&mut data)];
    let received = recvmsg(socket, parts, &mut control, RecvFlags::empty()).unwrap();
    data.truncate(received.bytes);
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Handle { descriptor, data }
}

/// Each of two ranks maps three chunks of the other's, and changes the last byte of each.
fn exchange(vendor: Vendor, in_transit: fn(Handle) -> Handle) {
    let (gpu, socket, rank) = (open(vendor, own_rank()), connect(), own_rank() as u8);
    let granule = gpu.granularity();
    let [own, peer] = [(); 2].map(|()| Reserved::new(&gpu, 16 * granule).unwrap());
    let (add, stream) = (kernel(&gpu, "add"), gpu.stream().unwrap());
    let mut offset = 0;
    // No size is the sum of those before it, which some HIP releases would let pass.
    for (index, bytes) in (0..).zip([2 * granule, granule, 4 * granule]) {
        let last = |heap: &Reserved| heap.span.address + offset + bytes - 1;
        // SAFETY: each part is mapped once.
        let chunk = unsafe { gpu.create(own.part(offset, bytes)) }.unwrap();
        write(&gpu, last(&own), &[10 * rank + index]);
        let handle = in_transit(swap(&socket, chunk.export().unwrap()));
        // SAFETY: as above, and both ranks' chunks have one size.
        unsafe { gpu.import(handle, peer.part(offset, bytes)) }.unwrap();
        assert_eq!(read(&gpu, last(&peer), 1), [10 * (1 - rank) + index]);
        assert_eq!(gpu.locate(last(&peer)), Ok(Memory::Device));
        launch(&gpu, &add, ONE_THREAD, (last(&peer), 100), stream.handle()).unwrap();
        gpu.synchronize(stream.handle()).unwrap();
        board::meet(&format!("added-{index}"), 0..2);
        assert_eq!(read(&gpu, last(&own), 1), [100 + 10 * rank + index]);
        offset += bytes;
    }
}

fn a_peer_reads_and_writes_chunks_of_any_size(vendor: Vendor) {
    let versions: &[u32] = match vendor {
        Vendor::Nvidia => &[12_000, 13_000],
        Vendor::Amd => &[60_342_134, 70_051_831, 70_253_211, HIP_7_14],
        Vendor::Musa => &[50_300],
    };
    for version in versions {
        let ranks = Ranks::new(2).env("DOUBLES_VERSION", version);
        ranks.run_unjoined(|| exchange(vendor, |handle| handle));
    }
}

#[test]
fn the_hip_7_0_that_takes_descriptors_by_value_imports_too() {
    let ranks = Ranks::new(2).env("DOUBLES_VERSION", 70_051_831).env("DOUBLES_HIP_IMPORT", "value");
    ranks.run_unjoined(|| exchange(Vendor::Amd, |handle| handle));
}

fn hosts_of_one_fabric_share_memory(vendor: Vendor) {
    let without_descriptor = |handle| Handle { descriptor: None, ..handle };
    // A descriptor from another host does not work, so the fabric handle must be tried next.
    for in_transit in [without_descriptor, |handle| handle] {
        let ranks = on_a_fabric(vendor, 2).env("DOUBLES_HOST", "0/1");
        ranks.run_unjoined(|| exchange(vendor, in_transit));
    }
}

fn fabric_handles_that_are_not_permitted_are_not_claimed(vendor: Vendor) {
    on_a_fabric(vendor, 1).run_unjoined(|| assert!(open(vendor, 0).device().has_fabric_handles));
    on_a_fabric(vendor, 2).env("DOUBLES_IMEX", "none").run_unjoined(|| {
        assert!(devices(&load(vendor).unwrap()).unwrap()[0].has_fabric_handles);
        assert!(!open(vendor, own_rank()).device().has_fabric_handles);
        exchange(vendor, |handle| handle);
    });
}

fn a_failed_import_leaves_the_span_usable(vendor: Vendor) {
    Ranks::new(2).env("DOUBLES_PEERS", "none").run_unjoined(|| {
        let (gpu, socket) = (open(vendor, own_rank()), connect());
        let [own, peer] = [(); 2].map(|()| Reserved::new(&gpu, gpu.granularity()).unwrap());
        // SAFETY: a failed import leaves its span unmapped.
        unsafe {
            let chunk = gpu.create(own.span).unwrap();
            let unreachable = swap(&socket, chunk.export().unwrap());
            let [empty, short, wrong] =
                [0, 63, 64].map(|bytes| Handle { descriptor: None, data: vec![1; bytes] });
            for handle in [unreachable, empty, short, wrong] {
                let fault = gpu.import(handle, peer.span).unwrap_err();
                assert_mentions(&fault, &["a peer's memory", "peer access or a common fabric"]);
            }
            gpu.create(peer.span).unwrap();
        }
        write(&gpu, peer.span.address, &[1]);
    });
}

fn nothing_stays_open_and_nothing_is_inherited(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let before = process::open_descriptors();
        let [own, alias] = [(); 2].map(|()| Reserved::new(&gpu, gpu.granularity()).unwrap());
        // SAFETY: each span is mapped once.
        unsafe {
            let handle = gpu.create(own.span).unwrap().export().unwrap();
            assert_eq!(fcntl_getfd(handle.descriptor.as_ref().unwrap()), Ok(FdFlags::CLOEXEC));
            gpu.import(handle, alias.span).unwrap();
        }
        write(&gpu, own.span.address, &[5]);
        drop(own);
        assert_eq!(read(&gpu, alias.span.address, 1), [5]);
        drop(alias);
        assert_eq!(process::open_descriptors(), before);
    });
}
