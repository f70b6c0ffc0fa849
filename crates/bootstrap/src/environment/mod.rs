//! What a launcher tells a rank through its environment.

mod host_list;
mod launchers;
mod variables;
mod venues;

use symheap_core::Result;

use crate::rendezvous::{Rendezvous, alone, at_venue};
use crate::{Identity, Venue};
use launchers::{LAUNCHERS, Names};
use variables::Variables;

pub(crate) const RANK: &str = "RANK";
pub(crate) const WORLD_SIZE: &str = "WORLD_SIZE";
pub(crate) const LOCAL_RANK: &str = "LOCAL_RANK";
pub(crate) const LOCAL_WORLD_SIZE: &str = "LOCAL_WORLD_SIZE";
pub(crate) const MASTER_ADDR: &str = "MASTER_ADDR";
pub(crate) const MASTER_PORT: &str = "MASTER_PORT";
pub(crate) const JOB: &str = "SYMHEAP_JOB";
/// `True` if torchrun's store, not rank 0, listens on `MASTER_PORT`.
pub(crate) const AGENT_STORE: &str = "TORCHELASTIC_USE_AGENT_STORE";

/// The place that a launcher gave this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launched {
    /// Which rank it is.
    pub identity: Identity,
    /// Its number among the job's ranks on this host, if the launcher tells.
    pub local_rank: Option<usize>,
    /// Where it meets the others. Only a world of one may have none.
    pub venue: Option<Venue>,
}

impl Launched {
    /// The meeting with the other ranks. Nothing is opened before its first round.
    pub fn rendezvous(&self) -> Box<dyn Rendezvous> {
        self.venue.as_ref().map_or_else(alone, |venue| at_venue(&self.identity, venue))
    }
}

/// Reads the variables of the innermost launcher through `variable`, or gives `None` if no launcher
/// started this process.
///
/// White space around a value is ignored, and an empty value counts as unset.
pub fn launched(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Launched>> {
    let variables = Variables::new(variable);
    let Some(innermost) = launchers::innermost(variables)? else { return Ok(None) };
    let identity = innermost.identity(variables)?;
    // A script may pass a launcher's rank on under another name, and leave the rest as it is.
    let agrees = |names: &&Names| names.identity(variables).as_ref() == Ok(&identity);
    let agreeing: Vec<_> = LAUNCHERS.iter().filter(agrees).collect();

    let local_ranks = [LOCAL_RANK].into_iter().chain(agreeing.iter().map(|names| names.local_rank));
    let mut local_ranks = local_ranks.filter(|name| variables.has(name));
    let expected = "this process's number among the ranks on its host, counted from 0";
    let local_rank = local_ranks.next().map(|name| variables.number(name, expected)).transpose()?;

    let venue = venues::venue(variables, &identity, &agreeing)?;
    Ok(Some(Launched { identity, local_rank, venue }))
}

/// The variables of which any one makes a process take itself for a rank.
pub(crate) fn rank_variables() -> impl Iterator<Item = &'static str> {
    LAUNCHERS.iter().flat_map(|names| [names.rank, names.size]).chain([launchers::PMI_PORT])
}
