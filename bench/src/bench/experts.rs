//! Times and checks a dispatch and its combine, with no expert computing in between.

use symheap::{Batches, DType, ExpertLayout, MemoryKind, Op, Tokens};

use super::args::Buffers;
use super::routing::{Arrival, Routing};
use super::tensor::{Tensor, round, spacing};
use super::{Bench, Measured};
use crate::stop::Stop;

/// The elements that share a scale in FP8.
const SCALED_TOGETHER: usize = 128;

/// Whether each timed variant dispatches, and whether it combines.
const VARIANTS: [[bool; 2]; 3] = [[true, true], [true, false], [false, true]];

impl Bench<'_> {
    pub(super) fn experts(&self, routing: Routing) -> Result<Measured, Stop> {
        let Self { world, args, queue, .. } = *self;
        let Routing { tokens, hidden, top_k, .. } = routing;
        let (me, dtype, stream) = (world.rank().index(), args.dtype, queue.stream());
        let layout = ExpertLayout::new(routing.experts, top_k, hidden, tokens, dtype);
        let experts = world.experts(&args.fp8.into_iter().fold(layout, ExpertLayout::fp8))?;
        let (own_ids, local) = (routing.ids(me), experts.local());
        let arrivals = routing.arrivals(world.size(), local.clone());
        let mut most_rows = [arrivals.len() as u64];
        world.with_memory(MemoryKind::Host).all_reduce_in_place(&mut most_rows, Op::Max)?;
        let (most_rows, stretches) = (most_rows[0] as usize, hidden.div_ceil(SCALED_TOGETHER));

        let large = |dtype, rows: usize| Tensor::new(world, args.buffers, dtype, rows * hidden);
        let small = |dtype, len| Tensor::new(world, Buffers::User, dtype, len);
        let own_value = |index| routing.value(me, index / hidden, index % hidden);
        let (input, output) = (large(dtype, tokens)?.with(&own_value)?, large(dtype, tokens)?);
        let ids = small(DType::I32, tokens * top_k)?.with(&|slot| own_ids[slot] as f64)?;
        let weights = small(DType::F32, tokens * top_k)?.with(&Routing::weight)?;
        let counts = small(DType::I32, routing.experts)?;
        // An expert works in place, unless its rows arrive in FP8.
        let results = large(dtype, most_rows)?.with(&|_| 0.0)?;
        let quantised = match args.fp8 {
            Some(fp8) => Some((large(fp8, most_rows)?, small(DType::F32, most_rows * stretches)?)),
            None => None,
        };
        let rows = quantised.as_ref().map_or(&results, |(rows, _)| rows);

        let sent = Tokens::raw(input.raw(), ids.raw());
        let batches = Batches::raw(rows.raw(), counts.first(local.len()));
        let batches = quantised.iter().fold(batches, |it, (_, scales)| it.scales(scales.raw()));
        // SAFETY: the tensors are apart, and the queue waits for each call.
        let call = |[dispatches, combines]: [bool; 2]| unsafe {
            if dispatches {
                experts.dispatch_raw(&sent, &batches, stream)?;
            }
            match combines {
                true => experts.combine_raw(results.raw(), weights.raw(), output.raw(), stream),
                false => Ok(()),
            }
        };
        let mut run = |variant: usize, calls| queue.repeat(calls, || call(VARIANTS[variant]));
        let [time_us, dispatch_us, combine_us] = self.timer().time_in_turn(&mut run)?;

        [rows, &counts, &output].into_iter().try_for_each(Tensor::poison)?;
        run(1, 1)?;
        let mut wrong = counts.count_wrong(local.len(), &|index| {
            let up_to = |end| arrivals.partition_point(|it| it.expert < local.start + end);
            ((up_to(index + 1) - up_to(index)) as f64, 0.0)
        })?;
        let scales =
            quantised.as_ref().map(|(_, scales)| scales.read(0..scales.len)).transpose()?;
        wrong += rows.count_wrong(arrivals.len() * hidden, &|index| {
            let (row, column) = (index / hidden, index % hidden);
            let value = routing.value(arrivals[row].rank, arrivals[row].token, column);
            let Some(scales) = &scales else { return (value, 0.0) };
            let scaled = value / scales[row * stretches + column / SCALED_TOGETHER];
            (scaled, spacing(rows.dtype, scaled) / 2.0)
        })?;

        // Each expert adds a number of its own, so that a row from a wrong one shows.
        let mark = |expert: usize| (expert % 16) as f64;
        results.fill(&|index| match arrivals.get(index / hidden) {
            Some(&Arrival { expert, rank, token }) => {
                routing.value(rank, token, index % hidden) + mark(expert)
            }
            None => f64::NAN,
        })?;
        run(2, 1)?;
        wrong += output.count_wrong(output.len, &|index| {
            let (first, value) = (index / hidden * top_k, own_value(index));
            let term = |slot| Routing::weight(slot) * (value + mark(own_ids[slot]));
            (round(dtype, (first..first + top_k).map(term).sum()), 0.0)
        })?;
        Ok(Measured { dispatch_us, combine_us, ..Measured::new(time_us, wrong) })
    }
}
