//! The part of start-up that joins the ranks' GPUs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use symheap_core::{Deadline, Error, Fault, Rank, Result};
use symheap_device::MOST_MEMBERS;
use symheap_lanes::{DeviceLanes, Lanes};
use symheap_ops::device::{Accelerator, Watchdog};
use symheap_topology::{Place, Topology, assemble};

use super::meeting::Meeting;
use crate::config::Settings;
use crate::{DriverChoice, Gpu};

/// By default four teams' collectives fit a GPU at once, and more blocks than this gain nothing.
const TEAMS_AT_ONCE: usize = 4;
const USEFUL_BLOCKS: usize = 32;

/// What a rank says of its driver, before any is settled on.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    driver: String,
    is_named: bool,
    place: Place,
    multiprocessors: usize,
    blocks: Option<usize>,
}

impl Offer {
    pub fn new(gpu: Option<&symheap_gpu::Gpu>, settings: &Settings) -> Self {
        let device = gpu.map(symheap_gpu::Gpu::device);
        Self {
            driver: device.map_or("host", |device| device.vendor.name()).to_owned(),
            is_named: settings.driver != DriverChoice::Auto,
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
    descriptions: Vec<String>,
    most_blocks: Vec<usize>,
    /// Whose heap each rank has mapped.
    mapped: Vec<Vec<bool>>,
}

impl Devices {
    /// The most blocks that the collectives of `members` can take, or why they have none. The
    /// members agree on which.
    pub fn most_blocks(&self, members: &[Rank]) -> Result<usize> {
        const REMEDY: &str = "use a smaller team, or host memory";
        if members.len() > MOST_MEMBERS {
            let what = format!("device memory in a team of {}", members.len());
            let reason = format!("kernels take at most {MOST_MEMBERS} ranks; {REMEDY}");
            return Err(Error::Unavailable { what, reason });
        }
        let mut pairs = members.iter().flat_map(|&from| members.iter().map(move |&to| (from, to)));
        let Some((from, to)) = pairs.find(|(from, to)| !self.mapped[from.index()][to.index()])
        else {
            return Ok(members.iter().map(|it| self.most_blocks[it.index()]).min().unwrap_or(1));
        };
        let lanes = &self.accelerator.lanes;
        let known = (from == lanes.heap().rank()).then(|| lanes.obstacle(to)).flatten();
        let [ours, theirs] = [from, to].map(|rank| &self.descriptions[rank.index()]);
        Err(Error::Unavailable {
            what: format!("device memory between ranks {from} and {to}"),
            reason: format!(
                "{ours} cannot map {theirs}: {}; {REMEDY}",
                known.unwrap_or("see `symheap topology`")
            ),
        })
    }
}

/// Settles on one driver, and maps what can be mapped. `host_mapped` is whose host heap each maps,
/// and `attached` whose process it can read.
pub fn connect(
    meeting: &mut Meeting,
    host: &Arc<Lanes>,
    (gpu, settings): (Option<Arc<symheap_gpu::Gpu>>, &Settings),
    offers: Vec<Offer>,
    [host_mapped, attached]: [&[Vec<bool>]; 2],
) -> Result<(Option<Devices>, Topology)> {
    let is_named = offers.iter().any(|offer| offer.is_named && offer.driver != "host");
    let odd = offers.iter().position(|offer| offer.driver != offers[0].driver);
    let devices = match (odd, gpu) {
        (Some(odd), _) if is_named => {
            let sides = [0, odd].map(|rank| (Rank::new(rank), offers[rank].driver.clone()));
            return Err(Error::mismatch("start-up", "driver", sides));
        }
        (None, Some(gpu)) => map_heaps(meeting, host, (gpu, settings), &offers, is_named)?,
        _ => None,
    };
    let places = offers.into_iter().map(|offer| offer.place).collect();
    let device_mapped = devices.as_ref().map_or(&[][..], |devices| &devices.mapped);
    let topology = assemble(places, [host_mapped, attached], device_mapped, host.link_name());
    // Without peer access a host's GPUs could run no collective together.
    let reaches_neighbours = |devices: &Devices| {
        let mut pairs = host_mapped.iter().flatten().zip(devices.mapped.iter().flatten());
        pairs.all(|(&is_near, &is_mapped)| is_mapped || !is_near)
    };
    Ok((devices.filter(|devices| is_named || reaches_neighbours(devices)), topology))
}

/// `None` if a GPU has no room for a heap, and no rank insists on one.
fn map_heaps(
    meeting: &mut Meeting,
    host: &Arc<Lanes>,
    (gpu, settings): (Arc<symheap_gpu::Gpu>, &Settings),
    offers: &[Offer],
    is_named: bool,
) -> Result<Option<Devices>> {
    let (rank, size, liveness) = (host.rank(), offers.len(), Some(&**host.liveness()));
    let limit = settings.heap_limit.unwrap_or(gpu.device().memory_bytes);
    let opened = DeviceLanes::open(host.clone(), gpu.clone(), limit, size);
    let card = opened.as_ref().map(DeviceLanes::card).map_err(Error::clone);
    let cards =
        match meeting.all_gather(Ok(card), liveness)?.into_iter().collect::<Result<Vec<_>>>() {
            Err(error) if !is_named => {
                tracing::warn!(%error, "the GPUs are passed over");
                return Ok(None);
            }
            cards => cards?,
        };

    let (mut lanes, own) = (opened?, &offers[rank.index()]);
    let obstacle = |peer: Rank| {
        let is_apart =
            !host.is_mapped(peer) && !own.place.may_share_fabric(&offers[peer.index()].place);
        is_apart.then(|| "they are in different fabric domains".to_owned())
    };
    let connected = lanes.connect(&cards, obstacle, Deadline::after(meeting.timeout));
    let row =
        connected.map(|()| (0..size).map(|peer| lanes.obstacle(peer.into()).is_none()).collect());
    // As a value, so that this rank stays until all have tried to map it.
    let mapped: Vec<Vec<bool>> =
        meeting.all_gather(Ok(row), liveness)?.into_iter().collect::<Result<_>>()?;

    let descriptions: Vec<String> = offers.iter().map(|offer| offer.place.describe_gpu()).collect();
    let mut writers = (0..size).filter(|&peer| mapped[peer][rank.index()]);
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

    let ranks_on_gpu = own.ranks_on_gpu(offers);
    Ok(Some(Devices {
        watchdog: watchdog?,
        gpu: Gpu::new(rank, gpu.clone()),
        accelerator: Arc::new(Accelerator { gpu, lanes, ranks_on_gpu }),
        descriptions,
        most_blocks: offers.iter().map(|offer| offer.most_blocks(offers)).collect(),
        mapped,
    }))
}
