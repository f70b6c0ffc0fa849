//! Ranks that disagree on a call get an error that says how, and never wrong data.

use symheap::{
    Activation, Algorithm, Axis, Bf16, Collective, DType, Element, Error, F8E4M3, F8E5M2, F16,
    Matmul, Op, Product, RawSlice, Result, Scaled, Scaling, Stream, Team,
};

use crate::model::Kind;
use crate::operands::Number;
use crate::support::{Ranks, Transport, assert_mentions};

const SIZE: usize = 3;
const ODD: usize = 2;

/// Both ends of the selector's range; the larger needs several rounds.
const COUNTS: [usize; 2] = [8, 200_000];

/// By the next barrier, `team` has an error with the field, the usual value and the odd one.
#[track_caller]
fn assert_mismatch(team: &Team, outcome: Result<()>, expected: (&str, [&str; 2]), context: &str) {
    let error = outcome.and_then(|()| team.barrier()).expect_err(context);
    let Error::Mismatch { ranks, field, values, .. } = &error else { panic!("{context}: {error}") };
    assert!(ranks[0] != ODD && ranks[1] == ODD && field == expected.0, "{context}: {error}");
    assert!(values[0] != values[1], "{context}: {error}");
    for (value, expected) in values.iter().zip(expected.1) {
        assert!(
            value == expected || value.starts_with(&format!("{expected} ")),
            "{context}: {error}"
        );
    }
    assert_mentions(
        &error,
        &[&format!("ranks {} and {ODD}", ranks[0]), field, &values[0], &values[1]],
    );
    assert_eq!(team.barrier(), Err(error), "{context}");
}

/// Runs each case on a team of its own. A failure may cut a link, so there each gets a new world.
fn for_each_case<C>(transport: Transport, cases: &[C], check: impl Fn(&Team, &C)) {
    match transport {
        Transport::Mapped => Ranks::new(SIZE).run(|world| {
            cases.iter().for_each(|case| check(&world.subset(0..SIZE).unwrap(), case));
        }),
        Transport::Link | Transport::Tcp => {
            for case in cases {
                Ranks::new(SIZE).run_unjoined(|| check(&transport.join(), case));
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Call {
    kind: Kind,
    dtype: DType,
    op: Op,
    root: usize,
    count: usize,
    algorithm: Option<Algorithm>,
}

#[derive(Debug)]
struct Case {
    usual: Call,
    odd: Call,
    field: &'static str,
    values: [String; 2],
}

impl Case {
    fn new<V: ToString>(
        usual: Call,
        odd: Call,
        field: &'static str,
        value: impl Fn(Call) -> V,
    ) -> Self {
        Self { usual, odd, field, values: [usual, odd].map(|call| value(call).to_string()) }
    }

    fn call_of(&self, rank: usize) -> Call {
        if rank == ODD { self.odd } else { self.usual }
    }

    fn check(&self, team: &Team) {
        let (me, context) = (team.rank().index(), format!("{self:?}"));
        let call = self.call_of(me);
        let capacity = SIZE * self.usual.count.max(self.odd.count);
        let [mut input, mut output] = [(); 2].map(|()| team.allocate::<u16>(capacity).unwrap());
        input.as_mut_slice().unwrap().fill(me as u16 + 1);

        let mut collective = call.kind.collective(call.op, call.root);
        if let Some(algorithm) = call.algorithm {
            collective = collective.algorithm(algorithm);
        }
        let (input_blocks, output_blocks) = call.kind.blocks(SIZE);
        let from = RawSlice::new(input.as_ptr().cast(), input_blocks * call.count, call.dtype);
        let to = RawSlice::new(output.as_mut_ptr().cast(), output_blocks * call.count, call.dtype);
        // SAFETY: both buffers are large enough, and the output is only copied from afterwards.
        let outcome = unsafe { team.run_raw(&collective, from, to, Stream::DEFAULT) };

        // Success is right only for a rank that uses no data from across the disagreement.
        match call.kind {
            _ if outcome.is_err() => {}
            Kind::Reduce | Kind::Gather => assert_ne!(me, call.root, "{context}"),
            Kind::Broadcast | Kind::Scatter => {
                assert_eq!(self.call_of(call.root), call, "{context}");
                let received = &output.to_vec().unwrap()[..call.count];
                assert!(received.iter().all(|&value| value == call.root as u16 + 1), "{context}");
            }
            _ => panic!("it succeeded: {context}"),
        }
        assert_mismatch(team, outcome, (self.field, [&self.values[0], &self.values[1]]), &context);
    }
}

fn name_of(kind: Kind) -> &'static str {
    [
        "broadcast",
        "reduce",
        "all-reduce",
        "gather",
        "all-gather",
        "scatter",
        "reduce-scatter",
        "all-to-all",
    ][kind as usize]
}

/// Each field of each of `kinds`, small and large, under the selector and each named algorithm.
fn cases(kinds: &[Kind]) -> Vec<Case> {
    let mut cases = Vec::new();
    for (&kind, count) in kinds.iter().flat_map(|kind| COUNTS.map(|count| (kind, count))) {
        let offered = kind.collective(Op::Sum, 0).algorithms();
        for algorithm in offered.iter().copied().map(Some).chain([None]) {
            let usual = Call { kind, dtype: DType::F16, op: Op::Sum, root: 0, count, algorithm };
            cases.push(Case::new(usual, Call { dtype: DType::Bf16, ..usual }, "dtype", |call| {
                call.dtype
            }));
            // Beside a large count, 64 makes the selector choose another algorithm as well.
            cases.push(Case::new(usual, Call { count: 64, ..usual }, "count", |call| call.count));
            if matches!(kind, Kind::Reduce | Kind::AllReduce | Kind::ReduceScatter) {
                cases.push(Case::new(usual, Call { op: Op::Max, ..usual }, "op", |call| call.op));
            }
            if matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Gather | Kind::Scatter) {
                let root = if count == COUNTS[0] { ODD } else { 1 };
                cases.push(Case::new(usual, Call { root, ..usual }, "root", |call| call.root));
            }
            let other = if kind == Kind::Broadcast { Kind::Reduce } else { Kind::Broadcast };
            let odd = Call { kind: other, algorithm: None, ..usual };
            cases.push(Case::new(usual, odd, "collective", |call| name_of(call.kind)));
            if algorithm.is_some_and(|algorithm| algorithm != offered[0]) {
                let odd = Call { algorithm: Some(offered[0]), ..usual };
                cases.push(Case::new(usual, odd, "algorithm", |call| call.algorithm.unwrap()));
            }
        }
    }
    cases
}

#[test]
fn a_field_that_differs_is_named_on_all_ranks() {
    for_each_case(Transport::Mapped, &cases(&Kind::ALL), |team, case| case.check(team));
}

#[test]
fn a_field_that_differs_is_named_through_a_link() {
    let cases = cases(&[Kind::Broadcast, Kind::AllReduce, Kind::Gather]);
    for_each_case(Transport::Link, &cases, |team, case| case.check(team));
}

/// A field, its two values, and a call that needs every rank's data, told whether its rank is odd.
type Shape = (&'static str, [&'static str; 2], fn(&Team, bool) -> Result<()>);

fn check_shapes(shapes: &[Shape]) {
    for transport in Transport::ALL {
        for_each_case(transport, shapes, |team, &(field, values, call)| {
            let context = format!("{field} {values:?} {transport:?}");
            let error = call(team, team.rank() == ODD).expect_err(&context);
            assert_mismatch(team, Err(error), (field, values), &context);
        });
    }
}

/// An all-gather-matmul whose buffers suit a shard of `shard` elements and an A of `rows × k`.
fn gather<T: Number>(
    team: &Team,
    matmul: Matmul,
    shard: usize,
    [rows, k]: [usize; 2],
) -> Result<()> {
    let products = &mut [Product::new(vec![T::of(1.0); k], vec![T::of(0.0); rows], 1)];
    team.all_gather_matmul(&matmul, &vec![T::of(1.0); shard], products, None)
}

fn even_gather<T: Number>(team: &Team, m: usize, k: usize, algorithm: Algorithm) -> Result<()> {
    gather::<T>(team, Matmul::new(m, k).algorithm(algorithm), m * k / SIZE, [m, k])
}

fn scatter(team: &Team, m: usize, n: usize, algorithm: Algorithm) -> Result<()> {
    let product = &mut Product::new(vec![1.0_f32; n], vec![0.0; m / SIZE * n], n);
    team.matmul_reduce_scatter(&Matmul::new(m, 1).algorithm(algorithm), &vec![1.0; m], product)
}

#[test]
fn fused_ops_that_differ_are_named_on_all_ranks() {
    use Algorithm::{Pull, Staged};
    check_shapes(&[
        ("m", ["6", "9"], |team, odd| even_gather::<f32>(team, if odd { 9 } else { 6 }, 4, Pull)),
        ("m", ["600", "6"], |team, odd| {
            even_gather::<f32>(team, if odd { 6 } else { 600 }, 512, Staged)
        }),
        ("k", ["4", "512"], |team, odd| {
            even_gather::<f32>(team, 600, if odd { 512 } else { 4 }, Pull)
        }),
        ("k", ["4", "5"], |team, odd| even_gather::<f32>(team, 6, if odd { 5 } else { 4 }, Staged)),
        ("m", ["6", "9"], |team, odd| scatter(team, if odd { 9 } else { 6 }, 4, Staged)),
        ("n", ["512", "4"], |team, odd| scatter(team, 600, if odd { 4 } else { 512 }, Pull)),
        ("n", ["4", "512"], |team, odd| scatter(team, 600, if odd { 512 } else { 4 }, Staged)),
        ("algorithm", ["pull", "staged"], |team, odd| {
            scatter(team, 6, 4, if odd { Staged } else { Pull })
        }),
        ("dtype", ["f16", "bf16"], |team, odd| {
            (if odd { even_gather::<Bf16> } else { even_gather::<F16> })(team, 6, 4, Pull)
        }),
        ("collective", ["all-gather-matmul", "matmul-reduce-scatter"], |team, odd| {
            (if odd { scatter } else { even_gather::<f32> })(team, 6, 4, Staged)
        }),
        ("sharded axis", ["rows", "k"], |team, odd| {
            gather::<f32>(
                team,
                Matmul::new(6, 6).axis(if odd { Axis::K } else { Axis::Rows }),
                12,
                [6, 6],
            )
        }),
        ("batches", ["1", "2"], |team, odd| {
            let batches = 1 + usize::from(odd);
            gather::<f32>(team, Matmul::new(6, 4).batches(batches), 8 * batches, [6 * batches, 4])
        }),
        ("shards", ["checksum", "checksum"], |team, odd| {
            let shards = if odd { [2, 1, 3] } else { [1, 2, 3] };
            gather::<f32>(
                team,
                Matmul::new(6, 4).shards(&shards),
                4 * shards[team.rank().index()],
                [6, 4],
            )
        }),
    ]);
}

type Square = Product<Vec<f32>, Vec<f32>>;

fn square(n: usize) -> Square {
    Product::new(vec![1.0; n], vec![0.0; n * n], n)
}

fn reduce(team: &Team, mut product: Square) -> Result<()> {
    let n = product.weights.len();
    team.matmul_all_reduce(&Matmul::new(n, 1), &vec![1.0; n], &mut product)
}

/// A matmul-all-reduce of one element, by weights of `W` into an output of `T`.
fn reduce_fp8<W: Element, T: Element>(team: &Team, [of_a, of_b]: [Scaling; 2]) -> Result<()> {
    let product = &mut Product::new(Scaled::new([W::default()], [1.0], of_b), [T::default()], 1);
    let input = Scaled::new([F8E4M3::default()], [1.0], of_a);
    team.matmul_all_reduce(&Matmul::new(1, 1), &input, product)
}

#[test]
fn products_that_differ_are_named_on_all_ranks() {
    use Scaling::{PerColumn, PerRow, PerTensor};
    check_shapes(&[
        // One rank would sum all rows, and the others a shard.
        ("m", ["600", "6"], |team, odd| reduce(team, square(if odd { 6 } else { 600 }))),
        ("activation", ["none", "silu"], |team, odd| {
            reduce(team, if odd { square(3).activation(Activation::Silu) } else { square(3) })
        }),
        ("bias", ["given", "none"], |team, odd| {
            reduce(team, if odd { square(3) } else { square(3).bias(vec![0.0; 3]) })
        }),
        ("weights' dtype", ["f8e4m3", "f8e5m2"], |team, odd| {
            (if odd { reduce_fp8::<F8E5M2, f32> } else { reduce_fp8::<F8E4M3, f32> })(
                team,
                [PerTensor; 2],
            )
        }),
        ("output's dtype", ["f32", "bf16"], |team, odd| {
            (if odd { reduce_fp8::<F8E4M3, Bf16> } else { reduce_fp8::<F8E4M3, f32> })(
                team,
                [PerTensor; 2],
            )
        }),
        ("input's scales", ["per-tensor", "per-row"], |team, odd| {
            reduce_fp8::<F8E4M3, f32>(team, [if odd { PerRow } else { PerTensor }, PerTensor])
        }),
        ("weights' scales", ["per-column", "per-tensor"], |team, odd| {
            reduce_fp8::<F8E4M3, f32>(team, [PerRow, if odd { PerTensor } else { PerColumn }])
        }),
        ("sharded axis", ["rows", "columns"], |team, odd| {
            let (axis, a, b) = if odd { (Axis::Columns, 3, 1) } else { (Axis::Rows, 1, 3) };
            let product = &mut Product::new(vec![1.0_f32; b], vec![0.0; 9], 3);
            team.matmul_all_gather(&Matmul::new(3, 1).axis(axis), &vec![1.0; a], product)
        }),
        ("activation", ["gelu", "gelu-tanh"], |team, odd| {
            let product = &mut square(3).activation(if odd {
                Activation::GeluTanh
            } else {
                Activation::Gelu
            });
            team.matmul_all_gather(&Matmul::new(3, 1), &[1.0], product)
        }),
    ]);
}

/// Counts with the same total, and the same entry for the odd rank.
fn swapped_counts(is_odd: bool, scale: usize) -> [usize; SIZE] {
    if is_odd { [2, 1, 3] } else { [1, 2, 3] }.map(|count| count * scale)
}

fn uneven_gather(team: &Team, counts: [usize; SIZE]) -> Result<()> {
    let (input, mut output) = (vec![1; counts[team.rank().index()]], vec![0; counts.iter().sum()]);
    team.run(&Collective::all_gather_uneven(&counts), &input, &mut output)
}

fn uneven_scatter(team: &Team, counts: [usize; SIZE]) -> Result<()> {
    let (input, mut output) = (vec![1; counts.iter().sum()], vec![0; counts[team.rank().index()]]);
    team.run(&Collective::reduce_scatter_uneven(Op::Sum, &counts), &input, &mut output)
}

#[test]
fn uneven_counts_and_forms_that_differ_are_named_on_all_ranks() {
    check_shapes(&[
        ("count", ["6", "6"], |team, odd| uneven_gather(team, swapped_counts(odd, 1))),
        ("count", ["600000", "600000"], |team, odd| {
            uneven_gather(team, swapped_counts(odd, 100_000))
        }),
        ("count", ["6", "6"], |team, odd| uneven_scatter(team, swapped_counts(odd, 1))),
        ("count", ["6", "600000"], |team, odd| {
            uneven_scatter(team, swapped_counts(false, if odd { 100_000 } else { 1 }))
        }),
        ("count", ["1", "2"], |team, odd| {
            let receive = [1, 1 + usize::from(odd), 1];
            let mut output = vec![0; receive.iter().sum()];
            team.run(&Collective::all_to_all_uneven(&[1; SIZE], &receive), &[1; SIZE], &mut output)
        }),
        ("form", ["out of place", "in place"], |team, odd| match odd {
            true => team.all_reduce_in_place(&mut [1; 4096], Op::Sum),
            false => team.all_reduce(&[1; 4096], &mut [0; 4096], Op::Sum),
        }),
        ("collective", ["all-reduce", "barrier"], |team, odd| match odd {
            true => team.barrier(),
            false => team.all_reduce_in_place(&mut [1], Op::Sum),
        }),
    ]);
}

#[test]
fn a_message_of_another_type_or_length_is_not_delivered() {
    let cases = [("count", ["8", "64"]), ("dtype", ["i32", "f32"])];
    for transport in Transport::ALL {
        for_each_case(transport, &cases, |team, &(field, values)| {
            let outcome = match team.rank().index() {
                0 => Ok(()),
                1 => team.send(&[1_i32; 8], ODD),
                _ => {
                    let (mut longer, mut floats) = ([7_i32; 64], [7.0_f32; 8]);
                    let received = match field {
                        "count" => team.receive(&mut longer, 1),
                        _ => team.receive(&mut floats, 1),
                    };
                    assert_eq!((longer, floats), ([7; 64], [7.0; 8]));
                    Err(received.unwrap_err())
                }
            };
            assert_mismatch(team, outcome, (field, values), field);
        });
    }
}
