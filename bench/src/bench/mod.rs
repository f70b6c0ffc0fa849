//! `symheap bench`: decides what to measure, and hands each measurement to its kind's module.

pub mod args;
mod burst;
mod collective;
mod experts;
mod factors;
pub mod fused;
pub mod local;
mod matmul;
pub mod memory;
mod norm;
mod number;
pub mod operands;
pub mod operation;
mod pages;
mod pairwise;
pub mod queue;
mod report;
mod routing;
mod row;
pub mod shape;
mod table;
mod tensor;
pub mod timing;
mod values;

use std::cell::Cell;

use symheap::{Algorithm, Bf16, Collective, DType, F16, MemoryKind, World};

pub use args::Args;
use number::Number;
use operation::Operation;
use queue::Queue;
use report::Report;
use routing::Routing;
use row::Row;
use shape::Shape;
use timing::Timer;
use values::Values;

use crate::Invocation;
use crate::output::note;
use crate::progress::Progress;
use crate::stop::{FAILURE, SUCCESS, Stop, together};

/// How much one call does.
#[derive(Clone, Copy)]
enum Work {
    /// The elements of the full buffer.
    Elements(usize),
    Matmul(Shape),
    Norm {
        tokens: usize,
        hidden: usize,
    },
    Experts(Routing),
}

#[derive(Clone, Copy, Default)]
struct Measured {
    algorithm: Option<Algorithm>,
    time_us: f64,
    wrong: u64,
    /// For a fused op: the collective and the computation, one after the other.
    unfused_us: f64,
    /// For a fused matmul: the matmul alone.
    matmul_us: f64,
    /// For a dispatch and combine: each alone.
    dispatch_us: f64,
    combine_us: f64,
    /// For a burst over IBGDA: the doorbells and the completions.
    per_put: Option<[f64; 2]>,
}

impl Measured {
    fn new(time_us: f64, wrong: u64) -> Self {
        Self { time_us, wrong, ..Self::default() }
    }
}

pub fn main(args: &Args, invocation: &Invocation) -> Result<u8, Stop> {
    args.ranks.run(invocation, |ranks| args.validate(ranks), |world| run(world, args))
}

fn run(world: &World, args: &Args) -> Result<u8, Stop> {
    args.validate_driver(world)?;
    let queue = &together(world, Queue::new(world))?;
    let coldness = &Cell::new(timing::FIRST_WARM_UP_SECONDS);
    let benches =
        args.operations.iter().map(|&operation| Bench { world, queue, coldness, args, operation });
    let steps: Vec<(Bench, Work)> =
        benches.flat_map(|bench| bench.plan().into_iter().map(move |work| (bench, work))).collect();
    let mut report = together(world, Report::start(world, args))?;
    let (progress, mut all_wrong) = (Progress::new(steps.len(), world.rank() == 0), 0);
    for (bench, work) in steps {
        progress.start_step(match work {
            Work::Elements(count) => format!("{} of {count} elements", bench.operation),
            Work::Matmul(shape) => format!("{} of {shape}", bench.operation),
            Work::Norm { tokens, .. } | Work::Experts(Routing { tokens, .. }) => {
                format!("{} of {tokens} tokens", bench.operation)
            }
        });
        let row = bench.row(work)?;
        all_wrong += row.measured.wrong;
        together(world, progress.finish_step(|| report.add(&row)))?;
    }
    drop(progress);
    if all_wrong > 0 && world.rank() == 0 {
        note(format!("{all_wrong} elements were wrong; `symheap check` narrows down the cause"));
    }
    together(world, report.finish())?;
    Ok(if all_wrong == 0 { SUCCESS } else { FAILURE })
}

/// One operation, as one rank measures it.
#[derive(Clone, Copy)]
struct Bench<'a> {
    world: &'a World,
    queue: &'a Queue<'a>,
    coldness: &'a Cell<f64>,
    args: &'a Args,
    operation: Operation,
}

impl<'a> Bench<'a> {
    fn plan(&self) -> Vec<Work> {
        let Self { world, args, operation, .. } = *self;
        let blocks = if operation.is_sharded() { world.size() } else { 1 };
        let whole_elements = |bytes: usize| {
            let count = bytes / args.dtype.size() / blocks * blocks;
            if count == 0 && world.rank() == 0 {
                let least = blocks * args.dtype.size();
                note(format!(
                    "skipping {operation} of {bytes} bytes: a whole {} for each rank takes {least}",
                    args.dtype
                ));
            }
            (count > 0).then_some(Work::Elements(count))
        };
        match operation {
            Operation::Barrier => vec![Work::Elements(0)],
            Operation::FetchAdd => vec![Work::Elements(1)],
            Operation::AllReduceRmsNorm => {
                let work = |&tokens| Work::Norm { tokens, hidden: args.hidden() };
                args.tokens(operation).iter().map(work).collect()
            }
            Operation::DispatchCombine => {
                args.tokens(operation).iter().map(|&it| Work::Experts(args.routing(it))).collect()
            }
            _ if operation.is_matmul() => args.shapes().iter().copied().map(Work::Matmul).collect(),
            _ => args.sizes(operation).into_iter().filter_map(whole_elements).collect(),
        }
    }

    fn row(&self, work: Work) -> Result<Row<'a>, Stop> {
        let Self { world, args, operation, .. } = *self;
        let collective = operation.collective(args.op);
        let collective =
            collective.map(|it| args.algorithm.into_iter().fold(it, Collective::algorithm));
        let (dtype, mut measured) = match (operation, work, collective.as_ref()) {
            (Operation::Barrier, _, Some(barrier)) => (None, self.barrier(barrier)?),
            (Operation::FetchAdd, ..) => (Some(DType::I64), self.fetch_add()?),
            (_, Work::Elements(count), collective) => {
                (Some(args.dtype), self.sized(collective, count)?)
            }
            (_, Work::Matmul(shape), _) => (Some(args.dtype), self.matmul(shape)?),
            (_, Work::Norm { tokens, hidden }, _) => (Some(args.dtype), self.norm(tokens, hidden)?),
            (_, Work::Experts(routing), _) => (Some(args.dtype), self.experts(routing)?),
        };
        // Summed here, so that the count does not depend on the reductions that it judges.
        let mut wrong = vec![0; world.size()];
        world.with_memory(MemoryKind::Host).all_gather(&[measured.wrong], &mut wrong)?;
        measured.wrong = wrong.iter().sum();
        Ok(Row { world, operation, dtype, args, work, measured })
    }

    fn sized(&self, collective: Option<&Collective>, count: usize) -> Result<Measured, Stop> {
        let measure = match self.args.dtype {
            DType::F64 => Self::sized_as::<f64>,
            DType::F32 => Self::sized_as::<f32>,
            DType::F16 => Self::sized_as::<F16>,
            DType::Bf16 => Self::sized_as::<Bf16>,
            DType::I8 => Self::sized_as::<i8>,
            DType::U8 => Self::sized_as::<u8>,
            DType::I16 => Self::sized_as::<i16>,
            DType::U16 => Self::sized_as::<u16>,
            DType::I32 => Self::sized_as::<i32>,
            DType::U32 => Self::sized_as::<u32>,
            DType::I64 => Self::sized_as::<i64>,
            DType::U64 => Self::sized_as::<u64>,
            other => return Err(untimed(other)),
        };
        measure(self, collective, count)
    }

    fn sized_as<T: Number>(
        &self,
        collective: Option<&Collective>,
        count: usize,
    ) -> Result<Measured, Stop> {
        match collective {
            Some(collective) => self.collective::<T>(collective, count),
            None if self.operation == Operation::PutBurst => self.burst::<T>(count),
            None => self.transfer::<T>(count),
        }
    }

    fn timer(&self) -> Timer<'_> {
        Timer { queue: self.queue, calls: self.args.iters, coldness: self.coldness }
    }

    fn values(&self) -> Values {
        Values::new(self.operation, self.args.op, self.world.size())
    }
}

fn untimed(dtype: DType) -> Stop {
    Stop::Usage(format!("{dtype} cannot be timed here: use another --dtype"))
}
