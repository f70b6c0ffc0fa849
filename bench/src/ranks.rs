//! Runs a subcommand on every rank: those of the launcher that started us, or else our own.

use std::time::Duration;

use symheap::{Error, Launcher, Rank, World};

use crate::Invocation;
use crate::job::{self, Failed, parse_ranks};
use crate::output::note;
use crate::stop::{FAILURE, SUCCESS, Stop};

const DEFAULT_RANKS: usize = 2;

/// A launcher stops all ranks when one fails, so the silent ones wait for the one that explains.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args, Clone, Copy)]
pub struct Ranks {
    /// How many ranks to start, unless a launcher has started them [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,
}

impl Ranks {
    /// Runs `main` on each rank, if `accepts` has nothing against their number.
    pub fn run(
        self,
        invocation: &Invocation,
        accepts: impl FnOnce(usize) -> Result<(), Stop>,
        main: impl FnOnce(&World) -> Result<u8, Stop>,
    ) -> Result<u8, Stop> {
        if !World::is_launched()? {
            let ranks = self.ranks.unwrap_or(DEFAULT_RANKS);
            return accepts(ranks).and_then(|()| launch(invocation, ranks));
        }
        let world = World::join(invocation.settings.config())?;
        if let Some(ranks) = self.ranks.filter(|&ranks| ranks != world.size() && world.rank() == 0)
        {
            note(format!("ignoring -n {ranks}: the launcher's job has {} ranks", world.size()));
        }
        match accepts(world.size()).and_then(|()| main(&world)) {
            Err(stop) if !explains(world.rank(), &stop) => {
                std::thread::sleep(TIME_TO_EXPLAIN);
                Ok(stop.status())
            }
            // Reported before the world is left, which is what the peers may be waiting for.
            ended => Ok(ended.unwrap_or_else(Stop::report)),
        }
    }
}

fn launch(invocation: &Invocation, ranks: usize) -> Result<u8, Stop> {
    // Otherwise every rank would report a bad setting.
    drop(World::join(invocation.settings.config().alone())?);
    let failed = job::run(&Launcher::new(ranks).bind_cores(true), || {
        let mut command = invocation.program.command();
        command.args(&invocation.arguments);
        command
    })?;
    let unexplained = failed.iter().filter(|rank| rank.status() != FAILURE);
    unexplained.for_each(|rank| note(rank.describe()));
    Ok(failed.first().map_or(SUCCESS, Failed::status))
}

/// What all ranks know is told by the lowest that is still there.
fn explains(me: Rank, stop: &Stop) -> bool {
    let absent = match stop {
        Stop::Local(_) | Stop::OutputClosed => return true,
        Stop::Elsewhere => return false,
        Stop::Library(
            error @ (Error::Died { .. } | Error::Left { .. } | Error::Timeout { .. }),
        ) => error.ranks(),
        Stop::Library(_) | Stop::Usage(_) => &[],
    };
    (0..me.index()).all(|lower| absent.contains(&Rank::new(lower)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_surviving_rank_explains_a_death() {
        for (dead, reporter) in [(0, 1), (1, 0), (2, 0)] {
            let stop = Stop::Library(Error::Died { rank: Rank::new(dead) });
            let survivors = (0..3).filter(|&rank| rank != dead);
            let reporters: Vec<_> =
                survivors.filter(|&rank| explains(rank.into(), &stop)).collect();
            assert_eq!(reporters, [reporter]);
        }
    }
}
