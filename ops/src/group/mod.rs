//! What a team's operations share: its members, their scratch, and whether it has failed.

mod areas;
mod departures;
mod depot;
mod failure;
mod history;
mod linked;
mod sightings;
mod traced;
mod wait;
mod whereabouts;
mod yielding;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use symheap_core::{Error, Rank, Remote, Request, Result, Span, Ticket};
use symheap_lanes::{Lanes, Lease, Terms, word_at};

use crate::plan::Spread;
use crate::signal::{Doorbell, Head};
use crate::trace::Tracer;

pub use areas::{Areas, NOTICE};
pub(crate) use areas::{HEAD, LINE, POST_BYTES, POSTS, SHORT_POST_BYTES, SLOTS, WORD};
pub use departures::Loss;
pub use wait::{Awaited, Vigil, Wait};
pub use whereabouts::Poster;

/// What every member knows about its team.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The number of members.
    pub size: usize,
    /// Whether each member maps all the others.
    pub all_mapped: bool,
    /// Whether some ranks have to share a core.
    pub crowded: bool,
    /// Which members map each other.
    pub spread: Spread,
}

impl Layout {
    /// The layout of members whose host heaps are in these `domains`.
    pub fn new(domains: impl IntoIterator<Item = Rank>, crowded: bool) -> Self {
        let spread = Spread::new(domains);
        Self { size: spread.size(), all_mapped: !spread.has_links(), crowded, spread }
    }
}

struct Member {
    rank: Rank,
    /// Of its scratch, in its heap.
    offset: usize,
    /// Of its scratch, in this process.
    address: Option<usize>,
}

/// A team's members and their scratch. Dropping it tells them that this rank has left.
pub struct Group {
    lanes: Arc<Lanes>,
    me: usize,
    members: Vec<Member>,
    layout: Layout,
    pub(crate) areas: Areas,
    /// The address of our own scratch.
    base: usize,
    lease: Lease,
    failure: OnceLock<Error>,
    /// When `check_alive` last looked.
    last_look: AtomicU64,
    yielding: yielding::Yielding,
    /// The get that is filling `areas.probe`.
    probe: Mutex<Option<(usize, Ticket)>>,
    /// The last get that was to fill each member's part of `areas.sightings`.
    inquiries: Mutex<HashMap<usize, Ticket>>,
    pub(crate) tracer: OnceLock<Tracer>,
}

impl Group {
    /// Joins the members, of which this rank is number `me`. Their calls are numbered after `count`.
    ///
    /// # Safety
    /// `members` lists each member's rank, the offset of its scratch and the `words_offset` of its
    /// terms. Each scratch is laid out by `areas`, cleared, and leased to these members alone, and
    /// all of it has been reached.
    pub unsafe fn new(
        lanes: Arc<Lanes>,
        me: usize,
        members: &[(Rank, usize, usize)],
        scratch: Terms,
        (areas, layout): (Areas, &Layout),
    ) -> Self {
        let base = scratch.block().address();
        let words = members.iter().map(|&(rank, _, words)| (rank, words));
        // SAFETY: passed on to the caller.
        let lease = unsafe { Lease::new(lanes.clone(), scratch, me, words) };
        let member = |&(rank, offset, _): &(Rank, usize, usize)| {
            let address = lanes.address(rank, offset, areas.total, Duration::ZERO).ok().flatten();
            Member { rank, offset, address }
        };
        let members = members.iter().map(member).collect();
        let layout = layout.clone();
        let (failure, last_look, yielding, probe, tracer) = Default::default();
        Self {
            lanes,
            me,
            members,
            layout,
            areas,
            base,
            lease,
            failure,
            last_look,
            yielding,
            probe,
            inquiries: Mutex::default(),
            tracer,
        }
    }

    /// The ways to the members.
    pub fn lanes(&self) -> &Arc<Lanes> {
        &self.lanes
    }

    /// This rank's number in the team.
    #[inline]
    pub fn me(&self) -> usize {
        self.me
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// What all members know about the team.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// A member's rank in the world.
    #[inline]
    pub fn rank_of(&self, member: usize) -> Rank {
        self.members[member].rank
    }

    /// The other members, starting after this one.
    pub fn peers(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        (self.me + 1..self.size()).chain(0..self.me)
    }

    /// Wakes the sleeping threads of `members`, for the stores made so far, and flushes the link.
    #[inline]
    pub fn ring(&self, members: impl IntoIterator<Item = usize>) {
        if !self.layout.all_mapped {
            self.lanes.flush();
        }
        self.ring_near(members);
    }

    /// As `ring`, for a team that has no link.
    #[inline(always)]
    pub(crate) fn ring_near(&self, members: impl IntoIterator<Item = usize>) {
        Doorbell::ring(members.into_iter().filter_map(|member| self.doorbell(member)));
    }

    /// As `ring_near`, with no fence. A member that is just falling asleep has its nap out.
    #[inline(always)]
    pub(crate) fn nudge(&self, member: usize) {
        self.doorbell(member).into_iter().for_each(Doorbell::wake_sleepers);
    }

    /// The address of `at` in our own scratch.
    #[inline]
    pub(crate) fn local(&self, at: usize) -> usize {
        self.base + at
    }

    /// The address of `at` in a member's scratch, if that is mapped.
    #[inline]
    pub(crate) fn mapped(&self, member: usize, at: usize) -> Option<usize> {
        self.members[member].address.map(|address| address + at)
    }

    /// Where `at` of a member's scratch is in its heap.
    #[inline]
    pub(crate) fn remote(&self, member: usize, at: usize) -> Remote {
        Remote::host(self.members[member].offset + at)
    }

    #[inline]
    pub(crate) fn word(&self, at: usize) -> &AtomicU64 {
        debug_assert!(at.is_multiple_of(WORD) && at < self.areas.total);
        // SAFETY: areas lie within our scratch, which lives as long as we do.
        unsafe { word_at(self.local(at)) }
    }

    /// Stores a word of a member's scratch, after everything that was sent to it before.
    pub(crate) fn store(&self, member: usize, at: usize, value: u64) -> Result<()> {
        let request = Request::Signal { to: self.remote(member, at), value };
        // SAFETY: the lease lets us write the member's scratch, and a signal uses no local memory.
        unsafe { self.lanes.post(self.rank_of(member), request, Duration::ZERO) }.map(drop)
    }

    /// Starts to copy `bytes` of our scratch to a member's. They must not change until it has them.
    pub(crate) fn forward(
        &self,
        member: usize,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> Result<()> {
        let from = Span { address: self.local(from), bytes };
        let request = Request::Put { from, to: self.remote(member, to) };
        // SAFETY: both sides are leased scratch, and ours stays mapped until the link is closed.
        unsafe { self.lanes.post(self.rank_of(member), request, Duration::ZERO) }.map(drop)
    }

    /// The head at `at` of our own scratch.
    #[inline]
    pub(crate) fn head(&self, at: usize) -> &Head {
        // SAFETY: areas lie within our scratch and are aligned to heads, which are all atomics.
        unsafe { &*(self.local(at) as *const Head) }
    }

    /// Posts a signal to the head at `at` of a member. A link reads the words from `outgoing`.
    #[inline]
    pub(crate) fn post(
        &self,
        member: usize,
        at: usize,
        outgoing: usize,
        count: u64,
        words: &[u64],
    ) -> Result<()> {
        if let Some(address) = self.mapped(member, at) {
            // SAFETY: as in `head`; the lease keeps the member's scratch in place.
            unsafe { &*(address as *const Head) }.post(count, words);
            return Ok(());
        }
        if !words.is_empty() {
            self.head(outgoing).post(count, words);
            self.forward(member, outgoing + WORD, at + WORD, size_of_val(words))?;
        }
        self.store(member, at, count)
    }

    #[inline]
    fn doorbell(&self, member: usize) -> Option<&Doorbell> {
        // SAFETY: as in `post`.
        self.mapped(member, self.areas.doorbell)
            .map(|address| unsafe { &*(address as *const Doorbell) })
    }

    /// The number of the last call that this rank finished.
    #[inline]
    pub(crate) fn completed(&self) -> u64 {
        self.word(self.areas.completed).load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set_completed(&self, sequence: u64) {
        self.word(self.areas.completed).store(sequence, Ordering::Release);
    }

    fn completed_by(&self, member: usize) -> Option<u64> {
        let address = self.mapped(member, self.areas.completed)?;
        // SAFETY: as in `post`.
        Some(unsafe { word_at(address) }.load(Ordering::Acquire))
    }

    fn quarantine_scratch(&self) {
        self.lanes.heap().quarantine(Span { address: self.base, bytes: self.areas.total });
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.lanes.heap().check_not_forked().is_ok()
            && (self.is_probing() || self.is_inquiring())
        {
            self.quarantine_scratch();
        }
        self.lease.set_farewell(self.completed());
    }
}
