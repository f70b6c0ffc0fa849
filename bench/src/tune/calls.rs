//! Gives a trial its operands, and makes its call.

use std::ptr::slice_from_raw_parts_mut;

use symheap::tuning::{Kind, Subject, Weights};
use symheap::{Axis, Collective, DType, Op, RawSlice, RmsNorm, Team};

use super::trial::{HIDDEN, Trial};
use crate::bench::args::Buffers;
use crate::bench::fused::FusedCall;
use crate::bench::local::LocalMatmul;
use crate::bench::memory::Array;
use crate::bench::operands::Setup;
use crate::bench::operation::{Operation, ROOT};
use crate::bench::queue::Queue;
use crate::bench::shape::Shape;
use crate::bench::timing::rewriting;
use crate::stop::Stop;

/// Makes so many calls, and waits for them.
pub type Repeat<'a> = &'a dyn Fn(usize) -> Result<(), Stop>;

pub struct Calls<'a> {
    pub queue: &'a Queue<'a>,
    /// This rank by itself, for its own product.
    pub alone: Team,
    pub buffers: Buffers,
}

impl Calls<'_> {
    /// Lends `measure` the trial's call, and the team that makes it.
    pub fn with<R>(
        &self,
        trial: &Trial,
        measure: impl FnOnce(&Team, Repeat) -> Result<R, Stop>,
    ) -> Result<R, Stop> {
        let (queue, world) = (self.queue, self.queue.world);
        let shape = trial.shape.unwrap_or(Shape { m: 1, n: 1, k: 1 });
        match trial.key.subject {
            Subject::Collective { kind, dtype, in_place } => {
                let dtype = dtype.unwrap_or(DType::U8);
                let len = trial.key.sides[0] / dtype.size();
                self.collective((kind, in_place), (dtype, len), |repeat| measure(world, repeat))
            }
            Subject::Fused { kind, dtype, axis } => {
                let setup = Setup { axis, ..self.setup(dtype) };
                let call = FusedCall::new(queue, kind.name().parse()?, shape, setup)?;
                // SAFETY: the queue waits for each call.
                measure(world, &|calls| queue.repeat(calls, || unsafe { call.queue() }))
            }
            Subject::Matmul { dtype, weights } => {
                let setup = Setup { weights, ..self.setup(dtype) };
                // Its input and output are those of a rank's own product.
                let FusedCall { input, operands, output, .. } =
                    &FusedCall::new(queue, Operation::MatmulAllReduce, shape, setup)?;
                let local = LocalMatmul::Own(self.alone.clone());
                // SAFETY: the queue waits for each call.
                let call = || unsafe { local.multiply(input, operands, output, queue) };
                measure(&self.alone, &|calls| queue.repeat(calls, call))
            }
        }
    }

    fn setup(&self, dtype: DType) -> Setup {
        Setup {
            dtype: if dtype.is_fp8() { DType::Bf16 } else { dtype },
            fp8: dtype.is_fp8().then_some(dtype),
            weights: Weights::Plain,
            buffers: self.buffers,
            axis: Axis::Rows,
            activation: None,
            algorithm: None,
        }
    }

    /// The full buffer has `len` elements. On a GPU they are zeros, which sums in place keep so.
    fn collective<R>(
        &self,
        (kind, in_place): (Kind, bool),
        (dtype, len): (DType, usize),
        measure: impl FnOnce(Repeat) -> Result<R, Stop>,
    ) -> Result<R, Stop> {
        let (queue, world, stream) = (self.queue, self.queue.world, self.queue.stream());
        let zeros = |len: usize| {
            let words = (len * dtype.size()).div_ceil(size_of::<u64>()).max(1);
            Array::filled(world, self.buffers, words, &|_| 0_u64)
        };
        let raw = |array: &Array<u64>, len| RawSlice::new(array.as_ptr().cast(), len, dtype);
        let (pattern, block) = (kind.pattern(), len / world.size());
        let [input_len, output_len] = match [pattern.splits_input(), pattern.splits_output()] {
            [false, true] => [block, len],
            [true, false] => [len, block],
            _ => [len; 2],
        };
        let outputs = zeros(output_len)?;
        let inputs =
            (!in_place && kind != Kind::Broadcast).then(|| zeros(input_len)).transpose()?;
        let source = inputs.as_ref().unwrap_or(&outputs);
        let (input, output) = (raw(source, input_len), raw(&outputs, output_len));
        let is_root = world.rank() == ROOT;
        let written = if is_root || !pattern.is_from_root() { input_len } else { 0 };
        let read = match kind {
            Kind::Broadcast if is_root => 0,
            _ if pattern.is_to_root() && !is_root => 0,
            _ => output_len,
        };
        let bytes = |array: &Array<u64>, len: usize| {
            slice_from_raw_parts_mut(array.as_ptr().cast(), len * dtype.size())
        };
        let (written, read) = (bytes(source, written), bytes(&outputs, read));
        // An unchanged input stays in its readers' caches, which would favour reading it in place.
        let is_on_host = world.gpu().is_none();
        let measure = |call: &dyn Fn() -> symheap::Result<()>| {
            let step = || match is_on_host {
                // SAFETY: the arrays are in host memory, and a call is over when it returns.
                true => unsafe { rewriting(written, &call, read) },
                false => call(),
            };
            measure(&|calls| queue.repeat(calls, step))
        };
        let collective = match kind {
            Kind::Gather => Some(Collective::gather(ROOT)),
            Kind::Scatter => Some(Collective::scatter(ROOT)),
            Kind::AllReduceNorm => None,
            _ => kind.name().parse::<Operation>()?.collective(Op::Sum),
        };
        if let Some(collective) = collective {
            // SAFETY: the arrays are ours, and the queue waits for each call.
            return measure(&|| unsafe { world.run_raw(&collective, input, output, stream) });
        }
        let (hidden, norm) = (len.min(HIDDEN), &RmsNorm::new(1e-5));
        let (residuals, weights) = (zeros(len)?, zeros(hidden)?);
        let (residual, weight) = (raw(&residuals, len), raw(&weights, hidden));
        // SAFETY: likewise.
        measure(&|| unsafe {
            world.all_reduce_rms_norm_raw(norm, input, residual, weight, output, stream)
        })
    }
}
