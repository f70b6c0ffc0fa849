//! Operands that do not fit are refused with the reason, and leave the output as it was.

use symheap::{
    Axis, Bf16, DType, Error, F8E4M3, Factor, Matmul, Precision, Product, RawFactor, RawSlice,
    Result, Scaled, Scaling, Stream, Team, WeightLayout,
};

use crate::support::{Ranks, assert_mentions, assert_sums};

const ONES: [f32; 6] = [1.0; 6];
const BYTES: [F8E4M3; 6] = [F8E4M3::from_bits(0x38); 6];

/// A of 2 × 3 and B of 3 × 2 would be right.
fn reduce(team: &Team, c: &mut [f32], a: &dyn Factor<f32>, b: &dyn Factor<f32>) -> Result<()> {
    team.matmul_all_reduce(&Matmul::new(2, 3), a, &mut Product::new(b, c, 2))
}

fn scaled(count: usize, scaling: Scaling) -> Scaled<[F8E4M3; 6], Vec<f32>> {
    Scaled::new(BYTES, vec![1.0; count], scaling)
}

fn one_scale() -> Scaled<[F8E4M3; 6], Vec<f32>> {
    scaled(1, Scaling::PerTensor)
}

fn raw<T: symheap::Element>(elements: *const [T]) -> RawSlice {
    RawSlice::new(elements.cast(), elements.len(), T::DTYPE)
}

/// As `reduce`, with `a` as it comes.
fn reduce_raw(team: &Team, c: *mut [f32], a: RawFactor) -> Result<()> {
    let (b, scale) = (BYTES, [1.0_f32]);
    let weights = RawFactor::from(raw(&b)).scaled(raw(&scale), Scaling::PerTensor);
    let product = Product::new(weights, raw(c), 2);
    // SAFETY: each case is refused before any memory is touched.
    unsafe { team.matmul_all_reduce_raw(&Matmul::new(2, 3), a, &product, Stream::DEFAULT) }
}

type Case = (&'static str, fn(&Team, &mut [f32]) -> Result<()>);

const CASES: &[Case] = &[
    ("name no axis and no shards", |team, c| {
        team.matmul_all_reduce(
            &Matmul::new(2, 3).shards(&[1, 1]),
            &ONES,
            &mut Product::new(ONES, c, 2),
        )
    }),
    ("it shards rows or columns, not k", |team, c| {
        team.matmul_all_gather(
            &Matmul::new(2, 3).axis(Axis::K),
            &ONES,
            &mut Product::new(ONES, c, 2),
        )
    }),
    ("it shards rows or k, not columns", |team, c| {
        let matmul = Matmul::new(2, 3).axis(Axis::Columns);
        team.all_gather_matmul(&matmul, &ONES, &mut [Product::new(ONES, c, 2)], None)
    }),
    ("the weight matrix has 6 elements, and 3 × 1 needs 3", |team, c| {
        let matmul = Matmul::new(2, 3).axis(Axis::Columns);
        team.matmul_all_gather(&matmul, &ONES, &mut Product::new(ONES, c, 2))
    }),
    ("the input has 6 elements, and 1 × 3 needs 3", |team, c| {
        team.matmul_all_gather(&Matmul::new(2, 3), &ONES, &mut Product::new(ONES, c, 2))
    }),
    ("the packed weights are 2 × 3, not 3 × 2", |team, c| {
        reduce(team, c, &ONES, &team.pack_weights(&ONES, WeightLayout::new(2, 3))?)
    }),
    ("the weight matrix holds bf16, not f32", |team, c| {
        reduce(team, c, &ONES, &team.pack_weights(&[Bf16::default(); 6], WeightLayout::new(3, 2))?)
    }),
    ("the input is packed", |team, c| {
        reduce(team, c, &team.pack_weights(&ONES, WeightLayout::new(2, 3))?, &ONES)
    }),
    ("packed weights are not transposed", |team, c| {
        let packed = team.pack_weights(&ONES, WeightLayout::new(3, 2).transposed())?;
        team.matmul_all_reduce(
            &Matmul::new(2, 3),
            &ONES,
            &mut Product::new(packed, c, 2).transposed(),
        )
    }),
    ("the weight matrix holds f32, not FP8", |team, c| reduce(team, c, &one_scale(), &ONES)),
    ("the input has scales and holds f32", |team, c| {
        reduce(team, c, &Scaled::new(ONES, [1.0], Scaling::PerTensor), &ONES)
    }),
    ("the weight matrix holds f8e4m3 and has no scales", |team, c| {
        reduce(team, c, &one_scale(), &team.pack_weights(&BYTES, WeightLayout::new(3, 2))?)
    }),
    ("the input has 3 scales, and needs 2 to be scaled per-row", |team, c| {
        reduce(team, c, &scaled(3, Scaling::PerRow), &one_scale())
    }),
    ("the weight matrix has 0 scales, and needs 1", |team, c| {
        reduce(team, c, &one_scale(), &scaled(0, Scaling::PerTensor))
    }),
    ("the weight matrix is scaled per-row", |team, c| {
        reduce(team, c, &one_scale(), &scaled(2, Scaling::PerRow))
    }),
    ("the input is scaled twice", |team, c| {
        reduce(team, c, &Scaled::new(one_scale(), [1.0], Scaling::PerTensor), &one_scale())
    }),
    ("the bias has scales", |team, c| {
        let product = &mut Product::new(one_scale(), c, 2).bias(one_scale());
        team.matmul_all_reduce::<f32, _, _, _>(&Matmul::new(2, 3), &one_scale(), product)
    }),
    ("the list of scales holds f64, not f32", |team, c| {
        reduce_raw(
            team,
            c,
            RawFactor::from(raw(&BYTES)).scaled(raw(&[1.0_f64]), Scaling::PerTensor),
        )
    }),
    ("an output overlaps an input", |team, c| {
        let scales = raw(&c[2..]);
        reduce_raw(team, c, RawFactor::from(raw(&BYTES)).scaled(scales, Scaling::PerRow))
    }),
    ("does not keep a gathered A of f8e4m3", |team, c| {
        let mut output = [0.0; 8];
        let products = &mut [Product::new(one_scale(), &mut output[..], 2)];
        team.all_gather_matmul(&Matmul::new(4, 3), &one_scale(), products, Some(c))
    }),
    ("the output holds f8e4m3, not f32, f16 or bf16", |team, _| {
        team.prepare_matmul_all_gather(&Matmul::new(2, 3), DType::F8E4M3, 2)
    }),
    ("the output holds f32, not f16", |team, _| {
        let precision = Precision::new(DType::F16, DType::F16, DType::F32);
        team.prepare_matmul_all_reduce(&Matmul::new(2, 3), precision, 2)
    }),
];

#[test]
fn a_refused_call_names_its_rank_and_fails_the_team() {
    Ranks::new(2).run(|world| {
        for (phrase, call) in CASES {
            let (team, mut c) = (world.subset(0..2).unwrap(), [7.0; 4]);
            let outcome = if team.rank() == 1 { call(&team, &mut c) } else { team.barrier() };
            let error = outcome.expect_err(phrase);
            assert_mentions(&error, &["rank 1", phrase]);
            assert_eq!((team.status(), c), (Err(error), [7.0; 4]), "{phrase}");
        }
    });
}

#[test]
fn weights_that_cannot_be_packed_fail_nothing() {
    Ranks::new(2).run(|world| {
        let refusals = [
            ("6 elements, and 2 × 2 needs 4", world.pack_weights(&ONES, WeightLayout::new(2, 2))),
            (
                "stride of the weight matrix is 2",
                world.pack_weights(&ONES, WeightLayout::new(2, 3).stride(2)),
            ),
            ("the limits are", world.pack_weights(&ONES, WeightLayout::new(usize::MAX, 2))),
            ("elements are i32", world.pack_weights(&[1; 6], WeightLayout::new(2, 3))),
        ];
        for (phrase, outcome) in refusals {
            let error = outcome.unwrap_err();
            assert!(matches!(error, Error::Argument { .. }), "{error}");
            assert_mentions(&error, &[phrase]);
        }
        assert_sums(&world, 3);
    });
}
