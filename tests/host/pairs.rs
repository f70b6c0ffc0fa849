//! Two mapped ranks, whose calls take code of their own, and calls that repeat an earlier one.

use std::ptr::null;
use std::time::Duration;

use symheap::{Algorithm, Bf16, Collective, DType, Error, Op, RawSlice, Stream, Team};

use crate::model::{Kind, Round};
use crate::operands::{Number, Operands, Placement};
use crate::support::{Ranks, assert_mentions, board};

/// In f32: within a head, beyond it, where work is shared, at the end of an inbox, and several.
const COUNTS: [usize; 8] = [1, 6, 7, 23, 4096, 16_384, 16_385, 40_001];

#[test]
fn each_call_is_right_wherever_either_rank_has_either_buffer() {
    for attach in ["auto", "always"] {
        Ranks::new(2).env("SYMHEAP_ATTACH", attach).run(|world| {
            let (team, mut number) = (&*world, 0);
            for placement in (0..16).map(Placement) {
                let mut operands = Operands::new(team, placement, 2 * COUNTS[7]);
                for (kind, count) in Kind::ALL.into_iter().flat_map(|it| COUNTS.map(|n| (it, n))) {
                    // Each root, with each algorithm.
                    for algorithm in [Algorithm::Direct, Algorithm::Eager] {
                        for _ in 0..2 {
                            number += 1;
                            Round { team, number, count }.check(&mut operands, kind, algorithm);
                        }
                    }
                    if fastrand::u8(..64) == 0 {
                        std::thread::sleep(Duration::from_micros(fastrand::u64(..1500)));
                    }
                }
            }
        });
    }
}

fn assert_right_in_place<T: Number>(team: &Team, placement: Placement) {
    let value = |rank: usize, index: usize| (index % 61 + 2 * rank) as f32;
    let list = |len, each: &dyn Fn(usize) -> f32| Vec::from_iter((0..len).map(each).map(T::of));
    let (me, mut operands) = (team.rank().index(), Operands::<T>::new(team, placement, 80_002));
    for count in COUNTS {
        let input = list(2 * count, &|at| value(me, at));
        for (op, offset) in [(Op::Avg, 1.0), (Op::Max, 2.0)] {
            let expected = list(2 * count, &|at| value(0, at) + offset);
            operands.check_in_place(&Collective::all_reduce(op), &input, &expected);
            operands.check(&Collective::all_reduce(op), &input, &expected);
        }
        let swapped = list(2 * count, &|at| value(at / count, me * count + at % count));
        operands.check_in_place(&Collective::all_to_all(), &input, &swapped);
        let gathered = list(2 * count, &|at| value(at / count, at));
        operands.check_in_place(&Collective::all_gather(), &input, &gathered);
        let of_root = list(2 * count, &|at| value(1, at));
        operands.check_in_place(&Collective::broadcast(1), &input, &of_root);
    }
}

#[test]
fn calls_in_place_are_right_in_each_width() {
    Ranks::new(2).run(|world| {
        for placement in [Placement::HEAP, Placement::ORDINARY, Placement(0b0011)] {
            assert_right_in_place::<f32>(&world, placement);
            assert_right_in_place::<Bf16>(&world, placement);
            assert_right_in_place::<f64>(&world, placement);
        }
    });
}

#[test]
fn large_outputs_that_start_differently_within_a_line_are_both_written() {
    const LEN: usize = (4 << 20) + 5;
    Ranks::new(2).run(|world| {
        let me = world.rank().index();
        let (mut input, mut output) =
            (world.allocate(LEN).unwrap(), world.allocate(LEN + 1).unwrap());
        input.write(0, &Vec::from_iter((0..LEN).map(|at| (at % 999 + me) as f32))).unwrap();
        for start in [1, me] {
            output.as_mut_slice().unwrap().fill(0.0);
            world
                .all_reduce(&input, &mut output.part_mut(start..start + LEN).unwrap(), Op::Sum)
                .unwrap();
            let sums = &output.as_slice().unwrap()[start..][..LEN];
            assert!(sums.iter().enumerate().all(|(at, &sum)| sum == (at % 999 * 2 + 1) as f32));
        }
    });
}

#[test]
fn a_put_and_a_get_that_pass_the_cache_move_every_byte_and_no_other() {
    const LEN: usize = (16 << 20) + 77;
    Ranks::new(2).run(|world| {
        let (window, data) = (world.window::<u8>(LEN + 4).unwrap(), [3, 5, 7].repeat(LEN / 3));
        if world.rank() == 0 {
            let mut back = vec![9; LEN + 4];
            window.put(1, 3, &data).unwrap();
            window.get(1, 0, &mut back).unwrap();
            assert!(back == [&[0; 3], &data[..], &[0]].concat());
        }
        world.barrier().unwrap();
    });
}

#[test]
fn equal_counts_that_one_rank_lists_match_those_that_the_other_does_not() {
    Ranks::new(2).run(|world| {
        let (me, len) = (world.rank().index(), COUNTS[7]);
        let gather = [Collective::all_gather(), Collective::all_gather_uneven(&[len, len])];
        let mut all = vec![9; 2 * len];
        world.run(&gather[me], &vec![me as u32; len], &mut all).unwrap();
        assert!(all == [vec![0; len], vec![1; len]].concat());
    });
}

#[test]
fn a_shared_output_is_quarantined_when_the_peer_never_comes() {
    Ranks::new(2).run(|world| {
        let mut sums = world.allocate::<f32>(COUNTS[7]).unwrap();
        if world.rank() == 0 {
            let hasty = world.with_timeout(Duration::from_millis(50));
            assert_eq!(hasty.all_reduce_in_place(&mut sums, Op::Sum).unwrap_err().ranks(), [1]);
            assert!(matches!(sums.as_slice(), Err(Error::Quarantined { .. })));
        }
        board::meet("done", 0..2);
    });
}

#[test]
fn a_call_that_differs_from_an_earlier_one_only_in_its_addresses_is_still_checked() {
    Ranks::new(1).run(|world| {
        let memory = &mut [0.0_f32; 16];
        let start = memory.as_mut_ptr().cast_const().cast::<std::ffi::c_void>();
        let at = |bytes| start.wrapping_byte_add(bytes);
        let cases = [
            (at(0), at(34), "not aligned"),
            (null(), at(32), "null"),
            (at(0), at(8), "overlap"),
            (at(40), at(32), "overlap"),
            (at(0), null::<std::ffi::c_void>().wrapping_byte_sub(8), "memory ends"),
        ];
        for (input, output, complaint) in cases {
            let team = world.subset([0]).unwrap();
            let sum = |input, output| {
                let [input, output] = [input, output].map(|it| RawSlice::new(it, 4, DType::F32));
                // SAFETY: those that are not refused lie within the memory.
                unsafe {
                    team.run_raw(&Collective::all_reduce(Op::Sum), input, output, Stream::DEFAULT)
                }
            };
            (0..2).for_each(|_| sum(at(0), at(32)).unwrap());
            assert_mentions(&sum(input, output).unwrap_err(), &[complaint]);
            assert_mentions(&sum(at(0), at(32)).unwrap_err(), &[complaint]);
        }
    });
}

#[test]
fn a_root_runs_ahead_of_its_peer_and_no_broadcast_is_lost() {
    Ranks::new(2).run(|world| {
        let mut rng = fastrand::Rng::with_seed(3);
        for round in 0..200_u32 {
            let (root, burst) = (rng.usize(..2), rng.u32(..100));
            if round % 20 == 0 && world.rank() != root {
                std::thread::sleep(std::time::Duration::from_millis(3));
            }
            for call in 0..burst {
                let longest = 1 << rng.u32(..14);
                let sent = Vec::from_iter((0..rng.u32(..longest)).map(|it| it + call + round));
                let mut data =
                    if world.rank() == root { sent.clone() } else { vec![7; sent.len()] };
                world.broadcast_in_place(&mut data, root).unwrap();
                assert_eq!(data, sent);
            }
            if rng.bool() {
                world.barrier().unwrap();
            }
        }
    });
}

#[test]
fn a_root_makes_32_broadcasts_of_any_lengths_below_16_kib_before_its_peer_takes_one() {
    // Each side of the limits of a head and of a short post.
    const LENGTHS: [usize; 7] = [16_383, 88, 2049, 89, 16_383, 2048, 0];
    Ranks::new(2).run(|world| {
        for root in 0..2 {
            let (team, ahead) = (world.subset([0, 1]).unwrap(), format!("ahead{root}"));
            (world.rank() != root).then(|| board::wait_for(&ahead));
            for (call, len) in LENGTHS.into_iter().cycle().take(32).enumerate() {
                let sent = Vec::from_iter((0..len).map(|at| (at % 251 + call) as u8));
                let mut data = if world.rank() == root { sent.clone() } else { vec![7; len] };
                team.broadcast_in_place(&mut data, root).unwrap();
                assert!(data == sent, "call {call}");
            }
            (world.rank() == root).then(|| board::post(&ahead, ""));
            team.barrier().unwrap();
        }
    });
}

#[test]
fn two_roots_of_one_broadcast_are_told_by_the_next_call_that_hears_from_the_peer() {
    let calls: [fn(&Team) -> symheap::Result<()>; 6] = [
        |team| team.barrier(),
        |team| team.all_reduce_in_place(&mut [1], Op::Max),
        |team| team.all_reduce_in_place(&mut vec![1; COUNTS[7]], Op::Max),
        |team| team.allocate::<u8>(1).map(drop),
        |team| (0..100).try_for_each(|_| team.broadcast_in_place(&mut [2], 0)),
        |team| (0..100).try_for_each(|_| team.broadcast_in_place(&mut [2], 1)),
    ];
    Ranks::new(2).run(|world| {
        for (call, is_repeated) in calls.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let team = world.subset([0, 1]).unwrap();
            is_repeated.then(|| call(&team).unwrap());
            // The peer may have got to its next call already, and failed the team.
            let error =
                team.broadcast_in_place(&mut [1_u8], team.rank()).and_then(|()| call(&team));
            assert_mentions(
                &error.unwrap_err(),
                &["disagree on the root of broadcast: 0 against 1"],
            );
        }
    });
}

#[test]
fn calls_that_share_the_work_are_right_through_every_turn_of_their_races() {
    for (placement, count) in
        [(Placement::HEAP, 600), (Placement::HEAP, 16_385), (Placement(0b0011), 4096)]
    {
        Ranks::new(2).run(|world| {
            let (me, mut operands) =
                (world.rank().index(), Operands::new(&world, placement, count));
            for call in 0..600 {
                let list = |each: &dyn Fn(usize) -> usize| {
                    Vec::from_iter((0..count).map(|at| each(at) as f32))
                };
                let (input, sums) =
                    (list(&|at| at % 61 + call + me), list(&|at| 2 * (at % 61 + call) + 1));
                operands.check_in_place(&Collective::all_reduce(Op::Sum), &input, &sums);
            }
        });
    }
}

#[test]
fn a_reduce_beyond_the_caches_is_right_at_either_root_whoever_can_share_it() {
    const LEN: usize = (2 << 20) + 3;
    Ranks::new(2).run(|world| {
        let me = world.rank().index();
        let input = Vec::from_iter((0..LEN).map(|at| (at % 999 + me) as f32));
        let sums = Vec::from_iter((0..LEN).map(|at| (at % 999 * 2 + 1) as f32));
        for placement in [0b1111, 0b0111, 0b1110, 0b0011].map(Placement) {
            let mut operands = Operands::new(&world, placement, LEN);
            for root in 0..2 {
                let (reduce, is_root) = (Collective::reduce(Op::Sum, root), me == root);
                operands.check(&reduce, &input, if is_root { &sums } else { &[] });
                operands.check_in_place(&reduce, &input, if is_root { &sums } else { &input });
            }
        }
    });
}
