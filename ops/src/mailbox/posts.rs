//! Small broadcasts between two mapped ranks, whose root does not wait.
//!
//! Each rank has a ring of the other's *posts*. Taking one checks its header. So a disagreement goes
//! unseen only if both posted, and then each has a post left over, which their next meeting finds.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use symheap_core::{Cpu, Error, Result};
use symheap_lanes::word_at;
use symheap_simd::{prefetch_l1, prefetch_to_write};

use super::peer::{INLINE_AT, INLINE_BYTES};
use super::{Mailbox, copy_small, hand_back};
use crate::group::{HEAD, LINE, POST_BYTES, POSTS, SHORT_POST_BYTES};
use crate::header::Header;
use crate::signal::Head;

/// Posts are acknowledged in batches, since a root that is ahead polls the word.
const BATCH: u64 = 8;

/// How many posts ahead the taker asks for a head, or else the root for the lines that it will write.
const LOOKAHEAD: u64 = 2;
const CLAIMED_AHEAD: u64 = 4;

/// Beyond this much of a post, the CPU fetches ahead by itself.
const PREFETCHED_BYTES: usize = 1 << 10;

pub struct Posts {
    /// Whether the root asks for heads ahead, and not the taker; if both did, they would take them
    /// from each other. It halves a small call's time on Intel's cores, and gains nothing on AMD's.
    root_claims: bool,
    made: u64,
    /// Of those, how many the peer was last known to have taken.
    credited: u64,
    taken: u64,
    /// The last call, if the pair has not met since a post was made.
    unchecked: Option<NonZeroU64>,
}

impl Posts {
    pub fn new() -> Self {
        Self { root_claims: !Cpu::this().is_amd, made: 0, credited: 0, taken: 0, unchecked: None }
    }
}

impl Mailbox {
    /// Leaves the call's `bytes` for the peer. It waits only if the ring is full.
    ///
    /// # Safety
    /// The team is a mapped pair. The bytes are readable, and at most `POST_BYTES`.
    #[inline]
    pub unsafe fn make_post(&mut self, from: usize, bytes: usize) -> Result<()> {
        let (peer, count) = (self.group.me() ^ 1, self.posts.made + 1);
        if count - self.posts.credited > POSTS as u64 {
            self.await_room(peer)?;
        }
        let (head, payload) = self.post(peer, count, bytes);
        // SAFETY: the peer has taken what was there; the rest is the caller's promise.
        unsafe { copy_small(from, payload, bytes) };
        head.post(count, &self.header.0);
        (self.posts.made, self.posts.unchecked) = (count, NonZeroU64::new(self.header.sequence()));
        self.group.nudge(peer);
        if self.posts.root_claims {
            self.claim(peer, count + CLAIMED_AHEAD, bytes);
        }
        Ok(())
    }

    /// Waits for the call's post, and copies it.
    ///
    /// # Safety
    /// As for `make_post`, with bytes that are writable.
    #[inline]
    pub unsafe fn take_post(&mut self, to: usize, bytes: usize) -> Result<()> {
        let (me, count) = (self.group.me(), self.posts.taken + 1);
        let ((head, payload), sequence) = (self.post(me, count, bytes), self.header.sequence());
        // If it is of a later call, we have disagreed, which a long wait will find in the histories.
        let has_come = || head.has(count) && head.read(0) <= [sequence];
        if !has_come() {
            self.group.wait(self.wait_for(me ^ 1), || Ok(has_come()))?;
        }
        self.look_beyond(count, bytes);
        let theirs = Header(head.read(0));
        if theirs.differs_from(&self.header) {
            return Err(self.leftover().unwrap_or_else(|| self.mismatch(me ^ 1, theirs)));
        }
        // SAFETY: the post has these bytes until we acknowledge it; the rest is the caller's promise.
        unsafe {
            copy_small(payload, to, bytes);
            if bytes > SHORT_POST_BYTES {
                hand_back(payload, bytes);
            }
        }
        self.posts.taken = count;
        if count.is_multiple_of(BATCH) {
            // SAFETY: it is a word of the peer's scratch.
            unsafe { word_at(self.near(me ^ 1, self.group.areas.post_credit)) }
                .store(count, Release);
            self.group.nudge(me ^ 1);
        }
        Ok(())
    }

    /// After a call: fails if the peer too has taken itself for the root of an earlier broadcast.
    #[inline(always)]
    pub fn check_posts(&mut self) -> Result<()> {
        // Any other call has heard from the peer, and so can see its posts.
        if self.posts.unchecked.is_some_and(|call| call.get() != self.header.sequence()) {
            self.posts.unchecked = None;
            return self.leftover().map_or(Ok(()), Err);
        }
        Ok(())
    }

    /// For a call that need not hear from the peer, as half of an exchange.
    pub fn defer_check_of_posts(&mut self) {
        self.posts.unchecked = self.posts.unchecked.and(NonZeroU64::new(self.header.sequence()));
    }

    /// Asks for the lines of a later post like this one, if the peer is done with them. The team's
    /// lock waits for all earlier stores, so each call would otherwise wait for its lines to cross.
    #[inline(always)]
    fn claim(&mut self, peer: usize, count: u64, bytes: usize) {
        if count - self.posts.credited > POSTS as u64 {
            self.posts.credited = self.group.word(self.group.areas.post_credit).load(Acquire);
        }
        if count - self.posts.credited <= POSTS as u64 {
            let (head, payload) = self.post(peer, count, bytes);
            prefetch_to_write(head);
            first_lines(payload, bytes).for_each(prefetch_to_write);
        }
    }

    /// Asks for the lines that the taker of post number `count` is likely to read next.
    #[inline(always)]
    fn look_beyond(&self, count: u64, bytes: usize) {
        let me = self.group.me();
        if !self.posts.root_claims {
            let head = std::ptr::from_ref(self.post(me, count + LOOKAHEAD, 0).0);
            prefetch_l1(head);
            if INLINE_AT + bytes > LINE {
                prefetch_l1(head.wrapping_byte_add(LINE));
            }
        } else if bytes > INLINE_BYTES {
            let (head, payload) = self.post(me, count + 1, bytes);
            if head.has(count + 1) {
                first_lines(payload, bytes).for_each(prefetch_l1);
            }
        }
    }

    #[inline(never)]
    fn await_room(&mut self, peer: usize) -> Result<()> {
        let credit = self.group.word(self.group.areas.post_credit);
        let has_room = || credit.load(Acquire) > self.posts.credited;
        let is_ready = || self.leftover().map_or_else(|| Ok(has_room()), Err);
        self.group.wait(self.wait_for(peer), is_ready)?;
        self.posts.credited = credit.load(Acquire);
        Ok(())
    }

    /// The error for a post of a call that this rank has finished without taking it.
    #[inline(never)]
    fn leftover(&self) -> Option<Error> {
        let (me, count) = (self.group.me(), self.posts.taken + 1);
        let head = self.post(me, count, 0).0;
        let theirs = head.has(count).then(|| Header(head.read(0)))?;
        if theirs.sequence() > self.group.completed() {
            return None;
        }
        // Ours is left over too, and so is still in the peer's ring.
        let mut made = (0..POSTS as u64).map(|it| Header(self.post(me ^ 1, it, 0).0.read(0)));
        let ours = made.find(|it| it.sequence() == theirs.sequence()).unwrap_or(self.header);
        let ranks = [me, me ^ 1].map(|member| self.group.rank_of(member));
        Some(Header::mismatch([(ranks[0], ours), (ranks[1], theirs)]))
    }

    /// The head of post number `count` in the ring of `owner`, and the address of its `bytes`.
    #[inline(always)]
    fn post(&self, owner: usize, count: u64, bytes: usize) -> (&Head, usize) {
        let (areas, index) = (&self.group.areas, count as usize % POSTS);
        let head = self.near(owner, areas.post_heads + index * HEAD);
        let payload = if bytes <= INLINE_BYTES {
            head + INLINE_AT
        } else if bytes <= SHORT_POST_BYTES {
            self.near(owner, areas.short_posts + index * SHORT_POST_BYTES)
        } else {
            self.near(owner, areas.long_posts + index * POST_BYTES)
        };
        // SAFETY: a pair's scratch has these heads.
        (unsafe { &*(head as *const Head) }, payload)
    }

    #[inline(always)]
    fn near(&self, member: usize, at: usize) -> usize {
        self.group.mapped(member, at).expect("only mapped pairs post")
    }
}

#[inline(always)]
fn first_lines(payload: usize, bytes: usize) -> impl Iterator<Item = *const u8> {
    let end = payload + bytes.min(PREFETCHED_BYTES);
    (payload.div_ceil(LINE)..end.div_ceil(LINE)).map(|line| (line * LINE) as *const u8)
}
