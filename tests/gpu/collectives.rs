//! What collectives on GPUs give, beyond what the conformance suite checks.

use symheap::{
    Bf16, Collective, Config, DType, DriverChoice, Element, Error, F16, Hooks, MemoryKind, Op,
    RawSlice, Stream, Team, World,
};
use symheap_ops::plan::{Plan, Step};

use crate::support::{Ranks, assert_mentions, assert_sums, board};
use crate::{VENDORS, assert_all, filled, new_stream, on_each_vendor, ranks_on};

/// Any bits are some element: NaNs, infinities and subnormals among them.
fn assert_same_bits<T: Element>(team: &Team, op: Op, len: usize) {
    let mut input = vec![0_u32; len];
    fastrand::Rng::with_seed(team.rank().index() as u64).fill(bytemuck::cast_slice_mut(&mut input));
    let slice = |data: *const u32| RawSlice::new(data.cast(), len * 4 / size_of::<T>(), T::DTYPE);
    let all_reduce = Collective::all_reduce(op);
    let run = |team: &Team, collective: &Collective| {
        let mut output = vec![0_u32; len];
        let (from, to) = (slice(input.as_ptr()), slice(output.as_mut_ptr()));
        // SAFETY: a call on host memory has run when it returns.
        unsafe { team.run_raw(collective, from, to, Stream::DEFAULT) }.unwrap();
        output
    };
    let on_host = run(&team.with_memory(MemoryKind::Host), &all_reduce);
    for &algorithm in all_reduce.device_algorithms() {
        let on_device = run(team, &all_reduce.clone().algorithm(algorithm));
        assert!(on_device == on_host, "{algorithm} {op} of {}", T::DTYPE);
    }
}

#[test]
fn the_bits_equal_the_hosts() {
    on_each_vendor(3, |world| {
        for op in [Op::Sum, Op::Avg, Op::Product, Op::Min, Op::Max] {
            assert_same_bits::<F16>(&world, op, 15_001);
            assert_same_bits::<Bf16>(&world, op, 15_001);
            assert_same_bits::<f32>(&world, op, 5001);
            assert_same_bits::<i8>(&world, op, 1001);
        }
    });
}

/// A kernel loads eight operands at a time, so only a larger team has subtrees wait.
#[test]
fn a_large_team_keeps_the_tree() {
    let size = if crate::support::is_long_run() { 43 } else { 27 };
    ranks_on("nvidia", size).env("DOUBLES_GPUS", size).exclusive().run(|world| {
        let mut rng = fastrand::Rng::with_seed(world.rank().index() as u64);
        let input: Vec<f32> = (0..203).map(|_| (rng.f32() - 0.5) * 1e3).collect();
        let (mut on_host, mut on_device) = (input.clone(), input.clone());
        world.with_memory(MemoryKind::Host).all_reduce(&input, &mut on_host, Op::Sum).unwrap();
        world.all_reduce(&input, &mut on_device, Op::Sum).unwrap();
        assert_eq!(on_device, on_host);
    });
}

#[test]
fn one_team_takes_both_kinds_of_memory() {
    on_each_vendor(2, |world| {
        let host = world.with_memory(MemoryKind::Host);
        let (mut near, mut far) = (host.allocate::<i32>(9).unwrap(), filled(&world, 9, 1_i32));
        assert_eq!([near.memory_kind(), far.memory_kind()], [MemoryKind::Host, MemoryKind::Device]);
        assert_mentions(&far.as_slice().unwrap_err(), &["on a GPU", "with_memory"]);
        world.all_reduce(&far, &mut near, Op::Sum).unwrap();
        host.all_reduce_in_place(&mut near, Op::Sum).unwrap();
        world.all_reduce(&near, &mut far, Op::Sum).unwrap();
        assert_eq!(near.as_slice().unwrap(), [4; 9]);
        assert_all(&far, 8);
        board::meet("done", 0..2);

        let error = host.all_reduce_in_place(&mut far, Op::Sum).unwrap_err();
        assert_mentions(&error, &["a buffer is on a GPU"]);
    });
}

#[test]
fn a_world_on_the_host_refuses_a_buffer_on_a_gpu() {
    ranks_on("nvidia", 1).run(|world| {
        let mut buffer = filled(&world, 9, 1_i32);
        let host = World::join(Config::new().alone().driver(DriverChoice::Host)).unwrap();
        assert_mentions(&host.send(&buffer, 0).unwrap_err(), &["on a GPU"]);
        assert_mentions(
            &host.all_reduce_in_place(&mut buffer, Op::Sum).unwrap_err(),
            &["on a GPU"],
        );
        let error = host.with_memory(MemoryKind::Device).allocate::<u8>(1).unwrap_err();
        assert!(matches!(error, Error::Unavailable { .. } | Error::Argument { .. }), "{error}");
    });
}

/// A kernel cannot map a chunk, so a buffer in one that its peers have never seen must be staged.
#[test]
fn a_buffer_in_a_chunk_that_peers_have_not_mapped_works() {
    on_each_vendor(2, |world| {
        let alone = world.subset([world.rank()]).unwrap();
        let _first_chunk = alone.allocate::<u8>(64 << 20).unwrap();
        let mut buffer = alone.allocate::<u32>(100_000).unwrap();
        buffer.write(0, &vec![3; buffer.len()]).unwrap();
        world.all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
        assert_all(&buffer, 6);
    });
}

#[test]
fn ranks_that_are_threads_share_one_gpu() {
    for vendor in VENDORS {
        ranks_on(vendor, 1).env("DOUBLES_GPUS", 1).run_unjoined(|| {
            let each = World::threads(4, Config::new(), |world| {
                [1, 100_000].into_iter().for_each(|len| assert_sums(&world, len));
                Ok(world.driver())
            });
            assert_eq!(each.unwrap(), [vendor; 4]);
        });
    }
}

#[test]
fn a_world_too_large_for_kernels_has_smaller_teams_on_its_gpus() {
    ranks_on("nvidia", 129).env("DOUBLES_GPUS", 1).env("SYMHEAP_DEVICE", 0).exclusive().run(
        |world| {
            let error = world.allocate::<u8>(1).unwrap_err();
            assert_mentions(&error, &["a team of 129", "at most 128 ranks"]);
            if world.rank().index() < 2 {
                let pair = world.subset([0, 1]).unwrap();
                assert_eq!(pair.memory_kind(), MemoryKind::Device);
                assert_sums(&pair, 1);
            }
        },
    );
}

#[test]
fn the_kernel_follows_the_plan_that_it_is_given() {
    fn rotate_operands(plan: &mut Plan) {
        for step in &plan.steps {
            if let Step::Reduce { operands, .. } = step {
                plan.operands[operands.start as usize..operands.end as usize].rotate_left(1);
            }
        }
    }
    Ranks::new(3).env("SYMHEAP_DRIVER", "nvidia").run_unjoined(|| {
        let hooks = Hooks { rewrite_plan: Some(rotate_operands), ..Hooks::default() };
        let world = World::join(Config::new().hooks(hooks)).unwrap();
        world.prepare(&Collective::all_reduce(Op::Sum), DType::F32).unwrap();
        // The tree gives (1e8 + -1e8) + 1.
        let mut data = [[1e8_f32, -1e8, 1.0][world.rank().index()]];
        world.all_reduce_in_place(&mut data, Op::Sum).unwrap();
        assert_eq!(data, [0.0]);
    });
}

#[test]
fn a_buffer_on_another_vendors_gpu_is_refused() {
    ranks_on("nvidia", 1).run(|world| {
        let mut buffer = filled(&world, 9, 1_i32);
        let other = World::join(Config::new().alone().driver(DriverChoice::Amd)).unwrap();
        let (window, alone) = (other.window::<i32>(9).unwrap(), other.subset([0]).unwrap());
        let errors = [
            other.send(&buffer, 0),
            window.put(0, 0, &buffer),
            alone.send_receive(&[(&buffer, 0)], &mut [([0; 9], 0)]),
            other.all_reduce_in_place(&mut buffer, Op::Sum),
        ];
        for error in errors {
            assert_mentions(&error.unwrap_err(), &["another vendor's GPU"]);
        }
    });
}

/// Loading a kernel would wait for the barrier's.
#[test]
fn ranks_on_one_gpu_trade_their_first_messages_while_another_waits_for_them() {
    ranks_on("nvidia", 1).env("DOUBLES_GPUS", 1).run_unjoined(|| {
        let ranks = World::threads(3, Config::new(), |world| {
            let (rank, stream) = (world.rank().index(), new_stream(&world));
            if rank == 2 {
                let nothing = RawSlice::new(std::ptr::null(), 0, DType::U8);
                // SAFETY: a barrier uses no memory.
                unsafe {
                    world.run_raw(&Collective::barrier(), nothing, nothing, stream.handle())
                }?;
                board::post("queued", "");
                return world.synchronize(stream.handle());
            }
            board::wait_for("queued");
            let mut theirs = [9];
            world.send_receive(&[([rank as u8], 1 - rank)], &mut [(&mut theirs, 1 - rank)])?;
            assert_eq!(theirs, [1 - rank as u8]);
            world.barrier()
        });
        ranks.unwrap();
    });
}

#[test]
fn a_trace_shows_the_hosts_part_in_a_call_and_why_a_host_algorithm_is_refused() {
    Ranks::new(1).env("SYMHEAP_DRIVER", "nvidia").run_unjoined(|| {
        let file = crate::support::board::directory().join("trace.json");
        let world = World::join(Config::new().trace(&file)).unwrap();
        world.all_reduce_in_place(&mut [1.0_f32], Op::Sum).unwrap();
        let halving = Collective::all_reduce(Op::Sum).algorithm(symheap::Algorithm::Halving);
        let refusal = world.run(&halving, &[1.0_f32], &mut [0.0]).unwrap_err().to_string();
        assert!(refusal.contains("no halving algorithm on a GPU; use one of eager"), "{refusal}");
        drop(world);
        let text = std::fs::read_to_string(file).unwrap();
        for name in ["\"queue all-reduce\"", "\"wait for the GPU\"", &refusal] {
            assert!(text.contains(name), "{name} is not in {text}");
        }
    });
}
