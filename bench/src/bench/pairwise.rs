//! Times and checks the one-sided operations, from rank 0 to rank 1. Other ranks only wait.

use symheap::{RawSlice, Signal, Until, Window};

use super::args::Buffers;
use super::memory::Array;
use super::number::Number;
use super::operation::Operation;
use super::{Bench, Measured};
use crate::stop::{Stop, together};

pub const ORIGIN: usize = 0;
pub const TARGET: usize = 1;

impl Bench<'_> {
    /// A put, a get, a put with a signal or a copy, of `count` elements.
    pub(super) fn transfer<T: Number>(&self, count: usize) -> Result<Measured, Stop> {
        let Self { world, args, operation, queue, .. } = *self;
        let (me, values, stream) = (world.rank().index(), self.values(), queue.stream());
        let expected = &|index| values.input::<T>(peer_of(me), index);

        let window = world.window::<T>(count)?;
        let sources = Array::<T>::filled(world, args.buffers, count, &|at| values.input(me, at))?;
        let results = Array::filled(world, args.buffers, count, &|at| expected(at).poison())?;
        let (source, result) = (sources.raw(count), results.raw(count));
        // SAFETY: the arrays outlive the calls, for which the queue waits.
        let put = |to, data| unsafe { window.put_raw(to, 0, data, stream) };
        // SAFETY: likewise, and nothing else uses the results meanwhile.
        let get = |from| unsafe { window.get_raw(from, 0, result, stream) };

        let is_get = operation == Operation::Get;
        queue.repeat(1, || put(me, if is_get { source } else { result }))?;
        let (time_us, has_received) = match operation {
            Operation::Get => (self.time_on_origin(|| get(TARGET))?, me == ORIGIN),
            Operation::PutSignal => (self.ping_pong(&window, source)? / 2.0, me <= TARGET),
            Operation::Copy => (self.copy(&sources, &window)?, me == TARGET),
            // The end of a stream is the end of its puts.
            _ if world.gpu().is_some() => {
                (self.time_on_origin(|| put(TARGET, source))?, me == TARGET)
            }
            _ => {
                let put = || put(TARGET, source).and_then(|()| world.quiet());
                (self.time_on_origin(put)?, me == TARGET)
            }
        };
        queue.repeat(usize::from(!is_get), || get(me))?;
        let wrong = if has_received { results.count_wrong(count, expected)? } else { 0 };
        Ok(Measured::new(time_us, wrong))
    }

    /// The time of a round trip.
    fn ping_pong<T: Number>(&self, window: &Window<T>, data: RawSlice) -> Result<f64, Stop> {
        let (me, stream) = (self.world.rank().index(), self.queue.stream());
        let (peer, flag) = (peer_of(me), self.world.window::<u64>(1)?);
        let found = Array::<u64>::new(self.world, Buffers::User, 1)?;
        // SAFETY: the caller's data outlives the calls, for which the queue waits.
        let send = |trip| unsafe {
            window.put_signal_raw(peer, 0, data, Signal::set(&flag, 0, trip), stream)
        };
        // SAFETY: so does `found`.
        let receive = |trip| unsafe {
            flag.wait_until_raw(0, Until::at_least(trip).from(peer), found.as_ptr(), stream)
        };
        let mut trip = 0;
        self.timer().time(|| {
            trip += 1;
            match me {
                ORIGIN => send(trip).and_then(|()| receive(trip)),
                TARGET => receive(trip).and_then(|()| send(trip)),
                _ => Ok(()),
            }
        })
    }

    /// What a put is measured against: the same bytes, moved by the vendor's copy or by `memcpy`.
    fn copy<T: Number>(&self, source: &Array<T>, window: &Window<T>) -> Result<f64, Stop> {
        let Self { world, queue, .. } = *self;
        let mapped =
            window.peer_ptr(if world.rank() == ORIGIN { TARGET } else { world.rank().index() });
        let unmapped = || Stop::Local("rank 0 has not mapped the heap of rank 1: use put".into());
        let target = mapped.map_err(Stop::local).and_then(|mapped| mapped.ok_or_else(unmapped));
        let (from, to, len) = (source.as_ptr(), together(world, target)?, window.len());
        // SAFETY: both are as long as the window, which its owner leaves alone until we are done.
        self.time_on_origin(|| unsafe {
            let Some(gpu) = world.gpu() else {
                std::ptr::copy_nonoverlapping(from, std::hint::black_box(to), len);
                return Ok(());
            };
            let (from, to, bytes) = (from as usize, to as usize, len * size_of::<T>());
            let queued = gpu.driver().copy_async(from, to, bytes, queue.vendor_stream());
            queued.map_err(|fault| Stop::local(fault.on(world.rank())))
        })
    }

    pub(super) fn fetch_add(&self) -> Result<Measured, Stop> {
        const KEPT: usize = 1024;
        let (world, stream) = (self.world, self.queue.stream());
        let counter = world.window::<i64>(1)?;
        let previous = Array::filled(world, Buffers::User, KEPT, &|_| -1_i64)?;
        let mut added = 0;
        let time_us = self.time_on_origin(|| {
            let slot = previous.as_ptr().wrapping_add(added % KEPT);
            added += 1;
            // SAFETY: the slot outlives the calls, for which the queue waits.
            unsafe { counter.fetch_add_raw(TARGET, 0, 1, slot, stream) }
        })?;
        let last_in = |slot| (slot + (added - 1 - slot) / KEPT * KEPT) as i64;
        let mut wrong = previous.count_wrong(added.min(KEPT), &last_in)?;
        if world.rank() == ORIGIN {
            let mut total = [0];
            counter.get(TARGET, 0, &mut total)?;
            wrong += u64::from(total != [added as i64]);
        }
        together(world, Ok(Measured::new(time_us, wrong)))
    }

    pub(super) fn time_on_origin<E>(
        &self,
        mut call: impl FnMut() -> Result<(), E>,
    ) -> Result<f64, Stop>
    where
        Stop: From<E>,
    {
        let is_origin = self.world.rank() == ORIGIN;
        let mut batch = |_, calls| self.queue.repeat(if is_origin { calls } else { 0 }, &mut call);
        self.timer().time_in_turn(&mut batch).map(|[time_us]| time_us)
    }
}

fn peer_of(rank: usize) -> usize {
    if rank == ORIGIN { TARGET } else { ORIGIN }
}
