//! Times and checks the collectives.

use std::time::Duration;

use symheap::{Collective, DType, MemoryKind, RawSlice, Team};

use super::memory::Array;
use super::number::Number;
use super::operation::{Operation, ROOT};
use super::timing::rewriting;
use super::{Bench, Measured};
use crate::stop::{Stop, together};

impl Bench<'_> {
    /// `count` is the elements of the full buffer.
    pub(super) fn collective<T: Number>(
        &self,
        collective: &Collective,
        count: usize,
    ) -> Result<Measured, Stop> {
        let Self { world, args, operation, queue, .. } = *self;
        let (me, block, values) = (world.rank().index(), count / world.size(), self.values());
        let input_len = if operation == Operation::AllGather { block } else { count };
        let output_len = if operation == Operation::ReduceScatter { block } else { count };
        let expected = &|index| values.output::<T>(operation, block, me, index);
        let input = &|index| values.input::<T>(me, index);
        let is_broadcast = operation == Operation::Broadcast;
        let replaces_input = args.in_place && operation == Operation::AllReduce;
        let (has_input, is_in_place) =
            (!is_broadcast || me == ROOT, is_broadcast || replaces_input);

        let poison = &|index| expected(index).poison();
        let at_first: &dyn Fn(usize) -> T = if is_in_place && has_input { input } else { poison };
        let results = Array::filled(world, args.buffers, output_len, at_first)?;
        let inputs = (!is_in_place).then(|| Array::filled(world, args.buffers, input_len, input));
        let inputs = inputs.transpose()?;
        let source = inputs.as_ref().unwrap_or(&results);
        let operands = [source.raw(input_len), results.raw(output_len)];
        // SAFETY: the arrays are ours until the end.
        let call =
            || unsafe { world.run_raw(collective, operands[0], operands[1], queue.stream()) };
        let has_output = operation != Operation::Reduce || me == ROOT;
        let measured = if args.rewrite {
            let written = if has_input { input_len } else { 0 };
            let read = if !has_output || (is_broadcast && me == ROOT) { 0 } else { output_len };
            let (written, read) = (source.on_host(written)?, results.on_host(read)?);
            // SAFETY: both are in host memory, which no call uses once it has succeeded.
            self.identify_and_time(|| unsafe { rewriting(written, &call, read) })?
        } else {
            self.identify_and_time(call)?
        };
        if args.rewrite || replaces_input {
            together(world, results.fill(output_len, at_first))?;
            together(world, inputs.iter().try_for_each(|inputs| inputs.fill(input_len, input)))?;
            queue.repeat(1, call)?;
        }
        let wrong = if has_output { results.count_wrong(output_len, expected)? } else { 0 };
        Ok(Measured { wrong, ..measured })
    }

    pub(super) fn barrier(&self, collective: &Collective) -> Result<Measured, Stop> {
        let Self { world, queue, .. } = *self;
        let nothing = RawSlice::new(std::ptr::null(), 0, DType::U8);
        // SAFETY: it has no operands.
        let barrier = || unsafe { world.run_raw(collective, nothing, nothing, queue.stream()) };
        let measured = self.identify_and_time(barrier)?;
        let host = world.with_memory(MemoryKind::Host);
        Ok(Measured { wrong: early_exits(&host, || queue.repeat(1, barrier))?, ..measured })
    }

    /// The timer's own collectives would hide which algorithm is used, so that is asked first.
    fn identify_and_time(&self, call: impl Fn() -> symheap::Result<()>) -> Result<Measured, Stop> {
        self.queue.repeat(1, &call)?;
        let algorithm = self.world.last_algorithm();
        Ok(Measured { algorithm, ..Measured::new(self.timer().time(call)?, 0) })
    }
}

/// How often this rank leaves `barrier` before all have entered, while ranks take turns to be late.
fn early_exits(team: &Team, mut barrier: impl FnMut() -> Result<(), Stop>) -> Result<u64, Stop> {
    const ROUNDS: usize = 8;
    const LATENESS: Duration = Duration::from_millis(1);
    let (entries, mut early) = (team.window::<u64>(ROUNDS)?, 0);
    for round in 0..ROUNDS {
        if team.rank() == round % team.size() {
            std::thread::sleep(LATENESS);
        }
        entries.fetch_add(ROOT, round, 1)?;
        barrier()?;
        early += u64::from(entries.fetch_add(ROOT, round, 0)? < team.size() as u64);
    }
    Ok(team.barrier().map(|()| early)?)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use symheap::{Config, DriverChoice, World};

    use super::*;

    #[test]
    fn a_barrier_that_lets_a_rank_through_early_is_caught() {
        // Rank 1 stays in the first barrier until rank 0 is in the third.
        let held = Barrier::new(2);
        let early = World::threads(2, Config::new().driver(DriverChoice::Host), |world| {
            let mut calls = 0;
            let early = early_exits(&world, || {
                calls += 1;
                if calls == [3, 1][world.rank().index()] {
                    held.wait();
                }
                Ok(())
            });
            Ok(early.unwrap())
        });
        assert!(early.unwrap()[0] > 0);
    }
}
