//! Why a command ends early, and the status that it then has.

use std::io;

use symheap::{MemoryKind, Op, World};

use crate::output::note;

pub const SUCCESS: u8 = 0;
pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;

#[derive(Debug)]
pub enum Stop {
    /// The command line makes no sense.
    Usage(String),
    /// A call failed. If it was one on the world, every rank has this error.
    Library(symheap::Error),
    /// Something failed that only this process knows of.
    Local(String),
    /// Another rank says what failed.
    Elsewhere,
    /// Nobody reads the output any more, as after `| head`.
    OutputClosed,
}

impl Stop {
    /// Prints the reason, and gives the exit status.
    pub fn report(self) -> u8 {
        match &self {
            Self::Usage(reason) | Self::Local(reason) => note(reason),
            Self::Library(error) => note(error),
            Self::Elsewhere | Self::OutputClosed => {}
        }
        self.status()
    }

    pub fn status(&self) -> u8 {
        if matches!(self, Self::Usage(_)) { USAGE } else { FAILURE }
    }

    /// For the error of a call that the other ranks have no part in.
    pub fn local(error: symheap::Error) -> Self {
        Self::Local(error.to_string())
    }

    /// For an error in writing the results.
    pub fn output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Local(format!("cannot write to standard output: {error}")),
        }
    }
}

impl From<symheap::Error> for Stop {
    fn from(error: symheap::Error) -> Self {
        Self::Library(error)
    }
}

/// Stops all ranks if `outcome` is an error on any. The lowest such rank keeps its reason.
pub fn together<T>(world: &World, outcome: Result<T, Stop>) -> Result<T, Stop> {
    let me = world.rank().index() as u64;
    let mut lowest = [if outcome.is_err() { me } else { u64::MAX }];
    world.with_memory(MemoryKind::Host).all_reduce_in_place(&mut lowest, Op::Min)?;
    if lowest == [u64::MAX] || lowest == [me] { outcome } else { Err(Stop::Elsewhere) }
}
