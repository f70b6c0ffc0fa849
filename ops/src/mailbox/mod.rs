//! A rank's signals and transfers within a team's collective calls.

mod peer;
mod posts;

use std::sync::Arc;
use std::time::Duration;

use symheap_core::{Error, MemoryKind, Remote, Request, Result, Span, Ticket};
use symheap_lanes::{Lane, Loan, choose};

use crate::group::{Awaited, Group, HEAD, WORD, Wait};
use crate::header::{Header, Signature};
use crate::plan::{Cube, Door};
use crate::signal::Turn;
use crate::trace::{self, Activity};

use peer::{INLINE_AT, INLINE_BYTES, Peer};
pub use peer::{copy_small, hand_back};

/// Where a rank's data is. It travels after the header, in place of a payload.
pub type Announcement = [u64; 2];

/// Bytes of some rank.
#[derive(Clone, Copy)]
pub enum Location {
    /// At an address of this process.
    Near(usize),
    /// In a member's memory that is not mapped here.
    Far(usize, Remote),
}

impl Location {
    pub fn near(self) -> Option<usize> {
        if let Self::Near(address) = self { Some(address) } else { None }
    }
}

pub struct Mailbox {
    pub group: Arc<Group>,
    /// The call's input, if peers read it by cross-memory attach.
    pub loan: Option<Loan>,
    peers: Vec<Peer>,
    posts: posts::Posts,
    header: Header,
    announcement: Option<Announcement>,
    operation: &'static str,
    timeout: Duration,
    round: u64,
    /// Members that were signalled. One fence then serves to wake them all.
    unrung: Vec<usize>,
    /// Requests whose local memory a link may still be using.
    in_flight: Vec<(usize, Ticket)>,
    /// For members behind a link: the call at which they failed, as fetched by `request_confirmation`.
    fetched_failures: Vec<u64>,
    /// The current call, in a trace.
    span: Option<trace::Span>,
}

impl Mailbox {
    /// Counts start after `count`, which must be the same on all members.
    pub fn new(group: Arc<Group>, count: u64) -> Self {
        let size = group.size();
        group.set_completed(count);
        Self {
            peers: (0..size).map(|member| Peer::new(&group, member, count)).collect(),
            group,
            posts: posts::Posts::new(),
            loan: None,
            header: Header::default(),
            announcement: None,
            operation: "",
            timeout: Duration::ZERO,
            round: count,
            unrung: Vec::with_capacity(size),
            in_flight: Vec::with_capacity(size),
            fetched_failures: vec![0; size],
            span: None,
        }
    }

    /// Starts a call and its first round. All members announce, or none.
    #[inline]
    pub fn begin(
        &mut self,
        signature: &Signature,
        announcement: Option<Announcement>,
        timeout: Duration,
    ) {
        self.open(Header::new(0, signature), signature.kind.name(), announcement, timeout);
        if let Some(tracer) = self.group.tracer() {
            self.span = Some(tracer.enter(Activity::collective(self.header.sequence(), signature)));
        }
        self.record();
    }

    /// As `begin`, for a call that is not traced, and that will `record` itself before it waits.
    #[inline(always)]
    pub fn open(
        &mut self,
        Header([_, b, c, d]): Header,
        operation: &'static str,
        announcement: Option<Announcement>,
        timeout: Duration,
    ) {
        self.header = Header([self.group.completed() + 1, b, c, d]);
        (self.announcement, self.operation, self.timeout) = (announcement, operation, timeout);
        self.next_round();
    }

    #[inline(always)]
    pub fn record(&self) {
        self.group.record(&self.header);
    }

    /// As `end`, for a call that was opened, and that has rung and lent nothing.
    #[inline(always)]
    pub fn complete(&self) {
        self.group.set_completed(self.header.sequence());
    }

    #[inline]
    pub fn next_round(&mut self) {
        self.round += 1;
    }

    /// Starts a round in which all members announce something else.
    pub fn announce_anew(&mut self, announcement: Announcement) {
        self.announcement = Some(announcement);
        self.next_round();
    }

    /// Ends a call whose transfers are complete.
    #[inline]
    pub fn end(&mut self) {
        self.ring();
        self.loan = None;
        self.complete();
        self.span = None;
    }

    /// Ends a call that failed: no link touches its buffers after this.
    pub fn abandon(&mut self) {
        self.loan = None;
        for (member, ticket) in self.in_flight.drain(..) {
            self.group.lanes().recall(self.group.rank_of(member), ticket);
        }
        self.span = None;
    }

    #[inline]
    pub fn signal(&mut self, member: usize) -> Result<()> {
        self.unrung.push(member);
        if self.peers[member].is_near {
            self.signal_near(member);
            return Ok(());
        }
        let (group, turn) = (&*self.group, self.peers[member].channel.send(self.round));
        let at = group.areas.heads + (group.me() * 2 + turn.side) * HEAD;
        let outgoing = group.areas.outgoing_heads + (member * 2 + turn.side) * HEAD;
        let [a, b, c, d] = self.header.0;
        match self.announcement {
            _ if !turn.is_first => group.post(member, at, outgoing, turn.count, &[]),
            Some([e, f]) => group.post(member, at, outgoing, turn.count, &[a, b, c, d, e, f]),
            None => group.post(member, at, outgoing, turn.count, &[a, b, c, d]),
        }
    }

    /// Signals a near member, and leaves waking it to the caller.
    #[inline(always)]
    pub fn signal_near(&mut self, member: usize) {
        self.peers[member].signal(self.round, &self.header, self.announcement);
    }

    /// A round's only signal to a near member, with a block if `from` is given.
    ///
    /// # Safety
    /// The call announces nothing, and `bytes` are readable at `from` and fit an inbox.
    #[inline(always)]
    pub unsafe fn send_block(&mut self, member: usize, from: Option<usize>, bytes: usize) {
        // SAFETY: passed on to the caller.
        unsafe { self.peers[member].send_block((self.round, &self.header), from, bytes) }
    }

    /// Waits for the answer to `send_block`, and gives the address of the block that came with it.
    #[inline(always)]
    pub fn receive_block(&mut self, member: usize, bytes: usize) -> Result<usize> {
        let turn = self.peers[member].channel.expect(self.round);
        self.wait_for_turn(member, turn)?;
        let peer = &mut self.peers[member];
        match peer.take(turn, &self.header) {
            Ok(()) => Ok(peer.inbox(turn.side, bytes <= INLINE_BYTES)),
            Err(theirs) => Err(self.mismatch(member, theirs)),
        }
    }

    /// Wakes the members that were signalled.
    #[inline(always)]
    pub fn ring(&mut self) {
        if !self.unrung.is_empty() {
            self.ring_each();
        }
    }

    fn ring_each(&mut self) {
        self.group.ring(self.unrung.iter().copied());
        self.unrung.clear();
    }

    /// Takes the member's next signal, if it has come.
    #[inline]
    pub fn try_receive(&mut self, member: usize) -> Result<bool> {
        self.ring();
        let turn = self.peers[member].channel.expect(self.round);
        let has_come = self.peers[member].has_come(turn, &self.header);
        Ok(has_come && self.take(member, turn).map(|()| true)?)
    }

    /// Waits for the member's next signal, and takes it.
    #[inline]
    pub fn wait(&mut self, member: usize) -> Result<()> {
        self.ring();
        let turn = self.peers[member].channel.expect(self.round);
        self.wait_for_turn(member, turn)?;
        self.take(member, turn)
    }

    #[inline(always)]
    fn wait_for_turn(&self, member: usize, turn: Turn) -> Result<()> {
        let peer = &self.peers[member];
        match peer.has_come(turn, &self.header) {
            true => Ok(()),
            false => {
                self.group.wait(self.wait_for(member), || Ok(peer.has_come(turn, &self.header)))
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, member: usize, turn: Turn) -> Result<()> {
        self.peers[member].take(turn, &self.header).map_err(|theirs| self.mismatch(member, theirs))
    }

    #[cold]
    fn mismatch(&self, member: usize, theirs: Header) -> Error {
        let ours = (self.group.lanes().rank(), self.header);
        Header::mismatch([ours, (self.group.rank_of(member), theirs)])
    }

    /// Signals every peer, and waits for each.
    pub fn meet_all(&mut self) -> Result<()> {
        self.group.peers().try_for_each(|peer| self.signal(peer))?;
        self.group.peers().try_for_each(|peer| self.wait(peer))
    }

    fn wait_for(&self, member: usize) -> Wait {
        Wait { operation: self.operation, awaited: Awaited::InCall(member), timeout: self.timeout }
    }

    /// What the member announced in this round.
    #[inline]
    pub fn announced(&self, member: usize) -> Announcement {
        self.peers[member].announced
    }

    /// This round's inbox of `owner` for `bytes` from `sender`. One of the two is this rank.
    #[inline]
    pub fn inbox(&mut self, owner: usize, sender: usize, bytes: usize) -> Location {
        let peer = if owner == self.group.me() { sender } else { owner };
        if self.peers[peer].is_near {
            return Location::Near(self.near_inbox(peer, bytes, peer == owner));
        }
        let index = sender * 2 + self.peers[peer].channel.side(self.round);
        let areas = &self.group.areas;
        match bytes <= INLINE_BYTES && self.announcement.is_none() {
            true => self.in_scratch(owner, areas.heads + index * HEAD + INLINE_AT),
            false => self.in_scratch(owner, areas.inboxes + index * areas.inbox_bytes),
        }
    }

    /// Where, in its scratch, `owner` has this round's side of a door. This rank is it or its sender.
    pub fn door(&mut self, owner: u32, door: Door) -> usize {
        let sender = Cube::new(self.group.size() as u32).sender(owner, door);
        let peer = if owner as usize == self.group.me() { sender } else { owner };
        let (side, areas) = (self.peers[peer as usize].channel.side(self.round), &self.group.areas);
        areas.depot_at + areas.depot.door(door, side)
    }

    /// The address of this round's inbox for `bytes` to a near peer, or from it.
    #[inline(always)]
    pub fn near_inbox(&mut self, peer: usize, bytes: usize, is_to_peer: bool) -> usize {
        let is_inline = bytes <= INLINE_BYTES && self.announcement.is_none();
        let peer = &mut self.peers[peer];
        let side = peer.channel.side(self.round) ^ usize::from(is_to_peer);
        peer.inbox(side, is_inline)
    }

    #[inline]
    pub fn in_scratch(&self, member: usize, at: usize) -> Location {
        let far = || Location::Far(member, self.group.remote(member, at));
        self.group.mapped(member, at).map_or_else(far, Location::Near)
    }

    #[inline]
    pub fn in_heap(&self, member: usize, offset: usize, bytes: usize) -> Result<Location> {
        let rank = self.group.rank_of(member);
        let address = self.group.lanes().address(rank, offset, bytes, self.timeout)?;
        let far = Location::Far(member, Remote::host(offset));
        Ok(address.map_or(far, Location::Near))
    }

    /// Where the `bytes` are that a member has announced by `key`.
    #[inline]
    pub fn locate(&self, member: usize, key: Remote, bytes: usize) -> Result<Location> {
        let reach = self.group.lanes().reach(self.group.rank_of(member));
        match choose(reach, MemoryKind::Host, key) {
            Some(Lane::Mapped) => self.in_heap(member, key.offset, bytes),
            _ => Ok(Location::Far(member, key)),
        }
    }

    /// Starts a put or a get.
    ///
    /// # Safety
    /// The member allows it, and the local side stays valid until the mailbox is idle or abandons.
    pub unsafe fn transfer(&mut self, member: usize, request: Request) -> Result<()> {
        let rank = self.group.rank_of(member);
        // SAFETY: passed on to the caller.
        let post = || unsafe { self.group.lanes().post(rank, request, self.timeout) };
        let ticket = self.group.traced(|| self.group.requesting(member, &request), post)?;
        self.in_flight.extend(ticket.map(|ticket| (member, ticket)));
        Ok(())
    }

    /// Copies `from` to `offset` of a member's heap, or starts to.
    ///
    /// # Safety
    /// As for `transfer`.
    pub unsafe fn put(&mut self, from: Span, member: usize, offset: usize) -> Result<()> {
        let to = Remote::host(offset);
        if from.bytes == 0 {
            return Ok(());
        }
        // SAFETY: passed on to the caller.
        unsafe { self.transfer(member, Request::Put { from, to }) }
    }

    /// Counts a put that was posted elsewhere among this call's transfers.
    pub fn adopt(&mut self, member: usize, ticket: Ticket) {
        self.in_flight.push((member, ticket));
    }

    /// Whether all transfers are done with their local memory.
    #[inline]
    pub fn is_idle(&mut self) -> Result<bool> {
        while let Some(&(member, ticket)) = self.in_flight.last() {
            if !self.group.lanes().is_released(self.group.rank_of(member), ticket)? {
                return Ok(false);
            }
            self.in_flight.pop();
        }
        Ok(true)
    }

    /// Waits until the mailbox is idle.
    pub fn drain(&mut self) -> Result<()> {
        self.ring();
        while let Some(&(member, ticket)) = self.in_flight.last() {
            let (lanes, rank) = (self.group.lanes(), self.group.rank_of(member));
            self.group.wait(self.wait_for(member), || lanes.is_released(rank, ticket))?;
            self.in_flight.pop();
        }
        Ok(())
    }

    /// Prepares `confirm`: over a link, asks the member whether it has failed.
    #[inline]
    pub fn request_confirmation(&mut self, member: usize) -> Result<()> {
        let Location::Far(_, from) = self.in_scratch(member, self.group.failed_at(member)) else {
            return Ok(());
        };
        let to = Span {
            address: self.fetched_failures.as_mut_ptr() as usize + member * WORD,
            bytes: WORD,
        };
        // SAFETY: the lease lets us read its scratch, and the vector never moves or shrinks.
        unsafe { self.transfer(member, Request::Get { from, to }) }
    }

    /// Once idle: fails if the member, whose buffer we have read, had abandoned this call.
    #[inline]
    pub fn confirm(&self, member: usize) -> Result<()> {
        self.group.confirm(member, self.header.sequence())?;
        if !(1..=self.header.sequence()).contains(&self.fetched_failures[member]) {
            return Ok(());
        }
        // Its notice is still on its way. That ends this wait, with the cause.
        self.group.wait(self.wait_for(member), || Ok(false))
    }
}
