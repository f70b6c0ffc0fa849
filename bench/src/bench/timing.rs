//! The measuring method. It is that of `peers/bench.h`, so that the figures compare.

use std::cell::Cell;
use std::time::Instant;

use symheap::{MemoryKind, Op};

use super::queue::Queue;
use crate::stop::Stop;

pub const BATCHES: usize = 7;
const BATCH_SECONDS: f64 = 0.01;
/// A job's first calls can take twice as long, until its ranks have settled on their cores.
pub const FIRST_WARM_UP_SECONDS: f64 = 0.4;
const MOST_GROWTH: f64 = 16.0;

/// Makes so many back-to-back calls of the variant with this index, and waits for them.
pub type Batch<'a> = dyn FnMut(usize, usize) -> Result<(), Stop> + 'a;

pub struct Timer<'a> {
    pub queue: &'a Queue<'a>,
    /// The calls in a batch, if the warm-up is not to decide.
    pub calls: Option<usize>,
    /// The seconds for which the job has yet to warm up.
    pub coldness: &'a Cell<f64>,
}

impl Timer<'_> {
    /// Microseconds per call. It is generic so that the loop calls `call` directly.
    pub fn time(&self, mut call: impl FnMut() -> symheap::Result<()>) -> Result<f64, Stop> {
        let [micros] = self.time_in_turn(&mut |_, calls| self.queue.repeat(calls, &mut call))?;
        Ok(micros)
    }

    /// Microseconds per call of each of `N` variants, which take turns so that drift hits all alike.
    pub fn time_in_turn<const N: usize>(&self, batch: &mut Batch) -> Result<[f64; N], Stop> {
        let mut calls = [0; N];
        for (variant, calls) in calls.iter_mut().enumerate() {
            *calls = self.warm_up(batch, variant, BATCH_SECONDS)?;
        }
        let mut micros = [(); N].map(|()| Vec::with_capacity(BATCHES));
        for variant in (0..N).cycle().take(N * BATCHES) {
            let seconds = self.time_batch(batch, variant, calls[variant])?;
            micros[variant].push(1e6 * seconds / calls[variant] as f64);
        }
        Ok(micros.map(|mut micros| {
            micros.sort_by(f64::total_cmp);
            micros[BATCHES / 2]
        }))
    }

    /// Gives the calls in a batch of `length` seconds. It takes two long batches in a row to settle
    /// that, so that one stall cannot leave the batches too short.
    pub fn warm_up(&self, batch: &mut Batch, variant: usize, length: f64) -> Result<usize, Stop> {
        if let Some(calls) = self.calls {
            return self.time_batch(batch, variant, calls).map(|_| calls);
        }
        let (mut calls, mut long_batches) = (1, 0);
        while long_batches < 2 || self.coldness.get() > 0.0 {
            let seconds = self.time_batch(batch, variant, calls)?;
            self.coldness.update(|left| left - seconds);
            if seconds >= length {
                long_batches += 1;
            } else {
                let growth = MOST_GROWTH.min(1.2 * length / seconds);
                (calls, long_batches) = ((calls as f64 * growth) as usize + 1, 0);
            }
        }
        Ok(calls)
    }

    /// The seconds that the slowest rank took.
    pub fn time_batch(&self, batch: &mut Batch, variant: usize, calls: usize) -> Result<f64, Stop> {
        let team = self.queue.world.with_memory(MemoryKind::Host);
        team.barrier()?;
        let start = Instant::now();
        batch(variant, calls)?;
        let mut seconds = [start.elapsed().as_secs_f64()];
        team.all_reduce_in_place(&mut seconds, Op::Max)?;
        Ok(seconds[0])
    }
}

/// Surrounds `call` with what a program does: it has just written the input, and reads the output.
/// The calls are those of `peers/bench.h`, so that the figures compare.
///
/// # Safety
/// The CPU may write `input` before the call, and read `output` once it has succeeded.
pub unsafe fn rewriting(
    input: *mut [u8],
    call: &impl Fn() -> symheap::Result<()>,
    output: *mut [u8],
) -> symheap::Result<()> {
    // SAFETY: passed on to the caller.
    unsafe {
        libc::memset(input.cast(), 0x40, input.len());
        call()?;
        std::hint::black_box(libc::memchr(output.cast(), 0xff, output.len()));
    }
    Ok(())
}
