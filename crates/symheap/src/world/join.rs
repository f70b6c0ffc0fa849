//! Start-up. After each stage that can fail, all ranks hear of it, so they fail together.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use symheap_bootstrap::{Endpoint, Identity};
use symheap_core::{Deadline, Error, Rank, Result};
use symheap_host::HostDriver;
use symheap_lanes::Lanes;
use symheap_ops::{Areas, Layout, Options};
use symheap_topology::Peers;

use super::cores::Cores;
use super::devices::{self, Offer};
use super::meeting::Meeting;
use super::network::Network;
use super::{drivers, trace};
use crate::config::{Config, Joining, Settings};
use crate::team::{Context, Team, form_group};
use crate::tuning::{Hardware, Loaded};

const DEFAULT_HEAP_LIMIT: usize = 128 << 30;

/// What the heaps of one world may reserve in a process: a quarter of a 47-bit address space.
const ADDRESS_BUDGET: usize = 32 << 40;

pub fn join(config: &Config) -> Result<Team> {
    let Joining { identity, rendezvous, landmark, local_rank } = config.joining()?;
    let Identity { rank, size, .. } = identity;
    let (timeout, settings) = config.settings(local_rank);
    let mut meeting = Meeting { rank, rendezvous, timeout };

    let mut trace_file = None;
    let opened = settings.and_then(|settings| {
        let tuning = settings.tuning.as_deref().map(|file| Loaded::read(rank, file)).transpose()?;
        trace_file =
            settings.trace.as_ref().map(|path| trace::open(path, rank, timeout)).transpose()?;
        Ok((
            open(config, &identity, landmark, &settings)?,
            drivers::open(rank, &settings, !config.is_hushed)?,
            (settings, tuning),
        ))
    });
    let card = opened.as_ref().map_err(Error::clone);
    let card = card.map(|((lanes, network), gpu, (settings, tuning))| {
        (
            (lanes.card(network.carries_all), (Cores::own(), trace_file.is_some())),
            (
                Offer::new(gpu.as_deref(), settings, network.is_named),
                tuning.as_ref().map(Loaded::label),
            ),
        )
    });
    type Lists<A, B> = (Vec<A>, Vec<B>);
    let ((cards, (cores, traced)), (offers, labels)): ((Vec<_>, Lists<_, _>), Lists<_, _>) =
        meeting.all_gather(card, None)?.into_iter().unzip();
    let ((mut lanes, mut network), gpu, (settings, tuning)) = opened?;
    Loaded::compare(&labels)?;

    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let share = cores[rank.index()].share(&cores, usable);
    let connected =
        lanes.connect(&cards, affordable(config, size), Deadline::of_call(timeout)).map(|()| {
            let mapped = Peers::among(size, |peer| lanes.is_mapped(peer.into()));
            let attached = Peers::among(size, |peer| lanes.reach(peer.into()).process);
            ((mapped, attached), share.is_crowded)
        });
    // A rank that is short of something reports it as its value, and so stays until all have tried
    // to connect. If it left at once, slower ranks would report only that.
    let report = match connected {
        Ok(_) | Err(Error::System { .. }) => Ok(connected),
        Err(error) => Err(error),
    };
    let reports = meeting.gather_outcomes(report, Some(lanes.liveness()))??;
    let ((mapped, attached), crowded): (Lists<Peers, Peers>, Vec<bool>) =
        reports.into_iter().unzip();
    lanes.set_readers(attached.iter().map(|row| row.has(rank.index())).collect());
    let first_mapped = |row: &Peers| Rank::new(row.iter().next().unwrap_or(0));
    let domains: Vec<Rank> = mapped.iter().map(first_mapped).collect();

    let lanes = Arc::new(lanes);

    let everyone: Vec<Rank> = (0..size).map(Rank::new).collect();
    let all_mapped = domains.iter().all(|&domain| domain == domains[0]);
    network.start((&mut meeting, &lanes), all_mapped, gpu.as_deref())?;
    let (devices, topology) = devices::connect(
        (&mut meeting, &network),
        &lanes,
        (gpu, &settings),
        offers,
        [&mapped, &attached],
    )?;
    let layout = Layout::new(domains.iter().copied(), crowded.contains(&true));
    let tuning = tuning.map(|tuning| -> Result<_> {
        let here = Hardware::here(settings.isa.simd(), layout.crowded, devices.as_ref());
        let all = meeting.all_gather(Ok(here), Some(lanes.liveness()))?;
        Ok(tuning.settle(rank == 0 && !config.is_hushed, &all, (devices.as_ref(), &topology)))
    });
    let tuning = tuning.transpose()?.unwrap_or_default();
    let mut form = |areas| {
        let exchange = |mine| meeting.all_gather(mine, Some(lanes.liveness()));
        form_group(&lanes, (&everyone, rank.index()), (areas, &layout), timeout, exchange)
    };
    let (lobby, group) = (form(Areas::for_short_messages(size))?, form(Areas::for_team(&layout))?);
    let options = Options {
        isa: settings.isa,
        threads: settings.threads.unwrap_or(share.threads),
        first_count: config.hooks.first_count,
        rewrite_plan: config.hooks.rewrite_plan,
    };
    let context = Arc::new(Context::new(lobby, domains, (options, tuning), (devices, topology)));
    let world = Team::new(context, group, 0, settings.timeout)?;
    if traced.contains(&true) {
        trace::start(&world, trace_file, config)?;
    }
    Ok(world)
}

fn open(
    config: &Config,
    identity: &Identity,
    landmark: Option<Endpoint>,
    settings: &Settings,
) -> Result<(Lanes, Network)> {
    let driver = Arc::new(HostDriver::new().map_err(|fault| fault.on(identity.rank))?);
    let network = Network::new(config, (identity.rank, &driver), landmark)?;
    let default = || DEFAULT_HEAP_LIMIT.min(affordable(config, identity.size));
    let limit = settings.heap_limit.unwrap_or_else(default);
    if limit > ADDRESS_BUDGET {
        return Err(Error::setting("SYMHEAP_HEAP_LIMIT", limit, "at most 32T"));
    }
    let link = network.link.clone();
    Ok((Lanes::open(identity.rank, driver, link, limit, settings.attach)?, network))
}

/// The address space that this process can spare for each of `size` heaps.
fn affordable(config: &Config, size: usize) -> usize {
    // The rest of the program needs addresses too.
    let allowed = getrlimit(Resource::As).current.map_or(usize::MAX, |limit| limit as usize / 2);
    allowed.min(ADDRESS_BUDGET) / (size * config.ranks_in_process.unwrap_or(1))
}
