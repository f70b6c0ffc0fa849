//! Times and checks the collectives.

use std::time::Duration;

use symheap::{Collective, Result, Team};

use super::memory::Memory;
use super::number::{Number, count_wrong, poison};
use super::operation::{Operation, ROOT};
use super::{Bench, Measured};
use crate::stop::Stop;

impl Bench<'_> {
    /// `count` is the elements of the full buffer.
    pub(super) fn collective<T: Number, M: Memory<T>>(
        &self,
        collective: &Collective,
        count: usize,
    ) -> Result<Measured, Stop> {
        let Self { world, operation, .. } = *self;
        let (me, block, values) = (world.rank().index(), count / world.size(), self.values());
        let input_len = if operation == Operation::AllGather { block } else { count };
        let output_len = if operation == Operation::ReduceScatter { block } else { count };
        let expected = &|index| values.output::<T>(operation, block, me, index);

        let mut results = M::allocate(world, output_len)?;
        poison(results.elements()?, expected);
        let (algorithm, time_us) = if operation == Operation::Broadcast {
            if me == ROOT {
                let elements = results.elements()?.iter_mut().enumerate();
                elements.for_each(|(index, element)| *element = values.input(me, index));
            }
            let mut data = results.output(count)?;
            self.identify_and_time(|| world.run_in_place(collective, &mut data))?
        } else {
            let inputs = M::filled(world, input_len, &|index| values.input(me, index))?;
            let (input, mut output) = (inputs.input(input_len)?, results.output(output_len)?);
            self.identify_and_time(|| world.run(collective, &input, &mut output))?
        };
        let has_output = operation != Operation::Reduce || me == ROOT;
        let wrong = if has_output { count_wrong(results.elements()?, expected) } else { 0 };
        Ok(Measured { algorithm, ..Measured::new(time_us, wrong) })
    }

    pub(super) fn barrier(&self, collective: &Collective) -> Result<Measured, Stop> {
        let barrier = || self.world.run::<u8>(collective, &[], &mut []);
        let (algorithm, time_us) = self.identify_and_time(barrier)?;
        Ok(Measured { algorithm, ..Measured::new(time_us, early_exits(self.world, barrier)?) })
    }

    /// The timer's own collectives would hide which algorithm `call` uses, so it is asked first.
    fn identify_and_time(
        &self,
        mut call: impl FnMut() -> Result<()>,
    ) -> Result<(Option<symheap::Algorithm>, f64), Stop> {
        call()?;
        Ok((self.world.last_algorithm(), self.timer().time(call)?))
    }
}

/// How often this rank leaves `barrier` before all have entered, while ranks take turns to be late.
fn early_exits(team: &Team, mut barrier: impl FnMut() -> Result<()>) -> Result<u64> {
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
    team.barrier().map(|()| early)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use symheap::{Config, World};

    use super::*;

    #[test]
    fn a_barrier_that_lets_a_rank_through_early_is_caught() {
        // Rank 1 stays in the first barrier until rank 0 is in the third.
        let held = Barrier::new(2);
        let early = World::threads(2, Config::new(), |world| {
            let mut calls = 0;
            early_exits(&world, || {
                calls += 1;
                if calls == [3, 1][world.rank().index()] {
                    held.wait();
                }
                Ok(())
            })
        });
        assert!(early.unwrap()[0] > 0);
    }
}
