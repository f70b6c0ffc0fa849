//! Runs a subcommand on every rank: those of the launcher that started us, or else our own.

use std::time::Duration;

use symheap::tuning::without_warnings;
use symheap::{Error, Launcher, Rank, World};
use symheap_core::named_enum;

use crate::job::{self, Failed, parse_ranks};
use crate::output::note;
use crate::stop::{FAILURE, SUCCESS, Stop, USAGE};
use crate::{Invocation, gpus};

const DEFAULT_RANKS: usize = 2;

/// A launcher stops all ranks when one fails, so the silent ones wait for the one that explains.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(2);

/// Streams that share a hardware queue run in turn, so ranks that wait for each other need many.
const HARDWARE_QUEUES: [(&str, &str); 3] = [
    ("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
    ("GPU_MAX_HW_QUEUES", "32"),
    ("MUSA_DEVICE_MAX_CONNECTIONS", "32"),
];

named_enum! {
    pub enum Form as "the form of the ranks" {
        Auto = "auto",
        Processes = "processes",
        Threads = "threads",
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Ranks {
    /// How many ranks to start, unless a launcher has started them [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,

    /// Start them as processes or threads; auto takes threads if they would share a GPU
    #[arg(long, value_name = "FORM", default_value = "auto")]
    ranks_as: Form,
}

impl Ranks {
    /// Runs `main` on each rank, if `accepts` has nothing against their number.
    pub fn run(
        self,
        invocation: &Invocation,
        accepts: impl FnOnce(usize) -> Result<(), Stop>,
        main: impl Fn(&World) -> Result<u8, Stop> + Sync,
    ) -> Result<u8, Stop> {
        let (ranks, config) = (self.ranks.unwrap_or(DEFAULT_RANKS), invocation.settings.config());
        if invocation.threaded {
            accepts(ranks)?;
            let rank = |world: World| Ok(conclude(&world, main(&world), Duration::ZERO));
            return match World::threads(ranks, config, rank) {
                // The variables were tried before we were started, which leaves the flags.
                Err(error @ Error::Setting { .. }) => Err(Stop::Usage(error.to_string())),
                statuses => Ok(statuses?.into_iter().max().unwrap_or(SUCCESS)),
            };
        } else if !World::is_launched()? {
            return accepts(ranks).and_then(|()| self.launch(invocation, ranks));
        }
        let world = World::join(config)?;
        if world.rank() == 0 {
            self.remark_on(&world);
        }
        Ok(conclude(&world, accepts(world.size()).and_then(|()| main(&world)), TIME_TO_EXPLAIN))
    }

    fn remark_on(self, launched: &World) {
        let size = launched.size();
        if let Some(ranks) = self.ranks.filter(|&ranks| ranks != size) {
            note(format!("ignoring -n {ranks}: the launcher's job has {size} ranks"));
        }
        if self.ranks_as == Form::Threads {
            note("ignoring --ranks-as threads: the launcher has started processes");
        }
        if (1..size).contains(&launched.topology().devices().count()) {
            note("processes share a GPU, so their kernels take turns and every wait is slow");
        }
    }

    fn launch(self, invocation: &Invocation, ranks: usize) -> Result<u8, Stop> {
        let names_a_device = invocation.settings.names_a_device();
        let trial = without_warnings(invocation.settings.config().alone().trace(""));
        // Otherwise every rank would report a bad setting.
        let driver = World::join(if names_a_device { trial } else { trial.device(0) })?.driver();
        let gpus = match driver.parse() {
            Ok(_) if names_a_device => Some(1),
            Ok(vendor) => Some(gpus::visible(vendor)?.len()),
            Err(_) => None,
        };
        let too_few = gpus.filter(|gpus| (1..ranks).contains(gpus));
        let threaded = match self.ranks_as {
            Form::Auto => too_few.is_some(),
            form => form == Form::Threads,
        };
        // Threads too get a new process, since a driver reads its variables when it starts.
        let launcher = Launcher::new(if threaded { 1 } else { ranks }).bind_cores(true);
        let failed = job::run(&launcher, |rank| {
            let mut command = invocation.program.command();
            if threaded {
                command.arg("--threaded").envs(HARDWARE_QUEUES);
            } else if let Some(gpus) = too_few.filter(|_| !names_a_device) {
                command.env("SYMHEAP_DEVICE", (rank.index() % gpus).to_string());
            }
            command.args(&invocation.arguments);
            command
        })?;
        let unexplained = failed.iter().filter(|rank| !matches!(rank.status(), FAILURE | USAGE));
        unexplained.for_each(|rank| note(rank.describe()));
        Ok(failed.first().map_or(SUCCESS, Failed::status))
    }
}

/// Reports before the world is left, which is what the peers may be waiting for.
fn conclude(world: &World, ended: Result<u8, Stop>, time_to_explain: Duration) -> u8 {
    match ended {
        Err(stop) if !explains(world.rank(), &stop) => {
            std::thread::sleep(time_to_explain);
            stop.status()
        }
        ended => ended.unwrap_or_else(Stop::report),
    }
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
            let stop = Stop::Library(Error::died(Rank::new(dead)));
            let survivors = (0..3).filter(|&rank| rank != dead);
            let reporters: Vec<_> =
                survivors.filter(|&rank| explains(rank.into(), &stop)).collect();
            assert_eq!(reporters, [reporter]);
        }
    }
}
