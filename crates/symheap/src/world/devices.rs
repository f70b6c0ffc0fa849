//! The part of start-up that joins the ranks' GPUs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use symheap_core::{Deadline, Error, Fault, Rank, Result};
use symheap_device::MOST_MEMBERS;
use symheap_lanes::{DeviceLanes, Lanes};
use symheap_ops::device::{Accelerator, Watchdog};
use symheap_ops::plan::Spread;
use symheap_topology::{Ibgda, Peers, Place, Topology, assemble};

use super::far;
use super::meeting::Meeting;
use super::network::Network;
use crate::config::Settings;
use crate::{DriverChoice, Gpu, LinkChoice};

/// By default four teams' collectives fit a GPU at once, and more blocks than this gain nothing.
const TEAMS_AT_ONCE: usize = 4;
const USEFUL_BLOCKS: usize = 32;

/// What a rank says of its driver, before any is settled on.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    driver: String,
    is_named: bool,
    names_link: bool,
    place: Place,
    multiprocessors: usize,
    blocks: Option<usize>,
}

impl Offer {
    pub fn new(gpu: Option<&symheap_gpu::Gpu>, settings: &Settings, names_link: bool) -> Self {
        let device = gpu.map(symheap_gpu::Gpu::device);
        Self {
            driver: device.map_or("host", |device| device.vendor.name()).to_owned(),
            is_named: settings.driver != DriverChoice::Auto,
            names_link,
            place: Place::here(device),
            multiprocessors: device.map_or(0, |device| device.multiprocessors),
            blocks: settings.blocks,
        }
    }

    fn ranks_on_gpu(&self, all: &[Self]) -> usize {
        all.iter().filter(|other| other.place.same_gpu(&self.place)).count().max(1)
    }

    /// Blocks that wait for each other must all be resident.
    fn most_blocks(&self, all: &[Self]) -> usize {
        let share = self.multiprocessors / self.ranks_on_gpu(all);
        self.blocks.unwrap_or((share / TEAMS_AT_ONCE).min(USEFUL_BLOCKS)).min(share).max(1)
    }
}

/// A world's GPUs, as one rank knows them.
pub struct Devices {
    pub watchdog: Watchdog,
    pub gpu: Gpu,
    pub accelerator: Arc<Accelerator>,
    most_blocks: Vec<usize>,
    /// Whose heap each rank has mapped.
    mapped: Vec<Peers>,
    /// Each rank's. The ranks of one all map each other.
    domains: Vec<usize>,
    ibgda: Ibgda,
}

impl Devices {
    /// The most blocks that the collectives of `members` can take, or why they have none. The
    /// members agree on which.
    pub fn most_blocks(&self, members: &[Rank]) -> Result<usize> {
        if members.len() > MOST_MEMBERS {
            let what = format!("device memory in a team of {}", members.len());
            let reason = format!(
                "kernels take at most {MOST_MEMBERS} ranks; use a smaller team, or host memory"
            );
            return Err(Error::unavailable(what, reason));
        }
        Ok(members.iter().map(|it| self.most_blocks[it.index()]).min().unwrap_or(1))
    }

    /// Which of `members` map each other's GPUs.
    pub fn spread(&self, members: &[Rank]) -> Spread {
        Spread::new(members.iter().map(|rank| self.domains[rank.index()])).through_scratch()
    }
}

/// Puts each rank into the first domain whose ranks all map it and are mapped by it.
fn domains(mapped: &[Peers]) -> Vec<usize> {
    let mut domains: Vec<Vec<usize>> = Vec::new();
    let settle = |rank: usize| {
        let is_mutual = |&other: &usize| mapped[rank].has(other) && mapped[other].has(rank);
        let found = domains.iter().position(|domain| domain.iter().all(is_mutual));
        let home = found.unwrap_or(domains.len());
        domains.resize(domains.len().max(home + 1), Vec::new());
        domains[home].push(rank);
        home
    };
    (0..mapped.len()).map(settle).collect()
}

/// Settles on one driver, and maps what can be mapped. `host_mapped` is whose host heap each maps,
/// and `attached` whose process it can read.
pub fn connect(
    (meeting, network): (&mut Meeting, &Network),
    host: &Arc<Lanes>,
    (gpu, settings): (Option<Arc<symheap_gpu::Gpu>>, &Settings),
    offers: Vec<Offer>,
    [host_mapped, attached]: [&[Peers]; 2],
) -> Result<(Option<Devices>, Topology)> {
    let needs_gpus = network.choice == LinkChoice::Ibgda;
    if let Some(rank) = offers.iter().position(|offer| needs_gpus && offer.driver == "host") {
        let reason = "kernels drive it, and that rank has the host driver; give it a GPU, or set \
                      SYMHEAP_LINK=verbs";
        let what = format!("the ibgda link of rank {rank}");
        return Err(Error::unavailable(what, reason));
    }
    let is_named =
        needs_gpus || offers.iter().any(|offer| offer.is_named && offer.driver != "host");
    let odd = offers.iter().position(|offer| offer.driver != offers[0].driver);
    let devices = match (odd, gpu) {
        (Some(odd), _) if is_named => {
            let sides = [0, odd].map(|rank| (Rank::new(rank), offers[rank].driver.clone()));
            return Err(Error::mismatch("start-up", "driver", sides));
        }
        (None, Some(gpu)) => {
            map_heaps((meeting, network), (host, host_mapped), (gpu, settings), &offers, is_named)?
        }
        _ => None,
    };
    let places = offers.into_iter().map(|offer| offer.place).collect();
    let device_mapped = devices.as_ref().map_or(&[][..], |devices| &devices.mapped);
    let link = host.link_name().filter(|_| network.has_started);
    let topology = assemble(places, [host_mapped, attached], device_mapped, link);
    let ibgda = devices.as_ref().map_or(Ibgda::Unneeded, |devices| devices.ibgda.clone());
    Ok((devices, ibgda.note_in(topology)))
}

/// `None` if a GPU has no room for a heap, and no rank insists on one.
fn map_heaps(
    (meeting, network): (&mut Meeting, &Network),
    (host, host_mapped): (&Arc<Lanes>, &[Peers]),
    (gpu, settings): (Arc<symheap_gpu::Gpu>, &Settings),
    offers: &[Offer],
    is_named: bool,
) -> Result<Option<Devices>> {
    let (rank, size, liveness) = (host.rank(), offers.len(), Some(&**host.liveness()));
    let limit = settings.heap_limit.unwrap_or(gpu.device().memory_bytes);
    let opened = DeviceLanes::open(host.clone(), gpu.clone(), limit, size);
    let card = opened.as_ref().map(DeviceLanes::card).map_err(Error::clone);
    let cards = match meeting.gather_outcomes(Ok(card), liveness)? {
        Err(error) if !is_named => {
            if rank == 0 {
                super::drivers::warn_of_unused_gpus(&error);
            }
            return Ok(None);
        }
        cards => cards?,
    };

    let (mut lanes, own) = (opened?, &offers[rank.index()]);
    let obstacle = |peer: Rank| {
        let theirs = &offers[peer.index()];
        if own.names_link || theirs.names_link {
            return Some("the link was named, and so carries all traffic".to_owned());
        }
        let is_apart = !host.is_mapped(peer) && !own.place.may_share_fabric(&theirs.place);
        is_apart.then(|| "they are in different fabric domains".to_owned())
    };
    let connected = lanes.connect(&cards, obstacle, Deadline::of_call(meeting.timeout));
    let row = connected.map(|()| Peers::among(size, |peer| lanes.obstacle(peer.into()).is_none()));
    // As a value, so that this rank stays until all have tried to map it.
    let mapped: Vec<Peers> = meeting.gather_outcomes(Ok(row), liveness)??;

    let descriptions: Vec<String> = offers.iter().map(|offer| offer.place.describe_gpu()).collect();
    let mut writers = (0..size).filter(|&peer| mapped[peer].has(rank.index()));
    let heard = writers.try_for_each(|peer| {
        if lanes.has_heard_from(peer.into())? {
            return Ok(());
        }
        let cause = format!(
            "{} has mapped {}, but what it writes there never arrives; turn off ACS and the IOMMU \
             between them, or use the host driver",
            descriptions[peer],
            descriptions[rank.index()]
        );
        Err(Fault::new(format!("receive from the GPU of rank {peer}"), cause).on(rank))
    });
    let watchdog = heard.and_then(|()| Watchdog::start().map_err(|fault| fault.on(rank)));
    meeting.all_gather(watchdog.as_ref().map(drop).map_err(Error::clone), liveness)?;

    let domains = domains(&mapped);
    let (far, ibgda) =
        far::connect((meeting, network), &mut lanes, (&gpu, settings), (&domains, host_mapped))?;
    let ranks_on_gpu = own.ranks_on_gpu(offers);
    Ok(Some(Devices {
        watchdog: watchdog?,
        gpu: Gpu::new(rank, gpu.clone()),
        accelerator: Arc::new(Accelerator { gpu, far, lanes, ranks_on_gpu }),
        domains,
        ibgda,
        most_blocks: offers.iter().map(|offer| offer.most_blocks(offers)).collect(),
        mapped,
    }))
}
