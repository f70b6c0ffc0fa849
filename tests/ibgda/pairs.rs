//! The driver's queue pairs, with the test in a kernel's place.

use std::sync::Arc;

use rustix::process::{WaitOptions, waitpid};
use symheap_core::{Doorbell, Driver, Link, MemoryKind, QpType, Remote, Space, Span};
use symheap_device::nic::{Nic, Queues};
use symheap_device::queue::Site;
use symheap_gpu::{Gpu, Vendor};
use symheap_ibgda::{Mlx5Nic, Settings};

use crate::ends::{End, MIB, noise, pair, until};
use crate::rig::{open, read, write};
use crate::support::nic_calls::calls;
use crate::support::{Ranks, assert_mentions, process};

const HEAP: Remote = Remote { kind: MemoryKind::Device, space: Space::Heap, offset: 0 };
const SEGMENT: usize = 2 * MIB;
const SETTINGS: Settings =
    Settings { doorbell: Doorbell::Record, channels: 2, depth: 64, first_packet: 0xabcd_ef12 };

/// Two ranks in one process. The second has a heap of two segments, of which `grow` registers one.
struct Bench {
    nics: [Mlx5Nic; 2],
    ends: [End; 2],
    heap: Span,
    gpu: Arc<Gpu>,
}

fn on_bench(ranks: Ranks, test: impl FnOnce(&Bench)) {
    ranks.run_unjoined(|| {
        let (gpu, ends) = (open(Vendor::Nvidia, 0), pair(QpType::Auto));
        let heap = gpu.reserve(2 * SEGMENT).unwrap();
        let nics = ends.each_ref().map(|end| Mlx5Nic::open(&end.link, &gpu, SETTINGS).unwrap());
        let bench = Bench { nics, ends, heap, gpu: gpu.clone() };
        // SAFETY: each is an unmapped part of the reservation.
        let _chunks = [0, 1].map(|index| unsafe { gpu.create(bench.segment(index)) }.unwrap());
        bench.grow(0);
        test(&bench);
        drop(bench);
        // SAFETY: the links have gone.
        unsafe { gpu.release(heap) }.unwrap();
    });
}

impl Bench {
    fn segment(&self, index: usize) -> Span {
        Span { address: self.heap.address + index * SEGMENT, bytes: SEGMENT }
    }

    fn grow(&self, index: usize) {
        let (at, segment) = (HEAP.plus(index * SEGMENT), self.segment(index));
        // SAFETY: the heap outlives the link.
        assert!(unsafe { self.ends[1].link.register(at, &[segment], &*self.gpu) }.unwrap());
    }

    fn team(&self) -> [Arc<dyn Queues>; 2] {
        let team = [0, 1].map(|rank| self.nics[rank].open(&[self.ends[rank].peer]).unwrap());
        for (own, other) in team.iter().zip(team.iter().rev()) {
            own.connect(&other.sites().iter().map(|it| it.number).collect::<Vec<_>>()).unwrap();
        }
        team
    }

    /// Writes 100 bytes to `offset` in the heap, as the first request of a channel.
    fn assert_writes(&self, queues: &dyn Queues, channel: usize, offset: usize) {
        let (site, data) = (queues.sites()[channel], noise(offset as u64, 100));
        let key = self.nics[1].extents(HEAP.plus(offset), data.len()).unwrap()[0].remote_key;
        let to = self.heap.address + offset;
        write(&self.gpu, site.payload, &data);
        write(&self.gpu, site.ring, &write_request(&site, (to, key), data.len() as u32));
        assert!(!queues.ring(), "the record is as it was");
        write(&self.gpu, site.record, &1_u32.to_be_bytes());
        assert_eq!([queues.ring(), queues.ring()], [true, false]);

        let opcode = || read(&self.gpu, site.completions + 63, 1)[0] >> 4;
        until(|| opcode() != 0xf);
        assert_eq!((opcode(), read(&self.gpu, to, data.len())), (0, data));
    }
}

/// A WRITE from the site's payload, which asks for a completion.
fn write_request(site: &Site, (to, key): (usize, u32), bytes: u32) -> Vec<u8> {
    let halves = |address: usize| [(address >> 32) as u32, address as u32];
    let segments = [
        [[0x08, site.number << 8 | 3], [0x08, 0]],
        [halves(to), [key, 0]],
        [[bytes, site.payload_key], halves(site.payload)],
    ];
    segments.as_flattened().as_flattened().iter().flat_map(|word| word.to_be_bytes()).collect()
}

#[test]
fn each_channel_writes_on_each_fabric_and_with_each_way_to_a_gpus_memory() {
    let machines: [&[_]; 5] = [
        &[("DOUBLES_PEER_MEMORY", "none")],
        &[("DOUBLES_DMA_BUF", "none"), ("DOUBLES_NIC_DEDICATED", "none")],
        &[("DOUBLES_NICS", "roce")],
        &[("DOUBLES_NICS", "roce"), ("DOUBLES_GIDS", "empty,ipv6-v1")],
        &[("DOUBLES_NIC_READS", "1"), ("DOUBLES_PKEYS", "8005")],
    ];
    for variables in machines {
        let ranks = variables.iter().fold(Ranks::new(1), |all, (name, value)| all.env(name, value));
        on_bench(ranks, |bench| {
            let team = bench.team();
            (0..2).for_each(|channel| bench.assert_writes(&*team[0], channel, 256 * channel));
        });
    }
}

#[test]
fn keys_follow_the_heap_as_it_grows() {
    on_bench(Ranks::new(1), |bench| {
        let (team, across) = (bench.team(), || bench.nics[1].extents(HEAP.plus(SEGMENT - 1), 2));
        assert_eq!(across(), None);
        bench.grow(1);
        let ends: Vec<_> = across().unwrap().iter().map(|it| it.end - bench.heap.address).collect();
        assert_eq!(ends, [SEGMENT, 2 * SEGMENT]);
        bench.assert_writes(&*team[0], 0, SEGMENT);
        assert_eq!(bench.nics[1].extents(HEAP.plus(SEGMENT), SEGMENT + 1), None);
    });
}

#[test]
fn a_dropped_team_leaves_its_memory_and_registers_blank_to_the_next() {
    on_bench(Ranks::new(1), |bench| {
        let acquired = || [c"mlx5dv_devx_umem_reg_ex", c"mlx5dv_devx_alloc_uar"].map(calls);
        let turn = |turn: usize| {
            let team = bench.team();
            (0..2).for_each(|it| bench.assert_writes(&*team[0], it, 512 * turn + 256 * it));
            acquired()
        };
        assert_eq!(turn(0), turn(1));
        assert_eq!([c"mlx5dv_devx_obj_create", c"mlx5dv_devx_obj_destroy"].map(calls), [16, 16]);
    });
}

#[test]
fn pairs_share_registers_when_the_nic_has_no_more() {
    on_bench(Ranks::new(1).env("DOUBLES_NIC_UARS", 4), |bench| {
        let teams = [(); 3].map(|()| bench.team());
        for (index, team) in teams.iter().enumerate() {
            bench.assert_writes(&*team[0], 1, 256 * index);
        }
    });
}

#[test]
fn a_team_that_fails_half_way_leaks_nothing_and_the_next_one_works() {
    let failures = [
        "mlx5dv_devx_umem_reg:1",
        "mlx5dv_devx_obj_create:3",
        "mlx5dv_devx_obj_create:4",
        "mlx5dv_devx_obj_modify:2",
        "ibv_create_ah:1",
    ];
    for failure in failures {
        let ranks = Ranks::new(1).env("DOUBLES_NICS", "roce").env("DOUBLES_FAIL", failure);
        on_bench(ranks, |bench| {
            let spoilt = bench.nics[0].open(&[0.into()]).and_then(|queues| {
                queues.connect(&queues.sites().iter().map(|it| it.number).collect::<Vec<_>>())
            });
            assert_mentions(&spoilt.unwrap_err(), &["mlx5_0:1"]);
            bench.assert_writes(&*bench.team()[0], 1, 0);
        });
    }
}

#[test]
fn numbers_that_are_not_a_peers_are_refused() {
    on_bench(Ranks::new(1), |bench| {
        let queues = bench.nics[0].open(&[1.into()]).unwrap();
        for numbers in [&[7][..], &[7, 1 << 24]] {
            assert_mentions(&queues.connect(numbers).unwrap_err(), &["do not fit"]);
        }
    });
}

#[test]
fn a_pair_that_the_firmware_keeps_at_first_is_destroyed_before_its_completions() {
    on_bench(Ranks::new(1).env("DOUBLES_FAIL", "mlx5dv_devx_obj_destroy:1"), |bench| {
        drop(bench.team());
        assert_eq!([c"mlx5dv_devx_obj_create", c"mlx5dv_devx_obj_destroy"].map(calls), [8, 9]);
    });
}

/// The double reports any call that the child makes.
#[test]
fn a_forked_child_makes_no_pair_and_destroys_none() {
    on_bench(Ranks::new(1), |bench| {
        let team = bench.team();
        let Some(child) = process::fork() else {
            let is_refused = bench.nics[0].open(&[1.into()]).is_err();
            drop(team);
            std::process::exit((!is_refused).into());
        };
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        bench.assert_writes(&*team[0], 0, 0);
    });
}
