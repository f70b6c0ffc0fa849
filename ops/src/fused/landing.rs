//! The staged gather: shards are put into slots, and multiplied or copied out as they land.
//!
//! Before a rank's slots is its *tally*: for each member, the rows of its shard that have landed. A
//! shard crosses a link once for each domain, to its *relay* there. The domain's other members read
//! the relay's tally and slot, so the relay has nothing to pass on.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use symheap_core::{Fault, Remote, Request, Result, Span};
use symheap_lanes::word_at;
use symheap_matmul::Matrix;

use super::shards::{Piece, Shards};
use super::{Axis, is_far, leave_link_running, pieces};
use crate::group::{Awaited, LINE, WORD, Wait};
use crate::mailbox::Location;
use crate::session::Session;

/// Writes some rows of this rank's shard.
pub type Maker<'a> = &'a mut dyn FnMut(&mut Session, Range<usize>) -> Result<()>;

/// This rank's shard.
pub enum Own<'a> {
    /// The address of a dense copy.
    Whole(usize),
    /// It is dense, and is made a piece at a time.
    Unmade {
        make: Maker<'a>,
        /// Whether all peers' first signals of the call have been taken.
        have_all_come: bool,
    },
}

/// How far a member's shard has come. A call has one for each, from this rank on.
pub struct Arrival {
    member: usize,
    /// Whether the member has started the call, and so has room for our shard.
    has_come: bool,
    /// The rows of our shard that it has been given.
    sent: usize,
    /// Who has the slot.
    holder: usize,
    shard: Matrix,
    /// The address of its word in the holder's tally, unless nothing is to land.
    tally: Option<usize>,
    /// The rows that have been multiplied, and those that can be.
    done: usize,
    ready: usize,
}

impl Arrival {
    fn landed(&self) -> usize {
        // SAFETY: the holder keeps its tally until we have met again, and for good if it fails.
        let read = |word| unsafe { word_at(word) }.load(Acquire) as usize;
        self.tally.map_or(usize::MAX, read).min(self.shard.rows)
    }
}

pub fn tally_bytes(size: usize) -> usize {
    (size * WORD).next_multiple_of(LINE)
}

impl Session {
    /// Clears our tally, and gives the call's first signal, which lets peers put.
    ///
    /// # Safety
    /// The shards have their slots, and the call announces the heap offset of the tally.
    pub(super) unsafe fn open_slots(&mut self, shards: &Shards<'_>) -> Result<()> {
        for member in 0..shards.size {
            let word = shards.slots - tally_bytes(shards.size) + member * WORD;
            // SAFETY: our tally comes before our slots, and nobody has been told of it yet.
            unsafe { word_at(word) }.store(0, Relaxed);
        }
        self.mailbox.group.peers().try_for_each(|peer| self.mailbox.signal(peer))
    }

    /// # Safety
    /// The slots are open, and the call's matrices valid.
    pub(super) unsafe fn put_and_multiply(
        &mut self,
        shards: &Shards<'_>,
        own: Own<'_>,
    ) -> Result<()> {
        let have_all_come = matches!(own, Own::Unmade { have_all_come: true, .. });
        let mut arrivals = std::mem::take(&mut self.workspace.arrivals);
        arrivals.clear();
        arrivals.extend([shards.me].into_iter().chain(self.mailbox.group.peers()).map(|member| {
            let (shard, holder) = (shards.call.shard, shards.me);
            Arrival {
                member,
                has_come: have_all_come || member == holder,
                sent: 0,
                holder,
                shard,
                tally: None,
                done: 0,
                ready: 0,
            }
        }));
        // SAFETY: passed on to the caller.
        let outcome = unsafe {
            self.put_to_each(shards, own, &mut arrivals)
                .and_then(|()| self.multiply_as_they_land(shards, &mut arrivals))
        };
        self.workspace.arrivals = arrivals;
        outcome?;
        let group = self.mailbox.group.clone();
        if group.layout().spread.has_levels() {
            // They may be reading our slots.
            let near = group.peers().filter(|&peer| !is_far(&group, peer));
            near.clone().try_for_each(|peer| self.mailbox.signal(peer))?;
            near.clone().try_for_each(|peer| self.mailbox.wait(peer))?;
        }
        self.mailbox.drain()
    }

    /// Puts what there is of our shard to each peer once that has come. Over a link word of it takes
    /// a while, in which a whole shard's pieces are multiplied: all but the last, which is to hide
    /// the transfers.
    unsafe fn put_to_each(
        &mut self,
        shards: &Shards<'_>,
        own: Own<'_>,
        arrivals: &mut [Arrival],
    ) -> Result<()> {
        let (group, rows) = (self.mailbox.group.clone(), shards.call.shard.rows);
        let (own, mut made, mut make) = match own {
            Own::Whole(address) => (address, rows, None),
            Own::Unmade { make, .. } => (shards.call.shard.data as usize, 0, Some(make)),
        };
        let has_spare = make.is_none() && !group.layout().all_mapped;
        let mut spare = pieces(rows).filter(|piece| piece.end < rows && has_spare);
        loop {
            group.poll_link();
            // A link then works while we copy. The rank before us needs our shard first.
            for far in [true, false] {
                let peers = arrivals[1..].iter_mut().rev();
                for arrival in peers.filter(|it| is_far(&group, it.member) == far) {
                    arrival.has_come =
                        arrival.has_come || self.mailbox.try_receive(arrival.member)?;
                    if arrival.has_come && arrival.sent < made {
                        let rows = std::mem::replace(&mut arrival.sent, made)..made;
                        // SAFETY: passed on to the caller.
                        unsafe { self.put_rows(shards, own, arrival.member, rows) }?;
                    }
                }
            }
            if let Some((make, piece)) = make.as_mut().zip(pieces(rows).find(|it| it.end > made)) {
                self.mailbox.ring();
                leave_link_running(&group, shards.slot(shards.size - 1).end);
                made = piece.end;
                make(self, piece)?;
                continue;
            }
            let Some(late) = arrivals.iter().rposition(|it| !it.has_come) else { return Ok(()) };
            if let Some(piece) = spare.next() {
                arrivals[0].ready = piece.end;
                // SAFETY: our own shard is there.
                unsafe { self.multiply_ready(shards, arrivals) }?;
            } else {
                self.mailbox.wait(arrivals[late].member)?;
                arrivals[late].has_come = true;
            }
        }
    }

    /// Puts the pieces that make up `unsent`, unless the peer is to read them from a relay.
    unsafe fn put_rows(
        &mut self,
        shards: &Shards<'_>,
        own: usize,
        peer: usize,
        unsent: Range<usize>,
    ) -> Result<()> {
        let (group, slot) = (&self.mailbox.group, shards.slot(shards.me));
        let (is_far, rows) = (is_far(group, peer), shards.call.shard.rows);
        let is_relay = group.layout().spread.relay(peer as u32, shards.me as u32) == peer as u32;
        if slot.is_empty() || (is_far && !is_relay) {
            return Ok(());
        }
        let (tally, row_bytes) = (self.mailbox.announced(peer)[0] as usize, slot.len() / rows);
        let to = Remote::host(tally + shards.me * WORD);
        for piece in pieces(rows).filter(|piece| unsent.contains(&piece.start)) {
            let (start, bytes) = (piece.start * row_bytes, piece.len() * row_bytes);
            let offset = tally + tally_bytes(shards.size) + slot.start + start;
            // SAFETY: the peer announced its tally and slots for this call, and the shard outlives
            // `drain`.
            unsafe {
                self.mailbox.put(Span { address: own + start, bytes }, peer, offset)?;
                self.mailbox.transfer(peer, Request::Signal { to, value: piece.end as u64 })?;
            }
        }
        self.mailbox.group.ring([peer]);
        Ok(())
    }

    unsafe fn multiply_as_they_land(
        &mut self,
        shards: &Shards<'_>,
        arrivals: &mut [Arrival],
    ) -> Result<()> {
        arrivals[1..].iter_mut().try_for_each(|arrival| self.locate(shards, arrival))?;
        let is_along_k = shards.call.sharding.axis == Axis::K;
        loop {
            let mut limit = usize::MAX;
            for arrival in arrivals.iter_mut() {
                arrival.ready = arrival.landed().min(limit);
                limit = if is_along_k { arrival.ready } else { limit };
            }
            if arrivals.iter().any(|it| it.done < it.ready) {
                // SAFETY: those rows have landed, and nobody writes them again during this call.
                unsafe { self.multiply_ready(shards, arrivals) }?;
                continue;
            }
            // Along K, only the first of these can let anything be multiplied.
            let unfinished = arrivals.iter().filter(|it| it.done < it.shard.rows);
            let Some(next) = unfinished.min_by_key(|it| if is_along_k { 0 } else { it.done })
            else {
                return Ok(());
            };
            self.mailbox.group.wait(wait_for(shards, next), || Ok(next.landed() > next.done))?;
        }
    }

    /// Finds the slot of a peer's shard, once all have come.
    fn locate(&self, shards: &Shards<'_>, arrival: &mut Arrival) -> Result<()> {
        let (group, member) = (&self.mailbox.group, arrival.member);
        let (slot, front) = (shards.slot(member), tally_bytes(shards.size));
        if is_far(group, member) && !slot.is_empty() {
            arrival.holder = group.layout().spread.relay(shards.me as u32, member as u32) as usize;
        }
        let mut tally = shards.slots - front;
        if arrival.holder != shards.me {
            let offset = self.mailbox.announced(arrival.holder)[0] as usize;
            let found = self.mailbox.in_heap(arrival.holder, offset, front + slot.end)?;
            let Location::Near(address) = found else {
                let cause = "its relay's heap is not mapped; set SYMHEAP_LINK=tcp";
                return Err(self.blame()(Fault::new("find a shard", cause)));
            };
            tally = address;
        }
        arrival.shard = shards.in_slots(member, tally + front);
        arrival.tally = (!slot.is_empty()).then_some(tally + member * WORD);
        Ok(())
    }

    unsafe fn multiply_ready(
        &mut self,
        shards: &Shards<'_>,
        arrivals: &mut [Arrival],
    ) -> Result<()> {
        leave_link_running(&self.mailbox.group, shards.slot(shards.size - 1).end);
        let piece =
            |it: &Arrival| Piece { member: it.member, shard: it.shard, rows: it.done..it.ready };
        // SAFETY: passed on to the caller.
        unsafe { shards.multiply(&mut self.workspace, arrivals.iter().map(piece)) }
            .map_err(self.blame())?;
        arrivals.iter_mut().for_each(|arrival| arrival.done = arrival.ready);
        Ok(())
    }
}

/// Only a relay can tell whether a shard's owner has sent all before it went. It waits for the same
/// rows, and is given the time to report first.
fn wait_for(shards: &Shards<'_>, arrival: &Arrival) -> Wait {
    let timeout = shards.call.sharding.timeout;
    let (member, grace) = match arrival.holder == shards.me {
        true => (arrival.member, Duration::ZERO),
        false => (arrival.holder, timeout / 2),
    };
    let (operation, awaited) = (shards.kind.name(), Awaited::InCall(member));
    Wait { operation, awaited, timeout: timeout.saturating_add(grace) }
}
