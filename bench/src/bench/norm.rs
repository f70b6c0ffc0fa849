//! Times and checks an all-reduce fused with RMSNorm, and the two calls that it replaces.

use symheap::{Collective, Op, RmsNorm};

use super::args::Buffers;
use super::tensor::{Tensor, round, spacing};
use super::values::{noise, nonzero};
use super::{Bench, Measured};
use crate::stop::{Stop, together};

const EPSILON: f32 = 1e-5;

/// Of the norm in f32, as a fraction of each element.
const TOLERANCE: f64 = 1e-5;

impl Bench<'_> {
    pub(super) fn norm(&self, tokens: usize, hidden: usize) -> Result<Measured, Stop> {
        let Self { world, args, queue, .. } = *self;
        let (me, size, stream) = (world.rank().index(), world.size(), queue.stream());
        let (dtype, len) = (args.dtype, tokens * hidden);
        // Each rank's input, and after them the first residual and the weight.
        let value = |stream, index| nonzero(noise(stream, index), 8) as f64;
        let tensor = |kind, len| Tensor::new(world, kind, dtype, len);
        let input = tensor(args.buffers, len)?.with(&|index| value(me, index))?;
        let (sums, output) = (tensor(args.buffers, len)?, tensor(args.buffers, len)?);
        let residual = tensor(args.buffers, len)?.with(&|index| value(size, index))?;
        let weight = tensor(Buffers::User, hidden)?.with(&|column| value(size + 1, column))?;

        let norm = &args.algorithm.into_iter().fold(RmsNorm::new(EPSILON), RmsNorm::algorithm);
        let all_reduce = &args
            .algorithm
            .into_iter()
            .fold(Collective::all_reduce(Op::Sum), Collective::algorithm);
        // On this rank by itself, the fused op is just the addition and the norm.
        let alone = together(world, world.subset([me]).map_err(Stop::local))?;
        let rest = [&residual, &weight, &output].map(Tensor::raw);
        // SAFETY: the tensors are apart, and the queue waits for each call.
        let call = |is_fused| unsafe {
            let (team, input) = match is_fused {
                true => (&**world, &input),
                false => {
                    world.run_raw(all_reduce, input.raw(), sums.raw(), stream)?;
                    (&alone, &sums)
                }
            };
            team.all_reduce_rms_norm_raw(norm, input.raw(), rest[0], rest[1], rest[2], stream)
        };
        let mut run = |variant: usize, calls| queue.repeat(calls, || call(variant == 0));
        run(0, 1)?;
        let algorithm = world.last_algorithm();
        let [time_us, unfused_us] = self.timer().time_in_turn(&mut run)?;

        let added = |index| {
            let sum = round(dtype, (0..size).map(|rank| value(rank, index)).sum());
            round(dtype, sum + value(size, index))
        };
        let root_mean_square = |token: usize| {
            let squares = (0..hidden).map(|column| added(token * hidden + column).powi(2));
            (squares.sum::<f64>() / hidden as f64 + f64::from(EPSILON)).sqrt()
        };
        let (divisors, mut wrong) = (Vec::from_iter((0..tokens).map(root_mean_square)), 0);
        for variant in 0..2 {
            residual.fill(&|index| value(size, index))?;
            output.poison()?;
            run(variant, 1)?;
            wrong += residual.count_wrong(len, &|index| (added(index), 0.0))?;
            wrong += output.count_wrong(len, &|index| {
                let exact =
                    added(index) / divisors[index / hidden] * value(size + 1, index % hidden);
                (exact, TOLERANCE * exact.abs() + spacing(dtype, exact))
            })?;
        }
        Ok(Measured { algorithm, unfused_us, ..Measured::new(time_us, wrong) })
    }
}
