//! Times a kernel's burst of small puts from rank 0 to rank 1, and counts what they cost a NIC.

use symheap::{Argument, Grid};

use super::memory::Array;
use super::number::Number;
use super::pairwise::{ORIGIN, TARGET};
use super::{Bench, Measured};
use crate::stop::{Stop, together};

pub const PUTS: usize = 1024;

/// One thread makes each put, and a longer one would be a block's work.
pub const MOST_BYTES: usize = 1 << 10;

const THREADS: usize = 256;

impl Bench<'_> {
    /// Each put has `count` elements. The time is one's share.
    pub(super) fn burst<T: Number>(&self, count: usize) -> Result<Measured, Stop> {
        let Self { world, args, queue, .. } = *self;
        let gpu = world.gpu().ok_or_else(|| {
            Stop::Usage("put-burst is a kernel's, and the driver is host: use put".to_owned())
        })?;
        let (me, values, len) = (world.rank().index(), self.values(), PUTS * count);
        let expected = &|index| values.input::<T>(ORIGIN, index);
        let kernel = gpu.compile(include_str!("burst.cu")).and_then(|it| it.kernel("burst"));
        let kernel = together(world, kernel.map_err(Stop::local))?;

        let window = world.window::<T>(len)?;
        let sources = Array::<T>::filled(world, args.buffers, len, expected)?;
        let results = Array::filled(world, args.buffers, len, &|at| expected(at).poison())?;
        // SAFETY: the results outlive the call, for which the queue waits.
        queue.repeat(1, || unsafe { window.put_raw(me, 0, results.raw(len), queue.stream()) })?;

        let (target, source, bytes) = (TARGET as u32, sources.as_ptr(), count * size_of::<T>());
        let arguments: [&dyn Argument; 5] =
            [&window.kernel_argument()?, &source, &target, &PUTS, &bytes];
        let (before, mut bursts) = (world.nic_counts()?, 0);
        let time_us = self.time_on_origin(|| {
            bursts += 1;
            // SAFETY: those are the kernel's parameters, and the queue waits for it.
            unsafe { kernel.launch(Grid::new(1, THREADS), &arguments, queue.stream()) }
        })?;
        let per_put = before.zip(world.nic_counts()?).map(|(before, after)| {
            [0, 1].map(|kind| (after[kind] - before[kind]) as f64 / (bursts * PUTS) as f64)
        });

        // SAFETY: as for the put.
        queue.repeat(1, || unsafe { window.get_raw(me, 0, results.raw(len), queue.stream()) })?;
        let wrong = if me == TARGET { results.count_wrong(len, expected)? } else { 0 };
        Ok(Measured { per_put, ..Measured::new(time_us / PUTS as f64, wrong) })
    }
}
