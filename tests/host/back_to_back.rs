//! Calls that follow each other closely keep their data apart.

use std::time::Duration;

use symheap::{Algorithm, Collective, Config, Hooks, Matmul, Op, Product, Team, World};

use crate::model::{FUSED_CHECKS, Kind, Round};
use crate::operands::{Operands, Placement, with_each_algorithm};
use crate::support::{Ranks, Transport};

const SIZE: usize = 3;

/// More than one round of staging or one ring of slots can hold.
const LONGEST: usize = 70_001;

/// Makes 1,000 calls of varied lengths, while one rank at a time is late at random.
fn race(team: &Team, mut call: impl FnMut(Round, &mut Operands<f32>)) {
    let mut placed = Placement::ALL.map(|placement| Operands::new(team, placement, SIZE * LONGEST));
    let mut same_on_all = fastrand::Rng::with_seed(7);
    for number in 0..1000 {
        if team.rank() == number / 100 % SIZE && fastrand::u8(..25) == 0 {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..2000)));
        }
        let count = if number % 200 == 199 { LONGEST } else { [1, 6, 300][same_on_all.usize(..3)] };
        call(Round { team, number, count }, &mut placed[number / 50 % Placement::ALL.len()]);
    }
}

fn race_collectives(transport: Transport) {
    Ranks::new(SIZE).run_unjoined(|| {
        let world = transport.join();
        let mut every = Vec::new();
        for kind in Kind::ALL {
            for &algorithm in kind.collective(Op::Sum, 0).algorithms() {
                race(&world, |round, operands| round.check(operands, kind, algorithm));
                every.push((kind, algorithm));
            }
        }
        let mut same_on_all = fastrand::Rng::with_seed(11);
        race(&world, |round, operands| {
            let (kind, algorithm) = every[same_on_all.usize(..every.len())];
            round.check(operands, kind, algorithm);
        });
    });
}

#[test]
fn each_collective_gives_its_own_rounds_result() {
    race_collectives(Transport::Mapped);
}

#[test]
fn each_collective_gives_its_own_rounds_result_through_a_link() {
    race_collectives(Transport::Link);
}

#[test]
fn each_algorithm_reuses_the_longer_areas_of_a_team_with_a_link() {
    const THREE_ROUNDS: usize = 270_001;
    Ranks::new(SIZE).run_unjoined(|| {
        // Ranks 0 and 1 are a subtree, and rank 2 is behind the link.
        let hooks = Hooks { link_only: crate::support::own_rank() == 2, ..Hooks::default() };
        let team = &World::join(Config::new().hooks(hooks)).unwrap();
        let mut operands = Operands::new(team, Placement::MIXED, SIZE * THREE_ROUNDS);
        for (number, kind) in Kind::ALL.into_iter().enumerate() {
            let slices = if matches!(kind, Kind::AllReduce | Kind::Reduce) { SIZE } else { 1 };
            let round = Round { team, number, count: slices * THREE_ROUNDS };
            for &algorithm in kind.collective(Op::Sum, 0).algorithms() {
                round.check(&mut operands, kind, algorithm);
            }
        }
    });
}

#[test]
fn each_fused_op_gives_its_own_rounds_result() {
    for transport in Transport::ALL {
        Ranks::new(SIZE).run_unjoined(|| {
            let world = transport.join();
            let mut every = Vec::new();
            for check in FUSED_CHECKS {
                for &algorithm in Matmul::ALGORITHMS {
                    race(&world, |round, operands| check(round, operands, algorithm));
                    every.push((check, algorithm));
                }
            }
            let mut same_on_all = fastrand::Rng::with_seed(11);
            race(&world, |round, operands| {
                let (check, algorithm) = every[same_on_all.usize(..every.len())];
                check(round, operands, algorithm);
                if same_on_all.bool() {
                    round.check(operands, Kind::AllReduce, Algorithm::Direct);
                }
            });
        });
    }
}

/// Only the first few calls of a team cross the limit, so each kind of call gets a new team.
#[test]
fn counters_pass_the_limits_of_narrow_fields() {
    for (transport, bits) in
        Transport::ALL.into_iter().flat_map(|way| [16, 24, 32].map(|bits| (way, bits)))
    {
        Ranks::new(SIZE).run_unjoined(|| {
            let hooks = Hooks { first_count: (1 << bits) - 3, ..transport.hooks() };
            let world = World::join(Config::new().hooks(hooks)).unwrap();
            let mut operands = Operands::new(&world, Placement::MIXED, SIZE * LONGEST);
            let mut ten_rounds = |call: &dyn Fn(Round, &mut Operands<f32>)| {
                let team = world.subset(0..SIZE).unwrap();
                operands.use_team(&team);
                for number in 0..10 {
                    let count = if number == 2 { LONGEST } else { 1 + 40 * number };
                    call(Round { team: &team, number, count }, &mut operands);
                }
            };
            for kind in Kind::ALL {
                for &algorithm in kind.collective(Op::Sum, 0).algorithms() {
                    ten_rounds(&|round, operands| round.check(operands, kind, algorithm));
                }
            }
            for &algorithm in Matmul::ALGORITHMS {
                for check in FUSED_CHECKS {
                    ten_rounds(&|round, operands| check(round, operands, algorithm));
                }
            }
            for barrier in with_each_algorithm(&Collective::barrier()) {
                ten_rounds(&|_, operands| operands.check(&barrier, &[], &[]));
            }
            ten_rounds(&|round, operands| round.check_ring(operands));
        });
    }
}

/// The calls of `race` are mostly short enough for each rank to sum all rows itself.
#[test]
fn sums_that_are_scattered_and_gathered_give_their_own_rounds_result() {
    for transport in [Transport::Mapped, Transport::Tcp] {
        Ranks::new(SIZE).run_unjoined(|| {
            let world = transport.join();
            let (mut c, weights) = (vec![0.0; SIZE * 11_000], vec![1.0; 11_000]);
            race(&world, |round, _| {
                let algorithm = Matmul::ALGORITHMS[round.number / 3 % 2];
                let (matmul, own) =
                    (Matmul::new(SIZE, 1).algorithm(algorithm), round.number as f32);
                let product = &mut Product::new(&weights, &mut c, weights.len());
                world.matmul_all_reduce(&matmul, &[own, own + 1.0, own + 2.0], product).unwrap();
                for (row, sums) in c.chunks(weights.len()).enumerate() {
                    let expected = (SIZE * (round.number + row)) as f32;
                    assert!(sums.iter().all(|&sum| sum == expected), "round {}", round.number);
                }
            });
        });
    }
}
