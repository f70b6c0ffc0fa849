//! Copies, events and graphs.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use symheap_core::{Driver, Fault, Span};
use symheap_gpu::{Pinned, Rows, Stream, Vendor};

use crate::rig::*;

for_each_vendor!(
    memory_can_be_managed_while_a_kernel_spins,
    host_and_device_memory_mix_in_copies_and_clears,
    rows_are_copied_and_the_gaps_left,
    a_graph_runs_at_each_launch_and_not_before,
    a_failed_capture_leaves_the_stream_usable,
);

fn first_byte(pinned: &Pinned) -> &AtomicU8 {
    // SAFETY: the memory lives as long as `pinned`, and kernels only load and store it.
    unsafe { AtomicU8::from_ptr(pinned.host() as *mut u8) }
}

fn memory_can_be_managed_while_a_kernel_spins(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (flag, event) = (gpu.pinned(1).unwrap(), gpu.event().unwrap());
        let (busy, follower) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let (busy, follower) = (busy.handle(), follower.handle());
        assert_eq!(gpu.has_happened(&event), Ok(true));
        launch(&gpu, &kernel(&gpu, "wait_for"), ONE_THREAD, (flag.device(), 1), busy).unwrap();
        gpu.record(&event, busy, false).unwrap();
        gpu.wait(follower, &event, false).unwrap();

        let other = open(vendor, 1);
        first_byte(&other.pinned(100).unwrap()).store(9, SeqCst);
        assert_eq!(first_byte(&other.pinned(200).unwrap()).load(SeqCst), 0);
        let memory = other.allocate_exportable(1).unwrap();
        let (address, own) = (memory.span().address, other.stream().unwrap());
        write(&other, address, &[1]);
        launch(&other, &kernel(&other, "add"), ONE_THREAD, (address, 1), own.handle()).unwrap();
        other.synchronize(own.handle()).unwrap();
        assert_eq!(read(&other, address, 1), [2]);
        drop((memory, own, other));

        assert_eq!([gpu.is_idle(follower), gpu.has_happened(&event)], [Ok(false), Ok(false)]);
        first_byte(&flag).store(1, SeqCst);
        gpu.synchronize(follower).unwrap();
        assert_eq!([gpu.is_idle(busy), gpu.has_happened(&event)], [Ok(true), Ok(true)]);
    });
}

fn host_and_device_memory_mix_in_copies_and_clears(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (mut pageable, pinned) = ([0_u8; 16], gpu.pinned(16).unwrap());
        let device = gpu.allocate_exportable(16).unwrap();
        let places = [pageable.as_mut_ptr() as usize, pinned.host(), device.span().address];
        for (from, to) in places.into_iter().flat_map(|from| places.map(|to| (from, to + 9))) {
            write(&gpu, from, &[1, 2, 3, 4]);
            // SAFETY: each place has 16 bytes, and the two halves do not overlap.
            unsafe {
                gpu.copy(from, to, 4).unwrap();
                gpu.clear(Span { address: to + 1, bytes: 2 }).unwrap();
            }
            assert_eq!(read(&gpu, to, 4), [1, 0, 0, 4]);
        }
    });
}

fn rows_are_copied_and_the_gaps_left(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (memory, stream) = (gpu.allocate_exportable(32).unwrap(), gpu.stream().unwrap());
        let (address, stream) = (memory.span().address, stream.handle());
        write(&gpu, address, &[1, 2, 3, 4, 5, 6]);
        for (from_pitch, to_pitch, expected) in
            [(4, 3, [1, 2, 9, 5, 6, 9]), (2, 2, [1, 2, 3, 4, 9, 9]), (0, 4, [1, 2, 9, 9, 1, 2])]
        {
            let from = Rows { address, pitch: from_pitch };
            let to = Rows { address: address + 16, pitch: to_pitch };
            write(&gpu, to.address, &[9; 6]);
            // SAFETY: all rows lie in `memory`.
            unsafe { gpu.copy_rows_async(from, to, 2, 2, stream) }.unwrap();
            gpu.synchronize(stream).unwrap();
            assert_eq!(read(&gpu, to.address, 6), expected);
        }
    });
}

fn a_graph_runs_at_each_launch_and_not_before(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (counter, add) = (gpu.pinned(1).unwrap(), kernel(&gpu, "add"));
        let (stream, event) = (gpu.stream().unwrap(), gpu.event().unwrap());
        let (stream, mut ids) = (stream.handle(), Vec::new());
        let mut record = || {
            ids.push(gpu.capture_id(stream)?.unwrap());
            assert_eq!(gpu.capture_id(Stream(0)), Ok(None));
            launch(&gpu, &add, ONE_THREAD, (counter.device(), 3), stream)?;
            assert_eq!(gpu.record(&event, stream, true).is_ok(), gpu.has_external_events());
            assert_eq!(gpu.wait(stream, &event, true).is_ok(), gpu.has_external_events());
            Ok::<_, Fault>(())
        };
        let [graph, _unused] = [(); 2].map(|()| gpu.capture(stream, &mut record).unwrap());
        assert_ne!(ids[0], ids[1]);
        assert_eq!(gpu.capture_id(stream), Ok(None));
        for expected in [3, 6] {
            // SAFETY: `counter` and `event` outlive the wait.
            unsafe { graph.launch(stream) }.unwrap();
            gpu.synchronize(stream).unwrap();
            assert_eq!(first_byte(&counter).load(SeqCst), expected);
        }
    });
}

fn a_failed_capture_leaves_the_stream_usable(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let (stream, fault) = (gpu.stream().unwrap(), Fault::new("record", "no"));
        assert_eq!(gpu.capture(stream.handle(), || Err(fault.clone())).err(), Some(fault));
        assert_eq!(gpu.capture_id(stream.handle()), Ok(None));
        assert!(gpu.capture::<Fault>(Stream(0), || Ok(())).is_err());
    });
}
