//! A fused op equals the collective and the matmul that it stands for.

use symheap::{Axis, Bf16, F16, Matmul, Output, Product, Team};

use crate::operands::{Number, Operands, Placement, assert_same_bits};
use crate::support::Ranks;

#[test]
fn all_gather_matmul_multiplies_the_rows_of_all_ranks() {
    fn check<T: Number>(team: &Team) {
        let row = [[1.0, 2.0], [3.0, 4.0]][team.rank().index()].map(T::of);
        let weights = [1.0, 0.0, 1.0, 1.0].map(T::of);
        for placement in Placement::ALL {
            let mut operands = Operands::new(team, placement, 4);
            for &algorithm in Matmul::ALGORITHMS {
                let matmul = Matmul::new(2, 2).algorithm(algorithm);
                let found = operands.apply(&row, 4, |input, output| {
                    team.all_gather_matmul(
                        &matmul,
                        input,
                        &mut [Product::new(weights, output, 2)],
                        None,
                    )
                });
                assert_same_bits(found, &[3.0, 2.0, 7.0, 4.0].map(T::of), (algorithm, placement));
            }
        }
    }
    Ranks::new(2).run(|world| {
        check::<f32>(&world);
        check::<F16>(&world);
        check::<Bf16>(&world);
    });
}

/// Whole numbers, so that the order of addition cannot matter.
fn small_integers(len: usize, seed: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..len).map(|_| random.i8(-9..=9).into()).collect()
}

/// A plain all-gather, whose blocks are then joined along `dimension`.
fn gather_along(team: &Team, shard: &[f32], shard_shape: [usize; 3], dimension: usize) -> Vec<f32> {
    let mut blocks = vec![0.0; shard.len() * team.size()];
    team.all_gather(shard, &mut blocks).unwrap();
    let run: usize = shard_shape[dimension..].iter().product();
    let runs_at = |start| {
        blocks.chunks(shard.len()).flat_map(move |block: &[f32]| &block[start..start + run])
    };
    (0..shard.len()).step_by(run).flat_map(runs_at).copied().collect()
}

fn multiply(a: &[f32], weights: &[f32], n: usize) -> Vec<f32> {
    let dot = |row: &[f32], column| {
        row.iter().zip(weights.chunks(n)).fold(0.0, |sum, (a, b)| sum + a * b[column])
    };
    a.chunks(weights.len() / n).flat_map(|row| (0..n).map(move |column| dot(row, column))).collect()
}

#[test]
fn a_3d_input_sharded_along_any_dimension_equals_the_unfused_pair() {
    const SHARD: [usize; 3] = [2, 5, 7];
    const N: usize = 19;
    for size in [2, 3] {
        Ranks::new(size).run(|world| {
            let me = world.rank().index();
            let shard = small_integers(SHARD.iter().product(), me);
            for dimension in 0..3 {
                let mut shape = SHARD;
                shape[dimension] *= size;
                let [batches, m, k] = shape;
                let matmul = match dimension {
                    0 => Matmul::new(batches * m, k),
                    1 => Matmul::new(m, k).batches(batches),
                    _ => Matmul::new(m, k).batches(batches).axis(Axis::K),
                };
                let (whole, weights) = (
                    gather_along(&world, &shard, SHARD, dimension),
                    small_integers(k * N, 100 + me),
                );
                let expected = multiply(&whole, &weights, N);
                for placement in Placement::ALL {
                    let mut operands = Operands::new(&world, placement, expected.len());
                    for &algorithm in Matmul::ALGORITHMS {
                        let (matmul, mut gathered) =
                            (matmul.clone().algorithm(algorithm), vec![0.5; whole.len()]);
                        let found = operands.apply(&shard, expected.len(), |input, output| {
                            let products =
                                &mut [Product::new(&weights, output as &mut dyn Output<f32>, N)];
                            world.all_gather_matmul(&matmul, input, products, Some(&mut gathered))
                        });
                        assert_eq!(found, expected, "{matmul:?} {placement:?}");
                        assert_eq!(gathered, whole, "{matmul:?} {placement:?}");
                    }
                }
            }
        });
    }
}
