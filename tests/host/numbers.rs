//! Reductions give the promised bits, whatever the algorithm and the memory.

use symheap::{Bf16, Collective, F16, Matmul, Op, Product, Team};

use crate::operands::{Number, Operands, Placement, assert_same_bits, with_each_algorithm};
use crate::support::{Ranks, Transport};

/// Below a vector's width, and well above it with a remainder.
const LENGTHS: [usize; 2] = [5, 4099];

/// Checks all three reducing collectives, with each algorithm.
fn check_reductions_on<T: Number>(
    team: &Team,
    operands: &mut Operands<T>,
    op: Op,
    input: &[T],
    expected: &[T],
) {
    let (me, size) = (team.rank().index(), team.size());
    for collective in with_each_algorithm(&Collective::all_reduce(op)) {
        operands.check(&collective, input, expected);
        operands.check_in_place(&collective, input, expected);
    }
    for collective in with_each_algorithm(&Collective::reduce(op, 1)) {
        operands.check(&collective, input, if me == 1 { expected } else { &[] });
    }
    let block = input.len() / size;
    for collective in with_each_algorithm(&Collective::reduce_scatter(op)) {
        operands.check(&collective, &input[..block * size], &expected[me * block..][..block]);
    }
}

fn check_reductions<T: Number>(team: &Team, op: Op, input: &[T], expected: &[T]) {
    for placement in Placement::ALL {
        let operands = &mut Operands::new(team, placement, input.len());
        check_reductions_on(team, operands, op, input, expected);
    }
}

/// Rank `r` gives `values[r]` in every element.
fn check_uniform<T: Number>(team: &Team, op: Op, values: [f32; 3], expected: f32) {
    let own = T::of(values[team.rank().index()]);
    for len in LENGTHS {
        check_reductions(team, op, &vec![own; len], &vec![T::of(expected); len]);
    }
}

#[test]
fn sums_of_16_bit_floats_add_in_f32_and_round_once() {
    Ranks::new(3).run(|world| {
        check_uniform::<Bf16>(&world, Op::Sum, [256.0, 1.0, 1.0], 258.0);
        check_uniform::<F16>(&world, Op::Sum, [2048.0, 1.0, 1.0], 2050.0);
        check_uniform::<F16>(&world, Op::Sum, [60000.0, 60000.0, -60000.0], 60000.0);
    });
}

/// `(0+1)+(2+3)` gives 1.0. Left to right gives 0.0, and `(0+3)+(1+2)` gives 2.0.
const ORDER_PROBE: [f32; 4] = [16_777_216.0, 1.0, 1.0, -16_777_216.0];

fn check_tree_order(transport: Transport) {
    const LONGEST: usize = 1 << 22;
    Ranks::new(4).run_unjoined(|| {
        let world = transport.join();
        let (input, ones) = (vec![ORDER_PROBE[world.rank().index()]; LONGEST], vec![1.0; LONGEST]);
        let mut placed = Placement::ALL.map(|placement| Operands::new(&world, placement, LONGEST));
        let lengths = (0..=LONGEST.ilog2()).map(|power| 1 << power).chain([3, 127, 4099, 65_537]);
        for (turn, len) in lengths.enumerate() {
            let operands = &mut placed[turn % Placement::ALL.len()];
            check_reductions_on(&world, operands, Op::Sum, &input[..len], &ones[..len]);
        }
    });
}

#[test]
fn sums_follow_the_tree_at_every_length() {
    check_tree_order(Transport::Mapped);
}

#[test]
fn sums_follow_the_tree_through_a_link() {
    check_tree_order(Transport::Link);
}

#[test]
fn the_sum_of_a_fused_op_follows_the_tree() {
    for transport in Transport::ALL {
        Ranks::new(4).run_unjoined(|| {
            let world = transport.join();
            let column = [ORDER_PROBE[world.rank().index()]; 4 * 9];
            for &algorithm in Matmul::ALGORITHMS {
                let (matmul, mut rows) =
                    (Matmul::new(4 * 9, 1).algorithm(algorithm), [0.0; 9 * 33]);
                let product = &mut Product::new([1.0; 33], &mut rows, 33);
                world.matmul_reduce_scatter(&matmul, &column, product).unwrap();
                assert_same_bits(&rows, &[1.0; 9 * 33], algorithm);
            }
        });
    }
}

/// Of every four elements, number `r` is a NaN on rank `r`, and the last is a number on all.
fn check_nan<T: Number>(team: &Team, odd_nan: T, canonical_nan: T) {
    let me = team.rank().index();
    for (op, extreme) in [(Op::Max, 9.0), (Op::Min, -2.0)] {
        for len in LENGTHS {
            let own = |index| if index % 4 == me { odd_nan } else { T::of([5.0, -2.0, 9.0][me]) };
            let result = |index| if index % 4 == 3 { T::of(extreme) } else { canonical_nan };
            let (input, expected): (Vec<T>, Vec<T>) =
                (0..len).map(|at| (own(at), result(at))).unzip();
            check_reductions(team, op, &input, &expected);
        }
    }
}

#[test]
fn min_and_max_give_the_canonical_nan_if_any_rank_has_a_nan() {
    Ranks::new(3).run(|world| {
        check_nan(&world, f64::from_bits(!0), f64::from_bits(0x7ff8 << 48));
        check_nan(&world, f32::from_bits(!0), f32::from_bits(0x7fc0 << 16));
        check_nan(&world, F16::from_bits(!0), F16::from_bits(0x7e00));
        check_nan(&world, Bf16::from_bits(!0), Bf16::from_bits(0x7fc0));
    });
}

#[test]
fn all_gather_changes_no_bit() {
    Ranks::new(3).run(|world| {
        let awkward = [0x8000_0000, 0x8000_0001, 0xffff_ffff, 0x7fc0_0000, 0].map(f32::from_bits);
        for (placement, len) in
            Placement::ALL.into_iter().flat_map(|at| LENGTHS.map(|len| (at, len)))
        {
            let block = |rank| awkward.into_iter().cycle().skip(rank).take(len);
            let input: Vec<f32> = block(world.rank().index()).collect();
            let expected: Vec<f32> = (0..3).flat_map(block).collect();
            let mut operands = Operands::new(&world, placement, expected.len());
            for collective in with_each_algorithm(&Collective::all_gather()) {
                operands.check(&collective, &input, &expected);
            }
        }
    });
}

#[test]
fn negative_zeros_sum_to_negative_zero() {
    Ranks::new(3).run(|world| {
        check_uniform::<f64>(&world, Op::Sum, [-0.0; 3], -0.0);
        check_uniform::<f32>(&world, Op::Sum, [-0.0; 3], -0.0);
        check_uniform::<F16>(&world, Op::Sum, [-0.0; 3], -0.0);
        check_uniform::<Bf16>(&world, Op::Sum, [-0.0; 3], -0.0);
    });
}

#[test]
fn an_average_divides_once_and_integers_round_toward_zero() {
    Ranks::new(3).run(|world| {
        check_uniform::<f32>(&world, Op::Avg, [1.0, 2.0, 6.0], 3.0);
        check_uniform::<F16>(&world, Op::Avg, [60000.0; 3], 60000.0);
        check_uniform::<i32>(&world, Op::Avg, [1.0, 2.0, 4.0], 2.0);
        check_uniform::<i32>(&world, Op::Avg, [-1.0, -2.0, -5.0], -2.0);
    });
}

#[test]
fn fp8_is_moved_but_not_reduced() {
    Ranks::new(2).run(|world| {
        let own = [symheap::F8E4M3::from_bits(0xfe + world.rank().index() as u8)];
        let mut all = [own[0]; 2];
        world.all_gather(&own, &mut all).unwrap();
        assert_eq!(all.map(|it| it.to_bits()), [0xfe, 0xff]);
        world.barrier().unwrap();
        let error = world.all_reduce_in_place(&mut all, Op::Max).unwrap_err();
        crate::support::assert_mentions(&error, &["f8e4m3 can be moved but not reduced"]);
    });
}
