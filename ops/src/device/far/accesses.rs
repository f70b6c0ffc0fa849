//! The host's end of the ring through which kernels make one-sided operations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use symheap_core::{AtomicOp, Fault, MemoryKind, Remote, Result, Ticket, Word};
use symheap_device::MOST_MEMBERS;
use symheap_device::far::{self, Access, AccessRing, AccessSlot, MOST_PAYLOAD, SLOT_BYTES};
use symheap_device::ring::{ANSWERED, GET, PHASES, POSTED, PUT, SLOTS, TAKEN};
use symheap_gpu::{Gpu, Pinned};
use symheap_lanes::{DeviceRequest, Load};

use crate::device::DeviceTeam;

/// An access whose slots are still taken.
struct Open {
    index: u64,
    slots: u64,
    member: usize,
    /// Until it has taken effect.
    ticket: Option<Ticket>,
    answer: Answer,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Unwanted,
    WhenComplete,
    WhenOldest,
    Given,
}

/// Slots are freed in order, so one count tells kernels that there is room.
pub struct Accesses {
    pinned: Pinned,
    /// Where the lanes find the payloads, and in which kind of memory.
    payloads: (usize, MemoryKind),
    /// How many slots have been read.
    taken: u64,
    open: VecDeque<Open>,
    /// Set by a failure, after which nothing is passed on.
    is_closed: bool,
}

impl Accesses {
    pub fn new(gpu: &Arc<Gpu>, payloads: (usize, MemoryKind)) -> Result<Self, Fault> {
        let pinned = gpu.pinned(size_of::<AccessRing>())?;
        Ok(Self { pinned, payloads, taken: 0, open: VecDeque::new(), is_closed: false })
    }

    /// Where kernels find the ring.
    pub fn address(&self) -> usize {
        self.pinned.device()
    }

    /// Passes new accesses on and answers old ones. Says whether there were any.
    pub fn forward(&mut self, team: &DeviceTeam) -> bool {
        if self.is_closed {
            return false;
        }
        let before = self.taken;
        let has_news = self.take(team).and_then(|()| self.answer(team)).unwrap_or_else(|error| {
            self.is_closed = true;
            team.fail(error);
            true
        });
        has_news || self.taken > before
    }

    /// A count of slots that covers every access posted so far, also behind one that is not yet.
    pub fn mark(&self) -> u64 {
        let turns = ring(&self.pinned).slots.iter().map(|slot| slot.turn.load(Relaxed));
        turns.max().unwrap_or(0).div_ceil(PHASES)
    }

    /// The member that keeps the accesses up to `mark` from ending, if one does. It may be `me`.
    pub fn awaited(&self, mark: u64, me: usize) -> Option<usize> {
        let (index, member) =
            self.open.front().map_or((self.taken, me), |it| (it.index, it.member));
        (index < mark).then_some(member)
    }

    /// Passes nothing on any more. Returns each member's last request that may be unfinished.
    pub fn close(&mut self) -> Vec<(usize, Ticket)> {
        self.is_closed = true;
        let mut last = [None; MOST_MEMBERS];
        self.open.iter().for_each(|open| last[open.member] = open.ticket.or(last[open.member]));
        last.into_iter()
            .enumerate()
            .filter_map(|(member, ticket)| Some((member, ticket?)))
            .collect()
    }

    /// It ends after a lap at most, since no slot is freed meanwhile.
    fn take(&mut self, team: &DeviceTeam) -> Result<()> {
        let (group, lanes) = (&team.group, team.lanes());
        while slot(&self.pinned, self.taken).turn.load(Acquire) == self.taken * PHASES + POSTED {
            let (index, words) = (self.taken, &slot(&self.pinned, self.taken).access);
            let access: Access = bytemuck::cast(words.each_ref().map(|word| word.load(Relaxed)));
            let requests = self.requests(team, &access).ok_or_else(|| super::garbled(team))?;
            let (member, slots) = (access.member as usize, access.slots.into());
            let mut ticket = None;
            for request in requests.into_iter().flatten() {
                // SAFETY: the payload and the answer are ours until the slots are freed, and a raw
                // put's kernel waits for that. After a failure all are recalled.
                ticket = Some(unsafe { lanes.post(group.rank_of(member), request) });
            }
            let answer = match (access.transfer, access.update) {
                (_, far::QUIET) => Answer::WhenOldest,
                (GET, _) | (_, far::FETCH_ADD..) => Answer::WhenComplete,
                _ => Answer::Unwanted,
            };
            for member in group.peers().filter(|_| answer == Answer::WhenOldest) {
                let (ticket, answer) = (lanes.publish(group.rank_of(member)), Answer::Unwanted);
                self.open.extend(ticket.map(|_| Open { index, slots: 0, member, ticket, answer }));
            }
            self.open.push_back(Open { index, slots, member, ticket, answer });
            self.taken += slots;
        }
        Ok(())
    }

    /// The transfer and the update of the next access, or `None` if it is garbled.
    fn requests(&self, team: &DeviceTeam, access: &Access) -> Option<[Option<DeviceRequest>; 2]> {
        let Access { pitch: remote_pitch, row_bytes, rows, value, expected, .. } = *access;
        let (member, room) = (access.member as usize, usize::from(access.slots) * SLOT_BYTES);
        let is_sound = (1..=MOST_PAYLOAD).contains(&room)
            && member < team.group.size()
            && (team.is_far(member) || access.update == far::QUIET);
        let bytes = rows.checked_mul(row_bytes).filter(|_| is_sound)?;
        let (local, local_kind) = match Remote::unpack(access.local) {
            Some(key) => (team.lanes().own_address(key, bytes)?, MemoryKind::Device),
            None if bytes > room => return None,
            None => (self.payloads.0 + self.taken as usize % SLOTS * SLOT_BYTES, self.payloads.1),
        };
        let (is_get, remote) = (access.transfer == GET, Remote::unpack(access.remote)?);
        let local_pitch = row_bytes;
        let load =
            Load { is_get, local, local_kind, local_pitch, remote, remote_pitch, row_bytes, rows };
        let transfer = matches!(access.transfer, PUT | GET).then_some(DeviceRequest::Move(load));

        let to = Remote::unpack(access.word)?;
        let word = if access.word_bytes == 4 { Word::Four } else { Word::Eight };
        let answer = Some(slot(&self.pinned, self.taken).answer.as_ptr() as usize);
        let atomic = |op, previous| Some(DeviceRequest::Atomic { to, word, op, previous });
        let update = match access.update {
            far::NONE | far::QUIET => None,
            far::SET => Some(DeviceRequest::Signal { to, value }),
            far::ADD => atomic(AtomicOp::Add(value), None),
            far::FETCH_ADD => atomic(AtomicOp::Add(value), answer),
            far::SWAP => atomic(AtomicOp::Swap(value), answer),
            far::COMPARE_SWAP => atomic(AtomicOp::CompareSwap { expected, new: value }, answer),
            _ => return None,
        };
        Some([transfer, update])
    }

    /// Tells kernels what has taken effect, and frees slots. Says whether anything had.
    fn answer(&mut self, team: &DeviceTeam) -> Result<bool> {
        let (pinned, mut has_news) = (&self.pinned, false);
        let give = |open: &mut Open| {
            slot(pinned, open.index).turn.store(open.index * PHASES + ANSWERED, Release);
            open.answer = Answer::Given;
        };
        let mut is_behind = [false; MOST_MEMBERS];
        for open in &mut self.open {
            let Some(ticket) = open.ticket.filter(|_| !is_behind[open.member]) else { continue };
            is_behind[open.member] =
                !team.lanes().is_complete(team.group.rank_of(open.member), ticket)?;
            if !is_behind[open.member] {
                (open.ticket, has_news) = (None, true);
                if open.answer == Answer::WhenComplete {
                    give(open);
                }
            }
        }
        while let Some(open) = self.open.front_mut() {
            if open.answer == Answer::WhenOldest {
                give(open);
            }
            let is_taken = || slot(pinned, open.index).turn.load(Acquire) % PHASES == TAKEN;
            if open.ticket.is_some() || (open.answer == Answer::Given && !is_taken()) {
                ring(pinned).awaited.store(open.member as u64, Relaxed);
                break;
            }
            ring(pinned).retired.store(open.index + open.slots, Release);
            self.open.pop_front();
            has_news = true;
        }
        Ok(has_news)
    }
}

fn ring(pinned: &Pinned) -> &AccessRing {
    // SAFETY: the pinned memory is as long and as aligned as a ring, which is all atomics.
    unsafe { &*(pinned.host() as *const AccessRing) }
}

fn slot(pinned: &Pinned, index: u64) -> &AccessSlot {
    &ring(pinned).slots[index as usize % SLOTS]
}
