//! Start-up. After each stage that can fail, all ranks hear of it, so they fail together.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use symheap_bootstrap::{Identity, Liveness, Rendezvous};
use symheap_core::{Deadline, Error, Fault, Rank, Result};
use symheap_host::HostDriver;
use symheap_lanes::Lanes;
use symheap_ops::{Areas, Layout, Options};

use super::cores::Cores;
use super::network::Network;
use crate::config::{Config, Settings};
use crate::team::{Context, Team, form_group};

const DEFAULT_HEAP_LIMIT: usize = 128 << 30;

/// What the heaps of one world may reserve in a process: a quarter of a 47-bit address space.
const ADDRESS_BUDGET: usize = 32 << 40;

/// How long a rank that has failed by itself stays to tell the others why.
const TIME_TO_TELL: Duration = Duration::from_secs(10);

struct Meeting {
    rank: Rank,
    rendezvous: Box<dyn Rendezvous>,
    timeout: Duration,
}

impl Meeting {
    fn all_gather<T: Serialize + DeserializeOwned>(
        &mut self,
        mine: Result<T>,
        liveness: Option<&Liveness>,
    ) -> Result<Vec<T>> {
        let rank = self.rank;
        let garbled = |error| {
            Fault::new(
                "read a peer's start-up data",
                format!("{error}; run one version of symheap on all ranks"),
            )
            .on(rank)
        };
        let mine = mine.and_then(|value| postcard::to_stdvec(&value).map_err(garbled));
        if let Err(error) = mine {
            // Its own error says more than whatever the meeting comes to.
            let deadline = Deadline::after(self.timeout.min(TIME_TO_TELL));
            let _ = self.rendezvous.all_gather(Err(attributed(rank, &error)), deadline, liveness);
            return Err(error);
        }
        let all = self.rendezvous.all_gather(mine, Deadline::after(self.timeout), liveness)?;
        all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(garbled)).collect()
    }
}

/// Peers must learn whose setting it was.
fn attributed(rank: Rank, error: &Error) -> Error {
    if error.ranks().is_empty() { Fault::new("start", error).on(rank) } else { error.clone() }
}

pub fn join(config: &Config) -> Result<Team> {
    let (identity, rendezvous) = config.rendezvous()?;
    let Identity { rank, size } = identity;
    let (timeout, settings) = config.settings();
    let mut meeting = Meeting { rank, rendezvous, timeout };

    let opened = settings.and_then(|settings| Ok((open(config, &identity, &settings)?, settings)));
    let card = |((lanes, network), _): &((Lanes, Network), _)| {
        (lanes.card(network.carries_all), Cores::own())
    };
    let all = meeting.all_gather(opened.as_ref().map(card).map_err(Error::clone), None)?;
    let (cards, cores): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    let ((mut lanes, network), settings) = opened?;

    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let share = cores[rank.index()].share(&cores, usable);
    let connected =
        lanes.connect(&cards, affordable(config, size), Deadline::after(timeout)).map(|()| {
            let domain = (0..size).map(Rank::new).find(|&peer| lanes.is_mapped(peer));
            (domain.unwrap_or(rank), share.is_crowded)
        });
    // A rank that is short of something reports it as its value, and so stays until all have tried
    // to connect. If it left at once, slower ranks would report only that.
    let report = match connected {
        Ok(_) | Err(Error::System { .. }) => Ok(connected),
        Err(error) => Err(error),
    };
    let reports = meeting.all_gather(report, Some(lanes.liveness()))?;
    let (domains, crowded): (Vec<Rank>, Vec<bool>) = reports.into_iter().collect::<Result<_>>()?;

    let lanes = Arc::new(lanes);
    let everyone: Vec<Rank> = (0..size).map(Rank::new).collect();
    let all_mapped = domains.iter().all(|&domain| domain == domains[0]);
    network.start(&lanes, all_mapped, &mut |it| meeting.all_gather(it, Some(lanes.liveness())))?;
    let layout = Layout { size, all_mapped, crowded: crowded.contains(&true) };
    let mut form = |areas| {
        let exchange = |mine| meeting.all_gather(mine, Some(lanes.liveness()));
        form_group(&lanes, (&everyone, rank.index()), (areas, layout), timeout, exchange)
    };
    let (lobby, group) = (form(Areas::for_short_messages(size))?, form(Areas::for_team(size))?);
    let options = Options {
        isa: settings.isa,
        threads: settings.threads.unwrap_or(share.threads),
        first_count: config.hooks.first_count,
        rewrite_plan: config.hooks.rewrite_plan,
    };
    Ok(Team::new(Arc::new(Context::new(lobby, domains, options)), group, 0, settings.timeout))
}

fn open(config: &Config, identity: &Identity, settings: &Settings) -> Result<(Lanes, Network)> {
    let network = Network::new(config, identity.rank, config.landmark())?;
    let driver = HostDriver::new().map_err(|fault| fault.on(identity.rank))?;
    let default = || DEFAULT_HEAP_LIMIT.min(affordable(config, identity.size));
    let limit = settings.heap_limit.unwrap_or_else(default);
    if limit > ADDRESS_BUDGET {
        return Err(Error::setting("SYMHEAP_HEAP_LIMIT", limit, "at most 32T"));
    }
    Ok((Lanes::open(identity.rank, Arc::new(driver), network.link.clone(), limit)?, network))
}

/// The address space that this process can spare for each of `size` heaps.
fn affordable(config: &Config, size: usize) -> usize {
    // The rest of the program needs addresses too.
    let allowed = getrlimit(Resource::As).current.map_or(usize::MAX, |limit| limit as usize / 2);
    allowed.min(ADDRESS_BUDGET) / (size * config.ranks_in_process.unwrap_or(1))
}
