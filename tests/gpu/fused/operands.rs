//! Activations, packed weights and FP8, in all four ops.

use symheap::{
    Activation, Algorithm, DType, F8E4M3, F8E5M2, Matmul, Product, Scaled, Scaling, Stream,
    WeightLayout,
};

use super::case::{Case, Fusion, REPLICATED, SHARDED, mix};
use super::far::on_hosts;
use super::{run_once, vendors};
use crate::support::{assert_mentions, is_long_run};
use crate::{VENDORS, new_stream, ranks_on};

fn every_case(shape: [usize; 3]) -> impl Iterator<Item = Case> {
    Case::each(SHARDED, shape).chain(Case::each(REPLICATED, shape))
}

/// Every op and algorithm, with all else drawn from the `seed`.
fn drawn(seed: usize) -> impl Iterator<Item = Case> {
    every_case([0; 3]).enumerate().map(move |(index, case)| {
        let draw = |what, bound: usize| -> usize { mix(seed, index, what) % bound };
        // A third of the lengths let the feeds read whole chunks.
        let length = |what, most: usize| {
            (1 + draw(what, most)).next_multiple_of([1, 1, 8][draw(what + 1, 3)])
        };
        Case {
            m: length(0, 70),
            n: length(2, 90),
            k: length(4, 280),
            batches: 1 + draw(6, 2),
            products: 1 + draw(7, 2),
            has_bias: draw(8, 4) > 0,
            activation: Activation::ALL.get((index + index / 3 + seed) % 4).copied(),
            is_packed: draw(9, 2) == 0,
            is_skewed: draw(10, 3) == 0,
            slack: [0, 0, 3, 8][draw(11, 4)],
            has_scale_per_line: [12, 13].map(|what| draw(what, 3) > 0),
            ..case
        }
    })
}

fn in_fp8(seed: usize) -> impl Iterator<Item = Case> {
    let cases = drawn(seed).filter(|case| case.algorithm != Some(Algorithm::CopyEngine));
    cases.enumerate().map(move |(index, case)| {
        let [a, b] = [0, 1].map(|what| [DType::F8E4M3, DType::F8E5M2][mix(seed, index, what) % 2]);
        let c = [DType::F32, DType::F16, DType::Bf16][(index + index / 3 + seed) % 3];
        Case { dtypes: [a, b, c], ..case }
    })
}

#[test]
fn drawn_shapes_and_epilogues_are_right() {
    for vendor in vendors() {
        for size in if is_long_run() { vec![1, 2, 3, 4, 5, 6, 7, 8] } else { vec![2, 5] } {
            ranks_on(vendor, size).run(|world| drawn(size).for_each(|it| run_once(&world, it)));
        }
    }
    for dtype in [DType::F32, DType::F16].into_iter().filter(|_| is_long_run()) {
        let cases = || drawn(9).map(|case| Case { dtypes: [dtype; 3], ..case });
        on_hosts("nvidia", "0/0/1", |world| cases().for_each(|it| run_once(&world, it)));
    }
}

#[test]
fn drawn_shapes_in_fp8_are_right_on_mapped_gpus_and_over_a_link() {
    for vendor in vendors() {
        ranks_on(vendor, 3).run(|world| in_fp8(1).for_each(|it| run_once(&world, it)));
        on_hosts(vendor, "0/0/1", |world| in_fp8(2).for_each(|it| run_once(&world, it)));
    }
    for vendor in VENDORS.into_iter().filter(|_| is_long_run()) {
        ranks_on(vendor, 2).env("DOUBLES_MULTIPROCESSORS", 2).run(|world| {
            in_fp8(3).for_each(|it| run_once(&world, Case { m: 250, n: 504, k: 272, ..it }));
        });
    }
}

#[test]
fn blas_leaves_large_products_for_an_activation_in_parts() {
    ranks_on("nvidia", 2).run(|world| {
        for shape in [[2, 2100, 3], [4200, 2, 3]] {
            let case = Case::new(SHARDED[0], Some(Algorithm::CopyEngine), shape);
            run_once(&world, Case { has_bias: true, activation: Some(Activation::Silu), ..case });
        }
    });
}

/// Each row of A has one of the 256 values, in a whole step of the feed or in the ragged last one.
#[test]
fn every_fp8_value_is_widened_exactly() {
    const K: usize = 136;
    macro_rules! check {
        ($world:expr, $format:ident) => {
            let bits = |at: usize| if at / K % K == at % K { (at / K) as u8 } else { 0 };
            let input = Vec::from_iter((0..256 * K).map(|at| $format::from_bits(bits(at))));
            let (ones, one, mut output) =
                ([F8E4M3::from_f32(1.0); K * 8], [1.0], [0.0_f32; 256 * 8]);
            let input = Scaled::new(&input[..], &one[..], Scaling::PerTensor);
            let weights = Scaled::new(&ones[..], &one[..], Scaling::PerTensor);
            let mut product = Product::new(weights, &mut output[..], 8);
            $world.matmul_all_reduce(&Matmul::new(256, K), &input, &mut product).unwrap();
            for (bits, row) in (0..=255).zip(output.chunks(8)) {
                let expected = $format::from_bits(bits).to_f32();
                let is_right = |&it: &f32| it == expected || (it.is_nan() && expected.is_nan());
                assert!(row.iter().all(is_right), "{bits:#x} gave {row:?}, not {expected}");
            }
        };
    }
    for vendor in VENDORS {
        ranks_on(vendor, 1).run(|world| {
            check!(world, F8E4M3);
            check!(world, F8E5M2);
        });
    }
}

#[test]
fn packing_is_refused_within_a_capture_and_leaves_the_team_usable() {
    ranks_on("nvidia", 1).run(|world| {
        let (stream, weights) = (new_stream(&world), crate::filled(&world, 6, 1.0_f32));
        let pack = || {
            let (weights, layout) = (crate::raw(&weights), WeightLayout::new(2, 3));
            // SAFETY: the weights outlive the call.
            let packed = unsafe { world.pack_weights_raw(weights, layout, stream.handle()) };
            assert_mentions(&packed.unwrap_err(), &["pack before the capture"]);
            Ok::<_, symheap::Error>(())
        };
        world.gpu().unwrap().capture(stream.handle(), pack).unwrap();
        run_once(&world, Case { is_packed: true, ..Case::new(Fusion::Reduce, None, [3, 70, 70]) });
        world.synchronize(Stream::DEFAULT).unwrap();
    });
}
