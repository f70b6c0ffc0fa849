//! Times and checks the one-sided operations, from rank 0 to rank 1. Other ranks only wait.

use symheap::{Signal, Until};

use super::memory::Memory;
use super::number::{Number, count_wrong, poison};
use super::operation::Operation;
use super::timing::repeat;
use super::{Bench, Measured};
use crate::stop::Stop;

const ORIGIN: usize = 0;
const TARGET: usize = 1;

impl Bench<'_> {
    /// A put, a get or a put with a signal, of `count` elements.
    pub(super) fn transfer<T: Number, M: Memory<T>>(&self, count: usize) -> Result<Measured, Stop> {
        let Self { world, operation, .. } = *self;
        let (me, values) = (world.rank().index(), self.values());
        let peer = if me == ORIGIN { TARGET } else { ORIGIN };
        let expected = &|index| values.input::<T>(peer, index);

        let window = world.window::<T>(count)?;
        let sources = M::filled(world, count, &|index| values.input(me, index))?;
        let source = sources.input(count)?;
        let mut results = M::allocate(world, count)?;
        poison(results.elements()?, expected);

        let (time_us, has_received) = if operation == Operation::Get {
            window.put(me, 0, &source)?;
            let mut result = results.output(count)?;
            (self.time_on_origin(|| window.get(TARGET, 0, &mut result))?, me == ORIGIN)
        } else {
            window.put(me, 0, &results.input(count)?)?;
            let timed = if operation == Operation::Put {
                let put = || window.put(TARGET, 0, &source).and_then(|()| world.quiet());
                (self.time_on_origin(put)?, me == TARGET)
            } else {
                let flag = world.window::<u64>(1)?;
                let send = |trip| window.put_signal(peer, 0, &source, Signal::set(&flag, 0, trip));
                let receive = |trip| flag.wait_until(0, Until::at_least(trip).from(peer)).map(drop);
                let mut trip = 0;
                let round_trip_us = self.timer().time(|| {
                    trip += 1;
                    match me {
                        ORIGIN => send(trip).and_then(|()| receive(trip)),
                        TARGET => receive(trip).and_then(|()| send(trip)),
                        _ => Ok(()),
                    }
                })?;
                (round_trip_us / 2.0, me <= TARGET)
            };
            window.get(me, 0, &mut results.output(count)?)?;
            timed
        };
        let wrong = if has_received { count_wrong(results.elements()?, expected) } else { 0 };
        Ok(Measured::new(time_us, wrong))
    }

    pub(super) fn fetch_add(&self) -> Result<Measured, Stop> {
        let counter = self.world.window::<i64>(1)?;
        let (mut added, mut wrong) = (0, 0);
        let time_us = self.time_on_origin(|| {
            wrong += u64::from(counter.fetch_add(TARGET, 0, 1)? != added);
            added += 1;
            Ok(())
        })?;
        if self.world.rank() == ORIGIN {
            let mut total = [0];
            counter.get(TARGET, 0, &mut total)?;
            wrong += u64::from(total != [added]);
        }
        self.world.barrier()?;
        Ok(Measured::new(time_us, wrong))
    }

    fn time_on_origin(&self, mut call: impl FnMut() -> symheap::Result<()>) -> Result<f64, Stop> {
        let is_origin = self.world.rank() == ORIGIN;
        let mut batch = |_, calls| Ok(repeat(if is_origin { calls } else { 0 }, &mut call)?);
        self.timer().time_in_turn(&mut batch).map(|[time_us]| time_us)
    }
}
