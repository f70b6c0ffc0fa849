//! All-reduce with a residual add and RMSNorm.

mod rig;

use fastrand::Rng;
use symheap::{Algorithm, Config, DType, RawSlice, RmsNorm, Simd, Stream, World};

use crate::support::{Ranks, Transport, assert_mentions, own_rank};
use rig::{Case, Rig, check_disagreements};

const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::Bf16];

fn check_ragged_shapes(rig: &mut Rig, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    for turn in 0..12 {
        let hidden = [rng.usize(1..9), rng.usize(9..200), 64, rng.usize(200..3000)][turn % 4];
        let rows = if turn == 5 { 0 } else { rng.usize(1..12) };
        rig.check(&Case { dtype: DTYPES[turn % 3], rows, hidden, seed: rng.u64(..1 << 32) });
    }
}

#[test]
fn ragged_shapes_match_the_reference_on_one_to_eight_ranks() {
    Ranks::new(8).run(|world| {
        for size in own_rank() + 1..=8 {
            let team = world.subset(0..size).unwrap();
            check_ragged_shapes(&mut Rig::new(&team, 36_000), size as u64);
        }
    });
}

#[test]
fn rows_that_span_rounds_and_slices_are_finished_once() {
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            let world = transport.join();
            let mut rig = Rig::new(&world, 420_000);
            check_ragged_shapes(&mut rig, 9);
            for (seed, (rows, hidden)) in (0..).zip([(59, 7001), (2, 200_003)]) {
                rig.check(&Case { dtype: DType::F32, rows, hidden, seed });
            }
        });
    }
}

#[test]
fn ranks_with_different_instruction_sets_get_the_same_bits() {
    let paths = Vec::from_iter(Simd::ALL.iter().copied().filter(|simd| simd.is_available()));
    Ranks::new(paths.len()).run_unjoined(|| {
        let world = World::join(Config::new().simd(paths[own_rank()])).unwrap();
        check_ragged_shapes(&mut Rig::new(&world, 36_000), 10);
    });
}

#[test]
fn each_of_a_thousand_calls_gives_its_own_result() {
    for (transport, dtype) in Transport::ALL.into_iter().zip(DTYPES) {
        Ranks::new(3).run_unjoined(|| Rig::new(&transport.join(), 2700).race(dtype, 1000));
    }
}

#[test]
fn ranks_that_disagree_are_told_on_what() {
    Ranks::new(2).run(|world| check_disagreements(&world));
}

#[test]
fn a_started_call_keeps_a_nan_to_its_row() {
    Ranks::new(2).run(|world| {
        let (input, residual) = (vec![-f32::NAN, 1.0, 0.5, -1.0], vec![0.0, 0.0, 1.0, 0.0]);
        let norm = RmsNorm::new(0.0);
        let pending = world.start_all_reduce_rms_norm(&norm, input, residual, [1.0, 3.0], [0.0; 4]);
        let (_, residual, _, output) = pending.wait().unwrap();
        assert_eq!((residual[0].to_bits(), &residual[1..]), (0x7fc0_0000, &[2.0, 2.0, -2.0][..]));
        assert_eq!(output.map(f32::to_bits)[..2], [0x7fc0_0000; 2]);
        assert_eq!(output[2..], [1.0, -3.0]);
    });
}

#[test]
fn senseless_arguments_are_refused_and_change_nothing() {
    Ranks::new(1).run(|world| {
        let mut memory = [1.0_f32; 32];
        let base = memory.as_mut_ptr();
        let part = |at, len, dtype| RawSlice::new(base.wrapping_add(at).cast(), len, dtype);
        let floats = |at, len| part(at, len, DType::F32);
        let norm = RmsNorm::new(1e-6);
        let cases = [
            (norm, (0, part(0, 6, DType::I32)), "the elements are i32; use f32, f16 or bf16"),
            (norm, (2, part(16, 3, DType::F16)), "the weight holds f16, not f32"),
            (norm, (2, floats(16, 4)), "the input has 6 elements and the weight 4"),
            (norm, (2, floats(16, 0)), "the input has 6 elements and the weight 0"),
            (norm, (1, floats(8, 3)), "the residual has 3 elements, not the input's 6"),
            (norm, (3, floats(24, 7)), "the output has 7 elements, not the input's 6"),
            (norm, (1, floats(0, 6)), "the residual overlaps the input"),
            (norm, (3, floats(1, 6)), "the output overlaps the input"),
            (norm, (2, floats(25, 3)), "the output overlaps the weight"),
            (RmsNorm::new(-1.0), (0, floats(0, 6)), "epsilon is -1"),
            (RmsNorm::new(f32::NAN), (0, floats(0, 6)), "epsilon is NaN"),
            (norm.algorithm(Algorithm::Pull), (0, floats(0, 6)), "it has no pull algorithm"),
        ];
        for (norm, (index, bad), reason) in cases {
            let mut all = [floats(0, 6), floats(8, 6), floats(16, 3), floats(24, 6)];
            all[index] = bad;
            let ([a, b, c, d], team) = (all, world.subset(0..1).unwrap());
            // SAFETY: all lie in `memory`.
            let outcome =
                unsafe { team.all_reduce_rms_norm_raw(&norm, a, b, c, d, Stream::DEFAULT) };
            assert_mentions(&outcome.unwrap_err(), &["rank 0", reason]);
        }
        assert_eq!(memory, [1.0; 32]);
    });
}
