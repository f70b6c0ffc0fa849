//! Ranks that disagree on a call get an error that says how, and never wrong data.

use symheap::{Algorithm, Bf16, Collective, Error, F16, Op, Result, Team};

use super::edges;
use super::probe::Probe;

/// A call in which the odd rank differs. It says whether a rank may return with what it got.
type Call = fn(&Team, bool) -> Result<bool>;

/// The field that differs, and its values: the others', then the odd rank's.
const DISAGREEMENTS: [(&str, [&str; 2], Call); 7] = [
    ("dtype", ["f16", "bf16"], |team, is_odd| match is_odd {
        true => team.all_reduce_in_place(&mut [Bf16::default(); 8], Op::Sum).map(|()| false),
        false => team.all_reduce_in_place(&mut [F16::default(); 8], Op::Sum).map(|()| false),
    }),
    ("op", ["sum", "max"], |team, is_odd| {
        reduce(team, &Collective::all_reduce(if is_odd { Op::Max } else { Op::Sum }), 8)
    }),
    ("count", ["8", "64"], |team, is_odd| {
        reduce(team, &Collective::all_reduce(Op::Sum), if is_odd { 64 } else { 8 })
    }),
    // The selector picks a different algorithm on each side.
    ("count", ["8", "262144"], |team, is_odd| {
        reduce(team, &Collective::all_reduce(Op::Sum), if is_odd { edges::WHOLE_PIECE } else { 8 })
    }),
    ("algorithm", ["eager", "two-shot"], |team, is_odd| {
        let algorithm = if is_odd { Algorithm::TwoShot } else { Algorithm::Eager };
        reduce(team, &Collective::all_reduce(Op::Sum).algorithm(algorithm), 8)
    }),
    ("root", ["0", "1"], |team, is_odd| {
        let (root, mut data) = (usize::from(is_odd), [team.rank().index() as u64]);
        team.broadcast_in_place(&mut data, root).map(|()| data == [root as u64])
    }),
    ("collective", ["all-reduce", "all-to-all"], |team, is_odd| {
        let collective =
            if is_odd { Collective::all_to_all() } else { Collective::all_reduce(Op::Sum) };
        reduce(team, &collective, team.size())
    }),
];

/// The result would need the odd rank's data, so no rank may return.
fn reduce(team: &Team, collective: &Collective, len: usize) -> Result<bool> {
    team.run_in_place(collective, &mut vec![1_i32; len]).map(|()| false)
}

pub fn check(probe: &mut Probe) -> Result<()> {
    if probe.size > 1 {
        for disagreement in DISAGREEMENTS {
            collective(probe, disagreement)?;
        }
    }
    message(probe, "count", &mut [0_u32; 5])?;
    message(probe, "dtype", &mut [0_i32; 4])
}

fn collective(probe: &mut Probe, (field, values, call): (&str, [&str; 2], Call)) -> Result<()> {
    let odd = probe.rng.usize(..probe.size);
    probe.begin(format_args!("rank {odd} has the {field} {}, not {}", values[1], values[0]));
    let team = probe.team.subset(0..probe.size)?;
    let called = call(&team, probe.me == odd);
    if called == Ok(false) {
        probe.fail("the call returned wrong data");
    }
    let is_exact = |ranks: &[symheap::Rank; 2], found: &[String; 2]| {
        ranks.contains(&odd.into())
            && ranks
                .iter()
                .zip(found)
                .all(|(&rank, found)| found == values[usize::from(rank == odd)])
    };
    match called.and_then(|_| team.barrier()) {
        Err(Error::Mismatch { ranks, field: named, values, .. })
            if named == field && is_exact(&ranks, &values) => {}
        other => probe.fail(format_args!("the call and a barrier gave {other:?}")),
    }
    if team.status().is_ok() {
        probe.fail("the team has not failed");
    }
    Ok(())
}

fn message<T: symheap::Element>(probe: &mut Probe, field: &str, data: &mut [T]) -> Result<()> {
    probe.begin(format_args!("a receive of another {field} than was sent"));
    let team = probe.team.subset([probe.me])?;
    team.send(&[7_u32; 4], 0)?;
    match team.receive(data, 0) {
        Err(Error::Mismatch { field: named, .. }) if named == field => {}
        other => probe.fail(format_args!("it gave {other:?}")),
    }
    probe.expect("the buffer", &*data, &vec![T::default(); data.len()]);
    Ok(())
}

/// A call in which one rank is told that it is the odd one.
type OddCall<'a> = &'a dyn Fn(&Team, bool) -> Result<()>;

/// Every rank must fail in the call, with a mismatch that has the others' value and the odd rank's.
pub fn disagreement(probe: &mut Probe, values: [&str; 2], call: OddCall) -> Result<()> {
    if probe.size == 1 {
        return Ok(());
    }
    let odd = probe.rng.usize(..probe.size);
    probe.begin(format_args!("rank {odd} has {}, not {}", values[1], values[0]));
    let is_exact = |ranks: &[symheap::Rank; 2], found: &[String; 2]| {
        let has_value =
            |(&rank, found): (_, &String)| found.contains(values[usize::from(rank == odd)]);
        ranks.contains(&odd.into()) && ranks.iter().zip(found).all(has_value)
    };
    match call(&probe.team.subset(0..probe.size)?, probe.me == odd) {
        Err(Error::Mismatch { ranks, values, .. }) if is_exact(&ranks, &values) => {}
        other => probe.fail(format_args!("the call gave {other:?}")),
    }
    Ok(())
}

/// The odd rank's call must be refused with all of `clues`, and the others must hear which rank's
/// it was by their next barrier.
pub fn refusal(probe: &mut Probe, fault: &str, clues: &[&str], call: OddCall) -> Result<()> {
    let odd = probe.rng.usize(..probe.size);
    probe.begin(format_args!("rank {odd} has {fault}"));
    let team = probe.team.subset(0..probe.size)?;
    let called = call(&team, probe.me == odd);
    match if probe.me == odd { called } else { called.and_then(|()| team.barrier()) } {
        Err(Error::Argument { rank, reason, .. })
            if rank == odd && clues.iter().all(|clue| reason.contains(clue)) => {}
        other => probe.fail(format_args!("it gave {other:?}")),
    }
    Ok(())
}
