//! Dispatch and combine, bit for bit against a reference.

mod case;
mod failures;
mod rig;

use std::time::Duration;

use symheap::{Batches, Config, DType, ExpertLayout, MemoryKind, Stream, Team, Tokens, World};

use crate::far_windows::Gap;
use crate::support::{assert_sums, board, is_long_run};
use crate::{VENDORS, driver_calls, log_driver_calls, new_stream, ranks_on};
use case::{Case, Routing};
use rig::Rig;
use rig::Step::{self, *};

const WHOLE: &[Step] = &[Dispatch, Combine];
const IN_HALVES: &[Step] = &[DispatchSend, DispatchReceive, CombineSend, CombineReceive];

fn small(team: &Team) -> Case {
    Case::new(team.size(), [7, 3, 40, 6])
}

fn run_once(world: &World, case: Case) {
    let rig = Rig::new(world, world, case);
    rig.run(WHOLE).unwrap();
    rig.assert_has(0);
}

/// Twelve seeds in a row have each type with each format.
fn run_seeded(world: &World, seeds: std::ops::Range<usize>) {
    let more = if is_long_run() { 100..160 } else { 0..0 };
    seeds.chain(more).for_each(|seed| run_once(world, Case::seeded(world.size(), seed)));
    for routing in [Routing::ToOne, Routing::FromOne] {
        run_once(world, Case { routing, ..small(world) });
    }
}

/// Nothing waits between the rounds, so a rank runs as far ahead as the protocol lets it.
fn run_back_to_back(world: &World) {
    let first = Rig::new(world, world, small(world));
    let another = |_| Rig::of(world, world, first.case, first.experts.clone());
    let rigs = Vec::from_iter((0..6).map(another));
    let steps = [WHOLE, &[Dispatch], &[Dispatch], &[Dispatch, Combine, Combine], IN_HALVES, WHOLE];
    rigs.iter().enumerate().for_each(|(round, rig)| rig.load(round));
    for (round, (rig, steps)) in rigs.iter().zip(steps).enumerate() {
        for step in steps {
            let is_late = world.rank() == round % world.size();
            // Each kernel of the late rank starts late, so its inboxes are read late too.
            std::thread::sleep(Duration::from_millis(if is_late { 10 } else { 0 }));
            rig.queue(&[*step], Stream::DEFAULT).unwrap();
        }
    }
    world.synchronize(Stream::DEFAULT).unwrap();
    for (round, (rig, steps)) in rigs.iter().zip(steps).enumerate() {
        if steps.len() == 1 { rig.assert_dispatched(round) } else { rig.assert_has(round) }
    }
}

/// Rank 0 ends each send half before any other starts it. Then the others send the next exchange
/// while it has yet to read this one.
fn run_halves_apart(world: &World) {
    let rigs = [small(world), Case { fp8: Some(DType::F8E4M3), ..small(world) }];
    let [one, other] = rigs.map(|case| Rig::new(world, world, case));
    let is_first = world.rank() == 0;
    if !is_first {
        board::wait_for("sent");
    }
    one.run(&[DispatchSend]).unwrap();
    one.clear_inputs();
    board::post("sent", "");
    other.run(&[DispatchSend]).unwrap();
    assert_sums(world, 100);
    other.run(&[DispatchReceive, CombineSend]).unwrap();
    if is_first {
        (1..world.size()).for_each(|rank| board::wait_for(&format!("ahead-{rank}")));
    }
    one.run(&[DispatchReceive, CombineSend]).unwrap();
    board::post(&format!("ahead-{}", world.rank()), "");
    one.run(&[CombineReceive]).unwrap();
    other.run(&[CombineReceive]).unwrap();
    [one, other].iter().for_each(|rig| rig.assert_has(0));
}

/// The graph has three exchanges, so each replay starts on the other side.
fn replay_a_graph(world: &World) {
    let rig = Rig::new(world, world, Case { fp8: Some(DType::F8E4M3), ..small(world) });
    let (owned, steps) = (new_stream(world), [Dispatch, Dispatch, CombineSend, CombineReceive]);
    let stream = owned.handle();
    let graph = world.gpu().unwrap().capture(stream, || rig.queue(&steps, stream)).unwrap();
    for round in 1..=3 {
        rig.load(round);
        // SAFETY: the rig outlives the wait below.
        unsafe { graph.launch(stream) }.unwrap();
        world.synchronize(stream).unwrap();
        rig.assert_has(round);
    }
}

fn run_everything(world: World, seeds: std::ops::Range<usize>) {
    run_seeded(&world, seeds);
    run_back_to_back(&world);
    run_halves_apart(&world);
    replay_a_graph(&world);
}

#[test]
fn mapped_gpus_give_the_reference_bits_whole_in_halves_and_in_graphs() {
    for (turn, vendor) in VENDORS.into_iter().enumerate() {
        ranks_on(vendor, [4, 3, 2][turn])
            .run(|world| run_everything(world, 4 * turn..4 * turn + 4));
    }
}

#[test]
fn the_ring_gives_them_too() {
    Gap::Tcp.run("musa", 2, |world| run_everything(world, 0..2));
    Gap::Mixed.run("amd", 3, |world| run_everything(world, 2..4));
    Gap::Direct.run("nvidia", 2, |world| run_seeded(&world, 4..6));
}

#[test]
fn ibgda_gives_them_in_both_doorbell_modes_with_one_doorbell_a_member() {
    Gap::IbgdaUnordered.run("nvidia", 2, |world| run_everything(world, 6..8));
    Gap::IbgdaMixed.run("nvidia", 3, |world| run_everything(world, 8..10));
    Gap::Ibgda.run("nvidia", 3, |world| {
        let rig = Rig::new(&world, &world, Case::new(3, [12, 4, 512, 20]));
        let doorbells = || world.nic_counts().unwrap().unwrap()[0];
        for (index, halves) in IN_HALVES.chunks(2).enumerate() {
            let before = doorbells();
            rig.run(&halves[..1]).unwrap();
            assert_eq!(doorbells() - before, 2);
            board::meet(&format!("sent-{index}"), 0..3);
            rig.run(&halves[1..]).unwrap();
        }
        rig.assert_has(0);
    });
}

#[test]
fn one_rank_and_eight_are_right() {
    ranks_on("amd", 1).run(|world| run_seeded(&world, 0..12));
    ranks_on("nvidia", 8).run(|world| run_seeded(&world, 1..3));
}

/// Rows take a block several turns, threads have several experts, and blocks many tokens.
#[test]
fn the_largest_shapes_are_right_with_few_blocks_that_start_backwards() {
    let ranks = ranks_on("nvidia", 2).env("DOUBLES_MULTIPROCESSORS", "2/8");
    ranks.env("DOUBLES_RESIDENT", 1).env("DOUBLES_BLOCK_ORDER", "reversed").run(|world| {
        let long = Case::new(2, [4, 2, 8200, 4]);
        run_once(&world, long);
        run_once(&world, Case { fp8: Some(DType::F8E4M3), dtype: DType::F32, ..long });
        run_once(&world, Case { align: 3, ..Case::new(2, [4096, 32, 3, 70]) });
    });
}

#[test]
fn ranks_that_are_threads_on_one_gpu_are_right() {
    ranks_on("nvidia", 1).run_unjoined(|| {
        let each = |world: World| {
            let (rig, stream) = (Rig::new(&world, &world, small(&world)), new_stream(&world));
            rig.queue(WHOLE, stream.handle())?;
            world.synchronize(stream.handle())?;
            rig.assert_has(0);
            world.barrier()
        };
        World::threads(3, Config::new().device(0), each).unwrap();
    });
}

#[test]
fn slices_get_the_hosts_bits_and_keep_the_rows_between_groups() {
    ranks_on("amd", 2).run(|world| {
        let (case, me) =
            (Case { dtype: DType::F32, align: 8, ..small(&world) }, world.rank().index());
        let tokens = || 0..case.tokens(me);
        let values = Vec::from_iter(tokens().flat_map(|it| case.token(0, me, it)));
        let ids = Vec::from_iter(tokens().flat_map(|it| case.ids(0, me, it)));
        let weights = Vec::from_iter(tokens().flat_map(|it| case.weights(0, me, it)));
        let bits = |memory| {
            let experts = world.with_memory(memory).experts(&case.layout()).unwrap();
            let mut rows = vec![7.0_f32; experts.capacity() * case.hidden];
            let (mut counts, mut sums) = (vec![0; experts.local().len()], vec![7.0; values.len()]);
            let mut batches = Batches::new(&mut rows, &mut counts);
            experts.dispatch(&Tokens::new(&values, &ids), &mut batches).unwrap();
            experts.combine(&rows, &weights, &mut sums).unwrap();
            (counts, Vec::from_iter(rows.into_iter().chain(sums).map(f32::to_bits)))
        };
        assert_eq!(bits(MemoryKind::Device), bits(MemoryKind::Host));
    });
}

#[test]
fn a_half_is_one_launch_and_waits_for_nothing_on_the_host() {
    ranks_on("nvidia", 2).run_unjoined(|| {
        log_driver_calls();
        let world = World::from_env().unwrap();
        let (rig, stream) = (Rig::new(&world, &world, small(&world)), new_stream(&world));
        if world.rank() == 1 {
            board::wait_for("queued");
        }
        let before = driver_calls().len();
        rig.queue(WHOLE, stream.handle()).unwrap();
        let calls = driver_calls().split_off(before);
        assert_eq!(calls.iter().filter(|call| call.contains("Launch")).count(), 4);
        let slow = ["MemCreate", "MemMap", "Alloc", "Memcpy", "ModuleLoad", "Synchronize"];
        assert_eq!(calls.iter().find(|call| slow.iter().any(|it| call.contains(it))), None);
        board::post("queued", "");
        world.synchronize(stream.handle()).unwrap();
        rig.assert_has(0);
    });
}

/// The heap holds one such workspace, and not two.
#[test]
fn dropped_experts_give_their_memory_back() {
    ranks_on("nvidia", 2).env("SYMHEAP_HEAP_LIMIT", "128M").run(|world| {
        let layout = ExpertLayout::new(2, 1, 4096, 1200, DType::F32);
        let case = Case { dtype: DType::F32, ..Case::new(2, [2, 1, 4096, 1]) };
        for _ in 0..3 {
            let experts = world.experts(&layout).unwrap();
            let error = world.experts(&layout).unwrap_err();
            assert!(matches!(error, symheap::Error::OutOfMemory { .. }), "{error}");
            let (mut rows, mut counts) = (vec![0.0_f32; 2 * case.hidden], [0]);
            let tokens = Tokens::new(vec![1.0_f32; case.hidden], [0]);
            experts.dispatch(&tokens, &mut Batches::new(&mut rows, &mut counts)).unwrap();
            assert_eq!(counts, [[2], [0]][world.rank().index()]);
        }
    });
}
