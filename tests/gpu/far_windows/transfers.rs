//! Puts, gets and atomics that the host makes.

use symheap::{MemoryKind, Runs, Signal, Until, World};

use super::{Gap, meet};
use crate::support::{assert_mentions, board, process};
use crate::{driver_calls, filled, log_driver_calls, new_stream, ranks_on, raw};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    HostWindow,
    FromHost,
    FromHeap,
    Started,
    Raw,
    Graph,
}

/// Each rank puts runs to the next, and gets them back to other memory.
fn round_trip(
    world: &World,
    way: Way,
    (count, len, stride, local_stride): (usize, usize, usize, usize),
) {
    let (me, size) = (world.rank().index(), world.size());
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    let data_of = |rank| -> Vec<u32> {
        (1..=count * local_stride).map(|at| (at * size + rank) as u32).collect()
    };
    let spread = |data: Vec<u32>, stride: usize| -> Vec<u32> {
        let padded = |run: &[u32]| [&run[..len], &vec![0; stride - len]].concat();
        data.chunks(local_stride).flat_map(padded).collect()
    };
    let memory = if way == Way::HostWindow { MemoryKind::Host } else { MemoryKind::Device };
    let team = world.with_memory(memory);
    let (window, flag) = (team.window::<u32>(1 + count * stride).unwrap(), team.window(1).unwrap());
    let runs = Runs::new(1, count, len).stride(stride).local_stride(local_stride);
    let (data, mut back) = (data_of(me), vec![0; count * local_stride]);
    let [mut source, mut target] = [(); 2].map(|()| filled(world, data.len(), 0_u32));
    source.write(0, &data).unwrap();
    let (signal, owned) = (Signal::add(&flag, 0, 1), new_stream(world));
    // SAFETY: all of it outlives the waits below.
    let queue = || unsafe {
        window.put_signal_raw(
            next,
            runs,
            raw(&source),
            Signal::set(&flag, 0, 1),
            owned.handle(),
        )?;
        window.get_raw(next, runs, raw(&target), owned.handle())
    };
    let graph =
        (way == Way::Graph).then(|| world.gpu().unwrap().capture(owned.handle(), queue).unwrap());
    match (way, &graph) {
        // SAFETY: as above.
        (_, Some(graph)) => unsafe { graph.launch(owned.handle()) }.unwrap(),
        (Way::Raw, _) => queue().unwrap(),
        (Way::FromHeap, _) => {
            window.put_signal(next, runs, &source, Signal::set(&flag, 0, 1)).unwrap();
            window.get(next, runs, &mut target).unwrap();
        }
        (Way::Started, _) => {
            let put = window.start_put_signal(next, runs, source, signal);
            target = window.start_get(next, runs, target).wait().unwrap();
            put.wait().unwrap();
        }
        _ => {
            window.put_signal(next, runs, &data, signal).unwrap();
            window.get(next, runs, &mut back).unwrap();
        }
    }
    let case = format!("{way:?}, {runs:?}");
    assert_eq!(flag.wait_until(0, Until::above(0).from(previous)), Ok(1), "{case}");
    assert!(
        window.to_vec().unwrap() == [vec![0], spread(data_of(previous), stride)].concat(),
        "{case}"
    );
    world.synchronize(owned.handle()).unwrap();
    let back = if matches!(way, Way::HostWindow | Way::FromHost) {
        back
    } else {
        target.to_vec().unwrap()
    };
    assert!(back == spread(data, local_stride), "{case}");
}

pub fn make_each_round_trip(world: &World) {
    use Way::*;
    // More than a mailbox and than the ring hold; narrow runs; and runs longer than a piece.
    // Each narrow run is a request to a NIC, so a tenth of them fill its queues many times.
    let narrow = if world.link() == "ibgda" { 3000 } else { 30_000 };
    let shapes = [(1, 600_001, 600_001, 600_001), (narrow, 3, 5, 4), (2, 70_001, 70_004, 70_002)];
    for way in [HostWindow, FromHost, FromHeap, Started, Raw, Graph] {
        shapes.into_iter().for_each(|shape| round_trip(world, way, shape));
    }
    meet(world);
}

#[test]
fn host_and_device_memory_go_both_ways_in_every_form() {
    let gaps = [Gap::Tcp, Gap::Hosts, Gap::Mixed, Gap::Direct, Gap::Unordered];
    for (gap, vendor) in gaps.into_iter().zip(["amd", "musa", "nvidia", "nvidia", "nvidia"]) {
        gap.run(vendor, 2, |world| {
            let (window, me) = (world.window::<u8>(1).unwrap(), world.rank().index());
            assert_eq!(
                [me, 1 - me].map(|it| window.peer_ptr(it).unwrap()),
                [Some(window.as_ptr()), None]
            );
            make_each_round_trip(&world);
        });
    }
}

/// Whole puts are direct, and narrow runs and atomics are ported.
#[test]
fn direct_and_ported_operations_keep_their_order() {
    const LEN: usize = 20_000;
    Gap::Direct.ranks("nvidia", 2).env("DOUBLES_NIC_LATE", 2).run(|world| {
        let (window, peer) = (world.window::<u64>(LEN).unwrap(), 1 - world.rank().index());
        let evens = Runs::new(0, LEN / 2, 1).stride(2);
        for round in (0..100).step_by(10) {
            let whole = window.start_put(peer, 0, vec![round; LEN]);
            let even = window.start_put(peer, evens, vec![round + 1; LEN / 2]);
            let first = window.start_put(peer, 0, vec![round + 2]);
            let added = window.start_fetch_add(peer, 0, 1);
            let found = window.start_get(peer, 0, vec![0; LEN]).wait().unwrap();
            let expected = |at| round + if at == 0 { 3 } else { u64::from(at % 2 == 0) };
            assert!(found == Vec::from_iter((0..LEN).map(expected)), "round {round}");
            assert_eq!(added.wait().unwrap(), round + 2);
            [whole, even, first].into_iter().for_each(|put| drop(put.wait().unwrap()));
        }
        meet(&world);
    });
}

#[test]
fn the_targets_gpu_does_only_what_the_link_cannot() {
    let off = Gap::Direct.ranks("nvidia", 2).env("SYMHEAP_GPU_DIRECT", " Off");
    let neither = Gap::Direct.ranks("nvidia", 2).env("DOUBLES_DMA_BUF", "none");
    // Whether the target copies, and whether it makes the signal.
    for (ranks, expected) in [
        (Gap::Direct.ranks("nvidia", 2), [false, false]),
        (Gap::Unordered.ranks("nvidia", 2), [false, true]),
        (off, [true, true]),
        (neither, [true, true]),
    ] {
        ranks.run_unjoined(|| {
            log_driver_calls();
            let world = World::from_env().unwrap();
            let (mut data, flag) = (filled(&world, 1000, 7_u32), world.window::<u64>(1).unwrap());
            // The second lies in a later chunk of the heap.
            let windows = [1000, 20 << 20].map(|len| world.window::<u32>(len).unwrap());
            let before = driver_calls().len();
            meet(&world);
            for window in windows.iter().filter(|_| world.rank() == 0) {
                let end = window.len() - 1000;
                window.put_signal(1, end, &data, Signal::set(&flag, 0, 1)).unwrap();
                data.write(0, &[0; 1000]).unwrap();
                window.get(1, end, &mut data).unwrap();
                assert_eq!(data.to_vec().unwrap(), [7; 1000]);
            }
            meet(&world);
            let calls = driver_calls().split_off(before);
            let made =
                ["Memcpy", "LaunchKernel"].map(|name| calls.iter().any(|it| it.contains(name)));
            assert!(world.rank() == 0 || made == expected, "{calls:?}");
        });
    }
}

#[test]
fn a_bad_setting_is_an_error_and_only_windows_of_far_teams_start_a_porter() {
    ranks_on("nvidia", 1).env("SYMHEAP_GPU_DIRECT", "yes").run_unjoined(|| {
        assert_mentions(&World::from_env().unwrap_err(), &["SYMHEAP_GPU_DIRECT", "auto, off"]);
    });
    let porters = || process::threads_named("symheap-porter").len();
    Gap::Mixed.run("nvidia", 3, |world| {
        if world.rank().index() < 2 {
            world.subset(0..2).unwrap().window::<u64>(1).unwrap().fetch_add(0, 0, 1).unwrap();
        }
        assert_eq!(porters(), 0);
        let windows = [(); 2].map(|()| world.window::<u64>(1).unwrap());
        board::poll_until("the porter", || porters() == 1);
        drop((windows, world));
        board::poll_until("the porter's end", || porters() == 0);
    });
}

/// For three ranks, of which the last is far.
pub fn assert_atomics_lose_no_update(world: &World) {
    const TURNS: usize = 40;
    let (wide, narrow) = (world.window::<u64>(1).unwrap(), world.window::<u32>(3).unwrap());
    assert_eq!(wide.peer_ptr(0).unwrap().is_none(), world.rank() == 2);
    let (stream, drawn) = (new_stream(world), filled(world, TURNS, 0_u64));
    let mut numbers = Vec::new();
    for turn in 0..TURNS {
        let previous = drawn.as_ptr().wrapping_add(turn).cast_mut();
        // SAFETY: all of it outlives the wait below.
        unsafe { wide.fetch_add_raw(0, 0, 1 << 31, previous, stream.handle()) }.unwrap();
        let started = wide.start_fetch_add(0, 0, 1 << 31);
        let mut guess = 0;
        while let found = narrow.compare_swap(0, 1, guess, guess.wrapping_sub(1)).unwrap()
            && found != guess
        {
            guess = found;
        }
        numbers.push(started.wait().unwrap());
    }
    world.synchronize(stream.handle()).unwrap();
    numbers.extend(drawn.to_vec().unwrap());
    let mut all = vec![0; 6 * TURNS];
    world.with_memory(MemoryKind::Host).all_gather(&numbers, &mut all).unwrap();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter((0..6 * TURNS as u64).map(|number| number << 31)));
    let mut words = [9; 3];
    narrow.get(0, 0, &mut words).unwrap();
    assert_eq!(words, [0, (3 * TURNS as u32).wrapping_neg(), 0]);
    meet(world);
}

#[test]
fn atomics_from_near_and_far_lose_no_update() {
    Gap::Mixed.run("nvidia", 3, |world| assert_atomics_lose_no_update(&world));
}
