//! Nobody leaves a barrier before all have entered.

use std::time::Duration;

use symheap::{Collective, Result};

use super::probe::Probe;

/// Long enough for a rank that does not wait to get ahead. A right barrier passes at any length.
const LATENESS: Duration = Duration::from_millis(2);

const MOST_LATE_RANKS: usize = 8;

pub fn check(probe: &mut Probe) -> Result<()> {
    let (team, me, size) = (probe.team.clone(), probe.me, probe.size);
    let entered = team.window::<u64>(1)?;
    let named = Collective::barrier()
        .algorithms()
        .iter()
        .map(|&algorithm| (algorithm.name(), Some(Collective::barrier().algorithm(algorithm))));
    let mut round = 0;
    for (name, barrier) in named.chain([("chosen", Some(Collective::barrier())), ("started", None)])
    {
        for late in (0..size).rev().step_by(size.div_ceil(MOST_LATE_RANKS)) {
            probe.begin(format_args!("{name}, rank {late} late"));
            round += 1;
            if me == late {
                std::thread::sleep(LATENESS);
            }
            entered.swap(me, 0, round)?;
            match &barrier {
                Some(barrier) => team.run::<u8>(barrier, &[], &mut [])?,
                None => team.start_barrier().wait()?,
            }
            for peer in (late..size).chain(0..late) {
                let theirs = entered.fetch_add(peer, 0, 0)?;
                if theirs < round {
                    probe.fail(format_args!(
                        "it left barrier {round} when rank {peer} had entered only {theirs}"
                    ));
                }
            }
        }
    }
    Ok(())
}
