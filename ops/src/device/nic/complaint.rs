//! Error completions, which kernels find and the host explains.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use symheap_core::{Fault, Rank, lock};
use symheap_device::Absence;
use symheap_lanes::LINK_LAG;

use super::TeamNic;
use crate::device::DeviceTeam;

impl TeamNic {
    /// Fails the team over a queue that has broken, unless its member has gone. It never calls the
    /// driver.
    pub(crate) fn hear_complaints(&self, team: &DeviceTeam) {
        let (status, mut first_heard) = (team.status(), lock(&self.first_complaints));
        for (member, first_heard) in first_heard.iter_mut().enumerate() {
            let complaint = status.complaints[member].load(Relaxed);
            if complaint == 0 {
                continue;
            }
            if status.is_gone[member].load(Relaxed) != Absence::Present as u32 {
                status.is_gone[member].store(Absence::Ended as u32, Relaxed);
            } else if first_heard.get_or_insert_with(Instant::now).elapsed() > LINK_LAG
                && team.group.failure().is_none()
            {
                team.fail(team.blame()(explain(team.group.rank_of(member), complaint)));
            }
        }
    }
}

/// `complaint` is `Queue::complaint` of `queue.h`.
pub fn explain(peer: Rank, complaint: u32) -> Fault {
    const STRAY: &str = "look for a kernel that writes out of bounds";
    const FREED: &str = "keep windows and their memory until the kernels' operations are quiet";
    const PATH: &str = "check that rank, the cables and the switches";
    const NIC: &str = "see the kernel log of both hosts, or set SYMHEAP_LINK=verbs";
    let [syndrome, vendors, ..] = complaint.to_le_bytes();
    let (meaning, remedy) = match syndrome {
        0x01 => ("a local length error", STRAY),
        0x02 => ("a malformed request", STRAY),
        0x04 => ("a local protection error", FREED),
        0x05 => ("a flushed request", NIC),
        0x10 => ("a bad response", NIC),
        0x11 => ("a local access error", FREED),
        0x12 => ("a request that the peer found invalid", NIC),
        0x13 => ("a remote access error", FREED),
        0x14 => ("a remote operation error", NIC),
        0x15 | 0x16 => ("no answer after all retries", PATH),
        0x22 => ("an abort by the peer", NIC),
        _ => ("an error", NIC),
    };
    let cause = format!(
        "the NIC reports {meaning} (syndrome {syndrome:#04x}, vendor's {vendors:#04x}); {remedy}"
    );
    Fault::new(format!("reach rank {peer} from a kernel"), cause)
}
