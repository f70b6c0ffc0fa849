//! Each pair of host and device memory is carried. The doubles' CPU crashes on a device address, and
//! the kernel's cross-memory attach fails on one.

use symheap::{DType, Lane, MemoryKind, RawSlice, Stream, World};

use crate::ranks_on;
use crate::support::own_rank;
use crate::support::seccomp::Gate;

/// More than a pair's ring holds, so that it is lent where it can be.
const LEN: usize = 100_000;

fn values(seed: usize) -> Vec<u32> {
    (0..LEN).map(|index| (index << 8 | seed) as u32).collect()
}

#[derive(Clone, Copy, Debug)]
enum Memory {
    Ordinary,
    HostHeap,
    Device,
    DeviceHeap,
}

/// Lets `work` use `data` in `memory`, and gives what is there afterwards.
fn placed(
    world: &World,
    memory: Memory,
    mut data: Vec<u32>,
    work: impl FnOnce(RawSlice),
) -> Vec<u32> {
    let raw = |address| RawSlice::new(address, LEN, DType::U32);
    match memory {
        Memory::Ordinary => work(raw(data.as_mut_ptr().cast())),
        Memory::Device => {
            let mut device = world.gpu().unwrap().allocate(size_of_val(&data[..])).unwrap();
            assert!(device.write(1, &data[..1]).unwrap_err().to_string().contains("splits"));
            device.write(0, &data).unwrap();
            work(raw(device.as_ptr()));
            device.read(0, &mut data).unwrap();
        }
        Memory::HostHeap | Memory::DeviceHeap => {
            let kind = if matches!(memory, Memory::HostHeap) {
                MemoryKind::Host
            } else {
                MemoryKind::Device
            };
            let mut buffer =
                world.subset([own_rank()]).unwrap().with_memory(kind).allocate(LEN).unwrap();
            buffer.write(0, &data).unwrap();
            work(raw(buffer.as_mut_ptr().cast()));
            buffer.read(0, &mut data).unwrap();
        }
    }
    data
}

const ALL: [Memory; 4] = [Memory::Ordinary, Memory::HostHeap, Memory::Device, Memory::DeviceHeap];

#[test]
fn a_message_goes_from_any_memory_to_any() {
    for (link, attach) in [("auto", "always"), ("auto", "off"), ("tcp", "always")] {
        let ranks = ranks_on("nvidia", 2).env("SYMHEAP_LINK", link).env("SYMHEAP_ATTACH", attach);
        ranks.run(|world| {
            let (host, gate) = (world.with_memory(MemoryKind::Host), Gate::new(|| true));
            let attaches = world.topology().ordinary_lane(1, 0) == Some(Lane::Attach);
            for (seed, pair) in
                ALL.into_iter().flat_map(|from| ALL.map(|to| [from, to])).enumerate()
            {
                let data = if own_rank() == 0 { values(seed) } else { vec![0; LEN] };
                // SAFETY: the memory outlives the call, which waits.
                let carry = |raw| unsafe {
                    match own_rank() {
                        0 => host.send_raw(raw, 1, Stream::DEFAULT).unwrap(),
                        _ => _ = host.receive_raw(raw, 0, Stream::DEFAULT).unwrap(),
                    }
                };
                let mut found = Vec::new();
                let calls = gate.calls_in(|| found = placed(&world, pair[own_rank()], data, carry));
                assert!(found == values(seed), "{pair:?}");
                // One read that failed would end all the later ones.
                let is_attached =
                    attaches && own_rank() == 1 && !matches!(pair[0], Memory::HostHeap);
                assert_eq!(calls, usize::from(is_attached), "{pair:?}");
            }
        });
    }
}

#[test]
fn a_device_window_takes_any_memory_and_a_host_window_refuses_a_gpus() {
    ranks_on("nvidia", 2).env("SYMHEAP_ATTACH", "always").run(|world| {
        let (peer, stream) = (1 - own_rank(), Stream::DEFAULT);
        for kind in [MemoryKind::Host, MemoryKind::Device] {
            let window = world.with_memory(kind).window::<u32>(LEN).unwrap();
            for (seed, memory) in ALL.into_iter().enumerate() {
                let is_on_gpu = matches!(memory, Memory::Device | Memory::DeviceHeap);
                let is_carried = kind == MemoryKind::Device || !is_on_gpu;
                let conclude = |outcome: symheap::Result<()>| {
                    assert_eq!(outcome.is_ok(), is_carried, "{memory:?} with {kind}: {outcome:?}");
                    world.synchronize(stream).unwrap();
                };
                // SAFETY: the memory outlives the wait for the stream.
                let put = |raw| conclude(unsafe { window.put_raw(peer, 0, raw, stream) });
                // SAFETY: as above.
                let get = |raw| conclude(unsafe { window.get_raw(peer, 0, raw, stream) });
                placed(&world, memory, values(seed), put);
                let found = placed(&world, memory, vec![0; LEN], get);
                assert!(
                    found == if is_carried { values(seed) } else { vec![0; LEN] },
                    "{memory:?}"
                );
            }
        }
    });
}
