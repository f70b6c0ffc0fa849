//! What a rank costs in allocations, memory and descriptors.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use symheap::{
    Activation, Collective, Error, Matmul, Op, Product, Signal, Team, Until, WeightLayout, World,
};

use crate::model::Kind;
use crate::support::{Ranks, assert_sums, board, process};

const MIB: usize = 1 << 20;
const SIZE: usize = 3;

/// The longest block in the tests that count allocations.
const LONGEST: usize = 100_000;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// After a warm-up, `call` allocates for no length, old or new, nor while it waits for a late rank.
pub fn assert_allocates_nothing(team: &Team, what: &str, mut call: impl FnMut(usize)) {
    const WARM_UP: [usize; 4] = [LONGEST, 20_000, 1000, 1];
    WARM_UP.into_iter().for_each(&mut call);
    let new_lengths = (2..40).map(|step| step * step * step + 1);
    for (turn, len) in WARM_UP.into_iter().chain(new_lengths).enumerate() {
        if team.rank() == turn % 16 {
            std::thread::sleep(Duration::from_millis(5));
        }
        let before = ALLOCATIONS.get();
        call(len);
        assert_eq!(ALLOCATIONS.get() - before, 0, "allocations in {what} of {len}");
    }
    // A wait that finds a peer gone allocates, so none may exit while another still counts.
    team.barrier().unwrap();
}

#[test]
fn a_repeated_collective_allocates_nothing() {
    Ranks::new(SIZE).run(|world| {
        let [on_heap, mut to_heap] =
            [(); 2].map(|()| world.allocate::<f32>(SIZE * LONGEST).unwrap());
        let before = ALLOCATIONS.get();
        let [ordinary, mut to_ordinary] =
            [(); 2].map(|()| std::hint::black_box(vec![1.0_f32; SIZE * LONGEST]));
        assert_eq!(ALLOCATIONS.get() - before, 2, "the counter itself");

        assert_allocates_nothing(&world, "a barrier", |_| world.barrier().unwrap());
        for kind in Kind::ALL {
            let (collective, (from, to)) = (kind.collective(Op::Sum, 1), kind.blocks(SIZE));
            assert_allocates_nothing(&world, &format!("{kind:?}"), |len| {
                let output = &mut to_heap.part_mut(..to * len).unwrap();
                world.run(&collective, &on_heap.part(..from * len).unwrap(), output).unwrap();
                world
                    .run(&collective, &ordinary[..from * len], &mut to_ordinary[..to * len])
                    .unwrap();
            });
        }
        let uneven = Collective::all_to_all_uneven(&[5; SIZE], &[5; SIZE]);
        assert_allocates_nothing(&world, "calls in place", |len| {
            world.all_reduce_in_place(&mut to_ordinary[..len], Op::Max).unwrap();
            world.run_in_place(&uneven, &mut to_ordinary[..5 * SIZE]).unwrap();
        });
    });
}

#[test]
fn a_repeated_fused_op_allocates_nothing() {
    const K: usize = 24;
    const MOST_ROWS: usize = LONGEST / 500 + 1;
    Ranks::new(SIZE).env("SYMHEAP_THREADS", 1).run(|world| {
        let (a, weights) = (vec![1.0_f32; SIZE * MOST_ROWS * K], [1.0; K * K]);
        let packed = world.pack_weights(&weights, WeightLayout::new(K, K)).unwrap();
        let mut c = a.clone();
        for &algorithm in Matmul::ALGORITHMS {
            assert_allocates_nothing(&world, algorithm.name(), |len| {
                let rows = len / 500 + 1;
                let matmul = Matmul::new(SIZE * rows, K).algorithm(algorithm);
                let (shard, whole) = (..rows * K, ..SIZE * rows * K);
                let products = &mut [Product::new(&weights, &mut c[whole], K)];
                world.all_gather_matmul(&matmul, &a[shard], products, None).unwrap();
                let product = &mut Product::new(&weights, &mut c[shard], K);
                world.matmul_reduce_scatter(&matmul, &a[whole], product).unwrap();
                let product = Product::new(&packed, &mut c[whole], K).bias(&weights[..K]);
                let product = &mut product.activation(Activation::Silu);
                world.matmul_all_reduce(&matmul, &a[whole], product).unwrap();
                world.matmul_all_gather(&matmul, &a[shard], product).unwrap();
            });
        }
    });
}

#[test]
fn repeated_puts_and_messages_allocate_nothing() {
    Ranks::new(2).run(|world| {
        let (window, flag) = (world.window::<f32>(LONGEST).unwrap(), world.window(1).unwrap());
        let (peer, mut data, mut round) = (1 - world.rank().index(), vec![1.0_f32; LONGEST], 0);
        assert_allocates_nothing(&world, "one-sided operations", |len| {
            round += 1;
            window.put(peer, 0, &data[..len]).unwrap();
            window.put_signal(peer, 0, &data[..len], Signal::add(&flag, 0, 1)).unwrap();
            flag.wait_until(0, Until::at_least(round)).unwrap();
            window.get(peer, 0, &mut data[..len]).unwrap();
        });
        let buffer = world.allocate::<f32>(LONGEST).unwrap();
        assert_allocates_nothing(&world, "messages", |len| {
            if peer == 1 {
                world.send(&buffer.part(..len).unwrap(), peer).unwrap();
            }
            world.receive(&mut data[..len], peer).unwrap();
            if peer == 0 {
                world.send(&data[..len], peer).unwrap();
            }
        });
    });
}

/// The bytes in use in rank 0's heap, which a request that cannot succeed reports.
fn heap_in_use(team: &Team) -> usize {
    match team.allocate::<u8>(usize::MAX) {
        Err(Error::OutOfMemory { free, limit, .. }) => limit - free,
        other => panic!("{other:?}"),
    }
}

#[test]
fn scratch_does_not_grow_with_the_message() {
    Ranks::new(2).run(|world| {
        let mut data = vec![1_u8; 256 * MIB];
        // The peak also shows a copy that was freed again.
        let mut footprint_after = |bytes: usize| {
            let data = &mut data[..bytes];
            for kind in Kind::ALL {
                let holds_one_block =
                    matches!(kind, Kind::Gather | Kind::Scatter) && world.rank() != 0;
                let len = if holds_one_block { bytes / 2 } else { bytes };
                world.run_in_place(&kind.collective(Op::Sum, 0), &mut data[..len]).unwrap();
            }
            match world.rank().index() {
                0 => world.send(data, 1).unwrap(),
                _ => assert_eq!(world.receive(data, 0).unwrap(), 0),
            }
            (heap_in_use(&world), process::bytes_in("/proc/self/status", "VmHWM"))
        };
        let ((heap, resident), (later_heap, later_resident)) =
            (footprint_after(MIB), footprint_after(256 * MIB));
        assert_eq!(later_heap, heap);
        assert!(later_resident < resident + 2 * MIB, "from {resident} to {later_resident} bytes");
    });
}

#[test]
fn an_idle_rank_of_eight_holds_under_32_mib() {
    let rank = || {
        let world = World::from_env().unwrap();
        assert_sums(&world, 1);
        let resident = process::bytes_in("/proc/self/status", "VmRSS");
        board::post(&format!("resident-{}", world.rank()), resident);
    };
    Ranks::new(8).supervise(rank, |job| {
        assert_eq!(job.wait().unwrap(), []);
        let most: usize =
            (0..8).map(|rank| board::read(&format!("resident-{rank}"))).max().unwrap();
        println!("an idle rank holds at most {} KiB", most >> 10);
        assert!(most < 32 * MIB);
    });
}

#[test]
fn repeated_allocation_and_team_creation_leak_nothing() {
    Ranks::new(SIZE).run(|world| {
        let churn = |rounds: usize| {
            for round in 0..rounds {
                let team = world.split((world.rank().index() + round) as u64 % 2, 0).unwrap();
                let reversed = world.subset((0..SIZE).rev()).unwrap();
                let window = team.window::<u64>(1 + 1000 * round).unwrap();
                let buffer = reversed.allocate::<u8>(MIB + round).unwrap();
                assert_sums(&team, 1000);
                reversed.free(buffer).unwrap();
                drop(window);
            }
            let heap = heap_in_use(&world);
            let mappings =
                std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count();
            (heap, mappings, process::open_descriptors())
        };
        assert_eq!(churn(4), churn(200));
    });
}
