//! Odd team sizes, odd and empty lengths, and any mix of memory.

use std::time::Duration;

use symheap::{Collective, Op};

use crate::model::Round;
use crate::operands::{Operands, Placement, with_each_algorithm};
use crate::support::{Ranks, Transport, assert_sums};

const SIZES: [usize; 5] = [1, 3, 5, 6, 7];

#[test]
fn odd_lengths_on_odd_teams_sum_within_their_guards() {
    for size in SIZES {
        Ranks::new(size).run(|world| {
            let (own, sum) = (world.rank().index() + 1, size * (size + 1) / 2);
            for placement in Placement::ALL {
                let mut operands = Operands::new(&world, placement, size * 4099);
                for count in [0, 1, size - 1, 127, 4099] {
                    let (input, expected) = (vec![own as f32; count], vec![sum as f32; count]);
                    for collective in with_each_algorithm(&Collective::all_reduce(Op::Sum)) {
                        operands.check(&collective, &input, &expected);
                        operands.check_in_place(&collective, &input, &expected);
                    }
                    Round { team: &world, number: count, count }
                        .check_every_collective(&mut operands);
                }
            }
        });
    }
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_entered() {
    for size in SIZES {
        Ranks::new(size).run(|world| {
            for barrier in with_each_algorithm(&Collective::barrier()) {
                let entered = world.window::<u64>(size).unwrap();
                for late in 0..size {
                    if world.rank() == late {
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    entered.fetch_add(0, late, 1).unwrap();
                    world.run::<u8>(&barrier, &[], &mut []).unwrap();
                    assert_eq!(entered.fetch_add(0, late, 0), Ok(size as u64), "{barrier:?}");
                }
            }
        });
    }
}

#[test]
fn an_all_to_all_passes_a_rank_that_exchanges_nothing() {
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            let world = transport.join();
            let (counts, sent, received): (_, &[i32], &[i32]) = match world.rank().index() {
                0 => ([0, 0, 1], &[7], &[9]),
                1 => ([0, 0, 0], &[], &[]),
                _ => ([1, 0, 0], &[9], &[7]),
            };
            for placement in Placement::ALL {
                let mut operands = Operands::new(&world, placement, 1);
                for collective in
                    with_each_algorithm(&Collective::all_to_all_uneven(&counts, &counts))
                {
                    operands.check(&collective, sent, received);
                    operands.check_in_place(&collective, sent, received);
                    assert_sums(&world, 3);
                }
            }
        });
    }
}

#[test]
fn each_rank_chooses_heap_or_ordinary_memory_for_each_buffer() {
    Ranks::new(3).run(|world| {
        for mix in 0..1 << (2 * 3) {
            // The longer count needs several rounds of staging.
            let count = if mix % 7 == 6 { 100_003 } else { 1001 };
            let mut operands = Operands::new(&world, Placement(mix), 3 * count);
            let round = Round { team: &world, number: mix as usize, count };
            round.check_every_collective(&mut operands);
            round.check_every_fused_op(&mut operands);
            round.check_ring(&mut operands);
        }
    });
}
