mod carried;
mod constructors;

use std::time::Duration;

use crate::Rank;

pub use carried::{Carried, decode_error, encode_error};

/// The result of a symheap call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, on which rank, and what to do about it.
///
/// Ranks are counted within the world. A failure reaches the other ranks unchanged, so `rank` is
/// where it happened, which need not be the rank that reports it.
///
/// Texts are for people, and any release may reword them. Match on the variant and its ranks,
/// with `..`: each may gain fields.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, flag or environment variable makes no sense.
    #[error("{name} cannot be {value:?}: use {expected}")]
    #[non_exhaustive]
    Setting {
        /// The setting.
        name: String,
        /// What it was set to.
        value: String,
        /// What it accepts.
        expected: String,
    },

    /// A driver, link or instruction set that was asked for by name cannot be used.
    #[error("{what} is unavailable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What was asked for.
        what: String,
        /// What is missing, and the remedy.
        reason: String,
    },

    /// A call was refused before it changed anything.
    #[error("rank {rank} refused {operation}: {reason}")]
    #[non_exhaustive]
    Argument {
        /// The rank that made the call.
        rank: Rank,
        /// The call.
        operation: String,
        /// What is wrong with its arguments.
        reason: String,
    },

    /// Two ranks passed different arguments to one collective call.
    #[error(
        "ranks {} and {} disagree on the {field} of {operation}: {} against {}; {}",
        ranks[0], ranks[1], values[0], values[1], agreement(operation)
    )]
    #[non_exhaustive]
    Mismatch {
        /// The two ranks, the lower first.
        ranks: [Rank; 2],
        /// The call.
        operation: String,
        /// What differs, such as `dtype`, `count` or `root`.
        field: String,
        /// Its value on each of `ranks`.
        values: [String; 2],
    },

    /// A wait reached its deadline.
    #[error(
        "rank {rank} gave up on {operation} after {timeout:?}, still waiting for {}; {}\
         look for what holds that up, or raise the timeout (SYMHEAP_TIMEOUT)",
        list(missing),
        sightings(last_seen)
    )]
    #[non_exhaustive]
    Timeout {
        /// The rank that waited.
        rank: Rank,
        /// What it was doing.
        operation: String,
        /// The ranks it waited for.
        missing: Vec<Rank>,
        /// How long it waited.
        timeout: Duration,
        /// For the first few of `missing`, the call in which each was last seen, in words.
        last_seen: Vec<(Rank, String)>,
    },

    /// A rank's process ended while others needed it.
    #[error(
        "rank {rank} died: its process ended, or its host was cut off, while others needed it; \
         see its output for why"
    )]
    #[non_exhaustive]
    Died {
        /// The rank that is gone.
        rank: Rank,
    },

    /// A rank dropped a team that others were still using.
    #[error("rank {rank} left the team while others needed it; see its output for why")]
    #[non_exhaustive]
    Left {
        /// The rank that is gone.
        rank: Rank,
    },

    /// The heap has no room for an allocation.
    #[error(
        "rank {rank} cannot allocate {requested} bytes: {free} of its heap's {limit} bytes are \
         free; free some buffers or raise the limit (SYMHEAP_HEAP_LIMIT)"
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The rank whose heap is full.
        rank: Rank,
        /// The bytes asked for.
        requested: usize,
        /// The bytes not in use, which need not be adjacent.
        free: usize,
        /// The size to which the heap may grow.
        limit: usize,
    },

    /// The operating system, a driver or a link failed.
    #[error("rank {rank} cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// The rank on which it failed.
        rank: Rank,
        /// What was tried.
        action: String,
        /// Why it failed, and the remedy if one is known.
        cause: String,
    },

    /// A child process used a world that it inherited.
    #[error(
        "this process is a fork of rank {rank} and cannot use its world; \
         communicate from the parent, or join a new world here"
    )]
    #[non_exhaustive]
    Forked {
        /// The parent's rank.
        rank: Rank,
    },

    /// A buffer was the output of a call that failed, so a peer might still write to it.
    #[error(
        "rank {rank} lent this buffer to a call that failed, and a stalled peer may still write \
         to it; copy out what you need and allocate another"
    )]
    #[non_exhaustive]
    Quarantined {
        /// The buffer's owner.
        rank: Rank,
    },

    /// A member aborted the team.
    #[error("rank {rank} aborted the team: {reason}; shrink it or make a new team to go on")]
    #[non_exhaustive]
    Aborted {
        /// The rank that asked for it.
        rank: Rank,
        /// The reason that it gave.
        reason: String,
    },

    /// A wait was ended from outside, as by Ctrl-C.
    #[error("rank {rank} was interrupted in {operation}; see its output for why")]
    #[non_exhaustive]
    Interrupted {
        /// The rank that waited.
        rank: Rank,
        /// What it was doing.
        operation: String,
    },

    /// The other members have shrunk the team without this rank.
    #[error(
        "rank {rank} was excluded from the team by rank {by}, and cannot come back; \
         end it, or join a new world"
    )]
    #[non_exhaustive]
    Excluded {
        /// The rank that was left out.
        rank: Rank,
        /// The member that told it so.
        by: Rank,
    },

    /// Too few members are in touch to shrink past the silent ones, which might do the same.
    #[error(
        "rank {rank} cannot shrink past {}, which may be alive: {survivors} of {size} members \
         are no majority; try again, or name the survivors (shrink_to)",
        list(silent)
    )]
    #[non_exhaustive]
    Minority {
        /// The rank that tried.
        rank: Rank,
        /// The ranks that neither answer nor are known to have ended.
        silent: Vec<Rank>,
        /// How many members would be left.
        survivors: usize,
        /// How many the team had.
        size: usize,
    },
}

/// The remedy for a mismatch in `operation`.
fn agreement(operation: &str) -> &'static str {
    match operation {
        "start-up" => "give every rank the same settings",
        _ => "make the same calls in the same order on every rank",
    }
}

impl Error {
    /// An [`Error::System`], for a failure of your own in a closure that returns a [`Result`].
    pub fn system(rank: Rank, action: impl ToString, cause: impl ToString) -> Self {
        Self::System { rank, action: action.to_string(), cause: cause.to_string() }
    }

    /// The ranks at fault: the ones that died, disagreed, were waited for or failed.
    pub fn ranks(&self) -> &[Rank] {
        match self {
            Self::Setting { .. } | Self::Unavailable { .. } => &[],
            Self::Mismatch { ranks, .. } => ranks,
            Self::Timeout { missing, .. } | Self::Minority { silent: missing, .. } => missing,
            Self::Argument { rank, .. }
            | Self::Died { rank }
            | Self::Left { rank }
            | Self::OutOfMemory { rank, .. }
            | Self::System { rank, .. }
            | Self::Forked { rank }
            | Self::Aborted { rank, .. }
            | Self::Interrupted { rank, .. }
            | Self::Excluded { rank, .. }
            | Self::Quarantined { rank } => std::slice::from_ref(rank),
        }
    }
}

fn list(ranks: &[Rank]) -> String {
    const SHOWN: usize = 16;
    let shown: Vec<String> = ranks.iter().take(SHOWN).map(Rank::to_string).collect();
    match ranks.len() {
        0 => "its own memory to change".to_owned(),
        1 => format!("rank {}", shown[0]),
        2..=SHOWN => format!("ranks {}", shown.join(", ")),
        all => format!("ranks {} and {} more", shown.join(", "), all - SHOWN),
    }
}

fn sightings(last_seen: &[(Rank, String)]) -> String {
    let alike = last_seen.chunk_by(|(_, one), (_, other)| one == other);
    let clause = |alike: &[(Rank, String)]| {
        let ranks = Vec::from_iter(alike.iter().map(|(rank, _)| *rank));
        let verb = if ranks.len() == 1 { "was" } else { "were" };
        format!("{} {verb} last seen {}; ", list(&ranks), alike[0].1)
    };
    alike.map(clause).collect()
}
