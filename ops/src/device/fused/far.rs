//! What fused ops add for a team with far members. `kernels/matmul/link.h` has the protocol.

use bytemuck::Zeroable;
use symheap_core::Remote;
use symheap_device::MOST_MEMBERS;

use super::Problem;
use super::parameters::{FLAG_BYTES, LinkJob, MOST_FLAGS, Routes};
use crate::device::DeviceTeam;
use crate::header::Kind;

/// A shard is cut into this many strips, so that the first is soon on its way,
const STRIPS: usize = 16;
/// unless they would not be worth a request, or would take one block too long.
const STRIP_BYTES: (usize, usize) = (16 << 10, 256 << 10);

/// `CHUNK` of `kernels/matmul/shape.h`.
const CHUNK: usize = 16;

/// The members in the order in which this rank deals with them.
pub struct Order {
    /// The near ones from this rank on, and then the far ones, which its domain has in one order.
    pub members: Vec<usize>,
    /// How many are near, with this rank.
    pub near: usize,
    /// From this rank's on.
    domains: Vec<Vec<usize>>,
}

impl Order {
    pub fn of(team: &DeviceTeam) -> Self {
        let me = team.group.me();
        let mut domains: Vec<Vec<usize>> = team.spread.domains().map(Vec::from_iter).collect();
        let home = domains.iter().take_while(|domain| !domain.contains(&me)).count();
        domains.rotate_left(home);
        let (mut members, near) = (domains.concat(), domains[0].len());
        members[..near].rotate_left(domains[0].partition_point(|&member| member < me));
        Self { members, near, domains }
    }

    pub fn has_far(&self) -> bool {
        self.near < self.members.len()
    }

    /// `memory` is where kernels find our part of far memory. The others have an entry a member.
    pub fn routes(&self, memory: usize, keys: &[Remote], depots: &[usize]) -> Routes {
        let mut routes = Routes { memory, domains: self.domains.len(), ..Routes::zeroed() };
        routes.depots[..depots.len()].copy_from_slice(depots);
        routes.keys.iter_mut().zip(keys).for_each(|(packed, key)| *packed = key.pack());
        routes.members = as_bytes(self.domains.concat());
        routes.ends = as_bytes(self.domains.iter().scan(0, |end, domain| {
            *end += domain.len();
            Some(*end)
        }));
        routes
    }
}

pub fn as_bytes(numbers: impl IntoIterator<Item = usize>) -> [u8; MOST_MEMBERS] {
    let mut numbers = numbers.into_iter();
    std::array::from_fn(|_| numbers.next().unwrap_or(0) as u8)
}

/// Whether every domain has a third of the members or more.
pub fn has_large_domains(team: &DeviceTeam) -> bool {
    team.spread.domains().all(|domain| 3 * domain.len() >= team.group.size())
}

impl Problem<'_> {
    /// How the slots and strips of partials and of shards are cut. They send and collect nothing.
    pub(super) fn link_jobs(&self) -> [LinkJob; 2] {
        let shapes = (0..self.size).map(|member| self.owned(member));
        let (rows, cols) = shapes.fold((0, 0), |most, it| (it.0.max(most.0), it.1.max(most.1)));
        let flags = MOST_FLAGS / if self.kind == Kind::MatmulAllReduce { 2 } else { 1 };
        let cut = |pitch: usize, first_slot, first_flag| {
            let strip_bytes = (rows * pitch / STRIPS).clamp(STRIP_BYTES.0, STRIP_BYTES.1);
            let least_rows = rows.div_ceil(flags / self.size);
            let strip_rows = (strip_bytes / pitch.max(1)).max(least_rows).max(1);
            LinkJob {
                first_slot,
                slot_bytes: (rows * pitch).next_multiple_of(128),
                strip_rows: strip_rows as u32,
                rounds: rows.div_ceil(strip_rows) as u32,
                first_flag,
                ..LinkJob::zeroed()
            }
        };
        let partials_pitch = if self.has_partials() { self.partials_pitch() } else { 0 };
        let partials = cut(partials_pitch, FLAG_BYTES, (MOST_FLAGS - flags) as u32);
        let pitch = match self.kind {
            Kind::MatmulReduceScatter => 0,
            _ => (cols * self.element()).next_multiple_of(CHUNK),
        };
        // A shard goes to all from one slot, while each member gets partials of its own.
        [partials, cut(pitch, FLAG_BYTES + 2 * self.size * partials.slot_bytes, 0)]
    }

    /// What every rank's part of far memory must hold.
    pub(super) fn far_bytes(&self) -> usize {
        let [_, shards] = self.link_jobs();
        shards.first_slot + self.size * shards.slot_bytes
    }
}

impl LinkJob {
    /// The strips of so many `rows`.
    pub fn strips(&self, rows: usize) -> u32 {
        (rows as u32).div_ceil(self.strip_rows)
    }
}
