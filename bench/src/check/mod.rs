//! The conformance suite: every operation against an independent reference, on the hardware at hand.
//!
//! It uses the public API alone, and reaches heap memory only by copies, so it suits any driver.
//! Cases are sampled with fixed seeds: a world of one size always runs the same ones.

mod allocation;
mod barrier;
mod bits;
mod collectives;
mod edges;
mod exchange;
mod experts;
mod fp8;
mod fused;
mod graphs;
mod grouped;
mod memory;
mod messages;
mod mismatches;
mod norm;
mod one_sided;
mod probe;
mod reference;
mod tally;
mod teams;
mod untyped;
mod values;

use std::time::Instant;

use serde::Serialize;
use symheap::{Axis, Result, World};

use collectives::Kind;
use exchange::exchange;
use memory::Form;
use probe::Probe;
use tally::Tally;

type Check = fn(&mut Probe) -> Result<()>;

const CHECKS: &[(&str, Check)] = &[
    ("barrier", barrier::check),
    ("broadcast", |probe| collectives::sweep(probe, Kind::Broadcast)),
    ("reduce", |probe| collectives::sweep(probe, Kind::Reduce)),
    ("all-reduce", |probe| collectives::sweep(probe, Kind::AllReduce)),
    ("gather", |probe| collectives::sweep(probe, Kind::Gather)),
    ("all-gather", |probe| collectives::sweep(probe, Kind::AllGather)),
    ("scatter", |probe| collectives::sweep(probe, Kind::Scatter)),
    ("reduce-scatter", |probe| collectives::sweep(probe, Kind::ReduceScatter)),
    ("all-to-all", |probe| collectives::sweep(probe, Kind::AllToAll)),
    ("uneven counts", collectives::uneven_counts),
    ("dtypes and ops", collectives::dtypes_and_ops),
    ("special values", collectives::special_values),
    ("non-blocking collectives", |probe| collectives::in_form(probe, Form::Started)),
    ("raw collectives", |probe| {
        collectives::in_form(probe, Form::Raw).and_then(|()| graphs::check(probe))
    }),
    ("send and receive", messages::sizes),
    ("message matching", messages::matching),
    ("grouped messages", grouped::check),
    ("put and get", one_sided::transfers::put_and_get),
    ("put with signal", one_sided::transfers::put_with_signal),
    ("wait-until", one_sided::waits::check),
    ("atomics", one_sided::atomics::check),
    ("one-sided ordering", one_sided::ordering::check),
    ("subsets", teams::subsets),
    ("splits", teams::splits),
    ("allocation", allocation::check),
    ("mismatches", mismatches::check),
    ("all-gather-matmul by rows", |probe| fused::all_gather_matmul(probe, Axis::Rows)),
    ("all-gather-matmul along K", |probe| fused::all_gather_matmul(probe, Axis::K)),
    ("matmul-reduce-scatter", fused::matmul_reduce_scatter),
    ("matmul-reduce-scatter order", fused::tree_order),
    ("wide fused ops", fused::wide_products),
    ("fused ops by copy engine", fused::copy_engine),
    ("linear: matmul-all-reduce", fused::layers::all_reduce),
    ("linear: matmul-all-gather", fused::layers::all_gather),
    ("linear: activations", fused::layers::activations),
    ("linear: packed weights", fused::layers::packed_weights),
    ("linear: FP8", fused::layers::in_fp8),
    ("linear: graphs", fused::layers::graphs),
    ("linear: errors", fused::layers::errors),
    ("all-reduce-rms-norm", norm::check),
    ("experts: dispatch and combine", experts::whole),
    ("experts: halves", experts::halves),
    ("experts: FP8", experts::in_fp8),
    ("experts: graphs", experts::graphs),
    ("experts: errors", experts::errors),
];

/// The number of outcomes that [`run`] gives.
pub const COUNT: usize = CHECKS.len();

/// The checks' names, in order.
pub fn names() -> impl Iterator<Item = &'static str> {
    CHECKS.iter().map(|&(name, _)| name)
}

/// How one check went. It is the same on all ranks.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// What was checked.
    pub name: String,
    /// The cases that were begun. An error of the library ends a check early.
    pub cases: u64,
    /// The cases that failed on at least one rank.
    pub failures: u64,
    /// The rank and the case, with the element and both values, or with the library's error.
    pub first_failure: Option<String>,
    /// The time that the slowest rank took.
    pub seconds: f64,
}

/// Runs every check, and calls `report` as each ends. All ranks of the world call it.
///
/// Each check has a fresh team, so an error of the library fails that check and the rest go on.
///
/// # Errors
/// If the ranks cannot tell each other what they found, as when one has died.
pub fn run(world: &World, report: &mut dyn FnMut(&Outcome)) -> Result<Vec<Outcome>> {
    run_some(world, &Vec::from_iter(names()), report)
}

/// As [`run`], for the checks that are `wanted`. Each has the same cases as there.
///
/// # Errors
/// As for [`run`].
pub fn run_some(
    world: &World,
    wanted: &[&str],
    report: &mut dyn FnMut(&Outcome),
) -> Result<Vec<Outcome>> {
    // A rank that has ended a check must outwait one that is still timing out in it.
    let jury = world.subset(0..world.size())?.with_timeout(world.timeout().saturating_mul(2));
    let mut outcomes = Vec::with_capacity(COUNT);
    for (seed, (name, check)) in (0..).zip(CHECKS).filter(|(_, (name, _))| wanted.contains(name)) {
        let (start, mut tally) = (Instant::now(), Tally::default());
        // The probe takes its team with it, which frees the ranks that wait for one that gave up.
        let ended = Probe::new(world, seed, &mut tally).and_then(|mut probe| check(&mut probe));
        if let Err(error) = ended {
            tally.abort(&error);
        }
        tally.elapsed = start.elapsed();
        let outcome = tally::outcome(name, &exchange(&jury, tally)?);
        report(&outcome);
        outcomes.push(outcome);
    }
    Ok(outcomes)
}
